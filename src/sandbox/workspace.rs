//! A writable directory over read-only layers, as diecast sees it from outside the sandbox.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};

use super::watch;
use crate::cache::{Cache, TempDirectory};
use crate::fs;

pub struct Workspace {
    temp_directory: TempDirectory,
    /// The read-only layers, starting with the topmost.
    layers: Vec<PathBuf>,
    /// Whether the upper directory contains a copy of the layers.
    has_copied_layers: AtomicBool,
}

/// Whether `metadata` is that of a whiteout, with which overlayfs records the removal of a lower file.
fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

/// Whether `directory` is opaque, with which overlayfs records that a lower directory was removed and recreated.
fn is_opaque(directory: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(directory, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

/// Whether `upper_path` hides the lower entry that has `lower_metadata`. Two directories are merged instead.
fn is_shadowed(lower_metadata: &Metadata, upper_path: &Path) -> bool {
    let Ok(upper_metadata) = upper_path.symlink_metadata() else { return false };
    !upper_metadata.is_dir() || !lower_metadata.is_dir() || is_opaque(upper_path)
}

/// Returns the locations on disk of `path` in an overlay of `layers`, the topmost first. No symlink is followed.
pub(super) fn locate(layers: Vec<PathBuf>, path: &Path) -> Vec<PathBuf> {
    let mut locations = layers;
    for name in path {
        if !locations.first().is_some_and(|parent| fs::is_directory(parent)) {
            return Vec::new();
        }
        locations = locate_child(&locations, name);
    }
    locations
}

/// One step of an overlay's lookup. `parents` are the locations of one directory, the topmost first.
fn locate_child(parents: &[PathBuf], name: &OsStr) -> Vec<PathBuf> {
    let mut locations = Vec::new();
    for (index, parent) in parents.iter().enumerate() {
        let location = parent.join(name);
        let Ok(metadata) = location.symlink_metadata() else { continue };
        if !metadata.is_dir() {
            if locations.is_empty() && !is_whiteout(&metadata) {
                locations.push(location);
            }
            break;
        }
        let hides_lower = index + 1 < parents.len() && is_opaque(&location);
        locations.push(location);
        if hides_lower {
            break;
        }
    }
    locations
}

impl Workspace {
    pub fn new(cache: &Cache, layers: Vec<PathBuf>) -> Result<Self> {
        let workspace =
            Self { temp_directory: cache.create_temp_directory()?, layers, has_copied_layers: AtomicBool::new(false) };
        fs_err::create_dir(workspace.upper_directory())?;
        Ok(workspace)
    }

    /// Returns the upper directory of the overlay, whose contents appear at the sandbox root.
    pub fn upper_directory(&self) -> PathBuf {
        self.temp_directory.join("upper")
    }

    /// Returns a directory on the same file system that no command sees, except for the sandbox's own subdirectories.
    pub fn temp_directory(&self) -> &Path {
        &self.temp_directory
    }

    pub fn layers(&self) -> &[PathBuf] {
        &self.layers
    }

    /// Call it before any command runs.
    pub fn add_top_layer(&mut self, layer: PathBuf) {
        self.layers.insert(0, layer);
    }

    pub fn has_copied_layers(&self) -> bool {
        self.has_copied_layers.load(Ordering::Relaxed)
    }

    /// Takes `directory`, the upper directory of an earlier workspace with equivalent layers, as its own.
    pub fn replace_upper_directory(&mut self, directory: &Path, has_copied_layers: bool) -> Result<()> {
        fs::remove(&self.upper_directory())?;
        fs_err::rename(directory, self.upper_directory())?;
        self.has_copied_layers = has_copied_layers.into();
        Ok(())
    }

    /// The paths below the last command's `watched_directory` that it opened or changed. `None` if they are unknown.
    pub fn read_accessed_paths(&self) -> Option<BTreeSet<PathBuf>> {
        watch::read_report(&self.temp_directory)
    }

    /// Lists the layers that have not been copied into the upper directory.
    fn list_visible_layers(&self) -> &[PathBuf] {
        if self.has_copied_layers() { &[] } else { &self.layers }
    }

    /// Emulates an overlay by copying into the upper directory each path of a layer that is not shadowed.
    pub(super) fn copy_layers(&self) -> Result<()> {
        let upper = self.upper_directory();
        for layer in self.list_visible_layers() {
            let is_visible = |path: &Path, metadata: &Metadata| match upper.join(path).symlink_metadata() {
                Ok(upper_metadata) => upper_metadata.is_dir() && metadata.is_dir(),
                Err(_) => true,
            };
            let copy_entry = |path: &Path, metadata: &Metadata| {
                fs::copy_entry_with_mtime(&layer.join(path), &upper.join(path), metadata)
            };
            fs::mirror_entries(&fs::walk(layer, is_visible)?, &upper, copy_entry)?;
        }
        self.has_copied_layers.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Lists the upper directory and the visible layers.
    pub(super) fn list_layers(&self) -> Vec<PathBuf> {
        [self.upper_directory()].into_iter().chain(self.list_visible_layers().iter().cloned()).collect()
    }

    pub(super) fn list_locations(&self, path: &Path) -> Vec<PathBuf> {
        locate(self.list_layers(), path)
    }

    /// Returns the location on disk of the file that a command sees at `path`.
    pub fn locate_file(&self, path: &Path) -> Option<PathBuf> {
        self.list_locations(path).into_iter().next()
    }

    /// Returns the location on disk of each of `paths`, which are relative to `directory`. Missing paths are omitted.
    pub fn locate_files(&self, directory: &Path, paths: impl Iterator<Item = PathBuf>) -> BTreeMap<PathBuf, PathBuf> {
        let mut locations_by_parent = HashMap::new();
        let mut files = BTreeMap::new();
        for path in paths {
            let Some((parent, name)) = path.parent().zip(path.file_name()) else { continue };
            let parent_locations = locations_by_parent.entry(parent.to_owned()).or_insert_with(|| {
                let mut locations = self.list_locations(&directory.join(parent));
                locations.retain(|location| fs::is_directory(location));
                locations
            });
            if let Some(location) = locate_child(parent_locations, name).into_iter().next() {
                files.insert(path, location);
            }
        }
        files
    }

    /// Fails if a command has replaced one of the top-level `directory_names` with a symlink, which diecast would
    /// follow on the host system.
    pub(super) fn check_top_level(&self, directory_names: &[OsString]) -> Result<()> {
        for name in directory_names {
            if self.upper_directory().join(name).is_symlink() {
                bail!("the script replaced the build directory `{}` with a symlink", name.display());
            }
        }
        Ok(())
    }

    /// Lists the non-directories below `directory` in the upper directory, relative to `directory`.
    fn list_written_files(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let upper = self.upper_directory().join(directory);
        if !fs::is_directory(&upper) {
            return Ok(Vec::new());
        }
        let entries = fs::walk(&upper, |path, metadata| {
            if is_whiteout(metadata) {
                return false;
            }
            let required_bits = if metadata.is_dir() { 0o700 } else { 0o400 };
            if metadata.mode() & required_bits != required_bits {
                // If this fails, reading the path reports the error.
                let _ = fs::set_mode(&upper.join(path), metadata.mode() | required_bits);
            }
            true
        })?;
        Ok(entries.into_iter().filter(|(_, metadata)| !metadata.is_dir()).map(|(path, _)| path).collect())
    }

    /// Lists the files below `directory` that are in no layer, with their locations on disk.
    pub fn list_created_files(&self, directory: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let upper = self.upper_directory().join(directory);
        let lower_directories: Vec<_> =
            self.layers.iter().map(|layer| layer.join(directory)).filter(|lower| lower.exists()).collect();
        let mut files = BTreeMap::new();
        for path in self.list_written_files(directory)? {
            let is_in_layer = lower_directories
                .iter()
                .any(|lower| lower.join(&path).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()));
            if !is_in_layer {
                let location = upper.join(&path);
                files.insert(path, location);
            }
        }
        Ok(files)
    }

    /// Lists the files below `directory` whose contents a command changed from those in `layers`.
    pub fn list_overwritten(&self, directory: &Path, layers: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if layers.is_empty() {
            return Ok(Vec::new());
        }
        let upper = self.upper_directory().join(directory);
        let lower_directories: Vec<_> = layers.iter().map(|layer| layer.join(directory)).collect();
        let mut overwritten = Vec::new();
        for path in self.list_written_files(directory)? {
            let mut originals = lower_directories.iter().map(|lower| lower.join(&path));
            let Some(original) = originals.find(|original| fs::exists(original)) else { continue };
            if !fs::is_directory(&original) && !fs::have_same_contents(&original, &upper.join(&path))? {
                overwritten.push(path);
            }
        }
        Ok(overwritten)
    }

    /// Lists the files that a command sees below `directory`, with their locations on disk.
    pub fn list_visible_files(&self, directory: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let upper = self.upper_directory().join(directory);
        let mut files = BTreeMap::new();
        for layer in self.list_visible_layers().iter().rev() {
            let lower = layer.join(directory);
            if !lower.is_dir() {
                continue;
            }
            for (path, metadata) in fs::walk(&lower, |path, metadata| !is_shadowed(metadata, &upper.join(path)))? {
                if !metadata.is_dir() {
                    let location = lower.join(&path);
                    files.insert(path, location);
                }
            }
        }
        for path in self.list_written_files(directory)? {
            let location = upper.join(&path);
            files.insert(path, location);
        }
        Ok(files)
    }

    /// Applies the changes below `directory` to `layer`, which is one of the layers and not yet shared.
    pub fn merge_into_layer(&self, directory: &Path, layer: &Path) -> Result<()> {
        let upper = self.upper_directory().join(directory);
        let lower = layer.join(directory);
        for (path, _) in fs::walk(&lower, |_, _| true)? {
            if self.locate_file(&directory.join(&path)).is_none() {
                fs::remove(&lower.join(path))?;
            }
        }
        let entries = fs::walk(&upper, |_, metadata| !is_whiteout(metadata))?;
        fs::mirror_entries(&entries, &lower, |path, _| Ok(fs_err::rename(upper.join(path), lower.join(path))?))
    }
}
