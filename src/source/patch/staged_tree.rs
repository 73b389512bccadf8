//! A directory with pending changes, which stay in memory until [`StagedTree::commit`].
//!
//! Paths are relative, and are resolved by [`StagedTree::resolve_path`] first, so no access follows a symlink.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::model::FileMode;
use crate::fs;

/// The limits of Linux.
const MAX_SYMLINK_COUNT: usize = 40;
const MAX_NAME_LENGTH: usize = 255;
const MAX_PATH_LENGTH: usize = 4095;

#[derive(Clone, PartialEq, Eq)]
pub struct File {
    /// For a symlink, its target.
    pub contents: Vec<u8>,
    pub mode: FileMode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Absent,
    File,
    Symlink,
    Directory,
}

pub struct StagedTree<'a> {
    root: &'a Path,
    /// `None` for a removed file.
    changes: BTreeMap<PathBuf, Option<File>>,
    /// Removed files by the names that the patch gives them. Their directories are removed if they become empty.
    removed_names: BTreeSet<PathBuf>,
}

impl<'a> StagedTree<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, changes: BTreeMap::new(), removed_names: BTreeSet::new() }
    }

    /// Resolves the symlinks among the directories of `name`. They must be unpatched, and stay inside the root.
    pub fn resolve_path(&self, name: &Path) -> Result<PathBuf> {
        let mut resolved = PathBuf::new();
        let mut pending = name.parent().unwrap_or(name).to_owned();
        let mut symlink_count = 0;
        loop {
            let mut components = pending.components();
            let Some(component) = components.next() else { break };
            let remainder = components.as_path().to_owned();
            match component {
                Component::Normal(component) => resolved.push(component),
                Component::CurDir => {}
                Component::ParentDir if resolved.pop() => {}
                _ => bail!("`{}` leads outside the source directory through a symlink", name.display()),
            }
            pending = remainder;
            if self.is_symlink(&resolved)? {
                symlink_count += 1;
                ensure!(
                    !self.changes.contains_key(&resolved),
                    "`{}` lies behind the symlink `{}`, which the patch creates",
                    name.display(),
                    resolved.display()
                );
                ensure!(symlink_count <= MAX_SYMLINK_COUNT, "`{}` leads through a symlink loop", name.display());
                pending = fs_err::read_link(self.root.join(&resolved))?.join(pending);
                resolved.pop();
            }
        }
        Ok(resolved.join(name.file_name().unwrap_or_default()))
    }

    fn is_symlink(&self, path: &Path) -> Result<bool> {
        Ok(match self.changes.get(path) {
            Some(change) => change.as_ref().is_some_and(|file| file.mode == FileMode::Symlink),
            None => self.get_disk_metadata(path)?.is_some_and(|metadata| metadata.is_symlink()),
        })
    }

    /// A path below a symlink is absent, which matters where the patch replaces a symlink by a directory.
    fn get_disk_metadata(&self, path: &Path) -> Result<Option<Metadata>> {
        let mut current = self.root.to_owned();
        let mut metadata: Option<Metadata> = None;
        for component in path {
            if metadata.is_some_and(|parent| !parent.is_dir()) {
                return Ok(None);
            }
            current.push(component);
            metadata = match fs_err::symlink_metadata(&current) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                result => Some(result?),
            };
        }
        Ok(metadata)
    }

    pub fn get_kind(&self, path: &Path) -> Result<EntryKind> {
        if let Some(Some(file)) = self.changes.get(path) {
            return Ok(if file.mode == FileMode::Symlink { EntryKind::Symlink } else { EntryKind::File });
        }
        let following = self.changes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        if following.take_while(|(other, _)| other.starts_with(path)).any(|(_, change)| change.is_some()) {
            return Ok(EntryKind::Directory);
        }
        Ok(match self.get_disk_metadata(path)? {
            Some(metadata) if !self.is_removed(path, &metadata)? => match metadata.file_type() {
                kind if kind.is_dir() => EntryKind::Directory,
                kind if kind.is_symlink() => EntryKind::Symlink,
                _ => EntryKind::File,
            },
            _ => EntryKind::Absent,
        })
    }

    /// Whether an entry on disk is a removed file, or a directory that removals leave empty.
    fn is_removed(&self, path: &Path, metadata: &Metadata) -> Result<bool> {
        if !metadata.is_dir() {
            return Ok(self.changes.get(path) == Some(&None));
        }
        let mut following = self.removed_names.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        if !following.next().is_some_and(|name| name.starts_with(path)) {
            return Ok(false);
        }
        for entry in fs_err::read_dir(self.root.join(path))? {
            let entry = entry?;
            if !self.is_removed(&path.join(entry.file_name()), &entry.metadata()?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The ancestor of `path` that exists and is not a directory.
    pub fn find_blocking_ancestor<'p>(&self, path: &'p Path) -> Result<Option<&'p Path>> {
        for ancestor in path.ancestors().skip(1) {
            let is_file = match self.changes.get(ancestor) {
                Some(change) => change.is_some(),
                None => self.get_disk_metadata(ancestor)?.is_some_and(|metadata| !metadata.is_dir()),
            };
            if is_file {
                return Ok(Some(ancestor));
            }
        }
        Ok(None)
    }

    /// `None` for a directory too.
    pub fn read_file(&self, path: &Path) -> Result<Option<File>> {
        match self.changes.get(path) {
            Some(change) => Ok(change.clone()),
            None => self.read_disk_file(path),
        }
    }

    fn read_disk_file(&self, path: &Path) -> Result<Option<File>> {
        let Some(metadata) = self.get_disk_metadata(path)?.filter(|metadata| !metadata.is_dir()) else {
            return Ok(None);
        };
        if metadata.is_symlink() {
            let contents = fs_err::read_link(self.root.join(path))?.into_os_string().into_vec();
            return Ok(Some(File { contents, mode: FileMode::Symlink }));
        }
        ensure!(metadata.is_file(), "`{}` is not a regular file", path.display());
        let mode = if fs::is_executable(&metadata) { FileMode::Executable } else { FileMode::Regular };
        Ok(Some(File { contents: fs_err::read(self.root.join(path))?, mode }))
    }

    /// Rejects what the file system would reject, so that [`Self::commit`] does not fail midway.
    pub fn write_file(&mut self, path: &Path, file: File) -> Result<()> {
        let is_valid = |bytes: &[u8], limit: usize| (1..=limit).contains(&bytes.len()) && !bytes.contains(&0);
        ensure!(
            path.iter().all(|name| is_valid(name.as_bytes(), MAX_NAME_LENGTH))
                && is_valid(self.root.join(path).as_os_str().as_bytes(), MAX_PATH_LENGTH),
            "the name is too long or contains a null byte"
        );
        ensure!(
            file.mode != FileMode::Symlink || is_valid(&file.contents, MAX_PATH_LENGTH),
            "the target of the symlink is empty, is too long or contains a null byte"
        );
        self.changes.insert(path.to_owned(), Some(file));
        Ok(())
    }

    /// `path` is what `name` resolves to.
    pub fn remove_file(&mut self, name: &Path, path: &Path) {
        self.changes.insert(path.to_owned(), None);
        self.removed_names.insert(name.to_owned());
    }

    pub fn is_unchanged(&self) -> Result<bool> {
        for (path, change) in &self.changes {
            if self.read_disk_file(path)? != *change {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Writes all contents to a temporary directory first, so a full disk leaves the tree unmodified. Files are
    /// replaced, not overwritten, so their other hard links keep their contents.
    pub fn commit(self, mtime: i64) -> Result<()> {
        let temp_directory = tempfile::tempdir_in(self.root)?;
        let mut renames = Vec::new();
        for (path, file) in self.changes.iter().filter_map(|(path, change)| Some((path, change.as_ref()?))) {
            let source = temp_directory.path().join(renames.len().to_string());
            if file.mode == FileMode::Symlink {
                fs_err::os::unix::fs::symlink(OsStr::from_bytes(&file.contents), &source)?;
            } else {
                fs::write(&source, &file.contents, file.mode == FileMode::Executable)?;
            }
            fs::set_mtime(&source, mtime)?;
            renames.push((source, self.root.join(path)));
        }
        for (path, _) in self.changes.iter().filter(|(_, change)| change.is_none()) {
            if self.get_disk_metadata(path)?.is_some_and(|metadata| !metadata.is_dir()) {
                fs_err::remove_file(self.root.join(path))?;
            }
        }
        for name in &self.removed_names {
            self.remove_empty_directories(name)?;
        }
        for (source, target) in renames {
            fs::create_parent(&target)?;
            fs_err::rename(source, target)?;
        }
        Ok(temp_directory.close()?)
    }

    fn remove_empty_directories(&self, name: &Path) -> Result<()> {
        for ancestor in name.ancestors().skip(1).filter(|ancestor| !ancestor.as_os_str().is_empty()) {
            if self.get_disk_metadata(ancestor)?.is_some_and(|metadata| metadata.is_dir()) {
                match fs_err::remove_dir(self.root.join(ancestor)) {
                    Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => break,
                    result => result?,
                }
            }
        }
        Ok(())
    }
}
