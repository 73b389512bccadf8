//! The functions that conda-build gives its templates.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, Value};

use super::arguments::Arguments;
use super::datetime::Clock;
use super::globals::Globals;
use super::regex_match::search_text;
use super::source::bind_recipe_directory;
use super::specs::{create_pin, normalize_spec};
use crate::jinja::compat::create_template_error;
use crate::model::{Dependency, EnvironmentKind};
use crate::recipe::TemplateQuery;
use crate::recipe::template_data::{parse_data, to_jinja};
use crate::recipe::toolchain::{ToolchainRole, find_toolchain_package, format_cdt_spec};

type Function = fn(&Globals, &Arguments) -> Result<Value>;

const SETUP_PARAMETERS: &[&str] = &["setup_file", "from_recipe_dir", "recipe_dir"];

/// For each function: its name, its parameters in order, and its implementation.
const FUNCTIONS: [(&str, &[&str], Function); 11] = [
    ("compiler", &["language"], expand_compiler),
    ("stdlib", &["language"], expand_stdlib),
    ("cdt", &["package_name"], expand_cdt),
    ("pin_subpackage", &["subpackage_name", "min_pin", "max_pin", "exact"], pin_subpackage),
    ("pin_compatible", &["package_name", "lower_bound", "upper_bound", "min_pin", "max_pin", "exact"], pin_compatible),
    ("resolved_packages", &["env"], pin_resolved_packages),
    ("load_file_data", &["filename", "fmt", "from_recipe_dir", "recipe_dir"], load_file_data),
    ("load_str_data", &["string", "fmt"], load_str_data),
    ("load_file_regex", &["load_file", "regex_pattern", "from_recipe_dir", "recipe_dir"], load_file_regex),
    ("load_setup_py_data", SETUP_PARAMETERS, load_setup_py_data),
    ("load_setuptools", SETUP_PARAMETERS, load_setup_py_data),
];

pub fn add_functions(environment: &mut Environment<'static>, globals: &Arc<Globals>) {
    for (name, parameters, function) in FUNCTIONS {
        let globals = globals.clone();
        environment.add_function(name, move |values: Rest<ValueOrKwargs>| {
            match function(&globals, &Arguments::new(&values.into_values(), parameters)?) {
                // In the first pass, an argument may be undefined because the sources are not known yet.
                Err(_) if globals.identity.sources.is_none() => Ok(Value::UNDEFINED),
                result => result.map_err(|error| create_template_error(format!("`{name}`: {error:#}"))),
            }
        });
    }
    for name in ["datetime", "time"] {
        environment.add_global(name, Value::from_object(Clock::new(&globals.query_handler)));
    }
}

fn expand_compiler(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    expand_toolchain(globals, arguments, ToolchainRole::Compiler)
}

fn expand_stdlib(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    expand_toolchain(globals, arguments, ToolchainRole::Stdlib)
}

fn expand_toolchain(globals: &Globals, arguments: &Arguments, role: ToolchainRole) -> Result<Value> {
    let language = arguments.require_text("language")?;
    // Unlike rattler-build, conda-build keeps a `-`: `compiler("go-cgo")` reads `go-cgo_compiler`.
    let variant_key = format!("{language}_{}", role.as_str());
    let package = find_toolchain_package(&globals.scope, &language, role, &variant_key);
    let name = package.name.unwrap_or_else(|| format!("{language}_{}", globals.scope.platforms.host));
    match package.version {
        Some(version) => Ok(normalize_spec(&format!("{name} {version}")).into()),
        None => Ok(name.into()),
    }
}

fn expand_cdt(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    Ok(format_cdt_spec(&globals.scope, &arguments.require_text("package_name")?).into())
}

fn read_pin(name: &str, arguments: &Arguments) -> Result<Dependency> {
    create_pin(name, arguments.is_true("exact"), |key, default| arguments.get_text_or(key, default))
}

fn pin_compatible(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    let name = arguments.require_text("package_name")?;
    // No package has such a name, so conda-build returns it unchanged: `pin_compatible(compiler("c"))`.
    if name.trim().contains(' ') {
        return Ok(name.into());
    }
    match read_pin(name.trim(), arguments)? {
        Dependency::Spec(spec) => Ok(spec.into()),
        dependency => Ok(globals.scope.create_pin_token(dependency).into()),
    }
}

fn pin_subpackage(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    match read_pin(&arguments.require_text("subpackage_name")?, arguments)? {
        Dependency::Compatible(pin) => Ok(globals.scope.create_pin_token(Dependency::Sibling(pin)).into()),
        _ => bail!("the argument `lower_bound` is not supported"),
    }
}

fn pin_resolved_packages(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    let kind = match arguments.require_text("env")?.as_str() {
        "build" => EnvironmentKind::Build,
        "host" => EnvironmentKind::Host,
        other => bail!("`{other}` is neither `build` nor `host`"),
    };
    Ok(vec![globals.scope.create_pin_token(Dependency::AllOf(kind))].into())
}

/// A path argument, by the directory that it is relative to.
enum DataPath {
    Recipe(String),
    Sources(String),
}

fn resolve_data_path(path: &str, arguments: &Arguments) -> DataPath {
    let path =
        path.replace("__DIECAST_LATE_RECIPE_DIR__", "${{ RECIPE_DIR }}").replace("__DIECAST_LATE_SRC_DIR__", ".");
    let bound_path = bind_recipe_directory(&path);
    if bound_path != path || arguments.is_true("from_recipe_dir") {
        DataPath::Recipe(bound_path)
    } else {
        DataPath::Sources(bound_path)
    }
}

fn load_text(globals: &Globals, path: &str, arguments: &Arguments) -> Result<String> {
    match resolve_data_path(path, arguments) {
        DataPath::Recipe(path) => Ok(globals.scope.directory.read(&path)?.text.clone()),
        DataPath::Sources(path) => {
            let response =
                (globals.query_handler)(TemplateQuery::File { sources: globals.require_sources()?, path: &path })?;
            response.as_str().map(str::to_owned).with_context(|| format!("the sources have no file `{path}`"))
        }
    }
}

fn load_file_data(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    let path = arguments.require_text("filename")?;
    let extension = path.rsplit('.').next().unwrap_or_default();
    let format = arguments.get_text("fmt").unwrap_or(extension.to_owned());
    let text = load_text(globals, &path, arguments)?;
    parse_data(&text, &format).with_context(|| format!("cannot read `{path}`"))
}

fn load_str_data(_: &Globals, arguments: &Arguments) -> Result<Value> {
    parse_data(&arguments.require_text("string")?, &arguments.require_text("fmt")?)
}

fn load_file_regex(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    let pattern = fancy_regex::Regex::new(&arguments.require_text("regex_pattern")?)?;
    let text = load_text(globals, &arguments.require_text("load_file")?, arguments)?;
    search_text(&pattern, &text)
}

fn load_setup_py_data(globals: &Globals, arguments: &Arguments) -> Result<Value> {
    let path = arguments.get_text("setup_file").unwrap_or("setup.py".to_owned());
    let data_path = resolve_data_path(&path, arguments);
    let query = match &data_path {
        DataPath::Recipe(path) => TemplateQuery::SetupPy { sources: &[], path },
        DataPath::Sources(path) => TemplateQuery::SetupPy { sources: globals.require_sources()?, path },
    };
    Ok(to_jinja(&(globals.query_handler)(query)?))
}
