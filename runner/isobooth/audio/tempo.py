"""Changes the tempo of speech without changing its pitch."""

from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE

MIN_SPEED = 0.25
MAX_SPEED = 4.0

# One atempo filter rejects a factor below 0.5, and skips samples above 2.
_MIN_FILTER_SPEED = 0.5
_MAX_FILTER_SPEED = 2.0
# atempo drops up to one window at the end of its input, so silence follows the speech and the output is trimmed.
_PADDING_BYTES = SAMPLE_RATE // 2 * SAMPLE_BYTES
# atempo withholds output until it fills a frame as long as the input frame, so frames are short.
_FRAME_BYTES = SAMPLE_RATE // 25 * SAMPLE_BYTES


class TempoChanger:
    """Streams 24 kHz 16-bit mono PCM through FFmpeg's atempo filter. No FFmpeg parser or demuxer is involved."""

    def __init__(self, speed: float) -> None:
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise ValueError(f"speed must be from {MIN_SPEED:g} to {MAX_SPEED:g}; got {speed!r}")
        import av.filter  # Slow to import, and most calls keep the vendor's tempo.

        self._speed = speed
        self._partial_sample = b""
        self._input_bytes = 0
        self._output_bytes = 0
        self._output = bytearray()
        factors = [speed] if _MIN_FILTER_SPEED <= speed <= _MAX_FILTER_SPEED else [speed**0.5] * 2
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add("abuffer", f"sample_rate={SAMPLE_RATE}:sample_fmt=s16:channel_layout=mono"),
            *(graph.add("atempo", f"{factor:.9f}") for factor in factors),
            graph.add("abuffersink"),
        ).configure()

    def feed(self, pcm: bytes) -> bytes:
        """Returns the whole output samples that `pcm` completes."""
        pcm = self._partial_sample + pcm
        length = len(pcm) - len(pcm) % SAMPLE_BYTES
        pcm, self._partial_sample = pcm[:length], pcm[length:]
        if self._speed == 1 or not pcm:
            return pcm
        self._input_bytes += length
        return self._filter_pcm(pcm)

    def flush(self) -> bytes:
        """Ends the input and returns the remaining output. The total length is the input's divided by `speed`."""
        return self._filter_pcm(bytes(_PADDING_BYTES)) if self._input_bytes else b""

    def _filter_pcm(self, pcm: bytes) -> bytes:
        start = 0
        while start < len(pcm):
            # A frame may be long if the input after it is certain to fill its output.
            end = start + _FRAME_BYTES * max((len(pcm) - start) // (2 * _FRAME_BYTES), 1)
            self._filter_frame(pcm[start:end])
            start = end
        due_bytes = round(self._input_bytes / SAMPLE_BYTES / self._speed) * SAMPLE_BYTES - self._output_bytes
        output = bytes(self._output[:due_bytes])
        del self._output[:due_bytes]
        self._output_bytes += len(output)
        return output

    def _filter_frame(self, pcm: bytes) -> None:
        import av

        frame = av.AudioFrame(format="s16", layout="mono", samples=len(pcm) // SAMPLE_BYTES)
        frame.sample_rate = SAMPLE_RATE
        frame.planes[0].update(pcm)
        self._graph.push(frame)
        while True:
            try:
                filtered = self._graph.pull()
            except BlockingIOError:
                break
            assert isinstance(filtered, av.AudioFrame)
            self._output += bytes(filtered.planes[0])[: filtered.samples * SAMPLE_BYTES]
