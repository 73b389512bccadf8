#!/usr/bin/env python3
"""Times rebuilds with diecast's caches, beside rattler-build, and verifies each package. Prints a Markdown table."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from run import BENCHES_DIRECTORY, Case, Sample, create_commands, create_common_parser, measure_command, print_report

CORE_FILE_COUNT = 12
PYTHON_VERSIONS = ["3.11", "3.12", "3.13", "3.14"]
RELEASES = ("1.3.1", "1.3.2")
# The directories of diecast's cache that contain results, and not downloads.
RESULT_BUCKETS = ("builds-v1", "verdicts-v1", "scripts-v1", "objects-v1")
EDIT_NUMBERS = itertools.count()


def extract_archive(archive: Path, destination: Path) -> None:
    """Replaces `destination` with the single top directory of `archive`."""
    parent = destination.with_suffix(".unpacked")
    for directory in (parent, destination):
        shutil.rmtree(directory, ignore_errors=True)
    with tarfile.open(archive) as contents:
        contents.extractall(parent, filter="data")
    next(parent.iterdir()).rename(destination)


def replace_text(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    if old not in text:
        sys.exit(f"{path} lacks {old!r}")
    path.write_text(text.replace(old, new, 1))


class Benchmark:
    """A copy of one recipe in `cases`, with its source directory beside it."""

    def __init__(self, arguments: argparse.Namespace, name: str) -> None:
        self.arguments = arguments
        self.name = name
        self.work: Path = arguments.work.resolve()
        self.cache = self.work / "caches/diecast_cache_dir"
        self.variables = {"DIECAST_CACHE_DIR": str(self.cache), "RATTLER_CACHE_DIR": str(self.work / "caches/rattler")}
        self.recipe = self.work / name / "recipe.yaml"
        self.source = self.work / f"{name}-source"
        self.output = self.work / "output"
        self.recipe.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BENCHES_DIRECTORY / "cases" / name / "recipe.yaml", self.recipe)
        self.select_pythons(["3.12"])
        self.commands = create_commands(arguments, Case("recipe.yaml"), self.recipe, self.output)
        self.commands["diecast"].remove("--force")

    def select_pythons(self, versions: list[str]) -> None:
        compilers = {"cxx_compiler_version": ["14"], "c_stdlib": ["sysroot"], "c_stdlib_version": ["2.28"]}
        self.recipe.with_name("variants.yaml").write_text(json.dumps({**compilers, "python": versions}))

    def clear_results(self) -> None:
        for bucket in RESULT_BUCKETS:
            shutil.rmtree(self.cache / bucket, ignore_errors=True)

    def build(self, tool: str = "diecast", options: tuple[str, ...] = ()) -> Sample:
        shutil.rmtree(self.output, ignore_errors=True)
        sample = measure_command([*self.commands[tool], *options], self.variables)
        return replace(sample, size=sum(path.stat().st_size for path in self.output.glob("*/*.conda")))

    def verify_packages(self) -> None:
        for package in self.output.glob("*/*.conda"):
            command = [self.arguments.diecast, "verify", "-q", str(package), "--sources", str(self.source)]
            subprocess.run(command, env={**os.environ, **self.variables}, check=True, stdout=subprocess.DEVNULL)

    def measure(self, prepare: Callable[[], object], options: tuple[str, ...] = ()) -> list[Sample]:
        """Times diecast after each call of `prepare`, and verifies the last packages."""
        samples = []
        for _ in range(self.arguments.runs):
            prepare()
            samples.append(self.build(options=options))
        self.verify_packages()
        return samples

    def measure_peers(self) -> dict[str, list[Sample]]:
        """A peer does the same work after any edit. Its best run counts, since the first one downloads."""
        peers = [tool for tool in self.commands if tool != "diecast"]
        return {tool: [min((self.build(tool) for _ in range(2)), key=lambda run: run.seconds)] for tool in peers}

    def report_rebuilds(self, source_file: str) -> None:
        def edit_source() -> None:
            with (self.source / source_file).open("a") as file:
                file.write(f"int edit_{next(EDIT_NUMBERS)};\n")

        def edit_summary() -> None:
            replace_text(self.recipe, "summary: ", f"summary: {next(EDIT_NUMBERS)} ")

        def edit_test() -> None:
            replace_text(self.recipe, "  - script: ", f"  - script: test {next(EDIT_NUMBERS)} && ")

        self.build()
        peers = self.measure_peers()
        first_builds: dict[str, list[Sample]] = {"diecast": [], "diecast --compiler-cache off": []}
        for _, (label, samples) in itertools.product(range(self.arguments.runs), reversed(first_builds.items())):
            self.clear_results()
            samples.append(self.build(options=tuple(label.split()[1:])))
        self.verify_packages()
        print_report(f"{self.name}: first build", first_builds | peers)
        for label, edit in (("source", edit_source), ("summary", edit_summary), ("test", edit_test)):
            print_report(f"{self.name}: {label} edit", {"diecast": self.measure(edit)} | peers)
        remote = ("--remote-cache", str(self.work / "remote"))
        self.build(options=(*remote, "--remote-cache-write"))
        print_report(f"{self.name}: remote cache", {"diecast": self.measure(self.clear_results, remote)} | peers)


def run_yaml_cpp(benchmark: Benchmark) -> None:
    if not benchmark.arguments.yaml_cpp:
        sys.exit("the case `yaml-cpp` needs `--yaml-cpp`")
    extract_archive(benchmark.arguments.yaml_cpp, benchmark.source)
    benchmark.report_rebuilds("src/emitter.cpp")


def run_bindings(benchmark: Benchmark) -> None:
    shutil.rmtree(benchmark.source, ignore_errors=True)
    shutil.copytree(BENCHES_DIRECTORY / "cases/bindings/src", benchmark.source)
    template = (benchmark.source / "pattern.cpp").read_text()
    for index in range(CORE_FILE_COUNT):
        (benchmark.source / f"pattern_{index}.cpp").write_text(template.replace("INDEX", str(index)))
    benchmark.report_rebuilds("pattern_1.cpp")
    benchmark.select_pythons(PYTHON_VERSIONS)
    benchmark.build()
    samples = {"diecast": benchmark.measure(benchmark.clear_results)}
    print_report("bindings: four Pythons", samples | benchmark.measure_peers())


def run_release(benchmark: Benchmark) -> None:
    def select_release(version: str) -> None:
        archive = benchmark.work / f"contourpy-{version}.tar.gz"
        if not archive.exists():
            options = ["--no-deps", "--no-binary", "contourpy", "-d", str(benchmark.work)]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", "-q", *options, f"contourpy=={version}"], check=True
            )
        extract_archive(archive, benchmark.source)
        template = (BENCHES_DIRECTORY / "cases/release/recipe.yaml").read_text()
        benchmark.recipe.write_text(template.replace(RELEASES[0], version))

    def build_previous_release() -> None:
        benchmark.clear_results()
        select_release(RELEASES[0])
        benchmark.build()
        select_release(RELEASES[1])

    samples = {"diecast": benchmark.measure(build_previous_release)}
    print_report("release: the next patch release", samples | benchmark.measure_peers())


CASES = {"yaml-cpp": run_yaml_cpp, "bindings": run_bindings, "release": run_release}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[create_common_parser()])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--rattler-build", metavar="PROGRAM")
    parser.add_argument("--py-rattler-build", metavar="PYTHON", help="a Python that has py-rattler-build")
    parser.add_argument("--yaml-cpp", type=Path, metavar="ARCHIVE", help="the source archive of yaml-cpp 0.7.0")
    arguments = parser.parse_args()
    for name in arguments.cases:
        CASES[name](Benchmark(arguments, name))


if __name__ == "__main__":
    main()
