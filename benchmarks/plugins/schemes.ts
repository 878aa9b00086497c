// Speech from a server that the host authenticates. A provider sets one secret, which selects the scheme.

globalThis.manifest = {
  egress: [{ setting: "baseUrl" }],
  modelProvider: { kindId: "schemes", displayName: "Authentication schemes" },
  settings: [
    { key: "baseUrl", type: "url", required: true },
    { key: "tokenUrl", type: "url", required: true },
    { key: "keyId", type: "text", default: "AKIDBENCH" },
    { key: "basic", type: "secret", auth: { type: "basic", username: "bench" } },
    { key: "query", type: "secret", auth: { type: "query", name: "api_key" } },
    { key: "oauth", type: "secret", auth: { type: "oauth2", tokenUrl: { setting: "tokenUrl" }, clientId: "bench" } },
    {
      key: "sigv4",
      type: "secret",
      auth: { type: "awsSigV4", service: "speech", region: "us-east-1", accessKeyId: { setting: "keyId" } },
    },
  ],
};

globalThis.modelProvider = {
  async speak({ text }) {
    const { body } = await host.fetch({
      method: "POST",
      url: `${await host.settings.get("baseUrl")}/audio/speech`,
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ input: text, response_format: "wav" }),
      responseEncoding: "handle",
    });
    return { audio: body };
  },
};
