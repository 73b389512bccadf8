//! Applies a patch to a directory, with the result of GNU patch or of `git apply`.
//!
//! The whole patch is applied in memory by the rules of GNU patch, and if that fails by those of `git apply`. The
//! rules are never mixed, so the result is one that a reference tool gives. Nothing is written unless every hunk
//! applies, and nothing outside the directory is read or written.

mod binary;
mod git_header;
mod hunk_parser;
mod line_index;
mod locate;
mod model;
mod names;
mod parser;
mod stage;
mod staged_tree;
mod strip_level;
mod text;

use std::path::Path;

use anyhow::Result;

use model::{Dialect, HunkAlreadyApplied, RequiresGit};
pub(super) use names::quote_name;
use staged_tree::StagedTree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchOutcome {
    Applied,
    /// The directory contains every change of the patch already, and was not modified.
    AlreadyApplied,
}

/// Applies the patch `bytes` to `directory`. Files that it writes get the modification time `mtime`.
pub fn apply(bytes: &[u8], directory: &Path, mtime: i64) -> Result<PatchOutcome> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let error = match stage_in_any_dialect(bytes, directory) {
        Ok(tree) if tree.is_unchanged()? => return Ok(PatchOutcome::AlreadyApplied),
        Ok(tree) => {
            tree.commit(mtime)?;
            return Ok(PatchOutcome::Applied);
        }
        Err(error) => error,
    };
    if [Dialect::Gnu, Dialect::Git].into_iter().any(|dialect| is_applied(bytes, directory, dialect)) {
        return Ok(PatchOutcome::AlreadyApplied);
    }
    Err(error)
}

fn stage_in_any_dialect<'a>(bytes: &[u8], directory: &'a Path) -> Result<StagedTree<'a>> {
    let gnu_error = match stage_in_dialect(bytes, directory, Dialect::Gnu) {
        Err(error) if !error.is::<HunkAlreadyApplied>() => error,
        result => return result,
    };
    stage_in_dialect(bytes, directory, Dialect::Git)
        .map_err(|git_error| if gnu_error.is::<RequiresGit>() { git_error } else { gnu_error })
}

fn stage_in_dialect<'a>(bytes: &[u8], directory: &'a Path, dialect: Dialect) -> Result<StagedTree<'a>> {
    let patches = parser::parse_patch(bytes, dialect)?;
    let levels = strip_level::guess_strip_levels(&patches, directory)?;
    let result = stage::stage_patches(&patches, directory, levels.preferred, dialect);
    match (&result, levels.alternative) {
        (Err(error), Some(level)) if !error.is::<HunkAlreadyApplied>() => {
            stage::stage_patches(&patches, directory, level, dialect).or(result)
        }
        _ => result,
    }
}

/// Whether the whole patch can be reverted in `directory`.
fn is_applied(bytes: &[u8], directory: &Path, dialect: Dialect) -> bool {
    let Ok(patches) = parser::parse_patch(bytes, dialect) else { return false };
    let Ok(levels) = strip_level::guess_strip_levels(&patches, directory) else { return false };
    stage::revert_patches(&patches, directory, levels.preferred).is_ok()
}
