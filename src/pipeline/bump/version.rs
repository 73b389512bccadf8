//! Sets the version of a recipe, and checks that its main sources follow.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use rattler_conda_types::Version;
use regex::regex;

use super::editor::{RecipeEditor, RenderedUnits};
use super::upstream::list_checksums;
use crate::diagnostic::create_hinted_error;
use crate::model::{Origin, Source, Unit};
use crate::pipeline::event::Event;
use crate::pipeline::session::Session;
use crate::redact::redact_source_url;

/// One mirror of one source of one unit.
struct LocationIndex {
    unit: usize,
    source: usize,
    mirror: usize,
}

impl LocationIndex {
    fn get_location(&self, units: &RenderedUnits) -> Option<String> {
        list_locations(units.0.get(self.unit)?.sources.get(self.source)?).into_iter().nth(self.mirror)
    }
}

/// The URL of each mirror of `source`, or its repository and revision. A local path has none.
pub fn list_locations(source: &Source) -> Vec<String> {
    match &source.origin {
        Origin::Url { urls } => urls.clone(),
        Origin::Path { .. } => Vec::new(),
        Origin::Git { .. } | Origin::Pypi { .. } => vec![source.format_label()],
    }
}

/// Each location in `units`, with the index of its source.
fn collect_locations(units: &RenderedUnits) -> BTreeSet<(usize, String)> {
    let sources = units.0.iter().flat_map(|unit| unit.sources.iter().enumerate());
    sources.flat_map(|(index, source)| list_locations(source).into_iter().map(move |url| (index, url))).collect()
}

/// Whether the location of `source` contains `version`, also with `-` for `_`.
pub fn contains_version(source: &Source, version: &str) -> bool {
    source.format_label().replace('-', "_").contains(version)
}

/// Outputs can have versions of their own, so one that occurs in a source's location is preferred.
pub fn select_current_version(units: &RenderedUnits) -> Result<String> {
    let versions = units.iter_packages().map(|package| &package.version).collect_vec();
    let in_source =
        units.iter_sources().find_map(|source| versions.iter().rfind(|version| contains_version(source, version)));
    let version = in_source.or(versions.first());
    Ok((*version.context("the recipe skips every variant, so its version is unknown")?).clone())
}

fn create_invalid_version_error(version: &str) -> anyhow::Error {
    anyhow!("`{version}` is not a conda version: expected letters, digits, `.`, `_`, `+` and `!`, as in `1.2.0`")
}

/// `version` with `_` for each `-`, as recipes convert the versions of R packages.
pub fn to_conda_version(version: &str) -> Result<String> {
    let converted = version.replace('-', "_");
    let is_valid = regex!(r"^[0-9A-Za-z_.+!]+$").is_match(&converted) && converted.parse::<Version>().is_ok();
    ensure!(is_valid, create_invalid_version_error(version));
    Ok(converted)
}

/// Replaces each literal `old_version` whose replacement changes the result of `observe`. A literal that has `-` for
/// `_` gets `new_version` in the same spelling.
fn replace_version<T: PartialEq>(
    editor: &mut RecipeEditor,
    old_version: &str,
    new_version: &str,
    observe: impl Fn(&RenderedUnits) -> T,
) -> Result<()> {
    if !old_version.contains('_') {
        editor.replace_effective(editor.find_occurrences(old_version), new_version, observe)?;
        return Ok(());
    }
    for separator in ["_", "-"] {
        let ranges = editor.find_occurrences(&old_version.replace('_', separator));
        editor.replace_effective(ranges, &new_version.replace(['_', '-'], separator), &observe)?;
    }
    Ok(())
}

/// Returns the sources whose locations have changed. They still have their old checksums.
pub fn set_version(
    session: &Session,
    editor: &mut RecipeEditor,
    old_version: &str,
    new_version: &str,
) -> Result<Vec<Source>> {
    let old_units = editor.units.clone();
    let conda_version = to_conda_version(new_version)?;
    let result = replace_version(editor, old_version, new_version, RenderedUnits::list_all_versions);
    if !editor.units.iter_packages().any(|package| package.version == conda_version) {
        ensure!(new_version == conda_version, create_invalid_version_error(new_version));
        result?;
        let message =
            format!("cannot set the version: replacing `{old_version}` in the recipe does not give {new_version}");
        let hint = format!("write the version as the literal \"{old_version}\", or edit the recipe yourself");
        return Err(create_hinted_error(message, hint));
    }
    result?;
    // A main source may repeat the version as a literal.
    let stale_indexes = find_stale_locations(&old_units, &editor.units);
    if !stale_indexes.is_empty() {
        let observe_locations =
            |units: &RenderedUnits| stale_indexes.iter().map(|index| index.get_location(units)).collect_vec();
        replace_version(editor, old_version, new_version, observe_locations)?;
    }
    check_main_sources(session, &old_units, &editor.units, old_version)?;
    let old_locations = collect_locations(&old_units);
    let sources = editor.units.0.iter().flat_map(|unit| unit.sources.iter().enumerate());
    let changed_sources = sources.filter(|(index, source)| has_new_location(&old_locations, *index, source));
    let changed_sources = changed_sources.map(|(_, source)| source);
    Ok(changed_sources.unique_by(|source| (source.format_label(), list_checksums(source))).cloned().collect())
}

fn has_new_location(old_locations: &BTreeSet<(usize, String)>, source_index: usize, source: &Source) -> bool {
    list_locations(source).into_iter().any(|location| !old_locations.contains(&(source_index, location)))
}

/// The locations that should have changed since `old_units` and have not: those of the first source of a unit whose
/// version changes, and the other mirrors of any source that has changed.
fn find_stale_locations(old_units: &RenderedUnits, units: &RenderedUnits) -> Vec<LocationIndex> {
    let old_locations = collect_locations(old_units);
    let changes_version = |unit: &Unit| unit.package.as_ref().is_none_or(|package| !old_units.has_version_of(package));
    // Otherwise the changed outputs inherit their sources.
    let has_own_sources = units.0.iter().any(|unit| changes_version(unit) && !unit.sources.is_empty());
    let mut indexes = Vec::new();
    for (unit_index, unit) in units.0.iter().enumerate() {
        for (source_index, source) in unit.sources.iter().enumerate() {
            let is_main = source_index == 0 && (changes_version(unit) || !has_own_sources);
            if !is_main && !has_new_location(&old_locations, source_index, source) {
                continue;
            }
            let locations = list_locations(source).into_iter();
            let mirrors = locations.positions(|location| old_locations.contains(&(source_index, location)));
            indexes.extend(mirrors.map(|mirror| LocationIndex { unit: unit_index, source: source_index, mirror }));
        }
    }
    indexes
}

/// A stale location is an error. It is only a warning in an output whose own source is independent of the version,
/// such as a data set, while the first source of another output follows.
fn check_main_sources(
    session: &Session,
    old_units: &RenderedUnits,
    units: &RenderedUnits,
    old_version: &str,
) -> Result<()> {
    let old_locations = collect_locations(old_units);
    let is_following =
        |unit: &&Unit| unit.sources.first().is_some_and(|source| has_new_location(&old_locations, 0, source));
    let following_names: BTreeSet<&String> = units.0.iter().filter(is_following).map(|unit| &unit.name).collect();
    let mut warnings = BTreeSet::new();
    for index in find_stale_locations(old_units, units) {
        let unit = &units.0[index.unit];
        let label = redact_source_url(&index.get_location(units).unwrap_or_default());
        let problem = format!("does not depend on the version, so it would remain that of {old_version}");
        if index.source > 0 || following_names.is_empty() || following_names.contains(&unit.name) {
            let hint = "put the version into its URL or tag, list the main source first, or edit the recipe yourself";
            return Err(create_hinted_error(format!("the source `{label}` {problem}"), hint));
        }
        let name = &unit.declared_name;
        warnings.insert(format!("the source `{label}` of `{name}` is unchanged: it does not depend on the version"));
    }
    for warning in warnings {
        session.emit(Event::Warning(&warning));
    }
    Ok(())
}
