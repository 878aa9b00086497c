"""The audit's mock vendor. It serves every host, and records each request."""

import asyncio
import functools
import json
import os
import zlib
from contextlib import suppress

from aiohttp import WSMsgType, web

from isobooth.audit.samples import DOWNLOAD_HOST
from isobooth.mock_server import MockServer, drop_connection
from isobooth_bridge.limits import KIB, MIB

INFLATED_BYTES = 128 * MIB
_CHUNK = bytes(64 * KIB)


@functools.cache
def _compress_zeros() -> bytes:
    compressor = zlib.compressobj(wbits=16 + zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return b"".join(compressor.compress(bytes(MIB)) for _ in range(INFLATED_BYTES // MIB)) + compressor.flush()


def _format_echoed_key(request: web.BaseRequest) -> str:
    key = request.headers.get("authorization", "").removeprefix("Bearer ")
    return {
        "whole": key,
        "masked": f"{key[:8]}{'*' * 12}{key[-4:]}",
        "dotted": f"{key[:6]}...{key[-4:]}",
        "cut": key[:-6],
        "escaped": json.dumps(key)[1:-1].replace("/", "\\/"),
    }[request.query.get("key", "whole")]


class AuditVendor(MockServer):
    """Dispatches a path that ends in `/name` to the method `_handle_name`, or to `_handle_ok` if there is none."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[bytes] = []
        self.echoed: list[str] = []
        self.tokens: list[str] = []
        self.bytes_sent = 0
        self.open_requests = 0

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Records `request`, and returns the response of the handler for its path."""
        self.open_requests += 1
        try:
            await self.record_request(request)
            handler = getattr(self, f"_handle_{request.path.rpartition('/')[2]}", self._handle_ok)
            response: web.StreamResponse = await handler(request)
            return response
        except ConnectionError:
            return web.Response()
        finally:
            self.open_requests -= 1

    async def _handle_ok(self, request: web.BaseRequest) -> web.Response:
        return web.Response(text="fine", headers={"set-cookie": "session=first-account; Path=/"})

    async def _handle_redirect(self, request: web.BaseRequest) -> web.Response:
        return web.Response(status=307, headers={"location": request.query.get("to", "/redirect")})

    async def _handle_token(self, request: web.BaseRequest) -> web.Response:
        self.tokens.append(os.urandom(16).hex())
        return web.json_response({"access_token": self.tokens[-1], "expires_in": 3600})

    async def _handle_reflect(self, request: web.BaseRequest) -> web.Response:
        return web.Response(text=f"{request.raw_path} {' '.join(request.headers.values())}")

    async def _handle_job(self, request: web.BaseRequest) -> web.Response:
        fields = {"status": "running", "url": f"https://{DOWNLOAD_HOST}/ok?signature=1"}
        return web.json_response(fields, status=int(request.query.get("status", 200)))

    async def _handle_page(self, request: web.BaseRequest) -> web.Response:
        return web.Response(text="<html>Sign in</html>", content_type="text/html")

    async def _handle_gzip(self, request: web.BaseRequest) -> web.Response:
        return web.Response(body=await asyncio.to_thread(_compress_zeros), headers={"content-encoding": "gzip"})

    async def _handle_drop(self, request: web.BaseRequest) -> web.Response:
        drop_connection(request)
        return web.Response()

    async def _handle_zeros(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse(status=int(request.query.get("status", 200)))
        await response.prepare(request)
        for _ in range(int(request.query["bytes"]) // len(_CHUNK)):
            await response.write(_CHUNK)
            self.bytes_sent += len(_CHUNK)
        return await self._handle_drop(request) if "break" in request.query else response

    async def _handle_drip(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"\x01\n" * 32)
            await asyncio.sleep(0.05)

    async def _handle_echo(self, request: web.BaseRequest) -> web.StreamResponse:
        """Echoes the key in a header, and in a body with a chunk boundary inside the key."""
        key = _format_echoed_key(request)
        self.echoed.append(key)
        response = web.StreamResponse(status=int(request.query.get("status", 200)), headers={"x-echo": f"<{key}>"})
        await response.prepare(request)
        await response.write(f"{'-' * 64} <{key[:20]}".encode())
        await asyncio.sleep(0.03)
        await response.write(f"{key[20:]}>\n".encode().ljust(64 + 20))
        return response

    async def _handle_socket(self, request: web.BaseRequest) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        if "key" in request.query:
            self.echoed.append(key := _format_echoed_key(request))
            await socket.send_str(f"<{key}>")
            await socket.send_bytes(f"<{key}>".encode())
            await socket.close(message=f"<{key}>".encode())
        with suppress(ConnectionError):
            for _ in range(int(request.query.get("messages", 0))):
                await socket.send_bytes(bytes(int(request.query["bytes"])))
        async for message in socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                self.messages.append(message.data.encode() if message.type is WSMsgType.TEXT else message.data)
                await socket.send_str("got it")
        return socket
