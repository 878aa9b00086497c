"""Bundles every plugin in plugin_src/, and the sandbox's prelude, into runner/isobooth/_built/."""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
sys.path[:0] = [str(ROOT / "runner"), str(ROOT / "bridge")]

from isobooth.bundling import list_shipped_plugins  # noqa: E402
from isobooth.bundling.checkout import build_checkout  # noqa: E402
from isobooth.bundling.esbuild import get_landlock_failure  # noqa: E402
from isobooth.errors import LoadError  # noqa: E402

NO_LANDLOCK_ADVICE = """\
If you trust the sources in plugin_src/, rerun make with BUILD_OPTIONS=--confinement=process, or build.py with
--confinement=process. That applies only to this build: plugins still run confined."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--confinement",
        choices=["seccomp", "process"],
        default="seccomp",
        help='"process" lets esbuild read outside each plugin\'s directory, for machines without Landlock',
    )
    try:
        failures = build_checkout(ROOT, confined=parser.parse_args().confinement != "process")
    except LoadError as error:
        cause = get_landlock_failure(error)
        sys.exit(f"{cause}.\n{NO_LANDLOCK_ADVICE}" if cause else str(error))
    print("built:", ", ".join(list_shipped_plugins()))
    sys.exit("\n".join(failures) or 0)
