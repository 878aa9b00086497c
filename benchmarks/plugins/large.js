// The example with 480 KB of a real library in its bundle: zod's two major versions, and some of its translations.
// It is built beside copies of the example and of zod.

import * as v3 from "zod/v3";
import * as v4 from "./node_modules/zod/v4/classic/schemas.js";
import { de, en, es, fr, it, ja, ko, nl, pl, pt, sv } from "zod/v4/locales";
import "./example/index";

globalThis.library = { v3, v4, locales: [de, en, es, fr, it, ja, ko, nl, pl, pt, sv] };

const VoicesRequest = v4.object({ search: v4.string().optional() });
const { voices } = globalThis.modelProvider;
globalThis.modelProvider.voices = (request, tools) => voices(VoicesRequest.parse(request), tools);
