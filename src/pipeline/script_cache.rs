//! Keeps the files that a script left, so that an edit which it cannot observe only packages and tests again.
//!
//! A build tree can be too large to copy. So a run moves an entry out of the cache, packages from it, and moves it back.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::recipe_files::RecipeFiles;
use super::task_results::SourceReport;
use crate::build::{Build, ScriptResult};
use crate::cache::{Cache, CacheBucket, TempDirectory};
use crate::environment::{RECIPE_DIRECTORY, WORK_DIRECTORY};
use crate::fs;

// The contents of an entry, besides `WORK_DIRECTORY`.
const UPPER_DIRECTORY: &str = "upper";
const RECORD_FILE: &str = "record.json";

/// What a run of a script gives besides its files.
#[derive(Serialize, Deserialize)]
pub struct ScriptRecord {
    /// Distinguishes this run from others with the same inputs, whose files can differ.
    pub id: String,
    pub source_report: SourceReport,
    pub result: ScriptResult,
    /// The digest of each file of the recipe directory that the script may have read.
    pub observed_files: BTreeMap<PathBuf, String>,
}

/// The files of the recipe directory that the script of `build`, which has run, may have read.
pub fn find_observed_files(build: &Build, recipe_files: &RecipeFiles) -> BTreeMap<PathBuf, String> {
    let mut digests = recipe_files.compute_file_digests();
    let Some(accessed) = build.workspace.read_accessed_paths() else { return digests };
    // No event reports `stat`. A listing can show the size of every entry, and a script can ask for one that it names.
    let mut text = serde_json::to_string(&build.unit.steps).unwrap_or_default();
    for path in &accessed {
        let location = build.context.recipe_layer.join(RECIPE_DIRECTORY).join(path);
        if !location.is_symlink() {
            text += &std::fs::read_to_string(location).unwrap_or_default();
        }
    }
    digests.retain(|path, _| {
        accessed.contains(path)
            || path.parent().is_some_and(|parent| accessed.contains(parent))
            || path.file_name().is_some_and(|name| text.contains(&*name.to_string_lossy()))
    });
    digests
}

/// An entry that this run has taken out of the cache.
pub struct CachedScript {
    directory: TempDirectory,
    pub record: ScriptRecord,
}

impl CachedScript {
    /// `None` if the cache has no undamaged result for `key` whose observed files are those of `recipe_files`.
    pub fn take(cache: &Cache, key: &str, recipe_files: &RecipeFiles) -> Result<Option<Self>> {
        let Some(directory) = cache.take_directory(CacheBucket::Scripts, key)? else { return Ok(None) };
        let bytes = fs_err::read(directory.join(RECORD_FILE))?;
        let Ok(record) = serde_json::from_slice::<ScriptRecord>(&bytes) else { return Ok(None) };
        let digests = recipe_files.compute_file_digests();
        let is_current = record.observed_files.iter().all(|(path, digest)| digests.get(path) == Some(digest));
        Ok(is_current.then_some(Self { directory, record }))
    }

    /// Makes these files those of `build`.
    pub fn restore(self, build: &mut Build) -> Result<ScriptRecord> {
        let upper_directory = self.directory.join(UPPER_DIRECTORY);
        fs_err::rename(self.directory.join(WORK_DIRECTORY), upper_directory.join(WORK_DIRECTORY))?;
        build.restore_script(&upper_directory, &self.record.result)?;
        // Without an overlay, these files include a copy of the recipe directory as it was.
        let observed: BTreeSet<&Path> = self.record.observed_files.keys().map(PathBuf::as_path).collect();
        let current = build.context.recipe_layer.join(RECIPE_DIRECTORY);
        let copy = build.workspace.upper_directory().join(RECIPE_DIRECTORY);
        for (path, metadata) in fs::walk(&current, |path, _| fs::exists(&copy.join(path)))? {
            if metadata.is_file() && !observed.contains(path.as_path()) {
                let destination = fs::join_confined(&copy, &path)?;
                fs::remove(&destination)?;
                fs::copy_entry_with_mtime(&current.join(&path), &destination, &metadata)?;
            }
        }
        Ok(self.record)
    }

    /// Shows these files in `build`, where nothing can change them. [`Self::put_back`] must follow.
    pub fn mount(&self, build: &mut Build) -> Result<()> {
        build.workspace.add_top_layer(self.directory.join(UPPER_DIRECTORY));
        build.context.variables.extend(self.record.source_report.vendored.variables.clone());
        fs::copy_tree(&self.directory.join(WORK_DIRECTORY), &build.get_own_work_directory())
    }

    pub fn put_back(self, cache: &Cache, key: &str) -> Result<()> {
        cache.insert_directory(CacheBucket::Scripts, key, &self.directory).map(drop)
    }
}

/// The size of the files below `directory`, in bytes.
pub fn measure_directory(directory: &Path) -> Result<u64> {
    Ok(fs::walk(directory, |_, _| true)?.iter().map(|(_, metadata)| metadata.size()).sum())
}

/// Moves the files of `build` into the cache. Its work directory is at `work_directory`, and is copied if it `is_needed`.
pub fn store_script(
    build: &Build,
    key: &str,
    record: &ScriptRecord,
    work_directory: &Path,
    is_needed: bool,
) -> Result<()> {
    let cache = build.context.cache;
    let entry = cache.create_temp_directory()?;
    if is_needed {
        fs::copy_tree(work_directory, &entry.join(WORK_DIRECTORY))?;
    } else {
        fs_err::rename(work_directory, entry.join(WORK_DIRECTORY))?;
    }
    fs_err::rename(build.workspace.upper_directory(), entry.join(UPPER_DIRECTORY))?;
    fs_err::write(entry.join(RECORD_FILE), serde_json::to_vec(record)?)?;
    cache.discard_entry(CacheBucket::Scripts, key)?;
    cache.insert_directory(CacheBucket::Scripts, key, &entry).map(drop)
}
