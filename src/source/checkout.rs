//! Inspects and copies the user's git checkouts, including linked worktrees and submodules.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::repository::Repository;
use crate::model::EARLIEST_EPOCH;
use crate::record::LOCK_FILE;
use crate::{digest, fs};

/// git ignores alternate object directories that are nested more deeply.
const MAX_ALTERNATES_DEPTH: usize = 5;

/// The directory with the `HEAD` and the index of `checkout`. In a linked worktree or a submodule, `.git` is a file
/// that names this directory.
fn find_git_directory(checkout: &Path) -> Option<PathBuf> {
    let dot_git = checkout.join(".git");
    let git_directory = if dot_git.is_file() {
        let contents = std::fs::read_to_string(dot_git).ok()?;
        checkout.join(contents.strip_prefix("gitdir:")?.trim())
    } else {
        dot_git
    };
    git_directory.join("HEAD").is_file().then_some(git_directory)
}

/// The directory with the objects and references that all worktrees share.
fn find_common_directory(git_directory: &Path) -> PathBuf {
    let relative_path = std::fs::read_to_string(git_directory.join("commondir")).unwrap_or_default();
    git_directory.join(relative_path.trim())
}

pub fn is_checkout(directory: &Path) -> bool {
    find_git_directory(directory).is_some()
}

/// The innermost checkout that is or contains `directory`.
pub fn find_checkout(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|ancestor| is_checkout(ancestor))
}

pub fn find_exclude_file(checkout: &Path) -> PathBuf {
    let git_directory = find_git_directory(checkout).unwrap_or_default();
    find_common_directory(&git_directory).join("info/exclude")
}

/// `None` for a repository without commits.
pub fn find_head_commit(checkout: &Path) -> Option<String> {
    Repository::Checkout(checkout).run_git(&["rev-parse", "--verify", "HEAD"]).ok()
}

/// The output of `git describe` for `HEAD`. Empty unless `directory` is a checkout with a commit.
pub fn describe_checkout(directory: &Path) -> String {
    Repository::Checkout(directory).describe_commit("HEAD").unwrap_or_default()
}

/// The absolute paths of the files and submodules in the index of `checkout`.
pub fn list_tracked_paths(checkout: &Path) -> Result<BTreeSet<PathBuf>> {
    let listing = Repository::Checkout(checkout).run_git_raw(&["ls-files", "-z"]).with_context(|| {
        format!("cannot determine which ignored files the checkout `{}` tracks", checkout.display())
    })?;
    let names = listing.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| checkout.join(OsStr::from_bytes(name))).collect())
}

/// A digest of what a build script can query with git in `checkout`: the branch, the commit, the tags and the index.
pub fn compute_state_digest(checkout: &Path) -> String {
    let repository = Repository::Checkout(checkout);
    let head = find_git_directory(checkout).and_then(|directory| std::fs::read(directory.join("HEAD")).ok());
    // `show-ref` fails in a repository without commits.
    let references = repository.run_git_raw(&["show-ref", "--head", "--tags"]).unwrap_or_default();
    let index = repository.run_git_raw(&["ls-files", "--stage"]).unwrap_or_default();
    digest::compute_sha256(&[head.unwrap_or_default(), references, index].join(&0))
}

/// Writes the lock files in the index of `checkout` to its copy at `destination`. A source omits lock files, so git
/// would otherwise report uncommitted changes, which build tools include in the version.
pub fn restore_lock_files(checkout: &Path, destination: &Path) -> Result<()> {
    let repository = Repository::Checkout(checkout);
    let pathspec = format!(":(glob)**/{LOCK_FILE}");
    let listing = repository.run_git(&["ls-files", "-z", "--", &pathspec]).unwrap_or_default();
    for name in listing.split_terminator('\0') {
        // This fails for a file with a merge conflict, which has several versions in the index.
        let Ok(contents) = repository.run_git_raw(&["cat-file", "blob", &format!(":./{name}")]) else { continue };
        let path = fs::join_confined(destination, Path::new(name))?;
        if path.parent().is_some_and(Path::is_dir) {
            fs::write(&path, contents, false)?;
            fs::set_mtime(&path, EARLIEST_EPOCH)?;
        }
    }
    Ok(())
}

/// Creates a self-contained `.git` in `destination` from the repository of `checkout`.
pub fn copy_repository(checkout: &Path, destination: &Path) -> Result<()> {
    let Some(git_directory) = find_git_directory(checkout) else { return Ok(()) };
    let common_directory = find_common_directory(&git_directory);
    let new_git_directory = destination.join(".git");
    fs::remove(&new_git_directory)?;
    // `worktrees` refers to the user's other worktrees, which a script without a sandbox could then modify.
    copy_directory_except(&common_directory, &new_git_directory, "worktrees")?;
    copy_alternates(&common_directory.join("objects"), &new_git_directory.join("objects"), 0)?;
    if checkout.join(".git").is_dir() {
        return Ok(());
    }

    // A linked worktree has its own `HEAD` and index.
    for name in ["HEAD", "index"] {
        let path = git_directory.join(name);
        if path.is_file() {
            fs::write(&new_git_directory.join(name), fs_err::read(path)?, false)?;
        }
    }
    reset_work_tree(&new_git_directory.join("config"))
}

/// Edits `config_file` so that the work tree is the parent of its git directory.
fn reset_work_tree(config_file: &Path) -> Result<()> {
    let file_option = format!("--file={}", std::path::absolute(config_file)?.display());
    // Inside the repository, git would first change to the work tree that `config_file` names.
    let root_directory = Repository::None(Path::new("/"));
    // This fails if the key is not set.
    let _ = root_directory.run_git(&["config", &file_option, "--unset-all", "core.worktree"]);
    root_directory.run_git(&["config", &file_option, "core.bare", "false"])?;
    Ok(())
}

/// Copies the alternate object directories of a `--shared` or `--reference` clone, which the sandbox does not mount.
fn copy_alternates(object_directory: &Path, destination: &Path, depth: usize) -> Result<()> {
    let alternates = std::fs::read_to_string(object_directory.join("info/alternates")).unwrap_or_default();
    for line in alternates.lines().filter(|line| !line.is_empty()) {
        let alternate = object_directory.join(line);
        if alternate.is_dir() && depth <= MAX_ALTERNATES_DEPTH {
            copy_directory_except(&alternate, destination, "info")?;
            copy_alternates(&alternate, destination, depth + 1)?;
        }
    }
    fs::remove(&destination.join("info/alternates"))?;
    Ok(())
}

/// Copies the contents of `directory`, except for its entry `excluded_name`.
fn copy_directory_except(directory: &Path, destination: &Path, excluded_name: &str) -> Result<()> {
    let listing = fs::walk(directory, |path, _| path != Path::new(excluded_name))?;
    fs::mirror_entries(&listing, destination, |path, metadata| {
        fs::copy_entry_with_mtime(&directory.join(path), &destination.join(path), metadata)
    })
}
