// Reads a plugin's files for upload.

import { formatBytes } from "./format.js";

// The service's limits, checked before the files are read into memory.
const MAX_FILES = 2000;
const MAX_BYTES = 16 * 1024 * 1024;
const SOURCE_FILE_PATTERN = /\.([cm]?[jt]s|json)$/i;
const HIDDEN_PATH_PATTERN = /(^|\/)\./;

/**
 * Returns file contents by path. From a directory, excludes non-source files and dot paths.
 * @param {File[]} selectedFiles
 */
export async function readUpload(selectedFiles) {
  const files = selectedFiles.filter(
    (file) =>
      !file.webkitRelativePath ||
      (SOURCE_FILE_PATTERN.test(file.name) && !HIDDEN_PATH_PATTERN.test(getRelativePath(file))),
  );
  const totalBytes = files.reduce((total, file) => total + file.size, 0);
  if (!files.length) throw new Error("The selected directory is not a plugin: index.ts is missing.");
  if (files.length > MAX_FILES || totalBytes > MAX_BYTES) {
    const limits = `${MAX_FILES} files and ${formatBytes(MAX_BYTES)}`;
    throw new Error(`The upload limit is ${limits}, got ${files.length} and ${formatBytes(totalBytes)}.`);
  }
  return Object.fromEntries(
    await Promise.all(files.map(async (file) => [getRelativePath(file), await readText(file)])),
  );
}

/** Returns the path relative to the selected directory. @param {File} file */
const getRelativePath = (file) => file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name;

/** @param {File} file */
async function readText(file) {
  const content = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(content);
  } catch {
    throw new Error(`${getRelativePath(file)} is not UTF-8 text. Save it as UTF-8.`);
  }
}
