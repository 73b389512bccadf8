//! Expands one script test into a test for each backend. Both formats have these keys in a test.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use regex::regex;

use super::scope::Scope;
use super::sections::{self, GlobCompiler, list_items, read_entries, read_selection};
use crate::diagnostic::suggest_spelling;
use crate::model::{Globs, PathFilter, Test, TestKind, test_variables};
use crate::yaml::{Fields, Node};

/// The backends that need no definition, each with its device paths. The device is present if any of them exists.
const BUILT_IN_BACKENDS: [(&str, &[&str]); 2] = [("cpu", &[]), ("gpu", &["/dev/nvidiactl", "/dev/dxg"])];

/// Reads `name`, `tags`, `wheel` and `backends` from `fields`, and returns a copy of `test` for each selected backend.
pub fn expand_backends(mut test: Test, fields: &mut Fields, scope: &Scope, compile: GlobCompiler) -> Result<Vec<Test>> {
    let name = read_names(fields.get("name"))?.pop().unwrap_or_default();
    let mut tags = read_names(fields.get("tags"))?;
    if fields.get_bool_or("wheel", false)? {
        tags.push(test_variables::WHEEL_TAG.to_owned());
    }
    set_variable(&mut test, test_variables::NAME, name);
    let Some(node) = fields.get("backends") else {
        set_variable(&mut test, test_variables::TAGS, tags.join(" "));
        return Ok(vec![test]);
    };
    let backends = Backends::read(node)?;
    backends.selected.iter().map(|backend| backends.create_test(backend, test.clone(), &tags, scope, compile)).collect()
}

/// The `backends` section of a test.
struct Backends<'a> {
    /// The names of the built-in backends and of those in `definitions`.
    known: Vec<String>,
    /// The names that are included and not excluded.
    selected: Vec<String>,
    /// The arguments that all backends share.
    arguments: Vec<String>,
    /// The path of the file that lists disabled cases.
    manifest: Option<&'a Node>,
    /// The map under `each`.
    definitions: Option<&'a Node>,
}

impl<'a> Backends<'a> {
    /// `node` is a map of settings, or only the list of backends to include.
    fn read(node: &'a Node) -> Result<Self> {
        let mut fields = Fields::new(node.is_map().then_some(node), "backends")?;
        let include = if node.is_map() { fields.get("include") } else { Some(node) };
        let exclude = fields.get("exclude");
        let arguments = fields.get_strings("args")?;
        let manifest = fields.get("disabled");
        let definitions = fields.get("each");
        fields.reject_unknown_keys()?;

        let built_in = BUILT_IN_BACKENDS.iter().map(|(name, _)| (*name).to_owned());
        let defined = read_entries(definitions)?.map(|(name, _)| name.clone());
        let known = built_in.chain(defined).unique().collect_vec();
        for item in list_items(include).chain(list_items(exclude)) {
            let name = item.expect_str()?;
            if !known.iter().any(|known_name| known_name == name) {
                let hint = suggest_spelling(name, &known).unwrap_or("define it under `each`".to_owned());
                return Err(item.error(format!("there is no backend `{name}`")).with_hint(hint).into());
            }
        }
        let mut selected = if include.is_some() { read_names(include)? } else { known.clone() };
        let excluded = read_names(exclude)?;
        selected.retain(|backend| !excluded.contains(backend));
        Ok(Self { known, selected, arguments, manifest, definitions })
    }

    /// Adds the files, requirements, variables and tags of `backend` to `test`.
    fn create_test(
        &self,
        backend: &str,
        mut test: Test,
        shared_tags: &[String],
        scope: &Scope,
        compile: GlobCompiler,
    ) -> Result<Test> {
        let mut definition = Fields::new(self.definitions.and_then(|map| map.get(backend)), "a backend")?;
        let mut files = definition.get_section("files")?;
        if let TestKind::Script { source_files, recipe_files, .. } = &mut test.kind {
            *source_files = extend_selection(source_files, files.get("source"), compile)?;
            *recipe_files = extend_selection(recipe_files, files.get("recipe"), compile)?;
        }
        files.reject_unknown_keys()?;
        test.run.extend(scope.read_requirements(definition.get("requirements"), str::to_owned)?);

        set_variable(&mut test, test_variables::BACKEND, backend.to_owned());
        set_variable(&mut test, &format_flag_name(backend), "1".to_owned());
        set_variable(&mut test, test_variables::DEVICE, read_device_paths(definition.get("device"), backend)?);
        let backend_arguments = definition.get_strings("args")?;
        let arguments = shlex::try_join(self.arguments.iter().chain(&backend_arguments).map(String::as_str))?;
        set_variable(&mut test, test_variables::ARGUMENTS, arguments);
        if let Some(manifest) = self.manifest {
            let text = sections::read_script_file(&scope.directory, manifest.expect_str()?, manifest)?;
            let cases = list_disabled_cases(&text, backend, &self.known);
            set_variable(&mut test, test_variables::DISABLED, cases.join("\n"));
        }
        let mut overrides = BTreeMap::new();
        for (name, value) in read_entries(definition.get("env"))? {
            overrides.insert(sections::validate_variable_name(name, value)?, value.expect_str()?.to_owned());
        }
        let mut tags = shared_tags.to_vec();
        tags.push(backend.to_owned());
        tags.extend(read_names(definition.get("tags"))?);
        definition.reject_unknown_keys()?;

        set_variable(&mut test, test_variables::TAGS, tags.join(" "));
        if let TestKind::Script { script, .. } = &mut test.kind {
            script.env.extend(overrides);
        }
        Ok(test)
    }
}

/// Sets a variable for the script of `test`, unless `value` is empty.
fn set_variable(test: &mut Test, name: &str, value: String) {
    if let TestKind::Script { script, .. } = &mut test.kind
        && !value.is_empty()
    {
        script.env.insert(name.to_owned(), value);
    }
}

/// The name of the variable that is `1` in the tests of `backend`.
fn format_flag_name(backend: &str) -> String {
    let suffix = backend.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("{}_{suffix}", test_variables::BACKEND)
}

/// The paths in `list`, or else those of the built-in `backend`, one per line.
fn read_device_paths(list: Option<&Node>, backend: &str) -> Result<String> {
    if let Some(list) = list {
        return Ok(list.expect_strings()?.join("\n"));
    }
    let built_in = BUILT_IN_BACKENDS.iter().find(|(name, _)| *name == backend);
    Ok(built_in.map(|(_, paths)| paths.join("\n")).unwrap_or_default())
}

fn read_names(list: Option<&Node>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for node in list_items(list) {
        let name = node.expect_str()?;
        if !regex!(r"^\w[\w.-]*$").is_match(name) {
            return Err(node.error(format!("`{name}` is not a name: use letters, digits, `_`, `.` and `-`")).into());
        }
        names.push(name.to_owned());
    }
    Ok(names)
}

/// The cases in `manifest` that apply to `backend`. A line is `case`, or `backend: case` for one backend only.
fn list_disabled_cases<'a>(manifest: &'a str, backend: &str, known_backends: &[String]) -> Vec<&'a str> {
    let mut cases = Vec::new();
    for line in manifest.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split_once(": ") {
            Some((name, case)) if name == backend => cases.push(case.trim()),
            Some((name, _)) if known_backends.iter().any(|known| known == name) => {}
            _ => cases.push(line),
        }
    }
    cases
}

fn extend_selection(selection: &PathFilter, node: Option<&Node>, compile: GlobCompiler) -> Result<PathFilter> {
    let additional = read_selection(node, compile)?;
    let concatenate = |first: &Globs, second: &Globs| compile([first.patterns(), second.patterns()].concat());
    Ok(PathFilter {
        include: concatenate(&selection.include, &additional.include)?,
        exclude: concatenate(&selection.exclude, &additional.exclude)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_prefix_limits_a_disabled_case_to_that_backend() {
        let manifest = "# comment\nall\n\ngpu:  slow\nsuite: case\n";
        let known = ["cpu", "gpu"].map(str::to_owned);
        assert_eq!(list_disabled_cases(manifest, "cpu", &known), ["all", "suite: case"]);
        assert_eq!(list_disabled_cases(manifest, "gpu", &known), ["all", "slow", "suite: case"]);
    }
}
