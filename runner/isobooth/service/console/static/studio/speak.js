// The text-to-speech form.

import { isAbortError } from "../api.js";
import { PcmPlayer } from "../audio/pcm_player.js";
import { createCheckbox, createDiv, createElement, createHint, createInlineHint, setChildren } from "../dom.js";
import { handleSubmit } from "../feedback.js";
import { formatNumber } from "../format.js";
import { createIcon } from "../icons.js";
import { openCallStream } from "../streams.js";
import {
  createButton,
  createCard,
  createChoice,
  createDisclosure,
  createField,
  createNotice,
  createPlainInput,
  createTimeoutInput,
} from "../widgets.js";
import { createSpeechResult } from "./player.js";

/** @import { StudioContext } from "./studio.js" */

/** @param {StudioContext} context */
export function createSpeakCard({ account, draft, signal, tracker, isVisible }) {
  const { values } = draft;
  const textInput = draft.bindControl("text", createElement("textarea", { rows: 2, required: true, dir: "auto" }));
  const voiceInput = draft.bindControl("voice", createPlainInput({ required: true }));
  const languageInput = draft.bindControl("language", createPlainInput({ placeholder: "Automatic" }));
  const speedInput = draft.bindControl("speed", createPlainInput({ type: "number", min: 0.25, max: 4, step: "any" }));
  const instructionsInput = createElement("input", { dir: "auto", placeholder: "Warm and slow" });
  const submitButton = createElement("button", { class: "primary", title: "Ctrl+Enter" }, createIcon("wave"), "Speak");
  const cancelButton = createButton({ hidden: true, click: () => callController?.abort() }, "Cancel");
  const errorContainer = createElement("div");
  const resultContainer = createDiv("player", createHint("Speech plays here, with each word lit as it is said."));
  const controls = createDiv(
    "controls",
    createField("Voice id", voiceInput),
    createField("Language", languageInput),
    createDiv("narrow", createField("Speed", speedInput)),
    cancelButton,
    submitButton,
  );
  const options = createDisclosure(
    "Speech options",
    createDiv(
      "controls",
      createField("Instructions", draft.bindControl("instructions", instructionsInput)),
      createDiv("narrow", createField("Timeout (s)", draft.bindControl("speechTimeout", createTimeoutInput()))),
    ),
    createChoice(draft.bindControl("isMarkdown", createCheckbox()), "The text is Markdown"),
  );
  options.open = Boolean(values.instructions || values.speechTimeout || values.isMarkdown);
  const form = createElement("form", { class: "stack" }, createField("Text", textInput), controls, options);
  /** Defined while a call is in flight. @type {AbortController | undefined} */
  let callController;
  /** @type {ReturnType<typeof createSpeechResult> | undefined} */
  let shownResult;

  textInput.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  handleSubmit(form, submitButton, errorContainer, speakText);

  async function speakText() {
    // The previous speech stays until this call has audio, so that a failure does not lose it.
    shownResult?.markEarlier();
    const [characterCount, maxLength] = [[...values.text].length, account.identity.limits.text_length];
    if (characterCount > maxLength)
      throw new Error(`Text has ${formatNumber(characterCount)} characters. Shorten it to ${formatNumber(maxLength)}.`);
    const player = new PcmPlayer();
    const result = createSpeechResult(player);

    function showResult() {
      if (shownResult === result) return;
      shownResult = result;
      setChildren(resultContainer, result.element);
      if (isVisible()) player.play();
    }

    /** @param {Int16Array | Api.SpeechStreamMessage} message */
    function handleMessage(message) {
      if (message instanceof Int16Array) {
        player.appendAudio(message);
        showResult();
      } else if (message.type === "words") result.appendWords(message.words);
    }

    const fields = {
      model: values.ttsModel,
      input: values.text,
      voice: values.voice.trim(),
      language: values.language.trim() || null,
      speed: Number(values.speed) || null,
      instructions: values.instructions.trim() || null,
      text_format: values.isMarkdown ? "markdown" : "plain",
      timeout: Number(values.speechTimeout) || null,
    };
    callController = new AbortController();
    cancelButton.hidden = false;
    try {
      const stream = openCallStream(
        "speech/stream",
        fields,
        handleMessage,
        AbortSignal.any([signal, callController.signal]),
      );
      /** @type {Api.SpeechMetadata} */
      const speech = await tracker.trackCall("speak", stream.result);
      result.showMetadata(speech);
      if (!speech.duration_seconds)
        setChildren(errorContainer, createNotice("warning", "That text has nothing to say aloud."));
    } catch (error) {
      result.markIncomplete();
      if (isAbortError(error)) player.pause();
      throw error;
    } finally {
      player.endInput();
      callController = undefined;
      if (document.activeElement === cancelButton) submitButton.focus();
      cancelButton.hidden = true;
    }
  }

  const cueHint = createInlineHint("Cues such as [happy] are not read out");
  return {
    element: createCard("Speak", cueHint, form, errorContainer, resultContainer),
    voiceInput,
    /** @param {string} id */
    setVoice: (id) => draft.setValue("voice", (voiceInput.value = id)),
    hasUnsavedWork: () => Boolean(callController || (shownResult && !shownResult.isSaved())),
  };
}
