//! Checks that the metadata of an unpacked package can be read by path without leaving the package.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::fs::ConfinedReader;

/// Fails if `path` resolves to a different file on the host system than with `directory` as the root.
pub fn check_confined(directory: &Path, path: &Path) -> Result<()> {
    let host_target = directory.join(path).canonicalize().ok();
    let confined_target =
        ConfinedReader::from_directory(directory).resolve(path).and_then(|location| location.canonicalize().ok());
    ensure!(
        host_target.is_none() || host_target == confined_target,
        "`{}` is a symlink that leads outside the package",
        path.display()
    );
    Ok(())
}

/// Checks `info/` and its direct children, which dependencies read by path. Deeper files are read through a
/// [`ConfinedReader`].
pub(super) fn check_metadata_paths(directory: &Path) -> Result<()> {
    let info = Path::new("info");
    check_confined(directory, info)?;
    for entry in std::fs::read_dir(directory.join(info)).into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_symlink() {
            check_confined(directory, &info.join(entry.file_name()))?;
        }
    }
    Ok(())
}
