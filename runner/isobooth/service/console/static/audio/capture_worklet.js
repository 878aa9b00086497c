// Runs on the audio thread, and posts the microphone's samples as 16-bit PCM frames.

const FRAME_SAMPLES = 1024;
const FULL_SCALE = 32767;

class CaptureProcessor extends AudioWorkletProcessor {
  #frame = new Int16Array(FRAME_SAMPLES);
  #sampleCount = 0;

  /** @param {Float32Array[][]} inputs */
  process(inputs) {
    for (const sample of inputs[0]?.[0] ?? []) {
      this.#frame[this.#sampleCount++] = Math.round(FULL_SCALE * Math.max(-1, Math.min(1, sample)));
      if (this.#sampleCount < FRAME_SAMPLES) continue;
      this.port.postMessage(this.#frame);
      this.#sampleCount = 0;
    }
    return true;
  }
}

registerProcessor("capture", CaptureProcessor);
