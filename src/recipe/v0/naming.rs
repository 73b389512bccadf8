//! conda-build's rules for a build string: its language tags, and the variant keys that are hashed.

use anyhow::Result;
use rattler_conda_types::VersionSpec;
use rattler_conda_types::version_spec::{EqualityOperator, StrictRangeOperator};

use super::requirements::find_variant_value;
use crate::model::{
    BuildStringConfig, BuildStringTag, Dependency, EnvironmentSpecs, HashRule, NoArch, Requirement, Variant,
    format_variant_value, join_version_components, parse_spec, parse_spec_name,
};
use crate::recipe::scope::Scope;
use crate::recipe::sections;
use crate::variant::Policy;
use crate::yaml::Fields;

/// For each language package: its name, the prefix of its tag, and the number of version components in the tag.
const LANGUAGE_TAGS: [(&str, &str, usize); 7] = [
    ("numpy", "np", 2),
    ("python", "py", 2),
    ("perl", "pl", 3),
    ("lua", "lua", 2),
    ("r", "r", 2),
    ("r-base", "r", 2),
    ("mro-base", "mro", 3),
];

/// What the build string of one output depends on, besides its `build` section.
pub struct NamingInputs<'a> {
    pub scope: &'a Scope,
    pub policy: &'a Policy,
    /// The variant, restricted to the keys that conda-build detects.
    pub detected_variant: &'a Variant,
    pub environments: &'a EnvironmentSpecs,
    pub noarch: Option<NoArch>,
    /// Whether the requirements pin NumPy to its minor version, which moves it from the hash to a tag.
    pub pins_numpy_minor: bool,
}

impl NamingInputs<'_> {
    pub fn read_naming(&self, build: &mut Fields) -> Result<BuildStringConfig> {
        let number = build.get_integer("number")?.unwrap_or(0);
        let build_string = build.get("string").filter(|node| node.as_str() != Some(""));
        Ok(BuildStringConfig {
            build_number: number,
            custom_build_string: build_string.map(sections::read_build_string).transpose()?,
            tags: self.list_tags(),
            features: build.get_strings("features")?,
            hashed_variant: self.select_hashed_keys(),
            hash_rule: HashRule::Solved,
            may_collide: true,
        })
    }

    fn select_hashed_keys(&self) -> Variant {
        let mut excluded_prefixes = vec!["python", "r_base", "perl", "lua"];
        excluded_prefixes.extend(self.policy.ignore_version.iter().map(String::as_str));
        if self.pins_numpy_minor {
            excluded_prefixes.push("numpy");
        }
        let mut hashed = self.detected_variant.clone();
        hashed.retain(|key, value| {
            !excluded_prefixes.iter().any(|prefix| key.starts_with(prefix)) || format_variant_value(value).contains(' ')
        });
        if hashed.keys().all(|key| key == "target_platform") {
            hashed.clear();
        }
        hashed
    }

    fn list_tags(&self) -> Vec<BuildStringTag> {
        let mut tags = Vec::new();
        for (name, prefix, component_count) in LANGUAGE_TAGS {
            if name == "numpy" && !self.pins_numpy_minor {
                continue;
            }
            let version = self.find_language_version(name).unwrap_or_default();
            let text = format!("{prefix}{}", join_version_components(&version, component_count));
            tags.push(BuildStringTag { text, required_package: Some(name.to_owned()) });
        }
        tags
    }

    /// The version of the package `name` in the host requirements, or else in the variant.
    fn find_language_version(&self, name: &str) -> Option<String> {
        if name == "python" && self.noarch == Some(NoArch::Python) {
            return None;
        }
        let merged_requirements = if self.environments.is_merged { self.environments.build.as_slice() } else { &[] };
        let mut requirements = self.environments.host.iter().chain(merged_requirements);
        let declared_version = requirements.find_map(|requirement| find_declared_version(requirement, name));
        declared_version.or_else(|| find_variant_value(self.scope, name))
    }
}

/// The exact version or the version prefix in `requirement`, if it is a spec for the package `name`.
fn find_declared_version(requirement: &Requirement, name: &str) -> Option<String> {
    let Dependency::Spec(spec) = &requirement.dependency else { return None };
    if parse_spec_name(spec) != name {
        return None;
    }
    match parse_spec(spec).ok()?.version? {
        VersionSpec::Exact(EqualityOperator::Equals, version) => Some(version.to_string()),
        VersionSpec::StrictRange(StrictRangeOperator::StartsWith, version) => Some(version.to_string()),
        _ => None,
    }
}
