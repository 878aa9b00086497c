// A banner for each provider with a rejected key or no credit.

import { createDiv, createElement, createParagraph, createStrong, setChildren } from "../dom.js";
import { createIcon } from "../icons.js";
import { createButton } from "../widgets.js";
import { openEditProviderDialog } from "./provider_form.js";

/** @import { Account } from "../account.js" */

/** @param {Account} account @param {AbortSignal} signal */
export function createBannerRegion(account, signal) {
  const region = createDiv("banners");
  let renderedState = "";
  account.addEventListener(
    "providers",
    () => {
      const providers = account.providers.filter((provider) => provider.banner);
      // Render only on a change, so that a screen reader does not repeat the alert after every call.
      const state = JSON.stringify(providers.map(({ name, banner }) => [name, banner?.kind]));
      if (state === renderedState) return;
      renderedState = state;
      setChildren(region, providers.map(createBanner));
    },
    { signal },
  );

  /** @param {Api.ProviderInfo} provider */
  function createBanner({ name, banner }) {
    const text = createParagraph(createStrong(`${name}: `), banner?.message);
    const editButton =
      !account.identity.calls_only &&
      createButton({ click: () => openEditProviderDialog(account, name) }, "Change key");
    return createElement("div", { class: "banner", role: "alert" }, createIcon("alert"), text, editButton);
  }

  return region;
}
