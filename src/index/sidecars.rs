//! The files that serve a package's attestations (CEP 50): `PACKAGE.sigs`, and a copy that is named by its digest.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rattler_conda_types::Subdir;
use serde_json::value::RawValue;

use super::file_names::is_package;
use super::repodata::Repodata;
use super::storage::DirectoryListing;
use super::{Index, IndexSummary};
use crate::diagnostic::normalize_text;
use crate::record::repodata_document::{ATTESTATIONS_SHA256, get_string};
use crate::{digest, parallel};

pub const SIDECAR_SUFFIX: &str = ".sigs";

/// The text of each bundle in `sidecar`, byte for byte.
pub fn split_sidecar(sidecar: &[u8]) -> Result<Vec<String>> {
    let text = str::from_utf8(sidecar)?.trim_start_matches('\u{feff}');
    let bundles: Vec<&RawValue> = serde_json::from_str(text).context("expected a JSON array of Sigstore bundles")?;
    ensure!(bundles.iter().all(|bundle| bundle.get().starts_with('{')), "expected an object for each Sigstore bundle");
    Ok(bundles.into_iter().map(|bundle| bundle.get().to_owned()).collect())
}

/// `sidecar` followed by those results of `create_bundles` that it lacks. That function receives its bundles.
pub fn extend_sidecar(
    sidecar: Option<&[u8]>,
    create_bundles: impl FnOnce(&[String]) -> Result<Vec<String>>,
) -> Result<Vec<u8>> {
    let mut bundles = sidecar.map(split_sidecar).transpose()?.unwrap_or_default();
    let old_count = bundles.len();
    for bundle in create_bundles(&bundles)? {
        if !bundles.iter().any(|other| normalize_text(other) == normalize_text(&bundle)) {
            bundles.push(bundle);
        }
    }
    Ok(match sidecar {
        Some(bytes) if bundles.len() == old_count => bytes.to_vec(),
        _ => format!("[{}]\n", bundles.join(",\n")).into_bytes(),
    })
}

impl Index {
    /// Appends to the sidecar of the package at `path`, as [`extend_sidecar`] does. The next update advertises it.
    pub fn add_attestations(
        &self,
        path: &str,
        create_bundles: impl Fn(&[String]) -> Result<Vec<String>>,
    ) -> Result<()> {
        let path = format!("{path}{SIDECAR_SUFFIX}");
        let result = self.rewrite_file(&path, |old_bytes| {
            let bytes = extend_sidecar(old_bytes, &create_bundles)?;
            self.write_immutable_sidecar(&path, &bytes)?;
            Ok(bytes)
        });
        result.with_context(|| format!("cannot add to `{path}`"))
    }

    /// Returns the digest of `bytes`, which are those of the sidecar at `path`.
    fn write_immutable_sidecar(&self, path: &str, bytes: &[u8]) -> Result<String> {
        let sha256 = digest::compute_sha256(bytes);
        self.rewrite_file(&format!("{path}.{sha256}"), |_| Ok(bytes.to_vec()))?;
        Ok(sha256)
    }

    /// The digest of each valid sidecar in `listing`, by the file name of its package.
    fn scan_sidecars(
        &self,
        subdir: Subdir,
        listing: &DirectoryListing,
        summary: &mut IndexSummary,
    ) -> Result<BTreeMap<String, String>> {
        let mut digests = BTreeMap::new();
        let mut unread = Vec::new();
        self.with_cache(subdir, |cache| {
            for (file_name, version_token) in &listing.version_tokens {
                let Some(package) = file_name.strip_suffix(SIDECAR_SUFFIX).filter(|name| is_package(name)) else {
                    continue;
                };
                match cache.find_sidecar_digest(package, version_token) {
                    Some(sha256) if listing.version_tokens.contains_key(&format!("{file_name}.{sha256}")) => {
                        digests.insert(package.to_owned(), sha256.to_owned());
                    }
                    _ => unread.push((package, version_token)),
                }
            }
            Ok(())
        })?;
        let results = parallel::try_map(self.storage.get_concurrency(), unread.clone(), |(package, _)| {
            let path = format!("{subdir}/{package}{SIDECAR_SUFFIX}");
            let Some(bytes) = self.storage.read(&path)? else { return Ok(Ok(None)) };
            Ok(match split_sidecar(&bytes) {
                Ok(bundles) if bundles.is_empty() => Ok(None),
                Ok(_) => Ok(Some(self.write_immutable_sidecar(&path, &bytes)?)),
                Err(error) => Err(error.context(format!("`{path}` is not valid"))),
            })
        })?;
        self.with_cache(subdir, |cache| {
            for ((package, version_token), result) in unread.into_iter().zip(results) {
                if let Some(sha256) = result.map_err(|error| summary.errors.push(error)).ok().flatten() {
                    cache.insert_sidecar_digest(package, version_token, &sha256);
                    digests.insert(package.to_owned(), sha256);
                }
            }
            Ok(digests)
        })
    }

    /// Makes each record of `repodata` whose file is in `listing` name its current sidecar, or none.
    pub(super) fn advertise_sidecars(
        &self,
        repodata: &mut Repodata,
        listing: &DirectoryListing,
        summary: &mut IndexSummary,
    ) -> Result<()> {
        let mut digests = self.scan_sidecars(repodata.subdir, listing, summary)?;
        let exists = |file_name: &str| listing.version_tokens.contains_key(file_name);
        for (file_name, listed) in repodata.packages.iter_mut().filter(|(file_name, _)| exists(file_name)) {
            let advertised = get_string(&listed.record, ATTESTATIONS_SHA256);
            if let Some(sha256) = digests.remove(file_name) {
                listed.record.insert(ATTESTATIONS_SHA256.to_owned(), sha256.into());
                listed.record.sort_keys();
            } else if !advertised.is_empty() && !exists(&format!("{file_name}{SIDECAR_SUFFIX}.{advertised}")) {
                listed.record.shift_remove(ATTESTATIONS_SHA256);
            }
        }
        Ok(())
    }
}
