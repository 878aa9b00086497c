import {
  Api,
  appendPath,
  getLanguageCode,
  NO_SPEECH,
  openAiKind,
  openAiTranscribe,
  pageOfVoices,
  spokenText,
  type Vendor,
} from "isobooth";
import { fetchVoices } from "./voices";

// These servers take OpenAI's names as aliases for their own models.
const SPEECH_MODEL = "tts-1";
const TRANSCRIPTION_MODEL = "whisper-1";
/** The server's root, or one of its web pages. */
const ROOT_PATH = /^(\/docs|\/web)?$/;
/** An endpoint, pasted in place of the base URL. */
const ENDPOINT_PATH = /\/(audio(\/(speech|transcriptions|voices))?|models|chat\/completions)$/;

const SERVER: Vendor = {
  name: "The speech server",
  credentials: (key) => ({ Authorization: `Bearer ${key}` }),
  kindOf: (problem) => (problem.code === "model_not_found" ? "requestRejected" : openAiKind(problem)),
};

globalThis.manifest = {
  description: "Any server with OpenAI's audio endpoints, such as Kokoro-FastAPI, speaches or LocalAI.",
  egress: [{ setting: "baseUrl" }],
  // Short parts, so that a server without a GPU finishes each within an invocation.
  modelProvider: {
    kindId: "openai-compatible",
    displayName: "OpenAI-compatible server",
    maxClipSeconds: 120,
    maxClipBytes: 25_000_000,
    features: ["speed", "instructions", "prompt", "keywords", "diarize", "wordTimestamps"],
    speedRange: [0.25, 4],
  },
  settings: [
    {
      key: "baseUrl",
      type: "url",
      required: true,
      title: "Base URL",
      description: "Such as https://speech.example.com/v1. A URL without a path gets /v1.",
    },
    { key: "apiKey", type: "secret", title: "API key", description: "Only if the server requires one." },
    {
      key: "speechFormat",
      type: "select",
      options: ["wav", "pcm"],
      default: "wav",
      title: "Speech format",
      description: "wav states its own sample rate. Choose pcm for a server that streams only that.",
    },
    {
      key: "voices",
      type: "text",
      title: "Voices",
      description: "Comma-separated voice ids, for a server that does not list its own.",
    },
    {
      key: "maxTextLength",
      type: "number",
      integer: true,
      min: 1,
      default: 2000,
      title: "Characters per request",
      description: "Longer text is split. Lower it for a server with a smaller limit, or for a slow one.",
    },
  ],
};

globalThis.modelProvider = {
  maxTextLength: { setting: "maxTextLength" },

  async voices(request, tools) {
    const configuredIds = (await host.settings.get("voices"))?.split(",").map((id) => id.trim());
    const voices =
      configuredIds?.filter(Boolean).map((id) => ({ id, name: id })) ??
      (await fetchVoices(new Api(SERVER, tools), await getBaseUrl(), request.model));
    return pageOfVoices(voices, request, tools);
  },

  async speak(request, tools) {
    const input = spokenText(request);
    if (!input) return NO_SPEECH;
    const format = await host.settings.get("speechFormat");
    return new Api(SERVER, tools).audio({
      url: appendPath(await getBaseUrl(), "/audio/speech"),
      json: {
        model: request.model ?? SPEECH_MODEL,
        voice: request.voiceId,
        input,
        language: getLanguageCode(request.language),
        speed: request.speed,
        instructions: request.instructions,
        response_format: format,
        // By default, speaches sends PCM at the model's native rate without stating it.
        sample_rate: format === "pcm" ? 24000 : undefined,
      },
    });
  },

  async transcribe(request, tools) {
    return openAiTranscribe(new Api(SERVER, tools), await getBaseUrl(), request.model ?? TRANSCRIPTION_MODEL, request);
  },
};

async function getBaseUrl(): Promise<string> {
  const [, origin, path, query] = /^([^/]+\/\/[^/?]+)([^?]*?)\/*(\?.*)?$/.exec((await host.settings.get("baseUrl"))!)!;
  return origin + (ROOT_PATH.test(path!) ? "/v1" : path!.replace(ENDPOINT_PATH, "")) + (query ?? "");
}
