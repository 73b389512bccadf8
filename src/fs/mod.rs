//! Lists, copies, moves and removes directory trees. Symlinks are never followed.

mod confined;
mod sharing;

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use memmap2::Mmap;
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Nsecs, Timespec, Timestamps, UTIME_NOW, utimensat};
use tempfile::NamedTempFile;

pub use self::confined::{ConfinedReader, resolve_symlinks};
pub use self::sharing::SharedPermissions;
use crate::digest;

/// The name of diecast's own directory in a channel.
pub const CHANNEL_STATE_DIRECTORY: &str = ".diecast";

/// Lists the paths below `root`, relative to it, sorted by name and with each directory before its contents.
/// A path that `filter` rejects is omitted, and so are its descendants.
pub fn walk(root: &Path, filter: impl Fn(&Path, &Metadata) -> bool + Sync) -> Result<Vec<(PathBuf, Metadata)>> {
    walk_subdirectory(root, Path::new(""), &filter)
}

fn walk_subdirectory(
    root: &Path,
    subdirectory: &Path,
    filter: &(impl Fn(&Path, &Metadata) -> bool + Sync),
) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut children = Vec::new();
    for entry in fs_err::read_dir(root.join(subdirectory))? {
        let entry = entry?;
        let path = subdirectory.join(entry.file_name());
        let metadata = entry.metadata()?;
        if filter(&path, &metadata) {
            children.push((path, metadata));
        }
    }
    children.sort_unstable_by(|(left, _), (right, _)| left.as_os_str().cmp(right.as_os_str()));
    let list_subtree = |(path, metadata): (PathBuf, Metadata)| -> Result<Vec<_>> {
        let descendants = if metadata.is_dir() { walk_subdirectory(root, &path, filter)? } else { Vec::new() };
        Ok([(path, metadata)].into_iter().chain(descendants).collect())
    };
    let subtrees: Vec<_> = children.into_par_iter().map(list_subtree).collect::<Result<_>>()?;
    Ok(subtrees.into_iter().flatten().collect())
}

/// True also for a dangling symlink.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// False for a symlink to a directory.
pub fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o111 != 0
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs_err::set_permissions(path, Permissions::from_mode(mode))
}

/// Returns the normalized mode of a file in a package or a source tree.
pub fn get_normalized_mode(is_executable: bool) -> u32 {
    if is_executable { 0o755 } else { 0o644 }
}

/// Sets the atime and the mtime of `path`.
fn set_timestamps(path: &Path, seconds: i64, nanoseconds: Nsecs) -> io::Result<()> {
    let timestamp = Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let timestamps = Timestamps { last_access: timestamp, last_modification: timestamp };
    Ok(utimensat(CWD, path, &timestamps, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Sets the atime and the mtime of `path` to `seconds` since the Unix epoch.
pub fn set_mtime(path: &Path, seconds: i64) -> Result<()> {
    set_timestamps(path, seconds, 0).with_context(|| format!("cannot set the mtime of `{}`", path.display()))
}

/// Sets the atime and the mtime of `path` to the current time. Fails if `path` does not exist.
pub fn touch(path: &Path) -> io::Result<()> {
    set_timestamps(path, 0, UTIME_NOW)
}

/// Waits for an exclusive lock on the file or directory `path`. Dropping the result releases the lock.
pub fn lock_exclusive(path: &Path) -> Result<File> {
    let file = fs_err::File::open(path)?.into_file();
    file.lock().with_context(|| format!("cannot lock `{}`", path.display()))?;
    Ok(file)
}

pub fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => fs_err::create_dir_all(parent),
        None => Ok(()),
    }
}

/// Creates the file `path` and its parent directories. An existing file is unlinked, not modified.
pub fn write(path: &Path, contents: impl AsRef<[u8]>, is_executable: bool) -> Result<()> {
    create_parent(path)?;
    remove(path)?;
    fs_err::write(path, contents)?;
    set_mode(path, get_normalized_mode(is_executable))?;
    Ok(())
}

/// Replaces the file `path` atomically: a reader sees either the old contents or the new.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    write_and_rename(path, contents).with_context(|| format!("cannot write `{}`", path.display()))
}

fn write_and_rename(path: &Path, contents: &[u8]) -> Result<()> {
    create_parent(path)?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(contents)?;
    set_mode(file.path(), 0o644)?;
    file.persist(path)?;
    Ok(())
}

/// Copies the regular file or symlink `source` with its mode and mtime. Other file types are skipped.
pub fn copy_entry_with_mtime(source: &Path, destination: &Path, metadata: &Metadata) -> Result<()> {
    if metadata.is_symlink() {
        fs_err::os::unix::fs::symlink(fs_err::read_link(source)?, destination)?;
    } else if metadata.is_file() {
        fs_err::copy(source, destination)?;
    } else {
        return Ok(());
    }
    set_timestamps(destination, metadata.mtime(), metadata.mtime_nsec())?;
    Ok(())
}

/// Creates the directories of `entries` below `destination`, then calls `copy_entry` for the other entries in parallel.
/// A conflicting path is removed first, so nothing is written through a symlink or a hard link.
pub fn mirror_entries(
    entries: &[(PathBuf, Metadata)],
    destination: &Path,
    copy_entry: impl Fn(&Path, &Metadata) -> Result<()> + Sync,
) -> Result<()> {
    fs_err::create_dir_all(destination)?;
    let may_conflict = fs_err::read_dir(destination)?.next().is_some();
    for (path, _) in entries.iter().filter(|(_, metadata)| metadata.is_dir()) {
        let directory = destination.join(path);
        if may_conflict {
            if is_directory(&directory) {
                continue;
            }
            remove(&directory)?;
        }
        fs_err::create_dir(directory)?;
    }
    entries.par_iter().filter(|(_, metadata)| !metadata.is_dir()).try_for_each(|(path, metadata)| {
        if may_conflict {
            remove(&destination.join(path))?;
        }
        copy_entry(path, metadata)
    })
}

/// Copies the contents of the directory `source` into `destination`, and overwrites existing files.
pub fn copy_tree(source: &Path, destination: &Path) -> Result<()> {
    let entries = walk(source, |_, _| true)?;
    mirror_entries(&entries, destination, |path, metadata| {
        copy_entry_with_mtime(&source.join(path), &destination.join(path), metadata)
    })
}

/// Renames the file or directory `source`. Across file systems, copies and removes it instead.
pub fn move_path(source: &Path, destination: &Path) -> Result<()> {
    match fs_err::rename(source, destination) {
        Ok(()) => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        Err(error) => return Err(error.into()),
    }
    let metadata = fs_err::symlink_metadata(source)?;
    if metadata.is_dir() {
        copy_tree(source, destination)?;
    } else {
        copy_entry_with_mtime(source, destination, &metadata)?;
    }
    remove(source)?;
    Ok(())
}

/// Removes the file or tree `path` if it exists, including read-only directories and paths longer than `PATH_MAX`.
pub fn remove(path: &Path) -> io::Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    if !metadata.is_dir() {
        return fs_err::remove_file(path);
    }
    loop {
        let has_moved_subtree = AtomicBool::new(false);
        remove_contents(path, 0, path, &has_moved_subtree)?;
        if !has_moved_subtree.into_inner() {
            return fs_err::remove_dir(path);
        }
    }
}

/// Empties `directory`, which is `depth` levels below `root`, and removes it unless it is `root`.
/// A subtree beyond the maximum depth is moved into `root` instead, which sets `has_moved_subtree`.
fn remove_contents(directory: &Path, depth: usize, root: &Path, has_moved_subtree: &AtomicBool) -> io::Result<()> {
    // With names of up to 255 bytes, this keeps a path below `PATH_MAX`.
    const MAX_DEPTH: usize = 12;
    const MIN_FILES_PER_TASK: usize = 64;
    let metadata = fs_err::symlink_metadata(directory)?;
    if metadata.mode() & 0o700 != 0o700 {
        set_mode(directory, 0o700)?;
    }
    if depth > MAX_DEPTH {
        has_moved_subtree.store(true, Ordering::Relaxed);
        return fs_err::rename(directory, root.join(format!(".removing-{}", metadata.ino())));
    }
    let mut subdirectories = Vec::new();
    let mut files = Vec::new();
    for entry in fs_err::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            subdirectories.push(entry.path());
        } else {
            files.push(entry.path());
        }
    }
    files.par_iter().with_min_len(MIN_FILES_PER_TASK).try_for_each(fs_err::remove_file)?;
    subdirectories.par_iter().try_for_each(|path| remove_contents(path, depth + 1, root, has_moved_subtree))?;
    if depth > 0 {
        fs_err::remove_dir(directory)?;
    }
    Ok(())
}

/// Resolves `.` and `..` in `path` lexically. Returns `None` if a relative `path` escapes its base directory.
pub fn normalize_path(path: &Path) -> Option<PathBuf> {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                let had_parent = normalized.pop();
                if !had_parent && path.is_relative() {
                    return None;
                }
            }
            _ => normalized.push(component),
        }
    }
    Some(normalized)
}

/// Joins `relative_path` to `root`. Fails if the result is outside `root`, lexically or through a symlinked ancestor.
pub fn join_confined(root: &Path, relative_path: &Path) -> Result<PathBuf> {
    let format_error = || format!("`{}` leads outside its directory", relative_path.display());
    let normalized = normalize_path(relative_path).filter(|path| path.is_relative()).with_context(format_error)?;
    let path = root.join(normalized);
    let parent = if path == root { Some(path.as_path()) } else { path.parent() };
    let existing_ancestor = parent.and_then(|parent| parent.ancestors().find(|ancestor| exists(ancestor)));
    ensure!(resolves_inside(existing_ancestor.unwrap_or(root), root), format_error());
    Ok(path)
}

fn resolves_inside(path: &Path, root: &Path) -> bool {
    match (path.canonicalize(), root.canonicalize()) {
        (Ok(path), Ok(root)) => path.starts_with(root),
        _ => false,
    }
}

/// Creates the directory `relative_path` below `root`. Fails if a symlink in that path points outside `root`.
pub fn create_directory_confined(root: &Path, relative_path: &Path) -> Result<PathBuf> {
    // Only ancestors are checked for symlinks, so a placeholder name is appended.
    let directory = join_confined(root, &relative_path.join("_"))?.with_file_name("");
    fs_err::create_dir_all(&directory)?;
    Ok(directory)
}

/// Whether two files have equal contents, or two symlinks equal targets. Equal sizes and mtimes imply equal contents.
pub fn have_same_contents(first: &Path, second: &Path) -> Result<bool> {
    let first_metadata = fs_err::symlink_metadata(first)?;
    let second_metadata = fs_err::symlink_metadata(second)?;
    if !first_metadata.is_file() || !second_metadata.is_file() {
        return Ok(match (first.read_link(), second.read_link()) {
            (Ok(first_target), Ok(second_target)) => first_target == second_target,
            _ => false,
        });
    }
    if first_metadata.len() != second_metadata.len() {
        return Ok(false);
    }
    if first_metadata.modified()? == second_metadata.modified()? {
        return Ok(true);
    }
    Ok(digest::compute_file_sha256(first)? == digest::compute_file_sha256(second)?)
}

/// Maps the file `path` into memory. The file may be replaced by renaming, but must never be modified.
pub fn map_file(path: &Path) -> Result<Bytes> {
    let file = fs_err::File::open(path)?;
    // SAFETY: the mapping is only read, and diecast never modifies packages or cache entries in place.
    let mapping = unsafe { Mmap::map(file.file()) }?;
    Ok(Bytes::from_owner(mapping))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_resolves_dots_lexically() {
        for (path, expected) in [
            ("a/b", Some("a/b")),
            ("./a/./b/", Some("a/b")),
            ("a//b", Some("a/b")),
            ("a/../b", Some("b")),
            ("a/..", Some("")),
            ("", Some("")),
            ("..", None),
            ("a/../../a", None),
            ("/a/../b", Some("/b")),
            ("/../../a", Some("/a")),
        ] {
            assert_eq!(normalize_path(Path::new(path)).as_deref(), expected.map(Path::new), "{path}");
        }
    }
}
