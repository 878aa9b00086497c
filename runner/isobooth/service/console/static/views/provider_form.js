// Dialogs that add and edit a provider, with a form generated from the plugin's manifest.

import { encodePath, sendRequest } from "../api.js";
import { openDialog } from "../dialog.js";
import { createCheckbox, createElement, createHint, createParagraph, setChildren } from "../dom.js";
import { PRIVATE_ORIGIN_LABEL } from "../errors.js";
import { showToast } from "../feedback.js";
import {
  createChoice,
  createField,
  createNotice,
  createFileButton,
  createPlainInput,
  createSelect,
  PLAIN_TEXT_ATTRIBUTES,
} from "../widgets.js";

/** @import { Account } from "../account.js" */

// Above the longest value that the service accepts, so that it rejects a truncated file.
const MAX_KEY_FILE_BYTES = 256 * 1024;

/** Checks own properties, because `key` may be "constructor". @param {Api.ProviderInfo} provider @param {string} key */
export const getStoredValue = ({ settings }, key) => (Object.hasOwn(settings, key) ? settings[key] : undefined);

/** @param {Account} account */
export function openAddProviderDialog(account) {
  const options = account.kinds.map(({ kind, label }) => ({ value: kind, label }));
  const kind = createSelect(options, "", { change: () => (form = renderSettings()) });
  const name = createPlainInput({ required: true, maxlength: 64, value: account.providers.length ? "" : "main" });
  const kindLabel = createElement("code");
  const settingsContainer = createElement("div");
  let form = renderSettings();

  function renderSettings() {
    const settingsForm = createSettingsForm(
      account.kinds[kind.selectedIndex]?.settings ?? [],
      account.identity.operator,
    );
    // Display names can be spoofed, but a kind is unique.
    setChildren(kindLabel, kind.value);
    setChildren(settingsContainer, settingsForm.element);
    return settingsForm;
  }

  async function addProvider() {
    const json = { name: name.value.trim(), kind: kind.value, ...form.readValues() };
    await sendRequest("POST", "providers", { json });
    showToast(`Added ${json.name}. Now add a model under it.`);
    account.invalidateView();
  }

  const content = [
    createField("Kind", kind, ["These settings go to the plugin ", kindLabel, "."]),
    createField("Name", name, "It starts the ids of its models, as in main/tts-1."),
    settingsContainer,
  ];
  openDialog("Add provider", content, { label: "Add provider", run: addProvider, getSettings: () => form.settings });
}

/** @param {Account} account @param {string} name */
export function openEditProviderDialog(account, name) {
  const provider = account.providers.find((candidate) => candidate.name === name);
  const form = createSettingsForm(account.getProviderKind(name)?.settings ?? [], account.identity.operator, provider);

  async function saveProvider() {
    await sendRequest("PATCH", encodePath`providers/${name}`, { json: form.readValues() });
    showToast(`Saved ${name}.`);
    account.invalidateView();
  }

  openDialog(`Change ${name}`, form.element, { label: "Save", run: saveProvider, getSettings: () => form.settings });
}

/** @param {Api.SettingInfo[]} settings @param {boolean} isOperator @param {Api.ProviderInfo} [provider] */
function createSettingsForm(settings, isOperator, provider) {
  const fields = settings.map((setting) => createSettingField(setting, isOperator, provider));
  const warning = createNotice(
    "warning",
    "A new URL clears the stored keys",
    createParagraph("Enter them again to use them there."),
  );
  const rows = fields.length ? fields.map((field) => field.element) : createHint("It has no settings.");
  const element = createElement("div", { class: "stack", input: updateUrlWarning }, rows, warning);

  function updateUrlWarning() {
    const urlChanged = fields.some((field) => field.setting.type === "url" && field.readUpdate() !== undefined);
    warning.hidden = !(urlChanged && provider?.secrets_set.length);
  }

  updateUrlWarning();
  return {
    element,
    settings,
    readValues: () => ({
      // `JSON.stringify` omits undefined values, and the service does not change omitted settings.
      settings: Object.fromEntries(fields.map((field) => [field.setting.key, field.readUpdate()])),
      private_origins: fields.flatMap((field) => field.listPrivateOrigins()),
    }),
  };
}

/** @param {Api.SettingInfo} setting @param {boolean} isOperator @param {Api.ProviderInfo} [provider] */
function createSettingField(setting, isOperator, provider) {
  const hasStoredSecret = provider?.secrets_set.includes(setting.key) ?? false;
  const storedValue = provider && getStoredValue(provider, setting.key);
  const control = createSettingControl(setting, storedValue ?? setting.default ?? "", hasStoredSecret);
  const clearCheckbox = createCheckbox();
  clearCheckbox.addEventListener("change", () => (control.disabled = clearCheckbox.checked));
  const privateOriginCheckbox = createCheckbox();
  const label = [
    createElement("bdi", {}, setting.title ?? setting.key),
    !setting.required && createElement("small", {}, " optional"),
  ];
  const element = createField(label, control, setting.description);
  if (setting.multiline) {
    const fileButton = createFileButton("Read from a file", {}, async ([file]) => {
      control.value = (await file?.slice(0, MAX_KEY_FILE_BYTES).text()) ?? "";
    });
    element.append(fileButton);
  }
  if (hasStoredSecret && !setting.required) element.append(createChoice(clearCheckbox, "Delete the stored key"));
  if (isOperator && setting.type === "url") element.append(createChoice(privateOriginCheckbox, PRIVATE_ORIGIN_LABEL));

  return {
    setting,
    element,
    /** Returns the new value, null to unset it, or undefined if it is unchanged. */
    readUpdate() {
      if (clearCheckbox.checked) return null;
      // Without the trim, whitespace in a secret's field would delete the secret.
      const value = control.value.trim();
      return value === (storedValue ?? "") ? undefined : value || null;
    },
    listPrivateOrigins() {
      const value = control.value.trim();
      // The service reads a private address without a scheme as plain HTTP.
      const url = URL.parse(value.includes("://") ? value : `http://${value}`);
      return privateOriginCheckbox.checked && url ? [url.origin] : [];
    },
  };
}

/** @param {Api.SettingInfo} setting @param {string} value @param {boolean} hasStoredSecret */
function createSettingControl(setting, value, hasStoredSecret) {
  const required = setting.required && !hasStoredSecret;
  switch (setting.type) {
    case "select": {
      const emptyOptions = setting.default ? [] : [{ value: "", label: required ? "Choose…" : "None" }];
      return createSelect([...emptyOptions, ...setting.options], value, { required });
    }
    case "boolean": {
      // Not a checkbox, which can't be left unset.
      const options = [
        { value: "true", label: "Yes" },
        { value: "false", label: "No" },
      ];
      return createSettingControl({ ...setting, type: "select", options }, value, false);
    }
    case "number":
      return createPlainInput({
        type: "number",
        min: setting.min,
        max: setting.max,
        step: setting.integer ? 1 : "any",
        value,
        required,
      });
    case "secret": {
      const placeholder = hasStoredSecret && "Stored. Leave empty to keep it.";
      // A password input would drop the line breaks of a pasted key file.
      if (setting.multiline)
        return createElement("textarea", {
          class: "compact masked",
          rows: 3,
          ...PLAIN_TEXT_ATTRIBUTES,
          required,
          placeholder,
        });
      // Browsers ignore autocomplete="off" on password inputs, and would autofill a saved token as the vendor key.
      return createPlainInput({ type: "password", autocomplete: "new-password", required, placeholder });
    }
    default:
      return createPlainInput({ inputmode: setting.type, value, required });
  }
}
