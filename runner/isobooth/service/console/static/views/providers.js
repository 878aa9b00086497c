// The account's providers.

import { encodePath } from "../api.js";
import { openRemoveDialog } from "../dialog.js";
import { createDiv, createInlineHint, createLinkButton, createParagraph } from "../dom.js";
import { formatMessage, getOutcomeLabel } from "../errors.js";
import {
  createAddButton,
  createBadge,
  createCard,
  createDefinitionList,
  createEmptyState,
  createNotice,
  createPageHeader,
  createRowButton,
} from "../widgets.js";
import { createModelsSection } from "./models.js";
import { getStoredValue, openAddProviderDialog, openEditProviderDialog } from "./provider_form.js";

/** @import { Account } from "../account.js" */
/** @import { Child } from "../dom.js" */

/** @param {Account} account */
export function renderProvidersView(account) {
  const addButton = createAddButton("Add provider", () => openAddProviderDialog(account));
  const summary = "A provider is a plugin with your settings. Its keys are stored encrypted, and never shown again.";
  if (account.providers.length) {
    return [
      createPageHeader("Providers", summary, addButton),
      ...account.providers.map((provider) => createProviderCard(account, provider)),
    ];
  }
  const pluginsLink = createLinkButton("#plugins", "Go to plugins");
  const emptyState = account.kinds.length
    ? createEmptyState("key", "No providers yet", "Choose a plugin and give it your key.", addButton)
    : createEmptyState(
        "box",
        "No plugin is installed",
        "A provider is made from a plugin, so install one first.",
        pluginsLink,
      );
  return [createPageHeader("Providers", summary), createDiv("card", emptyState)];
}

/** @param {Account} account @param {Api.ProviderInfo} provider */
function createProviderCard(account, provider) {
  const { name, banner, problem } = provider;
  const kind = account.getProviderKind(name);
  /** @type {[string, Child][]} */
  const settings = (kind?.settings ?? []).map(({ key, title }) => {
    const value = provider.secrets_set.includes(key) ? createBadge("Stored", "success") : getStoredValue(provider, key);
    return [title ?? key, value ?? createInlineHint("Not set")];
  });
  if (provider.private_origins.length) settings.push(["Private address", provider.private_origins.join(", ")]);
  function removeProvider() {
    const aliasWarning = account.describeDependentAliases(provider.models.map(({ id }) => id));
    const warning = `Its keys and models are deleted, but its usage records stay. ${aliasWarning}`;
    openRemoveDialog(account, { noun: "provider", name, route: encodePath`providers/${name}`, warning });
  }
  return createCard(
    name,
    [
      banner && createBadge(getOutcomeLabel(banner.kind), "error"),
      createRowButton("Change", name, () => openEditProviderDialog(account, name)),
      createRowButton("Remove", name, removeProvider),
    ],
    problem &&
      createNotice(
        "warning",
        "It can't make calls until you choose Change and correct its settings",
        createParagraph(formatMessage(problem, kind?.settings)),
      ),
    createDiv(
      "two-columns",
      createDefinitionList([["Kind", provider.label], ...settings]),
      createModelsSection(account, provider, kind?.methods ?? []),
    ),
  );
}
