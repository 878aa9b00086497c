// Lists, installs and removes plugins.

import { encodePath, sendRequest } from "../api.js";
import { openDialog } from "../dialog.js";
import { createCode, createDiv, createElement, createInlineHint, createParagraph, setChildren } from "../dom.js";
import { runAction, showToast } from "../feedback.js";
import { formatCount, formatNumber } from "../format.js";
import { readUpload } from "../upload.js";
import {
  createButton,
  createCard,
  createChoice,
  createDefinitionList,
  createEmptyState,
  createField,
  createFileButton,
  createNotice,
  createPageHeader,
  createRowButton,
  createSelect,
  createTable,
} from "../widgets.js";
import { createBundleDetails } from "./permissions.js";
import { openReviewDialog } from "./review.js";

/** @import { Account } from "../account.js" */

/** @param {Account} account @param {AbortSignal} signal */
export async function renderPluginsView(account, signal) {
  const header = createPageHeader(
    "Plugins",
    "A plugin reaches only the hosts that were approved for it, and none of your files.",
  );
  if (!account.identity.operator) return [header, ...renderKindList(account)];
  /** @type {[Api.PluginInfo[], string[]]} */
  const [plugins, shipped] = await Promise.all([
    sendRequest("GET", "plugins", { signal }),
    sendRequest("GET", "shipped-plugins", { signal }),
  ]);
  const cards = plugins.map((plugin) => createPluginCard(account, plugin));
  const emptyState = createDiv("card", createEmptyState("box", "No plugin is installed", "Review one above to begin."));
  return [
    header,
    createInstallCard(account, shipped, signal),
    cards.length ? createDiv("two-columns", cards) : emptyState,
  ];
}

/** @param {Account} account */
function renderKindList({ kinds }) {
  const description = createParagraph(
    "Ask yours, or sign in with a token from ",
    createCode("isobooth token new --operator"),
    ".",
  );
  const cards = kinds.map(({ kind, label, methods }) => {
    const details = createDefinitionList([
      ["Kind", createCode(kind)],
      ["Methods", methods.join(", ")],
    ]);
    return createCard(label, null, details);
  });
  return [createNotice("warning", "Only the operator installs plugins", description), createDiv("two-columns", cards)];
}

/** @param {Account} account @param {string[]} shipped @param {AbortSignal} signal */
function createInstallCard(account, shipped, signal) {
  const options = shipped.map((value) => ({ value }));
  const pluginSelect = createSelect(options, "");
  const errorContainer = createElement("div");
  const reviewButton = createButton(
    { class: "primary", click: () => reviewPlugin(async () => ({ shipped: pluginSelect.value })) },
    "Review",
  );

  /** @param {() => Promise<object>} readSource */
  function reviewPlugin(readSource) {
    return runAction(reviewButton, errorContainer, async () => {
      openReviewDialog(account, await sendRequest("POST", "plugins/review", { json: await readSource(), signal }));
    });
  }

  /** @param {File[]} files */
  const reviewUpload = (files) => reviewPlugin(async () => ({ files: await readUpload(files) }));
  const fileButton = createFileButton("Upload a file", { accept: ".ts,.js" }, reviewUpload);
  const directoryButton = createFileButton("Upload a folder", { webkitdirectory: true }, reviewUpload);
  const controls = createDiv(
    "controls",
    createField("Shipped plugin", pluginSelect),
    reviewButton,
    createElement("span", { class: "separator" }, "or"),
    fileButton,
    directoryButton,
  );
  return createCard("Install a plugin", createInlineHint("You see what it asks for first"), controls, errorContainer);
}

/** @param {Account} account @param {Api.PluginInfo} plugin */
function createPluginCard(account, plugin) {
  const { kind } = plugin;
  const errorContainer = createElement("div");
  const removeButton = createRowButton("Remove", kind, () =>
    runAction(removeButton, errorContainer, async () =>
      openRemovePluginDialog(account, kind, await fetchDependents(kind)),
    ),
  );
  const pending = plugin.pending && createPendingNotice(account, plugin.pending);
  const details = createBundleDetails(plugin, (secret) => createRevealControl(account, plugin, secret), false);
  return createCard(plugin.display_name, removeButton, errorContainer, pending, details);
}

/** @param {Account} account @param {Api.Review} pending */
function createPendingNotice(account, pending) {
  async function rejectUpgrade() {
    await sendRequest("DELETE", encodePath`plugins/${pending.kind}/pending`);
    showToast(`Rejected the upgrade of ${pending.kind}.`);
    account.invalidateView();
  }
  const errorContainer = createElement("div");
  const rejectButton = createButton({ click: () => runAction(rejectButton, errorContainer, rejectUpgrade) }, "Reject");
  const reviewButton = createButton({ click: () => openReviewDialog(account, pending) }, "Review upgrade");
  return createNotice(
    "warning",
    "An upgrade waits for approval",
    createDiv("row", reviewButton, rejectButton),
    errorContainer,
  );
}

/** @param {Account} account @param {Api.PluginInfo} plugin @param {Api.SecretScope} secret */
function createRevealControl(account, { kind, reveal }, { key, needs_reveal }) {
  const isRevealed = reveal.includes(key);
  if (!isRevealed && !needs_reveal) return null;
  const label = isRevealed ? "Hide" : "Reveal";
  async function updateReveal() {
    const settings = isRevealed ? reveal.filter((other) => other !== key) : [...reveal, key];
    await sendRequest("PUT", encodePath`plugins/${kind}/reveal`, { json: { settings } });
    account.invalidateView();
  }
  const warning = isRevealed
    ? "The plugin gets a placeholder again. If it needs the real value, its calls fail."
    : "The plugin's code can then read this secret in every account, and put it in any request or result.";
  const confirmChange = () =>
    openDialog(`${label} ${key} of ${kind}?`, createParagraph(warning), {
      label,
      danger: !isRevealed,
      run: updateReveal,
    });
  const title = isRevealed ? "The plugin is given its real value" : "The plugin needs its real value";
  return createNotice("warning", title, createDiv("row", createRowButton(label, key, confirmChange)));
}

/** @param {string} kind @returns {Promise<Api.PluginDependent[]>} */
const fetchDependents = (kind) => sendRequest("GET", encodePath`plugins/${kind}/removal`);

/** @param {Account} account @param {string} kind @param {Api.PluginDependent[]} dependents */
function openRemovePluginDialog(account, kind, dependents) {
  const content = createDiv("stack");

  function renderDependents() {
    if (!dependents.length) return setChildren(content, createParagraph("No account has a provider of this plugin."));
    const rows = dependents.map(({ account, providers, keys, models }) => [
      createDiv("identifier", account),
      ...[providers, keys, models].map(formatNumber),
    ]);
    const checkbox = createElement("input", { type: "checkbox", required: true });
    setChildren(
      content,
      createParagraph(`It is used by ${formatCount(dependents.length, "account")}. These are deleted with it:`),
      createTable("Deleted with the plugin", ["Account", "Providers", "Keys", "Models"], rows, 1),
      createChoice(checkbox, "Delete its providers and their keys, in every account"),
    );
  }

  async function removePlugin() {
    const currentDependents = await fetchDependents(kind);
    if (JSON.stringify(currentDependents) !== JSON.stringify(dependents)) {
      dependents = currentDependents;
      renderDependents();
      throw new Error("Its providers changed while this was open. Check the list, then choose Remove plugin again.");
    }
    await sendRequest("DELETE", encodePath`plugins/${kind}`, {
      query: { with_providers: String(dependents.length > 0) },
    });
    showToast(`Removed ${kind}.`);
    account.invalidateView();
  }

  renderDependents();
  openDialog(`Remove ${kind}?`, content, { label: "Remove plugin", danger: true, run: removePlugin });
}
