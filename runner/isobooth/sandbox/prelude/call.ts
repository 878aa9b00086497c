// Runs one of the plugin's methods, and tells the host how it ended.

import { console, formatValue } from "./console";
import { Attachment } from "./content";
import { attachClip, audioInput, textInput } from "./input";
import { sendRequest, getFailedRequestId, isWaitingForHost, sendNotification } from "./rpc";

export type Method = "voices" | "speak" | "speakStream" | "transcribe" | "transcribeStream";

/** The host rejects a longer batch. */
const MAX_BATCH_COUNT = 16;
const PROVIDER_MEMBERS = ["voices", "speak", "speakStream", "transcribe", "transcribeStream", "maxTextLength"];
const SPEECH_FIELDS = ["audio", "audioBase64", "format", "words", "spokenText"];
const CHUNK_FIELDS = ["text", "isFinal", "startSeconds", "endSeconds", "language", "words"];
const RESULT_FIELDS: Record<Method, string[]> = {
  voices: ["voices", "nextCursor"],
  speak: SPEECH_FIELDS,
  speakStream: [...SPEECH_FIELDS, "fallback"],
  transcribe: ["text", "durationSeconds", "language", "words"],
  transcribeStream: ["durationSeconds", "fallback"],
};
const ITEM_FIELDS = {
  voices: ["id", "name", "sampleUrl", "languages", "gender", "description"],
  words: ["text", "startSeconds", "endSeconds", "speaker", "confidence"],
};

const unknownMethods: string[] = [];
const reportedWarnings = new Set<string>();
const failures = new WeakMap<object, object>();
let activeMethod: Method | undefined;
let hasReader = false;
let batchLength = 0;
let emitCount = 0;
let lastEmit: Promise<unknown> | undefined;
let awaitedEmit: Promise<unknown> | undefined;
let batch: object[] = [];
let batchText = "";

function warnOnce(message: string): void {
  if (!reportedWarnings.has(message)) console.warn(`[isobooth] ${message}`);
  reportedWarnings.add(message);
}

/** The host ignores an unknown field, which is usually a misspelling. Of a list, only the first item is examined. */
function warnOfUnknownFields(value: any, fields: string[], path: string): void {
  if (typeof value !== "object" || value === null || Array.isArray(value) || ArrayBuffer.isView(value)) return;
  for (const name of Object.keys(value)) {
    if (!fields.includes(name)) warnOnce(`${path}.${name} is an unknown field; the fields are ${fields.join(", ")}`);
    else if (name === "voices" || name === "words") {
      warnOfUnknownFields(value[name]?.[0], ITEM_FIELDS[name], `${path}.${name}[0]`);
    }
  }
}

/** Runs once, at load. Each call logs the result. */
export function findUnknownMethods(provider: object): void {
  // Descriptors, so that no getter runs. An instance of a class has its methods on the prototype, and is not examined.
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(provider))) {
    if (typeof value === "function" && !PROVIDER_MEMBERS.includes(name) && name[0] !== "_") unknownMethods.push(name);
  }
}

function warnOfUnknownMethod(name: string): void {
  warnOnce(`modelProvider.${name} is an unknown method, which the host never calls; start a helper's name with _`);
}

function packSpeech(speech: SpeakResult, attachment: Attachment): unknown {
  if (typeof speech !== "object" || speech === null) return speech;
  const { audio, audioBase64, ...fields } = speech;
  if (audio != null && audioBase64 != null) throw new TypeError("give audio or audioBase64, not both");
  if (audioBase64 != null && typeof audioBase64 !== "string") throw new TypeError("audioBase64 must be a string");
  if (audioBase64 != null) return { audio: attachment.addBase64(audioBase64), ...fields };
  return { audio: audio == null ? null : attachment.addBytes(audio, "audio"), ...fields };
}

/** When the caller is not streaming, small chunks of audio share a message. */
function flushBatch(): void {
  if (batch.length) lastEmit = sendRequest("emit", batch, batchText);
  batch = [];
  batchText = "";
}

const tools: ModelProviderTools = {
  fail(kind, message, options) {
    const failure = Object.freeze({ kind, message });
    failures.set(failure, { op: "failed", failure: { kind, message, retryAfterSeconds: options?.retryAfterSeconds } });
    return failure;
  },
  async emit(chunk) {
    if (activeMethod === "transcribeStream") {
      warnOfUnknownFields(chunk, CHUNK_FIELDS, "the chunk for tools.emit");
      return void (await (lastEmit = sendRequest("emit", chunk)));
    }
    if (!activeMethod?.startsWith("speak")) throw new Error("tools.emit works only while speak or a stream runs");
    warnOfUnknownFields(chunk, SPEECH_FIELDS, "the chunk for tools.emit");
    const attachment = new Attachment();
    const speech = packSpeech(chunk as SpeakResult, attachment) as object;
    // A handle is waited for, since its response may still be arriving.
    const isAhead = !hasReader && attachment.text !== "";
    if (isAhead && Object.keys(speech).length === 1 && attachment.text.length < batchLength) {
      batch.push(speech);
      batchText += attachment.text;
    } else {
      flushBatch();
      lastEmit = sendRequest("emit", speech, attachment.text);
    }
    if (!isAhead) return void (await lastEmit);
    const isCheckpoint = ++emitCount % MAX_BATCH_COUNT === 0;
    if (isCheckpoint || batchText.length >= batchLength) flushBatch();
    if (!isCheckpoint) return;
    // With no reader to keep pace with, waiting for the latest batch would only make the two processes take turns.
    const previous = awaitedEmit;
    awaitedEmit = lastEmit;
    await previous;
  },
  ignoreOption(name) {
    if (!["speed", "instructions", "prompt", "keywords", "wordTimestamps"].includes(name)) {
      throw new TypeError(`tools.ignoreOption does not take ${name}`);
    }
    sendNotification({ op: "ignoreOption", name });
  },
};

function attachInput(method: Method, request: any): object {
  if (method === "transcribe") return attachClip(request);
  if (method === "speakStream") return { ...request, text: textInput };
  return method === "transcribeStream" ? { ...request, audio: audioInput } : request;
}

function takeLastEmit(): Promise<unknown> | undefined {
  flushBatch();
  const promise = lastEmit;
  lastEmit = undefined;
  return promise;
}

export function reportThrown(error: unknown): void {
  let stack = "";
  try {
    stack = String((error as Error).stack ?? "").slice(0, 16_000);
  } catch {}
  const message = formatValue(error).slice(0, 16_000);
  sendNotification({ op: "threw", message, stack, request: getFailedRequestId(error) });
}

/** A batch of emitted audio is sent once it has `length` characters. */
export function setBatchLength(length: number): void {
  batchLength = length;
}

export async function invokeMethod(method: Method, request: any, isStreamed: boolean): Promise<void> {
  hasReader = isStreamed;
  activeMethod = method;
  let result: any;
  try {
    unknownMethods.forEach(warnOfUnknownMethod);
    result = await modelProvider[method]!(attachInput(method, request) as never, tools);
    // Chunks that the plugin did not await still play before its result.
    while (lastEmit || batch.length) await takeLastEmit();
  } catch (error) {
    flushBatch();
    if (!failures.has(error as object)) return reportThrown(error);
    result = error;
  } finally {
    activeMethod = undefined;
  }
  try {
    if (!failures.has(result)) warnOfUnknownFields(result, RESULT_FIELDS[method], `the result of ${method}`);
    const attachment = new Attachment();
    const message = failures.get(result) ?? {
      op: "returned",
      result: method.startsWith("speak") ? packSpeech(result, attachment) : result,
    };
    sendNotification(message, attachment.text);
  } catch (error) {
    sendNotification({ op: "unsendable", message: formatValue(error).slice(0, 16_000) });
  }
}

/** With no job left to run and no response to come, nothing can ever settle the call. */
export function reportIfStalled(): void {
  // No job is left to add to it.
  flushBatch();
  if (activeMethod && !isWaitingForHost()) sendNotification({ op: "stalled" });
}

/** `text` is the message and stack of an error that only the engine's caller could catch. */
export function reportUncatchable(text: string): void {
  const truncated = text.slice(0, 16_000);
  sendNotification({ op: "threw", message: truncated.split("\n")[0], stack: truncated });
}
