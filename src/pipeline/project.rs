//! The first stage: a recipe that is rendered for each variant, with what is needed to solve its environments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use parking_lot::Mutex;

use super::base_system::{BaseSystemSelector, RECORD_REASON, YUM_REASON, YUM_REQUIREMENTS_FILE};
use super::event::Event;
use super::lock_check::{has_locked_upstream, invalidate_superseded};
use super::options::RecipeSelection;
use super::recipe_files::RecipeFiles;
use super::report::{Outcome, Status};
use super::secrets::{list_url_credentials, register_secrets};
use super::session::Session;
use super::template_queries::TemplateContext;
use crate::diagnostic::create_hinted_error;
use crate::fs::ConfinedReader;
use crate::graph::DependencyGraph;
use crate::model::{EARLIEST_EPOCH, HostEnvironment};
use crate::parallel::OnceMap;
use crate::plan::{MatrixOptions, NodeId, Plan};
use crate::recipe::Recipe;
use crate::record::{BuildRecord, LOCK_FILE, LockFile, TemplateInputs};
use crate::redact::Secrets;
use crate::repodata::Channel;
use crate::resolve::{LockMode, Resolver, Solver, UnsolvableVariant};
use crate::scheduler::run_tasks;

/// Solves wait on the network more than they compute, so a small host system runs this many too.
const MIN_SOLVE_CONCURRENCY: usize = 4;

/// The key of [`RecipeSelection::build_number`] among the responses of a build record.
const BUILD_NUMBER_KEY: &str = "build number";

/// The error of each node that failed before any build.
pub type NodeFailures = BTreeMap<NodeId, anyhow::Error>;

pub struct Project {
    pub session: Arc<Session>,
    pub selection: RecipeSelection,
    pub plan: Plan,
    /// The variables that templates and scripts can read.
    pub(super) host_environment: Arc<HostEnvironment>,
    pub(super) template_context: Arc<TemplateContext>,
    pub(super) solver: Solver,
    /// The channels of each node. The first is the output directory.
    pub(super) channels: Vec<Vec<Channel>>,
    /// The record that is being rebuilt.
    pub(super) replayed: Option<BuildRecord>,
    /// The solves are for a lock file, and nothing runs.
    pub(super) is_for_lock: bool,
    recipe_files: OnceMap<(), Arc<RecipeFiles>>,
}

/// The matrix of `selection`, with the variant files that apply to `recipe` without being named.
pub(super) fn create_matrix_options(session: &Session, recipe: &Recipe, selection: &RecipeSelection) -> MatrixOptions {
    let context = &session.context;
    let mut matrix = selection.matrix.clone();
    if !selection.ignore_recipe_variants {
        let home = context.host_environment.get("HOME").map(Path::new);
        matrix.variant_files.splice(..0, recipe.list_variant_files(home, &context.working_directory));
    }
    matrix.variant_files.splice(..0, selection.pins.clone());
    matrix
}

/// Opens the recipe at `path` with the overrides of `selection`.
fn open_recipe(session: &Session, path: &Path, selection: &RecipeSelection) -> Result<Recipe> {
    let mut recipe = Recipe::open(path, &session.context.working_directory)?;
    if let Some(text) = &selection.recipe_text {
        recipe = recipe.with_text(text)?;
    }
    recipe.build_number = selection.build_number;
    if let Some(clobber_path) = &selection.clobber_file {
        recipe.set_clobber_file(clobber_path)?;
    }
    Ok(recipe)
}

impl Project {
    /// `locking` says how the recipe's lock file is used; `None` ignores it.
    pub fn open(
        session: &Arc<Session>,
        path: &Path,
        selection: &RecipeSelection,
        locking: Option<LockMode>,
    ) -> Result<Self> {
        let context = &session.context;
        let recipe = Arc::new(open_recipe(session, path, selection)?);
        let lock_path = recipe.directory.join(LOCK_FILE);
        let lock = if locking.is_some() { LockFile::read(&lock_path)? } else { None };
        if lock.is_none() && selection.locked {
            return Err(create_hinted_error(
                format!("`{}` does not exist", session.display_path(&lock_path)),
                "run `diecast lock`",
            ));
        }
        let matrix = create_matrix_options(session, &recipe, selection);
        let host_environment = Arc::new(HostEnvironment::new(context.host_environment.variables().clone()));
        let template_context = TemplateContext::new(session, &recipe, selection, lock.as_ref(), None);
        let plan_project = || {
            let plan = Plan::new(recipe.clone(), &matrix, &host_environment, &template_context.to_query_handler());
            register_secrets(session, &host_environment, plan.as_ref().ok());
            let lock = lock.clone().zip(locking.clone());
            Self::new(session, selection, plan?, host_environment.clone(), template_context.clone(), lock)
        };
        let mut project = plan_project()?;
        if locking.is_some() && selection.source_date_epoch.is_none() && template_context.has_read_time() {
            // The time that a template has read is known only after the solves.
            template_context.set_time(project.compute_latest_epoch()?);
            project = plan_project()?;
        }
        // A channel has emitted the warnings while planning.
        if selection.subset.is_none() {
            for warning in &project.plan.warnings {
                session.emit(Event::Warning(warning));
            }
        }
        Ok(project)
    }

    /// The build that `record` describes, from the recipe in `directory`.
    pub(super) fn replay(
        session: &Arc<Session>,
        directory: &Path,
        selection: &RecipeSelection,
        record: &BuildRecord,
    ) -> Result<Self> {
        let file = ConfinedReader::from_directory(directory)
            .resolve_file(&record.recipe)
            .filter(|file| file.parent() == Some(directory))
            .with_context(|| format!("the package does not contain its recipe `{}`", record.recipe))?;
        let mut recipe = Recipe::open(&file, directory)?;
        recipe.is_trusted = false;
        recipe.build_number = record.facts.responses.get(BUILD_NUMBER_KEY).and_then(serde_json::Value::as_u64);
        let recipe = Arc::new(recipe);
        let variables = record.facts.variables.clone().into_iter().chain(session.settings.access.variables.clone());
        let host_environment = Arc::new(HostEnvironment::new(variables.collect()));
        let template_context = TemplateContext::new(session, &recipe, selection, Some(&record.lock), Some(record));
        let query_handler = template_context.to_query_handler();
        let mut plan = Plan::replay(recipe, &record.renderings, &host_environment, &query_handler)?;
        register_secrets(session, &host_environment, Some(&plan));
        plan.retain_related_nodes(|node| node.produces(&record.output))?;
        let lock = Some((record.to_lock(), LockMode::Replay));
        let project = Self::new(session, selection, plan, host_environment, template_context, lock)?;
        Ok(Self { replayed: Some(record.clone()), ..project })
    }

    fn new(
        session: &Arc<Session>,
        selection: &RecipeSelection,
        mut plan: Plan,
        host_environment: Arc<HostEnvironment>,
        template_context: Arc<TemplateContext>,
        mut lock: Option<(LockFile, LockMode)>,
    ) -> Result<Self> {
        let own_names: BTreeSet<String> = plan.list_packages().map(|(_, package)| package.name.clone()).collect();
        if let Some(name) = selection.up_to.as_ref().filter(|name| own_names.contains(*name)) {
            plan.retain_related_nodes(|node| node.unit.name == *name && node.unit.package.is_some())?;
        }
        if let Some(subset) = &selection.subset {
            plan.retain_related_nodes(|node| subset.outputs.iter().any(|output| node.produces(output)))?;
        }
        let channel_packages = selection.get_channel_packages();
        let digests = channel_packages.map(|packages| packages.candidates.keys().cloned().collect());
        let output_channel = session.channels.create_output_view(&selection.output_directory, own_names, digests)?;
        let mut channel_lists = BTreeMap::new();
        for names in plan.nodes.iter().map(|node| &node.unit.environments.channels).unique() {
            channel_lists.insert(names, [vec![output_channel.clone()], session.list_channels(names)?].concat());
        }
        let channels = plan.nodes.iter().map(|node| channel_lists[&node.unit.environments.channels].clone()).collect();
        if let Some(channel_packages) = channel_packages
            && let Some((lock, _)) = &mut lock
        {
            invalidate_superseded(lock, channel_packages);
        }
        let mut solver = session.create_solver();
        solver.lock = lock;
        Ok(Self {
            session: session.clone(),
            selection: selection.clone(),
            plan,
            host_environment,
            template_context,
            solver,
            channels,
            replayed: None,
            is_for_lock: false,
            recipe_files: OnceMap::default(),
        })
    }

    pub fn get_lock_path(&self) -> PathBuf {
        self.plan.recipe.directory.join(LOCK_FILE)
    }

    pub(super) fn require_builds(&self) -> Result<()> {
        if self.plan.nodes.is_empty() {
            let message = format!("nothing to build: `{}` skips every variant", self.plan.recipe.file.path.display());
            return Err(create_hinted_error(message, "see its `skip` conditions, and `--target-platform`"));
        }
        Ok(())
    }

    /// The recipe directory, which the first call reads.
    pub(super) fn get_recipe_files(&self) -> Result<Arc<RecipeFiles>> {
        self.recipe_files.get_or_try_init((), || {
            // The session's secrets would make the stored files depend on the other recipes of a run.
            let mut credentials = Secrets::default();
            credentials.add_credentials(&list_url_credentials(&self.plan));
            Ok(Arc::new(RecipeFiles::read(&self.plan.recipe, &self.session.context.walker, credentials)?))
        })
    }

    pub(super) fn create_base_selector(&self, id: NodeId) -> BaseSystemSelector<'_> {
        let host_reason = if self.replayed.is_none() && self.plan.recipe.directory.join(YUM_REQUIREMENTS_FILE).exists()
        {
            Some(YUM_REASON)
        } else if !self.solver.is_locked_without_base_system() {
            None
        } else if self.replayed.is_some() {
            Some(RECORD_REASON)
        } else {
            Some("the lock file has none")
        };
        BaseSystemSelector {
            session: &self.session,
            solver: &self.solver,
            channels: &self.channels[id],
            platform: self.plan.nodes[id].unit.platforms.build,
            host_reason,
            is_for_lock: self.is_for_lock,
        }
    }

    /// `id`, then the nodes that it inherits from.
    pub(super) fn list_lineage(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::once(id).chain(self.plan.list_ancestors(id))
    }

    /// Solves the build and host environments of every node, and fails with the error of the first that has one.
    pub(super) fn solve_all(&self) -> Result<Resolver<'_>> {
        let (resolver, mut failures) = self.solve_each();
        match failures.pop_first() {
            Some((_, error)) => Err(error),
            None => Ok(resolver),
        }
    }

    /// Continues after an [`UnsolvableVariant`] with the nodes that do not depend on it, and stops at any other error.
    pub(super) fn solve_each(&self) -> (Resolver<'_>, NodeFailures) {
        let resolver = Resolver::new(&self.plan, &self.solver, &self.channels, self.selection.source_date_epoch);
        let task = match &self.replayed {
            Some(record) => record.output.name.clone(),
            None => self.session.display_path(&self.plan.recipe.file.path).to_string(),
        };
        let failures = Mutex::new(NodeFailures::new());
        self.session.emit(Event::Step { task: &task, step: "resolving" });
        let nodes: DependencyGraph<NodeId> =
            (0..self.plan.nodes.len()).map(|id| (id, self.plan.list_dependencies(id))).collect();
        run_tasks(self.session.context.core_count.max(MIN_SOLVE_CONCURRENCY), &nodes, |id| {
            if failures.lock().values().any(|error| !error.is::<UnsolvableVariant>()) {
                return false;
            }
            let Err(error) = resolver.resolve(id) else { return true };
            failures.lock().insert(id, error);
            false
        });
        self.session.emit(Event::End { task: &task });
        (resolver, failures.into_inner())
    }

    /// Removes the nodes that cannot be solved, without reporting them.
    pub(super) fn remove_unsolvable(&mut self) {
        let (_, failures) = self.solve_each();
        self.remove_failed(&failures);
    }

    fn compute_latest_epoch(mut self) -> Result<i64> {
        self.remove_unsolvable();
        let resolver = self.solve_all()?;
        Ok((0..self.plan.nodes.len()).map(|id| resolver.get(id).epoch).fold(EARLIEST_EPOCH, i64::max))
    }

    /// Removes the nodes of `failures`, and all that depend on them or name them. Returns their packages' outcomes.
    pub(super) fn remove_failed(&mut self, failures: &NodeFailures) -> Vec<Outcome> {
        let mut removed = BTreeSet::new();
        let mut outcomes = Vec::new();
        for id in 0..self.plan.nodes.len() {
            let related = self.plan.list_related_nodes([id]);
            let Some(error) = [id].iter().chain(&related).find_map(|other| failures.get(other)) else { continue };
            removed.insert(id);
            if self.plan.get_package(id).is_some() {
                let status = if failures.contains_key(&id) { Status::Failed } else { Status::Blocked };
                outcomes.push(Outcome::new_unbuilt(self.plan.format_label(id), status, Some(format!("{error:#}"))));
            }
        }
        let channels = std::mem::take(&mut self.channels).into_iter().enumerate();
        self.channels = channels.filter(|(id, _)| !removed.contains(id)).map(|(_, list)| list).collect();
        self.plan.remove_nodes(&removed);
        outcomes
    }

    /// Fails under `--locked`, and otherwise warns, if the lock file does not match the solves so far or the sources.
    pub(super) fn check_lock(&self) -> Result<()> {
        let Some((lock, LockMode::Prefer | LockMode::Require)) = &self.solver.lock else { return Ok(()) };
        let mut mismatches = self.solver.list_lock_differences();
        if let Some(channel_packages) = self.selection.get_channel_packages()
            && has_locked_upstream(&self.solver.get_used_environments(), lock, channel_packages)
        {
            mismatches.clear();
        }
        for source in self.plan.nodes.iter().flat_map(|node| &node.unit.sources) {
            let resolved_source = self.template_context.resolve_source(source)?;
            if resolved_source.is_remote() && self.template_context.find_pin(source) != Some(&resolved_source.pin) {
                mismatches.insert(format!("the source `{}` is new or has changed", resolved_source.format_label()));
            }
        }
        let Some(first) = mismatches.first() else { return Ok(()) };
        let mut message = format!("the lock file is out of date: {first}");
        if mismatches.len() > 1 {
            message += &format!(" (and {} more)", mismatches.len() - 1);
        }
        if self.selection.locked {
            return Err(create_hinted_error(message, "run `diecast lock`"));
        }
        self.session.emit(Event::Warning(&format!("{message}; run `diecast lock`")));
        Ok(())
    }

    /// What the templates have read from outside the recipe.
    pub(super) fn collect_template_inputs(&self) -> TemplateInputs {
        if let Some(record) = &self.replayed {
            return record.facts.clone();
        }
        let secrets = self.session.copy_secrets();
        let is_secret = |name: &String| self.host_environment.get(name).is_some_and(|value| secrets.contains(value));
        let mut variables = self.host_environment.list_tracked_reads();
        let secret_names = variables.extract_if(.., |name, _| is_secret(name)).map(|(name, _)| name).collect();
        let mut responses = self.template_context.copy_responses();
        if let Some(number) = self.plan.recipe.build_number {
            responses.insert(BUILD_NUMBER_KEY.to_owned(), number.into());
        }
        TemplateInputs { variables, secrets: secret_names, responses }
    }
}
