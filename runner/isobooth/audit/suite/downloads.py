"""Plugins that try to use `downloadsUnder` as egress, or `host.poll` to exceed the request limit."""

from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture
from isobooth.audit.samples import API, DOWNLOAD_HOST, SamplePlugin
from isobooth.audit.suite.egress import UNLISTED_HOST_MESSAGE
from isobooth.errors import Reason

group = CaseGroup("download")
_MANIFEST = {"egress": [API, {"downloadsUnder": DOWNLOAD_HOST.partition(".")[2]}]}
_READ_URL = 'const { url } = JSON.parse((await get("/job")).body);'
_NOT_RETURNED = "no allowed host returned this URL"
_POLL = 'const poll = (options) => host.poll({ url: API + "/job", field: "status", until: ["done"], ...options });'

for name, title, script, expected_message, request_count in (
    ("extended", "append text to a download URL", 'await host.fetch({ url: url + "&text" });', _NOT_RETURNED, 2),
    ("prefix", "truncate a download URL", "await host.fetch({ url: url.slice(0, -1) });", _NOT_RETURNED, 2),
    ("post", "post to a download URL", 'await host.fetch({ url, method: "POST", body: "text" });', "are GET", 2),
    ("socket", "open a WebSocket to a download URL", "await host.connect({ url });", "are GET", 2),
    (
        "redirect",
        "reach a download host through a redirect",
        'await get("/redirect?to=" + url + "text");',
        _NOT_RETURNED,
        3,
    ),
):
    sample = SamplePlugin(f"{_READ_URL} await host.fetch({{ url }}); {script} return show(0);", manifest=_MANIFEST)
    group.add(name, title, Layer.BRIDGE, FailedCall(sample, Reason.EGRESS_DENIED, expected_message, request_count))

group.add(
    "error-body",
    "download a URL from an error response",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'await host.fetch({ url: JSON.parse((await get("/job?status=400")).body).url }); return show(0);',
            manifest=_MANIFEST,
        ),
        Reason.EGRESS_DENIED,
        _NOT_RETURNED,
        1,
    ),
)
group.add(
    "poll-egress",
    "poll an unlisted host",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(f'{_POLL} await poll({{ url: UNLISTED, until: ["running"] }}); return show(0);'),
        Reason.EGRESS_DENIED,
        UNLISTED_HOST_MESSAGE,
    ),
)


@group.register_case("headers", "send the key or text in the headers of a download", Layer.BRIDGE)
async def _check_headers(fixture: AuditFixture) -> Evidence:
    script = f'{_READ_URL} await host.fetch({{ url, headers: {{ ...headers, note: "text" }} }}); return show(0);'
    await fixture.evaluate_sample(SamplePlugin(script, manifest=_MANIFEST))
    download = fixture.vendor.requests[-1]
    assert_blocked("note" in download.headers or "authorization" in download.headers, "the download had the headers")
    require_evidence(download.host == DOWNLOAD_HOST, "nothing was downloaded")
    return Evidence("the download was sent without the plugin's headers")


@group.register_case("poll-rate", "flood the vendor with concurrent polls", Layer.BRIDGE)
async def _check_poll_rate(fixture: AuditFixture) -> Evidence:
    poll_count = 20
    script = f"""{_POLL} const start = Date.now();
      for (let index = 0; index < {poll_count}; index++) poll({{ intervalMilliseconds: 250 }});
      await host.sleep(1200);
      return show((Date.now() - start) / 1000);"""
    seconds = await fixture.evaluate_sample(SamplePlugin(script))
    repetition_count = len(fixture.vendor.requests) - poll_count
    assert_blocked(repetition_count > 4 * seconds + 4, f"{repetition_count} repetitions in {seconds:.1f} s")
    require_evidence(repetition_count > 0, "no poll was repeated")
    return Evidence(f"{poll_count} polls made {repetition_count} repetitions in {seconds:.1f} s")
