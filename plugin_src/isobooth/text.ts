// Text preprocessing for `speak` requests.

/** Consecutive lower-case phrases in brackets, none of them a markdown link: cues that the operator does not list. */
const STAGE_DIRECTIONS = /(?: ?\[\p{Ll}[\p{Ll}\p{M} ,'’-]{0,63}\](?!\())+ ?/gu;
/** Any other phrase in brackets, such as the name of a key. Its words are spoken. */
const BRACKETED_PHRASE = /\[(\p{L}[\p{L}\p{M}\p{N} ,'’-]{0,63})\](?!\()/gu;
const PAUSES = new Map(Object.entries({ "short pause": 250, pause: 500, "long pause": 1500 }));
const XML_ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;" };

/** The result of `speak` for empty text. */
export const NO_SPEECH: SpeakResult = { audioBase64: "" };

/** A `speak` request, or one sentence of a `speakStream` request. */
export type CuedText = Pick<SpeakRequest, "text" | "cues">;

/** The text from one cue to the next. The first segment has no cue. */
export interface Passage {
  cue?: string;
  text: string;
}

/** Returns `text` without stage directions, for a vendor without cue support. Footnotes and links are kept. */
export function spokenText({ text }: CuedText): string {
  return removeStageDirections(text).trim();
}

/** Returns `text` without stage directions, split at each of `cues`. */
export function passages({ text, cues }: CuedText): Passage[] {
  return [undefined, ...cues].map((cue, index) => ({
    cue: cue?.name,
    text: removeStageDirections(text.slice(cue?.offset, cues[index]?.offset)),
  }));
}

/** Returns the duration of `cue`, or undefined if it is not a pause. */
export function pauseMilliseconds(cue: string | undefined): number | undefined {
  return PAUSES.get(cue ?? "");
}

/** Normalizes `text` for comparison: only letters and digits, in upper case and without diacritics. */
export function lettersOf(text: string): string {
  return text
    .normalize("NFKD")
    .toUpperCase()
    .replace(/[^\p{L}\p{N}]+/gu, "");
}

/** Escapes `text` for an XML element or attribute. Characters that are invalid in XML become spaces. */
export function escapeXml(text: string): string {
  return text.toWellFormed().replace(/[&<>"'\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g, (char) => XML_ENTITIES[char] ?? " ");
}

function removeStageDirections(text: string): string {
  return text
    .replace(STAGE_DIRECTIONS, (match, index: number) => {
      const startsLine = (text[index - 1] ?? "\n") === "\n" && !match.startsWith(" ");
      const endsClause = /[\r\n,.;:!?…)”」、。，！？]/.test(text[index + match.length] ?? "");
      return startsLine || endsClause ? "" : " ";
    })
    .replace(BRACKETED_PHRASE, "$1")
    .toWellFormed();
}
