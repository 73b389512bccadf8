//! The run exports that a remote channel lists in `run_exports.json` (CEP 12), which can be patched.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use rattler_conda_types::package::RunExportsJson;
use rattler_conda_types::{RepoDataRecord, Subdir};
use serde::Deserialize;
use url::Url;

use super::channel::Channel;
use super::http_cache::{CachedFile, HttpCache, MissingPolicy, retry_after_repair};
use crate::parallel::OnceMap;

const FILE_NAME: &str = "run_exports.json.zst";

type ExportsByFileName = BTreeMap<String, RunExportsJson>;

#[derive(Deserialize)]
struct DocumentEntry {
    run_exports: RunExportsJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    packages: BTreeMap<String, DocumentEntry>,
    #[serde(rename = "packages.conda")]
    conda_packages: BTreeMap<String, DocumentEntry>,
    /// By extension, then by file stem (CEP 48).
    v3: BTreeMap<String, BTreeMap<String, DocumentEntry>>,
}

fn parse_document(bytes: Bytes) -> Result<ExportsByFileName> {
    let document: Document = serde_json::from_slice(&bytes).context("`run_exports.json` is not valid")?;
    let legacy_entries = document.packages.into_iter().chain(document.conda_packages);
    let mut exports: ExportsByFileName =
        legacy_entries.map(|(file_name, entry)| (file_name, entry.run_exports)).collect();
    for (extension, section) in document.v3 {
        for (stem, entry) in section {
            exports.insert(format!("{stem}.{extension}"), entry.run_exports);
        }
    }
    Ok(exports)
}

/// The `run_exports.json` files that one run has fetched and parsed, by URL.
pub struct RunExportsCache {
    http_cache: Arc<HttpCache>,
    /// The value is `None` if the file does not exist.
    files: OnceMap<Url, Option<CachedFile>>,
    parsed: OnceMap<Url, Arc<ExportsByFileName>>,
}

impl RunExportsCache {
    pub fn new(http_cache: Arc<HttpCache>) -> Self {
        Self { http_cache, files: OnceMap::default(), parsed: OnceMap::default() }
    }

    /// Revalidates the file of `subdir` ahead of time if an earlier run requested it.
    pub fn prefetch_file(&self, channel: &Channel, subdir: Subdir) {
        let url = channel.build_file_url(subdir, FILE_NAME);
        if self.http_cache.has_entry(&url) {
            // An error is not cached, so the caller that needs the file repeats the request and reports it.
            let _ = self.fetch_file(&url);
        }
    }

    pub fn get_fingerprint(&self, channel: &Channel, subdir: Subdir) -> Result<Option<String>> {
        let file = self.fetch_file(&channel.build_file_url(subdir, FILE_NAME))?;
        Ok(file.map(|file| file.fingerprint))
    }

    /// The run exports in `record` itself, or else those that the file of `subdir` lists for it.
    pub fn find_exports(
        &self,
        channel: &Channel,
        record: &RepoDataRecord,
        subdir: Subdir,
    ) -> Result<Option<RunExportsJson>> {
        if !channel.has_separate_exports(record) {
            return Ok(record.package_record.run_exports.clone());
        }
        let url = channel.build_file_url(subdir, FILE_NAME);
        let exports = self
            .parsed
            .get_or_try_init(url.clone(), || retry_after_repair(|| self.load_exports(&url)).map(Arc::new))?;
        Ok(exports.get(&record.identifier.to_file_name()).cloned())
    }

    fn fetch_file(&self, url: &Url) -> Result<Option<CachedFile>> {
        self.files.get_or_try_init(url.clone(), || self.http_cache.fetch_file(url, MissingPolicy::Optional))
    }

    /// `None` if the cached file was corrupt, in which case the next call fetches it again.
    fn load_exports(&self, url: &Url) -> Result<Option<ExportsByFileName>> {
        let Some(file) = self.fetch_file(url)? else { return Ok(Some(ExportsByFileName::new())) };
        let exports = self.http_cache.parse_file(&file, parse_document)?;
        if exports.is_none() {
            self.files.remove_matching(|cached_url| cached_url == url);
        }
        Ok(exports)
    }
}
