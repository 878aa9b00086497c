"""Interpreter settings for a process that makes one call, and so spends most of its time on imports."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

# These packages import many modules that a call never uses. All others, isobooth included, import eagerly.
_LAZY_IMPORTERS = sys.stdlib_module_names | {"aiohttp", "attr", "multidict", "pydantic", "pydantic_core", "yarl"}


def configure_interpreter() -> None:
    """Changes process-wide settings, so only an entry point may call it. Garbage collection stops until `resume_gc`."""
    gc.disable()
    # Otherwise pydantic reads the metadata of every installed distribution.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Before 3.15.1, Python could hold the global import lock during a lazy import, and a call imports on two threads.
    if sys.version_info >= (3, 15) and sys.version_info[:3] != (3, 15, 0):
        sys.set_lazy_imports_filter(lambda importer, *_: (importer or "").partition(".")[0] in _LAZY_IMPORTERS)
        sys.set_lazy_imports("all")


def resume_gc() -> None:
    """Restarts garbage collection if it is stopped, without the objects that the imports created."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def exit_without_teardown(exit_code: int) -> NoReturn:
    """Runs the `atexit` handlers, flushes stdout and exits. Every runner and output file must be closed already."""
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(exit_code)
