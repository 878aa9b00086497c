import pytest

from isobooth.text.language import normalize_language


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("EN", "en"),
        ("en_US", "en-US"),
        ("zh-hans", "zh-Hans"),
        ("ZH_hant_tw", "zh-Hant-TW"),
        ("es-419", "es-419"),
        ("zh-YUE-hk", "zh-yue-HK"),
        ("zh-CN-Sichuan", "zh-CN-sichuan"),
        ("de-ch-1996-U-CO-phonebk-x-AB", "de-CH-1996-u-co-phonebk-x-ab"),
        ("Auto", None),
        ("", None),
    ],
)
def test_language_is_normalized(value, expected):
    assert normalize_language(value) == expected


@pytest.mark.parametrize("value", ["english", "e", "en-", "en US", "en\nx", "en-US&a=b", "12", "\u212ao"])
def test_invalid_tag_is_rejected_with_its_value(value):
    with pytest.raises(ValueError, match="language must be a BCP 47 tag") as error:
        normalize_language(value)
    assert repr(value) in str(error.value)
