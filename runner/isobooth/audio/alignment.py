"""Aligns spoken units with audio, without an acoustic model.

Silent frames are removed, and a Viterbi search segments the active frames. Its cost combines each unit's expected
duration with the evidence for a boundary: a pause, or a level change that matches the adjacent letters.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import log

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from isobooth.audio.features import FRAME_SAMPLES, FRAMES_PER_SECOND, SpeechFeatures
from isobooth.audio.wav import SAMPLE_RATE
from isobooth.text.phonetics import SoundClass, SpokenUnit, is_unspaced_character

FrameIndexes = NDArray[np.intp]
FloatArray = NDArray[np.float32]


# In decibels. Silence is this far below the peak, or just above a noise floor that is higher than that.
_SILENCE_BELOW_PEAK = 38.0
_NOISE_MARGIN = 5.0
_MIN_DYNAMIC_RANGE = 18.0
# The closure of a stop consonant is silent too, but it is shorter than this and belongs to its word.
_MIN_PAUSE_FRAMES = 6

# The constants below were fitted to the tuning text of benchmarks/word_timings.py. Costs and rewards are log-odds.
_BEAM_FRAMES = 256
_LENGTH_CHOICES = 64
_LENGTH_VARIANCE = 0.027
# Above this cost the length penalty is linear, not quadratic: the estimate for a token such as "2027" is unreliable.
_OUTLIER_COST = 3.0
_PAUSE_REWARD_PER_FRAME = 0.3
_MAX_PAUSE_FRAMES = 50
_PHRASE_PAUSE_REWARD = 6.0

# Incomplete audio is searched at each of these multiples of the expected duration, and the cheapest path is taken.
_DURATION_SCALES = (0.7, 0.85, 1.0, 1.15, 1.35)
_LOG_SCALE_VARIANCE = 0.02
# Offsets the mean boundary reward, which would otherwise favour the path with the most units.
_COST_PER_UNIT = 1.5

# In a longer text, characters of scripts without spaces are aligned in groups. They have no sound classes to match.
_MAX_UNGROUPED_UNITS = 500
_MAX_GROUP_SECONDS = 2.0

# Boundary reward per 10 dB, by the sound class after and before the boundary. The columns are the level at
# -40 ms, 0 ms and +60 ms from the boundary, then the spectral tilt at the same offsets.
_FRAME_OFFSETS = (-2, 0, 3)
_FIRST_SOUND_WEIGHTS = {
    SoundClass.UNKNOWN: (0.1, -0.6, 0.3, 0.0, -0.3, 0.1),
    SoundClass.VOWEL: (-0.1, -0.2, 0.0, 0.2, -0.2, -0.7),
    SoundClass.SONORANT: (0.2, -0.8, 0.6, 0.5, -1.3, -1.3),
    SoundClass.STOP: (0.5, -1.0, -0.2, 0.4, -0.6, 0.3),
    SoundClass.SIBILANT: (-0.4, -0.4, 0.9, -0.6, 0.5, 2.0),
    SoundClass.FRICATIVE: (0.3, -0.7, 0.1, -0.2, -0.1, 0.0),
}
_LAST_SOUND_WEIGHTS = {
    SoundClass.UNKNOWN: (0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
    SoundClass.VOWEL: (0.4, 0.1, -0.2, 0.0, -0.7, 0.1),
    SoundClass.SONORANT: (0.1, 0.1, 0.0, -1.4, -0.5, 0.2),
    SoundClass.STOP: (-0.3, 0.0, 0.1, -0.4, 0.2, 0.0),
    SoundClass.SIBILANT: (0.2, -0.1, 0.1, 1.7, 0.3, -0.1),
    SoundClass.FRICATIVE: (-0.4, 0.0, -0.1, 0.1, 0.7, -0.2),
}


def align_units(
    units: Sequence[SpokenUnit], features: SpeechFeatures, *, is_complete: bool, speed: float
) -> list[tuple[float, float]]:
    """Returns the start and end, in seconds, of `units`: all if `is_complete`, else those that the audio reaches."""
    powers = np.frombuffer(features.copy_powers(), np.float32).reshape(-1, 2).T
    levels, high_band_levels = 10 * np.log10(powers / FRAME_SAMPLES + 1)
    active = _find_active_frames(levels)
    offsets = np.cumsum([0, *(unit.seconds for unit in units)])
    if not len(active):
        edges = (offsets / offsets[-1] * (features.sample_count / SAMPLE_RATE)).tolist()
        return list(pairwise(edges)) if is_complete else []
    if is_complete and len(active) < 2 * len(units):
        # Too few frames to search, so the units share them in proportion to their expected durations.
        edges = offsets / offsets[-1] * len(active)
    else:
        groups, first_indexes = _group_units(units)
        boundaries = _BoundaryCosts(levels, high_band_levels - levels, active)
        if is_complete:
            group_edges = _search_boundaries(groups, boundaries)[1]
        else:
            group_edges = _search_prefix_boundaries(groups, boundaries, speed)
        group_offsets = offsets[first_indexes[: len(group_edges)]]
        edges = np.interp(offsets[offsets <= group_offsets[-1]], group_offsets, group_edges)
    # An edge is a fractional index into the active frames. One at a pause ends a unit before it and starts one after.
    start_indexes, end_indexes = edges[:-1].astype(np.intp), np.ceil(edges[1:]).astype(np.intp) - 1
    starts = (active[start_indexes] - start_indexes + edges[:-1]) / FRAMES_PER_SECOND
    ends = (active[end_indexes] - end_indexes + edges[1:]) / FRAMES_PER_SECOND
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _group_units(units: Sequence[SpokenUnit]) -> tuple[Sequence[SpokenUnit], list[int]]:
    """Returns the units to search, and the index in `units` at which each starts, followed by `len(units)`."""
    if len(units) <= _MAX_UNGROUPED_UNITS:
        return units, list(range(len(units) + 1))
    first_indexes: list[int] = []
    durations: list[float] = []
    is_group_open = False
    for index, unit in enumerate(units):
        is_unspaced = unit.first_sound is SoundClass.UNKNOWN and is_unspaced_character(unit.text[0])
        if is_group_open and is_unspaced and durations[-1] + unit.seconds <= _MAX_GROUP_SECONDS:
            durations[-1] += unit.seconds
        else:
            first_indexes.append(index)
            durations.append(unit.seconds)
        is_group_open = is_unspaced and not unit.ends_phrase
    first_indexes.append(len(units))
    groups = [
        units[start] if end == start + 1 else replace(units[end - 1], seconds=seconds)
        for (start, end), seconds in zip(pairwise(first_indexes), durations, strict=True)
    ]
    return groups, first_indexes


def _find_active_frames(levels: FloatArray) -> FrameIndexes:
    """Returns the indexes of the frames outside leading silence, trailing silence and pauses."""
    if not levels.any():
        return np.zeros(0, np.intp)
    sorted_levels = np.sort(levels[levels > 0])
    # The peak is the third highest level, because the highest may be a click.
    floor, peak = sorted_levels[len(sorted_levels) // 50], sorted_levels[-min(3, len(sorted_levels))]
    threshold = min(max(peak - _SILENCE_BELOW_PEAK, floor + _NOISE_MARGIN), peak - _MIN_DYNAMIC_RANGE)
    above_threshold = np.flatnonzero(levels > max(threshold, 0))
    steps = np.diff(above_threshold, append=above_threshold[-1] + 1)
    lengths = np.where(steps > _MIN_PAUSE_FRAMES, 1, steps)
    return np.asarray(np.repeat(above_threshold - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum()))


class _BoundaryCosts:
    """The cost of a boundary between two units at each active frame."""

    def __init__(self, levels: FloatArray, tilts: FloatArray, active: FrameIndexes) -> None:
        self.frame_count = len(active)
        self.ends_in_pause = len(levels) - 1 - active[-1] >= _MIN_PAUSE_FRAMES
        context = np.add.outer(_FRAME_OFFSETS, active).clip(0, len(levels) - 1)
        features = (
            np.concatenate([levels[context] - np.median(levels[active]), tilts[context] - np.median(tilts[active])])
            / 10
        )
        pauses = np.minimum(np.diff(active, prepend=active[0] - 1) - 1, _MAX_PAUSE_FRAMES)
        features[:, pauses > 0] = 0
        self._first_costs, self._last_costs = (
            -np.einsum("ij,jk->ik", np.array([table[sound_class] for sound_class in SoundClass], np.float32), features)
            for table in (_FIRST_SOUND_WEIGHTS, _LAST_SOUND_WEIGHTS)
        )
        self._first_costs -= _PAUSE_REWARD_PER_FRAME * pauses
        self._phrase_costs = np.where(pauses > 0, -_PHRASE_PAUSE_REWARD, 0).astype(np.float32)
        # A path at a later frame has collected more pause rewards, so beam centring compensates for them.
        self.pause_bias = np.append(_PAUSE_REWARD_PER_FRAME * pauses - self._phrase_costs, 0).cumsum() / 2

    def get_costs(self, before: SpokenUnit, after: SpokenUnit, frames: slice) -> FloatArray:
        costs: FloatArray = self._last_costs[before.last_sound, frames] + self._first_costs[after.first_sound, frames]
        return costs + self._phrase_costs[frames] if before.ends_phrase else costs


def _search_prefix_boundaries(units: Sequence[SpokenUnit], boundaries: _BoundaryCosts, speed: float) -> FrameIndexes:
    """Returns the boundary indexes of the prefix of `units` that best explains the audio."""
    paths = []
    for scale in _DURATION_SCALES:
        cost, boundary_indexes = _search_boundaries(units, boundaries, FRAMES_PER_SECOND * scale / speed)
        paths.append((cost + log(scale) ** 2 / (2 * _LOG_SCALE_VARIANCE), boundary_indexes))
    return min(paths, key=lambda path: path[0])[1]


def _compute_length_costs(deviations: FloatArray, variance: float) -> FloatArray:
    squared = np.square(deviations) / (2 * variance)
    costs: FloatArray = np.minimum(squared, np.sqrt(squared * _OUTLIER_COST))
    return costs


def _search_boundaries(
    units: Sequence[SpokenUnit], boundaries: _BoundaryCosts, prefix_rate: float | None = None
) -> tuple[float, FrameIndexes]:
    """Returns the best path's cost, and each unit's start index and the last unit's end index.

    With `prefix_rate`, in frames per expected second, the audio may end in any unit.
    Beam pruning keeps the time linear.
    """
    frame_count = boundaries.frame_count
    remaining_seconds = sum(unit.seconds for unit in units)
    variance_per_second = _LENGTH_VARIANCE * (prefix_rate or frame_count / remaining_seconds) ** 2
    steps, beam_indexes = np.arange(_LENGTH_CHOICES, dtype=np.float32), np.arange(_BEAM_FRAMES)
    reachable = np.empty(_BEAM_FRAMES + _LENGTH_CHOICES - 1, np.float32)
    # A view: [j, k] is the accumulated cost if this unit ends at beam index j and has length max_length - k.
    costs_before = sliding_window_view(reachable, _LENGTH_CHOICES)
    beam_start, costs = 0, np.zeros(1, np.float32)
    backpointers: list[tuple[int, int, NDArray[np.uint8]]] = []
    # The cost of the best complete path, and the index and start frame of its last unit.
    best_ending = (np.inf, 0, 0)
    for index, unit in enumerate(units):
        remaining_units = len(units) - 1 - index
        max_end = frame_count - (1 if prefix_rate else remaining_units)
        best_index = beam_start + int((costs + boundaries.pause_bias[beam_start : beam_start + len(costs)]).argmin())
        rate = prefix_rate or (frame_count - best_index) / remaining_seconds
        variance = variance_per_second * unit.seconds
        if not remaining_units or (prefix_rate and beam_start + 2 * _BEAM_FRAMES + unit.seconds * rate > frame_count):
            lengths = (frame_count - beam_start - beam_indexes[: len(costs)]).astype(np.float32)
            deviations = lengths - unit.seconds * rate
            # Audio that stops during speech may stop anywhere in its last unit.
            if prefix_rate and not boundaries.ends_in_pause:
                deviations = np.maximum(deviations, 0)
            totals = costs + _compute_length_costs(deviations, variance)
            cost = float(totals.min()) + _COST_PER_UNIT * index
            if boundaries.ends_in_pause and unit.ends_phrase:
                cost -= _PHRASE_PAUSE_REWARD
            best_ending = min(best_ending, (cost, index, beam_start + int(totals.argmin())))
        expected = min(unit.seconds * rate, max_end - best_index)
        remaining_seconds -= unit.seconds
        max_length = max(int(expected) + _LENGTH_CHOICES // 2, _LENGTH_CHOICES)
        next_start = max(best_index + int(expected) - _BEAM_FRAMES // 2, beam_start + 1)
        width = min(_BEAM_FRAMES, max_end + 1 - next_start)
        if not remaining_units or width <= 0:
            break

        min_start = next_start - max_length
        overlap = costs[max(min_start - beam_start, 0) : min_start - beam_start + len(reachable)]
        reachable.fill(np.inf)
        reachable[max(beam_start - min_start, 0) :][: len(overlap)] = overlap
        deviations = steps - (max_length - (unit.seconds * rate if prefix_rate else expected))
        paths = costs_before[:width] + _compute_length_costs(deviations, variance)
        choices = paths.argmin(axis=1)
        beam_start, costs = next_start, paths[beam_indexes[:width], choices]
        costs += boundaries.get_costs(unit, units[index + 1], slice(beam_start, beam_start + width))
        backpointers.append((beam_start, max_length, choices.astype(np.uint8)))

    cost, last_index, last_start = best_ending
    boundary_indexes = [frame_count, last_start]
    for beam_start, max_length, shortfalls in reversed(backpointers[:last_index]):
        boundary_indexes.append(boundary_indexes[-1] - max_length + int(shortfalls[boundary_indexes[-1] - beam_start]))
    return cost, np.array(boundary_indexes[::-1])
