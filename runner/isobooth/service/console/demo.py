"""Serves the console with the local speech server. Requires no API key. Ctrl-C deletes the temporary registry."""

import argparse
import contextlib
import signal
import socket
import sys
import tempfile
import threading
import webbrowser

import uvicorn

from isobooth.errors import IsoboothError
from isobooth.local_speech import running_server
from isobooth.registry import Registry, Shipped
from isobooth.service import ServiceOptions, create_app
from isobooth.service.server import UVICORN_SETTINGS

_HOST = "127.0.0.1"
_PLUGIN_NAME = "openai-compatible"
_PROVIDER_NAME = "local"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m isobooth.service.console.demo", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")
    parser.add_argument("--confinement", choices=("seccomp", "process"), default="seccomp", help="process, on macOS")
    arguments = parser.parse_args()
    if not 0 <= arguments.port < 2**16:
        parser.error(f"--port must be from 0 to 65535, got {arguments.port}")
    options = ServiceOptions(confinement=arguments.confinement)
    # SIGTERM raises KeyboardInterrupt, so that the temporary home directory is deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    print("Starting the local speech server. The first run downloads a voice of about 60 MB.", flush=True)
    with (
        socket.create_server((_HOST, arguments.port)) as listener,
        running_server() as speech_origin,
        tempfile.TemporaryDirectory(prefix="isobooth-console-") as home,
        # An explicit `database_url` overrides ISOBOOTH_DATABASE_URL, which may point to a production registry.
        Registry(home, database_url=f"sqlite:///{home}/registry.db") as registry,
    ):
        _populate_registry(registry, speech_origin, options)
        token = registry.tokens.new(operator=True, label="demo").token
        url = f"http://{_HOST}:{listener.getsockname()[1]}/#token={token}"
        print(f"\nThe console is at\n\n  {url}\n\nCtrl-C stops it, and deletes what you set up in it.", flush=True)
        if not arguments.no_browser:
            # With some browsers, `webbrowser.open` blocks until the browser exits.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        app = create_app(options, registry=registry)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2, **UVICORN_SETTINGS)
        uvicorn.Server(config).run([listener])


def _populate_registry(registry: Registry, speech_origin: str, options: ServiceOptions) -> None:
    registry.plugins.install(registry.plugins.review(Shipped(_PLUGIN_NAME), **options.to_runner_options()).sha256)
    account = registry.account()
    settings = {"baseUrl": speech_origin}
    account.providers.add(_PROVIDER_NAME, kind=_PLUGIN_NAME, settings=settings, private_origins=[speech_origin])
    account.models.add(_PROVIDER_NAME, "piper", type="tts")
    account.models.add(_PROVIDER_NAME, "pocketsphinx", type="stt")


if __name__ == "__main__":
    try:
        with contextlib.suppress(KeyboardInterrupt):
            main()
    except (IsoboothError, OSError) as error:
        sys.exit(f"isobooth: {error}")
