//! A local directory that is listed and hashed once.
//!
//! The digest omits mtimes, owners and all mode bits except the execute bit, so every checkout of the same files has
//! the same digest.

use std::fs::Metadata;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use fs_err::os::unix::fs::OpenOptionsExt;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::checkout;
use super::walk::{Listing, WalkRules, Walker};
use crate::cache::{Cache, TempDirectory};
use crate::model::EARLIEST_EPOCH;
use crate::{digest, fs};

pub struct Tree {
    root: PathBuf,
    listing: Listing,
    /// The result of [`compute_fingerprint`] for each entry of `listing`.
    fingerprints: Vec<String>,
    /// The relative paths of the checkouts whose `.git` is copied: the root, then nested ones such as submodules.
    checkouts: Vec<PathBuf>,
    digest: String,
    snapshot: OnceLock<TempDirectory>,
}

impl Tree {
    pub fn read(root: &Path, rules: &WalkRules, walker: &Walker) -> Result<Self> {
        let root = fs_err::canonicalize(root)?;
        let listing = walker.list_paths(&root, rules)?;
        let fingerprints: Vec<String> = listing
            .par_iter()
            .map(|(path, metadata)| compute_fingerprint(&root.join(path), metadata))
            .collect::<Result<_>>()?;
        let checkouts = list_checkouts(&root, &listing, rules);
        let digest = hash_listing(&listing, &fingerprints, |_| true);
        Ok(Self { root, listing, fingerprints, checkouts, digest, snapshot: OnceLock::new() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A digest of the name, the contents and the execute bit of each file and symlink.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn has_repository(&self) -> bool {
        !self.checkouts.is_empty()
    }

    pub fn has_regular_file(&self, path: &Path) -> bool {
        let Some(index) = self.find_index(path) else { return false };
        let (_, metadata) = &self.listing[index];
        metadata.is_file()
    }

    /// The relative paths of the files and symlinks, sorted.
    pub fn iter_files(&self) -> impl Iterator<Item = &Path> {
        self.listing.iter().filter(|(_, metadata)| !metadata.is_dir()).map(|(path, _)| path.as_path())
    }

    /// The relative path of each file and symlink, with its metadata and a fingerprint of its contents and execute bit.
    pub fn iter_fingerprints(&self) -> impl Iterator<Item = (&Path, &Metadata, &str)> {
        let entries = self.listing.iter().zip(&self.fingerprints).filter(|((_, metadata), _)| !metadata.is_dir());
        entries.map(|((path, metadata), fingerprint)| (path.as_path(), metadata, fingerprint.as_str()))
    }

    /// As [`Self::digest`], for only the files and symlinks whose relative paths satisfy `is_included`.
    pub fn compute_filtered_digest(&self, is_included: impl Fn(&Path) -> bool) -> String {
        hash_listing(&self.listing, &self.fingerprints, is_included)
    }

    /// The concatenated state digests of the checkouts.
    pub fn compute_repository_digest(&self) -> String {
        self.checkouts.iter().map(|path| checkout::compute_state_digest(&self.root.join(path))).collect()
    }

    /// A digest of the directory names. It is separate from [`Self::digest`], since git omits empty directories.
    pub fn compute_directory_digest(&self) -> String {
        let names: Vec<_> = iter_directories(&self.listing).map(Path::to_string_lossy).collect();
        digest::compute_key(&names)
    }

    /// Copies the files to a temporary directory, so that later edits do not affect builds that have not started yet.
    pub fn take_snapshot(&self, cache: &Cache) -> Result<()> {
        if self.snapshot.get().is_none() {
            let temp_directory = cache.create_temp_directory()?;
            self.copy_to(&temp_directory)?;
            // If another thread has set a snapshot in the meantime, this one is dropped.
            let _ = self.snapshot.set(temp_directory);
        }
        Ok(())
    }

    /// Copies the tree into `destination`. Fails if a file has changed since it was hashed.
    pub fn copy_to(&self, destination: &Path) -> Result<()> {
        if let Some(snapshot) = self.snapshot.get() {
            return fs::copy_tree(snapshot, destination);
        }
        fs::mirror_entries(&self.listing, destination, |path, metadata| self.copy_entry(path, metadata, destination))?;
        for path in &self.checkouts {
            let source_path = self.root.join(path);
            let target_path = destination.join(path);
            checkout::copy_repository(&source_path, &target_path)?;
            checkout::restore_lock_files(&source_path, &target_path)?;
        }
        Ok(())
    }

    /// Copies the file or symlink at the relative `path`.
    fn copy_entry(&self, path: &Path, metadata: &Metadata, destination: &Path) -> Result<()> {
        let source_path = self.root.join(path);
        let target_path = destination.join(path);
        if metadata.is_symlink() {
            fs::copy_entry_with_mtime(&source_path, &target_path, metadata)?;
        } else {
            let actual_sha256 = copy_and_hash_file(&source_path, &target_path, metadata)?;
            let expected_sha256 = self.find_index(path).map(|index| &self.fingerprints[index]);
            if expected_sha256 != Some(&actual_sha256) {
                bail!("`{}` changed during the build", source_path.display());
            }
        }
        fs::set_mtime(&target_path, EARLIEST_EPOCH)
    }

    fn find_index(&self, path: &Path) -> Option<usize> {
        self.listing.binary_search_by(|(entry_path, _)| entry_path.as_path().cmp(path)).ok()
    }
}

fn iter_directories(listing: &Listing) -> impl Iterator<Item = &Path> {
    listing.iter().filter(|(_, metadata)| metadata.is_dir()).map(|(path, _)| path.as_path())
}

/// The relative paths of the checkouts in `listing`. Empty unless `root` is a checkout whose `.git` is to be copied.
fn list_checkouts(root: &Path, listing: &Listing, rules: &WalkRules) -> Vec<PathBuf> {
    if !rules.copy_repository || !checkout::is_checkout(root) || rules.filter.exclude.matches(".git") {
        return Vec::new();
    }
    let mut checkouts = vec![PathBuf::new()];
    for path in iter_directories(listing) {
        if checkout::is_checkout(&root.join(path)) {
            checkouts.push(path.to_owned());
        }
    }
    checkouts
}

/// The SHA-256 of a file, `link "TARGET"` for a symlink, or the empty string for a directory.
fn compute_fingerprint(path: &Path, metadata: &Metadata) -> Result<String> {
    if metadata.is_dir() {
        Ok(String::new())
    } else if metadata.is_symlink() {
        Ok(format!("link {:?}", fs_err::read_link(path)?))
    } else {
        digest::hash_reader::<Sha256>(open_with_listed_size(path, metadata)?)
    }
}

/// Hashes the path, the execute bit and the fingerprint of each file and symlink that satisfies `is_included`.
fn hash_listing(listing: &Listing, fingerprints: &[String], is_included: impl Fn(&Path) -> bool) -> String {
    let mut hasher = Sha256::new();
    for ((path, metadata), fingerprint) in listing.iter().zip(fingerprints) {
        if metadata.is_dir() || !is_included(path) {
            continue;
        }
        let is_executable = metadata.is_file() && fs::is_executable(metadata);
        hasher.update(path.as_os_str().as_encoded_bytes());
        hasher.update([0, u8::from(is_executable)]);
        hasher.update(fingerprint.as_bytes());
        hasher.update([0]);
    }
    hex::encode(hasher.finalize())
}

/// Reads at most the size in `metadata`, so that a log file that grows is hashed and copied with the same contents.
fn open_with_listed_size(path: &Path, metadata: &Metadata) -> Result<impl Read> {
    Ok(fs_err::File::open(path)?.take(metadata.len()))
}

/// Returns the SHA-256 of the copied bytes.
fn copy_and_hash_file(source_path: &Path, target_path: &Path, metadata: &Metadata) -> Result<String> {
    let mode = fs::get_normalized_mode(fs::is_executable(metadata));
    let mut file = fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(target_path)?;
    let mut hasher = Sha256::new();
    let mut write_result = Ok(());
    digest::for_each_chunk(open_with_listed_size(source_path, metadata)?, |chunk| {
        hasher.update(chunk);
        if write_result.is_ok() {
            write_result = file.write_all(chunk);
        }
    })?;
    write_result?;
    Ok(hex::encode(hasher.finalize()))
}
