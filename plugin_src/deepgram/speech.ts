// Speech synthesis. Aura voices use version 1 of the API, and Flux voices version 2.

import {
  type Api,
  type CuedText,
  NO_SPEECH,
  passages,
  pauseMilliseconds,
  preconnect,
  speakInSessions,
  type SpeechFragment,
  splitAtCues,
  spokenText,
} from "isobooth";
import { parseEvent } from "./events";

const FLUX_MIN_PAUSE_MILLISECONDS = 500;
const FLUX_MAX_PAUSES = 8;
const FLUX_MAX_SPEED_WITH_PAUSES = 1.15;
const FLUX_SPEED_STEPS_PER_UNIT = 20;
const AURA_MIN_SPEED = 0.7;

type SpeechOptions = Pick<SpeakRequest, "voiceId" | "speed">;

export function speak(api: Api, request: SpeakRequest): Answer<SpeakResult> {
  const text = spokenText(request);
  if (!text) return NO_SPEECH;
  const hasPauses = isFlux(request) && request.cues.some(({ name }) => pauseMilliseconds(name));
  return api.audio({
    url: `https://${getEndpoint(request)}`,
    query: { ...buildQuery(api, request, hasPauses), container: "none" },
    json: { text: isFlux(request) ? insertPauseControls(request) : text },
  });
}

export function speakStream(api: Api, request: SpeakStreamRequest): Promise<SpeakResult> {
  const query = buildQuery(api, request, false);
  // Flux sends `Flushed` before the turn's last audio.
  const turnEndType = isFlux(request) ? "SpeechMetadata" : "Flushed";
  // Deepgram bills characters, not the time that a socket is open.
  const connect = preconnect(() => api.connectLive({ url: `wss://${getEndpoint(request)}`, query, prewarm: true }));
  return speakInSessions(request, api.tools, {
    idleMilliseconds: 10_000,
    splitSentence: (sentence) => (isFlux(request) ? splitAtPauses(sentence) : [{ text: spokenText(sentence) }]),
    async runSession(texts, output) {
      const live = await connect();
      const pendingTexts: string[] = [];
      live.startSending(async () => {
        for await (const text of texts) {
          pendingTexts.push(text);
          await live.send({ type: "Speak", text });
          await live.send({ type: "Flush" });
        }
      });
      for await (const message of live.readMessages(() => !pendingTexts.length)) {
        if (typeof message !== "string") await output.emitAudio(message);
        else if (parseEvent(api, live, message).type === turnEndType) {
          const spokenText = pendingTexts.shift();
          output.markSpoken(spokenText);
          await api.tools.emit({ spokenText });
        }
      }
      if (!live.isInputFinished || pendingTexts.length) throw live.createCloseFailure();
      await live.close({ type: "Close" });
    },
  });
}

function isFlux({ voiceId }: SpeechOptions): boolean {
  return voiceId.startsWith("flux-");
}

function getEndpoint(request: SpeechOptions): string {
  return `api.deepgram.com/${isFlux(request) ? "v2" : "v1"}/speak`;
}

function buildQuery(api: Api, request: SpeechOptions, hasPauses: boolean) {
  const speed = api.selectOption("speed", request.speed, supportsSpeed(request, hasPauses));
  // At Deepgram the voice is the model.
  return { model: request.voiceId, encoding: "linear16", sample_rate: 24000, speed };
}

function supportsSpeed(request: SpeechOptions, hasPauses: boolean): boolean {
  const { voiceId, speed = 1 } = request;
  // Deepgram does not list the other languages that have speed control.
  if (!voiceId.endsWith("-en")) return false;
  if (!isFlux(request)) return voiceId.startsWith("aura-2-") && speed >= AURA_MIN_SPEED;
  const isOnStep = Math.round(speed * FLUX_SPEED_STEPS_PER_UNIT) / FLUX_SPEED_STEPS_PER_UNIT === speed;
  return isOnStep && (!hasPauses || speed <= FLUX_MAX_SPEED_WITH_PAUSES);
}

/** Flux reads its controls from backslashes, so those in the caller's text become spaces. */
function escapeControls(text: string): string {
  return text.replaceAll("\\", " ");
}

/** Returns the text with pause cues as Flux controls. */
function insertPauseControls(request: SpeakRequest): string {
  let pauseCount = 0;
  return passages(request)
    .map(({ cue, text }) => {
      const pause = pauseMilliseconds(cue);
      if (!pause || ++pauseCount > FLUX_MAX_PAUSES) return escapeControls(text);
      return `\\{pause:${Math.max(pause, FLUX_MIN_PAUSE_MILLISECONDS)}ms\\}${escapeControls(text)}`;
    })
    .join("")
    .trim();
}

/** The socket rejects pause controls. */
function splitAtPauses(sentence: CuedText): SpeechFragment[] {
  return splitAtCues(sentence).map((fragment) => ({ ...fragment, text: escapeControls(fragment.text) }));
}
