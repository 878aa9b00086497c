// The reference plugin: the base contract and nothing more. It keeps a teaching plugin's shortcuts (fixed models,
// failures classified by status, no duration). For a real account, use the `openai` plugin.

const AUDIO_API = "https://api.openai.com/v1/audio";
const BOUNDARY = "agentparley-openai-voice-boundary";
const VOICE_NAMES = ["Alloy", "Echo", "Fable", "Onyx", "Nova", "Shimmer"];
/** A word in brackets that is not the text of a markdown link. */
const LEFTOVER_CUE = /\[[a-z]+\](?!\()/gi;
/** The vendor selects its decoder by the filename. */
const EXTENSIONS: Record<TranscribeRequest["mediaType"], string> = {
  "audio/wav": "wav",
  "audio/mpeg": "mp3",
  "audio/mp4": "m4a",
  "audio/ogg": "ogg",
  "audio/webm": "webm",
  "audio/flac": "flac",
};

globalThis.manifest = {
  egress: ["api.openai.com"],
  modelProvider: { kindId: "openai-voice", displayName: "OpenAI Voice" },
  settings: [
    {
      key: "apiKey",
      type: "secret",
      required: true,
      title: "API key",
      description: "An OpenAI API key with access to /v1/audio/speech.",
    },
  ],
};

globalThis.modelProvider = {
  voices({ search = "" }) {
    const searchTerm = search.trim().toLowerCase();
    const allVoices = VOICE_NAMES.map((name) => ({ id: name.toLowerCase(), name }));
    return { voices: allVoices.filter(({ id }) => id.includes(searchTerm)), nextCursor: null };
  },

  async speak({ text, voiceId }, tools) {
    const payload = { model: "tts-1", voice: voiceId, input: text.replace(LEFTOVER_CUE, ""), response_format: "pcm" };
    const response = await postRequest("speech", "application/json", {
      body: JSON.stringify(payload),
      responseEncoding: "base64",
    });
    // OpenAI's "pcm" is already the format that the host expects.
    return response.status === 200 ? { audioBase64: response.body } : createFailure(response.status, tools);
  },

  async transcribe({ audioBase64, mediaType }, tools) {
    const head = [
      `--${BOUNDARY}`,
      'Content-Disposition: form-data; name="model"',
      "",
      "whisper-1",
      `--${BOUNDARY}`,
      `Content-Disposition: form-data; name="file"; filename="audio.${EXTENSIONS[mediaType]}"`,
      `Content-Type: ${mediaType}`,
      "",
      "",
    ].join("\r\n");
    const body = concatenateBytes([
      encodeAscii(head),
      Uint8Array.fromBase64(audioBase64),
      encodeAscii(`\r\n--${BOUNDARY}--\r\n`),
    ]);
    const response = await postRequest("transcriptions", `multipart/form-data; boundary=${BOUNDARY}`, {
      body: body.toBase64(),
      bodyEncoding: "base64",
    });
    if (response.status !== 200) return createFailure(response.status, tools);
    const { text } = JSON.parse(response.body) as { text?: unknown };
    return { text: typeof text === "string" ? text : "" };
  },
};

function encodeAscii(text: string): Uint8Array {
  return Uint8Array.from(text, (character) => character.charCodeAt(0));
}

function concatenateBytes(arrays: Uint8Array[]): Uint8Array {
  const bytes = new Uint8Array(arrays.reduce((total, { length }) => total + length, 0));
  let offset = 0;
  for (const array of arrays) {
    bytes.set(array, offset);
    offset += array.length;
  }
  return bytes;
}

async function postRequest(path: string, contentType: string, content: Omit<FetchRequest<"utf8" | "base64">, "url">) {
  const key = await host.settings.getSecret("apiKey");
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": contentType };
  return host.fetch({ method: "POST", url: `${AUDIO_API}/${path}`, headers, ...content });
}

function createFailure(status: number, tools: ModelProviderTools): ModelProviderFailure {
  switch (status) {
    case 401:
    case 403:
      return tools.fail("keyRejected", "OpenAI rejected the API key");
    case 402:
      return tools.fail("noCredit", "OpenAI account is out of credit");
    case 429:
      return tools.fail("rateLimited", "OpenAI rate limit exceeded");
    default:
      return tools.fail(status < 500 ? "requestRejected" : "unavailable", `OpenAI returned ${status}`);
  }
}
