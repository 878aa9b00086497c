"""Bundles a plugin's source into the single script that a fork server runs."""

from isobooth.bundling.bundle import Bundle
from isobooth.bundling.layout import BUILT_DIRECTORY, list_shipped_plugins
from isobooth.bundling.sources import bundle_plugin

__all__ = ["BUILT_DIRECTORY", "Bundle", "bundle_plugin", "list_shipped_plugins"]
