"""The built-in table: the voice endpoints of known vendor hosts, and where each vendor reads a credential."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from isobooth_bridge.policy.endpoints import Endpoint


@dataclass(frozen=True)
class Vendor:
    """The API on the hosts that match `host_pattern`. A WebSocket handshake is a GET."""

    host_pattern: str
    get: str = ""
    post: str = ""
    """Paths, separated by whitespace."""
    headers: tuple[str, ...] = ("authorization",)
    parameters: tuple[str, ...] = ()
    auth_types: tuple[str, ...] = ()
    """Never basic or oauth2: with a username or token endpoint, a manifest could supply its author's key."""
    denied_fields: tuple[str, ...] = ()
    """JSON fields that carry another credential, name the account's stored data, or make the vendor send the call's
    data to another server. In lower case."""
    allowed_values: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For a name in `denied_fields`, a pattern for the start of the JSON values that are allowed."""
    denied_form_fields: tuple[str, ...] = ()
    """Fields that make the vendor fetch a URL. They are denied anywhere in a body for `form_path_suffix`."""
    form_path_suffix: str = ""
    requires_strict_json: bool = False
    """True if the vendor also parses formats in which `denied_fields` would not be found."""

    @cached_property
    def endpoints(self) -> tuple[Endpoint, ...]:
        paths_by_method = {"GET": self.get, "POST": self.post}
        return tuple(Endpoint(method, path) for method, paths in paths_by_method.items() for path in paths.split())


_AZURE_HEADERS = ("ocp-apim-subscription-key", "api-key", "authorization")


def _describe_google_api(service: str, *, get: str = "", post: str = "", denied_fields: tuple[str, ...] = ()) -> Vendor:
    return Vendor(
        rf"([\w-]+-)?{service}(\.[\w-]+)*\.googleapis\.com",
        get,
        post,
        headers=("x-goog-api-key", "authorization"),
        parameters=("key",),
        auth_types=("googleServiceAccount",),
        denied_fields=denied_fields,
        # Google also parses protobuf, and JSON with single-quoted or unquoted names.
        requires_strict_json=bool(denied_fields),
    )


VENDORS = (
    Vendor(
        r"([\w-]+\.)*api\.openai\.com",
        # The voice lists are those that clients of OpenAI-compatible servers probe.
        get="/v1/realtime /v1/models /v1/models/* /v1/audio/voices /v1/voices",
        post="/v1/audio/speech /v1/audio/transcriptions /v1/audio/translations",
        headers=("authorization", "sec-websocket-protocol"),
        denied_fields=("server_url",),
    ),
    Vendor(
        r"api(\.[\w-]+)*\.elevenlabs\.io",
        get="""/v1/models /v1/voices /v1/voices/* /v2/voices /v1/shared-voices /v1/speech-to-text/realtime
        /v1/text-to-speech/*/stream-input /v1/text-to-speech/*/multi-stream-input /v1/text-to-dialogue/stream-input""",
        post="""/v1/text-to-speech/* /v1/text-to-speech/*/stream /v1/text-to-speech/*/with-timestamps
        /v1/text-to-speech/*/stream/with-timestamps /v1/text-to-dialogue /v1/text-to-dialogue/stream
        /v1/text-to-dialogue/with-timestamps /v1/text-to-dialogue/stream/with-timestamps /v1/speech-to-text""",
        headers=("xi-api-key", "authorization"),
        denied_fields=("xi_api_key", "xi-api-key", "authorization"),
        denied_form_fields=("cloud_storage_url", "source_url"),
        form_path_suffix="/speech-to-text",
    ),
    Vendor(
        r"api(\.[\w-]+)*\.deepgram\.com",
        get="/v1/models /v1/models/* /v2/models /v1/speak /v2/speak /v1/listen /v2/listen",
        post="/v1/speak /v2/speak /v1/listen",
        headers=("authorization", "sec-websocket-protocol"),
        denied_fields=("url",),
    ),
    Vendor(r"agent\.deepgram\.com"),
    Vendor(
        r"[\w-]+\.tts\.speech\.microsoft\.com",
        get="/cognitiveservices/voices/list /cognitiveservices/websocket/v1 /cognitiveservices/websocket/v2",
        post="/cognitiveservices/v1",
        headers=_AZURE_HEADERS,
    ),
    Vendor(
        r"[\w-]+\.stt\.speech\.microsoft\.com",
        get="/speech/recognition/*/cognitiveservices/v1 /speech/universal/v2 /stt/speech/universal/v2",
        post="/speech/recognition/*/cognitiveservices/v1",
        headers=_AZURE_HEADERS,
    ),
    Vendor(
        r"[\w-]+\.api\.cognitive\.microsoft\.com",
        post="/speechtotext/transcriptions:transcribe",
        headers=_AZURE_HEADERS,
        denied_form_fields=("audiourl",),
    ),
    Vendor(
        r"[\w-]+\.(openai|cognitiveservices)\.azure\.com",
        get="""/tts/cognitiveservices/voices/list /openai/realtime /openai/v1/realtime /openai/v1/audio/voices
        /openai/v1/voices /openai/deployments/*/audio/voices /openai/deployments/*/voices""",
        post="""/tts/cognitiveservices/v1 /stt/speech/recognition/*/cognitiveservices/v1
        /speechtotext/transcriptions:transcribe /openai/v1/audio/speech /openai/v1/audio/transcriptions
        /openai/deployments/*/audio/speech /openai/deployments/*/audio/transcriptions""",
        headers=_AZURE_HEADERS,
        denied_fields=("server_url",),
        denied_form_fields=("audiourl",),
        form_path_suffix=":transcribe",
    ),
    Vendor(
        r"api\.cartesia\.ai",
        get="/voices /voices/ /voices/* /tts/websocket /stt/websocket /stt/turns/websocket",
        post="/tts/bytes /tts/sse /stt",
        headers=("authorization", "x-api-key"),
        parameters=("api_key",),
    ),
    _describe_google_api(
        "texttospeech", get="/v1/voices /v1beta1/voices", post="/v1/text:synthesize /v1beta1/text:synthesize"
    ),
    _describe_google_api(
        "speech",
        post="/v1/speech:recognize /v1p1beta1/speech:recognize /v2/projects/*/locations/*/recognizers/*:recognize",
        denied_fields=("uri",),
    ),
    _describe_google_api(
        "generativelanguage",
        get="/v1/voices /v1beta/voices /v1/models /v1beta/models",
        post="""/v1/models/*:generateContent /v1/models/*:streamGenerateContent
        /v1beta/models/*:generateContent /v1beta/models/*:streamGenerateContent""",
        denied_fields=("fileuri", "file_uri", "cachedcontent", "cached_content", "tools"),
    ),
    Vendor(
        r"polly(-fips)?\.[\w-]+\.(amazonaws\.com(\.cn)?|api\.aws)",
        get="/v1/voices",
        post="/v1/speech",
        headers=(),
        auth_types=("awsSigV4",),
    ),
    Vendor(
        r"api(\.[\w-]+)*\.assemblyai\.com",
        get="/v2/transcript/* /v2/transcript/*/sentences /v2/transcript/*/paragraphs",
        post="/v2/upload /v2/transcript",
        denied_fields=("webhook_url", "audio_url"),
        allowed_values={"audio_url": r'"https://cdn(\.[\w-]+)*\.assemblyai\.com/'},
    ),
    Vendor(r"streaming(\.[\w-]+)*\.assemblyai\.com", get="/v3/ws"),
    Vendor(r"sync(\.[\w-]+)*\.assemblyai\.com", post="/v1/transcribe /v1/transcribe/live"),
    Vendor(r"tts(\.[\w-]+)*\.assemblyai\.com", post="/v1/speech"),
    Vendor(r"api(-\w+)?\.(minimax\.io|minimaxi\.com)", get="/ws/v1/t2a_v2", post="/v1/t2a_v2 /v1/get_voice"),
    Vendor(
        r"api\.inworld\.ai",
        get="/voices/v1/voices /tts/v1/voice:streamBidirectional",
        post="/tts/v1/voice /tts/v1/voice:stream",
    ),
)


@lru_cache(maxsize=4096)
def find_vendor(host: str) -> Vendor | None:
    """Returns the table's entry for the normalized `host`, or None."""
    return next((vendor for vendor in VENDORS if re.fullmatch(vendor.host_pattern, host)), None)
