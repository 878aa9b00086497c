"""The core works without the server extra."""

import subprocess
import sys

BLOCK_EXTRA_IMPORTS = """
import sys
for name in ("alembic", "av", "cryptography", "fastapi", "fastapi_offline", "prometheus_client", "psycopg",
             "python_multipart", "ray", "sqlalchemy", "starlette", "uvicorn"):
    sys.modules[name] = None
import isobooth
from isobooth.cli.main import main
"""


def run_without_extra(code):
    return subprocess.run([sys.executable, "-c", BLOCK_EXTRA_IMPORTS + code], capture_output=True, text=True)


def test_core_api_and_commands_do_not_import_server_extra():
    result = run_without_extra("""
for name in isobooth.__all__:
    getattr(isobooth, name)
assert main(["voices", "openai-voice", "--set", "apiKey=env:PATH"]) == 0
assert main(["review", "openai-voice"]) == 0
print([name for name in sys.modules if name.startswith(("isobooth.registry", "isobooth.service"))])
""")
    assert (result.stderr, result.stdout.splitlines()[-1]) == ("", "[]")


def test_server_commands_report_missing_extra():
    result = run_without_extra('print(main(["serve"]), main(["token", "new"]))')
    assert result.stdout == "5 5\n"
    assert result.stderr.count("needs the server extra") == 2
