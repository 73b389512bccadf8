//! The sources of a unit: URLs, git repositories, local paths and PyPI releases.

use std::collections::BTreeMap;

use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{AttestationPolicy, PathFilter};
use crate::diagnostic::Span;
use crate::digest::DigestAlgorithm;
use crate::redact::redact_source_url;

/// Packages contain the serialized form, so a new field must be omitted for the recipes that do not use it.
#[derive(Debug, Clone, Serialize)]
pub struct Source {
    #[serde(flatten)]
    pub origin: Origin,
    pub digests: Vec<Digest>,
    /// The name that the file gets in the work directory.
    pub file_name: Option<String>,
    /// Whether an archive is unpacked.
    pub unpack: bool,
    /// Matches the file names that the recipe's format treats as archives.
    #[serde(skip)]
    pub archive_name_pattern: Option<&'static Regex>,
    /// Whether the file name in a server's `Content-Disposition` header also identifies an archive.
    #[serde(skip)]
    pub uses_response_file_name: bool,
    /// Whether the only top-level directory of an unpacked archive is replaced by its contents.
    #[serde(rename = "hoist")]
    pub strips_top_directory: bool,
    pub filter: PathFilter,
    /// The digests of the target directory before the patches are applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub content_digests: Vec<Digest>,
    /// The paths that `content_digests` omit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub content_hash_skip: Vec<String>,
    /// Each must be satisfied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attestations: Vec<AttestationPolicy>,
    pub patches: Vec<String>,
    pub target_directory: Option<String>,
    #[serde(skip)]
    pub span: Span,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Origin {
    Url {
        #[serde(rename = "url", serialize_with = "serialize_redacted_urls")]
        urls: Vec<String>,
    },
    Git {
        #[serde(rename = "git", serialize_with = "serialize_redacted_url")]
        url: String,
        reference: GitRef,
        depth: Option<u32>,
        submodules: bool,
        lfs: bool,
        expected_commit: Option<String>,
    },
    Path {
        path: String,
        use_gitignore: bool,
    },
    Pypi {
        #[serde(rename = "pypi")]
        name: String,
        version: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GitRef {
    Head,
    Branch(String),
    Tag(String),
    Rev(String),
}

#[derive(Debug, Clone, Serialize)]
pub struct Digest {
    #[serde(rename = "kind")]
    pub algorithm: DigestAlgorithm,
    pub hex: String,
    #[serde(skip)]
    pub span: Span,
}

impl Source {
    pub fn sha256(&self) -> Option<&str> {
        self.digests.iter().find(|digest| digest.algorithm == DigestAlgorithm::Sha256).map(|digest| digest.hex.as_str())
    }

    /// Whether a file of this source that is named `file_name` is unpacked.
    pub fn is_archive_name(&self, file_name: &str) -> bool {
        self.unpack && self.archive_name_pattern.is_some_and(|pattern| pattern.is_match(file_name))
    }

    /// Returns the span of the first occurrence of `name` after the start of this source, or else the source's span.
    pub fn locate_patch(&self, name: &str) -> Span {
        let rest = self.span.file.get_span(self.span.range.start..usize::MAX);
        let occurrence = rest.narrow_to_substring(name);
        if occurrence.range == rest.range { self.span.clone() } else { occurrence }
    }

    /// Returns the URLs that this source may be fetched from, with their credentials.
    pub fn urls(&self) -> &[String] {
        match &self.origin {
            Origin::Url { urls } => urls,
            Origin::Git { url, .. } => std::slice::from_ref(url),
            Origin::Path { .. } | Origin::Pypi { .. } => &[],
        }
    }

    /// Computes this source's key in a lock file or a build record. Sources with different contents never share one.
    pub fn compute_identity(&self) -> String {
        self.origin.compute_identity(self.sha256(), &json!(self.filter))
    }

    /// Finds this source's digest or commit in `pins`, the `sources` of a lock file or a build record.
    /// diecast 0.1 keyed them by label.
    pub fn find_locked_revision<'a>(&self, pins: &'a BTreeMap<String, String>) -> Option<&'a str> {
        pins.get(&self.compute_identity()).or_else(|| pins.get(&self.format_label())).map(String::as_str)
    }

    /// Formats this source for a message, without credentials.
    pub fn format_label(&self) -> String {
        self.origin.format_label()
    }
}

impl Origin {
    /// A git repository with the default options.
    pub fn from_repository(url: String, reference: GitRef) -> Self {
        Self::Git { url, reference, depth: None, submodules: true, lfs: false, expected_commit: None }
    }

    /// [`Source::compute_identity`], from the source's declared `sha256` and its serialized `filter`.
    pub fn compute_identity(&self, sha256: Option<&str>, filter: &Value) -> String {
        let label = self.format_label();
        match self {
            Self::Url { .. } | Self::Git { reference: GitRef::Rev(_), .. } => label,
            Self::Git { reference: GitRef::Head, .. } => format!("{label}@HEAD"),
            Self::Git { reference: GitRef::Branch(_), .. } => format!("{label}#branch"),
            Self::Git { reference: GitRef::Tag(_), .. } => format!("{label}#tag"),
            Self::Pypi { .. } => format!("{label}#sha256={}", sha256.unwrap_or_default()),
            Self::Path { use_gitignore, .. } => {
                let mut identity = label;
                for name in ["include", "exclude"] {
                    if filter[name].as_array().is_some_and(|globs| !globs.is_empty()) {
                        identity.push_str(&format!("#{name}={}", filter[name]));
                    }
                }
                if !use_gitignore {
                    identity.push_str("#use_gitignore=false");
                }
                identity
            }
        }
    }

    pub fn format_label(&self) -> String {
        match self {
            Self::Url { urls } => redact_source_url(urls.first().map_or("", String::as_str)),
            Self::Git { url, reference: GitRef::Head, .. } => redact_source_url(url),
            Self::Git { url, reference: GitRef::Branch(name) | GitRef::Tag(name) | GitRef::Rev(name), .. } => {
                format!("{}@{name}", redact_source_url(url))
            }
            Self::Path { path, .. } => path.clone(),
            Self::Pypi { name, version } => format!("pypi:{name}=={version}"),
        }
    }
}

fn serialize_redacted_url<S: Serializer>(url: &str, serializer: S) -> Result<S::Ok, S::Error> {
    redact_source_url(url).serialize(serializer)
}

fn serialize_redacted_urls<S: Serializer>(urls: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(urls.iter().map(|url| redact_source_url(url)))
}
