//! Verifies the bundles of an attestation against an embedded trusted root, and matches their signers with publishers.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use regex::regex;
use serde_json::Value;
use sigstore_trust_root::{SigstoreInstance, TrustedRoot};
use sigstore_types::{Bundle, Sha256Hash};
use sigstore_verify::{VerificationPolicy, VerificationResult, Verifier};
use url::Url;

use super::bundles::{parse_bundles, read_statement};
use crate::model::{Forge, Publisher};

const RELEASE_SIGNER: &str = "https://dotcom.releases.github.com";
const RELEASE_PREDICATE_PREFIX: &str = "https://in-toto.io/attestation/release/";

/// The Sigstore instance that must have issued a bundle.
#[derive(Clone, Copy, PartialEq)]
pub enum TrustDomain {
    /// A CI workflow signs, and its certificate names the repository.
    PublicGood,
    /// GitHub signs an immutable release, and the statement names the repository.
    GitHubRelease,
}

impl TrustDomain {
    /// The request decides, so that a response cannot select the rules that it is verified by.
    pub fn from_url(url: &Url) -> Self {
        let is_api_path = regex!("^/repos/[^/]+/[^/]+/attestations/[^/]+$").is_match(url.path());
        let is_release = url.query_pairs().any(|(key, value)| key == "predicate_type" && value == "release");
        if is_api_path && is_release { Self::GitHubRelease } else { Self::PublicGood }
    }
}

/// Fails unless, for each of `publishers`, one bundle of `document` is a valid signature of `sha256` by it.
pub fn verify_document(document: &str, domain: TrustDomain, sha256: &str, publishers: &[Publisher]) -> Result<()> {
    let instance = match domain {
        TrustDomain::PublicGood => SigstoreInstance::PublicGood,
        TrustDomain::GitHubRelease => SigstoreInstance::GitHub,
    };
    let verifier = Verifier::new(&TrustedRoot::from_embedded(instance)?)?;
    let bundles = parse_bundles(document)?;
    let (signers, errors): (Vec<Publisher>, Vec<String>) = bundles
        .iter()
        .map(|bundle| verify_bundle(&verifier, bundle, domain, sha256).map_err(|error| format!("{error:#}")))
        .partition_result();
    for publisher in publishers {
        if signers.iter().any(|signer| matches_publisher(signer, publisher)) {
            continue;
        }
        let signer_list = signers.iter().map(|signer| format!("it is signed by {signer}"));
        bail!("expected a signature by {publisher}, but {}", signer_list.chain(errors).unique().join("; "));
    }
    Ok(())
}

/// Returns the signer, with every property that `bundle` proves.
fn verify_bundle(verifier: &Verifier, bundle: &Bundle, domain: TrustDomain, sha256: &str) -> Result<Publisher> {
    let statement = read_statement(bundle);
    if let Some(subjects) = statement["subject"].as_array() {
        let digests = subjects.iter().filter_map(|subject| subject["digest"]["sha256"].as_str()).collect_vec();
        ensure!(
            digests.iter().any(|digest| digest.eq_ignore_ascii_case(sha256)),
            "a bundle is for another file: the source has the sha256 {sha256}, and its subjects have [{}]",
            digests.join(", ")
        );
    }
    let policy = match domain {
        TrustDomain::PublicGood => VerificationPolicy::any_identity(),
        // This instance has neither a transparency log nor SCTs. An RFC 3161 timestamp proves the time of signing.
        TrustDomain::GitHubRelease => {
            VerificationPolicy::any_identity().require_identity(RELEASE_SIGNER).skip_tlog_unsafe().skip_sct()
        }
    };
    let result = verifier.verify(Sha256Hash::from_hex(sha256)?, bundle, &policy).context("a signature is not valid")?;
    match domain {
        TrustDomain::PublicGood => read_workflow_signer(&result),
        TrustDomain::GitHubRelease => read_release_signer(&statement).context("a bundle is no release attestation"),
    }
}

fn read_workflow_signer(result: &VerificationResult) -> Result<Publisher> {
    let identity = result.identity().map_or("", |identity| identity.as_str());
    let issuer = result.issuer().unwrap_or_default();
    let mut signer = parse_workflow_identity(issuer, identity).with_context(|| {
        format!("it is signed by `{identity}` of `{issuer}`, which is no GitHub or GitLab workflow")
    })?;
    let claims = &result.certificate().context("a bundle has no certificate")?.ci_claims;
    signer.repository_id.clone_from(&claims.source_repository_identifier);
    signer.owner_id.clone_from(&claims.source_repository_owner_identifier);
    signer.environment.clone_from(&claims.deployment_environment);
    Ok(signer)
}

/// `identity` is the URL of a workflow file, `@` and a ref, which can contain `@` itself.
fn parse_workflow_identity(issuer: &str, identity: &str) -> Option<Publisher> {
    let (forge, pattern) = match issuer {
        "https://token.actions.githubusercontent.com" => {
            (Forge::GitHub, regex!(r"^https://github\.com/([^/@]+/[^/@]+)(?:/[^@]*)?(?:@(.+))?$"))
        }
        "https://gitlab.com" => (Forge::GitLab, regex!(r"^https://gitlab\.com/([^@]+?)(?://[^@]*)?(?:@(.+))?$")),
        _ => return None,
    };
    let captures = pattern.captures(identity)?;
    Some(Publisher {
        forge,
        repository: captures[1].to_owned(),
        git_ref: captures.get(2).map(|git_ref| git_ref.as_str().to_owned()),
        repository_id: None,
        owner_id: None,
        environment: None,
    })
}

fn read_release_signer(statement: &Value) -> Option<Publisher> {
    statement["predicateType"].as_str()?.strip_prefix(RELEASE_PREDICATE_PREFIX)?;
    let mut subjects = statement["subject"].as_array()?.iter();
    let release = subjects.find_map(|subject| subject["uri"].as_str()?.strip_prefix("pkg:github/"))?;
    let (repository, tag) = release.split_once('@')?;
    let read_id = |key: &str| match &statement["predicate"][key] {
        Value::Number(id) => Some(id.to_string()),
        id => id.as_str().map(str::to_owned),
    };
    Some(Publisher {
        forge: Forge::GitHub,
        repository: repository.to_owned(),
        git_ref: Some(format!("refs/tags/{}", percent_decode_str(tag).decode_utf8().ok()?)),
        repository_id: read_id("repositoryId"),
        owner_id: read_id("ownerId"),
        environment: None,
    })
}

fn matches_publisher(signer: &Publisher, expected: &Publisher) -> bool {
    let constraints = [
        (&expected.git_ref, &signer.git_ref),
        (&expected.repository_id, &signer.repository_id),
        (&expected.owner_id, &signer.owner_id),
        (&expected.environment, &signer.environment),
    ];
    signer.forge == expected.forge
        && signer.repository.eq_ignore_ascii_case(&expected.repository)
        && constraints.iter().all(|(expected, actual)| expected.is_none() || expected == actual)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_identity_gives_its_whole_repository_and_ref() {
        let github = "https://token.actions.githubusercontent.com";
        let gitlab = "https://gitlab.com";
        for (issuer, identity, expected) in [
            (github, "https://github.com/a/b-c/.github/workflows/d.yml@main", Some("`github:a/b-c@main`")),
            (github, "https://github.com/a/b/d.yml@heads/x@tags/1", Some("`github:a/b@heads/x@tags/1`")),
            (gitlab, "https://gitlab.com/a/b/c//.gitlab-ci.yml@tags/1", Some("`gitlab:a/b/c@tags/1`")),
            (gitlab, "https://github.com/a/b/d.yml@main", None),
            ("https://example.org", "https://github.com/a/b/d.yml@main", None),
        ] {
            let actual = parse_workflow_identity(issuer, identity).map(|signer| signer.to_string());
            assert_eq!(actual.as_deref(), expected, "{identity}");
        }
    }
}
