//! Lowers one evaluated output of a recipe.yaml to a unit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::outputs::Output;
use super::package::{PackageInputs, read_package};
use super::script::read_script;
use super::source::read_source;
use super::specs::{format_variant_spec, normalize_spec};
use super::used_keys::{OutputKeys, VariantOptions, find_variant_key};
use crate::model::{Dependency, EnvironmentSpecs, Script, Unit, Variant, format_variant_value, parse_spec};
use crate::recipe::scope::Scope;
use crate::recipe::sections::{self, list_items};
use crate::yaml::{Fields, Node};

/// `body` is the evaluated body of `output`. Adds the keys that the unit uses without a template to `keys`.
pub fn lower_output(
    output: &Output,
    body: &Node,
    is_multi_output: bool,
    keys: &mut OutputKeys,
    scope: &Scope,
) -> Result<Unit> {
    let mut build = Fields::new(body.get("build"), "build")?;
    let mut requirements = Fields::new(body.get("requirements"), "requirements")?;
    let mut steps = sections::read_steps(&mut build)?;
    steps.always_sets_python = true;
    steps.script = read_script(build.get("script"), &scope.directory)?;
    let is_script_empty = steps.script.as_ref().is_none_or(|script| script.content.is_empty());
    if !is_multi_output
        && is_script_empty
        && let Some(file) = scope.directory.read_if_present("build.sh")?
    {
        steps.script.get_or_insert_default().content = file.text.clone();
    }
    let noarch = sections::read_noarch(build.get("noarch"))?;
    let mut environments = read_envs(&mut requirements, &mut build, scope)?;

    let options = VariantOptions::read(build.get_section("variant")?)?;
    keys.add_implicit_keys(&environments, &options, scope);
    let variant = keys.select_variant(noarch, &options, scope);
    apply_variant_versions(&mut environments, &variant)?;
    environments.virtual_packages = scope.list_virtual_packages(&variant);

    let package = if body.get("package").is_some() {
        let inputs = PackageInputs { body, noarch, variant: &variant, options: &options, scope };
        Some(read_package(&inputs, &mut build, &mut requirements)?)
    } else {
        None
    };
    build.reject_unknown_keys()?;
    requirements.reject_unknown_keys()?;
    let name = package.as_ref().map_or(&output.name, |package| &package.name);
    Ok(Unit {
        name: name.clone(),
        declared_name: name.clone(),
        platforms: scope.platforms,
        script_variables: list_exported_variables(&keys.read_keys, steps.script.as_ref(), scope),
        variant,
        base: output.inheritance.as_ref().map(|inheritance| inheritance.base.clone()),
        sources: list_items(body.get("source")).map(read_source).collect::<Result<_>>()?,
        environments,
        steps,
        package,
    })
}

fn read_envs(requirements: &mut Fields, build: &mut Fields, scope: &Scope) -> Result<EnvironmentSpecs> {
    let mut ignored_exports = requirements.get_section("ignore_run_exports")?;
    let environments = EnvironmentSpecs {
        build: scope.read_requirements(requirements.get("build"), normalize_spec)?,
        host: scope.read_requirements(requirements.get("host"), normalize_spec)?,
        ignore_run_exports_by_name: sections::read_spec_names(ignored_exports.get("by_name"))?,
        ignore_run_exports_from: sections::read_spec_names(ignored_exports.get("from_package"))?,
        channels: scope.list_channels(),
        ..EnvironmentSpecs::default()
    };
    ignored_exports.reject_unknown_keys()?;
    Ok(EnvironmentSpecs { is_merged: build.get_bool_or("merge_build_and_host_envs", false)?, ..environments })
}

/// Gives each build or host requirement without a version its value in `variant`.
fn apply_variant_versions(environments: &mut EnvironmentSpecs, variant: &Variant) -> Result<()> {
    for requirement in environments.build.iter_mut().chain(&mut environments.host) {
        if let Some(value) = find_variant_key(requirement).and_then(|key| variant.get(&key)) {
            let spec = format_variant_spec(&requirement.dependency.get_package_name(), &format_variant_value(value));
            parse_spec(&spec).map_err(|error| requirement.span.error(format!("with its variant value, {error}")))?;
            requirement.dependency = Dependency::Spec(spec);
        }
    }
    Ok(())
}

/// A variable for each of `read_keys`, and for each variant key that `script` uses as a shell variable.
fn list_exported_variables(
    read_keys: &BTreeSet<String>,
    script: Option<&Script>,
    scope: &Scope,
) -> BTreeMap<String, String> {
    let script_keys = list_shell_variables(script.map_or("", |script| &script.content));
    let mut variables = BTreeMap::new();
    for key in read_keys.iter().map(String::as_str).chain(script_keys) {
        if key != "target_platform"
            && let Some(value) = scope.peek_text(key)
        {
            variables.insert(key.to_owned(), value);
        }
    }
    variables
}

/// The name after each `$` or `${` in `script`.
fn list_shell_variables(script: &str) -> impl Iterator<Item = &str> {
    let references = script.split('$').skip(1).map(|rest| rest.strip_prefix('{').unwrap_or(rest));
    references
        .filter_map(|rest| rest.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').next())
}
