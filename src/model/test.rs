//! A package's tests.

use serde::{Deserialize, Serialize};

use super::{PathFilter, Requirement, Script};

#[derive(Debug, Clone, Serialize)]
pub struct Test {
    #[serde(flatten)]
    pub kind: TestKind,
    /// Installed beside the package.
    pub run: Vec<Requirement>,
    /// Installed in a second prefix, for the build platform.
    pub build: Vec<Requirement>,
    /// The Python modules that the script of a meta.yaml imports first.
    #[serde(skip)]
    pub script_imports: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a package has a handful of tests, and most are scripts")]
pub enum TestKind {
    Script {
        script: Script,
        source_files: PathFilter,
        recipe_files: PathFilter,
        /// rattler-build installs these files with the package; conda-build keeps them under `info/`.
        installs_files: bool,
    },
    Python {
        imports: Vec<String>,
        pip_check: bool,
        versions: Vec<String>,
    },
    Perl(Vec<String>),
    R(Vec<String>),
    Ruby(Vec<String>),
    /// Runs the tests of a published package that depends on this one.
    Downstream(String),
    #[serde(rename = "package_contents")]
    Contents(ContentsTest),
}

impl Test {
    pub fn new(kind: TestKind) -> Self {
        Self { kind, run: Vec::new(), build: Vec::new(), script_imports: Vec::new() }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ContentsTest {
    pub expectations: Vec<FileExpectation>,
    /// Whether every file must match an expectation.
    pub strict: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileExpectation {
    /// The entry as the recipe spells it, such as ``lib `z` ``.
    pub label: String,
    pub any_of: Vec<String>,
    pub exists: bool,
}
