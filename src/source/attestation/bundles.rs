//! Extracts the Sigstore bundles from a document: one bundle, a PEP 740 provenance object, or a response of GitHub's
//! attestations API. Nothing that it returns is verified.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sigstore_types::{Bundle, SignatureContent};

const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

pub fn parse_bundles(document: &str) -> Result<Vec<Bundle>> {
    let document: Value = serde_json::from_str(document).context("the attestation is not JSON")?;
    let bundles: Vec<Value> = if document.get("mediaType").is_some() {
        vec![document]
    } else if let Some(attestations) = document["attestations"].as_array() {
        attestations.iter().map(|item| item["bundle"].clone()).filter(|bundle| !bundle.is_null()).collect()
    } else if let Some(groups) = document["attestation_bundles"].as_array() {
        groups.iter().filter_map(|group| group["attestations"].as_array()).flatten().map(convert_pep740).collect()
    } else {
        bail!("expected a Sigstore bundle, a PEP 740 provenance object or a response of GitHub's attestations API");
    };
    ensure!(!bundles.is_empty(), "the attestation contains no bundle");
    bundles.iter().map(|bundle| Bundle::from_json(&bundle.to_string()).context("a bundle is not valid")).collect()
}

/// The bundle that is equivalent to a PEP 740 `attestation`.
fn convert_pep740(attestation: &Value) -> Value {
    let material = &attestation["verification_material"];
    let envelope = &attestation["envelope"];
    json!({
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "dsseEnvelope": {
            "payloadType": STATEMENT_TYPE,
            "payload": envelope["statement"],
            "signatures": [{ "sig": envelope["signature"] }],
        },
        "verificationMaterial": {
            "certificate": { "rawBytes": material["certificate"] },
            "tlogEntries": material["transparency_entries"],
        },
    })
}

/// The in-toto statement of `bundle`. Null if it has none, as for a plain signature.
pub fn read_statement(bundle: &Bundle) -> Value {
    match &bundle.content {
        SignatureContent::DsseEnvelope(envelope) if envelope.payload_type == STATEMENT_TYPE => {
            serde_json::from_slice(envelope.payload.as_bytes()).unwrap_or_default()
        }
        _ => Value::Null,
    }
}
