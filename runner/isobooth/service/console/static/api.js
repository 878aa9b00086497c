// The API client. The token is sent only in the Authorization header, or as a WebSocket subprotocol.

// Session storage persists across reloads until the tab closes.
const TOKEN_STORAGE_KEY = "isobooth.token";
const ACCOUNT_STORAGE_KEY = "isobooth.account";

/** An error response or a network failure. `detail` is the response's `error` object. */
export class ApiError extends Error {
  /** @param {Api.ErrorDetail} detail */
  constructor(detail) {
    super(detail.message);
    this.detail = detail;
  }
}

/** @param {unknown} error @param {string} code @returns {error is ApiError} */
export const hasErrorCode = (error, code) => error instanceof ApiError && error.detail.code === code;
/** @param {unknown} error */
export const isAbortError = (error) => error instanceof DOMException && error.name === "AbortError";

/** Dispatches `invalid` when the service rejects the token. */
export const tokenEvents = new EventTarget();
export const getToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY);
/** Returns the account that an operator manages instead of the token's own, or null. */
export const getManagedAccount = () => sessionStorage.getItem(ACCOUNT_STORAGE_KEY);

/** @param {string} token */
export function storeToken(token) {
  // Strips characters that never occur in a token and are invalid in a header value.
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token.replace(/[^!-~]/g, ""));
  storeManagedAccount(null);
}

export const clearToken = () => sessionStorage.removeItem(TOKEN_STORAGE_KEY);

/** @param {string | null} name */
export function storeManagedAccount(name) {
  if (name) sessionStorage.setItem(ACCOUNT_STORAGE_KEY, name);
  else sessionStorage.removeItem(ACCOUNT_STORAGE_KEY);
}

/** A template tag that percent-encodes each segment. @param {TemplateStringsArray} parts @param {string[]} segments */
export const encodePath = (parts, ...segments) => String.raw(parts, ...segments.map(encodeURIComponent));

/** @typedef {"json" | "blob"} BodyType */
/** @typedef {Record<string, string | null>} Query Empty and null values are omitted. */

/**
 * @template [Result=never]
 * @param {"GET" | "POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} route Relative to `api/`.
 * @param {{ json?: object, form?: FormData, query?: Query, signal?: AbortSignal, responseType?: BodyType }} options
 * @returns {Promise<Result>}
 */
export async function sendRequest(method, route, { json, form, query = {}, signal, responseType = "json" } = {}) {
  const url = new URL(`api/${route}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  const headers = new Headers({ Authorization: `Bearer ${getToken()}` });
  const managedAccount = getManagedAccount();
  if (managedAccount) headers.set("Isobooth-Account", managedAccount);
  if (json) headers.set("Content-Type", "application/json");
  let response, body;
  try {
    response = await fetch(url, { method, headers, body: json ? JSON.stringify(json) : form, signal });
    body = response.status === 204 ? undefined : await response[response.ok ? responseType : "json"]();
  } catch {
    signal?.throwIfAborted();
    throw createUnreachableError(response);
  }
  if (response.ok) return body;
  throw body?.error?.code ? createApiError(body.error) : createUnreachableError(response);
}

/** @param {Api.ErrorDetail} detail */
export function createApiError(detail) {
  // A key that the vendor rejects also yields 401, so check the error code instead of the status.
  if (detail.code === "invalidToken") tokenEvents.dispatchEvent(new Event("invalid"));
  return new ApiError(detail);
}

/** @param {Response} [response] */
export function createUnreachableError(response) {
  const message = response ? `The response (status ${response.status}) was truncated or came from a proxy.` : "";
  return new ApiError({ type: "unreachable", code: "unreachable", message });
}
