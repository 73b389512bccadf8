//! Selects some of a channel's outputs. The channel is always planned whole, so a selection changes neither a build
//! number nor what counts as replaced.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use itertools::Itertools;
use rattler_conda_types::Subdir;
use serde_json::Value;

use super::graph::{JobGraph, OutputId};
use super::recipe_summary::PlannedOutput;
use crate::diagnostic::{create_hinted_error, suggest_spelling};
use crate::model::format_variant_value;
use crate::variant::{matches_argument, normalize_key};

/// An empty field selects everything.
#[derive(Default)]
pub struct OutputFilter {
    /// An output that does not use a key is selected whatever its values are.
    pub variant_values: BTreeMap<String, Vec<String>>,
    /// noarch outputs belong to every platform.
    pub platforms: Vec<Subdir>,
    /// Package names, or keys of jobs.
    pub names: Vec<String>,
}

fn find_variant_value<'a>(planned: &'a PlannedOutput, key: &str) -> Option<&'a Value> {
    let key = normalize_key(key);
    planned.output.variant.iter().find(|(other, _)| normalize_key(other) == key).map(|(_, value)| value)
}

fn check_variant_values(outputs: &[PlannedOutput], key: &str, requested: &[String]) -> Result<()> {
    let values = outputs.iter().filter_map(|planned| find_variant_value(planned, key)).unique().collect_vec();
    if values.is_empty() {
        let keys: BTreeSet<&String> = outputs.iter().flat_map(|planned| planned.output.variant.keys()).collect();
        let hint = suggest_spelling(key, &keys).unwrap_or_else(|| format!("they use: {}", keys.iter().join(", ")));
        return Err(create_hinted_error(format!("no recipe of the channel uses the variant key `{key}`"), hint));
    }
    let is_unlisted = |text: &&String| !values.iter().any(|value| matches_argument(&text.as_str().into(), value));
    if let Some(text) = requested.iter().find(is_unlisted) {
        let hint = format!("its values are {}", values.into_iter().map(format_variant_value).join(", "));
        return Err(create_hinted_error(format!("the variant key `{key}` has no value `{text}`"), hint));
    }
    Ok(())
}

fn check_name(graph: &JobGraph, name: &str) -> Result<()> {
    let names: BTreeSet<&str> = graph.outputs.iter().map(|planned| planned.output.name.as_str()).collect();
    if names.contains(name) || graph.find_job(name).is_some() {
        return Ok(());
    }
    let hint = suggest_spelling(name, &names).unwrap_or(
        "`diecast channel plan --json` lists the jobs; a workflow must be written again when they change".to_owned(),
    );
    Err(create_hinted_error(format!("the channel has no job `{name}`, and no package of that name"), hint))
}

impl OutputFilter {
    pub fn is_empty(&self) -> bool {
        self.variant_values.is_empty() && self.platforms.is_empty() && self.names.is_empty()
    }

    fn matches(&self, graph: &JobGraph, id: OutputId) -> bool {
        let planned = &graph.outputs[id];
        let subdir = planned.output.subdir;
        let has_value = |(key, requested): (&String, &Vec<String>)| {
            find_variant_value(planned, key)
                .is_none_or(|value| requested.iter().any(|text| matches_argument(&text.as_str().into(), value)))
        };
        let is_named = |name: &String| *name == planned.output.name || *name == graph.jobs[graph.job_ids[id]].key;
        self.variant_values.iter().all(has_value)
            && (self.platforms.is_empty() || subdir == Subdir::NoArch || self.platforms.contains(&subdir))
            && (self.names.is_empty() || self.names.iter().any(is_named))
    }

    /// The outputs that match, and all that these need to build, to test or to run.
    pub(super) fn select_outputs(&self, graph: &JobGraph) -> Result<BTreeSet<OutputId>> {
        let ids = 0..graph.outputs.len();
        if self.is_empty() {
            return Ok(ids.collect());
        }
        for (key, requested) in &self.variant_values {
            check_variant_values(&graph.outputs, key, requested)?;
        }
        for name in &self.names {
            check_name(graph, name)?;
        }
        let selected = graph.list_needed_outputs(ids.filter(|id| self.matches(graph, *id)));
        ensure!(!selected.is_empty(), "no package of the channel has the selected name, variant and platform");
        Ok(selected)
    }
}
