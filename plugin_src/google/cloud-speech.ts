// Cloud Text-to-Speech. Its REST API returns the audio whole.

import { type Api, listLanguageTags, NO_SPEECH, parseGender, spokenText } from "isobooth";
import { isGeminiVoice } from "./gemini";
import { getSpeechLocale, normalizeLocale } from "./locales";

const BASE_URL = "https://texttospeech.googleapis.com/v1";
/** This API does not serve the Gemini 3.8 models. */
const DEFAULT_GEMINI_MODEL = "gemini-2.5-flash-tts";

interface ListedVoice {
  name?: string;
  languageCodes?: string[];
  ssmlGender?: string;
}

export async function fetchCloudVoices(api: Api): Promise<VoiceSummary[]> {
  const { voices } = await api.json<{ voices?: ListedVoice[] }>({ url: `${BASE_URL}/voices` });
  return api.list(voices).map(({ name, languageCodes = [], ssmlGender }) => ({
    id: api.text(name),
    name: api.text(name),
    languages: listLanguageTags(api.list(languageCodes).map(normalizeLocale)),
    gender: parseGender(ssmlGender),
  }));
}

export async function speakWithCloud(api: Api, request: SpeakRequest): Promise<SpeakResult> {
  const text = spokenText(request);
  if (!text) return NO_SPEECH;
  const { voiceId, language = "en", model = DEFAULT_GEMINI_MODEL } = request;
  const isGemini = isGeminiVoice(voiceId);
  const voice = isGemini
    ? { name: voiceId, languageCode: getSpeechLocale(language), modelName: model }
    : { name: voiceId, languageCode: voiceId.split("-", 2).join("-") };
  // These families have no rate control.
  const speakingRate = api.selectOption("speed", request.speed, !isGemini && !/-(Chirp-HD|Journey)-/.test(voiceId));
  const { audioContent } = await api.json<{ audioContent?: string }>({
    url: `${BASE_URL}/text:synthesize`,
    json: {
      input: { text, prompt: api.selectOption("instructions", request.instructions, isGemini) },
      voice,
      audioConfig: { audioEncoding: "LINEAR16", sampleRateHertz: 24000, speakingRate },
    },
  });
  return { audioBase64: api.text(audioContent || undefined) };
}
