//! Stores downloaded files by SHA-256, with the locations that they were downloaded from.
//!
//! A cached file is used for a URL only if it was downloaded from that URL. Otherwise a recipe with a new version and
//! an unchanged checksum would package the old sources.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::urls::list_locations;
use crate::cache::{Cache, CacheBucket, TempDirectory};
use crate::digest;
use crate::model::{Origin, Source};
use crate::redact::redact_source_url;

/// The file that one location last returned.
#[derive(Serialize, Deserialize)]
pub struct CachedResponse {
    pub sha256: String,
    /// The name in the `Content-Disposition` header, or else in the URL.
    pub file_name: String,
}

/// The redacted locations that one file was downloaded from or, if there are none, that it was substituted for.
#[derive(Default, Serialize, Deserialize)]
struct FileOrigins {
    locations: BTreeSet<String>,
    is_download: bool,
}

/// How a file was obtained for a location.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    Download,
    /// The file is below `--sources`.
    Substitute,
}

pub struct DownloadCache<'a> {
    cache: &'a Cache,
}

impl<'a> DownloadCache<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache }
    }

    /// Excludes other downloads of `source` until the returned guard is dropped.
    pub fn lock_source(&self, source: &Source) -> Result<impl Sized> {
        self.cache.lock_entry(CacheBucket::Downloads, &digest::compute_key(&source.compute_identity()))
    }

    pub fn create_temp_directory(&self) -> Result<TempDirectory> {
        self.cache.create_temp_directory()
    }

    /// The last response of the first location of `source` whose response matches `expected_sha256`.
    pub fn find_response(&self, source: &Source, expected_sha256: Option<&str>) -> Option<CachedResponse> {
        for location in list_locations(source) {
            let key = compute_response_key(source, &location);
            if let Some(response) = self.cache.read_json::<CachedResponse>(CacheBucket::Downloads, &key)
                && expected_sha256.is_none_or(|sha256| sha256 == response.sha256)
            {
                return Some(response);
            }
        }
        None
    }

    pub fn write_response(&self, source: &Source, location: &str, response: &CachedResponse) -> Result<()> {
        self.cache.write_json(CacheBucket::Downloads, &compute_response_key(source, location), response)
    }

    /// The redacted locations that are recorded for the file with `sha256`.
    pub fn list_origins(&self, sha256: &str) -> BTreeSet<String> {
        self.read_origins(&format_origins_key(sha256)).locations
    }

    /// Records `locations` for the file with `sha256`. Those of a download replace those of any substitution.
    pub fn add_origins(&self, sha256: &str, locations: &[String], provenance: Provenance) -> Result<()> {
        let key = format_origins_key(sha256);
        let _lock = self.cache.lock_entry(CacheBucket::Downloads, &key)?;
        let is_download = provenance == Provenance::Download;
        let mut origins = self.read_origins(&key);
        if is_download && !origins.is_download {
            origins = FileOrigins { locations: BTreeSet::new(), is_download };
        }
        if is_download == origins.is_download {
            origins.locations.extend(locations.iter().map(|location| redact_source_url(location)));
        }
        self.cache.write_json(CacheBucket::Downloads, &key, &origins)
    }

    fn read_origins(&self, key: &str) -> FileOrigins {
        self.cache.read_json(CacheBucket::Downloads, key).unwrap_or_default()
    }

    /// The cached file with `sha256`. `None` if it is missing or corrupt.
    pub fn find_file(&self, sha256: &str) -> Result<Option<PathBuf>> {
        let entry = self.cache.find_entry(CacheBucket::Downloads, sha256)?;
        Ok(entry.and_then(|entry| find_intact_file(&entry, sha256)))
    }

    /// Moves `directory`, which contains one file with `sha256`, into the cache. Returns the cached file.
    pub fn insert_file(&self, directory: &Path, sha256: &str) -> Result<PathBuf> {
        let _lock = self.cache.lock_entry(CacheBucket::Downloads, sha256)?;
        if let Some(path) = self.find_file(sha256)? {
            return Ok(path);
        }
        self.cache.discard_entry(CacheBucket::Downloads, sha256)?;
        let entry = self.cache.insert_entry(CacheBucket::Downloads, sha256, directory)?;
        let file = fs_err::read_dir(&entry)?
            .next()
            .with_context(|| format!("the cache entry `{}` is empty", entry.display()))??;
        Ok(file.path())
    }
}

/// A release in the package index has several files, so its key includes the SHA-256 that the recipe selects.
fn compute_response_key(source: &Source, location: &str) -> String {
    let release_file_sha256 = match source.origin {
        Origin::Pypi { .. } => source.sha256(),
        _ => None,
    };
    format!("response-v2-{}", digest::compute_key(&(location, release_file_sha256)))
}

fn format_origins_key(sha256: &str) -> String {
    format!("origins-{sha256}")
}

/// The only file in `directory`, if it has `sha256`.
fn find_intact_file(directory: &Path, sha256: &str) -> Option<PathBuf> {
    let path = std::fs::read_dir(directory).ok()?.next()?.ok()?.path();
    let actual_sha256 = digest::compute_file_sha256(&path).ok()?;
    (actual_sha256 == sha256).then_some(path)
}
