//! The storage interface for a channel's files, and its implementation for a local directory.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};

use super::file_names::is_immutable;
use crate::cache::TempDirectory;
use crate::diagnostic::create_hinted_error;
use crate::fs::{self, SharedPermissions};
use crate::record::STATE_DIRECTORY;

#[derive(Default)]
pub struct DirectoryListing {
    /// The version token of each file, by file name.
    pub version_tokens: BTreeMap<String, String>,
    /// The mtime of each file in Unix milliseconds, by file name.
    pub mtimes: BTreeMap<String, i64>,
    pub directories: Vec<String>,
}

/// A file of a channel in the local file system. A downloaded copy is deleted when this value is dropped.
pub struct LocalFile {
    pub path: PathBuf,
    _temp_directory: Option<TempDirectory>,
}

impl LocalFile {
    /// `path` is inside `temp_directory`.
    pub fn from_download(path: PathBuf, temp_directory: TempDirectory) -> Self {
        Self { path, _temp_directory: Some(temp_directory) }
    }
}

/// What an upload does if its destination exists.
#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Replace,
    Skip,
}

/// Paths are relative and use `/`. Writes are atomic, and the version token of a file changes with each write.
pub trait Storage: Send + Sync {
    /// The last component of its location.
    fn get_name(&self) -> String;
    /// How many files to process in parallel.
    fn get_concurrency(&self) -> usize;
    /// The listing is empty if `directory` does not exist.
    fn list(&self, directory: &str) -> Result<DirectoryListing>;
    /// `None` if `path` does not exist.
    fn get_version_token(&self, path: &str) -> Result<Option<String>>;
    /// `None` if `path` does not exist.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>>;
    /// Makes the file at `path` available locally, by a download if necessary.
    fn fetch_file(&self, path: &str) -> Result<LocalFile>;
    /// Writes `bytes` unless another writer has changed `path` since it had `version_token` (`None` for a missing
    /// file), and returns whether it wrote.
    fn write(&self, path: &str, bytes: Vec<u8>, version_token: Option<&str>) -> Result<bool>;
    /// Copies `source` to `path`. Returns the new version token, or `None` if `if_exists` made it skip the copy.
    fn upload(&self, path: &str, source: &Path, if_exists: IfExists) -> Result<Option<String>>;
    fn remove(&self, path: &str) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// For files that can be built again.
    Buffered,
    /// After a power failure, a file is complete or absent.
    Synced,
}

/// A channel in a local directory. One file lock excludes other writers, so writes need no condition.
pub struct Directory {
    root: PathBuf,
    /// `None` if the directory is open read-only.
    lock: Option<std::fs::File>,
    /// Numbers the temporary files in `.diecast/incoming`.
    temp_file_count: AtomicUsize,
    sharing: SharedPermissions,
    durability: Durability,
}

fn compute_version_token(metadata: &Metadata) -> String {
    format!("{} {} {}.{}", metadata.len(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

fn ignore_not_found<T>(result: std::io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Network file systems lock only files that are open for writing. Local ones also lock a read-only file, such as
/// one that another user created without sharing it.
fn open_lock_file(path: &Path) -> std::io::Result<fs_err::File> {
    match fs_err::OpenOptions::new().write(true).create(true).truncate(false).open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && path.exists() => fs_err::File::open(path),
        result => result,
    }
}

fn add_permission_hint(error: anyhow::Error) -> anyhow::Error {
    if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::PermissionDenied) {
        return error;
    }
    let hint = "to share a channel, its owner makes the root directory group-writable and runs `diecast index` on it";
    create_hinted_error(format!("{error:#}"), hint)
}

impl Directory {
    pub fn open_read_only(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            lock: None,
            temp_file_count: AtomicUsize::new(0),
            sharing: SharedPermissions::default(),
            durability: Durability::Buffered,
        }
    }

    /// Creates `root` if necessary, blocks until its lock is acquired, and removes leftover temporary files.
    pub fn lock(root: &Path, durability: Durability) -> Result<Self> {
        Self::acquire_lock(root, durability).map_err(add_permission_hint)
    }

    fn acquire_lock(root: &Path, durability: Durability) -> Result<Self> {
        fs_err::create_dir_all(root)?;
        let sharing = SharedPermissions::from_root(root)?;
        let incoming_directory = Path::new(STATE_DIRECTORY).join("incoming");
        sharing.repair_directories(root)?;
        sharing.create_directories(root, &incoming_directory)?;
        let lock_path = root.join(STATE_DIRECTORY).join("lock");
        let lock = open_lock_file(&lock_path)?.into_file();
        sharing.apply_to_path(&lock_path)?;
        lock.lock().with_context(|| format!("cannot lock `{}`", root.display()))?;
        for leftover in fs_err::read_dir(root.join(incoming_directory))? {
            fs::remove(&leftover?.path())?;
        }
        Ok(Self { lock: Some(lock), sharing, durability, ..Self::open_read_only(root) })
    }

    fn sync_path(&self, path: &Path) -> std::io::Result<()> {
        if self.durability == Durability::Buffered {
            return Ok(());
        }
        match fs_err::File::open(path)?.sync_all() {
            // Some network file systems cannot sync a directory.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            result => result,
        }
    }

    /// Replaces `path` atomically with the temporary file that `write_temp_file` creates.
    fn write_atomically(&self, path: &str, write_temp_file: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        ensure!(self.lock.is_some(), "the channel `{}` is open read-only", self.root.display());
        let number = self.temp_file_count.fetch_add(1, Ordering::Relaxed);
        let temp_path = self.root.join(format!("{STATE_DIRECTORY}/incoming/{number}"));
        let result = write_temp_file(&temp_path).and_then(|()| self.persist_temp_file(&temp_path, path));
        if result.is_err() {
            // If this fails too, the next process to lock the directory removes the file.
            let _ = fs::remove(&temp_path);
        }
        result
            .map_err(add_permission_hint)
            .with_context(|| format!("cannot write `{}`", self.root.join(path).display()))
    }

    /// Sets the permissions of `temp_path`, and renames it to `path`.
    fn persist_temp_file(&self, temp_path: &Path, path: &str) -> Result<()> {
        let parent = Path::new(path).parent().unwrap_or(Path::new(""));
        fs::set_mode(temp_path, 0o644)?;
        self.sharing.apply_to_path(temp_path)?;
        self.sync_path(temp_path)?;
        self.sharing.create_directories(&self.root, parent)?;
        fs::move_path(temp_path, &self.root.join(path))?;
        // One sync of a directory covers all earlier renames in it, and index files are written last.
        if !is_immutable(path) {
            self.sync_path(&self.root.join(parent))?;
        }
        Ok(())
    }
}

impl Storage for Directory {
    fn get_name(&self) -> String {
        self.root.canonicalize().unwrap_or_default().file_name().unwrap_or_default().display().to_string()
    }

    fn get_concurrency(&self) -> usize {
        rayon::current_num_threads()
    }

    fn list(&self, directory: &str) -> Result<DirectoryListing> {
        let mut listing = DirectoryListing::default();
        let Some(entries) = ignore_not_found(fs_err::read_dir(self.root.join(directory)))? else { return Ok(listing) };
        for entry in entries {
            let entry = entry?;
            let Some(metadata) = ignore_not_found(fs_err::metadata(entry.path()))? else { continue };
            let Ok(name) = entry.file_name().into_string() else { continue };
            if metadata.is_dir() {
                listing.directories.push(name);
            } else if metadata.is_file() {
                let mtime = metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000);
                listing.mtimes.insert(name.clone(), mtime);
                listing.version_tokens.insert(name, compute_version_token(&metadata));
            }
        }
        Ok(listing)
    }

    fn get_version_token(&self, path: &str) -> Result<Option<String>> {
        let metadata = ignore_not_found(fs_err::metadata(self.root.join(path)))?;
        Ok(metadata.as_ref().map(compute_version_token))
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        ignore_not_found(fs_err::read(self.root.join(path)))
    }

    fn fetch_file(&self, path: &str) -> Result<LocalFile> {
        let path = self.root.join(path);
        // A file that this user cannot open is an error here, so that it is not reported as corrupt.
        fs_err::File::open(&path)?;
        Ok(LocalFile { path, _temp_directory: None })
    }

    fn write(&self, path: &str, bytes: Vec<u8>, _version_token: Option<&str>) -> Result<bool> {
        self.write_atomically(path, |temp_path| Ok(std::fs::write(temp_path, bytes)?))?;
        Ok(true)
    }

    fn upload(&self, path: &str, source: &Path, if_exists: IfExists) -> Result<Option<String>> {
        if if_exists == IfExists::Skip && fs::exists(&self.root.join(path)) {
            return Ok(None);
        }
        self.write_atomically(path, |temp_path| {
            fs_err::copy(source, temp_path)?;
            Ok(())
        })?;
        self.get_version_token(path)
    }

    fn remove(&self, path: &str) -> Result<()> {
        Ok(fs::remove(&self.root.join(path))?)
    }
}
