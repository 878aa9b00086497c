// Shows and edits an account's monthly quotas and request rate.

import { encodePath, sendRequest } from "../api.js";
import { openDialog } from "../dialog.js";
import { createDiv, createElement, createHint } from "../dom.js";
import { showToast } from "../feedback.js";
import { formatDateTime, formatNumber } from "../format.js";
import { createBadge, createDefinitionList, createField, createPlainInput } from "../widgets.js";

/** @import { Account } from "../account.js" */

/** @param {Api.QuotaStatus} quota */
export function createQuotaDetails({ limits, characters, audio_seconds, resets_at }) {
  const rate = limits.requests_per_minute;
  return createDefinitionList([
    ["Characters", createQuotaMeter("Characters", characters, limits.monthly_characters)],
    ["Audio seconds", createQuotaMeter("Audio seconds", audio_seconds, limits.monthly_audio_seconds)],
    ["Calls per minute", rate === null ? "Unlimited" : `Up to ${formatNumber(rate)}`],
    ["Resets", formatDateTime(resets_at)],
  ]);
}

/** @param {string} label @param {number} used @param {number | null} limit */
function createQuotaMeter(label, used, limit) {
  if (limit === null) return `${formatNumber(used)} used, unlimited`;
  const isExhausted = used >= limit;
  const bar = createElement("progress", {
    class: isExhausted && "exhausted",
    value: isExhausted ? 1 : used / limit,
    "aria-label": label,
  });
  return [
    createDiv("row", `${formatNumber(used)} of ${formatNumber(limit)}`, isExhausted && createBadge("used up", "error")),
    bar,
  ];
}

/** @param {Account} account @param {string} name The account to change. @param {Api.AccountLimits} limits */
export function openQuotaDialog(account, name, limits) {
  /** @param {number | null} value @param {number} min @param {string} step */
  const createLimitInput = (value, min, step) =>
    createPlainInput({ type: "number", min, step, placeholder: "Unlimited", value });
  const inputs = {
    monthly_characters: createLimitInput(limits.monthly_characters, 0, "1"),
    monthly_audio_seconds: createLimitInput(limits.monthly_audio_seconds, 0, "any"),
    requests_per_minute: createLimitInput(limits.requests_per_minute, 1, "1"),
  };

  async function saveLimits() {
    const entries = Object.entries(inputs).map(([key, input]) => [key, input.value ? input.valueAsNumber : null]);
    await sendRequest("PUT", encodePath`accounts/${name}/quota`, { json: Object.fromEntries(entries) });
    showToast(`Saved the quota of ${name}.`);
    account.invalidateView();
  }

  const content = [
    createField("Characters per month", inputs.monthly_characters, "Text that is sent to be spoken."),
    createField("Audio seconds per month", inputs.monthly_audio_seconds, "Audio that is sent to be transcribed."),
    createField("Calls per minute", inputs.requests_per_minute),
    createHint("An empty field means no limit. A month is a calendar month in UTC."),
  ];
  openDialog(`Quota of ${name}`, content, { label: "Save", run: saveLimits });
}
