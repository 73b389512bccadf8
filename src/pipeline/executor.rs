//! The fourth stage: runs the tasks of a prepared build, each after those that it depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use itertools::Itertools;

use super::build_cache::Artifact;
use super::build_task::run_build_task;
use super::debug::{format_debug_command, format_test_debug_command};
use super::event::Event;
use super::library_check::check_libraries;
use super::prepared::{PreparedBuild, is_shareable};
use super::report::TestResult;
use super::task_results::{TaskResults, TestOutput};
use super::test_task::{list_test_dependencies, prefetch_test_environments, run_package_tests};
use crate::graph::DependencyGraph;
use crate::parallel;
use crate::plan::NodeId;
use crate::scheduler::run_tasks;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    /// Run the node's script and write its package.
    Build(NodeId),
    /// Check the package's libraries and run its tests.
    Test(NodeId),
}

/// Tasks start in the order of their nodes, so that a package is tested and delivered before a later one is built.
impl Ord for Task {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let to_key = |task: &Self| match *task {
            Self::Build(id) => (id, false),
            Self::Test(id) => (id, true),
        };
        to_key(self).cmp(&to_key(other))
    }
}

impl PartialOrd for Task {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// A build of which every task has run, has failed, or depends on one that has failed.
pub struct FinishedBuild<'a>(TaskResults<'a>);

impl<'a> FinishedBuild<'a> {
    pub fn results(&self) -> &TaskResults<'a> {
        &self.0
    }
}

fn create_task_graph(prepared: &PreparedBuild) -> Result<DependencyGraph<Task>> {
    let resolved = prepared.resolved;
    let plan = resolved.plan();
    let mut tasks = Vec::new();
    for id in 0..plan.nodes.len() {
        let earlier = plan.list_dependencies(id).into_iter().chain(plan.list_earlier_work_readers(id));
        let before_build = earlier.flat_map(|other| [other, resolved.get_producer(other)]);
        tasks.push((Task::Build(id), before_build.map(Task::Build).collect_vec()));
        let before_test = list_test_dependencies(prepared, id)?.into_iter().map(|other| resolved.get_producer(other));
        tasks.push((Task::Test(id), before_test.map(Task::Build).collect_vec()));
    }
    Ok(tasks.into_iter().collect())
}

/// Copies each local directory that several builds use, so that all of them get the same files.
fn snapshot_shared_sources(prepared: &PreparedBuild) -> Result<()> {
    let sources = prepared.running.iter().flat_map(|id| &prepared.inputs.get_sources(*id).sources);
    for source in sources.duplicates_by(|source| Arc::as_ptr(source)) {
        if let Some(tree) = &source.tree {
            tree.take_snapshot(prepared.resolved.session().cache())?;
        }
    }
    Ok(())
}

/// Fetches what later tasks need while earlier ones run. Those tasks report any failure themselves.
fn prefetch_inputs(prepared: &PreparedBuild, is_finished: &AtomicBool) {
    for id in &prepared.running {
        if is_finished.load(Ordering::Relaxed) {
            return;
        }
        for source in &prepared.inputs.get_sources(*id).sources {
            let _ = prepared.resolved.project.template_context.sources.prefetch_source(source);
        }
        let _ = prefetch_test_environments(prepared, *id);
    }
}

fn report_failure(results: &TaskResults, id: NodeId, error: &anyhow::Error, is_build_failure: bool) {
    results.record_failure(id, error, is_build_failure);
    results.prepared.resolved.session().emit(Event::Error(error));
}

/// Returns whether the build succeeded.
fn build_node(results: &TaskResults, id: NodeId) -> bool {
    let project = results.prepared.resolved.project;
    let Err(error) = run_build_task(results, id, || format_debug_command(project, id)) else { return true };
    report_failure(results, id, &error, true);
    false
}

/// Returns whether the library check and the tests passed.
fn test_node(results: &TaskResults, id: NodeId) -> bool {
    let resolved = results.prepared.resolved;
    let Some(package) = resolved.plan().get_package(id) else { return true };
    if !resolved.is_requested(id) {
        return true;
    }
    let library_warnings = match check_libraries(results, id, package) {
        Ok(warnings) => warnings,
        Err(error) => {
            report_failure(results, id, &error, true);
            return false;
        }
    };
    let result = run_package_tests(results, id, package, format_test_debug_command(resolved.project, id))
        .unwrap_or_else(|error| {
            report_failure(results, id, &error, false);
            TestResult::Failed
        });
    let has_passed = result != TestResult::Failed;
    results.record_test(id, TestOutput { result, library_warnings });
    let mut siblings = resolved.plan().nodes.iter().flat_map(|node| node.siblings.values());
    if !siblings.any(|sibling| resolved.get_producer(*sibling) == id) {
        results.remove_extracted_package(id);
    }
    has_passed
}

/// Adds the package of `id` to the remote cache, if that is writable and may have it.
fn share_package(results: &TaskResults, id: NodeId) {
    let prepared = results.prepared;
    if let Some(remote_cache) = prepared.remote_cache.as_ref().filter(|cache| cache.is_writable())
        && let Some(Artifact::Built(built)) = results.get_artifact(id)
        && is_shareable(prepared.resolved, &prepared.lookups, id).unwrap_or(false)
        && !results.lacks_dependency(id)
        && !prepared.options.check_reproducible
    {
        remote_cache.store_build(&prepared.lookups[id].key, built);
    }
}

/// Builds and tests all that can be. A failure is emitted when it happens, and recorded in the result. `on_tested` is
/// called after the tests of each package have passed.
pub fn execute<'a>(
    prepared: &'a PreparedBuild<'a>,
    on_tested: impl Fn(&TaskResults) + Sync,
) -> Result<FinishedBuild<'a>> {
    snapshot_shared_sources(prepared)?;
    let tasks = create_task_graph(prepared)?;
    let results = TaskResults::new(prepared);
    let run_task = |task| match task {
        Task::Build(id) => build_node(&results, id),
        Task::Test(id) => {
            let has_passed = test_node(&results, id);
            if has_passed {
                share_package(&results, id);
                on_tested(&results);
            }
            has_passed
        }
    };
    let is_finished = AtomicBool::new(false);
    parallel::join(
        || prefetch_inputs(prepared, &is_finished),
        || {
            run_tasks(prepared.options.jobs, &tasks, run_task);
            is_finished.store(true, Ordering::Relaxed);
        },
    );
    Ok(FinishedBuild(results))
}
