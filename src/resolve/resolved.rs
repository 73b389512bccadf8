//! The result of resolving a node, and the table that stores it for each node of a plan.

use std::sync::{Arc, OnceLock};

use super::run_exports::AppliedExports;
use crate::model::{PackageId, Variant};
use crate::plan::NodeId;
use crate::record::SolvedEnvironment;

/// A unit after its solves.
pub struct ResolvedUnit {
    /// Empty if build and host are one environment.
    pub build: Arc<SolvedEnvironment>,
    pub host: Arc<SolvedEnvironment>,
    /// `None` unless the package has `pin_depends`.
    pub run: Option<Arc<SolvedEnvironment>>,
    /// `None` for a unit without a package.
    pub package_id: Option<PackageId>,
    /// The input of the hash in the build string.
    pub hashed_variant: Variant,
    /// The tags before the hash in the build string, such as `py312`.
    pub tags: String,
    pub epoch: i64,
    /// Every environment that was solved for the unit. A rebuild needs all of them in its lock.
    pub solved_environments: Vec<Arc<SolvedEnvironment>>,
    pub(super) applied_exports: AppliedExports,
}

/// A write-once [`ResolvedUnit`] for each node of a plan.
pub struct ResolvedNodes(Vec<OnceLock<ResolvedUnit>>);

impl ResolvedNodes {
    pub fn new(node_count: usize) -> Self {
        Self((0..node_count).map(|_| OnceLock::new()).collect())
    }

    pub fn get(&self, id: NodeId) -> &ResolvedUnit {
        self.0[id].get().expect("nodes are resolved in the plan's order")
    }

    /// Stores `resolved`, unless node `id` is already resolved.
    pub fn insert(&self, id: NodeId, resolved: ResolvedUnit) {
        self.0[id].get_or_init(|| resolved);
    }
}
