// `fetch` over `host.fetch`. A response arrives whole, and an aborted request still runs to its end in the host.

import { Blob, FormData } from "formdata-node";
import { Headers } from "headers-polyfill";
import { ReadableStream } from "web-streams-polyfill";
import type { AbortSignal } from "./abort";

interface MessageInit {
  headers?: ConstructorParameters<typeof Headers>[0];
}

interface RequestInit extends MessageInit {
  method?: string;
  body?: unknown;
  signal?: AbortSignal | null;
}

async function readBytes(body: unknown): Promise<Uint8Array<ArrayBuffer>> {
  if (body instanceof ArrayBuffer) return new Uint8Array(body);
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer as ArrayBuffer, body.byteOffset, body.byteLength);
  if (body instanceof Blob) return readBytes(await body.arrayBuffer());
  if (Symbol.asyncIterator in Object(body)) {
    return readBytes(new Blob(await Array.fromAsync(body as AsyncIterable<Uint8Array>)));
  }
  return host.utf8.encode(String(body ?? "")) as Uint8Array<ArrayBuffer>;
}

class Message {
  readonly headers: Headers;
  bodyUsed = false;
  #stream?: ReadableStream<Uint8Array>;

  constructor(
    readonly source: unknown,
    init: MessageInit,
  ) {
    this.headers = new Headers(init.headers);
  }

  get body(): ReadableStream<Uint8Array> | null {
    if (this.source == null) return null;
    const pull = async (controller: { enqueue(chunk: Uint8Array): void; close(): void }) => {
      controller.enqueue(await this.bytes());
      controller.close();
    };
    return (this.#stream ??= new ReadableStream({ pull }, { highWaterMark: 0 }));
  }

  async bytes(): Promise<Uint8Array<ArrayBuffer>> {
    if (this.bodyUsed) throw new TypeError("the body was already read");
    this.bodyUsed = true;
    return readBytes(this.source);
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    const bytes = await this.bytes();
    return bytes.byteLength === bytes.buffer.byteLength ? bytes.buffer : bytes.slice().buffer;
  }

  async blob(): Promise<Blob> {
    return new Blob([await this.bytes()], { type: this.headers.get("content-type") ?? "" });
  }

  async text(): Promise<string> {
    // SDKs test for FormData support by reading one as text.
    if (this.source instanceof FormData) return JSON.stringify([...this.source.keys()]);
    return host.utf8.decode(await this.bytes()).replace(/^\uFEFF/, "");
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }
}

export class Request extends Message {
  readonly url: string;
  readonly method: string;
  readonly signal?: AbortSignal | null;

  constructor(input: unknown, init: RequestInit = {}) {
    const base = input instanceof Request ? input : undefined;
    super(init.body ?? base?.source, { headers: init.headers ?? base?.headers });
    this.url = base?.url ?? String(input);
    this.method = (init.method ?? base?.method ?? "GET").toUpperCase();
    this.signal = init.signal ?? base?.signal;
  }

  clone(): Request {
    return new Request(this);
  }
}

export class Response extends Message {
  readonly status: number;
  readonly statusText = "";
  url = "";

  constructor(body?: unknown, init: MessageInit & { status?: number } = {}) {
    super(body, init);
    this.status = init.status ?? 200;
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  clone(): Response {
    return Object.assign(new Response(this.source, this), { url: this.url });
  }
}

async function convertBody({ source, headers }: Request): Promise<Pick<FetchRequest, "body" | "multipart">> {
  if (source instanceof FormData) {
    const multipart = await Array.fromAsync(source, async ([name, value]): Promise<MultipartPart> => {
      if (typeof value === "string") return { name, value };
      const contentType = value.type || "application/octet-stream";
      return { name, filename: value.name, contentType, data: await readBytes(value) };
    });
    return { multipart };
  }
  if (source == null) return {};
  const isForm = source instanceof URLSearchParams;
  const textType = isForm ? "application/x-www-form-urlencoded;charset=UTF-8" : "text/plain;charset=UTF-8";
  const type = isForm || typeof source === "string" ? textType : source instanceof Blob && source.type;
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  const isHandle = String(source) === "[object Handle]";
  return { body: typeof source === "string" || isHandle ? (source as string | Handle) : await readBytes(source) };
}

export async function fetch(input: unknown, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const { url, signal, method } = request;
  signal?.throwIfAborted();
  const content = await convertBody(request);
  // The host frames the body itself.
  request.headers.delete("content-length");
  const aborted = new Promise<never>((_, reject) => signal?.addEventListener("abort", () => reject(signal.reason)));
  const pending = host.fetch({
    url,
    method: method as FetchRequest["method"],
    headers: Object.fromEntries(request.headers),
    responseEncoding: "base64",
    ...content,
  });
  const { body, status, headers } = await Promise.race([pending, aborted]);
  return Object.assign(new Response(Uint8Array.fromBase64(body), { status, headers }), { url });
}
