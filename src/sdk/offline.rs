//! Writes replacements for the repositories and modules that Bazel downloads before any build.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::bazel::to_cpu_constraint;
use super::bazel_version::{BazelVersion, format_native_macro};
use super::quoting::format_starlark_list;
use crate::fs;

/// The modules that `bazel_tools` depends on in any supported version.
const BUILT_IN_MODULES: [&str; 12] = [
    "apple_support",
    "bazel_features",
    "buildozer",
    "platforms",
    "protobuf",
    "rules_cc",
    "rules_java",
    "rules_license",
    "rules_proto",
    "rules_python",
    "rules_shell",
    "zlib",
];

const OPERATING_SYSTEMS: &str = "android chromiumos emscripten freebsd fuchsia haiku ios linux netbsd nixos none \
                                 openbsd osx qnx tvos uefi visionos vxworks wasi watchos windows";
const CPUS: &str = "aarch32 aarch64 arm64_32 arm64e armv6-m armv7 armv7-m armv7e-m armv7e-mf armv7k armv8-m i386 \
                    mips64 ppc ppc32 ppc64le riscv32 riscv64 s390x wasm32 wasm64 x86_32 x86_64";

/// The text of each file. A path starts with the name of its repository.
type Files = BTreeMap<String, String>;

/// Writes the replacements into `directory`, which is `sandbox_directory` in the sandbox, and returns the Bazel options
/// that select them. `build_architecture` is as in `uname -m`.
pub fn write_offline_repositories(
    version: BazelVersion,
    build_architecture: &str,
    directory: &Path,
    sandbox_directory: &str,
) -> Result<Vec<String>> {
    let mut files = Files::new();
    let mut options = Vec::new();
    add_cc_rules(&mut files, version);
    if version.uses_modules() {
        add_modules(&mut files, build_architecture);
        options.extend(BUILT_IN_MODULES.map(|name| format!("--override_module={name}={sandbox_directory}/{name}")));
        // The project's lock file describes the modules that are replaced.
        options.push("--lockfile_mode=off".to_owned());
    }
    if version.uses_workspace_file() {
        for name in add_workspace_repositories(&mut files, version) {
            files.insert(format!("{name}/WORKSPACE"), String::new());
            options.push(version.format_repository_option(name, &format!("{sandbox_directory}/{name}")));
        }
    } else if version.major == 8 {
        // By default, Bazel 8 loads the rules of every language into each `BUILD` file.
        options.push("--incompatible_autoload_externally=+cc_binary,+cc_library,+cc_test".to_owned());
    } else {
        // Otherwise a cross build rejects each test target, even if it runs none.
        options.push("--@bazel_tools//tools/test:incompatible_use_default_test_toolchain=false".to_owned());
    }
    for (path, text) in &files {
        let path = directory.join(path);
        fs::write(&path, text, false)?;
        // Bazel loads a `.bzl` file only from a package.
        let build_file = path.with_file_name("BUILD");
        if !build_file.exists() {
            fs::write(&build_file, "", false)?;
        }
    }
    Ok(options)
}

fn add_cc_rules(files: &mut Files, version: BazelVersion) {
    let mut rules = vec!["cc_binary", "cc_library", "cc_test", "cc_toolchain"];
    let definitions = if version.has_built_in_cc_support() {
        rules.extend(["cc_import", "cc_shared_library", "cc_toolchain_suite"]);
        rules.iter().map(|rule| format_native_macro(rule)).join("")
    } else {
        for (path, rule) in [
            ("toolchains/cc_toolchain", "cc_toolchain"),
            ("private/toolchain/unix_cc_toolchain_config", "cc_toolchain_config"),
        ] {
            files.insert(format!("rules_cc/cc/{path}.bzl"), format_export(rule));
        }
        include_str!("offline_cc_rules.bzl").to_owned()
    };
    files.insert("rules_cc/cc/defs.bzl".to_owned(), definitions);
    files.extend(rules.iter().map(|rule| (format!("rules_cc/cc/{rule}.bzl"), format_export(rule))));
}

/// The text of a `.bzl` file that exports `rule` from the `defs.bzl` of `rules_cc`.
fn format_export(rule: &str) -> String {
    format!("load(\"//cc:defs.bzl\", _{rule} = \"{rule}\")\n{rule} = _{rule}\n")
}

fn add_modules(files: &mut Files, build_architecture: &str) {
    for name in BUILT_IN_MODULES {
        let mut text = format!("module(name = \"{name}\")\n");
        // An override of a module that nothing depends on is an error, so one module depends on all others.
        if name == "buildozer" {
            let others = BUILT_IN_MODULES.iter().filter(|other| **other != name);
            text.extend(others.map(|other| format!("bazel_dep(name = \"{other}\", version = \"0\")\n")));
        }
        files.insert(format!("{name}/MODULE.bazel"), text);
    }
    let host_constraints = format_starlark_list(["os:linux", &to_cpu_constraint(build_architecture)]);
    for (path, text) in [
        ("platforms/os/BUILD", format_constraints("os", OPERATING_SYSTEMS, &[("macos", "osx")])),
        ("platforms/cpu/BUILD", format_constraints("cpu", CPUS, &[("arm", "aarch32"), ("arm64", "aarch64")])),
        (
            "platforms/host/constraints.bzl",
            format!("HOST_CONSTRAINTS = [\"@platforms//\" + label for label in {host_constraints}]\n"),
        ),
        ("platforms/host/BUILD", include_str!("offline_host.BUILD").to_owned()),
        // The real `rules_cc`, which a recipe may supply, loads these two files.
        ("protobuf/bazel/common/proto_info.bzl", "ProtoInfo = provider()\n".to_owned()),
        (
            "protobuf/bazel/cc_proto_library.bzl",
            "def cc_proto_library(**_arguments):\n    fail(\"`--config=offline` replaces `protobuf`\")\n".to_owned(),
        ),
        ("rules_license/rules/license.bzl", include_str!("offline_license.bzl").to_owned()),
        ("rules_shell/shell/sh_binary.bzl", include_str!("offline_sh_binary.bzl").to_owned()),
    ] {
        files.insert(path.to_owned(), text);
    }
}

/// The `BUILD` file of the constraint `setting`. Whitespace separates `values`.
fn format_constraints(setting: &str, values: &str, aliases: &[(&str, &str)]) -> String {
    let mut text =
        format!("package(default_visibility = [\"//visibility:public\"])\nconstraint_setting(name = \"{setting}\")\n");
    for value in values.split_whitespace() {
        text.push_str(&format!("constraint_value(name = \"{value}\", constraint_setting = \":{setting}\")\n"));
    }
    for (alias, value) in aliases {
        text.push_str(&format!("alias(name = \"{alias}\", actual = \":{value}\")\n"));
    }
    text
}

/// Adds what Bazel's additions to `WORKSPACE` load, and returns the names of the repositories to replace.
fn add_workspace_repositories(files: &mut Files, version: BazelVersion) -> Vec<&'static str> {
    if !version.uses_modules() {
        let macros = ["java_import", "java_runtime", "java_toolchain"].map(format_native_macro);
        files.insert("rules_java/java/defs.bzl".to_owned(), macros.concat());
        return vec!["rules_cc", "rules_java"];
    }
    // Bazel 7 calls these only to declare its Java and Python toolchains.
    for (path, macro_name) in [
        ("rules_java_builtin/java/repositories.bzl", "rules_java_dependencies"),
        ("rules_java_builtin/java/repositories.bzl", "rules_java_toolchains"),
        ("rules_java_builtin/toolchains/local_java_repository.bzl", "local_java_repository"),
        ("rules_python/python/defs.bzl", "py_runtime_pair"),
    ] {
        files.entry(path.to_owned()).or_default().push_str(&format!("def {macro_name}(**_arguments):\n    pass\n"));
    }
    files.insert("rules_java_builtin/toolchains/jdk_build_file.bzl".to_owned(), "JDK_BUILD_TEMPLATE = \"\"\n".into());
    vec!["rules_cc", "rules_java_builtin", "rules_python"]
}
