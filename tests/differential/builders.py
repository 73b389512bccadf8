"""Runs diecast or a peer on one recipe, with a timeout. Caches the peer's results in the work directory."""

import contextlib
import enum
import functools
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path


class Peer(enum.StrEnum):
    RATTLER_BUILD = "rattler-build"
    CONDA_BUILD = "conda-build"


RECIPE_FILE_NAMES = {Peer.RATTLER_BUILD: "recipe.yaml", Peer.CONDA_BUILD: "meta.yaml"}


@dataclass(frozen=True)
class Recipe:
    directory: Path
    peer: Peer

    @property
    def path(self) -> Path:
        return self.directory / RECIPE_FILE_NAMES[self.peer]


@dataclass(frozen=True)
class BuildOptions:
    diecast: str
    peer_executables: dict[Peer, str]
    channels: list[str]
    work_directory: Path
    timeout_seconds: float


@dataclass(frozen=True)
class BuildResult:
    directory: Path
    # None if the build timed out.
    exit_status: int | None

    @property
    def log(self) -> Path:
        return self.directory / "build.log"

    def read_errors(self) -> list[str]:
        """Returns each message in the log that starts with `error:`, with its indented continuation lines."""
        return re.findall(r"^error: .*(?:\n .*)*", self.log.read_text(errors="replace"), re.MULTILINE)

    def list_packages(self) -> dict[Path, bool]:
        """Maps each package to whether it passed its tests. Each builder moves the others to a `broken` directory."""
        patterns = ["output/*/", "output/broken/*/", "croot/broken/"]
        paths = [
            path
            for pattern in patterns
            for extension in ("*.conda", "*.tar.bz2")
            for path in sorted(self.directory.glob(pattern + extension))
        ]
        return {path: "broken" not in path.relative_to(self.directory).parts for path in paths}


def find_recipes(directory: Path) -> list[Recipe]:
    """Returns one recipe for each format that `directory` contains."""
    recipes = [Recipe(directory.resolve(), peer) for peer in Peer]
    return [recipe for recipe in recipes if recipe.path.is_file()]


def run_with_timeout(command: list[str], directory: Path, options: BuildOptions) -> int | None:
    """Runs `command` in `directory`, appending to its log. Returns the exit status, or None after the timeout."""
    # An empty home directory keeps the caller's `.condarc` and variant file out of the comparison.
    home_directory = options.work_directory / "home"
    home_directory.mkdir(parents=True, exist_ok=True)
    caches = {
        name: os.environ.get(name, str(options.work_directory / "caches" / name.lower()))
        for name in ("DIECAST_CACHE_DIR", "RATTLER_CACHE_DIR", "CONDA_PKGS_DIRS")
    }
    with (directory / "build.log").open("ab") as log:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env={**os.environ, **caches, "HOME": str(home_directory), "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        return process.wait(options.timeout_seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def create_empty_directory(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir(parents=True)


def get_result_directory(recipe: Recipe, options: BuildOptions) -> Path:
    # conda-build cannot build under a path with spaces, so the name keeps only alphanumeric characters.
    name = "".join(character if character.isalnum() else "_" for character in recipe.directory.name)[:40]
    return options.work_directory / "results" / f"{name}-{hashlib.sha256(bytes(recipe.path)).hexdigest()[:8]}"


def format_channel_arguments(channels: list[str]) -> list[str]:
    return [argument for channel in channels for argument in ("-c", channel)]


def build_with_diecast(recipe: Recipe, options: BuildOptions) -> BuildResult:
    directory = get_result_directory(recipe, options) / "diecast"
    create_empty_directory(directory)
    command = [options.diecast, "build", "-v", "--force", "-r", str(recipe.path), "--output-dir", "output"]
    command += ["--override-channels", *format_channel_arguments(options.channels)]
    return BuildResult(directory, run_with_timeout(command, directory, options))


def create_peer_command(recipe: Recipe, directory: Path, options: BuildOptions) -> list[str]:
    executable = options.peer_executables[recipe.peer]
    channels = format_channel_arguments(options.channels)
    output_directory = str(directory / "output")
    if recipe.peer == Peer.RATTLER_BUILD:
        return [executable, "build", "-r", str(recipe.path), "--output-dir", output_directory, *channels]
    directories = ["--output-folder", output_directory, "--croot", str(directory / "croot")]
    return [executable, str(recipe.directory), *directories, "--no-anaconda-upload", "--override-channels", *channels]


@functools.cache
def read_version(executable: str) -> str:
    return subprocess.run([executable, "--version"], check=True, capture_output=True, text=True).stdout.strip()


def compute_cache_key(recipe: Recipe, command: list[str]) -> str:
    """Hashes `command`, the peer's version, and the path, mode and contents of each file in the recipe directory."""
    inputs: list[object] = [command, read_version(command[0])]
    for path in sorted(recipe.directory.rglob("*")):
        inputs += [str(path), path.lstat().st_mode]
        if path.is_symlink():
            inputs.append(os.readlink(path))
        elif path.is_file():
            inputs.append(hashlib.sha256(path.read_bytes()).hexdigest())
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def remove_build_directories(directory: Path) -> None:
    """Removes the environments and sources that a peer leaves behind in `directory`."""
    for path in [*directory.glob("croot/*"), directory / "output/bld", directory / "output/test"]:
        if path.name != "broken":
            shutil.rmtree(path, ignore_errors=True)


def build_with_peer(recipe: Recipe, options: BuildOptions) -> BuildResult:
    """Returns the cached result, or builds `recipe`. A timeout is not cached."""
    directory = get_result_directory(recipe, options) / "peer"
    command = create_peer_command(recipe, directory, options)
    key = compute_cache_key(recipe, command)
    record_path = directory / "result.json"
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
        record = json.loads(record_path.read_text())
        if record["key"] == key:
            return BuildResult(directory, record["exit_status"])

    create_empty_directory(directory)
    exit_status = run_with_timeout(command, directory, options)
    remove_build_directories(directory)
    if exit_status is not None:
        record_path.write_text(json.dumps({"key": key, "exit_status": exit_status}))
    return BuildResult(directory, exit_status)
