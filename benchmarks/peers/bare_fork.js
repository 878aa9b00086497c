// For the bare fork. A handle is a number, and `exchange` sends one message and blocks for the response.

host.fetch = async (request) => JSON.parse(exchange(JSON.stringify(request)));

(json) => void (async () => exchange(JSON.stringify({ result: await callPlugin(...JSON.parse(json)) })))();
