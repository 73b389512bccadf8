//! Drafts the recipe of a CMake project from its top-level `CMakeLists.txt`. Conditions are not evaluated.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use regex::{Captures, regex};

use super::package_names::PackageNames;
use super::project_files::read_optional_text;
use super::version::{find_version, matches_range};
use super::{ContentsTest, RecipeDraft};
use crate::diagnostic::create_hinted_error;

/// Names in `find_package`, and the different names that conda-forge uses.
const CONDA_FORGE_NAMES: [(&str, &str); 11] = [
    ("BLAS", "libblas"),
    ("Boost", "libboost-devel"),
    ("CURL", "libcurl"),
    ("Eigen3", "eigen"),
    ("JPEG", "libjpeg-turbo"),
    ("LAPACK", "liblapack"),
    ("PNG", "libpng"),
    ("Protobuf", "libprotobuf"),
    ("Python3", "python"),
    ("SQLite3", "libsqlite"),
    ("TIFF", "libtiff"),
];

/// Names in `find_package` that the compilers provide.
const COMPILER_PACKAGES: [&str; 2] = ["OpenMP", "Threads"];

/// Bounds the growth of a variable that is repeatedly appended to itself. In characters.
const MAX_ARGUMENT_LENGTH: usize = 1000;

struct Command {
    /// In lower case.
    name: String,
    arguments: Vec<String>,
}

/// The commands of a `CMakeLists.txt`, in order.
struct ListFile {
    commands: Vec<Command>,
}

impl ListFile {
    /// A variable reference expands to the value of the last preceding `set`.
    fn parse(text: &str) -> Self {
        let string_or_comment = regex!(r#"(?s)("(?:[^"\\]|\\.)*")|#\[=*\[.*?\]=*\]|#[^\n]*"#);
        let command_pattern = regex!(r#"(?ms)^[ \t]*(\w+)\s*\(((?:"(?:[^"\\]|\\.)*"|[^")])*)"#);
        let argument_pattern = regex!(r#"(?s)"(?:[^"\\]|\\.)*"|\S+"#);

        let code = string_or_comment.replace_all(text, "$1");
        let mut variables = BTreeMap::new();
        let mut commands = Vec::new();
        for captures in command_pattern.captures_iter(&code) {
            let name = captures[1].to_lowercase();
            let arguments: Vec<String> = argument_pattern
                .find_iter(&captures[2])
                .map(|argument| expand_argument(argument.as_str(), &variables))
                .collect();
            if name == "set"
                && let [variable, value, ..] = arguments.as_slice()
            {
                variables.insert(variable.clone(), value.clone());
            }
            commands.push(Command { name, arguments });
        }
        Self { commands }
    }

    /// The arguments of each call of the command `name`.
    fn find_calls(&self, name: &'static str) -> impl Iterator<Item = &[String]> {
        self.commands.iter().filter(move |command| command.name == name).map(|command| command.arguments.as_slice())
    }

    fn has_call(&self, name: &'static str) -> bool {
        self.find_calls(name).next().is_some()
    }

    /// The value in the first `set` of a variable whose name ends with `suffix`, other than CMake's own variables.
    fn find_variable(&self, suffix: &str) -> Option<&String> {
        let is_match = |name: &String| name.ends_with(suffix) && !name.starts_with("CMAKE_");
        self.find_calls("set").find(|arguments| arguments.first().is_some_and(is_match))?.get(1)
    }

    /// The version in variables such as `X_VERSION_MAJOR`, `X_MAJOR_VERSION` or `X_VERSION`.
    fn find_version_in_variables(&self) -> Option<String> {
        let find_component = |name| {
            self.find_variable(&format!("VERSION_{name}")).or_else(|| self.find_variable(&format!("{name}_VERSION")))
        };
        let components = ["MAJOR", "MINOR", "PATCH"].into_iter().map_while(find_component).join(".");
        find_version(&components).or_else(|| find_version(self.find_variable("_VERSION")?))
    }

    /// The policy version of `cmake_minimum_required`: the upper end if it is a range `MIN...MAX`.
    fn find_policy_version(&self) -> Option<String> {
        let mut arguments = self.find_calls("cmake_minimum_required").flatten();
        arguments.find_map(|argument| find_version(argument.rsplit("...").next()?))
    }

    /// The options to turn off. Tests, examples and the like are not packaged, and often download dependencies.
    fn list_options_to_disable(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for arguments in self.find_calls("option") {
            if let [name, _description, default, ..] = arguments
                && !default.eq_ignore_ascii_case("off")
                && enables_auxiliary_targets(name)
            {
                names.push(name.as_str());
            }
        }
        if self.find_calls("include").any(|arguments| arguments == ["CTest"]) {
            names.push("BUILD_TESTING");
        }
        names.into_iter().unique().collect()
    }

    /// The names in the calls of `find_package` with `REQUIRED`, without duplicates.
    fn list_required_packages(&self) -> Vec<&String> {
        let required_calls = self.find_calls("find_package").filter(|arguments| has_argument(arguments, "REQUIRED"));
        required_calls.filter_map(<[String]>::first).unique().collect()
    }
}

/// Removes the quotes of `argument`, and replaces each `${NAME}` by its value in `variables`.
fn expand_argument(argument: &str, variables: &BTreeMap<String, String>) -> String {
    let unquoted = argument.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(argument);
    let get_value = |reference: &Captures| variables.get(&reference[1]).cloned().unwrap_or_default();
    let expanded = regex!(r"\$\{(\w+)\}").replace_all(unquoted, get_value);
    expanded.replace("\\\"", "\"").chars().take(MAX_ARGUMENT_LENGTH).collect()
}

/// Whether the option `name` turns on tests, examples, benchmarks or documentation.
fn enables_auxiliary_targets(name: &str) -> bool {
    regex!(r"(?i)^(\w+_)?(test|testing|example|sample|benchmark|doc)s?$").is_match(name)
        && !regex!(r"(?i)(^|_)(no|disable|skip|without)_").is_match(name)
}

fn has_argument(arguments: &[String], expected: &str) -> bool {
    arguments.iter().any(|argument| argument == expected)
}

/// The argument that follows `keyword`.
fn find_keyword_value(arguments: &[String], keyword: &str) -> Option<String> {
    arguments.iter().skip_while(|argument| *argument != keyword).nth(1).cloned()
}

pub fn draft_project(directory: &Path, package_names: &PackageNames) -> Result<RecipeDraft> {
    let path = directory.join("CMakeLists.txt");
    let list_file = ListFile::parse(&read_optional_text(&path)?);
    let (name, project_arguments) = match list_file.find_calls("project").next() {
        Some([name, arguments @ ..]) if !name.is_empty() => (name, arguments),
        _ => {
            let message = format!("`{}` has no `project(NAME)`", path.display());
            return Err(create_hinted_error(message, "name the project's top directory"));
        }
    };
    let declared_version = find_keyword_value(project_arguments, "VERSION").and_then(|text| find_version(&text));
    let mut draft = RecipeDraft {
        name: name.clone(),
        version: declared_version.or_else(|| list_file.find_version_in_variables()).unwrap_or_default(),
        source_directory: directory.to_owned(),
        script: create_script(&list_file),
        languages: list_languages(&list_file, project_arguments),
        build_requirements: vec!["cmake".into(), "ninja".into()],
        is_library: list_file.has_call("add_library") || !list_file.has_call("add_executable"),
        contents_test: Some(ContentsTest::Files(vec!["{bin,include,lib}/*".to_owned()])),
        summary: find_keyword_value(project_arguments, "DESCRIPTION"),
        homepage: find_keyword_value(project_arguments, "HOMEPAGE_URL"),
        notes: vec!["CMake does not name a license; add `license` under `about`".to_owned()],
        ..RecipeDraft::default()
    };
    for cmake_name in list_file.list_required_packages() {
        add_requirement(&mut draft, cmake_name, package_names);
    }
    if list_file.has_call("fetchcontent_declare") || list_file.has_call("externalproject_add") {
        let note = "the project may download while it builds; add what it needs under `host` or `source`";
        draft.notes.push(note.to_owned());
    }
    Ok(draft)
}

fn list_languages(list_file: &ListFile, project_arguments: &[String]) -> Vec<&'static str> {
    let is_declared = |language: &str| has_argument(project_arguments, language);
    let is_enabled = |language: &str| {
        is_declared(language)
            || list_file.find_calls("enable_language").any(|arguments| has_argument(arguments, language))
    };
    // CMake enables C and C++ for a project that declares no language.
    let uses_default_languages = !is_declared("C") && !is_declared("Fortran");
    let mut languages = vec!["c"];
    if is_enabled("CXX") || uses_default_languages {
        languages.push("cxx");
    }
    if is_enabled("Fortran") {
        languages.push("fortran");
    }
    languages
}

/// Adds the requirement for `find_package(cmake_name)` to `draft`, or a note if no channel has the package.
fn add_requirement(draft: &mut RecipeDraft, cmake_name: &str, package_names: &PackageNames) {
    if COMPILER_PACKAGES.contains(&cmake_name) {
        return;
    }
    if cmake_name == "PkgConfig" {
        draft.build_requirements.push("pkg-config".into());
        return;
    }
    let mapping = CONDA_FORGE_NAMES.iter().find(|(name, _)| *name == cmake_name);
    let name = mapping.map_or(cmake_name, |(_, conda_forge_name)| conda_forge_name);
    if name.is_empty() {
        // The argument was a reference to an undefined variable.
        return;
    }
    match package_names.find_package(name).or_else(|| package_names.find_package(&format!("lib{name}"))) {
        Some(conda_name) => draft.host_requirements.push(conda_name.as_str().into()),
        None => draft.notes.push(format!("no channel has `{cmake_name}`, which CMake requires; add it under `host`")),
    }
}

fn create_script(list_file: &ListFile) -> Vec<String> {
    let mut configure =
        "cmake -S . -B _build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON".to_owned();
    // CMake 4 rejects a project that requests the policies of a version before 3.5.
    if list_file.find_policy_version().is_some_and(|version| matches_range("<3.5", &version)) {
        configure.push_str(" -DCMAKE_POLICY_VERSION_MINIMUM=3.5");
    }
    for option in list_file.list_options_to_disable() {
        configure.push_str(&format!(" -D{option}=OFF"));
    }
    vec![configure, "cmake --build _build -j \"$CPU_COUNT\"".to_owned(), "cmake --install _build".to_owned()]
}
