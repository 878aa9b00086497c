// Matches a transcript against the input text. Case, accents, spacing and punctuation are ignored.

import { lettersOf } from "isobooth";

/** Tokens that the model may verbalize freely: a link, a number with its unit, a symbol, a common abbreviation. */
const WILDCARD =
  /(https?:\/\/[!-~]+|\p{Nd}[\p{Nd}a-z]*|[\p{Sc}\p{Sm}%&@#/°]|\b(?:mrs?|ms|dr|st|vs|etc|e\.g|i\.e)\.)/iu;
/** Letters allowed for each digit or symbol ("seven hundred"), and for each letter ("Dr." is "Doctor"). */
const LETTERS_PER_SYMBOL = 12;
const LETTERS_PER_LETTER = 3;

/** One literal letter, or a wildcard of up to `maxLength` letters whose digits must be in `digits`. */
type Token = string | { maxLength: number; digits: string };

/** A nondeterministic automaton that accepts the valid transcripts of `text`. */
export class TranscriptMatcher {
  private readonly tokens: Token[] = [];
  /** The active token indices, each with the minimum number of letters consumed at that token. */
  private states = new Map<number, number>();

  constructor(text: string) {
    for (const [index, part] of text.normalize("NFKC").split(WILDCARD).entries()) {
      if (index % 2 === 0) this.tokens.push(...lettersOf(part));
      else this.addWildcard(part);
    }
    this.addState(this.states, 0, 0);
  }

  /** Consumes the next `delta` of the transcript. Returns false once the transcript cannot match. */
  consume(delta: string): boolean {
    for (const letter of lettersOf(delta)) {
      const nextStates = new Map<number, number>();
      for (const [index, consumedCount] of this.states) {
        const token = this.tokens[index];
        if (token === letter) this.addState(nextStates, index + 1, 0);
        else if (
          typeof token === "object" &&
          consumedCount < token.maxLength &&
          (!/\d/.test(letter) || token.digits.includes(letter))
        ) {
          this.addState(nextStates, index, consumedCount + 1);
        }
      }
      this.states = nextStates;
    }
    return this.states.size > 0;
  }

  /** Whether the consumed transcript covers the whole text. */
  get isComplete(): boolean {
    return this.states.has(this.tokens.length);
  }

  private addWildcard(part: string): void {
    const letterCount = part.replace(/[^a-z]/gi, "").length;
    const maxLength = letterCount * LETTERS_PER_LETTER + (part.length - letterCount) * LETTERS_PER_SYMBOL;
    const digits = part.replace(/\D/g, "");
    const last = this.tokens.at(-1);
    if (typeof last !== "object") this.tokens.push({ maxLength, digits });
    else Object.assign(last, { maxLength: last.maxLength + maxLength, digits: last.digits + digits });
  }

  private addState(states: Map<number, number>, index: number, consumedCount: number): void {
    states.set(index, Math.min(consumedCount, states.get(index) ?? consumedCount));
    const token = this.tokens[index];
    // A symbol may be omitted; a number may not.
    if (typeof token === "object" && (consumedCount > 0 || !token.digits)) states.set(index + 1, 0);
  }
}
