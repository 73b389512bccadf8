//! Determines the virtual packages of a solve.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rattler_conda_types::package::BuildString;
use rattler_conda_types::{GenericVirtualPackage, Subdir, Version};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};

use crate::model::HostEnvironment;

pub const CUDA: &str = "__cuda";
/// The version of `__cuda` where a solve assumes a GPU. It satisfies every lower bound.
pub const ASSUMED_CUDA_VERSION: &str = "99";
const ARCHSPEC: &str = "__archspec";
/// `CONDA_OVERRIDE_<NAME>` with one of these names is a conda setting, not a virtual package.
const SETTING_NAMES: [&str; 2] = ["CHANNELS_ENABLED", "VIRTUAL_PACKAGES"];
const X86_64_LEVEL_NAMES: [&str; 4] = ["x86_64", "x86_64_v2", "x86_64_v3", "x86_64_v4"];

/// Maps the name of each virtual package to `version` or `version build`.
pub type VirtualPackageSet = BTreeMap<String, String>;

pub struct VirtualPackageProvider {
    /// From `CONDA_OVERRIDE_*` and `override_virtual_packages`. An empty value removes the package.
    overrides: VirtualPackageSet,
    host_system_packages: OnceLock<VirtualPackageSet>,
}

/// Whether overriding the virtual package `name` with `value` has an effect on `platform` (CEP 30).
fn is_override_effective(name: &str, value: &str, platform: Subdir) -> bool {
    let is_linux = !platform.is_osx() && !platform.is_windows();
    match name {
        "__unix" => false,
        "__osx" => platform.is_osx(),
        "__win" => platform.is_windows(),
        "__linux" => is_linux && !value.is_empty(),
        "__glibc" => is_linux,
        _ => true,
    }
}

impl VirtualPackageProvider {
    /// `configured_overrides` has names without the leading underscores. A variable takes precedence over it.
    pub fn new(host_environment: &HostEnvironment, configured_overrides: &BTreeMap<String, String>) -> Self {
        let mut values = configured_overrides.clone();
        for (variable, value) in host_environment.variables() {
            if let Some(name) = variable.strip_prefix("CONDA_OVERRIDE_")
                && !SETTING_NAMES.contains(&name)
            {
                values.insert(name.to_lowercase(), value.clone());
            }
        }
        let mut overrides = VirtualPackageSet::new();
        for (name, value) in values {
            let value = value.trim();
            let value = if name == "archspec" && !value.is_empty() { format!("1 {value}") } else { value.to_owned() };
            overrides.insert(format!("__{name}"), value);
        }
        Self { overrides, host_system_packages: OnceLock::new() }
    }

    fn apply_overrides(&self, mut packages: VirtualPackageSet, platform: Subdir) -> VirtualPackageSet {
        let overrides = self.overrides.clone().into_iter();
        packages.extend(overrides.filter(|(name, value)| is_override_effective(name, value, platform)));
        packages.retain(|_, value| !value.is_empty());
        packages
    }

    /// The baseline of `platform`, raised to the versions in `implied`. The result is independent of the host system.
    pub fn list_for_platform(&self, platform: Subdir, implied: &VirtualPackageSet) -> VirtualPackageSet {
        let parse_version = |version: &String| version.parse::<Version>().ok();
        let mut packages = format_virtual_packages(VirtualPackages::baseline_for_platform(platform));
        for (name, minimum) in implied {
            if name == ARCHSPEC || packages.get(name).and_then(parse_version) < parse_version(minimum) {
                packages.insert(name.clone(), minimum.clone());
            }
        }
        self.apply_overrides(packages, platform)
    }

    pub fn list_for_host_system(&self) -> VirtualPackageSet {
        let platform = Subdir::current().unwrap_or(Subdir::Linux64);
        self.host_system_packages.get_or_init(|| self.apply_overrides(detect_virtual_packages(), platform)).clone()
    }
}

fn detect_virtual_packages() -> VirtualPackageSet {
    let detected = VirtualPackages::detect(&VirtualPackageOverrides::default(), None);
    let mut packages = detected.map(format_virtual_packages).unwrap_or_default();
    // A CPU is described by its microarchitecture level instead of its model, because packages target only the levels.
    if cfg!(target_arch = "x86_64") {
        let level_name = X86_64_LEVEL_NAMES[usize::from(detect_x86_64_level()) - 1];
        packages.insert(ARCHSPEC.to_owned(), format!("1 {level_name}"));
    }
    packages
}

fn format_virtual_packages(packages: VirtualPackages) -> VirtualPackageSet {
    let format_entry = |package: GenericVirtualPackage| {
        let value = format!("{} {}", package.version, package.build_string);
        (package.name.as_normalized().to_owned(), value.trim().trim_end_matches(" 0").to_owned())
    };
    packages.into_generic_virtual_packages().map(format_entry).collect()
}

pub fn parse_virtual_packages(packages: &VirtualPackageSet) -> Result<Vec<GenericVirtualPackage>> {
    packages.iter().map(|(name, value)| parse_virtual_package(name, value)).collect()
}

fn parse_virtual_package(name: &str, value: &str) -> Result<GenericVirtualPackage> {
    let (version, build) = value.split_once(' ').unwrap_or((value, "0"));
    let version = version.parse().with_context(|| format!("`{version}` is not a valid version for `{name}`"))?;
    Ok(GenericVirtualPackage { name: name.parse()?, version, build_string: BuildString::new_unchecked(build) })
}

/// The highest x86-64 level that the host system supports, detected by a few features that each level introduced.
pub fn detect_x86_64_level() -> u8 {
    #[cfg(target_arch = "x86_64")]
    {
        let supported_levels = [
            is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("popcnt"),
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("bmi2"),
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl"),
        ];
        1 + supported_levels.into_iter().take_while(|is_supported| *is_supported).count() as u8
    }
    // QEMU emulates level 3.
    #[cfg(not(target_arch = "x86_64"))]
    3
}
