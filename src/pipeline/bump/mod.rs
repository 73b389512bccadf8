//! Moves a recipe to another version: its version, the checksums of its sources, and its build number. Also raises
//! build numbers for a rebuild.
//!
//! No other byte of the file changes, and nothing is written unless every step succeeds.

mod build_number;
mod editor;
mod increment;
mod number_sites;
mod recipe_file;
mod upstream;
mod version;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::Itertools;
use regex::regex;

use self::build_number::reset_build_numbers;
use self::editor::{RecipeEditor, RenderedUnits};
pub use self::increment::raise_build_numbers;
pub use self::recipe_file::{RecipeEdit, remove_staged_edit, write_edits};
use self::upstream::{fetch_checksums, find_newest_version, list_checksums};
use self::version::{contains_version, list_locations, select_current_version, set_version, to_conda_version};
use super::event::Event;
use super::options::RecipeSelection;
use super::session::Session;
use crate::fs;
use crate::model::{Origin, Source};
use crate::recipe::Recipe;
use crate::record::LOCK_FILE;

pub struct BumpReport {
    /// The recipe file. It is unchanged if the two versions are equal.
    pub path: PathBuf,
    pub old_version: String,
    pub new_version: String,
}

/// Without a `requested_version`, it takes the newest that the recipe's source has.
pub fn bump_recipe(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
    requested_version: Option<&str>,
) -> Result<BumpReport> {
    let recipe = Recipe::open(path, &session.context.working_directory)?;
    let mut editor = RecipeEditor::new(session, &recipe, selection)?;
    let old_version = select_current_version(&editor.units)?;
    let upstream_version = match requested_version {
        Some(version) => version.to_owned(),
        None => {
            let source = editor.units.iter_sources().find(|source| contains_version(source, &old_version));
            find_newest_version(&editor.template_context.sources, source, &old_version)?
        }
    };
    let new_version = to_conda_version(&upstream_version)?;
    if new_version != old_version {
        let old_units = editor.units.clone();
        let old_text = editor.text.clone();
        let display_path = session.display_path(&recipe.file.path).to_string();
        let changed_sources = set_version(session, &mut editor, &old_version, &upstream_version)?;
        update_checksums(session, &mut editor, &changed_sources)?;
        let mut warnings = reset_build_numbers(&mut editor, &old_units, &display_path)?;
        write_edits([&RecipeEdit { path: recipe.file.path.clone(), old_text, new_text: editor.text.clone() }])?;
        warnings.extend(report_unrendered_checksums(&editor, &display_path));
        for warning in warnings {
            session.emit(Event::Warning(&warning));
        }
        if fs::exists(&recipe.directory.join(LOCK_FILE)) {
            session.emit(Event::Note("run `diecast lock` to update the lock file"));
        }
    }
    Ok(BumpReport { path: recipe.file.path.clone(), old_version, new_version })
}

fn update_checksums(session: &Session, editor: &mut RecipeEditor, sources: &[Source]) -> Result<()> {
    let mut expected_checksums = Vec::new();
    for source in sources {
        let label = source.format_label();
        session.emit(Event::Step { task: &label, step: "fetching" });
        let fetched = fetch_checksums(session.cache(), &editor.template_context.sources, source);
        session.emit(Event::End { task: &label });
        let (pin, new_checksums) = fetched?;
        if new_checksums.is_empty() && !matches!(source.origin, Origin::Git { .. }) {
            session.emit(Event::Warning(&format!("`{label}` has no checksum\nhint: add `sha256: {pin}`")));
        }
        if !source.content_digests.is_empty() {
            let warning = format!("the content digest of `{label}` is unchanged; the next build prints the new one");
            session.emit(Event::Warning(&warning));
        }
        let observe_checksums = |units: &RenderedUnits| {
            units.iter_sources().filter(|other| other.format_label() == label).map(list_checksums).collect_vec()
        };
        for (old_checksum, new_checksum) in list_checksums(source).iter().zip(&new_checksums) {
            editor.replace_effective(editor.find_occurrences(old_checksum), new_checksum, observe_checksums)?;
        }
        expected_checksums.push((label, new_checksums));
    }
    // A checksum may be in a variant file, or be shared by sources that now differ.
    for (label, expected) in expected_checksums {
        if !editor
            .units
            .iter_sources()
            .any(|source| source.format_label() == label && list_checksums(source) == expected)
        {
            bail!("the recipe file has no checksum of its own for `{label}`; expected {}", expected.join(" and "));
        }
    }
    Ok(())
}

/// A warning for each digest in the recipe that is neither a checksum nor part of a location in a rendered source.
fn report_unrendered_checksums(editor: &RecipeEditor, display_path: &str) -> Vec<String> {
    let mut rendered = BTreeSet::new();
    for source in editor.units.iter_sources() {
        rendered.extend(list_checksums(source));
        rendered.extend(source.content_digests.iter().map(|digest| digest.hex.clone()));
        rendered.extend(list_locations(source).iter().map(|location| location.to_ascii_lowercase()));
    }
    let mut warnings = Vec::new();
    for (line, line_number) in editor.text.to_ascii_lowercase().lines().zip(1..) {
        let code = line.split('#').next().unwrap_or_default();
        // Within a URL or a longer word, it is a commit or an identifier.
        let mut digests = regex!(r#"(?:^|[\s"'\[(,:=])([0-9a-f]{32,128})\b"#).captures_iter(code);
        if digests.any(|captures| !rendered.iter().any(|text| text.contains(&captures[1]))) {
            warnings.push(format!(
                "{display_path}:{line_number}: this checksum is unchanged, because no rendered variant uses it\n\
                 hint: `bump` renders the variants in the variant files, and only for Linux"
            ));
        }
    }
    warnings
}
