// Speech that arrives as JSON lines, and is emitted a line at a time.

globalThis.manifest = {
  egress: ["api.openai.com"],
  modelProvider: { kindId: "lines", displayName: "Lines" },
  settings: [{ key: "apiKey", type: "secret", required: true }],
};

globalThis.modelProvider = {
  async speak({ text }, tools) {
    const { body } = await host.fetch({
      method: "POST",
      url: "https://api.openai.com/v1/audio/translations",
      headers: {
        Authorization: `Bearer ${await host.settings.getSecret("apiKey")}`,
        "Content-Type": "application/json",
      },
      body: JSON.stringify({ input: text }),
      responseEncoding: "lines",
    });
    for await (const line of body) await tools.emit({ audioBase64: JSON.parse(line).delta });
    return {};
  },
};
