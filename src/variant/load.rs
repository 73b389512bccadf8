//! Reads one variant file for one platform.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use minijinja::Value as JinjaValue;

use super::Policy;
use crate::diagnostic::{File, Span, list_line_offsets};
use crate::jinja::selector::{self, SelectorEvaluator};
use crate::model::{HostEnvironment, Platforms};
use crate::yaml::{self, DuplicateKeys, Node, Value};

/// The builder whose rules apply to the variant files of a recipe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `-` and `.` in keys become `_`; booleans and integers keep their type.
    Rattler,
    /// Keys are unchanged, and every value is a string.
    CondaBuild,
}

pub fn normalize_key(key: &str) -> String {
    key.replace(['-', '.'], "_")
}

/// The list under a key of a variant file, with the span of that key.
#[derive(Debug)]
pub(super) struct SpannedList<T> {
    pub span: Span,
    pub items: Vec<T>,
}

/// The contents of one variant file.
#[derive(Debug, Default)]
pub struct ConfigLayer {
    pub(super) values: BTreeMap<String, SpannedList<serde_json::Value>>,
    pub(super) zip_groups: Option<SpannedList<Vec<String>>>,
    pub(super) extend_keys: Vec<String>,
    pub(super) policy: Policy,
}

pub struct VariantFileReader<'a> {
    pub dialect: Dialect,
    pub platforms: Platforms,
    pub host_environment: &'a Arc<HostEnvironment>,
    /// Evaluates the `if` items and templates of a `variants.yaml`.
    pub evaluate_node: &'a dyn Fn(&Node) -> Result<Node>,
}

impl VariantFileReader<'_> {
    pub fn read(&self, file: &Arc<File>) -> Result<ConfigLayer> {
        let has_file_name = |expected: &str| file.path.file_name().is_some_and(|name| name == expected);
        // rattler-build does not treat the comments of its own `variants.yaml` as selectors.
        let (text, line_indexes) = if has_file_name("variants.yaml") && self.dialect == Dialect::Rattler {
            selector::remove_deselected_lines(&file.text)
        } else {
            selector::remove_deselected_lines(&self.create_selectors().with_flow_lists().apply_to_file(file)?)
        };
        let filtered_starts = list_line_offsets(&text);
        let original_starts = list_line_offsets(&file.text);
        let find_original_span = |range: Range<usize>| {
            let line = filtered_starts.partition_point(|start| *start <= range.start) - 1;
            let start = match line_indexes.get(line) {
                Some(original_line) => original_starts[*original_line] + range.start - filtered_starts[line],
                None => file.text.len(),
            };
            file.get_span(start..start + range.len())
        };
        let mut root = yaml::parse_generated(&text, DuplicateKeys::LastWins, &find_original_span)?;
        if text.contains("${{") || text.contains("if:") {
            root = (self.evaluate_node)(&root)?;
        }
        self.parse_layer(&root, has_file_name("conda_build_config.yaml"))
    }

    fn create_selectors(&self) -> SelectorEvaluator {
        let platforms = self.platforms;
        let host_environment = self.host_environment.clone();
        let environ =
            selector::create_environ_object(Arc::new(move |name| host_environment.get(name).map(JinjaValue::from)));
        SelectorEvaluator::new(Arc::new(move |name| match name {
            "os" => Some(selector::create_os_module(environ.clone())),
            "environ" => Some(environ.clone()),
            "target_platform" | "host_platform" => Some(platforms.host.as_str().into()),
            "build_platform" => Some(platforms.build.as_str().into()),
            _ => selector::evaluate_v0_platform_variable(name, platforms.host).map(JinjaValue::from),
        }))
    }

    fn parse_layer(&self, root: &Node, is_conda_build_config: bool) -> Result<ConfigLayer> {
        let mut layer = ConfigLayer::default();
        if root.is_null() {
            return Ok(layer);
        }
        for (key, (span, node)) in root.expect_map()? {
            match key.as_str() {
                "zip_keys" => {
                    layer.zip_groups = Some(SpannedList { span: span.clone(), items: self.parse_zip_groups(node)? });
                }
                "extend_keys" => layer.extend_keys = node.expect_strings()?,
                "ignore_version" => layer.policy.ignore_version = node.expect_strings()?,
                "ignore_build_only_deps" => layer.policy.ignore_build_only_deps = node.expect_strings()?,
                "pin_run_as_build" => layer.policy.pin_run_as_build.extend(parse_pins(node)?),
                "replacements"
                    if matches!(self.dialect, Dialect::CondaBuild) && node.get("all_replacements").is_some() =>
                {
                    let hint = "edit the files in the build script".to_owned();
                    return Err(node.error("the variant key `replacements` is not supported").with_hint(hint).into());
                }
                _ => {
                    let items = self.parse_values(node, is_conda_build_config);
                    if !items.is_empty() {
                        layer.values.insert(self.parse_key(key), SpannedList { span: span.clone(), items });
                    }
                }
            }
        }
        Ok(layer)
    }

    fn parse_key(&self, key: &str) -> String {
        match self.dialect {
            Dialect::Rattler => normalize_key(key),
            Dialect::CondaBuild => key.to_owned(),
        }
    }

    fn parse_values(&self, node: &Node, is_conda_build_config: bool) -> Vec<serde_json::Value> {
        match &node.value {
            Value::Null => Vec::new(),
            Value::List(items) => items.iter().map(|item| self.parse_value(item, is_conda_build_config)).collect(),
            _ => vec![self.parse_value(node, is_conda_build_config)],
        }
    }

    fn parse_value(&self, item: &Node, is_conda_build_config: bool) -> serde_json::Value {
        match &item.value {
            Value::Null => "".into(),
            Value::Scalar { text, quoted: false } if self.dialect == Dialect::Rattler => {
                let value = match text.to_ascii_lowercase().parse::<bool>() {
                    Ok(boolean) => boolean.into(),
                    Err(_) => item.to_json(true),
                };
                // In `conda_build_config.yaml`, rattler-build quotes each number that follows a `-`.
                let Span { file, range } = &item.span;
                let is_quoted = is_conda_build_config && file.text[..range.start].trim_end().ends_with('-');
                if is_quoted && value.is_number() { text.as_str().into() } else { value }
            }
            _ => item.to_json(self.dialect == Dialect::Rattler),
        }
    }

    /// Parses the value of `zip_keys`. A flat list of keys is one group.
    fn parse_zip_groups(&self, node: &Node) -> Result<Vec<Vec<String>>> {
        let parse_group = |node: &Node| Ok(node.expect_strings()?.iter().map(|key| self.parse_key(key)).collect());
        if node.iter_items().all(|item| item.as_str().is_some()) {
            return Ok(vec![parse_group(node)?]);
        }
        if let Some(scalar) = node.iter_items().find(|item| item.as_str().is_some()) {
            return Err(scalar.error("`zip_keys` mixes names with lists of names").into());
        }
        node.iter_items().map(parse_group).collect()
    }
}

/// Parses the value of `pin_run_as_build` into the pin arguments for each package.
fn parse_pins(node: &Node) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
    let mut pins = BTreeMap::new();
    for item in node.iter_items() {
        for (name, (_, pin)) in item.expect_map()? {
            if !pin.is_null() {
                pins.insert(name.clone(), parse_pin_arguments(pin)?);
            }
        }
    }
    Ok(pins)
}

/// A scalar `pin`, such as `x.x`, sets both `min_pin` and `max_pin`.
fn parse_pin_arguments(pin: &Node) -> Result<BTreeMap<String, String>> {
    if let Some(expression) = pin.as_str() {
        return Ok(["min_pin", "max_pin"].map(|bound| (bound.to_owned(), expression.to_owned())).into());
    }
    let mut arguments = BTreeMap::new();
    for (name, (_, value)) in pin.expect_map()? {
        arguments.insert(name.clone(), value.as_str().unwrap_or_default().to_owned());
    }
    Ok(arguments)
}
