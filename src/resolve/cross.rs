//! A cross build runs the build platform's Python, which needs its own copies of the compiled host modules.

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::Subdir;
use regex::regex;

use crate::model::{LockedPackage, parse_spec, parse_spec_name};
use crate::record::SolvedEnvironment;

/// The specs that the `build` environment of a cross build needs in addition, to mirror the Python of `host`.
/// Empty if `host` has no Python, or if `build` already mirrors it.
pub fn list_native_python_specs(build: &SolvedEnvironment, host: &SolvedEnvironment) -> Result<Vec<String>> {
    let Some(host_python) = host.find_package("python") else { return Ok(Vec::new()) };
    let python_version = format_minor_version(host_python);
    let mut module_specs = Vec::new();
    for spec in &host.request.specs {
        let name = parse_spec_name(spec);
        if host.find_package(&name).is_some_and(is_compiled_module) && build.find_package(&name).is_none() {
            module_specs.push(strip_build_string(spec)?);
        }
    }
    let has_same_python =
        build.find_package("python").is_some_and(|python| format_minor_version(python) == python_version);
    if module_specs.is_empty() && has_same_python {
        return Ok(Vec::new());
    }
    Ok([format!("python {python_version}.*")].into_iter().chain(module_specs).collect())
}

fn format_minor_version(package: &LockedPackage) -> String {
    package.version().split('.').take(2).join(".")
}

fn is_compiled_module(package: &LockedPackage) -> bool {
    package.subdir != Subdir::NoArch && !package.is_sibling() && regex!(r"py3\d").is_match(package.build())
}

/// A spec for the versions of `spec` on any platform. A `spec` without a build string is returned unchanged.
fn strip_build_string(spec: &str) -> Result<String> {
    let parsed = parse_spec(spec)?;
    Ok(match (parsed.build, parsed.version) {
        (None, _) => spec.to_owned(),
        (Some(_), Some(version)) => format!("{} {version}", parse_spec_name(spec)),
        (Some(_), None) => parse_spec_name(spec),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_build_string_is_stripped() {
        for (spec, expected) in [
            ("numpy", "numpy"),
            ("numpy>=1.26", "numpy>=1.26"),
            ("numpy >=1.26 py312*", "numpy >=1.26"),
            ("numpy[build=py312h0_0]", "numpy"),
        ] {
            assert_eq!(strip_build_string(spec).unwrap(), expected);
        }
    }
}
