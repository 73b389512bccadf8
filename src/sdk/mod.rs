//! Describes SDKs and compilers to build systems: as environment variables, a header, a pkg-config file and a Bazel
//! repository. This module runs no process. Unless stated otherwise, its paths are paths inside the sandbox.

pub mod bazel;
mod bazel_version;
mod definitions;
mod offline;
mod probe;
mod quoting;
mod repository;
mod tensorflow;

use anyhow::Result;
use rattler_conda_types::{ParseStrictness, VersionSpec};
use serde::{Deserialize, Serialize};

pub use bazel_version::BazelVersion;
pub use offline::write_offline_repositories;
pub use probe::probe_sdk;
pub use repository::write_repository;
pub use tensorflow::{TENSORFLOW_FLAGS_SCRIPT, parse_tensorflow_flags};

/// An installed SDK.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InstalledSdk {
    pub version: String,
    pub include_directory: String,
    /// Globs for the headers, relative to `include_directory`.
    pub headers: Vec<String>,
    pub library_directory: String,
    /// File names in `library_directory`.
    pub libraries: Vec<String>,
    pub c_options: Vec<String>,
    /// The options for C++ in addition to `c_options`.
    pub cxx_options: Vec<String>,
    pub link_options: Vec<String>,
}

/// Parses the `version` of an SDK in a recipe. A bare version matches all versions that start with it.
pub fn parse_version_range(text: &str) -> Result<VersionSpec> {
    let is_bare_version = text.chars().all(|character| character.is_ascii_digit() || character == '.');
    let wildcard = if is_bare_version { ".*" } else { "" };
    Ok(VersionSpec::from_str(&format!("{text}{wildcard}"), ParseStrictness::Lenient)?)
}

/// Whether `version` is in `requested_range`. Without a range, every version matches.
fn matches_version(version: &str, requested_range: Option<&str>) -> Result<bool> {
    let Some(requested_range) = requested_range else { return Ok(true) };
    let range = parse_version_range(requested_range)?;
    Ok(version.parse().is_ok_and(|version| range.matches(&version)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_version_matches_as_a_prefix() {
        for (version, range, expected) in [
            ("12.4", Some("12"), true),
            ("12.4", Some("1"), false),
            ("12.4", Some(">=11,<12"), false),
            ("12.4", None, true),
        ] {
            assert_eq!(matches_version(version, range).unwrap(), expected, "{version} in {range:?}");
        }
    }
}
