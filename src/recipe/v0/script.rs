//! Reads the build script and the link scripts of a meta.yaml output, and the variables that they receive.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::outputs::{Output, Role};
use crate::model::{Package, Script, format_variant_value, join_version_components};
use crate::recipe::directory::RecipeDirectory;
use crate::recipe::scope::Scope;
use crate::recipe::sections::{self, validate_variable_name};
use crate::yaml::{Fields, Node};

/// The `script_env` list, which applies to the build script and to tests.
#[derive(Default)]
pub struct ScriptVariables {
    /// Items of the form `NAME=value`.
    assigned: BTreeMap<String, String>,
    /// Bare names, whose values come from the host environment.
    passed: Vec<String>,
}

impl ScriptVariables {
    pub fn read(build: &mut Fields) -> Result<Self> {
        let mut variables = Self::default();
        for item in build.iter_items("script_env") {
            let text = item.expect_str()?;
            if let Some((name, value)) = text.split_once('=') {
                variables.assigned.insert(validate_variable_name(name.trim(), item)?, value.to_owned());
            } else {
                variables.passed.push(validate_variable_name(text, item)?);
            }
        }
        Ok(variables)
    }

    pub fn create_script(&self, content: String) -> Script {
        Script { content, env: self.assigned.clone(), passed_variables: self.passed.clone(), ..Script::default() }
    }
}

/// Reads the output's `script` file, or else `build.script` or `build.sh`.
pub fn read_build_script(
    output: &Output,
    build: &mut Fields,
    variables: &ScriptVariables,
    directory: &RecipeDirectory,
) -> Result<Option<Script>> {
    let inline_script = build.get("script");
    let interpreter = output.interpreter.as_ref().map(Node::expect_str).transpose()?;
    if let Some(node) = &output.script {
        let command = node.expect_str()?;
        let (name, arguments) = match command.split_once(' ') {
            Some(name_and_arguments) if !directory.has_file(command) => name_and_arguments,
            _ => (command, ""),
        };
        let mut content = sections::read_script_file(directory, name, node)?;
        if !arguments.is_empty() {
            content = format!("set -- {arguments}\n{content}");
        }
        let interpreter = interpreter.map(str::to_owned).or_else(|| sections::infer_interpreter(name));
        return Ok(Some(Script { interpreter, ..variables.create_script(content) }));
    }
    let has_file = matches!(output.role, Role::SinglePackage | Role::TopLevelStep) && directory.has_file("build.sh");
    let content = match inline_script {
        Some(node) if has_file => {
            return Err(node.error("the recipe has both `build: script` and a `build.sh`").into());
        }
        Some(node) => node.expect_strings()?.join("\n"),
        None if has_file => directory.read("build.sh")?.text.clone(),
        None => return Ok(None),
    };
    Ok(Some(variables.create_script(content)))
}

/// The text of each link script, by its kind.
pub fn read_link_scripts(
    role: Role,
    package_name: &str,
    build: &mut Fields,
    directory: &RecipeDirectory,
) -> Result<BTreeMap<String, String>> {
    let mut scripts = BTreeMap::new();
    for kind in ["pre-link", "post-link", "pre-unlink"] {
        let mut stems = Vec::from_iter(build.get_string(kind)?);
        stems.push(format!("{package_name}-{kind}"));
        if role != Role::Subpackage {
            stems.push(kind.to_owned());
        }
        let mut file_names = stems.iter().map(|stem| format!("{}.sh", stem.trim_end_matches(".sh")));
        if let Some(file_name) = file_names.find(|file_name| directory.has_file(file_name)) {
            scripts.insert(kind.to_owned(), directory.read(&file_name)?.text.clone());
        }
    }
    Ok(scripts)
}

/// Each variable that has the version of a language: its name, its variant key, and its number of components.
pub const VERSION_VARIABLES: [(&str, &str, usize); 8] = [
    ("PY_VER", "python", 2),
    ("NPY_VER", "numpy", 2),
    ("PERL_VER", "perl", 2),
    ("CONDA_PERL", "perl", 2),
    ("LUA_VER", "lua", 2),
    ("CONDA_LUA", "lua", 2),
    ("R_VER", "r_base", 3),
    ("CONDA_R", "r_base", 3),
];

/// The first `component_count` components of the version in the variant value `value`.
pub fn truncate_version(value: &str, component_count: usize) -> String {
    let version = value.split(' ').next().unwrap_or_default().trim_end_matches(".*");
    version.split('.').take(component_count).join(".")
}

/// A variable for every variant key, used or not. The keys of languages are exported under other names.
pub fn list_exported_variables(scope: &Scope) -> BTreeMap<String, String> {
    const EXCLUDED_KEYS: [&str; 6] = ["python", "numpy", "perl", "lua", "r_base", "target_platform"];

    let mut variables = BTreeMap::new();
    for (key, value) in &scope.variant {
        if !EXCLUDED_KEYS.contains(&key.as_str()) {
            variables.insert(key.clone(), format_variant_value(value));
        }
    }
    for (name, key) in [("CONDA_PY", "python"), ("CONDA_NPY", "numpy")] {
        if let Some(version) = scope.peek_text(key) {
            variables.insert(name.to_owned(), join_version_components(&version, 2));
        }
    }
    for (name, key, component_count) in VERSION_VARIABLES {
        variables.insert(name.to_owned(), truncate_version(&scope.peek_text(key).unwrap_or_default(), component_count));
    }
    variables
}

/// The variables that conda-build defines otherwise than rattler-build. `package` is that of the script's output.
pub fn list_format_variables(scope: &Scope, role: Role, package: Option<&Package>) -> BTreeMap<String, String> {
    // These name the host platform for a noarch package too.
    let host = scope.platforms.host.to_string();
    let mut variables = BTreeMap::from(["target_platform", "SUBDIR"].map(|name| (name.to_owned(), host.clone())));
    if let Some(distribution) = scope.peek_text("cdt_name").filter(|name| !name.is_empty())
        && let Some(machine) = scope.platforms.build.arch()
    {
        let machine = machine.as_str().replace("ppc", "powerpc");
        variables.insert("BUILD".to_owned(), format!("{machine}-conda_{distribution}-linux-gnu"));
    }
    if let Some(package) = package
        && role != Role::SinglePackage
    {
        variables.insert("TOP_PKG_NAME".to_owned(), package.name.clone());
        variables.insert("TOP_PKG_VERSION".to_owned(), package.version.clone());
    }
    variables
}
