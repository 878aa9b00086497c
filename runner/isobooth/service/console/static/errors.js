// Describes error codes, outcomes and service messages in terms of the console's controls.

import { ApiError } from "./api.js";
import { createCode, createElement, createHint, createParagraph } from "./dom.js";
import { capitalizeText, formatBytes, formatCount } from "./format.js";
import { createNotice } from "./widgets.js";

export const PRIVATE_ORIGIN_LABEL = "Open this address, if it is private or plain HTTP";
const REPORT_STEP = "Send these details to the plugin's author, or choose another model.";
const SHORTER_INPUT_STEP = "Try a shorter text or recording, or choose another model.";

/** For each code: the label of its badge, the title of its notice, and the next step. */
const DESCRIPTION_BY_CODE = new Map(
  Object.entries({
    ok: ["ok"],
    cancelled: ["cancelled"],
    interrupted: ["interrupted"],
    keyRejected: ["key rejected", "The vendor rejected the key", "Under Providers, choose Change and enter a new key."],
    noCredit: ["out of credit", "The account with the vendor is out of credit", "Add credit there, then try again."],
    rateLimited: ["rate limited", "The vendor is limiting calls", "Try again soon."],
    unavailable: ["unavailable", "The vendor is unavailable", "Try again, or choose another model."],
    requestRejected: ["request rejected", "The vendor rejected the request", "Check the model, voice and language."],
    egressDenied: [
      "request blocked",
      "The plugin tried a request that is not approved",
      "The Plugins view lists the approved hosts and endpoints. Check the provider's address, or tell the author.",
    ],
    threw: ["plugin error", "The plugin failed with an exception", REPORT_STEP],
    badResult: ["invalid result", "The plugin returned an invalid result", REPORT_STEP],
    crashed: ["plugin crashed", "The plugin crashed", REPORT_STEP],
    stalled: ["plugin stalled", "The plugin stopped without a result", REPORT_STEP],
    cpu: ["CPU limit", "The plugin used too much CPU time", SHORTER_INPUT_STEP],
    memory: ["memory limit", "The plugin used too much memory", SHORTER_INPUT_STEP],
    deadline: ["timed out", "The plugin timed out", SHORTER_INPUT_STEP],
    limit: ["limit exceeded", "The plugin exceeded a limit", SHORTER_INPUT_STEP],
    loadFailed: ["load failed", "The plugin didn't build or load", "Correct its source, then review it again."],
    invalidRequest: ["invalid input", "The input is not valid", "Correct it, then try again."],
    notFound: ["not found", "It doesn't exist", "Check the name. If it was removed, reload the page."],
    conflict: ["conflict", "That conflicts with what is stored", ""],
    staleApproval: ["stale review", "The plugin changed after this review", "Choose Cancel, then review it again."],
    tooLarge: ["too large", "That is too large to upload", "Choose a smaller file."],
    uploadTooSlow: ["upload timed out", "The upload timed out", "Try a smaller file or a faster connection."],
    overloaded: ["service busy", "The service is busy", "Try again soon."],
    requestRateExceeded: ["rate limited", "This account is making too many calls", "Try again soon."],
    quotaExceeded: [
      "over quota",
      "Too little is left of this account's monthly quota",
      "Usage shows what is left, and when it resets. The operator can raise it under Accounts.",
    ],
    callsOnly: ["denied", "This token can only make calls", "Sign in with a token that has full access."],
    operatorOnly: ["denied", "Only the operator can do that", "Sign in with an operator's token."],
    invalidToken: ["denied", "That token is not valid", "It may be truncated, expired or revoked. Paste another one."],
    storage: ["storage error", "The service can't use its database", "Ask the operator to check the service's log."],
    internal: ["service error", "The service failed", "Ask the operator to check the service's log."],
    internalError: ["service error", "The service failed", "Ask the operator to check the service's log."],
    unreachable: ["unreachable", "The service can't be reached", "Check that it is running, and that you are online."],
  }),
);
// The messages of these codes add only the names of server options to the title.
const CODES_WITHOUT_MESSAGE = new Set([
  "tooLarge",
  "uploadTooSlow",
  "overloaded",
  "requestRateExceeded",
  "quotaExceeded",
  "staleApproval",
  "callsOnly",
  "operatorOnly",
  "invalidToken",
  "storage",
  "internal",
]);

/** @param {string} outcome */
export const getOutcomeLabel = (outcome) => DESCRIPTION_BY_CODE.get(outcome)?.[0] ?? outcome;

/**
 * Replaces the Python options, command-line flags, setting keys and byte counts in a service `message`.
 * @param {string} message @param {Api.SettingInfo[]} settings Provides the labels of the keys.
 */
export function formatMessage(message, settings = []) {
  /** @param {string} key */
  const findSetting = (key) => settings.find((setting) => setting.key === key);
  return message
    .replace(/allow it with private_origins.*/, () => `allow it with the checkbox “${PRIVATE_ORIGIN_LABEL}”`)
    .replace(/^diarize is not a feature of (.*)/, "$1 can't tell speakers apart. Clear “Label the speakers”.")
    .replace(/^voice is empty.*/, "“Voice id” is empty. Choose one under Voices.")
    .replace(/^(speed|timeout|language|instructions|prompt|keywords|label)\b/, (name) => `“${capitalizeText(name)}”`)
    .replace(/ \((Limits\.\w+|--[a-z-]+)[^()]*\)/g, "")
    .replace(/\b\d{1,3}(,\d{3})+ bytes/g, (match) => formatBytes(Number(match.replace(/\D/g, ""))))
    .replace(/\bsetting ([\w-]+)/g, (match, key) =>
      findSetting(key) ? `field “${findSetting(key)?.title ?? key}”` : match,
    )
    .replace(/<([\w-]+)>/g, (match, key) =>
      findSetting(key) ? `the address in “${findSetting(key)?.title ?? key}”` : match,
    );
}

/** @param {unknown} error @param {Api.SettingInfo[]} [settings] The fields of the form that failed. */
export function createErrorNotice(error, settings) {
  if (!(error instanceof ApiError))
    return createNotice("error", error instanceof Error ? error.message : String(error));
  const { type, code, message, stack, details, request_id } = error.detail;
  const [, title = "That didn't work", nextStep] = DESCRIPTION_BY_CODE.get(code) ?? [];
  const retrySeconds = details?.retry_after_seconds;
  return createNotice(
    "error",
    title,
    details?.max_bytes ? createParagraph(`The limit is ${formatBytes(details.max_bytes)}.`) : null,
    // `message` is styled as a quotation, so that a plugin cannot spoof the console's own text.
    message &&
      !CODES_WITHOUT_MESSAGE.has(code) &&
      createElement("p", { class: "quoted" }, formatMessage(message, settings)),
    stack && createElement("pre", { tabindex: 0 }, stack),
    createParagraph(retrySeconds ? `Try again in ${formatCount(Math.ceil(retrySeconds), "second")}.` : nextStep),
    type === "server_error" && request_id && createHint("Request id: ", createCode(request_id)),
  );
}
