//! Raises the build numbers in the text of a recipe. All variants of a package get the same increment, so the
//! differences between them, which solvers choose by, remain.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use regex::regex;
use serde_json::{Value, json};

use super::build_number::list_numbers;
use super::editor::{RecipeEditor, RenderedUnits};
use super::number_sites::{NumberSite, SiteKind, list_number_sites};
use super::recipe_file::RecipeEdit;
use crate::diagnostic::create_hinted_error;
use crate::model::Unit;
use crate::pipeline::options::RecipeSelection;
use crate::pipeline::session::Session;
use crate::recipe::Recipe;

/// Each attempt renders every variant.
const MAX_ATTEMPTS: usize = 500;

/// The parts of `unit` that an edit at `site` must not change.
fn list_invariants(unit: &Unit, site: &NumberSite) -> Value {
    let version = unit.package.as_ref().map(|package| &package.version);
    let identity = json!([unit.name, version, unit.subdir(), unit.variant, unit.sources]);
    let run = unit.package.as_ref().map(|package| (&package.run, &package.constraints));
    let format_contents = || json!([unit.environments, unit.steps, run]).to_string();
    match site.kind {
        // Scripts and requirements may use the variable too.
        SiteKind::NamedLiteral => identity,
        SiteKind::OtherLiteral => json!([identity, format_contents()]),
        // They may use `PKG_BUILDNUM`.
        SiteKind::Insertion => json!([identity, regex!("[0-9]+").replace_all(&format_contents(), "0")]),
    }
}

/// The rendering with `increment` added at `site`, and the indexes of the units whose build number rises by that.
/// `None` if the edit has any other effect on a build number, or an unintended one.
fn preview_increment(editor: &RecipeEditor, site: &NumberSite, increment: u64) -> Option<(RenderedUnits, Vec<usize>)> {
    let units = editor.preview_replacement(site.range.clone(), &site.format_replacement(increment)).ok()?;
    let numbers = list_numbers(&editor.units).into_iter().zip(list_numbers(&units)).collect_vec();
    let raised = numbers.iter().positions(|(old, new)| old != new).collect_vec();
    let list_all = |units: &RenderedUnits| units.0.iter().map(|unit| list_invariants(unit, site)).collect_vec();
    let is_valid = !raised.is_empty()
        && raised.iter().all(|index| numbers[*index].0.checked_add(increment) == Some(numbers[*index].1))
        && list_all(&editor.units) == list_all(&units);
    is_valid.then_some((units, raised))
}

/// Applies the first edit that reduces one of `deficits`, which are by unit. Returns whether there is one.
fn apply_first_increment(editor: &mut RecipeEditor, deficits: &[u64]) -> bool {
    let largest = deficits.iter().copied().max().unwrap_or(0);
    let try_site = |site: NumberSite| {
        let (mut units, raised) = preview_increment(editor, &site, largest)?;
        let increment = raised.iter().map(|index| deficits[*index]).max().filter(|deficit| *deficit > 0)?;
        if increment != largest {
            (units, _) = preview_increment(editor, &site, increment)?;
        }
        Some((site.format_replacement(increment), site.range, units))
    };
    let Some((replacement, range, units)) = list_number_sites(&editor.text).take(MAX_ATTEMPTS).find_map(try_site)
    else {
        return false;
    };
    editor.text.replace_range(range, &replacement);
    editor.units = units;
    true
}

/// The edit of the recipe file `path` that adds at least `increments`, which are by package name, to the build numbers.
/// Packages that share a number with one of those get it too.
pub fn raise_build_numbers(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
    increments: &BTreeMap<String, u64>,
) -> Result<RecipeEdit> {
    let recipe = Recipe::open(path, &session.context.working_directory)?;
    let mut editor = RecipeEditor::from_selection(session, &recipe, selection)?;
    let old_text = editor.text.clone();
    let compute_target = |unit: &Unit| {
        let package = unit.package.as_ref()?;
        Some(package.naming.build_number.saturating_add(*increments.get(&package.name)?))
    };
    let targets = editor.units.0.iter().map(|unit| compute_target(unit).unwrap_or(0)).collect_vec();
    loop {
        let numbers = list_numbers(&editor.units);
        let deficits = targets.iter().zip(numbers).map(|(target, number)| target.saturating_sub(number)).collect_vec();
        let Some(index) = deficits.iter().position(|deficit| *deficit > 0) else {
            return Ok(RecipeEdit { path: recipe.file.path.clone(), old_text, new_text: editor.text });
        };
        if !apply_first_increment(&mut editor, &deficits) {
            let name = &editor.units.0[index].name;
            return Err(create_hinted_error(
                format!("no edit of the recipe file raises the build number of `{name}` to {}", targets[index]),
                "write `build.number` as an integer, or as a sum with one, that neither the version nor a source uses",
            ));
        }
    }
}
