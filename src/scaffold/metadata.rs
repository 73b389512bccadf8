//! Reads the metadata of a Python project, from `pyproject.toml`, from the options of setuptools or from
//! the core metadata of a release.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::license::to_spdx_expression;
use super::package_names::normalize_name;
use super::project_files::{
    get_keys, get_string, get_strings, list_entry_names, read_optional_text, read_optional_toml,
};
use super::setuptools::SetupOptions;
use super::version::{convert_poetry_constraint, convert_poetry_python_constraint};
use crate::wheel::parse_entry_points;

/// The normalized labels of the project URLs that can serve as the homepage.
const HOMEPAGE_LABELS: [&str; 4] = ["homepage", "home", "repository", "source"];

pub struct Metadata {
    pub name: Option<String>,
    pub version: Option<String>,
    pub summary: Option<String>,
    pub homepage: Option<String>,
    /// As the project declares it. `None` if it has no SPDX expression.
    pub license: Option<String>,
    pub requires_python: Option<String>,
    /// In PEP 508 syntax. `None` if only the build backend can determine them.
    pub requirements: Option<Vec<String>>,
    /// The names of the console and GUI scripts.
    pub commands: Vec<String>,
    /// What the user should check.
    pub notes: Vec<String>,
}

/// Many projects in other languages have a `pyproject.toml` only to configure a linter.
pub fn is_python_project(directory: &Path) -> Result<bool> {
    let pyproject = read_optional_toml(&directory.join("pyproject.toml"))?;
    let tables = [&pyproject["project"], &pyproject["build-system"], &pyproject["tool"]["poetry"]];
    Ok(tables.iter().any(|table| table.is_object()) || directory.join("PKG-INFO").is_file())
}

impl Metadata {
    /// The core metadata of an sdist takes precedence, since it has the values that `pyproject` declares as dynamic.
    pub fn from_project(directory: &Path, pyproject: &Value, setup: &SetupOptions) -> Result<Self> {
        let sdist = Self::from_sdist(directory)?;
        let declared = if pyproject["project"].is_object() {
            Self::from_project_table(&pyproject["project"])
        } else {
            Self::from_poetry_table(&pyproject["tool"]["poetry"])
        };
        let mut metadata = Self {
            name: sdist.name.or(declared.name),
            version: sdist.version.or(declared.version),
            summary: sdist.summary.or(declared.summary),
            homepage: sdist.homepage.or(declared.homepage),
            license: sdist.license.or(declared.license),
            requires_python: sdist.requires_python.or(declared.requires_python),
            requirements: declared.requirements.or(sdist.requirements),
            commands: if declared.commands.is_empty() { sdist.commands } else { declared.commands },
            notes: Vec::new(),
        };
        metadata.add_setup_options(directory, setup)?;
        Ok(metadata)
    }

    /// Fills the empty fields from `setup`, and adds a note for each option that is needed but dynamic.
    fn add_setup_options(&mut self, directory: &Path, setup: &SetupOptions) -> Result<()> {
        let is_only_source = self.name.is_none();
        for (field, key) in [
            (&mut self.name, "name"),
            (&mut self.version, "version"),
            (&mut self.summary, "description"),
            (&mut self.homepage, "url"),
            (&mut self.requires_python, "python_requires"),
        ] {
            *field = field.take().or_else(|| setup.get_string(key));
        }
        self.license =
            self.license.take().or_else(|| setup.get_string("license").filter(|license| has_spdx_expression(license)));
        if self.name.is_none() && setup.is_dynamic("name") {
            self.name = directory.file_name().map(|name| name.to_string_lossy().into_owned());
        }
        if self.requirements.is_none() {
            self.requirements = setup.list_run_requirements();
        }
        if !is_only_source {
            return Ok(());
        }
        self.commands = setup.list_commands();
        let mut requirements_hint = "add the dependencies under `run`";
        if self.requirements.is_none() {
            let listed = setup.read_requirements_file()?;
            if listed.is_some() {
                requirements_hint = "check `run`, which is from `requirements.txt`";
            }
            self.requirements = listed.or_else(|| setup.is_dynamic("install_requires").then(Vec::new));
        }
        for (key, hint) in [
            ("name", "check `package.name`, which is the directory's name"),
            ("version", "check `version` under `context`"),
            ("python_requires", "check the version range of `python`"),
            ("setup_requires", "add the build dependencies under `host`"),
            ("install_requires", requirements_hint),
        ] {
            if setup.is_dynamic(key) {
                self.notes.push(format!("only running `setup.py` would determine `{key}`; {hint}"));
            }
        }
        Ok(())
    }

    pub fn from_dist_info(directory: &Path) -> Result<Self> {
        let mut metadata = Self::from_core_metadata(&read_optional_text(&directory.join("METADATA"))?);
        // A wheel has no dynamic requirements.
        metadata.requirements.get_or_insert_default();
        metadata.commands = read_commands(directory)?;
        Ok(metadata)
    }

    /// Reads `PKG-INFO` and the `.egg-info` directories.
    fn from_sdist(directory: &Path) -> Result<Self> {
        let mut metadata = Self::from_core_metadata(&read_optional_text(&directory.join("PKG-INFO"))?);
        for parent in [directory.to_owned(), directory.join("src")].iter().filter(|parent| parent.is_dir()) {
            for name in list_entry_names(parent)?.iter().filter(|name| name.ends_with(".egg-info")) {
                let egg_info = parent.join(name);
                let requirements = parse_egg_requirements(&read_optional_text(&egg_info.join("requires.txt"))?);
                metadata.requirements.get_or_insert(requirements);
                metadata.commands = read_commands(&egg_info)?;
            }
        }
        Ok(metadata)
    }

    /// `text` is a `METADATA` or `PKG-INFO` file.
    fn from_core_metadata(text: &str) -> Self {
        let headers = text.split("\n\n").next().unwrap_or_default();
        let get_first = |name| find_header_values(headers, name).next().map(str::to_owned);
        let urls = find_header_values(headers, "Project-URL").filter_map(|entry| entry.split_once(", "));
        let license = get_first("License-Expression").or_else(|| get_first("License"));
        let requirements: Vec<_> = find_header_values(headers, "Requires-Dist").map(str::to_owned).collect();
        Self {
            name: get_first("Name"),
            version: get_first("Version"),
            summary: get_first("Summary"),
            homepage: get_first("Home-page").or_else(|| find_homepage(urls)),
            license: license.filter(|license| has_spdx_expression(license)),
            requires_python: get_first("Requires-Python"),
            requirements: if requirements.is_empty() { None } else { Some(requirements) },
            commands: Vec::new(),
            notes: Vec::new(),
        }
    }

    fn from_project_table(project: &Value) -> Self {
        let url_entries = project["urls"].as_object().into_iter().flatten();
        let urls = url_entries.filter_map(|(label, url)| Some((label.as_str(), url.as_str()?)));
        let license = project["license"].as_str().or(project["license"]["text"].as_str());
        let has_dynamic_requirements = get_strings(&project["dynamic"]).iter().any(|key| key == "dependencies");
        Self {
            name: get_string(&project["name"]),
            version: get_string(&project["version"]),
            summary: get_string(&project["description"]),
            homepage: find_homepage(urls),
            license: license.filter(|license| has_spdx_expression(license)).map(str::to_owned),
            requires_python: get_string(&project["requires-python"]),
            requirements: if has_dynamic_requirements { None } else { Some(get_strings(&project["dependencies"])) },
            commands: [get_keys(&project["scripts"]), get_keys(&project["gui-scripts"])].concat(),
            notes: Vec::new(),
        }
    }

    fn from_poetry_table(poetry: &Value) -> Self {
        let dependencies = &poetry["dependencies"];
        Self {
            homepage: get_string(&poetry["homepage"]).or_else(|| get_string(&poetry["repository"])),
            requires_python: dependencies.get("python").map(format_poetry_specifiers),
            requirements: list_poetry_requirements(dependencies),
            ..Self::from_project_table(poetry)
        }
    }
}

fn has_spdx_expression(license: &str) -> bool {
    to_spdx_expression(license).is_some()
}

/// The values of the header `name`, except for the placeholder `UNKNOWN` that setuptools writes.
fn find_header_values<'a>(headers: &'a str, name: &'static str) -> impl Iterator<Item = &'a str> {
    headers
        .lines()
        .filter_map(|line| line.split_once(": "))
        .filter(move |(key, value)| key.eq_ignore_ascii_case(name) && *value != "UNKNOWN")
        .map(|(_, value)| value.trim())
}

/// The script names in the `entry_points.txt` of a `.dist-info` or `.egg-info` directory.
fn read_commands(directory: &Path) -> Result<Vec<String>> {
    let text = read_optional_text(&directory.join("entry_points.txt"))?;
    Ok(parse_entry_points(&text)?.into_iter().map(|entry_point| entry_point.command).collect())
}

/// `urls` yields each label with its URL.
fn find_homepage<'a>(mut urls: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let (_, url) = urls.find(|(label, _)| HOMEPAGE_LABELS.contains(&normalize_name(label).as_str()))?;
    Some(url.to_owned())
}

/// The requirements in a `requires.txt` that belong to no extra. Its sections are `[extra]`, `[:marker]` and
/// `[extra:marker]`.
fn parse_egg_requirements(text: &str) -> Vec<String> {
    // `None` in the section of an extra.
    let mut marker_suffix = Some(String::new());
    let mut requirements = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(section) = line.strip_prefix('[') {
            marker_suffix = section.trim_end_matches(']').strip_prefix(':').map(|marker| format!("; {marker}"));
        } else if let Some(suffix) = &marker_suffix {
            requirements.push(format!("{line}{suffix}"));
        }
    }
    requirements
}

/// The non-optional entries of Poetry's table `dependencies`, in PEP 508 syntax. `None` if it is not a table.
fn list_poetry_requirements(dependencies: &Value) -> Option<Vec<String>> {
    let mut requirements = Vec::new();
    for (name, dependency) in dependencies.as_object()? {
        // A list has one constraint for each environment.
        let constraints = dependency.as_array().map_or(std::slice::from_ref(dependency), Vec::as_slice);
        for constraint in constraints.iter().filter(|constraint| name != "python" && constraint["optional"] != true) {
            let marker_suffix = format_poetry_marker(constraint).map(|marker| format!("; {marker}"));
            let specifiers = format_poetry_specifiers(constraint);
            requirements.push(format!("{name}{specifiers}{}", marker_suffix.unwrap_or_default()));
        }
    }
    Some(requirements)
}

/// The conjunction of the keys `markers`, `python` and `platform` of `dependency`. `None` if it has none of them.
fn format_poetry_marker(dependency: &Value) -> Option<String> {
    let markers = [
        get_string(&dependency["markers"]),
        dependency["python"].as_str().and_then(convert_poetry_python_constraint),
        dependency["platform"].as_str().map(|platform| format!("sys_platform == '{platform}'")),
    ];
    let conjunction = markers.iter().flatten().map(|marker| format!("({marker})")).join(" and ");
    (!conjunction.is_empty()).then_some(conjunction)
}

/// `dependency` is a version constraint, or a table with the key `version`.
fn format_poetry_specifiers(dependency: &Value) -> String {
    let constraint = dependency.as_str().or(dependency["version"].as_str());
    convert_poetry_constraint(constraint.unwrap_or("*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn egg_requirements_exclude_extras() {
        let text = "a>=1\n\n[docs]\nb\n\n[:os_name=='nt']\nc\n\n[test:os_name=='nt']\nd\n";
        assert_eq!(parse_egg_requirements(text), ["a>=1", "c; os_name=='nt'"]);
    }
}
