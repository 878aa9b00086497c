import { Api, NO_SPEECH, openAiKind, openAiTranscribe, pageOfVoices, spokenText, type Vendor } from "isobooth";
import { transcribeLive } from "./live-transcription";
import { speakRealtime } from "./realtime";

const BASE_URL = "https://api.openai.com/v1";
const SPEECH_MODEL = "gpt-realtime-2.1-mini";
const TRANSCRIPTION_MODEL = "gpt-transcribe";
const DIARIZATION_MODEL = "gpt-4o-transcribe-diarize";
const LIVE_TRANSCRIPTION_MODEL = "gpt-live-transcribe";
const LIVE_TRANSCRIPTION_MODELS = /^gpt-(live-transcribe|transcribe|realtime-whisper)/;
const MAX_REALTIME_SPEED = 1.5;
const REALTIME_VOICES = ["Alloy", "Ash", "Ballad", "Cedar", "Coral", "Echo", "Marin", "Sage", "Shimmer", "Verse"];
const TTS_1_VOICES = ["Alloy", "Ash", "Coral", "Echo", "Fable", "Nova", "Onyx", "Sage", "Shimmer"];

const OPENAI: Vendor = {
  name: "OpenAI",
  credentials: (key) => ({ Authorization: `Bearer ${key}` }),
  kindOf(problem) {
    if (problem.code === "invalid_api_key" || /missing scopes/i.test(problem.message)) return "keyRejected";
    // Any other 403 is about a model or a country, not about the key.
    return openAiKind(problem) ?? (problem.status === 403 ? "requestRejected" : undefined);
  },
};

globalThis.manifest = {
  description: "Speech and live transcription over OpenAI's Realtime API, and transcription of clips.",
  egress: ["api.openai.com"],
  modelProvider: {
    kindId: "openai",
    displayName: "OpenAI",
    // A conversational model reproduces a short text more reliably, and one response holds a few minutes of audio.
    maxTextLength: 1000,
    maxTextBytes: 1500,
    // The gpt-4o models truncate a transcript at 2,000 tokens.
    maxClipSeconds: 300,
    maxClipBytes: 25_000_000,
    streamSampleRate: 24000,
    features: ["speed", "instructions", "prompt", "keywords", "diarize", "wordTimestamps"],
    speedRange: [0.25, 4],
  },
  settings: [
    {
      key: "apiKey",
      type: "secret",
      required: true,
      title: "API key",
      description: "An OpenAI API key that may use the Realtime API and transcription.",
    },
  ],
};

globalThis.modelProvider = {
  voices(request, tools) {
    const voices = getVoiceNames(request.model ?? SPEECH_MODEL).map((name) => ({ id: name.toLowerCase(), name }));
    return pageOfVoices(voices, request, tools);
  },

  speak(request, tools) {
    const text = spokenText(request);
    if (!text) return NO_SPEECH;
    const api = new Api(OPENAI, tools);
    const model = request.model ?? SPEECH_MODEL;
    // A custom voice goes in an object.
    const voice = request.voiceId.startsWith("voice_") ? { id: request.voiceId } : request.voiceId;
    const speed = api.selectOption("speed", request.speed, isTtsModel(model) || request.speed! <= MAX_REALTIME_SPEED);
    const instructions = api.selectOption("instructions", request.instructions, !model.startsWith("tts-1"));
    const options = { model, voice, speed, instructions };
    if (!isTtsModel(model)) return speakRealtime(api, tools, { ...options, text, cues: request.cues });
    return api.audio({ url: `${BASE_URL}/audio/speech`, json: { ...options, input: text, response_format: "pcm" } });
  },

  transcribe(request, tools) {
    const { diarize, model = diarize ? DIARIZATION_MODEL : TRANSCRIPTION_MODEL } = request;
    if (diarize && !model.includes("diarize")) {
      return tools.fail("requestRejected", `model ${model} cannot diarize; use ${DIARIZATION_MODEL}`);
    }
    return openAiTranscribe(new Api(OPENAI, tools), BASE_URL, model, request);
  },

  transcribeStream(request, tools) {
    const { diarize, model = LIVE_TRANSCRIPTION_MODEL } = request;
    if (diarize || !LIVE_TRANSCRIPTION_MODELS.test(model)) return { fallback: true };
    return transcribeLive(new Api(OPENAI, tools), model, request);
  },
};

/** These models use `/audio/speech`, for as long as OpenAI serves it. */
function isTtsModel(model: string): boolean {
  return /\btts\b/.test(model);
}

function getVoiceNames(model: string): string[] {
  if (!isTtsModel(model)) return REALTIME_VOICES;
  return model.startsWith("tts-1") ? TTS_1_VOICES : [...REALTIME_VOICES, ...TTS_1_VOICES].sort();
}
