//! The third stage: every node has its sources and its cache key, so it is known which scripts must run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::build_cache::{Artifact, find_cached_build, store_build};
use super::build_inputs::InputCollector;
use super::options::{BuildOptions, SkipExisting};
use super::remote_cache::RemoteCache;
use super::resolved::ResolvedProject;
use super::secrets::{list_scripts, receives_variables, warn_of_unset_secrets};
use crate::graph::find_reachable;
use crate::index::Index;
use crate::model::LockedPackage;
use crate::plan::NodeId;
use crate::{archive, digest, parallel};

const DOWNLOAD_CONCURRENCY: usize = 8;

/// What the cache and the channels have for one node.
pub struct CacheLookup {
    /// A digest of all that decides the node's bytes.
    pub key: String,
    /// No unrecorded input reaches the node, so the cache may serve it.
    pub is_cacheable: bool,
    /// `None` if the node has no package, or if that must be built.
    pub reused: Option<Artifact>,
}

pub struct PreparedBuild<'a> {
    pub resolved: &'a ResolvedProject<'a>,
    pub options: &'a BuildOptions,
    pub inputs: InputCollector<'a>,
    /// By node.
    pub lookups: Vec<CacheLookup>,
    /// The nodes whose scripts run.
    pub running: BTreeSet<NodeId>,
    pub remote_cache: Option<Arc<RemoteCache>>,
    log_directory: Option<PathBuf>,
}

/// The keys of the nodes that `id` depends on, which come before it.
pub fn list_dependency_keys<'a>(resolved: &ResolvedProject, lookups: &'a [CacheLookup], id: NodeId) -> Vec<&'a str> {
    resolved
        .plan()
        .list_dependencies(id)
        .into_iter()
        .map(|other| lookups[resolved.get_producer(other)].key.as_str())
        .collect()
}

/// `ids`, and the nodes whose files or work directory they start from.
fn add_prerequisites(resolved: &ResolvedProject, ids: impl IntoIterator<Item = NodeId>) -> BTreeSet<NodeId> {
    let plan = resolved.plan();
    find_reachable(ids, |id| plan.nodes[id].base.into_iter().chain(plan.list_earlier_work_writers(id)))
}

impl<'a> PreparedBuild<'a> {
    /// With a `log_directory`, each task writes a log file below it.
    pub fn new(
        resolved: &'a ResolvedProject<'a>,
        options: &'a BuildOptions,
        log_directory: Option<PathBuf>,
    ) -> Result<Self> {
        let scripts = resolved.plan().nodes.iter().flat_map(|node| list_scripts(&node.unit));
        warn_of_unset_secrets(resolved.session(), &resolved.project.host_environment, scripts);
        let inputs = InputCollector::new(resolved, options)?;
        let output_index = Index::open_read_only(&resolved.project.selection.output_directory);
        let mut lookups = Vec::new();
        for id in 0..resolved.plan().nodes.len() {
            let lookup = look_up_node(resolved, options, &inputs, &output_index, &lookups, id)?;
            tracing::debug!(
                node = resolved.plan().nodes[id].unit.name,
                key = lookup.key,
                reused = lookup.reused.is_some()
            );
            lookups.push(lookup);
        }
        let remote_cache = resolved.session().open_remote_cache(options.remote_cache.as_ref())?;
        if let Some(remote_cache) = remote_cache.as_ref().filter(|_| !options.force) {
            download_builds(resolved, options, remote_cache, &mut lookups)?;
        }
        let missing = resolved.list_requested_packages().filter(|id| lookups[*id].reused.is_none());
        let running = add_prerequisites(resolved, missing);
        Ok(Self { resolved, options, inputs, lookups, running, remote_cache, log_directory })
    }

    /// The same build, with only `id` and the nodes that it needs left to run.
    pub fn restrict_to_node(self, id: NodeId) -> Self {
        let resolved = self.resolved;
        let missing = resolved.list_transitive_inputs(id).into_iter().filter(|other| self.is_package_missing(*other));
        let running = add_prerequisites(resolved, missing.chain([id]));
        Self { running, ..self }
    }

    /// The same build, with only the packages of `ids` and the nodes that they need left to run.
    pub fn restrict_to_packages(self, ids: &[NodeId]) -> Self {
        let resolved = self.resolved;
        let inputs = ids.iter().flat_map(|id| resolved.list_transitive_inputs(resolved.get_producer(*id)));
        let running = add_prerequisites(resolved, inputs.filter(|id| self.is_package_missing(*id)));
        Self { running, ..self }
    }

    fn is_package_missing(&self, id: NodeId) -> bool {
        self.resolved.plan().get_package(id).is_some() && self.lookups[id].reused.is_none()
    }

    pub fn get_log_path(&self, id: NodeId) -> Option<PathBuf> {
        let log_directory = self.log_directory.as_ref()?;
        let unit = &self.resolved.plan().nodes[id].unit;
        let stem = match &self.resolved.resolver.get(id).package_id {
            Some(package_id) => package_id.to_string(),
            None => format!("{}-{}", unit.declared_name.replace('/', "_"), &digest::compute_key(&unit.variant)[..7]),
        };
        Some(log_directory.join(unit.subdir().as_str()).join(format!("{stem}.log")))
    }
}

/// Whether the package of `id` follows from its key on any machine, and nothing private can be in it.
pub fn is_shareable(resolved: &ResolvedProject, lookups: &[CacheLookup], id: NodeId) -> Result<bool> {
    let project = resolved.project;
    for other in resolved.list_transitive_inputs(id) {
        let mut scripts = project.plan.nodes[other].unit.steps.script.iter();
        let uses_host_system = resolved.runs_commands(other) && resolved.select_base_system(other)?.is_none();
        if uses_host_system || scripts.any(|script| receives_variables(script, &project.host_environment)) {
            return Ok(false);
        }
    }
    Ok(lookups[id].is_cacheable && project.session.settings.access.variables.is_empty())
}

/// Adds the packages that only `remote_cache` has to `lookups`, and to the local cache.
fn download_builds(
    resolved: &ResolvedProject,
    options: &BuildOptions,
    remote_cache: &RemoteCache,
    lookups: &mut [CacheLookup],
) -> Result<()> {
    let missing = resolved.list_requested_packages().filter(|id| lookups[*id].reused.is_none()).collect();
    let builds = parallel::try_map(DOWNLOAD_CONCURRENCY, missing, |id| {
        let file_name = format!("{}{}", resolved.get_package_id(id)?, options.archive_options.extension());
        let find_build = || remote_cache.find_build(&lookups[id].key, &file_name);
        Ok(is_shareable(resolved, lookups, id)?.then(find_build).flatten().map(|built| (id, built)))
    })?;
    for (id, built) in builds.into_iter().flatten() {
        store_build(resolved.session().cache(), &lookups[id].key, &built, false)?;
        lookups[id].reused = Some(Artifact::Built(built));
    }
    Ok(())
}

/// `earlier` has the lookups of the nodes before `id`.
fn look_up_node(
    resolved: &ResolvedProject,
    options: &BuildOptions,
    inputs: &InputCollector,
    output_index: &Index,
    earlier: &[CacheLookup],
    id: NodeId,
) -> Result<CacheLookup> {
    let session = resolved.session();
    let unit = &resolved.plan().nodes[id].unit;
    let build_inputs = inputs.collect_inputs(id, list_dependency_keys(resolved, earlier, id), &BTreeMap::new())?;
    let key = build_inputs.compute_key();
    let is_cacheable = !build_inputs.resolved.conditions.network
        && session.settings.access.mounts.is_empty()
        && unit.steps.sdks.iter().all(|sdk| sdk.paths.is_empty())
        && resolved.plan().list_dependencies(id).iter().all(|other| earlier[*other].is_cacheable);
    if unit.package.is_none() {
        return Ok(CacheLookup { key, is_cacheable, reused: None });
    }
    if let Some(existing) = find_existing_package(resolved, options.skip_existing, output_index, id)? {
        return Ok(CacheLookup { key: existing.to_string(), is_cacheable, reused: Some(Artifact::Existing(existing)) });
    }
    let cached = if is_cacheable && !options.force { find_cached_build(session.cache(), &key)? } else { None };
    Ok(CacheLookup { key, is_cacheable, reused: cached.map(Artifact::Built) })
}

/// The package with the file name of `id` that `skip_existing` accepts, or that another job of a channel has built.
fn find_existing_package(
    resolved: &ResolvedProject,
    skip_existing: SkipExisting,
    output_index: &Index,
    id: NodeId,
) -> Result<Option<LockedPackage>> {
    let project = resolved.project;
    let package_id = resolved.get_package_id(id)?;
    let subdir = package_id.subdir;
    let channels = &project.channels[id];
    let node = &project.plan.nodes[id];
    let subset = project.selection.subset.as_ref();
    let is_of_other_job = subset.is_some_and(|subset| !subset.outputs.iter().any(|output| node.produces(output)));
    if is_of_other_job || skip_existing != SkipExisting::None {
        for file in [".conda", ".tar.bz2"].map(|extension| format!("{package_id}{extension}")) {
            let relative_path = format!("{subdir}/{file}");
            let path = project.selection.output_directory.join(&relative_path);
            let mut sha256 = output_index.find_indexed_sha256(&relative_path)?;
            if sha256.is_none() && path.is_file() && archive::verify_archive(&path).is_ok() {
                sha256 = Some(digest::compute_file_sha256(&path)?);
            }
            if sha256.is_some() {
                return Ok(Some(LockedPackage { file_name: file, subdir, channel: channels[0].name.clone(), sha256 }));
            }
        }
    }
    if skip_existing != SkipExisting::All {
        return Ok(None);
    }
    let file_prefix = format!("{package_id}.");
    for channel in channels {
        let platform = node.unit.platforms.host;
        let records =
            project.session.channels.find_records(std::slice::from_ref(channel), platform, &package_id.name)?;
        if let Some(record) = records.iter().find(|record| record.identifier.to_file_name().starts_with(&file_prefix))
            && let Some(sha256) = record.package_record.sha256
        {
            let file = record.identifier.to_file_name();
            let sha256 = Some(hex::encode(sha256));
            return Ok(Some(LockedPackage { file_name: file, subdir, channel: channel.name.clone(), sha256 }));
        }
    }
    Ok(None)
}
