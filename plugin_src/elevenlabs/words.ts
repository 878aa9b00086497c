// Word timings from ElevenLabs' character timings.

import { lettersOf } from "isobooth";

/** Scripts without spaces are timed a character at a time, with the adjacent punctuation. */
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}\\p{sc=Myanmar}ー";
const WORD = new RegExp(`\\p{Ps}?[${UNSPACED}](?:(?!\\p{Ps})[\\p{M}\\p{P}])*|[^\\s${UNSPACED}]+`, "gu");

/** The alignment of one response line, in seconds from the start of the request's audio. */
export interface Alignment {
  characters?: string[];
  character_start_times_seconds?: number[];
  character_end_times_seconds?: number[];
}

/** The alignment of one socket message, in milliseconds from the start of its audio. Each socket has its own names. */
export interface ChunkAlignment {
  chars?: string[];
  charStartTimesMs?: number[];
  charDurationsMs?: number[];
  char_start_times_ms?: number[];
  char_durations_ms?: number[];
}

interface TimedCharacter {
  text: string;
  start: number;
  end: number;
}

/** Returns the word timings of `text` without `tags`, or undefined if `alignments` do not cover all of it. */
export function buildWordTimings(alignments: Alignment[], text: string, tags: string[]): WordTiming[] | undefined {
  const texts = alignments.flatMap((alignment) => alignment.characters ?? []);
  const starts = alignments.flatMap((alignment) => alignment.character_start_times_seconds ?? []);
  const ends = alignments.flatMap((alignment) => alignment.character_end_times_seconds ?? []);
  const isCovered = lettersOf(maskTags(texts.join(""), tags)) === lettersOf(maskTags(text, tags));
  if (starts.length !== texts.length || !isCovered) return undefined;
  const characters = texts.map((text, index) => ({ text: String(text), start: starts[index]!, end: ends[index]! }));
  return groupWords(characters, tags);
}

/** Groups the characters of successive socket messages, which may end inside a word or a tag. */
export class WordStream {
  private readonly characters: TimedCharacter[] = [];

  constructor(private readonly tags: Iterable<string>) {}

  addAlignment(alignment: ChunkAlignment, offsetSeconds: number): void {
    const starts = alignment.charStartTimesMs ?? alignment.char_start_times_ms ?? [];
    const durations = alignment.charDurationsMs ?? alignment.char_durations_ms ?? [];
    for (const [index, text] of (alignment.chars ?? []).entries()) {
      const start = offsetSeconds + (starts[index] ?? 0) / 1000;
      this.characters.push({ text: String(text), start, end: start + (durations[index] ?? 0) / 1000 });
    }
  }

  /** Removes and returns the complete words; all of them if `isFinal`. */
  takeWords(isFinal: boolean): Required<WordTiming>[] {
    let completeCount = 0;
    let isInTag = false;
    for (const [index, { text }] of this.characters.entries()) {
      if (text === "[" || text === "]") isInTag = text === "[";
      if (isFinal || (!isInTag && !text.trim())) completeCount = index + 1;
    }
    return groupWords(this.characters.splice(0, completeCount), this.tags);
  }
}

function groupWords(characters: TimedCharacter[], tags: Iterable<string>): Required<WordTiming>[] {
  // An emoji is one character to the vendor and two UTF-16 code units.
  const byCodeUnit = characters.flatMap((character) => Array<TimedCharacter>(character.text.length).fill(character));
  return [...maskTags(characters.map(({ text }) => text).join(""), tags).matchAll(WORD)]
    .filter(([word]) => lettersOf(word))
    .map(({ 0: word, index }) => ({
      text: word,
      startSeconds: byCodeUnit[index]!.start,
      endSeconds: byCodeUnit[index + word.length - 1]!.end,
    }));
}

function maskTags(text: string, tags: Iterable<string>): string {
  return [...new Set(tags)].reduce((masked, tag) => masked.replaceAll(tag, " ".repeat(tag.length)), text);
}
