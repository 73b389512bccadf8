//! A source whose digest or commit is known, and the other inputs that determine its staged files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;
use regex::regex;
use serde::Serialize;

use super::checkout::{describe_checkout, find_head_commit};
use super::download::Download;
use super::git::ResolvedCommit;
use super::locator::PatchFile;
use super::tree::Tree;
use crate::digest;
use crate::model::{Origin, Source};

/// What the origin of a source resolves to.
pub(super) enum SourceContents {
    /// A file that is located or downloaded when it is needed.
    File {
        sha256: String,
    },
    /// A file that had to be downloaded or substituted to resolve the source.
    Download(Download),
    Tree(Tree),
    Commit(ResolvedCommit),
}

/// What a build script can query with git. The default is for a source that is not a repository.
#[derive(Default)]
pub(super) struct RepositoryState {
    /// `None` also for a repository without commits.
    commit: Option<String>,
    /// The output of `git describe` for `commit`.
    description: String,
    /// A digest of the remaining state, such as tags.
    pub digest: String,
}

impl RepositoryState {
    fn from_tree(tree: &Tree) -> Self {
        if !tree.has_repository() {
            return Self::default();
        }
        Self {
            commit: find_head_commit(tree.root()),
            description: describe_checkout(tree.root()),
            digest: tree.compute_repository_digest(),
        }
    }
}

/// A source whose contents are known.
pub struct ResolvedSource {
    pub source: Source,
    /// The SHA-256 of a file or a directory, or a commit hash.
    pub pin: String,
    /// The files of a local directory.
    pub tree: Option<Tree>,
    /// The file below `--sources` that replaces a download.
    pub substitute: Option<PathBuf>,
    pub(super) repository: RepositoryState,
    pub(super) patches: Vec<PatchFile>,
    /// Memoizes the download of a `url` or `pypi` source.
    download: Mutex<Option<Download>>,
}

/// The inputs that determine the staged files of a source, besides its pin and the recipe.
#[derive(Serialize)]
pub struct SourceState<'a> {
    /// The SHA-256 of each patch in the recipe directory.
    patches: Vec<String>,
    commit: Option<&'a str>,
    description: &'a str,
    repository_digest: &'a str,
    /// A digest of the directory names, including those of empty directories.
    directories: Option<String>,
    /// A later run without `--sources` must still request the URL, and the name can determine whether the file is
    /// unpacked.
    substitute_name: Option<String>,
}

impl ResolvedSource {
    pub(super) fn new(source: Source, contents: SourceContents, patches: Vec<PatchFile>) -> Self {
        let pin = match &contents {
            SourceContents::File { sha256 } => sha256,
            SourceContents::Download(download) => &download.sha256,
            SourceContents::Tree(tree) => tree.digest(),
            SourceContents::Commit(resolved) => &resolved.commit,
        };
        let pin = pin.to_owned();
        let repository = match &contents {
            SourceContents::Tree(tree) => RepositoryState::from_tree(tree),
            SourceContents::Commit(resolved) => RepositoryState {
                commit: Some(resolved.commit.clone()),
                description: resolved.description.clone(),
                digest: resolved.tags_digest.clone(),
            },
            SourceContents::File { .. } | SourceContents::Download(_) => RepositoryState::default(),
        };
        let substitute = match &contents {
            SourceContents::Download(download) if download.is_substitute => Some(download.path.clone()),
            _ => None,
        };
        let (tree, download) = match contents {
            SourceContents::Tree(tree) => (Some(tree), None),
            SourceContents::Download(download) => (None, Some(download)),
            SourceContents::File { .. } | SourceContents::Commit(_) => (None, None),
        };
        Self { source, pin, tree, substitute, repository, patches, download: Mutex::new(download) }
    }

    /// Returns the file of a `url` or `pypi` source. Calls `download_file` unless an earlier download has succeeded.
    pub(super) fn get_or_download(&self, download_file: impl FnOnce() -> Result<Download>) -> Result<Download> {
        let mut download = self.download.lock();
        match &*download {
            Some(download) => Ok(download.clone()),
            None => Ok(download.insert(download_file()?).clone()),
        }
    }

    /// The name of the source in a message.
    pub fn format_label(&self) -> String {
        self.source.format_label()
    }

    /// Whether a lock file records the source. Local files are not locked, since the user edits them.
    pub fn is_remote(&self) -> bool {
        !matches!(self.source.origin, Origin::Path { .. })
    }

    pub fn compute_state(&self) -> SourceState<'_> {
        SourceState {
            patches: self
                .patches
                .iter()
                .filter_map(|patch| patch.contents.as_deref())
                .map(digest::compute_sha256)
                .collect(),
            commit: self.repository.commit.as_deref(),
            description: &self.repository.description,
            repository_digest: &self.repository.digest,
            directories: self.tree.as_ref().map(Tree::compute_directory_digest),
            substitute_name: self
                .substitute
                .as_deref()
                .and_then(Path::file_name)
                .map(|name| name.to_string_lossy().into_owned()),
        }
    }

    /// conda-build's `GIT_*` variables. Empty for a source that is not a repository.
    pub fn get_git_variables(&self) -> BTreeMap<String, String> {
        match &self.repository.commit {
            Some(commit) => create_git_variables(commit, &self.repository.description),
            None => BTreeMap::new(),
        }
    }
}

/// `description` is the output of `git describe --long --always`: `TAG-DISTANCE-gHASH`, or only a hash without a tag.
fn create_git_variables(commit: &str, description: &str) -> BTreeMap<String, String> {
    let mut variables = vec![("GIT_FULL_HASH", commit.to_owned())];
    match description.rsplitn(3, '-').collect_array() {
        Some([hash, distance, tag]) => variables.extend([
            ("GIT_DESCRIBE_TAG", tag.to_owned()),
            ("GIT_DESCRIBE_NUMBER", distance.to_owned()),
            ("GIT_DESCRIBE_HASH", hash.to_owned()),
            ("GIT_DESCRIBE_TAG_PEP440", format_pep440_version(tag, distance, hash)),
            ("GIT_BUILD_STR", format!("{distance}_{hash}")),
        ]),
        None => variables.push(("GIT_DESCRIBE_HASH", format!("g{description}"))),
    }
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// conda-build's pattern strips a prefix of only these characters, so a leading `v` remains. For a tag that does not
/// match, its value is Python's `None` as a string.
fn format_pep440_version(tag: &str, distance: &str, hash: &str) -> String {
    let Some(captures) = regex!(r"^[-_`azA-Z]*([a-zA-Z0-9.]+)$").captures(tag) else { return "None".to_owned() };
    let release = &captures[1];
    match distance {
        "0" => release.to_owned(),
        _ => format!("{release}.post{distance}+{}", hash.trim_start_matches('g')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_variables_follow_the_description() {
        for (description, name, expected) in [
            ("v1.2-0-gabc1234", "GIT_DESCRIBE_TAG_PEP440", Some("v1.2")),
            ("REL_1.2-0-gabc1234", "GIT_DESCRIBE_TAG_PEP440", Some("1.2")),
            ("demo-1.2-0-gabc1234", "GIT_DESCRIBE_TAG_PEP440", Some("None")),
            ("v1.2-3-gabc1234", "GIT_DESCRIBE_TAG_PEP440", Some("v1.2.post3+abc1234")),
            ("v1.2-3-gabc1234", "GIT_BUILD_STR", Some("3_gabc1234")),
            ("demo-1.2-3-gabc1234", "GIT_DESCRIBE_TAG", Some("demo-1.2")),
            ("abc1234", "GIT_DESCRIBE_TAG", None),
            ("abc1234", "GIT_DESCRIBE_HASH", Some("gabc1234")),
            ("abc1234", "GIT_FULL_HASH", Some("abc1234def")),
        ] {
            let variables = create_git_variables("abc1234def", description);
            assert_eq!(variables.get(name).map(String::as_str), expected, "{name} for {description}");
        }
    }
}
