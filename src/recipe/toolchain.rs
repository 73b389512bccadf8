//! The packages that `compiler()`, `stdlib()` and `cdt()` expand to in both formats.

use rattler_conda_types::Subdir;

use super::scope::Scope;

#[derive(Clone, Copy, PartialEq)]
pub enum ToolchainRole {
    Compiler,
    Stdlib,
}

impl ToolchainRole {
    /// The name of the template function, which is also the suffix of its variant keys.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Compiler => "compiler",
            Self::Stdlib => "stdlib",
        }
    }
}

pub struct ToolchainPackage {
    /// Ends with the host subdir. `None` for a standard library that the variant does not name.
    pub name: Option<String>,
    pub version: Option<String>,
}

/// The package for `language`. The variant has its name under `variant_key`, and its version under that key with
/// the suffix `_version`.
pub fn find_toolchain_package(
    scope: &Scope,
    language: &str,
    role: ToolchainRole,
    variant_key: &str,
) -> ToolchainPackage {
    scope.record_read("CONDA_BUILD_SYSROOT");
    let default_name = match (role, language) {
        (ToolchainRole::Compiler, "c") => Some("gcc"),
        (ToolchainRole::Compiler, "cxx") => Some("gxx"),
        (ToolchainRole::Compiler, "fortran") => Some("gfortran"),
        (ToolchainRole::Compiler, other) => Some(other),
        (ToolchainRole::Stdlib, _) => None,
    };
    let name = scope.read_text(variant_key).or(default_name.map(str::to_owned));
    let version = scope.read_text(&format!("{variant_key}_version")).filter(|version| !version.is_empty());
    ToolchainPackage { name: name.map(|name| format!("{name}_{}", scope.platforms.host)), version }
}

/// Appends the distribution and the architecture of a Core Dependency Tree package to the name in `spec`.
pub fn format_cdt_spec(scope: &Scope, spec: &str) -> String {
    let (default_distribution, default_architecture) = match scope.platforms.host {
        Subdir::Linux64 => ("cos6", "x86_64"),
        Subdir::Linux32 => ("cos6", "i686"),
        other => ("cos7", other.as_str().trim_start_matches("linux-")),
    };
    let distribution = scope.read_text("cdt_name").unwrap_or(default_distribution.to_owned());
    let architecture = scope.read_text("cdt_arch").unwrap_or(default_architecture.to_owned());
    let (name, constraint) = spec.split_at(spec.find(' ').unwrap_or(spec.len()));
    format!("{name}-{distribution}-{architecture}{constraint}")
}
