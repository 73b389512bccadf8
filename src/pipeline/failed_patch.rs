//! Lets `debug` open a build whose patch does not apply: applies the hunks that do, and saves the rejected ones.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::bytes::regex;

use super::event::Event;
use super::project::Project;
use crate::build::Build;
use crate::cache::TempDirectory;
use crate::graph::find_reachable;
use crate::model::{Source, substitute_late_variables};
use crate::plan::NodeId;
use crate::source::{SourceChanges, patch};
use crate::{digest, fs};

/// The file with the rejected hunks, relative to `$BUILD_DIR`. In the work directory it would count as a source.
const REJECTS_PATH: &str = "scripts/rejected.patch";

/// The first patch of a build that does not apply.
pub struct FailedPatch {
    pub node_id: NodeId,
    /// As the recipe lists it.
    pub name: String,
    /// Where it applies, relative to the work directory.
    pub target_directory: PathBuf,
}

/// The directory in which the patches of `source` apply, relative to the work directory and without `.` components.
pub fn get_patch_directory(source: &Source) -> PathBuf {
    let directory = Path::new(source.target_directory.as_deref().unwrap_or_default());
    fs::normalize_path(directory).unwrap_or_default().components().filter(|part| *part != Component::CurDir).collect()
}

/// Copies of the work directory before and after the hunks of a [`FailedPatch`] that apply.
pub struct PartialApplication {
    original: TempDirectory,
    patched: TempDirectory,
}

/// `sources` with only the first `patch_count` of all their patches.
fn truncate_patches(sources: &[Source], mut patch_count: usize) -> Vec<Source> {
    let mut sources = sources.to_vec();
    for source in &mut sources {
        source.patches.truncate(patch_count);
        patch_count -= source.patches.len();
    }
    sources
}

/// Whether `sources` can be staged. It is an error if one cannot be resolved, as when a patch file is missing.
fn can_stage(project: &Project, sources: &[Source]) -> Result<bool> {
    let context = &project.template_context;
    let resolved: Vec<_> = sources.iter().map(|source| context.resolve_source(source)).try_collect()?;
    for source in &resolved {
        context.sources.prefetch_source(source)?;
    }
    let directory = project.session.cache().create_temp_directory()?;
    Ok(context.sources.stage_sources(&resolved, &directory).is_ok())
}

impl FailedPatch {
    /// Finds the first patch that does not apply in node `id` or in a node that it needs, and removes it and the later
    /// ones from that node.
    pub fn remove_from_build(project: &mut Project, id: NodeId) -> Result<Option<Self>> {
        let plan = &project.plan;
        let needed_ids = find_reachable([id], |other| plan.list_dependencies(other)).into_iter();
        // The patches of a node with a base can depend on the files that the base's script leaves.
        let candidates = needed_ids.filter(|other| plan.nodes[*other].base.is_none());
        for other in candidates.unique_by(|other| digest::compute_key(&plan.nodes[*other].unit.sources)).collect_vec() {
            if let Some(failed_patch) = Self::remove_from_node(project, other)? {
                return Ok(Some(failed_patch));
            }
        }
        Ok(None)
    }

    fn remove_from_node(project: &mut Project, id: NodeId) -> Result<Option<Self>> {
        let sources = &project.plan.nodes[id].unit.sources;
        let patches =
            sources.iter().flat_map(|source| source.patches.iter().map(move |name| (source, name))).collect_vec();
        if patches.is_empty() || can_stage(project, sources)? {
            return Ok(None);
        }
        let counts = (0..patches.len()).collect_vec();
        let failing_count =
            counts.partition_point(|count| can_stage(project, &truncate_patches(sources, *count)).unwrap_or(false));
        let Some(index) = failing_count.checked_sub(1) else { return Ok(None) };
        let (source, name) = patches[index];
        let target_directory = get_patch_directory(source);
        let failed_patch = Self { node_id: id, name: name.clone(), target_directory };
        let mut warning = format!("{}: the patch `{name}` does not apply", project.plan.format_label(id));
        if index + 1 < patches.len() {
            let later_names = patches[index + 1..].iter().map(|(_, name)| format!("`{name}`")).join(", ");
            warning += &format!(", so these are skipped: {later_names}");
        }
        project.session.emit(Event::Warning(&warning));
        project.plan.nodes[id].unit.sources = truncate_patches(sources, index);
        Ok(Some(failed_patch))
    }

    /// Applies the hunks that match in the work directory of `build`, and writes the others to [`REJECTS_PATH`].
    pub fn apply_partially(&self, project: &Project, build: &Build) -> Result<PartialApplication> {
        let session = &project.session;
        let work_directory = build.get_own_work_directory();
        let copy_work_directory = || -> Result<TempDirectory> {
            let copy = session.cache().create_temp_directory()?;
            fs::copy_tree(&work_directory, &copy)?;
            Ok(copy)
        };
        let variables = [("SRC_DIR".to_owned(), work_directory.to_string_lossy().into_owned())].into();
        let path = project.plan.recipe.directory.join(substitute_late_variables(&self.name, &variables));
        let original = copy_work_directory()?;
        let directory = work_directory.join(&self.target_directory);
        let mtime = (session.context.clock)().as_second();
        let rejects = apply_matching_hunks(&fs_err::read(path)?, &directory, mtime);
        fs::write(&build.workspace.upper_directory().join(REJECTS_PATH), &rejects, false)?;
        let listing = String::from_utf8_lossy(&rejects);
        session.emit(Event::Note(&format!(
            "the rejected hunks of `{}` are in `$BUILD_DIR/{REJECTS_PATH}`:\n{}",
            self.name,
            listing.trim_end()
        )));
        Ok(PartialApplication { original, patched: copy_work_directory()? })
    }
}

impl PartialApplication {
    /// The applied hunks and the user's `edits` on top of them, as one patch.
    pub fn combine_with(self, edits: SourceChanges) -> Result<SourceChanges> {
        if !edits.is_empty() {
            patch::apply(&edits.format_patch()?, &self.patched, 0)
                .context("cannot combine your edits with the patch")?;
        }
        let mut paths = BTreeSet::new();
        for directory in [&self.original, &self.patched] {
            let listing = fs::walk(directory, |path, _| !path.ends_with(".git"))?;
            paths.extend(listing.into_iter().filter(|(_, metadata)| !metadata.is_dir()).map(|(path, _)| path));
        }
        let mut combined = SourceChanges::compare_with_binary_files(&self.original, &self.patched, &paths)?;
        combined.binary_files.extend(edits.binary_files);
        Ok(combined)
    }
}

/// The part of a patch for one file, or the text before the first such part.
#[derive(Default)]
struct Section {
    header: Vec<u8>,
    /// Empty unless it is a unified diff.
    hunks: Vec<Vec<u8>>,
}

/// The numbers of old and new lines that `line` announces, if it is the header of a unified hunk.
fn parse_hunk_header(line: &[u8]) -> Option<(usize, usize)> {
    let captures = regex!(r"^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@").captures(line)?;
    let parse_count = |group| match captures.get(group) {
        Some(digits) => str::from_utf8(digits.as_bytes()).ok()?.parse().ok(),
        None => Some(1),
    };
    Some((parse_count(1)?, parse_count(2)?))
}

/// Splits `patch` without validating it, and without dropping a byte.
fn split_sections(patch: &[u8]) -> Vec<Section> {
    let mut sections = Vec::new();
    let mut section = Section::default();
    let mut lines = patch.split_inclusive(|byte| *byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        let Some((mut old_count, mut new_count)) = parse_hunk_header(line) else {
            if line.starts_with(b"diff ") || !section.hunks.is_empty() {
                sections.push(std::mem::take(&mut section));
            }
            section.header.extend(line);
            continue;
        };
        let mut hunk = line.to_vec();
        while let Some(line) = lines.next_if(|line| old_count > 0 || new_count > 0 || line.starts_with(b"\\")) {
            old_count = old_count.saturating_sub(usize::from(!matches!(line[0], b'+' | b'\\')));
            new_count = new_count.saturating_sub(usize::from(!matches!(line[0], b'-' | b'\\')));
            hunk.extend(line);
        }
        section.hunks.push(hunk);
    }
    sections.push(section);
    sections
}

/// Applies each hunk of `patch` that matches in `directory`. Returns the others as a patch.
fn apply_matching_hunks(patch: &[u8], directory: &Path, mtime: i64) -> Vec<u8> {
    let mut rejects = Vec::new();
    for Section { header, hunks } in split_sections(patch) {
        let try_apply = |body: &[u8]| patch::apply(&[&header, body].concat(), directory, mtime).is_ok();
        let is_diff = !hunks.is_empty() || regex!(r"(?m)^(diff |\*\*\* |--- \S)").is_match(&header);
        if !is_diff || try_apply(&hunks.concat()) {
            continue;
        }
        // The last hunk goes first, so that the line numbers of the others remain valid.
        let rejected_hunks = hunks.iter().rev().filter(|hunk| !try_apply(hunk)).collect_vec();
        if hunks.is_empty() || !rejected_hunks.is_empty() {
            rejects.extend(&header);
            rejects.extend(rejected_hunks.into_iter().rev().flatten());
        }
    }
    rejects
}
