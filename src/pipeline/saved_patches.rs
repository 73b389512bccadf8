//! Writes the edits of a `debug` session as patches.
//!
//! A recipe applies a patch in the directory of the source that lists it. So each source directory gets a patch of its
//! own, with paths relative to that directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::event::Event;
use super::failed_patch::{FailedPatch, get_patch_directory};
use super::project::Project;
use crate::fs;
use crate::index::Index;
use crate::model::Source;
use crate::plan::NodeId;
use crate::source::SourceChanges;

/// Fails unless `path`, the value of `--save-patch`, can be created. It creates no directory.
pub fn check_patch_path(working_directory: &Path, path: &Path) -> Result<()> {
    let absolute_path = working_directory.join(path);
    ensure!(!fs::exists(&absolute_path), "`{}` exists already; `--save-patch` needs a new name", path.display());
    let ancestor = absolute_path.ancestors().find(|ancestor| fs::exists(ancestor)).unwrap_or(working_directory);
    let describe_error = || format!("cannot create `{}` for `--save-patch`", path.display());
    ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "{}: it names a directory", describe_error());
    tempfile::tempfile_in(ancestor).with_context(describe_error)?;
    Ok(())
}

/// The directory of the source whose patch should change `path`: the last source that contains it, since its patches
/// apply last. The source of `failed_patch` is preferred, except to one that is nested in it.
fn select_patch_directory(sources: &[Source], failed_patch: Option<&FailedPatch>, path: &Path) -> PathBuf {
    let contains_path = |directory: &PathBuf| path.parent().is_some_and(|parent| parent.starts_with(directory));
    let last_directory = sources.iter().map(get_patch_directory).rfind(contains_path).unwrap_or_default();
    match failed_patch.map(|patch| &patch.target_directory) {
        Some(directory) if contains_path(directory) && !last_directory.starts_with(directory) => directory.clone(),
        _ => last_directory,
    }
}

/// The first of `path`, `STEM-2.EXTENSION` and so on that does not exist. An earlier patch has edits too.
fn find_unused_path(path: &Path) -> PathBuf {
    let mut candidate = path.to_owned();
    for number in 2.. {
        if !fs::exists(&candidate) {
            break;
        }
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        candidate = path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default());
    }
    candidate
}

/// Writes `patch` to `requested_path`. Without one, or if that fails, it goes to the output directory.
fn write_patch(project: &Project, patch: &[u8], requested_path: Option<&Path>) -> Result<PathBuf> {
    let session = &project.session;
    if let Some(path) = requested_path {
        let path = find_unused_path(&session.context.working_directory.join(path));
        match fs::write_atomically(&path, patch) {
            Ok(()) => return Ok(path),
            Err(error) => session.emit(Event::Warning(&format!("{error:#}"))),
        }
    }
    // Marks the directory as output, so that the patch is never taken for a source.
    Index::lock(&project.selection.output_directory)?;
    let path = find_unused_path(&project.selection.output_directory.join("logs/debug.patch"));
    fs::write_atomically(&path, patch)?;
    Ok(path)
}

/// Writes the `changes` to the work directory of node `id`, and tells the user where to list each patch.
pub fn save_patches(
    project: &Project,
    id: NodeId,
    changes: SourceChanges,
    failed_patch: Option<&FailedPatch>,
    requested_path: Option<&Path>,
) -> Result<()> {
    let session = &project.session;
    for path in &changes.binary_files {
        session.emit(Event::Warning(&format!("`{}` is binary, so the patch omits your change to it", path.display())));
    }
    if changes.is_empty() && requested_path.is_some() {
        session.emit(Event::Note("the source has no edits, so no patch was written"));
    }
    let sources = list_staged_sources(project, id);
    let groups = changes.split_by_directory(|path| select_patch_directory(&sources, failed_patch, path))?;
    let find_replaced = |directory: &Path| failed_patch.filter(|patch| patch.target_directory == directory);
    // The replacement of the failed patch gets `requested_path`.
    for (directory, group) in groups.into_iter().sorted_by_key(|(directory, _)| find_replaced(directory).is_none()) {
        let path = write_patch(project, &group.format_patch()?, requested_path)?;
        let path = session.display_path(&path);
        if let Some(FailedPatch { name, .. }) = find_replaced(&directory) {
            let note = format!("your edits and the applied hunks are in `{path}`; replace `{name}` with it");
            session.emit(Event::Note(&note));
            continue;
        }
        let note = format!("your edits are in `{path}`; put it beside the recipe and list it under `patches`");
        match sources.iter().rfind(|source| get_patch_directory(source) == directory) {
            Some(source) if sources.len() > 1 => {
                session.emit(Event::Note(&format!("{note} of the source `{}`", source.format_label())));
            }
            None if !sources.is_empty() => session.emit(Event::Warning(&format!(
                "your edits outside the directories of the sources are in `{path}`; no source's `patches` can apply it"
            ))),
            _ => session.emit(Event::Note(&note)),
        }
    }
    Ok(())
}

/// The sources in the work directory of node `id`, in the order of staging: those of its bases, then its own.
fn list_staged_sources(project: &Project, id: NodeId) -> Vec<Source> {
    let nodes = &project.plan.nodes;
    let ids = std::iter::successors(Some(id), |id| nodes[*id].base).collect_vec();
    ids.into_iter().rev().flat_map(|id| nodes[id].unit.sources.clone()).collect()
}
