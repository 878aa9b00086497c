from benchmarks.word_timing_texts import HELD_OUT
from benchmarks.word_timings import compute_interruption_errors, compute_start_errors, generate_aligned_speech
from isobooth.local_speech.synthesis import VOICE


def test_word_start_error_is_under_half_of_even_split_error():
    estimate_errors, baseline_errors = compute_start_errors(list(generate_aligned_speech(VOICE, HELD_OUT[:6])))
    assert sum(estimate_errors) < sum(baseline_errors) / 2


def test_interrupted_speech_word_count_is_usually_within_one_word():
    errors = compute_interruption_errors(list(generate_aligned_speech(VOICE, HELD_OUT[:6])))
    assert sum(abs(error) <= 1 for error in errors) > 0.85 * len(errors)
