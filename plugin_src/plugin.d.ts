// The contract between a plugin and isobooth. A plugin sets two globals, `manifest` and `modelProvider`.

// ---- Manifest

interface Manifest {
  name?: string;
  version?: string;
  description?: string;
  /** The only hosts that the plugin may reach. None means no network. */
  egress?: (EgressEntry | DownloadEntry)[];
  modelProvider: {
    kindId: string;
    displayName: string;
    /** The host splits longer text, calls `speak` once for each part and joins the results. In UTF-16 units. */
    maxTextLength?: number;
    /** The same limit in UTF-8 bytes. */
    maxTextBytes?: number;
    /** The host splits a longer or larger recording at silences, and calls `transcribe` once for each part. */
    maxClipSeconds?: number;
    maxClipBytes?: number;
    /** The host converts WAV clips to 16-bit mono at this rate before `transcribe` sees them. */
    clipSampleRate?: number;
    /** The host resamples live audio to this rate for `transcribeStream`. Default: the caller's rate. */
    streamSampleRate?: number;
    /** The request options that the plugin passes to its vendor. It receives no others. */
    features?: Feature[];
    /** The lowest and highest `speed` that the vendor reaches. Outside it, the host changes the tempo. */
    speedRange?: [number, number];
  };
  settings?: Setting[];
  /** A provider plugin may request none. */
  permissions?: [];
}

type Feature = "speed" | "instructions" | "prompt" | "keywords" | "diarize" | "wordTimestamps";

/** `"api.example.com"`, `"{region}.example.com"` for a `select` setting, or the origin of a `url` setting. */
type EgressEntry = string | { setting: string };

/**
 * Allows a GET, with no credentials or headers, of a URL on this domain or a subdomain that an allowed host returned
 * verbatim in a 2xx response of this invocation.
 */
interface DownloadEntry {
  downloadsUnder: string;
}

/** The value of another setting of the provider. */
interface SettingReference {
  setting: string;
}

/** The host authenticates each request to the secret's hosts, so the plugin sends no credential itself. */
type SecretAuth =
  /** The secret is the password. Without `username`, it is the username. */
  | { type: "basic"; username?: string | SettingReference }
  /** `name` must look like a credential's: `key`, `api_key`, `token`. */
  | { type: "query"; name: string }
  /** The secret is the secret access key. `sessionToken` names an optional secret. */
  | {
      type: "awsSigV4";
      service: string;
      region: string | SettingReference;
      accessKeyId: SettingReference;
      sessionToken?: SettingReference;
    }
  /** The secret is the JSON key file. */
  | { type: "googleServiceAccount"; scopes: string[] }
  /** The host exchanges the secret at `tokenUrl` (https, or a `url` setting) for a bearer token. */
  | {
      type: "oauth2";
      tokenUrl: string | SettingReference;
      clientId?: string | SettingReference;
      scopes?: string[];
      audience?: string;
      /** Default: `"client_credentials"`. */
      grantType?: string;
      /** The form field that carries the secret. Default: `"client_secret"`. */
      secretField?: "client_secret" | "refresh_token" | "apikey" | "api_key";
      /** `"basic"` sends the client id and the secret in `Authorization`. Default: `"body"`. */
      clientAuthentication?: "body" | "basic";
    };

interface SettingBase {
  key: string;
  title?: string;
  description?: string;
  required?: boolean;
}

type Setting =
  | (SettingBase & {
      type: "secret";
      /** The entries of `egress` that may receive this secret. Default: all of them. */
      hosts?: EgressEntry[];
      /** The headers that may carry it, instead of the usual credential headers. With none, it may have many lines. */
      headers?: string[];
      /**
       * Where it may be used: `"POST /v1/speech"`, `"GET /v1/voices/*"`, or `"GET api.example.com/v1/**"` for one host.
       * Default: the voice endpoints on a known vendor's host, and GET, HEAD and POST on any other.
       */
      endpoints?: string[];
      auth?: SecretAuth;
      /** The plugin needs the real value, so calls fail unless the operator loads it with `reveal`. */
      needsReveal?: boolean;
    })
  | (SettingBase & { type: "number"; default?: number; min?: number; max?: number; integer?: boolean })
  | (SettingBase & { type: "boolean"; default?: boolean })
  | (SettingBase & { type: "text" | "url"; default?: string })
  | (SettingBase & { type: "select"; options: (string | { value: string; label?: string })[]; default?: string });

// ---- Calls

type Answer<Result> = Result | ModelProviderFailure | Promise<Result | ModelProviderFailure>;

interface ModelProvider {
  voices?(request: VoicesRequest, tools: ModelProviderTools): Answer<VoicePage>;
  speak?(request: SpeakRequest, tools: ModelProviderTools): Answer<SpeakResult>;
  transcribe?(request: TranscribeRequest, tools: ModelProviderTools): Answer<TranscribeResult>;
  /** Speaks text as it arrives. Without it, the host calls `speak` for each sentence. It needs `speak` beside it. */
  speakStream?(request: SpeakStreamRequest, tools: ModelProviderTools): Answer<SpeakResult | Fallback>;
  /** Transcribes live audio. Without it, the host calls `transcribe` for each utterance, so it needs that beside it. */
  transcribeStream?(
    request: TranscribeStreamRequest,
    tools: ModelProviderTools,
  ): Answer<TranscribeStreamResult | Fallback>;
  /** The same as `manifest.modelProvider.maxTextLength`, or a setting that holds it. The lower one applies. */
  maxTextLength?: number | { setting: string };
}

interface VoicesRequest {
  search?: string;
  /** The `nextCursor` of the previous page. */
  cursor?: string;
  /** Only the account's own voices. */
  mine?: boolean;
  model?: string;
}

interface VoiceSummary {
  id: string;
  name: string;
  /** An `https:` URL of a preview. Kept only if it is on an egress host, or verbatim in the bundle or a 2xx response. */
  sampleUrl?: string | null;
  /** BCP 47 tags. */
  languages?: string[];
  gender?: "female" | "male" | "neutral";
  description?: string;
}

interface VoicePage {
  voices: VoiceSummary[];
  nextCursor?: string | null;
}

interface Cue {
  name: string;
  /** A UTF-16 index into `request.text`. */
  offset: number;
}

interface SpeakRequest {
  /** The text with its cues removed. */
  text: string;
  cues: Cue[];
  voiceId: string;
  model?: string;
  language?: string;
  /** 0.25 to 4, within `speedRange`. Absent at the normal speed. */
  speed?: number;
  instructions?: string;
}

interface SpeakStreamRequest extends Omit<SpeakRequest, "text" | "cues"> {
  /**
   * Whole sentences, each within the plugin's text limit and without outer whitespace. The method may return after
   * any sentence that it has spoken; the host then calls it again with the rest.
   */
  text: AsyncIterable<Pick<SpeakRequest, "text" | "cues">>;
}

/** Returned by a stream method before it reads its input, for a model that can't stream. */
interface Fallback {
  fallback: true;
}

interface WordTiming {
  text: string;
  /** From the start of this `speak`'s audio, emitted chunks included. */
  startSeconds: number;
  endSeconds?: number;
}

/** Raw samples or an audio file. Set `audioBase64` or `audio`; neither if all was emitted. */
interface SpeakResult {
  audioBase64?: string;
  audio?: Handle | Uint8Array;
  /**
   * Describes raw mono samples, which are little-endian. Default: 24 kHz `pcm16`.
   * WAV, MP3, AAC, Ogg, FLAC, WebM and M4A are recognised by their content and need no `format`.
   */
  format?: { sampleRate: number; encoding?: "pcm16" | "float32" | "mulaw" | "alaw" };
  /** If missing or unusable, the host estimates them from the audio. */
  words?: WordTiming[];
  /** In a chunk of `speakStream`, for a vendor with no word times: the text of the audio since the last such chunk. */
  spokenText?: string;
}

interface TranscribeOptions {
  model?: string;
  /** A BCP 47 tag. */
  language?: string;
  prompt?: string;
  keywords?: string[];
  diarize?: boolean;
  wordTimestamps?: boolean;
}

interface TranscribeRequest extends TranscribeOptions {
  readonly audio: Handle;
  /** The same bytes, copied into the sandbox when first read. */
  readonly audioBase64: string;
  mediaType: "audio/wav" | "audio/mpeg" | "audio/mp4" | "audio/ogg" | "audio/webm" | "audio/flac";
  /** The clip's duration, as the host measured it. */
  clipSeconds?: number;
}

interface TranscriptWord {
  text: string;
  /** From the start of the clip, or of the live audio. */
  startSeconds: number;
  endSeconds: number;
  speaker?: string;
  /** 0 to 1. */
  confidence?: number;
}

interface TranscribeResult {
  text: string;
  /** Billed as given, up to the clip's length rounded up. If missing, 1 second is billed. */
  durationSeconds?: number;
  /** The language that the vendor detected, as a BCP 47 tag. */
  language?: string;
  words?: TranscriptWord[];
}

interface TranscribeStreamRequest extends TranscribeOptions {
  /** 16-bit little-endian mono PCM. A handle expires once 1 MiB of later audio has been read. */
  audio: AsyncIterable<Handle>;
  sampleRate: number;
}

/** For `tools.emit` in `transcribeStream`. A partial result replaces the previous partial one. */
interface TranscriptChunk {
  text: string;
  isFinal: boolean;
  startSeconds?: number;
  endSeconds?: number;
  language?: string;
  words?: TranscriptWord[];
}

interface TranscribeStreamResult {
  /** Billed as given, up to the audio's length rounded up. If missing, the audio's length is billed. */
  durationSeconds?: number;
}

type FailureKind = "keyRejected" | "noCredit" | "rateLimited" | "unavailable" | "requestRejected";

/** Created by `tools.fail`. Return it or throw it. */
interface ModelProviderFailure {
  readonly kind: FailureKind;
  readonly message: string;
}

interface ModelProviderTools {
  fail(kind: FailureKind, message: string, options?: { retryAfterSeconds?: number }): ModelProviderFailure;
  /** Delivers audio, or in `transcribeStream` a result, before the method ends. Resolves once the caller has it. */
  emit(chunk: SpeakResult | TranscriptChunk): Promise<void>;
  /** Before any audio: says that this model lacks a listed feature. For `speed`, the host then changes the tempo. */
  ignoreOption(name: Exclude<Feature, "diarize">): void;
}

// ---- Host

/** Bytes that stay in the host. A response's handle is consumed when it is used as audio. */
interface Handle {
  readonly [Symbol.toStringTag]: "Handle";
  /** Absent for a response's body, which may still be arriving. */
  readonly byteLength?: number;
}

type MultipartPart =
  | { name: string; value: string }
  | { name: string; filename: string; contentType: string; data: Handle | Uint8Array };

interface ResponseBodies {
  utf8: string;
  base64: string;
  /** Resolves at the headers. */
  handle: Handle;
  /** Resolves at the headers. Lines come without their endings, blank ones included. */
  lines: AsyncIterableIterator<string>;
}

interface FetchRequest<Encoding extends keyof ResponseBodies = "utf8"> {
  url: string;
  method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "HEAD";
  headers?: Record<string, string>;
  body?: string | Handle | Uint8Array;
  /** How a string `body` encodes its bytes. Default: `"utf8"`. */
  bodyEncoding?: "utf8" | "base64";
  /** Parts in order, instead of `body`. The host sets `Content-Type`. */
  multipart?: MultipartPart[];
  responseEncoding?: Encoding;
}

interface ResponseHead {
  status: number;
  /** Lower-case names. */
  headers: Record<string, string>;
  /** The first 8 KiB of the body as text, when the status is not 2xx. */
  errorText?: string;
}

interface FetchResponse<Body = string> extends ResponseHead {
  body: Body;
}

interface PollRequest {
  url: string;
  headers?: Record<string, string>;
  /** A field of the JSON response. Dots separate nested names and array indexes. */
  field: string;
  /** The values of `field` that end the polling, those for failure included. */
  until: (string | number | boolean)[];
  /** At least 250. Default: 1000. */
  intervalMilliseconds?: number;
}

interface PipeOptions {
  /** Audio goes as base64 in place of `host.base64(request.audio)` in this text. Default: as binary messages. */
  template?: string;
  /** Audio is held back until there is this much, and the last message is padded with silence. Default: 0. */
  minMilliseconds?: number;
  /** The most audio in one message. Default: 1000. */
  maxMilliseconds?: number;
  /** Sent each time the host detects the end of an utterance, and at the input's end if speech is still open. */
  utteranceEndMessage?: string;
  /** Sent after every 5 seconds without audio. */
  keepAliveMessage?: string;
}

/**
 * A WebSocket. Iterate it for messages: the loop ends when the vendor closes, and throws if the connection breaks.
 * `status` is 101 when it is open. Otherwise the vendor rejected the handshake, and `errorText` has the body.
 */
interface Socket extends ResponseHead, AsyncIterable<string | Uint8Array> {
  send(message: string | Uint8Array | Handle): Promise<void>;
  /** The host forwards `request.audio`, so that no frame wakes the plugin. Resolves when the input ends. */
  pipe(audio: AsyncIterable<Handle>, options?: PipeOptions): Promise<{ seconds: number; utterances: number }>;
  /** The next message, or null once the vendor has closed. */
  receive(): Promise<string | Uint8Array | null>;
  close(): Promise<void>;
  /** Set once the vendor has closed. */
  readonly closeCode?: number;
  readonly closeReason?: string;
}

interface ConnectRequest {
  url: string;
  headers?: Record<string, string>;
  /** Lets the host keep one unused socket for this provider, URL and headers. Not for a vendor that bills open time. */
  prewarm?: boolean;
}

interface Host {
  /** Rejects if the request is denied or the network fails. Uncaught, a network failure is `unavailable`. */
  fetch<Encoding extends keyof ResponseBodies = "utf8">(
    request: FetchRequest<Encoding>,
  ): Promise<FetchResponse<ResponseBodies[Encoding]>>;
  connect(request: ConnectRequest): Promise<Socket>;
  /** Repeats a GET until `field` has one of the values, or the response is not 2xx JSON. Counts as one request. */
  poll(request: PollRequest): Promise<FetchResponse>;
  sleep(milliseconds: number): Promise<void>;
  /** A marker that the host replaces with the handle's bytes in base64, in a string body or a text message. */
  base64(bytes: Handle | AsyncIterable<Handle>): string;
  settings: {
    /** A placeholder that the host replaces with the key in credential headers. Null if an optional key is not set. */
    getSecret(key: string): Promise<string | null>;
    /**
     * Any other setting; write `get<number>` or `get<boolean>` for those types. A URL has no trailing slash and keeps
     * its query. Null if not set and without a default.
     */
    get<Value extends string | number | boolean = string>(key: string): Promise<NoInfer<Value> | null>;
  };
  utf8: {
    encode(text: string): Uint8Array;
    decode(bytes: Uint8Array): string;
  };
}

declare var manifest: Manifest;
declare var modelProvider: ModelProvider;
declare var host: Host;
/** Writes to the call's receipt. */
declare var console: Record<"log" | "info" | "warn" | "error" | "debug", (...values: unknown[]) => void>;
