import {
  Api,
  clipPart,
  convertWords,
  fieldParts,
  getLanguageCode,
  getLanguageTag,
  listLanguageTags,
  parseGender,
  type Vendor,
} from "isobooth";
import { speak, speakStream } from "./speech";

const PAGE_SIZE = 100;
const CARTESIA: Vendor = {
  name: "Cartesia",
  credentials: (key) => ({ Authorization: `Bearer ${key}`, "Cartesia-Version": "2026-08-14" }),
  kindOf({ code }) {
    if (code === "quota_exceeded") return "noCredit";
    return code === "plan_upgrade_required" ? "requestRejected" : undefined;
  },
};

interface ListedVoice {
  id?: string;
  name?: string;
  description?: string;
  language?: string;
  locales?: { locale?: string }[];
  gender?: string | null;
}

interface Transcription {
  text?: string;
  duration?: number | null;
  language?: string | null;
  words?: { word?: string; start?: number; end?: number }[] | null;
}

globalThis.manifest = {
  description: "Cartesia's Sonic voices with emotions and word times, and Ink transcription.",
  egress: ["api.cartesia.ai"],
  modelProvider: {
    kindId: "cartesia",
    displayName: "Cartesia",
    // Cartesia states no limits. Longer input could outlast an invocation.
    maxTextLength: 2000,
    maxTextBytes: 3000,
    maxClipSeconds: 600,
    features: ["speed", "wordTimestamps"],
    speedRange: [0.6, 1.5],
  },
  settings: [{ key: "apiKey", type: "secret", required: true, title: "API key", description: "A Cartesia API key." }],
};

globalThis.modelProvider = {
  async voices({ search, cursor, mine }, tools) {
    const api = new Api(CARTESIA, tools);
    const page = await api.json<{ data?: ListedVoice[]; has_more?: boolean }>({
      url: "https://api.cartesia.ai/voices",
      query: { limit: PAGE_SIZE, q: search?.trim() || undefined, is_owner: mine || undefined, starting_after: cursor },
    });
    const voices = api.list(page.data).map((voice) => parseVoice(api, voice));
    return { voices, nextCursor: (page.has_more ?? voices.length === PAGE_SIZE) ? voices.at(-1)?.id : null };
  },

  speak: (request, tools) => speak(new Api(CARTESIA, tools), request),
  speakStream: (request, tools) => speakStream(new Api(CARTESIA, tools), request),

  async transcribe(request, tools) {
    const api = new Api(CARTESIA, tools);
    const fields = fieldParts({
      model: request.model ?? "ink-whisper",
      language: getLanguageCode(request.language, { fil: "tl", jv: "jw" }),
      "timestamp_granularities[]": request.wordTimestamps ? "word" : undefined,
    });
    const { text, duration, language, words } = await api.json<Transcription>({
      url: "https://api.cartesia.ai/stt",
      multipart: [...fields, clipPart("file", request)],
    });
    return {
      text: api.text(text).trim(),
      durationSeconds: duration ?? request.clipSeconds,
      language: getLanguageTag(language),
      words: convertWords(api.list(words ?? []).map((word) => ({ ...word, text: api.text(word.word).trim() }))),
    };
  },
};

/** A voice has no `sampleUrl`, since its preview can be fetched only with the key. */
function parseVoice(api: Api, voice: ListedVoice): VoiceSummary {
  const id = api.text(voice.id);
  const locales = api.list(voice.locales ?? []).map(({ locale }) => locale);
  return {
    id,
    name: voice.name || id,
    languages: listLanguageTags(locales.length ? locales : [voice.language]),
    gender: parseGender(voice.gender),
    description: voice.description || undefined,
  };
}
