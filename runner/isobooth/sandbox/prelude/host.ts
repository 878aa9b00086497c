// `host`, as plugin.d.ts declares it.

import {
  Attachment,
  cacheFetchedBody,
  createHandle,
  fromBase64,
  getBase64Marker,
  getHandleNumber,
  unpackText,
  utf8,
} from "./content";
import { audioInput } from "./input";
import { sendRequest, requireInvocation, sendNotification } from "./rpc";

export interface InvocationSettings {
  /** Each maps every declared key of its kind to a value, or to null. */
  values: Record<string, string | number | boolean | null>;
  secrets: Record<string, string | null>;
}

let settings: InvocationSettings;
const readKeys = new Set<string>();

export function setSettings(value: InvocationSettings): void {
  settings = value;
}

function readSetting(kind: keyof InvocationSettings, key: string): any {
  requireInvocation();
  if (!Object.hasOwn(settings[kind], key)) {
    const other = kind === "secrets" ? "values" : "secrets";
    const advice = `read ${key} with host.settings.${kind === "secrets" ? "get" : "getSecret"}`;
    throw new TypeError(Object.hasOwn(settings[other], key) ? advice : `the manifest has no setting ${key}`);
  }
  if (!readKeys.has(key)) sendNotification({ op: "read", key });
  readKeys.add(key);
  return settings[kind][key];
}

async function fetch(request: FetchRequest<keyof ResponseBodies>): Promise<any> {
  if (typeof request !== "object") throw new TypeError("host.fetch takes one object: { url, method, headers, body }");
  const { body, bodyEncoding = "utf8", multipart, method, ...rest } = request;
  if (bodyEncoding !== "utf8" && bodyEncoding !== "base64") throw new TypeError("bodyEncoding is utf8 or base64");
  const attachment = new Attachment();
  const args = {
    ...rest,
    method: typeof method === "string" ? method.toUpperCase() : method,
    body:
      typeof body === "string"
        ? attachment[bodyEncoding === "utf8" ? "addText" : "addBase64"](body)
        : body && attachment.addBytes(body, "a body that is not a string"),
    multipart: multipart?.map((part) =>
      "data" in part ? { ...part, data: attachment.addBytes(part.data, "a part's data") } : part,
    ),
  };
  const [{ handle, stream, ...head }, text] = await sendRequest("fetch", args, attachment.text);
  switch (rest.responseEncoding) {
    case "base64":
      return { ...head, body: cacheFetchedBody(text, handle) };
    case "handle":
      return { ...head, body: createHandle(handle) };
    case "lines":
      return { ...head, body: readLines(stream) };
    default:
      return { ...head, body: unpackText(text) };
  }
}

async function poll(request: PollRequest): Promise<FetchResponse> {
  for (;;) {
    const [{ isUnparsed, ...head }, text] = await sendRequest("poll", request);
    const body = unpackText(text);
    // The host does not parse a large body.
    if (!isUnparsed || isPollFinal(body, request)) return { ...head, body };
    await host.sleep(request.intervalMilliseconds ?? 1000);
  }
}

function isPollFinal(body: string, { field, until }: PollRequest): boolean {
  try {
    return until.includes(field.split(".").reduce((value, name) => value?.[name], JSON.parse(body)));
  } catch {
    return true;
  }
}

async function* readLines(stream: number): AsyncIterableIterator<string> {
  try {
    for (;;) {
      const [{ done }, batch] = await sendRequest("lines", { stream });
      if (done) return;
      // `yield*` would wrap the array in an async iterator, which takes more jobs for each line.
      for (const line of unpackText(batch).split("\n")) yield line;
    }
  } finally {
    void sendRequest("closeStream", { stream });
  }
}

async function connect(request: ConnectRequest): Promise<Socket> {
  const [{ stream, ...head }] = await sendRequest("connect", request);
  const getStreamArgument = () => {
    if (stream === undefined) throw new Error(`the socket did not open: the vendor answered ${head.status}`);
    return { stream };
  };
  // The host answers with every small message that it has queued.
  const unreadMessages: (string | Uint8Array)[] = [];
  let lastReceive: Promise<void> | undefined;
  let receiverCount = 0;
  const receiveBatch = async () => {
    const [{ textFlags, ...closing }, text] = await sendRequest("receive", getStreamArgument());
    Object.assign(socket, closing);
    if (!textFlags) return;
    for (const [index, packed] of (textFlags.length > 1 ? text.split("\x01\x04") : [text]).entries()) {
      unreadMessages.push(textFlags[index] ? unpackText(packed) : fromBase64(packed));
    }
  };
  const socket: Socket = {
    ...head,
    async send(message: string | Uint8Array | Handle) {
      const attachment = new Attachment();
      const content =
        typeof message === "string"
          ? attachment.addText(message)
          : attachment.addBytes(message, "a message that is not a string");
      await sendRequest("send", { ...getStreamArgument(), message: content }, attachment.text);
    },
    async pipe(audio, { template, ...options } = {}) {
      if (audio !== audioInput) throw new TypeError("socket.pipe takes request.audio of transcribeStream");
      const [prefix, suffix, ...extra] = template?.split(getBase64Marker("input")) ?? [];
      if (template !== undefined && (suffix === undefined || extra.length)) {
        throw new TypeError("template must contain host.base64(request.audio) exactly once");
      }
      return (await sendRequest("pipe", { ...options, ...getStreamArgument(), prefix, suffix }))[0];
    },
    async receive() {
      if (unreadMessages.length && !receiverCount) return unreadMessages.shift()!;
      // Concurrent calls queue here, so that they get messages in the order of the calls.
      const previous = lastReceive;
      let release!: () => void;
      lastReceive = new Promise((resolve) => (release = resolve));
      try {
        if (receiverCount++) await previous;
        if (!unreadMessages.length) await receiveBatch();
        return unreadMessages.shift() ?? null;
      } finally {
        receiverCount--;
        release();
      }
    },
    async close() {
      if (stream !== undefined) await sendRequest("closeStream", getStreamArgument());
      unreadMessages.length = 0;
    },
    async *[Symbol.asyncIterator]() {
      for (let message; (message = await socket.receive()) !== null; ) yield message;
    },
  };
  return socket;
}

export const host: Host = {
  fetch,
  connect,
  poll,
  async sleep(milliseconds) {
    await sendRequest("sleep", { milliseconds });
  },
  base64(bytes) {
    requireInvocation();
    const suffix = bytes === audioInput ? "input" : getHandleNumber(bytes);
    if (suffix === undefined) throw new TypeError("host.base64 takes a handle; a Uint8Array has its own toBase64()");
    return getBase64Marker(suffix);
  },
  settings: {
    getSecret: async (key) => readSetting("secrets", key),
    get: async (key) => readSetting("values", key),
  },
  utf8,
};
