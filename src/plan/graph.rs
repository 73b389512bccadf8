//! Merges the units of all renderings into one graph: each build once, linked to its siblings, in build order.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::node::{Node, NodeId, find_required_siblings, list_ancestors, renumber_nodes};
use super::postorder::compute_postorder;
use crate::diagnostic::suggest_spelling;
use crate::model::{Dependency, HashRule, Requirement, RunExports, Unit, parse_spec_name};
use crate::recipe::list_language_tags;
use crate::record::Rendering;
use crate::variant::normalize_key;

/// The result of one rendering of a recipe.
pub struct RenderedRecipe {
    pub rendering: Rendering,
    pub units: Vec<Unit>,
    /// The version of each skipped output that other outputs can still pin.
    pub skipped_versions: BTreeMap<String, String>,
}

pub fn build_graph(renderings: Vec<RenderedRecipe>) -> Result<Vec<Node>> {
    let (mut nodes, rendering_ranges) = create_nodes(renderings)?;
    let package_ids = nodes.iter().positions(|node| node.unit.package.is_some());
    let packages_by_name = package_ids.into_group_map_by(|id| nodes[*id].unit.name.clone());
    for rendering_ids in rendering_ranges {
        for id in rendering_ids.clone() {
            nodes[id].base = find_base(&nodes, id, &rendering_ids);
            nodes[id].siblings = find_siblings(&nodes, id, &rendering_ids, &packages_by_name)?;
        }
    }
    hash_exact_pins(&mut nodes);
    let unique_ids = merge_duplicates(&mut nodes);
    for &id in &unique_ids {
        nodes[id].installed_siblings = list_installed_siblings(&nodes, id);
    }
    let build_order = compute_build_order(&nodes, &unique_ids)?;
    Ok(renumber_nodes(&nodes, &build_order))
}

/// Returns a node for each unit, and for each rendering the range of its node IDs.
fn create_nodes(renderings: Vec<RenderedRecipe>) -> Result<(Vec<Node>, Vec<Range<NodeId>>)> {
    let all_units = renderings.iter().flat_map(|rendered| &rendered.units);
    let built_outputs: BTreeSet<_> = all_units.map(|unit| (unit.name.clone(), unit.subdir())).collect();
    let mut nodes = Vec::new();
    let mut rendering_ranges = Vec::new();
    for RenderedRecipe { rendering, units, mut skipped_versions } in renderings {
        let subdirs = [rendering.platforms.host, Subdir::NoArch];
        skipped_versions
            .retain(|name, _| !subdirs.iter().any(|subdir| built_outputs.contains(&(name.clone(), *subdir))));
        let rendering = Arc::new(rendering);
        rendering_ranges.push(nodes.len()..nodes.len() + units.len());
        for mut unit in units {
            replace_skipped_pins(&mut unit, &skipped_versions)?;
            nodes.push(Node::new(unit, rendering.clone()));
        }
    }
    Ok((nodes, rendering_ranges))
}

/// Replaces each pin on an output in `skipped_versions` by a spec for that version, which a channel must provide.
fn replace_skipped_pins(unit: &mut Unit, skipped_versions: &BTreeMap<String, String>) -> Result<()> {
    let mut lists = vec![&mut unit.environments.build, &mut unit.environments.host];
    if let Some(package) = &mut unit.package {
        let RunExports { weak, strong, noarch, weak_constraints, strong_constraints } = &mut package.run_exports;
        lists.extend([&mut package.run, &mut package.constraints, weak, strong, noarch]);
        lists.extend([weak_constraints, strong_constraints]);
        lists.extend(package.tests.iter_mut().map(|test| &mut test.run));
    }
    for requirement in lists.into_iter().flatten() {
        if let Dependency::Sibling(pin) = &requirement.dependency
            && let Some(version) = skipped_versions.get(&pin.name)
        {
            requirement.dependency = Dependency::Spec(pin.compute_spec(version, "*")?);
        }
    }
    Ok(())
}

fn list_all_requirements(unit: &Unit) -> impl Iterator<Item = &Requirement> {
    let tests = unit.package.iter().flat_map(|package| &package.tests);
    let test_requirements = tests.flat_map(|test| test.run.iter().chain(&test.build));
    list_hashed_requirements(unit).chain(test_requirements)
}

/// The requirements of `unit` that can affect its hash, which are all but those of its tests.
fn list_hashed_requirements(unit: &Unit) -> impl Iterator<Item = &Requirement> {
    let package_requirements = unit.package.iter().flat_map(|package| {
        let extras = package.extras.values().flatten();
        package.run.iter().chain(&package.constraints).chain(extras).chain(package.run_exports.iter_all())
    });
    unit.environments.build.iter().chain(&unit.environments.host).chain(package_requirements)
}

/// The base of node `id` among `rendering_ids`. A staging output takes precedence over a package of the same name.
fn find_base(nodes: &[Node], id: NodeId, rendering_ids: &Range<NodeId>) -> Option<NodeId> {
    let base = nodes[id].unit.base.as_ref()?;
    rendering_ids
        .clone()
        .filter(|other| *other != id && nodes[*other].unit.name == base.name)
        .min_by_key(|other| nodes[*other].unit.package.is_some())
}

/// Maps the name of each output that node `id` references to a node.
fn find_siblings(
    nodes: &[Node],
    id: NodeId,
    rendering_ids: &Range<NodeId>,
    packages_by_name: &HashMap<String, Vec<NodeId>>,
) -> Result<BTreeMap<String, NodeId>> {
    let unit = &nodes[id].unit;
    let mut siblings = BTreeMap::new();
    for requirement in list_all_requirements(unit) {
        let name = requirement.dependency.get_package_name();
        if unit.package.is_some() && name == unit.name {
            continue;
        }
        let candidates = packages_by_name.get(&name).map(Vec::as_slice).unwrap_or_default();
        if let Some(sibling) = select_sibling(nodes, id, rendering_ids, candidates) {
            siblings.insert(name, sibling);
        } else if matches!(requirement.dependency, Dependency::Sibling(_)) && unit.package.is_some() {
            let message = format!("`pin_subpackage` names `{name}`, which is not an output of this recipe here");
            let hint = suggest_spelling(&name, packages_by_name.keys());
            return Err(requirement.span.error(message).with_hint(hint).into());
        }
    }
    Ok(siblings)
}

/// Selects from the sorted `candidates` the one in `rendering_ids`, or else the installable one whose variant differs
/// least from that of node `id`.
fn select_sibling(nodes: &[Node], id: NodeId, rendering_ids: &Range<NodeId>, candidates: &[NodeId]) -> Option<NodeId> {
    let start_index = candidates.partition_point(|candidate| *candidate < rendering_ids.start);
    if let Some(candidate) = candidates.get(start_index)
        && rendering_ids.contains(candidate)
    {
        return Some(*candidate);
    }
    let node = &nodes[id];
    let is_installable = |candidate: &NodeId| {
        let unit = &nodes[*candidate].unit;
        unit.platforms == node.unit.platforms || unit.subdir() != unit.platforms.host
    };
    let count_differences = |candidate: &NodeId| {
        let entries = nodes[*candidate].unit.variant.iter();
        entries.filter(|(key, value)| node.rendering.variant.get(*key).is_some_and(|own| own != *value)).count()
    };
    candidates.iter().copied().filter(is_installable).min_by_key(count_differences)
}

/// rattler-build hashes the version and build string of each exactly pinned sibling, so that sibling is hashed first.
/// A pin that closes a cycle is omitted.
fn hash_exact_pins(nodes: &mut [Node]) {
    let has_declared_hash =
        |node: &Node| node.unit.package.as_ref().is_some_and(|package| package.naming.hash_rule == HashRule::Declared);
    let roots = nodes.iter().positions(has_declared_hash).collect_vec();
    let mut edges = Vec::new();
    for &id in &roots {
        let pinned_ids = list_exact_pins(&nodes[id]).into_iter().filter(|pinned| has_declared_hash(&nodes[*pinned]));
        edges.extend(pinned_ids.map(|pinned| (id, pinned)));
    }

    let mut hashed_ids = HashSet::new();
    for id in compute_postorder(&roots, edges).nodes {
        for pinned in list_exact_pins(&nodes[id]) {
            if hashed_ids.contains(&pinned)
                && let Some(package) = &nodes[pinned].unit.package
                && let Some(build_string) = nodes[pinned].compute_build_string()
            {
                let key = normalize_key(&package.name);
                let value = format!("{} {build_string}", package.version);
                nodes[id].hashed_variant.insert(key, value.into());
            }
        }
        // A pin on an output with a language's name, such as `python`, also adds a tag to the build string.
        let node = &mut nodes[id];
        if let Some(package) = &mut node.unit.package {
            package.naming.tags = list_language_tags(&node.hashed_variant, package.noarch);
        }
        hashed_ids.insert(id);
    }
}

/// The siblings that `node` pins with `exact=True`.
fn list_exact_pins(node: &Node) -> Vec<NodeId> {
    list_hashed_requirements(&node.unit)
        .filter_map(|requirement| match &requirement.dependency {
            Dependency::Sibling(pin) if pin.exact => node.siblings.get(&pin.name).copied(),
            _ => None,
        })
        .collect()
}

/// A key that is equal for two nodes exactly if they are the same build.
fn compute_identity(node: &Node) -> String {
    let unit = &node.unit;
    let package = unit
        .package
        .as_ref()
        .map(|package| (&package.version, &package.naming.custom_build_string, package.naming.build_number));
    serde_json::json!([unit.name, unit.subdir(), package, unit.variant, node.hashed_variant]).to_string()
}

/// Redirects every reference to the first node with the same identity, and returns those first nodes.
fn merge_duplicates(nodes: &mut [Node]) -> Vec<NodeId> {
    let mut ids_by_identity = HashMap::new();
    let mut canonical_ids = Vec::new();
    for (id, node) in nodes.iter().enumerate() {
        canonical_ids.push(*ids_by_identity.entry(compute_identity(node)).or_insert(id));
    }
    for node in nodes {
        node.remap_references(|id| canonical_ids[id]);
    }
    (0..canonical_ids.len()).filter(|id| canonical_ids[*id] == *id).collect()
}

fn list_installed_siblings(nodes: &[Node], id: NodeId) -> BTreeSet<NodeId> {
    let Node { unit, siblings, .. } = &nodes[id];
    // A sibling that is built for the target platform cannot run on the build platform.
    let runs_on_build_platform = |requirement: &&Requirement| {
        let sibling = siblings.get(&requirement.dependency.get_package_name());
        !unit.platforms.is_cross()
            || sibling.is_some_and(|sibling| nodes[*sibling].unit.subdir() != unit.platforms.host)
    };
    // An output that inherits from this unit cannot be installed for it, so it comes from a channel.
    let is_descendant = |other: &NodeId| *other == id || list_ancestors(nodes, *other).contains(&id);
    let is_available = |requirement: &&Requirement| match &requirement.dependency {
        Dependency::Spec(spec) => !siblings.get(&parse_spec_name(spec)).is_some_and(is_descendant),
        _ => true,
    };
    let requirements = unit.environments.build.iter().filter(runs_on_build_platform).chain(&unit.environments.host);
    // `pin_depends` solves the run environment before the build.
    let pinned = unit.package.iter().filter(|package| package.pin_depends.is_some()).flat_map(|package| &package.run);
    let mut installed = find_required_siblings(nodes, id, requirements.chain(pinned).filter(is_available));
    let environments = &unit.environments;
    if !environments.has_conda_build_exports && !environments.is_merged {
        // The strong run exports of a build requirement enter the host environment.
        let names = environments.build.iter().map(|requirement| requirement.dependency.get_package_name());
        let names = names.filter(|name| !environments.ignore_run_exports_from.contains(name));
        for exporter in names.filter_map(|name| siblings.get(&name)).filter(|other| !is_descendant(other)) {
            let exports = nodes[*exporter].unit.package.iter().flat_map(|package| &package.run_exports.strong);
            let exports = exports.filter(|export| {
                !environments.ignore_run_exports_by_name.contains(&export.dependency.get_package_name())
            });
            installed.extend(
                find_required_siblings(nodes, *exporter, exports).into_iter().filter(|other| !is_descendant(other)),
            );
        }
    }
    installed
}

/// The packages among `ids` in recipe order, each preceded by its prerequisites. Unused staging outputs are omitted.
fn compute_build_order(nodes: &[Node], ids: &[NodeId]) -> Result<Vec<NodeId>> {
    let roots = ids.iter().copied().filter(|id| nodes[*id].unit.package.is_some()).collect_vec();
    let edges = ids.iter().flat_map(|&id| nodes[id].list_prerequisites().map(move |prerequisite| (id, prerequisite)));
    let postorder = compute_postorder(&roots, edges);
    if let Some(cycle) = postorder.first_cycle {
        let names = cycle.iter().map(|id| &nodes[*id].unit.name).join(" -> ");
        bail!("outputs form a dependency cycle: {names}");
    }
    Ok(postorder.nodes)
}
