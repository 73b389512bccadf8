"""Reads a conda package into a flat map of properties that do not depend on the directory it was built in."""

import hashlib
import io
import json
import posixpath
import re
import subprocess
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Maps (aspect, key) to a JSON value: ("mode", "bin/tool") to "755", or ("index.json", "depends") to a list.
Properties = dict[tuple[str, str], object]

JSON_FILE_NAMES = ("index.json", "about.json", "run_exports.json", "link.json", "hash_input.json")
EMPTY_TEST_LIST = "empty test list"
# Lists whose order has no meaning.
UNORDERED_KEYS = {"depends", "constrains", "weak", "strong", "noarch", "weak_constrains", "strong_constrains"}


@dataclass(frozen=True)
class Member:
    header: tarfile.TarInfo
    contents: bytes


def read_tar_members(data: bytes) -> dict[str, Member]:
    members = {}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for header in archive:
            file = archive.extractfile(header) if header.isfile() or header.islnk() else None
            members[header.name] = Member(header, file.read() if file else b"")
    return members


def read_members(package: Path) -> dict[str, Member]:
    if package.suffix != ".conda":
        return read_tar_members(package.read_bytes())
    members = {}
    with zipfile.ZipFile(package) as archive:
        for name in archive.namelist():
            if name.endswith(".tar.zst"):
                command = ["zstd", "--decompress", "--stdout"]
                process = subprocess.run(command, input=archive.read(name), stdout=subprocess.PIPE, check=True)
                members.update(read_tar_members(process.stdout))
    return members


def read_rpaths(contents: bytes) -> list[str]:
    """Returns the `DT_RPATH` and `DT_RUNPATH` entries of the ELF file `contents`, as `RPATH=value`."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(contents)
        file.flush()
        process = subprocess.run(["readelf", "--dynamic", file.name], capture_output=True, text=True, errors="replace")
    entries = re.findall(r"\((RPATH|RUNPATH)\)[^[]*\[(.*)\]", process.stdout)
    # `$ORIGIN`, `$ORIGIN/` and `$ORIGIN/.` are the same directory.
    return [tag + "=" + re.sub(r"/\.?(?=:|$)", "", value) for tag, value in entries]


def describe_member(path: str, member: Member, placeholder: str | None) -> Properties:
    if member.header.issym():
        return {("file", path): "symlink", ("symlink", path): member.header.linkname}
    if member.header.isdir():
        return {("file", path): "directory"}
    if path == "info/tests/tests.yaml" and member.contents.strip() == b"[]":
        return {("file", path): EMPTY_TEST_LIST}
    properties: Properties = {("file", path): "regular"}
    # Metadata is compared by meaning, not by formatting, and is never installed.
    if path.startswith("info/"):
        return properties
    properties["mode", path] = f"{member.header.mode & 0o7777:o}"
    if member.contents.startswith(b"\x7fELF"):
        properties["rpath", path] = read_rpaths(member.contents)
    elif b"\0" not in member.contents:
        text = member.contents.decode(errors="backslashreplace")
        properties["text", path] = text.replace(placeholder, "$PREFIX") if placeholder else text
    return properties


def describe_path_entry(entry: dict[str, Any], member: Member | None) -> dict[str, object]:
    """Returns `entry` of `paths.json`. A digest or size that is correct for `member` becomes `correct`."""
    description = {key: value for key, value in entry.items() if key != "_path"}
    if "prefix_placeholder" in entry:
        description["prefix_placeholder"] = "$PREFIX"
    if member is not None:
        correct_values = {"sha256": hashlib.sha256(member.contents).hexdigest(), "size_in_bytes": len(member.contents)}
        for key, value in correct_values.items():
            if entry.get(key) == value:
                description[key] = "correct"
    return description


def resolve_member(path: str, members: dict[str, Member]) -> Member | None:
    """Returns the member at `path`, or the target of the symlink there, which is what `paths.json` describes."""
    for _ in range(40):
        member = members.get(path)
        if member is None or not member.header.issym():
            return member
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.header.linkname))
    return None


def read_properties(package: Path) -> Properties:
    members = read_members(package)
    entries = {entry["_path"]: entry for entry in json.loads(members["info/paths.json"].contents)["paths"]}
    properties: Properties = {}
    properties["tests", "has info/test/run_test.*"] = any(
        path.startswith("info/test/run_test.") and not path.endswith(".bat") for path in members
    )
    for path, member in members.items():
        properties.update(describe_member(path, member, entries.get(path, {}).get("prefix_placeholder")))
    for path, entry in entries.items():
        properties["paths.json", path] = describe_path_entry(entry, resolve_member(path, members))
    for name in JSON_FILE_NAMES:
        if json_member := members.get(f"info/{name}"):
            for key, value in json.loads(json_member.contents).items():
                is_unordered = key in UNORDERED_KEYS and isinstance(value, list)
                properties[name, key] = sorted(value) if is_unordered else value
    return properties
