// Transcription of a clip, and of live audio with Nova (version 1 of the API) or Flux (version 2).

import { type Api, convertWords, getLanguageCode, getLanguageTag, primaryLanguage, TranscriptOutput } from "isobooth";
import { parseEvent } from "./events";

const DEFAULT_MODEL = "nova-3";
/** The regional and script variants that Deepgram lists. It rejects any other, such as de-AT. */
const LANGUAGE_VARIANTS = `ar-AE ar-DZ ar-EG ar-IQ ar-JO ar-KW ar-LB ar-MA ar-PS ar-QA ar-SA ar-SY ar-TN de-CH en-AU
  en-GB en-IN en-NZ en-US es-419 fr-CA nl-BE pt-BR pt-PT zh-CN zh-HK zh-TW zh-Hans zh-Hant`.split(/\s+/);
/** The message duration that Deepgram recommends for Flux. */
const FLUX_MESSAGE_MILLISECONDS = 80;

interface Word {
  word?: string;
  punctuated_word?: string;
  start?: number;
  end?: number;
  confidence?: number;
  speaker?: number;
}

interface Alternative {
  transcript?: string;
  languages?: string[];
  words?: Word[];
}

interface Transcription {
  metadata?: { duration?: number };
  results?: { channels?: { alternatives?: Alternative[]; detected_language?: string }[] };
}

interface NovaEvent {
  channel?: { alternatives?: Alternative[] };
  is_final?: boolean;
  start?: number;
  duration?: number;
}

interface FluxEvent extends Alternative {
  event?: string;
}

export async function transcribe(api: Api, request: TranscribeRequest): Promise<TranscribeResult> {
  const responseBody = await api.json<Transcription>({
    url: "https://api.deepgram.com/v1/listen",
    query: { ...buildNovaQuery(request), detect_language: request.language ? undefined : true },
    headers: { "Content-Type": request.mediaType },
    body: request.audio,
  });
  const channel = responseBody.results?.channels?.[0];
  const result = parseAlternative(api, channel?.alternatives?.[0]);
  return {
    ...result,
    language: result.language ?? getLanguageTag(channel?.detected_language),
    durationSeconds: responseBody.metadata?.duration ?? request.clipSeconds,
  };
}

export function transcribeStream(
  api: Api,
  request: TranscribeStreamRequest,
): Answer<TranscribeStreamResult | Fallback> {
  const { model = DEFAULT_MODEL } = request;
  if (model.startsWith("whisper")) return { fallback: true };
  if (!model.startsWith("flux")) return streamNova(api, request);
  if (request.diarize) return api.tools.fail("requestRejected", `model ${model} cannot diarize; use ${DEFAULT_MODEL}`);
  return streamFlux(api, request, model);
}

async function streamNova(api: Api, request: TranscribeStreamRequest): Promise<TranscribeStreamResult> {
  const query = { ...buildNovaQuery(request), ...buildAudioQuery(request), interim_results: true };
  // The socket has no language detection, and would assume English.
  if (/^nova-3(-general)?$/.test(query.model)) query.language ??= "multi";
  const live = await api.connectLive({ url: "wss://api.deepgram.com/v1/listen", query });
  const keepAliveMessage = JSON.stringify({ type: "KeepAlive" });
  live.startSending(() => live.socket.pipe(request.audio, { keepAliveMessage }), { type: "CloseStream" });
  const output = new TranscriptOutput(api.tools);
  let durationSeconds: number | undefined;
  for await (const message of live.readMessages()) {
    const { type, channel, is_final, start = 0, duration = 0 } = parseEvent<NovaEvent>(api, live, message);
    if (type === "Metadata") durationSeconds = duration || undefined;
    if (type !== "Results") continue;
    const result = parseAlternative(api, channel?.alternatives?.[0]);
    const span = result.words ? {} : { startSeconds: start, endSeconds: start + duration };
    await output.emit({ ...result, ...span, isFinal: is_final === true });
  }
  if (!live.isClosedNormally) throw live.createCloseFailure();
  await output.flush();
  return { durationSeconds };
}

async function streamFlux(api: Api, request: TranscribeStreamRequest, model: string): Promise<TranscribeStreamResult> {
  const language_hint = model.includes("multi") ? primaryLanguage(request.language) : undefined;
  const live = await api.connectLive({
    url: "wss://api.deepgram.com/v2/listen",
    query: { model, ...buildAudioQuery(request), keyterm: request.keywords, language_hint },
  });
  const options = { minMilliseconds: FLUX_MESSAGE_MILLISECONDS };
  live.startSending(() => live.socket.pipe(request.audio, options), { type: "CloseStream" });
  const output = new TranscriptOutput(api.tools);
  for await (const message of live.readMessages()) {
    const event = parseEvent<FluxEvent>(api, live, message);
    if (event.type !== "TurnInfo") continue;
    await output.emit({ ...parseAlternative(api, event), isFinal: event.event === "EndOfTurn" });
  }
  if (!live.isClosedNormally) throw live.createCloseFailure();
  // `CloseStream` does not end the current turn.
  await output.flush();
  return {};
}

function buildNovaQuery({ model = DEFAULT_MODEL, language, keywords, diarize }: TranscribeOptions) {
  const variant = LANGUAGE_VARIANTS.find((tag) => `${language}-`.startsWith(`${tag}-`));
  return {
    model,
    smart_format: true,
    language: variant ?? getLanguageCode(language, { fil: "tl", yue: "zh-HK" }),
    [model.startsWith("nova-3") ? "keyterm" : "keywords"]: keywords,
    diarize_model: diarize ? "latest" : undefined,
  };
}

function buildAudioQuery({ sampleRate }: TranscribeStreamRequest) {
  return { encoding: "linear16", sample_rate: sampleRate };
}

function parseAlternative(api: Api, alternative: Alternative | undefined) {
  const words = api.list(alternative?.words ?? []);
  return {
    text: api.text(alternative?.transcript),
    language: getLanguageTag(alternative?.languages?.[0]),
    words: convertWords(words.map((word) => ({ ...word, text: api.text(word.punctuated_word ?? word.word) }))),
  };
}
