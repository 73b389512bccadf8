//! Takes a source and its SHA-256; fails unless each publisher that the recipe names has signed that digest.
//!
//! Only the documents are cached, never a result, so every run verifies against the recipe's present publishers. Where
//! a document comes from does not matter, since it is verified against the embedded trusted roots.

mod bundles;
mod verification;

use anyhow::{Context, Result};
use reqwest::header::HeaderMap;
use url::Url;

use self::verification::{TrustDomain, verify_document};
use super::pypi::{IndexFile, PypiClient};
use crate::cache::{Cache, CacheBucket};
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::http::{HttpClient, format_url, get_status, is_missing};
use crate::model::{AttestationPolicy, Source};
use crate::redact::redact_source_url;

const MISSING_HINT: &str = "`bundle_url` names the attestation. Without it, the source must be a file of a Python \
    package index that has its provenance, or an uploaded asset of an immutable GitHub release";

pub struct AttestationVerifier<'a> {
    pub cache: &'a Cache,
    pub http_client: &'a HttpClient,
    pub pypi_client: PypiClient<'a>,
}

impl AttestationVerifier<'_> {
    /// `sha256` is that of the file of `source`.
    pub fn verify_source(&self, source: &Source, sha256: &str) -> Result<()> {
        for policy in &source.attestations {
            self.verify_policy(source, policy, sha256)
                .with_context(|| format!("cannot verify the attestation of `{}`", source.format_label()))?;
        }
        Ok(())
    }

    fn verify_policy(&self, source: &Source, policy: &AttestationPolicy, sha256: &str) -> Result<()> {
        let source_urls: Vec<Url> = source.urls().iter().filter_map(|url| url.parse().ok()).collect();
        let document_url = match &policy.bundle_url {
            Some(url) => Some(url.parse()?),
            None => source_urls.iter().find_map(|url| derive_release_url(url, sha256)),
        };
        let domain = document_url.as_ref().map_or(TrustDomain::PublicGood, TrustDomain::from_url);
        let verify = |document: &str| verify_document(document, domain, sha256, &policy.publishers);
        // A stored recipe has no credentials, and its rebuild must find the same entry.
        let location = policy.bundle_url.as_deref().map(redact_source_url);
        let key = format!("attestation-{}", digest::compute_key(&(location, source.format_label(), sha256)));
        if let Some(document) = self.cache.read_json::<String>(CacheBucket::Downloads, &key) {
            let result = verify(&document);
            // The cached document can be damaged, or predate the signature of a publisher.
            if result.is_ok() || self.http_client.is_offline() {
                return result;
            }
        }
        let document = match &document_url {
            Some(url) => self.download_document(url),
            None => self.download_provenance(&source_urls),
        };
        let document = document.map_err(|error| {
            if is_missing(&error) { create_hinted_error(format!("{error:#}"), MISSING_HINT) } else { error }
        })?;
        verify(&document)?;
        self.cache.write_json(CacheBucket::Downloads, &key, &document)
    }

    fn download_document(&self, url: &Url) -> Result<String> {
        let bytes = self.http_client.get(url, &HeaderMap::new(), async |response| Ok(response.bytes().await?))?;
        String::from_utf8(bytes.into()).with_context(|| format!("`{}` is not UTF-8 text", format_url(url)))
    }

    /// Downloads the PEP 740 provenance from the server of the source, or else from pip's package index.
    fn download_provenance(&self, source_urls: &[Url]) -> Result<String> {
        let Some(file) = source_urls.iter().find_map(IndexFile::from_url) else {
            return Err(create_hinted_error("its location cannot be derived from the source's URL", MISSING_HINT));
        };
        match self.download_document(&file.format_provenance_url(&file.server_url)?) {
            Err(error) if get_status(&error).is_some() => {
                self.download_document(&self.pypi_client.find_provenance_url(&file)?)
            }
            result => result,
        }
    }
}

/// If `url` is an asset of a GitHub release, the query for the release attestations of the file with `sha256`.
fn derive_release_url(url: &Url, sha256: &str) -> Option<Url> {
    let segments: Vec<&str> = url.path_segments()?.collect();
    let [owner, repository, "releases", "download", _, _, ..] = segments[..] else { return None };
    let host = url.host_str().filter(|host| *host == "github.com")?;
    let repository = repository.trim_end_matches(".git");
    format!("https://api.{host}/repos/{owner}/{repository}/attestations/sha256:{sha256}?predicate_type=release")
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_asset_has_a_release_attestation() {
        let derive = |url: &str| derive_release_url(&url.parse().unwrap(), "ab");
        let actual = derive("https://github.com/a/b/releases/download/v1/b.tar.gz").unwrap();
        assert_eq!(actual.as_str(), "https://api.github.com/repos/a/b/attestations/sha256:ab?predicate_type=release");
        assert!(TrustDomain::from_url(&actual) == TrustDomain::GitHubRelease);
        assert_eq!(derive("https://github.com/a/b/archive/refs/tags/v1.tar.gz"), None);
        assert_eq!(derive("https://example.org/a/b/releases/download/v1/b.tar.gz"), None);
    }
}
