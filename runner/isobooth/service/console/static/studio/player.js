// The transport, waveform and words of one speech result.

import { createDiv, createElement, createSvgElement, saveFile, setChildren } from "../dom.js";
import { formatClockTime, formatCount, formatDuration } from "../format.js";
import { createIcon } from "../icons.js";
import { createIgnoredOptionsHint } from "../views/receipt.js";
import { createBadge, createButton, createDownloadButton } from "../widgets.js";
import { createWordHighlighter } from "./words.js";

/** @import { PcmPlayer } from "../audio/pcm_player.js" */

const BAR_COUNT = 120;
const SEEK_SECONDS_BY_KEY = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
]);

/** @param {PcmPlayer} player */
export function createSpeechResult(player) {
  const toggleButton = createButton({
    class: "primary round",
    click: () => (player.isPlaying ? player.pause() : player.play()),
  });
  const positionSlider = createElement("input", { type: "range", step: "any", "aria-label": "Position" });
  const timeLabel = createElement("span", { class: "time" });
  const waveform = createSvgElement("svg", {
    viewBox: `0 0 ${BAR_COUNT} 100`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  });
  const highlighter = createWordHighlighter((seconds) => player.seekTo(seconds));
  const summary = createElement("span", { class: "row", role: "status" }, "Receiving audio…");
  const saveButton = createDownloadButton("Save WAV", saveSpeech);
  saveButton.hidden = true;
  const element = createDiv(
    "stack",
    createDiv("transport", toggleButton, createDiv("waveform", waveform, positionSlider), timeLabel),
    highlighter.element,
    createElement("p", { class: "row hint" }, summary, saveButton),
  );
  let isSaved = false;
  let drawnSeconds = 0;
  let animationFrameId = 0;

  function saveSpeech() {
    saveFile(player.toWav(), "speech.wav");
    isSaved = true;
  }

  function requestRender() {
    animationFrameId ||= requestAnimationFrame(renderPlayer);
  }

  function renderPlayer() {
    animationFrameId = 0;
    const { positionSeconds, durationSeconds, isPlaying } = player;
    const toggleLabel = isPlaying ? "Pause" : "Play";
    if (toggleButton.ariaLabel !== toggleLabel) setChildren(toggleButton, createIcon(isPlaying ? "pause" : "play"));
    toggleButton.ariaLabel = toggleLabel;
    if (drawnSeconds !== durationSeconds) setChildren(waveform, player.computeLevels(BAR_COUNT).map(createBar));
    drawnSeconds = durationSeconds;
    positionSlider.max = String(durationSeconds);
    positionSlider.valueAsNumber = positionSeconds;
    positionSlider.ariaValueText =
      timeLabel.textContent = `${formatClockTime(positionSeconds)} / ${formatClockTime(durationSeconds)}`;
    const playedBarCount = (BAR_COUNT * positionSeconds) / durationSeconds;
    [...waveform.children].forEach((bar, index) => bar.classList.toggle("played", index < playedBarCount));
    highlighter.highlightWord(player.hasEnded ? Infinity : positionSeconds);
    if (isPlaying) requestRender();
  }

  player.addEventListener("change", requestRender);
  positionSlider.addEventListener("input", () => {
    highlighter.resumeAutoScroll();
    player.seekTo(positionSlider.valueAsNumber);
  });
  positionSlider.addEventListener("keydown", (event) => {
    const stepSeconds = SEEK_SECONDS_BY_KEY.get(event.key);
    if (!stepSeconds) return;
    event.preventDefault();
    player.seekTo(player.positionSeconds + stepSeconds);
  });

  return {
    element,
    appendWords: highlighter.appendWords,
    isSaved: () => isSaved,
    /** @param {Api.SpeechMetadata} speech */
    showMetadata(speech) {
      const timingSource = speech.words_estimated ? "timed from the audio" : "timed by the vendor";
      const wordCount = formatCount(speech.words.length, "word");
      setChildren(summary, `${formatDuration(speech.duration_seconds)} · ${wordCount}, ${timingSource}`);
      element.append(createIgnoredOptionsHint(speech.receipt));
      highlighter.showText(speech);
      saveButton.hidden = false;
    },
    markIncomplete() {
      setChildren(summary, createBadge("Incomplete", "warning"), formatDuration(player.durationSeconds));
      saveButton.hidden = false;
    },
    markEarlier() {
      player.pause();
      if (!element.classList.contains("earlier")) summary.prepend(createBadge("From an earlier call"));
      element.classList.add("earlier");
    },
  };
}

/** @param {number} level @param {number} index */
function createBar(level, index) {
  // Perceived loudness is approximately amplitude ** 0.6.
  const height = Math.max(3, 100 * level ** 0.6);
  return createSvgElement("rect", { x: index + 0.2, y: 50 - height / 2, width: 0.6, height, rx: 0.3, ry: 2.5 });
}
