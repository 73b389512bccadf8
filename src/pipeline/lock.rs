//! Writes the lock file of a recipe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::PackageRecord;

use super::cargo_locks::pin_cargo_locks;
use super::event::Event;
use super::options::RecipeSelection;
use super::project::Project;
use super::resolved::ResolvedProject;
use super::session::Session;
use crate::diagnostic::{create_hinted_error, suggest_spelling};
use crate::model::LockedPackage;
use crate::record::{LockFile, OutputKey};
use crate::resolve::LockMode;
use crate::{fs, testing};

pub struct LockReport {
    pub path: PathBuf,
    /// A line for each package that was added (`+`) or removed (`-`).
    pub changes: Vec<String>,
}

fn list_channel_packages(lock: &LockFile) -> BTreeSet<&LockedPackage> {
    let packages = lock.environments.iter().flat_map(|used| &used.environment.solution.packages);
    packages.filter(|package| !package.is_sibling()).collect()
}

fn list_changes(before: &BTreeSet<&LockedPackage>, after: &BTreeSet<&LockedPackage>) -> Vec<String> {
    let removed = before.difference(after).map(|package| (package, '-'));
    let added = after.difference(before).map(|package| (package, '+'));
    removed
        .chain(added)
        .sorted_by_key(|(package, sign)| (package.name(), package.subdir, *sign == '+'))
        .map(|(package, sign)| format!("{sign} {}/{}", package.subdir, package.stem()))
        .collect()
}

/// The digest or commit of each source that is not local.
fn pin_remote_sources(project: &Project) -> Result<BTreeMap<String, String>> {
    let mut pins = BTreeMap::new();
    for source in project.plan.nodes.iter().flat_map(|node| &node.unit.sources) {
        let resolved_source = project.template_context.resolve_source(source)?;
        if resolved_source.is_remote() {
            pins.insert(project.template_context.format_source_key(source), resolved_source.pin.clone());
        }
    }
    Ok(pins)
}

fn solve_test_environments(resolved: &ResolvedProject) -> Result<()> {
    for (id, _) in resolved.plan().list_packages() {
        if resolved.needs_other_system(id)? {
            continue;
        }
        let tester = resolved.create_tester(id)?;
        for run in testing::create_test_runs(&resolved.list_tests(id)?)? {
            let solved = tester.solve_environments(&run).with_context(|| {
                format!("cannot resolve the environment of {} of `{}`", run.name, resolved.plan().format_label(id))
            });
            if let Err(error) = solved {
                // Emulated tests run only on request, and other platforms often lack a test's tools.
                if !tester.platforms.is_cross() {
                    return Err(error);
                }
                resolved.session().emit(Event::Warning(&format!("{error:#}")));
            }
        }
    }
    Ok(())
}

/// Fails unless one of `locks` has each of `updated_names`.
pub fn check_updated_names<'a>(locks: impl IntoIterator<Item = &'a LockFile>, updated_names: &[String]) -> Result<()> {
    let locks = locks.into_iter().collect_vec();
    let names: BTreeSet<&str> =
        locks.iter().flat_map(|lock| list_channel_packages(lock)).map(LockedPackage::name).collect();
    let Some(name) = updated_names.iter().find(|name| !names.contains(name.as_str())) else { return Ok(()) };
    let hint = suggest_spelling(name, &names).unwrap_or("`--update` alone updates everything".to_owned());
    let subject = if locks.len() == 1 { "the lock file has" } else { "the lock files have" };
    Err(create_hinted_error(format!("{subject} no package `{name}`"), hint))
}

/// `update` names the packages whose locked versions may change; an empty list lets all change.
pub fn open_for_lock(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
    update: Option<&[String]>,
) -> Result<Project> {
    let updates_all = update.is_some_and(<[_]>::is_empty);
    let locking = if updates_all { None } else { Some(LockMode::Update(update.unwrap_or_default().to_vec())) };
    let mut project = Project::open(session, path, selection, locking)?;
    project.is_for_lock = true;
    project.require_builds()?;
    Ok(project)
}

fn solve_lock(resolved: &ResolvedProject) -> Result<LockFile> {
    let project = resolved.project;
    let source_pins = pin_remote_sources(project)?;
    for id in 0..project.plan.nodes.len() {
        resolved.select_base_system(id)?;
    }
    solve_test_environments(resolved)?;
    let mut lock = project.solver.get_used_environments();
    lock.sources = source_pins;
    lock.cargo_locks = pin_cargo_locks(resolved)?;
    Ok(lock)
}

/// The lock of one job of a channel, and the repodata record, with run exports, that each of its packages will have.
pub fn solve_job_lock(project: &Project) -> Result<(LockFile, Vec<(OutputKey, PackageRecord)>)> {
    let resolved = ResolvedProject::resolve(project)?;
    let mut records = Vec::new();
    for id in resolved.list_requested_packages() {
        let candidate = resolved.resolver.create_test_candidates(id)?.remove(&id);
        let candidate = candidate.with_context(|| format!("`{}` has no package", project.plan.format_label(id)))?;
        let mut record = candidate.record;
        record.run_exports = Some(candidate.exports);
        records.push((project.plan.nodes[id].to_output_key(), record));
    }
    Ok((solve_lock(&resolved)?, records))
}

/// Replaces `old_lock` at `path` with `lock`.
pub fn write_lock(path: PathBuf, old_lock: &LockFile, lock: &LockFile) -> Result<LockReport> {
    fs::write_atomically(&path, lock.to_text()?.as_bytes())?;
    Ok(LockReport { path, changes: list_changes(&list_channel_packages(old_lock), &list_channel_packages(lock)) })
}

/// `update` is as for [`open_for_lock`].
pub fn lock_recipe(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
    update: Option<&[String]>,
) -> Result<LockReport> {
    let project = open_for_lock(session, path, selection, update)?;
    let lock_path = project.get_lock_path();
    // Opening has read the file, unless everything is updated, in which case a damaged one is replaced.
    let old_lock = LockFile::read(&lock_path).unwrap_or_default().unwrap_or_default();
    check_updated_names([&old_lock], update.unwrap_or_default())?;
    let mut lock = solve_lock(&ResolvedProject::resolve(&project)?)?;
    let matrix = &selection.matrix;
    let selects_all_builds =
        matrix.selected_values.is_empty() && matrix.target_platforms.is_empty() && selection.up_to.is_none();
    if !selects_all_builds {
        lock.extend(&old_lock);
    }
    write_lock(lock_path, &old_lock, &lock)
}
