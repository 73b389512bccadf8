//! Selects the files of a package from the host prefix.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use rayon::prelude::*;
use regex::regex;

use super::{Payload, format_examples};
use crate::archive::{Content, Entry};
use crate::build::Build;
use crate::diagnostic::create_hinted_error;
use crate::fs;
use crate::model::{FileRule, FileScope, PathFilter, Unit};

/// The files that belong to the package. Symlinks into the prefix are relative.
pub(super) struct SelectedFiles {
    payload: Payload,
}

impl SelectedFiles {
    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

/// Locations on disk, by path in the prefix.
type FileLocations = BTreeMap<PathBuf, PathBuf>;

/// Selects the files of `build` that match `rule`, and adds `link_scripts`.
pub(super) fn select_files(
    build: &Build,
    rule: &FileRule,
    link_scripts: &BTreeMap<String, String>,
    package_name: &str,
    warnings: &mut Vec<String>,
) -> Result<SelectedFiles> {
    let locations = apply_file_rule(build, rule, warnings)?;
    let entries: Vec<Entry> =
        locations.into_par_iter().map(|(path, location)| Entry::from_path(&path, &location)).collect::<Result<_>>()?;
    let mut payload: Payload = entries.into_iter().map(|entry| (entry.path.clone(), entry)).collect();
    relocate_symlinks(&mut payload, Path::new(&build.get_prefix()), build.context.sandbox.root())?;
    report_overwritten_files(build, &rule.selection, &payload, warnings)?;
    for (kind, script) in link_scripts {
        let path = format!("bin/.{package_name}-{kind}.sh");
        payload.insert(path.clone(), Entry { executable: true, ..Entry::from_bytes(path, script.as_str()) });
    }
    Ok(SelectedFiles { payload })
}

fn apply_file_rule(build: &Build, rule: &FileRule, warnings: &mut Vec<String>) -> Result<FileLocations> {
    let listed_paths = build.read_listed_paths()?;
    let mut selected =
        if listed_paths.is_empty() { list_files_in_scope(build, rule)? } else { locate_listed(build, &listed_paths)? };
    selected.retain(|path, _| rule.selection.matches(path) && !is_always_excluded(path));
    let unmatched = rule.selection.include.list_unmatched(selected.keys());
    if !unmatched.is_empty() {
        warnings.push(format!("no file matches {} under `files`", format_examples(unmatched)));
    }
    if rule.scope == FileScope::Prefix {
        let host_files =
            selected.keys().filter(|path| build.host.contains_path(path)).map(|path| path.display()).collect_vec();
        if !host_files.is_empty() {
            warnings.push(format!("`files` selects {} from host dependencies", format_examples(host_files)));
        }
    }
    if !rule.always_include.is_empty() {
        let prefix_files = list_prefix_files(build)?.into_iter();
        selected
            .extend(prefix_files.filter(|(path, _)| rule.always_include.matches(path) && !is_always_excluded(path)));
    }
    let reserved = selected.extract_if(.., |path, _| is_reserved_for_metadata(path)).collect_vec();
    if !reserved.is_empty() {
        let paths = format_examples(reserved.iter().map(|(path, _)| path.display()));
        warnings.push(format!("{paths} cannot be packaged: that part of `info/` is reserved for package metadata"));
    }
    if selected.is_empty()
        && build.unit.steps.needs_sandbox()
        && rule.scope != FileScope::Empty
        && !is_metapackage(build.unit)
    {
        let hint = "give the script's install step that prefix; `diecast debug --after-script` shows what it left";
        warnings.push(format!("the package is empty: the script installed nothing into `$PREFIX`\nhint: {hint}"));
    }
    Ok(selected)
}

/// Whether the package of `unit` has run requirements, and its script shows no attempt to install anything.
fn is_metapackage(unit: &Unit) -> bool {
    let installing = regex!(r"(?i)prefix|install|python|recipe_dir|make|\.sh\b");
    let may_install = unit.steps.wheel.is_some()
        || unit.steps.script.as_ref().is_some_and(|script| installing.is_match(&script.content));
    !may_install && unit.package.as_ref().is_some_and(|package| !package.run.is_empty())
}

/// Whether builders write `path`, or installers read it. Other files in `info/`, such as GNU info pages, are payload.
fn is_reserved_for_metadata(path: &Path) -> bool {
    let reserved = regex!(
        r"^info(/([^/]*\.json|files|has_prefix|no_link|git|requires|icon\.png|recipe|tests?|licenses|prelink_messages)(/|$)|$)"
    );
    reserved.is_match(&path.to_string_lossy())
}

/// The files that the script has listed in `$RATTLER_BUILD_PACKAGE_FILES`. A listed directory selects nothing.
fn locate_listed(build: &Build, listed_paths: &[PathBuf]) -> Result<FileLocations> {
    let prefix = PathBuf::from(build.get_prefix());
    let mut prefix_files = list_prefix_files(build)?;
    let mut files = FileLocations::new();
    for listed in listed_paths {
        let describe =
            |problem: &str| format!("`$RATTLER_BUILD_PACKAGE_FILES` lists `{}`, which {problem}", listed.display());
        let absolute = fs::normalize_path(&prefix.join(listed)).unwrap_or_default();
        let Ok(path) = absolute.strip_prefix(&prefix) else { bail!(describe("is outside `$PREFIX`")) };
        if let Some((path, location)) = prefix_files.remove_entry(path) {
            files.insert(path, location);
        } else if !files.contains_key(path) && build.create_reader().resolve_directory(&absolute).is_none() {
            bail!(describe("does not exist, or is below a symlink"));
        }
    }
    Ok(files)
}

fn list_files_in_scope(build: &Build, rule: &FileRule) -> Result<FileLocations> {
    match rule.scope {
        FileScope::Empty => Ok(FileLocations::new()),
        FileScope::Own => build.list_added_files(),
        FileScope::Inherited => list_base_files(build),
        FileScope::New => {
            let mut files = list_base_files(build)?;
            files.extend(build.list_added_files()?);
            Ok(files)
        }
        FileScope::Prefix if rule.selection.include.is_empty() => Ok(FileLocations::new()),
        FileScope::Prefix => list_prefix_files(build),
    }
}

/// The files that `build` inherits from its base, except those that a host dependency also provides.
fn list_base_files(build: &Build) -> Result<FileLocations> {
    let mut files = build.list_inherited_files()?;
    files.retain(|path, _| !build.host.contains_path(path));
    Ok(files)
}

fn list_prefix_files(build: &Build) -> Result<FileLocations> {
    build.workspace.list_visible_files(Path::new(&build.host.prefix_directory))
}

/// Whether `path` belongs to an installation or a checkout, and so never to a package.
fn is_always_excluded(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [".la", ".pyo", ".opt-1.pyc", ".opt-2.pyc", ".conda_trash"].iter().any(|suffix| name.ends_with(suffix))
        || [".DS_Store", "easy-install.pth"].contains(&&*name)
        || ["share/info/dir", "CACHEDIR.TAG", ".messages.txt"].iter().any(|excluded| path == Path::new(excluded))
        || path.starts_with("conda-meta")
        || path.iter().any(|component| component == ".git")
}

/// Makes symlinks into `prefix` relative. A symlink into another directory below `build_root` is an error.
fn relocate_symlinks(payload: &mut Payload, prefix: &Path, build_root: &Path) -> Result<()> {
    let mut dangling = Vec::new();
    for (path, entry) in payload {
        let Content::Symlink(target) = &mut entry.content else { continue };
        let stays_in_prefix =
            fs::normalize_path(&Path::new(path).with_file_name(&*target)).is_some_and(|path| path.is_relative());
        if stays_in_prefix {
            continue;
        }
        let directory = prefix.join(path).with_file_name("");
        let absolute = fs::normalize_path(&directory.join(&*target)).unwrap_or_default();
        if absolute.starts_with(prefix) {
            let relative = pathdiff::diff_paths(absolute, directory).unwrap_or_default();
            *target = if relative.as_os_str().is_empty() { ".".into() } else { relative };
        } else if target.is_relative() || absolute.starts_with(build_root) {
            dangling.push(path);
        }
    }
    if !dangling.is_empty() {
        let message =
            format!("{} link into the build's own directories, which no installation has", format_examples(dangling));
        return Err(create_hinted_error(
            message,
            "copy the file into `$PREFIX`, or leave the symlink out of the package",
        ));
    }
    Ok(())
}

/// Warns about the files of host dependencies that the script overwrote. As with conda-build and rattler-build, they
/// are not packaged.
fn report_overwritten_files(
    build: &Build,
    selection: &PathFilter,
    payload: &Payload,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let host = &build.host;
    let mut overwritten = build.workspace.list_overwritten(Path::new(&host.prefix_directory), &host.layers)?;
    overwritten.retain(|path| {
        let is_bytecode = path.extension().is_some_and(|extension| extension == "pyc");
        let is_packaged = path.to_str().is_some_and(|path| payload.contains_key(path));
        // r-base's activation script runs `R CMD javareconf`, which rewrites the files in this directory.
        let is_from_activation = path.starts_with("lib/R/etc");
        !is_bytecode && !is_from_activation && !is_packaged && !is_always_excluded(path) && selection.matches(path)
    });
    if !overwritten.is_empty() {
        let paths = format_examples(overwritten.iter().map(|path| path.display()));
        let hint = "`always_include_files` packages such a file";
        warnings
            .push(format!("the script overwrote {paths} of a host dependency, which is not packaged\nhint: {hint}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installation_and_checkout_files_are_excluded() {
        let cases = [
            ("lib/libz.la", true),
            ("share/info/dir", true),
            ("conda-meta/history", true),
            ("share/demo/.git/HEAD", true),
            ("share/demo/.gitignore", false),
            ("share/demo/CACHEDIR.TAG", false),
            ("lib/libz.so", false),
        ];
        for (path, expected) in cases {
            assert_eq!(is_always_excluded(Path::new(path)), expected, "{path}");
        }
    }
}
