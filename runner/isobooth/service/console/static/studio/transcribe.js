// Transcribes a file, a microphone recording, or the microphone as live captions.

import { sendRequest } from "../api.js";
import { pausePlayback } from "../audio/pcm_player.js";
import { startRecording } from "../audio/recorder.js";
import {
  createCheckbox,
  createDiv,
  createElement,
  createHint,
  createInlineHint,
  saveFile,
  setChildren,
} from "../dom.js";
import { reportErrors } from "../feedback.js";
import { formatBytes, formatClockTime } from "../format.js";
import { createIcon } from "../icons.js";
import { openCallStream } from "../streams.js";
import {
  createButton,
  createCard,
  createChoice,
  createDisclosure,
  createDownloadButton,
  createField,
  createFileButton,
  createPlainInput,
  createTimeoutInput,
  setOptions,
} from "../widgets.js";
import { createTranscriptResult } from "./transcript.js";

/** @import { StudioContext } from "./studio.js" */
/** @typedef {{ blob: Blob, label: string, isRecording: boolean, isSaved?: boolean }} Clip */

const LIVE_STATUS = "Listening… Some models caption only after a pause.";

/** @param {StudioContext} context */
export function createTranscribeCard({ account, draft, signal, tracker, isVisible }) {
  const modelSelect = createElement("select", { "aria-label": "Speech-to-text model" });
  modelSelect.addEventListener("change", () => draft.setValue("sttModel", modelSelect.value));
  const languageInput = createPlainInput({
    class: "language",
    placeholder: "Any language",
    "aria-label": "Spoken language",
  });
  const recordButton = createButton(
    { class: "primary", click: () => recordMicrophone(false) },
    createIcon("mic"),
    "Record",
  );
  const liveButton = createButton({ click: () => recordMicrophone(true) }, createIcon("captions"), "Live captions");
  const stopButton = createButton({ class: "danger recording", click: () => stopRecording?.() });
  const cancelButton = createButton({ click: () => callController?.abort() }, "Cancel");
  const fileButton = createFileButton("Use a file", { accept: "audio/*,video/*,.m4b,.amr" }, ([file]) => {
    if (file) transcribeClip({ blob: file, label: file.name, isRecording: false });
  });
  const timer = createElement("span", { class: "time", role: "timer" });
  const status = createElement("div", { class: "hint", role: "status" }, "Record a few words to see their transcript.");
  const errorContainer = createElement("div");
  const clipList = createElement("ul", { class: "clips", "aria-label": "Not transcribed" });
  const resultContainer = createDiv("transcription");
  const controls = createDiv(
    "stack",
    createDiv("row", recordButton, liveButton, fileButton, stopButton, cancelButton, timer),
    createOptions(draft),
  );
  const setupHint = createHint(
    createElement("a", { href: "#providers" }, "Add a speech-to-text model"),
    ", and a mic button appears here.",
  );
  /** Clips whose call failed, was cancelled or was replaced. @type {Set<Clip>} */
  const retryClips = new Set();
  /** Defined while a call is in flight. @type {AbortController | undefined} */
  let callController;
  /** Defined while the microphone is open. @type {(() => void) | undefined} */
  let stopRecording;
  /** @type {ReturnType<typeof createTranscriptResult> | undefined} */
  let shownResult;

  function renderControls() {
    const hadFocus = controls.contains(document.activeElement);
    recordButton.hidden = liveButton.hidden = fileButton.hidden = Boolean(stopRecording);
    stopButton.hidden = !stopRecording;
    cancelButton.hidden = !callController || Boolean(stopRecording);
    if (hadFocus && !document.activeElement?.checkVisibility()) (stopRecording ? stopButton : recordButton).focus();
    setChildren(clipList, [...retryClips].map(createClipRow));
    clipList.hidden = !retryClips.size;
    clipList.inert = Boolean(stopRecording);
  }

  /** @param {Clip} clip */
  function createClipRow(clip) {
    function discardClip() {
      retryClips.delete(clip);
      renderControls();
    }
    return createElement(
      "li",
      { class: "row" },
      createElement("bdi", {}, clip.label, " ", createInlineHint("not transcribed")),
      clip.isRecording && createDownloadButton("Save recording", () => saveClip(clip)),
      createButton({ click: () => transcribeClip(clip) }, "Retry"),
      createButton({ class: "ghost", click: discardClip }, "Discard"),
    );
  }

  function readCallFields() {
    const { values } = draft;
    return {
      model: modelSelect.value,
      language: values.spokenLanguage.trim() || undefined,
      prompt: values.prompt.trim() || undefined,
      keywords: values.keywords
        .split(",")
        .map((keyword) => keyword.trim())
        .filter(Boolean),
      diarize: Boolean(values.diarize),
      word_timestamps: Boolean(values.wordTimestamps),
    };
  }

  /**
   * Runs `startCall` instead of the call in flight, and shows its errors.
   * @param {string} statusText @param {(signal: AbortSignal) => Promise<unknown>} startCall
   */
  async function replaceCall(statusText, startCall) {
    callController?.abort();
    const controller = (callController = new AbortController());
    shownResult?.markEarlier();
    setChildren(status, statusText);
    renderControls();
    await reportErrors(errorContainer, () => startCall(AbortSignal.any([signal, controller.signal])));
    if (callController === controller) {
      callController = undefined;
      if (!stopRecording) setChildren(status, controller.signal.aborted && "Cancelled.");
    }
    renderControls();
  }

  /** @param {ReturnType<typeof createTranscriptResult>} result */
  function showResult(result) {
    if (shownResult !== result) setChildren(resultContainer, result.element);
    shownResult = result;
  }

  /** @param {Clip} clip */
  function transcribeClip(clip) {
    for (const other of retryClips) if (other === clip || !other.isRecording) retryClips.delete(other);
    return replaceCall(`Transcribing ${clip.label}…`, async (callSignal) => {
      const maxBytes = account.identity.limits.recording_bytes;
      if (clip.blob.size > maxBytes)
        throw new Error(
          `${clip.label} has ${formatBytes(clip.blob.size)}. Choose a file of up to ${formatBytes(maxBytes)}.`,
        );
      const form = new FormData();
      const fields = { ...readCallFields(), timeout: draft.values.transcriptionTimeout || undefined };
      for (const [name, value] of Object.entries(fields))
        for (const item of [value ?? []].flat()) form.append(name, String(item));
      form.set("file", clip.blob, "clip");
      try {
        /** @type {Api.TranscriptResponse} */
        const transcript = await tracker.trackCall(
          "transcribe",
          sendRequest("POST", "transcriptions", { form, signal: callSignal }),
        );
        const result = createTranscriptResult();
        result.showTranscript(transcript, clip.isRecording ? () => saveClip(clip) : undefined);
        showResult(result);
      } catch (error) {
        // A replaced or cancelled file is still on disk, but a recording exists only here.
        if (clip.isRecording || !callSignal.aborted) retryClips.add(clip);
        throw error;
      }
    });
  }

  /** @param {boolean} isLive */
  async function recordMicrophone(isLive) {
    if (recordButton.ariaBusy || liveButton.ariaBusy) return;
    const button = isLive ? liveButton : recordButton;
    pausePlayback();
    button.ariaBusy = "true";
    const recorder = await reportErrors(errorContainer, () => startRecording(account.identity.limits.recording_bytes));
    button.ariaBusy = null;
    if (!recorder) return;
    if (!isVisible()) return recorder.stop();
    stopRecording = recorder.stop;
    setChildren(stopButton, createIcon("stop"), isLive ? "Stop captions" : "Stop and transcribe");
    recorder.addFrameListener(() => {
      const text = `${formatClockTime(recorder.getSeconds())} / ${formatClockTime(recorder.maxSeconds)}`;
      if (timer.textContent !== text) setChildren(timer, text);
    });
    const recording = recorder.wav.then((blob) => {
      stopRecording = undefined;
      setChildren(timer);
      setChildren(status);
      renderControls();
      return { blob, label: `Recording (${formatClockTime(recorder.getSeconds())})`, isRecording: true };
    });
    if (isLive) return replaceCall(LIVE_STATUS, (callSignal) => captionRecording(recorder, recording, callSignal));
    setChildren(status, "Recording…");
    renderControls();
    const clip = await recording;
    if (signal.aborted) return;
    if (recorder.getSeconds()) await transcribeClip(clip);
    else setChildren(status, "The recording is empty. Choose Record, and speak before you stop it.");
  }

  /**
   * @param {Awaited<ReturnType<typeof startRecording>>} recorder
   * @param {Promise<Clip>} recording
   * @param {AbortSignal} callSignal
   */
  async function captionRecording(recorder, recording, callSignal) {
    const result = createTranscriptResult();
    /** @param {Int16Array | Api.TranscriptStreamMessage} message */
    function handleMessage(message) {
      if (message instanceof Int16Array || message.type !== "transcript") return;
      showResult(result);
      result.showCaption(message);
    }
    const fields = { ...readCallFields(), sample_rate: recorder.sampleRate };
    const stream = openCallStream("transcriptions/stream", fields, handleMessage, callSignal);
    recorder.addFrameListener(stream.sendAudio);
    recording.then(() => {
      stream.endInput();
      setChildren(status, "Finishing…");
    });
    try {
      /** @type {Api.TranscriptResponse} */
      const transcript = await tracker.trackCall("transcribe", stream.result).finally(recorder.stop);
      const clip = await recording;
      result.showTranscript(transcript, () => saveClip(clip));
      showResult(result);
    } catch (error) {
      result.markIncomplete();
      const clip = await recording;
      if (recorder.getSeconds()) retryClips.add(clip);
      throw error;
    }
  }

  renderControls();
  const headerControls = [draft.bindControl("spokenLanguage", languageInput), modelSelect];
  return {
    element: createCard(
      "Listen",
      headerControls,
      setupHint,
      controls,
      status,
      errorContainer,
      clipList,
      resultContainer,
    ),
    stopRecording: () => stopRecording?.(),
    hasUnsavedWork: () =>
      Boolean(stopRecording || callController || (shownResult && !shownResult.isSaved())) ||
      retryClips.values().some((clip) => clip.isRecording && !clip.isSaved),
    updateModels() {
      setOptions(modelSelect, account.listModelOptions("stt"), draft.values.sttModel);
      for (const element of [...headerControls, controls, status]) element.hidden = !modelSelect.length;
      setupHint.hidden = modelSelect.length > 0;
    },
  };
}

/** @param {Clip} clip */
function saveClip(clip) {
  saveFile(clip.blob, "recording.wav");
  clip.isSaved = true;
}

/** @param {StudioContext["draft"]} draft */
function createOptions(draft) {
  const { values } = draft;
  const promptInput = createElement("input", { dir: "auto", placeholder: "What the recording is about" });
  const keywordsInput = createElement("input", { dir: "auto", placeholder: "Names and terms, separated by commas" });
  const element = createDisclosure(
    "Transcription options",
    createField("Prompt", draft.bindControl("prompt", promptInput)),
    createDiv(
      "controls",
      createField("Keywords", draft.bindControl("keywords", keywordsInput)),
      createDiv("narrow", createField("Timeout (s)", draft.bindControl("transcriptionTimeout", createTimeoutInput()))),
    ),
    createChoice(draft.bindControl("diarize", createCheckbox()), "Label the speakers"),
    createChoice(draft.bindControl("wordTimestamps", createCheckbox()), "Time each word"),
  );
  element.open = [values.prompt, values.keywords, values.transcriptionTimeout, values.diarize].some(Boolean);
  return element;
}
