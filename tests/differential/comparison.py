"""Lists the differences between the results of two builds. The peer's value is `expected`, diecast's `actual`."""

import difflib
import json
import re
from dataclasses import dataclass

from builders import BuildResult
from package_properties import Properties, read_properties

# The aspects whose key is the path of a file.
FILE_ASPECTS = {"mode", "symlink", "rpath", "text", "paths.json"}
MAX_VALUE_LENGTH = 400


@dataclass(frozen=True)
class Difference:
    package: str
    aspect: str
    key: str
    # None if the property is absent.
    expected: object
    actual: object


def normalize_prefix_in_keys(properties: Properties, result: BuildResult) -> Properties:
    """Replaces the host prefix in the paths of files, as in `include/$PREFIX/a.h`."""
    pattern = re.compile(rf"(/diecast/host|{re.escape(str(result.directory))}/[\w./-]*)_env_placehold\w*")
    return {(aspect, pattern.sub("/$PREFIX", key)): value for (aspect, key), value in properties.items()}


def read_packages(result: BuildResult) -> dict[str, Properties]:
    """Maps `subdir/file name` to the properties of each package of `result`, including its test result."""
    packages = {}
    for path, has_passed in result.list_packages().items():
        properties = normalize_prefix_in_keys(read_properties(path), result)
        properties["tests", "result"] = "passed" if has_passed else "failed"
        packages[f"{properties['index.json', 'subdir']}/{path.name}"] = properties
    return packages


def find_counterpart(name: str, expected: dict[str, Properties], actual: dict[str, Properties]) -> str | None:
    """Returns the key of `actual` to compare with `expected[name]`: `name`, or the only other build of that package."""
    if name in actual:
        return name
    package_name = expected[name]["index.json", "name"]
    candidates = [key for key in actual if key not in expected and actual[key]["index.json", "name"] == package_name]
    return candidates[0] if len(candidates) == 1 else None


def compare_properties(package: str, expected: Properties, actual: Properties) -> list[Difference]:
    differences = []
    for aspect, key in sorted(expected.keys() | actual.keys()):
        # A missing file is one difference, not one for each of its aspects.
        if aspect in FILE_ASPECTS and expected.get(("file", key)) != actual.get(("file", key)):
            continue
        if expected.get((aspect, key)) != actual.get((aspect, key)):
            differences.append(Difference(package, aspect, key, expected.get((aspect, key)), actual.get((aspect, key))))
    return differences


def compare_packages(expected: dict[str, Properties], actual: dict[str, Properties]) -> list[Difference]:
    differences = []
    unmatched = dict(actual)
    for name, properties in expected.items():
        counterpart = find_counterpart(name, expected, unmatched)
        if counterpart != name:
            differences.append(Difference(name, "package", "file name", name, counterpart))
        if counterpart is not None:
            differences += compare_properties(name, properties, unmatched.pop(counterpart))
    return differences + [Difference(name, "package", "file name", None, name) for name in unmatched]


def describe_exit_status(result: BuildResult) -> str:
    if result.exit_status is None:
        return "timeout"
    return "success" if result.exit_status == 0 else "failure"


def compare_results(expected: BuildResult, actual: BuildResult) -> list[Difference]:
    differences = compare_packages(read_packages(expected), read_packages(actual))
    expected_status = describe_exit_status(expected)
    actual_status = describe_exit_status(actual)
    if expected_status != actual_status:
        differences.insert(0, Difference("", "build", "exit status", expected_status, actual_status))
    return differences


def format_value(value: object) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text if len(text) <= MAX_VALUE_LENGTH else text[:MAX_VALUE_LENGTH] + "..."


def format_difference(difference: Difference) -> str:
    expected = difference.expected
    actual = difference.actual
    if difference.aspect == "text" and isinstance(expected, str) and isinstance(actual, str):
        expected_lines = expected.splitlines(keepends=True)
        actual_lines = actual.splitlines(keepends=True)
        opcodes = difflib.SequenceMatcher(None, expected_lines, actual_lines).get_opcodes()
        changes = [opcode for opcode in opcodes if opcode[0] != "equal"]
        expected = [line for _, start, end, _, _ in changes for line in expected_lines[start:end]]
        actual = [line for _, _, _, start, end in changes for line in actual_lines[start:end]]
    subject = f"{difference.package} {difference.aspect} `{difference.key}`".lstrip()
    return f"{subject}: expected {format_value(expected)}, actual {format_value(actual)}"
