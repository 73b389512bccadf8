//! The variables of meta.yaml's `# [selector]` comments.

use std::sync::Arc;

use minijinja::Value;

use crate::jinja::selector::{self, SelectorEvaluator};
use crate::model::join_version_components;
use crate::recipe::scope::Scope;
use crate::recipe::template_data::to_jinja;
use crate::yaml;

pub fn create_selectors(scope: &Arc<Scope>) -> SelectorEvaluator {
    let scope = scope.clone();
    SelectorEvaluator::new(Arc::new(move |name| get_selector_variable(&scope, name)))
}

/// Templates can read these variables too, unless a template variable shadows one.
pub fn get_selector_variable(scope: &Arc<Scope>, name: &str) -> Option<Value> {
    let read_version_number = |key: &str| join_version_components(&scope.read_text(key)?, 2).parse::<i64>().ok();
    let value = match name {
        "py" => read_version_number("python")?.into(),
        "np" => read_version_number("numpy")?.into(),
        "py2k" | "py3k" => (scope.read_text("python")?.get(..1) == name.get(2..3)).into(),
        "py26" | "py27" | "py33" | "py34" | "py35" | "py36" => {
            (read_version_number("python")?.to_string() == name[2..]).into()
        }
        "pl" => scope.read_text("perl")?.into(),
        "luajit" => scope.read_text("lua")?.starts_with('2').into(),
        "nomkl" => (scope.host_environment.read_tracked("FEATURE_NOMKL") == Some("1")).into(),
        "os" => selector::create_os_module(create_environ(scope)),
        "environ" => create_environ(scope),
        "build_platform" => scope.platforms.build.as_str().into(),
        "target_platform" => scope.platforms.host.as_str().into(),
        _ => match selector::evaluate_v0_platform_variable(name, scope.platforms.host) {
            Some(is_selected) => is_selected.into(),
            None => read_variant_or_environment(scope, name)?,
        },
    };
    Some(value)
}

fn read_variant_or_environment(scope: &Scope, name: &str) -> Option<Value> {
    match scope.read_value(name) {
        Some(serde_json::Value::String(text)) => Some(to_jinja(&yaml::infer_scalar_type(text))),
        Some(other) => Some(to_jinja(other)),
        None => scope.host_environment.read_tracked(name).map(Value::from),
    }
}

fn create_environ(scope: &Arc<Scope>) -> Value {
    let scope = scope.clone();
    selector::create_environ_object(Arc::new(move |name| scope.host_environment.read_tracked(name).map(Value::from)))
}
