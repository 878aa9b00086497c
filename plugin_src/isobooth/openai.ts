// Logic shared by OpenAI and OpenAI-compatible servers.

import type { Api } from "./api";
import { clipPart, fieldParts } from "./clips";
import type { Problem } from "./failures";
import { getLanguageCode, getLanguageTag } from "./languages";
import { convertWords } from "./transcripts";
import { appendPath } from "./urls";

const BILLING = /^(insufficient_quota|billing_not_active|credit_balance_exhausted|\w*(spend|usage)_limit_exceeded)$/;
/** These models take `languages` and `keywords`. The others take `language`, and keywords only within `prompt`. */
const KEYWORD_MODELS = /^gpt-(live-)?transcribe/;
const PROMPTLESS_MODELS = /diarize|^gpt-realtime-whisper/;

interface Transcription {
  text?: string;
  duration?: number | string;
  usage?: { seconds?: number };
  language?: string;
  languages?: { code?: string }[] | null;
  words?: { word?: string; start?: number; end?: number; probability?: number }[] | null;
  segments?: { text?: string; start: number; end: number; speaker?: string }[] | null;
}

/** Returns `noCredit` if `code` or `type` is a billing error, which has status 429 like a rate limit. */
export function openAiKind({ code, type }: Problem): FailureKind | undefined {
  return BILLING.test(code) || BILLING.test(type) ? "noCredit" : undefined;
}

/** Returns the language, prompt and keywords as `model` takes them. Those that it lacks are reported to `tools`. */
export function buildOpenAiHints(model: string, options: TranscribeOptions, tools: ModelProviderTools) {
  const { prompt, keywords } = options;
  // Whisper's code for Javanese is not that of ISO 639-1.
  const language = getLanguageCode(options.language, { fil: "tl", jv: model.startsWith("gpt-") ? "jv" : "jw" });
  if (KEYWORD_MODELS.test(model)) return { languages: language ? [language] : undefined, prompt, keywords };
  if (!PROMPTLESS_MODELS.test(model)) {
    return { language, prompt: [prompt, keywords?.join(", ")].filter(Boolean).join(" ") || undefined };
  }
  if (prompt) tools.ignoreOption("prompt");
  if (keywords) tools.ignoreOption("keywords");
  return { language };
}

/** Transcribes the clip in `request` with `model` at `baseUrl`. Throws the failures of `api`. */
export async function openAiTranscribe(
  api: Api,
  baseUrl: string,
  model: string,
  request: TranscribeRequest,
): Promise<TranscribeResult> {
  const { languages, keywords, ...hints } = buildOpenAiHints(model, request, api.tools);
  // Whisper reports the exact duration only in verbose_json, which other models reject.
  const format = request.diarize ? "diarized_json" : /whisper/i.test(model) ? "verbose_json" : "json";
  const fields = {
    model,
    response_format: format,
    ...hints,
    "languages[]": languages,
    "keywords[]": keywords,
    "timestamp_granularities[]": format === "verbose_json" && request.wordTimestamps ? "word" : undefined,
    // Required above 30 seconds.
    chunking_strategy: /diarize/.test(model) ? "auto" : undefined,
  };
  const responseBody = await api.json<Transcription>({
    url: appendPath(baseUrl, "/audio/transcriptions"),
    multipart: [...fieldParts(fields), clipPart("file", request)],
  });
  const text = api.text(responseBody.text).trim();
  return {
    text,
    durationSeconds: Number(responseBody.duration ?? responseBody.usage?.seconds) || request.clipSeconds,
    language: getLanguageTag(responseBody.languages?.[0]?.code ?? responseBody.language),
    words: request.diarize && text ? splitSpeakerSegments(api, responseBody) : readWords(api, responseBody, text),
  };
}

function readWords(api: Api, { words }: Transcription, text: string): TranscriptWord[] | undefined {
  // OpenAI's words have no punctuation, which subtitles need.
  const punctuatedWords = words?.length ? text.split(/\s+/) : [];
  return convertWords(
    api.list(words ?? []).map(({ word, start, end, probability }, index, { length }) => ({
      text: punctuatedWords.length === length ? punctuatedWords[index]! : api.text(word).trim(),
      start,
      end,
      confidence: probability,
    })),
  );
}

/** Only segments are timed, so each word gets an equal share of its segment. */
function splitSpeakerSegments(api: Api, { segments }: Transcription): TranscriptWord[] | undefined {
  if (!api.list(segments ?? []).some(({ speaker }) => speaker)) {
    throw api.tools.fail("requestRejected", "diarize is set, but the model returned no speakers");
  }
  return convertWords(
    segments!.flatMap(({ text, start, end, speaker }) =>
      (api.text(text).match(/\S+/g) ?? []).map((word, index, { length }) => {
        const getTime = (wordCount: number) => start + ((end - start) * wordCount) / length;
        return { text: word, start: getTime(index), end: getTime(index + 1), speaker };
      }),
    ),
  );
}
