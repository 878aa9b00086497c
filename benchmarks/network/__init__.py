"""Scenarios over a simulated network, and live calls."""
