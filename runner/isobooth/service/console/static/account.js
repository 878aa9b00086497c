// Client-side state of the signed-in account.

import { ApiError, sendRequest } from "./api.js";

/** Dispatches `providers` after the provider list is reloaded, and `invalidate` when the current view is stale. */
export class Account extends EventTarget {
  /** @type {Api.ProviderInfo[]} */
  providers = [];
  /** @type {Api.Kind[]} */
  kinds = [];
  /** @type {Api.AliasInfo[]} */
  aliases = [];
  /**
   * Outlives its view, so that calls and results survive navigation.
   * @type {import("./studio/studio.js").Studio | undefined}
   */
  studio;

  /** @param {Api.IdentityResponse} identity */
  constructor(identity) {
    super();
    this.name = identity.account;
    this.identity = identity;
  }

  async loadConfiguration() {
    [this.kinds, this.aliases] = await Promise.all([sendRequest("GET", "kinds"), sendRequest("GET", "aliases")]);
    await this.loadProviders();
  }

  async loadProviders() {
    this.providers = await sendRequest("GET", "providers");
    this.dispatchEvent(new Event("providers"));
  }

  /** Any call can set or clear a banner. On an `ApiError`, the banners are unchanged until the next refresh. */
  refreshBanners() {
    this.loadProviders().catch((error) => {
      if (!(error instanceof ApiError)) throw error;
    });
  }

  invalidateView() {
    this.dispatchEvent(new Event("invalidate"));
  }

  /** @param {Api.ModelType} type */
  listModels(type) {
    return this.providers.flatMap((provider) => provider.models.filter((model) => model.type === type));
  }

  /** Returns the model ids and alias names that a call accepts. @param {Api.ModelType} type */
  listModelOptions(type) {
    const aliases = this.aliases.filter((alias) => alias.type === type);
    return [
      ...this.listModels(type).map(({ id, problem }) => ({ value: id, label: problem && `${id} (broken)` })),
      ...aliases.map(({ name }) => ({ value: name, label: `${name} (alias)` })),
    ];
  }

  /** Returns the model with `id`, or the first model of the alias with that name. @param {string} id */
  findModel(id) {
    const modelId = this.aliases.find(({ name }) => name === id)?.targets[0]?.model ?? id;
    return this.providers.flatMap(({ models }) => models).find((model) => model.id === modelId);
  }

  /** Returns a sentence that names the aliases with a target in `modelIds`, or "". @param {string[]} modelIds */
  describeDependentAliases(modelIds) {
    const aliases = this.aliases.filter(({ targets }) => targets.some(({ model }) => modelIds.includes(model)));
    return aliases.length ? `Aliases that use it: ${aliases.map(({ name }) => name).join(", ")}.` : "";
  }

  /** @param {string} providerName */
  getProviderKind(providerName) {
    const provider = this.providers.find(({ name }) => name === providerName);
    return this.kinds.find(({ kind }) => kind === provider?.kind);
  }
}
