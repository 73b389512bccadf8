//! Gets the files of one node's script, from the cache or by running it, and passes them on after they are packaged.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::event::Event;
use super::history::BuildHistory;
use super::log::Log;
use super::script_cache::{CachedScript, ScriptRecord, find_observed_files, measure_directory, store_script};
use super::script_inputs::collect_script_inputs;
use super::secrets::receives_secrets;
use super::task_results::{ScriptReport, SourceReport, TaskResults};
use super::workspace::{find_shared_stage, has_dependents, prepare_script};
use crate::build::{Build, Wheels};
use crate::plan::NodeId;
use crate::{digest, fs};

/// A work directory that other outputs use is copied for the cache if it is smaller than [`MIN_COPIED_BYTES`] and this
/// much for each second that the script took.
const COPIED_BYTES_PER_SECOND: f64 = 32e6;
const MIN_COPIED_BYTES: u64 = 64 << 20;

/// Why neither the result of the script of `id` nor what starts from it is cached, if that is so.
fn find_uncacheable_reason(results: &TaskResults, id: NodeId) -> Option<&'static str> {
    let prepared = results.prepared;
    let project = prepared.resolved.project;
    let node = &project.plan.nodes[id];
    let mut earlier = node.base.into_iter().chain(project.plan.list_earlier_work_writers(id));
    if project.replayed.is_some() || prepared.options.check_reproducible {
        Some("it is checked for reproducibility")
    } else if !prepared.lookups[id].is_cacheable {
        Some("a script can reach the network, a mount or an SDK of the host system")
    } else if node.unit.steps.script.iter().any(|script| receives_secrets(script, &project.host_environment)) {
        Some("its script gets a secret")
    } else if earlier.any(|other| results.get_script_id(other).is_none()) {
        Some("the script that it continues is not cached")
    } else {
        None
    }
}

/// The cached result of the script of `build`, with its key.
pub fn take_cached_script(results: &TaskResults, id: NodeId, build: &Build) -> Result<Option<(CachedScript, String)>> {
    if find_uncacheable_reason(results, id).is_some() {
        return Ok(None);
    }
    let key = digest::compute_key(&collect_script_inputs(results, id, build)?);
    let recipe_files = results.prepared.resolved.project.get_recipe_files()?;
    Ok(CachedScript::take(build.context.cache, &key, &recipe_files)?.map(|script| (script, key)))
}

/// Returns the key of the script of `id` if that is cacheable, and its result if the cache has one.
fn look_up_script(results: &TaskResults, id: NodeId, build: &Build) -> Result<(Option<String>, Option<CachedScript>)> {
    let prepared = results.prepared;
    let project = prepared.resolved.project;
    let has_script = build.unit.steps.needs_sandbox();
    let explain = |runs_script, reason: &str| {
        if prepared.options.explain {
            let action = if runs_script { "the script runs" } else { "no script runs" };
            project.session.emit(Event::Note(&format!("{}: {action}; {reason}", project.plan.format_label(id))));
        }
    };
    if let Some(reason) = find_uncacheable_reason(results, id) {
        explain(has_script, reason);
        return Ok((None, None));
    }
    let history = BuildHistory::new(prepared, id, collect_script_inputs(results, id, build)?)?;
    let previous = BuildHistory::read(prepared, id)?;
    let mut cached = None;
    if has_script && !prepared.options.force {
        cached = CachedScript::take(build.context.cache, &history.script_key, &*project.get_recipe_files()?)?;
    }
    let runs_script = has_script && cached.is_none();
    let reason =
        if prepared.options.force { "`--force`".to_owned() } else { history.explain(previous.as_ref(), runs_script) };
    explain(runs_script, &reason);
    history.write(prepared, id, previous.as_ref())?;
    Ok((Some(history.script_key), cached))
}

fn run_script(results: &TaskResults, id: NodeId, build: &mut Build, log: &mut Log) -> Result<ScriptRecord> {
    let prepared = results.prepared;
    let source_report = prepare_script(results, id, build, log)?;
    log.start_step("running the script");
    let cache_entry = build.compiler_cache.as_ref().and_then(|cache| cache.entry.clone());
    if build.unit.steps.needs_sandbox() {
        let has_cache = cache_entry.is_some();
        build.context.core_count = results.compilers.start_script(prepared, id, has_cache);
    }
    let result = build.run_script(&mut |lines| log.write_lines(lines));
    if let Some(entry) =
        cache_entry.filter(|_| build.read_compiler_statistics().is_some_and(|counts| counts.misses > 0))
    {
        build.context.cache.count_added_bytes(measure_directory(&entry).unwrap_or(0));
    }
    let result = result?;
    let observed_files = find_observed_files(build, &*prepared.resolved.project.get_recipe_files()?);
    Ok(ScriptRecord { id: format!("{:x}", RandomState::new().hash_one(id)), source_report, result, observed_files })
}

/// Runs the script of `build` unless the cache has its result, installs its wheels, and calls `write_package`. Then
/// keeps its files for the outputs that start from them and, even if `write_package` failed, for a later run.
pub fn run_with_script<T>(
    results: &TaskResults,
    id: NodeId,
    mut build: Build,
    log: &mut Log,
    write_package: impl FnOnce(&Build, &Wheels, &SourceReport, &mut Log) -> Result<T>,
) -> Result<(ScriptReport, T)> {
    let (key, cached) = look_up_script(results, id, &build)?;
    let shared_stage = find_shared_stage(&build);
    let _shared_work_guard = shared_stage.as_ref().map(|stage| stage.work_directory_lock.lock());
    let is_cached = cached.is_some();
    let start = Instant::now();
    let record = match cached {
        Some(script) => {
            log.start_step("using the cached result of the script");
            script.restore(&mut build)
        }
        None => run_script(results, id, &mut build, log),
    };
    results.compilers.finish_script(id);
    // The result of a cached script was worth copying before.
    let duration = if is_cached { Duration::MAX } else { start.elapsed() };
    let package = record.map(|record| {
        let wheels = build.install_wheels(&record.result);
        let package = wheels.and_then(|wheels| write_package(&build, &wheels, &record.source_report, log));
        (record, package)
    });

    let mut work_directory = build.get_own_work_directory();
    if let Some(stage) = &shared_stage {
        fs_err::create_dir_all(&work_directory)?;
        fs::remove(&stage.get_work_directory())?;
        fs::move_path(&work_directory, &stage.get_work_directory())?;
        work_directory = stage.get_work_directory();
    }
    let (record, package) = package?;
    let mut stage = None;
    if has_dependents(results, id) && package.is_ok() {
        work_directory = stage.insert(Arc::new(build.create_stage()?)).get_work_directory();
    }
    if let Some(key) = key.filter(|_| !record.source_report.vendored.is_incomplete) {
        let is_needed = work_directory != build.get_own_work_directory();
        let max_bytes = MIN_COPIED_BYTES.saturating_add((duration.as_secs_f64() * COPIED_BYTES_PER_SECOND) as u64);
        if !build.unit.steps.needs_sandbox() {
            results.record_script_id(id, key);
        } else if !is_needed || measure_directory(&work_directory).is_ok_and(|bytes| bytes <= max_bytes) {
            match store_script(&build, &key, &record, &work_directory, is_needed) {
                Ok(()) => results.record_script_id(id, record.id.clone()),
                Err(error) => tracing::debug!("cannot cache the result of the script: {error:#}"),
            }
        }
    }
    results.stages.lock().extend(stage.map(|stage| (id, stage)));
    let compiler_statistics = build.read_compiler_statistics();
    Ok((ScriptReport { source_report: record.source_report, is_cached, compiler_statistics }, package?))
}
