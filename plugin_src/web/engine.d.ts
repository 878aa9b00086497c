// Globals that the engine, or an earlier import of index.ts, provides.

declare function queueMicrotask(callback: () => void): void;
declare class DOMException extends Error {
  constructor(message: string, name: string);
}
declare class URLSearchParams {
  private brand: never;
}
declare module "core-js/*";
