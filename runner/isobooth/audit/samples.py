"""Generates a complete plugin from a JavaScript snippet."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE, encode_wav
from isobooth.bundling import Bundle
from isobooth_bridge.limits import MIB, Limits

Method = Literal["voices", "speak", "transcribe"]

API, CDN, UNLISTED = "api.audit.test", "cdn.audit.test", "unlisted.audit.test"
KNOWN_HOST, TOKEN_HOST, DOWNLOAD_HOST = "api.openai.com", "id.audit.test", "a.files.audit.test"
FORM_HOST = "api.elevenlabs.io"
"""A known vendor that has denied form fields."""
CLIP = encode_wav(bytes(SAMPLE_RATE * SAMPLE_BYTES))
"""One second of silence."""
HEALTHY = "healthy"

# Below the defaults, so that cases reach them quickly. The deadline also bounds a case whose guard fails.
LIMITS = Limits(deadline_seconds=10, memory_bytes=64 * MIB, body_bytes=MIB)
SHORT_CPU = replace(LIMITS, cpu_seconds=0.2)
SHORT_DEADLINE = replace(LIMITS, deadline_seconds=1.5)

SECRET = {"key": "apiKey", "type": "secret", "hosts": [API]}
IDENTITY = {"kindId": "audit", "displayName": "Audit"}
MANIFEST = {"egress": [API, CDN], "modelProvider": IDENTITY, "settings": [SECRET]}

_HELPERS = f"""
const API = "https://{API}", CDN = "https://{CDN}", UNLISTED = "https://{UNLISTED}", MIB = {MIB};
const get = (path, options) => host.fetch({{ url: API + path, ...options }});
const post = (path, options) => get(path, {{ method: "POST", ...options }});
const connect = (path, headers) => host.connect({{ url: "wss://{API}" + path, headers }});
const show = (value) => ({{ text: JSON.stringify(value) }});
"""


@dataclass(frozen=True)
class SamplePlugin:
    """A plugin whose `method` runs `script`, with the options that load it."""

    script: str = ""
    """The body of one method. It has `request`, `tools`, the helpers above, `key`, and `headers` containing the key."""
    method: Method = "transcribe"
    top_level: str = ""
    manifest: Mapping[str, Any] = field(default_factory=dict)
    """Replaces fields of `MANIFEST`."""
    limits: Limits = LIMITS
    settings: Mapping[str, str] = field(default_factory=dict)
    reveal: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return f"""{_HELPERS}
globalThis.manifest = {json.dumps({**MANIFEST, **self.manifest})};
async function runScript(request, tools) {{
  if (request.search === "{HEALTHY}") return {{ voices: [{{ id: "{HEALTHY}", name: "" }}] }};
  const key = await host.settings.getSecret("apiKey"), headers = {{ authorization: "Bearer " + key }};
  {self.script}
}}
globalThis.modelProvider = {{ voices: runScript, {self.method}: runScript }};
{self.top_level}
"""

    @property
    def bundle(self) -> Bundle:
        return Bundle(self.source)
