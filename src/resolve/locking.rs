//! Looks up a solve request in a lock file or a build record.

use anyhow::{Result, bail};

use crate::diagnostic::create_hinted_error;
use crate::model::LockedPackage;
use crate::record::{EnvironmentRequest, LockFile, SolvedEnvironment};

/// How a solve uses a lock.
#[derive(Debug, Clone, PartialEq)]
pub enum LockMode {
    /// Use the matching entry. Without one, solve with a preference for the locked packages.
    Prefer,
    /// A request without a matching entry is an error.
    Require,
    /// Like `Require`, but an entry matches regardless of its channels and virtual packages.
    Replay,
    /// Solve again, with a preference for all locked packages except those with these names.
    Update(Vec<String>),
}

pub enum LockLookup<'a> {
    /// The lock has the solution.
    Hit(&'a SolvedEnvironment),
    /// A solve is needed.
    Miss {
        /// The locked packages that the solver should retain if possible.
        preferred: Vec<LockedPackage>,
        /// How the request differs from the lock, if that makes the lock out of date.
        difference: Option<String>,
    },
}

/// Looks up `request`, whose environment is named `label`, in `lock`.
pub fn look_up_request<'a>(
    lock: &'a LockFile,
    locking: &LockMode,
    label: &str,
    request: &EnvironmentRequest,
) -> Result<LockLookup<'a>> {
    let labeled_entry = lock.environments.iter().find(|entry| entry.labels.contains(label));
    let labeled = labeled_entry.map(|entry| &entry.environment);
    let all_environments = lock.environments.iter().map(|entry| &entry.environment);
    let matching =
        labeled.into_iter().chain(all_environments).find(|locked| matches_request(locking, &locked.request, request));

    if let LockMode::Update(names) = locking {
        let is_updated = |package: &LockedPackage| names.iter().any(|name| name == package.name());
        if let Some(locked) = matching
            && !locked.solution.packages.iter().any(is_updated)
        {
            return Ok(LockLookup::Hit(locked));
        }
        let mut preferred = list_packages(matching.or(labeled));
        preferred.retain(|package| !is_updated(package));
        return Ok(LockLookup::Miss { preferred, difference: None });
    }
    if let Some(locked) = matching {
        return Ok(LockLookup::Hit(locked));
    }

    let difference = match labeled {
        Some(locked) => format!("`{label}` {}", request.describe_changes_from(&locked.request)),
        None => format!("`{label}` has no entry"),
    };
    match locking {
        LockMode::Require => {
            Err(create_hinted_error(format!("the lock file is out of date: {difference}"), "run `diecast lock`"))
        }
        LockMode::Replay => bail!("the build record does not match the recipe: {difference}"),
        LockMode::Prefer | LockMode::Update(_) => {
            Ok(LockLookup::Miss { preferred: list_packages(labeled), difference: Some(difference) })
        }
    }
}

fn matches_request(locking: &LockMode, locked: &EnvironmentRequest, request: &EnvironmentRequest) -> bool {
    if *locking == LockMode::Replay {
        locked.platform == request.platform && locked.specs == request.specs && locked.siblings == request.siblings
    } else {
        locked == request
    }
}

fn list_packages(environment: Option<&SolvedEnvironment>) -> Vec<LockedPackage> {
    environment.map(|environment| environment.solution.packages.clone()).unwrap_or_default()
}
