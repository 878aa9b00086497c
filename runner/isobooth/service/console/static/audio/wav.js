// 16-bit mono WAV with a 44-byte header: the format of saved speech and of microphone recordings.

export const WAV_HEADER_BYTES = 44;

/** @param {Int16Array<ArrayBuffer>[]} chunks @param {number} sampleRate */
export function encodeWav(chunks, sampleRate) {
  const dataBytes = chunks.reduce((total, chunk) => total + chunk.byteLength, 0);
  const header = new Uint8Array(WAV_HEADER_BYTES);
  const view = new DataView(header.buffer);
  const ascii = new TextEncoder();
  header.set(ascii.encode("RIFF"), 0);
  view.setUint32(4, WAV_HEADER_BYTES + dataBytes - 8, true);
  header.set(ascii.encode("WAVEfmt "), 8);
  view.setUint32(16, 16, true); // Size of the fmt chunk.
  view.setUint16(20, 1, true); // PCM.
  view.setUint16(22, 1, true); // Channels.
  view.setUint32(24, sampleRate, true);
  view.setUint32(28, 2 * sampleRate, true); // Bytes per second.
  view.setUint16(32, 2, true); // Bytes per frame.
  view.setUint16(34, 16, true); // Bits per sample.
  header.set(ascii.encode("data"), 36);
  view.setUint32(40, dataBytes, true);
  return new Blob([header, ...chunks], { type: "audio/wav" });
}
