// URL construction, since the sandbox has no `URL`.

type QueryValue = string | number | boolean;

/** Undefined values are omitted, and an array repeats its name. */
export type Query = Record<string, QueryValue | QueryValue[] | undefined>;

/** Returns `baseUrl` with `path` inserted before its query, if it has one. */
export function appendPath(baseUrl: string, path: string): string {
  return baseUrl.replace(/\?|$/, (separator) => path + separator);
}

/** Returns `url` with the escaped pairs of `query` after its own. */
export function appendQuery(url: string, query: Query = {}): string {
  const escape = (component: QueryValue) => encodeURIComponent(String(component).toWellFormed());
  const pairs = Object.entries(query).flatMap(([name, values = []]) =>
    [values].flat().map((value) => `${escape(name)}=${escape(value)}`),
  );
  return pairs.length ? `${url}${url.includes("?") ? "&" : "?"}${pairs.join("&")}` : url;
}
