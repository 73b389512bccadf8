//! The dependencies that a recipe declares: match specs and symbolic pins.

use anyhow::{Result, anyhow};
use rattler_conda_types::{MatchSpec, ParseMatchSpecOptions, RepodataRevision};
use serde::{Serialize, Serializer};

use super::pin::Pin;
use crate::diagnostic::Span;

pub fn parse_spec(text: &str) -> Result<MatchSpec> {
    let options = ParseMatchSpecOptions::lenient().with_repodata_revision(RepodataRevision::V3);
    MatchSpec::from_str(text, options).map_err(|error| {
        // The parser quotes a fragment of `text`, in which a URL's password is no longer recognized.
        let cause = if text.contains('@') { String::new() } else { format!(": {error}") };
        anyhow!("`{text}` is not a valid requirement{cause}")
    })
}

/// Returns the lowercase package name in the match spec `spec`, without its channel.
pub fn parse_spec_name(spec: &str) -> String {
    let qualified_name = spec.trim_start().split([' ', '<', '>', '=', '!', '~', '[', '(']).next().unwrap_or_default();
    qualified_name.rsplit("::").next().unwrap_or(qualified_name).to_ascii_lowercase()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvironmentKind {
    Build,
    Host,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Dependency {
    /// Another output of the same recipe.
    #[serde(rename = "pin_subpackage")]
    Sibling(Pin),
    /// A package of the solved host or build environment.
    #[serde(rename = "pin_compatible")]
    Compatible(Pin),
    /// Like `Compatible` if the host environment has the package, and otherwise the fallback spec.
    AsBuilt {
        pin: Pin,
        #[serde(rename = "otherwise")]
        fallback_spec: String,
    },
    /// An exact pin on every package of a solved environment.
    AllOf(EnvironmentKind),
    #[serde(untagged)]
    Spec(String),
}

impl Dependency {
    /// Returns the package name, which is empty for a dependency on a whole environment.
    pub fn get_package_name(&self) -> String {
        match self {
            Dependency::Spec(spec) => parse_spec_name(spec),
            Dependency::Sibling(pin) | Dependency::Compatible(pin) | Dependency::AsBuilt { pin, .. } => {
                pin.name.clone()
            }
            Dependency::AllOf(_) => String::new(),
        }
    }
}

/// A dependency and its location in the recipe.
#[derive(Debug, Clone)]
pub struct Requirement {
    pub dependency: Dependency,
    pub span: Span,
}

impl Serialize for Requirement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.dependency.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_spec_excludes_its_channel_and_constraints() {
        for (spec, expected) in [
            ("zlib", "zlib"),
            ("  zlib 1.3.* h0_0", "zlib"),
            ("zlib>=1.2,<2", "zlib"),
            ("zlib<2", "zlib"),
            ("zlib==1.3", "zlib"),
            ("zlib!=1.3", "zlib"),
            ("zlib~=1.3", "zlib"),
            ("zlib[build=h0_0]", "zlib"),
            ("zlib(optional)", "zlib"),
            ("PyYAML", "pyyaml"),
            ("ruamel.yaml 0.18", "ruamel.yaml"),
            ("conda-forge::zlib", "zlib"),
            ("conda-forge/linux-64::zlib >=1", "zlib"),
            ("", ""),
        ] {
            assert_eq!(parse_spec_name(spec), expected, "{spec}");
        }
    }
}
