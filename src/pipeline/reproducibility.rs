//! Repeats a finished build under other conditions, and compares the packages.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::build_cache::{Artifact, BuiltPackage};
use super::context::HostContext;
use super::event::Event;
use super::executor::{FinishedBuild, execute};
use super::options::{BuildOptions, CompilerCacheMode, Settings, TestMode};
use super::prepared::PreparedBuild;
use super::project::Project;
use super::resolved::ResolvedProject;
use super::session::Session;
use crate::resolve::LockMode;
use crate::{diff, digest};

/// A file system that lists directories in another order than disks do.
const MEMORY_DIRECTORY: &str = "/dev/shm";
const MIN_FREE_BYTES: u64 = 8 << 30;

/// `context` with another core count, without warnings and, where there is space, on another file system.
fn vary_context(context: &HostContext) -> Result<HostContext> {
    let has_space = rustix::fs::statvfs(MEMORY_DIRECTORY).is_ok_and(|status| {
        status.f_bavail.saturating_mul(status.f_frsize) >= MIN_FREE_BYTES && status.f_flag.bits() & libc::ST_NOEXEC == 0
    });
    let cache = if has_space {
        Arc::new(context.cache.with_temp_directory_in(Path::new(MEMORY_DIRECTORY))?)
    } else {
        context.emit(Event::Note(
            "`/dev/shm` has under 8 GiB free or is mounted `noexec`, so the order of directory listings is not varied",
        ));
        context.cache.clone()
    };
    let observer = context.observer.clone();
    let observer = Arc::new(move |event: Event| {
        if !matches!(event, Event::Warning(_)) {
            observer(event);
        }
    });
    let core_count = if context.core_count == 1 { 2 } else { context.core_count - 1 };
    Ok(HostContext { core_count, cache, observer, ..context.clone() })
}

fn compare_builds(first: &BuiltPackage, second: Option<&Artifact>) -> Result<()> {
    let second = second.and_then(Artifact::as_built).context("its second build failed")?;
    for (file_name, sha256) in first.list_files() {
        let second_file = second.directory.join(file_name);
        if digest::compute_file_sha256(&second_file)? != *sha256 {
            let differences = diff::compare_archives(&first.directory.join(file_name), &second_file)?;
            bail!("two builds of `{file_name}` differ\n{}", differences.iter().format("\n"));
        }
    }
    Ok(())
}

/// Builds the packages of `finished` again, and records a failure for each that differs.
pub fn check_reproducible(finished: &FinishedBuild) -> Result<()> {
    let first = finished.results();
    let first_project = first.prepared.resolved.project;
    let context = vary_context(&first_project.session.context)?;
    // A build that writes the time in seconds must not get the same one twice.
    std::thread::sleep(Duration::from_secs(1));
    let settings = Settings { compiler_cache: CompilerCacheMode::Off, ..first_project.session.settings.clone() };
    let session = Session::new(Arc::new(context), settings)?;
    let recipe_path = &first_project.plan.recipe.file.path;
    let mut project = Project::open(&session, recipe_path, &first_project.selection, Some(LockMode::Prefer))?;
    let mut lock = first_project.solver.get_used_environments();
    for id in 0..first_project.plan.nodes.len() {
        let files = &first.prepared.inputs.get_sources(id).cargo_locks.files;
        lock.cargo_locks.extend(files.iter().map(|file| (file.key.clone(), file.text.clone())));
    }
    project.solver.lock = Some((lock, LockMode::Prefer));
    project.remove_unsolvable();
    let expected_count = first_project.plan.nodes.len();
    let actual_count = project.plan.nodes.len();
    ensure!(
        actual_count == expected_count,
        "the second build resolves {actual_count} outputs, expected {expected_count} as in the first"
    );
    let options = BuildOptions { test_mode: TestMode::Skip, jobs: 1, explain: false, ..first.prepared.options.clone() };
    let resolved = ResolvedProject::resolve(&project)?;
    let prepared = PreparedBuild::new(&resolved, &options, None)?;
    let second = execute(&prepared, |_| ())?;
    for id in 0..expected_count {
        let Some(Artifact::Built(built)) = first.get_artifact(id) else { continue };
        let comparison = compare_builds(built, second.results().get_artifact(id));
        match comparison.with_context(|| format!("`{}` is not reproducible", first_project.plan.format_label(id))) {
            Ok(()) => session.emit(Event::Note(&format!("`{}` is reproducible", built.get_file_name()))),
            Err(error) => {
                first.record_failure(id, &error, true);
                session.emit(Event::Error(&error));
            }
        }
    }
    Ok(())
}
