//! The cache directory: entries that are inserted atomically and never modified, and the temporary files of each run.
//!
//! An entry is verified when it is used, and a damaged one counts as missing. The directory may also contain the
//! user's own files, so a path is deleted only if it has diecast's marker file or is named like a key.
//!
//! Any number of processes may share the cache. Each holds a lock on its own directory under `tmp`, so that the next
//! run can identify the files of a killed process, and so that pruning skips the entries that may be in use.

mod bucket;
mod checksum;
mod prune;
mod run_directory;
mod size_limit;
mod temp_directory;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::SystemTime;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::bucket::CacheBucket;
pub use self::checksum::CHECKSUM_FILE;
pub use self::prune::{BucketUsage, PruneOptions, PruneSummary};
use self::run_directory::{
    EXTERNAL_SYMLINK, RUN_MARKER, RUNS_DIRECTORY, RunDirectory, list_run_directories, remove_run_directory,
};
pub use self::size_limit::DEFAULT_MAX_BYTES;
use self::temp_directory::RemovalThreads;
pub use self::temp_directory::TempDirectory;
use crate::fs;

/// The subdirectory of the cache that contains the lock file of each key.
const LOCKS_DIRECTORY: &str = "locks";

pub struct Cache {
    root: PathBuf,
    /// The parent of this process's temporary directories.
    run_directory: TempDirectory,
    /// The lock on `run_directory`. A directory outside the cache is not inspected by others, and needs none.
    _run_lock: Option<File>,
    temp_directory_count: AtomicUsize,
    /// An upper estimate of what this process has added to the entries.
    added_bytes: AtomicI64,
    /// The directory entries that this process has verified or written.
    verified_entries: Mutex<HashSet<PathBuf>>,
    /// By the key of each environment that this process has looked up.
    verification_locks: Mutex<BTreeMap<String, Arc<Mutex<()>>>>,
    used_environments: Mutex<BTreeSet<String>>,
    /// Shared with each [`TempDirectory`] and each cache derived from this one.
    removal_threads: RemovalThreads,
}

impl Cache {
    /// Opens or creates the cache at `root`, and removes the temporary files of processes that were killed.
    pub fn open(root: &Path) -> Result<Self> {
        Self::start_run(root).with_context(|| format!("cannot use the cache directory `{}`", root.display()))
    }

    fn start_run(root: &Path) -> Result<Self> {
        fs_err::create_dir_all(root.join(RUNS_DIRECTORY))?;
        let root = fs_err::canonicalize(root)?;
        let runs_directory = root.join(RUNS_DIRECTORY);
        let removal_threads = RemovalThreads::default();

        // No process may inspect a run directory between its creation and its locking.
        let runs_lock = fs::lock_exclusive(&runs_directory)?;
        let mut abandoned_runs = list_run_directories(&root)?;
        abandoned_runs.retain(RunDirectory::is_abandoned);
        let run_path = tempfile::Builder::new().prefix("run-").tempdir_in(runs_directory)?.keep();
        let run_directory = TempDirectory::new(run_path, &removal_threads);
        let run_lock = fs::lock_exclusive(&run_directory)?;
        fs_err::write(run_directory.join(RUN_MARKER), "")?;
        drop(runs_lock);

        for run in abandoned_runs {
            remove_run_directory(&run.path);
        }
        Ok(Self {
            root,
            run_directory,
            _run_lock: Some(run_lock),
            temp_directory_count: AtomicUsize::new(0),
            added_bytes: AtomicI64::new(0),
            verified_entries: Mutex::default(),
            verification_locks: Mutex::default(),
            used_environments: Mutex::default(),
            removal_threads,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the same cache with its temporary files in `directory`. Nothing can be inserted across file systems.
    pub fn with_temp_directory_in(&self, directory: &Path) -> Result<Self> {
        let run_path = tempfile::Builder::new().prefix("diecast-").tempdir_in(directory)?.keep();
        let run_directory = TempDirectory::new(run_path, &self.removal_threads);
        fs_err::write(run_directory.join(RUN_MARKER), "")?;
        // The process that removes `self.run_directory` follows this symlink and removes the new directory too.
        let symlink_path = self.run_directory.join(EXTERNAL_SYMLINK);
        fs::remove(&symlink_path)?;
        fs_err::os::unix::fs::symlink(&*run_directory, symlink_path)?;
        Ok(Self {
            root: self.root.clone(),
            run_directory,
            _run_lock: None,
            temp_directory_count: AtomicUsize::new(0),
            added_bytes: AtomicI64::new(0),
            verified_entries: Mutex::default(),
            verification_locks: Mutex::default(),
            used_environments: Mutex::default(),
            removal_threads: self.removal_threads.clone(),
        })
    }

    /// Removes all temporary directories of this run, including those whose [`TempDirectory`] is still alive.
    pub fn close(&self) {
        self.removal_threads.join_all();
        remove_run_directory(&self.run_directory);
    }

    pub fn create_temp_directory(&self) -> Result<TempDirectory> {
        let index = self.temp_directory_count.fetch_add(1, Ordering::Relaxed);
        let path = self.run_directory.join(index.to_string());
        fs_err::create_dir(&path)?;
        Ok(TempDirectory::new(path, &self.removal_threads))
    }

    /// Returns the path of the entry `key`, which need not exist.
    pub fn get_entry_path(&self, bucket: CacheBucket, key: &str) -> PathBuf {
        self.root.join(bucket.directory_name()).join(key)
    }

    /// Returns the path of the entry `key` if it exists, and updates its mtime so that it is not pruned during this run.
    pub fn find_entry(&self, bucket: CacheBucket, key: &str) -> Result<Option<PathBuf>> {
        let path = self.get_entry_path(bucket, key);
        let lookup_lock = File::open(&self.root)?;
        lookup_lock.lock_shared()?;
        match fs::touch(&path) {
            Ok(()) => Ok(Some(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot use `{}`", path.display())),
        }
    }

    /// Locks `key` against other threads and processes until the result is dropped.
    pub fn lock_entry(&self, bucket: CacheBucket, key: &str) -> Result<File> {
        let locks_directory = self.root.join(LOCKS_DIRECTORY);
        let path = locks_directory.join(format!("{}-{key}", bucket.directory_name()));
        fs_err::create_dir_all(locks_directory)?;
        fs_err::File::create(&path)?;
        fs::lock_exclusive(&path)
    }

    /// Returns the path of the directory entry `key` if it exists and is undamaged.
    pub fn find_directory(&self, bucket: CacheBucket, key: &str) -> Result<Option<PathBuf>> {
        let Some(path) = self.find_entry(bucket, key)? else { return Ok(None) };
        // An environment is large, and concurrent tasks need the same one.
        let verification_lock = (bucket == CacheBucket::Environments)
            .then(|| self.verification_locks.lock().entry(key.to_owned()).or_default().clone());
        let _guard = verification_lock.as_ref().map(|lock| lock.lock());
        let is_verified = self.verified_entries.lock().contains(&path);
        if !is_verified && checksum::verify_directory(bucket, &path).is_none() {
            return Ok(None);
        }
        self.verified_entries.lock().insert(path.clone());
        Ok(Some(path))
    }

    /// The keys of the environments that this process has used.
    pub fn list_used_environments(&self) -> Vec<String> {
        self.used_environments.lock().iter().cloned().collect()
    }

    /// Moves the directory `source` into the cache. An undamaged entry is kept, since another process may be using it.
    pub fn insert_directory(&self, bucket: CacheBucket, key: &str, source: &Path) -> Result<PathBuf> {
        self.count_added_bytes(checksum::write_directory_checksum(bucket, source)?);
        let _replace_lock = self.lock_entry(bucket, &format!("{key}-replace"))?;
        if let Some(path) = self.find_directory(bucket, key)? {
            return Ok(path);
        }
        self.discard_entry(bucket, key)?;
        let path = self.insert_entry(bucket, key, source)?;
        self.verified_entries.lock().insert(path.clone());
        Ok(path)
    }

    /// Returns the path of the directory entry `key`. If it is missing or damaged, `populate` writes its contents first.
    pub fn get_or_insert_directory(
        &self,
        bucket: CacheBucket,
        key: &str,
        populate: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        if bucket == CacheBucket::Environments {
            self.used_environments.lock().insert(key.to_owned());
        }
        if let Some(path) = self.find_directory(bucket, key)? {
            return Ok(path);
        }
        let _populate_lock = self.lock_entry(bucket, key)?;
        if let Some(path) = self.find_directory(bucket, key)? {
            return Ok(path);
        }
        let temp_directory = self.create_temp_directory()?;
        populate(&temp_directory)?;
        self.insert_directory(bucket, key, &temp_directory)
    }

    /// Moves the file or directory `source` into the cache. An existing directory entry is kept.
    pub fn insert_entry(&self, bucket: CacheBucket, key: &str, source: &Path) -> Result<PathBuf> {
        let path = self.get_entry_path(bucket, key);
        fs_err::create_dir_all(self.root.join(bucket.directory_name()))?;
        fs::touch(source)?;
        self.count_added_bytes(fs_err::metadata(source)?.len());
        match fs_err::rename(source, &path) {
            Ok(()) => Ok(path),
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(path),
            Err(error) => Err(error.into()),
        }
    }

    /// Moves the directory entry `key` out of the cache, for this run to change. `None` if it is missing or damaged.
    pub fn take_directory(&self, bucket: CacheBucket, key: &str) -> Result<Option<TempDirectory>> {
        let Some(path) = self.find_entry(bucket, key)? else { return Ok(None) };
        self.verified_entries.lock().remove(&path);
        let directory = self.create_temp_directory()?;
        // The rename fails if another process has just taken the same entry.
        let allocated_bytes =
            std::fs::rename(path, &*directory).ok().and_then(|()| checksum::verify_directory(bucket, &directory));
        Ok(allocated_bytes.map(|bytes| {
            self.added_bytes.fetch_sub(bytes.cast_signed(), Ordering::Relaxed);
            directory
        }))
    }

    /// Returns the directory `key`, which it creates if necessary. It has no checksum: what writes to it verifies it.
    pub fn open_mutable_entry(&self, bucket: CacheBucket, key: &str) -> Result<PathBuf> {
        match self.find_entry(bucket, key)? {
            Some(path) if fs::is_directory(&path) => Ok(path),
            _ => {
                let path = self.get_entry_path(bucket, key);
                let _ = std::fs::remove_file(&path);
                fs_err::create_dir_all(&path)?;
                Ok(path)
            }
        }
    }

    pub fn count_added_bytes(&self, byte_count: u64) {
        self.added_bytes.fetch_add(byte_count.cast_signed(), Ordering::Relaxed);
    }

    /// If this run may have taken the cache over `max_bytes`, removes entries that no running process has used.
    pub fn enforce_size_limit(&self, max_bytes: u64) -> Result<()> {
        let added_bytes = self.added_bytes.swap(0, Ordering::Relaxed);
        if added_bytes == 0 {
            return Ok(());
        }
        size_limit::enforce_limit(&self.root, added_bytes, max_bytes, |max_bytes| {
            let options = PruneOptions { older_than: None, max_bytes: Some(max_bytes) };
            let summary = prune::prune_entries(
                &self.root,
                None,
                &self.create_temp_directory()?,
                &options,
                SystemTime::UNIX_EPOCH,
            )?;
            Ok(summary.remaining_bytes)
        })
    }

    /// Removes the damaged or outdated entry `key`, if it exists.
    pub fn discard_entry(&self, bucket: CacheBucket, key: &str) -> Result<()> {
        let Some(path) = self.find_entry(bucket, key)? else { return Ok(()) };
        tracing::debug!(bucket = bucket.directory_name(), key, "discarding a damaged or outdated cache entry");
        self.verified_entries.lock().remove(&path);
        let trash_directory = self.create_temp_directory()?;
        // The rename fails if another process has just discarded the same entry.
        let _ = std::fs::rename(path, trash_directory.join("discarded"));
        Ok(())
    }

    /// Reads the JSON entry `key`. A damaged entry counts as missing.
    pub fn read_json<T: DeserializeOwned>(&self, bucket: CacheBucket, key: &str) -> Option<T> {
        let path = self.find_entry(bucket, key).ok()??;
        let contents = std::fs::read(path).ok()?;
        let Some(json) = checksum::strip_checksum(&contents) else {
            tracing::debug!(bucket = bucket.directory_name(), key, "ignoring a damaged cache entry");
            return None;
        };
        serde_json::from_slice(json).ok()
    }

    /// Stores `value` as the JSON entry `key`.
    pub fn write_json(&self, bucket: CacheBucket, key: &str, value: &impl Serialize) -> Result<()> {
        let temp_directory = self.create_temp_directory()?;
        let temp_path = temp_directory.join("value");
        let json = serde_json::to_vec(value)?;
        fs_err::write(&temp_path, checksum::prepend_checksum(&json))?;
        self.insert_entry(bucket, key, &temp_path)?;
        Ok(())
    }

    pub fn measure_usage(&self) -> Vec<BucketUsage> {
        prune::measure_usage(&self.root)
    }

    /// Removes the entries that `options` selects.
    pub fn prune_entries(&self, options: &PruneOptions, now: SystemTime) -> Result<PruneSummary> {
        let trash_directory = self.create_temp_directory()?;
        prune::prune_entries(&self.root, Some(&self.run_directory), &trash_directory, options, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn close_waits_for_the_removals_of_a_derived_cache() {
        let root = tempfile::tempdir().unwrap();
        let external = tempfile::tempdir().unwrap();
        let cache = Cache::open(root.path()).unwrap();
        let derived_cache = cache.with_temp_directory_in(external.path()).unwrap();
        let temp_directory = derived_cache.create_temp_directory().unwrap();
        for index in 0..500 {
            fs_err::write(temp_directory.join(index.to_string()), "").unwrap();
        }
        // Without the symlink, only the background threads can remove the external directory.
        fs::remove(&cache.run_directory.join(EXTERNAL_SYMLINK)).unwrap();
        let path = temp_directory.to_path_buf();
        drop(temp_directory);
        cache.close();
        assert!(!path.exists());
    }
}
