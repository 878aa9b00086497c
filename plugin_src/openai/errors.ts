// The errors of the Realtime WebSocket.

import type { Problem } from "isobooth";

export interface RealtimeError {
  type?: string;
  code?: string | null;
  message?: string;
}

export function normalizeError(error: RealtimeError | undefined): Problem {
  const [type, code, message] = [error?.type ?? "", error?.code ?? "", error?.message ?? ""];
  const isRateLimited = /rate_limit|slow_down/.test(`${type} ${code}`);
  // A session that reaches OpenAI's time limit is reported as an invalid request.
  const isInvalid = type === "invalid_request_error" && code !== "session_expired";
  return { status: isRateLimited ? 429 : isInvalid ? 400 : 500, type, code, message };
}

/** Returns the error that the close reason of `socket` has, in the format "type.code". */
export function parseCloseReason(socket: Socket): Problem {
  const [, type, code] = /^(\w+)\.(\w+)$/.exec(socket.closeReason ?? "") ?? [];
  return normalizeError({ type, code, message: "the connection closed before the last result" });
}
