#!/usr/bin/env python3
"""Times diecast and other builders alternately, as whole processes, with tests enabled.

Prints the first table of docs/performance.md, which has the install commands. A peer runs only if its option is given.
"""

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from chart import draw_chart

BENCHES_DIRECTORY = Path(__file__).resolve().parent
PY_RATTLER_BUILD_SCRIPT = """import sys, rattler_build
rattler_build.build_recipes([sys.argv[1]], output_dir=sys.argv[2], channel=["conda-forge"])"""


@dataclass(frozen=True)
class Case:
    recipe: str
    label: str = ""
    # Runs once.
    slow: bool = False
    unchanged: bool = False
    # Each run starts with empty caches.
    cold: bool = False


CASES = {
    "python": Case("python/recipe.yaml", "Pure Python package"),
    "c": Case("c/recipe.yaml", "Small C library"),
    "matrix": Case("matrix/recipe.yaml", "Matrix of 12 small variants"),
    "headers": Case("headers/recipe.yaml", "8,600 headers"),
    "tensorflow": Case("tensorflow/recipe.yaml", "TensorFlow wheel", slow=True),
    "python-meta": Case("python/meta.yaml", "Pure Python package, meta.yaml"),
    "c-meta": Case("c/meta.yaml", "Small C library, meta.yaml"),
    "unchanged": Case("gemm/recipe.yaml", "gemm's six variants, locked and unchanged", unchanged=True),
    "python-cold": Case("python/recipe.yaml", "Pure Python package, empty caches", cold=True),
    "c-cold": Case("c/recipe.yaml", "Small C library, empty caches", cold=True),
}


@dataclass(frozen=True)
class Sample:
    seconds: float
    memory: int
    size: int = 0


def read_peak_memory(pid: int) -> int:
    """Returns the peak resident set size of process `pid` in bytes, without its children."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)


def measure_command(command: list[str], variables: dict[str, str] | None = None, max_exit_code: int = 0) -> Sample:
    """Runs `command` with the additional environment `variables`. Exits if its exit code exceeds `max_exit_code`."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(variables or {})})
        memory = 0
        while process.poll() is None:
            memory = max(memory, read_peak_memory(process.pid))
            time.sleep(0.003)
        seconds = time.perf_counter() - start
        if not 0 <= process.returncode <= max_exit_code:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Sample(seconds, memory)


@functools.cache
def print_table_header() -> None:
    print("| Case | Tool | Seconds | Memory (MB) | Packages (bytes) | Times diecast's |\n|---|---|---|---|---|---|")


def print_report(case: str, samples: dict[str, list[Sample]]) -> None:
    print_table_header()
    medians = {tool: statistics.median(run.seconds for run in runs) for tool, runs in samples.items()}
    for tool, runs in samples.items():
        memory = max(run.memory for run in runs) / 1e6
        size = f"{runs[-1].size:,}" if runs[-1].size else ""
        ratio = "" if tool == "diecast" else f"{medians[tool] / medians['diecast']:.1f}"
        print(f"| {case} | {tool} | {medians[tool]:.3f} | {memory:.0f} | {size} | {ratio} |", flush=True)


def create_common_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--diecast", default=str(BENCHES_DIRECTORY.parent / "target/release/diecast"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "diecast-benches")
    return parser


def create_commands(arguments: argparse.Namespace, case: Case, recipe: Path, output: Path) -> dict[str, list[str]]:
    common_arguments = ["build", "-r", str(recipe), "--output-dir", str(output), "-c", "conda-forge"]
    commands = {"diecast": [arguments.diecast, *common_arguments, *([] if case.unchanged else ["--force"])]}
    if recipe.name == "meta.yaml":
        if arguments.conda_build:
            options = ["--output-folder", str(output), "--override-channels", "-c", "conda-forge"]
            commands["conda-build"] = [arguments.conda_build, str(recipe.parent), *options]
    elif not case.unchanged:
        if arguments.rattler_build:
            commands["rattler-build"] = [arguments.rattler_build, *common_arguments]
        if arguments.py_rattler_build:
            commands["py-rattler-build"] = [
                arguments.py_rattler_build,
                "-c",
                PY_RATTLER_BUILD_SCRIPT,
                str(recipe),
                str(output),
            ]
    return commands


def prepare_case(name: str, case: Case, work: Path, diecast: str) -> Path:
    """Copies `case` into `work` with one recipe file, downloads its inputs, and returns the recipe's path."""
    source = (
        BENCHES_DIRECTORY.parent / "recipes/gemm"
        if case.unchanged
        else BENCHES_DIRECTORY / "cases" / Path(case.recipe).parent
    )
    recipe = work / name / Path(case.recipe).name
    shutil.rmtree(recipe.parent, ignore_errors=True)
    shutil.copytree(source, recipe.parent, ignore=shutil.ignore_patterns("recipe.yaml", "meta.yaml"))
    shutil.copy(source / recipe.name, recipe)
    if name == "matrix":
        shutil.copytree(BENCHES_DIRECTORY / "cases/c/src", work / "c/src", dirs_exist_ok=True)
    if name in ("tensorflow", "headers") and not list(work.glob("wheel/*.whl")):
        options = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.12", "-d", str(work / "wheel")]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", *options, "tensorflow-cpu==2.19.1"], check=True)
    if name == "headers":
        with zipfile.ZipFile(next(work.glob("wheel/*.whl"))) as wheel:
            wheel.extractall(work / "unpacked", [n for n in wheel.namelist() if n.startswith("tensorflow/include/")])
    if case.unchanged:
        subprocess.run([diecast, "lock", "-q", "-r", str(recipe)], check=True)
    return recipe


def measure_case(name: str, arguments: argparse.Namespace) -> dict[str, Sample]:
    """Returns the run with the median time of each builder."""
    case = CASES[name]
    work = arguments.work.resolve()
    caches = work / ("cold-caches" if case.cold else "caches")
    names = ("DIECAST_CACHE_DIR", "RATTLER_CACHE_DIR", "CONDA_PKGS_DIRS")
    variables = {name: str(caches / name.lower()) for name in names}
    output = work / "output"
    builders = create_commands(arguments, case, prepare_case(name, case, work, arguments.diecast), output)
    samples: dict[str, list[Sample]] = {builder: [] for builder in builders}
    # Run 0 only fills the caches. The `python` case has already cached every package that the slow case needs.
    skip_warmup = case.cold or (case.slow and "python" in arguments.cases)
    for run_index in range(1 if skip_warmup else 0, (1 if case.slow else arguments.runs) + 1):
        for builder, command in builders.items():
            if case.cold:
                shutil.rmtree(caches, ignore_errors=True)
            if not (case.unchanged and run_index > 0):
                shutil.rmtree(output, ignore_errors=True)
            sample = measure_command(command, variables)
            size = sum(path.stat().st_size for path in output.glob("*/*.conda"))
            if run_index > 0:
                samples[builder].append(replace(sample, size=size))
    return {builder: sorted(runs, key=lambda run: run.seconds)[len(runs) // 2] for builder, runs in samples.items()}


def format_sample(sample: Sample) -> str:
    size = f"{sample.size / 1e6:.1f} MB" if sample.size >= 1e6 else f"{sample.size / 1e3:.1f} kB"
    return f"{sample.seconds:.3g} s | {sample.memory / 1e6:.0f} MB | {size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[create_common_parser()])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--rattler-build", metavar="PROGRAM")
    parser.add_argument("--py-rattler-build", metavar="PYTHON", help="a Python that has py-rattler-build")
    parser.add_argument("--conda-build", metavar="PROGRAM")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the results as SVG")
    arguments = parser.parse_args()

    print("| Work | Times faster | diecast | Memory | Size | Faster peer | Its time | Memory | Size |")
    print("|---" * 9 + "|")
    chart_rows = []
    for name in arguments.cases:
        label = CASES[name].label
        samples = measure_case(name, arguments)
        own = samples.pop("diecast")
        if not samples:
            print(f"| {label} | | {format_sample(own)} | | | | |", flush=True)
            continue
        peer, sample = min(samples.items(), key=lambda item: item[1].seconds)
        ratio = sample.seconds / own.seconds
        print(f"| {label} | {ratio:.1f} | {format_sample(own)} | {peer} | {format_sample(sample)} |", flush=True)
        chart_rows.append((label, own.seconds, peer, sample.seconds))
    if arguments.chart:
        arguments.chart.write_text(draw_chart(chart_rows))


if __name__ == "__main__":
    main()
