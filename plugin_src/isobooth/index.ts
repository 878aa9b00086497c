// The helper library. It runs in the sandbox as part of the plugin that imports it, and has no additional permissions.

/// <reference lib="es2024.string" />

export { Api, type ApiRequest, type Vendor } from "./api";
export { clipPart, extensionFor, fieldParts } from "./clips";
export { kindOfStatus, type Problem, readProblem, retryAfterSeconds } from "./failures";
export { getLanguageCode, getLanguageTag, primaryLanguage } from "./languages";
export { LiveSocket, preconnect } from "./live-socket";
export {
  speakInSessions,
  type SpeechFragment,
  type SpeechOutput,
  type SpeechProtocol,
  splitAtCues,
} from "./live-speech";
export { buildOpenAiHints, openAiKind, openAiTranscribe } from "./openai";
export {
  type CuedText,
  escapeXml,
  lettersOf,
  NO_SPEECH,
  type Passage,
  passages,
  pauseMilliseconds,
  spokenText,
} from "./text";
export { convertWords, pipeUtterances, TranscriptOutput } from "./transcripts";
export { appendPath, type Query } from "./urls";
export { listLanguageTags, pageOfVoices, parseGender } from "./voices";
