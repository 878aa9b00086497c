// The sign-in form.

import { createCode, createElement, createHint } from "../dom.js";
import { handleSubmit } from "../feedback.js";
import { createField, createPlainInput } from "../widgets.js";

/** @import { Child } from "../dom.js" */

/** @param {(token: string) => Promise<void>} signIn @param {Child} reason Why the last session ended. */
export function renderSignInView(signIn, reason) {
  const tokenInput = createPlainInput({ type: "password", required: true, placeholder: "ib_…" });
  const hint = [createCode("isobooth token new"), " makes one. Add ", createCode("--operator"), " to install plugins."];
  const submitButton = createElement("button", { class: "primary" }, "Sign in");
  const errorContainer = createElement("div", {}, reason);
  const form = createElement(
    "form",
    { class: "card" },
    createField("Token", tokenInput, hint),
    errorContainer,
    submitButton,
  );
  handleSubmit(form, submitButton, errorContainer, () => signIn(tokenInput.value));
  return createElement(
    "main",
    { class: "sign-in" },
    createElement("img", { src: "console/logo.svg", alt: "" }),
    createElement("h1", {}, "Sign in to isobooth"),
    form,
    createHint("The token is kept in this tab only, until you close it or sign out."),
  );
}
