//! Reads the items of recipe.yaml's `outputs`, and resolves what each inherits.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;

use super::evaluator::Evaluator;
use crate::diagnostic::{MAX_DEPTH, Span, suggest_spelling};
use crate::model::BaseUnit;
use crate::recipe::errors::Limit;
use crate::recipe::sections::{STEP_KEYS, list_items, read_entries};
use crate::yaml::{Fields, Node, Value};

/// The top-level sections from which an output takes missing keys.
pub const INHERITED_SECTIONS: [&str; 3] = ["build", "about", "extra"];

/// One output with the top level's lists merged in, not yet evaluated.
pub struct Output {
    pub name: String,
    /// Has the keys of a single-output recipe; `package` is missing for a staging output.
    pub body: Node,
    pub inheritance: Option<Inheritance>,
    /// The output's own `build.skip`.
    pub skip: Option<Node>,
    /// The variant keys that were read to select the output and to evaluate its name and `inherit`.
    pub read_keys: BTreeSet<String>,
}

/// The `inherit` key of an output.
pub struct Inheritance {
    pub base: BaseUnit,
    pub span: Span,
}

impl Output {
    /// The only output of a recipe without `outputs`.
    pub fn from_root(root: &Node, read_keys: BTreeSet<String>) -> Result<Self> {
        Fields::new(root, "the recipe")?.get_required("package")?;
        Ok(Self { name: String::new(), body: root.clone(), inheritance: None, skip: None, read_keys })
    }

    /// Reads `node`, an item of the `outputs` of `root`. `read_keys` are the keys that selected it.
    pub fn from_item(root: &Node, node: &Node, evaluator: &Evaluator, read_keys: BTreeSet<String>) -> Result<Self> {
        let mut fields = Fields::new(node, "an output")?;
        let staging = fields.get("staging");
        let is_package = staging.is_none();
        let header = match staging {
            Some(staging) => staging,
            None => fields.get_required("package")?,
        };
        let mut inherit = evaluator.evaluate_optional(fields.get("inherit"))?;
        fields.accept_keys(&["source", "requirements", "build"]);
        if is_package {
            fields.accept_keys(&["tests", "about", "extra"]);
        }
        fields.reject_unknown_keys()?;
        let name =
            evaluator.evaluate(Fields::new(header, "the output")?.get_required("name")?)?.expect_str()?.to_owned();
        if is_package && node.get_nullable("inherit").is_none() {
            inherit = root.get("cache").map(|cache| cache.with_string("cache"));
        }
        let inheritance = inherit.as_ref().map(read_inheritance).transpose()?;

        let mut body = node.clone();
        if inheritance.is_none() {
            prepend_top_level_items(&mut body, root, "source");
            if is_package {
                prepend_top_level_items(&mut body, root, "tests");
            }
        }
        if is_package
            && header.get("version").is_none()
            && let Some(version) = root.get_nested(&["recipe", "version"]).or_else(|| root.get("version"))
            && let Some(package) = body.get_mut("package")
        {
            package.set("version", version.clone());
        }
        Ok(Self { name, body, inheritance, skip: node.get_nested(&["build", "skip"]).cloned(), read_keys })
    }

    pub fn has_package(&self) -> bool {
        self.body.get("package").is_some()
    }
}

/// Converts the top-level `cache` section to a staging output of that name.
pub fn convert_cache_section(cache: &Node) -> Node {
    let mut header = cache.with_value(Value::Null);
    header.set("name", cache.with_string("cache"));
    let mut output = cache.clone();
    output.set("staging", header);
    output
}

fn prepend_top_level_items(body: &mut Node, root: &Node, key: &str) {
    if let Some(list) = root.get(key) {
        let items = list.iter_items().chain(list_items(body.get(key))).cloned().collect();
        body.set(key, list.with_value(Value::List(items)));
    }
}

/// `node` is the name of an output, or a map with `from` and `run_exports`.
fn read_inheritance(node: &Node) -> Result<Inheritance> {
    let base = if node.is_map() {
        let mut fields = Fields::new(node, "inherit")?;
        let name = fields.get_required("from")?.expect_str()?.to_owned();
        let run_exports = fields.get_bool_or("run_exports", true)?;
        fields.reject_unknown_keys()?;
        BaseUnit { name, inherits_run_exports: run_exports, shares_work_directory: false }
    } else {
        BaseUnit { name: node.expect_str()?.to_owned(), inherits_run_exports: true, shares_work_directory: false }
    };
    Ok(Inheritance { base, span: node.span.clone() })
}

/// The index in `outputs` of the output that `inheritance` names. `chain` has the indexes of its descendants.
pub fn find_parent(outputs: &[Output], inheritance: &Inheritance, chain: &[usize]) -> Result<usize> {
    let Inheritance { base, span } = inheritance;
    // A staging output may have the name of a package, and then takes precedence.
    let candidates = outputs.iter().positions(|output| output.name == base.name);
    let Some(parent) = candidates.min_by_key(|index| outputs[*index].has_package()) else {
        let hint = suggest_spelling(&base.name, outputs.iter().map(|output| &output.name));
        return Err(span.error(format!("no output is named `{}`", base.name)).with_hint(hint).into());
    };
    if let Some(start) = chain.iter().position(|index| *index == parent) {
        let cycle = chain[start..].iter().chain([&parent]).map(|index| &outputs[*index].name).join(" -> ");
        return Err(span.error(format!("outputs inherit in a cycle: {cycle}")).into());
    }
    if chain.len() > MAX_DEPTH {
        return Err(Limit::InheritanceDepth.create_error(span));
    }
    Ok(parent)
}

/// Copies from `top_level` to `body` each key of the [`INHERITED_SECTIONS`] that is missing or unset there.
pub fn inherit_keys(body: &mut Node, top_level: &Node, has_base: bool) -> Result<()> {
    for section in INHERITED_SECTIONS {
        let Some(defaults) = top_level.get(section) else { continue };
        let mut merged = defaults.expect_map()?.clone();
        // An output that starts from the files of a base does not run the top level's steps again.
        if has_base && section == "build" {
            merged.retain(|key, _| !STEP_KEYS.contains(&key.as_str()));
        }
        for (key, (span, value)) in body.get(section).map(Node::expect_map).transpose()?.into_iter().flatten() {
            match merged.get_mut(key) {
                Some((_, options)) if section == "build" && key == "variant" => merge_variant_options(options, value)?,
                Some(_) if is_unset(key, value) => {}
                _ => {
                    merged.insert(key.clone(), (span.clone(), value.clone()));
                }
            }
        }
        body.set(section, defaults.with_value(Value::Map(merged)));
    }
    Ok(())
}

/// Merges an output's `overrides` into the top level's `options`. `use_keys` and `ignore_keys` are concatenated.
fn merge_variant_options(options: &mut Node, overrides: &Node) -> Result<()> {
    if overrides.is_null() {
        return Ok(());
    }
    for (key, value) in read_entries(Some(overrides))?.filter(|(_, value)| !value.is_null()) {
        let merged = match options.get(key) {
            Some(inherited) if matches!(key.as_str(), "use_keys" | "ignore_keys") => {
                value.with_value(Value::List(inherited.iter_items().chain(value.iter_items()).cloned().collect()))
            }
            _ => value.clone(),
        };
        options.set(key, merged);
    }
    Ok(())
}

/// An empty script or list of files overrides the top level; any other empty value counts as unset.
fn is_unset(key: &str, node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.is_empty() && !matches!(key, "script" | "files" | "license_file"),
        Value::Map(map) => map.iter().all(|(key, (_, node))| is_unset(key, node)),
        _ => node.is_null(),
    }
}
