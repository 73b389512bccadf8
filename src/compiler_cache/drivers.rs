//! Finds the compiler drivers of a build environment, and identifies the packages that decide their output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::regex;

use super::protocol::{CCACHE, SCCACHE};
use crate::digest;
use crate::environment::InstalledEnvironment;
use crate::fs::ConfinedReader;
use crate::graph::find_reachable;
use crate::model::LockedPackage;

/// A path in the sandbox that the launcher takes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Driver {
    pub path: PathBuf,
    /// Where the launcher finds the real driver.
    pub compiler_path: PathBuf,
    /// The real driver on disk.
    pub location: PathBuf,
    /// The package that caches its results.
    pub tool: &'static str,
}

impl Driver {
    pub fn is_nvcc(&self) -> bool {
        self.path.ends_with("nvcc")
    }
}

/// `reader` has the environment at `prefix`.
pub fn find_drivers(reader: &ConfinedReader, prefix: &Path) -> Result<BTreeSet<Driver>> {
    let bin_directory = prefix.join("bin");
    let mut drivers = BTreeSet::new();
    for name in reader.list_directory(&bin_directory)? {
        let name = name.to_string_lossy();
        if !regex!(r"^(\w+-conda\w*-linux-gnu-)?(gcc|[gc]\+\+|clang(\+\+)?)$|^(nvcc|rustc)$").is_match(&name) {
            continue;
        }
        let path = bin_directory.join(&*name);
        let Some((real_path, location)) = reader.canonicalize(&path).zip(reader.resolve_file(&path)) else { continue };
        let real_name = real_path.file_name().unwrap_or_default().to_string_lossy();
        let tool = if name == "rustc" { SCCACHE } else { CCACHE };
        if !real_path.starts_with(prefix) {
            continue;
        }
        if !real_name.contains("clang") {
            // The driver finds its libraries relative to its executable, so that stays in its directory.
            let compiler_path = real_path.with_file_name(format!(".{real_name}"));
            drivers.insert(Driver { path: real_path, compiler_path, location, tool });
        } else if real_path != path {
            // clang can record the path of its executable, so only the symlinks to it are replaced.
            drivers.insert(Driver { path, compiler_path: real_path, location, tool });
        }
    }
    Ok(drivers)
}

/// A digest of the compilers' packages and their dependencies. `None` if the recipe builds one of them itself.
pub fn compute_toolchain_digest(environment: &InstalledEnvironment, packages: &[LockedPackage]) -> Option<String> {
    let is_compiler = |name: &&str| regex!("^((gcc|gxx|binutils)_impl_|clang|cuda-nvcc|rust$)").is_match(name);
    let list_dependencies =
        |name: &str| environment.manifest.depends.get(name).into_iter().flatten().map(String::as_str);
    let names = find_reachable(packages.iter().map(LockedPackage::name).filter(is_compiler), list_dependencies);
    let members = packages.iter().filter(|package| names.contains(package.name()));
    let digests: Option<BTreeSet<_>> = members.map(|package| package.sha256.as_ref()).collect();
    Some(digest::compute_key(&digests.filter(|digests| !digests.is_empty())?))
}

/// The files below `prefix` that configure a driver or that it runs, and that a script could replace.
pub fn list_toolchain_files(reader: &ConfinedReader, prefix: &Path) -> Vec<PathBuf> {
    let list_paths = |directory: PathBuf| {
        reader.list_directory(&directory).unwrap_or_default().into_iter().map(move |name| directory.join(name))
    };
    let list_versions = |directory| list_paths(prefix.join(directory)).flat_map(list_paths);
    let mut paths: Vec<_> = list_versions("lib/gcc").map(|directory| directory.join("specs")).collect();
    paths
        .extend(list_versions("libexec/gcc").flat_map(|directory| ["cc1", "cc1plus"].map(|name| directory.join(name))));
    let is_relevant = |path: &PathBuf| regex!(r"(-as|/as|\.cfg|/nvcc\.profile)$").is_match(&path.to_string_lossy());
    paths.extend(list_paths(prefix.join("bin")).filter(is_relevant));
    paths
}
