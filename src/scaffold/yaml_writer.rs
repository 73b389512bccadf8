//! Formats a draft as YAML. A string from a project's files stays a string: it never becomes a template, a number or
//! a comment.
//!
//! Each function returns a block of lines without a final newline. An empty block is omitted from its parent.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::regex;

use super::project_files::list_entry_names;
use super::{ContentsTest, Dependency, RecipeDraft, SourceOrigin, WheelSource};

/// Files that identify a directory as a build tree, a cache or a virtual environment.
const GENERATED_DIRECTORY_MARKERS: [&str; 3] = ["CMakeCache.txt", "CACHEDIR.TAG", "pyvenv.cfg"];

/// The entries of `build` that follow `string` in a recipe with the cpu, gpu and mkl variants.
const MATRIX_BUILD_ENTRIES: &str = r#"skip: backend == "mkl" and not x86_64
variant:
  # A client that names no build gets `gpu` if it has a GPU, and otherwise `cpu`.
  down_prioritize_variant: ${{ ["gpu", "cpu", "mkl"].index(backend) }}"#;

pub fn format_recipe(draft: &RecipeDraft, origin: &SourceOrigin, with_matrix: bool) -> Result<String> {
    let name = regex!(r"[^a-z0-9_.]+").replace_all(&draft.name.to_lowercase(), "-").trim_matches(['-', '.']).to_owned();
    let version = regex!(r"[^0-9A-Za-z_.+!]").replace_all(&draft.version, "_");
    let sections = [
        format_mapping("context", [format!("version: \"{version}\"")]),
        format_mapping("package", [format_entry("name", &name), "version: ${{ version }}".to_owned()]),
        format_source(draft, origin, &version)?,
        format_build(draft, with_matrix),
        format_requirements(draft, &name, with_matrix),
        format_tests(draft),
        format_about(draft),
    ];
    Ok(sections.iter().filter(|section| !section.is_empty()).join("\n\n") + "\n")
}

/// The text of `variants.yaml`, with its final newline. Empty if the recipe needs no variant file.
pub fn format_variants(draft: &RecipeDraft, with_matrix: bool) -> String {
    let mut text = String::new();
    if with_matrix {
        text.push_str("backend: [cpu, gpu, mkl]\n");
    }
    if let Some(version) = draft.python_version {
        text.push_str(&format!("python: [\"{version}\"]\n"));
    }
    if let Some(version) = draft.r_version {
        text.push_str(&format!("r_base: [\"{version}\"]\n"));
    }
    for language in draft.languages.iter().filter(|language| **language != "rust") {
        text.push_str(&format!("{language}_compiler_version: [\"14\"]\n"));
    }
    if !draft.languages.is_empty() {
        text.push_str("c_stdlib: [sysroot]\nc_stdlib_version: [\"2.28\"]\n");
    }
    text
}

fn format_source(draft: &RecipeDraft, origin: &SourceOrigin, package_version: &str) -> Result<String> {
    let entries = match *origin {
        SourceOrigin::Pypi { name, version, sha256 } => {
            let version = if version == package_version { "${{ version }}".to_owned() } else { format_scalar(version) };
            vec![format_entry("pypi", name), format!("version: {version}"), format!("sha256: {sha256}")]
        }
        SourceOrigin::Local { recipe: recipe_directory } => {
            let path = pathdiff::diff_paths(&draft.source_directory, recipe_directory)
                .context("the project has no path relative to the recipe directory")?;
            let path = path.to_string_lossy();
            let exclusions = list_exclusions(&draft.source_directory, recipe_directory)?;
            vec![
                format_entry("path", if path.is_empty() { "." } else { &path }),
                format_mapping("filter", [format_sequence("exclude", format_scalars(&exclusions))]),
            ]
        }
    };
    Ok(format_mapping("source", entries))
}

/// Globs for the recipe's directory and for generated directories. Build tools would treat the former as a part of
/// the project, and reuse the stale caches in the latter.
fn list_exclusions(source_directory: &Path, recipe_directory: &Path) -> Result<Vec<String>> {
    let mut globs = Vec::new();
    if let Ok(relative_path) = recipe_directory.strip_prefix(source_directory)
        && relative_path != Path::new("")
    {
        globs.push(globset::escape(&relative_path.to_string_lossy()));
    }
    for name in list_entry_names(source_directory)? {
        let directory = source_directory.join(&name);
        if GENERATED_DIRECTORY_MARKERS.iter().any(|marker| directory.join(marker).exists()) {
            globs.push(globset::escape(&name));
        }
    }
    Ok(globs)
}

fn format_build(draft: &RecipeDraft, with_matrix: bool) -> String {
    let mut entries = vec!["number: 0".to_owned()];
    if with_matrix {
        let python_tag = if draft.python_version.is_some() { "py${{ python | version_to_buildstring }}" } else { "" };
        entries.push(["string: ${{ backend }}_", python_tag, "h${{ hash }}_${{ build_number }}"].concat());
        entries.push(MATRIX_BUILD_ENTRIES.to_owned());
    } else if let Some(kind) = draft.noarch {
        entries.push(format_entry("noarch", kind));
    }
    entries.push(format_mapping("dynamic_linking", [format_sequence("rpaths", format_scalars(&draft.rpaths))]));
    entries.push(format_script(draft, with_matrix));
    if let Some(source) = draft.wheel {
        let entry = match source {
            WheelSource::File => format_entry("file", "*.whl"),
            WheelSource::Project => format_entry("project", "."),
        };
        entries.push(format_mapping("wheel", [entry]));
    }
    format_mapping("build", entries)
}

fn format_script(draft: &RecipeDraft, with_matrix: bool) -> String {
    let mut variables = draft.version_variables.iter().map(|name| format!("{name}: ${{{{ version }}}}")).collect_vec();
    if with_matrix {
        variables.push("BACKEND: ${{ backend }}  # turn this into the project's own option".to_owned());
    }
    let commands = format_scalars(&draft.script);
    if variables.is_empty() {
        return format_sequence("script", commands);
    }
    format_mapping("script", [format_mapping("env", variables), format_sequence("content", commands)])
}

fn format_requirements(draft: &RecipeDraft, package_name: &str, with_matrix: bool) -> String {
    let mut build = draft.languages.iter().map(|language| format!("${{{{ compiler(\"{language}\") }}}}")).collect_vec();
    if !draft.languages.is_empty() {
        build.push("${{ stdlib(\"c\") }}".to_owned());
    }
    build.extend(format_dependencies(&draft.build_requirements));
    let mut host = format_dependencies(&draft.host_requirements);
    let mut run = format_dependencies(&draft.run_requirements);
    if with_matrix {
        host.push(format_backend_requirement("mkl", "mkl-devel"));
        host.push(format_backend_requirement("gpu", "cuda-cudart-dev 12.*"));
        run.push(format_backend_requirement("gpu", "__cuda"));
    }
    let mut run_exports = Vec::new();
    if draft.is_library {
        run_exports.push(format!("${{{{ pin_subpackage(\"{package_name}\", upper_bound=\"x.x\") }}}}"));
    }
    let entries = [
        format_sequence("build", build),
        format_sequence("host", host),
        format_sequence("run", run),
        format_sequence("run_exports", run_exports),
    ];
    format_mapping("requirements", entries)
}

fn format_dependencies(dependencies: &[Dependency]) -> Vec<String> {
    let format_dependency = |dependency: &Dependency| match &dependency.condition {
        Some(condition) => format!("if: {condition}\n{}", format_entry("then", &dependency.spec)),
        None => format_scalar(&dependency.spec),
    };
    dependencies.iter().map(format_dependency).collect()
}

fn format_backend_requirement(backend: &str, spec: &str) -> String {
    format!("if: backend == \"{backend}\"\nthen: {spec}")
}

fn format_tests(draft: &RecipeDraft) -> String {
    let contents = match &draft.contents_test {
        Some(ContentsTest::Files(globs)) => format_sequence("files", format_scalars(globs)),
        Some(ContentsTest::Executables(names)) => format_sequence("bin", format_scalars(names)),
        None => String::new(),
    };
    let tests = [
        format_mapping("python", [format_sequence("imports", format_scalars(&draft.test_imports))]),
        format_mapping("r", [format_sequence("libraries", format_scalars(&draft.test_r_libraries))]),
        format_mapping("package_contents", [contents]),
        format_sequence("script", format_scalars(&draft.test_commands)),
    ];
    format_sequence("tests", tests)
}

fn format_about(draft: &RecipeDraft) -> String {
    let mut entries = Vec::new();
    for (key, value) in [("summary", &draft.summary), ("homepage", &draft.homepage), ("license", &draft.license)] {
        if let Some(value) = value {
            entries.push(format_entry(key, value));
        }
    }
    entries.push(format_sequence("license_file", format_scalars(&draft.license_files)));
    format_mapping("about", entries)
}

/// `key`, with the blocks `entries` indented below it. Empty if all of `entries` are empty.
fn format_mapping(key: &str, entries: impl IntoIterator<Item = String>) -> String {
    let mut body = String::new();
    for entry in entries {
        for line in entry.lines() {
            body.push_str("\n  ");
            body.push_str(line);
        }
    }
    if body.is_empty() {
        return body;
    }
    format!("{key}:{body}")
}

/// `key`, with the blocks `items` as a sequence below it. Empty if all of `items` are empty.
fn format_sequence(key: &str, items: impl IntoIterator<Item = String>) -> String {
    let items = items.into_iter().filter(|item| !item.is_empty());
    format_mapping(key, items.map(|item| format!("- {}", item.replace('\n', "\n  "))))
}

fn format_entry(key: &str, value: &str) -> String {
    format!("{key}: {}", format_scalar(value))
}

fn format_scalars(values: &[String]) -> Vec<String> {
    values.iter().map(|value| format_scalar(value)).collect()
}

/// `value` on one line, quoted as far as YAML and Jinja require.
fn format_scalar(value: &str) -> String {
    let value = value.replace(|character: char| character.is_control() || character == '\u{feff}', " ");
    let value = value.trim();
    if is_plain_scalar(value) {
        return value.to_owned();
    }
    let quoted = serde_json::Value::from(value).to_string();
    if !value.contains("{{") && !value.contains("{%") {
        return quoted;
    }
    // Template delimiters survive rendering only as the result of a Jinja string literal.
    let literal = quoted.replace('{', r"\u007b").replace('}', r"\u007d");
    format!("'${{{{ {} }}}}'", literal.replace('\'', "''"))
}

/// Whether YAML reads `value` as this string without quotes.
fn is_plain_scalar(value: &str) -> bool {
    let is_keyword = regex!(r"(?i)^(true|false|yes|no|on|off|null|y|n)$").is_match(value);
    let has_safe_characters = regex!(r#"^(\pL|\.\.?/|\.\.?$)[\w ./+*,<>=!~()'"$@:-]*$"#).is_match(value);
    has_safe_characters && !is_keyword && !value.contains(": ") && !value.ends_with(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_are_quoted_unless_yaml_reads_them_as_strings() {
        for (value, expected) in [
            ("numpy >=1.2", "numpy >=1.2"),
            ("../lib", "../lib"),
            ("two\nlines ", "two lines"),
            ("No", "\"No\""),
            ("1.10", "\"1.10\""),
            ("a: b", "\"a: b\""),
            ("a # b", "\"a # b\""),
            ("", "\"\""),
            ("{{ a }}", r#"'${{ "\u007b\u007b a \u007d\u007d" }}'"#),
        ] {
            assert_eq!(format_scalar(value), expected, "{value}");
        }
    }
}
