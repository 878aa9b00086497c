import pytest

from isobooth import InvalidRequest
from isobooth.cli.output import ExitCode
from isobooth.registry import NotFound, Registry, StorageError
from tests.support.command import isobooth


@pytest.mark.parametrize(
    ("operation", "error", "message"),
    [
        (lambda registry: registry.tokens.new("nobody"), NotFound, "no account named 'nobody'"),
        (lambda registry: registry.tokens.new(label="a\nb"), InvalidRequest, "label must be one printable line"),
        (lambda registry: registry.tokens.revoke("0" * 12), NotFound, "token_id not found"),
        (lambda registry: registry.plugins.approve("acme", "0" * 64, keys="wipe"), InvalidRequest, "'keep' or 'clear'"),
        (lambda registry: registry.plugins.reveal("acme", ["token"]), InvalidRequest, "no secret setting 'token'"),
        (
            lambda registry: registry.account().models.add("main", "a b", type="tts"),
            InvalidRequest,
            "model name must be",
        ),
        (lambda registry: registry.account().models.add("main", "a", type="llm"), InvalidRequest, "tts or stt"),
        (lambda registry: registry.account().models.remove("main", "gone"), NotFound, "gone"),
    ],
)
def test_invalid_argument_error_names_cause(populated_registry, operation, error, message):
    with pytest.raises(error, match=message):
        operation(populated_registry)


def test_home_must_be_a_directory(home):
    home.write_text("")
    with pytest.raises(StorageError, match="can't open the registry"):
        Registry()


def test_provider_change_requires_an_option(populated_registry):
    assert "one of --set" in isobooth("provider", "change", "main").get_error_line(ExitCode.BAD_INPUT)
