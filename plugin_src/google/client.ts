// Credentials and errors, which all of Google's APIs share.

import { Api, type Vendor } from "isobooth";

export const CLOUD_HOSTS = ["texttospeech", "speech", "us-speech", "eu-speech"].map((name) => `${name}.googleapis.com`);

/** The kind for each `reason` in an error's details whose status implies another. An invalid key is a 400. */
const REASON_KINDS = new Map<string | undefined, FailureKind>([
  ["API_KEY_INVALID", "keyRejected"],
  ["BILLING_DISABLED", "noCredit"],
  ["API_KEY_SERVICE_BLOCKED", "requestRejected"],
  ["IAM_PERMISSION_DENIED", "requestRejected"],
  ["SERVICE_DISABLED", "requestRejected"],
]);

export const GOOGLE: Vendor = {
  name: "Google",
  credentials: (key) => ({ "x-goog-api-key": key }),
  kindOf: ({ subcode }) => REASON_KINDS.get(subcode),
};

/** Returns a client for `CLOUD_HOSTS`. The host authenticates it if there is a service account. */
export async function createCloudApi(tools: ModelProviderTools): Promise<Api> {
  if (await host.settings.getSecret("serviceAccount")) return new Api({ ...GOOGLE, credentials: undefined }, tools);
  if (await host.settings.getSecret("apiKey")) return new Api(GOOGLE, tools);
  throw tools.fail("keyRejected", "neither of the settings apiKey and serviceAccount is set");
}
