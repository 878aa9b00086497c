"""Times isobooth against its peers, and checks every result. docs/performance.md gives the method."""

import argparse
import asyncio
import json
import resource
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.comparison import run_scenarios
from benchmarks.environment import create_environment, describe_machine
from benchmarks.features.measurement import measure_features
from benchmarks.report import format_memory_table, format_scaling_table, format_target_table, write_report
from benchmarks.results import BenchmarkResults
from benchmarks.workloads import IncorrectResultError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    suite_group = parser.add_mutually_exclusive_group()
    suite_group.add_argument("--wide", action="store_true", help="time every feature through each interface instead")
    suite_group.add_argument("--all", action="store_true", help="both the peers and --wide")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose name contains TEXT")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument(
        "--json", type=Path, default="benchmark-results.json", metavar="FILE", help="where to save the raw results"
    )
    parser.add_argument("--write-docs", action="store_true", help="put the results in docs/performance.md")
    arguments = parser.parse_args()
    if arguments.write_docs and (arguments.only or arguments.quick or arguments.wide):
        parser.error("--write-docs needs a whole run, without --only, --quick or --wide")
    if not arguments.json.parent.is_dir():
        parser.error(f"there is no directory {arguments.json.parent}")
    return arguments


async def run_benchmarks(arguments: argparse.Namespace) -> BenchmarkResults:
    results = BenchmarkResults(describe_machine())
    print(results.machine, end="\n\n", flush=True)
    async with create_environment() as environment:
        if not arguments.wide:
            results.comparison = await run_scenarios(environment, arguments.only, arguments.quick)
            save_results(results, arguments)
        if arguments.wide or arguments.all:
            results.features = await measure_features(environment, arguments.only, arguments.quick)
            save_results(results, arguments)
    return results


def save_results(results: BenchmarkResults, arguments: argparse.Namespace) -> None:
    """Writes `results` after each suite, so that a failure in the second keeps the results of the first."""
    arguments.json.write_text(json.dumps(asdict(results), indent=1))
    if arguments.write_docs and results.comparison:
        write_report(results.machine, results.comparison.target_results)


def format_summaries(results: BenchmarkResults) -> list[str]:
    tables = []
    if results.features and results.features.scaling:
        tables.append(format_scaling_table(results.features.scaling))
    if results.features and results.features.peaks:
        tables.append(format_memory_table(results.features.peaks))
    if results.comparison and results.comparison.target_results:
        tables.append(format_target_table(results.comparison.target_results))
    return tables


def main() -> None:
    arguments = parse_arguments()
    # Each waiting call holds several descriptors.
    max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_descriptors, max_descriptors))
    try:
        results = asyncio.run(run_benchmarks(arguments))
    except IncorrectResultError as error:
        sys.exit(f"incorrect result from {error}")
    if not (tables := format_summaries(results)):
        sys.exit(f"no row name contains {arguments.only!r}")
    print(*tables, sep="\n\n")


if __name__ == "__main__":
    main()
