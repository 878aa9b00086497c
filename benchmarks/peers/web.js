// For Deno and workerd: native fetch, FormData and base64. A handle is a byte array, or a response's own stream.

host.fetch = async ({ url, method, headers, body, bodyEncoding, multipart, responseEncoding }) => {
  const content = multipart ? buildFormData(multipart) : bodyEncoding === "base64" ? Uint8Array.fromBase64(body) : body;
  const response = await fetch(url.replace(SETUP.namedOrigin, SETUP.origin), { method, headers, body: content });
  return { status: response.status, headers: Object.fromEntries(response.headers), body: await readBody(response, responseEncoding) };
};

function buildFormData(parts) {
  const form = new FormData();
  for (const { name, value, filename, contentType, data } of parts) {
    form.append(name, data ? new File([data], filename, { type: contentType }) : value);
  }
  return form;
}

async function readBody(response, encoding) {
  if (encoding === "handle") return response.body;
  return encoding === "base64" ? (await response.bytes()).toBase64() : response.text();
}

async function handleRequest(httpRequest) {
  const method = httpRequest.headers.get("call-method");
  const request = JSON.parse(httpRequest.headers.get("call-request"));
  if (method === "transcribe") {
    request.audio = await httpRequest.bytes();
    Object.defineProperty(request, "audioBase64", { get: () => request.audio.toBase64() });
  }
  const result = await callPlugin(method, request);
  if (result instanceof Error) throw result;
  if (method !== "speak") return Response.json(result);
  return new Response(result.audio ?? Uint8Array.fromBase64(result.audioBase64));
}
