// Gemini's voices, and speech from the Gemini API, which streams.

import { Api, NO_SPEECH, readProblem, spokenText } from "isobooth";
import { GOOGLE } from "./client";

export const GEMINI_HOST = "generativelanguage.googleapis.com";
const DEFAULT_MODEL = "gemini-3.8-flash-tts";
/** These have no `speechMetadata`. */
const LEGACY_MODELS = /^gemini-(2\.|3\.1-)/;
const FILTER_REASONS = /SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE/;
const VOICE_NAMES = {
  female: `Achernar Aoede Autonoe Callirrhoe Despina Erinome Gacrux Kore Laomedeia Leda Pulcherrima Sulafat
    Vindemiatrix Zephyr`,
  male: `Achird Algenib Algieba Alnilam Charon Enceladus Fenrir Iapetus Orus Puck Rasalgethi Sadachbia Sadaltager
    Schedar Umbriel Zubenelgenubi`,
};

export const GEMINI_VOICES: VoiceSummary[] = (["female", "male"] as const).flatMap((gender) =>
  VOICE_NAMES[gender].split(/\s+/).map((id) => ({ id, name: `${id} (Gemini)`, gender })),
);

interface SpeechEvent {
  candidates?: {
    content?: { parts?: { inlineData?: { data?: string; mimeType?: string } }[] };
    finishReason?: string;
  }[];
  promptFeedback?: { blockReason?: string };
  error?: { code?: number };
}

/** The id of every Cloud voice starts with its locale. */
export function isGeminiVoice(voiceId: string): boolean {
  return !/^[a-z]{2,3}-[a-z]{2}-/i.test(voiceId);
}

export async function speakWithGemini(request: SpeakRequest, tools: ModelProviderTools): Promise<SpeakResult> {
  const text = spokenText(request);
  if (!text) return NO_SPEECH;
  const api = new Api(GOOGLE, tools);
  const model = api.validatePathSegment("model", request.model ?? DEFAULT_MODEL);
  api.selectOption("speed", request.speed, false);
  const style = api.selectOption("instructions", request.instructions, !LEGACY_MODELS.test(model));
  const speechConfig = { voiceConfig: { prebuiltVoiceConfig: { voiceName: request.voiceId } } };
  const events = api.jsonEvents<SpeechEvent>({
    url: `https://${GEMINI_HOST}/v1beta/models/${model}:streamGenerateContent`,
    query: { alt: "sse" },
    json: {
      contents: [{ role: "user", parts: [{ text, speechMetadata: style ? { style } : undefined }] }],
      generationConfig: { responseModalities: ["AUDIO"], speechConfig },
    },
  });
  let hasAudio = false;
  let finishReason: string | undefined;
  for await (const event of events) {
    if (event.error) throw api.streamFailure(readProblem(event.error.code ?? 500, JSON.stringify(event)));
    const code = event.promptFeedback?.blockReason;
    if (code) throw api.streamFailure({ status: 400, code, type: "", message: "the text was blocked" });
    const candidate = event.candidates?.[0];
    for (const { inlineData } of api.list(candidate?.content?.parts ?? [])) {
      if (!inlineData?.data) continue;
      const rate = /^audio\/(?:l16|pcm)\b.*\brate=(\d+)/i.exec(inlineData.mimeType ?? "")?.[1];
      await tools.emit({ audioBase64: api.text(inlineData.data), format: rate ? { sampleRate: +rate } : undefined });
      hasAudio = true;
    }
    finishReason = candidate?.finishReason ?? finishReason;
  }
  if (finishReason === "STOP" && hasAudio) return {};
  // A response with status 200 may hold only part of the speech.
  const code = finishReason ?? "";
  const status = FILTER_REASONS.test(code) ? 400 : 500;
  throw api.streamFailure({ status, code, type: "", message: "the speech is incomplete" });
}
