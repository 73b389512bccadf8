//! `channel bump`: writes the build numbers that the rebuilds of a channel need into its recipes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::config::ChannelConfig;
use super::graph::JobGraph;
use super::numbering::Numbering;
use super::plan::ChannelSurvey;
use crate::fs;
use crate::model::Origin;
use crate::pipeline::{RecipeEdit, RecipeSelection, Session, remove_staged_edit, write_edits};

pub struct BumpedRecipe {
    pub edit: RecipeEdit,
    /// Each distinct pair of an old and a new build number.
    pub numbers: BTreeSet<(u64, u64)>,
}

/// Whether a recipe that is not `bumped` is a symlink to one that is, or has one in a `path` source.
fn affects_other_recipes(graph: &JobGraph, bumped: &[BumpedRecipe]) -> bool {
    let paths: BTreeSet<&PathBuf> = bumped.iter().map(|recipe| &recipe.edit.path).collect();
    let mut inputs = BTreeSet::new();
    for planned in graph.outputs.iter().filter(|planned| !paths.contains(&planned.recipe.path)) {
        inputs.insert(planned.recipe.path.clone());
        for (source, _) in &planned.inputs.local_sources {
            if let Origin::Path { path, .. } = &source.origin {
                inputs.insert(planned.recipe.path.with_file_name("").join(path));
            }
        }
    }
    let inputs: BTreeSet<PathBuf> = inputs.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut files = paths.iter().filter_map(|path| path.canonicalize().ok());
    files.any(|file| file.ancestors().any(|ancestor| inputs.contains(ancestor)))
}

/// The edits that the channel needs, and whether writing them can make further recipes need one.
fn compute_edits(
    session: &Arc<Session>,
    config: &ChannelConfig,
    selection: &RecipeSelection,
    keeps_published: bool,
) -> Result<(Vec<BumpedRecipe>, bool)> {
    let ChannelSurvey { graph, inventory, .. } = ChannelSurvey::read(session, config, selection)?;
    let selected = config.filter.select_outputs(&graph)?;
    let Numbering { graph, original_numbers, edits, .. } =
        Numbering::new(session, selection, &config.directory, &inventory, keeps_published, graph)
            .raise_refused(|id| selected.contains(&id))?;
    let changes = graph.outputs.iter().zip(original_numbers).filter(|(planned, old)| planned.build_number != *old);
    let mut numbers =
        changes.map(|(planned, old)| (planned.recipe.path.as_path(), (old, planned.build_number))).into_group_map();
    let to_bumped = |(path, edit): (PathBuf, RecipeEdit)| BumpedRecipe {
        edit,
        numbers: numbers.remove(path.as_path()).into_iter().flatten().collect(),
    };
    let bumped = edits.into_iter().map(to_bumped).collect_vec();
    let has_further_effects = !bumped.is_empty() && affects_other_recipes(&graph, &bumped);
    Ok((bumped, has_further_effects))
}

/// Raises the build number of each recipe that would reuse a published file name or not outrank a published build. With
/// `keeps_published`, only a yanked or replaced package is a reason. A run that is killed leaves each file whole, and
/// the next one edits the rest.
pub fn bump_channel(
    session: &Arc<Session>,
    config: &ChannelConfig,
    selection: &RecipeSelection,
    keeps_published: bool,
    dry_run: bool,
) -> Result<Vec<BumpedRecipe>> {
    // A second run waits, and then finds nothing to do.
    let _lock = fs::lock_exclusive(&config.directory)?;
    if dry_run {
        return Ok(compute_edits(session, config, selection, keeps_published)?.0);
    }
    for path in &config.recipes {
        remove_staged_edit(path)?;
    }
    let mut all_bumped = Vec::new();
    loop {
        let (bumped, has_further_effects) = compute_edits(session, config, selection, keeps_published)?;
        write_edits(bumped.iter().map(|recipe| &recipe.edit))?;
        all_bumped.extend(bumped);
        if !has_further_effects {
            return Ok(all_bumped);
        }
    }
}
