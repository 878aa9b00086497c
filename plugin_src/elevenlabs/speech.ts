// Speech synthesis, of a whole text over HTTP and of incremental text over a WebSocket.

import {
  type Api,
  type CuedText,
  getLanguageCode,
  NO_SPEECH,
  passages,
  preconnect,
  readProblem,
  speakInSessions,
  type SpeechOutput,
  spokenText,
} from "isobooth";
import { type Alignment, buildWordTimings, type ChunkAlignment, WordStream } from "./words";

const DEFAULT_MODEL = "eleven_multilingual_v2";
/** The lowest text length limit of any model, audio tags included. */
const MAX_REQUEST_LENGTH = 5000;
/** These take audio tags, have no speed setting, and use the dialogue socket. Older ones speak a tag as text. */
const TAG_MODELS = /^eleven_v[34]/;
/** The audio tag for each cue. An unlisted cue uses its own name. */
const TAGS = new Map(
  Object.entries({
    chuckling: "chuckles",
    coughing: "coughs",
    gasping: "gasps",
    giggling: "giggles",
    laughing: "laughs",
    shouting: "shouts",
    sighing: "sighs",
    thinking: "thoughtful",
    whispering: "whispers",
    yawning: "yawns",
  }),
);

interface SpeechLine {
  audio_base64?: string | null;
  alignment?: Alignment | null;
  detail?: unknown;
  error?: unknown;
}

interface SpeechEvent {
  audio?: string | null;
  alignment?: ChunkAlignment | null;
  isFinal?: boolean | null;
  is_final?: boolean | null;
  error?: string;
  message?: string;
}

/** The path and messages of one of the two sockets. */
interface SocketSchema {
  path: string;
  firstMessage: object;
  buildTextMessage(text: string): object;
  endMessage: object;
}

export async function speak(api: Api, request: SpeakRequest): Promise<SpeakResult> {
  if (!spokenText(request)) return NO_SPEECH;
  const { voiceId, model_id, language_code, voice_settings } = resolveOptions(api, request);
  const { text, tags } = prepareText(request, model_id);
  const lines = api.jsonLines<SpeechLine>({
    url: `https://api.elevenlabs.io/v1/text-to-speech/${voiceId}/stream/with-timestamps`,
    query: { output_format: "pcm_24000" },
    json: { text, model_id, language_code, voice_settings },
  });
  const alignments: Alignment[] = [];
  let hasAudio = false;
  for await (const line of lines) {
    if (line.detail ?? line.error) throw api.streamFailure(readProblem(500, JSON.stringify(line)));
    if (line.alignment) alignments.push(line.alignment);
    if (!line.audio_base64) continue;
    await api.tools.emit({ audioBase64: api.text(line.audio_base64) });
    hasAudio = true;
  }
  if (!hasAudio) throw api.unreadable();
  return { words: buildWordTimings(alignments, text, tags) };
}

export function speakStream(api: Api, request: SpeakStreamRequest): Promise<SpeakResult> {
  const { voiceId, model_id, language_code, voice_settings } = resolveOptions(api, request);
  const schema: SocketSchema = TAG_MODELS.test(model_id)
    ? {
        path: "text-to-dialogue",
        firstMessage: { voices: [voiceId] },
        buildTextMessage: (text) => ({ inputs: [{ text, voice_id: voiceId }], flush: true }),
        endMessage: { close_socket: true },
      }
    : {
        path: `text-to-speech/${voiceId}`,
        firstMessage: { text: " ", voice_settings },
        buildTextMessage: (text) => ({ text, flush: true }),
        endMessage: { text: "" },
      };
  const allTags = new Set<string>();
  const connect = preconnect(() =>
    api.connectLive({
      url: `wss://api.elevenlabs.io/v1/${schema.path}/stream-input`,
      query: { model_id, language_code, output_format: "pcm_24000", sync_alignment: true },
      // ElevenLabs bills characters, not the time that a socket is open.
      prewarm: true,
    }),
  );

  async function runSession(texts: AsyncIterable<string>, output: SpeechOutput): Promise<void> {
    const live = await connect();
    live.startSending(async () => {
      await live.send(schema.firstMessage);
      for await (const text of texts) await live.send(schema.buildTextMessage(`${text} `));
    }, schema.endMessage);
    const words = new WordStream(allTags);
    for await (const message of live.readMessages()) {
      const event = live.parse<SpeechEvent>(message);
      if (event.error) throw api.streamFailure(normalizeError(api.text(event.error), event.message));
      const isFinal = event.isFinal ?? event.is_final;
      if (isFinal && !live.isInputFinished) break;
      if (event.alignment) words.addAlignment(event.alignment, output.seconds);
      await output.emitWords(words.takeWords(Boolean(isFinal)));
      await output.emitAudio(api.text(event.audio ?? ""));
      if (event.audio) output.markSpoken(event.alignment?.chars?.join(""));
      if (isFinal) return live.close();
    }
    throw live.createCloseFailure();
  }

  return speakInSessions(request, api.tools, {
    // ElevenLabs closes a socket after 20 s without text.
    idleMilliseconds: 15_000,
    splitSentence(sentence) {
      if (!spokenText(sentence)) return [];
      const { text, tags } = prepareText(sentence, model_id);
      for (const tag of tags) allTags.add(tag);
      return [{ text }];
    },
    runSession,
  });
}

function resolveOptions(api: Api, request: Omit<SpeakStreamRequest, "text">) {
  const { model = DEFAULT_MODEL } = request;
  const voiceId = api.validatePathSegment("voiceId", request.voiceId);
  const speed = api.selectOption("speed", request.speed, !TAG_MODELS.test(model));
  return {
    voiceId,
    model_id: model,
    language_code: model === "eleven_multilingual_v2" ? undefined : getLanguageCode(request.language),
    voice_settings: speed ? { speed } : undefined,
  };
}

/** The socket accepts the handshake, and then reports in a message what HTTP reports with a status. */
function normalizeError(code: string, message = "") {
  const statuses: [RegExp, number][] = [
    [/api_key|authentication|unusual_activity/, 401],
    [/payment|insufficient_(credits|funds)/, 402],
    [/rate_limit|concurrent/, 429],
    [/invalid|unsupported|not_found|does_not_exist/, 400],
  ];
  return { status: statuses.find(([pattern]) => pattern.test(code))?.[1] ?? 500, code, type: "", message };
}

/** Returns the text with each cue as an audio tag if `model` takes them, up to `MAX_REQUEST_LENGTH`. */
function prepareText(request: CuedText, model: string): { text: string; tags: string[] } {
  if (!TAG_MODELS.test(model)) return { text: spokenText(request), tags: [] };
  const tags: string[] = [];
  let remainingLength = MAX_REQUEST_LENGTH - request.text.length;
  let text = "";
  for (const { cue, text: words } of passages(request)) {
    const tag = cue && `[${TAGS.get(cue) ?? cue}]`;
    // A tag has a space on each side.
    if (tag && (remainingLength -= tag.length + 2) >= 0) {
      tags.push(tag);
      text = `${text.trimEnd()} ${tag} ${words.trimStart()}`;
    } else text += words;
  }
  return { text: text.trim(), tags };
}
