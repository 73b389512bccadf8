//! Caches the index files of remote channels, with their HTTP validators.
//!
//! A file is verified against its checksum only when it is parsed, so a run whose solves are cached reads no file.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::cache::{Cache, CacheBucket};
use crate::digest;
use crate::fs::{self, map_file};
use crate::http::{HttpClient, get_status};
use crate::redact::redact_channel_url;

pub const CORRUPT_REPODATA: &str = "the repodata is corrupt";
const SECONDS_PER_DAY: i64 = 24 * 60 * 60;
const MAX_REPAIR_ATTEMPTS: usize = 4;

/// Which HTTP statuses mean that a file does not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum MissingPolicy {
    /// 404 and 410.
    Strict,
    /// Any permanent 4xx status, for a file that has a fallback.
    Optional,
    /// Like `Optional`, and such a response is reused for a day.
    OptionalCached,
}

impl MissingPolicy {
    fn is_missing(self, error: &anyhow::Error) -> bool {
        match get_status(error) {
            Some(404 | 410) => true,
            Some(408 | 429) => false,
            Some(400..500) => self != Self::Strict,
            _ => false,
        }
    }
}

/// One version of a remote file.
#[derive(Clone, Serialize, Deserialize)]
pub struct CachedFile {
    url_key: String,
    /// The sha256 of the response body.
    pub fingerprint: String,
    /// The CRC-32 and the size of the stored file, which is decompressed if it is JSON.
    checksum: (u32, usize),
}

impl CachedFile {
    fn to_cache_key(&self) -> String {
        format!("{}-{}", self.url_key, self.fingerprint)
    }
}

/// Cached HTTP validators and expiry for one URL.
#[derive(Default, Serialize, Deserialize)]
struct HttpCacheEntry {
    /// `None` if the file does not exist.
    file: Option<CachedFile>,
    etag: Option<String>,
    last_modified: Option<String>,
    /// A Unix time in seconds.
    fresh_until: i64,
}

impl HttpCacheEntry {
    fn build_conditional_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        // `Last-Modified` has whole seconds only, so it cannot distinguish two quick changes as an ETag can.
        let (name, validator) = match (&self.etag, &self.last_modified) {
            (Some(etag), _) => (header::IF_NONE_MATCH, etag),
            (None, Some(last_modified)) => (header::IF_MODIFIED_SINCE, last_modified),
            (None, None) => return headers,
        };
        if let Ok(value) = validator.parse() {
            headers.insert(name, value);
        }
        headers
    }
}

fn compute_checksum(bytes: &[u8]) -> (u32, usize) {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    (crc.sum(), bytes.len())
}

fn get_header(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.to_owned())
}

/// For how many more seconds a response with `headers` is fresh.
fn compute_remaining_lifetime(headers: &HeaderMap) -> i64 {
    let cache_control = get_header(headers, header::CACHE_CONTROL).unwrap_or_default();
    // `no-cache` and `no-store` override `max-age`.
    let max_age = if cache_control.contains("no-") {
        None
    } else {
        cache_control.split(',').find_map(|directive| directive.trim().strip_prefix("max-age=")?.parse::<u32>().ok())
    };
    let age = get_header(headers, header::AGE).and_then(|age| age.parse::<u32>().ok());
    i64::from(max_age.unwrap_or(0)) - i64::from(age.unwrap_or(0))
}

fn compute_url_key(url: &Url) -> String {
    digest::compute_key(&("http-cache-v2", url.as_str()))[..32].to_owned()
}

/// `url` for a log event, without credentials and without the query, which can contain a signature.
fn redact_url(url: &Url) -> String {
    redact_channel_url(&url[Position::BeforeScheme..Position::AfterPath])
}

pub struct HttpCache {
    pub cache: Arc<Cache>,
    pub http_client: Arc<HttpClient>,
    /// The start of the run, as a Unix time in seconds.
    now: i64,
}

impl HttpCache {
    pub fn new(cache: Arc<Cache>, http_client: Arc<HttpClient>, now: i64) -> Self {
        Self { cache, http_client, now }
    }

    /// Whether a response for `url` is cached, fresh or not.
    pub fn has_entry(&self, url: &Url) -> bool {
        self.cache.read_json::<HttpCacheEntry>(CacheBucket::Repodata, &compute_url_key(url)).is_some()
    }

    /// The current version of the file at `url`, or `None` if it does not exist according to `policy`.
    pub fn fetch_file(&self, url: &Url, policy: MissingPolicy) -> Result<Option<CachedFile>> {
        let url_key = compute_url_key(url);
        let cached = self.read_entry(&url_key)?;
        if let Some(entry) = &cached {
            let is_reusable = entry.file.is_some() || policy == MissingPolicy::OptionalCached;
            if (is_reusable && self.now < entry.fresh_until) || self.http_client.is_offline() {
                tracing::debug!("repodata cache hit for {}", redact_url(url));
                return Ok(entry.file.clone());
            }
        }
        let entry = match self.revalidate_entry(url, &url_key, cached.unwrap_or_default()) {
            Ok(entry) => entry,
            Err(error) if policy.is_missing(&error) => {
                tracing::debug!("repodata cache miss for {}: the file does not exist", redact_url(url));
                HttpCacheEntry { fresh_until: self.now + SECONDS_PER_DAY, ..HttpCacheEntry::default() }
            }
            Err(error) => {
                // An offline run must not treat a file that is now forbidden as one that does not exist.
                if matches!(get_status(&error), Some(401 | 403)) {
                    self.cache.discard_entry(CacheBucket::Repodata, &url_key)?;
                }
                return Err(error);
            }
        };
        self.cache.write_json(CacheBucket::Repodata, &url_key, &entry)?;
        Ok(entry.file)
    }

    /// Parses a cached `file`. If it is corrupt, it is discarded and the result is `None`, so that the caller fetches
    /// it again. A file that `parse` rejects is discarded too, since the server can send it correctly next time.
    pub fn parse_file<T>(&self, file: &CachedFile, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<Option<T>> {
        let key = file.to_cache_key();
        let bytes = self.cache.find_entry(CacheBucket::Repodata, &key)?.and_then(|path| map_file(&path).ok());
        let result = match bytes {
            Some(bytes) if compute_checksum(&bytes) == file.checksum => parse(bytes).map(Some),
            _ => Ok(None),
        };
        if !matches!(result, Ok(Some(_))) {
            tracing::debug!("discarding the corrupt repodata cache entry {key}");
            self.cache.discard_entry(CacheBucket::Repodata, &key)?;
        }
        result
    }

    /// `None` if there is no entry for `url_key`, or if the file that it refers to is no longer cached.
    fn read_entry(&self, url_key: &str) -> Result<Option<HttpCacheEntry>> {
        let Some(entry) = self.cache.read_json::<HttpCacheEntry>(CacheBucket::Repodata, url_key) else {
            return Ok(None);
        };
        if let Some(file) = &entry.file
            && self.cache.find_entry(CacheBucket::Repodata, &file.to_cache_key())?.is_none()
        {
            return Ok(None);
        }
        Ok(Some(entry))
    }

    /// Requests `url` with the validators of `cached`, and returns the entry that replaces it.
    fn revalidate_entry(&self, url: &Url, url_key: &str, cached: HttpCacheEntry) -> Result<HttpCacheEntry> {
        let (status, headers, body) =
            self.http_client.get(url, &cached.build_conditional_headers(), async |response| {
                Ok((response.status(), response.headers().clone(), response.bytes().await?))
            })?;
        let fresh_until = self.now + compute_remaining_lifetime(&headers);
        if status == StatusCode::NOT_MODIFIED {
            ensure!(cached.file.is_some(), "the server responded with 304 to an unconditional request");
            tracing::debug!("repodata cache hit for {}: not modified", redact_url(url));
            return Ok(HttpCacheEntry { fresh_until, ..cached });
        }
        tracing::debug!("repodata cache miss for {}: downloaded {} bytes", redact_url(url), body.len());
        let fingerprint = digest::compute_sha256(&body);
        let file = match cached.file {
            Some(file) if file.fingerprint == fingerprint => file,
            _ => self.store_body(url, url_key, fingerprint, &body)?,
        };
        // A file that was modified in the second of the response can change again with the same `Last-Modified`.
        let date = get_header(&headers, header::DATE);
        let last_modified = get_header(&headers, header::LAST_MODIFIED).filter(|time| Some(time) != date.as_ref());
        Ok(HttpCacheEntry { file: Some(file), etag: get_header(&headers, header::ETAG), last_modified, fresh_until })
    }

    /// Stores `body` as a new version of the file at `url`.
    fn store_body(&self, url: &Url, url_key: &str, fingerprint: String, body: &[u8]) -> Result<CachedFile> {
        let temp_directory = self.cache.create_temp_directory()?;
        let temp_path = temp_directory.join("file");
        let mut writer = fs_err::File::create(&temp_path)?;
        if url.path().ends_with(".json.zst") {
            zstd::stream::copy_decode(body, &mut writer).context(CORRUPT_REPODATA)?;
        } else {
            writer.write_all(body)?;
        }
        let checksum = compute_checksum(&map_file(&temp_path)?);
        let file = CachedFile { url_key: url_key.to_owned(), fingerprint, checksum };
        let path = self.cache.insert_entry(CacheBucket::Repodata, &file.to_cache_key(), &temp_path)?;
        self.remove_unused_versions(&path.with_file_name(""), url_key)?;
        Ok(file)
    }

    /// Removes from `directory` the versions of one URL that no run has used for a day.
    fn remove_unused_versions(&self, directory: &Path, url_key: &str) -> Result<()> {
        let key_prefix = format!("{url_key}-");
        for entry in fs_err::read_dir(directory)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&key_prefix)
                && entry.metadata().is_ok_and(|metadata| metadata.mtime() < self.now - SECONDS_PER_DAY)
            {
                fs::remove(&entry.path())?;
            }
        }
        Ok(())
    }
}

/// Repeats `attempt` while it returns `None` for a corrupt cache entry. More than one retry can be necessary, because
/// another process can discard the same entry concurrently.
pub fn retry_after_repair<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    for _ in 0..MAX_REPAIR_ATTEMPTS {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
    }
    bail!("a file in the repodata cache is still corrupt after {MAX_REPAIR_ATTEMPTS} attempts to download it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remaining_lifetime_is_max_age_minus_age() {
        let cases = [
            ("max-age=60", "0", 60),
            ("public, max-age=60", "45", 15),
            ("max-age=60", "90", -30),
            ("no-cache, max-age=60", "0", 0),
            ("public", "0", 0),
        ];
        for (cache_control, age, expected) in cases {
            let mut headers = HeaderMap::new();
            headers.insert(header::CACHE_CONTROL, cache_control.parse().unwrap());
            headers.insert(header::AGE, age.parse().unwrap());
            assert_eq!(compute_remaining_lifetime(&headers), expected, "{cache_control}, age {age}");
        }
    }

    #[test]
    fn logged_url_has_no_secret() {
        let url = "https://user:SECRET1@host.example/t/SECRET2/tools/noarch/repodata.json?signature=SECRET3";
        let redacted = redact_url(&url.parse().unwrap());
        assert!(!redacted.contains("SECRET"), "{redacted}");
        assert!(redacted.ends_with("/tools/noarch/repodata.json"), "{redacted}");
    }
}
