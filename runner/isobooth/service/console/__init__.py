"""The console: a single-page client of the service's API."""

from isobooth.service.console.static_files import add_console_routes

__all__ = ["add_console_routes"]
