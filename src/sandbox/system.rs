//! The system directories that a command sees: those of a pinned base system, or those of the host system.

use std::env::consts::ARCH;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::digest;

/// Where the packages of a base system are installed.
pub const BASE_PREFIX: &str = "/usr/base";
/// The directories of a base system that are mounted. The rest is copied, so that it can contain mount points.
pub(super) const MOUNTED_DIRECTORIES: [&str; 3] = ["usr/base", "usr/bin", "usr/lib64"];

/// A directory with the files that replace the system directories of the host system.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BaseSystem {
    directory: PathBuf,
    /// Identifies the contents.
    pub key: String,
}

impl BaseSystem {
    pub fn new(directory: PathBuf, key: String) -> Self {
        Self { directory, key }
    }

    /// The location on disk of `path`, which is relative to `/`.
    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let is_mounted = MOUNTED_DIRECTORIES.iter().any(|directory| path.as_ref().starts_with(directory));
        if is_mounted { self.directory.join("mounted").join(path) } else { self.get_copied_directory().join(path) }
    }

    pub(super) fn get_copied_directory(&self) -> PathBuf {
        self.directory.join("copied")
    }
}

/// The name, size and mtime of `directory` and of each entry in it. Unless `includes_files`, only of subdirectories.
fn list_entry_states(directory: &Path, includes_files: bool) -> Vec<(String, u64, i64, i64)> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| includes_files || entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let paths = entries.map(|entry| entry.path()).chain([directory.to_owned()]).sorted();
    let get_state = |path: PathBuf| {
        let metadata = path.metadata().ok()?;
        Some((path.display().to_string(), metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
    };
    paths.filter_map(get_state).collect()
}

/// A digest that changes when a command of the host system changes, when a library or header is added, removed or
/// replaced, or when its package manager changes anything.
pub fn compute_host_fingerprint() -> String {
    let multiarch = format!("{ARCH}-linux-gnu");
    let mut directories = Vec::new();
    for prefix in ["/usr", "/usr/local"].map(Path::new) {
        directories.extend(["bin", "sbin"].map(|name| (prefix.join(name), true)));
        directories.extend(["lib", "lib64", "libexec", "include", "share"].map(|name| (prefix.join(name), false)));
        directories.push((prefix.join("lib").join(&multiarch), false));
    }
    // Each of these is a directory that changes with every package, or a file, which has no entries.
    let databases =
        ["/var/lib/dpkg/status", "/var/lib/pacman/local", "/lib/apk/db/installed", "/etc/ld.so.cache", "/bin"];
    directories.extend(databases.map(|path| (PathBuf::from(path), false)));
    directories.extend(["/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"].map(|path| (PathBuf::from(path), false)));
    let states: Vec<_> =
        directories.par_iter().map(|(path, includes_files)| list_entry_states(path, *includes_files)).collect();
    digest::compute_key(&states)
}
