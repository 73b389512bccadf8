//! The entries of one subdir's packages, cached in `.diecast/<subdir>.json`. Without it, every package is read again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::Subdir;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Packages};
use super::file_names::is_package;
use super::storage::Storage;
use crate::parallel;
use crate::record::STATE_DIRECTORY;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct IndexCache {
    version: u32,
    /// The version token and the entry of each package, by file name.
    packages: BTreeMap<String, (String, Arc<Entry>)>,
    /// The version token and the sha256 of each package's sidecar, by the package's file name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    sidecars: BTreeMap<String, (String, String)>,
    #[serde(skip)]
    is_dirty: bool,
}

pub struct ScanResult {
    pub packages: Packages,
    /// How many archives had to be opened.
    pub read_count: usize,
    /// One for each file that is corrupt, misnamed or in the wrong subdir.
    pub errors: Vec<anyhow::Error>,
}

fn build_path(subdir: Subdir) -> String {
    format!("{STATE_DIRECTORY}/{subdir}.json")
}

/// The entries that a channel has cached for `subdir`, whether or not their files have changed. `read_file` takes a path
/// in the channel.
pub fn read_cached_entries(subdir: Subdir, read_file: impl FnOnce(&str) -> Vec<u8>) -> Packages {
    let packages = IndexCache::parse(&read_file(&build_path(subdir))).packages;
    packages.into_iter().map(|(file_name, (_, entry))| (file_name, entry)).collect()
}

impl IndexCache {
    /// The stored cache of `subdir`, or an empty one if it is missing, invalid or of another format version.
    pub fn load(storage: &dyn Storage, subdir: Subdir) -> Result<Self> {
        Ok(Self::parse(&storage.read(&build_path(subdir))?.unwrap_or_default()))
    }

    fn parse(bytes: &[u8]) -> Self {
        serde_json::from_slice::<Self>(bytes).ok().filter(|cache| cache.version == FORMAT_VERSION).unwrap_or_else(
            || Self { version: FORMAT_VERSION, packages: BTreeMap::new(), sidecars: BTreeMap::new(), is_dirty: false },
        )
    }

    pub fn find_sidecar_digest(&self, file_name: &str, version_token: &str) -> Option<&str> {
        self.sidecars.get(file_name).filter(|(token, _)| token == version_token).map(|(_, sha256)| sha256.as_str())
    }

    pub fn insert_sidecar_digest(&mut self, file_name: &str, version_token: &str, sha256: &str) {
        self.sidecars.insert(file_name.to_owned(), (version_token.to_owned(), sha256.to_owned()));
        self.is_dirty = true;
    }

    pub fn save(&mut self, storage: &dyn Storage, subdir: Subdir) -> Result<()> {
        if !self.is_dirty {
            return Ok(());
        }
        self.is_dirty = false;
        let path = build_path(subdir);
        // The write is skipped if it races with another process, whose cache is equally valid.
        storage.write(&path, serde_json::to_vec(self)?, storage.get_version_token(&path)?.as_deref())?;
        Ok(())
    }

    /// The entry of `file_name`, if it was read when the file had `version_token`.
    pub fn find_entry(&self, file_name: &str, version_token: &str) -> Option<&Entry> {
        let (cached_token, entry) = self.packages.get(file_name)?;
        if cached_token == version_token { Some(entry) } else { None }
    }

    pub fn insert_entry(&mut self, file_name: &str, version_token: String, entry: Arc<Entry>) {
        self.packages.insert(file_name.to_owned(), (version_token, entry));
        self.is_dirty = true;
    }

    pub fn evict_unverified_entries(&mut self) {
        self.packages.retain(|_, (_, entry)| entry.is_verified);
    }

    /// Returns the packages among `version_tokens`, which has every file of `subdir`, and reads those that are new or
    /// changed. An archive whose sha256 is in `trusted_digests` is not decompressed.
    pub fn scan_files(
        &mut self,
        storage: &dyn Storage,
        subdir: Subdir,
        version_tokens: &BTreeMap<String, String>,
        mut trusted_digests: BTreeSet<String>,
    ) -> Result<ScanResult> {
        // Copying a channel changes every version token, but no content.
        trusted_digests.extend(self.evict_stale_entries(version_tokens));
        let uncached_files = version_tokens
            .iter()
            .filter(|(file_name, _)| is_package(file_name) && !self.packages.contains_key(*file_name))
            .collect_vec();
        let results = parallel::try_map(storage.get_concurrency(), uncached_files.clone(), |(file_name, _)| {
            // A package that cannot be fetched is not corrupt, and must not drop out of the index.
            let file = storage.fetch_file(&format!("{subdir}/{file_name}"))?;
            Ok(Entry::read(&file.path, &trusted_digests))
        })?;

        let read_count = results.len();
        let mut errors = Vec::new();
        for ((file_name, version_token), result) in uncached_files.into_iter().zip(results) {
            match result {
                Ok(entry) => self.insert_entry(file_name, version_token.clone(), Arc::new(entry)),
                Err(error) => errors.push(error),
            }
        }
        let mut packages = Packages::new();
        for (file_name, (_, entry)) in &self.packages {
            if let Err(error) = entry.check_location(subdir, file_name) {
                errors.push(error);
            } else {
                packages.insert(file_name.clone(), entry.clone());
            }
        }
        Ok(ScanResult { packages, read_count, errors })
    }

    /// Removes the entries that do not match `version_tokens`, and returns the sha256 of those that were verified.
    fn evict_stale_entries(&mut self, version_tokens: &BTreeMap<String, String>) -> Vec<String> {
        let mut verified_digests = Vec::new();
        let stale_entries =
            self.packages.extract_if(.., |file_name, (token, _)| version_tokens.get(file_name) != Some(token));
        for (_, (_, entry)) in stale_entries {
            self.is_dirty = true;
            if entry.is_verified {
                verified_digests.push(entry.sha256().to_owned());
            }
        }
        verified_digests
    }
}
