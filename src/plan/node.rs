//! One build of a plan, and queries that follow the references between builds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::graph::find_reachable;
use crate::model::{Dependency, HASH_PLACEHOLDER, HashRule, Requirement, Unit, Variant, parse_spec};
use crate::record::{OutputKey, Rendering};

/// Host packages whose run exports are known to contain no virtual package.
const PYTHON_BUILD_TOOLS: [&str; 4] = ["python", "pip", "setuptools", "wheel"];

/// An index into [`Plan::nodes`](super::Plan::nodes).
pub type NodeId = usize;

#[derive(Clone)]
pub struct Node {
    pub unit: Unit,
    /// The inputs that render the recipe to `unit` again.
    pub rendering: Arc<Rendering>,
    pub base: Option<NodeId>,
    /// The outputs of the same recipe that any requirement list of `unit` references, by name.
    pub siblings: BTreeMap<String, NodeId>,
    /// The siblings in the build and host environments, including their transitive run requirements.
    pub installed_siblings: BTreeSet<NodeId>,
    /// The variant entries that are hashed before any solve.
    pub hashed_variant: Variant,
}

impl Node {
    /// A node without references to other nodes.
    pub(super) fn new(unit: Unit, rendering: Arc<Rendering>) -> Self {
        let hashed_variant =
            unit.package.as_ref().map(|package| package.naming.hashed_variant.clone()).unwrap_or_default();
        Self {
            unit,
            rendering,
            base: None,
            siblings: BTreeMap::new(),
            installed_siblings: BTreeSet::new(),
            hashed_variant,
        }
    }

    /// The build string, or `None` if it depends on a solve or the node has no package.
    pub fn compute_build_string(&self) -> Option<String> {
        let package = self.unit.package.as_ref()?;
        let naming = &package.naming;
        let is_literal = naming.custom_build_string.as_ref().is_some_and(|custom| !custom.contains(HASH_PLACEHOLDER));
        let run_names = collect_names(&package.run);
        let host_names = collect_names(&self.unit.environments.host);

        if naming.hash_rule == HashRule::Solved && !is_literal {
            if naming.custom_build_string.is_some()
                || naming.compute_hash(&self.hashed_variant).is_some()
                || !self.unit.environments.build.is_empty()
            {
                return None;
            }
            if run_names.iter().any(|name| name.starts_with("__")) {
                return None;
            }
            // Any other host package may export a virtual package, which would add a hash.
            let is_host_predictable = host_names.iter().all(|name| PYTHON_BUILD_TOOLS.contains(&name.as_str()))
                && host_names.contains("python") == run_names.contains("python");
            if package.noarch.is_none() && !is_host_predictable {
                return None;
            }
        }
        Some(naming.compute_build_string(&self.hashed_variant, &(&run_names & &host_names)))
    }

    /// The values that identify the node's package among the packages of its recipe.
    pub fn to_output_key(&self) -> OutputKey {
        let variant = self.unit.variant.clone().into_iter().chain(self.hashed_variant.clone()).collect();
        OutputKey { name: self.unit.name.clone(), subdir: self.unit.subdir(), variant }
    }

    pub fn produces(&self, output: &OutputKey) -> bool {
        self.unit.package.is_some() && self.to_output_key() == *output
    }

    pub(super) fn shares_work_directory(&self) -> bool {
        self.unit.base.as_ref().is_some_and(|base| base.shares_work_directory)
    }

    /// The base, then the installed siblings.
    pub(super) fn list_prerequisites(&self) -> impl Iterator<Item = NodeId> {
        self.base.iter().chain(&self.installed_siblings).copied()
    }

    /// Replaces each referenced node ID by its image under `map_id`.
    pub(super) fn remap_references(&mut self, map_id: impl Fn(NodeId) -> NodeId) {
        for id in self.base.iter_mut().chain(self.siblings.values_mut()) {
            *id = map_id(*id);
        }
        self.installed_siblings = self.installed_siblings.iter().copied().map(map_id).collect();
    }
}

fn collect_names(requirements: &[Requirement]) -> BTreeSet<String> {
    requirements.iter().map(|requirement| requirement.dependency.get_package_name()).collect()
}

/// The transitive bases of node `id`, nearest first.
pub fn list_ancestors(nodes: &[Node], id: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(nodes[id].base, |ancestor| nodes[*ancestor].base)
}

/// The siblings that node `id` installs, directly or transitively, by installing `requirements`.
pub fn find_required_siblings<'a>(
    nodes: &[Node],
    id: NodeId,
    requirements: impl IntoIterator<Item = &'a Requirement>,
) -> BTreeSet<NodeId> {
    let direct_siblings = requirements.into_iter().filter_map(|requirement| find_sibling(nodes, id, requirement));
    find_reachable(direct_siblings, |sibling| list_runtime_siblings(nodes, sibling))
}

/// The sibling that satisfies `requirement` of node `id`. `None` if the requirement names no sibling, or a version of
/// it that must come from a channel.
fn find_sibling(nodes: &[Node], id: NodeId, requirement: &Requirement) -> Option<NodeId> {
    let sibling = *nodes[id].siblings.get(&requirement.dependency.get_package_name())?;
    let Dependency::Spec(spec) = &requirement.dependency else { return Some(sibling) };
    let version = nodes[sibling].unit.package.as_ref()?.version.parse().ok()?;
    let is_match = parse_spec(spec).ok()?.version.is_none_or(|range| range.matches(&version));
    is_match.then_some(sibling)
}

/// The siblings among the direct run requirements of node `id`, including the run exports of its host siblings.
fn list_runtime_siblings(nodes: &[Node], id: NodeId) -> Vec<NodeId> {
    let unit = &nodes[id].unit;
    let run_requirements = unit.package.iter().flat_map(|package| &package.run);
    let mut siblings: Vec<_> =
        run_requirements.filter_map(|requirement| find_sibling(nodes, id, requirement)).collect();
    for exporter in unit.environments.host.iter().filter_map(|requirement| find_sibling(nodes, id, requirement)) {
        let exporter_unit = &nodes[exporter].unit;
        for export in exporter_unit.package.iter().flat_map(|package| package.run_exports.iter_dependencies()) {
            if export.dependency.get_package_name() == exporter_unit.name {
                siblings.push(exporter);
            } else if let Some(sibling) = find_sibling(nodes, exporter, export) {
                siblings.push(sibling);
            }
        }
    }
    siblings
}

/// The nodes `order`, with their references renumbered. `order` must contain every node that they reference.
pub fn renumber_nodes(nodes: &[Node], order: &[NodeId]) -> Vec<Node> {
    let new_ids: HashMap<NodeId, NodeId> = order.iter().enumerate().map(|(new_id, old_id)| (*old_id, new_id)).collect();
    let mut renumbered: Vec<Node> = order.iter().map(|old_id| nodes[*old_id].clone()).collect();
    for node in &mut renumbered {
        node.remap_references(|old_id| new_ids[&old_id]);
    }
    renumbered
}
