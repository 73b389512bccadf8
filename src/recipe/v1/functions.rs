//! The functions and filters of CEP 39.

use std::sync::Arc;

use minijinja::value::{Kwargs, Object, from_args};
use minijinja::{Environment, Error, State, Value};
use rattler_conda_types::{ParseStrictness, Version, VersionSpec};

use super::specs::format_variant_spec;
use crate::jinja::compat::create_template_error;
use crate::jinja::selector;
use crate::model::{Bound, Dependency, Pin, PinStyle, format_late_variable, join_version_components};
use crate::recipe::scope::Scope;
use crate::recipe::template_data::parse_data;
use crate::recipe::toolchain::{ToolchainRole, find_toolchain_package, format_cdt_spec};
use crate::variant::normalize_key;

/// The template functions, which no variant key can shadow.
pub const FUNCTION_NAMES: [&str; 12] = [
    "compiler",
    "stdlib",
    "cdt",
    "match",
    "pin_subpackage",
    "pin_compatible",
    "env",
    "is_linux",
    "is_osx",
    "is_win",
    "is_unix",
    "load_from_file",
];

pub fn add_functions(environment: &mut Environment<'static>, scope: &Arc<Scope>) {
    for role in [ToolchainRole::Compiler, ToolchainRole::Stdlib] {
        let scope = scope.clone();
        environment.add_function(role.as_str(), move |language: &str| expand_toolchain(&scope, language, role));
    }
    let pin_functions =
        [("pin_subpackage", Dependency::Sibling as fn(Pin) -> Dependency), ("pin_compatible", Dependency::Compatible)];
    for (function_name, create_dependency) in pin_functions {
        let scope = scope.clone();
        environment.add_function(function_name, move |name: &str, options: Kwargs| {
            read_pin(name, &options).map(|pin| scope.create_pin_token(create_dependency(pin)))
        });
    }
    for system in ["linux", "osx", "win", "windows", "unix", "ios", "android"] {
        let selector_name = if system == "windows" { "win" } else { system };
        environment.add_function(format!("is_{system}"), move |platform: &str| {
            platform
                .parse()
                .map(|platform| selector::evaluate_platform_variable(selector_name, platform) == Some(true))
                .map_err(create_template_error)
        });
    }
    let cdt_scope = scope.clone();
    environment.add_function("cdt", move |spec: &str| format_cdt_spec(&cdt_scope, spec));
    let file_scope = scope.clone();
    environment.add_function("load_from_file", move |path: &str| load_from_file(&file_scope, path));
    environment.add_function("match", match_version);
    environment.add_filter("version_to_buildstring", |version: Value| join_version_components(&version.to_string(), 2));
}

fn expand_toolchain(scope: &Scope, language: &str, role: ToolchainRole) -> Result<String, Error> {
    let function_name = role.as_str();
    let key = normalize_key(&format!("{language}_{function_name}"));
    let package = find_toolchain_package(scope, language, role, &key);
    let Some(name) = package.name else {
        let example = "such as `c_stdlib: [sysroot]` in `variants.yaml`";
        return Err(create_template_error(format!(
            "`{function_name}('{language}')` needs `{key}` in a variant file, {example}"
        )));
    };
    Ok(format_variant_spec(&name, &package.version.unwrap_or_default()))
}

/// Parses a JSON, TOML or YAML file, and returns any other file as a string.
fn load_from_file(scope: &Scope, path: &str) -> Result<Value, Error> {
    let file = scope.directory.read(path).map_err(create_template_error)?;
    match path.rsplit_once('.') {
        Some((_, format @ ("json" | "toml" | "yaml" | "yml"))) => {
            parse_data(&file.text, format).map_err(|error| create_template_error(format!("`{path}`: {error}")))
        }
        _ => Ok(file.text.as_str().into()),
    }
}

/// The `env` object, which reads the variables of the host environment.
#[derive(Debug)]
pub struct EnvObject {
    pub scope: Arc<Scope>,
    /// rattler-build renders a script when it runs, so in a script an unset variable is not an error yet.
    pub is_in_script: bool,
}

impl EnvObject {
    fn read_variable(&self, name: &str, default: Option<Value>) -> Result<Value, Error> {
        match self.scope.host_environment.read_tracked(name).map(Value::from).or(default) {
            Some(value) => Ok(value),
            None if self.is_in_script => Ok(format_late_variable(name).into()),
            None => {
                Err(create_template_error(format!("the variable `{name}` is not set; `env.get` takes a `default=`")))
            }
        }
    }
}

impl Object for EnvObject {
    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Result<Value, Error> {
        let (name, positional, options): (&str, &[Value], Kwargs) = from_args(args)?;
        let default = if options.has("default") { Some(options.get("default")?) } else { positional.first().cloned() };
        options.assert_all_used()?;
        match method {
            "get" => self.read_variable(name, default),
            "exists" => Ok(self.scope.host_environment.check_exists(name).into()),
            _ => Err(create_template_error(format!("`env` has `get` and `exists`, but no `{method}`"))),
        }
    }
}

/// Reads the bound under `key`. An explicit `None` means no bound.
fn read_bound(options: &Kwargs, key: &str, default_part_count: usize) -> Result<Option<Bound>, Error> {
    if !options.has(key) {
        return Ok(Some(Bound::ComponentCount(default_part_count)));
    }
    match options.get::<Option<Value>>(key)? {
        Some(value) if !value.is_none() => Bound::parse(&value.to_string()).map(Some).map_err(create_template_error),
        _ => Ok(None),
    }
}

fn read_pin(name: &str, options: &Kwargs) -> Result<Pin, Error> {
    for (old, new) in [("min_pin", "lower_bound"), ("max_pin", "upper_bound")] {
        if options.has(old) {
            return Err(create_template_error(format!("recipe.yaml spells `{old}` as `{new}`")));
        }
    }
    let pin = Pin {
        name: name.to_ascii_lowercase(),
        lower_bound: read_bound(options, "lower_bound", 6)?,
        upper_bound: read_bound(options, "upper_bound", 1)?,
        exact: options.get::<Option<Value>>("exact")?.is_some_and(|value| value.is_true()),
        build: options.get("build")?,
        style: PinStyle::Padded,
    };
    options.assert_all_used()?;
    if pin.exact && pin.build.is_some() {
        return Err(create_template_error("an exact pin cannot also have a `build`"));
    }
    Ok(pin)
}

/// Whether a variant value such as `3.12.* *_cpython` satisfies a version spec. As in rattler-build,
/// a key that the variant lacks satisfies any.
fn match_version(value: &Value, spec: &str) -> Result<bool, Error> {
    if value.is_undefined() || value.is_none() {
        return Ok(true);
    }
    let text = value.to_string();
    let version_text = text.split_whitespace().next().unwrap_or_default().trim_end_matches(['.', '*']);
    let version: Version = version_text
        .replace('-', "_")
        .parse()
        .map_err(|_| create_template_error(format!("`{text}` is not a version")))?;
    let spec = VersionSpec::from_str(spec, ParseStrictness::Lenient)
        .map_err(|error| create_template_error(format!("`{spec}` is not a version spec: {error}")))?;
    Ok(spec.matches(&version))
}
