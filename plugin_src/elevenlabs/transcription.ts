// Scribe transcription, of a clip and of live audio.

import {
  type Api,
  clipPart,
  convertWords,
  fieldParts,
  getLanguageCode,
  getLanguageTag,
  type LiveSocket,
  pipeUtterances,
  TranscriptOutput,
} from "isobooth";

const DEFAULT_MODEL = "scribe_v2";
const DEFAULT_LIVE_MODEL = "scribe_v2_realtime";
const DIARIZING_LIVE_MODEL = "scribe_v3_live";
const LIVE_MODELS = /_(realtime|live)/;
const CLIP_KEYTERM_LIMITS = { maxCount: 1000, maxLength: 50 };
const LIVE_KEYTERM_LIMITS = { maxCount: 50, maxLength: 20 };
const MAX_KEYTERM_WORDS = 5;
/** ElevenLabs adds commits of its own only in a longer session. */
const MIN_AUTO_COMMIT_SECONDS = 30;
const DRAIN_MILLISECONDS = 2000;
/** The HTTP status that each error of the socket is equivalent to. Any other is a 500. */
const STATUSES_BY_ERROR = new Map(
  Object.entries({
    auth_error: 401,
    quota_exceeded: 402,
    rate_limited: 429,
    unaccepted_terms: 400,
    input_error: 400,
    invalid_request: 400,
    chunk_size_exceeded: 400,
  }),
);

interface Word {
  text?: string;
  type?: string;
  start?: number;
  end?: number;
  speaker_id?: string | null;
  logprob?: number;
}

interface Transcription {
  text?: string;
  language_code?: string | null;
  words?: Word[] | null;
  audio_duration_secs?: number | null;
}

interface ServerEvent extends Transcription {
  message_type?: string;
  error?: string;
}

export async function transcribe(api: Api, request: TranscribeRequest): Promise<TranscribeResult> {
  const fields = {
    model_id: request.model ?? DEFAULT_MODEL,
    language_code: getLanguageCode(request.language),
    // Keeps tags such as "(laughter)" out of the transcript.
    tag_audio_events: "false",
    diarize: request.diarize ? "true" : undefined,
    keyterms: selectKeyterms(request, CLIP_KEYTERM_LIMITS),
  };
  const responseBody = await api.json<Transcription>({
    url: "https://api.elevenlabs.io/v1/speech-to-text",
    multipart: [...fieldParts(fields), clipPart("file", request)],
  });
  const durationSeconds = responseBody.audio_duration_secs ?? request.clipSeconds;
  return { ...parseTranscription(api, responseBody), durationSeconds };
}

export async function transcribeStream(
  api: Api,
  request: TranscribeStreamRequest,
): Promise<TranscribeStreamResult | Fallback> {
  const { diarize, sampleRate, model = diarize ? DIARIZING_LIVE_MODEL : DEFAULT_LIVE_MODEL } = request;
  if (!LIVE_MODELS.test(model)) return { fallback: true };
  const live = await api.connectLive({
    url: "wss://api.elevenlabs.io/v1/speech-to-text/realtime",
    query: {
      model_id: model,
      audio_format: `pcm_${sampleRate}`,
      // With its own commits counted, the plugin knows which result is the last.
      commit_strategy: "manual",
      language_code: getLanguageCode(request.language),
      include_timestamps: true,
      include_language_detection: request.language ? undefined : true,
      diarize: diarize || undefined,
      keyterms: selectKeyterms(request, LIVE_KEYTERM_LIMITS),
    },
  });
  const buildMessage = (audio_base_64: string, commit: boolean) =>
    JSON.stringify({ message_type: "input_audio_chunk", audio_base_64, commit, sample_rate: sampleRate });
  let sent = { seconds: 0, commitCount: 0 };
  live.startSending(async () => {
    sent = await pipeUtterances(live, request.audio, {
      template: buildMessage(host.base64(request.audio), false),
      utteranceEndMessage: buildMessage("", true),
      keepAliveMessage: buildMessage("", false),
    });
  });

  const results = new LiveResults(api, live, diarize ? "diarized_transcript" : "committed_transcript_with_timestamps");
  const hasAllCommits = () => results.commitCount >= sent.commitCount;
  const isDrained = () => !results.isAwaitingWords && sent.seconds < MIN_AUTO_COMMIT_SECONDS;
  try {
    for await (const message of live.readMessages(hasAllCommits)) await results.handleMessage(message);
    if (!live.isInputFinished || !hasAllCommits()) throw live.createCloseFailure();
    for await (const message of live.drainMessages(DRAIN_MILLISECONDS, isDrained)) await results.handleMessage(message);
  } finally {
    // Committed text is final, even if the connection failed before its words.
    await results.emitWithoutWords(Infinity);
  }
  await results.flush();
  await live.close();
  return {};
}

/** A committed text stays partial until its words follow, in a message of type `wordsType`. */
class LiveResults {
  commitCount = 0;
  private readonly committedTexts: string[] = [];
  private partialText = "";
  private language?: string;
  private readonly output: TranscriptOutput;

  constructor(
    private readonly api: Api,
    private readonly live: LiveSocket,
    private readonly wordsType: string,
  ) {
    this.output = new TranscriptOutput(api.tools);
  }

  get isAwaitingWords(): boolean {
    return this.committedTexts.length > 0;
  }

  async handleMessage(message: string | Uint8Array): Promise<void> {
    const event = this.live.parse<ServerEvent>(message);
    const { message_type: type = "", error } = event;
    this.language = getLanguageTag(event.language_code) ?? this.language;
    // Under 0.3 s of audio was committed. It joins the next commit.
    if (type === "commit_throttled") this.commitCount++;
    else if (error !== undefined) {
      throw this.api.streamFailure({ status: STATUSES_BY_ERROR.get(type) ?? 500, code: type, type, message: error });
    } else if (type === "partial_transcript") this.partialText = this.api.text(event.text);
    else if (type === "committed_transcript") {
      this.commitCount++;
      this.partialText = "";
      if (this.api.text(event.text).trim()) this.committedTexts.push(event.text!.trim());
    } else if (type === this.wordsType && this.api.text(event.text).trim()) {
      await this.emitWithoutWords(Math.max(0, this.committedTexts.indexOf(event.text!.trim())));
      this.committedTexts.shift();
      await this.output.emit({ ...parseTranscription(this.api, event), language: this.language, isFinal: true });
    }
    await this.emitPartial();
  }

  /** Emits the uncommitted text as final. */
  async flush(): Promise<void> {
    await this.emitPartial();
    await this.output.flush();
  }

  /** Emits the first `count` committed texts, whose words never arrived. */
  async emitWithoutWords(count: number): Promise<void> {
    for (const text of this.committedTexts.splice(0, count)) await this.output.emit({ text, isFinal: true });
  }

  private emitPartial(): Promise<void> {
    return this.output.emit({ text: [...this.committedTexts, this.partialText].join(" "), isFinal: false });
  }
}

function parseTranscription(api: Api, { text, language_code, words }: Transcription) {
  return {
    text: api.text(text),
    language: getLanguageTag(language_code),
    words: convertWords(
      api
        .list(words ?? [])
        .filter(({ type }) => type === "word")
        .map(({ text, start, end, speaker_id, logprob }) => {
          const confidence = typeof logprob === "number" ? Math.exp(logprob) : undefined;
          return { text: api.text(text), start, end, speaker: speaker_id, confidence };
        }),
    ),
  };
}

/** Returns the keywords that ElevenLabs accepts, since one that it rejects would fail the call. */
function selectKeyterms({ keywords = [] }: TranscribeOptions, { maxCount, maxLength }: typeof CLIP_KEYTERM_LIMITS) {
  const isValid = (term: string) =>
    term.length <= maxLength && term.split(/\s+/).length <= MAX_KEYTERM_WORDS && !/[<>{}[\]\\]/.test(term);
  const keyterms = keywords.filter(isValid).slice(0, maxCount);
  if (keyterms.length < keywords.length) {
    const limits = `${maxCount} terms of ${maxLength} characters and ${MAX_KEYTERM_WORDS} words, without brackets`;
    console.warn(`Omitted ${keywords.length - keyterms.length} of keywords: ElevenLabs takes at most ${limits}`);
  }
  return keyterms;
}
