// Voice lists: their fields, and search and pagination for a vendor that returns all voices in one response.

import { getLanguageTag } from "./languages";

const PAGE_SIZE = 200;
const GENDERS = new Map<string, VoiceSummary["gender"]>([
  ["female", "female"],
  ["feminine", "female"],
  ["male", "male"],
  ["masculine", "male"],
  ["neutral", "neutral"],
  ["gender_neutral", "neutral"],
  ["non-binary", "neutral"],
]);

/** Returns the page at `cursor` of the `voices` whose id or name contains each word of `search`; none if `mine`. */
export function pageOfVoices(
  voices: VoiceSummary[],
  { search = "", cursor, mine }: VoicesRequest,
  tools: ModelProviderTools,
): VoicePage {
  if (cursor && !/^\d+$/.test(cursor)) {
    throw tools.fail("requestRejected", `cursor must be a page's nextCursor, got ${JSON.stringify(cursor)}`);
  }
  const words = search.toLowerCase().split(/\s+/);
  const distinct = mine ? [] : [...new Map(voices.map((voice) => [voice.id, voice])).values()];
  const matches = distinct.filter(({ id, name }) =>
    words.every((word) => `${id} ${name}`.toLowerCase().includes(word)),
  );
  const start = Number(cursor ?? 0);
  const end = start + PAGE_SIZE;
  return { voices: matches.slice(start, end), nextCursor: end < matches.length ? String(end) : null };
}

/** Returns the contract's gender for a vendor's `label`, or undefined if it names none. */
export function parseGender(label: unknown): VoiceSummary["gender"] {
  return GENDERS.get(String(label).toLowerCase());
}

/** Returns the distinct BCP 47 tags for a voice's `languages`, without those that are missing or unknown. */
export function listLanguageTags(languages: unknown[]): string[] {
  return [...new Set(languages.flatMap((language) => getLanguageTag(language) ?? []))];
}
