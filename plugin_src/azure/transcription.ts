// Transcription with the short-audio API or with fast transcription.

import { type Api, clipPart, convertWords, getLanguageTag } from "isobooth";
import { findLocale, getHost } from "./locales";

const MAX_SHORT_AUDIO_SECONDS = 60;
/** The `RecognitionStatus` values for a clip without speech. */
const NO_SPEECH_STATUSES = ["InitialSilenceTimeout", "BabbleTimeout"];
/** `NoMatch` for a shorter clip is taken as a noise, such as a cough, which must not end a live transcription. */
const MAX_NOISE_SECONDS = 1.5;

interface TimedText {
  text?: string;
  offsetMilliseconds: number;
  durationMilliseconds: number;
}

interface FastTranscription {
  durationMilliseconds?: number;
  combinedPhrases?: { text?: string }[];
  phrases?: { locale?: string; speaker?: number; confidence?: number; words?: TimedText[] }[];
}

export function transcribe(api: Api, request: TranscribeRequest): Answer<TranscribeResult> {
  const { model, mediaType, language, clipSeconds = Infinity } = request;
  const locale = language && findLocale(language);
  if (language && !locale) {
    return api.tools.fail("requestRejected", `Azure Speech has no locale for language ${JSON.stringify(language)}`);
  }
  // The short-audio API is available in every region, but returns only the text of a short WAV clip in a known locale.
  const needsFast = model === "fast" || request.diarize || request.wordTimestamps || request.keywords?.length;
  const isShort = !needsFast && mediaType === "audio/wav" && clipSeconds <= MAX_SHORT_AUDIO_SECONDS;
  return isShort && locale ? transcribeShortAudio(api, request, locale) : transcribeFast(api, request, locale);
}

async function transcribeShortAudio(api: Api, request: TranscribeRequest, locale: string): Promise<TranscribeResult> {
  const { audio, clipSeconds = Infinity } = request;
  const responseBody = await api.json<{ RecognitionStatus?: string; DisplayText?: string }>({
    url: `https://${await getHost("stt.speech")}/speech/recognition/conversation/cognitiveservices/v1`,
    query: { language: locale, profanity: "raw" },
    headers: { "Content-Type": "audio/wav; codecs=audio/pcm; samplerate=16000", Accept: "application/json" },
    body: audio,
  });
  const status = api.text(responseBody.RecognitionStatus);
  if (status === "NoMatch" && clipSeconds > MAX_NOISE_SECONDS) {
    const message = `the speech has no words in ${locale}; correct language, or omit it to detect the language`;
    throw api.streamFailure({ status: 400, code: status, type: "", message });
  }
  if (!["Success", "NoMatch", ...NO_SPEECH_STATUSES].includes(status)) {
    throw api.streamFailure({ status: 500, code: status, type: "", message: "" });
  }
  // The response's Duration covers the words, not the clip.
  const text = status === "Success" ? api.text(responseBody.DisplayText) : "";
  return { text, durationSeconds: clipSeconds, language: locale };
}

async function transcribeFast(api: Api, request: TranscribeRequest, locale?: string): Promise<TranscribeResult> {
  const definition = {
    locales: locale ? [locale] : undefined,
    profanityFilterMode: "None",
    diarization: request.diarize ? { enabled: true } : undefined,
    phraseList: request.keywords?.length ? { phrases: request.keywords } : undefined,
  };
  const responseBody = await api.json<FastTranscription>({
    url: `https://${await getHost("api.cognitive")}/speechtotext/transcriptions:transcribe`,
    query: { "api-version": "2025-10-15" },
    multipart: [clipPart("audio", request), { name: "definition", value: JSON.stringify(definition) }],
  });
  const phrases = api.list(responseBody.phrases ?? []);
  // Azure states a confidence only for the whole phrase.
  const words = phrases.flatMap(({ words, speaker, confidence }) =>
    api.list(words ?? []).map(({ text, offsetMilliseconds: offset, durationMilliseconds: duration }) => {
      return { text: api.text(text), start: offset / 1000, end: (offset + duration) / 1000, speaker, confidence };
    }),
  );
  const texts = api.list(responseBody.combinedPhrases).map(({ text }) => api.text(text));
  return {
    text: texts.join(" "),
    durationSeconds: Number(responseBody.durationMilliseconds) / 1000 || request.clipSeconds,
    language: getLanguageTag(phrases[0]?.locale),
    words: convertWords(words),
  };
}
