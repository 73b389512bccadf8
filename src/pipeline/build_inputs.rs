//! Resolves the sources of a project, and collects the [`BuildInputs`] of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::cargo_locks::{CargoLocks, CargoResolver};
use super::declared_inputs::{compute_external_digests, declare_inputs, strip_unused};
use super::options::BuildOptions;
use super::resolved::ResolvedProject;
use crate::digest;
use crate::model::{Package, Strictness, Unit};
use crate::parallel::{self, OnceMap};
use crate::plan::NodeId;
use crate::recipe::TemplateQuery;
use crate::record::{
    BuildConditions, BuildInputs, LockFile, PrivateInputs, Rendering, ResolvedInputs, SolvedEnvironment,
};
use crate::source::ResolvedSource;

const SOURCE_CONCURRENCY: usize = 8;

/// The sources of one node, with their digests or commits.
#[derive(Default)]
pub struct NodeSources {
    pub sources: Vec<Arc<ResolvedSource>>,
    /// The script's variables that come from its sources, such as `GIT_DESCRIBE_TAG`.
    pub variables: BTreeMap<String, String>,
    pub cargo_locks: CargoLocks,
}

fn resolve_sources(resolved: &ResolvedProject, cargo_resolver: &CargoResolver, id: NodeId) -> Result<NodeSources> {
    if !resolved.is_needed(id) {
        return Ok(NodeSources::default());
    }
    let project = resolved.project;
    let template_context = &project.template_context;
    let unit = &project.plan.nodes[id].unit;
    let sources = unit.sources.iter().map(|source| template_context.resolve_source(source)).try_collect()?;
    let first_source = project.list_lineage(id).find_map(|other| project.plan.nodes[other].unit.sources.first());
    let names_git_variable = unit.steps.script.as_ref().is_some_and(|script| script.content.contains("GIT_"));
    let variables = match first_source {
        // The record keeps the response, so that a rebuild does not depend on the repository's tags.
        Some(source) if names_git_variable => {
            serde_json::from_value(template_context.handle_query(TemplateQuery::Git(source))?).unwrap_or_default()
        }
        Some(source) if unit.steps.git_variables && unit.steps.needs_sandbox() => {
            template_context.resolve_source(source)?.get_git_variables()
        }
        _ => BTreeMap::new(),
    };
    Ok(NodeSources { sources, variables, cargo_locks: cargo_resolver.resolve_node(id)? })
}

pub struct InputCollector<'a> {
    resolved: &'a ResolvedProject<'a>,
    options: &'a BuildOptions,
    /// By node.
    sources: Vec<NodeSources>,
    minimal_renderings: OnceMap<String, Rendering>,
}

impl<'a> InputCollector<'a> {
    pub fn new(resolved: &'a ResolvedProject<'a>, options: &'a BuildOptions) -> Result<Self> {
        let ids = (0..resolved.plan().nodes.len()).collect();
        let cargo_resolver = CargoResolver::new(resolved);
        let sources = parallel::try_map(SOURCE_CONCURRENCY, ids, |id| resolve_sources(resolved, &cargo_resolver, id))?;
        Ok(Self { resolved, options, sources, minimal_renderings: OnceMap::default() })
    }

    pub fn get_sources(&self, id: NodeId) -> &NodeSources {
        &self.sources[id]
    }

    /// The user's choices for `id`. conda's settings apply to what conda-build would build, and not to a rebuild.
    pub fn get_strictness(&self, id: NodeId) -> Strictness {
        let project = self.resolved.project;
        if project.replayed.is_none() && project.plan.get_package(id).is_some_and(Package::is_from_meta_yaml) {
            return self.options.strictness.with_defaults(project.session.conda_build_strictness);
        }
        self.options.strictness
    }

    /// `source_variables` are the variant keys that only the sources read. They are known once the sources are
    /// unpacked, so they are in the record but not in the key, which has every variable instead.
    pub fn collect_inputs<'s>(
        &'s self,
        id: NodeId,
        dependency_keys: Vec<&'s str>,
        source_variables: &BTreeMap<String, String>,
    ) -> Result<BuildInputs<'s>> {
        let project = self.resolved.project;
        let unit = self.strip_unit(id)?;
        let uses_host_system = self.resolved.runs_commands(id) && self.resolved.select_base_system(id)?.is_none();
        Ok(BuildInputs {
            declared: declare_inputs(project, id)?,
            resolved: ResolvedInputs {
                epoch: self.resolved.resolver.get(id).epoch,
                conditions: self.collect_conditions(id)?,
                renderings: self.list_renderings(id, source_variables)?,
                facts: project.collect_template_inputs(),
                lock: self.create_lock(id),
                base_systems: self.list_base_systems(id)?,
            },
            private: PrivateInputs {
                builder_digest: env!("DIECAST_SOURCE_DIGEST"),
                host_fingerprint: uses_host_system.then(|| project.session.get_host_fingerprint()),
                unit,
                recipe_directory_digest: project.get_recipe_files()?.full_digest.clone(),
                external_files: compute_external_digests(project, id)?,
                source_states: self.sources[id]
                    .sources
                    .iter()
                    .map(|source| digest::compute_key(&source.compute_state()))
                    .collect(),
                dependency_keys,
                script_variables: self.list_script_variables(id),
                strictness: self.get_strictness(id),
                include_recipe: self.options.include_recipe,
            },
        })
    }

    /// The unit of `id` without what cannot change its package.
    fn strip_unit(&self, id: NodeId) -> Result<Unit> {
        let node = &self.resolved.plan().nodes[id];
        let host = &self.resolved.resolver.get(id).host;
        let mut unit =
            strip_unused(self.resolved.project, &node.unit, &node.rendering, |name| host.find_package(name).is_some())?;
        // A script among the sources or the dependencies may read any variable.
        let has_dependencies = !node.unit.environments.build.is_empty() || !node.unit.environments.host.is_empty();
        let inputs = self.resolved.list_transitive_inputs(id);
        let has_sources = inputs.iter().any(|other| !self.sources[*other].sources.is_empty());
        if node.unit.steps.needs_sandbox() && (has_sources || has_dependencies) {
            unit.script_variables = node.unit.script_variables.clone();
        }
        Ok(unit)
    }

    /// The values that the caller and the sources give the script of `id`.
    pub fn list_script_variables(&self, id: NodeId) -> BTreeMap<&str, &str> {
        let project = self.resolved.project;
        let given = self.sources[id].variables.iter().chain(&project.session.settings.access.variables);
        let mut variables: BTreeMap<&str, &str> = given.map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let Some(script) = &project.plan.nodes[id].unit.steps.script else { return variables };
        for name in &script.passed_variables {
            if let Some(value) = project.host_environment.get(name) {
                variables.insert(name, value);
            }
        }
        // A secret's value changes without changing the package, but its absence may.
        for name in script.secrets.iter().filter(|name| project.host_environment.get(name).is_some()) {
            variables.entry(name).or_default();
        }
        variables
    }

    fn collect_conditions(&self, id: NodeId) -> Result<BuildConditions> {
        let project = self.resolved.project;
        if let Some(record) = &project.replayed {
            return Ok(record.conditions.clone());
        }
        let access = &project.session.settings.access;
        let sandbox = project.session.get_sandbox()?;
        let inputs = self.resolved.list_transitive_inputs(id);
        let requests_network = inputs.iter().any(|other| project.plan.nodes[*other].unit.steps.network);
        Ok(BuildConditions {
            root: sandbox.root().to_owned(),
            packaging: self.options.archive_options,
            source_date_epoch: project.selection.source_date_epoch,
            extra_meta: self.options.extra_meta.clone(),
            network: access.allow_network || !sandbox.is_isolated() || requests_network,
            without_sandbox: !sandbox.is_isolated(),
            mounts: access.mounts.iter().map(|mount| mount.mount_point.clone()).collect(),
            env: access.variables.keys().cloned().collect(),
        })
    }

    /// The renderings that give `id` and the siblings that it names, without the keys that have no effect on them.
    fn list_renderings(&self, id: NodeId, source_variables: &BTreeMap<String, String>) -> Result<Vec<Rendering>> {
        let project = self.resolved.project;
        if let Some(record) = &project.replayed {
            return Ok(record.renderings.clone());
        }
        let plan = &project.plan;
        let related = plan.list_related_nodes([id]);
        // A sibling from another rendering is chosen by these keys.
        let variant_keys = related.iter().flat_map(|other| plan.nodes[*other].unit.variant.keys());
        let needed_keys: BTreeSet<&str> = variant_keys.chain(source_variables.keys()).map(String::as_str).collect();
        let installed: BTreeSet<&str> = plan
            .list_packages()
            .flat_map(|(_, package)| &package.naming.tags)
            .filter_map(|tag| tag.required_package.as_deref())
            .unique()
            .filter(|name| {
                related.iter().any(|other| self.resolved.resolver.get(*other).host.find_package(name).is_some())
            })
            .collect();
        let compute_fingerprint = |units: &[Unit], rendering: &Rendering| {
            let strip = |unit| strip_unused(project, unit, rendering, |name| installed.contains(name));
            let stripped: Vec<Unit> = units.iter().map(strip).try_collect()?;
            Ok(digest::compute_key(&stripped))
        };
        let minimize = |other: &NodeId| {
            let rendering = &plan.nodes[*other].rendering;
            self.minimal_renderings.get_or_try_init(digest::compute_key(&(rendering, &needed_keys, &installed)), || {
                let query_handler = project.template_context.to_query_handler();
                let is_needed = |key: &str| needed_keys.contains(key);
                rendering.minimize(
                    &plan.recipe,
                    &project.host_environment,
                    &query_handler,
                    is_needed,
                    &compute_fingerprint,
                )
            })
        };
        let mut renderings: Vec<Rendering> = related.iter().map(minimize).try_collect()?;
        renderings.sort_by_cached_key(digest::compute_key);
        // Its own comes first, so that a rebuild finds the same siblings.
        renderings.insert(0, minimize(&id)?);
        Ok(renderings.into_iter().unique_by(digest::compute_key).collect())
    }

    /// The base systems of `id` and of the siblings that it names.
    fn list_base_systems(&self, id: NodeId) -> Result<Vec<SolvedEnvironment>> {
        if let Some(record) = &self.resolved.project.replayed {
            return Ok(record.base_systems.clone());
        }
        let mut systems = BTreeMap::new();
        for other in self.resolved.plan().list_related_nodes([id]) {
            if let Some(system) = self.resolved.select_base_system(other)? {
                systems.entry(digest::compute_key(&system.request)).or_insert_with(|| (*system).clone());
            }
        }
        Ok(systems.into_values().collect())
    }

    /// The environments and sources that go into the package of `id`.
    fn create_lock(&self, id: NodeId) -> LockFile {
        let mut lock = LockFile::default();
        for other in self.resolved.plan().list_related_nodes([id]) {
            for environment in &self.resolved.resolver.get(other).solved_environments {
                lock.add_environment(None, environment);
            }
        }
        lock.environments.sort_by_cached_key(|used| digest::compute_key(&used.environment.request));
        for other in self.resolved.list_transitive_inputs(id) {
            for resolved_source in &self.sources[other].sources {
                lock.sources.insert(resolved_source.source.compute_identity(), resolved_source.pin.clone());
            }
            for file in &self.sources[other].cargo_locks.files {
                lock.cargo_locks.insert(file.key.clone(), file.text.clone());
            }
        }
        lock
    }
}
