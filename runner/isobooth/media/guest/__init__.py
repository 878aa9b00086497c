"""Runs inside the confined media worker. The host never imports these modules."""
