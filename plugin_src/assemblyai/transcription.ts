// Transcription of a clip by upload and polling, and of live audio over a WebSocket.

import { type Api, convertWords, getLanguageCode, getLanguageTag, TranscriptOutput } from "isobooth";

const BASE_URL = "https://api.assemblyai.com/v2";
/** In order of priority. AssemblyAI uses the first that has the clip's language. */
const DEFAULT_MODELS = ["universal-3-5-pro", "universal-2"];
const DEFAULT_LIVE_MODEL = "universal-3-6-pro";
const BATCH_ONLY_MODELS = /^(universal(-2|-3-pro)?|slam-1|best|nano)$/;
/** The models that take a prompt. */
const PRO_MODELS = /-pro\b/;
const POLL_INTERVAL_MILLISECONDS = 500;
/** AssemblyAI closes the socket on a shorter message. */
const MIN_MESSAGE_MILLISECONDS = 50;
const LANGUAGE_VARIANTS = new Map(
  Object.entries({ "de-CH": "de_ch", "en-AU": "en_au", "en-GB": "en_uk", "en-US": "en_us" }),
);
/** The HTTP status that each error code and close code of the socket stands for. Any other is a 500. */
const SOCKET_STATUSES = new Map<unknown, number>([
  ...[3006, 3007, 4000, 4100, 4101].map((code) => [code, 400] as const),
  ...[1008, 4001].map((code) => [code, 401] as const),
  ...[4002, 4003].map((code) => [code, 402] as const),
  ...[3009, 4029, 4102].map((code) => [code, 429] as const),
]);

/** Times are in milliseconds. */
interface Word {
  text?: string;
  start: number;
  end: number;
  confidence?: number;
  speaker?: string | null;
}

interface Transcript {
  status?: string;
  error?: string;
  text?: string | null;
  words?: Word[] | null;
  audio_duration?: number | null;
  language_code?: string | null;
}

interface LiveEvent {
  type?: string;
  transcript?: string;
  words?: Word[];
  end_of_turn?: boolean;
  turn_is_formatted?: boolean;
  language_code?: string | null;
  speaker_label?: string | null;
  error?: string;
  error_code?: number | null;
  warning?: string;
}

export async function transcribe(api: Api, request: TranscribeRequest): Promise<TranscribeResult> {
  const { model, language, keywords, diarize, clipSeconds } = request;
  // A request may have a prompt or keywords, not both.
  const prompt = api.selectOption("prompt", request.prompt, (!model || PRO_MODELS.test(model)) && !keywords?.length);
  const upload = await api.json<{ upload_url?: string }>({
    url: `${BASE_URL}/upload`,
    headers: { "Content-Type": "application/octet-stream" },
    body: request.audio,
  });
  const { id } = await api.json<{ id?: string }>({
    url: `${BASE_URL}/transcript`,
    json: {
      audio_url: api.text(upload.upload_url),
      speech_models: model ? [model] : DEFAULT_MODELS,
      language_code: LANGUAGE_VARIANTS.get(language ?? "") ?? getLanguageCode(language, { fil: "tl", jv: "jw" }),
      language_detection: language ? undefined : true,
      speaker_labels: diarize || undefined,
      keyterms_prompt: keywords?.length ? keywords : undefined,
      prompt,
    },
  });
  if (!/^[\w-]+$/.test(api.text(id))) throw api.unreadable();
  const transcript = await api.poll<Transcript>({
    url: `${BASE_URL}/transcript/${id}`,
    field: "status",
    until: ["completed", "error"],
    intervalMilliseconds: POLL_INTERVAL_MILLISECONDS,
  });
  if (transcript.status === "error") {
    const message = api.text(transcript.error);
    // Language detection fails on a clip without speech.
    if (/no spoken audio|duration is too short/i.test(message)) return { text: "", durationSeconds: clipSeconds };
    throw api.streamFailure({ status: /server error/i.test(message) ? 500 : 400, code: "", type: "", message });
  }
  if (transcript.status !== "completed") throw api.unreadable();
  return {
    text: api.text(transcript.text ?? ""),
    durationSeconds: transcript.audio_duration || clipSeconds,
    language: parseLanguage(transcript.language_code),
    words: parseWords(api, transcript.words),
  };
}

export async function transcribeStream(
  api: Api,
  request: TranscribeStreamRequest,
): Promise<TranscribeStreamResult | Fallback> {
  const { model = DEFAULT_LIVE_MODEL } = request;
  if (BATCH_ONLY_MODELS.test(model)) return { fallback: true };
  const query = buildLiveQuery(api, request, model);
  const live = await api.connectLive({ url: "wss://streaming.assemblyai.com/v3/ws", query });
  const keepAliveMessage = JSON.stringify({ type: "KeepAlive" });
  const options = { minMilliseconds: MIN_MESSAGE_MILLISECONDS, keepAliveMessage };
  live.startSending(() => live.socket.pipe(request.audio, options), { type: "Terminate" });
  const output = new TranscriptOutput(api.tools);
  for await (const message of live.readMessages()) {
    const event = live.parse<LiveEvent>(message);
    if (event.type === "Warning") console.warn(`AssemblyAI warning: ${event.warning}`);
    if (event.type === "Turn") await output.emit(parseTurn(api, event));
    if (event.error) {
      const [code, message] = [event.error_code, api.text(event.error)];
      throw api.streamFailure({ status: getSocketStatus(code, message), code: String(code ?? ""), type: "", message });
    }
    if (event.type !== "Termination" || !live.isInputFinished) continue;
    await output.flush();
    await live.close();
    return {};
  }
  throw live.createCloseFailure({ status: getSocketStatus(live.socket.closeCode, live.socket.closeReason) });
}

function buildLiveQuery(api: Api, request: TranscribeStreamRequest, model: string) {
  const { sampleRate, keywords, diarize } = request;
  const isPro = PRO_MODELS.test(model);
  const language = isPro ? getLanguageCode(request.language) : undefined;
  return {
    speech_model: model,
    encoding: "pcm_s16le",
    sample_rate: sampleRate,
    format_turns: true,
    language_codes: language && JSON.stringify([language]),
    language_detection: language || model.endsWith("-english") ? undefined : true,
    speaker_labels: diarize || undefined,
    keyterms_prompt: keywords?.length ? JSON.stringify(keywords) : undefined,
    prompt: api.selectOption("prompt", request.prompt, isPro),
  };
}

/** Code 1008 stands for an invalid key, and also for the limit on concurrent sessions. */
function getSocketStatus(code: number | null | undefined, message = ""): number {
  return /too many/i.test(message) ? 429 : (SOCKET_STATUSES.get(code) ?? 500);
}

function parseTurn(api: Api, turn: LiveEvent): TranscriptChunk {
  const words = parseWords(api, turn.words, turn.speaker_label);
  return {
    // `transcript` is empty until a word is final.
    text: api.text(turn.transcript) || (words ?? []).map(({ text }) => text).join(" "),
    // Some models end a turn twice: first without formatting, then with it.
    isFinal: turn.end_of_turn === true && turn.turn_is_formatted !== false,
    language: parseLanguage(turn.language_code),
    words,
  };
}

function parseWords(api: Api, words: Word[] | null | undefined, turnSpeaker?: string | null) {
  return convertWords(
    api.list(words ?? []).map(({ text, start, end, confidence, speaker }) => ({
      text: api.text(text),
      start: start / 1000,
      end: end / 1000,
      confidence,
      speaker: [speaker, turnSpeaker].find((label) => label && label !== "UNKNOWN"),
    })),
  );
}

function parseLanguage(code: unknown): string | undefined {
  return [...LANGUAGE_VARIANTS].find(([, variant]) => variant === code)?.[0] ?? getLanguageTag(code);
}
