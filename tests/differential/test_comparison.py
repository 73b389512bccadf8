"""Tests the differential test tool itself, with synthetic packages and mock builders."""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

from builders import BuildResult, Peer, Recipe
from comparison import Difference, normalize_prefix_in_keys
from intended_differences import (
    CONDITIONAL_RULES,
    RULES,
    ConditionalRule,
    Context,
    Rule,
    find_conditional_rule,
    find_rule,
)

TOOL_DIRECTORY = Path(__file__).resolve().parent
PACKAGE_NAME = "demo-1-0.tar.bz2"
# Records each call, and runs `SCRIPT` in the build's directory.
MOCK_BUILDER = """#!/bin/sh
[ "$1" = --version ] && exit
echo >>"$0.calls"
mkdir -p output/linux-64 output/broken
SCRIPT
"""


def write_package(path: Path, mode: int = 0o755, target: str = "tool", **overrides: object) -> None:
    """Writes a package with a script and a symlink. `overrides` replace the JSON files of those names in `info/`."""
    documents: dict[str, object] = {"index": {"name": "demo", "subdir": "linux-64"}, "paths": {"paths": []}}
    files = {f"info/{name}.json": json.dumps(value).encode() for name, value in (documents | overrides).items()}
    with tarfile.open(path, "w:bz2") as archive:
        for name, contents in {**files, "bin/tool": b"echo\n"}.items():
            header = tarfile.TarInfo(name)
            header.size = len(contents)
            header.mode = mode
            archive.addfile(header, io.BytesIO(contents))
        header = tarfile.TarInfo("bin/alias")
        header.type = tarfile.SYMTYPE
        header.linkname = target
        archive.addfile(header)


class CompareBuildsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.directory / "recipe").mkdir()
        (self.directory / "recipe/recipe.yaml").write_text("package: {name: demo}")
        for name in ("peer", "diecast"):
            write_package(self.directory / f"{name}.package")
            self.write_builder(name, f'cp "$0.package" output/linux-64/{PACKAGE_NAME}')

    def write_builder(self, name: str, script: str) -> None:
        (self.directory / name).write_text(MOCK_BUILDER.replace("SCRIPT", script))
        (self.directory / name).chmod(0o755)

    def count_calls(self, name: str) -> int:
        return (self.directory / f"{name}.calls").read_text().count("\n")

    def assert_report(self, expected_status: int, *expected_strings: str, timeout: str = "600") -> None:
        command = [sys.executable, str(TOOL_DIRECTORY / "compare_builds.py"), "recipe", "--work", "work"]
        command += ["--diecast", "./diecast", "--rattler-build", "./peer", "--timeout", timeout]
        process = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        self.assertEqual(process.returncode, expected_status, process.stdout + process.stderr)
        for expected in expected_strings:
            self.assertIn(expected, process.stdout)

    def test_peer_runs_again_only_after_the_recipe_changes(self) -> None:
        for _ in range(2):
            self.assert_report(0, "equal: 1, intended difference: 0, different: 0, peer fails: 0")
        self.assertEqual((self.count_calls("peer"), self.count_calls("diecast")), (1, 2))
        (self.directory / "recipe/build.sh").write_text("true")
        self.assert_report(0)
        self.assertEqual(self.count_calls("peer"), 2)

    def test_each_aspect_is_reported(self) -> None:
        write_package(
            self.directory / "diecast.package",
            mode=0o644,
            target="other",
            index={"name": "demo", "subdir": "linux-64", "depends": ["zlib"]},
            paths={"paths": [{"_path": "bin/tool", "sha256": "00"}]},
            about={"license": "MIT"},
            run_exports={"weak": ["demo"]},
        )
        self.assert_report(
            1,
            'mode `bin/tool`: expected "755", actual "644"',
            'symlink `bin/alias`: expected "tool", actual "other"',
            'index.json `depends`: expected nothing, actual ["zlib"]',
            'paths.json `bin/tool`: expected nothing, actual {"sha256": "00"}',
            'about.json `license`: expected nothing, actual "MIT"',
            'run_exports.json `weak`: expected nothing, actual ["demo"]',
            'file `info/about.json`: expected nothing, actual "regular"',
            "different: 1",
        )

    def test_test_results_are_compared(self) -> None:
        self.write_builder("peer", f'cp "$0.package" output/broken/{PACKAGE_NAME}; exit 1')
        self.assert_report(1, 'tests `result`: expected "failed", actual "passed"', "different: 1")

    def test_missing_package_is_a_difference(self) -> None:
        self.write_builder("diecast", "true")
        self.assert_report(1, f'expected "linux-64/{PACKAGE_NAME}", actual nothing')

    def test_intended_failure_does_not_hide_a_missing_package(self) -> None:
        self.write_builder("diecast", "echo 'error: nothing to build: recipe skips every variant'; exit 1")
        self.assert_report(1, f'expected "linux-64/{PACKAGE_NAME}", actual nothing')
        (self.directory / "recipe/recipe.yaml").write_text("build: {skip: true}")
        self.write_builder("peer", "true")
        self.assert_report(0, "Nothing to build", "intended difference: 1")

    def test_prefix_in_a_path_is_normalized(self) -> None:
        result = BuildResult(Path("/work/peer"), 0)
        for prefix in ("/work/peer/croot/demo_1/_h_env_placehold_pl", "/diecast/host_env_placehold_p"):
            properties = normalize_prefix_in_keys({("file", f"include{prefix}/a.h"): "regular"}, result)
            self.assertEqual(properties, {("file", "include/$PREFIX/a.h"): "regular"})

    def test_peer_failure_is_counted_separately(self) -> None:
        self.write_builder("peer", "exit 1")
        self.assert_report(1, "different: 0, peer fails: 1")

    def test_timeout_stops_a_build(self) -> None:
        self.assert_report(0)
        self.write_builder("diecast", "sleep infinity")
        self.assert_report(1, 'expected "success", actual "timeout"', timeout="0.1")


class IntendedDifferencesTest(unittest.TestCase):
    def test_documentation_lists_exactly_the_rules(self) -> None:
        page = (TOOL_DIRECTORY.parents[1] / "docs/differences.md").read_text()
        section = page.split("\n### Intended differences\n")[1].split("\n#")[0]
        actual_rows = [line for line in section.splitlines() if line.startswith("| ")][1:]
        rules: list[Rule | ConditionalRule] = [*RULES, *CONDITIONAL_RULES]
        expected_rows = [f"| {rule.subject} | {rule.peer or 'both'} | {rule.description} |" for rule in rules]
        self.assertEqual(actual_rows, expected_rows)

    def test_rules_do_not_match_harmful_differences(self) -> None:
        symlink = {"path_type": "softlink", "size_in_bytes": 1}
        regular_file = {"path_type": "hardlink", "size_in_bytes": 1}
        script = "#!python\n\n# -*-\nif True:\n    sys.argv[0] = re.sub()\n    sys.exit(main())\n"
        script_with_tabs = "#!python\n# -*-\nif True:\n\tsys.argv[0] = re.sub()\n\tsys.exit(main())\n"
        cases: list[tuple[str, str, object, object, bool]] = [
            ("mode", "a", "775", "755", True),
            ("mode", "a", "775", "644", False),
            ("mode", "a", "4755", "755", False),
            ("about.json", "extra", {"final": True, "a": 1}, {"a": 1}, True),
            ("about.json", "extra", {"final": True, "a": 1}, {}, False),
            ("about.json", "tags", [], None, True),
            ("about.json", "tags", ["a"], None, False),
            ("paths.json", "a", symlink, {**symlink, "size_in_bytes": 2}, True),
            ("paths.json", "a", regular_file, {**regular_file, "size_in_bytes": 2}, False),
            ("text", "a", "x=/a/h_env_placehold_p/lib", "x=/b/host_env_placehold/lib", True),
            ("text", "a", "x=$PREFIX/lib", "x=/b/host_env_placehold/lib", False),
            ("tests", "has info/test/run_test.*", True, False, False),
            ("file", "info/tests/tests.yaml", None, "regular", True),
            ("file", "info/tests/tests.yaml", "regular", None, False),
            ("index.json", "depends", ["a 1.0", "b  2.*"], ["a ==1.0", "b 2.*"], True),
            ("index.json", "depends", ["a 1.0.*"], ["a ==1.0"], False),
            ("index.json", "depends", ["a =1.0"], ["a ==1.0"], False),
            ("index.json", "depends", ["a 1.0"], ["a ==1.0", "b"], False),
            ("about.json", "extra", {"parent_recipe": {}, "a": 1}, {"a": 1, "b": 2}, True),
            ("about.json", "extra", {"parent_recipe": {}, "a": 1}, {"a": 2, "b": 2}, False),
            ("about.json", "extra", {"a": 1}, {"a": 1, "b": 2}, False),
            ("text", "bin/tool", script, script_with_tabs, True),
            ("text", "bin/tool", script, script_with_tabs.replace("main", "other"), False),
            ("index.json", "arch", "x86_64", "aarch64", True),
            ("index.json", "arch", "aarch64", "x86_64", False),
        ]
        for aspect, key, expected, actual, is_intended in cases:
            difference = Difference(f"linux-aarch64/{PACKAGE_NAME}", aspect, key, expected, actual)
            with self.subTest(difference):
                self.assertEqual(any(find_rule(peer, difference) for peer in Peer), is_intended)

    def test_failure_rules_match_only_their_cause(self) -> None:
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in ("demo", "adjacent"):
            (directory / name).mkdir()
            (directory / name / "meta.yaml").touch()
        recipe = Recipe(directory / "demo", Peer.CONDA_BUILD)
        missing_package = Difference(f"linux-64/{PACKAGE_NAME}", "package", "file name", PACKAGE_NAME, None)
        missing_file = Difference(PACKAGE_NAME, "file", "bin/tool", "regular", None)
        failed_test = Difference(PACKAGE_NAME, "tests", "result", "passed", "failed")
        added_test = Difference(PACKAGE_NAME, "file", "info/test/data", None, "regular")
        missing_macos_package = Difference(f"osx-64/{PACKAGE_NAME}", "package", "file name", PACKAGE_NAME, None)
        platform_error = "error: diecast cannot build for or on `osx-64`"
        python_error = "line 1: python: command not found"
        cases: list[tuple[str, list[str], Difference, bool]] = [
            ("", [python_error], missing_package, True),
            ("", [python_error], missing_file, False),
            ("", [python_error, "another error"], missing_package, False),
            ("", [], missing_package, False),
            ("", [platform_error], missing_macos_package, True),
            ("", [platform_error], missing_package, False),
            ("host:\n  - python", [python_error], missing_package, False),
            ("host: [python]", [python_error], missing_package, False),
            ("commands:\n  - conda list", ["line 1: conda: command not found"], failed_test, True),
            ("commands:\n  - type conda", ["line 1: type: conda: not found"], failed_test, True),
            ("requires:\n  - conda >=26", ["line 1: conda: command not found"], failed_test, False),
            ("$CONDA_EXE run tool", ["line 1: run: command not found"], failed_test, True),
            ("$CONDA_EXE run tool", ["line 1: tool: command not found"], failed_test, False),
            ("", ["assert '_plac' in prefix"], failed_test, True),
            ("", ["assert prefix in data"], failed_test, False),
            ("package:\n  name: a\noutputs:\n  - name: a\n    test: {}", [], added_test, True),
            ("package:\n  name: a\noutputs:\n  - name: a\n  - name: b\n    test: {}", [], added_test, False),
            ("", ["No candidates were found for adjacent *."], missing_package, True),
            ("", ["No candidates were found for demo *."], missing_package, False),
            ("", ["No candidates were found for zlib *."], missing_package, False),
        ]
        for recipe_text, errors, difference, is_intended in cases:
            recipe.path.write_text(recipe_text)
            with self.subTest(recipe_text=recipe_text, errors=errors, difference=difference):
                rule = find_conditional_rule(Context(recipe, errors, ""), difference)
                self.assertEqual(rule is not None, is_intended)

    def test_added_bytecode_is_intended_only_after_a_compilation_error(self) -> None:
        recipe = Recipe(Path(self.enterContext(tempfile.TemporaryDirectory())), Peer.CONDA_BUILD)
        difference = Difference(PACKAGE_NAME, "file", "lib/__pycache__/a.cpython-312.pyc", None, "regular")
        error_log = 'compiling .pyc files...\n  File "lib/b.py", line 1\n'
        cases = [
            ("", error_log, True),
            ("", "compiling .pyc files...\n", False),
            ("skip_compile_pyc:", error_log, False),
        ]
        for recipe_text, peer_log, is_intended in cases:
            recipe.path.write_text(recipe_text)
            with self.subTest(recipe_text=recipe_text, peer_log=peer_log):
                rule = find_conditional_rule(Context(recipe, [], peer_log), difference)
                self.assertEqual(rule is not None, is_intended)
