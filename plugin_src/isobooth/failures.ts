// Parses a vendor's error response.

const MAX_MESSAGE_LENGTH = 300;

/** A normalized vendor error. A field that the vendor omitted is an empty string. */
export interface Problem {
  status: number;
  code: string;
  /** The body's `status` if it is a string other than `code`, or a `reason` in its `details`. Often more specific. */
  subcode?: string;
  type: string;
  message: string;
}

/** Returns the default failure kind for a `status` that is not 2xx. */
export function kindOfStatus(status: number): FailureKind {
  if (status === 401 || status === 403) return "keyRejected";
  if (status === 402) return "noCredit";
  if (status === 429) return "rateLimited";
  if (status === 408 || status === 409 || status >= 500) return "unavailable";
  return "requestRejected";
}

/** Parses `body` as `{error: ...}`, `{detail: ...}`, the same fields at top level, or plain text. HTML is ignored. */
export function readProblem(status: number, body: string): Problem {
  const json = parseObject(body);
  const detail = json ? (json.error ?? json.detail ?? json) : /^\s*</.test(body) ? "" : body;
  // A validation error is a list, and only its first entry is reported.
  const fields: Record<string, unknown> = Object(Array.isArray(detail) ? detail[0] : detail);
  const message = findFirstString(detail, fields.message, fields.Message, fields.err_msg, fields.msg, fields.title);
  const code = findFirstString(fields.code, fields.status, fields.err_code, fields.error_code, fields.category);
  const reasons = Array.isArray(fields.details) ? fields.details.map((entry) => entry?.reason) : [];
  return {
    status,
    code,
    subcode: findFirstString(fields.status === code ? undefined : fields.status, ...reasons),
    type: findFirstString(fields.type),
    message: message.replace(/\s+/g, " ").trim().slice(0, MAX_MESSAGE_LENGTH).toWellFormed(),
  };
}

/** Returns the delay in `retry-after-ms` or `retry-after` of `headers`. The latter may be a date. */
export function retryAfterSeconds(headers: Record<string, string>): number | undefined {
  const retryAfter = headers["retry-after"] ?? "";
  const delays = [
    parseDecimal(headers["retry-after-ms"] ?? "") / 1000,
    parseDecimal(retryAfter),
    Math.max(0, Math.ceil((parseHttpDate(retryAfter) - Date.now()) / 1000)),
  ];
  return delays.find(Number.isFinite);
}

/** Returns the JSON object or array in `text`, or undefined for any other input. */
export function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(text.startsWith("\ufeff") ? text.slice(1) : text);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}

/** Parses each date format of RFC 9110. The asctime format is in GMT, but does not say so. */
function parseHttpDate(text: string): number {
  return /^[a-z]{3}.+ \d\d:\d\d:\d\d (GMT|\d{4})$/i.test(text) ? Date.parse(text.replace(/( GMT)?$/, " GMT")) : NaN;
}

function parseDecimal(text: string): number {
  return /^\d+(\.\d+)?$/.test(text) ? Number(text) : NaN;
}

function findFirstString(...values: unknown[]): string {
  return values.find((value) => typeof value === "string") ?? "";
}
