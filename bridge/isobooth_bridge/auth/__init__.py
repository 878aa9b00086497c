"""Inserts secrets into requests and redacts them from responses."""
