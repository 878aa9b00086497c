import json

import pytest

from tests.support.command import isobooth, write_plugin


@pytest.fixture
def run_check(tmp_path):
    """Returns the exit code, and the findings that did not pass as {check: "verdict: detail"}.

    With `subject`, the findings of other methods are omitted.
    """

    def run_check(methods, *options, manifest="", replies=None, subject=None):
        plugin = write_plugin(tmp_path / "plugin", methods, manifest)
        if replies:
            (plugin / "replies.json").write_text(json.dumps(replies))
        result = isobooth("check", plugin, "--json", *options)
        assert "findings" in result.json, result.json
        return result.status, {
            finding["check"]: f"{finding['verdict']}: {finding['detail']}"
            for finding in result.json["findings"]
            if finding["verdict"] != "pass" and subject in (None, finding["subject"])
        }

    return run_check
