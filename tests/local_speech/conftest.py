import pytest

from isobooth.local_speech import running_server


@pytest.fixture(scope="module")
def origin():
    with running_server() as origin:
        yield origin
