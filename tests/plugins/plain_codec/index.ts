// The upload of `openai-voice`, written as a third party would without the engine's base64: interpreted loops over
// arrays of numbers. The tests and the benchmark check that such a plugin fits the default limits.

const ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const BOUNDARY = "agentparley-openai-voice-boundary";

function decodeBase64(text: string): number[] {
  const bytes: number[] = [];
  let bits = 0;
  let bitCount = 0;
  for (let index = 0; index < text.length && text[index] !== "="; index++) {
    bits = ((bits << 6) | ALPHABET.indexOf(text[index]!)) & 0xffff;
    bitCount += 6;
    if (bitCount >= 8) {
      bitCount -= 8;
      bytes.push((bits >> bitCount) & 255);
    }
  }
  return bytes;
}

function encodeBase64(bytes: number[]): string {
  let text = "";
  for (let index = 0; index < bytes.length; index += 3) {
    const bits = (bytes[index]! << 16) | ((bytes[index + 1] ?? 0) << 8) | (bytes[index + 2] ?? 0);
    text +=
      ALPHABET[bits >> 18]! +
      ALPHABET[(bits >> 12) & 63]! +
      (index + 1 < bytes.length ? ALPHABET[(bits >> 6) & 63]! : "=") +
      (index + 2 < bytes.length ? ALPHABET[bits & 63]! : "=");
  }
  return text;
}

function encodeAscii(text: string): number[] {
  return [...text].map((character) => character.charCodeAt(0));
}

globalThis.manifest = {
  egress: ["api.openai.com"],
  modelProvider: { kindId: "plain-codec", displayName: "Plain codec" },
  settings: [{ key: "apiKey", type: "secret", required: true }],
};

globalThis.modelProvider = {
  async transcribe({ audioBase64 }, tools) {
    const head = encodeAscii(
      `--${BOUNDARY}\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n--${BOUNDARY}\r\n` +
        'Content-Disposition: form-data; name="file"; filename="audio.wav"\r\nContent-Type: audio/wav\r\n\r\n',
    );
    const response = await host.fetch({
      method: "POST",
      url: "https://api.openai.com/v1/audio/transcriptions",
      headers: {
        Authorization: `Bearer ${await host.settings.getSecret("apiKey")}`,
        "Content-Type": `multipart/form-data; boundary=${BOUNDARY}`,
      },
      body: encodeBase64([...head, ...decodeBase64(audioBase64), ...encodeAscii(`\r\n--${BOUNDARY}--\r\n`)]),
      bodyEncoding: "base64",
    });
    if (response.status !== 200) return tools.fail("unavailable", `OpenAI returned ${response.status}`);
    return { text: (JSON.parse(response.body) as { text: string }).text };
  },
};
