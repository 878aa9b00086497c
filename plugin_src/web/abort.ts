// The published polyfills are unmaintained, and lack `reason`, `timeout` and `any`.

import { setTimeout } from "./timers";

type Listener = (event: { type: "abort"; target: AbortSignal }) => void;

let abortSignal: (signal: AbortSignal, reason: unknown) => void;

export class AbortSignal {
  aborted = false;
  reason: unknown;
  onabort: Listener | null = null;
  #listeners = new Set<Listener>();

  static {
    abortSignal = (signal, reason = new DOMException("The operation was aborted", "AbortError")) => {
      if (signal.aborted) return;
      Object.assign(signal, { aborted: true, reason });
      for (const listener of [signal.onabort, ...signal.#listeners]) listener?.({ type: "abort", target: signal });
    };
  }

  static abort(reason?: unknown): AbortSignal {
    const signal = new AbortSignal();
    abortSignal(signal, reason);
    return signal;
  }

  static timeout(milliseconds: number): AbortSignal {
    const signal = new AbortSignal();
    setTimeout(() => abortSignal(signal, new DOMException("The operation timed out", "TimeoutError")), milliseconds);
    return signal;
  }

  static any(sources: Iterable<AbortSignal>): AbortSignal {
    const signal = new AbortSignal();
    for (const source of sources) {
      if (source.aborted) abortSignal(signal, source.reason);
      else source.addEventListener("abort", () => abortSignal(signal, source.reason));
    }
    return signal;
  }

  addEventListener(type: string, listener: Listener): void {
    if (type === "abort") this.#listeners.add(listener);
  }

  removeEventListener(_type: string, listener: Listener): void {
    this.#listeners.delete(listener);
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason?: unknown): void {
    abortSignal(this.signal, reason);
  }
}
