//! Lists what a script can observe, apart from the contents of the recipe directory, under names that `--explain` prints.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::declared_inputs::list_unobserved_variables;
use super::task_results::TaskResults;
use crate::build::Build;
use crate::model::{BuildSteps, WheelOptions, WheelStep};
use crate::plan::NodeId;
use crate::{digest, fs};

/// The digest of each input, by its name in a sentence.
#[derive(Default, Serialize, serde::Deserialize)]
pub struct NamedInputs(pub BTreeMap<String, String>);

impl NamedInputs {
    pub fn insert(&mut self, name: impl Into<String>, value: &impl Serialize) {
        self.0.insert(name.into(), digest::compute_key(value));
    }

    /// The names of the inputs that only one of the two has, or that differ.
    pub fn list_differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let added = other.0.keys().filter(|name| !self.0.contains_key(*name));
        let changed = self.0.iter().filter(|(name, digest)| other.0.get(*name) != Some(digest)).map(|(name, _)| name);
        changed.chain(added).map(String::as_str).collect()
    }
}

fn compute_layer_digest(layer: &Path) -> Result<String> {
    let mut entries = Vec::new();
    for (path, metadata) in fs::walk(layer, |_, _| true)? {
        let location = layer.join(&path);
        let contents = if metadata.is_file() { Some(digest::compute_file_sha256(&location)?) } else { None };
        let target = location.read_link().ok().map(|target| target.to_string_lossy().into_owned());
        entries.push((path.to_string_lossy().into_owned(), fs::is_executable(&metadata), contents, target));
    }
    Ok(digest::compute_key(&entries))
}

fn add_environments(inputs: &mut NamedInputs, build: &Build) -> Result<()> {
    let host = ("host", &build.resolved.host, Some(&build.host));
    for (kind, solved, installed) in [host, ("build", &build.resolved.build, build.build_environment.as_ref())] {
        let Some(installed) = installed else { continue };
        for package in &solved.solution.packages {
            inputs.insert(format!("`{}` in the {kind} environment", package.name()), package);
        }
        // The archive of a sibling changes with every edit to the recipe, and its installed files need not.
        if let Some(layer) = installed.get_sibling_layer() {
            inputs.insert(format!("another output in the {kind} environment"), &compute_layer_digest(layer)?);
        }
    }
    Ok(())
}

/// Call it before the sources of `build` are staged.
pub fn collect_script_inputs(results: &TaskResults, id: NodeId, build: &Build) -> Result<NamedInputs> {
    let prepared = results.prepared;
    let project = prepared.resolved.project;
    let Build { unit, context, .. } = build;
    let mut inputs = NamedInputs::default();
    inputs.insert("diecast", &env!("DIECAST_SOURCE_DIGEST"));
    inputs.insert("the sandbox", &(context.sandbox.mode(), context.sandbox.root()));
    match context.sandbox.base_system() {
        Some(system) => inputs.insert("the base system", &system.key),
        None if unit.steps.needs_sandbox() => inputs.insert("the host system", &project.session.get_host_fingerprint()),
        None => {}
    }
    add_environments(&mut inputs, build)?;
    let sources = prepared.inputs.get_sources(id);
    for (index, source) in sources.sources.iter().enumerate() {
        let name = format!("source {} (`{}`)", index + 1, source.source.format_label());
        inputs.insert(name, &(&source.source, &source.pin, source.compute_state()));
    }
    for file in &sources.cargo_locks.files {
        inputs.insert(format!("`{}`", file.path.display()), &file.text);
    }
    let earlier = project.plan.nodes[id].base.into_iter().chain(project.plan.list_earlier_work_writers(id));
    for other in earlier {
        let name = format!("the result of `{}`", project.plan.nodes[other].unit.name);
        inputs.insert(name, &results.get_script_id(other));
    }
    let entry_points = unit.package.as_ref().map(|package| &package.python.entry_points);
    let wheel_entry_points = entry_points.filter(|_| matches!(unit.steps.wheel, Some(WheelStep::Tree(_))));
    // The build record lists those of these variables that the sources read.
    let searched_variables = list_unobserved_variables(project, id)?;
    let observed_steps = BuildSteps { wheel_options: WheelOptions::default(), ..unit.steps.clone() };
    let steps = (observed_steps, &unit.base, unit.platforms, wheel_entry_points, searched_variables);
    inputs.insert("the script", &steps);
    for (name, value) in build.list_variables()? {
        inputs.insert(format!("`${name}`"), &value);
    }
    for (name, value) in prepared.inputs.list_script_variables(id) {
        inputs.insert(format!("the passed `${name}`"), &value);
    }
    inputs.insert("the list of the recipe's files", &project.get_recipe_files()?.compute_listing_digest());
    Ok(inputs)
}
