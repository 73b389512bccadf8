//! Resolves each `DT_NEEDED` entry against the package and its host environment.
//!
//! The unresolved libraries are returned, to be looked up in the solved run environment once the siblings are built.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use regex::regex;
use serde::{Deserialize, Serialize};

use super::loader::{Loader, Provider, RunRequirements};
use super::relink::{Binary, RelinkedFiles};
use super::{Payload, format_examples};
use crate::build::Build;
use crate::diagnostic::create_hinted_error;
use crate::elf::Architecture;
use crate::environment::Manifest;
use crate::model::{Globs, PackagingOptions};

/// Files whose binaries have passed the link checks that need no run environment.
pub(super) struct CheckedFiles {
    payload: Payload,
}

impl CheckedFiles {
    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

/// A library that a binary needs, and that neither its package nor a direct run requirement is known to provide.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnresolvedLibrary {
    pub binary: String,
    /// The `DT_NEEDED` entry.
    pub name: String,
    /// The paths in the prefix that the loader tries, in order.
    pub candidates: Vec<PathBuf>,
    /// The loader also searches a directory outside the prefix.
    pub searches_outside: bool,
    /// `binary` is an executable, or an executable loads it at startup, so the library cannot already be loaded.
    pub is_loaded_at_startup: bool,
    /// The path of a file called `name` in the package itself.
    pub packaged_path: Option<String>,
    /// The package of the host environment that contains a file called `name`.
    pub host_provider: Option<String>,
    /// The indirect run requirement that provides the library at one of `candidates`.
    pub indirect_provider: Option<String>,
    /// The host's version of a run requirement provides the library at one of `candidates`, but the solver may select
    /// another version.
    pub is_declared: bool,
}

impl UnresolvedLibrary {
    /// Whether the library is part of a device driver, so that no package can provide it.
    pub fn is_driver(&self) -> bool {
        regex!(r"^lib(cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so").is_match(&self.name)
    }

    pub fn needs_run_environment(&self) -> bool {
        self.indirect_provider.is_none() && !self.is_driver()
    }
}

pub(super) struct LinkCheckOptions<'a> {
    pub rules: &'a PackagingOptions,
    /// The specs of the package's run requirements.
    pub depends: &'a [String],
    /// For each dependency that comes from a run export, the name of the exporting package.
    pub exporters: &'a BTreeMap<String, String>,
    pub rejects_overdepending: bool,
}

/// For the file name of each shared library, the packages that contain a library of that name.
type LibraryIndex<'a> = HashMap<&'a str, Vec<&'a String>>;

pub(super) fn check_links(
    files: RelinkedFiles,
    build: &Build,
    options: &LinkCheckOptions,
) -> Result<(CheckedFiles, Vec<UnresolvedLibrary>)> {
    let unresolved = check_binaries(&files, build, options)?;
    Ok((CheckedFiles { payload: files.into_payload() }, unresolved))
}

fn check_binaries(files: &RelinkedFiles, build: &Build, options: &LinkCheckOptions) -> Result<Vec<UnresolvedLibrary>> {
    let rules = options.rules;
    let binaries = files
        .binaries()
        .iter()
        .filter(|(path, binary)| {
            !is_musl_plugin(binary) && !binary.needed.is_empty() && !rules.skip_link_checks.matches(path)
        })
        .collect_vec();
    if binaries.is_empty() {
        return Ok(Vec::new());
    }
    let prefix = PathBuf::from(build.get_prefix());
    let build_root = build.context.sandbox.root();
    let mut hosts = vec![&build.host.manifest];
    if let Some(base) = &build.base {
        hosts.extend(base.iter_ancestors().map(|stage| &stage.host_manifest));
    }
    let requirements = RunRequirements::new(options.depends, options.exporters, &hosts)?;
    let architecture = Architecture::from_subdir(build.unit.platforms.host)?.name;
    let resolver = LibraryResolver {
        loader: Loader::new(&prefix, architecture, files, &hosts, requirements),
        prefix: &prefix,
        build_root,
        allowlist: &rules.missing_dso_allowlist,
        host_libraries: index_libraries(hosts.iter().copied()),
        build_libraries: index_libraries(build.build_environment.iter().map(|environment| &environment.manifest)),
        packaged_paths: index_packaged_libraries(files),
    };
    let mut unresolved = Vec::new();
    for (path, binary) in &binaries {
        check_interpreter(path, binary, &prefix, build_root)?;
        unresolved.extend(binary.needed.iter().filter_map(|name| resolver.find_unresolved(path, name)));
    }
    if options.rejects_overdepending {
        let needed = binaries.iter().flat_map(|(_, binary)| &binary.needed);
        let providers = needed.filter_map(|name| resolver.host_libraries.get(get_file_name(name)));
        let linked_packages = providers.flatten().copied().collect();
        check_overdepending(options.exporters, &hosts, &linked_packages)?;
    }
    Ok(unresolved)
}

/// Classifies the `DT_NEEDED` entries of a package's binaries.
struct LibraryResolver<'a> {
    loader: Loader<'a>,
    prefix: &'a Path,
    /// The parent of the build's directories, none of which exists after installation.
    build_root: &'a Path,
    /// The recipe's `missing_dso_allowlist`.
    allowlist: &'a Globs,
    host_libraries: LibraryIndex<'a>,
    build_libraries: LibraryIndex<'a>,
    /// The paths of the package's binaries and symlinks, by file name.
    packaged_paths: HashMap<&'a str, &'a String>,
}

impl LibraryResolver<'_> {
    /// Returns `None` if the library `name` of the binary at `path` is exempt, or certain to be found at run time.
    fn find_unresolved(&self, path: &str, name: &str) -> Option<UnresolvedLibrary> {
        let file_name = get_file_name(name);
        if self.is_exempt(file_name) || self.allowlist.matches(name) {
            return None;
        }
        let provider = self.loader.resolve_library(path, name);
        let indirect_provider = match provider {
            Some(Provider::Own(_) | Provider::Pinned) => return None,
            Some(Provider::Indirect(package)) => Some(package.clone()),
            Some(Provider::Unpinned) | None => None,
        };
        let candidates = self.loader.list_candidates(path, name);
        let candidates_in_prefix = candidates.iter().filter_map(|candidate| candidate.strip_prefix(self.prefix).ok());
        let is_outside = |candidate: &PathBuf| candidate.is_absolute() && !candidate.starts_with(self.build_root);
        Some(UnresolvedLibrary {
            binary: path.to_owned(),
            name: name.to_owned(),
            candidates: candidates_in_prefix.map(Path::to_owned).collect(),
            searches_outside: candidates.iter().any(is_outside),
            is_loaded_at_startup: self.loader.is_needed_at_startup(path, name),
            packaged_path: self.packaged_paths.get(file_name).copied().cloned(),
            host_provider: self.host_libraries.get(file_name).map(|packages| packages[0].clone()),
            indirect_provider,
            is_declared: matches!(provider, Some(Provider::Unpinned)),
        })
    }

    /// Whether the library `file_name` is a system library or is on the allowlist.
    fn is_exempt(&self, file_name: &str) -> bool {
        let indexes = [&self.host_libraries, &self.build_libraries];
        let mut providers = indexes.into_iter().filter_map(|index| index.get(file_name)).flatten();
        let directories = ["", "$RPATH/", "lib/", "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
        is_glibc(file_name)
            || providers.any(|package| is_system_library(package, file_name))
            || directories.iter().any(|directory| self.allowlist.matches(format!("{directory}{file_name}")))
    }
}

/// Packages such as npm's ship a plugin for each C library, and select one at run time.
fn is_musl_plugin(binary: &Binary) -> bool {
    binary.interpreter.is_none() && binary.needed.iter().any(|name| name.starts_with("libc.musl-"))
}

/// Whether `library` is part of glibc, which every system has.
fn is_glibc(library: &str) -> bool {
    regex!(r"^(ld-linux.*|ld64|linux-vdso|lib(c|m|dl|rt|pthread|util|resolv|anl|mvec|BrokenLocale|thread_db|nss_.*))\.so\.\d+$|^libnsl\.so\.1$").is_match(library)
}

/// Whether `package` is a sysroot or CDT package, whose `library` the target system provides at run time.
fn is_system_library(package: &str, library: &str) -> bool {
    // glibc's unversioned names are for the linker only.
    (package.starts_with("sysroot_") && !library.ends_with(".so")) || regex!(r"-(cos\d|conda)-").is_match(package)
}

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn index_libraries<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> LibraryIndex<'a> {
    let mut index = LibraryIndex::new();
    for (path, packages) in manifests.flat_map(|manifest| &manifest.libraries) {
        let Some(file_name) = path.file_name().and_then(|name| name.to_str()) else { continue };
        for package in packages {
            index.entry(file_name).or_default().push(package);
        }
    }
    index
}

fn index_packaged_libraries(files: &RelinkedFiles) -> HashMap<&str, &String> {
    files
        .payload()
        .iter()
        .filter(|(path, entry)| entry.is_symlink() || files.binaries().contains_key(*path))
        .map(|(path, _)| (get_file_name(path), path))
        .collect()
}

/// An installer replaces `prefix` in the path of the ELF interpreter, but no other directory below `build_root`.
fn check_interpreter(path: &str, binary: &Binary, prefix: &Path, build_root: &Path) -> Result<()> {
    let Some(interpreter) = binary.interpreter.as_deref().map(Path::new) else { return Ok(()) };
    if interpreter.starts_with(build_root) && !interpreter.starts_with(prefix) {
        let message = format!(
            "`{path}` can never load: its interpreter `{}` exists only during the build",
            interpreter.display()
        );
        return Err(create_hinted_error(message, "link it without `--dynamic-linker`"));
    }
    Ok(())
}

/// Fails if a run export adds a dependency that has shared libraries but is not among `linked_packages`.
fn check_overdepending(
    exporters: &BTreeMap<String, String>,
    hosts: &[&Manifest],
    linked_packages: &BTreeSet<&String>,
) -> Result<()> {
    let mut unused = Vec::new();
    for (name, exporter) in exporters {
        // The run exports of a compiler or an interpreter are needed even if nothing links them.
        let is_host_export = name != "python" && hosts.iter().any(|host| host.versions.contains_key(exporter));
        let mut library_providers = hosts.iter().flat_map(|host| host.libraries.values());
        if is_host_export
            && library_providers.any(|packages| packages.contains(name))
            && !linked_packages.contains(name)
        {
            unused.push(name);
        }
    }
    if !unused.is_empty() {
        bail!(
            "the package depends on {} through run exports, but links none of their libraries",
            format_examples(unused)
        );
    }
    Ok(())
}
