//! A YAML tree whose nodes have spans and whose scalars remain strings, so that `1.10` never becomes `1.1`.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::diagnostic::{Diagnostic, Span};

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Scalar { text: String, quoted: bool },
    List(Vec<Node>),
    Map(Map),
}

/// Maps each key to its span and its value.
pub type Map = IndexMap<String, (Span, Node)>;

/// Returns a hint if `span` contains a no-break space, as text that is pasted from a web page often does.
pub(super) fn find_no_break_space_hint(span: &Span) -> Option<String> {
    let offset = span.range.start + span.file.text[span.range.clone()].find('\u{a0}')?;
    Some(format!("{} has a no-break space, which YAML does not read as a space", span.file.get_span(offset..offset)))
}

impl Node {
    pub fn error(&self, message: impl Display) -> Diagnostic {
        self.span.error(message)
    }

    /// Creates a node with `value` and the span of this one.
    pub fn with_value(&self, value: Value) -> Node {
        Node { span: self.span.clone(), value }
    }

    /// Creates a quoted scalar with `text` and the span of this node.
    pub fn with_string(&self, text: impl Into<String>) -> Node {
        self.with_value(Value::Scalar { text: text.into(), quoted: true })
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    fn create_type_error(&self, expected: &str) -> anyhow::Error {
        let actual = match &self.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar { text, .. } => format!("`{text}`"),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        self.error(format!("expected {expected}, found {actual}"))
            .with_hint(find_no_break_space_hint(&self.span))
            .into()
    }

    pub fn expect_str(&self) -> Result<&str> {
        self.as_str().ok_or_else(|| self.create_type_error("a string"))
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self.as_str()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    pub fn expect_bool(&self) -> Result<bool> {
        self.as_bool().ok_or_else(|| self.create_type_error("`true` or `false`"))
    }

    pub fn expect_integer<T: FromStr>(&self) -> Result<T> {
        self.as_str().and_then(|text| text.trim().parse().ok()).ok_or_else(|| self.create_type_error("an integer"))
    }

    /// Returns the value that `choices` maps this scalar to.
    pub fn expect_choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        if let Some((_, value)) = choices.iter().find(|(name, _)| Some(*name) == self.as_str()) {
            return Ok(*value);
        }
        let expected = choices.iter().map(|(name, _)| format!("`{name}`")).join(" or ");
        Err(self.create_type_error(&expected))
    }

    pub fn expect_map(&self) -> Result<&Map> {
        match &self.value {
            Value::Map(map) => Ok(map),
            _ => Err(self.create_type_error("a map")),
        }
    }

    /// Returns the value of `key`, if this is a map and the value is not null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.get_nullable(key).filter(|node| !node.is_null())
    }

    /// Returns the value of `key`, even if it is null.
    pub fn get_nullable(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(map) => map.get(key).map(|(_, node)| node),
            _ => None,
        }
    }

    /// Returns the value at the path `keys` in nested maps.
    pub fn get_nested(&self, keys: &[&str]) -> Option<&Node> {
        keys.iter().try_fold(self, |node, key| node.get(key))
    }

    /// Sets `key` to `node`. If this node is not a map, it is first replaced by an empty one.
    pub fn set(&mut self, key: &str, node: Node) {
        if !self.is_map() {
            self.value = Value::Map(Map::new());
        }
        if let Value::Map(map) = &mut self.value {
            map.insert(key.to_owned(), (node.span.clone(), node));
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        match &mut self.value {
            Value::Map(map) => map.shift_remove(key).map(|(_, node)| node).filter(|node| !node.is_null()),
            _ => None,
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        match &mut self.value {
            Value::Map(map) => map.get_mut(key).map(|(_, node)| node),
            _ => None,
        }
    }

    /// Iterates over the non-null items of a list. Any other value counts as a list with one item.
    pub fn iter_items(&self) -> impl Iterator<Item = &Node> {
        let items = match &self.value {
            Value::List(items) => items.as_slice(),
            _ => std::slice::from_ref(self),
        };
        items.iter().filter(|item| !item.is_null())
    }

    pub fn expect_strings(&self) -> Result<Vec<String>> {
        self.iter_items().map(|item| item.expect_str().map(str::to_owned)).collect()
    }

    /// Converts this node to JSON. Unquoted booleans and integers become strings unless `infer_types` is set.
    pub fn to_json(&self, infer_types: bool) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, quoted: false } if infer_types => infer_scalar_type(text),
            Value::Scalar { text, .. } => text.as_str().into(),
            Value::List(items) => items.iter().map(|item| item.to_json(infer_types)).collect(),
            Value::Map(map) => map.iter().map(|(key, (_, node))| (key.clone(), node.to_json(infer_types))).collect(),
        }
    }
}

/// Converts `text` to a boolean or an integer if it is that value's canonical spelling, and otherwise to a string.
pub fn infer_scalar_type(text: &str) -> serde_json::Value {
    match text {
        "true" | "True" => true.into(),
        "false" | "False" => false.into(),
        _ => match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => number.into(),
            _ => text.into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_canonical_spellings_get_a_type() {
        for (text, expected) in [
            ("true", json!(true)),
            ("False", json!(false)),
            ("yes", json!("yes")),
            ("-12", json!(-12)),
            ("012", json!("012")),
            ("+1", json!("+1")),
            ("1.10", json!("1.10")),
        ] {
            assert_eq!(infer_scalar_type(text), expected, "{text}");
        }
    }
}
