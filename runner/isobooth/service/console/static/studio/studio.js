// The studio view: voices, speech, transcription and the receipt of the last call.

import { pausePlayback } from "../audio/pcm_player.js";
import { createDiv, createLinkButton } from "../dom.js";
import { createCard, createEmptyState, createPageHeader } from "../widgets.js";
import { createCallTracker } from "./call_tracker.js";
import { Draft } from "./draft.js";
import { createSpeakCard } from "./speak.js";
import { createTranscribeCard } from "./transcribe.js";
import { createVoicesCard } from "./voices.js";

/** @import { Account } from "../account.js" */
/**
 * @typedef {object} StudioContext
 * @property {Account} account
 * @property {Draft} draft
 * @property {ReturnType<typeof createCallTracker>} tracker
 * @property {AbortSignal} signal Aborted on sign-out.
 * @property {() => boolean} isVisible
 */

/** @param {Account} account */
export function renderStudioView(account) {
  return (account.studio ??= new Studio(account)).show();
}

export class Studio {
  #controller = new AbortController();
  #isVisible = false;
  #context;
  #speakCard;
  #voicesCard;
  #transcribeCard;

  /** @param {Account} account */
  constructor(account) {
    /** @type {StudioContext} */
    const context = (this.#context = {
      account,
      draft: new Draft(account.name),
      tracker: createCallTracker(account),
      signal: this.#controller.signal,
      isVisible: () => this.#isVisible,
    });
    this.#speakCard = createSpeakCard(context);
    this.#voicesCard = createVoicesCard(context, this.#speakCard);
    this.#transcribeCard = createTranscribeCard(context);
  }

  /** Updates the cards from the account's current models, and returns the view's content. */
  show() {
    const { account, tracker } = this.#context;
    this.#isVisible = true;
    const header = createPageHeader(
      "Studio",
      "Try your providers. Each call runs in a sandbox of its own, and leaves a receipt.",
    );
    const hasTtsModel = account.listModels("tts").length > 0;
    if (!hasTtsModel && !account.listModels("stt").length && !this.hasUnsavedWork())
      return [header, createDiv("card", createSetupPrompt(account))];
    this.#voicesCard.updateModels();
    this.#transcribeCard.updateModels();
    const description = "Add one under a provider to hear its voices.";
    const speechCards =
      hasTtsModel || this.#speakCard.hasUnsavedWork()
        ? createDiv("speech-cards", this.#voicesCard.element, this.#speakCard.element)
        : createCard(
            "Speak",
            null,
            createEmptyState("wave", "No text-to-speech model", description, createProvidersLink()),
          );
    return [header, speechCards, createDiv("two-columns", this.#transcribeCard.element, tracker.element)];
  }

  /** Pauses playback and releases the microphone. Calls continue. */
  hide() {
    this.#isVisible = false;
    pausePlayback();
    this.#transcribeCard.stopRecording();
  }

  hasUnsavedWork() {
    return !this.#context.draft.isStored || this.#speakCard.hasUnsavedWork() || this.#transcribeCard.hasUnsavedWork();
  }

  dispose() {
    this.#controller.abort();
    this.hide();
  }
}

const createProvidersLink = () => createLinkButton("#providers", "Go to providers");

/** @param {Account} account */
function createSetupPrompt(account) {
  if (account.identity.calls_only)
    return createEmptyState("wave", "This account has no models", "Ask the operator to add one.");
  if (account.providers.length) {
    const description = "A text-to-speech model speaks, and a speech-to-text model listens.";
    return createEmptyState("wave", "Add a model", description, createProvidersLink());
  }
  if (account.kinds.length) {
    const description = "A provider is a plugin with your settings and your key.";
    return createEmptyState("key", "Add a provider", description, createProvidersLink());
  }
  const description = "Install a plugin, add a provider with your key, then add a model.";
  return createEmptyState("box", "Start with a plugin", description, createLinkButton("#plugins", "Go to plugins"));
}
