//! Reads the tests that are stored in a package from diecast, rattler-build or conda-build.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use rattler_conda_types::package::{IndexJson, PackageFile};

use super::test_run::{TestRun, create_test_runs};
use crate::diagnostic::File;
use crate::fs::ConfinedReader;
use crate::model::{ContentsTest, PackageId, Platforms, Script, Test, TestKind, Variant, format_variant_value};
use crate::recipe::read_stored_tests;
use crate::record::{CONDA_BUILD_TESTS_DIRECTORY, CONTENTS_TESTS_PATH, TESTS_DIRECTORY};

/// The files that record a package's variant. A later file overrides an earlier one.
const VARIANT_FILES: [&str; 3] =
    ["info/hash_input.json", "info/recipe/conda_build_config.yaml", "info/recipe/variant_config.yaml"];

/// The tests of a package, and the metadata that running them needs.
pub struct StoredTests {
    pub id: PackageId,
    pub index: IndexJson,
    pub tests: Vec<Test>,
    pub runs: Vec<TestRun>,
    /// The scalar values of the variant that the package was built for.
    pub variables: BTreeMap<String, String>,
}

impl StoredTests {
    /// Reads the package that is unpacked in `directory`.
    pub fn read(directory: &Path, platforms: Platforms) -> Result<Self> {
        let index = IndexJson::from_package_directory(directory).context("cannot read `info/index.json`")?;
        let id = PackageId {
            name: index.name.as_normalized().to_owned(),
            version: index.version.to_string(),
            build: index.build.to_string(),
            subdir: index.subdir.as_deref().map_or(Ok(platforms.host), str::parse)?,
        };
        let reader = ConfinedReader::from_directory(directory);
        let tests = read_tests(&reader, platforms)?;
        let mut runs = create_test_runs(&tests)?;
        // diecast stores the tests of a meta.yaml in both layouts.
        if tests.is_empty()
            && let Some(run) = read_conda_build_tests(&reader)?
        {
            runs.push(run);
        }
        Ok(Self { id, index, tests, runs, variables: read_variant_variables(&reader) })
    }
}

fn read_tests(reader: &ConfinedReader, platforms: Platforms) -> Result<Vec<Test>> {
    let mut tests = match reader.resolve_file(Path::new(TESTS_DIRECTORY).join("tests.yaml")) {
        Some(location) => read_stored_tests(&File::read(&location)?, platforms)?,
        None => Vec::new(),
    };
    if reader.resolve_file(CONTENTS_TESTS_PATH).is_some() {
        let contents_tests: Vec<ContentsTest> = serde_json::from_slice(&reader.read(CONTENTS_TESTS_PATH)?)
            .with_context(|| format!("`{CONTENTS_TESTS_PATH}` is not valid"))?;
        tests.extend(contents_tests.into_iter().map(|contents| Test::new(TestKind::Contents(contents))));
    }
    Ok(tests)
}

/// One run for all scripts in [`CONDA_BUILD_TESTS_DIRECTORY`], or `None` if there is no script.
fn read_conda_build_tests(reader: &ConfinedReader) -> Result<Option<TestRun>> {
    let directory = Path::new(CONDA_BUILD_TESTS_DIRECTORY);
    let interpreters = [
        ("py", "python -s", Some("python")),
        ("pl", "perl", Some("perl")),
        ("lua", "lua", Some("lua")),
        ("r", "Rscript", Some("r-base")),
        ("sh", "bash -ex", None),
    ];
    let mut content = String::new();
    let mut interpreter_specs = Vec::new();
    for (extension, interpreter, package_name) in interpreters {
        let file_name = format!("run_test.{extension}");
        if reader.resolve(directory.join(&file_name)).is_some() {
            content += &format!("{interpreter} {file_name}\n");
            interpreter_specs.extend(package_name.map(str::to_owned));
        }
    }
    let specs_path = directory.join("test_time_dependencies.json");
    let specs: Vec<String> = match reader.resolve(&specs_path) {
        Some(_) => serde_json::from_slice(&reader.read(specs_path)?)?,
        None => Vec::new(),
    };
    if content.is_empty() {
        return Ok(None);
    }
    Ok(Some(TestRun {
        index: 0,
        name: "test 1 (script)".to_owned(),
        specs: [specs, interpreter_specs].concat(),
        build_specs: Vec::new(),
        script: Script { content, ..Script::default() },
        files_directory: CONDA_BUILD_TESTS_DIRECTORY.to_owned(),
    }))
}

/// The scalar values in [`VARIANT_FILES`]. A file that is missing or invalid is skipped.
fn read_variant_variables(reader: &ConfinedReader) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for path in VARIANT_FILES {
        let Ok(bytes) = reader.read(path) else { continue };
        let Ok(variant) = yaml_serde::from_slice::<Variant>(&bytes) else { continue };
        for (name, value) in variant {
            if !value.is_array() && !value.is_object() && !name.contains('=') {
                variables.insert(name, format_variant_value(&value));
            }
        }
    }
    variables
}
