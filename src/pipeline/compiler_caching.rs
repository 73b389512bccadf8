//! Gives a script its recipe's compiler cache, or else a share of the cores.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use parking_lot::Mutex;

use super::options::CompilerCacheMode;
use super::prepared::PreparedBuild;
use super::secrets::receives_secrets;
use super::test_runner::create_install_request;
use crate::build::Build;
use crate::cache::{CacheBucket, TempDirectory};
use crate::compiler_cache::{CacheDirectories, CompilerCache, Toolchain, create_slots};
use crate::digest;
use crate::parallel::OnceMap;
use crate::plan::NodeId;
use crate::record::BuildRecord;

/// What the scripts of one run share.
#[derive(Default)]
pub struct SharedCompilerState {
    /// The prefix of each tool, if the channels have it.
    tool_prefixes: OnceMap<&'static str, Option<PathBuf>>,
    slots: OnceMap<(), Arc<TempDirectory>>,
    started: Mutex<BTreeSet<NodeId>>,
    finished: Mutex<BTreeSet<NodeId>>,
}

fn list_script_nodes(prepared: &PreparedBuild) -> Vec<NodeId> {
    let nodes = &prepared.resolved.plan().nodes;
    prepared.running.iter().copied().filter(|id| nodes[*id].unit.steps.needs_sandbox()).collect()
}

/// Installs the package `tool` from the channels of `id`, and returns its prefix on disk.
fn install_tool(prepared: &PreparedBuild, id: NodeId, tool: &str) -> Result<PathBuf> {
    let project = prepared.resolved.project;
    let platform = project.plan.nodes[id].unit.platforms.build;
    // The first channel is the output directory.
    let channels = &project.channels[id][1..];
    let environment = project.solver.solve_tool(platform, tool, channels)?.context("no channel has it")?;
    let installer = project.session.create_installer(platform)?;
    let installed =
        installer.install(&create_install_request(tool, &environment, channels), &|_| bail!("no sibling"))?;
    Ok(installed.layers[0].join(tool))
}

/// The cache entry of the recipe. Its path counts, since any recipe can declare the name of another.
fn open_entry(prepared: &PreparedBuild) -> Result<PathBuf> {
    let plan = prepared.resolved.plan();
    let directory = fs_err::canonicalize(&plan.recipe.directory)?;
    let key = digest::compute_key(&(directory.to_string_lossy(), &plan.nodes[0].unit.declared_name));
    prepared.resolved.session().cache().open_mutable_entry(CacheBucket::Objects, &key)
}

impl SharedCompilerState {
    /// `None` if the script of `id` needs no launcher.
    pub fn create_cache(&self, prepared: &PreparedBuild, id: NodeId, build: &Build) -> Result<Option<CompilerCache>> {
        let project = prepared.resolved.project;
        let session = &project.session;
        let sandbox = build.context.sandbox;
        let mut scripts = project.list_lineage(id).flat_map(|other| &project.plan.nodes[other].unit.steps.script);
        let is_cached = session.settings.compiler_cache == CompilerCacheMode::Auto
            && project.replayed.is_none()
            && !scripts.any(|script| receives_secrets(script, &project.host_environment));
        // nvcc's output depends on its launcher.
        let is_older = project.replayed.as_ref().is_some_and(BuildRecord::is_from_early_builder);
        let is_enabled = sandbox.is_isolated() && build.unit.steps.needs_sandbox() && !is_older;
        // With merged environments, the launchers would be in the prefix that is packaged.
        let Some(environment) = build.build_environment.as_ref().filter(|_| is_enabled) else { return Ok(None) };
        let Some(toolchain) = Toolchain::find(sandbox, environment, &build.resolved.build.solution.packages)? else {
            return Ok(None);
        };
        let mut tool_prefixes = Vec::new();
        for tool in toolchain.list_tools().into_iter().filter(|_| is_cached) {
            let prefix = self.tool_prefixes.get_or_try_init(tool, || {
                let result = install_tool(prepared, id, tool);
                Ok(result.inspect_err(|error| tracing::debug!("building without `{tool}`: {error:#}")).ok())
            })?;
            tool_prefixes.extend(prefix.map(|prefix| (tool, prefix)));
        }
        if tool_prefixes.is_empty() && !toolchain.has_nvcc() {
            return Ok(None);
        }
        let is_concurrent = prepared.options.jobs > 1 && list_script_nodes(prepared).len() > 1;
        let get_slots = || {
            self.slots.get_or_try_init((), || Ok(Arc::new(create_slots(session.cache(), session.context.core_count)?)))
        };
        let slots = is_concurrent.then(get_slots).transpose()?;
        let directories = CacheDirectories {
            entry: (!tool_prefixes.is_empty()).then(|| open_entry(prepared)).transpose()?,
            tool_prefixes,
            slots: slots.as_ref().map(|slots| &***slots),
        };
        CompilerCache::new(session.cache(), sandbox, toolchain, directories).map(Some)
    }

    /// Returns the `CPU_COUNT` of the script of `id`, which starts now. A script that `has_cache` gets all cores, since
    /// its launchers wait for idle ones. Another gets a share, unless it is the last one to start after a wait.
    pub fn start_script(&self, prepared: &PreparedBuild, id: NodeId, has_cache: bool) -> usize {
        let resolved = prepared.resolved;
        let core_count = resolved.session().context.core_count;
        let mut started = self.started.lock();
        started.insert(id);
        let finished = self.finished.lock();
        let concurrent = list_script_nodes(prepared).into_iter().filter(|other| !finished.contains(other));
        let concurrent =
            concurrent.filter(|other| *other == id || !resolved.list_transitive_inputs(*other).contains(&id));
        let concurrent = concurrent.collect_vec();
        let is_last = started.len() > prepared.options.jobs && concurrent.iter().all(|other| started.contains(other));
        if has_cache || is_last {
            return core_count;
        }
        (core_count / concurrent.len().clamp(1, prepared.options.jobs)).max(1)
    }

    pub fn finish_script(&self, id: NodeId) {
        self.finished.lock().insert(id);
    }
}
