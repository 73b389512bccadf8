//! Reads the metadata that an index needs from a package archive.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use md5::Md5;
use rattler_conda_types::Subdir;
use rattler_conda_types::package::{DistArchiveIdentifier, IndexJson};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::file_names::split_extension;
use crate::model::Variant;
use crate::record::repodata_document::{INDEXED_TIMESTAMP, RUN_EXPORTS_PATH, get_string, parse_run_exports};
use crate::record::{BuildRecord, INPUT_DIGESTS_PATH, Provenance, RECORD_PATH};
use crate::{archive, digest};

const INDEX_PATH: &str = "info/index.json";
const ABOUT_PATH: &str = "info/about.json";
const HASH_INPUT_PATH: &str = "info/hash_input.json";

/// The packages of one subdir, by file name.
pub type Packages = BTreeMap<String, Arc<Entry>>;

/// The contents of files in a package, by path.
type InfoFiles = BTreeMap<&'static str, Vec<u8>>;

/// The metadata of one package. It is stored in `.diecast/<subdir>.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The record for `repodata.json`, before any patch.
    pub record: Map<String, Value>,
    pub run_exports: Map<String, Value>,
    pub summary: String,
    /// The variant keys that are inputs of the package's hash.
    pub variant: Variant,
    /// `None` for a package without a build record.
    pub provenance: Option<Provenance>,
    /// What its build installed or vendored, each as `NAME VERSION BUILD`. `None` without a build record, and in the
    /// cache of an earlier diecast.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_with: Option<Vec<String>>,
    /// Whether the whole archive is known to be intact.
    #[serde(default)]
    pub is_verified: bool,
}

/// `None` if the file at `path` is missing or is not a JSON object.
fn parse_object(info_files: &InfoFiles, path: &str) -> Option<Map<String, Value>> {
    serde_json::from_slice(info_files.get(path)?).ok()
}

fn list_build_inputs(record: &BuildRecord) -> Vec<String> {
    let packages = record.lock.environments.iter().flat_map(|used| &used.environment.solution.packages);
    let packages = packages.map(|package| format!("{} {} {}", package.name(), package.version(), package.build()));
    let components = record.list_vendored_components().iter().map(|component| {
        let ecosystem = format!("{:?}", component.ecosystem).to_lowercase();
        format!("{} {} {ecosystem}", component.name, component.version.trim_start_matches('v'))
    });
    packages.chain(components).sorted().dedup().collect()
}

/// Sets `sha256`, `md5` and `size` in `record` to those of the archive at `path`.
fn insert_digests(record: &mut Map<String, Value>, path: &Path) -> Result<()> {
    let mut sha256 = Sha256::new();
    let mut md5 = Md5::new();
    let mut size = 0;
    digest::for_each_chunk(fs_err::File::open(path)?, |chunk| {
        sha256.update(chunk);
        md5.update(chunk);
        size += chunk.len();
    })?;
    record.insert("sha256".to_owned(), hex::encode(sha256.finalize()).into());
    record.insert("md5".to_owned(), hex::encode(md5.finalize()).into());
    record.insert("size".to_owned(), size.into());
    Ok(())
}

impl Entry {
    /// Reads the package at `path`, and verifies the whole archive unless its sha256 is in `trusted_digests`.
    pub fn read(path: &Path, trusted_digests: &BTreeSet<String>) -> Result<Self> {
        let entry = Self::read_metadata(path)?;
        if !trusted_digests.contains(entry.sha256()) {
            archive::verify_archive(path)?;
        }
        Ok(Self { is_verified: true, ..entry })
    }

    /// Reads the package at `path` without verifying the files outside `info/`.
    pub fn read_metadata(path: &Path) -> Result<Self> {
        let info_paths = [INDEX_PATH, RUN_EXPORTS_PATH, ABOUT_PATH, HASH_INPUT_PATH, RECORD_PATH, INPUT_DIGESTS_PATH];
        let info_files = archive::read_info_files(path, &info_paths)?;
        let describe_error = |info_path: &str| format!("`{}` has no valid `{info_path}`", path.display());

        let mut record = parse_object(&info_files, INDEX_PATH).with_context(|| describe_error(INDEX_PATH))?;
        IndexJson::deserialize(&record).with_context(|| describe_error(INDEX_PATH))?;
        insert_digests(&mut record, path)?;
        // Only an indexer may set the index time.
        record.retain(|key, value| !value.is_null() && key != INDEXED_TIMESTAMP);
        record.sort_keys();

        let run_exports = match info_files.get(RUN_EXPORTS_PATH) {
            Some(bytes) => parse_run_exports(bytes).with_context(|| describe_error(RUN_EXPORTS_PATH))?.object,
            None => Map::new(),
        };
        let about = parse_object(&info_files, ABOUT_PATH).unwrap_or_default();
        let hash_input = parse_object(&info_files, HASH_INPUT_PATH).unwrap_or_default();
        // The format version is not checked, because another version of diecast may have written the same fields.
        let build_record = info_files.get(RECORD_PATH).and_then(|bytes| serde_json::from_slice(bytes).ok());
        let parse_digests = || Provenance::deserialize(&parse_object(&info_files, INPUT_DIGESTS_PATH)?).ok();
        Ok(Self {
            record,
            run_exports,
            summary: get_string(&about, "summary").to_owned(),
            variant: hash_input.into_iter().collect(),
            built_with: build_record.as_ref().map(list_build_inputs),
            provenance: build_record.map(BuildRecord::into_provenance).or_else(parse_digests),
            is_verified: false,
        })
    }

    /// Fails unless `subdir` and `file_name` match the package's `index.json`.
    pub fn check_location(&self, subdir: Subdir, file_name: &str) -> Result<()> {
        let expected_stem = ["name", "version", "build"].map(|key| self.get_string(key)).join("-");
        ensure!(
            split_extension(file_name).is_some_and(|(stem, _)| stem == expected_stem),
            "`{subdir}/{file_name}` contains the package `{expected_stem}`, and must be named so"
        );
        let parsed_name = DistArchiveIdentifier::try_from_filename(file_name).map(|parsed| parsed.identifier.name);
        ensure!(
            parsed_name.is_some_and(|name| name == self.get_string("name")),
            "clients cannot split the file name `{subdir}/{file_name}` into name, version and build string"
        );
        // Old packages declare no subdir.
        let declared_subdir = self.get_string("subdir");
        ensure!(
            declared_subdir.is_empty() || declared_subdir == subdir.as_str(),
            "`{subdir}/{file_name}` is a package for `{declared_subdir}`, and must be in that subdir"
        );
        Ok(())
    }

    /// The string at `key` in the record, or `""` if there is none.
    pub fn get_string(&self, key: &str) -> &str {
        get_string(&self.record, key)
    }

    pub fn sha256(&self) -> &str {
        self.get_string("sha256")
    }

    pub fn build_number(&self) -> u64 {
        self.record.get("build_number").and_then(Value::as_u64).unwrap_or(0)
    }
}
