//! How the job of a channel uses a lock file, which pins upstream packages but not the channel's own.

use std::collections::BTreeSet;

use super::options::ChannelPackages;
use crate::model::LockedPackage;
use crate::record::{LockFile, LockedEnvironment, SolvedEnvironment};

/// Changes the request of each locked environment that has a yanked package, or another build of a candidate, so that
/// it is solved again. A channel builds with its own current packages.
pub fn invalidate_superseded(lock: &mut LockFile, channel_packages: &ChannelPackages) {
    let ChannelPackages { candidates, yanked_digests } = channel_packages;
    let names: BTreeSet<&str> = candidates.values().map(String::as_str).collect();
    let entries = lock.environments.iter_mut().filter(|entry| !entry.is_base_system());
    for SolvedEnvironment { request, solution } in entries.map(|entry| &mut entry.environment) {
        for package in &solution.packages {
            let Some(digest) = &package.sha256 else { continue };
            if yanked_digests.contains(digest) || (names.contains(package.name()) && !candidates.contains_key(digest)) {
                request.specs.push(package.to_string());
            }
        }
    }
}

/// Whether each environment of `used` has the same packages as an entry of `lock` with its label or its request, apart
/// from siblings and from the channel's own packages, whose names change with each rebuild.
pub fn has_locked_upstream(used: &LockFile, lock: &LockFile, channel_packages: &ChannelPackages) -> bool {
    let is_candidate = |package: &&LockedPackage| {
        package.sha256.as_ref().is_some_and(|digest| channel_packages.candidates.contains_key(digest))
    };
    used.environments.iter().all(|entry| {
        let environment = &entry.environment;
        let own_names: BTreeSet<&str> =
            environment.solution.packages.iter().filter(is_candidate).map(LockedPackage::name).collect();
        let is_upstream = |package: &&LockedPackage| !package.is_sibling() && !own_names.contains(package.name());
        let is_equivalent = |locked: &LockedEnvironment| {
            let locked_packages = locked.environment.solution.packages.iter().filter(is_upstream);
            (!locked.labels.is_disjoint(&entry.labels) || locked.environment.request == environment.request)
                && locked_packages.eq(environment.solution.packages.iter().filter(is_upstream))
        };
        lock.environments.iter().any(is_equivalent)
    })
}
