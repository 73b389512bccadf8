//! One exact package, as lock files and build records name it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use rattler_conda_types::Subdir;
use serde::{Deserialize, Serialize};

use super::purl::format_conda_purl;

/// The channel name that is recorded for any channel in a local directory.
pub const LOCAL_CHANNEL: &str = "local";
/// The channel name that is recorded for the outputs of the recipe that is being built.
pub const SIBLING_CHANNEL: &str = "self";

/// Serialized as `channel/subdir/file sha256`. A sibling has no digest before it is built.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LockedPackage {
    pub file_name: String,
    pub subdir: Subdir,
    pub channel: String,
    pub sha256: Option<String>,
}

impl LockedPackage {
    pub fn stem(&self) -> &str {
        self.file_name.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }

    /// Returns a field of `name-version-build`. The name may contain hyphens, so the index counts from the end.
    fn get_stem_field(&self, index_from_end: usize) -> &str {
        self.stem().rsplitn(3, '-').nth(index_from_end).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.get_stem_field(2)
    }

    pub fn version(&self) -> &str {
        self.get_stem_field(1)
    }

    pub fn build(&self) -> &str {
        self.get_stem_field(0)
    }

    /// The name or URL of its channel, unless that is local or the recipe itself.
    pub fn get_public_channel(&self) -> Option<&str> {
        Some(self.channel.as_str()).filter(|channel| ![LOCAL_CHANNEL, SIBLING_CHANNEL].contains(channel))
    }

    /// Its package URL, as in CEP 49.
    pub fn format_purl(&self) -> String {
        format_conda_purl(self.get_public_channel(), self.name(), self.version(), self.build(), self.subdir.as_str())
    }

    pub fn is_sibling(&self) -> bool {
        self.sha256.is_none()
    }
}

impl fmt::Display for LockedPackage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.channel, self.subdir, self.file_name)?;
        if let Some(sha256) = &self.sha256 {
            write!(f, " {sha256}")?;
        }
        Ok(())
    }
}

impl FromStr for LockedPackage {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let fields = split_fields(text).filter(Fields::is_valid);
        let fields = fields.with_context(|| format!("`{text}` is not of the form `channel/subdir/file sha256`"))?;
        Ok(Self {
            file_name: fields.file_name.to_owned(),
            subdir: fields.subdir.parse()?,
            channel: fields.channel.to_owned(),
            sha256: fields.sha256.map(str::to_owned),
        })
    }
}

/// The unvalidated fields of `channel/subdir/file sha256`.
struct Fields<'a> {
    channel: &'a str,
    subdir: &'a str,
    file_name: &'a str,
    sha256: Option<&'a str>,
}

impl Fields<'_> {
    fn is_valid(&self) -> bool {
        let is_subdir =
            !self.subdir.is_empty() && self.subdir.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let has_valid_digest = match self.sha256 {
            Some(sha256) => sha256.len() == 64 && sha256.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')),
            None => self.channel == SIBLING_CHANNEL,
        };
        !self.channel.is_empty() && is_subdir && is_package_file_name(self.file_name) && has_valid_digest
    }
}

fn split_fields(text: &str) -> Option<Fields<'_>> {
    let (location, sha256) = match text.split_once(' ') {
        Some((location, sha256)) => (location, Some(sha256)),
        None => (text, None),
    };
    let (directory, file_name) = location.rsplit_once('/')?;
    let (channel, subdir) = directory.rsplit_once('/')?;
    Some(Fields { channel, subdir, file_name, sha256 })
}

/// Whether two hyphens divide `file_name` into three non-empty parts, which may contain further hyphens.
fn is_package_file_name(file_name: &str) -> bool {
    let [_, interior @ .., _] = file_name.as_bytes() else { return false };
    let first_hyphen = interior.iter().position(|byte| *byte == b'-');
    let last_hyphen = interior.iter().rposition(|byte| *byte == b'-');
    first_hyphen.zip(last_hyphen).is_some_and(|(first, last)| last - first >= 2)
}

impl TryFrom<String> for LockedPackage {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<LockedPackage> for String {
    fn from(package: LockedPackage) -> Self {
        package.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex::regex;

    use super::*;

    const SHA256: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    #[test]
    fn valid_entries_are_split_and_round_trip() {
        for (text, expected) in [
            (format!("local/linux-64/zlib-1.3-h0_0.conda {SHA256}"), ["local", "linux-64", "zlib", "1.3", "h0_0"]),
            (
                format!("https://example.org/a/b/noarch/my-tool-2-0.tar.bz2 {SHA256}"),
                ["https://example.org/a/b", "noarch", "my-tool", "2", "0"],
            ),
            ("self/noarch/a-1-0.conda".to_owned(), ["self", "noarch", "a", "1", "0"]),
        ] {
            let package: LockedPackage = text.parse().unwrap();
            let actual =
                [&package.channel, package.subdir.as_str(), package.name(), package.version(), package.build()];
            assert_eq!(actual, expected);
            assert_eq!(package.to_string(), text);
        }
    }

    #[test]
    fn malformed_entries_are_rejected() {
        for text in [
            String::new(),
            "local/noarch/a-1-0.conda".to_owned(),
            "self/noarch/a-1-0.conda ".to_owned(),
            "self/noarch/a-1-0.conda abc".to_owned(),
            format!("local/noarch/a-1-0.conda  {SHA256}"),
            format!("local/noarch/a-1-0.conda {}", SHA256.to_uppercase()),
            format!("noarch/a-1-0.conda {SHA256}"),
            format!("/noarch/a-1-0.conda {SHA256}"),
            format!("local//a-1-0.conda {SHA256}"),
            format!("local/NoArch/a-1-0.conda {SHA256}"),
            format!("local/noarch/a-1.conda {SHA256}"),
            format!("local/noarch/a--0.conda {SHA256}"),
            format!("local/noarch/-1-0.conda {SHA256}"),
            format!("local/noarch/a-1- {SHA256}"),
        ] {
            let error = text.parse::<LockedPackage>().unwrap_err();
            assert!(error.to_string().contains("is not of the form"), "{text}: {error}");
        }
    }

    proptest! {
        #[test]
        fn file_names_match_the_grammar(file_name in "[aé-]{0,8}") {
            let expected = regex!(r"^.+-.+-.+$").is_match(&file_name);
            prop_assert_eq!(is_package_file_name(&file_name), expected);
        }
    }
}
