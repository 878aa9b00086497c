"""Tools for plugin authors: scaffolding and contract checks."""
