//! Everything that can change the bytes of a package, and nothing else.
//!
//! [`BuildInputs`] keys the build cache and gives the build record. Its [`DeclaredInputs`] need no solve and no
//! download, and a channel's plan compares them with the record of an existing package.

use std::collections::BTreeMap;

use serde::Serialize;

use super::build_record::{
    BuildConditions, BuildRecord, OutputKey, RECORD_VERSION, Rendering, TemplateInputs, describe_builder,
};
use super::lock::{BASE_SYSTEM_VERSION, LockFile, SolvedEnvironment};
use crate::digest;
use crate::model::{Source, Strictness, Unit};
use crate::sdk::InstalledSdk;

/// The name of a digest that records have since diecast 0.2.
pub const TEMPLATE_VARIABLES: &str = "template variables";
/// The name of the digest of the files that a recipe reads from outside its directory.
pub const EXTERNAL_FILES: &str = "external files";
/// The name of the digest of what a recipe renders to. It matters only if the digest of the recipe's files differs, so a
/// diecast that computes it in another way makes no unedited package out of date.
pub const RENDERED_RECIPE: &str = "rendered recipe";

#[derive(Serialize)]
pub struct BuildInputs<'a> {
    pub declared: DeclaredInputs,
    pub resolved: ResolvedInputs,
    pub private: PrivateInputs<'a>,
}

/// What follows from the recipe, its variant and local files.
#[derive(Serialize)]
pub struct DeclaredInputs {
    pub recipe_file: String,
    pub recipe_digest: String,
    pub output: OutputKey,
    /// The variables that templates read, without the secrets.
    pub variables: BTreeMap<String, String>,
    /// Each source on the host system, with its digest.
    pub local_sources: Vec<(Source, String)>,
    /// Published packages store these, so a digest that is computed in another way needs another name.
    pub digests: BTreeMap<String, String>,
    /// A [`compute_variable_checksum`] of each variable from the variant. Only a build finds which of them the sources
    /// read.
    #[serde(skip)]
    pub exported_checksums: Vec<u32>,
}

/// What solves, downloads and options add.
#[derive(Serialize)]
pub struct ResolvedInputs {
    pub epoch: i64,
    pub conditions: BuildConditions,
    pub renderings: Vec<Rendering>,
    pub facts: TemplateInputs,
    pub lock: LockFile,
    pub base_systems: Vec<SolvedEnvironment>,
}

/// What is too private or too detailed for the record.
#[derive(Serialize)]
pub struct PrivateInputs<'a> {
    /// The digest of diecast's own source code.
    pub builder_digest: &'static str,
    /// Stands for the system directories, if a command sees those of the host system.
    pub host_fingerprint: Option<&'a str>,
    pub unit: Unit,
    pub recipe_directory_digest: String,
    pub external_files: BTreeMap<String, String>,
    /// For each source, a digest of what decides its files besides its pin and the recipe.
    pub source_states: Vec<String>,
    /// The keys of the builds whose files the build starts from or installs.
    pub dependency_keys: Vec<&'a str>,
    /// The values that the caller and the sources give the script.
    pub script_variables: BTreeMap<&'a str, &'a str>,
    pub strictness: Strictness,
    pub include_recipe: bool,
}

impl BuildInputs<'_> {
    pub fn compute_key(&self) -> String {
        digest::compute_key(self)
    }

    /// `sdks` and `source_variables` are known only after the build.
    pub fn into_record(
        self,
        sdks: BTreeMap<String, InstalledSdk>,
        source_variables: BTreeMap<String, u32>,
    ) -> BuildRecord {
        let ResolvedInputs { epoch, conditions, renderings, facts, lock, base_systems } = self.resolved;
        BuildRecord {
            version: if base_systems.is_empty() { RECORD_VERSION } else { BASE_SYSTEM_VERSION },
            builder: describe_builder(),
            recipe: self.declared.recipe_file,
            recipe_digest: self.declared.recipe_digest,
            inputs: self.declared.digests,
            output: self.declared.output,
            epoch,
            conditions,
            renderings,
            facts,
            lock,
            base_systems,
            sdks,
            source_variables,
            vendored: BTreeMap::new(),
            vendored_components: Vec::new(),
            stages: Vec::new(),
        }
    }
}

/// The CRC-32 of `NAME=VALUE`.
pub fn compute_variable_checksum(name: &str, value: &str) -> u32 {
    let mut checksum = flate2::Crc::new();
    for part in [name, "=", value] {
        checksum.update(part.as_bytes());
    }
    checksum.sum()
}
