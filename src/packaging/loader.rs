//! Simulates the dynamic loader's library search in a prefix with the package and its run requirements.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::Version;
use regex::{Captures, regex};

use super::relink::RelinkedFiles;
use crate::archive::Content;
use crate::environment::Manifest;
use crate::fs::{self, resolve_symlinks};
use crate::graph::find_reachable;
use crate::model::{parse_spec, parse_spec_name};

/// The origin of a library that the loader finds.
pub(super) enum Provider<'a> {
    /// The package itself, with the library's path in the prefix.
    Own(&'a str),
    /// A run requirement whose version has an upper bound or comes from a run export.
    Pinned,
    /// Any other run requirement.
    Unpinned,
    /// A transitive dependency, with its name.
    Indirect(&'a String),
}

/// The names of the host packages that are also installed at run time.
pub(super) struct RunRequirements {
    /// The host packages that satisfy a run requirement.
    direct: BTreeSet<String>,
    /// The run requirements whose version has an upper bound or comes from a run export.
    pinned: BTreeSet<String>,
    /// `direct` and its transitive dependencies.
    installed: BTreeSet<String>,
}

impl RunRequirements {
    /// Matches the specs in `depends` against `hosts`. The keys of `exporters` are the names that run exports added.
    pub(super) fn new(depends: &[String], exporters: &BTreeMap<String, String>, hosts: &[&Manifest]) -> Result<Self> {
        let future_version: Version = "999999999".parse()?;
        let mut direct = BTreeSet::new();
        let mut pinned = BTreeSet::new();
        for spec in depends {
            let name = parse_spec_name(spec);
            if is_satisfied_by_host(spec, hosts) {
                direct.insert(name.clone());
            }
            let range = parse_spec(spec).ok().and_then(|parsed| parsed.version);
            if range.is_some_and(|range| !range.matches(&future_version)) || exporters.contains_key(&name) {
                pinned.insert(name);
            }
        }
        let reachable =
            find_reachable(&direct, |name| hosts.iter().filter_map(move |host| host.depends.get(name)).flatten());
        let installed = reachable.into_iter().cloned().collect();
        Ok(Self { direct, pinned, installed })
    }
}

fn is_satisfied_by_host(spec: &str, hosts: &[&Manifest]) -> bool {
    let Ok(parsed) = parse_spec(spec) else { return false };
    // Only the solver can evaluate a condition.
    if parsed.condition.is_some() {
        return false;
    }
    let name = parse_spec_name(spec);
    let mut versions = hosts.iter().filter_map(|host| host.versions.get(&name)?.parse().ok());
    versions.any(|version| parsed.version.as_ref().is_none_or(|range| range.matches(&version)))
}

/// The loader's view of an installed package.
pub(super) struct Loader<'a> {
    prefix: &'a Path,
    architecture: &'static str,
    files: &'a RelinkedFiles,
    hosts: &'a [&'a Manifest],
    requirements: RunRequirements,
    /// For each library, the `DT_RPATH` directories of the package's binaries that load it.
    inherited_rpaths: HashMap<&'a str, BTreeSet<PathBuf>>,
    /// The executables, and the package's libraries that they load at any depth.
    loaded_at_startup: BTreeSet<&'a str>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(
        prefix: &'a Path,
        architecture: &'static str,
        files: &'a RelinkedFiles,
        hosts: &'a [&'a Manifest],
        requirements: RunRequirements,
    ) -> Self {
        let executables = files.binaries().iter().filter(|(_, binary)| binary.interpreter.is_some());
        let loaded_at_startup = executables.map(|(path, _)| path.as_str()).collect();
        let inherited_rpaths = HashMap::new();
        let mut loader = Self { prefix, architecture, files, hosts, requirements, inherited_rpaths, loaded_at_startup };
        loader.propagate_rpaths();
        loader
    }

    /// The provider of the library `name` for the binary at `path`.
    pub(super) fn resolve_library(&self, path: &str, name: &str) -> Option<Provider<'a>> {
        self.list_candidates(path, name).iter().find_map(|candidate| self.find_provider(candidate))
    }

    /// The absolute paths that the loader tries for the library `name` of the binary at `path`, in order.
    pub(super) fn list_candidates(&self, path: &str, name: &str) -> Vec<PathBuf> {
        if name.contains('/') {
            return self.expand_tokens(path, name);
        }
        self.list_search_directories(path).into_iter().map(|directory| directory.join(name)).collect()
    }

    /// Whether the binary at `path` needs the library `name` at startup, and no other binary loads that first.
    pub(super) fn is_needed_at_startup(&self, path: &str, name: &str) -> bool {
        let binaries = self.files.binaries();
        if !self.loaded_at_startup.contains(path) {
            return false;
        }
        if binaries[path].interpreter.is_some() {
            return true;
        }
        // The loader reuses a library that it has found for another binary of the process.
        let loads_library = |other: &str| {
            binaries.get(other).is_some_and(|binary| binary.needed.iter().any(|needed| needed == name))
                && self.resolve_library(other, name).is_some()
        };
        !self.loaded_at_startup.iter().copied().any(loads_library)
    }

    /// Expands the loader's tokens in `entry`, an RPATH or `DT_NEEDED` entry of the binary at `path`. `$LIB` differs
    /// between systems, so it gives several results.
    fn expand_tokens(&self, path: &str, entry: &str) -> Vec<PathBuf> {
        let origin = self.prefix.join(path).with_file_name("");
        let expand_with = |library_directory: &str| {
            let replace_token = |token: &Captures| match token[1].trim_matches(['{', '}']) {
                "ORIGIN" => origin.to_string_lossy().into_owned(),
                "LIB" => library_directory.to_owned(),
                _ => self.architecture.to_owned(),
            };
            let tokens = regex!(r"\$((?:ORIGIN|LIB|PLATFORM)\b|\{(?:ORIGIN|LIB|PLATFORM)\})");
            fs::normalize_path(Path::new(&*tokens.replace_all(entry, replace_token))).unwrap_or_default()
        };
        if !entry.contains("LIB") {
            return vec![expand_with("")];
        }
        ["lib64", "lib", &format!("lib/{}-linux-gnu", self.architecture)].map(expand_with).into()
    }

    /// The absolute directories that the loader searches for the libraries of the binary at `path`.
    fn list_search_directories(&self, path: &str) -> Vec<PathBuf> {
        let binary = &self.files.binaries()[path];
        let mut directories = binary.rpath.iter().flat_map(|entry| self.expand_tokens(path, entry)).collect_vec();
        if !binary.has_runpath {
            directories.extend(self.list_inherited_rpaths(path));
        }
        directories.into_iter().unique().collect()
    }

    fn list_inherited_rpaths(&self, path: &str) -> Vec<PathBuf> {
        self.inherited_rpaths.get(path).into_iter().flatten().cloned().collect()
    }

    fn find_provider(&self, candidate: &Path) -> Option<Provider<'a>> {
        let payload = self.files.payload();
        let get_entry = |path: &Path| payload.get_key_value(path.strip_prefix("/").ok()?.to_str()?);
        let read_link = |path: &Path| {
            let (_, entry) = get_entry(path)?;
            let Content::Symlink(target) = &entry.content else { return None };
            Some(target.clone())
        };
        let resolved = resolve_symlinks(candidate.strip_prefix(self.prefix).ok()?, read_link)?;
        if let Some((path, _)) = get_entry(&resolved) {
            return self.files.binaries().contains_key(path).then_some(Provider::Own(path));
        }
        let RunRequirements { direct, pinned, installed } = &self.requirements;
        let relative = resolved.strip_prefix("/").ok()?;
        let packages = self.hosts.iter().filter_map(|host| host.libraries.get(relative)).flatten();
        let package =
            packages.filter(|package| installed.contains(*package)).max_by_key(|package| direct.contains(*package))?;
        if !direct.contains(package) {
            Some(Provider::Indirect(package))
        } else if pinned.contains(package) {
            Some(Provider::Pinned)
        } else {
            Some(Provider::Unpinned)
        }
    }

    /// Propagates each binary's `DT_RPATH` to the package's libraries that it loads, at any depth. An inherited
    /// directory can make another library resolvable, so this iterates to a fixed point.
    fn propagate_rpaths(&mut self) {
        let binaries = self.files.binaries();
        let mut pending: BTreeSet<&'a str> = binaries.keys().map(String::as_str).collect();
        while let Some(path) = pending.pop_first() {
            let binary = &binaries[path];
            let directories =
                if binary.has_runpath { self.list_inherited_rpaths(path) } else { self.list_search_directories(path) };
            for name in &binary.needed {
                let Some(Provider::Own(library)) = self.resolve_library(path, name) else { continue };
                let inherited = self.inherited_rpaths.entry(library).or_default();
                let previous_count = inherited.len();
                inherited.extend(directories.iter().cloned());
                let has_new_directory = inherited.len() > previous_count;
                let is_newly_loaded = self.loaded_at_startup.contains(path) && self.loaded_at_startup.insert(library);
                if has_new_directory || is_newly_loaded {
                    pending.insert(library);
                }
            }
        }
    }
}
