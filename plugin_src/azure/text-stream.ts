// Speech from incremental text, over the WebSocket of Azure's Speech SDK. Each message has HTTP-style headers.

import { type Api, type LiveSocket, preconnect, speakInSessions, type SpeechOutput, splitAtCues } from "isobooth";
import { getHost } from "./locales";
import { OUTPUT_FORMAT, resolveVoice, STYLES } from "./ssml";

const TICKS_PER_SECOND = 10_000_000;
const METADATA_OPTIONS = {
  wordBoundaryEnabled: true,
  punctuationBoundaryEnabled: false,
  sentenceBoundaryEnabled: false,
};

interface AudioMetadata {
  Metadata?: { Type?: string; Data?: { Offset: number; Duration: number; text?: { Text?: string } } }[];
}

export function speakStream(api: Api, request: SpeakStreamRequest): Promise<SpeakResult> {
  const voice = resolveVoice(api, request);
  let currentStyle = "";
  // No `prewarm`: each connection needs its own id.
  const connect = preconnect(async () =>
    api.connectLive({
      url: `wss://${await getHost("tts.speech")}/cognitiveservices/websocket/v2`,
      query: { "X-ConnectionId": createId() },
    }),
  );
  return speakInSessions(request, api.tools, {
    // The protocol has no flush, so Azure may hold back the last text until the session ends.
    idleMilliseconds: 5000,
    splitSentence: (sentence) => splitAtCues(sentence, (cue = "") => (currentStyle = STYLES.get(cue) ?? currentStyle)),
    runSession: async (texts, output, style) =>
      runSession(api, await connect(), { ...voice, style: style || undefined }, texts, output),
  });
}

async function runSession(
  api: Api,
  live: LiveSocket,
  voice: object,
  texts: AsyncIterable<string>,
  output: SpeechOutput,
): Promise<void> {
  const requestId = createId();
  const synthesis = {
    audio: { outputFormat: OUTPUT_FORMAT, metadataOptions: METADATA_OPTIONS },
    language: { autoDetection: false },
    input: { bidirectionalStreamingMode: true, ...voice },
  };
  const sendInput = async () => {
    await live.send(buildMessage(requestId, "speech.config", { context: { system: { name: "isobooth" } } }));
    await live.send(buildMessage(requestId, "synthesis.context", { synthesis }));
    for await (const text of texts) await live.send(buildMessage(requestId, "text.piece", `${text} `));
  };
  live.startSending(sendInput, buildMessage(requestId, "text.end", ""));
  for await (const message of live.readMessages()) {
    const { path, body } = parseMessage(api, message);
    if (path === "turn.end") {
      if (live.isInputFinished) return live.close();
      break;
    }
    if (path === "audio" && typeof body !== "string") await output.emitAudio(body);
    if (path !== "audio.metadata") continue;
    const words = parseWords(api, live.parse<AudioMetadata>(body));
    await output.emitWords(words);
    for (const { text } of words) output.markSpoken(text);
  }
  throw live.createCloseFailure();
}

/** Returns 32 hexadecimal digits. They only correlate messages, so they need not be unpredictable. */
function createId(): string {
  return Uint8Array.from({ length: 16 }, () => Math.random() * 256).toHex();
}

function buildMessage(requestId: string, path: string, body: string | object): string {
  const [type, text] = typeof body === "string" ? ["text/plain", body] : ["application/json", JSON.stringify(body)];
  const headers = [`Path: ${path}`, `X-RequestId: ${requestId}`, `X-Timestamp: ${new Date().toISOString()}`];
  return [...headers, `Content-Type: ${type}`, "", text].join("\r\n");
}

/** A text message's headers end at a blank line. A binary message starts with their 16-bit length. */
function parseMessage(api: Api, message: string | Uint8Array): { path: string; body: string | Uint8Array } {
  const isText = typeof message === "string";
  const bodyIndex = isText ? message.indexOf("\r\n\r\n") + 4 : 2 + ((message[0]! << 8) | message[1]!);
  const headers = isText ? message.slice(0, bodyIndex) : host.utf8.decode(message.slice(2, bodyIndex));
  return { path: api.text(/^Path: *(\S+)/im.exec(headers)?.[1]).toLowerCase(), body: message.slice(bodyIndex) };
}

function parseWords(api: Api, { Metadata }: AudioMetadata): Required<WordTiming>[] {
  return api.list(Metadata).flatMap(({ Type, Data }) => {
    if (Type !== "WordBoundary" || !Data) return [];
    const startSeconds = Data.Offset / TICKS_PER_SECOND;
    const endSeconds = (Data.Offset + Data.Duration) / TICKS_PER_SECOND;
    return { text: api.text(Data.text?.Text), startSeconds, endSeconds };
  });
}
