// Lists, adds, changes and removes the account's model aliases.

import { encodePath, sendRequest } from "../api.js";
import { openDialog, openRemoveDialog } from "../dialog.js";
import {
  createCode,
  createDiv,
  createElement,
  createHint,
  createInlineHint,
  createLinkButton,
  createParagraph,
  setChildren,
} from "../dom.js";
import { showToast } from "../feedback.js";
import { formatDuration } from "../format.js";
import { createIcon } from "../icons.js";
import {
  createAddButton,
  createBadge,
  createButton,
  createCard,
  createEmptyState,
  createField,
  createIconButton,
  createNotice,
  createPageHeader,
  createPlainInput,
  createRowButton,
  createSelect,
  createTimeoutInput,
} from "../widgets.js";
import { MODEL_TYPES } from "./models.js";

/** @import { Account } from "../account.js" */

const SUMMARY = "An alias is one name for an ordered list of models. When one fails, the call goes to the next.";

/** @param {Account} account */
export function renderAliasesView(account) {
  const addButton = createAddButton("Add alias", () => openAliasDialog(account));
  if (account.aliases.length) {
    const cards = account.aliases.map((alias) => createAliasCard(account, alias));
    return [createPageHeader("Aliases", SUMMARY, addButton), createDiv("two-columns", cards)];
  }
  const emptyState = account.providers.some(({ models }) => models.length)
    ? createEmptyState("route", "No aliases yet", "Let a name such as tts-1 mean one vendor, then another.", addButton)
    : createEmptyState(
        "route",
        "No models yet",
        "An alias names models, so add one first.",
        createLinkButton("#providers", "Go to providers"),
      );
  return [createPageHeader("Aliases", SUMMARY), createDiv("card", emptyState)];
}

/** @param {Account} account @param {Api.AliasInfo} alias */
function createAliasCard(account, alias) {
  const { name, type, targets, timeout, problem } = alias;
  const rows = targets.map(({ model, voices }) => {
    const voiceMap = Object.entries(voices).map(([from, to]) => `${from} → ${to}`);
    return createElement("li", {}, createCode(model), voiceMap.length > 0 && createHint(voiceMap.join(", ")));
  });
  const removeAlias = () =>
    openRemoveDialog(account, {
      noun: "alias",
      name,
      route: encodePath`aliases/${name}`,
      warning: "Calls that use this name will fail. Its models stay.",
    });
  return createCard(
    name,
    [
      createRowButton("Change", name, () => openAliasDialog(account, alias)),
      createRowButton("Remove", name, removeAlias),
    ],
    problem && createNotice("warning", "One of its models can't be used", createParagraph(problem)),
    createElement("ol", { class: "targets" }, rows),
    createDiv(
      "row",
      createBadge(MODEL_TYPES[type].label),
      timeout ? createInlineHint(`Each model has ${formatDuration(timeout)} to respond`) : null,
    ),
  );
}

/** @param {Account} account @param {Api.AliasInfo} [alias] */
function openAliasDialog(account, alias) {
  const typeOptions = Object.entries(MODEL_TYPES)
    .filter(([type]) => type === alias?.type || account.listModels(/** @type {Api.ModelType} */ (type)).length)
    .map(([value, { label }]) => ({ value, label }));
  const nameInput = createPlainInput({ required: true, maxlength: 64, value: alias?.name });
  const typeSelect = createSelect(typeOptions, alias?.type ?? "tts", { change: () => renderTargets([createEditor()]) });
  const timeoutInput = createTimeoutInput(alias?.timeout);
  const targetList = createDiv("stack");
  const addButton = createButton({ click: addTarget }, createIcon("plus"), "Add fallback");
  /** @type {ReturnType<typeof createTargetEditor>[]} */
  let editors = [];

  /** @param {Api.AliasTarget} [target] */
  function createEditor(target) {
    const type = /** @type {Api.ModelType} */ (typeSelect.value);
    const modelIds = account.listModels(type).map(({ id }) => id);
    const unusedId = modelIds.find((id) => !editors.some(({ modelSelect }) => modelSelect.value === id));
    return createTargetEditor(modelIds, target ?? { model: unusedId ?? modelIds[0] ?? "", voices: {} }, type === "tts");
  }

  function addTarget() {
    renderTargets([...editors, createEditor()], editors.length);
  }

  /** @param {typeof editors} updatedEditors @param {number} [focusIndex] */
  function renderTargets(updatedEditors, focusIndex = -1) {
    editors = updatedEditors;
    const rows = editors.map((editor, index) => {
      const label = `Model ${index + 1}`;
      const otherEditors = editors.toSpliced(index, 1);
      const moveUp = () => renderTargets(otherEditors.toSpliced(index - 1, 0, editor), index - 1);
      const controls = createDiv(
        "controls",
        createField(label, editor.modelSelect),
        index > 0 && createIconButton("up", `Move model ${index + 1} up`, { click: moveUp }),
        editors.length > 1 &&
          createIconButton("close", `Remove model ${index + 1}`, { click: () => renderTargets(otherEditors, 0) }),
      );
      return createElement(
        "div",
        { class: "stack target", role: "group", "aria-label": `Target ${index + 1}` },
        controls,
        editor.voiceField,
      );
    });
    setChildren(targetList, rows);
    editors[focusIndex]?.modelSelect.focus();
  }

  async function saveAlias() {
    const name = nameInput.value.trim();
    // The route replaces an existing alias.
    if (!alias && account.aliases.some((other) => other.name === name))
      throw new Error(`The alias ${name} exists. Enter another Name, or choose Change on its card.`);
    const json = { targets: editors.map((editor) => editor.readTarget()), timeout: Number(timeoutInput.value) || null };
    await sendRequest("PUT", encodePath`aliases/${name}`, { json });
    showToast(`Saved ${name}.`);
    account.invalidateView();
  }

  renderTargets(alias?.targets.map(createEditor) ?? [createEditor()]);
  const content = [
    !alias && createDiv("controls", createField("Name", nameInput), createField("Type", typeSelect)),
    targetList,
    createElement("div", {}, addButton),
    createField("Timeout (s)", timeoutInput, "How long to wait for a silent model before trying the next."),
  ];
  openDialog(alias ? `Change ${alias.name}` : "Add alias", content, {
    label: alias ? "Save" : "Add alias",
    run: saveAlias,
  });
}

/** @param {string[]} modelIds @param {Api.AliasTarget} target @param {boolean} hasVoices */
function createTargetEditor(modelIds, { model, voices }, hasVoices) {
  const options = [...new Set([...modelIds, model])].map((value) => ({
    value,
    label: modelIds.includes(value) ? value : `${value} (removed)`,
  }));
  const modelSelect = createSelect(options, model, { required: true });
  const storedText = Object.entries(voices)
    .map(([from, to]) => `${from} = ${to}`)
    .join("\n");
  const voiceInput = createElement(
    "textarea",
    { class: "compact", rows: 1, spellcheck: "false", placeholder: "alloy = aria" },
    storedText,
  );

  function parseVoiceMap() {
    /** @type {Map<string, string>} */
    const voiceMap = new Map();
    for (const line of voiceInput.value.split("\n").filter((line) => line.trim())) {
      const [, from, to] = line.trim().match(/^(.+?)\s*=\s*(.+)$/) ?? [];
      if (!from || !to) throw new Error(`In Voice map, write “${line.trim()}” as two voice ids with = between them.`);
      if (voiceMap.has(from)) throw new Error(`In Voice map, ${from} is listed twice. Delete one line.`);
      voiceMap.set(from, to);
    }
    return Object.fromEntries(voiceMap);
  }

  return {
    modelSelect,
    voiceField:
      hasVoices && createField("Voice map", voiceInput, "One per line: the caller's voice id = this model's."),
    readTarget: () => ({
      model: modelSelect.value,
      voices: voiceInput.value === storedText ? voices : parseVoiceMap(),
    }),
  };
}
