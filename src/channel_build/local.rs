//! Runs a channel's jobs on the host system.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::graph::{JobId, OutputId};
use super::job_indexer::JobIndexer;
use super::plan::ChannelPlan;
use crate::diagnostic::create_hinted_error;
use crate::graph::DependencyGraph;
use crate::index::Index;
use crate::pipeline::{BuildOptions, Event, IndexBatch, Outcome, Project, SkipExisting, Status, build_project};
use crate::scheduler::run_tasks;

/// The digest of the package that this run has built for each output.
type RebuiltDigests = Mutex<BTreeMap<OutputId, String>>;

/// The name, by digest, of each package of the output directory that `job` may install.
fn list_candidates(plan: &ChannelPlan, job: JobId, rebuilt: &RebuiltDigests) -> BTreeMap<String, String> {
    let mut candidates = BTreeMap::new();
    for id in plan.graph.list_upstream_outputs(job) {
        let current_digest = plan.states[id].get_current_package().map(|package| package.sha256().to_owned());
        if let Some(sha256) = rebuilt.lock().get(&id).cloned().or(current_digest) {
            candidates.insert(sha256, plan.graph.outputs[id].output.name.clone());
        }
    }
    candidates
}

fn run_job(
    plan: &ChannelPlan,
    job: JobId,
    concurrency: usize,
    rebuilt: &RebuiltDigests,
    index_batch: Option<Arc<IndexBatch>>,
) -> Vec<Outcome> {
    let outputs = &plan.graph.outputs;
    let members = &plan.graph.jobs[job].outputs;
    let selection = plan.create_job_selection(job, plan.list_pending_outputs(job), list_candidates(plan, job, rebuilt));
    let options = BuildOptions {
        jobs: concurrency,
        skip_existing: SkipExisting::None,
        // A package from the cache would not be compared.
        force: plan.options.force || plan.options.check_reproducible,
        index_batch,
        ..plan.options.clone()
    };
    let project =
        Project::open(&plan.session, &outputs[members[0]].recipe.path, &selection, Some(selection.get_lock_mode()));
    let mut outcomes = match project.and_then(|project| build_project(project, &options)) {
        Ok(outcomes) => outcomes,
        Err(error) => {
            plan.session.emit(Event::Error(&error));
            return plan.list_unbuilt_outcomes(job, Status::Failed, Some(&format!("{error:#}")));
        }
    };
    for id in members {
        let mut own_outcomes = outcomes.iter().filter(|outcome| outcome.label == outputs[*id].label);
        if let Some(sha256) = own_outcomes.find_map(|outcome| outcome.sha256.clone()) {
            rebuilt.lock().insert(*id, sha256);
        }
    }
    outcomes.retain(|outcome| outcome.status != Status::Existing);
    outcomes
}

/// Builds what is out of date. Without `keep_going`, no job starts after a failure.
pub fn build_locally(plan: &ChannelPlan, keep_going: bool) -> Result<Vec<Outcome>> {
    let pending = plan.prepare_pending_jobs()?;
    let tasks: DependencyGraph<usize> =
        pending.iter().map(|job| job.dependencies.iter().copied()).enumerate().collect();
    let concurrency = plan.options.jobs.min(pending.len());
    let finished = Mutex::new(BTreeMap::new());
    let rebuilt = RebuiltDigests::default();
    let is_stopped = AtomicBool::new(false);
    let indexer = JobIndexer::new(plan);
    run_tasks(concurrency, &tasks, |index| {
        let job = pending[index].id;
        if is_stopped.load(Ordering::Relaxed) || !indexer.prepare_job(job) {
            return false;
        }
        let outcomes = run_job(plan, job, plan.options.jobs / concurrency, &rebuilt, Some(indexer.batch.clone()));
        indexer.finish_job(job);
        let is_success = outcomes.iter().all(Outcome::is_success);
        if !is_success && !keep_going {
            is_stopped.store(true, Ordering::Relaxed);
        }
        finished.lock().insert(index, outcomes);
        is_success
    });
    indexer.finish()?;
    Ok(plan.complete_outcomes(&pending, finished.into_inner()))
}

/// Builds the job of `key`, if it is out of date, for an executor that has run its dependencies.
pub fn build_job(plan: &ChannelPlan, key: &str) -> Result<Vec<Outcome>> {
    let Some(job) = plan.graph.find_job(key) else {
        let hint = "`diecast channel plan --json` lists the jobs; a workflow must be written again when they change";
        return Err(create_hinted_error(format!("the channel has no job `{key}`"), hint));
    };
    plan.check_names(&plan.graph.jobs[job].outputs)?;
    if plan.list_pending_outputs(job).next().is_none() {
        return Ok(Vec::new());
    }
    if let Some(id) = plan.graph.list_upstream_outputs(job).find(|id| plan.states[*id].get_current_package().is_none())
    {
        bail!("the job `{key}` needs `{}`, which is not built", plan.graph.outputs[id].label);
    }
    plan.fetch_dependencies([job], &Index::lock(&plan.selection.output_directory)?)?;
    Ok(run_job(plan, job, plan.options.jobs, &RebuiltDigests::default(), None))
}
