//! Joins the packages of many recipes into one graph of jobs.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use rattler_conda_types::Subdir;
use rayon::prelude::*;
use regex::regex;

use super::recipe_summary::{DependencyKind, PlannedOutput, PlannedRequirement, summarize_recipe};
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::graph::{Cycle, DependencyGraph, find_reachable};
use crate::model::parse_spec;
use crate::parallel::run_with_large_stack;
use crate::pipeline::{Event, RecipeSelection, Session};

/// An index into [`JobGraph::outputs`].
pub type OutputId = usize;
/// An index into [`JobGraph::jobs`].
pub type JobId = usize;

/// One run of the pipeline: the packages of a recipe that cannot be built separately.
pub struct Job {
    /// The same on any host system, and valid in a file name.
    pub key: String,
    pub outputs: Vec<OutputId>,
    /// All of them come before this job.
    pub dependencies: BTreeSet<JobId>,
}

/// A job that has work to do.
pub struct PendingJob {
    pub id: JobId,
    /// The indices of the pending jobs that it waits for, in the list that it is in.
    pub dependencies: BTreeSet<usize>,
}

pub struct JobGraph {
    pub outputs: Vec<PlannedOutput>,
    /// For each output, the outputs that its requirements name.
    edges: Vec<BTreeSet<(DependencyKind, OutputId)>>,
    pub jobs: Vec<Job>,
    /// For each output, its job.
    pub job_ids: Vec<JobId>,
}

/// The `candidates` that can satisfy `requirement`: those whose variant agrees with that of `consumer`, if there are any.
fn list_providers(
    outputs: &[PlannedOutput],
    candidates: &[OutputId],
    consumer: &PlannedOutput,
    requirement: &PlannedRequirement,
) -> Vec<OutputId> {
    let is_sibling = |id: &OutputId| outputs[*id].recipe.path == consumer.recipe.path;
    let candidates = candidates.iter().copied();
    if let Some(sibling) = &requirement.sibling {
        return candidates.filter(|id| outputs[*id].output == *sibling).filter(is_sibling).collect();
    }
    let spec = parse_spec(&requirement.spec).unwrap_or_default();
    let satisfies = |other: &PlannedOutput| {
        [requirement.platform, Subdir::NoArch].contains(&other.output.subdir)
            && spec.version.iter().zip(other.version.parse()).all(|(range, version)| range.matches(&version))
            && spec.build.iter().zip(&other.build_string).all(|(pattern, build)| pattern.matches(build))
    };
    let has_same_variant = |other: &PlannedOutput| {
        let mut values = other.output.variant.iter().filter(|(key, _)| !key.ends_with("_platform"));
        values.all(|(key, value)| consumer.output.variant.get(key).is_none_or(|own| own == value))
    };
    let (same_variant, others): (Vec<_>, Vec<_>) = candidates
        .filter(|id| !is_sibling(id) && satisfies(&outputs[*id]))
        .partition(|id| has_same_variant(&outputs[*id]));
    // A tool for the build platform need not be of the variant that it builds.
    if same_variant.is_empty() { others } else { same_variant }
}

fn check_file_names(outputs: &[PlannedOutput]) -> Result<()> {
    let mut owners = HashMap::new();
    for output in outputs.iter().filter(|output| output.build_string.is_some()) {
        if let Some(first) = owners.insert((output.output.subdir, output.format_stem()), output) {
            let both = [first, output].map(|owner| format!("`{}` of `{}`", owner.label, owner.recipe.path.display()));
            bail!("{} would both be `{}`", both.join(" and "), output.format_stem());
        }
    }
    Ok(())
}

fn list_edges(outputs: &[PlannedOutput]) -> Vec<BTreeSet<(DependencyKind, OutputId)>> {
    let ids_by_name = (0..outputs.len()).into_group_map_by(|id| outputs[*id].output.name.as_str());
    let list_own_edges = |output: &PlannedOutput| {
        let mut edges = BTreeSet::new();
        for requirement in &output.requirements {
            let Some(candidates) = ids_by_name.get(requirement.name.as_str()) else { continue };
            let providers = list_providers(outputs, candidates, output, requirement);
            edges.extend(providers.into_iter().map(|id| (requirement.kind, id)));
        }
        edges
    };
    outputs.iter().map(list_own_edges).collect()
}

/// One job for each group of each recipe, without dependencies. Their keys are relative to `directory`.
fn group_into_jobs(outputs: &[PlannedOutput], directory: &Path, working_directory: &Path) -> Vec<Job> {
    let mut groups: IndexMap<_, Vec<OutputId>> = IndexMap::new();
    for (id, output) in outputs.iter().enumerate() {
        groups.entry((&output.recipe.path, output.group)).or_default().push(id);
    }
    let create_job = |members: Vec<OutputId>| {
        let first = &outputs[members[0]];
        let recipe = pathdiff::diff_paths(working_directory.join(&first.recipe.path), directory).unwrap_or_default();
        let digest = digest::compute_key(&(recipe.to_string_lossy(), &first.key_output));
        let key = format!("{}-{}-{}", first.output.name, first.output.subdir, &digest[..8]);
        Job {
            key: regex!(r"[^\w-]").replace_all(&key, "_").into_owned(),
            outputs: members,
            dependencies: BTreeSet::new(),
        }
    };
    groups.into_values().map(create_job).collect()
}

/// Applies `task` to the recipes at `paths` in parallel, and emits each error. `predicate` says what is then wrong with them.
pub fn map_recipes<T: Send>(
    session: &Session,
    paths: &[PathBuf],
    predicate: &str,
    task: impl Fn(&Path) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let run_task = |path: &PathBuf| task(path).inspect_err(|error| session.emit(Event::Error(error))).ok();
    let results: Vec<_> = run_with_large_stack(|| paths.par_iter().filter_map(run_task).collect());
    let failure_count = paths.len() - results.len();
    ensure!(failure_count == 0, "{failure_count} of {} recipes {predicate}", paths.len());
    Ok(results)
}

impl JobGraph {
    /// Emits an error for every recipe that cannot be rendered. The jobs' keys are relative to `directory`.
    pub fn from_recipes(
        session: &Arc<Session>,
        recipes: &[PathBuf],
        selection: &RecipeSelection,
        directory: &Path,
    ) -> Result<Self> {
        let working_directory = &session.context.working_directory;
        let summaries = map_recipes(session, recipes, "cannot be planned", |path| {
            let path = path.strip_prefix(working_directory).unwrap_or(path);
            summarize_recipe(session, path, selection).with_context(|| format!("cannot plan `{}`", path.display()))
        })?;
        Self::from_outputs(summaries.into_iter().flatten().collect(), directory, working_directory)
    }

    pub fn from_outputs(outputs: Vec<PlannedOutput>, directory: &Path, working_directory: &Path) -> Result<Self> {
        check_file_names(&outputs)?;
        let jobs = group_into_jobs(&outputs, directory, working_directory);
        let edges = list_edges(&outputs);
        Self::new(outputs, edges, jobs).sort_jobs()
    }

    /// The graph of `ids`, which must include all outputs that they need. They keep their order, and jobs their keys.
    pub fn retain_outputs(self, ids: &BTreeSet<OutputId>) -> Result<Self> {
        if ids.len() == self.outputs.len() {
            return Ok(self);
        }
        let new_ids: HashMap<OutputId, OutputId> = ids.iter().copied().zip(0..).collect();
        let renumber_edges =
            |id: &OutputId| self.edges[*id].iter().map(|(kind, other)| (*kind, new_ids[other])).collect();
        let edges = ids.iter().map(renumber_edges).collect();
        let mut jobs = self.jobs;
        for job in &mut jobs {
            job.outputs = job.outputs.iter().filter_map(|id| new_ids.get(id).copied()).collect();
        }
        jobs.retain(|job| !job.outputs.is_empty());
        let outputs = self.outputs.into_iter().enumerate().filter(|(id, _)| ids.contains(id));
        Self::new(outputs.map(|(_, planned)| planned).collect(), edges, jobs).sort_jobs()
    }

    pub fn find_job(&self, key: &str) -> Option<JobId> {
        self.jobs.iter().position(|job| job.key == key)
    }

    fn new(outputs: Vec<PlannedOutput>, edges: Vec<BTreeSet<(DependencyKind, OutputId)>>, jobs: Vec<Job>) -> Self {
        let mut job_ids = vec![0; outputs.len()];
        for (job_id, job) in jobs.iter().enumerate() {
            for id in &job.outputs {
                job_ids[*id] = job_id;
            }
        }
        Self { outputs, edges, jobs, job_ids }
    }

    /// The outputs that the requirements of one `kind` of `id` name.
    pub fn list_dependencies(&self, id: OutputId, kind: DependencyKind) -> impl Iterator<Item = OutputId> {
        self.edges[id].range((kind, 0)..(kind, usize::MAX)).map(|(_, other)| *other)
    }

    /// The run exports of the outputs that `id` is built with.
    fn list_exported_outputs(&self, id: OutputId) -> impl Iterator<Item = OutputId> {
        self.list_dependencies(id, DependencyKind::Build)
            .flat_map(|other| self.list_dependencies(other, DependencyKind::Export))
    }

    /// The outputs that the build and the tests of `id` request.
    fn list_requested_outputs(&self, id: OutputId) -> Vec<OutputId> {
        let mut requested = self.list_dependencies(id, DependencyKind::Build).collect_vec();
        requested.extend(self.list_exported_outputs(id));
        if self.outputs[id].has_tests {
            requested.extend(self.list_dependencies(id, DependencyKind::Test));
            requested.extend(self.list_dependencies(id, DependencyKind::Run));
        }
        requested
    }

    /// The outputs that can be installed for the builds and tests of a job.
    pub fn list_visible_outputs(&self, job: JobId) -> BTreeSet<OutputId> {
        let requested = self.jobs[job].outputs.iter().flat_map(|id| self.list_requested_outputs(*id));
        find_reachable(requested, |id| {
            self.list_dependencies(id, DependencyKind::Run).chain(self.list_exported_outputs(id))
        })
    }

    /// The outputs of other jobs that `job` can install.
    pub fn list_upstream_outputs(&self, job: JobId) -> impl Iterator<Item = OutputId> {
        self.list_visible_outputs(job).into_iter().filter(move |id| self.job_ids[*id] != job)
    }

    /// The outputs of `start` and their transitive dependencies, without the siblings that they do not name.
    pub fn list_needed_outputs(&self, start: impl IntoIterator<Item = OutputId>) -> BTreeSet<OutputId> {
        find_reachable(start, |id| {
            let is_related =
                move |other: &OutputId| self.outputs[id].related_siblings.contains(&self.outputs[*other].output);
            let siblings = self.jobs[self.job_ids[id]].outputs.iter().copied().filter(is_related);
            self.edges[id].iter().map(|(_, other)| *other).chain(siblings)
        })
    }

    /// The outputs of `start`, the rest of their jobs, and their transitive dependencies.
    pub fn list_reachable_outputs(&self, start: impl IntoIterator<Item = OutputId>) -> BTreeSet<OutputId> {
        find_reachable(start, |id| {
            self.edges[id].iter().map(|(_, other)| *other).chain(self.jobs[self.job_ids[id]].outputs.iter().copied())
        })
    }

    /// The run dependencies of `id` that its job does not wait for itself, as it does for what it builds or tests with.
    fn list_unawaited_dependencies(&self, id: OutputId) -> Vec<OutputId> {
        if self.outputs[id].has_tests {
            return Vec::new();
        }
        let is_awaited = |other: OutputId| {
            self.job_ids[other] != self.job_ids[id] && self.edges[id].contains(&(DependencyKind::Build, other))
        };
        self.list_dependencies(id, DependencyKind::Run).filter(|other| !is_awaited(*other)).collect()
    }

    /// For each job, the jobs that it waits for.
    fn compute_job_dependencies(&self) -> Vec<BTreeSet<JobId>> {
        let add_unawaited = |start: Vec<OutputId>| find_reachable(start, |id| self.list_unawaited_dependencies(id));
        let mut dependencies = vec![BTreeSet::new(); self.jobs.len()];
        for (id, own_job) in self.job_ids.iter().copied().enumerate() {
            let installed = add_unawaited(self.list_requested_outputs(id));
            let jobs = installed.into_iter().map(|other| self.job_ids[other]);
            dependencies[own_job].extend(jobs.filter(|job| *job != own_job));
            // A build dependency cannot be installed if it runs with `id` itself, which makes a cycle.
            for other in self.list_dependencies(id, DependencyKind::Build) {
                if self.job_ids[other] != own_job && add_unawaited(vec![other]).contains(&id) {
                    dependencies[self.job_ids[other]].insert(own_job);
                }
            }
        }
        dependencies
    }

    /// The same graph, with each job after its dependencies.
    fn sort_jobs(self) -> Result<Self> {
        let dependencies = self.compute_job_dependencies();
        let graph: DependencyGraph<JobId> = dependencies.iter().map(|list| list.iter().copied()).enumerate().collect();
        let order = graph.sort_topologically().map_err(|Cycle(cycle)| {
            let names = cycle.iter().map(|job| &self.outputs[self.jobs[*job].outputs[0]].output.name).join(" -> ");
            let hint = "let one of them ask for a version that this channel does not build";
            create_hinted_error(format!("recipes need each other in a cycle: {names}"), hint)
        })?;
        let new_ids: HashMap<JobId, JobId> = order.into_iter().zip(0..).collect();
        let renumber = |(old_id, job): (JobId, Job)| Job {
            dependencies: dependencies[old_id].iter().map(|other| new_ids[other]).collect(),
            ..job
        };
        let jobs = self.jobs.into_iter().enumerate().sorted_by_key(|(old_id, _)| new_ids[old_id]).map(renumber);
        Ok(Self::new(self.outputs, self.edges, jobs.collect()))
    }

    /// The jobs that `is_pending` accepts, with the longest chain of dependents first.
    pub fn list_pending_jobs(&self, is_pending: impl Fn(&Job) -> bool) -> Vec<PendingJob> {
        let is_pending = self.jobs.iter().map(is_pending).collect_vec();
        // For each job, the nearest pending ones among its transitive dependencies.
        let mut awaited: Vec<BTreeSet<JobId>> = Vec::new();
        for job in &self.jobs {
            let mut own = BTreeSet::new();
            for other in &job.dependencies {
                if is_pending[*other] {
                    own.insert(*other);
                } else {
                    own.extend(&awaited[*other]);
                }
            }
            awaited.push(own);
        }
        let mut pending = (0..self.jobs.len()).filter(|job| is_pending[*job]).collect_vec();
        let mut chain_lengths = vec![0; self.jobs.len()];
        for job in pending.iter().rev() {
            for other in &awaited[*job] {
                chain_lengths[*other] = chain_lengths[*other].max(chain_lengths[*job] + 1);
            }
        }
        pending.sort_by_key(|job| Reverse(chain_lengths[*job]));
        let indices: HashMap<JobId, usize> = pending.iter().copied().zip(0..).collect();
        let to_pending_job =
            |id: JobId| PendingJob { id, dependencies: awaited[id].iter().map(|job| indices[job]).collect() };
        pending.into_iter().map(to_pending_job).collect()
    }
}
