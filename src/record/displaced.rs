//! The files of a meta.yaml recipe whose names in `info/recipe` belong to the files that `conda-build --test` reads.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use crate::fs::ConfinedReader;

/// The rendered recipe and its variant, as conda-build names them.
pub const CONDA_BUILD_RECIPE_FILES: [&str; 2] = ["meta.yaml", "conda_build_config.yaml"];
/// The first line of the generated `meta.yaml`. Packages from diecast 0.2 and older have the recipe's own there.
pub const GENERATED_META_HEADER: &str = "# Written by diecast. The recipe is meta.yaml.template.\n";
const SUFFIX: &str = ".template";

/// Whether `name` is one of [`CONDA_BUILD_RECIPE_FILES`] with any number of suffixes.
pub fn is_displaced(name: &str) -> bool {
    CONDA_BUILD_RECIPE_FILES.contains(&name.trim_end_matches(SUFFIX))
}

/// Where the file of a meta.yaml recipe is stored, if `path` is its usual path in the package.
pub fn displace_path(path: &str) -> String {
    match path.strip_prefix("info/recipe/") {
        Some(name) if is_displaced(name) => format!("{path}{SUFFIX}"),
        _ => path.to_owned(),
    }
}

/// Gives the files in `directory`, a copy of `info/recipe`, the names that they have in the recipe.
pub fn restore_displaced_files(directory: &Path) -> Result<()> {
    let reader = ConfinedReader::from_directory(directory);
    let [meta_name, _] = CONDA_BUILD_RECIPE_FILES;
    if !reader.read(meta_name).is_ok_and(|bytes| bytes.starts_with(GENERATED_META_HEADER.as_bytes())) {
        return Ok(());
    }
    let names = fs_err::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    // In this order, each new name is free.
    for name in names.filter(|name| is_displaced(name)).sorted() {
        match name.strip_suffix(SUFFIX) {
            Some(original) => fs_err::rename(directory.join(&name), directory.join(original))?,
            None => crate::fs::remove(&directory.join(name))?,
        }
    }
    Ok(())
}
