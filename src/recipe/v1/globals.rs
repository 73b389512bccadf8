//! The global variables of a recipe.yaml template, resolved on first use.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::Object;
use parking_lot::Mutex;

use super::functions::{EnvObject, FUNCTION_NAMES};
use crate::jinja::selector;
use crate::model::{HASH_PLACEHOLDER, LATE_VARIABLES, format_late_variable};
use crate::recipe::scope::Scope;
use crate::recipe::template_data::to_jinja;

/// The part of the recipe that is evaluated, which determines the additional variables that a template can read.
#[derive(Debug, Clone, PartialEq)]
pub enum EvaluationMode {
    Default,
    /// Adds the variables that every running script has.
    LateVariables,
    /// Adds the same in `about` and `extra`, where `{% %}` is literal text unless the scalar also contains `${{ }}`.
    Prose,
    /// In a script's text, also adds [`SCRIPT_VARIABLES`] and the names that the script's `env` sets.
    Script {
        env_names: BTreeSet<String>,
    },
    /// In `build.string`, adds the values that depend on the rest of the output.
    BuildString {
        build_number: u64,
        is_noarch: bool,
    },
}

/// The variables that a script's text can read besides the [`LATE_VARIABLES`].
const SCRIPT_VARIABLES: [&str; 14] = [
    "ARCH",
    "CMAKE_GENERATOR",
    "CONDA_BUILD",
    "CONDA_BUILD_CROSS_COMPILATION",
    "CONDA_BUILD_STATE",
    "CONDA_DEFAULT_ENV",
    "HOME",
    "LANG",
    "LD_RUN_PATH",
    "LUA",
    "PATH",
    "PKG_CONFIG_PATH",
    "PY3K",
    "R_USER",
];

#[derive(Debug)]
pub struct Globals {
    pub scope: Arc<Scope>,
    /// The entries of `context` that are evaluated so far.
    pub context: Arc<Mutex<IndexMap<String, Value>>>,
    pub mode: EvaluationMode,
}

impl Globals {
    /// The value of the variable `name`. Records the read if `name` may be a variant key.
    pub fn read_variable(&self, name: &str) -> Option<Value> {
        // As in rattler-build, these shadow the entries of `context` that have their names.
        match (name, &self.mode) {
            ("hash", EvaluationMode::BuildString { .. }) => return Some(HASH_PLACEHOLDER.into()),
            ("build_number", EvaluationMode::BuildString { build_number, .. }) => return Some((*build_number).into()),
            _ => {}
        }
        if let Some(value) = self.context.lock().get(name) {
            return Some(value.clone());
        }
        let platforms = self.scope.platforms;
        let value = match name {
            "target_platform" if matches!(self.mode, EvaluationMode::BuildString { is_noarch: true, .. }) => {
                "noarch".into()
            }
            "target_platform" | "host_platform" => platforms.host.as_str().into(),
            "build_platform" => {
                self.scope.record_read(name);
                platforms.build.as_str().into()
            }
            "SHLIB_EXT" => ".so".into(),
            "env" => Value::from_object(EnvObject { scope: self.scope.clone(), is_in_script: self.is_in_script() }),
            _ if FUNCTION_NAMES.contains(&name) => return None,
            _ if let Some(value) = self.scope.read_value(name) => to_jinja(value),
            _ if let Some(is_selected) = selector::evaluate_platform_variable(name, platforms.host) => {
                is_selected.into()
            }
            _ if self.is_late_variable(name) => format_late_variable(name).into(),
            _ => return None,
        };
        Some(value)
    }

    pub fn is_in_script(&self) -> bool {
        matches!(self.mode, EvaluationMode::Script { .. })
    }

    fn is_late_variable(&self, name: &str) -> bool {
        match &self.mode {
            EvaluationMode::Script { env_names } => {
                env_names.contains(name) || SCRIPT_VARIABLES.contains(&name) || LATE_VARIABLES.contains(&name)
            }
            EvaluationMode::LateVariables | EvaluationMode::Prose => LATE_VARIABLES.contains(&name),
            EvaluationMode::Default | EvaluationMode::BuildString { .. } => false,
        }
    }
}

impl Object for Globals {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.read_variable(key.as_str()?)
    }
}
