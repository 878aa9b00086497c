"""The commands that manage the registry. They need the `server` extra."""
