import pytest
import respx

from isobooth import ProviderError
from isobooth.testing import MockWebSocket, mock_runner
from tests.support.command import write_plugin

SPEAK = """async speak({ text }, tools) {
  const headers = { Authorization: await host.settings.getSecret("apiKey") };
  const socket = await host.connect({ url: "wss://api.vendor.test/say?rate=24000", headers });
  if (socket.status !== 101) return tools.fail("keyRejected", `${socket.status} ${socket.errorText}`);
  await socket.send(JSON.stringify({ text }));
  await socket.send(new Uint8Array([1, 2]));
  for await (const message of socket) {
    if (typeof message === "string") console.log(message);
    else await tools.emit({ audio: message });
  }
  return socket.closeCode === 1000 ? {} : tools.fail("noCredit", `${socket.closeCode} ${socket.closeReason}`);
}"""
KEY = "test-key-123456"


@pytest.fixture
def router():
    return respx.Router(base_url="https://api.vendor.test")


@pytest.fixture
def runner(router):
    with mock_runner(router) as runner:
        yield runner


@pytest.fixture
def speak(runner, tmp_path):
    plugin = write_plugin(tmp_path, SPEAK, 'settings: [{ key: "apiKey", type: "secret" }]')
    provider = runner.load(plugin).provider({"apiKey": KEY})
    return lambda: provider.speak("Hi", voice="a")


def test_handler_plays_each_connection(router, speak):
    async def handle_socket(socket):
        await socket.send({"echo": (await socket.receive_json())["text"], "key": KEY})
        await socket.send(await socket.receive() * 2400)

    handshake = router.get("/say", params={"rate": "24000"}).mock(side_effect=(socket := MockWebSocket(handle_socket)))
    for _ in range(2):
        speech = speak()
        assert speech.pcm == b"\x01\x02" * 2400
        assert speech.receipt.logs == [f'{{"echo": "Hi", "key": "{"*" * len(KEY)}"}}']
    assert socket.messages == ['{"text":"Hi"}', b"\x01\x02"] * 2
    assert handshake.calls.last.request.headers["authorization"] == KEY


@pytest.mark.parametrize(
    ("handler", "kind", "message"),
    [
        (lambda socket: socket.close(4002, "no balance"), "noCredit", "4002 no balance"),
        (lambda socket: socket.abort(), "unavailable", "the connection broke"),
    ],
    ids=["close", "abort"],
)
def test_handler_ends_connection(router, speak, handler, kind, message):
    router.get("/say").mock(side_effect=MockWebSocket(handler))
    with pytest.raises(ProviderError, match=message) as caught:
        speak()
    assert caught.value.kind == kind


def test_plain_response_rejects_handshake(router, speak):
    router.get("/say").respond(401, text="unknown key")
    with pytest.raises(ProviderError, match="401 unknown key"):
        speak()


def test_handler_exception_is_raised_when_runner_closes(router, runner, speak):
    async def handle_socket(socket):
        assert await socket.receive() == "other", "unexpected greeting"

    router.get("/say").mock(side_effect=MockWebSocket(handle_socket))
    with pytest.raises(ProviderError, match="the connection broke"):
        speak()
    with pytest.raises(AssertionError, match="unexpected greeting"):
        runner.close()
