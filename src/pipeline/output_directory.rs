//! The last stage: puts the packages of a build into the output directory, and reports the outcome of each.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use super::build_cache::{Artifact, BuiltPackage};
use super::event::Event;
use super::executor::FinishedBuild;
use super::report::{Outcome, Status, Substitute, TestResult};
use super::task_results::TaskResults;
use super::test_task::find_skip_reason;
use crate::index::Index;
use crate::model::format_variant_value;
use crate::plan::NodeId;
use crate::record::artifact_metadata::{ArtifactMetadata, TestCoverage};

fn has_passed(results: &TaskResults, id: NodeId) -> bool {
    let id = results.prepared.resolved.get_producer(id);
    results.get_artifact(id).is_some() && results.get_test(id).is_some() && results.get_failure(id).is_none()
}

/// Whether a package has passed, and so have the siblings that it runs with.
fn is_deliverable(results: &TaskResults, id: NodeId) -> bool {
    let plan = results.prepared.resolved.plan();
    let run_requirements = plan.get_package(id).into_iter().flat_map(|package| &package.run);
    has_passed(results, id)
        && plan.find_required_siblings(id, run_requirements).into_iter().all(|other| has_passed(results, other))
}

/// Whether the package of `id` was built by this run, or comes from the cache and is not in the output directory.
fn is_new(results: &TaskResults, id: NodeId) -> bool {
    let project = results.prepared.resolved.project;
    let Some(Artifact::Built(built)) = results.get_artifact(id) else { return false };
    let subdir = project.plan.nodes[id].unit.subdir();
    !built.is_cached() || !project.selection.output_directory.join(subdir.as_str()).join(built.get_file_name()).exists()
}

/// Delivers the finished packages that are not in `delivered` while others are still being built, so that an
/// interrupted run keeps them. [`deliver_all`] repeats a delivery that failed, and reports the error.
pub fn deliver_finished(results: &TaskResults, delivered: &Mutex<BTreeSet<NodeId>>) -> Result<()> {
    let resolved = results.prepared.resolved;
    let mut delivered = delivered.lock();
    let pending = resolved.list_requested_packages().filter(|id| !delivered.contains(id));
    let (finished, unfinished): (Vec<_>, Vec<_>) = pending.partition(|id| is_deliverable(results, *id));
    let new_ids = finished.iter().copied().filter(|id| is_new(results, *id)).collect_vec();
    delivered.extend(finished);
    if new_ids.is_empty() || unfinished.is_empty() {
        return Ok(());
    }
    let index = Index::lock(&resolved.project.selection.output_directory)?;
    for id in new_ids {
        deliver_package(results, id, &index)?;
    }
    index.update(resolved.session().context.clock)?;
    Ok(())
}

/// Puts every package that passed, and whose siblings did, into the output directory, and indexes that.
pub fn deliver_all(finished: &FinishedBuild) -> Result<Vec<Outcome>> {
    let results = finished.results();
    let resolved = results.prepared.resolved;
    let output_directory = &resolved.project.selection.output_directory;
    let index = Index::lock(output_directory)?;
    let ids = resolved.list_requested_packages().collect_vec();
    let outcomes: Result<Vec<_>> = ids.iter().map(|id| deliver_package(results, *id, &index)).collect();
    let find_relative_path = |(id, outcome): (&NodeId, &Outcome)| match results.get_artifact(*id)? {
        Artifact::Existing(package) => Some(format!("{}/{}", package.subdir, package.file_name)),
        Artifact::Built(_) => Some(outcome.package.as_ref()?.strip_prefix(output_directory).ok()?.to_str()?.to_owned()),
    };
    let shared_batch = &results.prepared.options.index_batch;
    let batch = shared_batch.clone().unwrap_or_default();
    batch.add_packages(
        ids.iter().zip(outcomes.iter().flatten()).filter_map(find_relative_path).collect(),
        outcomes.iter().flatten().filter_map(|outcome| outcome.sha256.clone()),
    );
    // The index must list what was delivered before an error too.
    if shared_batch.is_none() {
        let session = resolved.session();
        batch.update_index(&index, session.context.clock, |message| session.emit(Event::Warning(message)))?;
    }
    outcomes
}

/// The outcome of `id` if its package is not delivered.
fn describe_undelivered(results: &TaskResults, id: NodeId) -> Outcome {
    let prepared = results.prepared;
    let project = prepared.resolved.project;
    let failure = results.get_failure(id);
    let has_failed = failure.as_ref().is_some_and(|failure| failure.is_build_failure);
    let status = if has_failed { Status::Failed } else { Status::Blocked };
    let mut outcome =
        Outcome::new_unbuilt(project.plan.format_label(id), status, failure.map(|failure| failure.message));
    outcome.log = prepared.get_log_path(id).filter(|path| path.exists());
    if let Some(Artifact::Built(built)) = results.get_artifact(id) {
        outcome.sha256 = Some(built.get_sha256().to_owned());
        outcome.warnings = built.products.warnings.clone();
        for source in project.list_lineage(id).flat_map(|other| &prepared.inputs.get_sources(other).sources) {
            if let Some(file) = &source.substitute {
                outcome.substitutes.push(Substitute { source: source.format_label(), file: file.clone() });
            }
        }
    }
    if let Some(output) = results.get_build(id) {
        outcome.script_cached = output.script.is_cached;
    }
    // A script without a package of its own counts for the first package that starts from it.
    let is_own = |other: &NodeId| {
        let mut built = prepared.resolved.list_requested_packages().filter(|id| prepared.running.contains(id));
        *other == id || built.find(|id| project.list_lineage(*id).contains(other)) == Some(id)
    };
    for output in project.list_lineage(id).filter(is_own).filter_map(|other| results.get_build(other)) {
        if let Some(statistics) = output.script.compiler_statistics {
            let total = outcome.compiler_cache.get_or_insert_default();
            total.hits += statistics.hits;
            total.misses += statistics.misses;
        }
    }
    if let Some(test) = results.get_test(id) {
        outcome.tests = test.result.clone();
        outcome.warnings.extend(test.library_warnings.clone());
    }
    outcome
}

fn deliver_package(results: &TaskResults, id: NodeId, index: &Index) -> Result<Outcome> {
    let resolved = results.prepared.resolved;
    let output_directory = &resolved.project.selection.output_directory;
    let outcome = describe_undelivered(results, id);
    let built = match results.get_artifact(id) {
        None => return Ok(outcome),
        Some(Artifact::Existing(_)) => return Ok(Outcome { status: Status::Existing, ..outcome }),
        Some(Artifact::Built(built)) => built,
    };
    let file = built.directory.join(built.get_file_name());
    let sha256 = built.get_sha256();
    let status = if built.is_cached() { Status::Cached } else { Status::Built };
    let path = format!("{}/{}", resolved.get_package_id(id)?.subdir, built.get_file_name());
    let broken_path = format!("broken/{path}");
    if outcome.status == Status::Failed || outcome.tests == TestResult::Failed {
        // An earlier run may have delivered the same bytes untested.
        if index.find_sha256(&path)?.as_deref() == Some(sha256) {
            index.storage.remove(&path)?;
        }
        index.put_file(&file, &broken_path, sha256)?;
        let status = if outcome.status == Status::Failed { Status::Failed } else { status };
        return Ok(Outcome { status, package: Some(output_directory.join(broken_path)), ..outcome });
    }
    if !is_deliverable(results, id) {
        return Ok(outcome);
    }
    // The package comes last, so a reader that finds it also finds its wheels and metadata.
    let metadata = create_metadata(results, id, &outcome.tests, built)?;
    for ((file_name, wheel_sha256), wheel_path) in built.products.wheels.iter().zip(&metadata.wheels) {
        index.put_file(&built.directory.join(file_name), wheel_path, wheel_sha256)?;
    }
    // The wheels of the package that this one replaces can have other names.
    let replaced_sha256 = index.find_indexed_sha256(&path)?;
    let replaced_wheels = replaced_sha256.map(|sha256| ArtifactMetadata::read(output_directory, &sha256).wheels);
    for wheel_path in replaced_wheels
        .iter()
        .flatten()
        .filter(|old| !metadata.wheels.contains(old) && old.starts_with("wheels/") && !old.contains("/../"))
    {
        index.storage.remove(wheel_path)?;
    }
    metadata.write(output_directory, sha256)?;
    index.put_file(&file, &path, sha256)?;
    index.storage.remove(&broken_path)?;
    let wheels = metadata.wheels.iter().map(|path| output_directory.join(path)).collect();
    Ok(Outcome { status, package: Some(output_directory.join(path)), wheels, ..outcome })
}

fn create_metadata(
    results: &TaskResults,
    id: NodeId,
    test_result: &TestResult,
    built: &BuiltPackage,
) -> Result<ArtifactMetadata> {
    let resolved = results.prepared.resolved;
    let package_id = resolved.get_package_id(id)?;
    let variant_values = resolved.plan().list_distinguishing_values(id);
    let to_path_part = |(_, value): &(&str, String)| {
        value.replace(|character: char| !character.is_alphanumeric() && character != '.', "_")
    };
    let directory = variant_values.iter().map(to_path_part).chain([package_id.build.clone()]).join("-");
    let wheel_names = built.products.wheels.iter().map(|(file_name, _)| file_name);
    let tested = if matches!(test_result, TestResult::Passed | TestResult::NoTests) {
        TestCoverage::Full
    } else if find_skip_reason(results.prepared, id)?.is_some() {
        TestCoverage::None
    } else {
        TestCoverage::Partial
    };
    let variant = resolved.plan().nodes[id].unit.variant.iter().filter(|_| !built.products.wheels.is_empty());
    Ok(ArtifactMetadata {
        variant_values: variant
            .map(|(key, value)| (key.clone(), to_path_part(&(key, format_variant_value(value)))))
            .collect(),
        test_coverage: tested,
        wheels: wheel_names.map(|name| format!("wheels/{}/{directory}/{name}", package_id.subdir)).collect(),
        // A wheel's own name distinguishes Python versions.
        variant: variant_values.iter().filter(|(key, _)| *key != "python").map(to_path_part).join("-"),
    })
}
