"""The host side of fork servers and workers. `guest/` and `prelude/` run inside those processes."""
