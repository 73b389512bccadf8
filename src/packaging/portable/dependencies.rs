//! Follows the libraries that a wheel's binaries need, and decides which of them it must contain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use itertools::Itertools;
use regex::regex;

use crate::diagnostic::create_hinted_error;
use crate::elf::Elf;
use crate::fs::{self, ConfinedReader};
use crate::model::Globs;
use crate::wheel::{Policy, is_glibc_library, is_system_library};

pub(super) const OPT_OUT_HINT: &str =
    "with `portable: false` under `build: wheel:`, the wheel needs a conda environment";

/// A dynamically linked file of the wheel, or one to copy into it.
#[derive(Clone)]
pub(super) struct Binary {
    pub bytes: Bytes,
    /// The absolute path in the sandbox, where the wheel is installed.
    pub path: PathBuf,
    /// The index of its entry, unless it is a copy.
    pub entry_index: Option<usize>,
    pub soname: Option<String>,
    /// The directories in which it and the binaries that load it search.
    search_directories: Vec<PathBuf>,
}

/// Where a needed library comes from once the wheel is installed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Provider {
    System,
    /// The recipe leaves it to the user or to another wheel.
    Excluded,
    /// The interpreter has its symbols.
    Python,
    /// The index of a [`Binary`].
    Bundled(usize),
}

/// The directory that `entry`, in the RPATH of the file at `path`, names.
pub(super) fn expand_origin(entry: &str, path: &Path) -> Option<PathBuf> {
    let origin = path.parent()?.to_string_lossy();
    fs::normalize_path(Path::new(&entry.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin)))
}

impl Binary {
    /// `None` unless `bytes` is a dynamically linked file for `architecture`.
    pub fn new(bytes: Bytes, path: PathBuf, entry_index: Option<usize>, architecture: &str) -> Option<Self> {
        let elf = Elf::parse(&bytes).ok()??;
        if !elf.is_dynamic() || elf.architecture()?.name != architecture {
            return None;
        }
        let search_directories = elf.rpath().iter().filter_map(|entry| expand_origin(entry, &path)).collect();
        let soname = elf.soname();
        Some(Self { bytes, path, entry_index, soname, search_directories })
    }

    pub fn parse(&self) -> Result<Elf<'_>> {
        Elf::parse(&self.bytes)?.context("it is not a shared library")
    }

    pub fn get_file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// Finds libraries among the files of a build.
pub(super) struct LibraryFinder<'a> {
    pub reader: ConfinedReader<'a>,
    pub architecture: &'static str,
    /// Searched after the directories of a binary.
    pub default_directories: Vec<PathBuf>,
    /// Searched last, although conda's gcc puts it into every RPATH.
    pub build_prefix: PathBuf,
    pub excluded: &'a Globs,
}

pub(super) struct Dependencies {
    /// The wheel's own binaries come first.
    pub binaries: Vec<Binary>,
    /// For each binary, the provider of each library that it needs.
    pub providers: Vec<BTreeMap<String, Provider>>,
    /// The system libraries that are bundled, since the wheel needs a newer version than systems have.
    pub private_libraries: BTreeSet<String>,
}

/// A symbol version that a binary needs from a system library.
pub(super) struct Requirement {
    pub binary_index: usize,
    pub library: String,
    /// `None` stands for the library itself.
    pub version: Option<String>,
    /// `None` if no policy has it.
    pub policy: Option<Policy>,
}

/// The NVIDIA driver belongs to the machine. MKL loads its other parts by name, which a copy would change.
pub(super) fn is_always_excluded(name: &str) -> bool {
    regex!(r"^(libcuda\.so|libnvidia-|libnvcuvid\.so|libmkl_)").is_match(name)
}

/// Since gcc 13, libstdc++ initializes the standard streams, and not each file that uses them. So an older one would crash.
/// A marker symbol stands for that requirement, but the linker's `--gc-sections`, which conda sets, removes it.
fn find_stream_requirement(elf: &Elf) -> Option<(String, String)> {
    let streams = ["3cin", "4cout", "4cerr", "4clog", "4wcin", "5wcout", "5wcerr", "5wclog"];
    let uses_stream = streams.iter().any(|name| elf.has_dynamic_name(&format!("_ZSt{name}")));
    let is_required = uses_stream && !elf.has_dynamic_name("_ZNSt8ios_base4InitC1Ev");
    is_required.then(|| ("libstdc++.so.6".to_owned(), "GLIBCXX_3.4.32".to_owned()))
}

impl LibraryFinder<'_> {
    fn find_library(&self, name: &str, loader: &Binary) -> Option<Binary> {
        let directories = loader.search_directories.iter().chain(&self.default_directories);
        let mut directories = directories.sorted_by_key(|directory| directory.starts_with(&self.build_prefix));
        directories.find_map(|directory| {
            let path = self.reader.canonicalize(&directory.join(name))?;
            let bytes = fs::map_file(&self.reader.resolve_file(&path)?).ok()?;
            let mut library = Binary::new(bytes, path, None, self.architecture)?;
            library.search_directories.extend_from_slice(&loader.search_directories);
            Some(library)
        })
    }

    fn select_provider(&self, name: &str, index: usize, found: &mut Dependencies) -> Result<Provider> {
        let loader = &found.binaries[index];
        let file_name = name.rsplit('/').next().unwrap_or(name);
        let is_match = |own: &&Binary| own.get_file_name() == file_name || own.soname.as_deref() == Some(name);
        let own_binaries = found.binaries.iter().filter(|binary| binary.entry_index.is_some()).enumerate();
        let own_match = own_binaries.filter(|(_, own)| is_match(own)).min_by_key(|(_, own)| {
            loader
                .search_directories
                .iter()
                .position(|directory| own.path.parent() == Some(directory))
                .unwrap_or(usize::MAX)
        });
        if let Some((own_index, _)) = own_match {
            return Ok(Provider::Bundled(own_index));
        }
        // Its symbol versions count for the tag even if it is excluded.
        if is_system_library(name) && !found.private_libraries.contains(name) {
            return Ok(Provider::System);
        }
        if is_always_excluded(file_name) || self.excluded.matches(file_name) {
            return Ok(Provider::Excluded);
        }
        if regex!(r"^libpython3").is_match(file_name) && loader.parse()?.interpreter().is_none() {
            return Ok(Provider::Python);
        }
        let Some(library) = self.find_library(name, loader) else {
            let message = format!("`{}` needs `{name}`, which is not in the host environment", loader.get_file_name());
            let hint = format!("add its package to the host requirements, or list it under `exclude`; {OPT_OUT_HINT}");
            return Err(create_hinted_error(message, hint));
        };
        // Several names can be symlinks to one library.
        let known_index = found.binaries.iter().position(|known| known.path == library.path);
        Ok(Provider::Bundled(known_index.unwrap_or_else(|| {
            found.binaries.push(library);
            found.binaries.len() - 1
        })))
    }

    fn follow_libraries(&self, own_binaries: &[Binary], private_libraries: BTreeSet<String>) -> Result<Dependencies> {
        let mut found = Dependencies { binaries: own_binaries.to_vec(), providers: Vec::new(), private_libraries };
        while found.providers.len() < found.binaries.len() {
            let index = found.providers.len();
            let mut providers = BTreeMap::new();
            for name in found.binaries[index].parse()?.needed() {
                let provider = self.select_provider(&name, index, &mut found)?;
                providers.insert(name, provider);
            }
            found.providers.push(providers);
        }
        Ok(found)
    }

    /// Bundles each library that is not a system's, or that is needed in a version which `newest_policy` lacks.
    pub fn resolve_dependencies(&self, own_binaries: &[Binary], newest_policy: Option<Policy>) -> Result<Dependencies> {
        let mut private_libraries = BTreeSet::new();
        loop {
            let found = self.follow_libraries(own_binaries, private_libraries.clone())?;
            let requirements = found.list_requirements(self.architecture)?;
            let (glibc, others): (Vec<_>, Vec<_>) =
                requirements.iter().partition(|item| is_glibc_library(&item.library));
            let limit = newest_policy
                .unwrap_or(glibc.iter().filter_map(|item| item.policy).fold(Policy::DEFAULT_LIMIT, Policy::max));
            let too_new = others.into_iter().filter(|item| item.policy.is_none_or(|policy| policy > limit));
            let too_new = too_new.filter(|item| !self.excluded.matches(&item.library));
            let available =
                too_new.filter(|item| self.find_library(&item.library, &found.binaries[item.binary_index]).is_some());
            private_libraries.extend(available.map(|item| item.library.clone()));
            if private_libraries == found.private_libraries {
                return Ok(found);
            }
        }
    }
}

impl Dependencies {
    pub fn list_requirements(&self, architecture: &str) -> Result<Vec<Requirement>> {
        let mut requirements = Vec::new();
        for (binary_index, (binary, providers)) in self.binaries.iter().zip(&self.providers).enumerate() {
            let is_from_system = |library: &String| providers.get(library) == Some(&Provider::System);
            for library in providers.keys().filter(|library| is_from_system(library)) {
                let policy = Some(Policy::find_for_library(library));
                requirements.push(Requirement { binary_index, library: library.clone(), version: None, policy });
            }
            let elf = binary.parse()?;
            for (library, version) in elf.list_required_versions()?.into_iter().chain(find_stream_requirement(&elf)) {
                if is_from_system(&library) {
                    let policy = Policy::find_for_version(&version, architecture);
                    requirements.push(Requirement { binary_index, library, version: Some(version), policy });
                }
            }
        }
        Ok(requirements)
    }

    /// The oldest policy that the binaries satisfy. It is an error if that is newer than `newest_policy`.
    pub fn select_policy(&self, architecture: &str, newest_policy: Option<Policy>) -> Result<Policy> {
        let mut selected = Policy::get_oldest(architecture);
        for Requirement { binary_index, library, version, policy } in self.list_requirements(architecture)? {
            if let Some(policy) = policy.filter(|policy| newest_policy.is_none_or(|newest| *policy <= newest)) {
                selected = selected.max(policy);
                continue;
            }
            let binary = &self.binaries[binary_index];
            let symbol = match &version {
                Some(version) => {
                    format!("`{}@{version}` of ", binary.parse()?.find_symbol_with_version(version).unwrap_or_default())
                }
                None => String::new(),
            };
            let lack = newest_policy.map_or("no manylinux policy has".to_owned(), |newest| format!("{newest} lacks"));
            let message = format!("`{}` needs {symbol}`{library}`, which {lack}", binary.get_file_name());
            return Err(create_hinted_error(
                message,
                format!("lower `c_stdlib_version`, or raise `platform`; {OPT_OUT_HINT}"),
            ));
        }
        Ok(selected)
    }
}
