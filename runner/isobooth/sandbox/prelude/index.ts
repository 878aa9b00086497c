// Runs in the engine before the plugin: sets its globals, and takes the host's messages.

import {
  findUnknownMethods,
  invokeMethod,
  reportIfStalled,
  reportThrown,
  reportUncatchable,
  setBatchLength,
  type Method,
} from "./call";
import { setLogLimit, console } from "./console";
import { unpackText } from "./content";
import { host, setSettings } from "./host";
import { handleResponse, enableHost, parse, readAttachment, sendNotification } from "./rpc";
import { random, seedRandom } from "./random";

const METHODS: Method[] = ["voices", "speak", "transcribe"];
const STREAM_METHODS: Method[] = ["speakStream", "transcribeStream"];
const globals = globalThis as any;
const evaluate = eval;
const { ArrayBuffer } = globalThis;
let afterJobs = reportIfStalled;

/**
 * The engine collects cycles when it creates an object with the heap above a threshold, then sets the threshold from the
 * heap's size. A collection writes to every object, so each worker would copy the whole heap. This leaves 1 MiB of room.
 */
function raiseCollectionThreshold(): unknown {
  return [new ArrayBuffer(1 << 20), {}];
}

function reportLoaded(): void {
  afterJobs = reportIfStalled;
  try {
    raiseCollectionThreshold();
    const provider = globals.modelProvider;
    findUnknownMethods(provider ?? {});
    const isDefined = (method: Method) => typeof provider?.[method] === "function";
    sendNotification({
      op: "loaded",
      manifest: globals.manifest,
      methods: METHODS.filter(isDefined),
      streamMethods: STREAM_METHODS.filter(isDefined),
      maxTextLength: provider?.maxTextLength,
    });
  } catch (error) {
    reportThrown(error);
  }
}

globals.nativeReceive = (json: string, hasAttachment: boolean): void => {
  const attachment = hasAttachment ? readAttachment() : "";
  const message = parse(json);
  if (message.id) return handleResponse(message, attachment);
  if (message.seed) seedRandom(message.seed);
  if (message.op === "load") {
    try {
      evaluate(unpackText(attachment));
      afterJobs = reportLoaded;
    } catch (error) {
      reportThrown(error);
    }
    return;
  }
  enableHost();
  setSettings(message.settings);
  setLogLimit(message.logBytes);
  setBatchLength(message.batchLength);
  void invokeMethod(message.op, message.request, message.isStreamed);
};
globals.nativeSettle = (uncatchable: string): void => (uncatchable ? reportUncatchable(uncatchable) : afterJobs());

for (const name of ["atob", "btoa", "performance", "SharedArrayBuffer", "Atomics"]) delete globals[name];
Object.assign(globals, { host, console });
Math.random = random;
// Enough for the plugin's own frames beneath the prelude's.
(Error as { stackTraceLimit?: number }).stackTraceLimit = 16;
