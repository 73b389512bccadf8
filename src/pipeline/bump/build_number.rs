//! Resets the build numbers of the packages whose version has changed.
//!
//! Solvers prefer the variant with the highest build number, so the differences between an output's variants remain.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use regex::regex;

use super::editor::{RecipeEditor, RenderedUnits};
use crate::model::Unit;

/// A literal that may be a build number: the value of `number`, or of a variable with a name such as `build`.
pub struct Literal {
    pub range: Range<usize>,
    pub value: u64,
}

pub fn list_literals(text: &str) -> Vec<Literal> {
    let pattern = regex!(r#"(?i)\b(?:build|number|build_?(?:number|num|no|nr))["']?\s*[:=]\s*["']?([0-9]+)\b"#);
    let digits = pattern.captures_iter(text).filter_map(|captures| captures.get(1));
    digits.filter_map(|digits| Some(Literal { range: digits.range(), value: digits.as_str().parse().ok()? })).collect()
}

/// The build number of each unit; 0 for one without a package.
pub fn list_numbers(units: &RenderedUnits) -> Vec<u64> {
    units.0.iter().map(|unit| unit.package.as_ref().map_or(0, |package| package.naming.build_number)).collect()
}

/// For each of `units`, the number that it should get. `None` unless it has a package whose version has changed.
fn compute_target_numbers(old_units: &RenderedUnits, units: &RenderedUnits) -> Vec<Option<u64>> {
    let compute_target = |unit: &Unit| {
        let package = unit.package.as_ref().filter(|package| !old_units.has_version_of(package))?;
        let same_subdir = units.0.iter().filter(|other| other.subdir() == unit.subdir());
        let variants = same_subdir.filter_map(|other| other.package.as_ref());
        let variants = variants.filter(|other| other.name == package.name && other.version == package.version);
        Some(package.naming.build_number - variants.map(|other| other.naming.build_number).min()?)
    };
    units.0.iter().map(compute_target).collect()
}

/// The indexes of the units whose build number depends on `literal`.
fn find_dependent_units(editor: &RecipeEditor, literal: &Literal) -> Vec<usize> {
    let Ok(units) = editor.preview_replacement(literal.range.clone(), &(literal.value - 1).to_string()) else {
        return Vec::new();
    };
    list_numbers(&units).into_iter().zip(list_numbers(&editor.units)).positions(|(new, old)| new != old).collect()
}

/// Whether the literal that follows `preceding_text` is the value of a Jinja variable or of `number` under `build`, as
/// opposed to part of a script or a comment.
fn is_declaration(preceding_text: &str) -> bool {
    let measure_indentation = |line: &str| line.len() - line.trim_start().len();
    let mut lines = preceding_text.lines().rev();
    let line = lines.next().unwrap_or_default();
    let parent = lines
        .find(|other| regex!(r"^[\s-]*\w").is_match(other) && measure_indentation(other) < measure_indentation(line));
    let is_under_build = parent.is_some_and(|parent| regex!(r"^[\s-]*build\s*:").is_match(parent));
    regex!(r"^[^#]*(\bset\s+\w+\s*=|\bbuild\s*:\s*\{\s*number\s*:)\W*$").is_match(line)
        || (is_under_build && regex!(r"^\s*number\s*:\W*$").is_match(line))
}

/// Returns a warning for each number that it cannot reset. `display_path` is the recipe file's.
pub fn reset_build_numbers(
    editor: &mut RecipeEditor,
    old_units: &RenderedUnits,
    display_path: &str,
) -> Result<Vec<String>> {
    let mut targets = compute_target_numbers(old_units, &editor.units);
    let keeps_version = targets.iter().map(Option::is_none).collect_vec();
    let mut warnings = Vec::new();
    // In a sum such as `100 + build`, the lowest literal is the one that counts the builds.
    let literals = list_literals(&editor.text).into_iter().enumerate().filter(|(_, literal)| literal.value > 0);
    for (literal_index, _) in literals.sorted_by_key(|(_, literal)| literal.value) {
        // An earlier replacement may have moved the literal.
        let literal = list_literals(&editor.text).swap_remove(literal_index);
        let preceding_text = &editor.text[..literal.range.start];
        let line_number = preceding_text.matches('\n').count() + 1;
        let warning = format!("{display_path}:{line_number}: this build number is unchanged, because");
        let dependents = find_dependent_units(editor, &literal);
        if dependents.is_empty() && is_declaration(preceding_text) {
            warnings.push(format!("{warning} no rendered variant uses it"));
        }
        let (unchanged, changed): (Vec<usize>, Vec<usize>) =
            dependents.into_iter().partition(|index| keeps_version.get(*index).is_none_or(|keeps| *keeps));
        if changed.is_empty() {
            continue;
        }
        if let Some(index) = unchanged.first() {
            let name = &editor.units.0[*index].declared_name;
            warnings.push(format!("{warning} `{name}` uses it too and keeps its version"));
            for index in changed {
                targets[index] = None;
            }
            continue;
        }
        let numbers = list_numbers(&editor.units);
        let excess = changed.iter().filter_map(|index| Some(numbers[*index].saturating_sub(targets[*index]?))).min();
        let value = literal.value.saturating_sub(excess.unwrap_or(0));
        editor.replace_effective(vec![literal.range], &value.to_string(), list_numbers)?;
    }
    let numbers = list_numbers(&editor.units).into_iter().zip(targets);
    let remaining = numbers.filter(|(number, target)| target.is_some_and(|target| *number > target));
    if let Some(lowest) = remaining.map(|(number, _)| number).min() {
        warnings.push(format!("the build number is computed, and is still {lowest}"));
    }
    Ok(warnings)
}
