//! Reads the index files that a subdir currently has.

use std::collections::BTreeMap;

use anyhow::Result;
use rattler_conda_types::Subdir;
use serde_json::Value;

use super::documents::{INDEX_FILES, compress_index_file};
use super::repodata::{PRIVATE_KEY, Repodata};
use super::storage::Storage;
use crate::diagnostic::create_hinted_error;
use crate::record::repodata_document::{INDEXED_TIMESTAMP, parse_document};

/// The index of `subdir` as clients see it.
pub fn read_repodata(storage: &dyn Storage, subdir: Subdir) -> Result<Repodata> {
    PublishedFiles::read(storage, subdir)?.parse_repodata()
}

/// The stored bytes of each of [`INDEX_FILES`] that exists in one subdir.
pub struct PublishedFiles {
    pub subdir: Subdir,
    files: BTreeMap<&'static str, Vec<u8>>,
}

impl PublishedFiles {
    pub fn read(storage: &dyn Storage, subdir: Subdir) -> Result<Self> {
        let mut files = BTreeMap::new();
        for file_name in INDEX_FILES {
            if let Some(bytes) = storage.read(&format!("{subdir}/{file_name}"))? {
                files.insert(file_name, bytes);
            }
        }
        Ok(Self { subdir, files })
    }

    /// The uncompressed contents of `file_name`, or `None` if it is missing or cannot be decompressed.
    pub fn decompress_file(&self, file_name: &str) -> Option<Vec<u8>> {
        let bytes = self.files.get(file_name)?;
        if file_name.ends_with(".zst") { zstd::decode_all(bytes.as_slice()).ok() } else { Some(bytes.clone()) }
    }

    pub fn parse_repodata(&self) -> Result<Repodata> {
        let document = self.parse_json("repodata.json").map_err(|error| {
            let hint = "restore it, or delete it and `repodata.json.zst` to index the packages without its removals \
                        and patches";
            create_hinted_error(format!("`{}/repodata.json` is not valid: {error}", self.subdir), hint)
        })?;
        Ok(Repodata::parse(self.subdir, document, &self.parse_run_exports()))
    }

    /// Whether `repodata` was written by a diecast version without an undo log. That version wrote no index times and
    /// discarded the changes of other indexers, so every change to a record is one of its own patches.
    pub fn predates_undo_log(&self, repodata: &Repodata) -> bool {
        if repodata.undo_log.is_some()
            || repodata.packages.values().any(|listed| listed.record.contains_key(INDEXED_TIMESTAMP))
        {
            return false;
        }
        // That version is recognized by the keys of its `run_exports.json` and by its compression level.
        let run_exports = self.parse_run_exports();
        if run_exports.get("removed").is_none() || run_exports.get(PRIVATE_KEY).is_some() {
            return false;
        }
        let Some(plain) = self.files.get("repodata.json") else { return false };
        compress_index_file(plain).is_ok_and(|compressed| self.files.get("repodata.json.zst") == Some(&compressed))
    }

    /// `null` if `run_exports.json` is invalid.
    fn parse_run_exports(&self) -> Value {
        self.parse_json("run_exports.json").unwrap_or_default()
    }

    /// Parses the JSON file `file_name`, or its compressed copy if it is missing, empty or invalid.
    fn parse_json(&self, file_name: &str) -> serde_json::Result<Value> {
        let bytes = self.files.get(file_name).map(Vec::as_slice).unwrap_or_default();
        let document = parse_document(bytes);
        if document.is_ok() && !bytes.is_empty() {
            return document;
        }
        match self.decompress_file(&format!("{file_name}.zst")) {
            Some(bytes) => parse_document(&bytes),
            None => document,
        }
    }
}
