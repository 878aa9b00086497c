// Azure's regions and transcription locales.

import { primaryLanguage } from "isobooth";

export const REGIONS =
  `australiaeast brazilsouth canadacentral canadaeast centralindia centralus eastasia eastus eastus2
  francecentral germanywestcentral italynorth japaneast japanwest koreacentral northcentralus northeurope norwayeast
  qatarcentral southafricanorth southcentralus southeastasia swedencentral switzerlandnorth switzerlandwest uaenorth
  uksouth ukwest westcentralus westeurope westus westus2 westus3`.split(/\s+/);

/** The first locale of each language is its default. */
const LOCALES = `af-ZA am-ET ar-SA ar-AE ar-BH ar-DZ ar-EG ar-IL ar-IQ ar-JO ar-KW ar-LB ar-LY ar-MA ar-OM ar-PS ar-QA
  ar-SY ar-TN ar-YE as-IN az-AZ bg-BG bn-IN bs-BA ca-ES cs-CZ cy-GB da-DK de-DE de-AT de-CH el-GR en-US en-AU en-CA
  en-GB en-GH en-HK en-IE en-IN en-KE en-NG en-NZ en-PH en-SG en-TZ en-ZA es-ES es-AR es-BO es-CL es-CO es-CR es-CU
  es-DO es-EC es-GQ es-GT es-HN es-MX es-NI es-PA es-PE es-PR es-PY es-SV es-US es-UY es-VE et-EE eu-ES fa-IR fi-FI
  fil-PH fr-FR fr-BE fr-CA fr-CH ga-IE gl-ES gu-IN he-IL hi-IN hr-HR hu-HU hy-AM id-ID is-IS it-IT it-CH ja-JP jv-ID
  ka-GE kk-KZ km-KH kn-IN ko-KR lo-LA lt-LT lv-LV mk-MK ml-IN mn-MN mr-IN ms-MY mt-MT my-MM nb-NO ne-NP nl-NL nl-BE
  or-IN pa-IN pl-PL ps-AF pt-BR pt-PT ro-RO ru-RU si-LK sk-SK sl-SI so-SO sq-AL sr-RS sr-ME sr-XK sv-SE sw-KE sw-TZ
  ta-IN te-IN th-TH tr-TR uk-UA ur-IN uz-UZ vi-VN wuu-CN yue-CN zh-CN zh-CN-shandong zh-CN-sichuan zh-HK zh-TW
  zu-ZA`.split(/\s+/);

/** Azure's code for a language that it lists under another. */
const ALIASES = new Map(Object.entries({ no: "nb", tl: "fil", jw: "jv", iw: "he", in: "id", cmn: "zh" }));
/** The region that a script or an area implies. */
const IMPLIED_REGIONS = new Map(Object.entries({ hant: "tw", "419": "mx" }));

/** Returns the locale closest to the BCP 47 tag `language`, or undefined if Azure lacks the language. */
export function findLocale(language: string): string | undefined {
  const primary = primaryLanguage(language) ?? "";
  const code = ALIASES.get(primary) ?? primary;
  const subtags = language.toLowerCase().split(/[-_]/).slice(1);
  const locales = LOCALES.filter((locale) => locale.startsWith(`${code}-`));
  const suffixes = [subtags.join("-"), ...subtags, ...subtags.flatMap((subtag) => IMPLIED_REGIONS.get(subtag) ?? [])];
  const findMatch = (suffix: string) => locales.find((locale) => locale.toLowerCase() === `${code}-${suffix}`);
  return suffixes.map(findMatch).find(Boolean) ?? locales[0];
}

/** Returns the host of `service` in the provider's region. */
export async function getHost(service: "tts.speech" | "stt.speech" | "api.cognitive"): Promise<string> {
  return `${await host.settings.get("region")}.${service}.microsoft.com`;
}
