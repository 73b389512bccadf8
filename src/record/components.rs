//! The parts of a build record that say what went into the package, as opposed to what a rebuild needs.

use serde::{Deserialize, Serialize};

/// The build of the output itself, or of an output that it inherits files from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StageRecord {
    /// `None` for the output itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// In the format of `rendered_recipe.yaml`, which has those of the output itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<StageEnvironment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<StageEnvironment>,
    /// An index into the record's `base_systems`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_system: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StageEnvironment {
    /// Into the `environments` of the record's lock.
    pub index: usize,
    /// What each of its packages states in `info/index.json`, in their order. Empty where one states none.
    pub licenses: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Cargo,
    Go,
    Npm,
}

/// A crate, Go module or npm package that was fetched for the script.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VendoredComponent {
    pub ecosystem: Ecosystem,
    pub name: String,
    pub version: String,
    /// `ALGORITHM:HEX`, Go's `h1:BASE64`, or `git:COMMIT`.
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
    /// The registry, repository or tarball that the lock file names, without credentials. `None` for the default
    /// registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}
