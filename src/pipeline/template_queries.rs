//! Responds to a template's queries about its sources, and keeps the responses that a rebuild cannot compute again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use parking_lot::Mutex;
use rattler_conda_types::Subdir;
use serde_json::{Value, json};

use super::options::RecipeSelection;
use super::session::Session;
use crate::cache::TempDirectory;
use crate::diagnostic::File;
use crate::digest;
use crate::environment::{self, Access, InstallRequest, Shell};
use crate::fs::{self, ConfinedReader};
use crate::model::{EARLIEST_EPOCH, Origin, Platforms, Script, Source};
use crate::parallel::{self, OnceMap};
use crate::recipe::{Recipe, TemplateQuery, TemplateQueryHandler};
use crate::record::{BuildRecord, LockFile};
use crate::resolve::SolveRequest;
use crate::sandbox::Workspace;
use crate::source::{ResolvedSource, Sources, Tree, WalkRules};

/// The key of the response to [`TemplateQuery::Time`] in a build record.
const TIME_KEY: &str = "time";

pub struct TemplateContext {
    pub sources: Sources,
    session: Arc<Session>,
    recipe_directory: PathBuf,
    build_platform: Subdir,
    /// The digest or commit that each source is locked at.
    source_pins: BTreeMap<String, String>,
    /// Local sources are locked too, as in a rebuild.
    locks_local_sources: bool,
    /// The time that templates get, in seconds.
    time: Mutex<i64>,
    responses: Mutex<BTreeMap<String, Value>>,
    staged_sources: OnceMap<String, Arc<TempDirectory>>,
}

impl TemplateContext {
    pub fn new(
        session: &Arc<Session>,
        recipe: &Recipe,
        selection: &RecipeSelection,
        lock: Option<&LockFile>,
        replayed: Option<&BuildRecord>,
    ) -> Arc<Self> {
        let mut sources = session.create_sources(recipe.directory.clone());
        sources.is_trusted = recipe.is_trusted;
        sources.supplied_directory = selection.sources_directory.clone();
        Arc::new(Self {
            sources,
            session: session.clone(),
            recipe_directory: recipe.directory.clone(),
            build_platform: selection.matrix.build_platform,
            source_pins: lock.map(|lock| lock.sources.clone()).unwrap_or_default(),
            locks_local_sources: replayed.is_some(),
            time: Mutex::new(selection.source_date_epoch.unwrap_or(EARLIEST_EPOCH)),
            responses: Mutex::new(replayed.map(|record| record.facts.responses.clone()).unwrap_or_default()),
            staged_sources: OnceMap::default(),
        })
    }

    pub fn to_query_handler(self: &Arc<Self>) -> Arc<TemplateQueryHandler> {
        let context = self.clone();
        Arc::new(move |query| context.handle_query(query))
    }

    pub fn resolve_source(&self, source: &Source) -> Result<Arc<ResolvedSource>> {
        let is_locked = self.locks_local_sources || !matches!(source.origin, Origin::Path { .. });
        let pin = if is_locked { self.find_pin(source) } else { None };
        self.sources.resolve_source(source, pin)
    }

    /// The name of `source` in a lock file or a build record, which contains no secret.
    pub fn format_source_key(&self, source: &Source) -> String {
        self.session.context.secrets.read().mask_long_secrets(&source.compute_identity())
    }

    /// The digest or commit that `source` is locked at.
    pub fn find_pin(&self, source: &Source) -> Option<&str> {
        let pin = self.source_pins.get(&self.format_source_key(source));
        pin.map(String::as_str).or_else(|| source.find_locked_revision(&self.source_pins))
    }

    pub fn copy_responses(&self) -> BTreeMap<String, Value> {
        self.responses.lock().clone()
    }

    pub fn has_read_time(&self) -> bool {
        self.responses.lock().contains_key(TIME_KEY)
    }

    /// Sets the time for the templates that are rendered from now on.
    pub fn set_time(&self, seconds: i64) {
        *self.time.lock() = seconds;
        self.responses.lock().remove(TIME_KEY);
    }

    pub fn handle_query(&self, query: TemplateQuery) -> Result<Value> {
        // Templates run on a pool whose threads must not steal other work while they hold a lock here.
        let (response, ()) = parallel::join(|| self.compute_response(query), || ());
        response
    }

    fn compute_response(&self, query: TemplateQuery) -> Result<Value> {
        match query {
            TemplateQuery::Time => self.record_response(TIME_KEY.to_owned(), || Ok(json!(*self.time.lock()))),
            TemplateQuery::Git(source) if matches!(source.origin, Origin::Url { .. } | Origin::Pypi { .. }) => {
                Ok(Value::Null)
            }
            TemplateQuery::Git(source) => self.record_response(format!("git {}", source.format_label()), || {
                Ok(json!(self.resolve_source(source)?.get_git_variables()))
            }),
            TemplateQuery::File { sources, path } => {
                let directory = self.stage_sources(sources)?;
                match ConfinedReader::from_directory(&directory).resolve_file(path) {
                    Some(file) => Ok(File::read(&file)?.text.as_str().into()),
                    None => Ok(Value::Null),
                }
            }
            TemplateQuery::SetupPy { sources, path } => {
                let key = format!("{path} of {}", sources.iter().map(Source::format_label).join(", "));
                self.record_response(key, || self.read_setup_arguments(sources, path))
            }
        }
    }

    /// The response that is recorded under `key`, or else that of `compute`, which is then recorded.
    fn record_response(&self, key: String, compute: impl FnOnce() -> Result<Value>) -> Result<Value> {
        if let Some(response) = self.responses.lock().get(&key) {
            return Ok(response.clone());
        }
        let response = compute()?;
        self.responses.lock().insert(key, response.clone());
        Ok(response)
    }

    fn stage_sources(&self, sources: &[Source]) -> Result<Arc<TempDirectory>> {
        self.staged_sources.get_or_try_init(digest::compute_key(&sources), || {
            let directory = self.session.cache().create_temp_directory()?;
            let resolved_sources: Vec<_> = sources.iter().map(|source| self.resolve_source(source)).try_collect()?;
            self.sources.stage_sources(&resolved_sources, &directory)?;
            Ok(Arc::new(directory))
        })
    }

    /// Runs a `setup.py` in the sandbox, with `setup` replaced by a function that records its arguments.
    fn read_setup_arguments(&self, sources: &[Source], path: &str) -> Result<Value> {
        let session = &self.session;
        let platform = self.build_platform;
        let channels = session.list_channels(&[])?;
        let installer = session.create_installer(platform)?;
        let solve_request = SolveRequest {
            label: "setup.py".to_owned(),
            platform,
            specs: ["python", "setuptools"].map(str::to_owned).into(),
            virtuals: None,
            local_candidates: Vec::new(),
            channels: &channels,
            is_lockable: false,
            is_test: true,
        };
        let solved =
            session.create_solver().solve(&solve_request).context("cannot resolve a Python to run `setup.py` with")?;
        let install_request = InstallRequest {
            prefix_directory: environment::TEST_ENV_DIRECTORY,
            platform,
            packages: &solved.solution.packages,
            channels: &channels,
        };
        let python =
            installer.install(&install_request, &|_| bail!("the environment of `setup.py` has no siblings"))?;
        let workspace = Workspace::new(session.cache(), python.layers.clone())?;
        let work_directory = workspace.upper_directory().join(environment::WORK_DIRECTORY);
        if sources.is_empty() {
            let rules = WalkRules::for_recipe(self.sources.is_trusted);
            Tree::read(&self.recipe_directory, &rules, &session.context.walker)?.copy_to(&work_directory)?;
        } else {
            fs::copy_tree(&self.stage_sources(sources)?, &work_directory)?;
        }
        let platforms = Platforms { build: platform, host: platform };
        let mut shell = Shell::new(&installer.sandbox, &python, &python, platforms, platform, Access::default());
        shell.set_variable("CONDA_BUILD_STATE", "RENDER");
        shell.set_variable("SETUP_FILE", path);
        let script = Script {
            content: include_str!("setup_arguments.py").to_owned(),
            interpreter: Some("python".to_owned()),
            ..Script::default()
        };
        let command = shell.prepare_command(&workspace, &script, &session.context.host_environment)?;
        installer.sandbox.run_quietly(&workspace, command).with_context(|| format!("cannot run `{path}`"))?;
        let reader = installer.sandbox.create_workspace_reader(&workspace);
        Ok(serde_json::from_slice(&reader.read(installer.sandbox.get_sandbox_path("arguments.json"))?)?)
    }
}
