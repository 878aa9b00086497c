"""The target process of the probes. It runs as a script, prints the address of a buffer, and waits."""

import ctypes
import sys

_PR_SET_PTRACER = 0x59616D61
_PR_SET_PTRACER_ANY = -1

if __name__ == "__main__":
    # Yama would otherwise stop a tracer by itself, and hide a hole in the filter.
    ctypes.CDLL(None).prctl(*map(ctypes.c_long, (_PR_SET_PTRACER, _PR_SET_PTRACER_ANY, 0, 0, 0)))
    target_buffer = ctypes.create_string_buffer(8)
    print(ctypes.addressof(target_buffer), flush=True)
    sys.stdin.read()
