//! Links unpacked packages into a directory that is later mounted at a different path, the prefix.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail};
use rattler::install::{
    AppleCodeSignBehavior, ExternalSymlinkPolicy, PythonInfo, link_file, python_entry_point_template,
};
use rattler_conda_types::Subdir;
use rattler_conda_types::package::{LinkJson, NoArchLinks, PackageFile, PathType, PathsEntry};
use rattler_conda_types::prefix::Prefix;
use rayon::prelude::*;

use serde_json::json;

use super::PACKAGES_DIRECTORY;
use super::unpacked::UnpackedPackage;
use crate::fs;
use crate::model::{EARLIEST_EPOCH, LockedPackage};

/// One entry of a package, and its path relative to the prefix.
struct LinkOperation<'a> {
    destination: PathBuf,
    package: &'a UnpackedPackage,
    entry: &'a PathsEntry,
}

impl LinkOperation<'_> {
    /// The directory that must exist for this entry.
    fn get_required_directory(&self) -> Option<&Path> {
        match self.entry.path_type {
            PathType::Directory => Some(&self.destination),
            _ => self.destination.parent(),
        }
    }

    /// Whether the entry is a symlink that is one of `directories`, or an ancestor of one.
    fn is_directory_symlink(&self, directories: &BTreeSet<PathBuf>) -> bool {
        if self.entry.path_type != PathType::SoftLink {
            return false;
        }
        let next_directory = directories.range(self.destination.clone()..).next();
        next_directory.is_some_and(|directory| directory.starts_with(&self.destination))
    }
}

pub struct Linker<'a> {
    /// The directory that receives the files.
    pub directory: &'a Path,
    /// The path that replaces prefix placeholders.
    pub prefix: &'a str,
    pub platform: Subdir,
    pub python: Option<&'a PythonInfo>,
}

impl Linker<'_> {
    /// Links `packages`. If two of them contain the same path, the later one takes precedence.
    pub fn link_packages(&self, packages: &[UnpackedPackage]) -> Result<()> {
        if self.python.is_none()
            && let Some(package) = packages.iter().find(|package| package.index.noarch.is_python())
        {
            bail!("`{}` is a noarch python package, but its environment has no Python", package.locked.stem());
        }
        let target = Prefix::create(self.directory)?;
        let operations = self.list_operations(packages);
        let directories: BTreeSet<PathBuf> =
            operations.iter().filter_map(LinkOperation::get_required_directory).map(Path::to_owned).collect();
        // One package may have files below a path that another package has as a symlink, such as `lib64`.
        let (directory_symlinks, other_operations): (Vec<_>, Vec<_>) =
            operations.iter().partition(|operation| operation.is_directory_symlink(&directories));
        self.link_directory_symlinks(&directory_symlinks, &target)?;
        for directory in &directories {
            fs_err::create_dir_all(self.directory.join(directory))?;
        }
        other_operations
            .into_par_iter()
            .filter(|operation| operation.entry.path_type != PathType::Directory)
            .try_for_each(|operation| self.link_entry(operation, &target))?;
        packages.par_iter().try_for_each(|package| self.register_package(package))
    }

    /// One operation per destination, sorted by the bytes of the destination.
    fn list_operations<'p>(&'p self, packages: &'p [UnpackedPackage]) -> Vec<LinkOperation<'p>> {
        let mut entries_by_destination: BTreeMap<OsString, _> = BTreeMap::new();
        for package in packages {
            for (destination, entry) in package.list_destinations(self.python) {
                entries_by_destination.insert(destination.into_os_string(), (package, entry));
            }
        }
        entries_by_destination
            .into_iter()
            .map(|(destination, (package, entry))| LinkOperation { destination: destination.into(), package, entry })
            .collect()
    }

    /// Links `symlinks` and creates their targets, so that other entries can be linked through them.
    fn link_directory_symlinks(&self, symlinks: &[&LinkOperation], target: &Prefix) -> Result<()> {
        for symlink in symlinks {
            let link_target = fs_err::read_link(symlink.package.get_source_path(symlink.entry))?;
            let target_directory = symlink.destination.with_file_name(link_target);
            fs_err::create_dir_all(fs::join_confined(self.directory, &target_directory)?)?;
            fs::create_parent(&fs::join_confined(self.directory, &symlink.destination)?)?;
            self.link_entry(symlink, target)?;
        }
        for symlink in symlinks {
            fs::create_directory_confined(self.directory, &symlink.destination)?;
        }
        Ok(())
    }

    fn link_entry(&self, operation: &LinkOperation, target: &Prefix) -> Result<()> {
        let LinkOperation { destination, package, entry } = operation;
        let mtime = if entry.prefix_placeholder.is_some() {
            fs_err::symlink_metadata(package.get_source_path(entry))?.modified()?
        } else {
            UNIX_EPOCH
        };
        let allow_symlinks = true;
        let allow_hard_links = !entry.no_link;
        let allow_reflinks = false;
        link_file(
            entry,
            destination.clone(),
            &package.directory,
            target,
            self.prefix,
            allow_symlinks,
            allow_hard_links,
            allow_reflinks,
            self.platform,
            AppleCodeSignBehavior::DoNothing,
            mtime.into(),
            ExternalSymlinkPolicy::Allow,
        )
        .with_context(|| format!("cannot install `{}` of `{}`", destination.display(), package.locked.stem()))?;
        Ok(())
    }

    /// Writes the entry points of `package`, and its record in `conda-meta`, which has no path of the host system.
    fn register_package(&self, package: &UnpackedPackage) -> Result<()> {
        let mut installed_paths: Vec<PathBuf> = package.list_destinations(self.python).map(|(path, _)| path).collect();
        installed_paths.extend(self.write_entry_points(package)?);
        let LockedPackage { file_name: file, subdir, channel, sha256 } = &package.locked;
        let mut record = serde_json::to_value(&package.record)?;
        record["fn"] = file.as_str().into();
        record["channel"] = channel.as_str().into();
        record["url"] = format!("file:///{subdir}/{file}").into();
        record["sha256"] = sha256.clone().into();
        let unpacked = Path::new(self.prefix).with_file_name(PACKAGES_DIRECTORY).join(package.locked.stem());
        record["link"] = json!({ "source": unpacked, "type": 1 });
        record["extracted_package_dir"] = json!(unpacked);
        record["files"] = serde_json::to_value(installed_paths)?;
        let record_path = self.directory.join("conda-meta").join(format!("{}.json", package.locked.stem()));
        fs::write(&record_path, record.to_string(), false)
    }

    /// Writes the entry points of a noarch python `package`. Returns their paths relative to the prefix.
    fn write_entry_points(&self, package: &UnpackedPackage) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        if let Some(python) = self.python
            && package.index.noarch.is_python()
            && package.directory.join(LinkJson::package_path()).exists()
            && let NoArchLinks::Python(links) = LinkJson::from_package_directory(&package.directory)?.noarch
        {
            for entry_point in links.entry_points {
                let path = Path::new("bin").join(&entry_point.command);
                let script = python_entry_point_template(self.prefix, false, &entry_point, python);
                fs::write(&fs::join_confined(self.directory, &path)?, script, true)?;
                fs::set_mtime(&self.directory.join(&path), EARLIEST_EPOCH)?;
                paths.push(path);
            }
        }
        Ok(paths)
    }
}
