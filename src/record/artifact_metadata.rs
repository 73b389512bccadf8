//! The metadata that an output directory stores beside each package, keyed by the package's sha256.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::STATE_DIRECTORY;
use crate::fs::{self, SharedPermissions};

/// How many of a package's tests were run.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TestCoverage {
    #[serde(rename = "not")]
    None,
    /// Some tests were skipped because their device or platform was unavailable.
    #[serde(rename = "partly")]
    Partial,
    #[default]
    #[serde(rename = "wholly")]
    Full,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArtifactMetadata {
    #[serde(rename = "tested")]
    pub test_coverage: TestCoverage,
    /// The paths of the wheels from the same build, relative to the output directory.
    pub wheels: Vec<String>,
    /// The name of the PEP 503 index that `wheels` are published to.
    pub variant: String,
    /// Each variant value of a build with wheels, as a part of a path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variant_values: BTreeMap<String, String>,
}

/// The directory of the metadata files, relative to the output directory.
pub fn get_metadata_directory() -> String {
    format!("{STATE_DIRECTORY}/notes-v1")
}

fn build_path(output_directory: &Path, sha256: &str) -> PathBuf {
    output_directory.join(get_metadata_directory()).join(format!("{sha256}.json"))
}

impl ArtifactMetadata {
    /// The index for its wheels if the variant keys `index_keys` choose that. An earlier diecast stored no values.
    pub fn format_index_name(&self, index_keys: Option<&[String]>) -> String {
        match index_keys.filter(|_| !self.variant_values.is_empty()) {
            Some(keys) => keys.iter().filter_map(|key| self.variant_values.get(key)).join("-"),
            None => self.variant.clone(),
        }
    }

    /// The metadata of the package with `sha256`, or the default if its file is missing or invalid.
    pub fn read(output_directory: &Path, sha256: &str) -> Self {
        let Ok(bytes) = std::fs::read(build_path(output_directory, sha256)) else { return Self::default() };
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Stores the metadata of the package with `sha256`, unless reading it already gives the same value.
    pub fn write(&self, output_directory: &Path, sha256: &str) -> Result<()> {
        if *self != Self::read(output_directory, sha256) {
            SharedPermissions::from_root(output_directory)?
                .create_directories(output_directory, Path::new(&get_metadata_directory()))?;
            fs::write_atomically(&build_path(output_directory, sha256), &serde_json::to_vec(self)?)?;
        }
        Ok(())
    }
}
