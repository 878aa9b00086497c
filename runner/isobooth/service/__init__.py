"""The HTTP service. Requires the `server` extra."""

from isobooth.service.app import create_app
from isobooth.service.options import ServiceOptions

__all__ = ["ServiceOptions", "create_app"]
