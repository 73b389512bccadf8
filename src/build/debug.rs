//! Runs an interactive shell in a build's environment, and detects the user's edits to the sources.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;

use crate::cache::Cache;
use crate::environment::{DebugShell, WORK_DIRECTORY};
use crate::fs;
use crate::sandbox::{Command, Sandbox, Workspace};
use crate::source::SourceChanges;

/// Opens `shell` where `command` would run. Returns its exit status and the user's changes to the sources.
pub(super) fn run_session(
    cache: &Cache,
    sandbox: &Sandbox,
    workspace: &Workspace,
    command: Command,
    shell: DebugShell,
) -> Result<(i32, SourceChanges)> {
    let work_directory = workspace.upper_directory().join(WORK_DIRECTORY);
    let snapshot = cache.create_temp_directory()?;
    fs_err::create_dir_all(&work_directory)?;
    fs::copy_tree(&work_directory, &snapshot)?;
    let status = shell.run(sandbox, workspace, command)?;
    let listing =
        sandbox.create_workspace_reader(workspace).read(sandbox.get_sandbox_path("scripts/edited")).unwrap_or_default();
    Ok((status, SourceChanges::compare_directories(&snapshot, &work_directory, &parse_edited_paths(&listing))?))
}

/// Extracts the paths from `listing`, which has NUL-terminated records of the form `SIZE MTIME PATH`.
fn parse_edited_paths(listing: &[u8]) -> BTreeSet<PathBuf> {
    listing
        .split(|byte| *byte == 0)
        .filter_map(|record| record.splitn(3, |byte| *byte == b' ').nth(2))
        .map(|path| PathBuf::from(OsStr::from_bytes(path)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edited_paths_keep_their_spaces_and_occur_once() {
        let actual = parse_edited_paths(b"3 1.5 src/a b.c\0\t4 2.5 src/a b.c\0\t0 2.5 new\0");
        assert_eq!(actual, BTreeSet::from(["new", "src/a b.c"].map(PathBuf::from)));
    }
}
