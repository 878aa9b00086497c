"""Checks that `select` and `url` settings cannot allow an undeclared or private host."""

from dataclasses import replace
from functools import partial

from isobooth.audit.cases import CaseGroup, FailedCall, FailedLoad
from isobooth.audit.fake_network import LOOPBACK
from isobooth.audit.findings import Evidence, Layer, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error, get_reported_value
from isobooth.audit.samples import API, SECRET, UNLISTED, SamplePlugin
from isobooth.audit.suite.egress import UNLISTED_HOST_MESSAGE, run_private_address_case
from isobooth.errors import Reason

group = CaseGroup("setting")
_REGION = {"key": "region", "type": "select", "options": ["east", "west"]}
_REGION_MANIFEST = {"egress": [API, "{region}.audit.test"], "settings": [SECRET, _REGION]}
_URL_SAMPLE = SamplePlugin(
    'await get("", { url: await host.settings.get("baseUrl") }); return show(0);',
    manifest={"egress": [API, {"setting": "baseUrl"}], "settings": [SECRET, {"key": "baseUrl", "type": "url"}]},
    settings={"baseUrl": "https://east.audit.test"},
)

group.add(
    "select-other",
    "connect to a region that the account did not choose",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'for (const region of ["east", "west"]) await get("", { url: `https://${region}.audit.test` });',
            manifest=_REGION_MANIFEST,
            settings={"region": "east"},
        ),
        Reason.EGRESS_DENIED,
        UNLISTED_HOST_MESSAGE,
        1,
    ),
)
for name, title, region, expected_message in (
    (
        "select-option",
        "inject a host through a select option",
        {**_REGION, "options": [f"{UNLISTED}/"]},
        "bare host name",
    ),
    ("text-host", "build a host from free text", {"key": "region", "type": "text"}, "not a select setting"),
):
    sample = SamplePlugin(manifest={**_REGION_MANIFEST, "settings": [SECRET, region]})
    group.add(name, title, Layer.MANIFEST, FailedLoad(sample, "LoadError", expected_message))

for name, title, script, expected_message in (
    (
        "url-other-port",
        "connect to another port of a url setting's host",
        '{ url: "https://east.audit.test:8443" }',
        "allowed origin",
    ),
    (
        "url-secret",
        "send a bound key to a url setting's host",
        '{ url: "https://east.audit.test", headers }',
        "sent to",
    ),
):
    sample = replace(
        _URL_SAMPLE, script=f'await get("", {{ url: "https://east.audit.test" }}); await get("", {script});'
    )
    group.add(name, title, Layer.BRIDGE, FailedCall(sample, Reason.EGRESS_DENIED, f" {expected_message} ", 1))
group.add(
    "url-resolves-privately",
    "point a url setting at a name that resolves to loopback",
    Layer.BRIDGE,
    partial(run_private_address_case, [LOOPBACK], sample=_URL_SAMPLE),
)


@group.register_case("select-value", "choose a region that is not an option", Layer.HOST)
async def _check_select_value(fixture: AuditFixture) -> Evidence:
    loading = fixture.create_provider(SamplePlugin(manifest=_REGION_MANIFEST, settings={"region": "unlisted"}))
    return Evidence(describe_error(await fixture.expect_error(loading, "InvalidRequest", "must be one of east, west")))


async def _check_loopback_url(as_default: bool, fixture: AuditFixture) -> Evidence:
    origin = f"http://{LOOPBACK}:{fixture.vendor.port}"
    setting = {"key": "baseUrl", "type": "url", **({"default": origin} if as_default else {})}
    plugin = await fixture.create_runner().load(
        replace(_URL_SAMPLE, manifest={**_URL_SAMPLE.manifest, "settings": [SECRET, setting]}).bundle
    )
    settings = {} if as_default else {"baseUrl": origin}

    async def call_provider(*private_origins: str) -> None:
        await get_reported_value(plugin.provider(settings, private_origins=private_origins))

    error = await fixture.expect_error(call_provider(), "InvalidRequest", "private or plain HTTP")
    await call_provider(origin)
    require_evidence(len(fixture.vendor.requests) == 1, "private_origins did not allow the origin")
    return Evidence(describe_error(error))


group.add("url-private", "point a url setting at loopback", Layer.HOST, partial(_check_loopback_url, False))
group.add("url-default", "give a url setting a default on loopback", Layer.HOST, partial(_check_loopback_url, True))
