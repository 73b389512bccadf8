"""The table of deliberate, harmless differences. `docs/differences.md` has the same rows, and a test compares them."""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from builders import Peer, Recipe
from comparison import Difference
from package_properties import EMPTY_TEST_LIST

Predicate = Callable[[Difference], bool]

BUILDER_FILE_NAMES = {
    ".source_info.json",
    "build_env.sh",
    "build_env_setup.sh",
    "conda_build.log",
    "conda_build.sh",
    "metadata_conda_debug.yaml",
}
INTERNAL_EXTRA_KEYS = ("copy_test_source_files", "final", "parent_recipe")


@dataclass(frozen=True)
class Rule:
    subject: str
    # None if the rule applies to both peers.
    peer: Peer | None
    description: str
    matches: Predicate
    # Nearly every package has this difference, so a recipe with no other one counts as equal.
    is_universal: bool = False


@dataclass(frozen=True)
class Context:
    recipe: Recipe
    # diecast's error messages.
    errors: list[str]
    peer_log: str


@dataclass(frozen=True)
class ConditionalRule:
    """A difference that is intended only if the recipe and the logs show its cause."""

    subject: str
    peer: Peer | None
    description: str
    has_cause: Callable[[Context], bool]
    matches: Predicate


def has_key(difference: Difference, aspect: str, *patterns: str) -> bool:
    return difference.aspect == aspect and any(fnmatch.fnmatchcase(difference.key, pattern) for pattern in patterns)


def match_keys(aspect: str, *patterns: str) -> Predicate:
    return lambda difference: has_key(difference, aspect, *patterns)


def match_added(aspect: str, *patterns: str) -> Predicate:
    return lambda difference: has_key(difference, aspect, *patterns) and difference.expected is None


def match_omitted(aspect: str, *patterns: str) -> Predicate:
    return lambda difference: has_key(difference, aspect, *patterns) and difference.actual is None


def are_equal_except_keys(difference: Difference, *keys: str) -> bool:
    expected = difference.expected
    actual = difference.actual
    if not isinstance(expected, dict) or not isinstance(actual, dict):
        return False
    return all(expected.get(key) == actual.get(key) for key in (expected.keys() | actual.keys()) - set(keys))


def is_empty_about_value(difference: Difference) -> bool:
    return difference.aspect == "about.json" and not difference.expected and not difference.actual


def is_internal_extra_key(difference: Difference) -> bool:
    return has_key(difference, "about.json", "extra") and are_equal_except_keys(difference, *INTERNAL_EXTRA_KEYS)


def is_recipe_layout(difference: Difference) -> bool:
    if difference.actual is None:
        return has_key(difference, "file", "info/recipe/parent/*")
    return has_key(difference, "file", "info/recipe/*") and difference.expected is None


def is_builder_script(difference: Difference) -> bool:
    is_omitted = difference.aspect == "file" and difference.actual is None
    return is_omitted and posixpath.basename(difference.key) in BUILDER_FILE_NAMES


def is_test_layout(difference: Difference) -> bool:
    # That `info/test/` has a script at all is a separate property, which no rule matches.
    scripts = ("info/test/run_test.*", "info/test/test_time_dependencies.json")
    return has_key(difference, "file", *scripts) or match_added("file", "info/tests/*")(difference)


def is_installer_metadata(difference: Difference) -> bool:
    if has_key(difference, "text", "*.dist-info/INSTALLER"):
        return str(difference.expected).strip() == str(difference.actual).strip()
    is_direct_url = match_omitted("file", "*.dist-info/direct_url.json")(difference)
    return is_direct_url or has_key(difference, "text", "*.dist-info/RECORD")


def is_normalized_mode(difference: Difference) -> bool:
    if difference.aspect != "mode":
        return False
    mode = int(str(difference.expected), 8)
    # A lost setuid, setgid or sticky bit is not harmless.
    return mode <= 0o777 and difference.actual == ("755" if mode & 0o111 else "644")


def is_symlink_size(difference: Difference) -> bool:
    is_symlink = isinstance(difference.actual, dict) and difference.actual.get("path_type") == "softlink"
    return difference.aspect == "paths.json" and is_symlink and are_equal_except_keys(difference, "size_in_bytes")


def is_unreplaced_prefix(difference: Difference) -> bool:
    pattern = re.compile(r"/[\w./-]*_env_placehold\w*")
    expected = pattern.sub("$UNREPLACED", str(difference.expected))
    return difference.aspect == "text" and expected == pattern.sub("$UNREPLACED", str(difference.actual))


def normalize_spec(spec: str) -> str:
    """Collapses whitespace in `spec`, and removes `==` before a version without wildcards or other operators."""
    return re.sub(r"^(\S+) ==(?=[\w.+]+(?: |$))", r"\1 ", " ".join(spec.split()))


def is_spec_spelling(difference: Difference) -> bool:
    expected = difference.expected
    actual = difference.actual
    is_spec_list = has_key(difference, "index.json", "depends", "constrains")
    if not is_spec_list or not isinstance(expected, list) or not isinstance(actual, list):
        return False
    return sorted(map(normalize_spec, expected)) == sorted(map(normalize_spec, actual))


def is_entry_point_whitespace(difference: Difference) -> bool:
    expected = str(difference.expected)
    if not has_key(difference, "text", "bin/*") or "\n    sys.argv[0] = re.sub(" not in expected:
        return False
    return expected.replace("\n\n# -*-", "\n# -*-", 1).replace("\n    sys.", "\n\tsys.") == difference.actual


def is_output_extra(difference: Difference) -> bool:
    expected = difference.expected
    actual = difference.actual
    if not has_key(difference, "about.json", "extra") or not isinstance(expected, dict) or not isinstance(actual, dict):
        return False
    added_keys = actual.keys() - expected.keys()
    return "parent_recipe" in expected and are_equal_except_keys(difference, *INTERNAL_EXTRA_KEYS, *added_keys)


def is_target_architecture(difference: Difference) -> bool:
    return has_key(difference, "index.json", "arch") and difference.package.startswith(f"linux-{difference.actual}/")


def is_failed_build(difference: Difference) -> bool:
    return difference.aspect == "build" and (difference.expected, difference.actual) == ("success", "failure")


def is_failed_build_or_missing_package(difference: Difference) -> bool:
    return is_failed_build(difference) or match_omitted("package", "file name")(difference)


def is_failed_build_or_missing_foreign_package(difference: Difference) -> bool:
    return is_failed_build_or_missing_package(difference) and not difference.package.startswith(("linux-", "noarch/"))


def is_failed_build_or_test(difference: Difference) -> bool:
    return is_failed_build(difference) or (has_key(difference, "tests", "result") and difference.actual == "failed")


def match_every_error(matches_error: Callable[[Recipe, str], bool]) -> Callable[[Context], bool]:
    """Returns a predicate for a build that has errors, and only ones that `matches_error` accepts."""
    return lambda context: bool(context.errors) and all(matches_error(context.recipe, e) for e in context.errors)


def has_peer_compilation_error(context: Context) -> bool:
    has_error = re.search(r'^compiling \.pyc files\.\.\.\n(  File "|Sorry: )', context.peer_log, re.MULTILINE)
    return has_error is not None and "skip_compile_pyc" not in context.recipe.path.read_text()


def is_undeclared_command_error(command: str, recipe: Recipe, error: str) -> bool:
    is_required = re.search(
        rf"(-\s+|[\[,]\s*)[\"']?{command}(\s*([],#\"']|$)|\s+[\d<>=!~{{])", recipe.path.read_text(), re.MULTILINE
    )
    # The second message is that of bash's `type`.
    is_missing = f": {command}: command not found" in error or f": type: {command}: not found" in error
    return is_missing and not is_required


def is_conda_executable_error(recipe: Recipe, error: str) -> bool:
    if is_undeclared_command_error("conda", recipe, error):
        return True
    # With `CONDA_EXE` unset, the shell runs the subcommand that follows it.
    subcommands = re.findall(r"\$\{?CONDA_EXE\}? +([\w.]+)", recipe.path.read_text())
    return any(f": {subcommand}: command not found" in error for subcommand in subcommands)


def is_adjacent_recipe_error(recipe: Recipe, error: str) -> bool:
    match = re.search(r"No candidates were found for ([\w.-]+)", error)
    if match is None or match[1] == recipe.directory.name:
        return False
    return (recipe.directory.parent / match[1] / "meta.yaml").is_file()


def has_test_in_main_output(context: Context) -> bool:
    text = context.recipe.path.read_text()
    name = re.search(r"^package:\s+name: *(.+)$", text, re.MULTILINE)
    pattern = rf"^( *)- name: *{re.escape(name[1])}\n(\1  .*\n)*?\1  test:" if name else None
    return pattern is not None and re.search(pattern, text, re.MULTILINE) is not None


def is_added_test(difference: Difference) -> bool:
    has_added_script = has_key(difference, "tests", "has info/test/run_test.*") and difference.actual is True
    return has_added_script or match_added("file", "info/test/*")(difference)


def is_prefix_padding_error(_: Recipe, error: str) -> bool:
    return re.search(r"assert .?_plac", error) is not None


def is_abi3_rpath(difference: Difference) -> bool:
    """Whether the RPATHs lead to `lib` from `site-packages` and from `lib/python3.x/site-packages`, respectively."""
    if not has_key(difference, "rpath", "site-packages/*"):
        return False
    depth = difference.key.count("/")
    expected = [f"RPATH=$ORIGIN{'/..' * depth}/lib"]
    return difference.expected == expected and difference.actual == [f"RPATH=$ORIGIN{'/..' * (depth + 1)}"]


def is_library_symlink_chain(difference: Difference) -> bool:
    # `paths.json` has the digest of the file that a symlink leads to, so another file is a difference of its own.
    return has_key(difference, "symlink", "*.so*") and str(difference.expected).startswith(f"{difference.actual}.")


def is_executable_library(difference: Difference) -> bool:
    return has_key(difference, "mode", "lib/*.so*") and difference.actual == "755"


def is_normalized_url(difference: Difference) -> bool:
    is_url = has_key(difference, "about.json", "home", "*_url")
    return is_url and difference.expected == f"{difference.actual}/"


def is_repeated_rpath_entry(difference: Difference) -> bool:
    if difference.aspect != "rpath" or not isinstance(difference.expected, list):
        return False
    items = [item.partition("=") for item in difference.expected]
    return difference.actual == [f"{tag}={':'.join(dict.fromkeys(value.split(':')))}" for tag, _, value in items]


def is_manual_page_date(difference: Difference) -> bool:
    pattern = re.compile(r'(\.TH [^"]*)"\d{4}-\d\d-\d\d"')
    return difference.aspect == "text" and (
        pattern.sub(r"\1", str(difference.expected)) == pattern.sub(r"\1", str(difference.actual))
    )


RULES = [
    Rule(
        "Timestamp",
        None,
        "`timestamp` is the build epoch, not the clock",
        match_keys("index.json", "timestamp"),
        is_universal=True,
    ),
    Rule(
        "Schema version",
        None,
        "`index.json` always has a `schema_version`",
        match_added("index.json", "schema_version"),
        is_universal=True,
    ),
    Rule(
        "Build record",
        None,
        "`info/` also has `used_build_tool.json`, and `recipe/build_record.json` or else `input_digests.json`",
        match_added("file", "info/used_build_tool.json", "info/recipe/build_record.json", "info/input_digests.json"),
        is_universal=True,
    ),
    Rule(
        "Channels",
        None,
        "`about.json` lists the channels by name, and only if the build has dependencies",
        match_keys("about.json", "channels"),
        is_universal=True,
    ),
    Rule(
        "Empty values",
        None,
        "An empty value in `about.json` may be present where the peer omits it, or the reverse",
        is_empty_about_value,
        is_universal=True,
    ),
    Rule(
        "Modes",
        None,
        "A file has mode 755 if it is executable, and otherwise 644",
        is_normalized_mode,
        is_universal=True,
    ),
    Rule(
        "Unreplaced prefix",
        None,
        "A file that is excluded from prefix replacement contains diecast's build prefix, not the peer's",
        is_unreplaced_prefix,
    ),
    Rule(
        "Installer metadata",
        None,
        "A `.dist-info` has no `direct_url.json`, `RECORD` lists the packaged files, and `INSTALLER` ends in a newline",
        is_installer_metadata,
    ),
    Rule(
        "Builder's scripts",
        None,
        "The work directory has no scripts or logs of the builder, so a recipe that copies it packages none",
        is_builder_script,
    ),
    Rule(
        "Symlink size",
        Peer.RATTLER_BUILD,
        "`paths.json` has the size of the target file, as with conda-build, not the length of the symlink",
        is_symlink_size,
    ),
    Rule(
        "RPATH of an abi3 module",
        Peer.RATTLER_BUILD,
        "It leads to the prefix's `lib` from where the module is installed, not from its path in the archive",
        is_abi3_rpath,
    ),
    Rule(
        "URLs",
        Peer.RATTLER_BUILD,
        "A URL in `about.json` is as the recipe has it, with no `/` added to a host name",
        is_normalized_url,
    ),
    Rule(
        "No tests",
        Peer.RATTLER_BUILD,
        "A package without tests has no `info/tests/tests.yaml`, instead of an empty list",
        lambda difference: difference.expected == EMPTY_TEST_LIST and difference.actual is None,
        is_universal=True,
    ),
    Rule(
        "Content tests",
        Peer.RATTLER_BUILD,
        "`package_contents` tests are stored in `info/tests/package_contents.json`",
        match_added("file", "info/tests/package_contents.json"),
    ),
    Rule(
        "Builder's installation",
        Peer.CONDA_BUILD,
        "`about.json` has no `conda_version`, `conda_build_version`, `root_pkgs` or `env_vars`",
        match_omitted("about.json", "conda_version", "conda_build_version", "root_pkgs", "env_vars"),
        is_universal=True,
    ),
    Rule(
        "Internal state",
        Peer.CONDA_BUILD,
        "`extra` in `about.json` has no `copy_test_source_files`, `final` or `parent_recipe`",
        is_internal_extra_key,
        is_universal=True,
    ),
    Rule(
        "Superseded files",
        Peer.CONDA_BUILD,
        "`info/` has no `files`, `has_prefix`, `no_link` or `git`; `paths.json` and the build record replace them",
        match_omitted("file", "info/files", "info/has_prefix", "info/no_link", "info/git"),
        is_universal=True,
    ),
    Rule(
        "Test files",
        Peer.CONDA_BUILD,
        "One `info/test/run_test.sh` runs all tests except `run_test.bat`, and `info/tests/` has them too",
        is_test_layout,
        is_universal=True,
    ),
    Rule(
        "Recipe directory",
        Peer.CONDA_BUILD,
        "Each output has the whole recipe in `info/recipe/`, not in `info/recipe/parent/`",
        is_recipe_layout,
        is_universal=True,
    ),
    Rule(
        "Symlink chains",
        Peer.CONDA_BUILD,
        "`liba.so` keeps its target `liba.so.1`; conda-build points it at the end of the chain",
        is_library_symlink_chain,
    ),
    Rule("Repeated RPATH entries", Peer.CONDA_BUILD, "An RPATH has each directory once", is_repeated_rpath_entry),
    Rule(
        "Manual pages",
        Peer.CONDA_BUILD,
        "A generated page has the date of `SOURCE_DATE_EPOCH`, which conda-build does not set",
        is_manual_page_date,
    ),
    Rule(
        "Spec spelling",
        Peer.CONDA_BUILD,
        "A dependency keeps the `==` of `name ==1.0`, and has one space between its fields; it matches the same builds",
        is_spec_spelling,
    ),
    Rule(
        "Entry points",
        Peer.CONDA_BUILD,
        "The script of an entry point is indented with tabs, and has no blank line after the shebang",
        is_entry_point_whitespace,
    ),
    Rule(
        "Output's `extra`",
        Peer.CONDA_BUILD,
        "`about.json` also has the keys of an output's own `extra`, which conda-build drops",
        is_output_extra,
    ),
    Rule(
        "Output's `target`",
        Peer.CONDA_BUILD,
        "`arch` in `index.json` agrees with the output's `subdir`; conda-build writes the top level's",
        is_target_architecture,
    ),
]

CONDITIONAL_RULES = [
    ConditionalRule(
        "Nothing to build",
        None,
        "A run that skips every variant exits with status 1",
        match_every_error(lambda _, error: bool(re.match("error: nothing to build: .* skips every variant", error))),
        is_failed_build,
    ),
    ConditionalRule(
        "Other platforms",
        None,
        "A macOS or Windows target is an error",
        match_every_error(lambda _, error: bool(re.match("error: diecast cannot build for or on `(osx|win)-", error))),
        is_failed_build_or_missing_foreign_package,
    ),
    ConditionalRule(
        "CMake on Debian",
        None,
        "A shared library is executable, as on conda-forge; the peer's CMake sees the host's `/etc/debian_version`",
        lambda context: "cmake" in context.recipe.path.read_text() and Path("/etc/debian_version").exists(),
        is_executable_library,
    ),
    ConditionalRule(
        "Undeclared compiler",
        None,
        "A script that uses a compiler without requiring it fails; the peer finds the host system's",
        match_every_error(
            lambda _, error: bool(re.search(r"linker `cc` not found|No CMAKE_\w+_COMPILER could", error))
        ),
        is_failed_build_or_missing_package,
    ),
    ConditionalRule(
        "Undeclared `python`",
        Peer.CONDA_BUILD,
        "A script that runs `python` without requiring it fails; conda-build passes on the caller's `PATH`",
        match_every_error(functools.partial(is_undeclared_command_error, "python")),
        is_failed_build_or_missing_package,
    ),
    ConditionalRule(
        "Undeclared `conda`",
        Peer.CONDA_BUILD,
        "A test that runs `conda` without requiring it, or runs `$CONDA_EXE`, fails",
        match_every_error(is_conda_executable_error),
        is_failed_build_or_test,
    ),
    ConditionalRule(
        "Missing dependencies",
        Peer.CONDA_BUILD,
        "A dependency that no channel has is an error; conda-build builds it from an adjacent directory of that name",
        match_every_error(is_adjacent_recipe_error),
        is_failed_build_or_missing_package,
    ),
    ConditionalRule(
        "Main output's test",
        Peer.CONDA_BUILD,
        "The `test` of an output with the top level's name is stored and run; conda-build ignores it",
        has_test_in_main_output,
        is_added_test,
    ),
    ConditionalRule(
        "Test prefix",
        Peer.CONDA_BUILD,
        "It is shorter than the build's, so a test that expects `_placehold` in it fails",
        match_every_error(is_prefix_padding_error),
        is_failed_build_or_test,
    ),
    ConditionalRule(
        "Syntax errors",
        Peer.CONDA_BUILD,
        "Every valid `.py` is compiled; conda-build stops at the first invalid one, in an order that varies by run",
        has_peer_compilation_error,
        match_added("file", "__pycache__/*.pyc", "*/__pycache__/*.pyc"),
    ),
]


def find_rule(peer: Peer, difference: Difference) -> Rule | None:
    return next((rule for rule in RULES if rule.peer in (None, peer) and rule.matches(difference)), None)


def find_conditional_rule(context: Context, difference: Difference) -> ConditionalRule | None:
    rules = (rule for rule in CONDITIONAL_RULES if rule.peer in (None, context.recipe.peer))
    return next((rule for rule in rules if rule.matches(difference) and rule.has_cause(context)), None)
