// Shows what installing a bundle would change, and installs it on approval.

import { encodePath, sendRequest } from "../api.js";
import { openDialog } from "../dialog.js";
import { createCheckbox, createCode, createElement, createParagraph, createStrong } from "../dom.js";
import { formatMessage } from "../errors.js";
import { showToast } from "../feedback.js";
import { formatCount } from "../format.js";
import { createBulletList, createChoice, createNotice } from "../widgets.js";
import { createBundleDetails } from "./permissions.js";

/** @import { Account } from "../account.js" */

const LABEL_BY_KEY_CHOICE = {
  clear: "Clear them. Their owners enter them again.",
  keep: "Keep them. I trust this bundle with them.",
};

/** @param {Account} account @param {Api.Review} review */
export function openReviewDialog(account, review) {
  const { kind, sha256, review_id, unapproved_endpoints } = review;
  const isUnchanged = review.installed_sha256 === sha256;
  const keyChoices = review.takeover && review.providers > 0 ? review.key_choices : [];
  const radios = keyChoices.toSorted().map((value) => ({
    value,
    input: createElement("input", { type: "radio", name: "keys", required: true }),
  }));
  /** @param {string} title @param {string[]} messages */
  const createMessageNotice = (title, messages) =>
    messages.length > 0 &&
    createNotice(
      "warning",
      title,
      createBulletList(messages.map((message) => formatMessage(message, review.settings))),
    );
  const content = [
    createParagraph("It calls itself ", createStrong(createElement("bdi", {}, review.display_name)), "."),
    isUnchanged && createParagraph("This very bundle is already installed."),
    createBreakageNotice(review),
    createMessageNotice("It asks for more than the installed version", review.widenings),
    createMessageNotice("Before you approve", review.warnings),
    unapproved_endpoints.length > 0 && createEndpointNotice(unapproved_endpoints),
    radios.length > 0 &&
      createElement(
        "fieldset",
        {},
        createElement("legend", {}, `The keys of this kind's ${formatCount(review.providers, "provider")}`),
        radios.map(({ value, input }) => createChoice(input, LABEL_BY_KEY_CHOICE[value])),
      ),
    createBundleDetails(review, createRevealNotice, true),
  ];

  async function installBundle() {
    /** @type {Api.Installation} */
    const { status } = await sendRequest("POST", "plugins", {
      json: { sha256, review_id, allow_endpoints: unapproved_endpoints },
    });
    if (status === "pending") {
      const keys = radios.find(({ input }) => input.checked)?.value;
      await sendRequest("POST", encodePath`plugins/${kind}/approve`, { json: { sha256, review_id, keys } });
    }
    showToast(`Installed ${kind}.`);
    account.invalidateView();
  }

  const upgradeLabel = review.needs_approval ? "Approve and upgrade" : "Upgrade";
  const label = review.installed_sha256 ? upgradeLabel : "Approve and install";
  const danger = review.takeover || review.broken_providers + review.broken_models > 0;
  openDialog(`Review ${kind}`, content, isUnchanged ? null : { label, danger, run: installBundle });
}

/** @param {Api.Review} review */
function createBreakageNotice({ broken_providers, broken_models }) {
  const counts = [
    broken_providers > 0 && formatCount(broken_providers, "provider"),
    broken_models > 0 && formatCount(broken_models, "model"),
  ].filter(Boolean);
  const description = createParagraph("Their calls fail until their owners change them under Providers.");
  return counts.length > 0 && createNotice("warning", `It breaks ${counts.join(" and ")}`, description);
}

/** @param {string[]} endpoints */
function createEndpointNotice(endpoints) {
  const checkbox = createCheckbox();
  checkbox.required = true;
  return createNotice(
    "warning",
    "It uses the key beyond the vendor's voice endpoints",
    createBulletList(endpoints.map((endpoint) => createCode(endpoint))),
    createChoice(checkbox, "Allow these endpoints"),
  );
}

/** @param {Api.SecretScope} secret */
function createRevealNotice({ needs_reveal }) {
  const description = createParagraph("Its calls fail until you choose Reveal on its card, after installing it.");
  return needs_reveal && createNotice("warning", "The plugin needs its real value", description);
}
