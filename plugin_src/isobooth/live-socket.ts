// A WebSocket that sends its input and receives its results concurrently.

import type { Api } from "./api";
import type { Problem } from "./failures";

/** After a failed send, how long to wait for a message or close frame that has the cause. */
const FAILURE_GRACE_MILLISECONDS = 2000;
const INVALID_PAYLOAD_CLOSE_CODE = 1007;
/** 1005 stands for a close frame without a code. */
const NORMAL_CLOSE_CODES = [1000, 1005, 0];

/** A vendor may close a socket that has been unused for longer. */
const MAX_UNUSED_MILLISECONDS = 5000;

type Message = string | Uint8Array;

/** Shares one `host.sleep` between waits, since a sleep cannot be cancelled. */
export class Timer {
  private pendingSleep?: Promise<unknown>;

  /** Resolves at `time`, a value of `Date.now()`. */
  async waitUntil(time: number): Promise<undefined> {
    while (Date.now() < time) {
      await (this.pendingSleep ??= host.sleep(time - Date.now() + 1).then(() => (this.pendingSleep = undefined)));
    }
  }
}

/**
 * Calls `connect` now, so that the handshake overlaps the wait for text. The returned function gives that socket the
 * first time, unless it has been unused for too long, and a new one after that.
 */
export function preconnect(connect: () => Promise<LiveSocket>): () => Promise<LiveSocket> {
  let early: Promise<{ live: LiveSocket; openTime: number }> | undefined;
  early = connect().then((live) => ({ live, openTime: Date.now() }));
  // The rejection is thrown when the socket is needed.
  early.catch(() => {});
  return async () => {
    const pending = early;
    early = undefined;
    if (pending) {
      const { live, openTime } = await pending;
      if (Date.now() - openTime < MAX_UNUSED_MILLISECONDS) return live;
      live.close().catch(() => {});
    }
    return connect();
  };
}

export class LiveSocket {
  /** Whether the `send` of `startSending` has finished. */
  isInputFinished = false;
  /** Whether the vendor has closed the connection. */
  isClosed = false;
  private sendFailure?: { error: unknown };
  private pendingMessage?: Promise<Message | null>;
  private interruptReceive?: () => void;
  private readonly timer = new Timer();

  constructor(
    private readonly api: Api,
    readonly socket: Socket,
  ) {}

  /** Whether the vendor closed the connection without an error, after the end of the input. */
  get isClosedNormally(): boolean {
    return this.isInputFinished && this.isClosed && NORMAL_CLOSE_CODES.includes(this.socket.closeCode ?? 0);
  }

  /** Sends `message`, as JSON unless it is a string. */
  send(message: string | object): Promise<void> {
    return this.socket.send(typeof message === "string" ? message : JSON.stringify(message));
  }

  /** Runs `send` in the background, then sends `endMessage`. A failure is thrown after the messages received so far. */
  startSending(send: () => Promise<unknown>, endMessage?: string | object): void {
    const run = async () => {
      await send();
      this.isInputFinished = true;
      if (endMessage) await this.send(endMessage);
    };
    void run()
      .catch((error: unknown) => (this.sendFailure = { error }))
      .then(() => this.interruptReceive?.());
  }

  /** Yields messages until the vendor closes, or until the input has finished and `isComplete()` holds. */
  async *readMessages(isComplete = () => false): AsyncGenerator<Message> {
    while (!this.isClosed && !(this.isInputFinished && isComplete())) {
      const { sendFailure } = this;
      const message = await this.receive(sendFailure && FAILURE_GRACE_MILLISECONDS);
      if (message !== undefined) yield message;
      else if (sendFailure && !this.isClosed) throw sendFailure.error;
    }
  }

  /** Yields messages until the vendor closes, `isComplete()` holds, or none arrives for `milliseconds`. */
  async *drainMessages(milliseconds: number, isComplete: () => boolean): AsyncGenerator<Message> {
    while (!this.isClosed && !isComplete()) {
      const message = await this.receive(milliseconds);
      if (message === undefined) return;
      yield message;
    }
  }

  /** Parses a text message as JSON. Throws `unavailable` for any other message. */
  parse<Event>(message: Message): Event {
    if (typeof message !== "string") throw this.api.unreadable();
    return this.api.parse<Event>(message);
  }

  /** Returns the failure for a session that ended early. `problem` overrides what the close frame implies. */
  createCloseFailure(problem?: Partial<Problem>): ModelProviderFailure {
    const { closeCode, closeReason } = this.socket;
    return this.api.streamFailure({
      status: closeCode === INVALID_PAYLOAD_CLOSE_CODE ? 400 : 500,
      code: closeCode ? String(closeCode) : "",
      type: "",
      message: `the connection closed before the last result${closeReason ? `: ${closeReason}` : ""}`,
      ...problem,
    });
  }

  /** Sends `lastMessage` and closes the socket. Every result has arrived, so a failure to send is ignored. */
  async close(lastMessage?: object): Promise<void> {
    if (lastMessage) await this.send(lastMessage).catch(() => {});
    await this.socket.close();
  }

  /** Returns the next message, or undefined after a close, a timeout or the end of sending. */
  private async receive(timeoutMilliseconds?: number): Promise<Message | undefined> {
    // `Promise.race` with the sender's promise would retain one reaction for each message of the call.
    const message = await new Promise<Message | null | undefined>((resolve, reject) => {
      this.interruptReceive = () => resolve(undefined);
      (this.pendingMessage ??= this.socket.receive()).then(resolve, reject);
      if (timeoutMilliseconds) this.timer.waitUntil(Date.now() + timeoutMilliseconds).then(resolve, reject);
    });
    if (message !== undefined) this.pendingMessage = undefined;
    this.isClosed = message === null;
    return message ?? undefined;
  }
}
