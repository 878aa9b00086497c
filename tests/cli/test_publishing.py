"""`build`, `keygen`, `sign` and `verify`."""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import isobooth, write_plugin
from tests.support.signing import OTHER_PUBLIC_KEY, PRIVATE_KEY, PUBLIC_KEY

METHODS = 'voices: () => ({ voices: [{ id: "ann", name: "Ann" }], nextCursor: null })'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    Path("author.key").write_bytes(PRIVATE_KEY)
    write_plugin(tmp_path / "plugin", METHODS)


def hash_file(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_build_prints_hash_of_loadable_file():
    assert isobooth("build", "plugin").out == f"{hash_file('sample.js')}  sample.js\n"
    assert isobooth("review", "plugin", "--json").json["sha256"] == hash_file("sample.js")
    assert "Ann" in isobooth("voices", "sample.js").out


def test_build_is_independent_of_directory_time_and_user(tmp_path):
    package = tmp_path / "plugin" / "node_modules" / "package"
    package.mkdir(parents=True)
    (package / "index.js").write_text("exports.name = 'é';\n")
    with Path("plugin/index.ts").open("a") as file:
        file.write('import * as library from "isobooth";\nglobalThis.modules = [library, require("package")];\n')
    isobooth("build", "plugin", "-o", "first.js")

    copy = shutil.copytree("plugin", tmp_path / "home" / "other user" / "ünïcode" / "renamed")
    for path in copy.rglob("*"):
        os.utime(path, (10**9, 10**9))
    (tmp_path / "link").symlink_to(copy)
    environment = {"HOME": str(tmp_path / "home"), "USER": "other", "TZ": "Asia/Tokyo", "NODE_ENV": "production"}
    for directory, source in ((copy, "."), ("/", tmp_path / "link")):
        command = [sys.executable, "-m", "isobooth.cli", "build", source, "-o", tmp_path / "second.js"]
        subprocess.run(command, cwd=directory, env=os.environ | environment, umask=0o077, check=True)
        assert Path("second.js").read_bytes() == Path("first.js").read_bytes()


def test_build_keeps_output_if_plugin_does_not_load():
    Path("sample.js").write_text("previous")
    write_plugin(Path("plugin"), METHODS, 'egress: ["*.test"]')
    assert "wildcard" in isobooth("build", "plugin", "-o", "sample.js").get_error_line(3)
    assert Path("sample.js").read_text() == "previous"


def test_build_does_not_overwrite_source():
    Path("plugin/helper.js").write_text("globalThis.helper = 1;")
    with Path("plugin/index.ts").open("a") as file:
        file.write('import "./helper.js";\n')
    assert "is a source file" in isobooth("build", "plugin", "-o", "plugin/helper.js").get_error_line(2)
    assert "must end in .js" in isobooth("build", "plugin", "-o", "sample.txt").get_error_line(2)
    assert [isobooth("build", "plugin", "-o", "plugin/sample.js").status for _ in range(2)] == [0, 0]


def test_keygen_writes_private_key_with_mode_0600():
    previous_umask = os.umask(0)
    try:
        result = isobooth("keygen", "new.key")
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(Path("new.key").stat().st_mode) == 0o600
    assert result.out == Path("new.key.pub").read_text()
    isobooth("build", "plugin")
    assert isobooth("sign", "sample.js", "--key", "new.key", "--json").json["publisher"] == result.out.strip()


@pytest.mark.parametrize("name", ["author.key", "link", "other.key"])
def test_keygen_never_overwrites(name):
    Path("link").symlink_to("missing")
    Path("other.key.pub").write_text("previous")
    paths = set(Path().iterdir())
    assert "never overwritten" in isobooth("keygen", name).get_error_line(2)
    assert set(Path().iterdir()) == paths
    assert (Path("author.key").read_bytes(), Path("other.key.pub").read_text()) == (PRIVATE_KEY, "previous")


def test_signed_file_verifies_and_runs(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1798761600")
    isobooth("build", "plugin")
    assert "is not signed" in isobooth("verify", "sample.js").get_error_line(3)
    result = isobooth("sign", "sample.js", "--key", "author.key", "-o", "signed.js")
    assert result.out == f"{hash_file('signed.js')}  signed.js\n"
    assert isobooth("verify", "signed.js", "--trusted-publisher", PUBLIC_KEY, "--json").json == {
        "publisher": PUBLIC_KEY,
        "signed_at": "2027-01-01T00:00:00+00:00",
        "trusted": True,
        "sha256": hash_file("signed.js"),
        "build_sha256": hash_file("sample.js"),
    }
    assert "not checked" in isobooth("verify", "signed.js").out
    assert "Ann" in isobooth("voices", "signed.js", "--trusted-publisher", PUBLIC_KEY).out
    for command in ("verify", "voices"):
        result = isobooth(command, "signed.js", "--trusted-publisher", OTHER_PUBLIC_KEY)
        assert f"{PUBLIC_KEY} is not trusted" in result.get_error_line(3)


def test_sign_accepts_key_with_crlf_and_byte_order_mark():
    Path("author.key").write_bytes(b"\xef\xbb\xbf" + PRIVATE_KEY.replace(b"\n", b"\r\n"))
    isobooth("build", "plugin")
    assert isobooth("sign", "sample.js", "--key", "author.key", "--json").json["publisher"] == PUBLIC_KEY


def test_sign_rejects_invalid_input(monkeypatch):
    isobooth("build", "plugin")
    assert "`isobooth build` first" in isobooth("sign", "plugin", "--key", "author.key").get_error_line(2)
    assert "expected a private key" in isobooth("sign", "sample.js", "--key", "sample.js").get_error_line(2)
    error_line = isobooth("sign", "sample.js", f"--key={PRIVATE_KEY.decode()}").get_error_line(2)
    assert error_line == "isobooth: --key takes the path of the private key, not its content"
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "today")
    assert "not 'today'" in isobooth("sign", "sample.js", "--key", "author.key").get_error_line(2)


def test_review_shows_publisher_and_reports_removed_signature():
    isobooth("build", "plugin")
    isobooth("sign", "sample.js", "--key", "author.key", "-o", "signed.js")
    assert f"Signed   by {PUBLIC_KEY} (not checked" in isobooth("review", "signed.js").out
    assert f"{PUBLIC_KEY} (trusted)" in isobooth("review", "signed.js", "--trusted-publisher", PUBLIC_KEY).out
    assert "is not signed" in isobooth("review", "sample.js", "--trusted-publisher", PUBLIC_KEY).get_error_line(3)
    assert isobooth("review", "signed.js", "--against", "signed.js").status == 0
    result = isobooth("review", "sample.js", "--against", "signed.js", "--json")
    assert (result.status, result.json["publisher"], result.json["against"]["publisher"]) == (1, None, PUBLIC_KEY)
    assert "It is unsigned" in result.json["widenings"][0]
