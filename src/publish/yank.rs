//! Withdraws published packages with their wheels, and restores them. The files stay.
//!
//! The event in the publish log is the yank. The indexes follow from it, so any later update completes a killed run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::catalog::{CatalogPackage, list_catalog};
use super::wheels::{self, WheelName};
use crate::diagnostic::{create_hinted_error, suggest_spelling};
use crate::index::{Index, LogAction, LogEvent, LoggedFile, PublishLog, split_extension};
use crate::model::{Clock, parse_spec_name};
use crate::{archive, digest};

/// A published package that needs a yanked one.
#[derive(Serialize)]
pub struct Dependent {
    pub path: String,
    pub yanked_path: String,
    /// Its run requirement that the yanked package satisfies. `None` if it was only built with that package.
    pub requirement: Option<String>,
    /// No other package of the channel satisfies `requirement`.
    pub is_unsatisfied: bool,
}

/// What a yank or its reversal applies to.
#[derive(Serialize)]
pub struct YankPlan {
    pub files: Vec<LoggedFile>,
    pub dependents: Vec<Dependent>,
}

/// The members of `paths` that the user's `argument` names by its last components, with or without the extension.
fn find_named_path<'a>(argument: &str, paths: &[&'a str]) -> Result<&'a str> {
    let decoded =
        if argument.contains("://") { percent_decode_str(argument).decode_utf8_lossy() } else { argument.into() };
    let components = decoded.rsplit('/').collect_vec();
    let remove_extension = |path: &'a str| split_extension(path).map_or(path, |(stem, _)| stem);
    let has_name = |path: &&str| path.rsplit('/').next() == Some(components[0]);
    let candidates = paths.iter().copied().filter(|path| has_name(path) || has_name(&remove_extension(path)));
    // A directory of the argument that the channel could have, such as a subdir, must be the file's.
    let names_subdir = components.get(1).is_some_and(|name| name.parse::<rattler_conda_types::Subdir>().is_ok());
    let is_in_directory =
        |path: &&str| path.rsplit('/').skip(1).zip(&components[1..]).all(|(own, named)| own == *named);
    let (exact, others): (Vec<_>, Vec<_>) =
        candidates.unique_by(|path| remove_extension(path)).partition(is_in_directory);
    let matches = if exact.is_empty() && !names_subdir { others } else { exact };
    match matches.as_slice() {
        [path] => Ok(path),
        [] => {
            let file_names = paths.iter().filter_map(|path| path.rsplit('/').next()).collect_vec();
            let hint = suggest_spelling(components[0], &file_names).unwrap_or("name it as `SUBDIR/FILE`".to_owned());
            Err(create_hinted_error(format!("the channel has no file `{argument}`"), hint))
        }
        _ => bail!("`{argument}` is ambiguous; name one or more of these:\n  {}", matches.join("\n  ")),
    }
}

/// Whether the wheel at `path`, which the log relates to no package, is from the build of `package`.
fn is_wheel_of(index: &Index, path: &str, package: &CatalogPackage) -> Result<bool> {
    let name = WheelName::parse(path.rsplit('/').next().unwrap_or(path))?;
    if !name.matches_build(&package.entry, package.subdir) {
        return Ok(false);
    }
    // Packages of other names have the same build string.
    let file = index.storage.fetch_file(&package.path)?;
    let paths = archive::read_info_files(&file.path, &["info/paths.json"])?.into_values().next().unwrap_or_default();
    let dist_info = format!("/{}.dist-info/", name.stem).to_lowercase();
    let has_name = name.project == package.name().replace(['_', '.'], "-")
        && name.stem.ends_with(&format!("-{}", package.entry.get_string("version")));
    Ok(has_name || String::from_utf8_lossy(&paths).to_lowercase().contains(&dist_info))
}

fn describe_wheel(index: &Index, log: &PublishLog, path: &str, package: Option<&str>) -> Result<LoggedFile> {
    let sha256 = match log.files.get(path) {
        Some(history) => history.sha256.clone(),
        None => digest::compute_file_sha256(&index.storage.fetch_file(path)?.path)?,
    };
    Ok(LoggedFile { path: path.to_owned(), sha256, package: package.map(str::to_owned), was_present: false })
}

fn list_dependents(catalog: &[CatalogPackage], yanked: &[&CatalogPackage]) -> Vec<Dependent> {
    let yanked_paths: BTreeSet<&String> = yanked.iter().map(|package| &package.path).collect();
    let remaining =
        catalog.iter().filter(|package| package.is_listed && !yanked_paths.contains(&package.path)).collect_vec();
    let remaining_by_name = remaining.iter().into_group_map_by(|package| package.name());
    let mut dependents = Vec::new();
    for (package, target) in
        remaining.iter().cartesian_product(yanked).filter(|(package, target)| package.can_install_with(target))
    {
        let mut requirements = package.iter_requirements().filter(|spec| parse_spec_name(spec) == target.name());
        let requirement = requirements.find(|spec| target.satisfies(spec));
        let mut used_packages = package.entry.provenance.iter().flat_map(|provenance| &provenance.local_packages);
        if requirement.is_none() && !used_packages.any(|used| used.sha256.as_deref() == Some(target.entry.sha256())) {
            continue;
        }
        let mut alternatives = remaining_by_name.get(target.name()).into_iter().flatten();
        dependents.push(Dependent {
            path: package.path.clone(),
            yanked_path: target.path.clone(),
            requirement: requirement.map(str::to_owned),
            is_unsatisfied: requirement.is_some_and(|spec| {
                !alternatives.any(|other| {
                    other.can_install_with(target) && other.can_install_with(package) && other.satisfies(spec)
                })
            }),
        });
    }
    dependents
}

impl YankPlan {
    /// `arguments` name packages or wheels of `index`. Both formats of a package go together.
    pub fn new(index: &Index, arguments: &[String]) -> Result<Self> {
        let log = index.read_log()?;
        let catalog = list_catalog(index)?;
        let wheel_paths = wheels::list_wheel_paths(index)?;
        let paths = catalog.iter().map(|package| &package.path).chain(&wheel_paths).map(String::as_str).collect_vec();
        let named: BTreeSet<&str> = arguments.iter().map(|argument| find_named_path(argument, &paths)).try_collect()?;
        let stems: BTreeSet<&str> = named.iter().filter_map(|path| Some(split_extension(path)?.0)).collect();
        let is_named =
            |package: &&CatalogPackage| split_extension(&package.path).is_some_and(|(stem, _)| stems.contains(stem));
        let packages = catalog.iter().filter(is_named).collect_vec();

        let related_wheels: BTreeSet<&String> = log.files.values().flat_map(|history| &history.wheels).collect();
        let mut files = BTreeMap::new();
        for path in named.iter().filter(|path| path.ends_with(".whl")) {
            files.insert(*path, describe_wheel(index, &log, path, None)?);
        }
        for package in &packages {
            let sha256 = package.entry.sha256().to_owned();
            files.insert(&package.path, LoggedFile { path: package.path.clone(), sha256, ..LoggedFile::default() });
            for path in &wheel_paths {
                let is_logged = log.files.get(&package.path).is_some_and(|history| history.wheels.contains(path));
                if is_logged || (!related_wheels.contains(path) && is_wheel_of(index, path, package)?) {
                    files.insert(path, describe_wheel(index, &log, path, Some(&package.path))?);
                }
            }
        }
        Ok(Self { files: files.into_values().collect(), dependents: list_dependents(&catalog, &packages) })
    }

    /// Appends `event` with the plan's files to the log, and updates the indexes. Returns an error for each file of the
    /// channel that they omit.
    pub fn apply(&self, index: &Index, mut event: LogEvent, clock: Clock) -> Result<Vec<anyhow::Error>> {
        event.files.clone_from(&self.files);
        index.append_to_log(&event)?;
        let summary = index.update(clock)?;
        wheels::refresh_pages(index, &self.files.iter().map(|file| file.path.as_str()).collect_vec())?;
        if event.action == LogAction::Unyank {
            let removed = self.files.iter().map(|file| &file.path).filter(|path| summary.removed_paths.contains(path));
            let removed = removed.format("\n  ").to_string();
            ensure!(removed.is_empty(), "patch instructions or another indexer still remove these:\n  {removed}");
        }
        Ok(summary.errors)
    }
}
