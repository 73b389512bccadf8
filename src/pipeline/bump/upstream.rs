//! Asks the origin of a source for its newest version, and for the checksums of a new one.

use anyhow::{Context, Result};
use rattler_conda_types::Version;
use regex::regex;

use crate::cache::Cache;
use crate::diagnostic::create_hinted_error;
use crate::digest::{self, DigestAlgorithm};
use crate::model::{Digest, GitRef, Origin, PathFilter, Source};
use crate::source::Sources;

/// The name of the Python package that `source` is a file of.
fn find_pypi_name(source: &Source) -> Option<&str> {
    if let Origin::Pypi { name, .. } = &source.origin {
        return Some(name);
    }
    let pattern = regex!(r"/packages/(?:source|py[\w.]+)/\w/([\w.-]+)/");
    source.urls().iter().find_map(|url| Some(pattern.captures(url)?.get(1)?.as_str()))
}

/// The final releases at the origin of `source`, or `None` if it cannot list them. A tag counts if it differs from the
/// source's only in `current_version`.
fn list_versions(sources: &Sources, source: &Source, current_version: &str) -> Result<Option<Vec<String>>> {
    if let Some(name) = find_pypi_name(source) {
        return sources.list_pypi_versions(name).map(Some);
    }
    let Origin::Git { reference: GitRef::Tag(tag) | GitRef::Rev(tag), .. } = &source.origin else { return Ok(None) };
    let Some((prefix, suffix)) = tag.trim_start_matches("refs/tags/").rsplit_once(current_version) else {
        return Ok(None);
    };
    let tags = sources.list_git_tags(source)?;
    let versions = tags.iter().filter_map(|tag| tag.strip_prefix(prefix)?.strip_suffix(suffix));
    Ok(Some(versions.filter(|version| regex!(r"^\d+(\.\d+)*$").is_match(version)).map(str::to_owned).collect()))
}

/// The newest version at the origin of `source`, or `current_version` if none is newer.
pub fn find_newest_version(sources: &Sources, source: Option<&Source>, current_version: &str) -> Result<String> {
    let versions = source.map(|source| list_versions(sources, source, current_version)).transpose()?;
    let Some(versions) = versions.flatten() else {
        let message =
            format!("cannot look up the newest version: no source is on PyPI or at a git tag of {current_version}");
        return Err(create_hinted_error(message, "pass the version: `diecast bump VERSION`"));
    };
    // The last of equal versions wins, so `1.0.0` does not replace `1.0`.
    let newest = versions.iter().map(String::as_str).chain([current_version]);
    Ok(newest.max_by_key(|version| version.parse::<Version>().ok()).unwrap_or(current_version).to_owned())
}

/// The digests and the expected commit that the recipe declares for `source`.
pub fn list_checksums(source: &Source) -> Vec<String> {
    match &source.origin {
        Origin::Git { expected_commit, .. } => Vec::from_iter(expected_commit.clone()),
        _ => source.digests.iter().map(|digest| digest.hex.clone()).collect(),
    }
}

/// Fetches `source`, whose checksums are those of another version. Returns its SHA-256 or commit, and the correct value
/// for each of [`list_checksums`].
pub fn fetch_checksums(cache: &Cache, sources: &Sources, source: &Source) -> Result<(String, Vec<String>)> {
    const FILE_NAME: &str = "source";
    let mut unverified = Source {
        digests: Vec::new(),
        content_digests: Vec::new(),
        file_name: Some(FILE_NAME.to_owned()),
        unpack: false,
        filter: PathFilter::default(),
        patches: Vec::new(),
        target_directory: None,
        ..source.clone()
    };
    match &mut unverified.origin {
        Origin::Git { expected_commit, .. } => {
            let is_declared = expected_commit.take().is_some();
            let commit = sources.resolve_source(&unverified, None)?.pin.clone();
            return Ok((commit.clone(), Vec::from_iter(is_declared.then_some(commit))));
        }
        Origin::Pypi { name, version } => {
            let old_sha256 = source.sha256().context("a `pypi` source has no `sha256`")?;
            let hex = sources.find_pypi_counterpart(name, version, old_sha256)?;
            unverified.digests.push(Digest { algorithm: DigestAlgorithm::Sha256, hex, span: source.span.clone() });
        }
        Origin::Url { .. } | Origin::Path { .. } => {}
    }
    let resolved = sources.resolve_source(&unverified, None)?;
    let directory = cache.create_temp_directory()?;
    sources.stage_sources(std::slice::from_ref(&resolved), &directory)?;
    let checksums = source.digests.iter().map(|digest| digest::hash_file(&directory.join(FILE_NAME), digest.algorithm));
    Ok((resolved.pin.clone(), checksums.collect::<Result<_>>()?))
}
