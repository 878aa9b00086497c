"""Audio detection, decoding, conversion and word timing. Independent of the sandbox and the network."""
