// One transcript: live captions while they arrive, then segments with times and speakers, and their downloads.

import { createDiv, createElement, createParagraph, saveFile, setChildren } from "../dom.js";
import { formatClockTime, formatDuration } from "../format.js";
import { createIgnoredOptionsHint } from "../views/receipt.js";
import { createBadge, createDownloadButton } from "../widgets.js";

/** @typedef {{ text: string, start_seconds: number | null, speaker?: string | null }} Line */

export function createTranscriptResult() {
  const lineList = createElement("div", { class: "transcript", tabindex: 0, role: "log", "aria-label": "Transcript" });
  const summary = createElement("p", { class: "row hint" });
  const downloads = createDiv("row downloads");
  const element = createDiv("stack", lineList, createElement("div", {}, summary), downloads);
  /** @type {Line[]} */
  const finalCaptions = [];
  /** @type {{ line: Line, row: HTMLElement } | undefined} */
  let partialCaption;
  let isSaved = false;

  /** @param {string} label @param {string} extension @param {string} text */
  function createTextDownloadButton(label, extension, text) {
    return createDownloadButton(label, () => {
      saveFile(new Blob([text], { type: "application/octet-stream" }), `transcript.${extension}`);
      isSaved = true;
    });
  }

  return {
    element,
    isSaved: () => isSaved,
    /** @param {Api.CaptionMessage} caption */
    showCaption(caption) {
      const isAtBottom = lineList.scrollHeight - lineList.scrollTop - lineList.clientHeight < 8;
      const line = { ...caption, speaker: caption.words[0]?.speaker };
      const row = createLineRow(line);
      partialCaption?.row.remove();
      partialCaption = caption.is_final ? undefined : { line, row };
      if (!caption.text) return;
      if (caption.is_final) finalCaptions.push(line);
      row.classList.toggle("partial", !caption.is_final);
      // A screen reader would otherwise announce every revision.
      row.ariaHidden = caption.is_final ? null : "true";
      lineList.append(row);
      if (isAtBottom) lineList.scrollTop = lineList.scrollHeight;
    },
    /** @param {Api.TranscriptResponse} transcript @param {() => void} [saveRecording] */
    showTranscript(transcript, saveRecording) {
      const { text, language, clip_seconds, billed_seconds, segments, receipt, srt, vtt, words } = transcript;
      const lines = segments.length ? segments : [{ text, start_seconds: null }];
      setChildren(lineList, text ? lines.map(createLineRow) : createParagraph("No words were heard."));
      const facts = [
        `${formatDuration(clip_seconds)} of audio`,
        `${formatDuration(billed_seconds)} billed`,
        language,
        transcript.words_estimated && "times estimated",
      ];
      setChildren(summary, facts.filter(Boolean).join(" · "));
      summary.after(createIgnoredOptionsHint(receipt));
      const json = JSON.stringify({ text, language, segments, words }, null, 2);
      setChildren(
        downloads,
        text && [
          createTextDownloadButton("Save text", "txt", formatLines(lines)),
          srt && createTextDownloadButton("Save SRT", "srt", srt),
          srt && createTextDownloadButton("Save WebVTT", "vtt", vtt),
          createTextDownloadButton("Save JSON", "json", json),
        ],
        saveRecording && createDownloadButton("Save recording", saveRecording),
      );
      isSaved = !text;
    },
    markIncomplete() {
      const lines = partialCaption ? [...finalCaptions, partialCaption.line] : finalCaptions;
      setChildren(summary, createBadge("Incomplete", "warning"));
      setChildren(downloads, createTextDownloadButton("Save text", "txt", formatLines(lines)));
    },
    markEarlier() {
      if (!element.classList.contains("earlier")) summary.prepend(createBadge("From an earlier call"));
      element.classList.add("earlier");
    },
  };
}

/** @param {string} speaker */
const formatSpeaker = (speaker) => (/^(\d+|[A-Z])$/.test(speaker) ? `Speaker ${speaker}` : speaker);
/** @param {number} seconds */
const formatStartTime = (seconds) => formatClockTime(Math.floor(seconds));

/** @param {Line} line */
function createLineRow({ text, start_seconds, speaker }) {
  return createDiv(
    "segment",
    start_seconds !== null && createElement("span", { class: "time" }, formatStartTime(start_seconds)),
    createElement(
      "p",
      { dir: "auto" },
      speaker && createElement("bdi", { class: "speaker" }, formatSpeaker(speaker)),
      text,
    ),
  );
}

/** @param {Line[]} lines */
function formatLines(lines) {
  return lines
    .map(({ text, start_seconds, speaker }) => {
      const time = start_seconds === null ? "" : `[${formatStartTime(start_seconds)}] `;
      return `${time}${speaker ? `${formatSpeaker(speaker)}: ` : ""}${text}\n`;
    })
    .join("");
}
