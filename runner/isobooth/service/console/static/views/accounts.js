// The operator's list of accounts, with their quotas.

import { encodePath, getManagedAccount, sendRequest } from "../api.js";
import { openDialog, openRemoveDialog } from "../dialog.js";
import { createDiv, createElement, createHint, setChildren } from "../dom.js";
import { reportErrors, showToast } from "../feedback.js";
import { formatCount } from "../format.js";
import {
  createAddButton,
  createBadge,
  createCard,
  createField,
  createPageHeader,
  createPlainInput,
  createRowButton,
} from "../widgets.js";
import { createQuotaDetails, openQuotaDialog } from "./quota.js";

/** @import { Account } from "../account.js" */
/** @import { Session } from "../shell.js" */

// Each card requests its own quota.
const MAX_CARDS = 12;

/** @param {Account} account @param {AbortSignal} signal @param {Session} session */
export async function renderAccountsView(account, signal, session) {
  /** @type {Api.AccountInfo[]} */
  const accounts = await sendRequest("GET", "accounts", { signal });
  const searchInput = createPlainInput({
    type: "search",
    placeholder: "Search accounts",
    "aria-label": "Search accounts",
    input: renderCards,
  });
  const cardList = createDiv("two-columns");
  const footer = createElement("div");
  /** @type {Map<string, HTMLElement>} */
  const cardByName = new Map();

  /** @param {Api.AccountInfo} info */
  function getCard(info) {
    const card = cardByName.get(info.name) ?? createAccountCard(account, info, signal, session);
    cardByName.set(info.name, card);
    return card;
  }

  function renderCards() {
    const matches = accounts.filter(({ name }) => name.toLowerCase().includes(searchInput.value.trim().toLowerCase()));
    setChildren(cardList, matches.slice(0, MAX_CARDS).map(getCard));
    const hiddenCount = matches.length - MAX_CARDS;
    setChildren(
      footer,
      hiddenCount > 0 && createHint(`Search to find ${formatCount(hiddenCount, "more account")}.`),
      !matches.length && createHint("No account matches."),
    );
  }

  renderCards();
  const summary = "Each account has its own providers, keys, aliases, tokens and usage.";
  const header = createPageHeader(
    "Accounts",
    summary,
    createAddButton("Add account", () => openAddDialog(account)),
  );
  return [header, accounts.length > MAX_CARDS && searchInput, cardList, footer];
}

/** @param {Account} account @param {Api.AccountInfo} info @param {AbortSignal} signal @param {Session} session */
function createAccountCard(account, { name, limits }, signal, session) {
  const quotaContainer = createElement("div");
  reportErrors(quotaContainer, async () => {
    setChildren(quotaContainer, createHint("Loading…"));
    setChildren(
      quotaContainer,
      createQuotaDetails(await sendRequest("GET", encodePath`accounts/${name}/quota`, { signal })),
    );
  });
  const warning = "Its providers, keys, aliases, tokens and usage records are deleted.";
  const removeAccount = () =>
    openRemoveDialog(account, { noun: "account", name, route: encodePath`accounts/${name}`, warning });
  const isCurrent = name === account.name;
  const actions = [
    isCurrent
      ? createBadge(getManagedAccount() ? "managing" : "signed in")
      : createRowButton("Manage", name, () => session.switchAccount(name)),
    createRowButton("Quota", `of ${name}`, () => openQuotaDialog(account, name, limits)),
    !isCurrent && createRowButton("Remove", name, removeAccount),
  ];
  return createCard(name, actions, quotaContainer);
}

/** @param {Account} account */
function openAddDialog(account) {
  const nameInput = createPlainInput({ required: true, maxlength: 64 });
  async function addAccount() {
    const name = nameInput.value.trim();
    await sendRequest("POST", "accounts", { json: { name } });
    showToast(`Added ${name}. Choose Manage to add its providers.`);
    account.invalidateView();
  }
  openDialog("Add account", createField("Name", nameInput, "Letters, digits, dots, underscores and hyphens."), {
    label: "Add account",
    run: addAccount,
  });
}
