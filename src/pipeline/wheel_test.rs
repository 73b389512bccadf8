//! Tests a build's wheels in a Python that lacks the package and its conda libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rattler_conda_types::package::{IndexJson, PackageFile};

use super::build_cache::BuiltPackage;
use super::log::Log;
use super::test_runner::{TestEnvironments, Tester};
use crate::environment::SiblingLocator;
use crate::graph::find_reachable;
use crate::model::{Test, parse_spec_name};
use crate::testing::{self, PackageUnderTest, TestRun};

/// The part of `environments` that stands for a Python installation: the interpreter, the Python packages among the
/// dependencies, what `run` asks for, and `external_packages`. So a wheel's test needs no solve and no lock entry.
fn remove_conda_libraries(
    tester: &Tester,
    run: &TestRun,
    environments: TestEnvironments,
    external_packages: &BTreeSet<String>,
    siblings: SiblingLocator,
) -> Result<TestEnvironments> {
    let mut environment = (*environments.run).clone();
    let packages = &mut environment.solution.packages;
    packages.retain(|package| package.name() != tester.package_id.name);
    let mut dependencies: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for package in &*packages {
        let directory = if package.is_sibling() {
            siblings(package)?
        } else {
            tester.session.channels.get_package_directory(package, tester.channels)?
        };
        let index = IndexJson::from_package_directory(directory)?;
        dependencies
            .insert(package.name().to_owned(), index.depends.iter().map(|spec| parse_spec_name(spec)).collect());
    }
    let python_packages = dependencies
        .iter()
        .filter(|(_, names)| names.iter().any(|name| name == "python"))
        .map(|(name, _)| name.clone());
    let requested = run.specs.iter().map(|spec| parse_spec_name(spec)).chain(external_packages.iter().cloned());
    let roots: Vec<String> = python_packages.chain(requested).chain(["python".to_owned()]).collect();
    let kept = find_reachable(roots.iter().map(String::as_str), |name| {
        dependencies.get(name).into_iter().flatten().map(String::as_str)
    });
    packages.retain(|package| kept.contains(package.name()));
    Ok(TestEnvironments { run: Arc::new(environment), ..environments })
}

/// Runs the import tests among `tests`, and the scripts that ask for it, on the portable wheels of `built`. A test that is
/// skipped for the package is skipped here too.
pub fn run_wheel_tests(
    tester: &Tester,
    tests: &[Test],
    built: &BuiltPackage,
    subject: &PackageUnderTest,
    siblings: SiblingLocator,
    log: &mut Log,
) -> Result<()> {
    let Some(external_packages) = &built.products.wheel_test_packages else { return Ok(()) };
    let wheels: Vec<PathBuf> = built.products.wheels.iter().map(|(name, _)| built.directory.join(name)).collect();
    let subject = PackageUnderTest { wheels: &wheels, ..*subject };
    // `debug` opens the tests of the package only.
    log.debug_command = None;
    for run in testing::create_wheel_runs(tests)? {
        if tester.find_run_skip_reason(&run)?.is_some() {
            continue;
        }
        let environments = tester.solve_environments(&run)?;
        let environments = remove_conda_libraries(tester, &run, environments, external_packages, siblings)?;
        let run = TestRun { name: format!("{} on the wheel", run.name), ..run };
        tester
            .run_script(&run, &environments, &subject, siblings, log)
            .context("the wheel does not work without conda")?;
    }
    Ok(())
}
