//! The `substitute` step: writes the host prefix into source files.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use regex::bytes::{NoExpand, Regex};

use crate::fs;
use crate::model::Globs;

/// Replaces `${PREFIX}` and `$<PREFIX>` with `prefix` in the files of `work_directory` that match `patterns`. The
/// files keep their mtime.
pub(super) fn substitute_prefix(patterns: &[String], work_directory: &Path, prefix: &str) -> Result<()> {
    if patterns.is_empty() {
        return Ok(());
    }
    let globs = Globs::from_shell_patterns(patterns.to_vec())?;
    let mut files =
        fs::walk(work_directory, |path, metadata| metadata.is_dir() || (metadata.is_file() && globs.matches(path)))?;
    files.retain(|(_, metadata)| metadata.is_file());
    if let Some(pattern) = globs.list_unmatched(files.iter().map(|(path, _)| path)).first() {
        bail!("`substitute` names `{pattern}`, which matches no source file");
    }
    let placeholder = Regex::new(r"\$\{PREFIX\}|\$<PREFIX>")?;
    for (path, metadata) in files {
        let path = work_directory.join(path);
        let original = fs_err::read(&path)?;
        let replaced = placeholder.replace_all(&original, NoExpand(prefix.as_bytes()));
        fs::write(&path, replaced, fs::is_executable(&metadata))?;
        fs::set_mtime(&path, metadata.mtime())?;
    }
    Ok(())
}
