// Maps BCP 47 tags to Google's locales, which have a region.

import { getLanguageCode } from "isobooth";

/** The default locale of each language. */
const LOCALES = `af-ZA am-ET ar-EG az-AZ bg-BG bn-BD bs-BA ca-ES cs-CZ cy-GB da-DK de-DE el-GR en-US es-ES et-EE eu-ES
  fa-IR fi-FI fil-PH fr-FR gl-ES gu-IN he-IL hi-IN hr-HR hu-HU hy-AM id-ID is-IS it-IT ja-JP jv-ID ka-GE kk-KZ km-KH
  kn-IN ko-KR lo-LA lt-LT lv-LV mk-MK ml-IN mn-MN mr-IN ms-MY my-MM ne-NP nl-NL no-NO pl-PL pt-BR ro-RO ru-RU si-LK
  sk-SK sl-SI sq-AL sr-RS su-ID sv-SE sw-KE ta-IN te-IN th-TH tr-TR uk-UA ur-PK uz-UZ vi-VN zu-ZA`.split(/\s+/);

/** Returns the locale of `language`, with a script only for Chinese. An unlisted language is returned without one. */
function findLocale(language: string): string {
  const code = getLanguageCode(language, { tl: "fil" });
  const region = /-([A-Z]{2})\b/.exec(language)?.[1] ?? (language === "es-419" ? "MX" : undefined);
  if (code === "yue" || (code === "zh" && region === "HK")) return "yue-Hant-HK";
  if (code === "zh") return region === "TW" || language.includes("-Hant") ? "cmn-Hant-TW" : "cmn-Hans-CN";
  return region ? `${code}-${region}` : (LOCALES.find((locale) => locale.startsWith(`${code}-`)) ?? language);
}

/** Text-to-Speech takes no script, and lists Norwegian as Bokmål. */
export function getSpeechLocale(language: string): string {
  return findLocale(language).replace(/-Han[st]/, "").replace(/^no-/, "nb-");
}

/** Speech-to-Text lists Hebrew under its former code. */
export function getTranscriptionLocale(language: string): string {
  return findLocale(language).replace(/^he-/, "iw-");
}

/** Returns the usual BCP 47 tag for one of Google's locales. */
export function normalizeLocale(locale: unknown): string {
  return typeof locale === "string" ? locale.replace(/^cmn\b/, "zh").replace(/^iw\b/, "he") : "";
}
