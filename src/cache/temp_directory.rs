//! Temporary directories that are removed on background threads, so that the next step need not wait.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::fs;

/// Removal mostly waits for the disk, above all on a file system that is mounted with `discard`.
const REMOVAL_CONCURRENCY: usize = 8;

/// Keeps the waiting threads off rayon's global pool, where they would delay the next step.
fn remove_on_own_pool(path: &Path) {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(REMOVAL_CONCURRENCY).build().ok());
    if let Some(pool) = &*POOL {
        let _ = pool.install(|| fs::remove(path));
    }
}

/// The threads that are removing directories. All clones share one list.
#[derive(Debug, Clone, Default)]
pub(super) struct RemovalThreads(Arc<Mutex<Vec<JoinHandle<()>>>>);

impl RemovalThreads {
    /// Starts removing `path`. If that fails, the directory is removed with the run directory that contains it.
    fn spawn_removal(&self, path: PathBuf) {
        let mut threads = self.0.lock();
        threads.retain(|thread| !thread.is_finished());
        if let Ok(thread) = thread::Builder::new().spawn(move || remove_on_own_pool(&path)) {
            threads.push(thread);
        }
    }

    /// Waits for every removal that has started.
    pub(super) fn join_all(&self) {
        let threads = std::mem::take(&mut *self.0.lock());
        for thread in threads {
            let _ = thread.join();
        }
    }
}

/// A directory that is removed after this value is dropped, and at the latest by `Cache::close`.
#[derive(Debug)]
pub struct TempDirectory {
    path: PathBuf,
    removal_threads: RemovalThreads,
}

impl TempDirectory {
    /// Takes ownership of the existing directory `path`.
    pub(super) fn new(path: PathBuf, removal_threads: &RemovalThreads) -> Self {
        Self { path, removal_threads: removal_threads.clone() }
    }
}

impl Deref for TempDirectory {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        // An empty directory needs no thread.
        if std::fs::remove_dir(&self.path).is_err() && fs::exists(&self.path) {
            self.removal_threads.spawn_removal(std::mem::take(&mut self.path));
        }
    }
}
