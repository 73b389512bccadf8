//! Writes a Bazel C and C++ toolchain and platforms for the activated conda compilers, and the `.bazelrc` options that
//! select them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::bazel_version::BazelVersion;
use super::quoting::{format_starlark_list, quote_for_shell, quote_for_starlark};
use crate::diagnostic::create_hinted_error;
use crate::fs;

/// The name of the toolchain's repository.
pub const REPOSITORY_NAME: &str = "conda";

const BUILD_FILE_HEADER: &str = r#"load(":toolchain.bzl", "conda_toolchain")

package(default_visibility = ["//visibility:public"])

"#;

pub struct Toolchain<'a> {
    pub bazel_version: BazelVersion,
    /// The build script's environment variables after activation.
    pub variables: &'a BTreeMap<String, String>,
    /// The architecture that the package is for, as in `uname -m`.
    pub target_architecture: &'a str,
    /// The architecture that the build runs on, as in `uname -m`.
    pub build_architecture: &'a str,
    /// Directories from which compilers may include headers that no Bazel rule declares.
    pub include_roots: Vec<String>,
}

/// The platform that a compiler generates code for.
#[derive(Clone, Copy)]
enum Role {
    Target,
    /// In a cross build, for the tools that run during the build.
    Build,
}

impl Role {
    /// The name of the toolchain and of its platform.
    fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Build => "build",
        }
    }

    /// The suffix of `$CC` and `$CXX`.
    fn variable_suffix(self) -> &'static str {
        match self {
            Self::Target => "",
            Self::Build => "_FOR_BUILD",
        }
    }
}

struct Flags {
    /// For both C and C++.
    compile: Vec<String>,
    /// For C++, in addition to `compile`.
    cxx: Vec<String>,
    link: Vec<String>,
}

impl Toolchain<'_> {
    /// Writes the repository into `directory`, and returns the Bazel options that select it.
    pub fn write_repository(&self, directory: &Path) -> Result<Vec<String>> {
        let is_cross_build = self.target_architecture != self.build_architecture;
        let mut build_file = BUILD_FILE_HEADER.to_owned();
        build_file.push_str(&self.format_declaration(Role::Target)?);
        if is_cross_build {
            build_file.push_str(&self.format_declaration(Role::Build)?);
        }
        fs::write(&directory.join("BUILD"), build_file, false)?;
        fs::write(&directory.join("toolchain.bzl"), include_str!("toolchain.bzl"), false)?;
        self.bazel_version.write_repository_root(directory)?;

        let host_toolchain = if is_cross_build { Role::Build.name() } else { Role::Target.name() };
        let repository = self.bazel_version.format_repository_name(REPOSITORY_NAME);
        // Projects select on `--cpu` or on platforms, so both are set.
        let mut options = vec![
            format!("--cpu={}", to_bazel_cpu(self.target_architecture)),
            format!("--host_cpu={}", to_bazel_cpu(self.build_architecture)),
            format!("--platforms={repository}//:target"),
            format!("--host_platform={repository}//:{host_toolchain}"),
            format!("--extra_toolchains={repository}//:all"),
            "--repo_env=BAZEL_DO_NOT_DETECT_CPP_TOOLCHAIN=1".to_owned(),
        ];
        if self.bazel_version.uses_workspace_file() {
            options.push(format!("--crosstool_top={repository}//:target_suite"));
            options.push(format!("--host_crosstool_top={repository}//:{host_toolchain}_suite"));
        }
        Ok(options)
    }

    /// The call of the macro in `toolchain.bzl` that declares the toolchain for `role`.
    fn format_declaration(&self, role: Role) -> Result<String> {
        let build_prefix = &self.variables["BUILD_PREFIX"];
        let compiler = Path::new(build_prefix).join("bin").join(self.get_c_compiler(role)?);
        let (architecture, flags) = match role {
            Role::Target => (self.target_architecture, self.read_target_flags()?),
            Role::Build => (self.build_architecture, create_build_flags(build_prefix)),
        };
        // The canonical name is valid even if the project has no `bazel_dep` on `platforms`.
        let platforms = if self.bazel_version.uses_modules() { "@@platforms" } else { "@platforms" };
        let constraints = ["os:linux", &to_cpu_constraint(architecture)].map(|label| format!("{platforms}//{label}"));
        let arguments = [
            ("name", quote_for_starlark(role.name())),
            ("cpu", quote_for_starlark(to_bazel_cpu(architecture))),
            ("compiler", quote_for_starlark(&compiler.to_string_lossy())),
            ("tools", quote_for_starlark(&format!("{build_prefix}/bin/{architecture}-conda-linux-gnu-"))),
            ("compile_flags", format_toolchain_flags(&flags.compile)),
            ("cxx_flags", format_toolchain_flags(&flags.cxx)),
            ("link_flags", format_toolchain_flags(&flags.link)),
            ("link_libs", format_starlark_list(self.list_standard_libraries(role))),
            ("include_roots", format_starlark_list(&self.include_roots)),
            ("constraints", format_starlark_list(constraints)),
        ];
        let lines = arguments.iter().map(|(key, value)| format!("    {key} = {value},\n")).join("");
        Ok(format!("conda_toolchain(\n{lines})\n"))
    }

    fn get_c_compiler(&self, role: Role) -> Result<&String> {
        let name = format!("CC{}", role.variable_suffix());
        self.variables.get(&name).ok_or_else(|| {
            let message = format!("`bazel` needs `${name}`, which no activation script has set");
            create_hinted_error(message, "add `compiler('c')` to the build requirements")
        })
    }

    fn list_standard_libraries(&self, role: Role) -> &'static [&'static str] {
        let has_cxx_compiler = self.variables.contains_key("CXX")
            && self.variables.contains_key(&format!("CXX{}", role.variable_suffix()));
        if has_cxx_compiler { &["-lstdc++", "-lm"] } else { &["-lm"] }
    }

    fn read_target_flags(&self) -> Result<Flags> {
        let compile = [self.split_variable("CPPFLAGS")?, self.split_variable("CFLAGS")?].concat();
        let mut cxx = self.split_variable("CXXFLAGS")?;
        cxx.retain(|flag| !compile.contains(flag) && !flag.starts_with('/'));
        Ok(Flags { compile, cxx, link: self.split_variable("LDFLAGS")? })
    }

    /// The shell words in the variable `name`. Empty if it is not set.
    fn split_variable(&self, name: &str) -> Result<Vec<String>> {
        let value = self.variables.get(name).map_or("", String::as_str);
        shlex::split(value).with_context(|| format!("`${name}` has an unterminated quote"))
    }
}

/// Tools that run during the build get none of the target's flags, and link against `build_prefix`.
fn create_build_flags(build_prefix: &str) -> Flags {
    let link = vec![format!("-L{build_prefix}/lib"), format!("-Wl,-rpath,{build_prefix}/lib")];
    Flags { compile: Vec::new(), cxx: Vec::new(), link }
}

/// In the flags of a toolchain, `%` starts a variable.
fn format_toolchain_flags(flags: &[String]) -> String {
    format_starlark_list(flags.iter().map(|flag| flag.replace('%', "%%")))
}

/// The value of Bazel's `--cpu` for `architecture`.
fn to_bazel_cpu(architecture: &str) -> &str {
    match architecture {
        "x86_64" => "k8",
        "ppc64le" => "ppc",
        other => other,
    }
}

/// The label of the constraint for `architecture`, relative to `@platforms//`.
pub(super) fn to_cpu_constraint(architecture: &str) -> String {
    format!("cpu:{}", architecture.replace("ppc64le", "ppc"))
}

/// The line of a `.bazelrc` that passes `option` to `command`.
pub fn format_bazelrc_line(command: &str, option: &str) -> Result<String> {
    Ok(format!("{command} {}\n", quote_for_shell(option)?))
}
