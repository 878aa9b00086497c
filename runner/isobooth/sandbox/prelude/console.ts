// `console`, which writes to the receipt.

import { stringify, sendNotification } from "./rpc";

/** Nothing is logged while the plugin loads, as there is no receipt. */
let remainingLogBytes = -1;

export function setLogLimit(bytes: number): void {
  remainingLogBytes = bytes;
}

export function formatValue(value: unknown): string {
  try {
    const isData = typeof value === "object" && !(value instanceof Error);
    return (isData && stringify(value)) || String(value);
  } catch {
    return "[a value that can't be shown]";
  }
}

function createLogger(prefix: string): (...values: unknown[]) => void {
  return (...values) => {
    // The host drops what is past its limit. Stopping here too keeps a verbose plugin under the limit on messages.
    if (remainingLogBytes < 0) return;
    const line = (prefix + values.map(formatValue).join(" ")).slice(0, 100_000);
    remainingLogBytes -= line.length + 16;
    sendNotification({ op: "log", line });
  };
}

export const console = {
  log: createLogger(""),
  info: createLogger(""),
  debug: createLogger(""),
  warn: createLogger("warn: "),
  error: createLogger("error: "),
};
