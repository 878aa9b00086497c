// Speech synthesis. The audio and its speech marks are two requests.

import { type Api, escapeXml, NO_SPEECH, passages, pauseMilliseconds, primaryLanguage, spokenText } from "isobooth";
import { fetchVoices, getBaseUrl } from "./voices";

const DEFAULT_ENGINE = "neural";
/** For a voice without the default engine, from the lowest price to the highest. */
const OTHER_ENGINES = ["standard", "generative", "long-form"];
const MAX_SSML_LENGTH = 6000;
/** These speak Indian English unless `LanguageCode` selects Hindi. */
const HINDI_VOICES = ["Aditi", "Kajal"];

interface SpeechMark {
  type?: string;
  time?: number;
  value?: string;
}

export async function speak(api: Api, request: SpeakRequest): Promise<SpeakResult> {
  const text = spokenText(request);
  if (!text) return NO_SPEECH;
  const url = `${await getBaseUrl()}/speech`;
  let input = buildInput(api, request, request.model ?? DEFAULT_ENGINE);
  // Polly's PCM stops at 16 kHz.
  const fetchAudio = () => api.fetch({ url, json: { ...input, OutputFormat: "mp3", SampleRate: "24000" } }, "handle");
  let response = await fetchAudio();
  const engine = !request.model && isEngineError(response) && (await findOtherEngine(api, request.voiceId));
  if (engine) {
    input = buildInput(api, request, engine);
    response = await fetchAudio();
  }
  const audio = api.accept(response);
  // The generative engine has no speech marks.
  if (input.Engine === "generative" || !(await host.settings.get<boolean>("speechMarks"))) return { audio };
  const words = fetchWords(api, url, input, text).catch((error: Error | ModelProviderFailure) => {
    console.warn(`The speech marks request failed, so word times are estimated: ${error.message}`);
    return undefined;
  });
  await api.tools.emit({ audio });
  return { words: await words };
}

function buildInput(api: Api, request: SpeakRequest, engine: string) {
  const hasProsody = engine !== "generative";
  const ssml = buildSsml(request, hasProsody ? request.speed : undefined);
  const isSsml = ssml !== undefined && ssml.length <= MAX_SSML_LENGTH;
  api.selectOption("speed", request.speed, hasProsody && isSsml);
  const isHindi = primaryLanguage(request.language) === "hi" && HINDI_VOICES.includes(request.voiceId);
  return {
    Engine: engine,
    VoiceId: request.voiceId,
    LanguageCode: isHindi ? "hi-IN" : undefined,
    Text: isSsml ? ssml : spokenText(request),
    TextType: isSsml ? "ssml" : "text",
  };
}

/** Returns undefined if there is no `speed` and no pause cue. */
function buildSsml(request: SpeakRequest, speed?: number): string | undefined {
  if (!speed && !request.cues.some(({ name }) => pauseMilliseconds(name))) return undefined;
  const markup = passages(request)
    .map(({ cue, text }) => {
      const pause = pauseMilliseconds(cue);
      return (pause ? `<break time="${pause}ms"/>` : "") + escapeXml(text);
    })
    .join("");
  return `<speak>${speed ? `<prosody rate="${Math.round(speed * 100)}%">${markup}</prosody>` : markup}</speak>`;
}

/** Polly reports this as `EngineNotSupportedException`, or as a `ValidationException` that names the engine. */
function isEngineError({ status, headers, errorText }: ResponseHead): boolean {
  return status === 400 && /engine/i.test(`${headers["x-amzn-errortype"]} ${errorText}`);
}

async function findOtherEngine(api: Api, voiceId: string): Promise<string | undefined> {
  const voice = (await fetchVoices(api)).find(({ summary }) => summary.id === voiceId);
  return OTHER_ENGINES.find((engine) => voice?.engines.includes(engine));
}

/** Returns the timings of the words of `text`. A mark has no end time, and its value no punctuation. */
async function fetchWords(api: Api, url: string, input: object, text: string): Promise<WordTiming[] | undefined> {
  const json = { ...input, OutputFormat: "json", SpeechMarkTypes: ["word"] };
  const trailingPunctuation = /[^\s\p{L}\p{N}]*/uy;
  const words: WordTiming[] = [];
  let offset = 0;
  for await (const { type, time, value } of api.jsonLines<SpeechMark>({ url, json })) {
    // The values of an SSML request include its tags and entities.
    const word = type === "word" && api.text(value).replace(/<[^>]*>/g, "").replace(/&\w+;/g, unescapeEntity);
    const start = word ? text.indexOf(word, offset) : -1;
    if (!word || start < 0) continue;
    offset = trailingPunctuation.lastIndex = start + word.length;
    words.push({ text: word + trailingPunctuation.exec(text)?.[0], startSeconds: Number(time) / 1000 });
  }
  return words.length ? words : undefined;
}

function unescapeEntity(entity: string): string {
  return [..."&<>\"'"].find((character) => escapeXml(character) === entity) ?? entity;
}
