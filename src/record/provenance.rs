//! The part of a build record that a channel's plan compares.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::lock::{LockFile, SolvedEnvironment};
use crate::digest;
use crate::model::{LOCAL_CHANNEL, LockedPackage, Variant};

/// The part of a build record that shows, without a solve, whether a package is out of date.
#[derive(Debug, Serialize, Deserialize)]
pub struct Provenance {
    pub recipe_digest: String,
    /// The keys that distinguish the package from others of its name.
    pub variant: Variant,
    /// The host variables that its templates read. `None` in a package without its recipe, as is `sources`.
    pub variables: Option<BTreeMap<String, String>>,
    pub sources: Option<BTreeMap<String, String>>,
    pub inputs: BTreeMap<String, String>,
    #[serde(default)]
    pub source_variables: BTreeMap<String, u32>,
    /// The packages from local channels that it was built with.
    #[serde(rename = "used")]
    pub local_packages: BTreeSet<LockedPackage>,
    pub environments: Vec<(String, String)>,
}

fn is_local(package: &&LockedPackage) -> bool {
    package.channel == LOCAL_CHANNEL
}

fn compute_short_digest(value: &impl Serialize) -> String {
    digest::compute_key(value)[..16].to_owned()
}

pub fn list_local_packages(lock: &LockFile) -> BTreeSet<LockedPackage> {
    let packages = lock.environments.iter().flat_map(|used| &used.environment.solution.packages);
    packages.filter(is_local).cloned().collect()
}

/// For each environment of `lock`, a digest of the request and one of the solution without its local packages.
pub fn compute_environment_digests(lock: &LockFile) -> Vec<(String, String)> {
    let compute_digests = |SolvedEnvironment { request, solution }: &SolvedEnvironment| {
        let remote_packages = solution.packages.iter().filter(|package| !is_local(package)).collect_vec();
        (compute_short_digest(&(request.platform, &request.specs)), compute_short_digest(&remote_packages))
    };
    lock.environments.iter().map(|used| compute_digests(&used.environment)).collect()
}
