"""Sends all of a plugin's requests. Each request and redirect is checked, authenticated and recorded."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from isobooth_bridge.auth.authenticator import Authenticator
from isobooth_bridge.auth.placeholders import Placeholders
from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.auth.tokens import TokenRequest
from isobooth_bridge.budget import CONNECTION_BYTES, Budget, HeldBuffer, RequestMeter
from isobooth_bridge.errors import EgressDeniedError, LimitExceededError, NetworkError
from isobooth_bridge.http.response import Response, ResponseFilter
from isobooth_bridge.http.tracing import RequestTracer, TraceSink
from isobooth_bridge.http.websocket import WebSocket
from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.auth_schemes import list_references
from isobooth_bridge.policy.body_fields import check_body_fields, check_json_fields
from isobooth_bridge.policy.egress import Origin, ParsedUrl, parse_url
from isobooth_bridge.policy.headers import check_headers
from isobooth_bridge.policy.key_scope import check_key_scope, check_token_endpoint
from isobooth_bridge.policy.request import TransportRequest
from isobooth_bridge.policy.settings import Secret, Settings
from isobooth_bridge.policy.url_index import UrlIndex
from isobooth_bridge.receipt import Receipt, RequestRecord
from isobooth_bridge.transports.base import Transport, TransportSocket

MAX_SOCKETS = 4
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_MAX_RECORDED_LENGTH = 512
_MAX_TOKEN_RESPONSE_BYTES = 64 * KIB
# A redirect to another origin keeps only these: any other header might carry a revealed key or a token.
_CROSS_ORIGIN_HEADERS = ("accept", "accept-language", "content-type", "content-encoding", "user-agent")


@dataclass(slots=True)
class PluginRequest:
    """A request before the policy checks. Its headers hold placeholders."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: Sequence[bytes] = ()
    plugin_bytes: Sequence[bytes] = ()
    """The parts of the body that the plugin supplied directly, not by handle."""
    is_websocket: bool = False
    is_prewarmed: bool = False
    """True if the plugin lets the host open this WebSocket in advance."""
    is_counted: bool = True
    """False for a repetition by `host.poll`."""
    is_download: bool = False
    """Set by the client. From then on, every redirect must be a download too."""


class DryRunEndedError(Exception):
    """A dry run reached its first `request`, which passed the policy checks. A plugin can't catch this error."""

    def __init__(self, request: TransportRequest) -> None:
        super().__init__()
        self.request = request


class HttpClient:
    """One call's client. It enforces `settings` and `budget`, applies `routes` and records in `receipt`."""

    def __init__(
        self,
        settings: Settings,
        routes: Mapping[str, Origin],
        transport: Callable[[], Awaitable[Transport]],
        budget: Budget,
        receipt: Receipt,
        trace: TraceSink | None = None,
    ) -> None:
        self._trace = trace
        self._settings = settings
        self._routes = routes
        self._get_transport = transport
        self._budget = budget
        self._receipt = receipt
        self._connections: list[Response | WebSocket] = []
        self._handshake_count = 0
        self._warm_actions: dict[Hashable, Callable[[], None]] = {}
        self._period = budget.period
        self.is_dry_run = False
        """If set, each request raises DryRunEndedError in place of being sent."""
        self.records: list[RequestRecord] = []
        self.meters: list[RequestMeter] = []
        """Both omit token requests, which carry none of the call's input."""
        self.url_index = UrlIndex() if settings.egress.download_domains else None
        """If set, it receives the URLs in the 2xx responses of allowed hosts."""
        self.placeholders = Placeholders(settings.secrets)
        self.redactor = SecretRedactor([secret.value.get_secret_value() for secret in settings.secrets])
        self._authenticator = Authenticator(settings, self.redactor)

    async def connect(self, request: PluginRequest) -> Response | WebSocket:
        """Returns a WebSocket for `request`, or the response to a rejected handshake. Raises a BridgeError."""
        socket_count = sum(isinstance(entry, WebSocket) and entry.is_open for entry in self._connections)
        if self._handshake_count + socket_count >= MAX_SOCKETS:
            raise LimitExceededError(f"open WebSocket limit exceeded (at most {MAX_SOCKETS} for each call)")
        self._handshake_count += 1
        try:
            return (await self._send_hop(request, None))[0]
        finally:
            self._handshake_count -= 1

    async def send(self, request: PluginRequest) -> Response:
        """Sends `request`, follows redirects and returns the response with its body unread. Raises a BridgeError."""
        previous_url = None
        while True:
            response, target = await self._send_hop(request, previous_url)
            location = response.headers.get("location")
            assert isinstance(response, Response)
            if response.status not in _REDIRECT_STATUSES or not location:
                return response
            response.close()
            try:
                parse_url(location, base=target)
            except EgressDeniedError:
                raise NetworkError(f"{response.host}: the {response.status} redirect has an invalid Location") from None
            previous_url = target
            request.url = location
            if response.status == 303 or (response.status < 303 and request.method == "POST"):
                request.method, request.body = "HEAD" if request.method == "HEAD" else "GET", ()
                request.headers = {name: value for name, value in request.headers.items() if name[:8] != "content-"}

    async def _send_hop(
        self, request: PluginRequest, previous_url: ParsedUrl | None, *, is_retry: bool = False
    ) -> tuple[Response | WebSocket, ParsedUrl]:
        if request.is_counted or previous_url or is_retry:
            self._budget.count_request()
        meter = self._create_meter("WEBSOCKET" if request.is_websocket else request.method)
        record = meter.record
        self.records.append(record)
        self.meters.append(meter)
        tracer = self._create_tracer()
        try:
            target = parse_url(request.url, base=previous_url, websocket=request.is_websocket)
            self._record_target(record, target)
            if tracer:
                tracer.write_request(record.method, target, request.headers, request.body)
            outgoing, auth_secrets = await self._authorize_request(request, target, previous_url)
            meter.check_sent(outgoing.body_size)
            if auth_secrets:
                outgoing = await self._authenticator.authenticate(outgoing, auth_secrets, self._send_token_request)
            if request.is_prewarmed:
                outgoing = replace(outgoing, socket_owner=self._settings.socket_owner)
            response = await self._send_to_transport(
                outgoing, target, meter, tracer, is_websocket=request.is_websocket, is_indexed=not request.is_download
            )
        except EgressDeniedError as error:
            record.refused = self.redactor.redact_message(str(error), 1000)
            if tracer:
                tracer.write_line("!", f"denied: {record.refused}")
            raise
        if response.status < 300 and not request.is_download:
            await self._schedule_warmth(outgoing, target.origin, response.status)
        # A cached token may have been revoked, which is no fault of the secret.
        if (
            response.status == 401
            and self._authenticator.discard_rejected_token(outgoing, auth_secrets)
            and not is_retry
        ):
            response.close()
            return await self._send_hop(request, previous_url, is_retry=True)
        return response, target

    async def _schedule_warmth(self, request: TransportRequest, origin: Origin, status: int) -> None:
        """The warm period starts when the invocation ends."""
        transport = await self._get_transport()
        self._warm_actions[origin] = partial(transport.keep_connection, request.destination)
        if request.socket_owner and status == 101:
            self._warm_actions["socket"] = partial(transport.keep_socket, request, self._budget.limits.body_bytes)

    def _create_meter(self, method: str) -> RequestMeter:
        self._receipt.requests.append(record := RequestRecord(method, "", ""))
        return RequestMeter(record, self._budget)

    def _create_tracer(self) -> RequestTracer | None:
        if not self._trace:
            return None
        return RequestTracer(self._trace, len(self._receipt.requests), self.redactor, self._settings.secrets)

    def _record_target(self, record: RequestRecord, target: ParsedUrl) -> None:
        record.host = self.redactor.redact_message(target.origin.host, _MAX_RECORDED_LENGTH)
        record.path = self.redactor.redact_message(target.path, _MAX_RECORDED_LENGTH)

    async def _authorize_request(
        self, request: PluginRequest, target: ParsedUrl, previous_url: ParsedUrl | None
    ) -> tuple[TransportRequest, list[Secret]]:
        """Returns the request to send, and the secrets whose `auth` it needs. Raises EgressDeniedError."""
        if request.is_download or self._settings.egress.is_download(target):
            self._check_download(request, target)
            request.is_download = True
            return self._build_request("GET", target, {}, ()), []
        self._settings.egress.check(target)
        check_token_endpoint(target, self._settings.secrets)
        self.placeholders.reject_placeholder("a URL", request.url)
        for part in request.plugin_bytes:
            await self.placeholders.reject_placeholder_in_bytes("a body", part)
        request.headers = check_headers(request.headers)
        await check_body_fields(target, request.headers, request.body, request.plugin_bytes)
        if previous_url and previous_url.origin != target.origin:
            request.headers = {
                name: value
                for name, value in request.headers.items()
                if name in _CROSS_ORIGIN_HEADERS and not self.placeholders.contains_placeholder(value)
            }
        headers, secrets = self.placeholders.substitute_secrets(request.headers, target.origin)
        target = check_key_scope(request.method, target, headers, secrets)
        auth_secrets = list({secret.key: secret for secret in secrets if secret.auth}.values())
        for secret in auth_secrets:
            self.placeholders.used_keys.update([secret.key, *list_references(secret.auth).values()])
        return self._build_request(request.method, target, headers, request.body), auth_secrets

    def _check_download(self, request: PluginRequest, target: ParsedUrl) -> None:
        host = target.origin.host
        if not self._settings.egress.is_download(target):
            raise EgressDeniedError(f"a download was redirected to {host}, which no downloadsUnder entry covers")
        if request.method != "GET" or request.is_websocket:
            raise EgressDeniedError(f"{host} is allowed only for downloads (downloadsUnder), which are GET requests")
        if self.url_index is None or request.url not in self.url_index:
            raise EgressDeniedError(
                f"{host} is allowed only for downloads (downloadsUnder), "
                "and no allowed host returned this URL in a 2xx response"
            )

    def _build_request(
        self, method: str, target: ParsedUrl, headers: Mapping[str, str], body: Sequence[bytes]
    ) -> TransportRequest:
        headers = {"user-agent": "isobooth", **headers, "accept-encoding": "identity"}
        return TransportRequest(method, self._settings.egress.get_destination(target, self._routes), headers, body)

    async def _send_token_request(self, target: ParsedUrl, request: TokenRequest) -> tuple[int, bytes]:
        """Follows no redirect. The body is not redacted, and never leaves the bridge."""
        self._budget.count_request()
        meter = self._create_meter("POST")
        self._record_target(meter.record, target)
        outgoing = self._build_request("POST", target, request.headers, [request.body])
        if tracer := self._create_tracer():
            tracer.write_line(">", f"POST {target.origin}{target.path} (a token request, whose content is not traced)")
        response = await self._send_to_transport(outgoing, target, meter, None, is_websocket=False, is_indexed=False)
        if tracer:
            tracer.write_line("<", str(response.status))
        assert isinstance(response, Response)
        body = b""
        try:
            while len(body) < _MAX_TOKEN_RESPONSE_BYTES and (chunk := await response.read_chunk()):
                body += chunk
        finally:
            response.close()
        return response.status, body[:_MAX_TOKEN_RESPONSE_BYTES]

    async def _send_to_transport(
        self,
        request: TransportRequest,
        target: ParsedUrl,
        meter: RequestMeter,
        tracer: RequestTracer | None,
        *,
        is_websocket: bool,
        is_indexed: bool,
    ) -> Response | WebSocket:
        if self.is_dry_run:
            raise DryRunEndedError(request)
        record, connection = meter.record, None
        request = replace(request, on_connect=partial(setattr, record, "bytes_sent", request.body_size))
        if self._period != self._budget.period:
            self._period, self.redactor.candidate_count = self._budget.period, 0
        self._connections = [entry for entry in self._connections if entry.is_open]
        if len(self._connections) >= (max_count := self._budget.limits.requests + MAX_SOCKETS):
            raise LimitExceededError(f"{max_count} responses are open and unread (Limits.requests)")
        meter.reserve_connection(2 if request.is_upload else 1)
        try:
            with meter:
                transport = await self._get_transport()
                if is_websocket:
                    buffer = HeldBuffer(self._budget)
                    connection = await transport.connect(
                        request,
                        self._budget.limits.body_bytes,
                        lambda size: buffer.resize(max(0, size - CONNECTION_BYTES)),
                    )
                else:
                    connection = await transport.send(request)
                record.status = status = 101 if isinstance(connection, TransportSocket) else connection.status
                url_index = self.url_index if is_indexed and status < 300 else None
                response_filter = ResponseFilter(self.redactor, self._budget, url_index, tracer)
                headers = await response_filter.filter_headers(connection.headers)
                if tracer:
                    tracer.write_line("<", str(status))
                    tracer.write_headers("<", headers)
        except BaseException:
            if connection:
                connection.close()
            meter.release_connection()
            if tracer and record.error:
                tracer.write_line("!", record.error)
            raise
        response = (
            WebSocket(connection, headers, meter, response_filter, partial(check_json_fields, target.origin.host))
            if isinstance(connection, TransportSocket)
            else Response(connection, headers, meter, response_filter)
        )
        self._connections.append(response)
        return response

    def close(self) -> None:
        """Closes all responses and WebSockets."""
        for connection in self._connections:
            connection.close()
        self._connections.clear()
        while self._warm_actions:
            self._warm_actions.popitem()[1]()
