//! Lets everyone who can write to a channel's root directory update the channel. The process's umask is fixed, so
//! modes and the group are derived from the root, as in git's shared repositories.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use rattler_conda_types::Subdir;

use super::{CHANNEL_STATE_DIRECTORY, is_directory, set_mode};

const GROUP_WRITE: u32 = 0o020;
const OTHER_WRITE: u32 = 0o002;
const SETGID: u32 = 0o2000;
const STICKY: u32 = 0o1000;

/// The group and the permissions that new files in a channel get.
#[derive(Clone, Copy, Default)]
pub struct SharedPermissions {
    group: u32,
    /// The bits of the root's mode that new directories get. Zero if the channel is not shared.
    mode_bits: u32,
}

impl SharedPermissions {
    pub fn from_root(root: &Path) -> io::Result<Self> {
        let metadata = fs_err::metadata(root)?;
        let mut mode_bits = metadata.mode() & (GROUP_WRITE | OTHER_WRITE | SETGID);
        // In a sticky directory such as `/tmp`, write permission does not allow replacing other users' files.
        let is_public_sticky = metadata.mode() & (STICKY | OTHER_WRITE) == STICKY | OTHER_WRITE;
        if is_public_sticky || mode_bits == SETGID {
            mode_bits = 0;
        }
        Ok(Self { group: metadata.gid(), mode_bits })
    }

    /// Sets the group and the mode of `path`, unless it is a symlink or belongs to another user.
    pub fn apply_to_path(self, path: &Path) -> io::Result<()> {
        if self.mode_bits == 0 {
            return Ok(());
        }
        let metadata = fs_err::symlink_metadata(path)?;
        if metadata.is_symlink() {
            return Ok(());
        }
        let mut mode_bits = if metadata.is_dir() { self.mode_bits } else { self.mode_bits & GROUP_WRITE };
        // A user outside the root's group cannot assign it, and another group must gain no access.
        let has_group = metadata.gid() == self.group || lchown(path, None, Some(self.group)).is_ok();
        if !has_group && mode_bits & OTHER_WRITE == 0 {
            mode_bits = 0;
        }
        if metadata.mode() & mode_bits == mode_bits {
            return Ok(());
        }
        match set_mode(path, metadata.mode() & 0o7777 | mode_bits) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            result => result,
        }
    }

    /// Creates the directories of `relative_path` below `root`.
    pub fn create_directories(self, root: &Path, relative_path: &Path) -> io::Result<()> {
        let mut path = root.to_owned();
        for component in relative_path {
            path.push(component);
            match fs_err::create_dir(&path) {
                Ok(()) => self.apply_to_path(&path)?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Applies these permissions to the existing directories of the channel at `root` that this user owns.
    pub fn repair_directories(self, root: &Path) -> io::Result<()> {
        if self.mode_bits == 0 {
            return Ok(());
        }
        let mut pending = Vec::new();
        for entry in fs_err::read_dir(root)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name == CHANNEL_STATE_DIRECTORY || name == "simple" || name.parse::<Subdir>().is_ok() {
                pending.push(root.join(name));
            }
        }
        while let Some(path) = pending.pop() {
            if is_directory(&path) {
                self.apply_to_path(&path)?;
                let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
                let directories = entries.filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_dir()));
                pending.extend(directories.map(|entry| entry.path()));
            }
        }
        Ok(())
    }
}
