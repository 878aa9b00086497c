// Finds the offset of each timed word in the text. Vendors return words without offsets.

// Plugins differ in which bracketed words they drop: the lower-case ones (stage directions), all, or none.
const UNSPOKEN_PATTERNS = [/\[[^[\]\p{Lu}\n]*\]/gu, /\[[^[\]\n]*\]/g, /(?!)/g];
// A letter or digit of a script that separates words with spaces. Thai, at U+0E00, is the first that does not.
const SPACED_CHARACTER = /(?=[\0-\u0dff\u1e00-\u1fff])[\p{L}\p{N}]/u;

/**
 * Returns the UTF-16 offset in `text` of each of `words`, or null if a word is not in `text`.
 * @param {string} text @param {string[]} words
 */
export function findWordOffsets(text, words) {
  /** @type {{ offsets: number[], skippedCount: number } | undefined} */
  let bestMatch;
  for (const pattern of UNSPOKEN_PATTERNS) {
    const match = matchWords(
      text.replace(pattern, (span) => " ".repeat(span.length)),
      words,
    );
    if (match && match.skippedCount < (bestMatch?.skippedCount ?? Infinity)) bestMatch = match;
  }
  return bestMatch?.offsets ?? null;
}

/**
 * `skippedCount` is the number of letters and digits outside every word.
 * @param {string} text
 * @param {string[]} words
 */
function matchWords(text, words) {
  const offsets = [];
  let [end, skippedText] = [0, ""];
  for (const word of words) {
    let start = text.indexOf(word, end);
    // A vendor may split a word into adjacent tokens, so a match at `end` needs no word boundary.
    while (start > end && isInsideWord(text, start)) start = text.indexOf(word, start + 1);
    if (start < 0) return null;
    offsets.push(start);
    skippedText += text.slice(end, start);
    end = start + word.length;
  }
  return { offsets, skippedCount: (skippedText + text.slice(end)).replace(/[^\p{L}\p{N}]/gu, "").length };
}

/** @param {string} text @param {number} offset */
const isInsideWord = (text, offset) =>
  SPACED_CHARACTER.test(text.charAt(offset - 1)) && SPACED_CHARACTER.test(text.charAt(offset));
