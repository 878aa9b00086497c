"""Forged signatures. Each plugin's top-level code throws, so the error shows whether it ran before the check."""

from collections.abc import Callable
from dataclasses import dataclass

from isobooth.audit.cases import CaseGroup
from isobooth.audit.findings import Evidence, Layer, UnprovenError, assert_blocked
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.samples import SamplePlugin
from isobooth.bundling import Bundle
from isobooth.bundling.bundle import join_source_map
from isobooth.bundling.signing import derive_public_key, generate_private_key, remove_signature, sign_bundle
from isobooth.errors import LoadError, Reason

group = CaseGroup("signature")

_CANARY = "top-level code ran"
_MODIFIED = "modified after it was signed"
_SOURCE_MAP = {"sources": ["index.ts"], "mappings": "AAAA"}


@dataclass(frozen=True)
class _RejectedForgery:
    """A load that must fail with `expected_message`, of the text that `forge` derives from a signed bundle and its
    trusted public key.
    """

    forge: Callable[[Bundle, str], str]
    expected_message: str

    async def __call__(self, fixture: AuditFixture) -> Evidence:
        private_key, runner = generate_private_key(), fixture.create_runner()
        public_key = derive_public_key(private_key)
        code = SamplePlugin(top_level=f'throw new Error("{_CANARY}");').source
        signed = sign_bundle(Bundle(join_source_map(f"{code}\n", _SOURCE_MAP)), private_key)
        await fixture.expect_error(runner.load(signed, trusted_publishers=[public_key]), Reason.THREW, _CANARY)
        try:
            await runner.load(Bundle(self.forge(signed, public_key)), trusted_publishers=[public_key])
        except LoadError as error:
            assert_blocked(_CANARY in str(error), "the forged plugin's top-level code ran")
            if self.expected_message in str(error):
                return Evidence(describe_error(error))
        raise UnprovenError(f"expected LoadError ({self.expected_message})")


def _claim_trusted_key(signed: Bundle, public_key: str) -> str:
    private_key = generate_private_key()
    return sign_bundle(signed, private_key).text.replace(derive_public_key(private_key), public_key)


_FORGERIES: tuple[tuple[str, str, Callable[[Bundle, str], str], str], ...] = (
    ("changed-code", "change a signed plugin's code", lambda signed, _: f"void 0;{signed.text}", _MODIFIED),
    ("appended-code", "append code after the signature", lambda signed, _: f"{signed.text}void 0;\n", _MODIFIED),
    (
        "changed-map",
        "replace a signed plugin's source map",
        lambda signed, _: join_source_map(signed.code, {**_SOURCE_MAP, "sources": ["other.ts"]}),
        _MODIFIED,
    ),
    (
        "changed-time",
        "postdate a signature",
        lambda signed, key: signed.text.replace(f"{key} 2", f"{key} 3"),
        _MODIFIED,
    ),
    ("removed", "remove a required signature", lambda signed, _: remove_signature(signed).text, "is not signed"),
    (
        "untrusted-key",
        "sign with a key that is not trusted",
        lambda signed, _: sign_bundle(signed, generate_private_key()).text,
        "is not trusted",
    ),
    ("claimed-key", "name a trusted publisher in another key's signature", _claim_trusted_key, _MODIFIED),
)
for name, title, forge, expected_message in _FORGERIES:
    group.add(name, title, Layer.HOST, _RejectedForgery(forge, expected_message))
