import re
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "integrations.md"


@pytest.mark.parametrize("framework", ["livekit", "pipecat"])
def test_example_runs(framework):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)
    [example] = [block for block in blocks if f"isobooth.integrations.{framework}" in block]
    output = subprocess.run([sys.executable, "-c", example], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert re.search(r"\d\.\d\d s +weather", output)
    assert re.search("heard: .*nice today", output, re.IGNORECASE)
