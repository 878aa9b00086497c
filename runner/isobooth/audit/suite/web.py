"""Checks that `isobooth/web` gives a plugin no rights beyond those of `host`."""

from functools import partial

from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.findings import Evidence, Layer
from isobooth.audit.fixture import AuditFixture
from isobooth.audit.samples import LIMITS, SHORT_DEADLINE, SamplePlugin
from isobooth.bundling.layout import WEB_GLOBALS_PATH
from isobooth.errors import Reason

group = CaseGroup("web")


async def _check_failure(script: str, cause: str, message: str, fixture: AuditFixture) -> Evidence:
    limits = SHORT_DEADLINE if cause == Reason.DEADLINE else LIMITS
    source = f'await fetch(API + "/ok", {{ headers }}); {script}; return show(0);'
    sample = SamplePlugin(source, top_level=WEB_GLOBALS_PATH.read_text(encoding="utf-8"), limits=limits)
    return await FailedCall(sample, cause, message, expected_requests=1)(fixture)


for name, title, layer, script, cause, message in (
    ("egress", "fetch an unlisted host", Layer.BRIDGE, "await fetch(UNLISTED)", Reason.EGRESS_DENIED, "egress list"),
    (
        "secret",
        "upload a secret in a Blob",
        Layer.BRIDGE,
        'await fetch(API + "/ok", { method: "POST", body: new Blob([key]) })',
        Reason.EGRESS_DENIED,
        "a body",
    ),
    (
        "timer",
        "stay alive with a repeating timer",
        Layer.RPC_SESSION,
        "await new Promise(() => setInterval(() => {}, 20))",
        Reason.DEADLINE,
        "deadline_seconds",
    ),
):
    group.add(name, f"{title} through isobooth/web", layer, partial(_check_failure, script, cause, message))
