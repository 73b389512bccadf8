//! Python's `re.search` for templates.

use std::sync::Arc;

use anyhow::Result;
use fancy_regex::Regex;
use minijinja::value::Object;
use minijinja::{Error, ErrorKind, State, Value};

use crate::jinja::compat::create_template_error;

/// The first match of `pattern` in `text`, or Python's `None`.
pub fn search_text(pattern: &Regex, text: &str) -> Result<Value> {
    let Some(captures) = pattern.captures(text)? else { return Ok(Value::from(())) };
    let groups = captures.iter().map(|group| group.map_or(Value::from(()), |group| group.as_str().into())).collect();
    let names = pattern.capture_names().map(|name| name.map(str::to_owned)).collect();
    Ok(Value::from_object(Match { groups, names }))
}

/// Python's `re.Match`.
#[derive(Debug)]
struct Match {
    groups: Vec<Value>,
    names: Vec<Option<String>>,
}

impl Object for Match {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let find_named_group = || self.names.iter().position(|name| name.is_some() && name.as_deref() == key.as_str());
        self.groups.get(key.as_usize().or_else(find_named_group)?).cloned()
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn call_method(self: &Arc<Self>, _: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
        match (name, args) {
            ("group", []) => Ok(self.groups[0].clone()),
            ("group", [key]) => {
                self.get_value(key).ok_or_else(|| create_template_error(format!("the pattern has no group `{key}`")))
            }
            ("groups", []) => Ok(self.groups[1..].to_vec().into()),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
