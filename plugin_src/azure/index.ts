import { Api, listLanguageTags, NO_SPEECH, pageOfVoices, parseGender, spokenText, type Vendor } from "isobooth";
import { getHost, REGIONS } from "./locales";
import { buildSsml, OUTPUT_FORMAT, resolveVoice } from "./ssml";
import { speakStream } from "./text-stream";
import { transcribe } from "./transcription";

const AZURE: Vendor = {
  name: "Azure Speech",
  credentials: (key) => ({ "Ocp-Apim-Subscription-Key": key }),
  kindOf: ({ status, message }) => (status === 403 && /quota/i.test(message) ? "noCredit" : undefined),
};

interface ListedVoice {
  ShortName?: string;
  DisplayName?: string;
  Locale?: string;
  SecondaryLocaleList?: string[];
  Gender?: string;
  StyleList?: string[];
}

globalThis.manifest = {
  description: "Azure Speech voices with speaking styles, and transcription.",
  egress: [
    "{region}.tts.speech.microsoft.com",
    "{region}.stt.speech.microsoft.com",
    "{region}.api.cognitive.microsoft.com",
  ],
  modelProvider: {
    kindId: "azure",
    displayName: "Azure Speech",
    // Azure truncates speech at ten minutes, without an error. Bytes bound the duration of Chinese and Japanese.
    maxTextLength: 2000,
    maxTextBytes: 3000,
    // Azure takes two hours, which would outlast an invocation.
    maxClipSeconds: 600,
    maxClipBytes: 250_000_000,
    clipSampleRate: 16000,
    features: ["speed", "keywords", "diarize", "wordTimestamps"],
    speedRange: [0.5, 2],
  },
  settings: [
    { key: "apiKey", type: "secret", required: true, title: "API key", description: "A key of a Speech resource." },
    {
      key: "region",
      type: "select",
      options: REGIONS,
      required: true,
      title: "Region",
      description: "The region of that resource. Any other region rejects its key.",
    },
  ],
};

globalThis.modelProvider = {
  async voices(request, tools) {
    const api = new Api(AZURE, tools);
    const listedVoices = await api.json<ListedVoice[]>({
      url: `https://${await getHost("tts.speech")}/cognitiveservices/voices/list`,
    });
    const voices = api.list(listedVoices).map((voice) => parseVoice(api, voice));
    return pageOfVoices(voices, request, tools);
  },

  async speak(request, tools) {
    if (!spokenText(request)) return NO_SPEECH;
    const api = new Api(AZURE, tools);
    return api.audio({
      url: `https://${await getHost("tts.speech")}/cognitiveservices/v1`,
      headers: {
        "Content-Type": "application/ssml+xml",
        "X-Microsoft-OutputFormat": OUTPUT_FORMAT,
        "User-Agent": "isobooth",
      },
      body: buildSsml(request, resolveVoice(api, request)),
    });
  },

  speakStream: (request, tools) => speakStream(new Api(AZURE, tools), request),
  transcribe: (request, tools) => transcribe(new Api(AZURE, tools), request),
};

function parseVoice(api: Api, voice: ListedVoice): VoiceSummary {
  const { DisplayName, Locale, StyleList } = voice;
  const id = api.text(voice.ShortName);
  return {
    id,
    name: DisplayName && Locale ? `${DisplayName} (${Locale})` : id,
    languages: listLanguageTags([Locale, ...api.list(voice.SecondaryLocaleList ?? [])]),
    gender: parseGender(voice.Gender),
    description: StyleList?.length ? `Styles: ${api.list(StyleList).join(", ")}` : undefined,
  };
}
