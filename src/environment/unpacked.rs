//! Reads and validates the metadata of a package that is unpacked in a directory.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rattler::install::PythonInfo;
use rattler_conda_types::PackageRecord;
use rattler_conda_types::package::{IndexJson, PackageFile, PathsEntry, PathsJson};

use crate::archive::check_confined;
use crate::fs;
use crate::model::LockedPackage;

pub struct UnpackedPackage {
    pub locked: LockedPackage,
    pub directory: PathBuf,
    pub index: IndexJson,
    pub paths: PathsJson,
    pub record: PackageRecord,
}

impl UnpackedPackage {
    pub fn read(locked: &LockedPackage, directory: PathBuf) -> Result<Self> {
        let mut index = read_index_json(&directory)?;
        let paths = PathsJson::from_package_directory_with_deprecated_fallback(&directory)?;
        validate_paths(&directory, &paths.paths)?;
        index.subdir = Some(locked.subdir.to_string());
        let record = PackageRecord::from_index_json(index.clone(), None, None, None)?;
        Ok(Self { locked: locked.clone(), directory, index, paths, record })
    }

    /// Each entry of the package, with its path relative to a prefix whose Python is `python`.
    pub fn list_destinations<'a>(
        &'a self,
        python: Option<&'a PythonInfo>,
    ) -> impl Iterator<Item = (PathBuf, &'a PathsEntry)> {
        let is_noarch_python = self.index.noarch.is_python();
        self.paths.paths.iter().map(move |entry| {
            let destination = match python {
                Some(python) if is_noarch_python => {
                    python.get_python_noarch_target_path(&entry.relative_path).into_owned()
                }
                _ => entry.relative_path.clone(),
            };
            (destination, entry)
        })
    }

    /// The path of `entry` in the unpacked directory.
    pub fn get_source_path(&self, entry: &PathsEntry) -> PathBuf {
        self.directory.join(&entry.relative_path)
    }
}

pub fn read_index_json(directory: &Path) -> Result<IndexJson> {
    IndexJson::from_package_directory(directory).context("cannot read `info/index.json`")
}

/// Rejects `entries` that would make the installer write outside the prefix or read outside `directory`.
fn validate_paths(directory: &Path, entries: &[PathsEntry]) -> Result<()> {
    for entry in entries {
        if fs::normalize_path(&entry.relative_path).is_none_or(|path| path.is_absolute()) {
            bail!("`{}` is outside the prefix", entry.relative_path.display());
        }
    }
    // The installer follows symlinks in the parent of each file, and reads each file that has a prefix placeholder.
    let parents: BTreeSet<&Path> = entries.iter().filter_map(|entry| entry.relative_path.parent()).collect();
    let rewritten_files =
        entries.iter().filter(|entry| entry.prefix_placeholder.is_some()).map(|entry| entry.relative_path.as_path());
    for path in parents.into_iter().chain(rewritten_files) {
        if path.ancestors().any(|ancestor| directory.join(ancestor).is_symlink()) {
            check_confined(directory, path)?;
        }
    }
    Ok(())
}

/// Sorts dependencies before their dependents. rattler's sort is used because it breaks dependency cycles, which are
/// common among conda packages.
pub fn sort_by_dependencies(packages: &mut [UnpackedPackage]) {
    let records: Vec<&PackageRecord> = packages.iter().map(|package| &package.record).collect();
    let sorted_records = PackageRecord::sort_topologically(records);
    let ranks: HashMap<_, _> =
        sorted_records.into_iter().enumerate().map(|(rank, record)| (record.name.clone(), rank)).collect();
    packages.sort_by_key(|package| ranks.get(&package.record.name).copied());
}
