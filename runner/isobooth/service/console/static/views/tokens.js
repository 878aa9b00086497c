// The operator's list of access tokens.

import { encodePath, sendRequest } from "../api.js";
import { openDialog, openRemoveDialog } from "../dialog.js";
import { createCode, createDiv, createElement, createHint, createParagraph, setChildren } from "../dom.js";
import { formatDateTime } from "../format.js";
import {
  createAddButton,
  createBadge,
  createButton,
  createField,
  createPageHeader,
  createPlainInput,
  createRowButton,
  createSelect,
  createTable,
} from "../widgets.js";

/** @import { Account } from "../account.js" */

const ACCESS_OPTIONS = [
  { value: "calls", label: "Calls only" },
  { value: "full", label: "Full: calls, providers, aliases and usage" },
  { value: "operator", label: "Operator: plugins and every account" },
];

/** @param {Account} account @param {AbortSignal} signal */
export async function renderTokensView(account, signal) {
  /** @type {[Api.TokenInfo[], Api.AccountInfo[]]} */
  const [tokens, accounts] = await Promise.all([
    sendRequest("GET", "tokens", { signal }),
    sendRequest("GET", "accounts", { signal }),
  ]);
  const addButton = createAddButton("New token", () => openCreateDialog(account, accounts));
  const rows = tokens.map((token) => createTokenRow(account, token));
  return [
    createPageHeader("Tokens", "A token signs in to the console and the API as one account.", addButton),
    createDiv("card", createTable("Tokens", ["Token", "Account", "Access", "Created", "Expires", ""], rows, 5)),
  ];
}

/** @param {Account} account @param {Api.TokenInfo} token */
function createTokenRow(account, { id, label, operator, calls_only, created_at, expires_at, ...token }) {
  const name = label || id;
  const warning = `Programs that use it lose access to ${token.account}. If this tab uses it, you are signed out.`;
  const revokeToken = () =>
    openRemoveDialog(account, { verb: "Revoke", noun: "token", name, route: encodePath`tokens/${id}`, warning });
  const hasExpired = expires_at !== null && Date.parse(expires_at) <= Date.now();
  return [
    createDiv("identifier", label && createElement("bdi", {}, label), createHint(createCode(id))),
    createDiv("identifier", token.account),
    operator ? createBadge("operator", "warning") : createBadge(calls_only ? "calls only" : "full"),
    formatDateTime(created_at),
    hasExpired ? createBadge("expired", "error") : expires_at ? formatDateTime(expires_at) : "Never",
    createRowButton("Revoke", name, revokeToken),
  ];
}

/** @param {Account} account @param {Api.AccountInfo[]} accounts */
function openCreateDialog(account, accounts) {
  const labelInput = createPlainInput({ maxlength: 200 });
  const accountSelect = createSelect(
    accounts.map(({ name }) => ({ value: name })),
    account.name,
  );
  const accessSelect = createSelect(ACCESS_OPTIONS, "calls");
  const expiryInput = createElement("input", { type: "datetime-local" });

  async function createToken() {
    const expiresAt = expiryInput.value ? new Date(expiryInput.value) : null;
    if (expiresAt && expiresAt <= new Date())
      throw new Error("Expires is in the past. Enter a later time, or clear it.");
    const json = {
      account: accountSelect.value,
      label: labelInput.value.trim(),
      operator: accessSelect.value === "operator",
      calls_only: accessSelect.value === "calls",
      expires_at: expiresAt,
    };
    /** @type {Api.NewToken} */
    const { token } = await sendRequest("POST", "tokens", { json });
    account.invalidateView();
    openTokenValueDialog(token);
  }

  const content = [
    createField("Label", labelInput, "What will use it."),
    createField("Account", accountSelect),
    createField("Access", accessSelect),
    createField("Expires", expiryInput, "In your time zone. Leave it empty for a token that never expires."),
  ];
  openDialog("New token", content, { label: "Create token", run: createToken });
}

/** @param {string} token */
function openTokenValueDialog(token) {
  const tokenInput = createPlainInput({ readonly: true, value: token, focus: () => tokenInput.select() });
  const status = createElement("p", { class: "hint", role: "status" });
  async function copyToken() {
    try {
      await navigator.clipboard.writeText(token);
      setChildren(status, "Copied.");
    } catch {
      tokenInput.focus();
      setChildren(
        status,
        "The browser denied access to the clipboard. The token is selected: copy it with the keyboard.",
      );
    }
  }
  const controls = createDiv("controls", createField("Token", tokenInput), createButton({ click: copyToken }, "Copy"));
  openDialog(
    "Token created",
    [createParagraph("Copy it now. It is not stored, and can't be shown again."), controls, status],
    null,
  );
}
