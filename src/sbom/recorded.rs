//! Takes the inventory of a package from its build record and diecast's `rendered_recipe.yaml`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use regex::regex;
use serde::Deserialize;
use serde_json::Value;

use super::inventory::{CondaPackage, Inventory, Role, Stage, StoredSource};
use crate::model::{GitRef, LockedPackage, Origin};
use crate::record::{BuildRecord, StageRecord};

pub fn take_inventory(record: &BuildRecord, rendered: &Value) -> Result<Inventory> {
    let mut inventory = Inventory { vendored: record.list_vendored_components().to_vec(), ..Inventory::default() };
    let mut unused_pins = record.lock.sources.clone();
    let mut read_sources = |sources: &[Value]| {
        sources.iter().map(|source| read_source(source, record, &mut unused_pins)).collect::<Result<Vec<_>>>()
    };
    let own_sources = rendered["recipe"]["source"].as_array().context("`recipe.source` is not a list")?;
    for stage in &record.stages {
        let sources = read_sources(if stage.name.is_some() { &stage.sources } else { own_sources })?;
        inventory.stages.push(Stage { name: stage.name.clone(), sources, packages: list_packages(record, stage)? });
    }
    if record.stages.is_empty() {
        let sources = read_sources(own_sources)?;
        let packages = infer_packages(record, rendered);
        if !unused_pins.is_empty() || packages.iter().any(|(role, _)| *role == Role::Unattributed) {
            inventory.gaps.push("the build record does not say which output the unattributed components belong to");
        }
        inventory.stages.push(Stage { name: None, sources, packages });
        inventory.unattributed_sources = unused_pins.into_iter().map(|(key, pin)| infer_source(&key, pin)).collect();
    }
    let has_script = !rendered["recipe"]["build"]["script"].is_null() || record.stages.len() > 1;
    if has_script && record.base_systems.is_empty() {
        inventory.gaps.push("the build ran on the host system, whose tools and libraries are not recorded");
    }
    if record.conditions.network || !record.conditions.mounts.is_empty() {
        inventory.gaps.push("the build could read the network or a mount");
    }
    if !record.vendored.is_empty() && inventory.vendored.is_empty() {
        inventory.gaps.push("the build record does not list what its cargo, Go and npm lock files pin");
    }
    Ok(inventory)
}

/// Also removes the pin of `source` from `unused_pins`.
fn read_source(
    source: &Value,
    record: &BuildRecord,
    unused_pins: &mut BTreeMap<String, String>,
) -> Result<StoredSource> {
    let origin = Origin::deserialize(source).context("a source is not valid")?;
    let read_digest = |digest: &Value| Some((digest["kind"].as_str()?.to_owned(), digest["hex"].as_str()?.to_owned()));
    let digests: Vec<_> = source["digests"].as_array().into_iter().flatten().filter_map(read_digest).collect();
    let sha256 = digests.iter().find(|(algorithm, _)| algorithm == "sha256").map(|(_, hex)| hex.as_str());
    // diecast 0.1 keyed the pins by label.
    let keys = [origin.compute_identity(sha256, &source["filter"]), origin.format_label()];
    let entry = keys.iter().find_map(|key| record.lock.sources.get_key_value(key));
    if let Some((key, _)) = entry {
        unused_pins.remove(key);
    }
    let patches = Vec::deserialize(&source["patches"]).context("the patches of a source are not valid")?;
    Ok(StoredSource { origin, digests, pin: entry.map(|(_, pin)| pin.clone()), patches })
}

fn list_packages(record: &BuildRecord, stage: &StageRecord) -> Result<Vec<(Role, CondaPackage)>> {
    let mut packages = Vec::new();
    for (role, environment) in [(Role::Host, &stage.host), (Role::Build, &stage.build)] {
        let Some(environment) = environment else { continue };
        let locked = record.lock.environments.get(environment.index).context("a stage has an unknown environment")?;
        for (index, package) in locked.environment.solution.packages.iter().enumerate() {
            packages.push((role, CondaPackage::from_locked(package, environment.licenses.get(index))));
        }
    }
    if let Some(index) = stage.base_system {
        let system = record.base_systems.get(index).context("a stage has an unknown base system")?;
        let locked = system.solution.packages.iter();
        packages.extend(locked.map(|package| (Role::BaseSystem, CondaPackage::from_locked(package, None))));
    }
    Ok(packages)
}

/// The packages of a record without `stages`, whose lock also has those of the other outputs.
fn infer_packages(record: &BuildRecord, rendered: &Value) -> Vec<(Role, CondaPackage)> {
    let environments = record.lock.environments.iter();
    let locked: BTreeSet<&LockedPackage> = environments.flat_map(|used| &used.environment.solution.packages).collect();
    let mut packages: Vec<(Role, &LockedPackage)> = Vec::new();
    for role in [Role::Host, Role::Build] {
        for listed in rendered["finalized_dependencies"][role.name()]["resolved"].as_array().into_iter().flatten() {
            let is_listed = |package: &&&LockedPackage| {
                listed["fn"] == package.file_name
                    && listed["channel"] == package.channel
                    && listed["sha256"].as_str() == package.sha256.as_deref()
            };
            packages.extend(locked.iter().find(is_listed).map(|package| (role, *package)));
        }
    }
    let attributed: BTreeSet<&LockedPackage> = packages.iter().map(|(_, package)| *package).collect();
    packages.extend(locked.difference(&attributed).map(|package| (Role::Unattributed, *package)));
    let systems: BTreeSet<_> = record.base_systems.iter().flat_map(|system| &system.solution.packages).collect();
    packages.extend(systems.into_iter().map(|package| (Role::BaseSystem, package)));
    packages.into_iter().map(|(role, package)| (role, CondaPackage::from_locked(package, None))).collect()
}

/// A source of which the lock has only its `key` and its `pin`.
fn infer_source(key: &str, pin: String) -> StoredSource {
    let label = key.split('#').next().unwrap_or(key);
    let origin = if let Some((name, version)) = label.strip_prefix("pypi:").and_then(|spec| spec.split_once("==")) {
        Origin::Pypi { name: name.to_owned(), version: version.to_owned() }
    } else if pin.len() == 40 {
        Origin::from_repository(regex!(r"@[^@:]*$").replace(label, "").into_owned(), GitRef::Head)
    } else if label.contains("://") {
        Origin::Url { urls: vec![label.to_owned()] }
    } else {
        Origin::Path { path: label.to_owned(), use_gitignore: true }
    };
    StoredSource { origin, digests: Vec::new(), pin: Some(pin), patches: Vec::new() }
}
