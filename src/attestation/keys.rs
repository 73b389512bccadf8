//! Reads ECDSA P-256 keys from PEM files, and signs and verifies Sigstore bundles with them.

use std::path::Path;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use regex::regex;
use serde_json::Value;
use sigstore_crypto::{KeyAlgorithm, KeyPair, VerificationKey};
use sigstore_types::bundle::VerificationMaterialContent;
use sigstore_types::{
    Bundle, DerPublicKey, DsseEnvelope, DsseSignature, KeyId, MediaType, PayloadBytes, PublicKeyIdentifier,
    SignatureContent, VerificationMaterial, pae,
};

use crate::diagnostic::create_hinted_error;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const PRIVATE_KEY_HINT: &str =
    "`openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out KEY.pem` makes one";
const PUBLIC_KEY_HINT: &str = "`openssl pkey -in KEY.pem -pubout -out KEY.pub` makes one";
/// The DER of PKCS #8's version and of the algorithm identifier of a P-256 key.
const PKCS8_HEADER: &[u8] =
    b"\x02\x01\x00\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";

/// The label and the contents of the first key in the PEM file at `path`. No error contains a part of the file.
fn read_pem_key(path: &Path) -> Result<(String, Vec<u8>)> {
    let bytes = fs_err::read(path)?;
    let text = String::from_utf8_lossy(&bytes);
    let captures = regex!(r"-----BEGIN ([A-Z ]*KEY)-----([\w+/=\s]*)-----END").captures(&text);
    let captures = captures.context("it has no unencrypted PEM block of a key")?;
    let der = BASE64_STANDARD.decode(captures[2].split_whitespace().collect::<String>());
    Ok((captures[1].to_owned(), der.ok().context("its PEM block is not valid base64")?))
}

/// Wraps a SEC 1 key, as `openssl ecparam` writes it. `None` if it is too long for P-256.
fn convert_to_pkcs8(sec1: &[u8]) -> Option<Vec<u8>> {
    let content =
        [PKCS8_HEADER, &[0x04, u8::try_from(sec1.len()).ok().filter(|length| *length < 0x80)?], sec1].concat();
    let length = u8::try_from(content.len()).ok()?;
    let header: &[u8] = if length < 0x80 { &[0x30, length] } else { &[0x30, 0x81, length] };
    Some([header, &content].concat())
}

pub struct PublicKey {
    key: VerificationKey,
    /// The SHA-256 of its DER in base64, by which a bundle names it.
    hint: String,
}

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || match read_pem_key(path)? {
            (label, der) if label == "PUBLIC KEY" => Self::from_der(&DerPublicKey::new(der)),
            (label, _) => bail!("its PEM block is `{label}`, expected `PUBLIC KEY`"),
        };
        read().map_err(|error| {
            create_hinted_error(format!("cannot use the public key `{}`: {error:#}", path.display()), PUBLIC_KEY_HINT)
        })
    }

    fn from_der(der: &DerPublicKey) -> Result<Self> {
        let hint = BASE64_STANDARD.encode(sigstore_crypto::sha256(der.as_bytes()).as_bytes());
        Ok(Self { key: VerificationKey::from_spki(der)?, hint })
    }

    /// The statement in the JSON text `bundle`, if this key has signed it.
    pub(super) fn verify_bundle(&self, bundle: &str) -> Option<Value> {
        let envelope = parse_envelope(bundle)?;
        self.key.verify(envelope.pae(), &envelope.signature.sig).ok()?;
        parse_statement(&envelope)
    }

    /// Whether `bundle` claims that this key has signed it.
    pub(super) fn is_named_by(&self, bundle: &str) -> bool {
        serde_json::from_str::<Value>(bundle).unwrap_or_default()["verificationMaterial"]["publicKey"]["hint"]
            == *self.hint
    }
}

fn parse_envelope(bundle: &str) -> Option<DsseEnvelope> {
    serde_json::from_value(serde_json::from_str::<Value>(bundle).ok()?.get_mut("dsseEnvelope")?.take()).ok()
}

fn parse_statement(envelope: &DsseEnvelope) -> Option<Value> {
    serde_json::from_slice(envelope.payload.as_bytes()).ok().filter(|_| envelope.payload_type == PAYLOAD_TYPE)
}

/// The statement in the JSON text `bundle`, whoever has signed it.
pub(super) fn read_unverified_statement(bundle: &str) -> Option<Value> {
    parse_statement(&parse_envelope(bundle)?)
}

pub struct SigningKey {
    pair: KeyPair,
    pub(super) public_key: PublicKey,
}

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let der = match read_pem_key(path)? {
                (label, der) if label == "PRIVATE KEY" => Some(der),
                (label, der) if label == "EC PRIVATE KEY" => convert_to_pkcs8(&der),
                (label, _) => bail!("its PEM block is `{label}`, expected `PRIVATE KEY`"),
            };
            let pair = der.and_then(|der| KeyPair::from_pkcs8_der(&der).ok());
            let pair = pair.filter(|pair| pair.algorithm() == KeyAlgorithm::EcdsaP256);
            let pair = pair.context("it is not an ECDSA P-256 key")?;
            Ok(Self { public_key: PublicKey::from_der(&pair.public_key_der()?)?, pair })
        };
        read().map_err(|error: anyhow::Error| {
            create_hinted_error(format!("cannot use the private key `{}`: {error:#}", path.display()), PRIVATE_KEY_HINT)
        })
    }

    /// Returns the JSON text of a bundle.
    pub(super) fn sign_statement(&self, statement: &Value) -> Result<String> {
        let payload = serde_json::to_vec(statement)?;
        let signature = DsseSignature::new(self.pair.sign(&pae(PAYLOAD_TYPE, &payload))?, KeyId::default());
        let envelope = DsseEnvelope::new(PAYLOAD_TYPE, PayloadBytes::new(payload), signature);
        let signer = VerificationMaterialContent::PublicKey(PublicKeyIdentifier::new(&self.public_key.hint));
        let content = SignatureContent::DsseEnvelope(envelope);
        Ok(serde_json::to_string(&Bundle::new(MediaType::Bundle0_3, VerificationMaterial::new(signer), content))?)
    }
}
