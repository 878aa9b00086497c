"""Runs the contract checks on a plugin, with every host routed to a loopback mock server."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import replace
from typing import Unpack

from isobooth import AsyncPlugin, AsyncRunner, Speech, VoicePage
from isobooth.authoring.calls import CheckedCall, MethodCaller
from isobooth.authoring.features import FEATURE_METHODS, check_feature
from isobooth.authoring.findings import CheckFinding, CheckVerdict, Evaluation, evaluate_fault
from isobooth.authoring.inputs import CheckInputs, build_settings, list_token_paths
from isobooth.authoring.mock_vendor import CheckVendor
from isobooth.authoring.replies import FAULTS, Fault, is_websocket
from isobooth.config import Config, RunnerOptions
from isobooth.errors import FailureKind, IsoboothError
from isobooth.mock_server import RecordedRequest
from isobooth.text.language import normalize_language
from isobooth_bridge.policy.egress import Origin, parse_origin
from isobooth_bridge.policy.permissions import ANY_ENDPOINT

MAX_PAGES = 200
MAX_FAULTED_REQUESTS = 16
# The log lines in which the host reports that it ignored or replaced part of a result.
_DIAGNOSTIC_PREFIXES = ("[isobooth]", "warn: [isobooth]", "[the plugin's word timings")


class _CatchAllRoutes(Mapping[str, Origin]):
    """Routes every host to `origin`. The hosts under `downloadsUnder` can't be listed in advance."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __getitem__(self, host: str) -> Origin:
        return self._origin

    def __iter__(self) -> Iterator[str]:
        return iter([self._origin.host])

    def __len__(self) -> int:
        return 1


async def check_plugin(
    plugin: AsyncPlugin, inputs: CheckInputs, **options: Unpack[RunnerOptions]
) -> AsyncIterator[CheckFinding]:
    """Yields a finding for each check of `plugin` with `inputs`.

    The checks run on a second load of the bundle, in a runner with `options` that can reach only the mock server.
    Raises `LoadError` if that load fails, and `InvalidRequest` if a setting is invalid.
    """
    manifest = plugin.manifest
    # A generated value is no secret.
    reveal = [secret.key for secret in manifest.secrets if secret.needs_reveal and secret.key not in inputs.settings]
    async with CheckVendor().serve() as vendor:
        config = replace(Config.from_options(**options), routes=_CatchAllRoutes(parse_origin(vendor.origin)))
        async with AsyncRunner._from_config(config) as runner:
            plugin = await runner.load(plugin.bundle, reveal=[*inputs.reveal, *reveal], allow_endpoints=[ANY_ENDPOINT])
            if plugin.manifest != manifest:
                yield CheckFinding("manifest", "loads", CheckVerdict.FAIL, "the manifest differs between two loads")
                return
            methods = (*plugin.methods, *plugin._loaded.stream_methods)
            yield CheckFinding("manifest", "loads", CheckVerdict.PASS, f"methods: {', '.join(methods)}")
            for feature in manifest.model_provider.features:
                if (method := FEATURE_METHODS[feature]) not in methods:
                    yield CheckFinding("manifest", feature, CheckVerdict.WARN, f"this feature needs a {method} method")
            settings = build_settings(manifest, inputs.settings, vendor.origin)
            vendor.token_paths = list_token_paths(manifest, settings)
            caller = MethodCaller(plugin.provider(settings, private_origins=[vendor.origin]), vendor, inputs)
            for method in methods:
                async for check, evaluation in _MethodChecker(plugin, caller, method, inputs).run_checks():
                    yield CheckFinding(method, check, *evaluation)


class _MethodChecker:
    def __init__(self, plugin: AsyncPlugin, caller: MethodCaller, method: str, inputs: CheckInputs) -> None:
        self._plugin = plugin
        self._caller = caller
        self._method = method
        self._inputs = inputs

    async def run_checks(self) -> AsyncIterator[tuple[str, Evaluation]]:
        """Yields the name and the evaluation of each check: the result, pagination, features and faults."""
        baseline = await self._caller.call_method(self._method)
        yield "result", baseline.evaluate_error() or _evaluate_result(baseline, self._method)
        if not baseline.error:
            yield "fields", _evaluate_fields(baseline)
            if isinstance(baseline.outcome, VoicePage):
                yield "paging", await self._check_pagination(baseline.outcome)
        requests = baseline.session.requests
        if not requests:
            yield "faults", (CheckVerdict.SKIP, "the method sent no request")
            return
        declared = self._plugin.manifest.model_provider
        for feature in declared.features:
            if not baseline.error and self._method.startswith(FEATURE_METHODS[feature]):
                yield feature, await check_feature(self._caller, self._method, feature, declared, baseline)
        for index, request in enumerate(requests[:MAX_FAULTED_REQUESTS]):
            for fault in self._select_faults(request, baseline):
                check = f"{fault.name} #{index + 1}" if index else fault.name
                yield check, await self._check_fault(fault, index, baseline)
        if len(requests) > MAX_FAULTED_REQUESTS:
            yield "faults", (CheckVerdict.SKIP, f"{len(requests)} requests; only {MAX_FAULTED_REQUESTS} get faults")

    def _select_faults(self, request: RecordedRequest, baseline: CheckedCall) -> list[Fault]:
        permissions = self._plugin.permissions
        # A download carries no key, so its status says nothing about the account.
        is_download = any(
            record.path == request.path
            and record.host not in permissions.hosts
            and f".{record.host}".endswith(tuple(f".{domain}" for domain in permissions.download_domains))
            for record in baseline.receipt.requests
        )
        return [
            fault
            for fault in FAULTS
            if (is_websocket(request) or not fault.close_code)
            and (fault.expected is FailureKind.UNAVAILABLE or not is_download)
        ]

    async def _check_fault(self, fault: Fault, index: int, baseline: CheckedCall) -> Evaluation:
        call = await self._caller.call_method(self._method, fault, index)
        # A later request may be optional, such as one that deletes an upload.
        if index and not call.error and call.content == baseline.content:
            return CheckVerdict.PASS, "the result is unchanged"
        verdict, detail = evaluate_fault(fault, call.error)
        request = baseline.session.requests[index]
        return verdict, f"{detail} ({request.method} {request.path})" if index else detail

    async def _check_pagination(self, page: VoicePage) -> Evaluation:
        voice_ids = [voice.id for voice in page.voices]
        if voice_ids and self._inputs.voice is None:
            # The first voice is often a built-in test voice that sends no request.
            self._caller.voice = voice_ids[-1]
        cursors: set[str] = set()
        while page.next_cursor:
            if page.next_cursor in cursors:
                return CheckVerdict.FAIL, f"page {len(cursors) + 1} repeats the cursor of an earlier page"
            cursors.add(page.next_cursor)
            if len(cursors) >= MAX_PAGES:
                return CheckVerdict.FAIL, f"nextCursor is still set after {MAX_PAGES} pages"
            call = await self._caller.call_method("voices", cursor=page.next_cursor)
            if evaluation := call.evaluate_error():
                return evaluation
            assert isinstance(call.outcome, VoicePage)
            page = call.outcome
            voice_ids += [voice.id for voice in page.voices]
        if duplicates := [voice_id for voice_id, count in Counter(voice_ids).items() if count > 1]:
            return CheckVerdict.WARN, f"duplicate voice id {duplicates[0]!r}"
        return CheckVerdict.PASS, f"ends after page {len(cursors) + 1}"


def _evaluate_result(call: CheckedCall, method: str) -> Evaluation:
    result = call.outcome
    assert not isinstance(result, IsoboothError)
    if isinstance(result, VoicePage):
        return CheckVerdict.PASS, f"voices on the first page: {len(result.voices)}"
    if isinstance(result, Speech):
        return CheckVerdict.PASS, f"{result.duration_seconds:.2f} s of audio"
    if method == "transcribeStream":
        if not call.session.requests:
            return CheckVerdict.SKIP, "the method declines to stream"
        if not call.has_replies:
            return CheckVerdict.SKIP, "requires --replies with the messages of the WebSocket"
        if not result.text:
            return CheckVerdict.FAIL, "the method emitted no chunk with isFinal and a text"
        if not call.events[-1].is_final and call.events[-1].text:
            return CheckVerdict.WARN, f"the partial result {call.events[-1].text[:60]!r} never became final"
    return CheckVerdict.PASS, f"{result.text[:60]!r}, billed as {result.billed_seconds:g} s"


def _evaluate_fields(call: CheckedCall) -> Evaluation:
    """Warns of each part of a valid result that the host ignores or replaces."""
    problems = [line.removeprefix("warn: ") for line in call.receipt.logs if line.startswith(_DIAGNOSTIC_PREFIXES)]
    if isinstance(call.outcome, VoicePage):
        for tag in dict.fromkeys(tag for voice in call.outcome.voices for tag in voice.languages):
            if not _is_language_tag(tag):
                problems.append(f"languages has {tag!r}, which is not a BCP 47 tag")
    return (CheckVerdict.WARN, "; ".join(problems[:5])) if problems else (CheckVerdict.PASS, "all known and valid")


def _is_language_tag(text: str) -> bool:
    try:
        return "_" not in text and normalize_language(text) is not None
    except ValueError:
        return False
