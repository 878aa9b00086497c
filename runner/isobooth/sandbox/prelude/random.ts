// The engine's own Math.random would give the same numbers in every fork. This is sfc32, seeded by the host.

let a = 0;
let b = 0;
let c = 0;
let counter = 0;

export function seedRandom(words: number[]): void {
  [a, b, c, counter] = words;
}

function nextUint32(): number {
  const result = (a + b + counter) | 0;
  counter = (counter + 1) | 0;
  a = b ^ (b >>> 9);
  b = (c + (c << 3)) | 0;
  c = (((c << 21) | (c >>> 11)) + result) | 0;
  return result;
}

export function random(): number {
  return ((nextUint32() >>> 5) * 2 ** 26 + (nextUint32() >>> 6)) / 2 ** 53;
}
