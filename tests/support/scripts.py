"""Builders for inline test plugins and test audio."""

import json
import math
import struct

from isobooth.bundling import Bundle

KEY = "sk-live-Zq81hT0pLm3vXc94RbN6yWd27KfJ5aGe"
API = "https://api.vendor.test"
API_KEY = {"key": "apiKey", "type": "secret"}


def build_plugin(methods, *, top="", provider=None, **manifest):
    """Returns a bundle that runs `top`, and whose `modelProvider` object literal has the members in `methods`."""
    manifest = {
        "egress": ["api.vendor.test", "cdn.vendor.test"],
        "modelProvider": {"kindId": "sample", "displayName": "Sample", **(provider or {})},
        "settings": [API_KEY],
        **manifest,
    }
    return Bundle(f"{top};globalThis.manifest = {json.dumps(manifest)};\nglobalThis.modelProvider = {{ {methods} }};")


def build_reporting_plugin(body, **options):
    """Returns a plugin whose `voices` runs `body`, and encodes its return value as JSON in the voice ids."""
    return build_plugin(
        f"""async voices(request, tools) {{
          const key = await host.settings.getSecret("apiKey");
          const value = await (async () => {{ {body} }})();
          const ids = (JSON.stringify(value) ?? "null").match(/[^]{{1,1000}}/g);
          return {{ voices: ids.map((id) => ({{ id, name: "" }})) }};
        }}""",
        **options,
    )


def get_reported_value(page):
    return json.loads("".join(voice.id for voice in page.voices))


def evaluate(runner, body, *, settings=None, **options):
    return get_reported_value(
        runner.load(build_reporting_plugin(body, **options)).provider({"apiKey": KEY, **(settings or {})}).voices()
    )


def load_provider(runner, methods, **options):
    return runner.load(build_plugin(methods, **options)).provider({"apiKey": KEY})


def generate_tone(seconds, rate=24000):
    cycle = struct.pack("<50h", *(int(9000 * math.sin(2 * math.pi * index / 50)) for index in range(50)))
    return (cycle * (int(seconds * rate) // 50 + 1))[: int(seconds * rate) * 2]


RELAY_SPEAK = f"""async speak(request, tools) {{
  const response = await host.fetch({{
    url: "{API}/", method: "POST", body: JSON.stringify(request), responseEncoding: "handle"
  }});
  if (response.status === 200) return {{audio: response.body}};
  return tools.fail({{400: "requestRejected", 429: "rateLimited"}}[response.status] ?? "unavailable", "rejected");
}}"""
