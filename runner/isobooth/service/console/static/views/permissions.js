// Shows what a bundle may reach and read.

import { createCode, createDiv, createElement, createHint, createParagraph, createStrong } from "../dom.js";
import { formatBytes, formatCount, formatDateTime } from "../format.js";
import { createDefinitionList } from "../widgets.js";

/** @import { Child } from "../dom.js" */

const MAX_EXPANDED_ITEMS = 6;

/**
 * @param {Api.BundleInfo} bundle
 * @param {(secret: Api.SecretScope) => Child} renderReveal Describes the plugin's access to a secret's plaintext.
 * @param {boolean} isExpanded Shows every host, instead of collapsing a long list.
 */
export function createBundleDetails(bundle, renderReveal, isExpanded) {
  const { hosts, secrets, endpoints, token_endpoints, download_domains } = bundle.permissions;

  /** An entry `<key>` denotes the origin in the `url` setting `key`. @param {string[]} entries */
  function createEntryList(entries) {
    return entries.flatMap((entry) => {
      const text = entry.replace(/<([\w-]+)>/, (_, key) => {
        const title = bundle.settings.find((setting) => setting.key === key)?.title;
        return `(the address in ${title ? `the field “${title}”` : key})`;
      });
      return [createElement("code", { class: "host" }, text), " "];
    });
  }

  /** @param {string[]} entries @param {string} noun @param {boolean} open */
  function createCollapsibleList(entries, noun, open) {
    if (entries.length <= MAX_EXPANDED_ITEMS) return entries.length > 0 && createEntryList(entries);
    const summary = createElement("summary", {}, formatCount(entries.length, noun));
    return createElement("details", { open }, summary, createEntryList(entries));
  }

  /** @param {Api.SecretScope} secret */
  function createSecretRow(secret) {
    // A secret's hosts are always a subset of `hosts`.
    const hasAllHosts = secret.hosts.length > MAX_EXPANDED_ITEMS && secret.hosts.length === hosts.length;
    const destination = hasAllHosts ? `all ${hosts.length} hosts` : createEntryList(secret.hosts);
    return createDiv(
      "secret",
      createParagraph(createStrong(secret.key), " goes to ", secret.hosts.length ? destination : "no host"),
      secret.hosts.length > 0 &&
        secret.headers.length > 0 &&
        createHint(`Only in these headers: ${secret.headers.join(", ")}`),
      secret.auth && createHint(`isobooth uses it ${secret.auth.replace(/<([\w-]+)>/, "the address in $1")}`),
      renderReveal(secret),
    );
  }

  // Endpoints that differ only in their host, as with a vendor's regions, are listed once.
  const endpointGroups = Map.groupBy(endpoints, (endpoint) => endpoint.replace(/ (http:\/\/)?[^/]*/, " "));
  const endpointLabels = [...endpointGroups].flatMap(([path, group]) =>
    group.length > MAX_EXPANDED_ITEMS ? [`${path} on ${group.length} hosts`] : group,
  );
  const coveredHosts = new Set(endpoints.map((endpoint) => endpoint.match(/ ((http:\/\/)?[^/]*)/)?.[1]));
  const hasUnscopedHost = secrets.some(
    ({ hosts, endpoints }) => !endpoints && hosts.some((host) => !coveredHosts.has(host)),
  );
  const endpointHint = `${endpoints.length ? "On its other hosts" : "With a secret"}: GET, HEAD and POST to any path`;
  const readableKeys = bundle.settings.filter(({ type }) => type !== "secret").map(({ key }) => key);
  return createDefinitionList([
    ["Kind", createCode(bundle.kind)],
    ["Methods", bundle.methods.join(", ") || "None"],
    ["Secrets", secrets.length ? secrets.map(createSecretRow) : "None"],
    ["Token endpoints", createCollapsibleList(token_endpoints, "endpoint", isExpanded)],
    [
      "Downloads",
      download_domains.length > 0 && [
        ...createEntryList(download_domains),
        createHint("From hosts under these domains, without credentials, and only URLs that the vendor returns"),
      ],
    ],
    [
      "Endpoints",
      (endpoints.length > 0 || hasUnscopedHost) &&
        createDiv(
          "endpoints",
          createCollapsibleList(endpointLabels, "endpoint", isExpanded),
          hasUnscopedHost && createHint(endpointHint),
        ),
    ],
    ["Reads", readableKeys.join(", ") || "No other setting"],
    ["Hosts", createCollapsibleList(hosts, "host", isExpanded) || "None: it has no network"],
    ["Publisher", bundle.publisher ? createPublisherDetails(bundle.publisher) : "None: it is unsigned"],
    ["Source", `${bundle.source}, ${formatBytes(bundle.size)}`],
    ["SHA-256", createElement("code", { class: "hint hash" }, bundle.sha256)],
  ]);
}

/** @param {Api.BundlePublisher} publisher */
function createPublisherDetails({ public_key, name, trusted, signed_at }) {
  return [
    createParagraph(
      createStrong(trusted ? `Trusted as ${name}` : "Not trusted"),
      `, signed ${formatDateTime(signed_at)}`,
    ),
    createElement("code", { class: "hint hash" }, public_key),
  ];
}
