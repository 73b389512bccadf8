//! Copies fetched sources into a work directory and patches them, with mtimes and modes that are reproducible.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::locator::PatchFile;
use super::patch::{self, PatchOutcome};
use super::walk::{Listing, selects_directory};
use crate::fs::{self, ConfinedReader};
use crate::model::{EARLIEST_EPOCH, Origin, PathFilter, Source, format_late_variable};

const PATCH_HINT: &str = "`diecast debug` shows the rejected hunks and saves a replacement";

/// A source that is a single file.
pub struct SourceFile {
    pub path: PathBuf,
    /// Its name in the work directory and in messages.
    pub name: String,
    /// The name that the server gave it, if the recipe's format uses that name.
    pub response_name: Option<String>,
}

impl SourceFile {
    pub fn is_archive(&self, source: &Source) -> bool {
        source.is_archive_name(&self.name) || self.response_name.iter().any(|name| source.is_archive_name(name))
    }

    pub fn is_wheel(&self) -> bool {
        self.name.to_ascii_lowercase().ends_with(".whl")
    }
}

/// Copies the entries of `directory` that the filter of `source` selects.
pub fn copy_directory(source: &Source, directory: &Path, target_directory: &Path) -> Result<()> {
    let listing = list_selected_entries(directory, &source.filter)?;
    fs::mirror_entries(&listing, target_directory, |path, metadata| {
        fs::copy_entry_with_mtime(&directory.join(path), &target_directory.join(path), metadata)
    })
}

/// The entries of `directory` that `filter` selects, and their ancestors.
fn list_selected_entries(directory: &Path, filter: &PathFilter) -> Result<Listing> {
    let mut listing = fs::walk(directory, |path, metadata| metadata.is_dir() || filter.matches(path))?;
    if filter.is_empty() {
        return Ok(listing);
    }
    let mut selected_paths = BTreeSet::new();
    for (path, metadata) in &listing {
        if !metadata.is_dir() || selects_directory(filter, directory, path)? {
            selected_paths.extend(path.ancestors().map(Path::to_owned));
        }
    }
    listing.retain(|(path, _)| selected_paths.contains(path));
    Ok(listing)
}

/// Only the file of a `path` source keeps its execute bit.
pub fn copy_file(source: &Source, file: &SourceFile, target_directory: &Path) -> Result<()> {
    let target_path = fs::join_confined(target_directory, Path::new(&file.name))?;
    fs::create_parent(&target_path)?;
    fs::remove(&target_path)?;
    fs_err::copy(&file.path, &target_path)?;
    let is_local = matches!(source.origin, Origin::Path { .. });
    let is_executable = is_local && fs::is_executable(&fs_err::metadata(&file.path)?);
    fs::set_mode(&target_path, fs::get_normalized_mode(is_executable))?;
    fs::set_mtime(&target_path, EARLIEST_EPOCH)
}

/// Applies `patches` to `target_directory` in order. Returns a warning for each patch that is skipped.
pub fn apply_patches(
    source: &Source,
    patches: &[PatchFile],
    work_directory: &Path,
    target_directory: &Path,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if patches.is_empty() {
        return Ok(warnings);
    }
    let mtime = compute_patch_mtime(target_directory)?;
    for patch_file in patches {
        let name = &patch_file.name;
        let outcome = apply_patch(patch_file, work_directory, target_directory, mtime).map_err(|error| {
            let message = format!("the patch `{name}` does not apply: {error:#}");
            source.locate_patch(name).error(message).with_hint(PATCH_HINT.to_owned())
        })?;
        if outcome == PatchOutcome::AlreadyApplied {
            let hint = "remove it from `patches`";
            warnings.push(format!("the patch `{name}` is skipped: it is already applied\nhint: {hint}"));
        }
    }
    Ok(warnings)
}

/// An mtime after that of every file in `directory`, so that `make` regenerates what depends on a patched file.
fn compute_patch_mtime(directory: &Path) -> Result<i64> {
    let mut latest_mtime = EARLIEST_EPOCH;
    for (_, metadata) in fs::walk(directory, |_, _| true)? {
        if metadata.is_file() {
            latest_mtime = latest_mtime.max(metadata.mtime());
        }
    }
    Ok(latest_mtime + 2)
}

fn apply_patch(
    patch_file: &PatchFile,
    work_directory: &Path,
    target_directory: &Path,
    mtime: i64,
) -> Result<PatchOutcome> {
    if let Some(contents) = &patch_file.contents {
        return patch::apply(contents, target_directory, mtime);
    }
    let relative_path = patch_file.name.replace(&format_late_variable("SRC_DIR"), ".");
    let contents = ConfinedReader::from_directory(work_directory).read(relative_path)?;
    patch::apply(&contents, target_directory, mtime)
}

/// Sets the mtime of `root` and of every directory below it to [`EARLIEST_EPOCH`].
pub fn reset_directory_mtimes(root: &Path) -> Result<()> {
    for (path, _) in fs::walk(root, |_, metadata| metadata.is_dir())? {
        fs::set_mtime(&root.join(path), EARLIEST_EPOCH)?;
    }
    fs::set_mtime(root, EARLIEST_EPOCH)
}
