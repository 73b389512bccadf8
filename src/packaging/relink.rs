//! Makes the RPATH of each ELF file relative, and checks that the file is for the package's architecture.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::Subdir;
use rayon::prelude::*;
use regex::regex;

use super::shebang::TransformedFiles;
use super::{Payload, format_examples};
use crate::archive::{self, Entry};
use crate::diagnostic::create_hinted_error;
use crate::elf::{self, Architecture, Elf, Relocation};
use crate::model::PackagingOptions;

/// Files whose binaries have their final RPATH.
pub(super) struct RelinkedFiles {
    payload: Payload,
    binaries: Binaries,
}

impl RelinkedFiles {
    pub(super) fn payload(&self) -> &Payload {
        &self.payload
    }

    pub(super) fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

/// Executables and shared libraries, by their path in the prefix.
pub(super) type Binaries = BTreeMap<String, Binary>;

/// The dynamic linking information of an executable or a shared library, as it is packaged.
#[derive(Default)]
pub(super) struct Binary {
    pub needed: Vec<String>,
    pub rpath: Vec<String>,
    pub has_runpath: bool,
    /// `Some` for an executable.
    pub interpreter: Option<String>,
    /// The binary's architecture, if the package must not contain that architecture.
    foreign_architecture: Option<&'static str>,
    /// The error that prevented rewriting the RPATH.
    relink_error: Option<String>,
}

pub(super) struct RelinkOptions<'a> {
    pub rules: &'a PackagingOptions,
    pub prefix: &'a Path,
    pub host_platform: Subdir,
    pub is_noarch: bool,
}

pub(super) fn relink_binaries(
    files: TransformedFiles,
    options: &RelinkOptions,
    subdir: Subdir,
    warnings: &mut Vec<String>,
) -> Result<RelinkedFiles> {
    let mut payload = files.into_payload();
    let binaries: Binaries = payload
        .par_iter_mut()
        .map(|(path, entry)| Ok(relink_entry(entry, Path::new(path), options)?.map(|binary| (path.clone(), binary))))
        .filter_map(Result::transpose)
        .collect::<Result<_>>()?;
    check_architectures(&binaries, subdir, options.is_noarch)?;
    if !options.is_noarch {
        let failures = binaries.iter().filter_map(|(path, binary)| Some((binary.relink_error.as_ref()?, path)));
        for (error, paths) in failures.into_group_map().into_iter().sorted() {
            warnings.push(format!("the RPATH of {} is left as it is: {error}", format_examples(paths)));
        }
    }
    Ok(RelinkedFiles { payload, binaries })
}

/// Relinks `entry`, which is installed at `path` in the prefix, or removes the timestamps of a static library.
/// Returns `None` unless `entry` is an executable or a shared library.
pub(super) fn relink_entry(entry: &mut Entry, path: &Path, options: &RelinkOptions) -> Result<Option<Binary>> {
    if entry.path.ends_with(".a")
        && !options.is_noarch
        && let Some(library) = entry.map_if_starts_with(archive::LIBRARY_MAGIC)?
    {
        entry.apply_edits(archive::zero_mtimes_and_owners(&library));
    }
    let Some(bytes) = entry.map_if_starts_with(elf::MAGIC)? else { return Ok(None) };
    let elf = match Elf::parse(&bytes) {
        Ok(Some(elf)) => elf,
        Ok(None) => return Ok(None),
        Err(error) => {
            let relink_error = Some(format!("it is not valid ELF: {error}"));
            return Ok(Some(Binary { relink_error, ..Binary::default() }));
        }
    };
    let Some(architecture) = elf.architecture().map(|architecture| architecture.name) else { return Ok(None) };
    let is_allowlisted = options.rules.foreign_architecture_allowlist.matches(path);
    let suffix_architecture = parse_extension_module_architecture(&entry.path);
    if options.is_noarch || architecture != Architecture::from_subdir(options.host_platform)?.name {
        // A noarch package may select a file by name at run time, but an extension module's suffix is no such selection.
        let includes_file_name = options.is_noarch && suffix_architecture.is_none();
        let searched_path = if includes_file_name { path } else { path.parent().unwrap_or(path) };
        if is_allowlisted || is_foreign_binary_intended(&searched_path.to_string_lossy(), architecture) {
            return Ok(Some(Binary::default()));
        }
        return Ok(Some(Binary { foreign_architecture: Some(architecture), ..Binary::default() }));
    }
    // Python does not import a module that has another architecture's suffix.
    if let Some(suffix_architecture) = suffix_architecture
        && suffix_architecture != architecture
        && !is_allowlisted
    {
        let message = format!("`{}` is for {architecture}, but is named for {suffix_architecture}", path.display());
        return Err(create_hinted_error(
            message,
            "let the build system query `$PYTHON`, which reports the target's configuration",
        ));
    }
    Ok(Some(rewrite_rpath(entry, &elf, path, options)))
}

fn rewrite_rpath(entry: &mut Entry, elf: &Elf, path: &Path, options: &RelinkOptions) -> Binary {
    let rules = options.rules;
    let binary = Binary {
        needed: elf.needed(),
        rpath: elf.rpath(),
        has_runpath: elf.has_runpath(),
        interpreter: elf.interpreter(),
        ..Binary::default()
    };
    if !rules.relocate.matches(path) || !elf.is_dynamic() || (binary.needed.is_empty() && binary.rpath.is_empty()) {
        return binary;
    }
    let relocation =
        Relocation { prefix: options.prefix, default_directories: &rules.rpaths, allowlist: &rules.rpath_allowlist };
    // `LD_RUN_PATH` also gives a static PIE an RPATH, which makes it abort at startup.
    let rpath = if elf.is_self_relocating() { Vec::new() } else { relocation.compute_rpath(path, &binary.rpath) };
    match elf.set_rpath(&rpath.join(":")) {
        Ok(edits) => {
            entry.apply_edits(edits);
            Binary { rpath, has_runpath: false, ..binary }
        }
        Err(error) => Binary { relink_error: Some(format!("{error:#}")), ..binary },
    }
}

/// Fails if one of `binaries` is for an architecture that a package for `subdir` must not contain.
fn check_architectures(binaries: &Binaries, subdir: Subdir, is_noarch: bool) -> Result<()> {
    let foreign = binaries.iter().filter_map(|(path, binary)| Some((binary.foreign_architecture?, path)));
    let Some((architecture, paths)) = foreign.into_group_map().into_iter().min() else { return Ok(()) };
    let hint = if is_noarch {
        "remove `noarch`; or, if the package works on every platform, list these files under `build: foreign_binaries`"
    } else {
        "build with the compilers from `compiler()`; a cross toolchain lists such files under `build: foreign_binaries`"
    };
    Err(create_hinted_error(
        format!("this {subdir} package has files for {architecture}: {}", format_examples(paths)),
        hint,
    ))
}

/// The architecture in the suffix of `path`, if `path` is a CPython extension module.
fn parse_extension_module_architecture(path: &str) -> Option<&str> {
    let captures = regex!(r"\.cpython-\w+-(x86_64|aarch64)-linux-gnu\.so$").captures(path)?;
    Some(captures.get(1)?.as_str())
}

/// Whether a binary for `architecture` is intended at `path`, as in a sysroot, a toolchain or test data.
fn is_foreign_binary_intended(path: &str, architecture: &str) -> bool {
    let aliases: &[&str] = match architecture {
        "i686" | "armv7l" => return true,
        "x86_64" => &["x86_64", "x86-64", "amd64", "x64", "linux64", "linux-64"],
        "aarch64" => &["aarch64", "arm64"],
        other => &[other],
    };
    path.contains("testdata") || aliases.iter().any(|alias| path.contains(alias))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_foreign_binary_is_intended_where_the_path_names_its_architecture() {
        let cases = [
            ("aarch64-conda-linux-gnu/sysroot/lib", "aarch64", true),
            ("prebuilds/linux-x64", "x86_64", true),
            ("prebuilds/linux-x64", "aarch64", false),
            ("src/testdata", "s390x", true),
            ("lib", "i686", true),
            ("lib", "ppc64le", false),
        ];
        for (path, architecture, expected) in cases {
            assert_eq!(is_foreign_binary_intended(path, architecture), expected, "{architecture} in {path}");
        }
    }
}
