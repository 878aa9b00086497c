"""Sends a request that has passed the policy checks."""
