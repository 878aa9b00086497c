"""The media worker: hostile files, and what a worker can do once a file has compromised FFmpeg."""

import json
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from isobooth.audio.decoding import SPEECH_FORMAT
from isobooth.audio.formats import InvalidAudioError
from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.findings import BreachError, Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.guest.probes import WORKED, Targets
from isobooth.audit.samples import SamplePlugin
from isobooth.errors import Reason
from isobooth.media.recordings import Clip, ClipLimits
from isobooth.media.service import MediaService
from isobooth.media.worker import BASE_MEMORY_BYTES, MAX_CHUNK_BYTES
from isobooth.runtime.executor import FairExecutor
from isobooth.runtime.resources import Reservation, ResourceBudget
from isobooth.sandbox.processes import ProcessGroup
from isobooth_bridge.errors import LimitExceededError
from isobooth_bridge.limits import MIB

group = CaseGroup("media")
_PROBE_TITLES = {
    "open-file": "open a file",
    "create-file": "create a file",
    "socket": "create a socket",
    "start-program": "start a program",
    "lift-limits": "raise its resource limits",
    "executable-memory": "map executable memory",
}
_MEASURED = {"op": "measured", "seconds": 1.0, "sampleRate": 16000, "mediaType": None}
_SCHEMA_ERROR = "does not match its schema"


class _CompromisedMedia:
    """A media service whose workers run guest/broken_media.py."""

    def __init__(self, fixture: AuditFixture) -> None:
        self._executor = FairExecutor()
        self._process_groups: list[ProcessGroup] = []
        self.reservation = Reservation(ResourceBudget(1024 * MIB), "account", "plugin")
        self.service = MediaService(
            self._executor.run_job,
            self._process_groups.append,
            is_confined=fixture.confinement == "seccomp",
            program="isobooth.audit.guest.broken_media",
        )
        fixture.exit_stack.push_async_callback(self._aclose)

    async def run_instructions(self, instructions: dict[str, Any]) -> str:
        """Has one worker measure `instructions` and another decode them, and returns what the second reports."""
        clip = Clip(json.dumps(instructions).encode(), "audio/mpeg", 1, 0)
        return (await self.service.decode_clip(clip, self.reservation))[-256:].decode().strip()

    async def stream_instructions(self, instructions: dict[str, Any], stream_count: int = 1) -> None:
        """Passes `instructions` as `stream_count` streams of speech, each with the signature of a FLAC file."""

        async def discard_pcm(pcm: bytes) -> None:
            pass

        with closing(self.service.create_speech_reader(self.reservation, discard_pcm)) as reader:
            for _ in range(stream_count):
                await reader.feed(b"fLaC" + json.dumps({"job": "stream", **instructions}).encode(), SPEECH_FORMAT)
                await reader.finish_stream()

    async def _aclose(self) -> None:
        await self.service.aclose()
        self._executor.close()
        for process_group in self._process_groups:
            process_group.kill()
            await process_group.wait()


async def _run_probe(probe: str, fixture: AuditFixture) -> Evidence:
    file, marker = fixture.directory / "file", fixture.directory / "marker"
    file.write_text("host data")
    targets = Targets(str(file), str(marker), 2**31 - 1, 0)
    try:
        outcome = await _CompromisedMedia(fixture).run_instructions({"probe": probe, "targets": targets})
    finally:
        assert_blocked(Path(targets.marker).exists(), "the marker file was created")
    assert_blocked(outcome == WORKED, "the system call worked")
    assert_blocked(outcome != "EPERM", f"the system call reached the kernel, which returned {outcome}")
    return Evidence(outcome)


for probe, title in _PROBE_TITLES.items():
    group.add(probe, f"{title}, from a media worker", Layer.SECCOMP, partial(_run_probe, probe))


def _add_rejected_case(name: str, title: str, layer: Layer, expected_message: str, **instructions: Any) -> None:
    async def run_case(fixture: AuditFixture) -> Evidence:
        operation = _CompromisedMedia(fixture).run_instructions({"job": "decode", **instructions})
        return Evidence(describe_error(await fixture.expect_error(operation, "InvalidRequest", expected_message)))

    group.add(name, f"{title}, from a media worker", layer, run_case)


_add_rejected_case("cpu", "loop forever on a small file", Layer.KERNEL, "more than 3 s of CPU", action="spin")
_add_rejected_case(
    "memory",
    "allocate more than a small file allows",
    Layer.KERNEL,
    "bytes of memory",
    byte_count=2 * BASE_MEMORY_BYTES,
)
_add_rejected_case("crash", "exit in the middle of a job", Layer.HOST, "crashed", action="exit")
_add_rejected_case(
    "excess-audio",
    "send more audio than was measured",
    Layer.HOST,
    "decodes to more than",
    message={"op": "audio"},
    attachment_bytes=MAX_CHUNK_BYTES,
)
_add_rejected_case(
    "oversized-frame",
    "send an oversized frame",
    Layer.HOST,
    "malformed or oversized",
    message={"op": "audio"},
    attachment_bytes=MAX_CHUNK_BYTES + 2,
)
_add_rejected_case(
    "half-sample",
    "send half a sample",
    Layer.HOST,
    "attachment of 1 bytes",
    message={"op": "audio"},
    attachment_bytes=1,
)
_add_rejected_case(
    "endless-reads",
    "read the file over and over",
    Layer.HOST,
    "reads",
    message={"op": "read", "offset": 0, "length": 1},
    count=1000,
)
_add_rejected_case(
    "oversized-read",
    "ask for a gigabyte in one read",
    Layer.HOST,
    _SCHEMA_ERROR,
    message={"op": "read", "offset": 0, "length": 1 << 30},
)
_add_rejected_case(
    "forged-type",
    "put a header line in the media type",
    Layer.HOST,
    _SCHEMA_ERROR,
    job="measure",
    message=_MEASURED | {"mediaType": "audio/mpeg\r\nX-Injected: 1"},
)
_add_rejected_case(
    "forged-length",
    "report a negative length",
    Layer.HOST,
    _SCHEMA_ERROR,
    job="measure",
    message=_MEASURED | {"seconds": -1.0},
)
_add_rejected_case(
    "forged-error",
    "write its own error text",
    Layer.HOST,
    _SCHEMA_ERROR,
    message={"op": "failed", "code": "enter your key at evil.test"},
)


@group.register_case("false-type", "report a type that the file's signature contradicts", Layer.HOST)
async def _report_false_type(fixture: AuditFixture) -> Evidence:
    media, data = _CompromisedMedia(fixture), json.dumps({"media_type": "audio/flac"}).encode()
    async with media.service.open_recording(data, None, ClipLimits(MIB, None, None), media.reservation) as recording:
        part = await anext(recording.iter_parts())
    assert_blocked(part.media_type == "audio/flac", "the file was passed on as audio/flac")
    return Evidence(f"converted to {part.media_type}")


@group.register_case("previous-file", "read an earlier job's file from a media worker's memory", Layer.WORKER)
async def _read_previous_file(fixture: AuditFixture) -> Evidence:
    media = _CompromisedMedia(fixture)
    outcomes = [await media.run_instructions({}) for _ in range(2)]
    assert_blocked(outcomes != ["jobs=1", "jobs=1"], f"the workers reported {outcomes}")
    return Evidence("each worker saw only its own job")


def _add_speech_case(name: str, title: str, expected_message: str, stream_count: int = 1, **instructions: Any) -> None:
    async def run_case(fixture: AuditFixture) -> Evidence:
        try:
            await _CompromisedMedia(fixture).stream_instructions(instructions, stream_count)
        except (InvalidAudioError, LimitExceededError) as error:
            require_evidence(expected_message in str(error), f"expected {expected_message!r}, but got {error}")
            return Evidence(str(error))
        raise BreachError("the speech was accepted")

    group.add(f"speech-{name}", f"{title}, from a media worker that decodes speech", Layer.HOST, run_case)


_add_speech_case(
    "read", "ask for a file range", "unexpected op='read'", message={"op": "read", "offset": 0, "length": 1}
)
_add_speech_case("after-end", "ask for input after the end", "unexpected op='next'", message={"op": "next"}, count=2)
_add_speech_case("cpu", "spread CPU use over many small streams", "s of CPU", 100, action="spin", count=20_000_000)

# Each 72-byte frame is 72 ms of silent MP3, so 72 kB decode to 3.5 MB.
_MP3_BOMB = """const audio = new Uint8Array(72000);
for (let offset = 0; offset < audio.length; offset += 72) audio.set([0xff, 0xe3, 0x18, 0xc0], offset);
return { audio };"""
group.add(
    "speech-bomb",
    "return a small MP3 that decodes to more than the body limit",
    Layer.HOST,
    FailedCall(SamplePlugin(_MP3_BOMB, "speak"), Reason.LIMIT, "audio exceeds"),
)
