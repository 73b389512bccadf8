//! Stores a package's tests in the package, in rattler-build's layout. Those of a meta.yaml are also stored in
//! conda-build's.

use std::mem;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::format_examples;
use crate::archive::Entry;
use crate::build::Build;
use crate::environment::{RECIPE_DIRECTORY, quote_shell_word};
use crate::fs;
use crate::model::{LATE_VARIABLES, PathFilter, Script, Test, TestKind, substitute_late_variables, test_variables};
use crate::record::{CONDA_BUILD_TESTS_DIRECTORY, CONTENTS_TESTS_PATH, TEST_FILES_DIRECTORY, TESTS_DIRECTORY};

/// The archive entries that store a package's tests.
#[derive(Default)]
pub(super) struct TestEntries {
    /// The entries under `info/`.
    pub info: Vec<Entry>,
    /// The test files that are installed with the package.
    pub payload: Vec<Entry>,
}

pub(super) fn collect_tests(
    tests: &[Test],
    build: &Build,
    package_name: &str,
    warnings: &mut Vec<String>,
) -> Result<TestEntries> {
    let mut entries = TestEntries::default();
    let mut definitions: Vec<Value> = Vec::new();
    let mut contents_tests = Vec::new();
    for test in tests {
        let definition = match &test.kind {
            TestKind::Script { script, source_files, recipe_files, installs_files } => {
                let index = definitions.len();
                let directory = if *installs_files {
                    format!("{TEST_FILES_DIRECTORY}/{package_name}/{index}")
                } else {
                    format!("{TESTS_DIRECTORY}/{index}")
                };
                let files = collect_script_files(build, recipe_files, source_files, &directory, warnings)?;
                let mut script = script.clone();
                if *installs_files && !files.is_empty() {
                    script.cwd = Some(directory);
                    entries.payload.extend(files);
                } else {
                    entries.info.extend(files.iter().cloned());
                    if index == 0 && !*installs_files && !script.env.contains_key(test_variables::BACKEND) {
                        entries.info.extend(create_conda_build_test(test, &script, files, &directory)?);
                    }
                }
                describe_script_test(test, script)
            }
            TestKind::Python { imports, pip_check, versions } if versions.is_empty() => {
                json!({ "python": { "imports": imports, "pip_check": pip_check } })
            }
            TestKind::Python { imports, pip_check, versions } => {
                json!({ "python": { "imports": imports, "pip_check": pip_check, "python_version": versions } })
            }
            TestKind::Perl(modules) => json!({ "perl": { "uses": modules } }),
            TestKind::R(libraries) => json!({ "r": { "libraries": libraries } }),
            TestKind::Ruby(modules) => json!({ "ruby": { "requires": modules } }),
            TestKind::Downstream(spec) => json!({ "downstream": spec }),
            TestKind::Contents(contents) => {
                contents_tests.push(contents);
                continue;
            }
        };
        definitions.push(definition);
    }
    if !definitions.is_empty() {
        entries
            .info
            .push(Entry::from_bytes(format!("{TESTS_DIRECTORY}/tests.yaml"), yaml_serde::to_string(&definitions)?));
    }
    if !contents_tests.is_empty() {
        entries.info.push(Entry::from_bytes(CONTENTS_TESTS_PATH, serde_json::to_vec(&contents_tests)?));
    }
    Ok(entries)
}

/// The entries with which `conda-build --test` runs `script`. `files` are those of the test, under `directory`.
fn create_conda_build_test(test: &Test, script: &Script, files: Vec<Entry>, directory: &str) -> Result<Vec<Entry>> {
    let mut text = String::new();
    for (name, value) in &script.env {
        text += &format!("export {}\n", quote_shell_word(&format!("{name}={value}"))?);
    }
    let references = LATE_VARIABLES.iter().map(|name| ((*name).to_owned(), format!("${{{name}}}"))).collect();
    text += &substitute_late_variables(&script.content, &references);
    // The script may write a `run_test.sh` of its own, so bash must have read all of this one by then.
    let mut entries = vec![
        Entry::from_bytes(
            format!("{CONDA_BUILD_TESTS_DIRECTORY}/run_test.sh"),
            format!("{{\nset -ex\n{text}\nexit\n}}\n"),
        ),
        Entry::from_bytes(
            format!("{CONDA_BUILD_TESTS_DIRECTORY}/test_time_dependencies.json"),
            serde_json::to_vec(&test.run)?,
        ),
    ];
    for file in files {
        entries.push(Entry { path: file.path.replacen(directory, CONDA_BUILD_TESTS_DIRECTORY, 1), ..file });
    }
    Ok(entries.into_iter().unique_by(|entry| entry.path.clone()).collect())
}

fn describe_script_test(test: &Test, mut script: Script) -> Value {
    let passed_variables = mem::take(&mut script.passed_variables);
    let mut definition = json!({ "script": script, "requirements": { "run": test.run, "build": test.build } });
    if !passed_variables.is_empty() {
        definition["passed_variables"] = passed_variables.into();
    }
    definition
}

/// The files of one script test, under `destination`. A source file overrides a recipe file with the same path.
fn collect_script_files(
    build: &Build,
    recipe_files: &PathFilter,
    source_files: &PathFilter,
    destination: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Entry>> {
    let mut files =
        collect_files(recipe_files, &build.context.recipe_layer.join(RECIPE_DIRECTORY), destination, warnings)?;
    files.extend(collect_files(source_files, &build.get_work_directory(), destination, warnings)?);
    Ok(files.into_iter().rev().unique_by(|entry| entry.path.clone()).collect())
}

/// An entry under `destination` for each file in `source_directory` that matches `selection`.
fn collect_files(
    selection: &PathFilter,
    source_directory: &Path,
    destination: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Entry>> {
    if selection.is_empty() {
        return Ok(Vec::new());
    }
    let listing = if source_directory.exists() {
        fs::walk(source_directory, |path, _| !path.ends_with(".git") && !path.ends_with("__pycache__"))?
    } else {
        Vec::new()
    };
    let unmatched = selection.include.list_unmatched(listing.iter().map(|(path, _)| path));
    if !unmatched.is_empty() {
        warnings.push(format!("no file matches {} under a test's files", format_examples(unmatched)));
    }
    listing
        .into_iter()
        .filter(|(path, metadata)| !metadata.is_dir() && selection.matches(path))
        .map(|(path, _)| Entry::from_path(&Path::new(destination).join(&path), &source_directory.join(path)))
        .collect()
}
