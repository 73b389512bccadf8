//! Computes the inputs of a package that need no solve and no download.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::project::Project;
use super::recipe_files::find_variable_names;
use super::secrets::list_test_scripts;
use crate::digest;
use crate::fs::{self, ConfinedReader};
use crate::model::{Origin, Source, TestKind, Unit, substitute_late_variables};
use crate::packaging::find_license_files;
use crate::plan::NodeId;
use crate::record::{
    DeclaredInputs, EXTERNAL_FILES, RENDERED_RECIPE, Rendering, TEMPLATE_VARIABLES, compute_variable_checksum,
};
use crate::source::is_local_file;

/// The number of hexadecimal digits of each digest in a record's `inputs`.
const DIGEST_LENGTH: usize = 12;

/// The name of a digest in a record's `inputs`, and the strings that it covers.
type InputPart = (&'static str, Vec<String>);

/// The unit of `id`, then those that it inherits from.
fn list_units(project: &Project, id: NodeId) -> Vec<&Unit> {
    project.list_lineage(id).map(|id| &project.plan.nodes[id].unit).collect()
}

/// The names that the script of `unit`, or any file of the recipe directory, may read as variables.
fn list_variable_names(project: &Project, unit: &Unit) -> Result<BTreeSet<String>> {
    let mut names = project.get_recipe_files()?.variable_names.clone();
    if let Some(script) = &unit.steps.script {
        for text in std::iter::once(&script.content).chain(script.env.values()) {
            // A template leaves a variable for later as `${{ NAME }}`.
            names.extend(find_variable_names(&text.replace("{{ ", "{")).map(str::to_owned));
        }
    }
    if names.contains("SP_DIR") || names.contains("STDLIB_DIR") {
        names.insert("PY_VER".to_owned());
    }
    Ok(names)
}

/// The variables from the variant that the script of `unit` is known to read. conda-build exports every key, and a key
/// in capitals is meant for tools that read their environment.
fn list_observed_variables(project: &Project, unit: &Unit, rendering: &Rendering) -> Result<BTreeMap<String, String>> {
    if !unit.steps.needs_sandbox() {
        return Ok(BTreeMap::new());
    }
    let names = list_variable_names(project, unit)?;
    let is_for_tools = |name: &String| rendering.variant.contains_key(name) && name.contains(char::is_uppercase);
    let mut observed = unit.script_variables.clone();
    observed.retain(|name, _| names.contains(name) || unit.variant.contains_key(name) || is_for_tools(name));
    Ok(observed)
}

/// The variant keys that the script of `id` gets as variables, although its recipe does not name them.
pub fn list_unobserved_variables(project: &Project, id: NodeId) -> Result<Vec<&String>> {
    let node = &project.plan.nodes[id];
    let observed = list_observed_variables(project, &node.unit, &node.rendering)?;
    let keys = node.unit.script_variables.keys().filter(|name| node.rendering.variant.contains_key(*name));
    Ok(keys.filter(|name| !observed.contains_key(*name) && *name != "target_platform").collect())
}

/// `unit` without what has no effect on its package. `is_installed` says whether the host environment has a package.
pub fn strip_unused(
    project: &Project,
    unit: &Unit,
    rendering: &Rendering,
    is_installed: impl Fn(&str) -> bool,
) -> Result<Unit> {
    let mut stripped = Unit { script_variables: list_observed_variables(project, unit, rendering)?, ..unit.clone() };
    if let Some(package) = &mut stripped.package {
        package.naming.tags.retain(|tag| tag.required_package.as_deref().is_none_or(&is_installed));
    }
    Ok(stripped)
}

/// The digests of the files that the recipe reads and that its stored directory lacks.
pub fn compute_external_digests(project: &Project, id: NodeId) -> Result<BTreeMap<String, String>> {
    let recipe_files = project.get_recipe_files()?;
    let mut digests = project.plan.nodes[id].rendering.file_digests.clone();
    for (name, file) in list_license_files(project, id, |_| true)? {
        digests.insert(name, digest::compute_file_sha256(&file)?);
    }
    digests.retain(|name, _| !recipe_files.contains(name));
    Ok(digests)
}

/// The names and paths of the files that the selected `license_file` patterns match from the recipe directory.
fn list_license_files(
    project: &Project,
    id: NodeId,
    is_selected: impl Fn(&str) -> bool,
) -> Result<Vec<(String, PathBuf)>> {
    let recipe = &project.plan.recipe;
    if !recipe.is_trusted {
        return Ok(Vec::new());
    }
    let reader = ConfinedReader::from_directory(Path::new("/"));
    let directory_variables = ["RECIPE_DIR", "SRC_DIR"].map(|name| (name.to_owned(), ".".to_owned())).into();
    let patterns = project.plan.get_package(id).into_iter().flat_map(|package| &package.about.license_files);
    let mut files = Vec::new();
    for pattern in patterns.filter(|pattern| is_selected(pattern)) {
        let pattern = substitute_late_variables(pattern, &directory_variables);
        if Path::new(&pattern).is_absolute() {
            continue;
        }
        let is_outside = fs::normalize_path(Path::new(&pattern)).is_none();
        let parent = if is_outside { format!("{pattern}/") } else { String::new() };
        for (name, file) in find_license_files(&reader, &recipe.directory, Path::new(&pattern))? {
            files.push((format!("{parent}{}", name.display()), file));
        }
    }
    Ok(files)
}

/// The parts of a recipe that its templates can change.
fn list_rendered_parts(project: &Project, id: NodeId) -> Result<Vec<InputPart>> {
    let Some(package) = project.plan.get_package(id) else { return Ok(Vec::new()) };
    // What a template makes of the time is known only after the solves.
    if project.template_context.has_read_time() {
        return Ok(Vec::new());
    }
    let units = list_units(project, id);
    let scripts = units.iter().flat_map(|unit| &unit.steps.script).chain(list_test_scripts(units[0])).collect_vec();
    let requirements =
        units.iter().flat_map(|unit| unit.environments.build.iter().chain(&unit.environments.host)).chain(&package.run);
    let sources = units.iter().flat_map(|unit| &unit.sources).map(Source::format_label);
    let test_requirements = package.tests.iter().flat_map(|test| test.run.iter().chain(&test.build)).collect_vec();
    let metadata = [
        json!([package.constraints, package.extras, package.run_exports.iter_all().collect_vec(), test_requirements]),
        json!([package.about.fields, package.about.extra, package.python.entry_points, package.track_features]),
    ];
    let mut variables = scripts.iter().map(|script| json!(script.env)).collect_vec();
    for node in project.list_lineage(id).map(|other| &project.plan.nodes[other]) {
        variables.push(json!(list_observed_variables(project, &node.unit, &node.rendering)?));
    }
    let solver_settings = units
        .iter()
        .filter(|unit| !unit.environments.build.is_empty() || !unit.environments.host.is_empty())
        .map(|unit| json!([unit.environments.channels, unit.environments.virtual_packages]).to_string());
    Ok(vec![
        ("scripts", scripts.iter().map(|script| script.content.clone()).collect()),
        ("requirements", requirements.map(serde_json::to_string).try_collect()?),
        ("sources", sources.collect()),
        ("metadata", metadata.iter().map(Value::to_string).collect()),
        ("script variables", variables.iter().map(Value::to_string).collect()),
        ("solver settings", solver_settings.collect()),
    ])
}

/// Whether the tests or the license files of `id` include a copy of the recipe file.
fn packages_recipe_file(project: &Project, id: NodeId) -> Result<bool> {
    let file_name = project.plan.recipe.file_name();
    let mut tests = project.plan.get_package(id).into_iter().flat_map(|package| &package.tests);
    let is_test_file = tests.any(|test| {
        matches!(&test.kind, TestKind::Script { recipe_files, .. } if !recipe_files.is_empty() && recipe_files.matches(&file_name))
    });
    let licenses = list_license_files(project, id, |_| true)?;
    Ok(is_test_file || licenses.iter().any(|(_, path)| path.file_name() == Some(Path::new(&file_name).as_os_str())))
}

/// Describes a recipe by what it renders to, so that an edit that cannot change a package, such as a comment, does not
/// make it out of date.
///
/// Inputs: the stored files of the recipe directory except the recipe file; the rendered units of `id` and of the
/// siblings that it names; and the text of the recipe file if a script can read it or a package contains it.
fn list_rendered_recipe_inputs(project: &Project, id: NodeId) -> Result<Vec<String>> {
    let recipe_files = project.get_recipe_files()?;
    let mut is_text_observable = recipe_files.has_recipe_file_reader;
    let mut inputs = Vec::new();
    for other in project.plan.list_related_nodes([id]) {
        let node = &project.plan.nodes[other];
        // The tags that depend on a solve follow from the requirements and the variant.
        let unit = strip_unused(project, &node.unit, &node.rendering, |_| false)?;
        let tests = unit.package.iter().flat_map(|package| &package.tests);
        let script_imports = tests.map(|test| &test.script_imports).collect_vec();
        let text = json!([unit, unit.declared_name, script_imports]).to_string();
        is_text_observable |= recipe_files.can_read_recipe_file(&text) || packages_recipe_file(project, other)?;
        inputs.push(text);
    }
    // The order of the nodes depends on which other outputs are selected.
    inputs.sort();
    inputs.push(recipe_files.other_files_digest.clone());
    if is_text_observable {
        inputs.push(recipe_files.digest.clone());
    }
    Ok(inputs)
}

fn compute_digests(
    project: &Project,
    id: NodeId,
    variables: &BTreeMap<String, String>,
    local_sources: &[(Source, String)],
) -> Result<BTreeMap<String, String>> {
    let mut patches = Vec::new();
    let mut reads_recipe_directory = false;
    for unit in list_units(project, id) {
        for source in &unit.sources {
            patches.extend(project.template_context.sources.compute_patch_digests(source)?);
        }
        reads_recipe_directory |= list_variable_names(project, unit)?.contains("RECIPE_DIR");
    }
    let licenses = list_license_files(project, id, |pattern| pattern.contains(".."))?;
    let mut parts = list_rendered_parts(project, id)?;
    parts.extend([
        (TEMPLATE_VARIABLES, vec![json!(variables).to_string()]),
        ("local sources", local_sources.iter().map(|(_, digest)| digest.clone()).collect()),
        ("patches", patches),
        (RENDERED_RECIPE, list_rendered_recipe_inputs(project, id)?),
        // Released records have this spelling.
        ("licence files", licenses.iter().map(|(_, file)| digest::compute_file_sha256(file)).try_collect()?),
        (EXTERNAL_FILES, compute_external_digests(project, id)?.into_values().collect()),
        ("hidden files", vec![project.get_recipe_files()?.compute_unstored_digest(reads_recipe_directory)]),
    ]);
    let secrets = project.session.copy_secrets();
    let compute_digest = |strings: &[String]| {
        digest::compute_key(&secrets.mask_long_secrets(&strings.join("\0")))[..DIGEST_LENGTH].to_owned()
    };
    Ok(parts.into_iter().map(|(name, strings)| (name.to_owned(), compute_digest(&strings))).collect())
}

/// Each source of `id` that is on the host system, with its digest.
fn list_local_sources(project: &Project, id: NodeId) -> Result<Vec<(Source, String)>> {
    let mut local_sources = Vec::new();
    for source in list_units(project, id).into_iter().flat_map(|unit| &unit.sources) {
        if matches!(source.origin, Origin::Path { .. }) || is_local_file(source) {
            let digest = match source.sha256() {
                Some(declared) => declared.to_owned(),
                None => project.template_context.resolve_source(source)?.pin.clone(),
            };
            local_sources.push((source.clone(), digest));
        }
    }
    Ok(local_sources)
}

pub fn declare_inputs(project: &Project, id: NodeId) -> Result<DeclaredInputs> {
    let recipe_digest = project.get_recipe_files()?.digest.clone();
    let variables = project.collect_template_inputs().variables;
    let (local_sources, digests) = match &project.replayed {
        Some(record) => (Vec::new(), record.inputs.clone()),
        None => {
            let local_sources = list_local_sources(project, id)?;
            let digests = compute_digests(project, id, &variables, &local_sources)?;
            (local_sources, digests)
        }
    };
    let exported = list_units(project, id).into_iter().flat_map(|unit| &unit.script_variables);
    Ok(DeclaredInputs {
        recipe_file: project.plan.recipe.file_name(),
        recipe_digest,
        output: project.plan.nodes[id].to_output_key(),
        variables,
        local_sources,
        digests,
        exported_checksums: exported.map(|(name, value)| compute_variable_checksum(name, value)).collect(),
    })
}
