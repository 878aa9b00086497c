import { Api, NO_SPEECH, pageOfVoices, primaryLanguage, spokenText, type Vendor } from "isobooth";
import { transcribe, transcribeStream } from "./transcription";

const ASSEMBLYAI: Vendor = {
  name: "AssemblyAI",
  credentials: (key) => ({ Authorization: key }),
  kindOf({ code, message }) {
    if (/balance is negative|insufficient (account )?(funds|balance)/i.test(message)) return "noCredit";
    return code === "biometric_terms_not_accepted" ? "requestRejected" : undefined;
  },
};

/** The speech API takes a language by its English name. Each built-in voice speaks all of them. */
const LANGUAGE_NAMES = new Map(
  Object.entries({ en: "english", es: "spanish", de: "german", fr: "french", it: "italian", pt: "portuguese" }),
);
const VOICES = "Jane Alba Anna Charles Eve George Jean Mary Michael Paul Vera"
  .split(" ")
  .map((name) => ({ id: `aai-${name.toLowerCase()}`, name, languages: [...LANGUAGE_NAMES.keys()] }));

globalThis.manifest = {
  description: "AssemblyAI's transcription with words and speakers, and its built-in voices.",
  egress: ["api.assemblyai.com", "streaming.assemblyai.com", "tts.us.assemblyai.com"],
  modelProvider: {
    kindId: "assemblyai",
    displayName: "AssemblyAI",
    // AssemblyAI takes 5,000 characters and hours of audio, which would outlast an invocation.
    maxTextLength: 2000,
    maxTextBytes: 3000,
    maxClipSeconds: 600,
    features: ["prompt", "keywords", "diarize", "wordTimestamps"],
  },
  settings: [
    { key: "apiKey", type: "secret", required: true, title: "API key", description: "An AssemblyAI API key." },
  ],
};

globalThis.modelProvider = {
  voices: (request, tools) => pageOfVoices(VOICES, request, tools),

  speak(request, tools) {
    const text = spokenText(request);
    if (!text) return NO_SPEECH;
    const language = LANGUAGE_NAMES.get(primaryLanguage(request.language) ?? "");
    return new Api(ASSEMBLYAI, tools).audio({
      url: "https://tts.us.assemblyai.com/v1/speech",
      json: { text, voice_id: request.voiceId, model_id: request.model, language, sample_rate: 24000, stream: true },
    });
  },

  transcribe: (request, tools) => transcribe(new Api(ASSEMBLYAI, tools), request),
  transcribeStream: (request, tools) => transcribeStream(new Api(ASSEMBLYAI, tools), request),
};
