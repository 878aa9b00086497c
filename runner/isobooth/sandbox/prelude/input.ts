// The audio and text that a method's request refers to, which stay in the host until they are read.

import { cacheFetchedBody, createHandle } from "./content";
import { sendNotification, sendRequest, waitForAttachment } from "./rpc";

export function attachClip(request: { audio: { handle: number; byteLength: number } }): object {
  const { handle, byteLength } = request.audio;
  let base64: string | undefined;
  return {
    ...request,
    audio: createHandle(handle, byteLength),
    get audioBase64() {
      if (base64 === undefined) {
        sendNotification({ op: "readHandle", handle });
        base64 = cacheFetchedBody(waitForAttachment(), handle);
      }
      return base64;
    },
  };
}

export const textInput: SpeakStreamRequest["text"] = {
  async *[Symbol.asyncIterator]() {
    for (let part; (part = (await sendRequest("readText", {}))[0].part); ) yield part;
  },
};

export const audioInput: TranscribeStreamRequest["audio"] = {
  async *[Symbol.asyncIterator]() {
    for (;;) {
      const [{ handle, byteLength }] = await sendRequest("readAudio", {});
      if (handle === undefined) return;
      yield createHandle(handle, byteLength);
    }
  },
};
