//! Finds the files that `license_file` names, and gives each a unique name under `info/licenses`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::archive::Entry;
use crate::build::Build;
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::environment::{BUILD_ENV_DIRECTORY, WORK_DIRECTORY};
use crate::fs::{self, ConfinedReader};
use crate::model::{Globs, format_late_variable, substitute_late_variables};

/// The directory that is searched for license files after the work directory.
pub enum LicenseDirectory {
    /// The user's recipe directory.
    Recipe(PathBuf),
    /// The `info` directory of the package that is being rebuilt, with its copies of the recipe and the licenses.
    Package(PathBuf),
}

/// Locations on disk, by their name under `info/licenses`.
type LicenseFiles = BTreeMap<PathBuf, PathBuf>;

/// The entries under `info/licenses` for `patterns`, the items of `license_file`.
pub(super) fn collect_licenses(patterns: &[String], build: &Build, fallback: &LicenseDirectory) -> Result<Vec<Entry>> {
    let variables = create_pattern_variables(build);
    let mut stored = LicenseFiles::new();
    for (index, pattern) in patterns.iter().enumerate() {
        let is_in_recipe = pattern.starts_with(&format_late_variable("RECIPE_DIR"));
        let expanded = PathBuf::from(substitute_late_variables(pattern, &variables));
        let collision_directory = PathBuf::from(format!("license-{}", index + 1));
        let mut files = search_directories(&expanded, is_in_recipe, build, fallback, &collision_directory)?;
        if files.is_empty() {
            let hint = "it is looked for in the work directory, then in the recipe directory";
            return Err(create_hinted_error(format!("the license file `{pattern}` does not exist"), hint));
        }
        while has_collision(&files, &stored)? {
            ensure!(
                !stored.contains_key(&collision_directory),
                "the license file `{pattern}` collides with another name under `info/licenses`"
            );
            files = files.into_iter().map(|(name, location)| (collision_directory.join(name), location)).collect();
        }
        stored.extend(files);
    }
    let mut entries = Vec::new();
    for (name, location) in stored {
        entries
            .push(Entry { executable: false, ..Entry::from_path(&Path::new("info/licenses").join(name), &location)? });
    }
    Ok(entries)
}

/// The files that `pattern`, an item of `license_file`, matches relative to `directory`.
pub fn find_license_files(reader: &ConfinedReader, directory: &Path, pattern: &Path) -> Result<LicenseFiles> {
    let is_glob = |component: &OsStr| component.to_string_lossy().contains(['*', '?', '[', '{']);
    let is_literal = reader.resolve(directory.join(pattern)).is_some();
    let literal_part: PathBuf = pattern.iter().take_while(|component| is_literal || !is_glob(component)).collect();
    let name = to_stored_name(&literal_part);
    if let Some(location) = reader.resolve_file(directory.join(&literal_part)) {
        return Ok([(name, location)].into());
    }
    let glob = Globs::from_shell_patterns(vec![pattern.strip_prefix(&literal_part)?.to_string_lossy().into_owned()])?;
    let files = reader.list_files(&directory.join(&literal_part))?;
    let matches = files.into_iter().filter(|(path, _)| glob.matches(path));
    Ok(matches.map(|(path, location)| (name.join(path), location)).collect())
}

/// The variables that an item of `license_file` may use.
fn create_pattern_variables(build: &Build) -> BTreeMap<String, String> {
    let prefix = build.get_prefix();
    let mut variables = BTreeMap::from([
        ("BUILD_PREFIX".to_owned(), build.context.sandbox.get_sandbox_path(BUILD_ENV_DIRECTORY)),
        ("SRC_DIR".to_owned(), ".".to_owned()),
        ("RECIPE_DIR".to_owned(), ".".to_owned()),
    ]);
    if let Some(python) = build.host.manifest.find_python() {
        variables.insert("SP_DIR".to_owned(), format!("{prefix}/{}", python.site_packages_path.display()));
    }
    variables.insert("PREFIX".to_owned(), prefix);
    variables
}

/// Resolves an absolute `pattern` in the sandbox. A relative one is tried in the work directory, unless
/// `is_in_recipe`, and then in `fallback`.
fn search_directories(
    pattern: &Path,
    is_in_recipe: bool,
    build: &Build,
    fallback: &LicenseDirectory,
    collision_directory: &Path,
) -> Result<LicenseFiles> {
    let reader = build.create_reader();
    if pattern.is_absolute() {
        let mut ancestors = pattern.ancestors().skip(1);
        let Some(directory) = ancestors.find(|path| reader.resolve_directory(path).is_some()) else {
            return Ok(LicenseFiles::new());
        };
        return find_license_files(&reader, directory, pattern.strip_prefix(directory)?);
    }
    if !is_in_recipe {
        let files =
            find_license_files(&reader, Path::new(&build.context.sandbox.get_sandbox_path(WORK_DIRECTORY)), pattern)?;
        if !files.is_empty() {
            return Ok(files);
        }
    }
    match fallback {
        LicenseDirectory::Recipe(directory) => {
            find_license_files(&ConfinedReader::from_directory(Path::new("/")), directory, pattern)
        }
        LicenseDirectory::Package(info_directory) => search_package(pattern, info_directory, collision_directory),
    }
}

/// Finds `pattern` in the `info_directory` of an existing package. `collision_directory` is the subdirectory of
/// `licenses` that has the files if their names collided with those of an earlier pattern.
fn search_package(pattern: &Path, info_directory: &Path, collision_directory: &Path) -> Result<LicenseFiles> {
    let reader = ConfinedReader::from_directory(info_directory);
    let name = to_stored_name(pattern);
    let licenses_directory = Path::new("licenses");
    let mut candidates = Vec::new();
    // A file outside the recipe directory is stored only under `licenses`.
    if fs::normalize_path(pattern).is_some() {
        candidates.push((PathBuf::from("recipe"), pattern));
    }
    candidates.push((licenses_directory.join(collision_directory), &name));
    candidates.push((licenses_directory.to_owned(), &name));
    for (directory, pattern) in candidates {
        let files = find_license_files(&reader, &directory, pattern)?;
        if !files.is_empty() {
            return Ok(files);
        }
    }
    Ok(LicenseFiles::new())
}

/// The name under `info/licenses` for `path`. A path that leaves the searched directory keeps only its file name.
fn to_stored_name(path: &Path) -> PathBuf {
    match fs::normalize_path(path) {
        Some(normalized) if normalized.is_relative() => normalized,
        _ => path.file_name().unwrap_or_default().into(),
    }
}

/// Whether adding `files` to `stored` would replace different contents, or make a name both a file and a directory.
fn has_collision(files: &LicenseFiles, stored: &LicenseFiles) -> Result<bool> {
    for (name, location) in files {
        let is_below_file = name.ancestors().skip(1).any(|ancestor| stored.contains_key(ancestor));
        let replaces_other = match stored.range(name.clone()..).next() {
            Some((stored_name, stored_location)) if stored_name == name => {
                digest::compute_file_sha256(location)? != digest::compute_file_sha256(stored_location)?
            }
            Some((stored_name, _)) => stored_name.starts_with(name),
            None => false,
        };
        if is_below_file || replaces_other {
            return Ok(true);
        }
    }
    Ok(false)
}
