// The server's voices. The list is not part of OpenAI's API, so each server has its own schema.

import { type Api, appendPath, listLanguageTags, parseGender } from "isobooth";

const VOICE_LIST_PATHS = ["/audio/voices", "/voices"];

interface VoiceFields {
  voice_id?: string;
  id?: string;
  name?: string;
  display_name?: string;
  filename?: string;
  language?: unknown;
  languages?: unknown;
  gender?: unknown;
  description?: unknown;
  /** Present if the entry is a model that contains its voices. */
  voices?: ListedVoice[];
  model?: string;
}

type ListedVoice = string | VoiceFields;
type VoiceList = ListedVoice[] | Partial<Record<"voices" | "data" | "items", ListedVoice[] | Record<string, unknown>>>;

/** Returns the voices that the server at `baseUrl` lists for `model`; none if it has no list. */
export async function fetchVoices(api: Api, baseUrl: string, model: string | undefined): Promise<VoiceSummary[]> {
  for (const path of VOICE_LIST_PATHS) {
    const response = await api.fetch({ url: appendPath(baseUrl, path), query: { model } }, "utf8");
    if (response.status === 404 || response.status === 405) continue;
    return readEntries(api, api.parse<VoiceList>(api.accept(response)))
      .flatMap((entry) => {
        if (typeof entry === "string" || !entry.voices) return entry;
        return model && (entry.model ?? entry.id) !== model ? [] : api.list(entry.voices);
      })
      .map((entry) => parseVoice(api, typeof entry === "string" ? { id: entry } : entry));
  }
  console.warn("The server lists no voices. Check baseUrl, or name them in the voices setting.");
  return [];
}

function readEntries(api: Api, responseBody: VoiceList): ListedVoice[] {
  const entries = Array.isArray(responseBody)
    ? responseBody
    : (responseBody.voices ?? responseBody.data ?? responseBody.items);
  if (!entries || typeof entries !== "object") throw api.unreadable();
  if (Array.isArray(entries)) return api.list(entries);
  return Object.entries(entries).map(([id, fields]) => ({ ...(typeof fields === "object" && fields), voice_id: id }));
}

function parseVoice(api: Api, voice: VoiceFields): VoiceSummary {
  // Where an entry has both, `id` includes the model and `voice_id` is what a request takes.
  const id = api.text(voice.voice_id ?? voice.id ?? voice.name ?? voice.filename);
  return {
    id,
    name: api.text(voice.display_name || voice.name || id),
    languages: listLanguageTags([voice.languages, voice.language].flat()),
    gender: parseGender(voice.gender),
    description: typeof voice.description === "string" ? voice.description : undefined,
  };
}
