// The voices of the provider's region, and their engines.

import { type Api, listLanguageTags, parseGender } from "isobooth";

/** Polly's codes that are not the usual BCP 47 tag. */
const LANGUAGE_TAGS = new Map(Object.entries({ arb: "ar", "cmn-CN": "zh-CN", "en-GB-WLS": "en-GB" }));

interface ListedVoice {
  Id?: string;
  Name?: string;
  Gender?: string;
  LanguageCode?: string;
  AdditionalLanguageCodes?: string[] | null;
  SupportedEngines?: string[] | null;
}

interface VoiceList {
  Voices?: ListedVoice[];
  NextToken?: string | null;
}

export async function getBaseUrl(): Promise<string> {
  return `https://polly.${await host.settings.get("region")}.amazonaws.com/v1`;
}

/** Returns the voices that have `engine`, or all of them. Polly has no search, so every page is read. */
export async function fetchVoices(api: Api, engine?: string) {
  const voices: ListedVoice[] = [];
  let nextToken: string | undefined;
  do {
    const query = { Engine: engine, NextToken: nextToken };
    const page: VoiceList = await api.json({ url: `${await getBaseUrl()}/voices`, query });
    voices.push(...api.list(page.Voices));
    nextToken = page.NextToken || undefined;
  } while (nextToken);
  return voices.map((voice) => parseVoice(api, voice));
}

function parseVoice(api: Api, voice: ListedVoice): { summary: VoiceSummary; engines: string[] } {
  const id = api.text(voice.Id);
  const engines = api.list(voice.SupportedEngines ?? []);
  const codes = [voice.LanguageCode ?? "", ...api.list(voice.AdditionalLanguageCodes ?? [])];
  const languages = listLanguageTags(codes.map((code) => LANGUAGE_TAGS.get(code) ?? code));
  const name = `${voice.Name || id}${languages[0] ? ` (${languages[0]})` : ""}`;
  const description = engines.length ? `Engines: ${engines.join(", ")}` : undefined;
  return { summary: { id, name, languages, gender: parseGender(voice.Gender), description }, engines };
}
