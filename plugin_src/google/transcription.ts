// Cloud Speech-to-Text. Version 2 of the API needs a project ID, and version 1 does not.

import { type Api, convertWords, getLanguageTag } from "isobooth";
import { getTranscriptionLocale, normalizeLocale } from "./locales";

/** The containers that version 1 takes. It reads the format of WAV and FLAC from their headers. */
const V1_FORMATS: Partial<Record<TranscribeRequest["mediaType"], object>> = {
  "audio/wav": {},
  "audio/flac": {},
  "audio/ogg": { encoding: "OGG_OPUS", sampleRateHertz: 48000 },
  "audio/webm": { encoding: "WEBM_OPUS", sampleRateHertz: 48000 },
};

/** Durations are strings such as "1.500s". Version 1 names them `Time`, and version 2 `Offset`. */
interface Word {
  word?: string;
  startTime?: string;
  endTime?: string;
  startOffset?: string;
  endOffset?: string;
  confidence?: number;
  speakerLabel?: string;
  speakerTag?: number;
}

interface Recognition {
  results?: { alternatives?: { transcript?: string; words?: Word[] }[]; languageCode?: string }[];
  totalBilledTime?: string;
  metadata?: { totalBilledDuration?: string };
  error?: unknown;
}

export async function transcribe(api: Api, request: TranscribeRequest): Promise<TranscribeResult> {
  const [projectId, location] = [await host.settings.get("projectId"), await host.settings.get("location")];
  const { path, json } = projectId ? buildV2Request(api, request, projectId, location) : buildV1Request(api, request);
  const url = `https://${location === "global" ? "" : `${location}-`}speech.googleapis.com/${path}:recognize`;
  const recognition = await api.json<Recognition>({ url, json });
  // The response for a clip without speech has no `results`.
  if (recognition.error) throw api.unreadable();
  const results = api.list(recognition.results ?? []);
  const alternatives = results.map(({ alternatives }) => alternatives?.[0] ?? {});
  const texts = alternatives.map(({ transcript = "" }) => api.text(transcript).trim());
  // With diarization, the last result of version 1 repeats all the words, and only it has their speakers.
  const timedAlternatives = request.diarize && !projectId ? alternatives.slice(-1) : alternatives;
  const words = timedAlternatives.flatMap(({ words = [] }) => api.list(words));
  const billedDuration = recognition.totalBilledTime ?? recognition.metadata?.totalBilledDuration;
  return {
    text: texts.filter(Boolean).join(" "),
    durationSeconds: parseDuration(billedDuration) || request.clipSeconds,
    language: getLanguageTag(normalizeLocale(results[0]?.languageCode)),
    words: convertWords(words.map((word) => parseWord(api, word))),
  };
}

function buildV1Request(api: Api, request: TranscribeRequest) {
  const { mediaType, model, language = "en", keywords, diarize } = request;
  const format = V1_FORMATS[mediaType];
  if (!format) {
    const message = `Google takes ${mediaType} only with the setting projectId; set it, or send WAV, FLAC or Opus`;
    throw api.tools.fail("requestRejected", message);
  }
  const config = {
    ...format,
    ...buildFeatures(request),
    model,
    languageCode: getTranscriptionLocale(language),
    speechContexts: keywords?.length ? [{ phrases: keywords }] : undefined,
    diarizationConfig: diarize ? { enableSpeakerDiarization: true } : undefined,
  };
  return { path: "v1/speech", json: { config, audio: { content: host.base64(request.audio) } } };
}

function buildV2Request(api: Api, request: TranscribeRequest, projectId: string, location: string | null) {
  const { model = location === "global" ? "long" : "chirp_3", language, keywords = [], diarize } = request;
  const defaultLocale = model.startsWith("chirp") ? "auto" : "en-US";
  const phrases = keywords.map((value) => ({ value }));
  const config = {
    autoDecodingConfig: {},
    model,
    languageCodes: [language ? getTranscriptionLocale(language) : defaultLocale],
    features: { ...buildFeatures({ ...request, model }), diarizationConfig: diarize ? {} : undefined },
    adaptation: phrases.length ? { phraseSets: [{ inlinePhraseSet: { phrases } }] } : undefined,
  };
  // The recognizer "_" needs no stored resource.
  const path = `v2/projects/${api.validatePathSegment("projectId", projectId)}/locations/${location}/recognizers/_`;
  return { path, json: { config, content: host.base64(request.audio) } };
}

function buildFeatures({ model = "", wordTimestamps, diarize }: TranscribeOptions) {
  const hasWords = wordTimestamps || diarize || undefined;
  // Chirp models have no word confidence.
  const enableWordConfidence = model.startsWith("chirp") ? undefined : hasWords;
  return { enableAutomaticPunctuation: true, enableWordTimeOffsets: hasWords, enableWordConfidence };
}

function parseWord(api: Api, word: Word) {
  return {
    text: api.text(word.word),
    start: parseDuration(word.startOffset ?? word.startTime),
    end: parseDuration(word.endOffset ?? word.endTime),
    speaker: word.speakerLabel || word.speakerTag || undefined,
    confidence: word.confidence || undefined,
  };
}

/** Returns `duration` in seconds. Google omits a duration of zero. */
function parseDuration(duration = "0s"): number {
  return Number.parseFloat(duration);
}
