//! Determines which variant keys a recipe.yaml output uses, as rattler-build does.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::model::{Dependency, EnvironmentSpecs, NoArch, Requirement, Variant, parse_spec_name};
use crate::recipe::scope::Scope;
use crate::variant::normalize_key;
use crate::yaml::Fields;

/// Keys that rattler-build hashes whenever a variant file has them.
const ALWAYS_USED_KEYS: [&str; 14] = [
    "channel_targets",
    "channel_sources",
    "CPU_COUNT",
    "LANG",
    "LC_ALL",
    "MAKEFLAGS",
    "SHLIB_EXT",
    "BUILD",
    "CMAKE_GENERATOR",
    "PKG_CONFIG_PATH",
    "LD_RUN_PATH",
    "SSL_CERT_FILE",
    "QEMU_LD_PREFIX",
    "CROSSCOMPILING_EMULATOR",
];

/// The effect of a `context` entry on the variant key of the same name.
pub enum ContextOverride {
    /// The key is not hashed.
    Shadowed,
    /// The entry's value is hashed instead of the variant's.
    Replaced(serde_json::Value),
}

/// The `build.variant` section.
pub struct VariantOptions {
    ignore_keys: Vec<String>,
    use_keys: Vec<String>,
    /// The magnitude of `down_prioritize_variant`.
    pub priority_penalty: u16,
}

impl VariantOptions {
    pub fn read(mut fields: Fields) -> Result<Self> {
        let ignore_keys = fields.get_strings("ignore_keys")?.iter().map(|key| normalize_key(key)).collect();
        let use_keys = fields.get_strings("use_keys")?.iter().map(|key| normalize_key(key)).collect();
        let priority_penalty = fields.get_integer::<i16>("down_prioritize_variant")?.unwrap_or(0).unsigned_abs();
        fields.reject_unknown_keys()?;
        Ok(Self { ignore_keys, use_keys, priority_penalty })
    }

    /// Whether the recipe asks for several builds with one file name.
    pub fn may_collide(&self, noarch: Option<NoArch>) -> bool {
        // A noarch package uses `python` in order to be built with each Python's packages, under one name.
        !self.ignore_keys.is_empty()
            || (noarch == Some(NoArch::Python) && self.use_keys.iter().any(|key| key == "python"))
    }
}

/// The variant keys of one output.
pub struct OutputKeys<'a> {
    /// The keys that templates read, and those from [`Self::add_implicit_keys`].
    pub read_keys: BTreeSet<String>,
    /// The variant of the parent output.
    pub inherited: Variant,
    pub overrides: &'a BTreeMap<String, ContextOverride>,
}

impl OutputKeys<'_> {
    /// Adds the keys that the output uses without reading them in a template.
    pub fn add_implicit_keys(&mut self, environments: &EnvironmentSpecs, options: &VariantOptions, scope: &Scope) {
        self.read_keys.extend(options.use_keys.iter().cloned());
        self.read_keys.extend(environments.build.iter().chain(&environments.host).filter_map(find_variant_key));
        self.read_keys.extend(ALWAYS_USED_KEYS.map(str::to_owned));
        if scope.platforms.host.is_osx() {
            self.read_keys.insert("MACOSX_DEPLOYMENT_TARGET".to_owned());
        }
        self.read_keys.extend(self.inherited.keys().cloned());
    }

    /// The keys and values that identify this build of the output.
    pub fn select_variant(&self, noarch: Option<NoArch>, options: &VariantOptions, scope: &Scope) -> Variant {
        let mut variant = Variant::new();
        for (key, value) in scope.select_keys(&self.read_keys) {
            let value = match self.overrides.get(&key) {
                Some(ContextOverride::Shadowed) => continue,
                Some(ContextOverride::Replaced(replacement)) => replacement.clone(),
                None => value,
            };
            variant.insert(key, value);
        }
        if noarch == Some(NoArch::Python) {
            variant.remove("python");
        }
        variant.extend(self.inherited.clone());
        // `use_keys` also restores the keys that `context` shadows, and the `python` of a noarch package.
        variant.extend(scope.select_keys(&options.use_keys));
        if self.read_keys.contains("build_platform") {
            variant.insert("build_platform".into(), scope.platforms.build.as_str().into());
        }
        let target_platform = if noarch.is_some() { "noarch" } else { scope.platforms.host.as_str() };
        variant.insert("target_platform".into(), target_platform.into());
        variant.retain(|key, _| !options.ignore_keys.contains(key));
        variant
    }
}

/// The variant key for `requirement`, if it is a bare package name.
pub fn find_variant_key(requirement: &Requirement) -> Option<String> {
    let Dependency::Spec(spec) = &requirement.dependency else { return None };
    let name = parse_spec_name(spec);
    spec.eq_ignore_ascii_case(&name).then(|| normalize_key(&name))
}
