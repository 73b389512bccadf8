//! Replaces recipe files, each atomically. A file keeps its mode, and a symlink to it stays one.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{fs, parallel};

/// A rename that replaces a file waits for the disk.
const WRITE_CONCURRENCY: usize = 8;

/// The new text of a recipe file.
pub struct RecipeEdit {
    pub path: PathBuf,
    pub old_text: String,
    pub new_text: String,
}

/// The name is fixed, so that the next run can find the file that a killed run has left.
fn get_staging_path(canonical_path: &Path) -> PathBuf {
    let file_name = canonical_path.file_name().unwrap_or_default().display();
    canonical_path.with_file_name(format!(".{file_name}.diecast-bump"))
}

/// Removes what a killed run has left beside the recipe file `path`, where it would count as an input of the recipe.
pub fn remove_staged_edit(path: &Path) -> Result<()> {
    Ok(fs::remove(&get_staging_path(&fs_err::canonicalize(path)?))?)
}

fn stage_edit(canonical_path: &Path, edit: &RecipeEdit) -> Result<()> {
    let is_unchanged = fs_err::read(canonical_path)? == edit.old_text.as_bytes();
    ensure!(is_unchanged, "`{}` has changed since it was read; run the command again", edit.path.display());
    let staging_path = get_staging_path(canonical_path);
    fs::remove(&staging_path)?;
    fs_err::write(&staging_path, &edit.new_text)?;
    Ok(fs::set_mode(&staging_path, fs_err::metadata(canonical_path)?.mode() & 0o777)?)
}

/// Replaces no file unless the new text of every file could be written beside it.
pub fn write_edits<'a>(edits: impl IntoIterator<Item = &'a RecipeEdit>) -> Result<()> {
    let mut edits_by_file = BTreeMap::new();
    for edit in edits {
        let first = *edits_by_file.entry(fs_err::canonicalize(&edit.path)?).or_insert(edit);
        ensure!(
            first.new_text == edit.new_text,
            "`{}` and `{}` are the same file, and need different build numbers",
            first.path.display(),
            edit.path.display()
        );
    }
    if let Err(error) =
        parallel::try_map(WRITE_CONCURRENCY, edits_by_file.iter().collect(), |(path, edit)| stage_edit(path, edit))
    {
        for path in edits_by_file.keys() {
            // The first error is the one to report.
            let _ = remove_staged_edit(path);
        }
        return Err(error);
    }
    let replace_file = |path: &PathBuf| Ok(fs_err::rename(get_staging_path(path), path)?);
    parallel::try_map(WRITE_CONCURRENCY, edits_by_file.keys().collect(), replace_file).map(drop)
}
