//! Records which sources, environments and base system belong to an output and to each output that it inherits from.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::task_results::{InstalledLicenses, TaskResults};
use crate::plan::NodeId;
use crate::record::{BuildRecord, SolvedEnvironment, StageEnvironment, StageRecord};

/// The `stages` for `record`, which is that of `id`. Empty if `rendered_recipe.yaml` says everything.
pub fn list_stages(
    results: &TaskResults,
    id: NodeId,
    own_licenses: &InstalledLicenses,
    record: &BuildRecord,
) -> Result<Vec<StageRecord>> {
    let resolved = results.prepared.resolved;
    let plan = resolved.plan();
    if plan.list_related_nodes([id]).len() == 1 && record.lock.environments.is_empty() && record.base_systems.is_empty()
    {
        return Ok(Vec::new());
    }
    let create_stage = |node: NodeId| {
        let unit = &plan.nodes[node].unit;
        let is_ancestor = node != id;
        let licenses = if is_ancestor {
            &results.get_build(node).with_context(|| format!("`{}` has not been built", unit.name))?.licenses
        } else {
            own_licenses
        };
        let solved = resolved.resolver.get(node);
        let base_system = resolved.select_base_system(node)?;
        Ok(StageRecord {
            name: is_ancestor.then(|| unit.name.clone()),
            sources: unit.sources.iter().filter(|_| is_ancestor).map(|source| json!(source)).collect(),
            build: find_environment(record, &solved.build, &licenses.build),
            host: find_environment(record, &solved.host, &licenses.host),
            base_system: base_system
                .and_then(|system| record.base_systems.iter().position(|other| other.request == system.request)),
        })
    };
    resolved.project.list_lineage(id).map(create_stage).collect()
}

/// `None` for an environment without specs, which no lock has.
fn find_environment(
    record: &BuildRecord,
    environment: &SolvedEnvironment,
    licenses: &BTreeMap<String, String>,
) -> Option<StageEnvironment> {
    let index = record.lock.environments.iter().position(|locked| locked.environment == *environment)?;
    let packages = environment.solution.packages.iter();
    let licenses = packages.map(|package| licenses.get(package.name()).cloned().unwrap_or_default()).collect();
    Some(StageEnvironment { index, licenses })
}
