from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from isobooth import InvalidRequest, LoadError, PluginError
from isobooth.bundling import Bundle, bundle_plugin
from isobooth.bundling.bundle import join_source_map
from isobooth.bundling.signing import derive_public_key, remove_signature, sign_bundle, verify_bundle
from tests.support.command import write_plugin
from tests.support.platform import build_plugin_text
from tests.support.signing import OTHER_PRIVATE_KEY, OTHER_PUBLIC_KEY, PRIVATE_KEY, PUBLIC_KEY, sign_text
from tests.test_architecture import list_imported_modules

TEXT = join_source_map('const greeting = `a\n  é`;\nconst b = "c";\n', {"sources": ["index.ts"], "mappings": "AAAA"})
SIGNED_TEXT = sign_text(TEXT)
SIGNATURE_LINE = SIGNED_TEXT.splitlines(keepends=True)[-2]


def test_signature_has_publisher_and_time():
    bundle, signature = verify_bundle(Bundle(SIGNED_TEXT), [PUBLIC_KEY])
    assert (signature.publisher, signature.signed_at) == (PUBLIC_KEY, datetime(2027, 1, 1, tzinfo=UTC))
    assert remove_signature(bundle).text == TEXT


def test_signature_matches_documented_format():
    *_, public_key, _, digits = SIGNATURE_LINE.split()
    message = b"isobooth plugin signature\0" + SIGNED_TEXT.replace(digits, "").encode()
    assert public_key == PUBLIC_KEY
    assert serialization.load_pem_private_key(PRIVATE_KEY, None).sign(message).hex() == digits


def test_no_single_character_change_keeps_signature_valid():
    for index, character in enumerate(SIGNED_TEXT):
        for replacement in ("", "1" if character == "0" else "0", f"x{character}"):
            text = SIGNED_TEXT[:index] + replacement + SIGNED_TEXT[index + 1 :]
            if text != SIGNED_TEXT.removesuffix("\n"):
                with pytest.raises(LoadError, match=r"was modified|is malformed|is not signed"):
                    verify_bundle(Bundle(text), [PUBLIC_KEY])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (SIGNED_TEXT + "run();\n", "modified after it was signed"),
        ("run();\n" + SIGNED_TEXT, "modified after it was signed"),
        (SIGNATURE_LINE + TEXT, "modified after it was signed"),
        (SIGNED_TEXT + SIGNATURE_LINE, "modified after it was signed"),
        (SIGNED_TEXT.replace(PUBLIC_KEY, OTHER_PUBLIC_KEY), "modified after it was signed"),
        (SIGNED_TEXT.replace(" 2027-", " 2028-"), "modified after it was signed"),
        (SIGNED_TEXT.encode().decode("latin-1"), "re-encoded"),
        (SIGNED_TEXT.replace("-01-01T", "-13-01T"), "line 4 is malformed"),
        (SIGNED_TEXT.replace("=v1", "=v2"), "newer isobooth"),
        (SIGNED_TEXT.replace("Z ", "Z\n"), "wrapped"),
        (SIGNED_TEXT.replace(SIGNATURE_LINE, SIGNATURE_LINE[:-1] + "\u2028run();\n"), "malformed"),
    ],
    ids=range(11),
)
def test_invalid_signature_is_rejected_even_if_none_is_required(text, expected_message):
    with pytest.raises(LoadError, match=expected_message):
        verify_bundle(Bundle(text))


@pytest.mark.parametrize(
    "text",
    [
        SIGNED_TEXT.replace("\n", "\r\n"),
        SIGNED_TEXT.replace("\n", "\r"),
        "\ufeff" + SIGNED_TEXT,
        SIGNED_TEXT + "\n \r\n",
        SIGNED_TEXT.rstrip(),
        sign_text("\ufeff" + TEXT.replace("\n", "\r\n").rstrip()),
    ],
    ids=["crlf", "cr", "bom", "trailing-newlines", "no-newline", "converted-before-signing"],
)
def test_converted_file_verifies_and_is_restored(text):
    assert verify_bundle(Bundle(text), [PUBLIC_KEY])[0].text == SIGNED_TEXT


def test_signing_replaces_previous_signature():
    assert sign_text(SIGNED_TEXT, OTHER_PRIVATE_KEY) == sign_text(TEXT, OTHER_PRIVATE_KEY)


def serialize_key(key, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


@pytest.mark.parametrize(
    ("private_key", "expected_message"),
    [
        (PUBLIC_KEY.encode(), "expected a private key in PKCS #8 PEM"),
        (serialize_key(ec.generate_private_key(ec.SECP256R1())), "expected an Ed25519 private key"),
        (serialize_key(ed25519.Ed25519PrivateKey.generate(), b"password"), "is encrypted"),
    ],
    ids=["public", "p256", "encrypted"],
)
def test_invalid_private_key_is_rejected(private_key, expected_message):
    with pytest.raises(InvalidRequest, match=expected_message):
        derive_public_key(private_key)


def test_load_reports_publisher_and_keeps_source_positions(runner, tmp_path):
    directory = write_plugin(tmp_path / "plugin", '\nvoices() { throw new Error("failed"); }')
    path = tmp_path / "signed.js"
    path.write_text(sign_bundle(bundle_plugin(directory), PRIVATE_KEY).text)
    assert runner.load(directory).publisher is None
    assert runner.load(path).publisher == PUBLIC_KEY
    plugin = runner.load(path, trusted_publishers=[OTHER_PUBLIC_KEY, f"{PUBLIC_KEY}\r\n"])
    with pytest.raises(PluginError) as raised:
        plugin.provider().voices()
    assert "index.ts:2:" in raised.value.stack


THROWING_TEXT = build_plugin_text(extra='throw new Error("top-level code ran");')


@pytest.mark.parametrize(
    ("text", "trusted_publishers", "expected_message"),
    [
        (sign_text(THROWING_TEXT), PUBLIC_KEY, "top-level code ran"),
        (sign_text(THROWING_TEXT), [OTHER_PUBLIC_KEY], f"{PUBLIC_KEY} is not trusted"),
        (sign_text(THROWING_TEXT), [], "is not trusted"),
        (THROWING_TEXT, [PUBLIC_KEY], "is not signed"),
        (sign_text(THROWING_TEXT).replace("Acme", "Acne"), None, "was modified"),
    ],
    ids=["trusted", "untrusted", "empty-list", "unsigned", "modified"],
)
def test_load_verifies_before_top_level_code_runs(runner, text, trusted_publishers, expected_message):
    with pytest.raises(LoadError, match=expected_message):
        runner.load(Bundle(text), trusted_publishers=trusted_publishers)


@pytest.mark.parametrize("value", [[PRIVATE_KEY.decode()], [None], "acme.key.pub", True], ids=range(4))
def test_invalid_public_key_is_rejected_and_not_echoed(runner, value):
    with pytest.raises(InvalidRequest, match="64 hexadecimal digits") as raised:
        runner.load("openai", trusted_publishers=value)
    assert "PRIVATE" not in str(raised.value)


def test_unsigned_bundle_does_not_import_cryptography():
    modules = list_imported_modules("from isobooth.bundling.signing import *; verify_bundle(Bundle('1'))")
    assert "isobooth.bundling.signing" in modules
    assert "cryptography" not in modules
