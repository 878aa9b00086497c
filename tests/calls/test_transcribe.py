import base64
import hashlib
import json

import pytest
from aiohttp import web

from isobooth import InvalidRequest, Limits, PluginError, Runner
from isobooth.audio.wav import encode_wav
from tests.support.scripts import API, generate_tone, load_provider

CLIP = encode_wav(generate_tone(2.5, 16000), 16000)


def load_transcribe_provider(runner, result, **options):
    return load_provider(runner, f"async transcribe(request) {{ return {result} }}", **options)


def test_clip_is_bytes_or_path(runner, tmp_path):
    path = tmp_path / "clip.bin"
    path.write_bytes(CLIP)
    provider = load_transcribe_provider(runner, "{text: JSON.stringify({...request, audio: String(request.audio)})}")
    for audio in (CLIP, bytearray(CLIP), path, str(path)):
        assert json.loads(provider.transcribe(audio, model="m", language="en").text) == {
            "audio": "[object Handle]",
            "audioBase64": base64.b64encode(CLIP).decode(),
            "mediaType": "audio/wav",
            "clipSeconds": 2.5,
            "model": "m",
            "language": "en",
        }


@pytest.mark.parametrize(("claimed", "billed"), [("undefined", 1), ("0", 0), ("2.2", 2.2), ("3", 3), ("9000", 3)])
def test_billed_seconds_are_capped_at_clip_duration(runner, claimed, billed):
    transcript = load_transcribe_provider(runner, f"{{text: 'a', durationSeconds: {claimed}}}").transcribe(CLIP)
    assert (transcript.billed_seconds, transcript.clip_seconds) == (billed, 2.5)


@pytest.mark.parametrize("result", ["{}", "{text: 1}", "{text: 'a', durationSeconds: -1}"])
def test_invalid_transcribe_result_is_bad_result(runner, result):
    with pytest.raises(PluginError) as error_info:
        load_transcribe_provider(runner, result).transcribe(CLIP)
    assert error_info.value.reason == "badResult"


@pytest.mark.parametrize("clip", [encode_wav(b""), encode_wav(generate_tone(0.09))], ids=len)
def test_too_short_clip_starts_no_invocation(runner, clip):
    transcript = load_transcribe_provider(runner, "(() => { throw 1 })()").transcribe(clip)
    assert (transcript.text, transcript.billed_seconds, transcript.receipt.outcome) == ("", 0, "ok")


@pytest.mark.parametrize(
    ("audio", "media_type", "message"),
    [
        ("missing.wav", None, "missing.wav"),
        (b"plain words, not sound", None, "audio"),
        (CLIP, "audio/wav\r\nX: 1", "media.type"),
    ],
    ids=["missing", "text", "line break"],
)
def test_invalid_clip_is_rejected_before_invocation(runner, audio, media_type, message):
    with pytest.raises(InvalidRequest, match=message):
        load_transcribe_provider(runner, "(() => { throw 1 })()").transcribe(audio, media_type=media_type)


def test_clip_is_converted_to_clip_sample_rate(runner):
    provider = load_transcribe_provider(runner, "{text: request.audioBase64}", provider={"clipSampleRate": 8000})
    assert len(base64.b64decode(provider.transcribe(CLIP).text)) == pytest.approx(44 + 2.5 * 16000, abs=4)


def test_clip_handle_may_exceed_worker_memory(vendor_options, vendor):
    async def hash_body(request):
        return web.Response(text=hashlib.sha256(await request.read()).hexdigest())

    vendor.add_handler("POST", "/", hash_body)
    clip = encode_wav(generate_tone(520))
    upload = f'{{text: (await host.fetch({{url: "{API}/", method: "POST", body: request.audio}})).body}}'
    with Runner(limits=Limits(memory_bytes=8 << 20), **vendor_options) as runner:
        assert load_transcribe_provider(runner, upload).transcribe(clip).text == hashlib.sha256(clip).hexdigest()
        with pytest.raises(PluginError) as error_info:
            result = "{text: '' + request.audioBase64.length}"
            load_transcribe_provider(runner, result, provider={"maxClipSeconds": 600}).transcribe(clip)
    assert error_info.value.reason == "memory"
