//! Checks the libraries that a package's binaries need against the environment that the package runs in.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::build_cache::Artifact;
use super::log::Log;
use super::task_results::TaskResults;
use super::test_runner::create_install_request;
use super::test_task::list_test_dependencies;
use crate::environment::TEST_ENV_DIRECTORY;
use crate::model::{Package, Severity, parse_spec_name};
use crate::packaging::UnresolvedLibrary;
use crate::plan::{NodeId, Plan};
use crate::resolve::{SolveRequest, Unsolvable};
use crate::testing::{self, RunEnvironment};

/// The files of the run environment of `id`. `None` if the channels cannot solve it.
fn list_run_environment(results: &TaskResults, id: NodeId) -> Result<Option<RunEnvironment>> {
    let resolved = results.prepared.resolved;
    let depends = resolved.resolver.compute_final_dependencies(id)?.depends;
    let own_name = resolved.get_package_id(id)?.name.clone();
    let direct = depends.iter().map(|spec| parse_spec_name(spec)).chain([own_name]).collect();
    if depends.iter().all(|spec| spec.starts_with("__")) {
        return Ok(Some(RunEnvironment { files: BTreeMap::new(), direct_packages: direct }));
    }
    let tester = resolved.create_tester(id)?;
    let dependencies = list_test_dependencies(results.prepared, id)?;
    let built_ids = dependencies.into_iter().filter_map(|other| resolved.get_package_id(other).ok()).collect_vec();
    let solve_request = SolveRequest {
        label: String::new(),
        platform: tester.platforms.host,
        specs: vec![tester.format_exact_spec()],
        virtuals: Some(tester.solver.list_platform_virtuals(tester.platforms.host, &tester.implied_virtuals)),
        local_candidates: tester
            .candidates
            .iter()
            .filter(|candidate| built_ids.contains(&&candidate.id))
            .cloned()
            .collect(),
        channels: tester.channels,
        is_lockable: false,
        is_test: true,
    };
    let environment = match tester.solver.solve(&solve_request) {
        Err(error) if error.is::<Unsolvable>() => return Ok(None),
        solved => solved?,
    };
    let installer = tester.session.create_installer(tester.platforms.build)?;
    let install_request = create_install_request(TEST_ENV_DIRECTORY, &environment, tester.channels);
    let files = installer.list_files(&install_request, &|package| results.extract_sibling(package))?;
    Ok(Some(RunEnvironment { files, direct_packages: direct }))
}

/// Whether an output that depends on `package` selects `path` by name, as a separate package of plugins does.
fn is_in_dependent_sibling(plan: &Plan, package: &Package, path: &Path) -> bool {
    plan.list_packages().any(|(_, sibling)| {
        let selection = &sibling.files.selection;
        sibling.run.iter().any(|requirement| requirement.dependency.get_package_name() == package.name)
            && selection.include.matches(path)
            && selection.matches(path)
    })
}

/// Fails if a binary of the package can never load, and returns the warnings. It runs whether or not tests do.
pub fn check_libraries(results: &TaskResults, id: NodeId, package: &Package) -> Result<Vec<String>> {
    let prepared = results.prepared;
    let resolved = prepared.resolved;
    let Some(Artifact::Built(built)) = results.get_artifact(id) else { return Ok(Vec::new()) };
    let unresolved = &built.products.unresolved_libraries;
    if unresolved.is_empty() || resolved.project.replayed.is_some() {
        return Ok(Vec::new());
    }
    let mut log = Log::append(resolved.session(), resolved.plan().format_label(id), prepared.get_log_path(id))?;
    let is_strict = package.packaging.overlinking == Severity::Error
        || prepared.inputs.get_strictness(id).overlinking == Some(true);
    let environment = if unresolved.iter().any(UnresolvedLibrary::needs_run_environment) {
        list_run_environment(results, id).context("cannot read the run environment to check the libraries")
    } else {
        Ok(None)
    };
    let constraints = resolved.resolver.compute_final_dependencies(id)?.constrains;
    let may_be_installed = |library: &UnresolvedLibrary| match &library.host_provider {
        Some(provider) => constraints.iter().any(|spec| parse_spec_name(spec) == *provider),
        None => library.candidates.iter().any(|path| is_in_dependent_sibling(resolved.plan(), package, path)),
    };
    let warnings = environment.and_then(|environment| {
        testing::check_libraries(unresolved, environment.as_ref(), may_be_installed, is_strict)
    });
    for warning in warnings.iter().flatten() {
        log.warn(warning);
    }
    log.finish(warnings)
}
