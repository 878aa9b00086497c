// The receipt card, which always describes the call that started last.

import { ApiError, getToken, isAbortError } from "../api.js";
import { createDiv, createElement, createHint, createInlineHint, setChildren } from "../dom.js";
import { createOutcomeBadge, createReceiptDetails } from "../views/receipt.js";
import { createBadge, createCard } from "../widgets.js";

/** @import { Account } from "../account.js" */
/** @import { Child } from "../dom.js" */

/** @param {Account} account */
export function createCallTracker(account) {
  const outcome = createDiv("row");
  const details = createElement("div", {}, createHint("What the next call reads and reaches will show here."));
  let callCount = 0;

  /** @param {Child} header @param {Child} content */
  function showCall(header, content) {
    setChildren(outcome, header);
    setChildren(details, content);
  }

  /** @param {Api.Receipt} receipt */
  function showReceipt(receipt) {
    const label = createInlineHint([receipt.plugin, receipt.method].filter(Boolean).join(" · "));
    showCall([label, createOutcomeBadge(receipt.outcome)], createReceiptDetails(receipt));
  }

  /** @param {string} method @param {unknown} error */
  function showFailure(method, error) {
    if (error instanceof ApiError && error.detail.receipt?.outcome) return showReceipt(error.detail.receipt);
    const isCancelled = isAbortError(error);
    const badge = isCancelled ? createOutcomeBadge("cancelled") : createBadge("failed", "error");
    showCall(
      [createInlineHint(method), badge],
      createHint(isCancelled ? "Usage has its receipt." : "It has no receipt."),
    );
  }

  /**
   * Awaits `call`, shows its receipt and refreshes the banners.
   * @template {{ receipt: Api.Receipt }} Result
   * @param {"voices" | "speak" | "transcribe"} method @param {Promise<Result>} call
   */
  async function trackCall(method, call) {
    // The console lists voices by itself, so that never replaces the receipt of a call that the user made.
    const callIndex = method === "voices" ? 0 : ++callCount;
    if (callIndex)
      showCall([createInlineHint(method), createBadge("in progress")], createHint("Waiting for it to end."));
    try {
      const result = await call;
      if (callIndex === callCount) showReceipt(result.receipt);
      return result;
    } catch (error) {
      if (callIndex === callCount && (callIndex || !isAbortError(error))) showFailure(method, error);
      throw error;
    } finally {
      if (getToken()) account.refreshBanners();
    }
  }

  return { element: createCard("Receipt", outcome, details), trackCall };
}
