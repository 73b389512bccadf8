//! Overrides `build.number` in the tree of a recipe, for `--build-num`.

use crate::yaml::{Node, Value};

/// Sets `build.number` in `body`, which has the sections of one output.
pub fn set_in_output(body: &mut Node, number: u64) {
    let mut build = body.remove("build").unwrap_or_else(|| body.with_value(Value::Null));
    build.set("number", body.with_value(Value::Scalar { text: number.to_string(), quoted: false }));
    body.set("build", build);
}

/// Sets `build.number` beside each `package` of an unevaluated recipe.yaml, in every branch of its `outputs`.
pub fn set_in_all_packages(node: &mut Node, number: u64) {
    if node.get("package").is_some() {
        return set_in_output(node, number);
    }
    if let Value::List(items) = &mut node.value {
        for item in items {
            set_in_all_packages(item, number);
        }
    }
    for key in ["outputs", "then", "else"] {
        if let Some(child) = node.get_mut(key) {
            set_in_all_packages(child, number);
        }
    }
}
