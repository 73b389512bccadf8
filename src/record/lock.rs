//! Solved environments, and the lock file that stores them. Each environment is stored with its request, so a recipe
//! finds its own again, and a request that is unused or missing shows what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::Subdir;
use rattler_conda_types::package::RunExportsJson;
use serde::{Deserialize, Serialize};

use crate::diagnostic::{create_hinted_error, normalize_text};
use crate::model::LockedPackage;

/// The version of a lock file or a build record with a base system, which an older diecast would ignore.
pub const BASE_SYSTEM_VERSION: u64 = 2;
const FIRST_VERSION: u64 = 1;
/// How the label of a base system starts. The label of any other environment starts with a package name.
pub const BASE_SYSTEM_LABEL: &str = "(base system)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EnvironmentRequest {
    pub platform: Subdir,
    /// Sorted.
    pub specs: Vec<String>,
    /// Channels by name. Local ones are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
    /// Empty for a test that takes those of the host system.
    #[serde(default, rename = "virtual", skip_serializing_if = "BTreeMap::is_empty")]
    pub virtuals: BTreeMap<String, String>,
    /// The outputs of the recipe that are candidates, with what each depends on and constrains.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub siblings: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Solution {
    /// When the newest package was built, in seconds.
    pub timestamp: i64,
    /// The run exports of the packages that were requested by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub run_exports: BTreeMap<String, RunExportsJson>,
    /// The oldest glibc that the packages run on, if that is newer than 2.28.
    #[serde(default, rename = "glibc", skip_serializing_if = "Option::is_none")]
    pub required_glibc: Option<String>,
    /// Sorted.
    pub packages: Vec<LockedPackage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SolvedEnvironment {
    #[serde(flatten)]
    pub request: EnvironmentRequest,
    #[serde(flatten)]
    pub solution: Solution,
}

impl SolvedEnvironment {
    pub fn empty(platform: Subdir) -> Self {
        let request = EnvironmentRequest {
            platform,
            specs: Vec::new(),
            channels: Vec::new(),
            virtuals: BTreeMap::new(),
            siblings: BTreeMap::new(),
        };
        Self { request, solution: Solution::default() }
    }

    pub fn find_package(&self, name: &str) -> Option<&LockedPackage> {
        self.solution.packages.iter().find(|package| package.name() == name)
    }
}

impl EnvironmentRequest {
    /// Each part of the request, as a message names it.
    fn describe_parts(&self) -> BTreeSet<String> {
        let mut parts: BTreeSet<String> = self.specs.iter().map(|spec| format!("`{spec}`")).collect();
        parts.extend(self.virtuals.iter().map(|(name, value)| format!("`{name} {value}`")));
        for (file, specs) in &self.siblings {
            parts.insert(format!("the output `{file}`"));
            parts.extend(specs.iter().map(|spec| format!("`{spec}` of `{file}`")));
        }
        parts.insert(format!("the channels [{}]", self.channels.join(", ")));
        parts
    }

    /// How this request differs from `old`.
    pub fn describe_changes_from(&self, old: &Self) -> String {
        let new_parts = self.describe_parts();
        let old_parts = old.describe_parts();
        [("now asks for", &new_parts - &old_parts), ("no longer asks for", &old_parts - &new_parts)]
            .into_iter()
            .filter(|(_, parts)| !parts.is_empty())
            .map(|(verb, parts)| format!("{verb} {}", parts.iter().join(", ")))
            .join(", and ")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LockedEnvironment {
    /// The builds and tests that use it.
    #[serde(rename = "for", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<String>,
    #[serde(flatten)]
    pub environment: SolvedEnvironment,
}

impl LockedEnvironment {
    pub fn is_base_system(&self) -> bool {
        self.labels.iter().any(|label| label.starts_with(BASE_SYSTEM_LABEL))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LockFile {
    version: u64,
    /// The SHA-256 or commit of each source that is not local.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, String>,
    #[serde(default)]
    pub environments: Vec<LockedEnvironment>,
    /// The text of the `Cargo.lock` that was generated for each cargo project without one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cargo_locks: BTreeMap<String, String>,
}

impl Default for LockFile {
    fn default() -> Self {
        Self {
            version: FIRST_VERSION,
            sources: BTreeMap::new(),
            environments: Vec::new(),
            cargo_locks: BTreeMap::new(),
        }
    }
}

impl LockFile {
    /// `None` if the file does not exist.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let text = normalize_text(&fs_err::read_to_string(path)?);
        let lock = Self::parse(&text).with_context(|| format!("cannot read the lock file `{}`", path.display()))?;
        Ok(Some(lock))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let parsed = yaml_serde::from_str::<Self>(text);
        let version = match &parsed {
            Ok(lock) => lock.version,
            // Another version need not have the same fields.
            Err(_) => yaml_serde::from_str::<Header>(text).map_or(FIRST_VERSION, |header| header.version),
        };
        if !(FIRST_VERSION..=BASE_SYSTEM_VERSION).contains(&version) {
            return Err(create_hinted_error(
                format!("it has format version {version}"),
                "a newer diecast wrote it: upgrade",
            ));
        }
        parsed.map_err(|error| create_hinted_error(error, "restore it, or delete it and run `diecast lock`"))
    }

    pub fn add_environment(&mut self, label: Option<&str>, environment: &SolvedEnvironment) {
        let labels = label.map(str::to_owned).into_iter();
        match self.environments.iter_mut().find(|used| used.environment == *environment) {
            Some(used) => used.labels.extend(labels),
            None => {
                self.environments.push(LockedEnvironment { labels: labels.collect(), environment: environment.clone() })
            }
        }
    }

    /// Adds what `other` has for builds that this one does not know.
    pub fn extend(&mut self, other: &Self) {
        let known: BTreeSet<String> = self.environments.iter().flat_map(|used| used.labels.clone()).collect();
        for used in &other.environments {
            for label in used.labels.difference(&known) {
                self.add_environment(Some(label), &used.environment);
            }
        }
        self.sources = other.sources.clone().into_iter().chain(std::mem::take(&mut self.sources)).collect();
        self.cargo_locks = other.cargo_locks.clone().into_iter().chain(std::mem::take(&mut self.cargo_locks)).collect();
    }

    pub fn to_text(&self) -> Result<String> {
        let has_base_system = self.environments.iter().any(LockedEnvironment::is_base_system);
        let mut sorted =
            Self { version: if has_base_system { BASE_SYSTEM_VERSION } else { FIRST_VERSION }, ..self.clone() };
        sorted.environments.sort_by(|first, second| first.labels.cmp(&second.labels));
        Ok(format!("# Written by `diecast lock`. Keep it with the recipe.\n{}", yaml_serde::to_string(&sorted)?))
    }
}
