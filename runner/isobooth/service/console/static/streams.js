// Streaming calls, each over its own WebSocket.

import { createApiError, createUnreachableError, getManagedAccount, getToken } from "./api.js";

/**
 * Starts a call. `result` settles with the server's last message. Aborting `signal` cancels the call.
 * @template Result, Message
 * @param {string} route Relative to `api/`.
 * @param {object} startFields
 * @param {(message: Message | Int16Array) => void} handleMessage Receives audio frames and intermediate messages.
 * @param {AbortSignal} signal
 */
export function openCallStream(route, startFields, handleMessage, signal) {
  const url = new URL(`api/${route}`, document.baseURI);
  url.protocol = url.protocol === "https:" ? "wss:" : "ws:";
  // A browser can't set the headers of a WebSocket request, and proxies log query strings.
  const protocols = ["isobooth", `isobooth-token.${getToken()}`];
  if (getManagedAccount()) protocols.push(`isobooth-account.${getManagedAccount()}`);
  const socket = new WebSocket(url, protocols);
  socket.binaryType = "arraybuffer";
  /** @type {(string | Int16Array<ArrayBuffer>)[]} */
  const queuedFrames = [JSON.stringify({ type: "start", ...startFields })];
  /** @type {PromiseWithResolvers<Result>} */
  const { promise, resolve, reject } = Promise.withResolvers();
  const handleAbort = () => reject(signal.reason);

  /** @param {string | Int16Array<ArrayBuffer>} frame */
  function sendFrame(frame) {
    if (socket.readyState === WebSocket.CONNECTING) queuedFrames.push(frame);
    else if (socket.readyState === WebSocket.OPEN) socket.send(frame);
  }

  socket.addEventListener("open", () => queuedFrames.splice(0).forEach(sendFrame));
  socket.addEventListener("close", () => reject(createUnreachableError()));
  socket.addEventListener("message", ({ data }) => {
    const message = typeof data === "string" ? JSON.parse(data) : new Int16Array(data);
    if (message.type === "done") resolve(message);
    else if (message.type === "error") reject(createApiError(message.error));
    else handleMessage(message);
  });
  signal.addEventListener("abort", handleAbort);
  if (signal.aborted) handleAbort();

  return {
    sendAudio: sendFrame,
    endInput: () => sendFrame(JSON.stringify({ type: "end" })),
    result: promise.finally(() => {
      signal.removeEventListener("abort", handleAbort);
      socket.close();
    }),
  };
}
