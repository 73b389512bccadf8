//! A summary of an environment's packages, so that later stages need not read its files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rattler::install::PythonInfo;
use rattler_conda_types::Subdir;
use serde::{Deserialize, Serialize};

use super::unpacked::UnpackedPackage;
use crate::model::parse_spec_name;

/// Part of the cache key of an environment. Increment it when [`Manifest`] or the layer's files change.
pub const MANIFEST_VERSION: u32 = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of each package.
    pub versions: BTreeMap<String, String>,
    /// The license of each package that states one.
    pub licenses: BTreeMap<String, String>,
    /// The `python_site_packages_path` of the `python` package.
    site_packages: Option<String>,
    /// For the path of each shared library, the packages that contain it.
    pub libraries: BTreeMap<PathBuf, BTreeSet<String>>,
    /// For each package, the names of its dependencies.
    pub depends: BTreeMap<String, BTreeSet<String>>,
}

impl Manifest {
    pub(super) fn from_packages(packages: &[UnpackedPackage]) -> Self {
        let mut manifest = Self::default();
        manifest.add_packages(packages);
        manifest
    }

    /// The layout of the environment's Python, if it has one.
    pub fn find_python(&self) -> Option<PythonInfo> {
        let version = self.versions.get("python")?.parse().ok()?;
        PythonInfo::from_version(&version, self.site_packages.as_deref(), Subdir::Linux64).ok()
    }

    pub(super) fn add_packages(&mut self, packages: &[UnpackedPackage]) {
        for package in packages {
            let name = package.locked.name();
            self.versions.insert(name.to_owned(), package.locked.version().to_owned());
            self.licenses.extend(package.index.license.clone().map(|license| (name.to_owned(), license)));
            if name == "python" {
                self.site_packages.clone_from(&package.index.python_site_packages_path);
            }
            self.depends
                .insert(name.to_owned(), package.index.depends.iter().map(|spec| parse_spec_name(spec)).collect());
            for entry in &package.paths.paths {
                if is_shared_library(&entry.relative_path) {
                    self.libraries.entry(entry.relative_path.clone()).or_default().insert(name.to_owned());
                }
            }
        }
    }
}

/// Whether the file name of `path` is that of a shared library, excluding CPython extension modules.
fn is_shared_library(path: &Path) -> bool {
    let Some(file_name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    (file_name.ends_with(".so") && !file_name.contains(".cpython-")) || file_name.contains(".so.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_libraries_are_detected_by_file_name() {
        for (path, expected) in [
            ("lib/libz.so", true),
            ("lib/libz.so.1.3", true),
            ("lib/libz.a", false),
            ("lib/libz.so.d/README", false),
            ("lib/python3.12/_ssl.cpython-312-x86_64-linux-gnu.so", false),
        ] {
            assert_eq!(is_shared_library(Path::new(path)), expected, "{path}");
        }
    }
}
