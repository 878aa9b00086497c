// `import "isobooth/web"`: web platform globals over `host`. They have no rights of their own.

// In this order, since each module may use the globals of those before it.
import "./encoding";
import "core-js/actual/atob";
import "core-js/actual/btoa";
import "core-js/actual/structured-clone";
import "core-js/actual/url";
import "core-js/actual/url-search-params";
import "./streams";
import { Blob, File, FormData } from "formdata-node";
import { Headers } from "headers-polyfill";
import { AbortController, AbortSignal } from "./abort";
import { fetch, Request, Response } from "./fetch";
import * as timers from "./timers";

Object.assign(globalThis, { AbortController, AbortSignal, Blob, fetch, File, FormData, Headers, Request, Response });
// No finer than `Date`, which the plugin has anyway.
const timeOrigin = Date.now();
Object.assign(globalThis, timers, { performance: { timeOrigin, now: () => Date.now() - timeOrigin } });
