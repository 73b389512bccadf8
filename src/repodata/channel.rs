//! A resolved channel: its URL, its public name, and which of its packages are candidates for a solve.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{RepoDataRecord, Subdir};
use serde_json::Value;
use url::Url;

use crate::model::LOCAL_CHANNEL;
use crate::redact::redact_channel_url;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Channel {
    /// The name in packages and lock files. It contains no credentials, mirror or local path.
    pub name: String,
    /// Ends in a slash.
    url: Url,
    /// `Some` if the channel is the output directory.
    output_view: Option<OutputView>,
}

/// A filtered snapshot of the output directory.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct OutputView {
    /// Makes each view a distinct cache key, because the output directory changes during a run.
    pub id: usize,
    /// The package names that are not candidates, because this run builds them.
    pub hidden_names: BTreeSet<String>,
    /// If set, only the packages with these sha256 digests are candidates.
    pub allowed_digests: Option<BTreeSet<String>>,
}

/// The local path of a `file://` URL.
pub(super) fn to_local_path(url: &Url) -> Option<PathBuf> {
    if url.scheme() != "file" {
        return None;
    }
    url.to_file_path().ok()
}

fn normalize_canonical_name(name: &str) -> String {
    redact_channel_url(name).trim_end_matches('/').to_owned()
}

impl Channel {
    pub(super) fn new(name: String, url: Url) -> Self {
        Self { name, url, output_view: None }
    }

    pub(super) fn from_output_directory(directory: &Path, view: OutputView) -> Result<Self> {
        let url = Url::from_directory_path(directory)
            .ok()
            .with_context(|| format!("the output directory `{}` is not an absolute path", directory.display()))?;
        Ok(Self { name: LOCAL_CHANNEL.to_owned(), url, output_view: Some(view) })
    }

    /// Whether the channel is the output directory, which need not exist and is exempt from `--exclude-newer`.
    pub fn is_output_directory(&self) -> bool {
        self.output_view.is_some()
    }

    /// Whether solves prefer the most recently indexed of the builds with the same version and build number. A job of
    /// a `channel build` sees only current packages, whose index times depend on the order of the jobs.
    pub fn prefers_newest_build(&self) -> bool {
        let is_filtered_by_digest = self.output_view.as_ref().is_some_and(|view| view.allowed_digests.is_some());
        self.url.scheme() == "file" && !is_filtered_by_digest
    }

    /// Whether a solve may select the package that the repodata `record` describes.
    pub(super) fn is_candidate(&self, record: &Value) -> bool {
        let Some(view) = &self.output_view else { return true };
        if record["name"].as_str().is_some_and(|name| view.hidden_names.contains(name)) {
            return false;
        }
        match &view.allowed_digests {
            Some(digests) => record["sha256"].as_str().is_some_and(|sha256| digests.contains(sha256)),
            None => true,
        }
    }

    /// `None` for a remote channel.
    pub(super) fn to_directory(&self) -> Option<PathBuf> {
        to_local_path(&self.url)
    }

    /// The URL of `file_name` in `subdir`, with the channel's credentials.
    pub fn build_file_url(&self, subdir: Subdir, file_name: &str) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("a channel URL has a path").pop_if_empty().extend([subdir.as_str(), file_name]);
        url
    }

    /// The URL of the channel that `reference` in `channel_relations` names, with this channel's credentials.
    pub(super) fn join_reference(&self, reference: &str) -> Result<Url> {
        ensure!(
            reference.starts_with("../") && !reference.contains(['?', '#']),
            "expected a path that starts with `../` in `channel_relations`, found `{}`",
            redact_channel_url(reference)
        );
        Ok(self.url.join(&format!("{}/", reference.trim_end_matches('/')))?)
    }

    /// Whether the URLs are equal except for their credentials.
    pub(super) fn has_same_location(&self, other: &Self) -> bool {
        redact_channel_url(self.url.as_str()) == redact_channel_url(other.url.as_str())
    }

    /// The channel as messages name it: the path of a local channel, or the name of a remote one.
    pub(super) fn to_display_name(&self) -> String {
        match self.to_directory() {
            Some(directory) => directory.display().to_string(),
            None => self.name.clone(),
        }
    }

    pub fn to_rattler_channel(&self) -> rattler_conda_types::Channel {
        rattler_conda_types::Channel::from_url(self.url.clone())
    }

    /// Whether `record` was read from this channel.
    pub fn is_origin_of(&self, record: &RepoDataRecord) -> bool {
        let Some(origin) = &record.channel else { return false };
        normalize_canonical_name(origin) == normalize_canonical_name(&self.to_rattler_channel().canonical_name())
    }

    /// Whether the run exports of `record` come from `run_exports.json`, which the repodata fingerprint does not cover.
    pub fn has_separate_exports(&self, record: &RepoDataRecord) -> bool {
        record.package_record.run_exports.is_none() && self.to_directory().is_none()
    }
}
