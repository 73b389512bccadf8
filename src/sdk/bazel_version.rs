//! What differs between the major versions of Bazel.

use std::path::Path;

use anyhow::{Context, Result};

use crate::diagnostic::create_hinted_error;
use crate::fs;

/// The newest major version whose built-in dependencies `--config=offline` replaces.
const NEWEST_MAJOR: u64 = 9;

#[derive(Clone, Copy)]
pub struct BazelVersion {
    pub(super) major: u64,
}

impl BazelVersion {
    /// `version` is that of the package `bazel`. Without the package, the script's Bazel is assumed to be Bazel 6.
    pub fn from_package_version(version: Option<&str>) -> Result<Self> {
        let Some(version) = version else { return Ok(Self { major: 6 }) };
        let major = version.split('.').next().unwrap_or_default().parse();
        Ok(Self { major: major.with_context(|| format!("the version `{version}` of `bazel` has no major number"))? })
    }

    pub fn ensure_supported(self) -> Result<()> {
        if self.major > NEWEST_MAJOR {
            let message = format!("`bazel: true` expects Bazel {NEWEST_MAJOR} or older, actual Bazel {}", self.major);
            return Err(create_hinted_error(message, format!("require `bazel {NEWEST_MAJOR}.*`")));
        }
        Ok(())
    }

    /// Bazel 8 needs `rules_cc` to configure a toolchain, and Bazel 9 needs it for the C++ rules too.
    pub(super) fn has_built_in_cc_support(self) -> bool {
        self.major < 8
    }

    pub(super) fn uses_workspace_file(self) -> bool {
        self.major < 8
    }

    pub(super) fn uses_modules(self) -> bool {
        self.major >= 7
    }

    /// The option that adds the repository at `sandbox_path` to the project.
    pub fn format_repository_option(self, name: &str, sandbox_path: &str) -> String {
        let verb = if self.uses_workspace_file() { "override" } else { "inject" };
        format!("--{verb}_repository={name}={sandbox_path}")
    }

    /// How a label refers to a repository from [`Self::format_repository_option`]. In Bazel 7, such a repository has
    /// only a canonical name.
    pub(super) fn format_repository_name(self, name: &str) -> String {
        if self.major == 7 { format!("@@{name}") } else { format!("@{name}") }
    }

    /// Writes the files that make `directory` a repository, and its `cc_rules.bzl`, which exports the C++ rules.
    pub(super) fn write_repository_root(self, directory: &Path) -> Result<()> {
        let mut loads = String::new();
        let mut exports = String::new();
        for (package, rule) in [("cc", "cc_binary"), ("cc", "cc_library"), ("cc/toolchains", "cc_toolchain")] {
            if self.has_built_in_cc_support() {
                exports.push_str(&format_native_macro(rule));
            } else {
                // The canonical name is valid even if the project has no `bazel_dep` on `rules_cc`.
                loads.push_str(&format!("load(\"@@rules_cc+//{package}:{rule}.bzl\", _{rule} = \"{rule}\")\n"));
                exports.push_str(&format!("{rule} = _{rule}\n"));
            }
        }
        fs::write(&directory.join("cc_rules.bzl"), loads + &exports, false)?;
        fs::write(&directory.join(if self.uses_workspace_file() { "WORKSPACE" } else { "REPO.bazel" }), "", false)
    }
}

/// A Starlark macro that forwards to the native `rule`.
pub(super) fn format_native_macro(rule: &str) -> String {
    format!("def {rule}(**arguments):\n    native.{rule}(**arguments)\n")
}
