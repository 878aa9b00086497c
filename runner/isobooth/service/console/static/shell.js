// The application shell: navigation, banners and the lifetime of the current view.

import { getManagedAccount } from "./api.js";
import { closeDialogs, dialogEvents } from "./dialog.js";
import { createDiv, createElement, setChildren } from "./dom.js";
import { createErrorNotice } from "./errors.js";
import { toastContainer } from "./feedback.js";
import { renderStudioView } from "./studio/studio.js";
import { renderAccountsView } from "./views/accounts.js";
import { renderAliasesView } from "./views/aliases.js";
import { createBannerRegion } from "./views/banners.js";
import { renderPluginsView } from "./views/plugins.js";
import { renderProvidersView } from "./views/providers.js";
import { renderTokensView } from "./views/tokens.js";
import { renderUsageView } from "./views/usage.js";
import { createBadge, createButton, createIconButton, createLoadingStatus } from "./widgets.js";

/** @import { Account } from "./account.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {{ signOut: () => void, switchAccount: (name: string | null) => void }} Session */
/** @typedef {(account: Account, signal: AbortSignal, session: Session) => Child | Promise<Child>} ViewRenderer */
/** @typedef {{ title: string, hash: string, render: ViewRenderer }} Page */

/** @type {Page} */
const STUDIO_PAGE = { title: "Studio", hash: "#studio", render: renderStudioView };

/** Returns the pages that the token may use. @param {Api.IdentityResponse} identity @returns {Page[]} */
function listPages({ operator, calls_only }) {
  const usagePage = { title: "Usage", hash: "#usage", render: renderUsageView };
  if (calls_only) return [STUDIO_PAGE, usagePage];
  const operatorPages = [
    { title: "Accounts", hash: "#accounts", render: renderAccountsView },
    { title: "Tokens", hash: "#tokens", render: renderTokensView },
  ];
  return [
    STUDIO_PAGE,
    { title: "Providers", hash: "#providers", render: renderProvidersView },
    { title: "Aliases", hash: "#aliases", render: renderAliasesView },
    { title: "Plugins", hash: "#plugins", render: renderPluginsView },
    usagePage,
    ...(operator ? operatorPages : []),
  ];
}

/** @param {Account} account @param {AbortSignal} sessionSignal @param {Session} session */
export function showShell(account, sessionSignal, session) {
  const pages = listPages(account.identity);
  const links = pages.map(({ title, hash }) => createElement("a", { href: hash }, title));
  const main = createElement("main");
  // Aborted on navigation, which cancels the view's requests.
  let viewController = new AbortController();

  async function renderView() {
    viewController.abort();
    const { signal } = (viewController = new AbortController());
    const page = pages.find(({ hash }) => hash === location.hash) ?? STUDIO_PAGE;
    if (page !== STUDIO_PAGE) account.studio?.hide();
    document.title = `${page.title} · isobooth`;
    for (const link of links) link.ariaCurrent = link.hash === page.hash ? "page" : null;
    setChildren(main, createLoadingStatus("Loading…"));
    /** @type {Child} */
    let content;
    try {
      await account.loadConfiguration();
      signal.throwIfAborted();
      content = await page.render(account, signal, session);
    } catch (error) {
      if (!signal.aborted) account.studio?.hide();
      content = [createErrorNotice(error), createElement("div", {}, createButton({ click: renderView }, "Try again"))];
    }
    if (signal.aborted) return;
    setChildren(main, content);
    main.querySelector("h1")?.focus({ preventScroll: true });
  }

  const brand = createDiv("brand", createElement("img", { src: "console/logo.svg", alt: "" }), "isobooth");
  const accountName = createElement("span", { class: "account-name", title: "Account" }, account.name);
  const signOutButton = createButton({ class: "ghost", click: session.signOut }, "Sign out");
  const { operator, calls_only } = account.identity;
  const user = createDiv(
    "user",
    accountName,
    getManagedAccount() &&
      createIconButton("close", `Stop managing ${account.name}`, { click: () => session.switchAccount(null) }),
    (operator || calls_only) && createBadge(calls_only ? "calls only" : "operator"),
    signOutButton,
  );
  const bar = createElement(
    "header",
    { class: "top-bar" },
    brand,
    createElement("nav", { "aria-label": "Views" }, links),
    user,
  );
  setChildren(document.body, bar, createBannerRegion(account, sessionSignal), main, toastContainer);

  const listenerOptions = { signal: sessionSignal };
  account.addEventListener("invalidate", renderView, listenerOptions);
  dialogEvents.addEventListener("stale", renderView, listenerOptions);
  addEventListener("hashchange", closeDialogs, listenerOptions);
  addEventListener("hashchange", renderView, listenerOptions);
  // Calls from other API clients can also set banners.
  document.addEventListener("visibilitychange", () => document.hidden || account.refreshBanners(), listenerOptions);
  sessionSignal.addEventListener("abort", () => {
    viewController.abort();
    account.studio?.hide();
  });
  renderView();
}
