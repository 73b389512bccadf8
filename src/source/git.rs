//! Fetches git sources. The cache has a bare mirror of each repository and a checkout of each commit.
//!
//! A mirror is updated on every online run. An operation that fails on it is repeated on a new mirror, so a corrupt
//! mirror gives the same result as an empty cache.

mod tags;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use regex::regex;

use super::checkout::is_checkout;
use super::locator::Locator;
use super::repository::{FIXED_VARIABLES, REPOSITORY_VARIABLES, Repository, log_git_command};
use crate::cache::{Cache, CacheBucket};
use crate::diagnostic::create_hinted_error;
use crate::http::HttpClient;
use crate::model::{EARLIEST_EPOCH, GitRef, HostEnvironment, Origin, Source};
use crate::redact::{UrlCredentials, redact_source_url};
use crate::sandbox::{HostCommand, IdleTimeoutError, Supervisor};
use crate::{digest, fs};

/// The branch of a mirror that stores the commit of the remote's `HEAD`.
const REMOTE_HEAD: &str = "refs/heads/diecast-head";

/// Part of the cache key of a checkout. It changes when the contents of a checkout do.
const CHECKOUT_VERSION: u32 = 2;

pub struct ResolvedCommit {
    pub commit: String,
    /// The output of `git describe` for `commit`.
    pub description: String,
    /// A digest of the tags that are reachable from `commit`.
    pub tags_digest: String,
}

/// The repository of a git source, and the options of that source.
struct Remote<'a> {
    source: &'a Source,
    /// A URL with its credentials, or an absolute path.
    url: String,
    reference: &'a GitRef,
    depth: Option<u32>,
    has_submodules: bool,
    has_lfs: bool,
    expected_commit: Option<&'a str>,
    /// The cache key of the mirror: a digest of the redacted URL and, if it is shallow, of the depth and the reference.
    mirror_key: String,
}

impl Remote<'_> {
    fn is_local(&self) -> bool {
        is_local_repository(&self.url)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MirrorState {
    Cached,
    Empty,
}

pub struct GitClient<'a> {
    pub cache: &'a Cache,
    /// Supplies the offline setting, the timeout and the progress notifications.
    pub http_client: &'a HttpClient,
    pub host_environment: &'a HostEnvironment,
    pub supervisor: &'a Supervisor,
    pub locator: Locator<'a>,
}

impl GitClient<'_> {
    /// Updates the mirror, and resolves `locked_commit` or else the reference of `source`.
    pub fn resolve_commit(&self, source: &Source, locked_commit: Option<&str>) -> Result<ResolvedCommit> {
        let remote = self.resolve_remote(source, locked_commit)?;
        let resolved = self.run_with_mirror(&remote, |mirror, _| {
            let commit = self.update_mirror(&remote, mirror, locked_commit)?;
            let description = mirror.describe_commit(&commit)?;
            let tags = mirror.run_git_raw(&["for-each-ref", "--merged", &commit, "refs/tags"])?;
            Ok(ResolvedCommit { commit, description, tags_digest: digest::compute_sha256(&tags) })
        })?;
        if let Some(expected) = remote.expected_commit
            && !resolved.commit.starts_with(&expected.to_lowercase())
        {
            bail!("`{}` is the commit {}, not {expected}", source.format_label(), resolved.commit);
        }
        Ok(resolved)
    }

    /// Returns the directory of the cached checkout of `commit`, which it creates if necessary.
    pub fn check_out(&self, source: &Source, commit: &str, tags_digest: &str) -> Result<PathBuf> {
        let remote = self.resolve_remote(source, Some(commit))?;
        let key = digest::compute_key(&(
            CHECKOUT_VERSION,
            &remote.mirror_key,
            commit,
            tags_digest,
            remote.has_submodules,
            remote.has_lfs,
        ));
        let entry = self.cache.get_or_insert_directory(CacheBucket::Sources, &key, |entry| {
            self.create_checkout(&remote, commit, entry)
        })?;
        Ok(entry.join("files"))
    }

    /// The path of a local repository in an untrusted recipe is not followed. Instead, `--sources` is searched for a
    /// repository that contains `commit`.
    fn resolve_remote<'a>(&self, source: &'a Source, commit: Option<&str>) -> Result<Remote<'a>> {
        let Origin::Git { url, reference, depth, submodules, lfs, expected_commit } = &source.origin else {
            bail!("the source `{}` is not a git repository", source.format_label());
        };
        let url = if !is_local_repository(url) || (self.locator.is_trusted && url.contains("://")) {
            url.clone()
        } else if self.locator.is_trusted {
            let path = self.locator.resolve_trusted_path(url);
            path.canonicalize().unwrap_or(path).to_string_lossy().into_owned()
        } else {
            self.find_supplied_repository(source, commit.unwrap_or_default())?.to_string_lossy().into_owned()
        };
        let mirror_key = digest::compute_key(&(redact_source_url(&url), depth.map(|depth| (depth, reference))));
        Ok(Remote {
            source,
            url,
            reference,
            depth: *depth,
            has_submodules: *submodules,
            has_lfs: *lfs,
            expected_commit: expected_commit.as_deref(),
            mirror_key,
        })
    }

    fn find_supplied_repository(&self, source: &Source, commit: &str) -> Result<PathBuf> {
        for directory in self.locator.list_supplied_directories()? {
            if contains_commit(&directory, commit) {
                return Ok(directory);
            }
        }
        let message = format!(
            "the source `{}` is a local repository, and no supplied repository has its commit {commit}",
            source.format_label()
        );
        Err(create_hinted_error(message, "pass `--sources DIR`, with that repository anywhere below `DIR`"))
    }

    fn is_offline(&self, remote: &Remote) -> bool {
        self.http_client.is_offline() && !remote.is_local()
    }

    /// Runs `operation` on the cached mirror. If there is none or that fails, runs it on an empty mirror, which then
    /// replaces the cached one.
    fn run_with_mirror<T>(
        &self,
        remote: &Remote,
        operation: impl Fn(Repository, MirrorState) -> Result<T>,
    ) -> Result<T> {
        let key = &remote.mirror_key;
        let _lock = self.cache.lock_entry(CacheBucket::Git, key)?;
        if let Some(directory) = self.cache.find_entry(CacheBucket::Git, key)? {
            match operation(Repository::Bare(&directory), MirrorState::Cached) {
                Ok(value) => return Ok(value),
                // A new mirror could not be fetched either.
                Err(error) if self.is_offline(remote) || error.is::<IdleTimeoutError>() => return Err(error),
                Err(_) => {}
            }
        }
        let temp_directory = self.cache.create_temp_directory()?;
        let mirror = Repository::Bare(&temp_directory);
        initialize_mirror(mirror, "sha1")?;
        let value = match operation(mirror, MirrorState::Empty) {
            Err(error) if is_object_format_mismatch(&error) => {
                initialize_mirror(mirror, "sha256")?;
                operation(mirror, MirrorState::Empty)?
            }
            result => result?,
        };
        self.cache.discard_entry(CacheBucket::Git, key)?;
        self.cache.insert_entry(CacheBucket::Git, key, &temp_directory)?;
        Ok(value)
    }

    /// Fetches into `mirror` unless offline. Returns the commit that `locked_commit`, or else the reference, names.
    fn update_mirror(&self, remote: &Remote, mirror: Repository, locked_commit: Option<&str>) -> Result<String> {
        let reference_name = format_mirror_reference(remote.reference);
        let revision = locked_commit.unwrap_or(&reference_name);
        // A clone copies only branches, and a commit or a reference such as `refs/pull/1/head` may be on no branch.
        let branch = format!("refs/heads/diecast-{}", &digest::compute_key(&revision)[..16]);
        if self.is_offline(remote) {
            return mirror.find_commit(revision).or_else(|| mirror.find_commit(&branch)).ok_or_else(|| {
                create_hinted_error(
                    format!("`{}` is not in the cache", remote.source.format_label()),
                    "run once without `--offline`",
                )
            });
        }
        self.fetch_references(remote, mirror, &reference_name)?;
        if let Some(commit) = mirror.find_commit(revision) {
            mirror.run_git(&["update-ref", &branch, &commit])?;
            return Ok(commit);
        }
        let commit = match self.run_fetch(remote, mirror, &[], &[&format!("{revision}:{branch}")]) {
            Ok(()) => mirror.find_commit(&branch),
            Err(error) if error.is::<IdleTimeoutError>() => return Err(error),
            Err(_) => None,
        };
        commit.with_context(|| format!("`{}` has no `{revision}`", redact_source_url(&remote.url)))
    }

    /// Fetches only `reference_name` if it is a branch, a tag or `HEAD` of a shallow mirror, and otherwise all branches
    /// and tags.
    fn fetch_references(&self, remote: &Remote, mirror: Repository, reference_name: &str) -> Result<()> {
        let is_head = reference_name == REMOTE_HEAD;
        let remote_name = if is_head { "HEAD" } else { reference_name };
        let refspec = format!("{remote_name}:{reference_name}");
        let is_revision = !is_head && matches!(remote.reference, GitRef::Rev(_));
        if remote.depth.is_some() && !is_revision {
            self.delete_stale_tags(remote, mirror)?;
            return self.run_fetch(remote, mirror, &[], &[&refspec]);
        }
        let mut refspecs = Vec::new();
        if is_head {
            refspecs.push(refspec.as_str());
        }
        refspecs.extend(["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"]);
        self.run_fetch(remote, mirror, &["--prune"], &refspecs)
    }

    fn run_fetch(&self, remote: &Remote, mirror: Repository, options: &[&str], refspecs: &[&str]) -> Result<()> {
        let depth_option = remote.depth.map(|depth| format!("--depth={depth}"));
        let mut arguments = vec!["fetch", "--progress", "--force"];
        if let Some(depth_option) = &depth_option {
            arguments.push(depth_option);
        }
        arguments.extend(options);
        arguments.extend(["--", &remote.url]);
        arguments.extend(refspecs);
        self.run_supervised(mirror, Some(remote), &arguments)?;
        Ok(())
    }

    /// A shallow fetch adds the tags of its commits, but neither moves nor deletes a tag.
    fn delete_stale_tags(&self, remote: &Remote, mirror: Repository) -> Result<()> {
        let mirror_listing = mirror.run_git(&["show-ref", "--tags"]).unwrap_or_default();
        if mirror_listing.is_empty() {
            return Ok(());
        }
        let remote_listing = self.run_supervised(mirror, Some(remote), &["ls-remote", "--tags", "--", &remote.url])?;
        let remote_tags = parse_tags(&remote_listing);
        for (name, object_id) in parse_tags(&mirror_listing) {
            if remote_tags.get(name) != Some(&object_id) {
                mirror.run_git(&["update-ref", "-d", name])?;
            }
        }
        Ok(())
    }

    /// Checks out `commit` as `files` in `entry`, with its submodules and LFS files, and with fixed mtimes.
    fn create_checkout(&self, remote: &Remote, commit: &str, entry: &Path) -> Result<()> {
        let directory = entry.join("files");
        self.run_with_mirror(remote, |mirror, state| {
            if state == MirrorState::Empty {
                self.update_mirror(remote, mirror, Some(commit))?;
            }
            fs::remove(&directory)?;
            self.clone_commit(mirror, commit, entry)
        })?;
        let checkout = Repository::Checkout(&directory);
        checkout.run_git(&["remote", "set-url", "origin", "--", &redact_source_url(&remote.url)])?;
        if remote.has_submodules && directory.join(".gitmodules").exists() {
            self.run_with_credentials(
                checkout,
                remote,
                &["submodule", "update", "--progress", "--init", "--recursive"],
            )?;
        }
        if remote.has_lfs {
            self.pull_lfs_files(remote, &directory)?;
        }
        for (path, _) in fs::walk(&directory, |_, _| true)? {
            fs::set_mtime(&directory.join(path), EARLIEST_EPOCH)?;
        }
        Ok(())
    }

    /// Replaces the LFS pointers in the checkout `directory` and in its submodules with their files.
    fn pull_lfs_files(&self, remote: &Remote, directory: &Path) -> Result<()> {
        let subdirectories = fs::walk(directory, |path, metadata| metadata.is_dir() && !path.ends_with(".git"))?;
        let mut candidates = vec![directory.to_owned()];
        candidates.extend(subdirectories.into_iter().map(|(path, _)| directory.join(path)));
        for checkout_directory in candidates.iter().filter(|candidate| is_checkout(candidate)) {
            let checkout = Repository::Checkout(checkout_directory);
            if checkout.run_git(&["grep", "--quiet", "filter=lfs", "--", "*.gitattributes"]).is_ok() {
                checkout
                    .run_git(&["lfs", "install", "--local", "--skip-repo"])
                    .context("the repository has files in Git LFS, which needs git-lfs")?;
                self.run_with_credentials(checkout, remote, &["lfs", "pull"])?;
            }
        }
        Ok(())
    }

    /// Clones `mirror` as `files` in `parent_directory`, and checks out `commit`.
    fn clone_commit(&self, mirror: Repository, commit: &str, parent_directory: &Path) -> Result<()> {
        let mirror_path = mirror.get_directory().to_string_lossy();
        let mut arguments =
            vec!["clone", "--quiet", "--no-checkout", "--no-hardlinks", "--template=", "--origin=origin"];
        arguments.extend(["--", &mirror_path, "files"]);
        self.run_supervised(Repository::None(parent_directory), None, &arguments)?;
        let directory = parent_directory.join("files");
        let checkout = Repository::Checkout(&directory);
        // `git checkout` can succeed although objects are missing.
        self.run_supervised(checkout, None, &["rev-list", "--quiet", "--objects", commit])?;
        self.run_supervised(checkout, None, &["checkout", "--quiet", "--detach", commit])?;
        Ok(())
    }

    /// Runs a command that contacts the `origin` of `checkout`. The stored URL is redacted, so options supply the
    /// credentials of `remote`.
    fn run_with_credentials(&self, checkout: Repository, remote: &Remote, arguments: &[&str]) -> Result<()> {
        let redacted_url = redact_source_url(&remote.url);
        let url_rewrite = format!("url.{}.insteadOf={}", strip_url_path(&remote.url), strip_url_path(&redacted_url));
        let file_protocol = if remote.is_local() { "protocol.file.allow=always" } else { "protocol.file.allow=user" };
        let mut all_arguments = vec!["-c", file_protocol];
        if redacted_url != remote.url {
            all_arguments.extend(["-c", &url_rewrite]);
        }
        all_arguments.extend(arguments);
        self.run_supervised(checkout, Some(remote), &all_arguments)?;
        Ok(())
    }

    /// Runs a long command and returns its output. With a `remote`, the command has an idle timeout, so it must print
    /// its progress.
    fn run_supervised(&self, repository: Repository, remote: Option<&Remote>, arguments: &[&str]) -> Result<String> {
        log_git_command(arguments);
        let mut variables = self.host_environment.variables().clone();
        variables.retain(|name, _| !REPOSITORY_VARIABLES.contains(&name.as_str()));
        variables.extend(FIXED_VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let mut command_line = vec!["git".to_owned()];
        command_line.extend(repository.build_arguments(arguments));

        let url = remote.map_or("", |remote| &remote.url);
        let redacted_url = redact_source_url(url);
        let on_idle = |idle_time: Duration| {
            let seconds = idle_time.as_secs();
            self.http_client.notify(&format!("no data from `{redacted_url}` for {seconds} s; still waiting"));
        };
        let command = HostCommand {
            arguments: command_line,
            variables,
            directory: repository.get_directory(),
            // A stalled download gets two attempts and git only one, so git gets twice the timeout.
            idle_timeout: remote.map(|_| self.http_client.get_read_timeout() * 2),
            on_idle: &on_idle,
        };
        let (exit_status, output) =
            command.run(self.supervisor).with_context(|| format!("cannot run git for `{redacted_url}`"))?;
        if exit_status != 0 {
            bail!("git failed: {}", format_error_output(&output, url));
        }
        Ok(output)
    }
}

/// Replaces the directory of `mirror` with an empty repository whose object IDs use the hash `object_format`.
fn initialize_mirror(mirror: Repository, object_format: &str) -> Result<()> {
    for entry in fs_err::read_dir(mirror.get_directory())? {
        fs::remove(&entry?.path())?;
    }
    mirror.run_git(&["init", "--quiet", "--bare", "--template=", &format!("--object-format={object_format}")])?;
    Ok(())
}

/// Whether a fetch failed because the remote uses another hash than the mirror. git reports that only in its message,
/// which differs between protocol versions.
fn is_object_format_mismatch(error: &anyhow::Error) -> bool {
    regex!("mismatched algorithms|this repository's object format").is_match(&error.to_string())
}

/// git treats `url` as a path unless it has a colon before its first slash.
fn is_local_repository(url: &str) -> bool {
    url.starts_with("file:") || !regex!(r"^[^/]+:").is_match(url)
}

/// Whether `directory` is a checkout or a bare repository that contains `commit`.
fn contains_commit(directory: &Path, commit: &str) -> bool {
    if is_checkout(directory) {
        return Repository::Checkout(directory).find_commit(commit).is_some();
    }
    directory.join("HEAD").is_file() && Repository::Bare(directory).find_commit(commit).is_some()
}

/// The name of `reference` in a mirror.
fn format_mirror_reference(reference: &GitRef) -> String {
    match reference {
        GitRef::Head => REMOTE_HEAD.to_owned(),
        GitRef::Rev(name) if name == "HEAD" => REMOTE_HEAD.to_owned(),
        GitRef::Branch(name) => format!("refs/heads/{name}"),
        GitRef::Tag(name) => format!("refs/tags/{name}"),
        GitRef::Rev(name) => name.trim_start_matches("origin/").to_owned(),
    }
}

/// Maps each tag in the output of `ls-remote` or `show-ref` to its object ID.
fn parse_tags(listing: &str) -> BTreeMap<&str, &str> {
    let mut tags = BTreeMap::new();
    for captures in regex!(r"(?m)^([0-9a-f]{40,})\s(refs/tags/[^\s^]+)$").captures_iter(listing) {
        let (_, [object_id, name]) = captures.extract();
        tags.insert(name, object_id);
    }
    tags
}

/// `SCHEME://AUTHORITY/` of `url`, or all of `url` if it has another form.
fn strip_url_path(url: &str) -> &str {
    regex!(r"^\w+://[^/]+/").find(url).map_or(url, |prefix| prefix.as_str())
}

/// The `output` of a failed command without its progress lines and without the credentials of `url`.
fn format_error_output(output: &str, url: &str) -> String {
    let progress_pattern = regex!(r"\d+% \(|, done\.$|objects: \d+|Total \d+");
    let lines = output.split(['\n', '\r']).map(str::trim);
    let message = lines.filter(|line| !line.is_empty() && !progress_pattern.is_match(line)).join("\n");
    let mut credentials = UrlCredentials::default();
    credentials.add_source_url(url);
    credentials.remove_from(&message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_before_the_first_slash_makes_a_url_remote() {
        for (url, expected) in [
            ("../demo", true),
            ("./a:b", true),
            ("file:///data/demo", true),
            ("git@example.org:demo.git", false),
            ("https://example.org/demo.git", false),
        ] {
            assert_eq!(is_local_repository(url), expected, "{url}");
        }
    }

    #[test]
    fn peeled_tags_and_branches_are_not_parsed_as_tags() {
        let tag_id = "a".repeat(40);
        let commit_id = "b".repeat(40);
        let listing = format!("{tag_id}\trefs/tags/v1\n{commit_id}\trefs/tags/v1^{{}}\n{commit_id} refs/heads/main\n");
        assert_eq!(parse_tags(&listing), BTreeMap::from([("refs/tags/v1", tag_id.as_str())]));
    }

    #[test]
    fn error_output_has_no_progress_and_no_credentials() {
        let url = "https://user:secret@example.org/demo.git";
        let output = format!("Receiving objects:  50% (1/2)\r\nfatal: cannot access '{url}'\n");
        assert_eq!(format_error_output(&output, url), "fatal: cannot access 'https://example.org/demo.git'");
    }
}
