#!/usr/bin/env python3
"""Builds and publishes a synthetic channel, and times the commands that maintain it. Prints a Markdown table."""

import argparse
import json
import random
import shutil
import subprocess
from pathlib import Path

from run import create_common_parser, measure_command, print_report

RECIPE = """package: {{name: p{number}, version: "1"}}
build:
  number: 0
requirements: {{host: [{dependencies}], run: [{dependencies}]}}
about: {{summary: "pin ${{{{ pin }}}}", license: MIT}}
"""
META = """package: {{name: p{number}, version: "1"}}
build:
  number: 0
requirements: {{host: [{dependencies}], run: [{dependencies}]}}
about: {{summary: "pin {{{{ pin }}}}", license: MIT}}
"""
LIBRARY_COUNT = 20


def create_channel(directory: Path, count: int) -> None:
    """Half of the `count` recipes are in each format. All read one pin, and most need three libraries."""
    shutil.rmtree(directory, ignore_errors=True)
    generator = random.Random(count)
    for number in range(count):
        libraries = generator.sample(range(LIBRARY_COUNT), 3) if number >= LIBRARY_COUNT else []
        name, text = ("meta.yaml", META) if number % 2 else ("recipe.yaml", RECIPE)
        path = directory / f"recipes/p{number}" / name
        path.parent.mkdir(parents=True)
        path.write_text(text.format(number=number, dependencies=", ".join(f"p{other}" for other in libraries)))
    (directory / "upstream/noarch").mkdir(parents=True)
    (directory / "upstream/noarch/repodata.json").write_text("{}")
    config = {"recipes": "recipes", "pins": "pins.yaml", "upstream": ["./upstream"], "publish": "site", "page": True}
    (directory / "channel.yaml").write_text(json.dumps(config))
    (directory / "pins.yaml").write_text("pin: [a]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[create_common_parser()])
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000], help="numbers of recipes")
    arguments = parser.parse_args()
    directory = arguments.work.resolve() / "maintenance"

    def report(label: str, *words: str | Path) -> None:
        print_report(
            f"{count:,} recipes: {label}", {"diecast": [measure_command([arguments.diecast, *map(str, words)])]}
        )

    for count in arguments.counts:
        create_channel(directory, count)
        key = directory / "key.pem"
        subprocess.run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-out", key], check=True)
        report("channel build", "channel", "build", directory)
        report("channel publish --sign-key", "channel", "publish", directory, "--sign-key", key)
        report("channel query", "channel", "query", directory, "--built-with", "p1", "--depends-on", "p2 <2")
        package = next(directory.glob("site/linux-64/p1-*.conda"))
        report("yank", "yank", package, "--from", directory / "site", "--reason", "a fault")
        report("channel log", "channel", "log", directory)
        (directory / "pins.yaml").write_text("pin: [b]")
        report("channel bump, of every recipe", "channel", "bump", directory)


if __name__ == "__main__":
    main()
