// Maps BCP 47 tags to the language codes of vendors.

/** Speech vendors list these languages under their macrolanguage, or under the code that replaced theirs. */
const COMMON_ALIASES: Record<string, string> = { nb: "no", cmn: "zh", iw: "he", in: "id" };

/** Returns the primary subtag of `language`: `"pt"` for `"pt-BR"`. */
export function primaryLanguage(language: string | undefined): string | undefined {
  return language?.split(/[-_]/)[0]?.toLowerCase() || undefined;
}

/** Returns the code of `language` for a vendor that takes no region: `"no"` for `"nb-NO"`. `aliases` adds its own. */
export function getLanguageCode(language: string | undefined, aliases: Record<string, string> = {}) {
  const code = primaryLanguage(language);
  return code && (new Map(Object.entries({ ...COMMON_ALIASES, ...aliases })).get(code) ?? code);
}

/** Each entry is a BCP 47 code, its ISO 639-3 code and Whisper's name for the language. */
const LANGUAGES = ` af:afr:afrikaans am:amh:amharic ar:ara:arabic as:asm:assamese az:aze:azerbaijani ba:bak:bashkir
  be:bel:belarusian bg:bul:bulgarian bn:ben:bengali bo:bod:tibetan br:bre:breton bs:bos:bosnian ca:cat:catalan
  cs:ces:czech cy:cym:welsh da:dan:danish de:deu:german el:ell:greek en:eng:english es:spa:spanish et:est:estonian
  eu:eus:basque fa:fas:persian ff:ful fi:fin:finnish fo:fao:faroese fr:fra:french ga:gle gl:glg:galician
  gu:guj:gujarati ha:hau:hausa haw:haw:hawaiian he:heb:hebrew hi:hin:hindi hr:hrv:croatian ht:hat:haitian-creole
  hu:hun:hungarian hy:hye:armenian id:ind:indonesian ig:ibo is:isl:icelandic it:ita:italian ja:jpn:japanese
  jv:jav:javanese:jw ka:kat:georgian kk:kaz:kazakh km:khm:khmer kn:kan:kannada ko:kor:korean ku:kur ky:kir la:lat:latin
  lb:ltz:luxembourgish lg:lug ln:lin:lingala lo:lao lt:lit:lithuanian lv:lav:latvian mg:mlg:malagasy mi:mri:maori
  mk:mkd:macedonian ml:mal:malayalam mn:mon:mongolian mr:mar:marathi ms:msa:malay mt:mlt:maltese my:mya:myanmar
  ne:nep:nepali nl:nld:dutch nn:nno:nynorsk no:nor:norwegian ny:nya oc:oci:occitan or:ori pa:pan:punjabi pl:pol:polish
  ps:pus:pashto pt:por:portuguese ro:ron:romanian ru:rus:russian sa:san:sanskrit sd:snd:sindhi si:sin:sinhala
  sk:slk:slovak sl:slv:slovenian sn:sna:shona so:som:somali sq:sqi:albanian sr:srp:serbian su:sun:sundanese
  sv:swe:swedish sw:swa:swahili ta:tam:tamil te:tel:telugu tg:tgk:tajik th:tha:thai tk:tuk:turkmen tl:tgl:tagalog
  tr:tur:turkish tt:tat:tatar uk:ukr:ukrainian ur:urd:urdu uz:uzb:uzbek vi:vie:vietnamese wo:wol xh:xho yi:yid:yiddish
  yo:yor:yoruba yue:yue:cantonese zh:zho:chinese:cmn zu:zul `;

/** Returns the BCP 47 tag for a language that a vendor reports as `"de"`, `"deu"` or `"german"`. */
export function getLanguageTag(reported: unknown): string | undefined {
  if (typeof reported !== "string" || !/^[a-z][a-z\d -]+$/i.test(reported)) return undefined;
  const entry = new RegExp(` (\\w+)(?::\\S+)?:${reported.toLowerCase().replaceAll(" ", "-")}[\\s:]`).exec(LANGUAGES);
  return entry?.[1] ?? (/^[a-z]{2,3}(-[a-z\d]{2,8})*$/i.test(reported) ? reported : undefined);
}
