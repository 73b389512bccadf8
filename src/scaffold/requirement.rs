//! Converts Python requirements (PEP 508) to conda specs.

use anyhow::{Context, Result};
use pep508_rs::{MarkerTree, PackageName};

use super::marker::{MarkerScope, parse_marker};
use super::package_names::PackageNames;
use super::version::to_conda_range;

/// PyPI names, and the different names that conda-forge uses. Most of the former are other packages there.
const CONDA_FORGE_NAMES: [(&str, &str); 16] = [
    ("blosc", "python-blosc"),
    ("blosc2", "python-blosc2"),
    ("brotli", "brotli-python"),
    ("build", "python-build"),
    ("docker", "docker-py"),
    ("duckdb", "python-duckdb"),
    ("graphviz", "python-graphviz"),
    ("lmdb", "python-lmdb"),
    ("matplotlib", "matplotlib-base"),
    ("msgpack", "msgpack-python"),
    ("opencv-python", "py-opencv"),
    ("redis", "redis-py"),
    ("tables", "pytables"),
    ("torch", "pytorch"),
    ("tzdata", "python-tzdata"),
    ("xxhash", "python-xxhash"),
];

/// Unlike `pep508_rs::Requirement`, this keeps the version specifiers as text. That type sorts and normalizes them,
/// rejects legacy ones that published packages still have, such as `>=1.*`, and panics on a name such as `a_ >=1`.
pub struct Requirement {
    name: PackageName,
    /// As written, with the brackets.
    extras: Option<String>,
    /// In conda's syntax.
    version_range: String,
    marker: MarkerTree,
}

impl Requirement {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, rest) = split_name(text.trim()).with_context(|| format!("`{text}` is not a valid requirement"))?;
        let (extras, rest) = split_extras(rest);
        let (specifiers, marker) = split_marker(rest);
        let marker = match marker {
            Some(marker) => {
                parse_marker(marker.trim()).with_context(|| format!("in the project's requirement `{text}`"))?
            }
            None => MarkerTree::TRUE,
        };
        Ok(Self { name, extras: extras.map(str::to_owned), version_range: to_conda_range(specifiers), marker })
    }

    /// The normalized name on PyPI.
    pub fn name(&self) -> &str {
        self.name.as_ref()
    }

    /// Where the requirement applies, for a project that supports the versions of Python in `python_range`.
    pub fn evaluate_marker(&self, python_range: &str) -> Result<MarkerScope> {
        MarkerScope::evaluate(&self.marker, python_range)
    }

    /// Adds to `notes` if the channels lack the package, if its name is inferred, or if the requirement has extras.
    pub fn to_conda_spec(&self, package_names: &PackageNames, notes: &mut Vec<String>) -> String {
        let conda_name = self.find_conda_name(package_names, notes);
        if let Some(extras) = &self.extras {
            notes.push(format!("add what `{}{extras}` needs besides `{conda_name}`", self.name));
        }
        format!("{conda_name} {}", self.version_range).trim_end().to_owned()
    }

    fn find_conda_name(&self, package_names: &PackageNames, notes: &mut Vec<String>) -> String {
        let pypi_name = self.name();
        let mapping = CONDA_FORGE_NAMES.iter().find(|(name, _)| *name == pypi_name);
        if mapping.is_none()
            && let Some(binding) = package_names.find_python_binding(pypi_name)
        {
            notes
                .push(format!("the channels' `{pypi_name}` is not a Python package; check that `{binding}` is PyPI's"));
            return binding;
        }
        let expected_name = mapping.map_or(pypi_name, |(_, conda_forge_name)| conda_forge_name);
        package_names.find_package(expected_name).unwrap_or_else(|| {
            let command = format!("diecast new --pypi {pypi_name} -r {pypi_name}");
            notes.push(format!("no channel has `{expected_name}`; `{command}` writes its recipe"));
            expected_name.to_owned()
        })
    }
}

/// The package name at the start of `text`, and the text after it. `None` if there is no valid name.
fn split_name(text: &str) -> Option<(PackageName, &str)> {
    let rest = text.trim_start_matches(|character: char| character.is_alphanumeric() || "-_.".contains(character));
    let name = &text[..text.len() - rest.len()];
    if name.is_empty() {
        return None;
    }
    Some((name.parse().ok()?, rest.trim_start()))
}

/// The `[extras]` at the start of `text`, if any, and the text after them.
fn split_extras(text: &str) -> (Option<&str>, &str) {
    if text.starts_with('[')
        && let Some(end) = text.find(']')
    {
        return (Some(&text[..=end]), text[end + 1..].trim_start());
    }
    (None, text)
}

/// Splits `text` into the version specifiers and the marker. A requirement with a URL has no specifiers.
fn split_marker(text: &str) -> (&str, Option<&str>) {
    if let Some(url_and_marker) = text.strip_prefix('@') {
        // A URL may contain `;`, but no whitespace.
        if !url_and_marker.trim_start().contains(char::is_whitespace) {
            return ("", None);
        }
        return ("", url_and_marker.rsplit_once(';').map(|(_, marker)| marker));
    }
    match text.split_once(';') {
        Some((specifiers, marker)) => (specifiers, Some(marker)),
        None => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_become_conda_specs() {
        let names = ["pytorch", "jupyter_core", "a", "python-a", "clib", "python-clib", "python-absent"];
        let depends_on_python = |name: &str| name != "clib";
        let package_names = PackageNames::new(|| names.map(str::to_owned), &depends_on_python);
        for (text, expected) in [
            ("Jupyter.Core (>= 5, < 6)", "jupyter_core >=5,<6"),
            ("torch==2.*", "pytorch 2.*"),
            ("lmdb>=1", "python-lmdb >=1"),
            ("CLib", "python-clib"),
            ("absent", "absent"),
            ("a[x] ~= 1.2", "a ~=1.2"),
            ("a<2,>=1.*; os_name == 'posix'", "a <2,>=1.*"),
            ("a @ https://example.org/a.zip ; os_name == 'posix'", "a"),
        ] {
            let spec = Requirement::parse(text).unwrap().to_conda_spec(&package_names, &mut Vec::new());
            assert_eq!(spec, expected, "{text}");
        }
    }

    #[test]
    fn a_marker_is_split_from_a_url() {
        for (text, expected) in [
            ("a @ https://example.org/a;b.zip", None),
            ("a @ https://example.org/a.zip ; os_name == 'nt'", Some("win")),
        ] {
            let scope = Requirement::parse(text).unwrap().evaluate_marker("").unwrap();
            assert_eq!(scope.format_condition().as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn invalid_requirements_are_errors() {
        for text in ["", ">=1", "-e .", "a_ >=1", "a;", "a; os_name =="] {
            assert!(Requirement::parse(text).is_err(), "{text}");
        }
    }
}
