// Searches, paginates and previews the voices of a model.

import { encodePath, sendRequest } from "../api.js";
import { PcmPlayer } from "../audio/pcm_player.js";
import { createDiv, createElement, createHint, setChildren } from "../dom.js";
import { createErrorNotice } from "../errors.js";
import { runAction } from "../feedback.js";
import { formatCount } from "../format.js";
import { createIcon } from "../icons.js";
import { openCallStream } from "../streams.js";
import {
  createButton,
  createCard,
  createChoice,
  createField,
  createIconButton,
  createPlainInput,
  generateId,
  setOptions,
} from "../widgets.js";

/** @import { StudioContext } from "./studio.js" */

const DEBOUNCE_MILLISECONDS = 250;
const PREVIEW_TEXT = "Hello. This is how I sound.";

/** @param {StudioContext} context @param {ReturnType<typeof import("./speak.js").createSpeakCard>} speakCard */
export function createVoicesCard({ account, draft, signal, tracker, isVisible }, speakCard) {
  const modelSelect = createElement("select", { change: applySelectedModel });
  const searchInput = createPlainInput({ type: "search", placeholder: "Search voices", "aria-label": "Search voices" });
  const mineCheckbox = createElement("input", { type: "checkbox", change: reloadVoices });
  const status = createElement("span", { class: "hint", role: "status" });
  const list = createElement("div", { class: "voices", role: "radiogroup", "aria-label": "Voices" });
  const footer = createDiv("stack");
  const previewErrorContainer = createElement("div");
  const filters = createDiv("row", searchInput, createChoice(mineCheckbox, "Mine"));
  const radioGroupName = generateId();
  /** @type {Set<string>} */
  const listedIds = new Set();
  let listController = new AbortController();
  let previewController = new AbortController();
  let debounceTimeoutId = 0;

  searchInput.addEventListener("input", () => {
    clearTimeout(debounceTimeoutId);
    debounceTimeoutId = setTimeout(reloadVoices, DEBOUNCE_MILLISECONDS);
  });
  speakCard.voiceInput.addEventListener("input", () => {
    for (const radio of list.querySelectorAll("input")) radio.checked = radio.value === draft.values.voice.trim();
  });

  function applySelectedModel() {
    if (draft.values.ttsModel !== modelSelect.value) {
      draft.setValue("ttsModel", modelSelect.value);
      speakCard.setVoice("");
      searchInput.value = "";
      mineCheckbox.checked = false;
    }
    reloadVoices();
  }

  function reloadVoices() {
    clearTimeout(debounceTimeoutId);
    listController.abort();
    listController = new AbortController();
    listedIds.clear();
    for (const element of [list, footer, status, previewErrorContainer]) setChildren(element);
    const model = account.findModel(modelSelect.value);
    filters.hidden = !model || !account.getProviderKind(model.provider)?.methods.includes("voices");
    if (model && !filters.hidden) loadPage(model, null);
    else if (model) setChildren(footer, createHint("This plugin lists no voices. Type a voice id under Speak."));
  }

  /** @param {Api.ModelInfo} model @param {string | null} cursor */
  async function loadPage(model, cursor) {
    const query = {
      search: searchInput.value.trim(),
      mine: mineCheckbox.checked ? "true" : null,
      model: model.name,
      cursor,
    };
    const options = { query, signal: AbortSignal.any([signal, listController.signal]) };
    setChildren(status, "Loading…");
    setChildren(footer);
    try {
      /** @type {Api.VoicePageResponse} */
      const page = await tracker.trackCall(
        "voices",
        sendRequest("GET", encodePath`providers/${model.provider}/voices`, options),
      );
      if (!draft.values.voice) speakCard.setVoice(page.voices[0]?.id ?? "");
      // Vendors repeat a voice across pages, and within one.
      const rows = page.voices.filter(({ id }) => !listedIds.has(id) && listedIds.add(id)).map(createVoiceRow);
      for (const row of rows) list.append(row);
      const nextCursor = page.next_cursor === cursor ? null : page.next_cursor;
      const moreButton = nextCursor ? createButton({ click: () => loadPage(model, nextCursor) }, "More voices") : null;
      const emptyMessage =
        query.search || query.mine ? "No voice matches." : "None are listed. Type a voice id under Speak.";
      setChildren(status, formatCount(listedIds.size, "voice"), nextCursor && " so far");
      setChildren(footer, moreButton ?? (!listedIds.size && createHint(emptyMessage)));
      // The previous "More voices" button had focus and was removed.
      if (cursor) (rows[0]?.querySelector("input") ?? moreButton)?.focus();
    } catch (error) {
      if (options.signal.aborted) return;
      setChildren(status);
      const retryButton = createButton({ click: () => loadPage(model, cursor) }, "Try again");
      setChildren(footer, createErrorNotice(error, account.getProviderKind(model.provider)?.settings), retryButton);
    }
  }

  /**
   * Uses its own call and player, so that the Speak card keeps its call and result.
   * @param {string} voice
   * @param {PcmPlayer} player
   */
  async function previewVoice(voice, player) {
    previewController.abort();
    previewController = new AbortController();
    /** @param {unknown} message */
    function handleMessage(message) {
      if (!(message instanceof Int16Array)) return;
      const isFirstChunk = !player.durationSeconds;
      player.appendAudio(message);
      if (isFirstChunk && isVisible()) player.play();
    }
    const fields = {
      model: modelSelect.value,
      input: PREVIEW_TEXT,
      voice,
      language: draft.values.language.trim() || null,
    };
    const stream = openCallStream(
      "speech/stream",
      fields,
      handleMessage,
      AbortSignal.any([signal, previewController.signal]),
    );
    await tracker.trackCall("speak", stream.result).finally(() => player.endInput());
  }

  /** @param {Api.VoiceSchema} voice */
  function createPreviewButton({ id, name }) {
    /** @type {PcmPlayer | undefined} */
    let player;
    const button = createIconButton("play", `Preview ${name}`, { "aria-pressed": "false" });
    button.addEventListener("click", () => {
      if (player?.isPlaying) return player.pause();
      runAction(button, previewErrorContainer, () => {
        player = new PcmPlayer();
        player.addEventListener("change", renderButton);
        return previewVoice(id, player);
      });
    });
    function renderButton() {
      const isPressed = String(player?.isPlaying);
      if (button.ariaPressed !== isPressed) setChildren(button, createIcon(player?.isPlaying ? "stop" : "play"));
      button.ariaPressed = isPressed;
    }
    return button;
  }

  /** @param {Api.VoiceSchema} voice */
  function createVoiceRow(voice) {
    const { id, name, languages, gender, description, sample_url } = voice;
    const radio = createElement("input", {
      type: "radio",
      name: radioGroupName,
      value: id,
      checked: id === draft.values.voice,
      change: () => speakCard.setVoice(id),
    });
    const languageLabel = languages.length > 3 ? formatCount(languages.length, "language") : languages.join(", ");
    const attributes = [id !== name.toLowerCase() && id, gender, languageLabel].filter(Boolean).join(" · ");
    const label = createChoice(
      radio,
      createElement("bdi", {}, name),
      attributes && createElement("small", {}, attributes),
      description && createElement("small", { class: "description", title: description }, description),
    );
    return createDiv("voice", label, createPreviewButton(voice), sample_url && createSampleLink(sample_url));
  }

  const modelField = createField("Text-to-speech model", modelSelect);
  return {
    element: createCard("Voices", status, modelField, filters, previewErrorContainer, list, footer),
    updateModels() {
      setOptions(modelSelect, account.listModelOptions("tts"), draft.values.ttsModel);
      applySelectedModel();
    },
  };
}

/**
 * `sampleUrl` comes from the plugin and is not subject to its egress policy, so fetching it could exfiltrate data.
 * It is rendered as a link that shows the host.
 * @param {string} sampleUrl
 */
function createSampleLink(sampleUrl) {
  const url = URL.canParse(sampleUrl) && new URL(sampleUrl);
  if (!url || url.protocol !== "https:") return null;
  const title = "Opens a site that the plugin chose, in a new tab";
  return createElement(
    "a",
    { href: url.href, target: "_blank", rel: "noopener noreferrer", title },
    `Sample at ${url.host}`,
  );
}
