"""Reads recordings and compressed speech."""
