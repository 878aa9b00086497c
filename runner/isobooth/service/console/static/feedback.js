// Busy state, toasts and the display of errors.

import { isAbortError } from "./api.js";
import { createElement, createParagraph, setChildren } from "./dom.js";
import { createErrorNotice } from "./errors.js";

const TOAST_MILLISECONDS = 5000;

export const toastContainer = createElement("div", { class: "toasts", role: "status" });

/** @param {string} message */
export function showToast(message) {
  const item = createParagraph(message);
  setChildren(toastContainer, item);
  setTimeout(() => item.remove(), TOAST_MILLISECONDS);
}

/**
 * Returns the result of `run`, or shows its error in `errorContainer` and returns undefined.
 * @template Result
 * @param {Element} errorContainer @param {() => Promise<Result>} run
 */
export async function reportErrors(errorContainer, run) {
  setChildren(errorContainer);
  try {
    return await run();
  } catch (error) {
    if (isAbortError(error)) return;
    setChildren(errorContainer, createErrorNotice(error));
    errorContainer.scrollIntoView({ block: "nearest" });
  }
}

/**
 * Calls `run` unless `control` is busy, and shows any error in `errorContainer`.
 * Sets `aria-busy` instead of `disabled`, which would drop keyboard focus.
 * @param {Element} control @param {Element} errorContainer @param {() => Promise<unknown>} run
 */
export async function runAction(control, errorContainer, run) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  await reportErrors(errorContainer, run);
  control.ariaBusy = null;
}

/** Ignores the second click of a double click if another button has moved under the pointer since the first. */
export function ignoreRetargetedClicks() {
  /** @type {Element | null} */
  let firstButton = null;
  /** @param {MouseEvent} event */
  function filterClick(event) {
    const button = event.target instanceof Element ? event.target.closest("button") : null;
    if (event.detail === 1) firstButton = button;
    if (event.detail < 2 || !button || button === firstButton) return;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", filterClick, { capture: true });
}

/**
 * @param {HTMLFormElement} form
 * @param {Element} control
 * @param {Element} errorContainer
 * @param {() => Promise<unknown>} run
 */
export function handleSubmit(form, control, errorContainer, run) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(control, errorContainer, run);
  });
}
