// Live transcription over the Realtime WebSocket.

import { type Api, buildOpenAiHints, getLanguageTag, pipeUtterances, TranscriptOutput } from "isobooth";
import { normalizeError, parseCloseReason, type RealtimeError } from "./errors";

const TRANSCRIPTION_EVENT = "conversation.item.input_audio_transcription";

interface ServerEvent {
  type?: string;
  item_id?: string;
  delta?: string;
  transcript?: string;
  languages?: { code?: string }[] | null;
  error?: RealtimeError;
}

export async function transcribeLive(
  api: Api,
  model: string,
  request: TranscribeStreamRequest,
): Promise<TranscribeStreamResult> {
  const input = {
    format: { type: "audio/pcm", rate: request.sampleRate },
    transcription: { model, ...buildOpenAiHints(model, request, api.tools) },
    // The live models have no voice activity detection, so the host's detector ends each turn.
    turn_detection: null,
  };
  const live = await api.connectLive({ url: "wss://api.openai.com/v1/realtime", query: { intent: "transcription" } });
  let commitCount = 0;
  let resultCount = 0;
  live.startSending(async () => {
    await live.send({ type: "session.update", session: { type: "transcription", audio: { input } } });
    const sent = await pipeUtterances(live, request.audio, {
      template: JSON.stringify({ type: "input_audio_buffer.append", audio: host.base64(request.audio) }),
      utteranceEndMessage: JSON.stringify({ type: "input_audio_buffer.commit" }),
    });
    commitCount = sent.commitCount;
  });

  const output = new TranscriptOutput(api.tools);
  // In the order of the audio. OpenAI may complete them in any order.
  const turns = new Map<string, TranscriptChunk>();
  for await (const message of live.readMessages(() => resultCount >= commitCount)) {
    const event = live.parse<ServerEvent>(message);
    if (event.error?.code === "input_audio_buffer_commit_empty") resultCount++;
    else if (event.error) throw api.streamFailure(normalizeError(event.error));
    else if (event.type === `${TRANSCRIPTION_EVENT}.completed`) {
      resultCount++;
      const language = getLanguageTag(event.languages?.[0]?.code);
      turns.set(api.text(event.item_id), { text: api.text(event.transcript), isFinal: true, language });
    } else if (event.type === `${TRANSCRIPTION_EVENT}.delta` || event.type === "input_audio_buffer.committed") {
      const turn = turns.getOrInsert(api.text(event.item_id), { text: "", isFinal: false });
      turn.text += api.text(event.delta ?? "");
    }
    for (const [itemId, turn] of turns) {
      if (!turn.isFinal) break;
      turns.delete(itemId);
      await output.emit(turn);
    }
    await output.emit({ text: [...turns.values()].map(({ text }) => text.trim()).join(" "), isFinal: false });
  }
  if (!live.isInputFinished || resultCount < commitCount) throw live.createCloseFailure(parseCloseReason(live.socket));
  await output.flush();
  await live.close();
  return {};
}
