// Requests to one vendor. Every vendor error is thrown as a failure, so a plugin's methods need no error handling.

import { kindOfStatus, parseObject, type Problem, readProblem, retryAfterSeconds } from "./failures";
import { LiveSocket } from "./live-socket";
import { getSecretFor, isOutsideSecretHosts } from "./secrets";
import { appendQuery, type Query } from "./urls";

const REQUEST_ID_HEADERS = ["x-request-id", "request-id", "dg-request-id", "x-amzn-requestid"];

export interface Vendor {
  /** The name used in error messages. */
  name: string;
  /** The headers that carry the secret. They are omitted if it is unset, or if its `hosts` exclude the request's. */
  credentials?(key: string): Record<string, string>;
  /** The setting for `credentials`. Default: `apiKey`, or else the first secret without `auth`. */
  secretKey?: string;
  /** The response header that holds an error's code, in lower case. */
  errorCodeHeader?: string;
  /** Returns the failure kind for `problem`, or undefined to use `kindOfStatus`. */
  kindOf?(problem: Problem & Pick<ResponseHead, "headers">): FailureKind | undefined;
}

export interface ApiRequest extends Omit<FetchRequest, "responseEncoding"> {
  /** Added to `url`, escaped. Undefined values are omitted, and an array repeats its name. */
  query?: Query;
  /** A body to send as JSON. */
  json?: unknown;
}

type SocketRequest = ConnectRequest & Pick<ApiRequest, "query">;

/** An HTTP and WebSocket client for `vendor`. It adds the credentials, and creates failures with `tools`. */
export class Api {
  constructor(
    private readonly vendor: Vendor,
    readonly tools: ModelProviderTools,
  ) {}

  /** Sends `request`, as a POST if it has a body, and returns the response for any status. */
  async fetch<Encoding extends keyof ResponseBodies>(request: ApiRequest, responseEncoding: Encoding) {
    const { query, json, ...rest } = request;
    const content = json === undefined ? rest : { ...rest, body: JSON.stringify(json) };
    const typeHeader: Record<string, string> = json === undefined ? {} : { "Content-Type": "application/json" };
    return host.fetch({
      method: content.body === undefined && content.multipart === undefined ? "GET" : "POST",
      ...content,
      url: appendQuery(request.url, query),
      headers: { ...(await this.getCredentialHeaders(request.url)), ...typeHeader, ...request.headers },
      responseEncoding,
    });
  }

  /** Returns the JSON response to `request`. Its type is not checked: validate fields with `text` and `list`. */
  async json<ResponseBody>(request: ApiRequest): Promise<ResponseBody> {
    return this.parse(this.accept(await this.fetch(request, "utf8")));
  }

  /** Yields each line of the response to `request` as parsed JSON, as it arrives. */
  async *jsonLines<Line>(request: ApiRequest): AsyncGenerator<Line> {
    for await (const line of this.accept(await this.fetch(request, "lines"))) {
      if (line.trim()) yield this.parse<Line>(line);
    }
  }

  /** Yields the data of each server-sent event in the response to `request` as parsed JSON, as it arrives. */
  async *jsonEvents<Event>(request: ApiRequest): AsyncGenerator<Event> {
    const dataLines: string[] = [];
    for await (const line of this.accept(await this.fetch(request, "lines"))) {
      if (line.startsWith("data:")) dataLines.push(line.slice("data:".length));
      else if (!line && dataLines.length) yield this.parse<Event>(dataLines.splice(0).join("\n"));
    }
    if (dataLines.length) yield this.parse<Event>(dataLines.join("\n"));
  }

  /** Runs `host.poll` with the credentials, and returns the last JSON response. */
  async poll<ResponseBody>(request: PollRequest): Promise<ResponseBody> {
    const headers = { ...(await this.getCredentialHeaders(request.url)), ...request.headers };
    return this.parse(this.accept(await host.poll({ ...request, headers })));
  }

  /** Returns the response to `request` as a `speak` result. The audio never enters the sandbox. */
  async audio(request: ApiRequest): Promise<SpeakResult> {
    const response = await this.fetch(request, "handle");
    // The status of a download that carried no secret says nothing about the account.
    if (response.status >= 300 && (await isOutsideSecretHosts(request.url))) {
      throw this.tools.fail("unavailable", `the download of ${this.vendor.name}'s audio returned ${response.status}`);
    }
    const audio = this.accept(response);
    const rate = /;\s*(?:sample_?)?rate="?(\d+)/i.exec(response.headers["content-type"] ?? "");
    return rate ? { audio, format: { sampleRate: Number(rate[1]) } } : { audio };
  }

  /** Opens a WebSocket to `url`. Throws a failure if the handshake's status is not 101. */
  async connect({ url, query, headers, prewarm }: SocketRequest): Promise<Socket> {
    const allHeaders = { ...(await this.getCredentialHeaders(url)), ...headers };
    const socket = await host.connect({ url: appendQuery(url, query), headers: allHeaders, prewarm });
    if (socket.status === 101) return socket;
    throw socket.status < 300 ? this.unreadable() : this.createHttpFailure(socket);
  }

  /** Opens a WebSocket as `connect` does, for concurrent sending and receiving. */
  async connectLive(request: SocketRequest): Promise<LiveSocket> {
    return new LiveSocket(this, await this.connect(request));
  }

  /** Returns the `value` of the option `name` if `isSupported`. Otherwise reports the option as ignored. */
  selectOption<Value>(name: Exclude<Feature, "diarize">, value: Value, isSupported: boolean): Value | undefined {
    if (isSupported || value === undefined) return value;
    this.tools.ignoreOption(name);
    return undefined;
  }

  /** Returns the body of `response`. Throws a failure if its status is not 2xx. */
  accept<Body>(response: FetchResponse<Body>): Body {
    if (response.status >= 300) throw this.createHttpFailure(response);
    return response.body;
  }

  /** Parses `text` as a JSON object or array. Throws `unavailable` if it is neither. */
  parse<ResponseBody>(text: string): ResponseBody {
    const responseBody = parseObject(text);
    if (!responseBody) throw this.unreadable();
    return responseBody as ResponseBody;
  }

  /** Returns `value`. Throws `unavailable` if it is not a string. */
  text(value: string | null | undefined): string {
    if (typeof value !== "string") throw this.unreadable();
    return value;
  }

  /** Returns `value`. Throws `unavailable` if it is not an array, or contains null. */
  list<Item>(value: Item[] | null | undefined): Item[] {
    if (!Array.isArray(value) || value.some((item) => item === null)) throw this.unreadable();
    return value;
  }

  /** Returns `value`, the argument `name`. Throws `requestRejected` unless it is one plain segment of a path. */
  validatePathSegment(name: string, value: string): string {
    // Escaping is insufficient: ".." has no escape, and servers decode "%2F" before routing.
    if (/^[\w-][\w.-]*$/.test(value)) return value;
    const message = `${name} may contain only letters, digits, -, _ and inner dots, got ${JSON.stringify(value)}`;
    throw this.tools.fail("requestRejected", message);
  }

  /** Returns the failure for an error inside a stream. `problem.status` is the equivalent HTTP status. */
  streamFailure(problem: Problem): ModelProviderFailure {
    const message = `${this.vendor.name} reported an error${formatErrorDetails(problem)}`;
    return this.tools.fail(this.classifyError(problem), message);
  }

  /** Returns the `unavailable` failure for a malformed response. */
  unreadable(): ModelProviderFailure {
    return this.tools.fail("unavailable", `${this.vendor.name} sent a malformed response`);
  }

  private createHttpFailure({ status, errorText = "", headers }: ResponseHead): ModelProviderFailure {
    const problem = readProblem(status, errorText);
    // AWS appends a namespace URL to the code, after a colon.
    problem.code = headers[this.vendor.errorCodeHeader ?? ""]?.split(":")[0] || problem.code;
    // The vendor's support asks for this.
    const requestId = REQUEST_ID_HEADERS.map((name) => headers[name]).find(Boolean);
    if (requestId) console.warn(`${this.vendor.name} request id: ${requestId}`);
    const message = `${this.vendor.name} returned ${status}${formatErrorDetails(problem)}`;
    const kind = this.classifyError(problem, headers);
    return this.tools.fail(kind, message, { retryAfterSeconds: retryAfterSeconds(headers) });
  }

  private classifyError(problem: Problem, headers: Record<string, string> = {}): FailureKind {
    return this.vendor.kindOf?.({ ...problem, headers }) ?? kindOfStatus(problem.status);
  }

  private async getCredentialHeaders(url: string): Promise<Record<string, string>> {
    if (!this.vendor.credentials) return {};
    const key = await getSecretFor(url, this.vendor.secretKey);
    return key === null ? {} : this.vendor.credentials(key);
  }
}

function formatErrorDetails({ code, subcode, message }: Problem): string {
  const codes = [code, subcode].filter(Boolean).join(", ");
  return (codes && ` (${codes})`) + (message && `: ${message}`);
}
