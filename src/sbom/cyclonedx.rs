//! The parts of CycloneDX 1.6 that diecast writes. A document has no timestamp and no serial number.

use serde::Serialize;
use serde_json::{Value, json};

use crate::digest::DigestAlgorithm;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    #[serde(rename = "type")]
    component_type: &'static str,
    #[serde(rename = "bom-ref")]
    pub reference: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hashes: Vec<Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub purl: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    licenses: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    external_references: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    properties: Vec<Value>,
}

impl Component {
    pub fn new_library(reference: String, name: &str) -> Self {
        Self { component_type: "library", reference, name: name.to_owned(), ..Self::default() }
    }

    pub fn new_file(reference: String, name: &str) -> Self {
        Self { component_type: "file", ..Self::new_library(reference, name) }
    }

    /// `algorithm` is a key of a recipe. A digest that CycloneDX cannot express as a hash becomes a property.
    pub fn add_digest(&mut self, algorithm: &str, digest: &str) {
        let is_valid =
            DigestAlgorithm::ALL.iter().any(|(_, name, length)| *name == algorithm && *length == digest.len())
                && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_valid || algorithm == DigestAlgorithm::Sha224.name() {
            return self.add_property("digest", &format!("{algorithm}:{digest}"));
        }
        let hash = json!({ "alg": algorithm.to_uppercase().replace("SHA", "SHA-"), "content": digest.to_lowercase() });
        if !self.hashes.contains(&hash) {
            self.hashes.push(hash);
        }
    }

    /// A `license` that is no SPDX expression is kept as a name, and a blank one is ignored.
    pub fn set_license(&mut self, license: &str) {
        if spdx::Expression::parse(license).is_ok() {
            self.licenses = Some(json!([{ "expression": license }]));
        } else if !license.trim().is_empty() {
            self.licenses = Some(json!([{ "license": { "name": license } }]));
        }
    }

    pub fn add_property(&mut self, name: &str, value: &str) {
        self.properties.push(create_property(name, value));
    }

    pub fn add_url(&mut self, reference_type: &str, url: &url::Url) {
        // A URL can have these characters after its host, and an IRI cannot.
        let tail = regex::regex!(r"[\[\]|^`{}\\ ]|%(?:[^0-9A-Fa-f]|$)")
            .replace_all(&url[url::Position::BeforePath..], |found: &regex::Captures| {
                format!("%{:02X}{}", found[0].as_bytes()[0], &found[0][1..])
            });
        let url = format!("{}{tail}", &url[..url::Position::BeforePath]);
        self.external_references.push(json!({ "type": reference_type, "url": url }));
    }
}

/// A property in diecast's namespace.
pub fn create_property(name: &str, value: &str) -> Value {
    json!({ "name": format!("diecast:{name}"), "value": value })
}

/// A document about `subject`, which depends on each of `components`.
pub fn create_document(subject: &Component, components: &[Component]) -> Value {
    let references: Vec<&String> = components.iter().map(|component| &component.reference).collect();
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": subject,
            "tools": { "components": [{ "type": "application", "name": "diecast" }] },
        },
        "components": components,
        "dependencies": [{ "ref": subject.reference, "dependsOn": references }],
    })
}
