//! Reads recipe.yaml's `tests`, from a recipe or from a package's `info/tests/tests.yaml`.

use std::sync::Arc;

use anyhow::Result;

use super::script::read_script;
use crate::diagnostic::{File, suggest_spelling};
use crate::model::{ContentsTest, FileExpectation, Globs, HostEnvironment, Platforms, Test, TestKind, Variant};
use crate::recipe::backends;
use crate::recipe::directory::RecipeDirectory;
use crate::recipe::scope::Scope;
use crate::recipe::sections::{list_items, read_selection};
use crate::yaml::{self, Fields, Node};

const TEST_KINDS: [&str; 7] = ["script", "python", "perl", "r", "ruby", "downstream", "package_contents"];

/// If `test` has the keys of several kinds, rattler-build prefers a language to `script`.
pub fn find_test_kind(test: &Node) -> Option<&'static str> {
    ["python", "perl", "r", "ruby"].into_iter().chain(TEST_KINDS).find(|kind| test.get_nullable(kind).is_some())
}

/// Reads the tests that a package stores in rattler-build's layout.
pub fn read_stored_tests(file: &Arc<File>, platforms: Platforms) -> Result<Vec<Test>> {
    let directory = RecipeDirectory::new(file.path.parent().unwrap_or(&file.path), false);
    let scope = Scope::new(directory, Variant::new(), platforms, &Arc::new(HostEnvironment::default()));
    read_tests(Some(&yaml::parse(file, yaml::DuplicateKeys::Reject)?), true, &scope)
}

/// `is_python_independent` is set for a package that has `site-packages` at its root.
pub fn read_tests(list: Option<&Node>, is_python_independent: bool, scope: &Scope) -> Result<Vec<Test>> {
    let site_packages = if is_python_independent { "site-packages" } else { "lib/python*/site-packages" };
    let mut tests = Vec::new();
    for node in list_items(list) {
        let mut fields = Fields::new(node, "a test")?;
        let Some(kind) = find_test_kind(node) else {
            let hint = node.expect_map()?.keys().find_map(|key| suggest_spelling(key, TEST_KINDS));
            return Err(node.error(format!("a test needs one of {}", TEST_KINDS.join(", "))).with_hint(hint).into());
        };
        if kind == "script" {
            let test = read_script_test(fields.get(kind), &mut fields, scope)?;
            let expanded = backends::expand_backends(test, &mut fields, scope, Globs::new)?;
            tests.extend(expanded.into_iter().filter(|test| !is_empty_test(test)));
        } else {
            tests.push(Test::new(read_declarative_test(kind, &mut fields, site_packages)?));
        }
        fields.reject_unknown_keys()?;
    }
    Ok(tests)
}

/// Whether the conditions of `test` have left nothing to run, install or copy.
fn is_empty_test(test: &Test) -> bool {
    let TestKind::Script { script, source_files, recipe_files, .. } = &test.kind else { return false };
    let has_files = !source_files.is_empty() || !recipe_files.is_empty();
    script.content.trim().is_empty() && test.run.is_empty() && test.build.is_empty() && !has_files
}

/// Reads a test of any `kind` except `script`.
fn read_declarative_test(kind: &'static str, test: &mut Fields, site_packages: &str) -> Result<TestKind> {
    let body = test.get(kind);
    if kind == "downstream" {
        return Ok(TestKind::Downstream(test.get_required(kind)?.expect_str()?.to_owned()));
    }
    let mut fields = Fields::new(body, kind)?;
    let test_kind = match kind {
        "python" => TestKind::Python {
            imports: fields.get_strings("imports")?,
            versions: fields.get_strings("python_version")?,
            pip_check: fields.get_bool_or("pip_check", true)?,
        },
        "perl" => TestKind::Perl(fields.get_strings("uses")?),
        "r" => TestKind::R(fields.get_strings("libraries")?),
        "ruby" => TestKind::Ruby(fields.get_strings("requires")?),
        _ => TestKind::Contents(read_contents(&mut fields, site_packages)?),
    };
    fields.reject_unknown_keys()?;
    Ok(test_kind)
}

fn read_script_test(body: Option<&Node>, fields: &mut Fields, scope: &Scope) -> Result<Test> {
    let mut requirements = fields.get_section("requirements")?;
    let mut files = fields.get_section("files")?;
    let mut script = read_script(body, &scope.directory)?.unwrap_or_default();
    script.passed_variables = fields.get_strings("passed_variables")?;
    let test = Test {
        kind: TestKind::Script {
            script,
            source_files: read_selection(files.get("source"), Globs::new)?,
            recipe_files: read_selection(files.get("recipe"), Globs::new)?,
            installs_files: true,
        },
        run: scope.read_requirements(requirements.get("run"), str::to_owned)?,
        build: scope.read_requirements(requirements.get("build"), str::to_owned)?,
        script_imports: Vec::new(),
    };
    requirements.reject_unknown_keys()?;
    files.reject_unknown_keys()?;
    Ok(test)
}

fn read_contents(fields: &mut Fields, site_packages: &str) -> Result<ContentsTest> {
    let strict = fields.get_bool_or("strict", false)?;
    let mut expectations = Vec::new();
    for section in ["files", "include", "bin", "lib", "site_packages"] {
        let Some(node) = fields.get(section) else { continue };
        let (present, absent) = if node.is_map() {
            let mut lists = Fields::new(node, section)?;
            let present = lists.get("exists");
            let absent = lists.get("not_exists");
            lists.reject_unknown_keys()?;
            (present, absent)
        } else {
            (Some(node), None)
        };
        for item in list_items(present) {
            expectations.push(read_expectation(item, section, true, site_packages)?);
        }
        for item in list_items(absent) {
            expectations.push(read_expectation(item, section, false, site_packages)?);
        }
    }
    Ok(ContentsTest { expectations, strict })
}

fn read_expectation(item: &Node, section: &str, exists: bool, site_packages: &str) -> Result<FileExpectation> {
    let name = item.expect_str()?;
    let any_of = list_patterns(section, name, site_packages);
    Globs::new(any_of.clone()).map_err(|error| item.error(error))?;
    Ok(FileExpectation { label: format!("{section} `{name}`"), any_of, exists })
}

/// The alternative glob patterns for the item `name` in `section`. `site_packages` is the pattern for that directory.
fn list_patterns(section: &str, name: &str, site_packages: &str) -> Vec<String> {
    match section {
        "include" | "bin" => vec![format!("{section}/{name}")],
        "lib" if name.contains(".so") || name.ends_with(".a") => vec![format!("lib/{name}")],
        "lib" => vec![
            format!("lib/{name}.so"),
            format!("lib/{name}.so.*"),
            format!("lib/lib{name}.so"),
            format!("lib/lib{name}.so.*"),
        ],
        "site_packages" if name.contains('/') || name.ends_with(".py") => vec![format!("{site_packages}/{name}")],
        "site_packages" => {
            let module = format!("{site_packages}/{}", name.replace('.', "/"));
            vec![format!("{module}.py"), format!("{module}/__init__.py")]
        }
        _ => vec![name.to_owned()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_section_expands_a_name_to_its_paths() {
        let cases: [(&str, &str, &[&str]); 5] = [
            ("files", "share/*", &["share/*"]),
            ("bin", "tool", &["bin/tool"]),
            ("lib", "libz.a", &["lib/libz.a"]),
            ("lib", "z", &["lib/z.so", "lib/z.so.*", "lib/libz.so", "lib/libz.so.*"]),
            ("site_packages", "a.b", &["site-packages/a/b.py", "site-packages/a/b/__init__.py"]),
        ];
        for (section, name, expected) in cases {
            assert_eq!(list_patterns(section, name, "site-packages"), expected);
        }
    }
}
