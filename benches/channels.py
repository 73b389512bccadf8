#!/usr/bin/env python3
"""Times planning, indexing and publishing of large synthetic channels. Prints a Markdown table."""

import argparse
import random
import shutil
import subprocess
from pathlib import Path

from run import Sample, create_common_parser, measure_command, print_report

RECIPE = """context: {{version: "1.{number}"}}
package: {{name: p{number}, version: "${{{{ version }}}}"}}
source: {{url: "http://localhost/p{number}-${{{{ version }}}}.tar.gz", sha256: "{number:064}"}}
build: {{script: make install}}
requirements:
  build: ["${{{{ compiler('c') }}}}", make]
  host: [{dependencies}zlib]
  run_exports: ["${{{{ pin_subpackage('p{number}') }}}}"]
tests: [{{script: p{number} --help}}]
"""
META = """{{% set version = "1.{number}" %}}
package: {{name: p{number}, version: "{{{{ version }}}}"}}
source: {{url: "http://localhost/p{number}-{{{{ version }}}}.tar.gz", sha256: "{number:064}"}}
build:
  script: make install
  skip: true  # [win]
requirements:
  build:
    - {{{{ compiler('c') }}}}
  host: [{dependencies}zlib]
test: {{commands: [p{number} --help]}}
"""
PACKAGES = """package: {name: "p${{ name }}", version: "1.${{ minor }}"}
build:
  script: cd $PREFIX; for n in {1..20}; do head -c 5000 /dev/urandom > f$n; done
"""


def create_recipes(directory: Path, count: int) -> Path:
    """Creates a channel project with `count` recipes, half in each format, each with up to three dependencies."""
    shutil.rmtree(directory, ignore_errors=True)
    generator = random.Random(count)
    for number in range(count):
        dependencies = "".join(f"p{other}, " for other in generator.sample(range(number), min(number, 3)))
        name, text = ("meta.yaml", META) if number % 2 else ("recipe.yaml", RECIPE)
        (directory / f"recipes/p{number}").mkdir(parents=True)
        (directory / f"recipes/p{number}" / name).write_text(text.format(number=number, dependencies=dependencies))
    (directory / "channel.yaml").write_text("recipes: recipes/*\npins: pins.yaml\n")
    (directory / "pins.yaml").write_text("zlib: ['1.3']\nc_compiler_version: ['14']\n")
    return directory


def build_packages(work: Path, diecast: str) -> list[Path]:
    """Builds 1,001 packages of 100 kB with 143 names, unless they exist, and returns their paths."""
    (work / "packages").mkdir(parents=True, exist_ok=True)
    (work / "packages/recipe.yaml").write_text(PACKAGES)
    (work / "packages/variants.yaml").write_text(f"name: {list(range(143))}\nminor: {list(range(7))}\n")
    if not (work / "built/linux-64").exists():
        subprocess.run([diecast, "build", "-q", work / "packages", "--output-dir", work / "built"], check=True)
    return sorted(work.glob("built/linux-64/*.conda"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[create_common_parser()])
    parser.add_argument("--conda-index", metavar="PYTHON", help="a Python that has conda-index")
    arguments = parser.parse_args()
    work = arguments.work.resolve() / "channels"
    diecast = arguments.diecast

    for count in (1000, 10_000):
        command = [diecast, "channel", "plan", str(create_recipes(work / "plan", count))]
        print_report(f"plan {count:,} recipes", {"diecast": [measure_command(command) for _ in range(arguments.runs)]})

    *initial_packages, added_package = build_packages(work, diecast)
    channel = work / "channel"
    indexers = {"diecast": [diecast, "index", str(channel)]}
    if arguments.conda_index:
        options = ["--zst", "--run-exports", "--write-shards", "--no-current-repodata"]
        indexers["conda-index"] = [arguments.conda_index, "-m", "conda_index", *options, str(channel)]
    full_samples: dict[str, list[Sample]] = {name: [] for name in indexers}
    incremental_samples: dict[str, list[Sample]] = {name: [] for name in indexers}
    for name in [*indexers] * arguments.runs:
        shutil.rmtree(channel, ignore_errors=True)
        (channel / "linux-64").mkdir(parents=True)
        for package in initial_packages:
            shutil.copy(package, channel / "linux-64")
        full_samples[name].append(measure_command(indexers[name]))
        shutil.copy(added_package, channel / "linux-64")
        incremental_samples[name].append(measure_command(indexers[name]))
    print_report("index 1,000 packages", full_samples)
    print_report("index one more", incremental_samples)

    shutil.rmtree(channel)
    publish = [diecast, "publish", str(work / "built"), "--to", str(channel)]
    print_report("publish 1,001 packages", {"diecast": [measure_command(publish)]})
    print_report("publish them again", {"diecast": [measure_command(publish) for _ in range(arguments.runs)]})


if __name__ == "__main__":
    main()
