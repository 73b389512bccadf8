#!/usr/bin/env python3
"""Times the bundling of OpenBLAS into a wheel, beside `auditwheel repair`. Prints a Markdown table.

diecast's time is that of a whole build whose script is cached, so it includes solving and writing the conda package.
"""

import argparse
import shutil
from dataclasses import replace

from run import BENCHES_DIRECTORY, Sample, create_common_parser, measure_command, print_report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[create_common_parser()])
    parser.add_argument("--auditwheel", default="auditwheel", metavar="PROGRAM")
    arguments = parser.parse_args()
    work = arguments.work.resolve() / "bundle"
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(BENCHES_DIRECTORY / "cases/bundle", work / "recipe")
    shutil.copy(BENCHES_DIRECTORY / "cases/c/conda_build_config.yaml", work / "recipe")
    recipe = work / "recipe/recipe.yaml"
    text = recipe.read_text()
    cache = arguments.work.resolve() / "caches/diecast_cache_dir"
    variables = {"DIECAST_CACHE_DIR": str(cache)}
    build = [arguments.diecast, "build", "-r", str(recipe), "-c", "conda-forge", "--output-dir"]

    recipe.write_text(text.replace("portable: true", "portable: false"))
    measure_command([*build, str(work / "plain")], variables)
    recipe.write_text(text)
    library = next(cache.glob("environments-v1/*/layer/host_env*/lib/libopenblas.so.0"))
    repair = [arguments.auditwheel, "repair", "-w", str(work / "repaired"), str(next(work.glob("plain/**/*.whl")))]

    samples: dict[str, list[Sample]] = {"diecast": [], "auditwheel": []}
    for index in range(arguments.runs):
        shutil.rmtree(cache / "builds-v1", ignore_errors=True)
        for tool, command, directory in (
            ("diecast", [*build, str(work / f"output-{index}")], f"output-{index}"),
            ("auditwheel", repair, "repaired"),
        ):
            search_path = {"LD_LIBRARY_PATH": str(library.parent)} if tool == "auditwheel" else {}
            sample = measure_command(command, variables | search_path)
            samples[tool].append(replace(sample, size=next(work.glob(f"{directory}/**/*.whl")).stat().st_size))
    print_report("bundle", samples)


if __name__ == "__main__":
    main()
