// Renders a full receipt, or the subset that a usage record stores.

import { createCode, createElement, createHint, createInlineHint } from "../dom.js";
import { formatMessage, getOutcomeLabel } from "../errors.js";
import { formatBytes, formatCount, formatDuration } from "../format.js";
import { createBadge, createDefinitionList } from "../widgets.js";

/** @import { Child } from "../dom.js" */

const LABEL_BY_OPTION = new Map([
  ["instructions", "Instructions"],
  ["prompt", "Prompt"],
  ["keywords", "Keywords"],
]);

/** @param {Api.Receipt} receipt */
export function createIgnoredOptionsHint({ ignored_options }) {
  const labels = ignored_options.map((name) => LABEL_BY_OPTION.get(name) ?? name);
  return labels.length ? createHint(`This model does not support, and ignored: ${labels.join(", ")}.`) : "";
}

/** @param {string} outcome */
export function createOutcomeBadge(outcome) {
  return createBadge(
    getOutcomeLabel(outcome),
    outcome === "ok" ? "success" : outcome === "cancelled" ? "neutral" : "error",
  );
}

/** @param {Api.Receipt | Api.StoredReceipt} receipt @param {[string, Child][]} extraRows */
export function createReceiptDetails(receipt, extraRows = []) {
  const requests = receipt.requests.map(createRequestRow);
  const log =
    "logs" in receipt
      ? receipt.logs.length > 0 && createElement("pre", { tabindex: 0 }, receipt.logs.join("\n"))
      : receipt.log_lines > 0 && `${formatCount(receipt.log_lines, "line")}, not stored`;
  const attempts = "attempts" in receipt ? receipt.attempts.map(createAttemptRow) : [];
  return createDefinitionList([
    ["Time", `${formatDuration(receipt.seconds)}, with ${formatDuration(receipt.cpu_seconds)} of CPU`],
    ["Cache", "cache_hit" in receipt && receipt.cache_hit && "Hit: nothing was billed"],
    ["Attempts", attempts.length > 0 && createElement("ul", { class: "requests" }, attempts)],
    ["Read", receipt.settings_read.join(", ") || "No setting"],
    ["Requests", requests.length ? createElement("ul", { class: "requests" }, requests) : "None"],
    ["Log", log],
    ...extraRows,
  ]);
}

/** @param {Api.Receipt} attempt */
function createAttemptRow({ plugin, outcome, seconds }) {
  return createElement(
    "li",
    {},
    createCode(plugin),
    createOutcomeBadge(outcome),
    createInlineHint(formatDuration(seconds)),
  );
}

/** @param {Api.RequestRecord | Api.StoredRequest} request */
function createRequestRow(request) {
  const { method, host, status, refused } = request;
  const failed = "error" in request ? request.error : request.failed;
  const reason = [refused, failed].find((value) => typeof value === "string");
  const statusLabel = refused ? "blocked" : failed ? "failed" : String(status ?? "no response");
  const succeeded = !refused && !failed && status !== null && status < 400;
  const target = `${method ?? ""} ${host ?? "(host not stored)"}${"path" in request ? request.path : ""}`;
  const traffic = `${formatBytes(request.bytes_sent)} sent, ${formatBytes(request.bytes_received)} back`;
  const detail = createInlineHint(reason ? formatMessage(reason) : `${traffic}, ${formatDuration(request.seconds)}`);
  return createElement("li", {}, createCode(target), createBadge(statusLabel, succeeded ? "success" : "error"), detail);
}
