//! Gives a build the cargo, Go and npm dependencies that its sources pin.

use anyhow::Result;

use super::cargo_locks::{needs_vendoring, stage_lineage_sources};
use super::log::Log;
use super::prepared::PreparedBuild;
use crate::build::Build;
use crate::plan::NodeId;
use crate::vendor::{self, Downloader, ProjectTree, VendorContext, VendorReport, cargo};

/// Call it after the sources of `build` are staged, and before its script runs.
pub fn vendor_dependencies(
    prepared: &PreparedBuild,
    id: NodeId,
    build: &mut Build,
    log: &mut Log,
) -> Result<VendorReport> {
    let project = prepared.resolved.project;
    let session = &project.session;
    let tools = vendor::list_installed_tools(build.build_environment.iter().chain([&build.host]));
    if tools.is_empty() || !needs_vendoring(prepared.resolved, id) {
        return Ok(VendorReport::default());
    }
    log.start_step("fetching language dependencies");
    let work_directory = build.get_own_work_directory();
    // An earlier script could write a lock file whose URLs carry its secrets out of the sandbox.
    let unchanged_sources = build.base.as_ref().map(|_| session.cache().create_temp_directory()).transpose()?;
    // This fails if a patch needs a file that an earlier script creates.
    let staging_error = unchanged_sources.as_ref().and_then(|path| stage_lineage_sources(project, id, path).err());
    let source_directory = unchanged_sources.as_deref().unwrap_or(&work_directory);
    let cargo_locks = &prepared.inputs.get_sources(id).cargo_locks;
    for file in &cargo_locks.files {
        for directory in [source_directory, &work_directory] {
            cargo::write_lock_file(directory, &file.path, &file.text)?;
        }
    }
    let context = VendorContext {
        downloader: Downloader::new(session.cache(), &session.http_client),
        sources: &session.create_sources(project.plan.recipe.directory.clone()),
        host_environment: &session.context.host_environment,
        upper_directory: build.workspace.upper_directory(),
        sandbox_root: build.context.sandbox.root(),
    };
    let mut report = vendor::vendor_dependencies(&context, &tools, &ProjectTree::scan(source_directory)?)?;
    report.warnings.extend_from_slice(&cargo_locks.warnings);
    report.is_incomplete |= cargo_locks.is_incomplete;
    if let Some(error) = staging_error {
        report.warnings.push(format!("lock files may be missed, since the sources cannot be staged alone: {error:#}"));
        report.is_incomplete = true;
    }
    for warning in &report.warnings {
        log.warn(warning);
    }
    build.context.variables.extend(report.variables.clone());
    Ok(report)
}
