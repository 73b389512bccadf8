//! Creates the rendered recipes in `info/recipe`, in the formats of rattler-build and conda-build.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::normalize_object;
use crate::build::Build;
use crate::model::{LockedPackage, Package, PackageId, Unit};
use crate::record::SolvedEnvironment;
use crate::redact::{Secrets, redact_strings};
use crate::resolve::Dependencies;

pub(super) fn create_rendered_recipe(
    build: &Build,
    package: &Package,
    id: &PackageId,
    dependencies: &Dependencies,
    secrets: &Secrets,
) -> Value {
    let resolved = build.resolved;
    json!({
        "rendered_recipe_version": 1,
        "recipe": describe_recipe(build.unit, package, id, secrets),
        "build_configuration": {
            "target_platform": id.subdir,
            "host_platform": describe_platform(&resolved.host),
            "build_platform": describe_platform(&resolved.build),
            "variant": resolved.hashed_variant,
            "subpackages": { &id.name: { "name": id.name, "version": id.version, "build_string": id.build } },
            "hash": { "hash": package.naming.compute_hash(&resolved.hashed_variant), "prefix": resolved.tags },
            "directories": { "host_prefix": build.get_prefix(), "build_dir": build.context.sandbox.root() },
            "channels": resolved.host.request.channels,
            "timestamp": Timestamp::from_second(resolved.epoch).ok().map(|timestamp| timestamp.to_string()),
        },
        "finalized_dependencies": {
            "build": describe_environment(&resolved.build),
            "host": describe_environment(&resolved.host),
            "run": {
                "depends": describe_specs(&dependencies.depends),
                "constraints": describe_specs(&dependencies.constrains),
                "run_exports": dependencies.exports,
            },
        },
        "system_tools": { "diecast": env!("CARGO_PKG_VERSION") },
    })
}

/// The `meta.yaml` from which `conda-build --test` learns which package to install. It cannot be built.
pub(super) fn create_rendered_meta(package: &Package, id: &PackageId, dependencies: &Dependencies) -> Value {
    json!({
        "package": { "name": id.name, "version": id.version },
        "build": normalize_object(json!({
            "number": package.naming.build_number,
            "string": id.build,
            "noarch": package.noarch,
            "script": "echo build meta.yaml.template instead; exit 1",
        })),
        "requirements": { "run": dependencies.depends, "run_constrained": dependencies.constrains },
        "about": package.about.fields,
        "extra": package.about.extra,
    })
}

fn describe_recipe(unit: &Unit, package: &Package, id: &PackageId, secrets: &Secrets) -> Value {
    let mut script = json!(unit.steps.script);
    redact_strings(&mut script, &|text| secrets.mask_all(text));
    json!({
        "schema_version": 1,
        "package": { "name": id.name, "version": id.version },
        "source": unit.sources,
        "build": normalize_object(json!({
            "number": package.naming.build_number,
            "string": id.build,
            "noarch": package.noarch,
            "script": script,
        })),
        "requirements": {
            "build": unit.environments.build,
            "host": unit.environments.host,
            "run": package.run,
            "run_constraints": package.constraints,
        },
        "about": package.about.fields,
    })
}

fn describe_platform(environment: &SolvedEnvironment) -> Value {
    let request = &environment.request;
    let virtual_packages =
        request.virtuals.iter().map(|(name, version)| format!("{name}={}", version.replace(' ', "="))).collect_vec();
    json!({ "platform": request.platform, "virtual_packages": virtual_packages })
}

fn describe_environment(environment: &SolvedEnvironment) -> Value {
    let packages = environment.solution.packages.iter().map(describe_package).collect_vec();
    json!({ "specs": describe_specs(&environment.request.specs), "resolved": packages })
}

fn describe_specs(specs: &[String]) -> Value {
    specs.iter().map(|spec| json!({ "source": spec })).collect()
}

fn describe_package(package: &LockedPackage) -> Value {
    json!({
        "name": package.name(),
        "version": package.version(),
        "build": package.build(),
        "subdir": package.subdir,
        "channel": package.channel,
        "fn": package.file_name,
        "sha256": package.sha256,
    })
}
