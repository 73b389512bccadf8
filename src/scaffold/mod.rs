//! Takes the directory of a Python, R, Cargo or CMake project, and returns the text of an initial recipe for it.
//!
//! None of the project's code runs. Whatever its files do not determine becomes a note for the user.

mod cargo;
mod cmake;
mod license;
mod marker;
mod metadata;
mod package_names;
mod project_files;
mod python;
mod python_literals;
mod r_package;
mod requirement;
mod setuptools;
mod version;
mod yaml_writer;

use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::regex;

pub use package_names::PackageNames;

use crate::diagnostic::create_hinted_error;

/// The contents of a recipe, before it is formatted as YAML.
#[derive(Default)]
pub struct RecipeDraft {
    name: String,
    /// Empty if the project's files declare no version.
    version: String,
    /// The directory that the build needs. For a member of a workspace, it is above the project.
    source_directory: PathBuf,
    /// The version of Python to build with.
    python_version: Option<&'static str>,
    /// The version of R to build with.
    r_version: Option<&'static str>,
    /// The value of `build.noarch`.
    noarch: Option<&'static str>,
    wheel: Option<WheelSource>,
    script: Vec<String>,
    /// Environment variables that pass the version to the build.
    version_variables: Vec<&'static str>,
    /// The arguments of `compiler()`.
    languages: Vec<&'static str>,
    build_requirements: Vec<Dependency>,
    host_requirements: Vec<Dependency>,
    run_requirements: Vec<Dependency>,
    /// Empty for the default.
    rpaths: Vec<String>,
    is_library: bool,
    test_imports: Vec<String>,
    test_r_libraries: Vec<String>,
    test_commands: Vec<String>,
    contents_test: Option<ContentsTest>,
    summary: Option<String>,
    homepage: Option<String>,
    license: Option<String>,
    license_files: Vec<String>,
    /// What the user should check.
    pub notes: Vec<String>,
}

/// An item of a list under `requirements`.
struct Dependency {
    spec: String,
    /// The expression of its `if`.
    condition: Option<String>,
}

impl From<&str> for Dependency {
    fn from(spec: &str) -> Self {
        Self { spec: spec.to_owned(), condition: None }
    }
}

/// The value of `build.wheel`.
#[derive(Clone, Copy)]
enum WheelSource {
    /// The source is a wheel file.
    File,
    /// The project's build backend builds the wheel.
    Project,
}

/// A `package_contents` test.
enum ContentsTest {
    Files(Vec<String>),
    Executables(Vec<String>),
}

/// The source of the recipe.
pub enum SourceOrigin<'a> {
    /// The project's source directory. `recipe` is the absolute path of the recipe's directory.
    Local {
        recipe: &'a Path,
    },
    Pypi {
        name: &'a str,
        version: &'a str,
        sha256: &'a str,
    },
}

impl RecipeDraft {
    /// Drafts the recipe of the project in `directory`. `find_tag` returns the newest version tag of its repository.
    pub fn from_project(
        directory: &Path,
        package_names: &PackageNames,
        find_tag: &dyn Fn() -> Option<String>,
    ) -> Result<Self> {
        let mut draft = draft_by_project_type(directory, package_names)?;
        if !regex!(r"^[A-Za-z0-9_][ -~]*$").is_match(&draft.name) {
            let message = format!("the project name `{}` is not a valid package name", draft.name);
            return Err(create_hinted_error(
                message,
                "a package name consists of ASCII letters, digits, `-`, `_` and `.`",
            ));
        }
        if draft.version.is_empty() {
            draft.version = infer_version(directory, find_tag().as_deref());
            draft.notes.push(format!("the project's files give no version; check `{}` under `context`", draft.version));
        }
        if draft.summary.as_ref().is_some_and(|summary| summary.contains(char::REPLACEMENT_CHARACTER)) {
            draft.notes.push("the project's summary is not valid UTF-8; correct `summary` under `about`".to_owned());
        }
        if draft.license_files.is_empty() {
            draft.license_files = license::find_license_files(&draft.source_directory)?;
        }
        Ok(draft)
    }

    /// Drafts the recipe of a pure wheel that is unpacked in `directory`.
    pub fn from_wheel(directory: &Path, package_names: &PackageNames) -> Result<Self> {
        python::draft_wheel(directory, package_names)
    }

    /// Sets the SPDX expression for the project's `declared` license, with a note if that is inferred.
    fn set_license(&mut self, declared: Option<&str>) {
        let Some(declared) = declared else { return };
        self.license = license::to_spdx_expression(declared);
        // Cargo's former syntax has `/` for `OR`.
        let normalize = |text: &str| text.to_lowercase().replace('/', "or").replace(' ', "");
        if let Some(expression) = self.license.as_ref().filter(|text| normalize(text) != normalize(declared)) {
            self.notes.push(format!("the license `{declared}` is taken to be `{expression}`; check it under `about`"));
        }
    }

    /// The name and the text of each file of the recipe. `with_matrix` adds the cpu, gpu and mkl variants.
    pub fn format_files(&self, origin: &SourceOrigin, with_matrix: bool) -> Result<Vec<(&'static str, String)>> {
        let mut files = vec![("recipe.yaml", yaml_writer::format_recipe(self, origin, with_matrix)?)];
        let variants = yaml_writer::format_variants(self, with_matrix);
        if !variants.is_empty() {
            files.push(("variants.yaml", variants));
        }
        Ok(files)
    }
}

fn draft_by_project_type(directory: &Path, package_names: &PackageNames) -> Result<RecipeDraft> {
    if metadata::is_python_project(directory)? {
        return python::draft_project(directory, package_names);
    }
    if r_package::is_r_package(directory)? {
        return r_package::draft_project(directory, package_names);
    }
    if directory.join("Cargo.toml").is_file() {
        return cargo::draft_project(directory);
    }
    if directory.join("CMakeLists.txt").is_file() {
        return cmake::draft_project(directory, package_names);
    }
    if directory.join("setup.py").is_file() {
        return python::draft_project(directory, package_names);
    }
    let file_names = "`pyproject.toml`, `setup.py`, `DESCRIPTION`, `Cargo.toml` or `CMakeLists.txt`";
    let message = format!("`{}` has no {file_names}", directory.display());
    Err(create_hinted_error(message, "name the project's directory, or a published package with `--pypi NAME`"))
}

/// The version in `tag`, or else in the name of `directory`, or else `0.0.0`.
fn infer_version(directory: &Path, tag: Option<&str>) -> String {
    let directory_name = directory.file_name().unwrap_or_default().to_string_lossy();
    tag.and_then(version::find_version)
        .or_else(|| version::find_version(&directory_name))
        .unwrap_or_else(|| "0.0.0".to_owned())
}
