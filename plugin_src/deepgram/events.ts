// The messages that all of Deepgram's sockets share.

import type { Api, LiveSocket } from "isobooth";

interface CommonEvent {
  type?: string;
  code?: string;
  variant?: string;
  description?: string;
}

/** Parses `message`. Throws the failure for an `Error`, and logs a `Warning`. */
export function parseEvent<Event>(api: Api, live: LiveSocket, message: string | Uint8Array): Event & CommonEvent {
  const event = live.parse<Event & CommonEvent>(message);
  const { type, code = event.variant ?? "", description = "" } = event;
  if (type === "Warning") console.warn(`Deepgram warning ${code}: ${description}`);
  if (type !== "Error") return event;
  const status = /^(DATA|BIG|MESSAGE)-|^SchemaError$/.test(code) ? 400 : 500;
  throw api.streamFailure({ status, code, type: "", message: description });
}
