import { Api, listLanguageTags, parseGender, type Vendor } from "isobooth";
import { speak, speakStream } from "./speech";
import { transcribe, transcribeStream } from "./transcription";

const KINDS_BY_CODE = new Map<string, FailureKind>([
  // Returned with status 401.
  ["quota_exceeded", "noCredit"],
  // Returned with status 402, for a library voice on the free plan.
  ["paid_plan_required", "requestRejected"],
  // Returned with status 401. The key is valid, and may serve the other methods.
  ["missing_permissions", "requestRejected"],
]);

const ELEVENLABS: Vendor = {
  name: "ElevenLabs",
  credentials: (key) => ({ "xi-api-key": key }),
  kindOf: ({ code, subcode = "", status }) =>
    KINDS_BY_CODE.get(subcode) ?? KINDS_BY_CODE.get(code) ?? (status === 403 ? "requestRejected" : undefined),
};

interface ListedVoice {
  voice_id?: string;
  name?: string | null;
  preview_url?: string | null;
  description?: string | null;
  labels?: { gender?: string; language?: string } | null;
  verified_languages?: { language?: string; locale?: string | null }[] | null;
}

interface VoiceList {
  voices?: ListedVoice[];
  has_more?: boolean;
  next_page_token?: string | null;
}

globalThis.manifest = {
  description: "ElevenLabs voices with word timings, and Scribe transcription.",
  egress: ["api.elevenlabs.io"],
  modelProvider: {
    kindId: "elevenlabs",
    displayName: "ElevenLabs",
    // All below the vendor's limits, so that the slowest model finishes a part within an invocation.
    maxTextLength: 2500,
    maxTextBytes: 3000,
    maxClipSeconds: 600,
    maxClipBytes: 1_000_000_000,
    streamSampleRate: 16000,
    features: ["speed", "keywords", "diarize", "wordTimestamps"],
    speedRange: [0.7, 1.2],
  },
  settings: [
    {
      key: "apiKey",
      type: "secret",
      required: true,
      title: "API key",
      description: "An ElevenLabs API key that may use text to speech and speech to text, and read voices.",
    },
  ],
};

globalThis.modelProvider = {
  async voices({ search, cursor, mine }, tools) {
    const api = new Api(ELEVENLABS, tools);
    const page = await api.json<VoiceList>({
      url: "https://api.elevenlabs.io/v2/voices",
      query: {
        page_size: 100,
        search: search?.trim() || undefined,
        next_page_token: cursor || undefined,
        voice_type: mine ? "non-community" : undefined,
      },
    });
    const voices = api.list(page.voices).map((voice) => parseVoice(api, voice));
    return { voices, nextCursor: page.has_more ? page.next_page_token : null };
  },
  speak: (request, tools) => speak(new Api(ELEVENLABS, tools), request),
  speakStream: (request, tools) => speakStream(new Api(ELEVENLABS, tools), request),
  transcribe: (request, tools) => transcribe(new Api(ELEVENLABS, tools), request),
  transcribeStream: (request, tools) => transcribeStream(new Api(ELEVENLABS, tools), request),
};

function parseVoice(api: Api, voice: ListedVoice): VoiceSummary {
  const id = api.text(voice.voice_id);
  const verifiedLanguages = api.list(voice.verified_languages ?? []).map(({ language, locale }) => locale ?? language);
  return {
    id,
    name: voice.name || id,
    sampleUrl: voice.preview_url || null,
    languages: listLanguageTags([voice.labels?.language, ...verifiedLanguages]),
    gender: parseGender(voice.labels?.gender),
    description: voice.description || undefined,
  };
}
