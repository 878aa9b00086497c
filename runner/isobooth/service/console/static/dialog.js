// A modal form. The browser traps focus in it and closes it on Escape.

import { hasErrorCode, sendRequest } from "./api.js";
import { createDiv, createElement, createHint, createParagraph, setChildren } from "./dom.js";
import { createErrorNotice } from "./errors.js";
import { showToast } from "./feedback.js";
import { createButton, createNotice, generateId } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/**
 * @typedef {object} DialogAction
 * @property {string} label
 * @property {() => Promise<unknown>} run
 * @property {boolean} [danger]
 * @property {() => Api.SettingInfo[]} [getSettings] The fields that an error message may name.
 */

// After this, the dialog can be closed while its request is still pending.
const LOCK_TIMEOUT_MILLISECONDS = 20_000;

/** Dispatches `stale` when a dialog closes after a failed action, because the stored state may differ from the view. */
export const dialogEvents = new EventTarget();

/**
 * Closes when `action.run` resolves. If it rejects, shows the error, and reopens if it was closed meanwhile.
 * A request can't be withdrawn, so Cancel and Escape are disabled while it is pending.
 * @param {string} title @param {Child} content @param {DialogAction | null} action
 */
export function openDialog(title, content, action) {
  const heading = createElement("h2", { id: generateId(), tabindex: -1 }, title);
  const errorContainer = createElement("div");
  const submitButton = action && createElement("button", { class: action.danger ? "danger" : "primary" }, action.label);
  const cancelButton = createButton({ click: () => dialog.close() }, action ? "Cancel" : "Close");
  const fields = createDiv("stack", content);
  const body = createDiv("stack", fields, errorContainer);
  const form = createElement("form", {}, heading, body, createElement("footer", {}, cancelButton, submitButton));
  const dialog = createElement("dialog", { "aria-labelledby": heading.id }, form);
  let hasFailed = false;

  function showDialog() {
    document.body.append(dialog);
    dialog.showModal();
  }

  /** @param {boolean} isLocked */
  function setLocked(isLocked) {
    cancelButton.disabled = isLocked;
    dialog.setAttribute("closedby", isLocked ? "none" : "closerequest");
  }

  /** @param {Child} message */
  function showMessage(message) {
    setChildren(errorContainer, message);
    errorContainer.scrollIntoView({ block: "nearest" });
  }

  function unlockPendingDialog() {
    setLocked(false);
    setChildren(cancelButton, "Close");
    showMessage(createNotice("warning", "No response yet", createHint("Closing this does not withdraw the request.")));
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!action || !submitButton || submitButton.ariaBusy) return;
    submitButton.focus();
    submitButton.ariaBusy = "true";
    fields.inert = true;
    setLocked(true);
    setChildren(errorContainer);
    const timeoutId = setTimeout(unlockPendingDialog, LOCK_TIMEOUT_MILLISECONDS);
    try {
      await action.run();
      hasFailed = false;
      dialog.close();
    } catch (error) {
      hasFailed = true;
      if (hasErrorCode(error, "invalidToken")) return;
      if (!dialog.open) showDialog();
      const warning = "The change may have been applied. Cancel to see the current state.";
      showMessage([
        createErrorNotice(error, action.getSettings?.()),
        hasErrorCode(error, "unreachable") && createHint(warning),
      ]);
    } finally {
      clearTimeout(timeoutId);
      submitButton.ariaBusy = null;
      fields.inert = false;
      setLocked(false);
      setChildren(cancelButton, "Cancel");
    }
  });
  // For browsers that lack `closedby`.
  dialog.addEventListener("cancel", (event) => {
    if (event.target === dialog && cancelButton.disabled) event.preventDefault();
  });
  dialog.addEventListener("close", () => {
    if (dialog.open) return;
    // Remove the element, so that an entered secret does not remain in the DOM.
    dialog.remove();
    if (hasFailed) dialogEvents.dispatchEvent(new Event("stale"));
  });
  showDialog();
}

/**
 * Asks for confirmation, then deletes `route` and reloads the view.
 * @param {import("./account.js").Account} account
 * @param {{ noun: string, name: string, route: string, warning: string, verb?: "Remove" | "Revoke" }} options
 */
export function openRemoveDialog(account, { noun, name, route, warning, verb = "Remove" }) {
  async function deleteResource() {
    await sendRequest("DELETE", route);
    showToast(`${verb}d ${name}.`);
    account.invalidateView();
  }
  openDialog(`${verb} ${name}?`, createParagraph(warning), {
    label: `${verb} ${noun}`,
    danger: true,
    run: deleteResource,
  });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
