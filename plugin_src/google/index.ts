import { pageOfVoices } from "isobooth";
import { CLOUD_HOSTS, createCloudApi } from "./client";
import { fetchCloudVoices, speakWithCloud } from "./cloud-speech";
import { GEMINI_HOST, GEMINI_VOICES, isGeminiVoice, speakWithGemini } from "./gemini";
import { transcribe } from "./transcription";

globalThis.manifest = {
  description: "Google's Cloud and Gemini voices, and Cloud transcription.",
  egress: [...CLOUD_HOSTS, GEMINI_HOST],
  modelProvider: {
    kindId: "google",
    displayName: "Google",
    // Google takes 5,000 bytes, but a response's audio passes through the sandbox as one string.
    maxTextLength: 2000,
    maxTextBytes: 3000,
    // A request holds one minute, and 10 MB with the clip in base64.
    maxClipSeconds: 59,
    maxClipBytes: 7_000_000,
    clipSampleRate: 16000,
    features: ["speed", "instructions", "keywords", "diarize", "wordTimestamps"],
    // The vendor reaches 0.25, where the audio of the longest text could exceed an invocation's `body_bytes`.
    speedRange: [0.5, 2],
  },
  settings: [
    {
      key: "apiKey",
      type: "secret",
      title: "API key",
      description: "A Google Cloud or Gemini API key. Set this or a service account.",
    },
    {
      key: "serviceAccount",
      type: "secret",
      hosts: CLOUD_HOSTS,
      auth: { type: "googleServiceAccount", scopes: ["https://www.googleapis.com/auth/cloud-platform"] },
      title: "Service account",
      description: "The contents of a service account's JSON key file.",
    },
    {
      key: "projectId",
      type: "text",
      title: "Project ID",
      description: "Selects version 2 of Speech-to-Text, which also takes MP3 and M4A.",
    },
    {
      key: "location",
      type: "select",
      options: ["global", "us", "eu"],
      default: "global",
      title: "Location",
      description: "Where transcription runs. Chirp 3 needs us or eu, and a project ID.",
    },
  ],
};

globalThis.modelProvider = {
  async voices(request, tools) {
    const isGemini = request.model?.startsWith("gemini");
    const cloudVoices = isGemini ? [] : await fetchCloudVoices(await createCloudApi(tools));
    return pageOfVoices([...cloudVoices, ...GEMINI_VOICES], request, tools);
  },

  async speak(request, tools) {
    const usesGeminiApi = isGeminiVoice(request.voiceId) && (await host.settings.getSecret("apiKey")) !== null;
    return usesGeminiApi ? speakWithGemini(request, tools) : speakWithCloud(await createCloudApi(tools), request);
  },

  transcribe: async (request, tools) => transcribe(await createCloudApi(tools), request),
};
