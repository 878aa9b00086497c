// Display formatting of numbers, sizes and times.

/** @param {string} text */
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} value */
export const formatNumber = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 1 });

/** @param {number} value @param {string} noun */
export const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export const formatDuration = (value) =>
  value > 0 && value < 1 ? `${Math.ceil(value * 1000)} ms` : `${formatNumber(value)} s`;

/** @param {number} value */
export function formatBytes(value) {
  if (value < 1000) return `${value} B`;
  if (value < 1e6) return `${formatNumber(value / 1e3)} kB`;
  return value < 1e9 ? `${formatNumber(value / 1e6)} MB` : `${formatNumber(value / 1e9)} GB`;
}

/** Formats seconds as "1:05". @param {number} value */
export function formatClockTime(value) {
  const roundedSeconds = Math.round(value);
  return `${Math.floor(roundedSeconds / 60)}:${String(roundedSeconds % 60).padStart(2, "0")}`;
}

/** @param {string} isoTimestamp */
export const formatDateTime = (isoTimestamp) =>
  new Date(isoTimestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
