//! Finds the `Cargo.lock` for each cargo project that lacks one. It is an input of the build, so it is resolved before
//! the cache key is computed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::event::Event;
use super::project::Project;
use super::resolved::ResolvedProject;
use crate::cache::CacheBucket;
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::environment::{BUILD_ENV_DIRECTORY, InstallRequest, WORK_DIRECTORY};
use crate::parallel::OnceMap;
use crate::plan::NodeId;
use crate::record::SolvedEnvironment;
use crate::resolve::LockMode;
use crate::sandbox::Workspace;
use crate::source::ResolvedSource;
use crate::vendor::ProjectTree;
use crate::vendor::cargo::{self, UnlockedProject};

/// The conda package that has cargo.
const RUST_PACKAGE: &str = "rust";

/// The generated lock files of one node.
#[derive(Default)]
pub struct CargoLocks {
    pub files: Vec<GeneratedLockFile>,
    /// Why a project has none. The script may not need it.
    pub warnings: Vec<String>,
    /// Another run may find more of them.
    pub is_incomplete: bool,
}

pub struct GeneratedLockFile {
    /// Its key in `diecast.lock` and the build record: its path, and a digest of the manifests and the Rust version.
    pub key: String,
    /// Relative to the work directory.
    pub path: PathBuf,
    pub text: String,
}

/// Whether the script of `id` is meant to run without the network. A rebuild follows the record, not the options.
pub fn needs_vendoring(resolved: &ResolvedProject, id: NodeId) -> bool {
    let project = resolved.project;
    let steps = &project.plan.nodes[id].unit.steps;
    let has_network_option = match project.replayed.as_ref().map(|record| &record.conditions) {
        Some(conditions) if !conditions.without_sandbox => {
            let mut nodes = project.plan.nodes.iter().enumerate();
            conditions.network && !nodes.any(|(other, node)| node.unit.steps.network && resolved.is_needed(other))
        }
        _ => project.session.settings.access.allow_network,
    };
    steps.needs_sandbox() && !steps.network && !has_network_option
}

/// The sources that the work directory of `id` starts from, in the order in which they are staged.
fn list_lineage_sources(project: &Project, id: NodeId) -> Result<Vec<Arc<ResolvedSource>>> {
    let lineage = project.list_lineage(id).collect_vec();
    let sources = lineage.into_iter().rev().flat_map(|other| &project.plan.nodes[other].unit.sources);
    sources.map(|source| project.template_context.resolve_source(source)).collect()
}

/// Stages the sources of `id` and of the nodes that it inherits from in `directory`, without running their scripts.
pub fn stage_lineage_sources(project: &Project, id: NodeId, directory: &Path) -> Result<()> {
    project.template_context.sources.stage_sources(&list_lineage_sources(project, id)?, directory)?;
    Ok(())
}

/// The result is cached, so that an unchanged build does not stage its sources.
fn find_unlocked_projects(project: &Project, id: NodeId) -> Result<Vec<UnlockedProject>> {
    let sources = list_lineage_sources(project, id)?;
    let states = sources.iter().map(|source| (&source.source, &source.pin, source.compute_state())).collect_vec();
    let key = format!("cargo-projects-{}", digest::compute_key(&(env!("DIECAST_SOURCE_DIGEST"), states)));
    let cache = project.session.cache();
    if let Some(projects) = cache.read_json(CacheBucket::Solves, &key) {
        return Ok(projects);
    }
    let directory = cache.create_temp_directory()?;
    stage_lineage_sources(project, id, &directory)?;
    let projects = cargo::find_unlocked_projects(&ProjectTree::scan(&directory)?);
    cache.write_json(CacheBucket::Solves, &key, &projects)?;
    Ok(projects)
}

/// Resolves each project once, however many nodes have it.
pub struct CargoResolver<'a> {
    resolved: &'a ResolvedProject<'a>,
    /// By key, the text or the error.
    results: OnceMap<String, Result<String, String>>,
}

impl<'a> CargoResolver<'a> {
    pub fn new(resolved: &'a ResolvedProject<'a>) -> Self {
        Self { resolved, results: OnceMap::default() }
    }

    /// Takes each lock file of `id` from `diecast.lock` or the replayed record, and resolves the others.
    pub fn resolve_node(&self, id: NodeId) -> Result<CargoLocks> {
        let project = self.resolved.project;
        let solved = self.resolved.resolver.get(id);
        let mut locks = CargoLocks::default();
        let mut environments = [&solved.build, &solved.host].into_iter();
        let rust = environments.find_map(|environment| Some((environment, environment.find_package(RUST_PACKAGE)?)));
        let Some((environment, rust)) = rust.filter(|_| needs_vendoring(self.resolved, id)) else { return Ok(locks) };
        let Ok(unlocked_projects) = find_unlocked_projects(project, id) else {
            // The build reports why the sources cannot be staged.
            return Ok(CargoLocks { is_incomplete: true, ..locks });
        };
        let pins = project.solver.lock.as_ref().map(|(lock, _)| &lock.cargo_locks);
        for UnlockedProject { lock_path: path, manifests_digest } in unlocked_projects {
            let key = format!("{}#{}", path.display(), &digest::compute_key(&(manifests_digest, rust.version()))[..16]);
            let result = match pins.and_then(|pins| pins.get(&key)) {
                Some(text) => Ok(text.clone()),
                None if project.replayed.is_some() => continue,
                None => self.results.get_or_try_init(key.clone(), || {
                    let result = self.generate_lock_file(id, environment, &path, &key);
                    if result.is_ok() {
                        report_missing_pin(project, &path)?;
                    }
                    Ok(result.map_err(|error| format!("{error:#}")))
                })?,
            };
            match result {
                Ok(text) => locks.files.push(GeneratedLockFile { key, path, text }),
                Err(message) => {
                    locks.warnings.push(format!("cannot create `{}`: {message}", path.display()));
                    locks.is_incomplete = true;
                }
            }
        }
        Ok(locks)
    }

    /// Follows the registries on every run. Under `--offline`, returns the result of the last one.
    fn generate_lock_file(
        &self,
        id: NodeId,
        environment: &SolvedEnvironment,
        path: &Path,
        key: &str,
    ) -> Result<String> {
        let project = self.resolved.project;
        let session = &project.session;
        let cache_key = format!("cargo-lock-{}", digest::compute_key(&key));
        if session.is_offline() {
            let text = session.cache().read_json(CacheBucket::Solves, &cache_key);
            return text.context("it is not in the cache; run once without `--offline`");
        }
        let platform = project.plan.nodes[id].unit.platforms.build;
        let base_system = self.resolved.select_base_system(id)?;
        let installer = session.create_installer_on(platform, base_system.as_deref(), &project.channels[id])?;
        let packages = environment.solution.packages.iter().filter(|package| !package.is_sibling());
        let request = InstallRequest {
            prefix_directory: BUILD_ENV_DIRECTORY,
            platform: environment.request.platform,
            packages: &packages.cloned().collect_vec(),
            channels: &project.channels[id],
        };
        let installed = installer.install(&request, &|_| bail!("no output has been built yet"))?;
        let workspace = Workspace::new(session.cache(), installed.layers.clone())?;
        stage_lineage_sources(project, id, &workspace.upper_directory().join(WORK_DIRECTORY))?;
        let host_environment = &session.context.host_environment;
        let text = cargo::generate_lock_file(&installer.sandbox, &workspace, &installed, host_environment, path)?;
        session.cache().write_json(CacheBucket::Solves, &cache_key, &text)?;
        Ok(text)
    }
}

/// Fails under `--locked`, and otherwise warns, if the recipe has a lock file, which lacks the one at `path`.
fn report_missing_pin(project: &Project, path: &Path) -> Result<()> {
    let Some((_, LockMode::Prefer | LockMode::Require)) = &project.solver.lock else { return Ok(()) };
    let message = format!("the lock file is out of date: it has no `{}` for these manifests", path.display());
    if project.selection.locked {
        return Err(create_hinted_error(message, "run `diecast lock`"));
    }
    project.session.emit(Event::Warning(&format!("{message}; run `diecast lock`")));
    Ok(())
}

/// The `cargo_locks` of `diecast.lock`, for all nodes of `resolved`.
pub fn pin_cargo_locks(resolved: &ResolvedProject) -> Result<BTreeMap<String, String>> {
    let resolver = CargoResolver::new(resolved);
    let mut pins = BTreeMap::new();
    let mut warnings = Vec::new();
    for id in 0..resolved.plan().nodes.len() {
        let locks = resolver.resolve_node(id)?;
        pins.extend(locks.files.into_iter().map(|file| (file.key, file.text)));
        warnings.extend(locks.warnings);
    }
    for warning in warnings.iter().unique() {
        resolved.session().emit(Event::Warning(warning));
    }
    Ok(pins)
}
