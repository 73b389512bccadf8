//! Creates the members of an archive, in order, below a directory. A later member replaces an earlier one.

use std::ffi::OsStr;
use std::io::{BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use super::tar_header::copy_exactly;
use crate::fs;

/// The relative path for a member's name. Leading slashes are dropped, and `..` is an error.
pub fn parse_member_name(name: &[u8]) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for component in name.split(|byte| *byte == b'/') {
        match component {
            b"" | b"." => {}
            b".." => bail!("`{}` leads outside its directory", String::from_utf8_lossy(name)),
            _ => path.push(OsStr::from_bytes(component)),
        }
    }
    Ok(path)
}

pub fn set_mtime(path: &Path, mtime: Timespec) -> Result<()> {
    utimensat(CWD, path, &Timestamps { last_access: mtime, last_modification: mtime }, AtFlags::SYMLINK_NOFOLLOW)
        .with_context(|| format!("cannot set the mtime of `{}`", path.display()))
}

/// Applies the permission bits of `mode`, and makes the file readable by its owner.
pub fn set_mode_and_mtime(path: &Path, mode: u32, mtime: Timespec) -> Result<()> {
    fs::set_mode(path, mode & 0o777 | 0o400)?;
    set_mtime(path, mtime)
}

pub struct Destination<'a> {
    root: &'a Path,
    /// The last directory that was found to exist inside `root`. Removing an entry invalidates it.
    checked_parent: Option<PathBuf>,
}

impl<'a> Destination<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, checked_parent: None }
    }

    /// Creates the parent directories of `member`, and returns its full path.
    fn prepare_parent(&mut self, member: &Path) -> Result<PathBuf> {
        let parent = member.parent().context("its name is empty")?;
        if self.checked_parent.as_deref() != Some(parent) {
            fs::create_parent(&fs::join_confined(self.root, member)?)?;
            self.checked_parent = Some(parent.to_owned());
        }
        Ok(self.root.join(member))
    }

    /// Removes any file or empty directory at the path of `member`, and returns the full path.
    pub fn clear_path(&mut self, member: &Path) -> Result<PathBuf> {
        let path = self.prepare_parent(member)?;
        if let Ok(metadata) = path.symlink_metadata() {
            self.checked_parent = None;
            if metadata.is_dir() { fs_err::remove_dir(&path)? } else { fs_err::remove_file(&path)? }
        }
        Ok(path)
    }

    /// The archive's mode is not applied, since it could deny access to the directory.
    pub fn create_directory(&mut self, member: &Path) -> Result<()> {
        if member.as_os_str().is_empty() {
            return Ok(());
        }
        let path = self.prepare_parent(member)?;
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            return Ok(());
        }
        Ok(fs_err::create_dir(self.clear_path(member)?)?)
    }

    /// Writes the next `size` bytes of `reader`. Only the permission bits of `mode` are applied.
    pub fn create_file(
        &mut self,
        member: &Path,
        reader: &mut impl Read,
        size: u64,
        mode: u32,
        mtime: Timespec,
    ) -> Result<()> {
        let path = self.clear_path(member)?;
        let mut file = BufWriter::with_capacity(1 << 16, fs_err::File::create_new(&path)?);
        copy_exactly(reader, &mut file, size)?;
        file.flush()?;
        set_mode_and_mtime(&path, mode, mtime)
    }

    pub fn create_symlink(&mut self, member: &Path, target: &[u8], mtime: Timespec) -> Result<()> {
        let path = self.clear_path(member)?;
        fs_err::os::unix::fs::symlink(OsStr::from_bytes(target), &path)?;
        set_mtime(&path, mtime)
    }

    /// `target` is an earlier member.
    pub fn create_hard_link(&mut self, member: &Path, target: &Path) -> Result<()> {
        let original = fs::join_confined(self.root, target)?;
        ensure!(fs::exists(&original), "its hard link target `{}` is not an earlier member", target.display());
        // tar stores a file that it was given twice as a hard link to itself.
        if member != target {
            fs_err::hard_link(original, self.clear_path(member)?)?;
        }
        Ok(())
    }
}
