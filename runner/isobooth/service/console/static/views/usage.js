// The account's quota, and usage totals for a range of dates.

import { sendRequest } from "../api.js";
import { createCheckbox, createCode, createDiv, createElement, createHint, saveFile, setChildren } from "../dom.js";
import { reportErrors, runAction } from "../feedback.js";
import { capitalizeText, formatCount, formatDuration, formatNumber } from "../format.js";
import { createIcon } from "../icons.js";
import {
  createButton,
  createCard,
  createChoice,
  createEmptyState,
  createField,
  createPageHeader,
  createSelect,
  createTable,
} from "../widgets.js";
import { createQuotaDetails } from "./quota.js";
import { createRecordsCard, fetchRecords, formatModelId } from "./usage_records.js";

/** @import { Account } from "../account.js" */
/** @import { Query } from "../api.js" */

const DEFAULT_PERIOD_DAYS = 30;

/** @param {Account} account @param {AbortSignal} signal */
export async function renderUsageView(account, signal) {
  const { operator, calls_only } = account.identity;
  /** @type {[Api.QuotaStatus, Api.TokenInfo[]]} */
  const [quota, tokens] = await Promise.all([
    sendRequest("GET", "quota", { signal }),
    operator && !calls_only ? sendRequest("GET", "tokens", { signal }) : [],
  ]);
  const quotaCard = createCard("This month's quota", null, createQuotaDetails(quota));
  if (calls_only) return [createPageHeader("Usage", "What this account has used of its quota."), quotaCard];

  const today = new Date();
  const firstDay = new Date(today.getFullYear(), today.getMonth(), today.getDate() - DEFAULT_PERIOD_DAYS + 1);
  const sinceInput = createElement("input", { type: "date", value: formatLocalDate(firstDay), max: "9998-12-31" });
  const untilInput = createElement("input", { type: "date", max: "9998-12-31" });
  const groupOptions = ["model", "token", ...(operator ? ["account"] : [])].map((value) => ({ value }));
  const groupSelect = createSelect(groupOptions, "model");
  const tokenOptions = tokens.map(({ id, label, account }) => ({ value: id, label: `${label || id} (${account})` }));
  const tokenSelect = createSelect([{ value: "", label: "Any" }, ...tokenOptions], "");
  const allAccountsCheckbox = createCheckbox();
  const filterForm = createElement(
    "form",
    { class: "card", change: loadUsage, submit: (event) => event.preventDefault() },
    createDiv(
      "controls",
      createField("From", sinceInput),
      createField("To", untilInput),
      createField("Group by", groupSelect),
      operator && createField("Token", tokenSelect),
    ),
    operator && createChoice(allAccountsCheckbox, "All accounts"),
  );
  const errorContainer = createElement("div");
  const results = createDiv("stack");
  const exportButton = createButton(
    { click: () => runAction(exportButton, errorContainer, exportCsv) },
    createIcon("download"),
    "Export CSV",
  );
  let loadController = new AbortController();

  /** @returns {Query} */
  function readFilters() {
    if (sinceInput.value && untilInput.value && sinceInput.value > untilInput.value)
      throw new Error("From is after To. Change one of the dates.");
    // "To" is inclusive, and `until` is not.
    return {
      since: getLocalMidnight(sinceInput.value, 0),
      until: getLocalMidnight(untilInput.value, 1),
      token: tokenSelect.value,
      all_accounts: allAccountsCheckbox.checked || tokenSelect.value ? "true" : null,
    };
  }

  async function exportCsv() {
    saveFile(
      await sendRequest("GET", "usage.csv", { query: readFilters(), responseType: "blob", signal }),
      "usage.csv",
    );
  }

  function loadUsage() {
    loadController.abort();
    loadController = new AbortController();
    const loadSignal = AbortSignal.any([signal, loadController.signal]);
    return reportErrors(results, async () => {
      setChildren(results, createHint("Loading…"));
      const [filters, groupBy] = [readFilters(), groupSelect.value];
      /** @type {[Api.UsageTotal[], Api.UsageRecord[]]} */
      const [totals, records] = await Promise.all([
        sendRequest("GET", "usage/totals", { query: { ...filters, group_by: groupBy }, signal: loadSignal }),
        fetchRecords(filters, loadSignal),
      ]);
      if (!records.length) {
        const description =
          "Each call from the studio or the API leaves a record here. None matches the filters above.";
        return setChildren(results, createDiv("card", createEmptyState("receipt", "No calls yet", description)));
      }
      const table = createTotalsTable(totals, groupBy, tokens, Boolean(filters.all_accounts));
      setChildren(
        results,
        createTiles(totals),
        table && createCard(`By ${groupBy}`, null, table),
        createRecordsCard(records, filters, loadSignal),
      );
    });
  }

  await loadUsage();
  const hasLimits = Object.values(quota.limits).some((limit) => limit !== null);
  const summary = "Totals for a range of dates, and each call's receipt. No text or audio is stored.";
  const header = createPageHeader("Usage", summary, [exportButton, createButton({ click: loadUsage }, "Refresh")]);
  return [header, errorContainer, hasLimits && quotaCard, filterForm, results];
}

/** Formats `date` as the value of a date input. @param {Date} date */
const formatLocalDate = (date) =>
  new Date(date.getTime() - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 10);

/** @param {string} dateValue The value of a date input. @param {number} dayOffset */
function getLocalMidnight(dateValue, dayOffset) {
  const date = new Date(`${dateValue}T00:00`);
  date.setDate(date.getDate() + dayOffset);
  return date.toJSON();
}

/** @param {Api.UsageTotal} total */
const isVoiceListing = (total) => total.method === "voices";

/** @param {Api.UsageTotal[]} totals */
function createTiles(totals) {
  /**
   * @param {"calls" | "failures" | "cancelled" | "cache_hits" | "characters" | "billed_seconds"} name
   * @param {Api.UsageTotal[]} rows
   */
  const sumColumn = (name, rows = totals.filter((total) => !isVoiceListing(total))) =>
    rows.reduce((sum, row) => sum + row[name], 0);
  /** @param {string} name @param {number} value @param {string} [note] */
  const createTile = (name, value, note) =>
    createDiv(
      "card",
      createElement("dt", {}, name),
      createElement("dd", {}, formatNumber(value)),
      note && createElement("dd", { class: "hint" }, note),
    );
  const cacheHitCount = sumColumn("cache_hits");
  return createElement(
    "dl",
    { class: "tiles" },
    createTile(
      "Calls",
      sumColumn("calls"),
      `and ${formatCount(sumColumn("calls", totals.filter(isVoiceListing)), "voice listing")}`,
    ),
    createTile("Failures", sumColumn("failures"), `and ${formatNumber(sumColumn("cancelled"))} cancelled`),
    createTile(
      "Characters",
      sumColumn("characters"),
      cacheHitCount ? `without ${formatCount(cacheHitCount, "cache hit")}` : "",
    ),
    createTile("Seconds billed", sumColumn("billed_seconds")),
  );
}

/**
 * @param {Api.UsageTotal[]} totals
 * @param {string} groupBy
 * @param {Api.TokenInfo[]} tokens
 * @param {boolean} hasAllAccounts
 */
function createTotalsTable(totals, groupBy, tokens, hasAllAccounts) {
  /** @param {Api.UsageTotal} total */
  function formatGroup(total) {
    if (groupBy === "account") return total.account;
    if (groupBy === "model") return createCode(formatModelId(total));
    return tokens.find(({ id }) => id === total.token_id)?.label || createCode(total.token_id ?? "No token");
  }
  const rows = totals.map((total) => [
    createDiv("identifier", formatGroup(total), hasAllAccounts && groupBy !== "account" && createHint(total.account)),
    total.method,
    ...[total.calls, total.failures, total.cancelled, total.characters].map((value) =>
      value ? formatNumber(value) : "–",
    ),
    ...[total.audio_seconds, total.billed_seconds].map((value) => (value ? formatDuration(value) : "–")),
  ]);
  const headings = [
    capitalizeText(groupBy),
    "Method",
    "Calls",
    "Failures",
    "Cancelled",
    "Characters",
    "Audio",
    "Billed",
  ];
  return rows.length > 0 && createTable("Totals", headings, rows, 2);
}
