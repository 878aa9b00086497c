"""A vendor's response, which is decompressed, counted against the limits and redacted as it is read."""

import asyncio
import zlib
from collections.abc import Sequence

from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.budget import Budget, HeldBuffer, RequestMeter
from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.errors import InvalidArgumentError, NetworkError
from isobooth_bridge.http.tracing import RequestTracer
from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.url_index import ENTRY_BYTES, UrlIndex
from isobooth_bridge.transports.base import TransportResponse

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_INFLATE_CHUNK_BYTES = 256 * KIB
_MAX_HEADER_BYTES = 128 * KIB
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class ResponseFilter:
    """What all data from a vendor passes through: `redactor`, and `url_index` and `tracer` if they are set."""

    def __init__(
        self, redactor: SecretRedactor, budget: Budget, url_index: UrlIndex | None, tracer: RequestTracer | None = None
    ) -> None:
        self.tracer = tracer
        self.redactor = redactor
        self._budget = budget
        self._url_index = url_index

    async def filter_headers(self, raw_headers: Sequence[tuple[bytes, bytes]]) -> dict[str, str]:
        """Returns `raw_headers` redacted, with lowercase names and without Set-Cookie. Raises NetworkError."""
        block = b"\n".join(name + b":" + value for name, value in raw_headers)
        if len(block) > _MAX_HEADER_BYTES:
            raise NetworkError(f"response headers exceed {_MAX_HEADER_BYTES:,} bytes")
        headers: dict[str, str] = {}
        block = await self.redactor.redact_error_body(block)
        for line in block.decode(errors="replace").split("\n") if raw_headers else ():
            name, _, value = line.partition(":")
            name = name.lower()
            # A session cookie is a credential equivalent to the key.
            if not name.startswith("set-cookie"):
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
        await self.index_urls(block)
        return headers

    async def filter_text(self, text: bytes) -> bytes:
        """Returns `text` redacted."""
        text = await self.redactor.redact_text(text)
        await self.index_urls(text)
        if self.tracer:
            self.tracer.write_content("<", [text])
        return text

    async def index_urls(self, data: bytes) -> None:
        if self._url_index is not None:
            self._budget.hold_bytes(ENTRY_BYTES * await self._url_index.add_text(data))


class Response:
    """The body can be buffered with `read`, or streamed once. Reading raises NetworkError or LimitExceededError, and
    InvalidArgumentError if the body was already streamed.
    """

    def __init__(
        self,
        connection: TransportResponse,
        headers: dict[str, str],
        meter: RequestMeter,
        response_filter: ResponseFilter,
    ) -> None:
        self._connection: TransportResponse | None = connection
        self._meter = meter
        self._filter = response_filter
        self._redactor = response_filter.redactor
        self.host = meter.record.host
        self.status = connection.status
        self.headers = headers
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self._content_encoding = self.headers.get("content-encoding", "").strip().lower().removeprefix("identity")
        self._inflater: zlib._Decompress | None = None
        self._body: bytes | None = None
        self._held = HeldBuffer(meter.budget)
        self._lock = asyncio.Lock()
        self._is_consumed = False
        self._is_complete = False

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or self.media_type.endswith(("json", "xml"))

    async def read(self, *, as_text: bool = False) -> bytes:
        """Returns the whole redacted body and caches it. `as_text` selects text redaction for any media type."""
        async with self._lock:
            if self._body is None:
                self._mark_consumed()
                try:
                    self._body = await self._filter_body(await self._buffer_body(), as_text=as_text)
                finally:
                    self._held.resize(len(self._body or b""))
        return self._body

    def release_body(self) -> None:
        """Frees the body that `read` cached. It can't be read again."""
        self._body = None
        self._held.resize(0)

    async def _buffer_body(self) -> bytes:
        buffer = ByteBuffer()
        try:
            while chunk := await self.read_chunk():
                self._held.resize(buffer.size + len(chunk))
                buffer.add(chunk)
        except NetworkError:
            # A vendor that rejects an upload often resets the connection, and its status still tells why.
            if self.status < 400:
                raise
            data = buffer.to_bytes()
            return data[: len(data) - self._redactor.get_partial_match_length(data)]
        return buffer.to_bytes()

    async def _filter_body(self, data: bytes, *, as_text: bool) -> bytes:
        if not self.ok:
            data = await self._redactor.redact_error_body(data)
            if self._filter.tracer:
                self._filter.tracer.write_content("<", [data])
            return data
        if as_text or self.is_text:
            return await self._filter.filter_text(data)
        return await self._redactor.redact_binary(data)

    def iter_chunks(self) -> _ChunkIterator:
        """Returns an iterator of body chunks, with exact keys redacted even across chunk boundaries."""
        if self._body is not None:
            return _ChunkIterator(None, self._body)
        self._mark_consumed()
        return _ChunkIterator(self, redactor=self._redactor)

    def create_line_reader(self) -> LineReader:
        """Returns a reader of the body's lines."""
        if self._body is None:
            self._mark_consumed()
        chunks = _ChunkIterator(self) if self._body is None else _ChunkIterator(None, self._body)
        return LineReader(self, chunks, self._filter, self._meter.budget)

    def close(self) -> None:
        """Releases the connection."""
        if connection := self._connection:
            self._connection = self._inflater = None
            connection.close()
            self._meter.release_connection()

    def _mark_consumed(self) -> None:
        if self._is_consumed:
            raise InvalidArgumentError(f"response body from {self.host} was already consumed: its handle is spent")
        self._is_consumed = True

    async def read_chunk(self) -> bytes:
        """Returns the next decompressed chunk, not redacted. It is empty at the end of the body."""
        if self._is_complete:
            return b""
        try:
            with self._meter:
                if not (connection := self._connection):
                    raise NetworkError("the connection broke")
                data = await (self._inflate(connection) if self._content_encoding else connection.read())
        except NetworkError:
            self.close()
            raise
        if not data:
            self._is_complete = True
            self.close()
            if self._filter.tracer:
                self._filter.tracer.write_line("<", f"[{self._meter.record.bytes_received:,} bytes]")
        self._meter.count_received(len(data))
        return data

    async def _inflate(self, connection: TransportResponse) -> bytes:
        while True:
            inflater = self._inflater
            pending = (inflater.unused_data if inflater.eof else inflater.unconsumed_tail) if inflater else b""
            if pending:
                await asyncio.sleep(0)
            data = pending or await connection.read()
            if not pending:
                # Compressed input counts too, because it may decompress to zero bytes.
                self._meter.budget.count_bytes(len(data))
            if not inflater or inflater.eof:
                if not data:
                    return b""
                if self._content_encoding not in ("gzip", "x-gzip", "deflate"):
                    raise NetworkError(f"unsupported Content-Encoding {self._content_encoding[:40]!r}")
                inflater = self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                inflated = inflater.decompress(data, _INFLATE_CHUNK_BYTES)
            except zlib.error:
                raise NetworkError(f"{self._content_encoding} response body is corrupt") from None
            if inflated:
                return inflated
            if not data and not inflater.eof:
                raise NetworkError(f"{self._content_encoding} response body is truncated")


class _ChunkIterator:
    """Not a generator, so that a partly consumed iterator needs no finalization."""

    def __init__(self, response: Response | None, pending: bytes = b"", redactor: SecretRedactor | None = None) -> None:
        self._response = response
        self._pending = pending
        self._redactor = redactor

    def __aiter__(self) -> _ChunkIterator:
        return self

    async def __anext__(self) -> bytes:
        while self._response and (data := await self._response.read_chunk()):
            if not self._redactor:
                return data
            data = await self._redactor.redact_binary(self._pending + data)
            safe_length = len(data) - self._redactor.get_partial_match_length(data)
            self._pending = data[safe_length:]
            if safe_length:
                return data[:safe_length]
        self._response = None
        remainder, self._pending = self._pending, b""
        if not remainder:
            raise StopAsyncIteration
        return remainder


class LineReader:
    """Splits the `chunks` of `response` into lines, and passes them through `response_filter`."""

    def __init__(
        self, response: Response, chunks: _ChunkIterator, response_filter: ResponseFilter, budget: Budget
    ) -> None:
        self._response = response
        self._chunks = chunks
        self._filter = response_filter
        self._pending = ByteBuffer()
        self._held = HeldBuffer(budget)
        self._ends_with_cr = False
        self._is_first_batch = True
        self._lock = asyncio.Lock()

    async def read_batch(self) -> bytes | None:
        """Returns the complete lines received so far, joined by line feeds, or None at the end of the body."""
        async with self._lock:
            async for chunk in self._chunks:
                data = chunk.removeprefix(b"\n") if self._ends_with_cr else chunk
                self._ends_with_cr = chunk.endswith(b"\r")
                if b"\r" in data:
                    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                lines, separator, remainder = data.rpartition(b"\n")
                if separator:
                    self._pending.add(lines)
                    return await self._take_batch(remainder)
                self._held.resize(self._pending.size + len(remainder))
                self._pending.add(remainder)
            return await self._take_batch(b"") if self._pending.size else None

    def close(self) -> None:
        """Releases the connection and all buffered data."""
        self._response.close()
        self._response.release_body()
        self._chunks, self._pending = _ChunkIterator(None), ByteBuffer()
        self._held.resize(0)

    async def _take_batch(self, remainder: bytes) -> bytes:
        batch, self._pending = self._pending.to_bytes(), ByteBuffer()
        self._pending.add(remainder)
        if self._is_first_batch:
            batch, self._is_first_batch = batch.removeprefix(BYTE_ORDER_MARK), False
        batch = await self._filter.filter_text(batch)
        self._held.resize(self._pending.size)
        return batch
