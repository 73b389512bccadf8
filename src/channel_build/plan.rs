//! The plan of a channel: which outputs are out of date, and what every executor needs before and after its jobs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rattler_conda_types::Subdir;
use serde::Serialize;

use super::config::{BuildNumbers, ChannelConfig};
use super::existing::{ExistingPackage, Inventory};
use super::freshness::{OutputState, RebuildKind, RebuildReason, compute_states};
use super::graph::{JobGraph, JobId, OutputId, PendingJob};
use super::numbering::Numbering;
use super::recipe_summary::{DependencyKind, PlannedOutput};
use super::succession::Successors;
use super::target::open_target;
use crate::diagnostic::create_hinted_error;
use crate::index::{Index, IndexSummary};
use crate::model::Variant;
use crate::pipeline::{
    BuildOptions, ChannelPackages, Event, Outcome, OutputSubset, RecipeSelection, Session, SkipExisting, Status,
    TestMode,
};
use crate::publish::Target;
use crate::record::artifact_metadata::{ArtifactMetadata, TestCoverage};
use crate::redact::redact_channel_url;
use crate::{fs, parallel};

const DOWNLOAD_CONCURRENCY: usize = 4;

pub struct ChannelPlan {
    pub session: Arc<Session>,
    pub(super) config: ChannelConfig,
    pub(super) selection: RecipeSelection,
    pub(super) options: BuildOptions,
    pub(super) graph: JobGraph,
    /// By output.
    pub(super) states: Vec<OutputState>,
    /// The packages in the output directory.
    pub(super) built_packages: Vec<ExistingPackage>,
    /// The error of each package in the output directory that cannot be read.
    pub(super) corrupt_packages: Vec<String>,
    /// The packages in the output directory that a selected output replaces.
    superseded_packages: Vec<ExistingPackage>,
    yanked_digests: Arc<BTreeSet<String>>,
    target: Option<Target>,
}

/// All outputs of a channel, with the build numbers of their recipe files, and the packages that exist.
pub(super) struct ChannelSurvey {
    pub graph: JobGraph,
    pub inventory: Inventory,
    corrupt_packages: Vec<String>,
    target: Option<Target>,
}

/// One output as `channel plan` shows it.
#[derive(Serialize)]
pub struct PlanEntry<'a> {
    pub label: &'a str,
    pub name: &'a str,
    pub version: &'a str,
    pub build_number: u64,
    pub build_string: Option<&'a str>,
    pub subdir: Subdir,
    pub variant: &'a Variant,
    pub recipe: String,
    pub job: &'a str,
    /// `None` if it is up to date.
    #[serde(skip)]
    pub reason: Option<&'a RebuildReason>,
    #[serde(rename = "reason")]
    reason_kind: Option<RebuildKind>,
    detail: &'a str,
    pub published: bool,
    /// The indices of its dependencies in the same list.
    pub needs: Vec<usize>,
}

impl ChannelSurvey {
    pub fn read(session: &Arc<Session>, config: &ChannelConfig, selection: &RecipeSelection) -> Result<Self> {
        let output_directory = &selection.output_directory;
        if let Some(location) = &config.publish_target {
            let resolve = |path: &Path| path.canonicalize().ok().or(fs::normalize_path(path));
            ensure!(
                resolve(&config.directory.join(location)) != resolve(output_directory),
                "`{location}` cannot be both the output directory and the target to publish to"
            );
        }
        let graph = JobGraph::from_recipes(session, &config.recipes, selection, &config.directory)?;
        ensure!(!graph.outputs.is_empty(), "nothing to build: every recipe skips every variant");
        let mut inventory = Inventory::default();
        let mut target = None;
        if let Some(location) = &config.publish_target {
            let target = target.insert(open_target(session, location, &config.directory, false)?);
            inventory = Inventory::from_target(target, &graph.outputs)?;
            if ["http://", "https://"].iter().any(|scheme| location.starts_with(scheme)) && !target.exists()? {
                session.emit(Event::Warning(&format!("nothing is published at `{}`", redact_channel_url(location))));
            }
        }
        let mut summary = IndexSummary::default();
        let built_packages = Index::open_read_only(output_directory).scan_packages(&mut summary)?;
        inventory.packages.extend(ExistingPackage::list_all(built_packages, false));
        let corrupt_packages = summary.errors.iter().map(|error| format!("{error:#}")).collect();
        Ok(Self { graph, inventory, corrupt_packages, target })
    }
}

/// Those of `built_packages` that are not current, and whose place only `selected` outputs take.
fn list_superseded(
    graph: &JobGraph,
    states: &[OutputState],
    selected: &BTreeSet<OutputId>,
    built_packages: &[ExistingPackage],
) -> Vec<ExistingPackage> {
    let successors = Successors::new(&graph.outputs);
    let current_digests: HashSet<_> =
        states.iter().filter_map(|state| Some(state.get_current_package()?.sha256())).collect();
    let is_superseded = |package: &&ExistingPackage| {
        let ids = successors.list_nearest(package, |planned| planned.output.subdir == package.subdir);
        !ids.is_empty() && ids.iter().all(|id| selected.contains(id))
    };
    let outdated = built_packages.iter().filter(|package| !current_digests.contains(package.sha256()));
    outdated.filter(is_superseded).cloned().collect()
}

/// Whether `options` request tests that a package with `coverage` has not passed.
fn has_pending_tests(
    session: &Session,
    options: &BuildOptions,
    planned: &PlannedOutput,
    coverage: TestCoverage,
) -> bool {
    if options.force {
        return true;
    }
    match coverage {
        _ if options.test_mode == TestMode::Skip => false,
        TestCoverage::None => !planned.tests_need_emulation || options.test_mode == TestMode::NativeAndEmulated,
        TestCoverage::Partial => planned.tests_need_device && session.settings.require_devices,
        TestCoverage::Full => false,
    }
}

impl ChannelPlan {
    /// Has the outputs that the filter of `config` selects. With `options.skip_existing`, a published package counts as
    /// up to date whatever has changed.
    pub fn new(
        session: Arc<Session>,
        config: ChannelConfig,
        selection: RecipeSelection,
        options: BuildOptions,
    ) -> Result<Self> {
        let output_directory = &selection.output_directory;
        let task = config.directory.file_name().unwrap_or_default().display().to_string();
        session.emit(Event::Step { task: &task, step: "planning" });
        let ChannelSurvey { graph, inventory, corrupt_packages, target } =
            ChannelSurvey::read(&session, &config, &selection)?;
        let keeps_published = options.skip_existing != SkipExisting::None;
        let (graph, states) = match config.build_numbers {
            BuildNumbers::Recipe => {
                let states = compute_states(&graph, &inventory, keeps_published);
                (graph, states)
            }
            BuildNumbers::Auto => {
                Numbering::new(&session, &selection, &config.directory, &inventory, keeps_published, graph)
                    .continue_published()?
            }
        };
        let Inventory { packages, yanked_digests, .. } = inventory;
        let built_packages = packages.into_iter().filter(|package| !package.is_published).collect_vec();
        let selected = config.filter.select_outputs(&graph)?;
        let superseded_packages = list_superseded(&graph, &states, &selected, &built_packages);
        let graph = graph.retain_outputs(&selected)?;
        let mut states =
            states.into_iter().zip(0..).filter_map(|(state, id)| selected.contains(&id).then_some(state)).collect_vec();
        for (state, planned) in states.iter_mut().zip(&graph.outputs) {
            let Some(package) = state.get_unpublished_package() else { continue };
            let coverage = ArtifactMetadata::read(output_directory, package.sha256()).test_coverage;
            if has_pending_tests(&session, &options, planned, coverage) {
                state.reason = Some(RebuildReason::new(RebuildKind::Untested, ""));
            }
        }
        session.emit(Event::End { task: &task });
        Ok(Self {
            session,
            config,
            selection,
            options,
            graph,
            states,
            built_packages,
            corrupt_packages,
            superseded_packages,
            yanked_digests,
            target,
        })
    }

    /// Whether `key` is that of a job, as opposed to a package name.
    pub fn has_job(&self, key: &str) -> bool {
        self.graph.find_job(key).is_some()
    }

    /// Selects `outputs` of `job`. `candidates` has the name, by digest, of each package of other jobs that it may install.
    pub(super) fn create_job_selection<'a>(
        &self,
        job: JobId,
        outputs: impl Iterator<Item = &'a PlannedOutput>,
        candidates: BTreeMap<String, String>,
    ) -> RecipeSelection {
        let subset = OutputSubset {
            outputs: outputs.map(|planned| planned.output.clone()).collect(),
            channel_packages: Some(ChannelPackages { candidates, yanked_digests: self.yanked_digests.clone() }),
        };
        let recipe_text = self.graph.outputs[self.graph.jobs[job].outputs[0]].recipe.text.clone();
        RecipeSelection { subset: Some(subset), recipe_text, ..self.selection.clone() }
    }

    /// Every output, after those that it is built or tested with.
    pub fn list_entries(&self) -> Vec<PlanEntry<'_>> {
        let graph = &self.graph;
        let order = graph.jobs.iter().flat_map(|job| job.outputs.iter().copied()).collect_vec();
        let indices: BTreeMap<OutputId, usize> = order.iter().copied().zip(0..).collect();
        let create_entry = |id: OutputId| {
            let planned = &graph.outputs[id];
            let state = &self.states[id];
            let dependencies = [DependencyKind::Build, DependencyKind::Test, DependencyKind::Run]
                .into_iter()
                .flat_map(|kind| graph.list_dependencies(id, kind));
            let current_build_string = state.get_current_package().map(|package| package.entry.get_string("build"));
            PlanEntry {
                label: &planned.label,
                name: &planned.output.name,
                version: &planned.version,
                build_number: planned.build_number,
                build_string: planned.build_string.as_deref().or(current_build_string),
                subdir: planned.output.subdir,
                variant: &planned.output.variant,
                recipe: planned.recipe.path.display().to_string(),
                job: &graph.jobs[graph.job_ids[id]].key,
                reason: state.reason.as_ref(),
                reason_kind: state.reason.as_ref().map(|reason| reason.kind),
                detail: state.reason.as_ref().map_or("", |reason| &reason.detail),
                published: state.is_published(),
                needs: dependencies.map(|other| indices[&other]).sorted().dedup().collect(),
            }
        };
        order.into_iter().map(create_entry).collect()
    }

    /// Fails if building any output would reuse a published file name, or would not outrank the build that it replaces.
    pub fn check_all_names(&self) -> Result<()> {
        self.check_names(&(0..self.states.len()).collect_vec())
    }

    pub(super) fn check_names(&self, ids: &[OutputId]) -> Result<()> {
        let mut conflicts = String::new();
        let mut outranked = String::new();
        for id in ids {
            let state = &self.states[*id];
            let planned = &self.graph.outputs[*id];
            let recipe = planned.recipe.path.display();
            if let Some(reason) = &state.reason
                && let Some(path) = state.find_reused_path()
            {
                conflicts += &format!("\n  {path} of `{recipe}`: {reason}");
            }
            if let Some(package) = &state.outranked_by {
                outranked += &format!(
                    "\n  {} of `{recipe}` replaces {}, and needs the build number {}",
                    planned.label,
                    package.to_relative_path(),
                    package.entry.build_number().saturating_add(1)
                );
            }
        }
        if !conflicts.is_empty() {
            return Err(create_hinted_error(
                format!("these builds would reuse a published file name:{conflicts}"),
                "run `diecast channel bump` to raise the build number of each recipe; `--skip-existing` leaves what is published and not yanked as it is",
            ));
        }
        if !outranked.is_empty() {
            let message =
                format!("without a higher build number, clients may prefer a published build to these:{outranked}");
            return Err(create_hinted_error(
                message,
                "run `diecast channel bump` to raise the build number of each recipe",
            ));
        }
        Ok(())
    }

    /// The outputs of `job` that are out of date.
    pub(super) fn list_pending_outputs(&self, job: JobId) -> impl Iterator<Item = &PlannedOutput> {
        let pending = self.graph.jobs[job].outputs.iter().filter(|id| self.states[**id].reason.is_some());
        pending.map(|id| &self.graph.outputs[*id])
    }

    /// Checks the names, and prepares the output directory for all jobs that have work, which it returns.
    pub(super) fn prepare_pending_jobs(&self) -> Result<Vec<PendingJob>> {
        self.check_all_names()?;
        let pending =
            self.graph.list_pending_jobs(|job| job.outputs.iter().any(|id| self.states[*id].reason.is_some()));
        let index = Index::lock(&self.selection.output_directory)?;
        self.move_superseded_packages(&index)?;
        self.fetch_dependencies(pending.iter().map(|job| job.id), &index)?;
        Ok(pending)
    }

    /// Moves the packages that are out of date out of the output directory's subdirs, where a solve could select them.
    fn move_superseded_packages(&self, index: &Index) -> Result<()> {
        let output_directory = &self.selection.output_directory;
        for package in &self.superseded_packages {
            let path = package.to_relative_path();
            if index.find_sha256(&path)?.as_deref() == Some(package.sha256()) {
                let destination = output_directory.join("superseded").join(&path);
                fs::create_parent(&destination)?;
                fs::move_path(&output_directory.join(&path), &destination)?;
            }
        }
        Ok(())
    }

    /// Downloads the published packages that `jobs` need into the output directory, and updates its `index`.
    pub(super) fn fetch_dependencies(&self, jobs: impl IntoIterator<Item = JobId>, index: &Index) -> Result<()> {
        let built_digests: HashSet<_> = self.built_packages.iter().map(ExistingPackage::sha256).collect();
        let missing = jobs
            .into_iter()
            .flat_map(|job| {
                self.graph.list_visible_outputs(job).into_iter().chain(self.graph.jobs[job].outputs.clone())
            })
            .unique()
            .filter_map(|id| self.states[id].get_current_package())
            .filter(|package| !built_digests.contains(package.sha256()));
        let fetched = parallel::try_map(DOWNLOAD_CONCURRENCY, missing.collect(), |package| {
            let target = self.target.as_ref().context("the channel has no target to fetch from")?;
            self.session.emit(Event::Step { task: &package.file_name, step: "fetching the published package" });
            let result = target.fetch_package(&package.to_relative_path(), package.sha256(), index);
            self.session.emit(Event::End { task: &package.file_name });
            result
        });
        // The index must list what was fetched before an error too.
        index.update(self.session.context.clock)?;
        fetched?;
        Ok(())
    }

    /// The outcomes of the pending outputs of a job that reported none.
    pub(super) fn list_unbuilt_outcomes(&self, job: JobId, status: Status, error: Option<&str>) -> Vec<Outcome> {
        let create_outcome =
            |planned: &PlannedOutput| Outcome::new_unbuilt(planned.label.clone(), status, error.map(str::to_owned));
        self.list_pending_outputs(job).map(create_outcome).collect()
    }

    /// The outcomes of all `pending` jobs. `finished` has those of the jobs that ran, by their index in `pending`.
    pub(super) fn complete_outcomes(
        &self,
        pending: &[PendingJob],
        mut finished: BTreeMap<usize, Vec<Outcome>>,
    ) -> Vec<Outcome> {
        let mut failed = BTreeSet::new();
        let mut all_outcomes = Vec::new();
        for (index, job) in pending.iter().enumerate() {
            let status = if job.dependencies.is_disjoint(&failed) { Status::NotStarted } else { Status::Blocked };
            let outcomes = finished.remove(&index).unwrap_or_else(|| self.list_unbuilt_outcomes(job.id, status, None));
            if outcomes.iter().any(|outcome| !outcome.is_success() && outcome.status != Status::NotStarted) {
                failed.insert(index);
            }
            all_outcomes.extend(outcomes);
        }
        all_outcomes
    }
}
