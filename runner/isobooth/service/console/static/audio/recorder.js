// Records the microphone as 16 kHz mono PCM.

import { encodeWav, WAV_HEADER_BYTES } from "./wav.js";

const SAMPLE_RATE = 16000;
const MAX_SECONDS = 3600;
const MESSAGE_BY_ERROR_NAME = new Map([
  ["NotAllowedError", "Permission to use the microphone was denied. Allow it for this site, then try again."],
  ["NotFoundError", "No microphone was found. Connect one, or choose Use a file."],
  ["NotReadableError", "The microphone can't be read. Close other programs that use it, then try again."],
]);

/**
 * `wav` resolves once the recording ends: on `stop`, at `maxSeconds`, or when the microphone is unplugged.
 * @param {number} maxBytes The largest WAV file that the service accepts.
 */
export async function startRecording(maxBytes) {
  const stream = await openMicrophone();
  const stopTracks = () => stream.getTracks().forEach((track) => track.stop());
  const { context, port } = await connectWorklet(stream).catch((error) => {
    stopTracks();
    throw error;
  });
  const { sampleRate } = context;
  const maxSeconds = Math.min(MAX_SECONDS, Math.floor((maxBytes - WAV_HEADER_BYTES) / 2 / sampleRate));
  /** @type {Int16Array<ArrayBuffer>[]} */
  const frames = [];
  /** @type {((frame: Int16Array<ArrayBuffer>) => void)[]} */
  const frameListeners = [];
  /** @type {PromiseWithResolvers<Blob>} */
  const { promise: wav, resolve } = Promise.withResolvers();
  let sampleCount = 0;

  function stopCapture() {
    if (!port.onmessage) return;
    port.onmessage = null;
    stopTracks();
    context.close();
    resolve(encodeWav(frames, sampleRate));
  }

  port.onmessage = ({ data: frame }) => {
    if (sampleCount + frame.length > maxSeconds * sampleRate) return stopCapture();
    sampleCount += frame.length;
    frames.push(frame);
    for (const listener of frameListeners) listener(frame);
  };
  for (const track of stream.getTracks()) track.addEventListener("ended", stopCapture);
  return {
    sampleRate,
    maxSeconds,
    wav,
    stop: stopCapture,
    getSeconds: () => sampleCount / sampleRate,
    /** @param {(frame: Int16Array<ArrayBuffer>) => void} listener */
    addFrameListener: (listener) => frameListeners.push(listener),
  };
}

/** @param {MediaStream} stream */
async function connectWorklet(stream) {
  const source = createSource(stream);
  const context = /** @type {AudioContext} */ (source.context);
  await context.audioWorklet.addModule(new URL("capture_worklet.js", import.meta.url));
  // One explicit channel downmixes a stereo microphone.
  const node = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
  source.connect(node).connect(context.destination);
  return { context, port: node.port };
}

async function openMicrophone() {
  if (!isSecureContext) throw new Error("Browsers offer the microphone only over HTTPS or on localhost.");
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } });
  } catch (error) {
    const message = error instanceof DOMException && MESSAGE_BY_ERROR_NAME.get(error.name);
    throw message ? new Error(message) : error;
  }
}

/** @param {MediaStream} stream */
function createSource(stream) {
  const context = new AudioContext({ sampleRate: SAMPLE_RATE });
  try {
    return context.createMediaStreamSource(stream);
  } catch {
    // A browser that can't resample a microphone rejects a context with another rate than the device's.
    context.close();
    return new AudioContext().createMediaStreamSource(stream);
  }
}
