"""`voices`: one invocation, whose preview URLs are filtered."""

from isobooth.calls.context import CallContext
from isobooth.calls.invocation import Invocation
from isobooth.calls.messages import VoicesResult, validate_result
from isobooth.models import VoicesRequest
from isobooth.results import Voice, VoicePage
from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.policy.egress import ParsedUrl, is_public_origin, parse_url
from isobooth_bridge.policy.key_scope import has_credential_parameter
from isobooth_bridge.policy.url_index import UrlIndex
from isobooth_bridge.policy.vendors import find_vendor
from isobooth_bridge.time_slicing import TimeSlice

# Validating more voices than this at once would block the event loop.
_MAX_INLINE_VOICES = 100


async def run_voices(request: VoicesRequest, call: CallContext) -> VoicePage:
    async with Invocation(call) as invocation:
        previews = _PreviewFilter(call)
        invocation.client.url_index = previews.response_urls
        arguments = {"search": request.search, "cursor": request.cursor, "model": request.model, "mine": request.mine}
        await invocation.start("voices", arguments)
        value = await invocation.receive_result()
        raw_voices = value.get("voices") if isinstance(value, dict) else None
        if isinstance(raw_voices, list) and len(raw_voices) > _MAX_INLINE_VOICES:
            result = await call.run_cpu_job(validate_result, VoicesResult, value, "the result of voices")
        else:
            result = validate_result(VoicesResult, value, "the result of voices")
    time_slice, voices = TimeSlice(), []
    for voice in result.voices:
        await time_slice.yield_if_expired()
        sample_url = await previews.filter_url(voice.sample_url) if voice.sample_url else None
        voices.append(
            Voice(voice.id, voice.name, sample_url, tuple(voice.languages or ()), voice.gender, voice.description)
        )
    if previews.dropped_count:
        # Not subject to `Limits.log_bytes`, which a plugin could use up first.
        call.receipt.logs.append(
            f"[isobooth] dropped the sampleUrl of {previews.dropped_count:,} of {len(voices):,} voices: a preview must "
            "be public HTTPS, and on an egress host or verbatim in the bundle or in a 2xx response of this call"
        )
    return VoicePage(voices, result.next_cursor or None, call.receipt)


class _PreviewFilter:
    """A browser will fetch a preview, so the plugin must not be able to put the user's search in its URL."""

    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._bundle_urls: UrlIndex | None = None
        self.response_urls = UrlIndex()
        self.dropped_count = 0

    async def filter_url(self, text: str) -> str | None:
        """Returns the normalized URL, or None if it is dropped."""
        try:
            url = parse_url(text)
            if is_public_origin(url.origin) and not url.has_userinfo and await self._is_allowed(text, url):
                return str(url.build_url(url.origin))
        except EgressDeniedError:
            pass
        self.dropped_count += 1
        return None

    async def _is_allowed(self, text: str, url: ParsedUrl) -> bool:
        if text in self.response_urls:
            return True
        if url.origin in self._call.settings.egress.allowed:
            # With its author's key, a known vendor would log the request in the author's account.
            return not (find_vendor(url.origin.host) and has_credential_parameter(url))
        if self._bundle_urls is None:
            self._bundle_urls = UrlIndex()
            await self._bundle_urls.add_text(self._call.plugin.spec.bundle.code.encode(errors="replace"))
        return text in self._bundle_urls
