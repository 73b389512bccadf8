//! Sets up the environments and the work directory of one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::declared_inputs::list_unobserved_variables;
use super::log::Log;
use super::source_variables::find_read_variables;
use super::task_results::{SourceReport, TaskResults};
use super::test_runner::create_install_request;
use super::vendoring::vendor_dependencies;
use crate::build::{Build, BuildContext, Stage};
use crate::environment::{self, InstalledEnvironment, Installer};
use crate::plan::NodeId;
use crate::record::SolvedEnvironment;
use crate::{fs, parallel};

/// Installs `base_system`. With an empty cache, the packages of the other environments are fetched meanwhile.
fn create_installer(results: &TaskResults, id: NodeId, base_system: Option<&SolvedEnvironment>) -> Result<Installer> {
    let resolved = results.prepared.resolved;
    let channels = &resolved.project.channels[id];
    let unit = &resolved.plan().nodes[id].unit;
    let install = || resolved.session().create_installer_on(unit.platforms.build, base_system, channels);
    let plain_installer = resolved.session().create_installer(unit.platforms.build)?;
    if base_system.is_none_or(|environment| plain_installer.has_base_system(environment)) {
        return install();
    }
    let solved = resolved.resolver.get(id);
    let environments = unit.steps.needs_sandbox().then_some(&solved.build).into_iter().chain([&solved.host]);
    let packages = environments.flat_map(|environment| &environment.solution.packages);
    parallel::join(|| plain_installer.prefetch_packages(packages, channels), install).1
}

/// The host environment, and the build environment if the node needs one.
fn install_environments(
    results: &TaskResults,
    id: NodeId,
    installer: &Installer,
) -> Result<(InstalledEnvironment, Option<InstalledEnvironment>)> {
    let resolved = results.prepared.resolved;
    let unit = &resolved.plan().nodes[id].unit;
    let solved = resolved.resolver.get(id);
    let host_directory = environment::compute_host_directory(&installer.sandbox)?;
    let install = |prefix_directory: &str, environment: &SolvedEnvironment| {
        let request = create_install_request(prefix_directory, environment, &resolved.project.channels[id]);
        installer.install(&request, &|package| results.extract_sibling(package))
    };
    // Without a script, the build environment serves only to compile bytecode in a cross build.
    let compiles_bytecode = unit.platforms.is_cross() && solved.host.find_package("python").is_some();
    let needs_build_environment = !unit.environments.is_merged && (unit.steps.needs_sandbox() || compiles_bytecode);
    let (host, build) = parallel::join(
        || install(&host_directory, &solved.host),
        || {
            if needs_build_environment {
                install(environment::BUILD_ENV_DIRECTORY, &solved.build).map(Some)
            } else {
                Ok(None)
            }
        },
    );
    Ok((host.context("cannot install the host environment")?, build.context("cannot install the build environment")?))
}

/// Installs the environments of `id`, and calls `work` with its build, which has no work directory yet.
pub fn open_build<T>(
    results: &TaskResults,
    id: NodeId,
    log: &mut Log,
    work: impl FnOnce(Build, &mut Log) -> Result<T>,
) -> Result<T> {
    let prepared = results.prepared;
    let project = prepared.resolved.project;
    let session = &project.session;
    let node = &project.plan.nodes[id];
    log.start_step("installing environments");
    let base_system = prepared.resolved.select_base_system(id)?;
    let installer = create_installer(results, id, base_system.as_deref())?;
    let (host_environment, build_environment) = install_environments(results, id, &installer)?;
    let recipe_layer = results.get_recipe_layer()?;
    let base = match node.base {
        Some(base) => Some(results.stages.lock().get(&base).cloned().context("its base output has not run")?),
        None => None,
    };
    let context = BuildContext {
        cache: session.cache(),
        sandbox: &installer.sandbox,
        host_environment: &project.host_environment,
        access: session.settings.access.clone(),
        core_count: session.context.core_count,
        recipe_layer: &recipe_layer,
        variables: prepared.inputs.get_sources(id).variables.clone(),
    };
    let solved = prepared.resolved.resolver.get(id);
    work(Build::new(&node.unit, solved, context, host_environment, build_environment, base)?, log)
}

/// Whether a node that runs starts from the files of `id`.
pub fn has_dependents(results: &TaskResults, id: NodeId) -> bool {
    let nodes = &results.prepared.resolved.plan().nodes;
    results.prepared.running.iter().any(|other| nodes[*other].base == Some(id))
}

/// The stage whose work directory `build` uses itself, and not a copy of.
pub fn find_shared_stage(build: &Build) -> Option<Arc<Stage>> {
    build.base.clone().filter(|_| build.unit.base.as_ref().is_some_and(|base| base.shares_work_directory))
}

/// Fills the work directory of `build`, and sets up its compiler cache. The caller holds the lock of a shared stage.
pub fn prepare_script(results: &TaskResults, id: NodeId, build: &mut Build, log: &mut Log) -> Result<SourceReport> {
    log.start_step("placing sources");
    let work_directory = build.get_own_work_directory();
    let has_sources = !results.prepared.inputs.get_sources(id).sources.is_empty();
    if let Some(stage) = find_shared_stage(build) {
        fs::move_path(&stage.get_work_directory(), &work_directory)?;
    } else if let Some(stage) = &build.base
        && (build.unit.steps.needs_sandbox() || has_dependents(results, id) || has_sources)
    {
        fs::copy_tree(&stage.get_work_directory(), &work_directory)?;
    }
    let source_report = stage_sources(results, id, build, log)?;
    enable_compiler_cache(results, id, build)?;
    Ok(source_report)
}

pub fn enable_compiler_cache(results: &TaskResults, id: NodeId, build: &mut Build) -> Result<()> {
    if let Some(compiler_cache) = results.compilers.create_cache(results.prepared, id, build)? {
        build.enable_compiler_cache(compiler_cache);
    }
    Ok(())
}

fn stage_sources(results: &TaskResults, id: NodeId, build: &mut Build, log: &mut Log) -> Result<SourceReport> {
    let project = results.prepared.resolved.project;
    let node = &project.plan.nodes[id];
    let sources = &results.prepared.inputs.get_sources(id).sources;
    let work_directory = build.get_own_work_directory();
    let mut warnings = Vec::new();
    if node.base.is_none() || !sources.is_empty() {
        warnings = project.template_context.sources.stage_sources(sources, &work_directory)?;
    }
    for warning in &warnings {
        log.warn(warning);
    }
    let mut variables = BTreeMap::new();
    if node.unit.steps.needs_sandbox() {
        let names = find_read_variables(&work_directory, &list_unobserved_variables(project, id)?)?;
        variables = node.unit.script_variables.clone();
        variables.retain(|name, _| names.contains(name));
    }
    let vendored = vendor_dependencies(results.prepared, id, build, log)?;
    warnings.extend_from_slice(&vendored.warnings);
    Ok(SourceReport { variables, warnings, vendored })
}
