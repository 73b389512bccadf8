//! The `build` command: orders some recipes by their dependencies, and builds each.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use super::graph::{JobGraph, JobId};
use super::recipe_summary::PlannedOutput;
use crate::graph::DependencyGraph;
use crate::pipeline::{
    BuildOptions, Event, Outcome, OutputSubset, RecipeSelection, Session, Status, build_project, open_for_build,
};

/// The jobs that are built in one run of a recipe.
struct Batch {
    jobs: Vec<JobId>,
    is_whole_recipe: bool,
}

/// One batch for each recipe. If recipes need each other's outputs alternately, each job is a batch of its own.
fn order_batches(graph: &JobGraph, jobs: &BTreeSet<JobId>) -> Vec<Batch> {
    let get_recipe = |job: JobId| &graph.outputs[graph.jobs[job].outputs[0]].recipe.path;
    let mut recipes: IndexMap<&PathBuf, Vec<JobId>> = IndexMap::new();
    for job in jobs {
        recipes.entry(get_recipe(*job)).or_default().push(*job);
    }
    let list_dependencies = |index: usize| {
        let jobs = recipes[index].iter().flat_map(|job| &graph.jobs[*job].dependencies);
        jobs.filter_map(|job| recipes.get_index_of(get_recipe(*job))).filter(move |other| *other != index)
    };
    let recipe_graph: DependencyGraph<usize> =
        (0..recipes.len()).map(|index| (index, list_dependencies(index))).collect();
    match recipe_graph.sort_topologically() {
        Ok(order) => {
            order.into_iter().map(|index| Batch { jobs: recipes[index].clone(), is_whole_recipe: true }).collect()
        }
        Err(_) => jobs.iter().map(|job| Batch { jobs: vec![*job], is_whole_recipe: false }).collect(),
    }
}

fn list_outputs<'a>(graph: &'a JobGraph, jobs: &[JobId]) -> Vec<&'a PlannedOutput> {
    jobs.iter().flat_map(|job| &graph.jobs[*job].outputs).map(|id| &graph.outputs[*id]).collect()
}

fn list_unbuilt_outcomes(graph: &JobGraph, jobs: &[JobId], status: Status, error: Option<&str>) -> Vec<Outcome> {
    let outputs = list_outputs(graph, jobs).into_iter();
    outputs.map(|planned| Outcome::new_unbuilt(planned.label.clone(), status, error.map(str::to_owned))).collect()
}

fn build_single_recipe(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
    options: &BuildOptions,
) -> Result<Vec<Outcome>> {
    let project = open_for_build(session, path, selection)?;
    if let Some(name) = &selection.up_to
        && !project.plan.list_packages().any(|(_, package)| package.name == *name)
    {
        bail!("`--up-to` names `{name}`, which the recipe does not make");
    }
    build_project(project, options)
}

/// Builds `recipes` in the order of their dependencies, and returns an outcome for every package.
pub fn build_recipes(
    session: &Arc<Session>,
    recipes: &[PathBuf],
    selection: &RecipeSelection,
    options: &BuildOptions,
) -> Result<Vec<Outcome>> {
    if let [path] = recipes {
        return build_single_recipe(session, path, selection, options);
    }
    let graph = JobGraph::from_recipes(session, recipes, selection, &session.context.working_directory)?;
    let is_requested =
        |planned: &PlannedOutput| selection.up_to.as_ref().is_none_or(|name| planned.output.name == *name);
    let outputs = graph.list_reachable_outputs(graph.outputs.iter().positions(is_requested));
    let jobs: BTreeSet<JobId> = outputs.into_iter().map(|id| graph.job_ids[id]).collect();
    if jobs.is_empty() {
        bail!("nothing to build: every recipe is skipped, or none makes the package of `--up-to`");
    }
    let mut outcomes = Vec::new();
    let mut failed_jobs = BTreeSet::new();
    for Batch { jobs, is_whole_recipe } in order_batches(&graph, &jobs) {
        let is_stopped = !failed_jobs.is_empty() && !options.continue_on_failure;
        // A dependent must not be built with an older package instead of the one that failed.
        let mut runnable = Vec::new();
        let mut blocked = Vec::new();
        for job in jobs {
            if graph.jobs[job].dependencies.is_disjoint(&failed_jobs) {
                runnable.push(job);
            } else {
                failed_jobs.insert(job);
                blocked.push(job);
            }
        }
        outcomes.extend(list_unbuilt_outcomes(&graph, &blocked, Status::Blocked, None));
        if is_stopped || runnable.is_empty() {
            outcomes.extend(list_unbuilt_outcomes(&graph, &runnable, Status::NotStarted, None));
            continue;
        }
        let planned = list_outputs(&graph, &runnable);
        let mut selection = selection.clone();
        if !is_whole_recipe || !blocked.is_empty() {
            let outputs = planned.iter().map(|planned| planned.output.clone()).collect();
            selection.subset = Some(OutputSubset { outputs, channel_packages: None });
        }
        let batch_outcomes = open_for_build(session, &planned[0].recipe.path, &selection)
            .and_then(|project| build_project(project, options))
            .unwrap_or_else(|error| {
                session.emit(Event::Error(&error));
                list_unbuilt_outcomes(&graph, &runnable, Status::Failed, Some(&format!("{error:#}")))
            });
        let failed_labels: BTreeSet<&String> =
            batch_outcomes.iter().filter(|outcome| !outcome.is_success()).map(|outcome| &outcome.label).collect();
        for job in runnable {
            if list_outputs(&graph, &[job]).iter().any(|planned| failed_labels.contains(&planned.label)) {
                failed_jobs.insert(job);
            }
        }
        outcomes.extend(batch_outcomes);
    }
    Ok(outcomes)
}
