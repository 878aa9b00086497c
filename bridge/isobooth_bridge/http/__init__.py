"""The HTTP and WebSocket client of one invocation."""
