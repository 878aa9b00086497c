// Messages to and from the host. Nothing in the prelude enforces anything: the host checks all of it again.

declare const nativeSend: (message: string, attachment: string) => void;
declare const nativeNextPiece: () => string;
declare const nativeWait: () => void;

// Taken now, because these globals are deleted, and a plugin may replace the rest.
const sendFrame = nativeSend;
const readChunk = nativeNextPiece;
const waitForFrame = nativeWait;
export const { parse, stringify } = JSON;

export interface RpcResponse {
  id: number;
  value?: any;
  error?: { name: string; message: string };
}

/** The host rejects more, so later requests are queued here. */
const MAX_IN_FLIGHT = 128;

const pending = new Map<number, (response: RpcResponse, attachment: string) => void>();
const queuedRequests: [message: string, attachment: string][] = [];
const hostErrors = new WeakMap<object, number>();
let lastId = 0;
let inFlightCount = 0;
let isInvoked = false;

export function enableHost(): void {
  isInvoked = true;
}

export function requireInvocation(): void {
  if (isInvoked) return;
  throw new Error("host can't be used while the plugin loads; use it inside voices, speak or transcribe");
}

/** The text that came beside the latest message. */
export function readAttachment(): string {
  let text = "";
  for (let chunk; (chunk = readChunk()); ) text += chunk;
  return text;
}

export function waitForAttachment(): string {
  waitForFrame();
  return readAttachment();
}

export function sendNotification(message: object, attachment = ""): void {
  sendFrame(stringify(message), attachment);
}

export function sendRequest(op: string, args: object, attachment = ""): Promise<[value: any, attachment: string]> {
  requireInvocation();
  const id = ++lastId;
  const message = stringify({ op, id, args });
  // Made here, so that its stack shows the plugin's line.
  const error = new Error();
  return new Promise((resolve, reject) => {
    pending.set(id, (response, responseAttachment) => {
      if (!response.error) return resolve([response.value, responseAttachment]);
      hostErrors.set(Object.assign(error, response.error), id);
      reject(error);
    });
    if (inFlightCount++ < MAX_IN_FLIGHT) sendFrame(message, attachment);
    else queuedRequests.push([message, attachment]);
  });
}

export function handleResponse(response: RpcResponse, attachment: string): void {
  const settle = pending.get(response.id)!;
  pending.delete(response.id);
  inFlightCount--;
  if (queuedRequests.length) sendFrame(...queuedRequests.shift()!);
  settle(response, attachment);
}

export function isWaitingForHost(): boolean {
  return inFlightCount > 0;
}

/** The id of the request that the host failed with this error. */
export function getFailedRequestId(error: unknown): number | undefined {
  return hostErrors.get(error as object);
}
