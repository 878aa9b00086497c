// Multipart parts for uploading a clip.

const EXTENSIONS: Record<TranscribeRequest["mediaType"], string> = {
  "audio/wav": "wav",
  "audio/mpeg": "mp3",
  "audio/mp4": "m4a",
  "audio/ogg": "ogg",
  "audio/webm": "webm",
  "audio/flac": "flac",
};

/** Returns the file extension for `mediaType`, without a dot. */
export function extensionFor(mediaType: TranscribeRequest["mediaType"]): string {
  return EXTENSIONS[mediaType];
}

/** Returns the clip as the multipart file field `name`. Vendors select a decoder by the filename. */
export function clipPart(name: string, { audio, mediaType }: TranscribeRequest): MultipartPart {
  return { name, filename: `audio.${extensionFor(mediaType)}`, contentType: mediaType, data: audio };
}

/** Returns `fields` as multipart text parts. Undefined values are omitted, and an array repeats its name. */
export function fieldParts(fields: Record<string, string | string[] | undefined>): MultipartPart[] {
  return Object.entries(fields).flatMap(([name, values = []]) => [values].flat().map((value) => ({ name, value })));
}
