//! The directories under `tmp`, each of which contains the temporary files of one diecast process.
//!
//! A process holds a lock on its directory while it runs, so an unlocked directory is abandoned.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::fs;

/// The subdirectory of the cache that contains the run directories.
pub const RUNS_DIRECTORY: &str = "tmp";
/// The file that marks a run directory. Its mtime is the start time of the run.
pub const RUN_MARKER: &str = ".diecast-run";
/// The symlink from a run directory to a second one on another file system.
pub const EXTERNAL_SYMLINK: &str = "elsewhere";

pub struct RunDirectory {
    pub path: PathBuf,
    /// The lock on `path`. `None` if a running process holds it.
    lock: Option<File>,
}

impl RunDirectory {
    pub fn is_abandoned(&self) -> bool {
        self.lock.is_some()
    }
}

/// Lists the run directories in `cache_root`, and locks the abandoned ones.
pub fn list_run_directories(cache_root: &Path) -> Result<Vec<RunDirectory>> {
    let mut directories = Vec::new();
    for entry in fs_err::read_dir(cache_root.join(RUNS_DIRECTORY))? {
        let path = entry?.path();
        if is_run_directory(&path)
            && let Ok(file) = File::open(&path)
        {
            let lock = if file.try_lock().is_ok() { Some(file) } else { None };
            directories.push(RunDirectory { path, lock });
        }
    }
    Ok(directories)
}

fn is_run_directory(path: &Path) -> bool {
    fs::is_directory(path) && path.join(RUN_MARKER).is_file()
}

/// Removes the run directory `path` and the target of its [`EXTERNAL_SYMLINK`].
pub fn remove_run_directory(path: &Path) {
    if let Ok(external_directory) = path.join(EXTERNAL_SYMLINK).read_link() {
        remove_if_marked(&external_directory);
    }
    remove_if_marked(path);
}

/// Removes [`RUN_MARKER`] last, so that the next run removes whatever this call could not.
fn remove_if_marked(directory: &Path) {
    if !is_run_directory(directory) {
        return;
    }
    let mut has_failed = false;
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_name() != RUN_MARKER && fs::remove(&entry.path()).is_err() {
            has_failed = true;
        }
    }
    if !has_failed {
        let _ = fs::remove(directory);
    }
}
