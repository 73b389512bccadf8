//! recipe.yaml: finds the outputs, merges the top level into each, and determines the variant keys that it uses.

mod attestations;
mod dates;
mod evaluator;
mod functions;
mod globals;
mod lower;
mod outputs;
mod package;
mod resource_usage;
mod script;
mod section_evaluation;
mod source;
mod specs;
mod test_section;
mod used_keys;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

pub use self::evaluator::Evaluator;
use self::outputs::{INHERITED_SECTIONS, Output};
pub use self::package::list_language_tags;
use self::section_evaluation::{add_build_string, evaluate_sections};
pub use self::test_section::read_stored_tests;
use self::used_keys::{ContextOverride, OutputKeys};
use super::errors::Limit;
use super::scope::Scope;
use super::{RenderMetadata, TemplateQueryHandler};
use crate::model::{Unit, Variant};
use crate::variant::MAX_BUILDS;
use crate::yaml::{Fields, Node};

pub fn render(
    root: &Node,
    scope: &Arc<Scope>,
    query_handler: &Arc<TemplateQueryHandler>,
    metadata: &mut RenderMetadata,
) -> Result<Vec<Unit>> {
    let mut renderer = Renderer {
        root,
        scope,
        evaluator: Evaluator::new(scope, Some(query_handler)),
        metadata,
        context_keys: BTreeSet::new(),
        context_overrides: BTreeMap::new(),
        top_level_cache: None,
        units: BTreeMap::new(),
    };
    let result = renderer.render_units();
    renderer.take_read_keys();
    renderer.metadata.warnings.extend(renderer.evaluator.take_warnings());
    result
}

/// The evaluated [`INHERITED_SECTIONS`] of the top level.
struct TopLevel {
    sections: Node,
    /// The variant keys that the sections read. They count even if an output overrides the value that read them.
    read_keys: BTreeSet<String>,
}

struct Renderer<'a> {
    root: &'a Node,
    scope: &'a Arc<Scope>,
    evaluator: Evaluator,
    metadata: &'a mut RenderMetadata,
    /// The variant keys that `context` read, which count for every output.
    context_keys: BTreeSet<String>,
    context_overrides: BTreeMap<String, ContextOverride>,
    /// Evaluated on first use, so that a recipe whose outputs are all skipped does not read these keys.
    top_level_cache: Option<TopLevel>,
    /// The rendered outputs by index; `None` for a skipped one.
    units: BTreeMap<usize, Option<Unit>>,
}

impl Renderer<'_> {
    /// Returns the variant keys read since the last call, and adds them to the metadata.
    fn take_read_keys(&mut self) -> BTreeSet<String> {
        let keys = self.scope.take_read_keys();
        self.metadata.matrix_keys.extend(keys.iter().cloned());
        keys
    }

    fn is_multi_output(&self) -> bool {
        self.root.get("outputs").is_some()
    }

    fn render_units(&mut self) -> Result<Vec<Unit>> {
        let root = self.root;
        validate_top_level(root)?;
        self.load_context()?;
        if self.is_skipped(root.get_nested(&["build", "skip"]))? {
            return Ok(Vec::new());
        }
        let skip_keys = self.take_read_keys();
        let outputs = match root.get("outputs") {
            Some(list) => self.list_outputs(list, &skip_keys)?,
            None => vec![Output::from_root(root, skip_keys)?],
        };
        for (index, output) in outputs.iter().enumerate() {
            if output.has_package() {
                self.render_output(&outputs, index, &mut Vec::new())?;
            }
        }
        Ok(std::mem::take(&mut self.units).into_values().flatten().collect())
    }

    fn load_context(&mut self) -> Result<()> {
        let context = self.root.get("context");
        self.evaluator.load_context(context)?;
        self.context_keys = self.take_read_keys();
        // As in rattler-build, an entry shadows the variant key of its name unless `context` read that key; and
        // in a multi-output recipe, the entry's value is the one that is hashed.
        for key in self.scope.variant.keys().filter(|key| context.is_some_and(|node| node.get_nullable(key).is_some()))
        {
            if !self.context_keys.contains(key) {
                self.context_overrides.insert(key.clone(), ContextOverride::Shadowed);
            } else if self.is_multi_output() {
                let value = self.evaluator.get_context_value(key);
                self.context_overrides
                    .insert(key.clone(), value.map_or(ContextOverride::Shadowed, ContextOverride::Replaced));
            }
        }
        Ok(())
    }

    /// Evaluates every condition in `skip`, even after one is true, so that all their keys are read.
    fn is_skipped(&mut self, skip: Option<&Node>) -> Result<bool> {
        let Some(skip) = skip else { return Ok(false) };
        let mut is_skipped = false;
        for condition in self.evaluator.select_items(skip)? {
            match self.evaluator.evaluate_condition(condition) {
                Ok(is_true) => is_skipped |= is_true,
                // rattler-build treats a condition that fails, such as conda-build's `py<38`, as false.
                Err(error) => {
                    self.metadata.warnings.push(format!("{}: this `skip` never applies: {error}", condition.span))
                }
            }
        }
        Ok(is_skipped)
    }

    /// Reads `cache` and the selected items of `list`. `skip_keys` are the keys that the top-level `skip` read.
    fn list_outputs(&mut self, list: &Node, skip_keys: &BTreeSet<String>) -> Result<Vec<Output>> {
        let mut recipe = Fields::new(self.root.get("recipe"), "recipe")?;
        recipe.accept_keys(&["name", "version"]);
        recipe.reject_unknown_keys()?;
        let mut outputs = Vec::new();
        if let Some(cache) = self.root.get("cache") {
            outputs.push(self.read_output(&outputs::convert_cache_section(cache), skip_keys)?);
        }
        for item in list.iter_items() {
            let selected_nodes = self.evaluator.select_items(item)?;
            let condition_keys = &self.take_read_keys() | skip_keys;
            for node in selected_nodes {
                outputs.push(self.read_output(node, &condition_keys)?);
            }
            if outputs.len() > MAX_BUILDS {
                return Err(Limit::OutputCount.create_error(&item.span));
            }
        }
        Ok(outputs)
    }

    fn read_output(&mut self, node: &Node, condition_keys: &BTreeSet<String>) -> Result<Output> {
        let mut output = Output::from_item(self.root, node, &self.evaluator, condition_keys.clone())?;
        output.read_keys.extend(self.take_read_keys());
        Ok(output)
    }

    /// Renders the output at `index`, after its ancestors. `chain` has the indexes of the descendants that wait for it.
    fn render_output(&mut self, outputs: &[Output], index: usize, chain: &mut Vec<usize>) -> Result<()> {
        if self.units.contains_key(&index) {
            return Ok(());
        }
        let output = &outputs[index];
        let is_skipped = self.is_skipped(output.skip.as_ref())?;
        let mut read_keys = self.take_read_keys();
        if is_skipped {
            self.units.insert(index, None);
            return Ok(());
        }
        read_keys.extend(output.read_keys.iter().chain(&self.context_keys).cloned());
        let inherited = self.render_parent(outputs, index, chain)?;
        let body = self.evaluate_body(output, &mut read_keys)?;
        let mut keys = OutputKeys { read_keys, inherited, overrides: &self.context_overrides };
        let unit = lower::lower_output(output, &body, self.is_multi_output(), &mut keys, self.scope)?;
        self.metadata.matrix_keys.extend(keys.read_keys);
        self.units.insert(index, Some(unit));
        Ok(())
    }

    /// Renders the parent of the output at `index`, and returns its variant. That is empty if there is no parent.
    fn render_parent(&mut self, outputs: &[Output], index: usize, chain: &mut Vec<usize>) -> Result<Variant> {
        let Some(inheritance) = &outputs[index].inheritance else { return Ok(Variant::new()) };
        chain.push(index);
        let parent_index = outputs::find_parent(outputs, inheritance, chain)?;
        self.render_output(outputs, parent_index, chain)?;
        let Some(parent) = &self.units[&parent_index] else {
            let message = format!("`{}` is skipped here, so nothing can inherit from it", inheritance.base.name);
            return Err(inheritance.span.error(message).into());
        };
        Ok(parent.variant.clone())
    }

    /// Evaluates `output` and the top-level sections that it inherits. Adds the keys that they read to `read_keys`.
    fn evaluate_body(&mut self, output: &Output, read_keys: &mut BTreeSet<String>) -> Result<Node> {
        let mut body = evaluate_sections(&self.evaluator, &output.body, |_| true)?;
        read_keys.extend(self.take_read_keys());
        if self.is_multi_output() && body.get("package").is_some() {
            let top_level = self.evaluate_top_level()?;
            read_keys.extend(top_level.read_keys.iter().cloned());
            outputs::inherit_keys(&mut body, &top_level.sections, output.inheritance.is_some())?;
        }
        add_build_string(&self.evaluator, &mut body, &output.body, self.root)?;
        read_keys.extend(self.take_read_keys());
        Ok(body)
    }

    fn evaluate_top_level(&mut self) -> Result<&TopLevel> {
        let top_level = match self.top_level_cache.take() {
            Some(top_level) => top_level,
            None => {
                let sections = evaluate_sections(&self.evaluator, self.root, |key| INHERITED_SECTIONS.contains(&key))?;
                TopLevel { sections, read_keys: self.take_read_keys() }
            }
        };
        Ok(self.top_level_cache.insert(top_level))
    }
}

fn validate_top_level(root: &Node) -> Result<()> {
    if root.is_null() {
        return Err(root.error("the recipe is empty").into());
    }
    let mut fields = Fields::new(root, "the recipe")?;
    if let Some(version) = fields.get("schema_version")
        && version.as_str() != Some("1")
    {
        return Err(version.error("only `schema_version: 1` is supported").into());
    }
    fields.accept_keys(&["context", "outputs", "source", "build", "tests", "about", "extra", "$schema"]);
    if root.get_nullable("outputs").is_some() {
        fields.accept_keys(&["recipe", "cache", "version"]);
    } else {
        fields.accept_keys(&["package", "requirements"]);
    }
    fields.reject_unknown_keys()
}
