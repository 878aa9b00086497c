import pytest

from isobooth.text.markdown import strip_markdown


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("**Bold**, *italic*, __both__ and ~~old~~.", "Bold, italic, both and old."),
        ("这是**重点**内容", "这是重点内容"),
        ("# Title\n\n> Quote\n- one\n  * two\n- [x] done\n1. First", "Title\n\nQuote\none\ntwo\ndone\n1. First"),
        ('See [the *docs*](https://example.com/a_(b) "Title").', "See the docs."),
        ("![A cat](cat.png) [![Badge](b.svg)](https://example.com)", "A cat Badge"),
        ("See [the docs][1].\n[1]: https://example.com\n", "See the docs.\n"),
        ("<https://example.com> <b>x</b><br>y", "https://example.com x y"),
        ("Run `a_b * *c*` now", "Run a_b * *c* now"),
        ("```python\n# x = *y\n```\nDone", "# x = *y\nDone"),
        ("One\n---\nTwo\n* * *\n", "One\nTwo\n"),
        ("|Name|Age|\n|---|--:|\n|Ann|3|", "Name, Age\nAnn, 3"),
        ("| Name | Age |\n", "Name, Age\n"),
        (r"\*star\* &amp; &#233;", "*star* & é"),
    ],
)
def test_marks_and_link_targets_are_removed(markdown, expected):
    assert strip_markdown(markdown) == expected


@pytest.mark.parametrize(
    "text",
    [
        "[happy] Hi [long_pause] there [sad][calm]",
        "2*3 and 4 * 5, snake_case_name, ~5 km",
        "a < b, c > d, AT&T, x | y",
        "#1 is -5 [1][2] (really)!",
        "3. Oktober",
        "C:\\Users",
    ],
)
def test_cues_and_literal_symbols_are_kept(text):
    assert strip_markdown(text) == text
