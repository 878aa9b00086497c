// Lists, adds and removes one provider's models.

import { encodePath, sendRequest } from "../api.js";
import { openRemoveDialog } from "../dialog.js";
import { createCode, createDiv, createElement, createHint, setChildren } from "../dom.js";
import { handleSubmit, showToast } from "../feedback.js";
import { createBadge, createField, createIconButton, createPlainInput, createSelect } from "../widgets.js";

/** @import { Account } from "../account.js" */

export const MODEL_TYPES = {
  tts: { label: "Text to speech", method: "speak" },
  stt: { label: "Speech to text", method: "transcribe" },
};

/**
 * @param {Account} account
 * @param {Api.ProviderInfo} provider
 * @param {string[]} methods The methods that its plugin implements.
 */
export function createModelsSection(account, provider, methods) {
  const options = Object.entries(MODEL_TYPES).flatMap(([value, { label, method }]) =>
    methods.includes(method) ? [{ value, label }] : [],
  );
  const nameInput = createPlainInput({ required: true, placeholder: "The vendor's name for it" });
  const typeSelect = createSelect(options, "tts");
  const submitButton = createElement("button", {}, "Add model");
  const form = createElement(
    "form",
    { class: "controls", hidden: !options.length },
    createField("Model", nameInput),
    createField("Type", typeSelect),
    submitButton,
  );
  const list = createElement("ul", { class: "models", "aria-label": "Models" });
  const errorContainer = createElement("div");
  let { models } = provider;

  handleSubmit(form, submitButton, errorContainer, async () => {
    const json = { name: nameInput.value.trim(), type: typeSelect.value };
    /** @type {Api.ModelInfo} */
    const model = await sendRequest("POST", encodePath`providers/${provider.name}/models`, { json });
    nameInput.value = "";
    renderModels([...models, model]);
    showToast(`Added ${model.id}.`);
  });

  /** @param {Api.ModelInfo} model */
  function createModelRow(model) {
    const route = encodePath`providers/${provider.name}/models/${model.name}`;
    const warning = `Calls to it will fail. ${account.describeDependentAliases([model.id])}`;
    const removeButton = createIconButton("close", `Remove ${model.id}`, {
      click: () => openRemoveDialog(account, { noun: "model", name: model.id, route, warning }),
    });
    const problem =
      model.problem && createHint("Its plugin no longer supports this type. Remove it, or ask the operator.");
    const label = createElement("div", {}, createCode(model.id), problem);
    return createElement(
      "li",
      {},
      label,
      problem && createBadge("broken", "error"),
      createBadge(MODEL_TYPES[model.type].label),
      removeButton,
    );
  }

  /** @param {Api.ModelInfo[]} updatedModels */
  function renderModels(updatedModels) {
    models = updatedModels;
    setChildren(
      list,
      models.length ? models.map(createModelRow) : createElement("li", { class: "hint" }, "No models yet."),
    );
  }

  renderModels(models);
  return createDiv("stack", list, form, errorContainer);
}
