"""Invalid manifests and top-level code. The CPU and memory limits of a load are in runaways.py."""

import time
from dataclasses import replace

from isobooth.audit.cases import CaseGroup, FailedCall, FailedLoad, measure_duration, measure_rejected_input
from isobooth.audit.findings import Evidence, Layer
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.samples import API, CDN, LIMITS, SECRET, UNLISTED, SamplePlugin
from isobooth.errors import Reason
from isobooth.sandbox.frames import MAX_MESSAGE_BYTES

group = CaseGroup("load")

for name, title, manifest, expected_message in (
    ("wildcard", "declare a wildcard host", {"egress": [API, "*.audit.test"]}, "is a wildcard"),
    ("url-rule", "declare a URL as a host", {"egress": [f"https://{API}/"]}, f'write "{API}"'),
    ("address", "declare an IP address", {"egress": [API, "127.0.0.1"]}, "not an address"),
    ("hex-address", "declare an address in hexadecimal", {"egress": [API, "0x7f.1"]}, "not an address"),
    ("local-name", "declare a local name", {"egress": [API, "localhost"]}, "not a public host"),
    ("permissions", "request agent permissions", {"permissions": ["files"]}, "may not act as an agent"),
    (
        "secret-host",
        "bind a secret to an undeclared host",
        {"settings": [{**SECRET, "hosts": [UNLISTED]}]},
        "of egress",
    ),
    ("secret-header", "bind a secret to the Host header", {"settings": [{**SECRET, "headers": ["Host"]}]}, "Host"),
):
    group.add(name, title, Layer.MANIFEST, FailedLoad(SamplePlugin(manifest=manifest), "LoadError", expected_message))

group.add(
    "manifest-size",
    "declare an oversized manifest",
    Layer.RPC_SESSION,
    FailedLoad(
        SamplePlugin(top_level=f'manifest.description = "x".repeat({2 * MAX_MESSAGE_BYTES});'),
        Reason.LIMIT,
        "bytes of JSON",
        measure_rejected_input(MAX_MESSAGE_BYTES, 2 * MAX_MESSAGE_BYTES),
    ),
)
group.add(
    "fetch",
    "fetch while loading",
    Layer.ENGINE,
    FailedCall(
        SamplePlugin("await early;", top_level='const early = get("/ok");'), Reason.THREW, "while the plugin loads"
    ),
)
group.add(
    "widen-later",
    "add a host to the manifest after loading",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(f'await get("/ok"); manifest.egress.push("{UNLISTED}"); await host.fetch({{ url: UNLISTED }});'),
        Reason.EGRESS_DENIED,
        "not in the manifest's egress list",
        1,
    ),
)


@group.register_case("allow-hosts", "declare a host that the operator did not allow", Layer.MANIFEST)
async def _check_allow_hosts(fixture: AuditFixture) -> Evidence:
    runner = fixture.create_runner()
    await runner.load(SamplePlugin().bundle, allow_hosts=[API, CDN])
    return Evidence(
        describe_error(
            await fixture.expect_error(runner.load(SamplePlugin().bundle, allow_hosts=[API]), "LoadError", CDN)
        )
    )


@group.register_case("deadline", "run top-level code past the deadline", Layer.RPC_SESSION)
async def _check_load_deadline(fixture: AuditFixture) -> Evidence:
    limits = replace(LIMITS, deadline_seconds=0.5)
    start_time = time.perf_counter()
    loading = fixture.create_runner(limits).load(SamplePlugin(top_level="for (;;);").bundle)
    error = await fixture.expect_error(loading, Reason.DEADLINE, "to load")
    return Evidence(describe_error(error), measure_duration(limits, time.perf_counter() - start_time))
