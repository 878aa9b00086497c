"""The `isobooth` command."""
