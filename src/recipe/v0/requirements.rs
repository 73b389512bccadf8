//! Reads meta.yaml's lists of requirements, with the variant's versions and `pin_run_as_build` applied.

use anyhow::Result;
use regex::regex;

use super::specs::{create_pin, normalize_spec};
use crate::diagnostic::Span;
use crate::model::{Dependency, Pin, Requirement, RunExports, parse_spec};
use crate::recipe::scope::Scope;
use crate::variant::Policy;
use crate::yaml::{Fields, Node};

/// The variant's non-empty value for the package `name`, whose key may have `_` for `-`.
pub fn find_variant_value(scope: &Scope, name: &str) -> Option<String> {
    let value = scope.peek_text(name).or_else(|| scope.peek_text(&name.replace('-', "_")));
    value.filter(|value| !value.is_empty())
}

/// Reads `build` or `host` requirements, in which a bare name and `name x.x` take the variant's value.
pub fn read_build_requirements(list: Option<&Node>, scope: &Scope) -> Result<Vec<Requirement>> {
    scope.read_requirements(list, |spec| {
        let name = strip_variant_marker(spec).unwrap_or(spec);
        create_variant_spec(name, scope).unwrap_or_else(|| normalize_spec(spec))
    })
}

/// Reads requirements in which only `name x.x` takes the variant's value.
pub fn read_constraints(list: Option<&Node>, scope: &Scope) -> Result<Vec<Requirement>> {
    scope.read_requirements(list, |spec| {
        let variant_spec = strip_variant_marker(spec).and_then(|name| create_variant_spec(name, scope));
        variant_spec.unwrap_or_else(|| normalize_spec(spec))
    })
}

/// The name in a spec of the form `name x.x`.
fn strip_variant_marker(spec: &str) -> Option<&str> {
    spec.strip_suffix(" x.x").map(str::trim_end)
}

/// A spec for `name` at the variant's value, if there is one and the result is valid.
fn create_variant_spec(name: &str, scope: &Scope) -> Option<String> {
    let spec = format!("{name} {}", find_variant_value(scope, name)?);
    parse_spec(&spec).ok()?;
    Some(normalize_spec(&spec))
}

/// Reads run or test requirements, and applies the `pin_run_as_build` rules of `policy`.
pub fn read_run_requirements(
    list: Option<&Node>,
    is_python_independent: bool,
    scope: &Scope,
    policy: &Policy,
) -> Result<Vec<Requirement>> {
    let rules = &policy.pin_run_as_build;
    let mut requirements = read_constraints(list, scope)?;
    for requirement in &mut requirements {
        let Dependency::Spec(spec) = &requirement.dependency else { continue };
        let name = requirement.dependency.get_package_name();
        let Some(rule) = rules.get(&name).or_else(|| rules.get(&name.replace('-', "_"))) else { continue };
        if name == "python" && is_python_independent {
            continue;
        }
        let get_argument = |key: &str, default: &str| match rule.get(key).map_or(default, String::as_str) {
            "" | "None" => None,
            value => Some(value.to_owned()),
        };
        let exact = rule.get("exact").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let dependency = create_pin(&name, exact, get_argument).map_err(|error| requirement.span.error(error))?;
        requirement.dependency = match dependency {
            Dependency::Compatible(pin) => {
                let build = parse_spec(spec)?.build.map(|build| build.to_string());
                Dependency::AsBuilt { pin: Pin { build, ..pin }, fallback_spec: spec.clone() }
            }
            other => other,
        };
    }
    Ok(requirements)
}

/// Makes a `pin_compatible` fall back to the bare name if the host environment lacks the package, as in conda-build.
pub fn make_pin_optional(requirement: &mut Requirement) {
    if let Dependency::Compatible(pin) = &requirement.dependency {
        requirement.dependency = Dependency::AsBuilt { pin: pin.clone(), fallback_spec: pin.name.clone() };
    }
}

/// Reads a map of run exports by kind, or a list of weak ones.
/// The specs in the recipe directory's `requirements.txt`. They are not validated, since they may not apply.
pub fn read_requirements_file(scope: &Scope) -> Result<Vec<Requirement>> {
    let Some(file) = scope.directory.read_if_present("requirements.txt")? else { return Ok(Vec::new()) };
    let mut requirements = Vec::new();
    for line in regex!(r"(?m)^[ \t]*([^#\s][^#\s=<>!~]*)([^#\n]*)").captures_iter(&file.text) {
        let constraint = line[2].replace(char::is_whitespace, "");
        // `name=1.2=build` is `name 1.2 build`.
        let constraint = match constraint.strip_prefix('=') {
            Some(rest) if !rest.starts_with('=') => rest.replace('=', " "),
            _ => constraint,
        };
        let spec = format!("{} {constraint}", line[1].to_lowercase()).trim_end().to_owned();
        let span = Span { file: file.clone(), range: line.get_match().range() };
        requirements.push(Requirement { dependency: Dependency::Spec(spec), span });
    }
    Ok(requirements)
}

pub fn read_run_exports(node: Option<&Node>, scope: &Scope) -> Result<RunExports> {
    if !node.is_some_and(Node::is_map) {
        return Ok(RunExports { weak: scope.read_requirements(node, str::to_owned)?, ..RunExports::default() });
    }
    let mut fields = Fields::new(node, "run_exports")?;
    let mut read_list = |key| scope.read_requirements(fields.get(key), str::to_owned);
    let exports = RunExports {
        weak: read_list("weak")?,
        strong: read_list("strong")?,
        noarch: read_list("noarch")?,
        weak_constraints: read_list("weak_constrains")?,
        strong_constraints: read_list("strong_constrains")?,
    };
    fields.reject_unknown_keys()?;
    Ok(exports)
}
