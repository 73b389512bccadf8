//! Obtains the file of a `url` or `pypi` source and verifies its digests.
//!
//! The file comes from the cache, or else from `--sources`, or else from the first URL that succeeds.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::header::{CONTENT_DISPOSITION, HeaderMap};
use tracing::debug;
use url::Url;

use super::download_cache::{CachedResponse, DownloadCache, Provenance};
use super::locator::{Locator, SOURCES_HINT};
use super::pypi::PypiClient;
use super::urls::{convert_to_location, extract_file_name, is_local_url, list_locations, parse_content_disposition};
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::http::{HttpClient, format_origin, is_missing, save_response};
use crate::model::{Origin, Source};
use crate::redact::redact_source_url;

const URL_HINT: &str = "check the URL, and the version in it";

/// A file whose digests have been verified.
#[derive(Clone)]
pub struct Download {
    pub sha256: String,
    pub path: PathBuf,
    /// The name in the `Content-Disposition` header or else in the URL, or the name of a substitute.
    pub file_name: String,
    /// Whether the file is below `--sources`, in which case its URL was not requested.
    pub is_substitute: bool,
}

pub struct Downloader<'a> {
    pub cache: DownloadCache<'a>,
    pub http_client: &'a HttpClient,
    pub pypi_client: PypiClient<'a>,
    pub locator: Locator<'a>,
}

impl Downloader<'_> {
    /// Whether `--sources` is set and no location of `source` is known to return the file with `expected_sha256`.
    pub fn may_use_substitute(&self, source: &Source, expected_sha256: &str) -> bool {
        self.locator.supplied_directory.is_some() && self.cache.find_response(source, Some(expected_sha256)).is_none()
    }

    /// Returns the file of `source`, which must have `expected_sha256`. A source without any digest is downloaded on
    /// every online run.
    pub fn download_source(&self, source: &Source, expected_sha256: Option<&str>) -> Result<Download> {
        let _lock = self.cache.lock_source(source)?;
        let has_digest = expected_sha256.is_some() || !source.digests.is_empty();
        if (has_digest || self.http_client.is_offline())
            && let Some(download) = self.find_cached_download(source, expected_sha256)?
        {
            return Ok(download);
        }

        let mut errors = Vec::new();
        // A local file that exists must itself have the digest, so it is never substituted.
        if let Some(sha256) = expected_sha256
            && !self.has_local_file(source)
            && let Some(path) = self.locator.find_supplied_file(sha256)?
        {
            match self.check_substitute_origins(source, &path, sha256) {
                Ok(()) => return self.accept_substitute(source, path, sha256),
                Err(error) => errors.push(error),
            }
        }

        match self.list_urls(source, expected_sha256) {
            Ok(urls) => {
                for url in urls {
                    match self.fetch_url(&url, source, expected_sha256) {
                        Ok(download) => return Ok(download),
                        Err(error) => errors.push(error),
                    }
                }
            }
            Err(error) => errors.push(error),
        }
        Err(combine_errors(errors))
    }

    fn find_cached_download(&self, source: &Source, expected_sha256: Option<&str>) -> Result<Option<Download>> {
        let Some(CachedResponse { sha256, file_name }) = self.cache.find_response(source, expected_sha256) else {
            return Ok(None);
        };
        let Some(path) = self.cache.find_file(&sha256)? else { return Ok(None) };
        if check_digests(source, &path, &sha256).is_err() {
            return Ok(None);
        }
        Ok(Some(Download { sha256, path, file_name, is_substitute: false }))
    }

    fn has_local_file(&self, source: &Source) -> bool {
        source.urls().iter().any(|url| is_local_url(url) && self.resolve_local_url(url).is_ok())
    }

    /// Fails if the cache records the file at `path`, which has `sha256`, only for locations of other sources.
    fn check_substitute_origins(&self, source: &Source, path: &Path, sha256: &str) -> Result<()> {
        let locations = list_locations(source);
        let origins = self.cache.list_origins(sha256);
        if locations.is_empty() || locations.iter().any(|location| origins.contains(&redact_source_url(location))) {
            return Ok(());
        }
        if let Some(origin) = origins.first() {
            bail!(
                "`{}` cannot be substituted for `{}`: the cache records it as `{origin}`, so the recipe's sha256 may \
                 be that of another version",
                path.display(),
                source.format_label()
            );
        }
        Ok(())
    }

    fn accept_substitute(&self, source: &Source, path: PathBuf, sha256: &str) -> Result<Download> {
        check_digests(source, &path, sha256)?;
        self.cache.add_origins(sha256, &list_locations(source), Provenance::Substitute)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Download { sha256: sha256.to_owned(), path, file_name, is_substitute: true })
    }

    /// The URLs to try, in order.
    fn list_urls(&self, source: &Source, expected_sha256: Option<&str>) -> Result<Vec<String>> {
        match &source.origin {
            Origin::Pypi { name, version } => {
                self.pypi_client.list_candidate_urls(name, version, expected_sha256.unwrap_or_default())
            }
            _ => Ok(source.urls().to_vec()),
        }
    }

    /// The path of the existing file that the local `url` names.
    fn resolve_local_url(&self, url: &str) -> Result<PathBuf> {
        let path = match Url::parse(url) {
            Ok(url) => url.to_file_path().ok().with_context(|| format!("`{url}` is not a path"))?,
            Err(_) if url.contains("://") => bail!("`{}` is not a valid URL", redact_source_url(url)),
            Err(_) => PathBuf::from(url),
        };
        let hint = if self.locator.is_trusted { URL_HINT } else { SOURCES_HINT };
        self.locator
            .find_recipe_file(&path)
            .ok_or_else(|| create_hinted_error(format!("the file `{}` does not exist", path.display()), hint))
    }

    /// Verifies the file at `url`. A remote file is downloaded into the cache, and a local one is not copied.
    fn fetch_url(&self, url: &str, source: &Source, expected_sha256: Option<&str>) -> Result<Download> {
        let file_name = extract_file_name(url);
        if is_local_url(url) {
            let path = self.resolve_local_url(url)?;
            let sha256 = verify_file(source, &path, expected_sha256)?;
            return Ok(Download { sha256, path, file_name, is_substitute: false });
        }

        let temp_directory = self.cache.create_temp_directory()?;
        let temp_path = temp_directory.join(&file_name);
        let file_name = self.download_url(&url.parse()?, &temp_path)?.unwrap_or(file_name);
        let sha256 = verify_file(source, &temp_path, expected_sha256)?;
        let path = self.cache.insert_file(&temp_directory, &sha256)?;

        // The other URLs of the source were not verified, so they are not recorded.
        let locations = match source.origin {
            Origin::Pypi { .. } => list_locations(source),
            _ => Vec::from_iter(convert_to_location(url)),
        };
        let response = CachedResponse { sha256: sha256.clone(), file_name: file_name.clone() };
        for location in &locations {
            self.cache.write_response(source, location, &response)?;
        }
        self.cache.add_origins(&sha256, &locations, Provenance::Download)?;
        Ok(Download { sha256, path, file_name, is_substitute: false })
    }

    /// Writes the resource at `url` to `path`. Returns the file name in its `Content-Disposition` header.
    fn download_url(&self, url: &Url, path: &Path) -> Result<Option<String>> {
        debug!("downloading a source from `{}`", format_origin(url));
        let result = self.http_client.get(url, &HeaderMap::new(), async |response| {
            let header = response.headers().get(CONTENT_DISPOSITION).and_then(|value| value.to_str().ok());
            let file_name = header.and_then(parse_content_disposition);
            save_response(response, path).await?;
            Ok(file_name)
        });
        match result {
            Err(error) if is_missing(&error) => Err(create_hinted_error(format!("{error:#}"), URL_HINT)),
            result => result,
        }
    }
}

/// Compares the file at `path`, whose SHA-256 is `sha256`, with every digest of `source`.
pub fn check_digests(source: &Source, path: &Path, sha256: &str) -> Result<()> {
    for expected in source.digests.iter().filter(|expected| expected.hex != sha256) {
        let actual = digest::hash_file(path, expected.algorithm)?;
        if actual != expected.hex {
            let kind = expected.algorithm.name();
            let message = format!(
                "checksum mismatch for `{}`: expected {kind} {}, actual {actual}",
                source.format_label(),
                expected.hex
            );
            let hint = format!("if the file is correct, write `{kind}: {actual}`");
            return Err(expected.span.error(message).with_hint(hint).into());
        }
    }
    Ok(())
}

/// Compares the file at `path` with the digests of `source` and with `locked_sha256`, and returns its SHA-256.
fn verify_file(source: &Source, path: &Path, locked_sha256: Option<&str>) -> Result<String> {
    let sha256 = digest::compute_file_sha256(path)?;
    check_digests(source, path, &sha256)?;
    if let Some(locked_sha256) = locked_sha256
        && locked_sha256 != sha256
    {
        let message = format!(
            "`{}` has changed: its sha256 is {sha256}, and was locked as {locked_sha256}",
            source.format_label()
        );
        return Err(create_hinted_error(message, "`diecast lock --update` accepts the new file"));
    }
    Ok(sha256)
}

/// The last of `errors`, with the earlier ones as context, so that the message lists them in order.
fn combine_errors(mut errors: Vec<anyhow::Error>) -> anyhow::Error {
    let Some(mut combined) = errors.pop() else { return anyhow!("the source has no URL") };
    for earlier in errors.into_iter().rev() {
        combined = combined.context(format!("{earlier:#}; then"));
    }
    combined
}
