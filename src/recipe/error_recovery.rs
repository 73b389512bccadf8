//! Removes one error from a recipe's text or tree, so that rendering it again reports the next error.

use std::ops::Range;
use std::sync::Arc;

use regex::regex;

use crate::diagnostic::File;
use crate::yaml::{Map, Node, Value};

/// A recipe.yaml tree without one of its errors.
pub struct RecoveredTree {
    pub root: Node,
    /// The range of the list or map in which a child was removed or replaced.
    pub altered_range: Option<Range<usize>>,
}

/// Renames, replaces or removes the node at `error_range`. `suggestion` is the correct spelling of a key there.
pub fn recover_tree(root: &Node, error_range: &Range<usize>, suggestion: Option<&str>) -> Option<RecoveredTree> {
    let mut recovered = root.clone();
    let edit = Recovery { error_range, suggestion }.edit_node(&mut recovered, false)?;
    // Without `context`, every use of one of its names would be reported.
    if root.get("context").is_some() && recovered.get("context").is_none() {
        return None;
    }
    let altered_range = match edit {
        Edit::RenamedKey => None,
        Edit::AlteredChild { parent_range } => Some(parent_range),
    };
    Some(RecoveredTree { root: recovered, altered_range })
}

/// Overwrites the line at `offset` with spaces. meta.yaml is a template, not a tree, so this is safe only for a list
/// item on a line of its own; any other line gives `None`.
pub fn erase_list_item(file: &File, offset: usize) -> Option<Arc<File>> {
    let start = file.text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let line = file.text[start..].lines().next()?;
    if !regex!(r"^\s*- ").is_match(line) || regex!(r":(\s|$)|\{%").is_match(line) {
        return None;
    }
    let text = [&file.text[..start], &" ".repeat(line.len()), &file.text[start + line.len()..]].concat();
    Some(File::new(&file.path, &text))
}

enum Edit {
    RenamedKey,
    AlteredChild { parent_range: Range<usize> },
}

struct Recovery<'a> {
    error_range: &'a Range<usize>,
    suggestion: Option<&'a str>,
}

impl Recovery<'_> {
    /// Returns `None` if the error is not below `node`. `is_context` is set for the value of a `context` key.
    fn edit_node(&self, node: &mut Node, is_context: bool) -> Option<Edit> {
        let parent_range = node.span.range.clone();
        match &mut node.value {
            Value::List(items) => self.edit_list(items, parent_range),
            Value::Map(map) => self.edit_map(map, parent_range, is_context),
            Value::Null | Value::Scalar { .. } => None,
        }
    }

    fn edit_list(&self, items: &mut Vec<Node>, parent_range: Range<usize>) -> Option<Edit> {
        for item in items.iter_mut() {
            if let Some(edit) = self.edit_node(item, false) {
                return Some(edit);
            }
        }
        let index = items.iter().position(|item| self.is_error_node(item))?;
        items.remove(index);
        Some(Edit::AlteredChild { parent_range })
    }

    fn edit_map(&self, map: &mut Map, parent_range: Range<usize>, is_context: bool) -> Option<Edit> {
        if let Some(index) = map.values().position(|(key_span, _)| key_span.range == *self.error_range) {
            let (_, entry) = map.shift_remove_index(index)?;
            if let Some(suggestion) = self.suggestion
                && !map.contains_key(suggestion)
            {
                map.shift_insert(index, suggestion.to_owned(), entry);
                return Some(Edit::RenamedKey);
            }
            return Some(Edit::AlteredChild { parent_range });
        }
        for (key, (_, value)) in map.iter_mut() {
            if let Some(edit) = self.edit_node(value, key == "context") {
                return Some(edit);
            }
        }
        let index = map.values().position(|(_, value)| self.is_error_node(value))?;
        let (key, (_, value)) = map.get_index_mut(index)?;
        if let Some(placeholder) = create_placeholder(key, is_context)
            && value.as_str() != Some(&placeholder)
        {
            *value = value.with_string(placeholder);
        } else {
            map.shift_remove_index(index);
        }
        Some(Edit::AlteredChild { parent_range })
    }

    /// Whether the error spans `node`, or part of it if it is a scalar.
    fn is_error_node(&self, node: &Node) -> bool {
        let range = &node.span.range;
        let contains_error = range.start <= self.error_range.start && self.error_range.end <= range.end;
        range == self.error_range || (node.as_str().is_some() && contains_error)
    }
}

/// A valid value for `key`, if removing the key would cause further errors.
fn create_placeholder(key: &str, is_context: bool) -> Option<String> {
    match key {
        "sha256" => Some("0".repeat(64)),
        "name" | "version" | "url" | "git" | "path" | "pypi" => Some("0".to_owned()),
        "if" => Some("true".to_owned()),
        _ if is_context => Some("0".to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_list_item_is_erased() {
        let cases = [
            ("run:\n  - a\n", Some("run:\n     \n")),
            ("run:\n  - a: b\n", None),
            ("run:\n  - {% if a %}\n", None),
            ("run:\n  a\n", None),
        ];
        for (text, expected) in cases {
            let actual = erase_list_item(&File::new("meta.yaml", text), 7);
            assert_eq!(actual.as_ref().map(|file| file.text.as_str()), expected, "{text}");
        }
    }
}
