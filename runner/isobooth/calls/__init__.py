"""One call from its request to its events: invocations, their RPC sessions, and each method's own logic."""
