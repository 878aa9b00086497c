// The types of `import "isobooth/web"`. A plugin that needs the full interfaces can add "webworker" to its `lib`
// and set `skipLibCheck`.

export {};

declare global {
  class TextEncoder {
    encode(text?: string): Uint8Array<ArrayBuffer>;
  }
  class TextDecoder {
    constructor(label?: string, options?: { fatal?: boolean; ignoreBOM?: boolean });
    decode(bytes?: ArrayBuffer | ArrayBufferView, options?: { stream?: boolean }): string;
  }
  class URLSearchParams {
    constructor(init?: string | Record<string, string> | Iterable<[string, string]>);
    get(name: string): string | null;
    set(name: string, value: string): void;
    append(name: string, value: string): void;
    delete(name: string): void;
  }
  class URL {
    constructor(url: string | URL, base?: string | URL);
    static canParse(url: string, base?: string): boolean;
    href: string;
    hostname: string;
    pathname: string;
    search: string;
    readonly origin: string;
    readonly searchParams: URLSearchParams;
  }
  var performance: { now(): number };
  function atob(base64: string): string;
  function btoa(binary: string): string;
  function setTimeout(callback: () => void, milliseconds?: number): number;
  function setInterval(callback: () => void, milliseconds?: number): number;
  function clearTimeout(id?: number): void;
  function clearInterval(id?: number): void;
  function structuredClone<Value>(value: Value): Value;
  function fetch(url: string | URL, init?: Record<string, unknown>): Promise<any>;
  var AbortController: any, AbortSignal: any, Blob: any, File: any, FormData: any, Headers: any, Request: any;
  var Response: any, ReadableStream: any, TransformStream: any, WritableStream: any;
}
