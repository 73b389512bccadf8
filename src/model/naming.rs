//! Build strings and the hashes in them, as conda-build and rattler-build compute them.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use rattler_conda_types::Subdir;
use serde::Serialize;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::Variant;

/// The placeholder for the seven digits of the hash in a build string.
pub const HASH_PLACEHOLDER: &str = "__DIECAST_HASH__";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PackageId {
    pub name: String,
    pub version: String,
    pub build: String,
    pub subdir: Subdir,
}

impl fmt::Display for PackageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.name, self.version, self.build)
    }
}

/// When a package's hash is known, and what it includes besides its variant keys.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HashRule {
    /// rattler-build: declared virtual packages and exactly pinned siblings. There is always a hash.
    Declared,
    /// conda-build: virtual packages, also those from run exports. The platform alone gives no hash.
    Solved,
}

/// A tag such as `py312` at the start of a build string.
#[derive(Debug, Clone, Serialize)]
pub struct BuildStringTag {
    pub text: String,
    /// The tag applies only if this package is in both the host environment and the run requirements.
    #[serde(rename = "needs")]
    pub required_package: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct BuildStringConfig {
    #[serde(rename = "number")]
    pub build_number: u64,
    /// The recipe's own build string, which may contain the hash placeholder.
    #[serde(rename = "custom")]
    pub custom_build_string: Option<String>,
    pub tags: Vec<BuildStringTag>,
    pub features: Vec<String>,
    /// The keys that are hashed before any solve.
    #[serde(rename = "hashed")]
    pub hashed_variant: Variant,
    #[serde(rename = "rule")]
    pub hash_rule: HashRule,
    /// Whether two different builds may get one name, in which case the first is kept.
    pub may_collide: bool,
}

impl BuildStringConfig {
    /// Creates a naming with build number 0 and no hashed keys.
    pub fn new(hash_rule: HashRule) -> Self {
        Self {
            build_number: 0,
            custom_build_string: None,
            tags: Vec::new(),
            features: Vec::new(),
            hashed_variant: Variant::new(),
            hash_rule,
            may_collide: false,
        }
    }

    /// Computes the hash of `variant`. Returns `None` if the build string gets no hash.
    pub fn compute_hash(&self, variant: &Variant) -> Option<String> {
        if self.hash_rule == HashRule::Solved && variant.keys().all(|key| key == "target_platform") {
            return None;
        }
        Some(self.compute_hash_digits(variant))
    }

    /// Computes the first seven hex digits of the SHA-1 digest of the hash input.
    fn compute_hash_digits(&self, variant: &Variant) -> String {
        hex::encode(Sha1::digest(self.format_hash_input(variant)))[..7].to_owned()
    }

    /// Formats `variant` as Python's `json.dumps(variant, sort_keys=True)` does. Only conda-build escapes non-ASCII.
    pub fn format_hash_input(&self, variant: &Variant) -> String {
        let json = format_python_json(&variant.clone().into_iter().collect());
        match self.hash_rule {
            HashRule::Declared => json,
            HashRule::Solved => escape_non_ascii(&json),
        }
    }

    /// Concatenates the tags that apply. `linked_packages` are in both the host environment and the run requirements.
    pub fn format_tags(&self, linked_packages: &BTreeSet<String>) -> String {
        let is_applicable =
            |tag: &&BuildStringTag| tag.required_package.as_ref().is_none_or(|name| linked_packages.contains(name));
        self.tags.iter().filter(is_applicable).map(|tag| tag.text.as_str()).unique().collect()
    }

    pub fn compute_build_string(&self, variant: &Variant, linked_packages: &BTreeSet<String>) -> String {
        if let Some(template) = &self.custom_build_string {
            return self.substitute_hash(template, variant);
        }
        let mut prefix = self.format_tags(linked_packages);
        if let Some(hash) = self.compute_hash(variant) {
            prefix.push('h');
            prefix.push_str(&hash);
        }
        let mut parts = vec![prefix];
        parts.extend(self.features.iter().cloned());
        parts.push(self.build_number.to_string());
        parts.retain(|part| !part.is_empty());
        parts.join("_")
    }

    /// Replaces the hash placeholder in the recipe's own build string `template`.
    fn substitute_hash(&self, template: &str, variant: &Variant) -> String {
        if let Some(hash) = self.compute_hash(variant) {
            return template.replace(HASH_PLACEHOLDER, &hash);
        }
        // With nothing to hash, conda-build removes `h{{ PKG_HASH }}`, including the `h`.
        let without_hash = template.replace(&["h", HASH_PLACEHOLDER].concat(), "");
        let template = if without_hash.is_empty() { template } else { &without_hash };
        template.replace(HASH_PLACEHOLDER, &self.compute_hash_digits(variant))
    }
}

/// Formats `value` with sorted keys and Python's default separators.
fn format_python_json(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(format_python_json).join(", ")),
        Value::Object(map) => {
            let format_entry = |(key, value): (&String, _)| format!("{}: {}", json!(key), format_python_json(value));
            format!("{{{}}}", map.iter().sorted_by_key(|(key, _)| *key).map(format_entry).join(", "))
        }
        scalar => scalar.to_string(),
    }
}

/// Replaces each non-ASCII character in `json` with the `\uXXXX` escapes of its UTF-16 code units.
fn escape_non_ascii(json: &str) -> String {
    let mut escaped = String::new();
    for code_unit in json.encode_utf16() {
        match u8::try_from(code_unit) {
            Ok(byte) if byte.is_ascii() => escaped.push(char::from(byte)),
            _ => escaped.push_str(&format!("\\u{code_unit:04x}")),
        }
    }
    escaped
}

/// Concatenates the first `component_count` components of `version`: `3.12.* *_cpython` and 2 give `312`.
pub fn join_version_components(version: &str, component_count: usize) -> String {
    let version = version.split_whitespace().next().unwrap_or_default();
    version.split('.').take(component_count).flat_map(str::chars).filter(char::is_ascii_alphanumeric).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_equal_the_published_ones() {
        for (platform, expected) in
            [("linux-64", "hb0f4dca_0"), ("linux-aarch64", "he8cfe8b_0"), ("noarch", "h4616a5c_0")]
        {
            let keys = Variant::from([("target_platform".to_owned(), platform.into())]);
            assert_eq!(
                BuildStringConfig::new(HashRule::Declared).compute_build_string(&keys, &BTreeSet::new()),
                expected
            );
            assert_eq!(BuildStringConfig::new(HashRule::Solved).compute_build_string(&keys, &BTreeSet::new()), "0");
        }
    }
}
