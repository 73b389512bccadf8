//! Creates the metadata files under `info/` (CEP 34 and 40).

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use md5::{Digest, Md5};
use rattler_conda_types::RepodataRevision;
use rattler_conda_types::package::{EntryPoint, RunExportsJson};
use serde_json::{Value, json};

use super::normalize_object;
use super::rendered_recipe::{create_rendered_meta, create_rendered_recipe};
use crate::archive::Entry;
use crate::build::Build;
use crate::elf::Architecture;
use crate::environment::RECIPE_DIRECTORY;
use crate::fs::ConfinedReader;
use crate::model::{NoArch, Package, PackageId, parse_spec};
use crate::record::{
    CONDA_BUILD_RECIPE_FILES, GENERATED_META_HEADER, GENERATED_RECIPE_FILES, RECORD_PATH, SolvedEnvironment,
    displace_path,
};
use crate::redact::{Secrets, redact_strings};
use crate::resolve::{Dependencies, ResolvedUnit};

/// The values that the metadata files describe.
pub(super) struct Metadata<'a> {
    pub package: &'a Package,
    pub id: &'a PackageId,
    pub dependencies: &'a Dependencies,
    /// The entry points whose launchers the installer creates.
    pub entry_points: &'a [EntryPoint],
    pub extra_meta: &'a BTreeMap<String, Value>,
    /// The recipe's files and the build record, under `info/recipe`.
    pub recipe: &'a [Entry],
}

pub(super) fn create_metadata_entries(
    metadata: &Metadata,
    build: &Build,
    secrets: &Secrets,
    warnings: &mut Vec<String>,
) -> Result<Vec<Entry>> {
    let Metadata { package, id, dependencies, entry_points, extra_meta, recipe } = *metadata;
    let resolved = build.resolved;
    let mut hashed_variant = resolved.hashed_variant.clone();
    for value in hashed_variant.values_mut() {
        redact_strings(value, &|text| secrets.mask_long_secrets(text));
    }
    let build_tool = json!({ "name": "diecast", "version": env!("CARGO_PKG_VERSION") });
    let mut index = create_index(package, id, dependencies, resolved.epoch);
    let icon = read_icon(package, build)?;
    if let Some(icon) = &icon
        && !package.app.fields.is_empty()
    {
        index["icon"] = format!("{}.png", hex::encode(Md5::digest(icon))).into();
    }
    let mut entries = vec![
        create_json_entry("index", index, secrets),
        create_json_entry("about", create_about(package, extra_meta, resolved), secrets),
        create_json_entry("used_build_tool", build_tool, secrets),
        Entry::from_bytes("info/hash_input.json", package.naming.format_hash_input(&hashed_variant)),
    ];
    if let Some(icon) = icon {
        entries.push(Entry::from_bytes("info/icon.png", icon));
    }
    if let Some(run_environment) = &resolved.run {
        entries.push(Entry::from_bytes("info/requires", format_requires(id, run_environment)));
    }
    if !dependencies.exports.is_empty() {
        entries.push(create_json_entry("run_exports", create_run_exports(&dependencies.exports), secrets));
    }
    if package.is_python_independent() {
        entries.push(create_json_entry("link", create_link("python", entry_points), secrets));
    } else if package.noarch.is_some() && package.is_from_meta_yaml() {
        entries.push(create_json_entry("link", create_link("generic", &[]), secrets));
    }
    let includes_recipe = recipe.iter().any(|entry| entry.path == RECORD_PATH);
    if includes_recipe {
        let [_, rendered_recipe_name, variant_name] = GENERATED_RECIPE_FILES;
        let rendered_recipe = create_rendered_recipe(build, package, id, dependencies, secrets);
        entries.push(create_recipe_entry(rendered_recipe_name, rendered_recipe, secrets)?);
        entries.push(create_recipe_entry(variant_name, json!(build.unit.variant), secrets)?);
    }
    if includes_recipe && package.is_from_meta_yaml() {
        let [meta_name, variant_name] = CONDA_BUILD_RECIPE_FILES;
        let meta = format_recipe_file(create_rendered_meta(package, id, dependencies), secrets)?;
        entries.push(Entry::from_bytes(format!("info/recipe/{meta_name}"), format!("{GENERATED_META_HEADER}{meta}")));
        entries.push(create_recipe_entry(variant_name, json!(build.unit.variant), secrets)?);
        entries.extend(recipe.iter().map(|entry| Entry { path: displace_path(&entry.path), ..entry.clone() }));
    } else {
        entries.extend_from_slice(recipe);
    }
    if package.expects_spdx_license
        && let Some(license) = package.about.fields.get("license").and_then(Value::as_str)
        && spdx::Expression::parse_mode(license, spdx::ParseMode::LAX).is_err()
    {
        warnings.push(format!("the license `{license}` is not an SPDX expression"));
    }
    Ok(entries)
}

/// Creates `info/{stem}.json`. Only URL credentials are removed from `value`: any other secret is an error later,
/// since masking it would give wrong metadata.
fn create_json_entry(stem: &str, value: Value, secrets: &Secrets) -> Entry {
    let mut value = normalize_object(value);
    redact_strings(&mut value, &|text| secrets.url_credentials.remove_from(text));
    Entry::from_bytes(format!("info/{stem}.json"), format!("{value:#}"))
}

/// Creates the YAML file `info/recipe/{file_name}`, with `secrets` redacted.
fn create_recipe_entry(file_name: &str, value: Value, secrets: &Secrets) -> Result<Entry> {
    Ok(Entry::from_bytes(format!("info/recipe/{file_name}"), format_recipe_file(value, secrets)?))
}

fn format_recipe_file(mut value: Value, secrets: &Secrets) -> Result<String> {
    redact_strings(&mut value, &|text| secrets.mask_long_secrets(text));
    Ok(yaml_serde::to_string(&value)?)
}

fn create_index(package: &Package, id: &PackageId, dependencies: &Dependencies, epoch: i64) -> Value {
    let architecture = match Architecture::from_subdir(id.subdir) {
        Ok(architecture) => Some(architecture.name),
        Err(_) => id.subdir.arch().map(|architecture| architecture.as_str()),
    };
    let noarch = if package.is_python_independent() { Some(NoArch::Python) } else { package.noarch };
    let extras = if dependencies.extras.is_empty() { None } else { Some(&dependencies.extras) };
    let mut specs = dependencies.depends.iter().chain(&dependencies.constrains);
    let needs_v3 = specs.any(|spec| needs_repodata_v3(spec)) || extras.is_some() || !package.flags.is_empty();
    let mut index = json!({
        "name": id.name,
        "version": id.version,
        "build": id.build,
        "build_number": package.naming.build_number,
        "subdir": id.subdir,
        "arch": architecture,
        "platform": id.subdir.only_platform(),
        "noarch": noarch,
        "depends": dependencies.depends,
        "constrains": omit_if_empty(&dependencies.constrains),
        "extra_depends": extras,
        "flags": omit_if_empty(&package.flags),
        "features": omit_if_empty(&package.naming.features).map(|features| features.join(" ")),
        "track_features": omit_if_empty(&package.track_features).map(|features| features.join(" ")),
        "license": package.about.fields.get("license"),
        "license_family": package.about.fields.get("license_family"),
        "python_site_packages_path": package.python.site_packages_path,
        "schema_version": if needs_v3 { 3 } else { 2 },
        "timestamp": epoch * 1000,
    });
    for (key, value) in package.index_fields.iter().chain(&package.app.fields) {
        index[key] = value.clone();
    }
    index
}

fn read_icon(package: &Package, build: &Build) -> Result<Option<Vec<u8>>> {
    let Some(path) = &package.app.icon else { return Ok(None) };
    let recipe_directory = build.context.recipe_layer.join(RECIPE_DIRECTORY);
    let icon = ConfinedReader::from_directory(&recipe_directory).read(path);
    Ok(Some(icon.with_context(|| format!("the icon `{path}` is not in the recipe directory"))?))
}

/// A file for `conda create --file` that installs the package `id` with `run_environment`.
fn format_requires(id: &PackageId, run_environment: &SolvedEnvironment) -> String {
    let packages = run_environment.solution.packages.iter();
    let lines = packages.map(|package| format!("{}={}={}\n", package.name(), package.version(), package.build()));
    lines.chain([format!("{}={}={}\n", id.name, id.version, id.build)]).sorted().collect()
}

fn create_about(package: &Package, extra_meta: &BTreeMap<String, Value>, resolved: &ResolvedUnit) -> Value {
    let about = &package.about;
    let mut document = json!({});
    for (key, value) in about.fields.iter().chain(&about.path_fields) {
        document[key] = match value.as_str() {
            Some(text) if !package.is_from_meta_yaml() => text.trim().into(),
            _ => value.clone(),
        };
    }
    let environment = if resolved.host.request.channels.is_empty() { &resolved.build } else { &resolved.host };
    let extra: BTreeMap<_, _> = about.extra.iter().chain(extra_meta).collect();
    document["channels"] = json!(environment.request.channels);
    document["extra"] = json!(extra);
    document
}

fn create_run_exports(exports: &RunExportsJson) -> Value {
    let mut document = json!(exports);
    let lists = document.as_object().into_iter().flatten().filter_map(|(_, specs)| specs.as_array());
    if lists.flatten().filter_map(Value::as_str).any(needs_repodata_v3) {
        document["schema_version"] = 2.into();
    }
    document
}

fn create_link(noarch_type: &str, entry_points: &[EntryPoint]) -> Value {
    let entry_points = entry_points.iter().map(ToString::to_string).collect_vec();
    let noarch = normalize_object(json!({ "type": noarch_type, "entry_points": omit_if_empty(&entry_points) }));
    json!({ "noarch": noarch, "package_metadata_version": 1 })
}

/// Whether `spec` has a condition, extras or flags (CEP 43 to 45), which older clients cannot parse.
fn needs_repodata_v3(spec: &str) -> bool {
    parse_spec(spec).is_ok_and(|spec| spec.required_repodata_revision() == RepodataRevision::V3)
}

fn omit_if_empty(list: &[String]) -> Option<&[String]> {
    if list.is_empty() { None } else { Some(list) }
}
