//! The values that stages pass to each other. Both recipe formats are lowered to these types, and each difference
//! between the formats is a field value.
//!
//! The types are serialized into packages and into stored digests, so their serialized names and the order of their
//! fields must not change.

mod attestation;
mod dependency;
mod globs;
mod host_environment;
mod locked_package;
mod naming;
mod package;
mod pin;
mod purl;
mod sdk;
mod source;
mod test;

use std::collections::BTreeMap;

use rattler_conda_types::Subdir;
use regex::{Captures, regex};
use serde::{Deserialize, Serialize};

pub use self::attestation::{AttestationPolicy, Forge, Publisher};
pub use self::dependency::{Dependency, EnvironmentKind, Requirement, parse_spec, parse_spec_name};
pub use self::globs::{Globs, PathFilter};
pub use self::host_environment::{HostEnvironment, SET_MARKER};
pub use self::locked_package::{LOCAL_CHANNEL, LockedPackage, SIBLING_CHANNEL};
pub use self::naming::{
    BuildStringConfig, BuildStringTag, HASH_PLACEHOLDER, HashRule, PackageId, join_version_components,
};
pub use self::package::{
    About, App, DependsStyle, FileRule, FileScope, NoArch, Package, PackagingOptions, PinDepends, PostProcess,
    PythonOptions, RunExports, Severity, Strictness,
};
pub use self::pin::{Bound, Pin, PinStyle};
pub use self::purl::{format_conda_purl, format_purl, format_pypi_purl};
pub use self::sdk::{SDK_NAMES, Sdk, test_variables};
pub use self::source::{Digest, GitRef, Origin, Source};
pub use self::test::{ContentsTest, FileExpectation, Test, TestKind};

/// 2020-01-01: the earliest build timestamp, and the mtime of every source file that has none of its own.
pub const EARLIEST_EPOCH: i64 = 1_577_836_800;

/// Reads the wall clock, whose value is never written to a package.
pub type Clock = fn() -> jiff::Timestamp;

/// Variant keys and their values. Values are JSON because their type affects the hash.
pub type Variant = BTreeMap<String, serde_json::Value>;

/// Formats a variant value for a script or a message: a string without quotes, and anything else as JSON.
pub fn format_variant_value(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Platforms {
    /// The platform on which the build script runs.
    pub build: Subdir,
    /// The platform on which the built binaries run. Never `noarch`.
    pub host: Subdir,
}

impl Platforms {
    pub fn is_cross(self) -> bool {
        self.build != self.host
    }
}

/// One execution of a build script, and the package that it produces, if any.
#[derive(Debug, Clone, Serialize)]
pub struct Unit {
    /// Distinguishes a top-level build from the output that has its name.
    pub name: String,
    /// The name as the recipe has it.
    #[serde(skip)]
    pub declared_name: String,
    pub platforms: Platforms,
    /// The keys that distinguish this unit from others with the same name.
    pub variant: Variant,
    /// The variables that the script gets from the recipe and its variant.
    #[serde(rename = "exported")]
    pub script_variables: BTreeMap<String, String>,
    pub base: Option<BaseUnit>,
    pub sources: Vec<Source>,
    #[serde(rename = "envs")]
    pub environments: EnvironmentSpecs,
    pub steps: BuildSteps,
    /// `None` for a staging output or a top-level build that produces no package of its own.
    pub package: Option<Package>,
}

impl Unit {
    pub fn subdir(&self) -> Subdir {
        match &self.package {
            Some(package) if package.noarch.is_some() => Subdir::NoArch,
            Some(Package { target_subdir: Some(subdir), .. }) => *subdir,
            _ => self.platforms.host,
        }
    }
}

/// The unit whose files another unit inherits.
#[derive(Debug, Clone, Serialize)]
pub struct BaseUnit {
    pub name: String,
    #[serde(rename = "run_exports")]
    pub inherits_run_exports: bool,
    /// conda-build's outputs run serially in one work directory; rattler-build gives each a copy.
    #[serde(rename = "shared_work")]
    pub shares_work_directory: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct EnvironmentSpecs {
    pub build: Vec<Requirement>,
    pub host: Vec<Requirement>,
    /// Whether the build and host environments share one prefix.
    #[serde(rename = "merged")]
    pub is_merged: bool,
    #[serde(rename = "ignore_exports_named")]
    pub ignore_run_exports_by_name: Vec<String>,
    #[serde(rename = "ignore_exports_from")]
    pub ignore_run_exports_from: Vec<String>,
    /// Whether an environment with Python also gets pip, as with conda's `add_pip_as_python_dependency`.
    pub python_implies_pip: bool,
    /// Whether run exports come from the packages that conda-build asks: no sibling, but every other package that the
    /// host solve requests, also through a strong export or as a build requirement without a `host` list.
    pub has_conda_build_exports: bool,
    /// The channels that the variant requests (`channel_sources`).
    pub channels: Vec<String>,
    /// The minimum versions of virtual packages that the variant implies, such as `__glibc`.
    #[serde(rename = "virtuals")]
    pub virtual_packages: BTreeMap<String, String>,
}

/// The steps between unpacking the sources and selecting the package's files.
#[derive(Debug, Clone, Default, Serialize)]
pub struct BuildSteps {
    pub tool_links: Vec<String>,
    pub substitute: Vec<String>,
    pub script: Option<Script>,
    pub wheel: Option<WheelStep>,
    pub wheel_options: WheelOptions,
    pub network: bool,
    /// conda-build gives every script `GIT_DESCRIBE_TAG` and related variables, whether or not it references them.
    pub git_variables: bool,
    /// Variables that the recipe's format defines otherwise than diecast does by default.
    pub format_variables: BTreeMap<String, String>,
    /// rattler-build sets `PYTHON` even if the host environment has no Python.
    pub always_sets_python: bool,
    pub sdks: Vec<Sdk>,
    /// Whether to generate a Bazel toolchain.
    pub bazel: bool,
    /// The microarchitecture level, from 1 to 4.
    pub x86_64_level: Option<u8>,
}

impl BuildSteps {
    /// Whether anything runs in the sandbox.
    pub fn needs_sandbox(&self) -> bool {
        self.script.as_ref().is_some_and(|script| !script.content.trim().is_empty()) || self.wheel.is_some()
    }
}

/// A script. In its text, `${{ NAME }}` is a placeholder for a variable that is known only when it runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    pub content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Variables passed from the host environment whose values are masked and never stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Variables passed from the host environment if they are set. Only their names are stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "passed")]
    pub passed_variables: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
}

/// The variables that a template may reference although they are known only when a script runs.
pub const LATE_VARIABLES: &[&str] = &[
    "BUILD",
    "BUILD_DIR",
    "BUILD_PREFIX",
    "CPU_COUNT",
    "NPY_VER",
    "PERL",
    "PKG_BUILDNUM",
    "PKG_BUILD_STRING",
    "PKG_HASH",
    "PKG_NAME",
    "PKG_VERSION",
    "PREFIX",
    "PYTHON",
    "PY_VER",
    "R",
    "RECIPE_DIR",
    "R_VER",
    "SOURCE_DATE_EPOCH",
    "SP_DIR",
    "SRC_DIR",
    "STDLIB_DIR",
    "SUBDIR",
];

/// Formats the placeholder that a template emits for the late-bound variable `name`.
pub fn format_late_variable(name: &str) -> String {
    format!("${{{{ {name} }}}}")
}

/// Replaces the placeholders of late-bound variables in `text`. Those missing from `variables` are left unchanged.
pub fn substitute_late_variables(text: &str, variables: &BTreeMap<String, String>) -> String {
    let substitute_match = |captures: &Captures| {
        let (placeholder, [name]) = captures.extract();
        variables.get(name).map_or(placeholder, String::as_str).to_owned()
    };
    regex!(r"\$\{\{ *(\w+) *\}\}").replace_all(text, substitute_match).into_owned()
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WheelStep {
    /// A glob for wheels that the script built or that are sources.
    File(String),
    /// A directory whose PEP 517 backend builds the wheel.
    Project { directory: String, config_settings: BTreeMap<String, Vec<String>> },
    /// A directory that contains the wheel's files.
    Tree(String),
}

/// How a delivered wheel differs from the one that is installed for the conda package.
#[derive(Debug, Clone, Default, Serialize)]
pub struct WheelOptions {
    /// The wheel is delivered as it is, and is not tested.
    pub needs_conda: bool,
    /// The names of the libraries that are not bundled.
    pub exclude: Globs,
    pub requires: Vec<WheelRequirement>,
    /// Without the `+`.
    pub local_version: Option<String>,
    /// That of the newest manylinux tag which is allowed.
    pub newest_glibc_minor: Option<u32>,
}

/// A Python distribution that supplies excluded libraries.
#[derive(Debug, Clone, Serialize)]
pub struct WheelRequirement {
    /// As in PEP 508.
    pub spec: String,
    /// Where it has them, relative to `site-packages`, unless that follows from its name.
    pub directory: Option<String>,
}
