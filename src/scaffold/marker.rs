//! Converts environment markers (PEP 508) to recipe conditions, by evaluating them on each platform and Python version.

use std::ops::RangeInclusive;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree};

use super::version::matches_range;

/// The minor versions of Python 3 that markers are evaluated for, with some that are not released yet.
const PYTHON_MINOR_VERSIONS: RangeInclusive<u32> = 9..=20;

struct Platform {
    sys_platform: &'static str,
    machine: &'static str,
    /// The conditions that are true on this platform. The first is true on no other.
    conditions: &'static [&'static str],
}

const PLATFORMS: [Platform; 6] = [
    Platform {
        sys_platform: "linux",
        machine: "x86_64",
        conditions: &["linux and x86_64", "linux", "unix", "not osx", "x86_64"],
    },
    Platform { sys_platform: "linux", machine: "aarch64", conditions: &["aarch64", "linux", "unix", "not osx"] },
    Platform { sys_platform: "linux", machine: "ppc64le", conditions: &["ppc64le", "linux", "unix", "not osx"] },
    Platform { sys_platform: "darwin", machine: "x86_64", conditions: &["osx and x86_64", "osx", "unix", "x86_64"] },
    Platform { sys_platform: "darwin", machine: "arm64", conditions: &["osx and arm64", "osx", "unix"] },
    Platform { sys_platform: "win32", machine: "AMD64", conditions: &["win", "not osx", "x86_64"] },
];

/// Where a marker evaluates to true for CPython, with no extra enabled.
pub struct MarkerScope {
    /// The minor versions of Python that the project supports, ascending.
    supported_versions: Vec<u32>,
    /// For each of `PLATFORMS`, the supported versions for which the marker is true.
    versions_by_platform: Vec<Vec<u32>>,
}

impl MarkerScope {
    /// `python_range` is the conda version range of the Python versions that the project supports.
    pub fn evaluate(marker: &MarkerTree, python_range: &str) -> Result<Self> {
        let supported_versions =
            PYTHON_MINOR_VERSIONS.filter(|minor| matches_range(python_range, &format!("3.{minor}.99"))).collect_vec();
        let mut versions_by_platform = Vec::new();
        for platform in &PLATFORMS {
            let mut versions = Vec::new();
            for &minor in &supported_versions {
                // A package is built for a minor version, so it needs what its first or its last release needs.
                let releases = [create_environment(platform, minor, 0)?, create_environment(platform, minor, 99)?];
                if releases.iter().any(|environment| marker.evaluate(environment, &[])) {
                    versions.push(minor);
                }
            }
            versions_by_platform.push(versions);
        }
        Ok(Self { supported_versions, versions_by_platform })
    }

    pub fn is_empty(&self) -> bool {
        self.versions_by_platform.iter().all(Vec::is_empty)
    }

    pub fn includes_linux(&self) -> bool {
        self.list_linux_versions().any(|versions| !versions.is_empty())
    }

    pub fn includes_all_of_linux(&self) -> bool {
        self.list_linux_versions().all(|versions| *versions == self.supported_versions)
    }

    /// Whether the scope on Linux is the oldest supported versions of Python, on every architecture.
    pub fn is_backport(&self) -> bool {
        self.list_linux_versions().all_equal_value().is_ok_and(|versions| self.supported_versions.starts_with(versions))
    }

    /// The expression for a recipe's `if`. `None` if the marker is always true. The scope must not be empty.
    pub fn format_condition(&self) -> Option<String> {
        let mut alternatives = Vec::new();
        for versions in self.versions_by_platform.iter().filter(|versions| !versions.is_empty()).unique() {
            let selected = self.versions_by_platform.iter().map(|other| other == versions).collect_vec();
            let python_condition = self.format_python_condition(versions);
            let platform_conditions = list_platform_conditions(&selected);
            if platform_conditions.is_empty() {
                return python_condition;
            }
            let suffix = python_condition.map(|condition| format!(" and {condition}")).unwrap_or_default();
            alternatives.extend(platform_conditions.iter().map(|condition| format!("{condition}{suffix}")));
        }
        Some(alternatives.join(" or "))
    }

    fn list_linux_versions(&self) -> impl Iterator<Item = &Vec<u32>> {
        let entries = PLATFORMS.iter().zip(&self.versions_by_platform);
        entries.filter(|(platform, _)| platform.sys_platform == "linux").map(|(_, versions)| versions)
    }

    /// `None` if `versions` are all supported versions.
    fn format_python_condition(&self, versions: &[u32]) -> Option<String> {
        if versions == self.supported_versions {
            return None;
        }
        let mut ranges = Vec::new();
        for consecutive in versions.chunk_by(|minor, next| minor + 1 == *next) {
            let mut bounds = Vec::new();
            if consecutive.first() != self.supported_versions.first() {
                bounds.push(format!(">=3.{}", consecutive[0]));
            }
            if consecutive.last() != self.supported_versions.last() {
                bounds.push(format!("<3.{}", consecutive[consecutive.len() - 1] + 1));
            }
            ranges.push(bounds.join(","));
        }
        Some(format!("match(python, \"{}\")", ranges.join("|")))
    }
}

/// Conditions whose disjunction is true on exactly the `PLATFORMS` that are `selected`. Empty if all are selected.
fn list_platform_conditions(selected: &[bool]) -> Vec<&'static str> {
    if !selected.contains(&false) {
        return Vec::new();
    }
    let list_indices =
        |condition: &str| PLATFORMS.iter().positions(|platform| platform.conditions.contains(&condition)).collect_vec();
    let mut conditions = Vec::new();
    let mut covered_indices = Vec::new();
    for (index, platform) in PLATFORMS.iter().enumerate() {
        if !selected[index] || covered_indices.contains(&index) {
            continue;
        }
        let candidates = platform.conditions.iter().copied();
        let widest_condition = candidates
            .filter(|condition| list_indices(condition).iter().all(|index| selected[*index]))
            .max_by_key(|condition| list_indices(condition).len())
            .unwrap_or(platform.conditions[0]);
        covered_indices.extend(list_indices(widest_condition));
        conditions.push(widest_condition);
    }
    conditions
}

/// The marker variables of CPython `3.<minor>.<patch>` on `platform`.
fn create_environment(platform: &Platform, minor: u32, patch: u32) -> Result<MarkerEnvironment> {
    let (os_name, platform_system) = match platform.sys_platform {
        "linux" => ("posix", "Linux"),
        "darwin" => ("posix", "Darwin"),
        _ => ("nt", "Windows"),
    };
    let full_version = format!("3.{minor}.{patch}");
    let builder = MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full_version,
        os_name,
        platform_machine: platform.machine,
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system,
        platform_version: "",
        python_full_version: &full_version,
        python_version: &format!("3.{minor}"),
        sys_platform: platform.sys_platform,
    };
    Ok(builder.try_into()?)
}

pub fn parse_marker(marker: &str) -> Result<MarkerTree> {
    // pep508_rs ignores `python_version in '2.6, 2.7'` unless whitespace alone separates the versions.
    let parsed = marker.replace(',', " ").parse::<MarkerTree>();
    parsed.map_err(|error| anyhow!("`{marker}` is not a valid marker: {}", error.message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_become_conditions() {
        for (marker, expected) in [
            ("python_version >= '3.10'", "true"),
            ("python_version < '3.10'", "false"),
            ("python_version in '2.6, 2.7'", "false"),
            ("implementation_name == 'pypy'", "false"),
            ("extra == 'test' and (python_version >= '3' or os_name != 'nt')", "false"),
            ("'3.10' < python_version", r#"match(python, ">=3.11")"#),
            ("python_full_version < '3.11.3'", r#"match(python, "<3.12")"#),
            ("python_version == '3.12'", r#"match(python, ">=3.12,<3.13")"#),
            ("python_version != '3.12'", r#"match(python, "<3.12|>=3.13")"#),
            ("sys.platform == 'win32'", "win"),
            ("os_name != 'nt'", "unix"),
            ("sys_platform == 'win32' or 'linux' in sys_platform", "not osx"),
            ("platform_system == 'Linux' and platform_machine != 'aarch64'", "linux and x86_64 or ppc64le"),
            ("platform_machine == 'x86_64' or platform_machine == 'AMD64'", "x86_64"),
            ("os_name == 'nt' or python_version < '3.11'", r#"unix and match(python, "<3.11") or win"#),
        ] {
            let scope = MarkerScope::evaluate(&parse_marker(marker).unwrap(), ">=3.10").unwrap();
            let actual = if scope.is_empty() { Some("false".to_owned()) } else { scope.format_condition() };
            assert_eq!(actual.as_deref().unwrap_or("true"), expected, "{marker}");
        }
    }
}
