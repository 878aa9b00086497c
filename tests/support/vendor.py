"""A mock vendor on loopback TLS that runs on its own thread."""

from contextlib import ExitStack

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from isobooth.mock_server import MockServer, create_tls_context


class MockVendor(MockServer):
    """Dispatches to the handlers registered with `add_handler`, and records each request in `requests`.

    Its certificate is valid for `names`, and `ca_file` in `directory` verifies it.
    """

    def __init__(self, directory, names=("127.0.0.1", "localhost")):
        self.ca_file = str(directory / "vendor-ca.pem")
        super().__init__(create_tls_context(self.ca_file, names))
        self._handlers = {}

    def add_handler(self, method, path, handler):
        """Registers the aiohttp `handler` for `method` and `path`."""
        self._handlers[method, path] = handler

    def add_response(self, method, path, body=b"", **options):
        """Registers a fixed `web.Response(body=body, **options)` for `method` and `path`."""

        async def send_response(request):
            return web.Response(body=body, **options)

        self.add_handler(method, path, send_response)

    async def handle_request(self, request):
        if (request.method, request.path) == ("POST", "/early"):
            # Responds while the client is still sending the body.
            return web.Response(status=413, text="too large")
        await self.record_request(request)
        handler = self._handlers.get((request.method, request.path))
        return await handler(request) if handler else web.Response(status=404)

    def __enter__(self):
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(portal.wrap_async_context_manager(self.serve()))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()
