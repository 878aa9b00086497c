// Renders the spoken text with its cues, and highlights the current word.

import { createElement, setChildren } from "../dom.js";
import { findWordOffsets } from "./word_offsets.js";

/** @param {(seconds: number) => void} seekAudio */
export function createWordHighlighter(seekAudio) {
  const element = createElement("p", { class: "words", dir: "auto", tabindex: 0 });
  /** @type {{ word: Api.WordSchema, span: HTMLElement }[]} */
  let entries = [];
  /** @type {HTMLElement | undefined} */
  let highlightedSpan;
  /** The position after the last automatic scroll. Any other position means that the user scrolled. */
  let autoScrollTop = 0;

  const resumeAutoScroll = () => void (autoScrollTop = element.scrollTop);

  /** @param {Api.WordSchema} word */
  const createEntry = (word) => ({
    word,
    span: createElement("span", { class: "word", click: () => seekAudio(word.start_seconds) }, word.text),
  });

  /** @param {number} currentSeconds */
  function highlightWord(currentSeconds) {
    // A position is a whole sample, so a seek can end slightly before the word.
    const entry = entries.findLast(({ word }) => word.start_seconds <= currentSeconds + 0.001);
    const span = currentSeconds < (entry?.word.end_seconds ?? Infinity) ? entry?.span : undefined;
    if (span === highlightedSpan) return;
    highlightedSpan?.classList.remove("highlighted");
    highlightedSpan = span;
    if (!span) return;
    span.classList.add("highlighted");
    const visibleTop = span.offsetTop - element.scrollTop;
    // After the user scrolls, automatic scrolling resumes only once the current word is in view again.
    if (element.scrollTop !== autoScrollTop && (visibleTop < 0 || visibleTop > element.clientHeight)) return;
    if (visibleTop >= 0 && visibleTop + 2 * span.offsetHeight < element.clientHeight) return resumeAutoScroll();
    // Not `scrollIntoView`, which would also scroll the page.
    element.scrollTo({ top: span.offsetTop - span.offsetHeight });
    resumeAutoScroll();
  }

  return {
    element,
    highlightWord,
    resumeAutoScroll,
    /** @param {Api.WordSchema[]} words */
    appendWords(words) {
      for (const entry of words.map(createEntry)) {
        entries.push(entry);
        element.append(entry.span, " ");
      }
    },
    /** Replaces the provisional words with the final ones, set in their text. @param {Api.SpeechMetadata} speech */
    showText(speech) {
      const { scrollTop } = element;
      entries = speech.words.map(createEntry);
      const spans = entries.map(({ span }) => span);
      const offsets = findWordOffsets(
        speech.text,
        speech.words.map(({ text }) => text),
      );
      setChildren(element, offsets ? interleaveText(speech, spans, offsets) : spans.flatMap((span) => [span, " "]));
      element.scrollTop = scrollTop;
    },
  };
}

/**
 * Interleaves `spans` with the spacing, punctuation and cues of `text`.
 * @param {Api.SpeechMetadata} speech @param {HTMLElement[]} spans @param {number[]} offsets
 */
function interleaveText({ text, cues }, spans, offsets) {
  /** @type {(Node | string)[]} */
  const parts = [];
  const pendingCues = cues.toReversed();
  let offset = 0;

  /** @param {number} end */
  function appendTextUpTo(end) {
    for (let cue; (cue = pendingCues.at(-1)) && cue.offset <= end; pendingCues.pop()) {
      parts.push(text.slice(offset, cue.offset), createElement("span", { class: "cue" }, cue.name));
      offset = Math.max(offset, cue.offset);
    }
    parts.push(text.slice(offset, end));
  }

  spans.forEach((span, index) => {
    const start = offsets[index] ?? offset;
    appendTextUpTo(start);
    parts.push(span);
    offset = start + span.textContent.length;
  });
  appendTextUpTo(text.length);
  return parts;
}
