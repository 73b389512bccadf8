//! Reads `sdks`, and applies `x86_64_level`. Both formats have these keys under `build`.

use anyhow::Result;
use rattler_conda_types::Subdir;

use crate::diagnostic::Span;
use crate::model::{Dependency, Requirement, SDK_NAMES, Sdk, Unit};
use crate::sdk;
use crate::yaml::{Fields, Node};

/// Reads the `sdks` map, in which each value is a boolean or a map of settings.
pub fn read_sdks(mut fields: Fields) -> Result<Vec<Sdk>> {
    let mut sdks = Vec::new();
    for name in SDK_NAMES {
        let Some(node) = fields.get(name) else { continue };
        let mut settings = Fields::new(node.is_map().then_some(node), name)?;
        let enabled = if node.is_map() { settings.get_bool_or("enabled", true)? } else { node.expect_bool()? };
        if let Some(version) = settings.get("version") {
            sdk::parse_version_range(version.expect_str()?).map_err(|error| version.error(error))?;
        }
        let version = settings.get_string("version")?;
        let paths = settings.get_strings("paths")?;
        let repository = settings.get_string("repository")?;
        settings.reject_unknown_keys()?;
        sdks.push(Sdk { name: name.to_owned(), enabled, version, paths, repository });
    }
    fields.reject_unknown_keys()?;
    Ok(sdks)
}

pub fn read_level(node: &Node) -> Result<u8> {
    node.expect_choice(&[("1", 1), ("2", 2), ("3", 3), ("4", 4), ("v1", 1), ("v2", 2), ("v3", 3), ("v4", 4)])
}

/// Resolves the `x86_64_level` of each unit, which it may inherit from its base. The level applies only to linux-64.
pub fn apply_levels(units: &mut [Unit], span: &Span) {
    for index in 0..units.len() {
        let inherited_level = find_inherited_level(&units[index], &units[..index]);
        let unit = &mut units[index];
        unit.steps.x86_64_level =
            if unit.subdir() == Subdir::Linux64 { unit.steps.x86_64_level.or(inherited_level) } else { None };
        if let Some(level @ 2..) = unit.steps.x86_64_level {
            require_level(unit, level, span);
        }
    }
}

fn find_inherited_level(unit: &Unit, earlier_units: &[Unit]) -> Option<u8> {
    let base = unit.base.as_ref()?;
    earlier_units.iter().find(|other| other.name == base.name)?.steps.x86_64_level
}

/// Makes the solves of `unit` assume `level`, and its package depend on it.
fn require_level(unit: &mut Unit, level: u8, span: &Span) {
    unit.environments.virtual_packages.insert("__archspec".to_owned(), format!("1 x86_64_v{level}"));
    if let Some(package) = &mut unit.package {
        let spec = format!("_x86_64-microarch-level >={level}");
        package.run.push(Requirement { dependency: Dependency::Spec(spec), span: span.clone() });
        // Among the builds that it can run, a client prefers the highest build number. Tracked features would not
        // work, because rattler does not count them.
        package.naming.build_number += 100 * u64::from(level - 1);
    }
}
