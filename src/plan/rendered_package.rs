//! The report of a planned package that the `render` command prints.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::node::{Node, NodeId, list_ancestors};
use crate::model::{Dependency, HASH_PLACEHOLDER, NoArch, Origin, Requirement, Source, format_variant_value};
use crate::redact::redact_source_url;

#[derive(Debug, Serialize)]
pub struct RenderedPackage {
    pub name: String,
    pub version: String,
    pub build_number: u64,
    pub build_string: Option<String>,
    pub subdir: String,
    pub noarch: Option<NoArch>,
    pub variant: BTreeMap<String, String>,
    pub build: Vec<String>,
    pub host: Vec<String>,
    pub run: Vec<String>,
    pub run_constraints: Vec<String>,
    pub sources: Vec<Value>,
}

impl RenderedPackage {
    /// `None` if node `id` has no package.
    pub(super) fn from_node(nodes: &[Node], id: NodeId) -> Option<Self> {
        let node = &nodes[id];
        let package = node.unit.package.as_ref()?;
        let format_specs = |requirements: &[Requirement]| {
            requirements
                .iter()
                .filter_map(|requirement| format_unsolved_spec(nodes, id, &requirement.dependency))
                .collect()
        };
        let inheritance_chain: Vec<_> = [id].into_iter().chain(list_ancestors(nodes, id)).collect();
        let sources = inheritance_chain.iter().rev().flat_map(|id| &nodes[*id].unit.sources);
        Some(Self {
            name: package.name.clone(),
            version: package.version.clone(),
            build_number: package.naming.build_number,
            build_string: node.compute_build_string(),
            subdir: node.unit.subdir().to_string(),
            noarch: package.noarch,
            variant: node
                .hashed_variant
                .iter()
                .map(|(key, value)| (key.clone(), format_variant_value(value)))
                .collect(),
            build: format_specs(&node.unit.environments.build),
            host: format_specs(&node.unit.environments.host),
            run: format_specs(&package.run),
            run_constraints: format_specs(&package.constraints),
            sources: sources.map(|source| describe_source(source, package.sorts_source_urls)).collect(),
        })
    }
}

/// The spec for `dependency` of node `id`, as far as it is known without a solve.
fn format_unsolved_spec(nodes: &[Node], id: NodeId, dependency: &Dependency) -> Option<String> {
    match dependency {
        Dependency::Spec(spec) | Dependency::AsBuilt { fallback_spec: spec, .. } => {
            Some(spec.replace(HASH_PLACEHOLDER, "*"))
        }
        Dependency::Compatible(pin) => Some(pin.name.clone()),
        Dependency::AllOf(_) => None,
        Dependency::Sibling(pin) => {
            let sibling = &nodes[nodes[id].siblings.get(&pin.name).copied().unwrap_or(id)];
            let build_string = sibling.compute_build_string().unwrap_or_else(|| "*".to_owned());
            let package = sibling.unit.package.as_ref();
            let spec = package.and_then(|package| pin.compute_spec(&package.version, &build_string).ok());
            Some(spec.unwrap_or_else(|| pin.name.clone()))
        }
    }
}

/// `sort_urls` reports the URLs sorted, as conda-build records them. Downloads always use the recipe's order.
fn describe_source(source: &Source, sort_urls: bool) -> Value {
    let mut description = match &source.origin {
        Origin::Url { urls } => {
            let mut urls: Vec<_> = urls.iter().map(|url| redact_source_url(url)).collect();
            if sort_urls {
                urls.sort();
            }
            json!({ "url": urls })
        }
        Origin::Git { url, .. } => json!({ "git": redact_source_url(url) }),
        Origin::Path { path, .. } => json!({ "path": path }),
        Origin::Pypi { name, version } => json!({ "pypi": name, "version": version }),
    };
    if let Some(sha256) = source.sha256() {
        description["sha256"] = sha256.into();
    }
    description["patches"] = source.patches.clone().into();
    description
}
