import os
import select
import tempfile
from contextlib import ExitStack

import psutil
import pytest
from aiohttp import web

from isobooth import Limits
from isobooth.audio.wav import build_wav_header, encode_wav
from isobooth_bridge.limits import MIB
from tests.support.platform import PCM, add_provider, create_response_handler, install_plugin
from tests.support.polling import wait_until
from tests.support.serving import (
    build_route_arguments,
    create_client,
    get_error,
    get_slots_in_use,
    read_status,
    run_serve_command,
    send_raw_request,
)

PATH = "/v1/audio/transcriptions"
FORM_TYPE = "multipart/form-data; boundary=x"
FORM_START = (
    b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nmain/stt\r\n'
    b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
)
FORM_END = b"\r\n--x--\r\n"


def post_recording(client, content):
    return client.post(PATH, data={"model": "main/stt"}, files={"file": content})


def start_upload(origin, token, content_length, body=FORM_START):
    return send_raw_request(origin, token, content_length=content_length, body=body, path=PATH, media_type=FORM_TYPE)


def list_open_files(directory):
    paths = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return [path for path in paths if path.startswith(str(directory))]


def read_peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def test_three_hour_recording_is_transcribed_in_flat_memory(populated_registry, source, token, vendor):
    install_plugin(populated_registry, source, maxClipBytes=25_000_000)
    seconds, rate = 3 * 3600, 16_000

    async def discard_recording(request):
        vendor.requests.clear()
        return web.Response(body=b'"part"')

    def generate_body():
        yield FORM_START + build_wav_header(seconds * rate * 2, rate)
        yield from [PCM * 18 + bytes(96_000)] * (seconds // 30)
        yield FORM_END

    vendor.add_handler("POST", "/listen", discard_recording)
    with run_serve_command(*build_route_arguments(vendor)) as (process, origin), create_client(origin, token) as client:
        post_recording(client, encode_wav(PCM)).raise_for_status()
        resting_bytes = psutil.Process(process.pid).memory_info().rss
        response = client.post(
            "/api/transcriptions", content=generate_body(), headers={"content-type": FORM_TYPE}, timeout=240
        )
        assert response.json()["clip_seconds"] == seconds
        assert read_peak_memory(process.pid) - resting_bytes < 100e6
    assert response.json()["text"].count("part") >= 36


def test_spooled_recording_has_no_name_and_is_closed(origin, token, client, vendor, tmp_path, monkeypatch):
    directory = tmp_path / "spool"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    with start_upload(origin, token, 4 * MIB, FORM_START + bytes(2 * MIB)):
        wait_until(lambda: list_open_files(directory))
        assert list(directory.iterdir()) == []
    wait_until(lambda: not list_open_files(directory))
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    assert post_recording(client, encode_wav(PCM * 30)).json()["text"] == "heard"
    assert vendor.requests[0].body == encode_wav(PCM * 30)
    error = post_recording(client, b"not audio " * 200_000).json()["error"]
    assert (error["code"], "/dev/" in error["message"]) == ("invalidRequest", False)
    wait_until(lambda: not list_open_files(directory))


@pytest.mark.parametrize("options", [{"recording_bytes": len(encode_wav(PCM))}])
def test_recording_limit_is_exact(client, vendor, options):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    assert post_recording(client, encode_wav(PCM)).status_code == 200
    response = post_recording(client, encode_wav(PCM) + b"\0")
    assert get_error(response) == (413, "tooLarge")
    assert response.json()["error"]["details"] == {"max_bytes": options["recording_bytes"]}


@pytest.mark.parametrize("options", [{"recording_bytes": 4 * MIB, "spool_bytes": 8 * MIB}])
def test_disk_share_rejects_only_the_account_that_used_it(
    origin, token, client, other_client, populated_registry, vendor
):
    add_provider(populated_registry, account="other")
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    recording = encode_wav(PCM * 30)
    with start_upload(origin, token, 3 * MIB):
        wait_until(lambda: get_slots_in_use(client) == 1)
        chunked_body = iter([FORM_START, recording, FORM_END])
        for response in (
            post_recording(client, recording),
            client.post(PATH, content=chunked_body, headers={"content-type": FORM_TYPE}),
        ):
            assert get_error(response) == (429, "overloaded")
            assert "spool_bytes/2=4194304" in response.json()["error"]["message"]
        assert post_recording(other_client, recording).status_code == 200
    wait_until(lambda: get_slots_in_use(client) == 0)
    assert post_recording(client, recording).status_code == 200


@pytest.mark.parametrize("options", [{"limits": Limits(total_memory_bytes=256 * MIB)}])
def test_128_large_uploads_are_bounded_by_total_memory(origin, token, other_client, populated_registry, vendor, caplog):
    add_provider(populated_registry, account="other")
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    with ExitStack() as stack:
        connections = [stack.enter_context(start_upload(origin, token, 31 * MIB)) for _ in range(128)]
        # An upload holds 2 MiB, and an account at most 3/4 of the memory: 96 of them, at most.
        wait_until(lambda: len(select.select(connections, [], [], 0)[0]) >= 32)
        assert {read_status(connection) for connection in select.select(connections, [], [], 0)[0]} == {429}
        assert post_recording(other_client, encode_wav(PCM)).status_code == 200
    assert "429 overloaded: the account's share of memory is used up" in caplog.text


def test_form_fields_are_limited_in_total(client):
    response = client.post(PATH, data={"keywords": ["a" * 3 * MIB] * 5}, files={"file": encode_wav(PCM)})
    assert get_error(response) == (413, "tooLarge")
    assert "form's fields" in response.json()["error"]["message"]


@pytest.mark.parametrize("options", [{"upload_seconds": 1}])
@pytest.mark.parametrize(("chunk_bytes", "expected_status"), [(48_000, 200), (2, 408)])
def test_upload_may_outlast_timeout_only_at_minimum_rate(origin, token, vendor, chunk_bytes, expected_status):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    chunks = [PCM[:chunk_bytes]] * 8 + [FORM_END]
    start = FORM_START + build_wav_header(8 * chunk_bytes)
    with start_upload(origin, token, len(start) + sum(map(len, chunks)), start) as connection:
        for chunk in chunks:
            if not select.select([connection], [], [], 0.25)[0]:
                connection.sendall(chunk)
        assert read_status(connection) == expected_status
