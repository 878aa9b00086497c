// The voice, text and cues as SSML.

import { type Api, escapeXml, passages, pauseMilliseconds } from "isobooth";
import { findLocale } from "./locales";

export const OUTPUT_FORMAT = "raw-24khz-16bit-mono-pcm";
const NAMESPACES = 'xmlns="http://www.w3.org/2001/10/synthesis" xmlns:mstts="https://www.w3.org/2001/mstts"';
/** The speaking style of each cue that has one. A voice without that style speaks neutrally. */
export const STYLES = new Map(
  Object.entries({
    angry: "angry",
    calm: "calm",
    excited: "excited",
    happy: "cheerful",
    nervous: "fearful",
    neutral: "",
    sad: "sad",
    serious: "serious",
    shouting: "shouting",
    shouts: "shouting",
    whispering: "whispering",
    whispers: "whispering",
  }),
);

/** The attributes of a voice, by their names in a text stream's context. */
interface VoiceOptions {
  voiceName: string;
  language: string;
  rate?: string;
}

export function resolveVoice(api: Api, request: Omit<SpeakStreamRequest, "text">): VoiceOptions {
  const { voiceId, language = "" } = request;
  // An HD voice, named "voice:model", has no prosody control.
  const speed = api.selectOption("speed", request.speed, !voiceId.includes(":"));
  return {
    voiceName: voiceId,
    language: /^[a-z]{2,3}-[A-Z]{2}(?=-)/.exec(voiceId)?.[0] ?? findLocale(language) ?? "en-US",
    rate: speed ? `${speed > 1 ? "+" : ""}${((speed - 1) * 100).toFixed(2)}%` : undefined,
  };
}

export function buildSsml(request: SpeakRequest, { voiceName, language, rate }: VoiceOptions): string {
  // A style lasts until the next one.
  const runs = [{ style: "", markup: "" }];
  for (const { cue = "", text } of passages(request)) {
    const style = STYLES.get(cue);
    if (style !== undefined) runs.push({ style, markup: "" });
    const pause = pauseMilliseconds(cue);
    runs.at(-1)!.markup += (pause ? `<break time="${pause}ms"/>` : "") + escapeXml(text);
  }
  const body = runs.map(({ style, markup }) => {
    if (!markup.trim()) return markup;
    const content = rate ? `<prosody rate="${rate}">${markup}</prosody>` : markup;
    return style ? `<mstts:express-as style="${style}">${content}</mstts:express-as>` : content;
  });
  const voice = `<voice name="${escapeXml(voiceName)}">${body.join("")}</voice>`;
  return `<speak version="1.0" ${NAMESPACES} xml:lang="${language}">${voice}</speak>`;
}
