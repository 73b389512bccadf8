//! The only reader for files that a script, a dependency or an untrusted package controls.
//!
//! It resolves each path component itself, so a symlink resolves as it does inside the sandbox and never reaches
//! another file of the host system. `openat2` cannot do this: the overlay that a script saw is not mounted here, and
//! kernels before 5.6 lack the call. Every process that could change the files has exited before they are read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{exists, is_directory, normalize_path};

/// The kernel's limit on symlinks in one lookup.
const MAX_SYMLINKS: usize = 40;

/// Maps an absolute path of the confined view, none of whose ancestors is a symlink, to its locations on disk with
/// the topmost first. Only a directory of an overlay has more than one.
type Locator<'a> = dyn Fn(&Path) -> Vec<PathBuf> + Sync + 'a;

pub struct ConfinedReader<'a> {
    locator: Box<Locator<'a>>,
}

impl<'a> ConfinedReader<'a> {
    pub fn new(locator: impl Fn(&Path) -> Vec<PathBuf> + Sync + 'a) -> Self {
        Self { locator: Box::new(locator) }
    }

    fn locate(&self, path: &Path) -> Vec<PathBuf> {
        (self.locator)(path)
    }

    /// Creates a view whose root is `directory`.
    pub fn from_directory(directory: &'a Path) -> Self {
        Self::new(move |path| vec![directory.join(path.strip_prefix("/").unwrap_or(path))])
    }

    /// Returns the same view with `directory` at `mount_point`.
    pub fn with_mount(self, mount_point: PathBuf, directory: PathBuf) -> Self {
        Self::new(move |path| match path.strip_prefix(&mount_point) {
            Ok(relative) => vec![directory.join(relative)],
            Err(_) => self.locate(path),
        })
    }

    /// Resolves every symlink in `path` within the view. Returns `None` for a symlink loop.
    pub fn canonicalize(&self, path: &Path) -> Option<PathBuf> {
        resolve_symlinks(path, |prefix| self.locate(prefix).first()?.read_link().ok())
    }

    /// Returns the location on disk of the file or directory at `path`, if it exists.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let canonical_path = self.canonicalize(path.as_ref())?;
        let location = self.locate(&canonical_path).into_iter().next()?;
        if exists(&location) { Some(location) } else { None }
    }

    /// Returns the location of `path` if it is a regular file. Opening a FIFO would block.
    pub fn resolve_file(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.resolve(path).filter(|location| location.is_file())
    }

    pub fn resolve_directory(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.resolve(path).filter(|location| location.is_dir())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = path.as_ref();
        let location = self.resolve_file(path).with_context(|| format!("`{}` is not a file", path.display()))?;
        Ok(fs_err::read(location)?)
    }

    /// Lists the names in `path`. The result is empty unless `path` is a directory.
    pub fn list_directory(&self, path: &Path) -> Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        let Some(directory) = self.canonicalize(path) else { return Ok(names) };
        for location in self.locate(&directory).into_iter().filter(|location| is_directory(location)) {
            for entry in fs_err::read_dir(location)? {
                names.insert(entry?.file_name());
            }
        }
        Ok(names)
    }

    /// Lists the locations of the regular files below `directory`, by relative path. Symlinks to files are followed, and
    /// symlinks to directories and `.git` are not.
    pub fn list_files(&self, directory: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let mut files = BTreeMap::new();
        let Some(directory) = self.canonicalize(directory) else { return Ok(files) };
        let mut pending = vec![PathBuf::new()];
        while let Some(parent) = pending.pop() {
            for name in self.list_directory(&directory.join(&parent))?.into_iter().filter(|name| name != ".git") {
                let relative = parent.join(name);
                let path = directory.join(&relative);
                if self.locate(&path).first().is_some_and(|location| is_directory(location)) {
                    pending.push(relative);
                } else if let Some(location) = self.resolve_file(&path) {
                    files.insert(relative, location);
                }
            }
        }
        Ok(files)
    }
}

/// Resolves `path` from `/` as the kernel does, with `read_link` for the target of each symlink in it.
pub fn resolve_symlinks(path: &Path, read_link: impl Fn(&Path) -> Option<PathBuf>) -> Option<PathBuf> {
    let mut resolved = PathBuf::from("/");
    let mut pending: Vec<OsString> = path.iter().rev().map(ToOwned::to_owned).collect();
    let mut symlink_count = 0;
    while let Some(component) = pending.pop() {
        resolved = normalize_path(&resolved.join(component))?;
        if resolved.parent().is_some()
            && let Some(target) = read_link(&resolved)
        {
            symlink_count += 1;
            if symlink_count > MAX_SYMLINKS {
                return None;
            }
            resolved.pop();
            pending.extend(target.iter().rev().map(ToOwned::to_owned));
        }
    }
    Some(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::write;

    #[test]
    fn symlinks_resolve_inside_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("root");
        write(&outer.path().join("data"), "outside", false).unwrap();
        write(&root.join("data"), "inside", false).unwrap();
        let host_path = outer.path().join("data");
        let symlinks = [
            ("absolute", "/data"),
            ("parent", "../data"),
            ("up", ".."),
            ("loop", "loop"),
            ("host", host_path.to_str().unwrap()),
        ];
        for (name, target) in symlinks {
            std::os::unix::fs::symlink(target, root.join(name)).unwrap();
        }
        let reader = ConfinedReader::from_directory(&root);
        for path in ["data", "absolute", "parent", "up/up/data", "../../data"] {
            assert_eq!(reader.read(path).unwrap(), b"inside", "{path}");
        }
        for path in ["loop", "host", "missing"] {
            assert_eq!(reader.resolve(path), None, "{path}");
        }
        let names: Vec<_> = reader.list_files(Path::new("")).unwrap().into_keys().collect();
        assert_eq!(names, ["absolute", "data", "parent"].map(PathBuf::from));
    }
}
