//! Writes the directory that describes one SDK: a configuration header, a pkg-config file and a Bazel repository.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use fs_err::os::unix::fs::symlink;
use itertools::Itertools;

use super::quoting::{
    format_bazel_options, format_pkg_config_flags, format_starlark_list, quote_for_c, quote_for_starlark,
};
use super::{BazelVersion, InstalledSdk};
use crate::fs;

const CC_RULES_LOAD: &str = "load(\":cc_rules.bzl\", \"cc_binary\", \"cc_library\")\n";

struct Repository<'a> {
    name: &'a str,
    is_enabled: bool,
    /// All fields are empty if the SDK is disabled.
    sdk: &'a InstalledSdk,
    sandbox_directory: &'a str,
}

/// Writes the repository of the SDK `name`, and returns the environment variables for the build script. If `sdk` is
/// `None`, the repository is a stub with the same targets.
///
/// `directory` is the repository's path on the host system, and `sandbox_directory` its path inside the sandbox.
pub fn write_repository(
    name: &str,
    sdk: Option<&InstalledSdk>,
    directory: &Path,
    sandbox_directory: &str,
    bazel_version: BazelVersion,
) -> Result<BTreeMap<String, String>> {
    let stub = InstalledSdk::default();
    let repository = Repository { name, is_enabled: sdk.is_some(), sdk: sdk.unwrap_or(&stub), sandbox_directory };
    let write_file = |path: &str, text: &str| fs::write(&directory.join(path), text, false);
    write_file(&format!("config/{name}_config.h"), &repository.format_config_header())?;
    write_file(&format!("sdk-{name}.pc"), &repository.format_pkg_config_file()?)?;
    repository.create_symlinks(directory)?;
    write_file("build_defs.bzl", &repository.format_build_defs()?)?;
    write_file("BUILD", include_str!("sdk.BUILD"))?;
    bazel_version.write_repository_root(directory)?;
    repository.collect_variables()
}

impl Repository<'_> {
    fn list_c_flags(&self) -> Vec<String> {
        let mut flags = vec![format!("-I{}/config", self.sandbox_directory)];
        if self.is_enabled {
            flags.push(format!("-I{}", self.sdk.include_directory));
        }
        flags.extend_from_slice(&self.sdk.c_options);
        flags
    }

    fn list_link_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.is_enabled {
            flags.push(format!("-L{}", self.sdk.library_directory));
        }
        flags.extend(self.sdk.libraries.iter().map(|library| format!("-l:{library}")));
        flags.extend_from_slice(&self.sdk.link_options);
        flags
    }

    fn format_config_header(&self) -> String {
        let name = self.name.to_uppercase();
        let is_enabled = u8::from(self.is_enabled);
        let version = quote_for_c(&self.sdk.version);
        format!("#pragma once\n#define HAVE_{name} {is_enabled}\n#define {name}_CONFIG_VERSION {version}\n")
    }

    fn format_pkg_config_file(&self) -> Result<String> {
        let name = self.name;
        let version = if self.is_enabled { &self.sdk.version } else { "0" };
        let cxx_flags = format_pkg_config_flags(&self.sdk.cxx_options)?;
        let c_flags = format_pkg_config_flags(&self.list_c_flags())?;
        let link_flags = format_pkg_config_flags(&self.list_link_flags())?;
        Ok(format!(
            "cxxflags={cxx_flags}\n\n\
             Name: {name}\n\
             Description: {name} as diecast found it\n\
             Version: {version}\n\
             Cflags: {c_flags}\n\
             Libs: {link_flags}\n"
        ))
    }

    /// Links the SDK's headers and libraries into `directory`, since a Bazel rule can name only its repository's files.
    fn create_symlinks(&self, directory: &Path) -> Result<()> {
        let library_directory = directory.join("lib");
        fs_err::create_dir_all(&library_directory)?;
        if self.is_enabled {
            symlink(&self.sdk.include_directory, directory.join("include"))?;
        }
        for library in &self.sdk.libraries {
            symlink(Path::new(&self.sdk.library_directory).join(library), library_directory.join(library))?;
        }
        Ok(())
    }

    fn format_build_defs(&self) -> Result<String> {
        let name = self.name;
        let sdk = self.sdk;
        let constants = [
            ("NAME", quote_for_starlark(name)),
            ("ENABLED", if self.is_enabled { "True" } else { "False" }.to_owned()),
            ("VERSION", quote_for_starlark(&sdk.version)),
            ("HEADERS", format_starlark_list(sdk.headers.iter().map(|glob| format!("include/{glob}")))),
            ("LIBRARIES", format_starlark_list(sdk.libraries.iter().map(|library| format!("lib/{library}")))),
            ("COPTS", format_bazel_options(&sdk.c_options)?),
            ("CXXOPTS", format_bazel_options(&sdk.cxx_options)?),
            ("LINKOPTS", format_bazel_options(&sdk.link_options)?),
        ];
        let assignments = constants.iter().map(|(key, value)| format!("{key} = {value}\n")).join("");
        let if_macro = format!("def if_{name}(if_true, if_false = []):\n    return if_true if ENABLED else if_false\n");
        let custom_op_macro = if name == "tensorflow" { include_str!("custom_op.bzl") } else { "" };
        Ok(format!("{CC_RULES_LOAD}\n{assignments}\n{if_macro}\n{custom_op_macro}"))
    }

    fn collect_variables(&self) -> Result<BTreeMap<String, String>> {
        let join_flags = |flags: &[String]| shlex::try_join(flags.iter().map(String::as_str));
        let c_flags = self.list_c_flags();
        let cxx_flags = [c_flags.as_slice(), &self.sdk.cxx_options].concat();
        let variables = [
            ("ENABLED", u8::from(self.is_enabled).to_string()),
            ("VERSION", self.sdk.version.clone()),
            ("INCLUDE_DIR", self.sdk.include_directory.clone()),
            ("LIBRARY_DIR", self.sdk.library_directory.clone()),
            ("CFLAGS", join_flags(&c_flags)?),
            ("CXXFLAGS", join_flags(&cxx_flags)?),
            ("LDFLAGS", join_flags(&self.list_link_flags())?),
        ];
        let name = self.name.to_uppercase();
        Ok(variables.into_iter().map(|(suffix, value)| (format!("SDK_{name}_{suffix}"), value)).collect())
    }
}
