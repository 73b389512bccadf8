//! Measures the cache and removes old entries, except those that a running process has used.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use regex::regex;
use serde::Serialize;

use super::LOCKS_DIRECTORY;
use super::bucket::CacheBucket;
use super::run_directory::{RUN_MARKER, RUNS_DIRECTORY, list_run_directories};
use crate::fs;

/// The disk usage of one bucket.
#[derive(Debug, Serialize)]
pub struct BucketUsage {
    #[serde(rename = "kind")]
    pub bucket_name: &'static str,
    #[serde(rename = "entries")]
    pub entry_count: usize,
    pub bytes: u64,
}

/// Selects the entries unused for `older_than`, then the least recently used until at most `max_bytes` remain.
pub struct PruneOptions {
    pub older_than: Option<Duration>,
    pub max_bytes: Option<u64>,
}

pub struct PruneSummary {
    pub removed_count: usize,
    pub freed_bytes: u64,
    pub remaining_bytes: u64,
}

/// An inode, which several entries can share: environments are hard links to the files of packages.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Inode {
    number: u64,
    allocated_bytes: u64,
}

impl Inode {
    fn from_metadata(metadata: &Metadata) -> Self {
        Self { number: metadata.ino(), allocated_bytes: metadata.blocks() * 512 }
    }
}

struct Entry {
    bucket: CacheBucket,
    path: PathBuf,
    last_used: SystemTime,
    inodes: HashSet<Inode>,
}

/// Lists the paths in `directory` whose names contain a digest, as all keys do. Any other path is the user's.
fn list_key_paths(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_key)).map(|entry| entry.path())
}

fn is_key(name: &str) -> bool {
    regex!(r"^([a-z0-9]+-)*[0-9a-f]{32,}(-[\w.-]+)?$").is_match(name)
}

fn read_mtime(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Collects the inodes of `path` and its descendants. An entry that another process removes concurrently has none.
fn collect_inodes(path: &Path) -> HashSet<Inode> {
    let descendants = fs::walk(path, |_, _| true).unwrap_or_default();
    let mut inodes: HashSet<_> = descendants.iter().map(|(_, metadata)| Inode::from_metadata(metadata)).collect();
    if let Ok(metadata) = path.metadata() {
        inodes.insert(Inode::from_metadata(&metadata));
    }
    inodes
}

fn list_entries(cache_root: &Path) -> Vec<Entry> {
    let mut entries = Vec::new();
    for bucket in CacheBucket::ALL {
        for path in list_key_paths(&cache_root.join(bucket.directory_name())) {
            let inodes = collect_inodes(&path);
            if let Some(last_used) = read_mtime(&path) {
                entries.push(Entry { bucket, path, last_used, inodes });
            }
        }
    }
    entries
}

/// Measures each bucket. An inode that several buckets share counts for the first.
pub fn measure_usage(cache_root: &Path) -> Vec<BucketUsage> {
    let entries = list_entries(cache_root);
    let mut counted_inodes = HashSet::new();
    let mut usages = Vec::new();
    for bucket in CacheBucket::ALL {
        let mut usage =
            BucketUsage { bucket_name: bucket.directory_name().trim_end_matches("-v1"), entry_count: 0, bytes: 0 };
        for entry in entries.iter().filter(|entry| entry.bucket == bucket) {
            usage.entry_count += 1;
            for inode in &entry.inodes {
                if counted_inodes.insert(*inode) {
                    usage.bytes += inode.allocated_bytes;
                }
            }
        }
        usages.push(usage);
    }
    usages
}

/// Moves the entries that `options` selects into `trash_directory`. It keeps those that any run but `ignored_run` has used.
pub fn prune_entries(
    cache_root: &Path,
    ignored_run: Option<&Path>,
    trash_directory: &Path,
    options: &PruneOptions,
    now: SystemTime,
) -> Result<PruneSummary> {
    let mut entries = list_entries(cache_root);
    // A build tree is large, and the only entry whose loss costs neither a download nor, with its objects cached, a compile.
    entries.sort_by_key(|entry| (entry.bucket != CacheBucket::Scripts, entry.last_used));
    let mut reference_counts: HashMap<Inode, usize> = HashMap::new();
    for inode in entries.iter().flat_map(|entry| &entry.inodes) {
        *reference_counts.entry(*inode).or_default() += 1;
    }
    let total_bytes: u64 = reference_counts.keys().map(|inode| inode.allocated_bytes).sum();

    // These locks keep other processes from looking up an entry, and from starting.
    let _lookup_lock = fs::lock_exclusive(cache_root)?;
    let _runs_lock = fs::lock_exclusive(&cache_root.join(RUNS_DIRECTORY))?;
    let earliest_start = find_earliest_start_of_other_runs(cache_root, ignored_run)?;
    let mut removed_count: usize = 0;
    let mut freed_bytes = 0;
    for entry in entries {
        let Some(last_used) = read_mtime(&entry.path) else { continue };
        if earliest_start.is_some_and(|start| last_used >= start) {
            continue;
        }
        let is_expired =
            options.older_than.is_some_and(|max_age| now.duration_since(last_used).is_ok_and(|age| age >= max_age));
        let is_over_limit = options.max_bytes.is_some_and(|max_bytes| total_bytes - freed_bytes > max_bytes);
        if !is_expired && !is_over_limit {
            continue;
        }
        fs_err::rename(&entry.path, trash_directory.join(removed_count.to_string()))?;
        removed_count += 1;
        for inode in entry.inodes {
            let reference_count = reference_counts.entry(inode).or_default();
            *reference_count -= 1;
            if *reference_count == 0 {
                freed_bytes += inode.allocated_bytes;
            }
        }
    }
    if earliest_start.is_none() {
        remove_lock_files(cache_root)?;
    }
    Ok(PruneSummary { removed_count, freed_bytes, remaining_bytes: total_bytes - freed_bytes })
}

/// Returns `None` if no other process is using the cache.
fn find_earliest_start_of_other_runs(cache_root: &Path, ignored_run: Option<&Path>) -> Result<Option<SystemTime>> {
    let runs = list_run_directories(cache_root)?;
    let other_runs = runs.iter().filter(|run| !run.is_abandoned() && Some(run.path.as_path()) != ignored_run);
    Ok(other_runs.filter_map(|run| read_mtime(&run.path.join(RUN_MARKER))).min())
}

fn remove_lock_files(cache_root: &Path) -> Result<()> {
    for path in list_key_paths(&cache_root.join(LOCKS_DIRECTORY)) {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0) {
            fs::remove(&path)?;
        }
    }
    Ok(())
}
