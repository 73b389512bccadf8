//! Drafts the recipe of a Python project, or of a pure wheel.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use regex::regex;
use serde_json::Value;

use super::marker::MarkerScope;
use super::metadata::Metadata;
use super::package_names::{PackageNames, normalize_name};
use super::project_files::{get_strings, list_entry_names, read_optional_text, read_optional_toml};
use super::requirement::Requirement;
use super::setuptools::SetupOptions;
use super::version::{matches_range, to_conda_range};
use super::{Dependency, RecipeDraft, WheelSource};
use crate::diagnostic::create_hinted_error;
use crate::fs;

/// In the order of preference.
const PYTHON_VERSIONS: [&str; 6] = ["3.12", "3.13", "3.14", "3.11", "3.10", "3.9"];

/// Build requirements that imply an extension module.
const EXTENSION_BUILDERS: [&str; 8] =
    ["cffi", "cython", "maturin", "meson-python", "nanobind", "pybind11", "scikit-build-core", "setuptools-rust"];

/// Build backends, and the executables that each one runs.
const BACKEND_EXECUTABLES: [(&str, [&str; 2]); 2] =
    [("scikit-build-core", ["cmake", "make"]), ("meson-python", ["ninja", "pkg-config"])];

/// Appended to the name of a module, these are the conventional files that define its version.
const VERSION_FILE_SUFFIXES: [&str; 6] =
    [".py", "/__init__.py", "/_version.py", "/version.py", "/__version__.py", "/__about__.py"];

/// The `[build-system]` table of a `pyproject.toml`, or its equivalent for a project without one.
struct BuildSystem {
    requirements: Vec<Requirement>,
}

impl BuildSystem {
    fn parse(pyproject: &Value, setup: &SetupOptions) -> Result<Self> {
        let requirements = match pyproject["build-system"].get("requires") {
            Some(requires) => get_strings(requires),
            None => [vec!["setuptools".to_owned()], setup.list_build_requirements()].concat(),
        };
        Ok(Self { requirements: parse_requirements(&requirements)? })
    }

    fn requires_any(&self, names: &[&str]) -> bool {
        self.requirements.iter().any(|requirement| names.contains(&requirement.name()))
    }

    fn compiles_rust(&self) -> bool {
        self.requires_any(&["maturin", "setuptools-rust"])
    }

    /// The executables that the backend runs, and that the project does not require itself.
    fn list_implicit_executables(&self) -> Vec<Dependency> {
        BACKEND_EXECUTABLES
            .into_iter()
            .filter(|(backend, _)| self.requires_any(&[backend]))
            .flat_map(|(_, executables)| executables)
            .filter(|executable| !self.requires_any(&[executable]))
            .map(Dependency::from)
            .collect()
    }
}

pub fn draft_wheel(directory: &Path, package_names: &PackageNames) -> Result<RecipeDraft> {
    let dist_info = list_entry_names(directory)?
        .into_iter()
        .find(|name| name.ends_with(".dist-info"))
        .context("the wheel has no `.dist-info`")?;
    let metadata = Metadata::from_dist_info(&directory.join(dist_info))?;
    let draft = create_common_draft(directory, metadata, true, Vec::new(), package_names)?;
    Ok(RecipeDraft { wheel: Some(WheelSource::File), ..draft })
}

pub fn draft_project(directory: &Path, package_names: &PackageNames) -> Result<RecipeDraft> {
    let pyproject = read_optional_toml(&directory.join("pyproject.toml"))?;
    let setup = SetupOptions::read(directory)?;
    let build_system = BuildSystem::parse(&pyproject, &setup)?;
    let is_compiled = build_system.requires_any(&EXTENSION_BUILDERS)
        || pyproject["tool"]["setuptools"].get("ext-modules").is_some()
        || setup.has_extension_modules();
    let metadata = Metadata::from_project(directory, &pyproject, &setup)?;

    let mut draft = create_common_draft(directory, metadata, !is_compiled, setup.list_modules(), package_names)?;
    draft.wheel = Some(WheelSource::Project);
    if draft.version.is_empty() {
        draft.version = find_version_in_code(directory, &pyproject, &draft.test_imports)?.unwrap_or_default();
    }
    add_build_requirements(&mut draft, &build_system, package_names)?;
    if build_system.requires_any(&["setuptools-scm", "hatch-vcs", "flit-scm"]) {
        draft.version_variables.push("SETUPTOOLS_SCM_PRETEND_VERSION");
    }
    if is_compiled {
        draft.languages = list_languages(directory, &build_system)?;
    }
    Ok(draft)
}

/// The part of a draft that does not depend on how the package is built. `declared_modules` are imported by the test
/// if the project's layout shows no module.
fn create_common_draft(
    directory: &Path,
    metadata: Metadata,
    is_pure: bool,
    declared_modules: Vec<String>,
    package_names: &PackageNames,
) -> Result<RecipeDraft> {
    let Some(name) = metadata.name else {
        let message = format!("`{}` does not name its package", directory.display());
        return Err(create_hinted_error(message, "give `name` under `[project]` in `pyproject.toml`"));
    };
    let python_range = to_conda_range(&metadata.requires_python.unwrap_or_default());
    let is_supported = |version: &&str| matches_range(&python_range, &format!("{version}.99"));
    let Some(build_version) = PYTHON_VERSIONS.into_iter().find(is_supported) else {
        bail!("`{name}` requires Python {python_range}, which no version from 3.9 to 3.14 satisfies");
    };
    let mut draft = RecipeDraft {
        name: normalize_name(&name),
        version: metadata.version.unwrap_or_default(),
        source_directory: directory.to_owned(),
        python_version: Some(build_version),
        host_requirements: vec!["python".into()],
        test_imports: find_top_level_modules(directory, &name)?,
        summary: metadata.summary,
        homepage: metadata.homepage,
        notes: metadata.notes,
        ..RecipeDraft::default()
    };
    draft.set_license(metadata.license.as_deref());
    for command in &metadata.commands {
        draft.test_commands.push(format!("command -v {}", shlex::try_quote(command)?));
    }
    if draft.test_imports.is_empty() {
        draft.test_imports = declared_modules;
    }
    if draft.test_imports.is_empty() {
        draft.notes.push("no module was found to import; add a test under `tests`".to_owned());
    }
    if metadata.requirements.is_none() {
        draft.notes.push("the project's files list no dependencies; add any that it has under `run`".to_owned());
    }
    let requirements = parse_requirements(&metadata.requirements.unwrap_or_default())?;
    add_run_requirements(&mut draft, &requirements, &python_range, is_pure, package_names)?;
    Ok(draft)
}

fn parse_requirements(texts: &[String]) -> Result<Vec<Requirement>> {
    texts.iter().map(|text| Requirement::parse(text)).collect()
}

/// A requirement, and where its marker is true.
type ScopedRequirement<'a> = (&'a Requirement, MarkerScope);

/// The `requirements` that apply on some platform to some version of Python in `python_range`.
fn select_requirements<'a>(requirements: &'a [Requirement], python_range: &str) -> Result<Vec<ScopedRequirement<'a>>> {
    let mut selected = Vec::new();
    for requirement in requirements {
        let scope = requirement.evaluate_marker(python_range)?;
        if !scope.is_empty() {
            selected.push((requirement, scope));
        }
    }
    Ok(selected)
}

/// Also decides whether the package is noarch. A noarch package is built once, so it can have no conditions.
fn add_run_requirements(
    draft: &mut RecipeDraft,
    requirements: &[Requirement],
    python_range: &str,
    is_pure: bool,
    package_names: &PackageNames,
) -> Result<()> {
    let selected = select_requirements(requirements, python_range)?;
    let conditional_name = find_conditional_requirement(&selected);
    if is_pure && conditional_name.is_none() {
        draft.noarch = Some("python");
        draft.run_requirements.push(format!("python {python_range}").as_str().into());
        for (requirement, _) in selected.iter().filter(|(_, scope)| scope.includes_linux()) {
            draft.run_requirements.push(requirement.to_conda_spec(package_names, &mut draft.notes).as_str().into());
        }
        return Ok(());
    }
    if is_pure && let Some(name) = conditional_name {
        draft.notes.push(format!("the package is not `noarch`, because the marker of `{name}` needs a condition"));
    }
    draft.run_requirements.push("python".into());
    for requirement in &selected {
        draft.run_requirements.push(convert_requirement(requirement, package_names, &mut draft.notes));
    }
    Ok(())
}

/// The name of a requirement that one noarch package cannot have unconditionally on Linux. It can have a backport,
/// which newer versions of Python install and ignore, unless another requirement names the same package.
fn find_conditional_requirement<'a>(requirements: &[ScopedRequirement<'a>]) -> Option<&'a str> {
    let linux_requirements = requirements.iter().filter(|(_, scope)| scope.includes_linux()).collect_vec();
    let name_counts = linux_requirements.iter().counts_by(|(requirement, _)| requirement.name());
    let (requirement, _) = linux_requirements.into_iter().find(|(requirement, scope)| {
        let is_only_backport = scope.is_backport() && name_counts[requirement.name()] == 1;
        !scope.includes_all_of_linux() && !is_only_backport
    })?;
    Some(requirement.name())
}

/// Adds to `notes` only if the requirement applies on Linux, since the channels are read for no other system.
fn convert_requirement(
    (requirement, scope): &ScopedRequirement,
    package_names: &PackageNames,
    notes: &mut Vec<String>,
) -> Dependency {
    let mut new_notes = Vec::new();
    let spec = requirement.to_conda_spec(package_names, &mut new_notes);
    if scope.includes_linux() {
        notes.extend(new_notes);
    }
    Dependency { spec, condition: scope.format_condition() }
}

fn add_build_requirements(
    draft: &mut RecipeDraft,
    build_system: &BuildSystem,
    package_names: &PackageNames,
) -> Result<()> {
    // A noarch package is built with one version of Python.
    let python_range = match draft.python_version {
        Some(version) if draft.noarch.is_some() => format!("{version}.*"),
        _ => String::new(),
    };
    for scoped_requirement in select_requirements(&build_system.requirements, &python_range)? {
        let dependency = convert_requirement(&scoped_requirement, package_names, &mut draft.notes);
        let (requirement, _) = scoped_requirement;
        if ["cmake", "ninja"].contains(&requirement.name()) {
            draft.build_requirements.push(dependency);
        } else {
            draft.host_requirements.push(dependency);
        }
    }
    draft.build_requirements.extend(build_system.list_implicit_executables());
    Ok(())
}

/// The languages of the extension modules of the project in `directory`.
fn list_languages(directory: &Path, build_system: &BuildSystem) -> Result<Vec<&'static str>> {
    let entries = fs::walk(directory, |path, _| !path.to_string_lossy().starts_with('.'))?;
    let mut languages = vec!["c"];
    if build_system.requires_any(&["scikit-build-core"]) || entries.iter().any(|(path, _)| is_cxx_source(path)) {
        languages.push("cxx");
    }
    if build_system.compiles_rust() {
        languages.push("rust");
    }
    Ok(languages)
}

fn is_cxx_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| matches!(extension.to_str(), Some("cc" | "cpp" | "cxx")))
}

/// The directories that may contain the project's top-level modules.
fn list_module_roots(directory: &Path) -> Vec<PathBuf> {
    ["src", "python", "lib", ""].into_iter().map(|name| directory.join(name)).filter(|root| root.is_dir()).collect()
}

/// The module named like the project, or else every package other than tests, documentation and the like.
fn find_top_level_modules(directory: &Path, project_name: &str) -> Result<Vec<String>> {
    let project_name = normalize_name(project_name);
    let mut packages = Vec::new();
    let mut top_level_text = String::new();
    for root in list_module_roots(directory) {
        for name in list_entry_names(&root)? {
            if name.ends_with(".egg-info") {
                top_level_text = read_optional_text(&root.join(&name).join("top_level.txt"))?;
            }
            let is_package = root.join(&name).join("__init__.py").is_file();
            let module = if is_package { Some(name.as_str()) } else { name.strip_suffix(".py") };
            let Some(module) = module.filter(|module| regex!(r"^[A-Za-z]\w*$").is_match(module)) else { continue };
            if normalize_name(module) == project_name {
                return Ok(vec![module.to_owned()]);
            }
            let auxiliary_names = regex!(r"^(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|src)$");
            if is_package && !auxiliary_names.is_match(module) {
                packages.push(module.to_owned());
            }
        }
    }
    // An extension module has no file until it is built, but `top_level.txt` lists it.
    match top_level_text.lines().find(|module| normalize_name(module) == project_name) {
        Some(module) => Ok(vec![module.to_owned()]),
        None => Ok(packages),
    }
}

/// The dynamic version that a build backend would read from the source of `modules` or from a configured file.
fn find_version_in_code(directory: &Path, pyproject: &Value, modules: &[String]) -> Result<Option<String>> {
    let tool = &pyproject["tool"];
    if let Some(version_file) = tool["setuptools"]["dynamic"]["version"]["file"].as_str() {
        return Ok(Some(read_optional_text(&directory.join(version_file))?.trim().to_owned()));
    }
    let mut candidates = Vec::new();
    if let Some(version_file) = tool["hatch"]["version"]["path"].as_str() {
        candidates.push(directory.join(version_file));
    }
    for root in list_module_roots(directory) {
        for (module, suffix) in modules.iter().cartesian_product(VERSION_FILE_SUFFIXES) {
            candidates.push(root.join(format!("{module}{suffix}")));
        }
    }
    candidates.push(directory.join("Cargo.toml"));

    let assignment = regex!(r#"(?mi)^(?:__version__|version)\s*(?::\s*\w+\s*)?=\s*["'](\d[^"']*)["']"#);
    for path in candidates {
        if let Some(captures) = assignment.captures(&read_optional_text(&path)?) {
            return Ok(Some(captures[1].to_owned()));
        }
    }
    Ok(None)
}
