// Recent calls with their stored receipts.

import { sendRequest } from "../api.js";
import { createCode, createDiv, createElement, createInlineHint } from "../dom.js";
import { runAction } from "../feedback.js";
import { formatCount, formatDateTime, formatDuration } from "../format.js";
import { createBadge, createButton, createCard } from "../widgets.js";
import { createOutcomeBadge, createReceiptDetails } from "./receipt.js";

/** @import { Query } from "../api.js" */

const PAGE_SIZE = 25;

/** @param {Query} filters @param {AbortSignal} signal @returns {Promise<Api.UsageRecord[]>} */
export const fetchRecords = (filters, signal) =>
  sendRequest("GET", "usage", { query: { ...filters, limit: String(PAGE_SIZE) }, signal });

/** @param {Api.UsageTotal | Api.UsageRecord} usage */
export const formatModelId = ({ provider, model }) => [provider, model].filter(Boolean).join("/");

/** @param {Api.UsageRecord[]} firstPage @param {Query} filters @param {AbortSignal} signal */
export function createRecordsCard(firstPage, filters, signal) {
  const list = createDiv("records");
  const errorContainer = createElement("div");
  const moreButton = createButton(
    { click: () => runAction(moreButton, errorContainer, loadOlderRecords) },
    "Older calls",
  );
  /** @type {number | null} */
  let oldestId = null;

  /** @param {Api.UsageRecord[]} records */
  function appendRecords(records) {
    const rows = records.map(createRecordRow);
    list.append(...rows);
    oldestId = records.at(-1)?.id ?? oldestId;
    moreButton.hidden = records.length < PAGE_SIZE;
    return rows;
  }

  async function loadOlderRecords() {
    const [row] = appendRecords(await fetchRecords({ ...filters, before: String(oldestId) }, signal));
    row?.querySelector("summary")?.focus();
  }

  appendRecords(firstPage);
  return createCard("Recent calls", createInlineHint("Open one for its receipt"), list, errorContainer, moreButton);
}

/** @param {Api.UsageRecord} record */
function createRecordRow(record) {
  const amounts = [
    record.characters > 0 && formatCount(record.characters, "character"),
    record.audio_seconds > 0 && `${formatDuration(record.audio_seconds)} of audio`,
    record.billed_seconds > 0 && `${formatDuration(record.billed_seconds)} billed`,
  ];
  const summary = createElement(
    "summary",
    {},
    createElement("time", { class: "hint", datetime: record.started_at }, formatDateTime(record.started_at)),
    createElement("span", { class: "call-label" }, `${record.method} `, createCode(formatModelId(record))),
    createInlineHint(amounts.filter(Boolean).join(" · ")),
    record.cache_hit && createBadge("cache hit"),
    createOutcomeBadge(record.outcome),
  );
  return createElement(
    "details",
    {},
    summary,
    createReceiptDetails(record.receipt, [
      ["Account", record.account],
      ["Alias", record.alias && `${record.alias}, attempt ${record.attempt}`],
      ["Token", record.token_id && createCode(record.token_id)],
      ["Request id", record.request_id && createCode(record.request_id)],
    ]),
  );
}
