// For mini-racer, which has no network: Python fetches. Large strings are separate arguments, outside the JSON.

(async (method, request, audioBase64, pythonFetch) => {
  host.fetch = async ({ body, ...rest }) => ({ status: 200, body: await pythonFetch(JSON.stringify(rest), body) });
  const result = await callPlugin(method, { ...JSON.parse(request), audioBase64 });
  if (result instanceof Error) throw result;
  return result.audioBase64 ?? JSON.stringify(result);
});
