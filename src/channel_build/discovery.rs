//! Finds the recipe files below a directory.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::fs;
use crate::recipe::RECIPE_FILE_NAMES;
use crate::record::STATE_DIRECTORY;

/// Fails if there is no recipe below `directory`.
pub fn find_recipes(directory: &Path) -> Result<Vec<PathBuf>> {
    let recipes = list_recipes(directory)?;
    ensure!(!recipes.is_empty(), "`{}` contains no recipes", directory.display());
    Ok(recipes)
}

/// Hidden directories and output directories are not searched.
pub fn list_recipes(directory: &Path) -> Result<Vec<PathBuf>> {
    let is_skipped = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            || directory.join(path).join(STATE_DIRECTORY).exists()
    };
    let listing = fs::walk(directory, |path, metadata| metadata.is_dir() && !is_skipped(path))?;
    let subdirectories = listing.into_iter().map(|(path, _)| directory.join(path));
    let find_recipe_file =
        |path: PathBuf| RECIPE_FILE_NAMES.iter().map(|name| path.join(name)).find(|file| file.is_file());
    Ok(std::iter::once(directory.to_owned()).chain(subdirectories).filter_map(find_recipe_file).collect())
}
