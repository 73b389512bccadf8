//! Raises build numbers in memory until each build has a name of its own and outranks the build that it replaces.
//! `channel bump` writes the edited recipes, and `build_numbers: auto` builds from them.
//!
//! An automatic number follows from the recipes and the published channel. The packages that a run builds do not change
//! it, so all jobs of that run, and the publish after it, compute the same numbers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::existing::Inventory;
use super::freshness::{OutputState, RebuildKind, RebuildReason, compute_states};
use super::graph::{JobGraph, OutputId, map_recipes};
use super::recipe_summary::{PlannedOutput, summarize_recipe};
use super::succession::Successors;
use crate::diagnostic::create_hinted_error;
use crate::model::{HASH_PLACEHOLDER, LockedPackage};
use crate::pipeline::{RecipeEdit, RecipeSelection, Session, raise_build_numbers};

/// What is added to the build numbers in a recipe file, by package name.
type Increments = BTreeMap<String, u64>;

/// The build number that each of some outputs needs.
type RequiredNumbers = BTreeMap<OutputId, u64>;

pub struct Numbering<'a> {
    session: &'a Arc<Session>,
    selection: &'a RecipeSelection,
    /// What the keys of the jobs are relative to.
    directory: &'a Path,
    inventory: &'a Inventory,
    keeps_published: bool,
    /// Has the raised numbers. An output keeps its id.
    pub graph: JobGraph,
    /// By output, the build number in the recipe file.
    pub original_numbers: Vec<u64>,
    increments: BTreeMap<PathBuf, Increments>,
    pub edits: BTreeMap<PathBuf, RecipeEdit>,
}

/// Whether `used`, from a build record, has the file name that `planned` would get.
fn has_file_name(planned: &PlannedOutput, used: &LockedPackage) -> bool {
    let has_build = match &planned.build_string {
        Some(build_string) => used.build() == build_string,
        None => used.build().rsplit('_').next() == Some(&planned.build_number.to_string()),
    };
    has_build && used.subdir == planned.output.subdir && used.version() == planned.version
}

/// Fails if `new`, which has a higher build number than `old`, still has its build string.
fn check_renamed(old: &PlannedOutput, new: &PlannedOutput) -> Result<()> {
    let Some(build_string) = old.build_string.as_ref().or(old.custom_build_string.as_ref()) else { return Ok(()) };
    if old.build_string != new.build_string || old.custom_build_string != new.custom_build_string {
        return Ok(());
    }
    let build_string = build_string.replace(HASH_PLACEHOLDER, "HASH");
    Err(create_hinted_error(
        format!(
            "`{}` of `{}` would reuse a published file name: its build string `{build_string}` does not depend on its build number",
            old.label,
            old.recipe.path.display()
        ),
        "add `${{ build_number }}`, or in a meta.yaml `{{ PKG_BUILDNUM }}`, to `build.string`",
    ))
}

impl<'a> Numbering<'a> {
    pub fn new(
        session: &'a Arc<Session>,
        selection: &'a RecipeSelection,
        directory: &'a Path,
        inventory: &'a Inventory,
        keeps_published: bool,
        graph: JobGraph,
    ) -> Self {
        Self {
            session,
            selection,
            directory,
            inventory,
            keeps_published,
            original_numbers: graph.outputs.iter().map(|planned| planned.build_number).collect(),
            graph,
            increments: BTreeMap::new(),
            edits: BTreeMap::new(),
        }
    }

    /// The edit of the recipe at `path`, and the outputs that it then has.
    fn renumber_recipe(&self, path: &Path, ids: &[OutputId]) -> Result<(RecipeEdit, Vec<PlannedOutput>)> {
        let edit = raise_build_numbers(self.session, path, self.selection, &self.increments[path])?;
        let selection = RecipeSelection { recipe_text: Some(edit.new_text.as_str().into()), ..self.selection.clone() };
        let outputs = summarize_recipe(self.session, path, &selection)?;
        let old_labels = ids.iter().map(|id| &self.graph.outputs[*id].label);
        ensure!(
            old_labels.eq(outputs.iter().map(|new| &new.label)),
            "a higher build number changes its list of outputs"
        );
        Ok((edit, outputs))
    }

    /// Gives each output at least its `required` number. Those of `conflicts` must get another file name by that.
    fn raise_numbers(mut self, required: &RequiredNumbers, conflicts: &HashSet<OutputId>) -> Result<Self> {
        let outputs = &self.graph.outputs;
        for (id, number) in required {
            let increments = self.increments.entry(outputs[*id].recipe.path.clone()).or_default();
            let increment = increments.entry(outputs[*id].output.name.clone()).or_default();
            *increment = (number - self.original_numbers[*id]).max(*increment);
        }
        let ids_by_recipe = (0..outputs.len()).into_group_map_by(|id| outputs[*id].recipe.path.as_path());
        let paths = required.keys().map(|id| outputs[*id].recipe.path.clone()).unique().collect_vec();
        let renumbered = map_recipes(self.session, &paths, "cannot get a higher build number", |path| {
            let ids = &ids_by_recipe[path];
            let (edit, new_outputs) = self
                .renumber_recipe(path, ids)
                .with_context(|| format!("cannot raise the build number of `{}`", path.display()))?;
            for (id, new) in ids.iter().zip(&new_outputs) {
                let expected = required.get(id).copied().unwrap_or(0);
                ensure!(
                    new.build_number >= expected,
                    "`{}` of `{}` gets the build number {}, expected at least {expected}",
                    new.label,
                    path.display(),
                    new.build_number
                );
                if conflicts.contains(id) {
                    check_renamed(&outputs[*id], new)?;
                }
            }
            Ok((edit, ids.iter().copied().zip(new_outputs).collect_vec()))
        })?;
        let mut outputs = self.graph.outputs;
        for (path, (edit, new_outputs)) in paths.into_iter().zip(renumbered) {
            self.edits.insert(path, edit);
            for (id, new) in new_outputs {
                outputs[id] = PlannedOutput { key_output: outputs[id].key_output.clone(), ..new };
            }
        }
        self.graph = JobGraph::from_outputs(outputs, self.directory, &self.session.context.working_directory)?;
        Ok(self)
    }

    /// The outputs that would get the name of a package that a published one was built with, and that exists no longer.
    /// A publish that was killed leaves such references. If that name were built again, the published dependent would
    /// turn up to date in the middle of a run.
    fn list_dangling_names(&self, states: &[OutputState]) -> Vec<OutputId> {
        let published = self.inventory.packages.iter().filter(|package| package.is_published);
        let current = states.iter().filter_map(OutputState::get_current_package);
        let known_digests: HashSet<&str> = published.clone().chain(current).map(|package| package.sha256()).collect();
        let dangling: HashMap<&str, Vec<&LockedPackage>> = published
            .flat_map(|package| package.entry.provenance.iter().flat_map(|recorded| &recorded.local_packages))
            .filter(|used| used.sha256.as_deref().is_some_and(|sha256| !known_digests.contains(sha256)))
            .into_group_map_by(|used| used.name());
        let is_referenced = |id: &OutputId| {
            let planned = &self.graph.outputs[*id];
            let mut references = dangling.get(planned.output.name.as_str()).into_iter().flatten();
            let has_fixed_name = planned
                .custom_build_string
                .as_ref()
                .is_some_and(|text| !text.contains(&planned.build_number.to_string()));
            !states[*id].is_published() && !has_fixed_name && references.any(|used| has_file_name(planned, used))
        };
        (0..states.len()).filter(is_referenced).collect()
    }

    /// If the output directory has a package with its required number for some outputs, postpones the others. A published
    /// dependent of such a package, which a killed publish has sent first, is up to date once that number is reached.
    fn prefer_built_numbers(&self, required: RequiredNumbers) -> RequiredNumbers {
        let built = self.inventory.packages.iter().filter(|package| !package.is_published);
        let built: HashSet<_> = built
            .map(|package| (package.name(), package.version(), package.subdir, package.entry.build_number()))
            .collect();
        let (first, postponed): (RequiredNumbers, _) = required.into_iter().partition(|(id, number)| {
            let PlannedOutput { output, version, .. } = &self.graph.outputs[*id];
            built.contains(&(output.name.as_str(), version.as_str(), output.subdir, *number))
        });
        if first.is_empty() { postponed } else { first }
    }

    /// Repeats until no output that `is_selected` accepts needs a higher number, since a raised number renames all
    /// outputs that share it. An output that is raised keeps the reason for which it was.
    fn resolve_conflicts(
        mut self,
        is_selected: impl Fn(OutputId) -> bool,
        avoids_dangling_names: bool,
    ) -> Result<(Self, Vec<OutputState>)> {
        let mut reasons: BTreeMap<OutputId, RebuildReason> = BTreeMap::new();
        loop {
            let mut states = compute_states(&self.graph, self.inventory, self.keeps_published);
            let get_next_number = |id: OutputId| self.graph.outputs[id].build_number.saturating_add(1);
            let mut required = RequiredNumbers::new();
            let mut conflicts = HashSet::new();
            if avoids_dangling_names {
                required.extend(self.list_dangling_names(&states).into_iter().map(|id| (id, get_next_number(id))));
            }
            for (id, state) in states.iter().enumerate().filter(|(id, _)| is_selected(*id)) {
                if state.find_reused_path().is_some() {
                    conflicts.insert(id);
                    required.insert(id, get_next_number(id));
                }
                if let Some(package) = &state.outranked_by {
                    required.insert(id, package.entry.build_number().saturating_add(1));
                }
            }
            if required.is_empty() {
                for (id, reason) in reasons {
                    if states[id].same_name.is_none() {
                        states[id].reason = Some(reason);
                    }
                }
                return Ok((self, states));
            }
            let required = self.prefer_built_numbers(required);
            conflicts.retain(|id| required.contains_key(id));
            for (id, number) in &required {
                let planned = &self.graph.outputs[*id];
                ensure!(*number > planned.build_number, "`{}` has the highest possible build number", planned.label);
                if let Some(reason) = states[*id].reason.take().filter(|reason| reason.kind != RebuildKind::New) {
                    reasons.entry(*id).or_insert(reason);
                }
            }
            self = self.raise_numbers(&required, &conflicts)?;
        }
    }

    /// Raises the numbers that the outputs that `is_selected` accepts are refused for.
    pub fn raise_refused(self, is_selected: impl Fn(OutputId) -> bool) -> Result<Self> {
        Ok(self.resolve_conflicts(is_selected, false)?.0)
    }

    /// Gives each output the number of its latest published build, or the next if that is out of date. Returns the
    /// graph with those numbers, and its states.
    pub fn continue_published(mut self) -> Result<(JobGraph, Vec<OutputState>)> {
        let published = Successors::new(&self.graph.outputs).list_published_numbers(&self.inventory.packages);
        let required: RequiredNumbers = published
            .into_iter()
            .enumerate()
            .filter_map(|(id, number)| Some((id, number.filter(|number| *number > self.original_numbers[id])?)))
            .collect();
        if !required.is_empty() {
            self = self.raise_numbers(&required, &HashSet::new())?;
        }
        let (numbering, states) = self.resolve_conflicts(|_| true, true)?;
        Ok((numbering.graph, states))
    }
}
