// The response fields that the console reads. Each type is named after its schema in /openapi.json.

declare namespace Api {
  type ModelType = "tts" | "stt";

  interface IdentityResponse {
    account: string;
    operator: boolean;
    calls_only: boolean;
    limits: { recording_bytes: number; text_length: number };
  }

  interface AccountLimits {
    monthly_characters: number | null;
    monthly_audio_seconds: number | null;
    requests_per_minute: number | null;
  }

  interface AccountInfo {
    name: string;
    limits: AccountLimits;
  }

  interface QuotaStatus {
    limits: AccountLimits;
    characters: number;
    audio_seconds: number;
    resets_at: string;
  }

  interface TokenInfo {
    id: string;
    account: string;
    label: string;
    operator: boolean;
    calls_only: boolean;
    created_at: string;
    expires_at: string | null;
  }

  interface NewToken extends TokenInfo {
    token: string;
  }

  interface SettingInfo {
    key: string;
    title: string | null;
    description: string | null;
    type: "secret" | "text" | "select" | "url" | "number" | "boolean";
    min: number | null;
    max: number | null;
    integer: boolean;
    multiline: boolean;
    required: boolean;
    default: string | null;
    options: { value: string; label: string | null }[];
  }

  interface Kind {
    kind: string;
    display_name: string;
    label: string;
    methods: string[];
    settings: SettingInfo[];
  }

  interface SecretScope {
    key: string;
    hosts: string[];
    headers: string[];
    endpoints: string[] | null;
    auth: string | null;
    needs_reveal: boolean;
  }

  interface Permissions {
    hosts: string[];
    secrets: SecretScope[];
    endpoints: string[];
    token_endpoints: string[];
    download_domains: string[];
  }

  interface BundlePublisher {
    public_key: string;
    name: string | null;
    trusted: boolean;
    signed_at: string;
  }

  interface BundleInfo extends Kind {
    sha256: string;
    size: number;
    source: string;
    publisher: BundlePublisher | null;
    permissions: Permissions;
  }

  interface Review extends BundleInfo {
    installed_sha256: string | null;
    takeover: boolean;
    providers: number;
    widenings: string[];
    warnings: string[];
    needs_approval: boolean;
    key_choices: ("keep" | "clear")[];
    broken_providers: number;
    broken_models: number;
    unapproved_endpoints: string[];
    review_id: string;
  }

  interface PluginDependent {
    account: string;
    providers: number;
    keys: number;
    models: number;
  }

  interface PluginInfo extends BundleInfo {
    reveal: string[];
    pending: Review | null;
  }

  interface Installation {
    status: "installed" | "upgraded" | "unchanged" | "pending";
  }

  interface ModelInfo {
    id: string;
    provider: string;
    name: string;
    type: ModelType;
    problem: string | null;
  }

  interface AliasTarget {
    model: string;
    voices: Record<string, string>;
  }

  interface AliasInfo {
    name: string;
    type: ModelType;
    targets: AliasTarget[];
    timeout: number | null;
    problem: string | null;
  }

  interface ProviderInfo {
    name: string;
    kind: string;
    label: string;
    settings: Record<string, string>;
    secrets_set: string[];
    private_origins: string[];
    banner: { kind: string; message: string } | null;
    problem: string | null;
    models: ModelInfo[];
  }

  interface StoredRequest {
    method: string | null;
    host: string | null;
    status: number | null;
    bytes_sent: number;
    bytes_received: number;
    seconds: number;
    refused: boolean;
    failed: boolean;
  }

  interface RequestRecord extends Omit<StoredRequest, "refused" | "failed"> {
    path: string;
    refused: string | null;
    error: string | null;
  }

  interface StoredReceipt {
    requests: StoredRequest[];
    settings_read: string[];
    cpu_seconds: number;
    seconds: number;
    log_lines: number;
  }

  interface Receipt extends Omit<StoredReceipt, "requests" | "log_lines"> {
    plugin: string;
    method: string;
    outcome: string;
    requests: RequestRecord[];
    logs: string[];
    ignored_options: string[];
    attempts: Receipt[];
    cache_hit: boolean;
  }

  interface ErrorDetail {
    message: string;
    type: string;
    code: string;
    stack?: string | null;
    receipt?: Receipt | null;
    details?: { max_bytes?: number; retry_after_seconds?: number };
    request_id?: string | null;
  }

  interface VoiceSchema {
    id: string;
    name: string;
    sample_url: string | null;
    languages: string[];
    gender: string | null;
    description: string | null;
  }

  interface VoicePageResponse {
    voices: VoiceSchema[];
    next_cursor: string | null;
    receipt: Receipt;
  }

  interface WordSchema {
    text: string;
    start_seconds: number;
    end_seconds: number | null;
  }

  interface TranscriptWordSchema extends WordSchema {
    speaker: string | null;
  }

  interface SegmentSchema extends WordSchema {
    speaker: string | null;
  }

  interface SpeechMetadata {
    text: string;
    duration_seconds: number;
    words: WordSchema[];
    words_estimated: boolean;
    cues: { name: string; offset: number }[];
    receipt: Receipt;
  }

  interface TranscriptResponse {
    text: string;
    language: string | null;
    billed_seconds: number;
    clip_seconds: number;
    words: TranscriptWordSchema[];
    words_estimated: boolean;
    segments: SegmentSchema[];
    srt: string;
    vtt: string;
    receipt: Receipt;
  }

  interface UsageTotal {
    account: string;
    token_id: string | null;
    provider: string | null;
    model: string | null;
    method: string;
    calls: number;
    failures: number;
    cancelled: number;
    cache_hits: number;
    characters: number;
    audio_seconds: number;
    billed_seconds: number;
  }

  interface UsageRecord extends Omit<UsageTotal, "calls" | "failures" | "cancelled" | "cache_hits"> {
    id: number;
    started_at: string;
    request_id: string | null;
    alias: string | null;
    attempt: number;
    outcome: string;
    cache_hit: boolean;
    receipt: StoredReceipt;
  }

  // WebSocket messages, which OpenAPI does not describe.
  type SpeechStreamMessage = { type: "started" } | { type: "words"; words: WordSchema[] };
  type CaptionMessage = {
    type: "transcript";
    text: string;
    is_final: boolean;
    start_seconds: number;
    words: TranscriptWordSchema[];
  };
  type TranscriptStreamMessage = { type: "started" } | CaptionMessage;
}
