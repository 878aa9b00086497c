// The subset of `host` that the benchmarked plugins use, with no checks. It is inserted between SETUP and the bundle.

globalThis.host = {
  settings: {
    get: async (key) => SETUP.settings[key] ?? null,
    getSecret: async (key) => SETUP.settings[key] ?? null,
  },
};

function callPlugin(method, request) {
  return globalThis.modelProvider[method](request, { fail: (kind, message) => new Error(`${kind}: ${message}`) });
}
