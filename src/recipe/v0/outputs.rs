//! Converts each output of a meta.yaml to the structure of a whole recipe, by conda-build's rules of inheritance.

use anyhow::Result;
use rattler_conda_types::Subdir;
use regex::regex;

use super::used_keys::{OutputLines, Scanner};
use crate::diagnostic::Diagnostic;
use crate::model::{FileScope, Unit, parse_spec_name};
use crate::recipe::errors::Limit;
use crate::recipe::sections::{STEP_KEYS, list_items, read_entries};
use crate::variant::MAX_BUILDS;
use crate::yaml::{Fields, Node, Value};

/// The keys of `build` that may also be written directly in an output.
const OUTPUT_BUILD_KEYS: [&str; 9] = [
    "python_version_independent",
    "number",
    "string",
    "run_exports",
    "entry_points",
    "noarch",
    "noarch_python",
    "track_features",
    "features",
];

/// The other keys of an output.
const OUTPUT_KEYS: [&str; 9] =
    ["version", "build", "requirements", "test", "about", "extra", "files", "script", "script_interpreter"];

/// The keys of the top-level `build` that only the main package inherits.
const MAIN_PACKAGE_KEYS: [&str; 4] = ["entry_points", "run_exports", "noarch", "noarch_python"];

pub struct Output {
    /// Has `package`, `build`, `requirements`, `test`, `about`, `extra` and optionally `source`.
    pub body: Node,
    pub lines: OutputLines,
    pub role: Role,
    pub file_scope: FileScope,
    /// The output's `files`, `script` and `script_interpreter`.
    pub files: Option<Node>,
    pub script: Option<Node>,
    pub interpreter: Option<Node>,
    pub target_subdir: Option<Subdir>,
    /// The keys that an item of `outputs` has and conda-build does not read.
    pub unknown_keys: Vec<Diagnostic>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The only package of a recipe without outputs.
    SinglePackage,
    /// The top-level build of a recipe with outputs. It produces no package.
    TopLevelStep,
    /// The package that has the top level's name.
    MainPackage,
    /// Any other output.
    Subpackage,
}

impl Output {
    fn from_top_level(body: Node, role: Role, file_scope: FileScope, scanner: &Scanner) -> Self {
        let lines = scanner.list_top_level_lines();
        Self {
            body,
            lines,
            role,
            file_scope,
            files: None,
            script: None,
            interpreter: None,
            target_subdir: None,
            unknown_keys: Vec::new(),
        }
    }
}

/// conda-build tests the truthiness of `build.skip`, so any non-empty list skips.
pub fn is_skipped(root: &Node) -> Result<bool> {
    match root.get_nested(&["build", "skip"]) {
        Some(list) if matches!(list.value, Value::List(_)) => Ok(list.iter_items().next().is_some()),
        Some(node) => node.expect_bool(),
        None => Ok(false),
    }
}

pub fn create_single_output(root: &Node, scanner: &Scanner) -> Output {
    Output::from_top_level(root.clone(), Role::SinglePackage, FileScope::New, scanner)
}

/// conda-build runs the top-level script in the environments of the main package.
pub fn create_top_level_step(root: &Node, outputs: &[Output], scanner: &Scanner) -> Output {
    let mut step =
        Output::from_top_level(extract_inherited_sections(root), Role::TopLevelStep, FileScope::Empty, scanner);
    copy_key(root, &mut step.body, "source");
    let Some(main_package) = find_main_package(outputs) else { return step };
    let mut requirements = root.get("requirements").cloned().unwrap_or(root.with_value(Value::Null));
    for section in ["build", "host"] {
        // The other outputs are built from this step, so a list that names one of them cannot apply to it.
        if let Some(list) = main_package.body.get("requirements").and_then(|lists| lists.get_nullable(section))
            && !contains_output(Some(list), outputs)
        {
            requirements.set(section, list.clone());
        }
    }
    step.body.set("requirements", requirements);
    step.lines = main_package.lines.clone();
    step
}

/// The outputs in order, then the main package if the recipe only implies it.
pub fn split_outputs(root: &Node, scanner: &Scanner) -> Result<Vec<Output>> {
    let mut top_level = extract_inherited_sections(root);
    let mut outputs = Vec::new();
    for (index, node) in list_items(root.get("outputs")).enumerate() {
        if index == MAX_BUILDS {
            return Err(Limit::OutputCount.create_error(&node.span));
        }
        outputs.push(read_output(&top_level, node, index, scanner)?);
    }
    let depends_on_output = contains_output(root.get_nested(&["requirements", "run"]), &outputs)
        || scanner.has_matching_requirement(&scanner.list_top_level_lines(), regex!(r"\{\{\s*pin_subpackage\("));
    if depends_on_output && find_main_package(&outputs).is_none() {
        if let Some(build) = top_level.get_mut("build") {
            build.remove("script");
        }
        outputs.push(Output::from_top_level(top_level, Role::MainPackage, FileScope::Inherited, scanner));
    }
    Ok(outputs)
}

/// The output at `index` in `rerendered_root`. It keeps the name and version that it has in `root`, because
/// those may be computed from `PKG_NAME`.
pub fn find_rerendered_output(
    root: &Node,
    rerendered_root: &Node,
    index: usize,
    scanner: &Scanner,
) -> Result<Option<Output>> {
    let Some(original) = list_items(root.get("outputs")).nth(index) else { return Ok(None) };
    let Some(mut node) = list_items(rerendered_root.get("outputs")).nth(index).cloned() else { return Ok(None) };
    copy_key(original, &mut node, "name");
    copy_key(original, &mut node, "version");
    read_output(&extract_inherited_sections(root), &node, index, scanner).map(Some)
}

/// conda-build empties the prefix after each output, so a main package without `files` gets those of the top-level
/// script only if it is packaged first: it has the lowest name among the outputs that depend on no other.
/// `units` are the lowered `outputs`.
pub fn exclude_consumed_files(outputs: &[Output], units: &mut [Unit]) {
    let is_independent = |unit: &&Unit| {
        let environments = &unit.environments;
        let installed = if environments.host.is_empty() { &environments.build } else { &environments.host };
        let requirements = unit.package.iter().flat_map(|package| &package.run).chain(installed);
        let mut names = requirements.map(|requirement| requirement.dependency.get_package_name());
        !names.any(|name| name != unit.name && units.iter().any(|other| other.name == name))
    };
    let first_name = units.iter().filter(is_independent).map(|unit| unit.name.clone()).min();
    for (output, unit) in outputs.iter().zip(units) {
        if let Some(package) = &mut unit.package
            && output.files.is_none()
            && matches!(output.file_scope, FileScope::Inherited)
            && first_name.as_ref() != Some(&unit.name)
        {
            package.files.scope = FileScope::Empty;
        }
    }
}

fn find_main_package(outputs: &[Output]) -> Option<&Output> {
    outputs.iter().find(|output| output.role == Role::MainPackage)
}

/// Whether a spec in `list` names one of `outputs`.
fn contains_output(list: Option<&Node>, outputs: &[Output]) -> bool {
    let mut names = list_items(list).filter_map(Node::as_str).map(parse_spec_name);
    names.any(|name| outputs.iter().any(|output| get_package_name(&output.body) == Some(&name)))
}

fn get_package_name(root: &Node) -> Option<&str> {
    root.get_nested(&["package", "name"])?.as_str()
}

/// Copies `key` from `source` to `target`, unless it is absent or null.
fn copy_key(source: &Node, target: &mut Node, key: &str) {
    if let Some(value) = source.get(key) {
        target.set(key, value.clone());
    }
}

/// The sections of `root` that outputs inherit from.
fn extract_inherited_sections(root: &Node) -> Node {
    let sections =
        root.expect_map().into_iter().flatten().filter(|(key, _)| !matches!(key.as_str(), "outputs" | "source"));
    root.with_value(Value::Map(sections.map(|(key, entry)| (key.clone(), entry.clone())).collect()))
}

/// Reads `node`, the item at `index` in `outputs`.
fn read_output(top_level: &Node, node: &Node, index: usize, scanner: &Scanner) -> Result<Output> {
    let mut fields = Fields::new(node, "an output")?;
    if let Some(output_type) = fields.get("type")
        && !matches!(output_type.as_str(), Some("conda" | "conda_v2"))
    {
        let hint = "`build: wheel:` gives a wheel beside the conda package".to_owned();
        return Err(output_type.error("only outputs of the type `conda` are supported").with_hint(hint).into());
    }
    let is_main = fields.get_required("name")?.as_str() == get_package_name(top_level);
    let body = merge_body(top_level, node, is_main)?;
    let files = node.get("files").cloned();
    let script = node.get("script").cloned();
    let file_scope = match &files {
        Some(files) if files.is_map() => FileScope::Inherited,
        Some(_) => FileScope::Prefix,
        None if script.is_some() || node.get_nested(&["build", "script"]).is_some() => FileScope::Own,
        None if is_main => FileScope::Inherited,
        None => FileScope::Empty,
    };
    let mut lines = scanner.list_output_lines(node, index);
    if is_main {
        lines = scanner.list_top_level_lines().concatenate(lines);
    }
    let role = if is_main { Role::MainPackage } else { Role::Subpackage };
    let interpreter = node.get("script_interpreter").cloned();
    // conda-build reads `target` only for an output that is not the main package.
    let target_subdir = match fields.get("target") {
        Some(target) if !is_main => read_target(target)?,
        _ => None,
    };
    fields.accept_keys(&OUTPUT_KEYS);
    fields.accept_keys(&OUTPUT_BUILD_KEYS);
    let unknown_keys = fields.list_unknown_key_errors();
    Ok(Output { body, lines, role, file_scope, files, script, interpreter, target_subdir, unknown_keys })
}

fn read_target(node: &Node) -> Result<Option<Subdir>> {
    match node.expect_str()? {
        "" => Ok(None),
        name => match name.parse() {
            Ok(subdir) => Ok(Some(subdir)),
            Err(_) => {
                Err(node.error(format!("`target` is `{name}`, expected a subdir such as `linux-aarch64`")).into())
            }
        },
    }
}

/// Combines the sections of `output` with those that it inherits. `is_main` is set for the main package.
fn merge_body(top_level: &Node, output: &Node, is_main: bool) -> Result<Node> {
    let mut body = top_level.clone();
    let mut package = top_level.get("package").cloned().unwrap_or(output.with_value(Value::Null));
    copy_key(output, &mut package, "name");
    copy_key(output, &mut package, "version");
    body.set("package", package);
    body.set("build", merge_build(top_level, output, is_main)?);
    body.set("requirements", merge_requirements(top_level, output, is_main)?);
    if let Some(about) = output.get("about") {
        let defaults = if is_main { top_level.get("about") } else { None };
        body.set("about", add_missing_keys(about, defaults)?);
    }
    copy_key(output, &mut body, "extra");
    if let Some(test) = output.get("test") {
        body.set("test", test.clone());
    } else if !is_main && let Some(inherited_test) = body.get_mut("test") {
        inherited_test.remove("commands");
        inherited_test.remove("imports");
    }
    Ok(body)
}

/// A copy of `node` with each key of `defaults` that it lacks.
fn add_missing_keys(node: &Node, defaults: Option<&Node>) -> Result<Node> {
    let mut merged = node.clone();
    for (key, value) in read_entries(defaults)? {
        if node.get_nullable(key).is_none() {
            merged.set(key, value.clone());
        }
    }
    Ok(merged)
}

fn merge_build(top_level: &Node, output: &Node, is_main: bool) -> Result<Node> {
    let mut inherited = top_level.get("build").cloned().unwrap_or(output.with_value(Value::Null));
    // diecast's own steps belong to the script in the same section.
    for key in STEP_KEYS {
        inherited.remove(key);
    }
    if !is_main {
        for key in MAIN_PACKAGE_KEYS {
            inherited.remove(key);
        }
    }
    let mut build = match output.get("build") {
        Some(own) if is_main && inherited.is_null() => own.clone(),
        Some(own) if is_main => add_missing_keys(own, Some(&inherited))?,
        Some(own) => {
            let mut build = own.with_value(Value::Map(own.expect_map()?.clone()));
            // Every output stores the same recipe directory, so the top level's `include_recipe` applies to all.
            for key in ["number", "include_recipe"] {
                if own.get(key).is_none() {
                    copy_key(&inherited, &mut build, key);
                }
            }
            build
        }
        None => inherited,
    };
    for key in OUTPUT_BUILD_KEYS {
        copy_key(output, &mut build, key);
    }
    Ok(build)
}

fn merge_requirements(top_level: &Node, output: &Node, is_main: bool) -> Result<Node> {
    let mut requirements = output.get("requirements").cloned().unwrap_or(output.with_value(Value::Null));
    if !requirements.is_map() && !requirements.is_null() {
        let list = requirements.clone();
        requirements.set("host", list.clone());
        requirements.set("run", list);
    }
    if is_main {
        requirements = add_missing_keys(&requirements, top_level.get("requirements"))?;
    }
    let name = output.get("name").and_then(Node::as_str).unwrap_or_default().to_ascii_lowercase();
    for section in ["host", "run"] {
        if let Some(Node { value: Value::List(specs), .. }) = requirements.get_mut(section) {
            specs.retain(|spec| spec.as_str().is_none_or(|spec| parse_spec_name(spec) != name));
        }
    }
    Ok(requirements)
}
