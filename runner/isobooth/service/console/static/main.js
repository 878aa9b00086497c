// The entry point: authenticates, then renders the shell.

import { Account } from "./account.js";
import {
  clearToken,
  getManagedAccount,
  getToken,
  hasErrorCode,
  sendRequest,
  storeManagedAccount,
  storeToken,
  tokenEvents,
} from "./api.js";
import { openDialog } from "./dialog.js";
import { createDiv, createElement, createParagraph, setChildren } from "./dom.js";
import { createErrorNotice } from "./errors.js";
import { ignoreRetargetedClicks } from "./feedback.js";
import { showShell } from "./shell.js";
import { renderSignInView } from "./views/sign_in.js";
import { createButton, createLoadingStatus, createNotice } from "./widgets.js";

/** @import { Child } from "./dom.js" */

const TOKEN_FRAGMENT_PREFIX = "#token=";
const LOOPBACK_HOSTNAMES = ["127.0.0.1", "localhost", "[::1]"];

/** Aborted when the shell is replaced. @type {AbortController | undefined} */
let sessionController;
/** Kept until sign-out, so that a new token or a switch of account loses no result. @type {Map<string, Account>} */
const accountByName = new Map();

const hasUnsavedWork = () => accountByName.values().some((account) => account.studio?.hasUnsavedWork());

function endSession() {
  sessionController?.abort();
  sessionController = undefined;
}

async function startSession() {
  /** @type {Api.IdentityResponse} */
  const identity = await sendRequest("GET", "me");
  const account = accountByName.get(identity.account) ?? new Account(identity);
  account.identity = identity;
  accountByName.set(account.name, account);
  endSession();
  sessionController = new AbortController();
  showShell(account, sessionController.signal, { signOut: confirmSignOut, switchAccount });
}

/** Only a rejected token signs the user out. After any other failure, the token is kept for a retry. */
async function resumeSession() {
  endSession();
  setChildren(document.body, createLoadingStatus("Signing in…"));
  try {
    await startSession();
  } catch (error) {
    if (hasErrorCode(error, "invalidToken")) return showSignIn(createErrorNotice(error));
    if (hasErrorCode(error, "notFound") && getManagedAccount()) return switchAccount(null);
    const actions = createDiv(
      "row",
      createButton({ class: "primary", click: resumeSession }, "Try again"),
      createButton({ click: confirmSignOut }, "Sign out"),
    );
    const heading = createElement("h1", {}, "You are still signed in");
    setChildren(document.body, createElement("main", { class: "sign-in" }, heading, createErrorNotice(error), actions));
  }
}

/** @param {string | null} name Null for the token's own account. */
function switchAccount(name) {
  storeManagedAccount(name);
  history.replaceState(null, "", name ? "#providers" : "#accounts");
  resumeSession();
}

/** @param {Child} [reason] */
function showSignIn(reason) {
  clearToken();
  endSession();
  document.title = "Sign in · isobooth";
  setChildren(document.body, renderSignInView(signIn, reason));
  document.querySelector("input")?.focus();
}

async function signOut() {
  showSignIn();
  for (const account of accountByName.values()) account.studio?.dispose();
  accountByName.clear();
  sessionStorage.clear();
}

function confirmSignOut() {
  if (!hasUnsavedWork()) return void signOut();
  const warning = createParagraph("The speech, recording or transcript in the studio is not saved.");
  openDialog("Sign out?", warning, { label: "Discard and sign out", danger: true, run: signOut });
}

/** @param {string} token */
async function signIn(token) {
  storeToken(token);
  try {
    await startSession();
  } catch (error) {
    clearToken();
    throw error;
  }
}

function initializePage() {
  if (location.hash.startsWith(TOKEN_FRAGMENT_PREFIX)) {
    // Prevents login CSRF: on a shared service, a link could sign a user in to an attacker's account to collect keys.
    if (LOOPBACK_HOSTNAMES.includes(location.hostname)) storeToken(location.hash.slice(TOKEN_FRAGMENT_PREFIX.length));
    history.replaceState(null, "", location.pathname);
  }
  if (getToken() === null) showSignIn();
  else resumeSession();
}

tokenEvents.addEventListener("invalid", () => {
  if (sessionController) showSignIn(createNotice("error", "Your token is no longer valid. Sign in again."));
});
addEventListener("hashchange", () => location.hash.startsWith(TOKEN_FRAGMENT_PREFIX) && initializePage());
addEventListener("beforeunload", (event) => {
  if (hasUnsavedWork() || document.querySelector("dialog [aria-busy]")) event.preventDefault();
});
ignoreRetargetedClicks();
initializePage();
