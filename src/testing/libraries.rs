//! Looks up the libraries that packaging left unresolved in the package's run environment.
//!
//! A binary that can never load is an error. One that loads only because of an indirect requirement, the user's
//! system or the process that loads it is overlinked, which is a warning unless the user requests an error.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use regex::regex;

use crate::diagnostic::create_hinted_error;
use crate::elf;
use crate::environment::InstalledFile;
use crate::fs::resolve_symlinks;
use crate::packaging::{UnresolvedLibrary, format_examples};

const HINT: &str = "add the package to the host and run requirements, add the library's directory under `rpaths`, or list the library under `missing_dso_allowlist`";

pub struct RunEnvironment {
    /// The installed files, by path in the prefix.
    pub files: BTreeMap<PathBuf, InstalledFile>,
    /// The names of the package itself and of its direct run requirements.
    pub direct_packages: BTreeSet<String>,
}

/// The field order makes fatal findings sort last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    /// The binary can never load.
    is_fatal: bool,
    problem: Problem,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    /// This package provides the library, but is not a direct run requirement.
    Undeclared(String),
    /// The run environment has the library at this path, which the loader does not search.
    Unreachable(String),
    /// This run requirement provides the library in the host environment's version, but not in the solved version.
    OtherVersion(String),
    Missing,
}

/// Answers queries about the run environment. Without an environment, nothing is installed.
struct InstalledLibraries<'a> {
    environment: Option<&'a RunEnvironment>,
    paths_by_file_name: HashMap<&'a OsStr, &'a PathBuf>,
}

impl<'a> InstalledLibraries<'a> {
    fn new(environment: Option<&'a RunEnvironment>) -> Self {
        let paths = environment.into_iter().flat_map(|environment| environment.files.keys());
        let paths_by_file_name = paths.filter_map(|path| Some((path.file_name()?, path))).collect();
        Self { environment, paths_by_file_name }
    }

    fn is_direct(&self, package: &str) -> bool {
        self.environment.is_some_and(|environment| environment.direct_packages.contains(package))
    }

    /// The package that owns the file that `path` resolves to.
    fn find_package(&self, path: &Path) -> Option<&'a String> {
        let files = &self.environment?.files;
        let get_file = |path: &Path| files.get(path.strip_prefix("/").ok()?);
        let resolved = resolve_symlinks(path, |path| get_file(path)?.symlink_target.clone())?;
        Some(&get_file(&resolved)?.package_name)
    }

    /// The path and the package of a file, in any directory, that has the file name of `library_name`.
    fn find_by_file_name(&self, library_name: &str) -> Option<(&'a PathBuf, &'a String)> {
        let path = *self.paths_by_file_name.get(Path::new(library_name).file_name()?)?;
        Some((path, self.find_package(path)?))
    }
}

/// Returns the warnings. `environment` is `None` if its solve failed; any run requirement may then provide a library.
/// `may_be_installed` tells whether the recipe expects a library's package to be installed next to this one.
pub fn check_libraries(
    unresolved: &[UnresolvedLibrary],
    environment: Option<&RunEnvironment>,
    may_be_installed: impl Fn(&UnresolvedLibrary) -> bool,
    is_strict: bool,
) -> Result<Vec<String>> {
    let installed = InstalledLibraries::new(environment);
    let mut findings: BTreeMap<Finding, Vec<&UnresolvedLibrary>> = BTreeMap::new();
    for library in unresolved {
        if let Some(finding) = diagnose_library(library, &installed, &may_be_installed) {
            findings.entry(finding).or_default().push(library);
        }
    }
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    for (finding, libraries) in findings {
        for message in describe_problem(&finding.problem, &libraries) {
            if finding.is_fatal {
                errors.push(format!("a binary can never load: {message}"));
            } else if is_strict {
                errors.push(message);
            } else {
                warnings.push(message);
            }
        }
    }
    if !errors.is_empty() {
        return Err(create_hinted_error(errors.join("\n"), HINT));
    }
    if let Some(last) = warnings.last_mut() {
        *last += &format!("\nhint: {HINT}");
    }
    Ok(warnings)
}

/// Returns `None` if a direct run requirement provides `library`, or may do so.
fn diagnose_library(
    library: &UnresolvedLibrary,
    installed: &InstalledLibraries,
    may_be_installed: &impl Fn(&UnresolvedLibrary) -> bool,
) -> Option<Finding> {
    let is_solved = installed.environment.is_some();
    if library.is_declared && !is_solved {
        return None;
    }
    let find_provider = || library.candidates.iter().find_map(|path| installed.find_package(path));
    if let Some(package) = library.indirect_provider.as_ref().or_else(find_provider) {
        if installed.is_direct(package) {
            return None;
        }
        return Some(Finding { is_fatal: false, problem: Problem::Undeclared(package.clone()) });
    }
    let installed_file = installed.find_by_file_name(&library.name);
    let is_packaged = library.packaged_path.is_some();
    // A plugin can use the libraries that its process has loaded, as a Python extension uses those of a framework.
    let is_plugin = !library.is_loaded_at_startup && !library.name.contains('/');
    if is_plugin && !is_packaged && installed_file.is_some_and(|(_, package)| installed.is_direct(package)) {
        return None;
    }
    let unreachable_path = library.packaged_path.clone().or(installed_file.map(|(path, _)| path.display().to_string()));
    let may_load = (!is_solved && !is_packaged)
        || (is_plugin && (unreachable_path.is_some() || may_be_installed(library)))
        || library.searches_outside
        || library.is_driver()
        || is_system_library(&library.name);
    let problem = match (unreachable_path, &library.host_provider) {
        _ if library.name.starts_with('/') => Problem::Missing,
        (Some(path), _) => Problem::Unreachable(path),
        (None, Some(package)) if library.is_declared => Problem::OtherVersion(package.clone()),
        (None, Some(package)) if !installed.is_direct(package) => Problem::Undeclared(package.clone()),
        (None, _) => Problem::Missing,
    };
    Some(Finding { is_fatal: !may_load, problem })
}

/// Whether the loader finds the library `name` in the system directories of any manylinux system or of the host system.
fn is_system_library(name: &str) -> bool {
    let manylinux_library =
        regex!(r"^lib(gcc_s|stdc\+\+|atomic|z|expat|GL|X11|Xext|Xrender|ICE|SM|g(lib|object|thread)-2\.0)\.so\.\d+$");
    if manylinux_library.is_match(name) {
        return true;
    }
    if name.contains('/') {
        return false;
    }
    let multiarch = format!("{ARCH}-linux-gnu");
    let directories = ["/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"].map(Path::new);
    // A development package installs linker scripts under library names, so the file must be ELF.
    directories.iter().any(|directory| is_elf(&directory.join(name)) || is_elf(&directory.join(&multiarch).join(name)))
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic[..] == *elf::MAGIC
}

/// One message for all `libraries`, or one for each library name if no package provides them.
fn describe_problem(problem: &Problem, libraries: &[&UnresolvedLibrary]) -> Vec<String> {
    let names = format_examples(libraries.iter().map(|library| &library.name).sorted().dedup());
    let binaries = format_binaries(libraries);
    match problem {
        Problem::Undeclared(package) => {
            vec![format!("`{package}` is not a run requirement, but provides {names}, needed by {binaries}")]
        }
        Problem::Unreachable(path) => vec![format!("`{path}` is not on the RPATH of {binaries}, which needs it")],
        Problem::OtherVersion(package) => vec![format!(
            "the run requirement `{package}` needs an upper bound: its solved version lacks {names}, needed by {binaries}"
        )],
        Problem::Missing => {
            let libraries_by_name = libraries.iter().copied().into_group_map_by(|library| &library.name);
            let messages = libraries_by_name.into_iter().map(|(name, libraries)| {
                format!("no run requirement provides `{name}`, needed by {}", format_binaries(&libraries))
            });
            messages.sorted().collect()
        }
    }
}

fn format_binaries(libraries: &[&UnresolvedLibrary]) -> String {
    format_examples(libraries.iter().map(|library| &library.binary).unique())
}
