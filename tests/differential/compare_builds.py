#!/usr/bin/env python3
"""Builds each recipe with diecast and with the peer for its format, and compares the results.

Exits with status 0 if each recipe gives equal results or only intended differences, and otherwise with status 1.
"""

import argparse
import enum
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

from builders import BuildOptions, Peer, Recipe, build_with_diecast, build_with_peer, find_recipes
from comparison import compare_results, describe_exit_status, format_difference
from intended_differences import Context, find_conditional_rule, find_rule

TARGET_DIRECTORY = Path(__file__).resolve().parents[2] / "target"


class Outcome(enum.StrEnum):
    EQUAL = "equal"
    INTENDED_DIFFERENCE = "intended difference"
    DIFFERENT = "different"
    PEER_FAILS = "peer fails"


def compare_recipe(recipe: Recipe, options: BuildOptions) -> tuple[Outcome, list[str]]:
    """Returns the outcome for `recipe`, and the lines that explain it."""
    expected = build_with_peer(recipe, options)
    actual = build_with_diecast(recipe, options)
    logs = [f"log: {expected.log}", f"log: {actual.log}"]
    # A package that fails its tests is a result to compare. Any other failure of the peer leaves no reference.
    has_failed_tests = not all(expected.list_packages().values())
    if expected.exit_status is None or (expected.exit_status != 0 and not has_failed_tests):
        statuses = f"{recipe.peer}: {describe_exit_status(expected)}, diecast: {describe_exit_status(actual)}"
        return Outcome.PEER_FAILS, [statuses, *logs]

    context = Context(recipe, actual.read_errors(), expected.log.read_text(errors="replace"))
    unintended = []
    subjects = set()
    for difference in compare_results(expected, actual):
        if rule := find_rule(recipe.peer, difference):
            if not rule.is_universal:
                subjects.add(rule.subject)
        elif conditional_rule := find_conditional_rule(context, difference):
            subjects.add(conditional_rule.subject)
        else:
            unintended.append(difference)
    if unintended:
        return Outcome.DIFFERENT, [*map(format_difference, unintended), *logs]
    return (Outcome.INTENDED_DIFFERENCE if subjects else Outcome.EQUAL), sorted(subjects)


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path, metavar="RECIPE_DIRECTORY")
    parser.add_argument("--diecast", default=str(TARGET_DIRECTORY / "release/diecast"), help="diecast's executable")
    for peer in Peer:
        parser.add_argument(f"--{peer}", default=str(peer), help=f"{peer}'s executable")
    parser.add_argument("-c", "--channel", action="append", help="a channel for both builders, instead of conda-forge")
    parser.add_argument("--work", type=Path, default=TARGET_DIRECTORY / "differential", help="for results and caches")
    parser.add_argument("--timeout", type=float, default=600, help="the seconds that one build may take")
    return parser


def resolve_executable(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        sys.exit(f"cannot find executable `{name}`")
    return str(Path(path).absolute())


def main() -> int:
    # A build has its own process group, which is killed only if this process exits by an exception.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parser = create_parser()
    arguments = parser.parse_args()
    recipes = []
    for directory in arguments.directories:
        directory_recipes = find_recipes(directory)
        if not directory_recipes:
            parser.error(f"`{directory}` contains neither `recipe.yaml` nor `meta.yaml`")
        recipes += directory_recipes
    executables = {Peer.RATTLER_BUILD: arguments.rattler_build, Peer.CONDA_BUILD: arguments.conda_build}
    options = BuildOptions(
        diecast=resolve_executable(arguments.diecast),
        peer_executables={recipe.peer: resolve_executable(executables[recipe.peer]) for recipe in recipes},
        channels=arguments.channel or ["conda-forge"],
        work_directory=arguments.work.resolve(),
        timeout_seconds=arguments.timeout,
    )

    counts: Counter[Outcome] = Counter()
    for recipe in recipes:
        outcome, details = compare_recipe(recipe, options)
        counts[outcome] += 1
        print(f"{outcome}: {recipe.path}", *details, sep="\n    ", flush=True)
    print(", ".join(f"{outcome}: {counts[outcome]}" for outcome in Outcome))
    return 1 if counts[Outcome.DIFFERENT] or counts[Outcome.PEER_FAILS] else 0


if __name__ == "__main__":
    sys.exit(main())
