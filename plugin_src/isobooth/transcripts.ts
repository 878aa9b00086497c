// Transcription results, whole and live.

import type { LiveSocket } from "./live-socket";

/** Vendors reject a commit of less audio. */
const MIN_COMMIT_SECONDS = 0.3;

interface WordFields {
  text: string;
  start?: number | null;
  end?: number | null;
  speaker?: string | number | null;
  confidence?: number | null;
}

/** Returns `words` in the contract's schema, or undefined if there are none or one lacks a time. */
export function convertWords(words: WordFields[]): TranscriptWord[] | undefined {
  const isTimed = words.every(({ start, end }) => Number.isFinite(start) && Number.isFinite(end));
  if (!words.length || !isTimed) return undefined;
  return words.map(({ text, start, end, speaker, confidence }) => ({
    text,
    startSeconds: start!,
    endSeconds: end!,
    speaker: speaker?.toString(),
    confidence: typeof confidence === "number" ? Math.min(confidence, 1) : undefined,
  }));
}

/** Emits live results, without the empty and repeated ones that vendors send during silence. */
export class TranscriptOutput {
  private partial?: TranscriptChunk;

  constructor(private readonly tools: ModelProviderTools) {}

  async emit(chunk: TranscriptChunk): Promise<void> {
    const text = chunk.text.trim();
    const isNew = text !== (this.partial?.text ?? "") || (chunk.isFinal && text !== "");
    this.partial = text && !chunk.isFinal ? { ...chunk, text } : undefined;
    // An empty result only withdraws the previous partial one.
    if (isNew) await this.tools.emit({ ...chunk, text, isFinal: chunk.isFinal && text !== "" });
  }

  /** Emits the last partial result as final, for a vendor that ends the session without doing so. */
  async flush(): Promise<void> {
    if (this.partial) await this.emit({ ...this.partial, isFinal: true });
  }
}

/** Pipes `audio` to a vendor whose client commits each utterance. */
export async function pipeUtterances(
  live: LiveSocket,
  audio: AsyncIterable<Handle>,
  options: PipeOptions & { utteranceEndMessage: string },
): Promise<{ seconds: number; commitCount: number }> {
  const { seconds, utterances } = await live.socket.pipe(audio, options);
  if (utterances || seconds < MIN_COMMIT_SECONDS) return { seconds, commitCount: utterances };
  // The vendor may recognize speech that was too quiet for the host's detector.
  await live.send(options.utteranceEndMessage);
  return { seconds, commitCount: 1 };
}
