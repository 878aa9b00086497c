import random

import pytest
import regex

from isobooth.text.cues import DEFAULT_CUES, Cue, extract_cues
from isobooth.text.markdown import strip_markdown
from isobooth.text.splitting import TextLimit, TextPart
from isobooth.text.streaming import SentenceStream
from isobooth.text.utf16 import get_utf16_length

GRAPHEMES = ["👨‍👩‍👧", "🇫🇷", "e\u0301", "कि"]
FRAGMENTS = [
    *GRAPHEMES,
    *'ab1.,!?。」日*_~`[]()<>|#&;:-\\"\n    ',
    *["Hello there. ", "It is 3.50. ", "ca. 20", "am 3. Oktober", "Dr. Lee", "\r\n", "\n\n", "...", "No. "],
    *["[happy]", " [long pause] ", "[Enter]", "[happy](https://example.com/a.b)", "![x](y)", "[a][1]"],
    *["**", "\n```\n", "\n- ", "\n---\n", "\n| ", "&amp;", "<br>", "<b>", "\n[1]: https://example.com"],
]


def create_stream(max_units=4096, *, is_markdown=False, language=None):
    return SentenceStream(DEFAULT_CUES, TextLimit(max_units), is_markdown=is_markdown, language=language)


def collect_parts(stream, tokens):
    return [part for token in tokens for part in stream.feed(token)] + stream.flush()


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("Hello there. ", "Hello there."),
        ("Mrs. Lee has approx. 20 cats. ", "Mrs. Lee has approx. 20 cats."),
        ("Really? ", "Really?"),
        ("A heading\n", "A heading"),
        ("今日は。明", "今日は。"),
        ("Dr. Lee paid 3.50 for ca. 20 pens. ", "Dr. Lee paid 3.50 for ca. 20 pens."),
        ("Es war am 3. Oktober kalt. ", "Es war am 3. Oktober kalt."),
        ('"Go!" he said. ', '"Go!" he said.'),
        ('She said "Stop." Then ', 'She said "Stop."'),
        ("1. First item\n", "1. First item"),
        ("... Well then. ", "... Well then."),
    ],
)
def test_sentence_is_released_at_first_character_that_completes_it(text, sentence):
    stream = create_stream()
    assert [part for character in text[:-1] for part in stream.feed(character)] == []
    assert stream.feed(text[-1]) == [TextPart(sentence, [])]


def test_parts_have_separators_and_relative_cues():
    assert collect_parts(create_stream(), "[happy] Hi 😀!\n\n[sad] Oh [pause] no! [laughing]") == [
        TextPart("Hi 😀!", [Cue("happy", 0)]),
        TextPart("Oh no!", [Cue("sad", 0), Cue("pause", 3)], "\n\n"),
        TextPart("", [Cue("laughing", 0)]),
    ]


def test_markdown_sentence_is_released_before_paragraph_ends():
    stream = create_stream(is_markdown=True)
    assert stream.feed("**See [this](https://example.com/a. b) first. And") == [TextPart("See this first.", [])]


@pytest.mark.parametrize("prefix", ["", "[", "[a](", "[happy](", "<a ", "`", "```", "[a]: /"])
def test_unclosed_mark_does_not_buffer_without_bound(prefix):
    stream = create_stream(100, is_markdown=True)
    parts = [part for token in [prefix, *["abcde"] * 2000] for part in stream.feed(token)]
    assert sum(len(part.text) for part in parts) > 9000


@pytest.mark.parametrize("is_markdown", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_tokenisation_does_not_change_text_or_cues(seed, is_markdown):
    rng = random.Random(seed)
    for _ in range(150):
        source = "".join(rng.choices(FRAGMENTS, k=rng.randrange(60)))
        limit = TextLimit(rng.choice([12, 40, 4096]), rng.choice([None, 30]))
        tokens = regex.findall(rf"(?s).{{1,{rng.choice([1, 2, 3, 7])}}}", source)
        parts, whole_parts = (
            collect_parts(SentenceStream(DEFAULT_CUES, limit, is_markdown=is_markdown, language=None), input_tokens)
            for input_tokens in (tokens, [source])
        )
        expected_text, expected_cues = extract_cues(strip_markdown(source) if is_markdown else source)
        leading_length = len(expected_text) - len(expected_text.lstrip())

        text, cues = "", []
        for part in parts:
            text += part.separator
            cues += [Cue(cue.name, leading_length + get_utf16_length(text) + cue.offset) for cue in part.cues]
            text += part.text
            assert limit.allows_text(part.text)
            assert part.text or (part is parts[-1] and part.cues)
            assert not part.separator.strip()
        assert (text, cues) == (expected_text.strip(), expected_cues), source
        # Removing a cue before punctuation also removes the space at which a sentence may have been released.
        if not regex.search(r"(happy|pause)\]\W*[,.;:!?)\]。」]", source):
            assert [part.text for part in parts if part.text] == [part.text for part in whole_parts if part.text]
        for grapheme in GRAPHEMES:
            assert sum(part.text.count(grapheme) for part in parts) == text.count(grapheme), source
