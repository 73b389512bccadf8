//! The build record: the public part of a package's inputs, with no path of the host system. It is stored in the
//! package, and is where `verify` starts. docs/reproducibility.md has the format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rattler_conda_types::Subdir;
use serde::{Deserialize, Serialize};

use super::components::{StageRecord, VendoredComponent};
use super::layout::{INPUT_DIGESTS_PATH, RECORD_PATH};
use super::lock::{BASE_SYSTEM_LABEL, BASE_SYSTEM_VERSION, LockFile, SolvedEnvironment};
use super::provenance::{Provenance, compute_environment_digests, list_local_packages};
use crate::archive::{self, ArchiveOptions, Entry};
use crate::diagnostic::create_hinted_error;
use crate::model::{Platforms, Variant};
use crate::redact::{Secrets, redact_strings};
use crate::sdk::InstalledSdk;
use crate::variant::Policy;

pub const RECORD_VERSION: u64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildRecord {
    pub version: u64,
    pub builder: String,
    /// The recipe's file in `info/recipe`.
    pub recipe: String,
    /// The digest of the recipe's files there.
    pub recipe_digest: String,
    /// Digests of what a recipe may take from outside its directory. A channel's plan compares them.
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    pub output: OutputKey,
    pub epoch: i64,
    pub conditions: BuildConditions,
    /// The renderings that give the output and the siblings that it names.
    pub renderings: Vec<Rendering>,
    pub facts: TemplateInputs,
    pub lock: LockFile,
    /// What the scripts of the output and its siblings ran on. Empty for the host system.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub base_systems: Vec<SolvedEnvironment>,
    /// Known only after the build.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sdks: BTreeMap<String, InstalledSdk>,
    /// The variant keys that only the sources read, each with a CRC-32 of `KEY=VALUE`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source_variables: BTreeMap<String, u32>,
    /// The SHA-256 of each lock file among the sources whose dependencies were fetched, by its path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vendored: BTreeMap<String, String>,
    /// What was fetched for those lock files, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vendored_components: Vec<VendoredComponent>,
    /// The output, then those that it inherits from. Empty in an older record, and for a lone output that installs nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageRecord>,
}

/// Which of a recipe's packages it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutputKey {
    pub name: String,
    pub subdir: Subdir,
    pub variant: Variant,
}

/// The inputs of one rendering of a recipe.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rendering {
    pub platforms: Platforms,
    /// The keys that the recipe can see, with their values.
    pub variant: Variant,
    #[serde(flatten)]
    pub policy: Policy,
    /// The keys that have several values in the variant files.
    #[serde(skip)]
    pub axes: BTreeSet<String>,
    /// The keys that a template read or that decide which builds there are.
    #[serde(skip)]
    pub read_keys: BTreeSet<String>,
    /// The digest of each file that the recipe named and that was read.
    #[serde(skip)]
    pub file_digests: BTreeMap<String, String>,
}

/// The settings of the user that can change the bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildConditions {
    pub root: PathBuf,
    pub packaging: ArchiveOptions,
    pub source_date_epoch: Option<i64>,
    pub extra_meta: BTreeMap<String, serde_json::Value>,
    /// A script could reach the network, because that was enabled or because there was no sandbox.
    pub network: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub without_sandbox: bool,
    /// Where each mount appeared.
    pub mounts: Vec<PathBuf>,
    /// The names given to `--env`.
    pub env: Vec<String>,
}

/// What templates read from outside the recipe.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TemplateInputs {
    pub variables: BTreeMap<String, String>,
    /// Variables whose values are not stored.
    pub secrets: Vec<String>,
    /// The responses to queries that a rebuild cannot repeat, such as for a git tag.
    #[serde(rename = "answers")]
    pub responses: BTreeMap<String, serde_json::Value>,
}

pub fn describe_builder() -> String {
    format!("diecast {} (zstd {})", env!("CARGO_PKG_VERSION"), zstd::zstd_safe::version_string())
}

impl BuildRecord {
    /// `None` for a package that has none.
    pub fn from_package(path: &Path) -> Result<Option<Self>> {
        let bytes = archive::read_info_files(path, &[RECORD_PATH])?.remove(RECORD_PATH);
        bytes.as_deref().map(Self::parse).transpose()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(default)]
            version: serde_json::Value,
        }
        let Header { version } = serde_json::from_slice(bytes).context("the build record is not valid")?;
        if version != RECORD_VERSION && version != BASE_SYSTEM_VERSION {
            let message =
                format!("the build record has format version {version}, expected at most {BASE_SYSTEM_VERSION}");
            return Err(create_hinted_error(message, "a newer diecast wrote it: upgrade"));
        }
        serde_json::from_slice(bytes).context("the build record is not valid")
    }

    /// Whether diecast 0.1 or 0.2 wrote it, which had neither a launcher for nvcc nor portable wheels.
    pub fn is_from_early_builder(&self) -> bool {
        ["diecast 0.1.", "diecast 0.2."].iter().any(|prefix| self.builder.starts_with(prefix))
    }

    /// The crates, Go modules and npm packages that were fetched for the build. Empty in an older record.
    pub fn list_vendored_components(&self) -> &[VendoredComponent] {
        &self.vendored_components
    }

    /// The lock for a rebuild.
    pub fn to_lock(&self) -> LockFile {
        let mut lock = self.lock.clone();
        for environment in &self.base_systems {
            lock.add_environment(Some(BASE_SYSTEM_LABEL), environment);
        }
        lock
    }

    pub fn into_provenance(self) -> Provenance {
        Provenance {
            recipe_digest: self.recipe_digest,
            variant: self.output.variant,
            variables: Some(self.facts.variables),
            inputs: self.inputs,
            source_variables: self.source_variables,
            local_packages: list_local_packages(&self.lock),
            environments: compute_environment_digests(&self.lock),
            sources: Some(self.lock.sources),
        }
    }

    fn redact(&self, secrets: &Secrets) -> Result<serde_json::Value> {
        let redact = |text: &str| secrets.mask_long_secrets(text);
        let mut record = self.clone();
        // These keys contain the names of sources, which a template can put a secret into.
        record.lock.sources = record.lock.sources.into_iter().map(|(name, pin)| (redact(&name), pin)).collect();
        record.facts.responses =
            record.facts.responses.into_iter().map(|(name, value)| (redact(&name), value)).collect();
        let mut value = serde_json::to_value(record)?;
        redact_strings(&mut value, &redact);
        Ok(value)
    }

    pub fn to_entry(&self, secrets: &Secrets) -> Result<Entry> {
        Ok(Entry::from_bytes(RECORD_PATH, self.redact(secrets)?.to_string()))
    }

    /// What a channel's plan needs of the record, without any text that comes from the recipe.
    pub fn to_digest_entry(&self, secrets: &Secrets) -> Result<Entry> {
        let redacted = Self::deserialize(self.redact(secrets)?).context("a secret overlaps the build record")?;
        let provenance = redacted.into_provenance();
        let mut value = serde_json::to_value(Provenance { variables: None, sources: None, ..provenance })?;
        value["version"] = RECORD_VERSION.into();
        Ok(Entry::from_bytes(INPUT_DIGESTS_PATH, value.to_string()))
    }
}
