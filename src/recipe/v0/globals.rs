//! The global variables of a meta.yaml template, resolved on first use.

use std::fmt;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use minijinja::Value;
use minijinja::value::Object;

use super::identity::Identity;
use super::script::{VERSION_VARIABLES, truncate_version};
use super::selectors::get_selector_variable;
use crate::jinja::selector;
use crate::model::{HASH_PLACEHOLDER, LATE_VARIABLES, Source, join_version_components};
use crate::recipe::scope::Scope;
use crate::recipe::template_data::to_jinja;
use crate::recipe::{TemplateQuery, TemplateQueryHandler};

/// The template functions and modules, which no variant key can shadow.
pub const FUNCTION_NAMES: [&str; 13] = [
    "compiler",
    "stdlib",
    "cdt",
    "pin_subpackage",
    "pin_compatible",
    "resolved_packages",
    "load_file_data",
    "load_str_data",
    "load_file_regex",
    "load_setup_py_data",
    "load_setuptools",
    "datetime",
    "time",
];

pub struct Globals {
    pub scope: Arc<Scope>,
    pub identity: Identity,
    pub query_handler: Arc<TemplateQueryHandler>,
    /// The `GIT_*` variables of the first source. A variable lookup cannot fail, so an error is stored here.
    git_variables: OnceLock<Result<serde_json::Value>>,
}

impl fmt::Debug for Globals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("globals")
    }
}

impl Globals {
    pub fn new(scope: Arc<Scope>, identity: Identity, query_handler: Arc<TemplateQueryHandler>) -> Self {
        Self { scope, identity, query_handler, git_variables: OnceLock::new() }
    }

    /// The recipe's sources. Fails during the first pass.
    pub fn require_sources(&self) -> Result<&[Source]> {
        self.identity.sources.as_deref().context("the sources are not known yet")
    }

    /// The error of the git query, if a template caused one and it failed.
    pub fn get_git_error(&self) -> Option<&anyhow::Error> {
        self.git_variables.get()?.as_ref().err()
    }

    /// Templates can read the variables that conda-build passes to scripts.
    fn get_script_variable(&self, name: &str) -> Option<Value> {
        let scope = &self.scope;
        let value = match name {
            _ if Identity::VARIABLES.contains(&name) => self.identity.get_variable(name)?.into(),
            "PKG_HASH" => HASH_PLACEHOLDER.into(),
            _ if let Some((_, key, count)) = VERSION_VARIABLES.iter().find(|(variable, ..)| *variable == name) => {
                truncate_version(&scope.read_text(key)?, *count).into()
            }
            "CONDA_PY" => join_version_components(&scope.read_text("python")?, 2).into(),
            "CONDA_NPY" => join_version_components(&scope.read_text("numpy")?, 2).into(),
            "PY3K" => Value::from(if scope.read_text("python")?.starts_with('2') { "0" } else { "1" }),
            "SHLIB_EXT" => ".so".into(),
            "CONDA_BUILD" => "1".into(),
            "CONDA_BUILD_STATE" => "RENDER".into(),
            "ARCH" => scope.platforms.host.as_str().trim_start_matches("linux-").into(),
            "SUBDIR" | "target_platform" => scope.platforms.host.as_str().into(),
            "build_platform" => scope.platforms.build.as_str().into(),
            _ if let Some(value) = self.get_git_variable(name) => to_jinja(value),
            _ if LATE_VARIABLES.contains(&name) => format!("__DIECAST_LATE_{name}__").into(),
            _ => to_jinja(scope.read_value(name)?),
        };
        Some(value)
    }

    fn get_git_variable(&self, name: &str) -> Option<&serde_json::Value> {
        if !name.starts_with("GIT_") {
            return None;
        }
        let source = self.identity.sources.as_ref()?.first()?;
        let variables = self.git_variables.get_or_init(|| (self.query_handler)(TemplateQuery::Git(source)));
        variables.as_ref().ok()?.get(name)
    }

    fn create_environ(self: &Arc<Self>) -> Value {
        let globals = self.clone();
        selector::create_environ_object(Arc::new(move |name| {
            globals
                .get_script_variable(name)
                .or_else(|| globals.scope.host_environment.read_tracked(name).map(Value::from))
        }))
    }
}

impl Object for Globals {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "environ" => Some(self.create_environ()),
            name if FUNCTION_NAMES.contains(&name) => None,
            name => self.get_script_variable(name).or_else(|| get_selector_variable(&self.scope, name)),
        }
    }
}
