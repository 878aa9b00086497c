// The studio's form values, kept in session storage so that they survive a reload.

const DEFAULT_VALUES = {
  ttsModel: "",
  text: "[happy] Good morning. The program you're listening to cannot read your files.",
  voice: "",
  language: "",
  speed: "1",
  instructions: "",
  isMarkdown: "",
  speechTimeout: "",
  sttModel: "",
  spokenLanguage: "",
  prompt: "",
  keywords: "",
  diarize: "",
  wordTimestamps: "true",
  transcriptionTimeout: "",
};

/** @typedef {keyof typeof DEFAULT_VALUES} DraftKey */

export class Draft {
  /** False if the last write exceeded the storage quota. */
  isStored = true;
  #storageKey;

  /** @param {string} accountName */
  constructor(accountName) {
    this.#storageKey = `isobooth.draft.${accountName}`;
    /** A checkbox's value is "true" or "". @type {typeof DEFAULT_VALUES} */
    this.values = { ...DEFAULT_VALUES, ...JSON.parse(sessionStorage.getItem(this.#storageKey) ?? "{}") };
  }

  /** @param {DraftKey} key @param {string} value */
  setValue(key, value) {
    this.values[key] = value;
    try {
      sessionStorage.setItem(this.#storageKey, JSON.stringify(this.values));
      this.isStored = true;
    } catch {
      this.isStored = false;
    }
  }

  /**
   * Initializes `control` from the value of `key`, and stores each edit.
   * @template {HTMLInputElement | HTMLTextAreaElement} Control
   * @param {DraftKey} key @param {Control} control
   */
  bindControl(key, control) {
    if (control instanceof HTMLInputElement && control.type === "checkbox") {
      control.checked = Boolean(this.values[key]);
      control.addEventListener("input", () => this.setValue(key, control.checked ? "true" : ""));
    } else {
      control.value = this.values[key];
      control.addEventListener("input", () => this.setValue(key, control.value));
    }
    return control;
  }
}
