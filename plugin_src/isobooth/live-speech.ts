// `speakStream` for a vendor that takes incremental text over a WebSocket.

import { Timer } from "./live-socket";
import { type CuedText, lettersOf, NO_SPEECH, passages, pauseMilliseconds } from "./text";

const BYTES_PER_SECOND = 48_000;
/** The host then starts another invocation. Deepgram allows 20 flushes a minute on one socket. */
const MAX_FRAGMENTS = 20;
/** The time that text already in the host needs to reach the plugin. */
const MIN_READ_MILLISECONDS = 500;

/** Text for one message. A pause before it, or a change of style, starts a new session. */
export interface SpeechFragment {
  text: string;
  pauseMilliseconds?: number;
  style?: string;
}

export interface SpeechProtocol {
  /** A session ends after this long without text, before the vendor would drop it. The next text starts another. */
  idleMilliseconds: number;
  splitSentence(sentence: CuedText): SpeechFragment[];
  /** Sends `texts` over one socket, and passes the vendor's 24 kHz PCM to `output`. */
  runSession(texts: AsyncIterable<string>, output: SpeechOutput, style?: string): Promise<void>;
}

/** The audio and progress of one session. */
export class SpeechOutput {
  byteCount = 0;
  private spokenLetterCount = 0;
  private onProgress?: () => void;

  constructor(
    private readonly tools: ModelProviderTools,
    private readonly startSeconds: number,
  ) {}

  /** The duration of this session's audio so far. */
  get seconds(): number {
    return this.byteCount / BYTES_PER_SECOND;
  }

  /** Emits `audio`, which is base64 if it is a string. */
  async emitAudio(audio: string | Uint8Array): Promise<void> {
    if (!audio.length) return;
    const isBase64 = typeof audio === "string";
    this.byteCount += isBase64 ? Math.floor((audio.replaceAll("=", "").length * 3) / 4) : audio.length;
    await this.tools.emit(isBase64 ? { audioBase64: audio } : { audio });
  }

  /** Emits `words`, whose times count from the start of this session. */
  async emitWords(words: Required<WordTiming>[]): Promise<void> {
    if (!words.length) return;
    await this.tools.emit({
      words: words.map(({ text, startSeconds, endSeconds }) => ({
        text,
        startSeconds: this.startSeconds + startSeconds,
        endSeconds: this.startSeconds + endSeconds,
      })),
    });
  }

  /** Records that the vendor has spoken `text`. Undefined means that it does not report its progress. */
  markSpoken(text: string | undefined): void {
    this.spokenLetterCount += text === undefined ? Infinity : lettersOf(text).length;
    this.onProgress?.();
  }

  async waitUntilSpoken(letterCount: number): Promise<void> {
    while (this.spokenLetterCount < letterCount) await new Promise<void>((resolve) => (this.onProgress = resolve));
  }
}

/** Speaks `request.text` in one or more sessions of `protocol`. */
export async function speakInSessions(
  request: SpeakStreamRequest,
  tools: ModelProviderTools,
  protocol: SpeechProtocol,
): Promise<SpeakResult> {
  const fragments = readFragments(request, protocol);
  const timer = new Timer();
  let pendingFragment: Promise<SpeechFragment | void> | undefined;
  const peekFragment = () => (pendingFragment ??= fragments.next().then(({ value }) => value));

  async function* readSessionTexts(first: SpeechFragment, output: SpeechOutput): AsyncGenerator<string> {
    let letterCount = 0;
    for (let fragment = first; ; ) {
      yield fragment.text;
      const idleTime = Date.now() + protocol.idleMilliseconds;
      // Stays one fragment ahead of the caller, since text that is sent is billed even after an interruption.
      await Promise.race([output.waitUntilSpoken(letterCount), timer.waitUntil(idleTime)]);
      letterCount += lettersOf(fragment.text).length;
      const timeout = timer.waitUntil(Math.max(idleTime, Date.now() + MIN_READ_MILLISECONDS));
      const next = await Promise.race([peekFragment(), timeout]);
      if (!next || next.pauseMilliseconds || next.style !== first.style) return;
      [fragment, pendingFragment] = [next, undefined];
    }
  }

  let seconds = 0;
  for (let first; (first = await peekFragment()); ) {
    pendingFragment = undefined;
    const pauseSeconds = (first.pauseMilliseconds ?? 0) / 1000;
    if (pauseSeconds) await tools.emit({ audio: new Uint8Array(pauseSeconds * BYTES_PER_SECOND) });
    seconds += pauseSeconds;
    if (!first.text) continue;
    const output = new SpeechOutput(tools, seconds);
    await protocol.runSession(readSessionTexts(first, output), output, first.style);
    if (!output.byteCount && lettersOf(first.text)) throw tools.fail("unavailable", "the vendor sent no audio");
    seconds += output.seconds;
  }
  return seconds ? {} : NO_SPEECH;
}

/** Splits `sentence` at each pause cue, and at each cue for which `getStyle` returns another style. */
export function splitAtCues(sentence: CuedText, getStyle?: (cue?: string) => string): SpeechFragment[] {
  const fragments: SpeechFragment[] = [];
  for (const { cue, text } of passages(sentence)) {
    const fragment = { text, pauseMilliseconds: pauseMilliseconds(cue), style: getStyle?.(cue) };
    const last = fragments.at(-1);
    if (last && !fragment.pauseMilliseconds && fragment.style === last.style) last.text += text;
    else fragments.push(fragment);
  }
  return fragments;
}

async function* readFragments(request: SpeakStreamRequest, protocol: SpeechProtocol) {
  let fragmentCount = 0;
  for await (const sentence of request.text) {
    for (const fragment of protocol.splitSentence(sentence)) {
      const text = fragment.text.trim();
      if (!text && !fragment.pauseMilliseconds) continue;
      fragmentCount++;
      yield { ...fragment, text };
    }
    if (fragmentCount >= MAX_FRAGMENTS) return;
  }
}
