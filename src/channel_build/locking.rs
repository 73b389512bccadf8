//! `channel lock`: writes the lock file of each recipe of a channel, and builds nothing.
//!
//! Jobs are solved in the order in which they would be built. Each sees the channel's packages as repodata records,
//! which for a package that is not built yet follow from the solves of its own job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use parking_lot::Mutex;
use rattler_conda_types::{PackageRecord, Subdir};
use serde_json::{Map, Value, json};

use super::graph::{JobId, OutputId};
use super::plan::ChannelPlan;
use crate::graph::DependencyGraph;
use crate::pipeline::{
    Event, LockReport, RecipeSelection, check_updated_names, open_for_lock, solve_job_lock, write_lock,
};
use crate::record::LockFile;
use crate::scheduler::run_tasks;
use crate::{digest, fs};

/// The package of an output, as a solve sees it.
#[derive(Clone)]
struct ListedPackage {
    file_name: String,
    sha256: String,
    record: Value,
}

type ListedPackages = Mutex<BTreeMap<OutputId, ListedPackage>>;

/// The current package of `id` if it has the `predicted` requirements. Otherwise a package with a placeholder digest,
/// which `channel build` replaces as it does that of any other superseded build.
fn list_package(plan: &ChannelPlan, id: OutputId, predicted: &PackageRecord) -> Result<ListedPackage> {
    let mut record = serde_json::to_value(predicted)?;
    let current = plan.states[id].get_current_package();
    if let Some(package) = current.filter(|package| package.entry.record.get("depends") == record.get("depends")) {
        let mut record = Value::Object(package.entry.record.clone());
        record["run_exports"] = package.entry.run_exports.clone().into();
        return Ok(ListedPackage { file_name: package.file_name.clone(), sha256: package.sha256().to_owned(), record });
    }
    let sha256 = digest::compute_sha256(record.to_string().as_bytes());
    record["sha256"] = sha256.clone().into();
    let file_name = format!("{}-{}-{}.conda", predicted.name.as_source(), predicted.version, predicted.build);
    Ok(ListedPackage { file_name, sha256, record })
}

/// Writes a channel that lists `packages`, and has no files.
fn write_repodata(directory: &Path, packages: &[(Subdir, ListedPackage)]) -> Result<()> {
    let mut documents = BTreeMap::from([(Subdir::NoArch, Value::Object(Map::new()))]);
    for (subdir, package) in packages {
        let table = if package.file_name.ends_with(".conda") { "packages.conda" } else { "packages" };
        documents.entry(*subdir).or_insert(json!({}))[table][&package.file_name] = package.record.clone();
    }
    for (subdir, document) in documents {
        fs::write_atomically(&directory.join(subdir.as_str()).join("repodata.json"), document.to_string().as_bytes())?;
    }
    Ok(())
}

fn solve_job(plan: &ChannelPlan, job: JobId, update: Option<&[String]>, listed: &ListedPackages) -> Result<LockFile> {
    let outputs = &plan.graph.outputs;
    let members = &plan.graph.jobs[job].outputs;
    let mut packages = Vec::new();
    let mut candidates = BTreeMap::new();
    for id in plan.graph.list_upstream_outputs(job) {
        let Some(package) = listed.lock().get(&id).cloned() else { continue };
        candidates.insert(package.sha256.clone(), outputs[id].output.name.clone());
        packages.push((outputs[id].output.subdir, package));
    }
    let directory = plan.session.cache().create_temp_directory()?;
    write_repodata(&directory, &packages)?;
    let selection = plan.create_job_selection(job, members.iter().map(|id| &outputs[*id]), candidates);
    let selection = RecipeSelection { output_directory: directory.to_path_buf(), ..selection };
    let project = open_for_lock(&plan.session, &outputs[members[0]].recipe.path, &selection, update)?;
    let (lock, records) = solve_job_lock(&project)?;
    for (output, record) in records {
        if let Some(id) = members.iter().find(|id| outputs[**id].output == output) {
            let package = list_package(plan, *id, &record)?;
            listed.lock().insert(*id, package);
        }
    }
    Ok(lock)
}

/// The lock of each job. Emits an error for every job that cannot be solved.
fn solve_jobs(plan: &ChannelPlan, update: Option<&[String]>) -> Result<BTreeMap<JobId, LockFile>> {
    let jobs = &plan.graph.jobs;
    let tasks: DependencyGraph<JobId> = jobs.iter().map(|job| job.dependencies.iter().copied()).enumerate().collect();
    let listed = ListedPackages::default();
    let locks = Mutex::new(BTreeMap::new());
    run_tasks(plan.options.jobs, &tasks, |job| {
        let first = &plan.graph.outputs[jobs[job].outputs[0]];
        let solved = solve_job(plan, job, update, &listed)
            .with_context(|| format!("cannot lock `{}` of `{}`", first.label, first.recipe.path.display()));
        match solved {
            Ok(lock) => locks.lock().insert(job, lock).is_none(),
            Err(error) => {
                plan.session.emit(Event::Error(&error));
                false
            }
        }
    });
    let locks = locks.into_inner();
    let failure_count = jobs.len() - locks.len();
    ensure!(failure_count == 0, "{failure_count} of {} jobs cannot be locked; no lock file is changed", jobs.len());
    Ok(locks)
}

/// Returns a report for each lock file that has changed. `update` names the packages whose locked versions may change;
/// an empty list lets all change.
pub fn lock_channel(plan: &ChannelPlan, update: Option<&[String]>) -> Result<Vec<LockReport>> {
    let _lock = fs::lock_exclusive(&plan.config.directory)?;
    let get_lock_path = |job: JobId| &plan.graph.outputs[plan.graph.jobs[job].outputs[0]].recipe.lock_path;
    let mut old_locks: BTreeMap<&PathBuf, Option<LockFile>> = BTreeMap::new();
    for path in (0..plan.graph.jobs.len()).map(get_lock_path) {
        if !old_locks.contains_key(path) {
            old_locks.insert(path, LockFile::read(path)?);
        }
    }
    check_updated_names(old_locks.values().flatten(), update.unwrap_or_default())?;
    let mut new_locks: IndexMap<&PathBuf, LockFile> = IndexMap::new();
    for (job, job_lock) in solve_jobs(plan, update)? {
        let lock = new_locks.entry(get_lock_path(job)).or_default();
        for entry in &job_lock.environments {
            for label in &entry.labels {
                lock.add_environment(Some(label), &entry.environment);
            }
        }
        lock.sources.extend(job_lock.sources);
        lock.cargo_locks.extend(job_lock.cargo_locks);
    }
    let mut reports = Vec::new();
    for (path, mut lock) in new_locks {
        let old_lock = old_locks.remove(path).flatten();
        if let Some(old_lock) = &old_lock {
            if !plan.config.filter.is_empty() {
                lock.extend(old_lock);
            }
            if old_lock.to_text()? == lock.to_text()? {
                continue;
            }
        }
        reports.push(write_lock(path.clone(), &old_lock.unwrap_or_default(), &lock)?);
    }
    Ok(reports)
}
