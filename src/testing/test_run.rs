//! Converts a package's tests into scripts, each with the specs of its environment.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::environment::quote_shell_word;
use crate::model::{Dependency, Requirement, Script, Test, TestKind, test_variables};
use crate::record::TESTS_DIRECTORY;

/// One script to run in one environment.
#[derive(Debug, Clone, Serialize)]
pub struct TestRun {
    /// The index of its test among those that run scripts.
    pub index: usize,
    pub name: String,
    /// Installed in the same prefix as the package.
    pub specs: Vec<String>,
    /// Installed in a second prefix, for the build platform.
    pub build_specs: Vec<String>,
    pub script: Script,
    /// The directory in the package that is copied to the script's work directory, if it exists.
    pub files_directory: String,
}

impl TestRun {
    fn get_variable(&self, name: &str) -> &str {
        self.script.env.get(name).map_or("", String::as_str)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.get_variable(test_variables::TAGS).split(' ').contains(&tag)
    }

    /// Whether the test's manifest disables the whole test.
    pub fn is_disabled(&self) -> bool {
        self.get_variable(test_variables::DISABLED).lines().contains(&self.get_variable(test_variables::NAME))
    }

    pub fn needs_device(&self) -> bool {
        !self.get_variable(test_variables::DEVICE).is_empty()
    }

    /// The reason to skip the test, if it needs a device that is unavailable. An emulated executable cannot use the
    /// devices of the host system.
    pub fn find_missing_device(&self, is_emulated: bool) -> Option<String> {
        let backend = self.get_variable(test_variables::BACKEND);
        let device_paths = self.get_variable(test_variables::DEVICE);
        let first_path = device_paths.lines().next()?;
        if is_emulated {
            return Some(format!("no {backend} device under emulation"));
        }
        if device_paths.lines().any(|path| Path::new(path).exists()) {
            return None;
        }
        Some(format!("no {backend} device: `{first_path}` does not exist"))
    }
}

/// Whether `test` is skipped on a system that lacks a device.
pub fn needs_device(test: &Test) -> bool {
    let TestKind::Script { script, .. } = &test.kind else { return false };
    script.env.get(test_variables::DEVICE).is_some_and(|paths| !paths.is_empty())
}

/// The parts of a [`TestRun`] that depend on the kind of the test.
struct TestScript {
    label: String,
    /// The specs that the script needs besides the test's requirements.
    implied_specs: Vec<String>,
    script: Script,
}

/// The runs for `tests`, whose requirements must be plain specs.
pub fn create_test_runs(tests: &[Test]) -> Result<Vec<TestRun>> {
    let mut runs = Vec::new();
    let numbered_tests = tests.iter().filter(|test| !matches!(test.kind, TestKind::Contents(_))).enumerate();
    for (index, test) in numbered_tests {
        for TestScript { label, implied_specs, script } in create_scripts(&test.kind)? {
            runs.push(TestRun {
                index,
                name: format!("test {} ({label})", index + 1),
                specs: [to_specs(&test.run), implied_specs].concat(),
                build_specs: to_specs(&test.build),
                script,
                files_directory: format!("{TESTS_DIRECTORY}/{index}"),
            });
        }
    }
    Ok(runs)
}

/// The runs for wheels: those of `tests` that ask for it, and the imports of the others.
pub fn create_wheel_runs(tests: &[Test]) -> Result<Vec<TestRun>> {
    let numbered_tests = tests.iter().filter(|test| !matches!(test.kind, TestKind::Contents(_))).collect_vec();
    let mut runs = Vec::new();
    for mut run in create_test_runs(tests)? {
        let test = numbered_tests[run.index];
        let imports = if let TestKind::Python { imports, .. } = &test.kind { imports } else { &test.script_imports };
        if !run.has_tag(test_variables::WHEEL_TAG) {
            if imports.is_empty() {
                continue;
            }
            run.script.content = create_import_script(imports)?.content;
        }
        runs.push(run);
    }
    Ok(runs)
}

fn create_import_script(imports: &[String]) -> Result<Script> {
    create_inline_script("python -c", imports.iter().map(|name| format!("import {name}")))
}

fn create_scripts(kind: &TestKind) -> Result<Vec<TestScript>> {
    let test_script = match kind {
        TestKind::Script { script, .. } => {
            TestScript { label: format_script_label(script), implied_specs: Vec::new(), script: script.clone() }
        }
        TestKind::Perl(modules) => TestScript {
            label: "perl".to_owned(),
            implied_specs: vec!["perl".to_owned()],
            script: create_inline_script("perl -e", modules.iter().map(|name| format!("use {name};")))?,
        },
        TestKind::R(libraries) => TestScript {
            label: "r".to_owned(),
            implied_specs: vec!["r-base".to_owned()],
            script: create_inline_script("Rscript - <<<", libraries.iter().map(|name| format!("library({name})")))?,
        },
        TestKind::Ruby(modules) => TestScript {
            label: "ruby".to_owned(),
            implied_specs: vec!["ruby".to_owned()],
            script: create_inline_script("ruby -e", modules.iter().map(|name| format!("require {name:?}")))?,
        },
        TestKind::Python { imports, pip_check, versions } => {
            return create_python_scripts(imports, *pip_check, versions);
        }
        TestKind::Downstream(_) | TestKind::Contents(_) => return Ok(Vec::new()),
    };
    Ok(vec![test_script])
}

/// One script for each of `versions`, or one for any Python if `versions` is empty.
fn create_python_scripts(imports: &[String], pip_check: bool, versions: &[String]) -> Result<Vec<TestScript>> {
    let mut script = create_import_script(imports)?;
    if pip_check {
        script.content += "\npython -m pip --disable-pip-version-check check";
    }
    let mut python_specs = versions.iter().map(|version| format_python_spec(version)).collect_vec();
    if python_specs.is_empty() {
        python_specs.push("python".to_owned());
    }
    let mut scripts = Vec::new();
    for python_spec in python_specs {
        let mut implied_specs = vec![python_spec.clone()];
        if pip_check {
            implied_specs.push("pip".to_owned());
        }
        scripts.push(TestScript { label: python_spec, implied_specs, script: script.clone() });
    }
    Ok(scripts)
}

/// A `version` without an operator or a wildcard matches every version that starts with it.
fn format_python_spec(version: &str) -> String {
    let is_bare = version.starts_with(|first: char| first.is_ascii_digit()) && !version.contains(['*', ' ']);
    if is_bare { format!("python {version}.*") } else { format!("python {version}") }
}

fn format_script_label(script: &Script) -> String {
    let label =
        [test_variables::NAME, test_variables::BACKEND].iter().filter_map(|name| script.env.get(*name)).join(" on ");
    if label.is_empty() { "script".to_owned() } else { label }
}

/// A script that passes `lines` to `command` as one argument.
fn create_inline_script(command: &str, mut lines: impl Iterator<Item = String>) -> Result<Script> {
    Ok(Script { content: format!("{command} {}", quote_shell_word(&lines.join("\n"))?), ..Script::default() })
}

fn to_specs(requirements: &[Requirement]) -> Vec<String> {
    let to_spec = |requirement: &Requirement| match &requirement.dependency {
        Dependency::Spec(spec) => spec.clone(),
        other => other.get_package_name(),
    };
    requirements.iter().map(to_spec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_python_version_gets_a_wildcard() {
        let cases = [
            ("3.12", "python 3.12.*"),
            ("3.12.*", "python 3.12.*"),
            (">=3.10", "python >=3.10"),
            ("3.13.1 cp313t", "python 3.13.1 cp313t"),
        ];
        for (version, expected) in cases {
            assert_eq!(format_python_spec(version), expected);
        }
    }
}
