//! Takes one recipe through every stage, from its solves to the output directory.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::event::Event;
use super::executor::execute;
use super::options::{BuildOptions, RecipeSelection};
use super::output_directory::{deliver_all, deliver_finished};
use super::prepared::PreparedBuild;
use super::project::{NodeFailures, Project};
use super::report::Outcome;
use super::reproducibility::check_reproducible;
use super::resolved::ResolvedProject;
use super::session::Session;
use super::test_task::list_pending_tests;
use super::warm_up::{record_used_environments, start_verifying_environments};
use crate::fs::SharedPermissions;
use crate::plan::NodeId;
use crate::record::STATE_DIRECTORY;
use crate::resolve::UnsolvableVariant;
use crate::{digest, parallel, testing};

/// Opens a recipe with its lock file, and fails if it skips every variant.
pub fn open_for_build(session: &Arc<Session>, path: &Path, selection: &RecipeSelection) -> Result<Project> {
    let project = Project::open(session, path, selection, Some(selection.get_lock_mode()))?;
    project.require_builds()?;
    Ok(project)
}

/// The error of each node that lacks a source. If every package lacks one, the first error is returned as the recipe's.
fn find_source_failures(project: &Project) -> Result<NodeFailures> {
    // Variants that share a source must not each wait for its server.
    let mut messages: BTreeMap<String, String> = BTreeMap::new();
    let mut failures = NodeFailures::new();
    for (id, node) in project.plan.nodes.iter().enumerate() {
        for source in &node.unit.sources {
            let key = digest::compute_key(source);
            let result = match messages.get(&key) {
                Some(message) => Err(anyhow!("{message}")),
                None => project.template_context.resolve_source(source),
            };
            if let Err(error) = result {
                messages.insert(key, format!("{error:#}"));
                failures.insert(id, error);
                break;
            }
        }
    }
    let is_affected =
        |id: NodeId| project.plan.list_related_nodes([id]).iter().any(|other| failures.contains_key(other));
    if project.plan.list_packages().all(|(id, _)| is_affected(id))
        && let Some((_, error)) = failures.pop_first()
    {
        return Err(error);
    }
    Ok(failures)
}

/// A variant whose requirements cannot be solved, or whose source is missing, fails alone.
pub fn build_project(mut project: Project, options: &BuildOptions) -> Result<Vec<Outcome>> {
    let session = project.session.clone();
    // Marks the directory as output before any source is read.
    let output_directory = &project.selection.output_directory;
    fs_err::create_dir_all(output_directory)?;
    SharedPermissions::from_root(output_directory)?.create_directories(output_directory, Path::new(STATE_DIRECTORY))?;
    start_verifying_environments(&project);
    let (sandbox, (resolver, mut failures)) = parallel::join(|| session.get_sandbox(), || project.solve_each());
    if let Some((_, error)) = failures.extract_if(.., |_, error| !error.is::<UnsolvableVariant>()).next() {
        return Err(error);
    }
    sandbox?;
    if failures.is_empty() {
        failures = find_source_failures(&project)?;
    }
    if failures.is_empty() {
        return build_resolved(&ResolvedProject::new(&project, resolver)?, options);
    }
    for error in failures.values() {
        session.emit(Event::Error(error));
    }
    let node_ids: BTreeMap<String, NodeId> =
        project.plan.list_packages().map(|(id, _)| (project.plan.format_label(id), id)).collect();
    let mut outcomes = project.remove_failed(&failures);
    if project.plan.list_packages().next().is_some() {
        outcomes.extend(build_resolved(&ResolvedProject::resolve(&project)?, options)?);
    }
    outcomes.sort_by_key(|outcome| node_ids.get(&outcome.label));
    Ok(outcomes)
}

/// Fails before any script runs if a test lacks its emulator or, under `--locked`, cannot be solved.
fn check_test_prerequisites(prepared: &PreparedBuild) -> Result<()> {
    let project = prepared.resolved.project;
    for id in 0..project.plan.nodes.len() {
        for run in list_pending_tests(prepared, id)? {
            let tester = prepared.resolved.create_tester(id)?;
            if tester.platforms.is_cross() {
                testing::find_emulator(tester.platforms.host, &project.session.context.host_environment)?;
            }
            if project.selection.locked {
                tester.solve_environments(&run)?;
            }
        }
    }
    Ok(())
}

fn build_resolved(resolved: &ResolvedProject, options: &BuildOptions) -> Result<Vec<Outcome>> {
    let project = resolved.project;
    let selection = &project.selection;
    let prepared = PreparedBuild::new(resolved, options, Some(selection.output_directory.join("logs")))?;
    check_test_prerequisites(&prepared)?;
    if selection.locked {
        project.check_lock()?;
    }
    let delivered = Mutex::default();
    let finished = execute(&prepared, |results| {
        if !options.check_reproducible {
            let _ = deliver_finished(results, &delivered);
        }
    })?;
    record_used_environments(project)?;
    if !selection.locked {
        project.check_lock()?;
    }
    if options.check_reproducible {
        check_reproducible(&finished)?;
    }
    // The first channel of every node is this build's view of the output directory.
    project.session.channels.evict_repodata(&project.channels[0][0]);
    deliver_all(&finished)
}
