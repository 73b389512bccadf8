//! The settings that a recipe declares for one package.

use std::collections::BTreeMap;

use rattler_conda_types::Subdir;
use serde::Serialize;

use super::{BuildStringConfig, Globs, HashRule, PathFilter, Requirement, Test};

#[derive(Debug, Clone, Serialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub naming: BuildStringConfig,
    pub noarch: Option<NoArch>,
    pub files: FileRule,
    pub run: Vec<Requirement>,
    /// The run requirements that apply if neither `run` nor a run export gives any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub default_run: Vec<Requirement>,
    pub constraints: Vec<Requirement>,
    pub extras: BTreeMap<String, Vec<Requirement>>,
    #[serde(rename = "exports")]
    pub run_exports: RunExports,
    pub flags: Vec<String>,
    pub track_features: Vec<String>,
    pub depends_style: DependsStyle,
    /// Whether a license that is not an SPDX expression gets a warning. conda-build accepts any text.
    pub expects_spdx_license: bool,
    /// Whether `render` lists the URLs of a source sorted, as conda-build records them.
    pub sorts_source_urls: bool,
    pub python: PythonOptions,
    #[serde(rename = "finish")]
    pub packaging: PackagingOptions,
    /// Scripts that an installer runs (such as `post-link`), by name.
    pub link_scripts: BTreeMap<String, String>,
    pub tests: Vec<Test>,
    pub about: About,
    /// Whether `info/recipe` is stored.
    pub include_recipe: bool,
    /// The subdir that replaces the host platform's, as for the runtime libraries of a cross compiler.
    pub target_subdir: Option<Subdir>,
    pub pin_depends: Option<PinDepends>,
    pub app: App,
    /// Further members of `index.json`.
    pub index_fields: BTreeMap<String, serde_json::Value>,
}

/// What is done with the solved run environment of a package.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum PinDepends {
    /// It is listed in `info/requires`.
    Record,
    /// It also replaces `depends`.
    Strict,
}

/// How a launcher such as Anaconda Navigator presents a package.
#[derive(Debug, Clone, Default, Serialize)]
pub struct App {
    /// Members of `index.json`. Empty unless the package has an entry command.
    pub fields: BTreeMap<String, serde_json::Value>,
    /// Relative to the recipe directory.
    pub icon: Option<String>,
}

impl Package {
    pub fn is_from_meta_yaml(&self) -> bool {
        self.naming.hash_rule == HashRule::Solved
    }

    /// Whether one build serves every Python: noarch python and abi3.
    pub fn is_python_independent(&self) -> bool {
        self.noarch == Some(NoArch::Python) || self.python.version_independent
    }
}

/// How the specs of `depends` and `constrains` are written in `index.json`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DependsStyle {
    /// conda-build: sorted, in the recipe's spelling, and without the specs that a stricter one implies.
    Sorted,
    /// rattler-build: in the recipe's order, and in the canonical spelling.
    Canonical,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoArch {
    Generic,
    Python,
}

/// The files an output may choose from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileScope {
    Empty,
    /// The files that its own script created.
    Own,
    /// The files that its base unit created.
    Inherited,
    /// `Own` and `Inherited`.
    New,
    /// `New`, and the files of its host dependencies.
    Prefix,
}

#[derive(Debug, Clone, Serialize)]
pub struct FileRule {
    #[serde(rename = "pool")]
    pub scope: FileScope,
    pub selection: PathFilter,
    /// Selected from the whole prefix, regardless of the scope.
    #[serde(rename = "always")]
    pub always_include: Globs,
}

/// The five kinds of run export.
#[derive(Debug, Clone, Default, Serialize)]
pub struct RunExports {
    pub weak: Vec<Requirement>,
    pub strong: Vec<Requirement>,
    pub noarch: Vec<Requirement>,
    pub weak_constraints: Vec<Requirement>,
    pub strong_constraints: Vec<Requirement>,
}

impl RunExports {
    /// The exports that are dependencies, not constraints.
    pub fn iter_dependencies(&self) -> impl Iterator<Item = &Requirement> {
        [&self.weak, &self.strong, &self.noarch].into_iter().flatten()
    }

    pub fn iter_all(&self) -> impl Iterator<Item = &Requirement> {
        [&self.weak, &self.strong, &self.noarch, &self.weak_constraints, &self.strong_constraints].into_iter().flatten()
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct PythonOptions {
    pub entry_points: Vec<String>,
    pub drop_entry_points: Vec<String>,
    pub skip_pyc_compilation: Globs,
    pub version_independent: bool,
    pub site_packages_path: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    #[default]
    Warn,
    Error,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct PackagingOptions {
    /// Directories of the prefix that every binary searches.
    pub rpaths: Vec<String>,
    pub relocate: PathFilter,
    pub rpath_allowlist: Globs,
    pub missing_dso_allowlist: Globs,
    /// Files that the link checks skip.
    #[serde(rename = "unchecked")]
    pub skip_link_checks: Globs,
    /// Files that may target another architecture, as in a cross toolchain.
    #[serde(rename = "foreign_allowlist")]
    pub foreign_architecture_allowlist: Globs,
    pub overlinking: Severity,
    pub overdepending: Severity,
    pub force_text: Globs,
    pub force_binary: Globs,
    pub ignore_prefix: PathFilter,
    pub ignore_binary_prefix: bool,
    /// Only the files of `force_text` count as text files with the prefix.
    pub ignore_text_prefix: bool,
    pub always_copy: Globs,
    pub post_process: Vec<PostProcess>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PostProcess {
    pub files: PathFilter,
    pub regex: String,
    pub replacement: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct About {
    /// Entries of `about.json`, by their keys in that file.
    pub fields: BTreeMap<String, serde_json::Value>,
    /// The entries of `about.json` that repeat the keys below as the recipe has them.
    #[serde(skip)]
    pub path_fields: BTreeMap<String, serde_json::Value>,
    pub license_files: Vec<String>,
    /// A file of the work directory that is stored under `info/`.
    pub readme: Option<String>,
    /// Files and directories of the work directory or the recipe directory, which an installer shows.
    pub prelink_messages: Vec<String>,
    pub extra: BTreeMap<String, serde_json::Value>,
}

/// The link and prefix checks that the user has made errors, regardless of the recipe. `None` is not decided.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Strictness {
    pub overlinking: Option<bool>,
    pub overdepending: Option<bool>,
    pub prefix_in_binary: bool,
}

impl Strictness {
    pub fn with_defaults(self, defaults: Self) -> Self {
        Self {
            overlinking: self.overlinking.or(defaults.overlinking),
            overdepending: self.overdepending.or(defaults.overdepending),
            ..self
        }
    }
}
