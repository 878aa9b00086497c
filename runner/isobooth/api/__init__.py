"""The public classes: runner, plugin, provider and streams, async and blocking."""
