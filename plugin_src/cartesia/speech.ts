// Speech synthesis, of a whole text as server-sent events and of incremental text over a WebSocket.

import {
  type Api,
  type CuedText,
  getLanguageCode,
  lettersOf,
  NO_SPEECH,
  passages,
  pauseMilliseconds,
  preconnect,
  readProblem,
  speakInSessions,
  splitAtCues,
  spokenText,
} from "isobooth";

const DEFAULT_MODEL = "sonic-3.5";
/** These ignore `generation_config`, and have no emotion tag. */
const LEGACY_MODELS = /^sonic(-(2|turbo|english|multilingual)\b|$)/;
/** The emotion of each cue that has one. */
const EMOTIONS = new Map([
  ..."angry calm confused curious excited happy neutral sad sarcastic surprised"
    .split(" ")
    .map((cue) => [cue, cue] as const),
  ...Object.entries({ nervous: "anxious", serious: "determined", thinking: "contemplative" }),
]);
const TAG_START = /<(?=[\s/]*(?:break|emotion|speed|spell|volume)\b)/gi;
/** A tag of this plugin, which Cartesia may report as part of a word. */
const INSERTED_TAG = /<(?:break|emotion)\b[^>]*>/g;

type SpeechOptions = Omit<SpeakRequest, "text" | "cues">;

interface SpeechEvent {
  type?: string;
  data?: string;
  word_timestamps?: { words?: string[]; start?: number[]; end?: number[] } | null;
  status_code?: number | null;
}

export async function speak(api: Api, request: SpeakRequest): Promise<SpeakResult> {
  if (!spokenText(request)) return NO_SPEECH;
  const { transcript, emotion } = buildTranscript(request);
  const json = { ...buildGeneration(request, selectSpeed(api, request), emotion), transcript };
  const words: WordTiming[] = [];
  let hasAudio = false;
  for await (const event of api.jsonEvents<SpeechEvent>({ url: "https://api.cartesia.ai/tts/sse", json })) {
    rejectError(api, event);
    words.push(...parseWords(api, event, 0));
    if (event.type === "done" && hasAudio) return { words: words.length ? words : undefined };
    if (event.type !== "chunk" || !event.data) continue;
    await api.tools.emit({ audioBase64: api.text(event.data) });
    hasAudio = true;
  }
  throw api.unreadable();
}

export function speakStream(api: Api, request: SpeakStreamRequest): Promise<SpeakResult> {
  const speed = selectSpeed(api, request);
  let currentEmotion = "";
  const getStyle = (cue?: string) => (currentEmotion = findEmotion(request, cue) ?? currentEmotion);
  const connect = preconnect(() => api.connectLive({ url: "wss://api.cartesia.ai/tts/websocket", prewarm: true }));
  return speakInSessions(request, api.tools, {
    idleMilliseconds: 30_000,
    splitSentence: (sentence) => splitAtCues(sentence, getStyle),
    async runSession(texts, output, emotion) {
      const live = await connect();
      const generation = buildGeneration(request, speed, emotion);
      // Each sentence is one context, since an open context expires between sentences and restarts its clock.
      // Concurrent contexts would interleave their audio, so each waits for the previous one.
      let context: { text: string; startSeconds: number; finish(): void } | undefined;
      live.startSending(async () => {
        let contextCount = 0;
        for await (const text of texts) {
          const isDone = new Promise<void>((finish) => (context = { text, startSeconds: output.seconds, finish }));
          await live.send({ ...generation, transcript: escapeTags(text), context_id: `sentence-${contextCount++}` });
          await isDone;
        }
      });
      for await (const message of live.readMessages(() => true)) {
        const event = live.parse<SpeechEvent>(message);
        rejectError(api, event);
        if (!context) continue;
        await output.emitWords(parseWords(api, event, context.startSeconds));
        if (event.type === "chunk") await output.emitAudio(api.text(event.data));
        if (event.type !== "done") continue;
        output.markSpoken(context.text);
        context.finish();
        context = undefined;
      }
      if (!live.isInputFinished) throw live.createCloseFailure();
      await live.close();
    },
  });
}

function isLegacyModel({ model = DEFAULT_MODEL }: SpeechOptions): boolean {
  return LEGACY_MODELS.test(model);
}

function selectSpeed(api: Api, request: SpeechOptions): number | undefined {
  return api.selectOption("speed", request.speed, !isLegacyModel(request));
}

function findEmotion(request: SpeechOptions, cue = ""): string | undefined {
  return isLegacyModel(request) ? undefined : EMOTIONS.get(cue);
}

function buildGeneration({ model = DEFAULT_MODEL, voiceId, language }: SpeechOptions, speed?: number, emotion = "") {
  return {
    model_id: model,
    voice: { mode: "id", id: voiceId },
    language: getLanguageCode(language, { fil: "tl" }),
    output_format: { container: "raw", encoding: "pcm_s16le", sample_rate: 24000 },
    generation_config: speed || emotion ? { speed, emotion: emotion || undefined } : undefined,
    add_timestamps: true,
  };
}

/** Returns the emotion that precedes the first word, and the text with later emotions and all pauses as tags. */
function buildTranscript(request: SpeechOptions & CuedText): { transcript: string; emotion?: string } {
  // Text is escaped once it is joined, since a cue without a tag may stand inside one of the caller's tags.
  const runs = [{ tag: "", text: "" }];
  let firstEmotion: string | undefined;
  for (const { cue, text } of passages(request)) {
    const [emotion, pause] = [findEmotion(request, cue), pauseMilliseconds(cue)];
    if (emotion && !runs.some((run) => run.text.trim())) firstEmotion = emotion;
    else if (emotion) runs.push({ tag: `<emotion value="${emotion}"/>`, text: "" });
    if (pause) runs.push({ tag: `<break time="${pause}ms"/>`, text: "" });
    runs.at(-1)!.text += text;
  }
  const transcript = runs.map(({ tag, text }) => tag + escapeTags(text)).join("");
  return { transcript: transcript.trim(), emotion: firstEmotion };
}

/** Cartesia has no escape sequence, so the "<" of a tag in the caller's text becomes a space. */
function escapeTags(text: string): string {
  return text.replace(TAG_START, " ");
}

function rejectError(api: Api, event: SpeechEvent): void {
  if (event.type === "error") throw api.streamFailure(readProblem(event.status_code ?? 500, JSON.stringify(event)));
}

function parseWords(api: Api, { word_timestamps }: SpeechEvent, offsetSeconds: number): Required<WordTiming>[] {
  const { words = [], start = [], end = [] } = word_timestamps ?? {};
  return api.list(words).flatMap((word, index) => {
    const text = api.text(word).replace(INSERTED_TAG, "").trim();
    const [startSeconds, endSeconds] = [offsetSeconds + Number(start[index]), offsetSeconds + Number(end[index])];
    return lettersOf(text) && Number.isFinite(startSeconds + endSeconds) ? { text, startSeconds, endSeconds } : [];
  });
}
