//! Takes a recipe and the selected variants. Returns each build once, after the builds that it depends on.
//!
//! Planning reads no channel, so a build string that depends on a solve is unknown until `resolve`.

mod collect_errors;
mod graph;
mod matrix;
mod minimize;
mod node;
mod postorder;
mod rendered_package;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::graph::find_reachable;
use crate::model::{HostEnvironment, Package, Requirement, format_variant_value};
use crate::parallel::run_with_large_stack;
use crate::recipe::{Recipe, TemplateQueryHandler};
use crate::record::Rendering;
use crate::variant::{check_build_count, extract_version};
use collect_errors::collect_errors;
use graph::RenderedRecipe;
pub use matrix::{MatrixOptions, check_platform};
pub use node::{Node, NodeId};
pub use rendered_package::RenderedPackage;

pub struct Plan {
    pub recipe: Arc<Recipe>,
    /// A node comes after its base and after the siblings that it installs.
    pub nodes: Vec<Node>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Plans every build of `recipe` that `options` selects. The error includes all errors of the recipe.
    pub fn new(
        recipe: Arc<Recipe>,
        options: &MatrixOptions,
        host_environment: &Arc<HostEnvironment>,
        query_handler: &Arc<TemplateQueryHandler>,
    ) -> Result<Self> {
        let create_plan = |recipe: Arc<Recipe>| {
            let matrix = matrix::render_matrix(&recipe, options, host_environment, query_handler)?;
            Self::from_renderings(recipe, matrix.renderings, matrix.warnings)
        };
        run_with_large_stack(|| create_plan(recipe.clone()).map_err(|error| collect_errors(error, recipe, create_plan)))
    }

    /// Plans exactly `renderings`, which come from a build record.
    pub fn replay(
        recipe: Arc<Recipe>,
        renderings: &[Rendering],
        host_environment: &Arc<HostEnvironment>,
        query_handler: &Arc<TemplateQueryHandler>,
    ) -> Result<Self> {
        run_with_large_stack(|| {
            let renderings = renderings
                .iter()
                .map(|rendering| matrix::replay_rendering(&recipe, rendering, host_environment, query_handler))
                .try_collect()?;
            Self::from_renderings(recipe, renderings, Vec::new())
        })
    }

    fn from_renderings(recipe: Arc<Recipe>, renderings: Vec<RenderedRecipe>, warnings: Vec<String>) -> Result<Self> {
        let nodes = graph::build_graph(renderings)?;
        check_build_count(nodes.len())?;
        Ok(Self { recipe, nodes, warnings: warnings.into_iter().unique().collect() })
    }

    /// The package of node `id`, or `None` if the node has no package.
    pub fn get_package(&self, id: NodeId) -> Option<&Package> {
        self.nodes[id].unit.package.as_ref()
    }

    pub fn list_packages(&self) -> impl Iterator<Item = (NodeId, &Package)> {
        (0..self.nodes.len()).filter_map(|id| Some((id, self.get_package(id)?)))
    }

    /// The transitive bases of node `id`, nearest first.
    pub fn list_ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        node::list_ancestors(&self.nodes, id)
    }

    /// The siblings that node `id` installs, directly or transitively, by installing `requirements`.
    pub fn find_required_siblings<'a>(
        &self,
        id: NodeId,
        requirements: impl IntoIterator<Item = &'a Requirement>,
    ) -> BTreeSet<NodeId> {
        node::find_required_siblings(&self.nodes, id, requirements)
    }

    /// The earlier nodes whose scripts run in the work directory of node `id`.
    pub fn list_earlier_work_writers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let node = &self.nodes[id];
        let end = if node.shares_work_directory() { id } else { 0 };
        (0..end)
            .filter(move |other| self.nodes[*other].base == node.base && self.nodes[*other].unit.steps.needs_sandbox())
    }

    /// The earlier nodes that must be packaged before the script of node `id` modifies their shared work directory.
    pub fn list_earlier_work_readers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let node = &self.nodes[id];
        let end = if node.shares_work_directory() && node.unit.steps.needs_sandbox() { id } else { 0 };
        (0..end).filter(move |other| self.nodes[*other].base == node.base)
    }

    /// The nodes that must be built before node `id`.
    pub fn list_dependencies(&self, id: NodeId) -> BTreeSet<NodeId> {
        self.nodes[id].list_prerequisites().chain(self.list_earlier_work_writers(id)).collect()
    }

    /// `ids`, and all nodes that they transitively depend on or reference.
    pub fn list_related_nodes(&self, ids: impl IntoIterator<Item = NodeId>) -> BTreeSet<NodeId> {
        find_reachable(ids, |id| {
            self.list_dependencies(id).into_iter().chain(self.nodes[id].siblings.values().copied())
        })
    }

    /// The variant values that distinguish node `id` from other nodes with the same name and platform.
    pub fn list_distinguishing_values(&self, id: NodeId) -> Vec<(&str, String)> {
        let node = &self.nodes[id];
        let varying_entries = node.unit.variant.iter().filter(|(key, _)| node.rendering.axes.contains(*key));
        varying_entries
            .map(|(key, value)| (key.as_str(), extract_version(&format_variant_value(value)).to_owned()))
            .collect()
    }

    /// The display name of node `id`, such as `gemm linux-64 backend=cpu`.
    pub fn format_label(&self, id: NodeId) -> String {
        let unit = &self.nodes[id].unit;
        let values = self.list_distinguishing_values(id).into_iter().map(|(key, value)| format!("{key}={value}"));
        [unit.name.clone(), unit.subdir().to_string()].into_iter().chain(values).join(" ")
    }

    /// The `render` report of node `id`, or `None` if the node has no package.
    pub fn to_rendered_package(&self, id: NodeId) -> Option<RenderedPackage> {
        RenderedPackage::from_node(&self.nodes, id)
    }

    /// Removes the nodes `removed_ids`. No remaining node may depend on or reference them.
    pub fn remove_nodes(&mut self, removed_ids: &BTreeSet<NodeId>) {
        let retained_ids = (0..self.nodes.len()).filter(|id| !removed_ids.contains(id)).collect_vec();
        self.nodes = node::renumber_nodes(&self.nodes, &retained_ids);
    }

    /// Retains the nodes that satisfy `is_requested`, and the nodes that those depend on or reference.
    pub fn retain_related_nodes(&mut self, is_requested: impl Fn(&Node) -> bool) -> Result<()> {
        let retained_ids = self.list_related_nodes(self.nodes.iter().positions(is_requested));
        if retained_ids.is_empty() {
            bail!("`{}` has no such output", self.recipe.file.path.display());
        }
        self.nodes = node::renumber_nodes(&self.nodes, &Vec::from_iter(retained_ids));
        Ok(())
    }
}
