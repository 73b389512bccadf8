//! Finds local files for a recipe: by name in the recipe directory, and by digest below `--sources`.
//!
//! A path in an untrusted recipe never resolves to a file outside the recipe directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::tree::Tree;
use super::walk::{WalkRules, Walker};
use crate::diagnostic::suggest_spelling;
use crate::digest;
use crate::fs::{self, ConfinedReader};
use crate::model::{Source, format_late_variable};
use crate::parallel::OnceMap;

pub const SOURCES_HINT: &str = "pass `--sources DIR`, with that source anywhere below `DIR`";

/// The files below `--sources`, which are hashed on first use.
pub type SuppliedFileIndex = OnceMap<(), Arc<Vec<SuppliedFile>>>;

pub struct SuppliedFile {
    path: PathBuf,
    sha256: String,
}

/// An entry of a source's `patches`.
pub struct PatchFile {
    pub name: String,
    /// `None` for a patch below `SRC_DIR`, which is part of a staged source.
    pub contents: Option<Vec<u8>>,
}

pub struct Locator<'a> {
    pub recipe_directory: &'a Path,
    pub is_trusted: bool,
    /// The directory of `--sources`.
    pub supplied_directory: Option<&'a Path>,
    pub supplied_files: &'a SuppliedFileIndex,
    /// Excluded from searches of `supplied_directory`.
    pub cache_directory: &'a Path,
    pub home_directory: Option<&'a Path>,
}

impl Locator<'_> {
    /// The regular file at `path`, which is relative to the recipe directory.
    pub fn find_recipe_file(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        if !self.is_trusted {
            return ConfinedReader::from_directory(self.recipe_directory).resolve_file(path);
        }
        let path = self.resolve_trusted_path(path);
        path.is_file().then_some(path)
    }

    /// Joins `path`, from a trusted recipe, to the recipe directory. If that does not exist, a leading `~` stands for
    /// the home directory, as in conda-build.
    pub fn resolve_trusted_path(&self, path: impl AsRef<Path>) -> PathBuf {
        let literal_path = self.recipe_directory.join(&path);
        match (self.home_directory, path.as_ref().strip_prefix("~")) {
            (Some(home_directory), Ok(relative_path)) if !fs::exists(&literal_path) => {
                home_directory.join(relative_path)
            }
            _ => literal_path,
        }
    }

    pub fn find_recipe_file_with_digest(&self, path: &str, sha256: &str) -> Option<PathBuf> {
        let path = self.find_recipe_file(path)?;
        let actual_sha256 = digest::compute_file_sha256(&path).ok()?;
        (actual_sha256 == sha256).then_some(path)
    }

    pub fn read_patches(&self, source: &Source) -> Result<Vec<PatchFile>> {
        source.patches.iter().map(|name| self.read_patch(source, name)).collect()
    }

    fn read_patch(&self, source: &Source, name: &str) -> Result<PatchFile> {
        if name.starts_with(&format_late_variable("SRC_DIR")) {
            return Ok(PatchFile { name: name.to_owned(), contents: None });
        }
        let relative_path = name.replace(&format_late_variable("RECIPE_DIR"), ".");
        let Some(path) = self.find_recipe_file(&relative_path) else {
            let hint = self
                .suggest_patch_name(name, &relative_path)
                .unwrap_or_else(|| "the path of a patch is relative to the recipe directory".to_owned());
            return Err(source
                .locate_patch(name)
                .error(format!("the patch `{name}` does not exist"))
                .with_hint(hint)
                .into());
        };
        Ok(PatchFile { name: name.to_owned(), contents: Some(fs_err::read(path)?) })
    }

    /// A hint that names a file in the directory of `relative_path` whose name is similar to `name`.
    fn suggest_patch_name(&self, name: &str, relative_path: &str) -> Option<String> {
        if !self.is_trusted {
            return None;
        }
        let directory = self.recipe_directory.join(relative_path).with_file_name("");
        let entries = std::fs::read_dir(directory).ok()?.flatten();
        let candidates =
            entries.map(|entry| Path::new(name).with_file_name(entry.file_name()).to_string_lossy().into_owned());
        suggest_spelling(name, candidates)
    }

    /// The directory that has `digest`: `name` in the recipe directory, or else one below `--sources`.
    pub fn find_tree(&self, name: &str, digest: &str, rules: &WalkRules, walker: &Walker) -> Result<Option<Tree>> {
        // A `.git` in a package could refer to a repository of the host system.
        let package_rules = WalkRules { copy_repository: false, use_gitignore: false, ..rules.clone() };
        let mut candidates = Vec::new();
        if let Some(directory) = ConfinedReader::from_directory(self.recipe_directory).resolve_directory(name) {
            candidates.push((directory, &package_rules));
        }
        for directory in self.list_supplied_directories()? {
            candidates.push((directory, rules));
        }
        for (directory, rules) in candidates {
            if let Ok(tree) = Tree::read(&directory, rules, walker)
                && tree.digest() == digest
            {
                return Ok(Some(tree));
            }
        }
        Ok(None)
    }

    /// The directory of `--sources` and its subdirectories, in order of increasing depth.
    pub fn list_supplied_directories(&self) -> Result<Vec<PathBuf>> {
        let Some(root) = self.supplied_directory else { return Ok(Vec::new()) };
        let listing = fs::walk(root, |path, metadata| metadata.is_dir() && self.is_searchable(root, path))?;
        let mut directories: Vec<_> = listing.into_iter().map(|(path, _)| root.join(path)).collect();
        directories.sort_by_key(|path| path.iter().count());
        directories.insert(0, root.to_owned());
        Ok(directories)
    }

    /// The first file below `--sources` that has `sha256`.
    pub fn find_supplied_file(&self, sha256: &str) -> Result<Option<PathBuf>> {
        let Some(root) = self.supplied_directory else { return Ok(None) };
        let files = self.supplied_files.get_or_try_init((), || self.hash_supplied_files(root).map(Arc::new))?;
        Ok(files.iter().find(|file| file.sha256 == sha256).map(|file| file.path.clone()))
    }

    /// Skips the files that cannot be read.
    fn hash_supplied_files(&self, root: &Path) -> Result<Vec<SuppliedFile>> {
        let listing = fs::walk(root, |path, _| self.is_searchable(root, path))?;
        let paths = listing.into_par_iter().map(|(path, _)| root.join(path)).filter(|path| path.is_file());
        let files = paths.filter_map(|path| {
            let sha256 = digest::compute_file_sha256(&path).ok()?;
            Some(SuppliedFile { path, sha256 })
        });
        Ok(files.collect())
    }

    fn is_searchable(&self, root: &Path, relative_path: &Path) -> bool {
        !relative_path.ends_with(".git") && root.join(relative_path) != self.cache_directory
    }
}
