from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth.audio.words import SpeechFeatures, Word, estimate_words, get_text_prefix
from tests.audio.samples import SEEDED_SETTINGS, encode_pcm16, generate_tone


def generate_bursts(*seconds):
    """Returns alternating silence and tone with the durations in `seconds`, starting with silence."""
    return np.concatenate([generate_tone(length, frequency=200) * (index % 2) for index, length in enumerate(seconds)])


def estimate_spans(text, samples):
    return np.array([(word.start_seconds, word.end_seconds) for word in estimate_words(text, encode_pcm16(samples))])


@pytest.mark.parametrize(("volume", "noise"), [(1, 0), (0.01, 0), (1, 0.01)], ids=["clean", "quiet", "noisy"])
def test_word_timings_exclude_silence(volume, noise):
    samples = generate_bursts(0.7, 0.4, 0.5, 0.6, 1.0)
    samples = samples * volume + np.random.default_rng(1).normal(0, noise, len(samples))
    assert estimate_spans("Hello, friend.", samples) == pytest.approx(np.array([(0.7, 1.1), (1.6, 2.2)]), abs=0.021)


def test_pause_aligns_with_nearest_punctuation():
    assert estimate_spans("one two, six ten", generate_bursts(0, 0.6, 0.3, 0.7))[2, 0] == pytest.approx(0.9)
    assert estimate_spans("one, two six ten", generate_bursts(0, 0.6, 0.3, 0.7))[1, 0] == pytest.approx(0.9)


def test_longer_word_has_longer_duration():
    short, long = np.diff(estimate_spans("cat extraordinarily", generate_bursts(0, 1.4)))
    assert long > 2 * short


def test_timings_do_not_drift_in_long_audio():
    rng = np.random.default_rng(2)
    lengths = np.round(np.column_stack([rng.uniform(0.2, 0.6, 200), rng.uniform(1.0, 1.6, 200)]).ravel(), 1)
    starts = estimate_spans("Here comes another line. " * 200, generate_bursts(*lengths))[::4, 0]
    assert starts == pytest.approx(lengths.cumsum()[::2], abs=0.021)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("今日は晴れです。", ["今", "日", "は", "晴", "れ", "で", "す。"]),
        ("안녕 반가워", ["안녕", "반가워"]),
        ("他说「OK」和「好」", ["他", "说", "「OK」", "和", "「好」"]),
        ("iPhoneを買う", ["iPhone", "を", "買", "う"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("It's 3.5% — fine 😀\r\nBye", ["It's", "3.5%", "fine", "Bye"]),
        ("See [1] now [shrugs]", ["See", "[1]", "now"]),
        ("Press [Enter] [clears throat] now", ["Press", "[Enter]", "now"]),
        ("... 😀", []),
    ],
)
def test_tokenisation_depends_on_script(text, words):
    assert [word.text for word in estimate_words(text, encode_pcm16(generate_bursts(0, 2)))] == words


def test_chunked_features_give_same_timings_as_pcm():
    pcm = encode_pcm16(generate_bursts(0.7, 0.4, 0.5, 3.6, 1.0))
    features = SpeechFeatures()
    for start in range(0, len(pcm), 1234):
        features.add(pcm[start : start + 1234])
    assert estimate_words("Hello, my good friend.", features) == estimate_words("Hello, my good friend.", pcm)
    assert len(features.copy_powers()) < len(pcm) / 100


def test_grouped_han_characters_align_with_pauses():
    spans = estimate_spans("今天的天气真的很好啊。" * 100, generate_bursts(*[0.4, 2.4] * 100))
    assert spans[::10, 0] == pytest.approx(0.4 + 2.8 * np.arange(100), abs=0.021)
    assert (spans[:, 0] < spans[:, 1]).all()


@pytest.mark.parametrize(("speed", "phrase_seconds"), [(1, 1.3), (2, 0.65), (0.5, 2.6)])
def test_incomplete_audio_yields_only_reached_words(speed, phrase_seconds):
    pcm = encode_pcm16(generate_bursts(*[0.3, phrase_seconds] * 3, 0.2))
    assert len(estimate_words("Here comes another line. " * 20, pcm, is_complete=False, speed=speed)) == 12


def test_incomplete_silent_audio_yields_no_words():
    assert estimate_words("Hello", bytes(48000), is_complete=False) == []


@pytest.mark.parametrize(
    ("text", "words", "prefix"),
    [
        ("Hello, my friend.", "", ""),
        ("Hello, my friend.", "hello", "Hello,"),
        ('He said "no." "Why?"', "He said no", 'He said "no."'),
        ("the cat and the dog", "the cat and the", "the cat and the"),
        ("It's a well-known fact.", "Its a well known", "It's a well-known"),
        ("It costs $20.50, my friend.", "It costs twenty dollars", "It costs $20.50,"),
        ("It costs $20, my friend.", "It costs twenty dollars my", "It costs $20, my"),
        ("See 101 cats and dogs", "See one hundred and one cats", "See 101 cats"),
        ("Pay twenty five dollars to me now", "Pay $25 to me", "Pay twenty five dollars to me"),
        ("Ask Dr. Lee today", "Ask doctor Lee", "Ask Dr. Lee"),
        ("Well [clears throat] hello there", "Well hello", "Well [clears throat] hello"),
        ("今日は晴れ。「明日」は雨。", "今日 は 晴 れ", "今日は晴れ。"),
        ("Bonjour ! Ça va ?", "Bonjour", "Bonjour !"),
        ("Hi.", "Hi there you", "Hi."),
    ],
)
def test_text_prefix_ends_with_last_word(text, words, prefix):
    assert get_text_prefix(text, [Word(word, 0, 1) for word in words.split()]) == prefix


def test_empty_audio_yields_no_words():
    assert estimate_words("Hello", b"") == []


@SEEDED_SETTINGS
@given(
    st.lists(
        st.sampled_from(["a", "well,", "2027", "日", "안녕", "x" * 300, "é.", "\ud800a"]), min_size=1, max_size=60
    ),
    st.lists(st.sampled_from([0.001, 0.02, 0.05, 0.3, 4]), min_size=1, max_size=12),
)
def test_word_spans_are_ordered_and_within_audio(words, lengths):
    samples = generate_bursts(*lengths)
    word_spans = estimate_spans(" ".join(words), samples)
    assert len(word_spans) == len(words)
    assert all(start < end for start, end in word_spans)
    assert all(a <= b for a, b in pairwise([0, *word_spans.ravel(), len(samples) / 24000]))
    reached = estimate_words(" ".join(words), encode_pcm16(samples), is_complete=False)
    assert [word.text for word in reached] == words[: len(reached)]
    edges = [seconds for word in reached for seconds in (word.start_seconds, word.end_seconds)]
    assert all(a <= b for a, b in pairwise([0, *edges, len(samples) / 24000]))
