//! Maintains a directory or a bucket as a channel: packages are added atomically, and the index lists those present.
//!
//! A package is read only if its version token differs from the cached one, which also detects a file that was replaced
//! under the same name. Each index file is replaced atomically, and never with an older view of the channel.

mod documents;
mod entry;
mod file_names;
mod index_cache;
mod log;
mod page;
mod patches;
mod published_files;
mod repodata;
mod s3;
mod sidecars;
mod storage;
mod tied_builds;
mod update;

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
pub use entry::{Entry, Packages};
pub use file_names::{is_package, split_extension};
use index_cache::IndexCache;
pub use index_cache::read_cached_entries;
pub use log::{Actor, LogAction, LogEvent, LoggedFile, PATH as LOG_PATH, PublishLog, YankState};
pub use page::{GENERATOR_TAG, encode_path_segment, escape_markup, is_generated_page};
use parking_lot::Mutex;
use patches::Instructions;
pub use patches::Patches;
use published_files::read_repodata;
use rattler_conda_types::Subdir;
pub use s3::Bucket;
pub use sidecars::{SIDECAR_SUFFIX, extend_sidecar, split_sidecar};
use storage::{Directory, Durability};
pub use storage::{IfExists, LocalFile, Storage};
use tied_builds::TiedBuilds;
use update::Updater;

use crate::model::Clock;
use crate::record::repodata_document::Record;
use crate::{digest, parallel};

const MAX_REWRITE_ATTEMPTS: usize = 100;

#[derive(Default)]
pub struct IndexSummary {
    /// How many packages the index lists.
    pub listed_count: usize,
    /// How many archives had to be opened.
    pub read_count: usize,
    /// One error for each file that is corrupt, misnamed or in the wrong subdir.
    pub errors: Vec<anyhow::Error>,
    /// The paths that the index lists as removed.
    pub removed_paths: Vec<String>,
}

/// The new contents of the file at `path`.
struct FileUpdate {
    path: String,
    bytes: Vec<u8>,
}

pub struct Index {
    pub storage: Box<dyn Storage>,
    caches: Mutex<BTreeMap<Subdir, IndexCache>>,
    /// The digests of packages that are known to be intact, and so need not be decompressed.
    trusted_digests: Mutex<BTreeSet<String>>,
    /// The patch instructions that the published index was written with, for each subdir where this process has
    /// replaced them.
    replaced_instructions: Mutex<BTreeMap<Subdir, Instructions>>,
    /// The publish log, and the version token that it had before it was read.
    cached_log: Mutex<(Option<String>, Arc<PublishLog>)>,
}

impl Index {
    pub fn new(storage: impl Storage + 'static) -> Self {
        Self {
            storage: Box::new(storage),
            caches: Mutex::default(),
            trusted_digests: Mutex::default(),
            replaced_instructions: Mutex::default(),
            cached_log: Mutex::default(),
        }
    }

    /// Opens `directory` for writing. Creates it if necessary, and blocks while another process has it locked.
    pub fn lock(directory: &Path) -> Result<Self> {
        Directory::lock(directory, Durability::Buffered).map(Self::new)
    }

    /// Like [`Index::lock`], for a published channel: each file is synced to disk before it is renamed.
    pub fn lock_published(directory: &Path) -> Result<Self> {
        Directory::lock(directory, Durability::Synced).map(Self::new)
    }

    /// Opens `directory` read-only. It need not exist.
    pub fn open_read_only(directory: &Path) -> Self {
        Self::new(Directory::open_read_only(directory))
    }

    /// The sha256 of the package at `path`, if the file is unchanged since it was indexed.
    pub fn find_indexed_sha256(&self, path: &str) -> Result<Option<String>> {
        let Some((subdir, file_name)) = path.split_once('/') else { return Ok(None) };
        let Ok(subdir) = subdir.parse() else { return Ok(None) };
        let Some(version_token) = self.storage.get_version_token(path)? else { return Ok(None) };
        self.with_cache(subdir, |cache| {
            Ok(cache.find_entry(file_name, &version_token).map(|entry| entry.sha256().to_owned()))
        })
    }

    /// The sha256 of the file at `path`, or `None` if it does not exist.
    pub fn find_sha256(&self, path: &str) -> Result<Option<String>> {
        if let Some(sha256) = self.find_indexed_sha256(path)? {
            return Ok(Some(sha256));
        }
        if self.storage.get_version_token(path)?.is_none() {
            return Ok(None);
        }
        let file = self.storage.fetch_file(path)?;
        Ok(Some(digest::compute_file_sha256(&file.path)?))
    }

    /// Copies `source` to `path`, and replaces a different file there. The caller guarantees that a file with this
    /// `sha256` is intact, so the next update of this `Index` only hashes it.
    pub fn put_file(&self, source: &Path, path: &str, sha256: &str) -> Result<()> {
        self.trusted_digests.lock().insert(sha256.to_owned());
        if self.find_sha256(path)?.as_deref() != Some(sha256) {
            self.storage.upload(path, source, IfExists::Replace)?;
        }
        Ok(())
    }

    /// The caller guarantees that the files with these `digests` are intact.
    pub fn trust_digests(&self, digests: BTreeSet<String>) {
        self.trusted_digests.lock().extend(digests);
    }

    /// Caches the `entry` of a package that has just been uploaded, so that the next update does not read it.
    pub fn cache_entry(&self, subdir: Subdir, file_name: &str, version_token: String, entry: Arc<Entry>) -> Result<()> {
        self.with_cache(subdir, |cache| {
            cache.insert_entry(file_name, version_token, entry);
            Ok(())
        })
    }

    /// Makes the next scan verify the packages that an earlier diecast indexed without verification.
    pub fn evict_unverified_entries(&self) -> Result<()> {
        for subdir in self.list_subdirs()? {
            self.with_cache(subdir, |cache| {
                cache.evict_unverified_entries();
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The packages that are present, whether or not the index lists them. Errors for those that cannot be read are
    /// added to `summary`.
    pub fn scan_packages(&self, summary: &mut IndexSummary) -> Result<BTreeMap<Subdir, Packages>> {
        let mut packages = BTreeMap::new();
        for subdir in self.list_subdirs()? {
            let listing = self.storage.list(subdir.as_str())?;
            packages.insert(subdir, self.scan_subdir(subdir, &listing.version_tokens, summary)?);
        }
        Ok(packages)
    }

    /// The current publish log, which is empty if the channel has none.
    pub fn read_log(&self) -> Result<Arc<PublishLog>> {
        let version_token = self.storage.get_version_token(log::PATH)?;
        let mut cached = self.cached_log.lock();
        if cached.0 != version_token {
            *cached = (version_token, Arc::new(PublishLog::parse(&self.storage.read(log::PATH)?.unwrap_or_default())?));
        }
        Ok(cached.1.clone())
    }

    /// Logs `event` for those of its files for which the log does not have it yet.
    pub fn append_to_log(&self, event: &LogEvent) -> Result<()> {
        self.rewrite_file(log::PATH, |old_bytes| log::append_event(old_bytes.unwrap_or_default(), event))
    }

    /// The records that the repodata of `subdir` lists, by file name.
    pub fn read_records(&self, subdir: Subdir) -> Result<BTreeMap<String, Record>> {
        let packages = read_repodata(&*self.storage, subdir)?.packages;
        Ok(packages.into_iter().map(|(file_name, listed)| (file_name, listed.record)).collect())
    }

    /// The paths of the files that are yanked, or that the repodata lists as removed.
    pub fn list_withdrawn_paths(&self) -> Result<BTreeSet<String>> {
        let mut paths: BTreeSet<String> = self.read_log()?.iter_yanked_paths().cloned().collect();
        for subdir in self.list_subdirs()? {
            let removed = read_repodata(&*self.storage, subdir)?.removed;
            paths.extend(removed.into_iter().map(|file_name| format!("{subdir}/{file_name}")));
        }
        Ok(paths)
    }

    /// Brings the index up to date, and `index.html` if diecast wrote it. All new packages get the same index time.
    pub fn update(&self, clock: Clock) -> Result<IndexSummary> {
        Updater::new(self, clock().as_millisecond(), BTreeMap::new()).update_channel()
    }

    /// Makes the packages at `paths` the newest of their name, version and build number, and equally new, so that
    /// solves prefer them to earlier builds regardless of the order in which they finished. Call it after an update,
    /// with all packages that one run added to an output directory. It writes nothing if they are the newest already.
    pub fn mark_newest(&self, paths: &[String], clock: Clock) -> Result<()> {
        let now = clock().as_millisecond();
        let mut tied_builds = TiedBuilds::default();
        for subdir in self.list_subdirs()? {
            tied_builds.add_subdir(&read_repodata(&*self.storage, subdir)?);
        }
        let timestamp_overrides = tied_builds.compute_timestamp_overrides(paths, now);
        if !timestamp_overrides.is_empty() {
            Updater::new(self, now, timestamp_overrides).update_channel()?;
        }
        Ok(())
    }

    /// Stores `patches` in the channel, where every later update applies them.
    pub fn store_patches(&self, patches: &Patches) -> Result<()> {
        for (subdir, bytes) in &patches.files {
            // Invalid instructions were never applied, and this call replaces them.
            let previous = Instructions::read(&*self.storage, *subdir).ok().flatten().unwrap_or_default();
            self.replaced_instructions.lock().entry(*subdir).or_insert(previous);
            self.rewrite_file(&format!("{subdir}/{}", patches::FILE_NAME), |_| Ok(bytes.clone()))?;
        }
        Ok(())
    }

    /// Writes `index.html`, which every later update regenerates.
    pub fn write_page(&self) -> Result<()> {
        self.rewrite_file(page::PATH, |old_page| {
            if old_page.is_some_and(|old_page| !page::has_generator_tag(old_page)) {
                bail!("the channel has an `{}` that diecast did not write; move or delete it first", page::PATH);
            }
            let mut subdirs = Vec::new();
            for (subdir, packages) in self.scan_packages(&mut IndexSummary::default())? {
                subdirs.push((read_repodata(&*self.storage, subdir)?, packages));
            }
            let log = self.read_log()?;
            Ok(page::render_page(&self.storage.get_name(), &subdirs, &log, &self.list_logged_wheels(&log)?)
                .into_bytes())
        })
    }

    /// The paths of the files in each directory that `log` has a wheel in.
    fn list_logged_wheels(&self, log: &PublishLog) -> Result<BTreeSet<String>> {
        let wheels = log.files.values().flat_map(|history| &history.wheels);
        let directories: BTreeSet<&str> = wheels.filter_map(|path| Some(path.rsplit_once('/')?.0)).collect();
        let paths =
            parallel::try_map(self.storage.get_concurrency(), directories.into_iter().collect(), |directory| {
                let file_names = self.storage.list(directory)?.version_tokens.into_keys();
                Ok(Vec::from_iter(file_names.map(|file_name| format!("{directory}/{file_name}"))))
            })?;
        Ok(paths.into_iter().flatten().collect())
    }

    /// Replaces the file at `path` with the result of `generate`, unless it is equal. `generate` receives the current
    /// contents, and is called again if another process changes the file concurrently.
    pub fn rewrite_file(&self, path: &str, generate: impl Fn(Option<&[u8]>) -> Result<Vec<u8>>) -> Result<()> {
        self.rewrite_files(&[path.to_owned()], || {
            let old_bytes = self.storage.read(path)?;
            let bytes = generate(old_bytes.as_deref())?;
            if old_bytes.as_ref() == Some(&bytes) {
                return Ok(Vec::new());
            }
            Ok(vec![FileUpdate { path: path.to_owned(), bytes }])
        })
    }

    /// Writes, in order, the files that `generate` derives from the channel. The version tokens of `paths` are read
    /// before `generate` runs and each write is conditional on its token, so an older view never replaces a newer one.
    fn rewrite_files(&self, paths: &[String], mut generate: impl FnMut() -> Result<Vec<FileUpdate>>) -> Result<()> {
        'attempts: for _ in 0..MAX_REWRITE_ATTEMPTS {
            let mut version_tokens = BTreeMap::new();
            for path in paths {
                version_tokens.insert(path, self.storage.get_version_token(path)?);
            }
            for FileUpdate { path, bytes } in generate()? {
                if !self.storage.write(&path, bytes, version_tokens[&path].as_deref())? {
                    tracing::debug!("another process changed `{path}`; regenerating it");
                    continue 'attempts;
                }
            }
            return Ok(());
        }
        bail!(
            "another process changed `{}` during each of {MAX_REWRITE_ATTEMPTS} attempts; try again",
            paths.join("`, `")
        )
    }

    /// The subdirs that exist, and always `noarch`.
    fn list_subdirs(&self) -> Result<BTreeSet<Subdir>> {
        let directories = self.storage.list("")?.directories;
        let mut subdirs: BTreeSet<Subdir> = directories.iter().filter_map(|name| name.parse().ok()).collect();
        subdirs.insert(Subdir::NoArch);
        Ok(subdirs)
    }

    /// Calls `operation` with the cache of `subdir`, which is loaded on first use.
    fn with_cache<T>(&self, subdir: Subdir, operation: impl FnOnce(&mut IndexCache) -> Result<T>) -> Result<T> {
        let mut caches = self.caches.lock();
        let cache = match caches.entry(subdir) {
            btree_map::Entry::Occupied(occupied) => occupied.into_mut(),
            btree_map::Entry::Vacant(vacant) => vacant.insert(IndexCache::load(&*self.storage, subdir)?),
        };
        operation(cache)
    }

    /// The valid packages among `version_tokens`, which has every file of `subdir`.
    fn scan_subdir(
        &self,
        subdir: Subdir,
        version_tokens: &BTreeMap<String, String>,
        summary: &mut IndexSummary,
    ) -> Result<Packages> {
        let scan = self.with_cache(subdir, |cache| {
            let trusted_digests = self.trusted_digests.lock().clone();
            cache.scan_files(&*self.storage, subdir, version_tokens, trusted_digests)
        })?;
        summary.read_count += scan.read_count;
        summary.errors.extend(scan.errors);
        Ok(scan.packages)
    }
}
