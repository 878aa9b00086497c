"""Plugin loading, and the state that a runner keeps for each event loop."""
