import { Api, listLanguageTags, pageOfVoices, parseGender, type Vendor } from "isobooth";
import { speak, speakStream } from "./speech";
import { transcribe, transcribeStream } from "./transcription";

const DEEPGRAM: Vendor = {
  name: "Deepgram",
  credentials: (key) => ({ Authorization: `Token ${key}` }),
  // A 403 means that the project may not use that model.
  kindOf: ({ status }) => (status === 403 ? "requestRejected" : undefined),
};

interface Model {
  name?: string;
  canonical_name?: string;
  architecture?: string;
  languages?: string[] | null;
  metadata?: { accent?: string; sample?: string; tags?: string[] | null } | null;
}

globalThis.manifest = {
  description: "Deepgram's Aura and Flux voices, and Nova and Flux transcription.",
  egress: ["api.deepgram.com"],
  modelProvider: {
    kindId: "deepgram",
    displayName: "Deepgram",
    maxTextLength: 2000,
    maxTextBytes: 2400,
    // Deepgram limits only the size, but a longer clip could outlast an invocation.
    maxClipSeconds: 900,
    maxClipBytes: 2_000_000_000,
    features: ["speed", "keywords", "diarize", "wordTimestamps"],
    speedRange: [0.5, 1.5],
  },
  settings: [{ key: "apiKey", type: "secret", required: true, title: "API key", description: "A Deepgram API key." }],
};

globalThis.modelProvider = {
  async voices(request, tools) {
    const api = new Api(DEEPGRAM, tools);
    const models = await fetchModels(api, request.model);
    const family = models.filter(({ architecture }) => request.model && architecture === request.model);
    const voices = (family.length ? family : models).map((model) => parseVoice(api, model));
    return pageOfVoices(voices, request, tools);
  },
  speak: (request, tools) => speak(new Api(DEEPGRAM, tools), request),
  speakStream: (request, tools) => speakStream(new Api(DEEPGRAM, tools), request),
  transcribe: (request, tools) => transcribe(new Api(DEEPGRAM, tools), request),
  transcribeStream: (request, tools) => transcribeStream(new Api(DEEPGRAM, tools), request),
};

/** Returns the speech models of the family of `model`, or of both families. Each API version lists one. */
async function fetchModels(api: Api, model = ""): Promise<Model[]> {
  const models: Model[] = [];
  for (const version of model.startsWith("flux") ? ["v2"] : model.startsWith("aura") ? ["v1"] : ["v1", "v2"]) {
    const { tts } = await api.json<{ tts?: Model[] }>({ url: `https://api.deepgram.com/${version}/models` });
    models.push(...api.list(tts));
  }
  return models;
}

function parseVoice(api: Api, { canonical_name, name, architecture, languages, metadata }: Model): VoiceSummary {
  const id = api.text(canonical_name);
  const title = (name ?? id).replace(/^./, (initial) => initial.toUpperCase());
  const traits = [architecture, metadata?.accent].filter(Boolean).join(", ");
  const tags = api.list(metadata?.tags ?? []);
  return {
    id,
    name: traits ? `${title} (${traits})` : title,
    sampleUrl: metadata?.sample || null,
    languages: listLanguageTags(api.list(languages ?? [])),
    gender: parseGender(tags.find(parseGender)),
    description: tags.filter((tag) => !parseGender(tag)).join(", ") || undefined,
  };
}
