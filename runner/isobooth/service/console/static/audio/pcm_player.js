// Plays 16-bit mono PCM while more of it arrives.

import { encodeWav } from "./wav.js";

const SAMPLE_RATE = 24000;
const FULL_SCALE = 32768;
const SLICE_SAMPLES = SAMPLE_RATE;
const LOOKAHEAD_SAMPLES = 4 * SAMPLE_RATE;
// Absorbs network jitter at the start and after an underrun.
const START_DELAY_SECONDS = 0.08;
const LEVEL_WINDOW_SAMPLES = 120;

/** @type {AudioContext | undefined} */
let sharedContext;
/** Only one player is audible at a time. @type {PcmPlayer | undefined} */
let activePlayer;

export const pausePlayback = () => activePlayer?.pause();

/** Dispatches `change` when it gains audio, plays, pauses or seeks. */
export class PcmPlayer extends EventTarget {
  isPlaying = false;
  #context = (sharedContext ??= new AudioContext({ sampleRate: SAMPLE_RATE }));
  #samples = new Int16Array(SAMPLE_RATE);
  #sampleCount = 0;
  #isComplete = false;
  /**
   * The energy of each `LEVEL_WINDOW_SAMPLES`, so that drawing the waveform does not read every sample.
   * @type {number[]}
   */
  #energies = [];
  /** @type {Set<AudioBufferSourceNode>} */
  #sources = new Set();
  // Sample `#startIndex` plays at the context's `#startTime`. The samples before `#scheduledIndex` are scheduled.
  #startIndex = 0;
  #startTime = 0;
  #scheduledIndex = 0;

  /** Call it during a user gesture: some browsers start an audio context only then. */
  constructor() {
    super();
    this.#context.resume();
  }

  get durationSeconds() {
    return this.#sampleCount / SAMPLE_RATE;
  }

  get positionSeconds() {
    return this.#getPositionIndex() / SAMPLE_RATE;
  }

  get hasEnded() {
    return this.#isComplete && this.#getPositionIndex() >= this.#sampleCount;
  }

  /** @param {Int16Array} chunk */
  appendAudio(chunk) {
    const sampleCount = this.#sampleCount + chunk.length;
    if (sampleCount > this.#samples.length)
      this.#samples = new Int16Array(this.#samples.buffer.transfer(4 * sampleCount));
    this.#samples.set(chunk, this.#sampleCount);
    chunk.forEach((sample, offset) => {
      const windowIndex = Math.floor((this.#sampleCount + offset) / LEVEL_WINDOW_SAMPLES);
      this.#energies[windowIndex] = (this.#energies[windowIndex] ?? 0) + sample * sample;
    });
    this.#sampleCount = sampleCount;
    this.#scheduleAudio();
  }

  endInput() {
    this.#isComplete = true;
    this.#scheduleAudio();
  }

  play() {
    if (activePlayer !== this) pausePlayback();
    activePlayer = this;
    this.#context.resume();
    const startIndex = this.hasEnded ? 0 : this.#getPositionIndex();
    this.isPlaying = true;
    this.#moveTo(startIndex);
  }

  pause() {
    this.isPlaying = false;
    this.#moveTo(this.#getPositionIndex());
  }

  /** @param {number} seconds */
  seekTo(seconds) {
    this.#moveTo(Math.max(0, Math.min(this.#sampleCount, Math.round(seconds * SAMPLE_RATE))));
  }

  toWav() {
    return encodeWav([this.#samples.subarray(0, this.#sampleCount)], SAMPLE_RATE);
  }

  /**
   * Returns the RMS level of each of `barCount` equal ranges, normalized to a maximum of 1.
   * @param {number} barCount
   */
  computeLevels(barCount) {
    const windowsPerBar = this.#energies.length / barCount;
    const levels = Array.from({ length: barCount }, (_, index) => {
      const energies = this.#energies.slice(index * windowsPerBar, Math.ceil((index + 1) * windowsPerBar));
      return Math.sqrt(energies.reduce((total, energy) => total + energy, 0) / (energies.length || 1));
    });
    const maxLevel = Math.max(...levels, 1);
    return levels.map((level) => level / maxLevel);
  }

  #getPositionIndex() {
    if (!this.#sources.size) return this.#scheduledIndex;
    const elapsedSamples = Math.floor(Math.max(0, this.#context.currentTime - this.#startTime) * SAMPLE_RATE);
    return Math.min(this.#scheduledIndex, this.#startIndex + elapsedSamples);
  }

  /** @param {number} sampleIndex */
  #moveTo(sampleIndex) {
    for (const source of this.#sources) source.stop();
    this.#sources.clear();
    this.#scheduledIndex = sampleIndex;
    this.#scheduleAudio();
  }

  #scheduleAudio() {
    if (this.hasEnded && !this.#sources.size) this.isPlaying = false;
    const endIndex = this.isPlaying ? Math.min(this.#sampleCount, this.#getPositionIndex() + LOOKAHEAD_SAMPLES) : 0;
    while (this.#scheduledIndex < endIndex) this.#scheduleSlice();
    this.dispatchEvent(new Event("change"));
  }

  #scheduleSlice() {
    const context = this.#context;
    if (this.#getPositionIndex() >= this.#scheduledIndex) {
      this.#startIndex = this.#scheduledIndex;
      // A start between two samples would be interpolated, which is audible at the joins.
      this.#startTime = Math.ceil((context.currentTime + START_DELAY_SECONDS) * SAMPLE_RATE) / SAMPLE_RATE;
    }
    const slice = this.#samples.subarray(
      this.#scheduledIndex,
      Math.min(this.#sampleCount, this.#scheduledIndex + SLICE_SAMPLES),
    );
    const buffer = new AudioBuffer({ length: slice.length, sampleRate: SAMPLE_RATE });
    buffer.copyToChannel(
      Float32Array.from(slice, (sample) => sample / FULL_SCALE),
      0,
    );
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    // Unlike timers, `ended` events are not throttled in a background tab.
    source.addEventListener("ended", () => this.#sources.delete(source) && this.#scheduleAudio());
    source.start(this.#startTime + (this.#scheduledIndex - this.#startIndex) / SAMPLE_RATE);
    this.#sources.add(source);
    this.#scheduledIndex += slice.length;
  }
}
