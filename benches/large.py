#!/usr/bin/env python3
"""Times each command on inputs of ten times the usual size, and on a tenth of that. Prints a Markdown table."""

import argparse
import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from run import create_common_parser, measure_command, print_report

Recipe = dict[str, object]


def create_recipe(script: str, **overrides: object) -> Recipe:
    return {
        "package": {"name": "large", "version": "1"},
        "build": {"script": script},
        "tests": [{"script": "true"}],
        **overrides,
    }


def create_many_files_recipe(count: int, _: Path, __: str) -> Recipe:
    return create_recipe(
        f"cd $PREFIX; for n in $(seq {count // 200}); do mkdir $n; seq $n $((n + 1999)) | split -l 10 - $n/; done"
    )


def create_large_file_recipe(megabytes: int, _: Path, __: str) -> Recipe:
    return create_recipe(f"head -c {megabytes}000000 < <(seq 9999999999) > $PREFIX/large")


def create_variants_recipe(count: int, directory: Path, _: str) -> Recipe:
    (directory / "variants.yaml").write_text(f"n: {list(range(count))}")
    return create_recipe("echo ${{ n }} > $PREFIX/n")


def create_outputs_recipe(count: int, _: Path, __: str) -> Recipe:
    """Returns a recipe in which each output has the previous output as a host dependency."""

    def create_output(n: int) -> Recipe:
        dependencies = [f"${{{{ pin_subpackage('part{n - 1}') }}}}"] if n else []
        return create_recipe(f"echo > $PREFIX/{n}", package={"name": f"part{n}"}, requirements={"host": dependencies})

    return {"recipe": {"name": "large", "version": "1"}, "outputs": [create_output(n) for n in range(count)]}


def create_environment_recipe(count: int, directory: Path, diecast: str) -> Recipe:
    script = "mkdir $PREFIX/$PKG_NAME; seq 500 | split -l 10 - $PREFIX/$PKG_NAME/; echo $PREFIX > $PREFIX/$PKG_NAME/at"
    source = directory.with_name("dependencies")
    source.mkdir()
    (source / "recipe.yaml").write_text(
        json.dumps(create_recipe(script, package={"name": "p${{ n }}", "version": "1"}))
    )
    (source / "variants.yaml").write_text(f"n: {list(range(count))}")
    subprocess.run(
        [diecast, "build", "-q", source, "--no-test", "--output-dir", directory.with_name("channel")], check=True
    )
    names = [f"p{n}" for n in range(count)]
    return create_recipe("echo > $PREFIX/large", requirements={"host": names, "run": names})


def create_large_log_recipe(megabytes: int, _: Path, __: str) -> Recipe:
    return create_recipe(
        f"echo > $PREFIX/large; head -c {megabytes}000000 < <(yes 'cc -O2 -c source/file.c -o build/file.o')"
    )


CASES: dict[str, tuple[Callable[[int, Path, str], Recipe], int]] = {
    "files": (create_many_files_recipe, 200_000),
    "MB-in-one-file": (create_large_file_recipe, 5000),
    "variants": (create_variants_recipe, 1000),
    "outputs": (create_outputs_recipe, 100),
    "packages-in-host": (create_environment_recipe, 500),
    "MB-printed": (create_large_log_recipe, 1000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[create_common_parser()])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--commands", default="build", help="some of: render,lock,build,test,verify,inspect,diff")
    arguments = parser.parse_args()
    work = arguments.work.resolve() / "large"
    diecast = arguments.diecast
    variables = {"DIECAST_CACHE_DIR": str(work / "cache")}
    for name in arguments.cases:
        create_case_recipe, full_size = CASES[name]
        for size in (full_size // 10, full_size):
            shutil.rmtree(work, ignore_errors=True)
            (work / "recipe").mkdir(parents=True)
            (work / "channel").mkdir()
            (work / "recipe/recipe.yaml").write_text(json.dumps(create_case_recipe(size, work / "recipe", diecast)))
            subprocess.run([diecast, "index", "-q", work / "channel"], check=True)
            channel = ["--override-channels", "-c", str(work / "channel")]
            recipe = [str(work / "recipe"), "--output-dir", str(work / "output"), *channel]
            for command in arguments.commands.split(","):
                packages = [str(path) for path in sorted(work.glob("output/*/*.conda"))[-1:]]
                if command == "diff":
                    other = [recipe[0], "--output-dir", str(work / "other"), *channel, "--extra-meta", "a=b"]
                    measure_command([diecast, "build", "--no-test", *other], variables)
                    packages.append(str(next(work.glob(f"other/*/{Path(packages[0]).name}"))))
                arguments_by_command = {
                    "inspect": packages,
                    "diff": packages,
                    "test": packages + channel,
                    "verify": packages + channel,
                }
                command_line = [diecast, command, *arguments_by_command.get(command, recipe)]
                sample = measure_command(command_line, variables, max_exit_code=int(command == "diff"))
                print_report(f"{command}, {size:,} {name.replace('-', ' ')}", {"diecast": [sample]})
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
