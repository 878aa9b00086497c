// Bytes and text as they cross. The binding carries only well-formed text, and cuts it at a NUL.

import { random } from "./random";

declare const nativeEncode: (text: string) => string;
declare const nativeDecode: (hex: string) => string;

const encodeNatively = nativeEncode;
const decodeNatively = nativeDecode;
const { toBase64, toHex } = Uint8Array.prototype as unknown as Record<string, (this: Uint8Array) => string>;
const { toWellFormed } = String.prototype as unknown as { toWellFormed(this: string): string };
export const { fromBase64, fromHex } = Uint8Array as unknown as Record<string, (text: string) => Uint8Array>;

export type Content = { handle: number } | { encoding: "utf8"; base64Marker?: string } | { length: number };

const handles = new WeakMap<object, number>();
let lastFetchedBody: { base64: string; handle: number } | undefined;
let base64Marker: string | undefined;

// A handle's JSON form can be logged, and is detected if it is sent.
const handlePrototype = Object.freeze({ [Symbol.toStringTag]: "Handle", toJSON: () => getBase64Marker("handle") });

export function createHandle(number: number, byteLength?: number): Handle {
  const handle = Object.freeze(Object.create(handlePrototype, { byteLength: { value: byteLength } }));
  handles.set(handle, number);
  return handle;
}

/** Random, so that no text from a user can contain it. `suffix` says which bytes it stands for. */
export function getBase64Marker(suffix: number | "input" | "handle"): string {
  base64Marker ??= `base64_${random().toString(36).slice(2)}${random().toString(36).slice(2)}_`;
  return `${base64Marker}${suffix}_`;
}

export function getHandleNumber(value: unknown): number | undefined {
  return handles.get(value as object);
}

/** The host still holds the bytes of this string, so a plugin that hands it straight back need not copy it. */
export function cacheFetchedBody(base64: string, handle: number): string {
  lastFetchedBody = { base64, handle };
  return base64;
}

export function unpackText(text: string): string {
  // The engine's `split` searches seven times as fast as its `includes` and `indexOf`.
  if (text.split("\x01", 2).length === 1) return text;
  return text.replaceAll("\x01\x03", "\0").replaceAll("\x01\x02", "\x01");
}

/** Collects the bytes that go beside one message. */
export class Attachment {
  text = "";

  addText(text: string): Content {
    if (base64Marker && text.includes(getBase64Marker("handle"))) {
      throw new TypeError("a handle has no JSON form; put host.base64(handle) in its place");
    }
    this.text = toWellFormed.call(text).replaceAll("\x01", "\x01\x02").replaceAll("\0", "\x01\x03");
    return { encoding: "utf8", base64Marker };
  }

  addBase64(base64: string): Content {
    if (base64 === lastFetchedBody?.base64) return { handle: lastFetchedBody.handle };
    this.text += toWellFormed.call(base64);
    return { length: base64.length };
  }

  addBytes(bytes: unknown, name: string): Content {
    const handle = handles.get(bytes as object);
    if (handle !== undefined) return { handle };
    if (bytes instanceof Uint8Array) return this.addBase64(toBase64.call(bytes));
    throw new TypeError(`${name} must be a handle or a Uint8Array`);
  }
}

export const utf8: Host["utf8"] = {
  encode(text) {
    const chunks = toWellFormed.call(String(text)).split("\0");
    const encoded = chunks.map((chunk) => fromHex(chunk && encodeNatively(chunk)));
    const bytes = new Uint8Array(encoded.reduce((length, chunk) => length + chunk.length + 1, -1));
    encoded.reduce((offset, chunk) => (bytes.set(chunk, offset), offset + chunk.length + 1), 0);
    return bytes;
  },
  decode(bytes) {
    if (!(bytes instanceof Uint8Array)) throw new TypeError("host.utf8.decode takes a Uint8Array");
    const chunks = [];
    for (let start = 0, end = 0; end < bytes.length; start = end + 1) {
      end = bytes.indexOf(0, start);
      if (end < 0) end = bytes.length;
      chunks.push(end > start ? decodeNatively(toHex.call(bytes.subarray(start, end))) : "");
    }
    return chunks.join("\0");
  },
};
