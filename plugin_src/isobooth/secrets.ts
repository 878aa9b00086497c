// Reads from the manifest which secret a request carries. The host enforces the same rules.

type SecretSetting = Extract<Setting, { type: "secret" }>;

/** Returns the placeholder of the secret `key` for a request to `url`, or null if it is unset or not for that host. */
export async function getSecretFor(url: string, key = findDefaultSecretKey()): Promise<string | null> {
  const hosts = listSecrets().find((secret) => secret.key === key)?.hosts;
  return hosts && !(await matchesEntry(url, hosts)) ? null : host.settings.getSecret(key);
}

/** Returns whether the manifest has secrets, and none of them may go to the host of `url`. */
export async function isOutsideSecretHosts(url: string): Promise<boolean> {
  const entries = listSecrets().flatMap((secret) => secret.hosts ?? manifest.egress ?? []);
  return entries.length > 0 && !(await matchesEntry(url, entries));
}

function listSecrets(): SecretSetting[] {
  return (manifest.settings ?? []).filter((setting) => setting.type === "secret");
}

/** Returns `apiKey`, or else the first secret that has no `auth`. */
function findDefaultSecretKey(): string {
  const keys = listSecrets().flatMap(({ key, auth }) => (auth ? [] : key));
  return keys.includes("apiKey") ? "apiKey" : (keys[0] ?? "apiKey");
}

async function matchesEntry(url: string, entries: (EgressEntry | DownloadEntry)[]): Promise<boolean> {
  const hostname = parseHostname(url);
  for (const entry of entries) {
    if (typeof entry === "string") {
      const key = /\{(.+)\}/.exec(entry)?.[1];
      const expanded = key ? entry.replace(`{${key}}`, (await host.settings.get(key)) ?? "") : entry;
      if (expanded.toLowerCase() === hostname) return true;
    } else if ("setting" in entry && parseHostname((await host.settings.get(entry.setting)) ?? "") === hostname) {
      return true;
    }
  }
  return false;
}

function parseHostname(url: string): string | undefined {
  return /^\w+:\/\/(\[[^\]]*\]|[^:/?#]*)/.exec(url)?.[1]?.toLowerCase();
}
