//! Remembers the inputs of each node's last build, to say why it is built again and to drop its previous script result.

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::prepared::PreparedBuild;
use super::script_inputs::NamedInputs;
use crate::cache::CacheBucket;
use crate::digest;
use crate::plan::NodeId;

/// An explanation names this many inputs, and counts the others.
const MAX_NAMED_INPUTS: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct BuildHistory {
    pub script_key: String,
    script_inputs: NamedInputs,
    /// The other inputs of the package.
    package_inputs: NamedInputs,
}

fn compute_history_key(prepared: &PreparedBuild, id: NodeId) -> Result<String> {
    let plan = prepared.resolved.plan();
    let directory = fs_err::canonicalize(&plan.recipe.directory)?;
    let label = plan.format_label(id);
    let earlier_count = (0..id)
        .filter(|other| plan.nodes[*other].unit.name == plan.nodes[id].unit.name && plan.format_label(*other) == label)
        .count();
    Ok(digest::compute_key(&(directory.to_string_lossy(), &plan.nodes[id].unit.name, label, earlier_count)))
}

fn collect_package_inputs(prepared: &PreparedBuild, id: NodeId) -> Result<NamedInputs> {
    let project = prepared.resolved.project;
    let options = prepared.options;
    let mut inputs = NamedInputs::default();
    for (path, digest) in project.get_recipe_files()?.compute_file_digests() {
        inputs.insert(format!("`{}`", path.display()), &digest);
    }
    inputs.insert("the package's metadata", &project.plan.get_package(id));
    inputs.insert("`--extra-meta`", &options.extra_meta);
    let strictness = prepared.inputs.get_strictness(id);
    inputs.insert("an option for packaging", &(options.archive_options, options.include_recipe, strictness));
    inputs.insert("a value that a template reads", &project.collect_template_inputs());
    inputs.insert("a file outside the recipe", &super::declared_inputs::compute_external_digests(project, id)?);
    Ok(inputs)
}

fn format_changes(names: &[&str]) -> String {
    let listed = names.iter().take(MAX_NAMED_INPUTS).join(", ");
    match names.len().saturating_sub(MAX_NAMED_INPUTS) {
        0 => format!("changed: {listed}"),
        remaining_count => format!("changed: {listed} and {remaining_count} more"),
    }
}

impl BuildHistory {
    pub fn new(prepared: &PreparedBuild, id: NodeId, script_inputs: NamedInputs) -> Result<Self> {
        let script_key = digest::compute_key(&script_inputs);
        Ok(Self { script_key, script_inputs, package_inputs: collect_package_inputs(prepared, id)? })
    }

    pub fn read(prepared: &PreparedBuild, id: NodeId) -> Result<Option<Self>> {
        Ok(prepared.resolved.session().cache().read_json(CacheBucket::History, &compute_history_key(prepared, id)?))
    }

    /// Replaces `previous`, and removes its script result, so that a series of edits keeps one build tree.
    pub fn write(&self, prepared: &PreparedBuild, id: NodeId, previous: Option<&Self>) -> Result<()> {
        let cache = prepared.resolved.session().cache();
        if let Some(previous) = previous.filter(|previous| previous.script_key != self.script_key) {
            cache.discard_entry(CacheBucket::Scripts, &previous.script_key)?;
        }
        cache.write_json(CacheBucket::History, &compute_history_key(prepared, id)?, self)
    }

    /// Says why a node is built whose last build was `previous`. `runs_script` is false if it is only packaged.
    pub fn explain(&self, previous: Option<&Self>, runs_script: bool) -> String {
        let Some(previous) = previous else { return "this directory has not built it before".to_owned() };
        let script_changes = self.script_inputs.list_differences(&previous.script_inputs);
        let package_changes = self.package_inputs.list_differences(&previous.package_inputs);
        if !script_changes.is_empty() {
            format_changes(&script_changes)
        } else if package_changes.is_empty() {
            "none of its own inputs changed, but the cache lacks it, or an output that it needs changed".to_owned()
        } else if runs_script {
            format!("{}; the script reads such a file, or the cache lacks its result", format_changes(&package_changes))
        } else {
            format_changes(&package_changes)
        }
    }
}
