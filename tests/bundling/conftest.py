import pytest


@pytest.fixture
def write_files(tmp_path):
    """A function that writes `files` under tmp_path and returns tmp_path / "plugin"."""

    def write_files(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "plugin"

    return write_files
