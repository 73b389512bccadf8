//! The direction of imports: the rows of docs/architecture.md, and no cycle between the files of one directory.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;
use regex::regex;

/// A source file: the path of its module, and its code without comments and unit tests.
struct Module {
    path: Vec<String>,
    code: String,
}

fn read_modules() -> Vec<Module> {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = Vec::new();
    for (file, _) in diecast::internals::walk(&source_directory, |_, _| true).unwrap() {
        let Some(stem) = file.to_str().unwrap().strip_suffix(".rs") else { continue };
        if !["lib", "main"].contains(&stem) {
            let text = std::fs::read_to_string(source_directory.join(&file)).unwrap();
            modules.push(parse_module(stem, &text));
        }
    }
    modules
}

fn parse_module(stem: &str, text: &str) -> Module {
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    Module {
        path: stem.trim_end_matches("/mod").split('/').map(str::to_owned).collect(),
        code: regex!(r"(?m)^\s*//.*$").replace_all(code, "").into_owned(),
    }
}

/// Rewrites each `a::{b, c::{d, e}}` in `code` to `a::b, a::c::d, a::c::e`.
fn expand_use_trees(code: &str) -> String {
    let innermost = regex!(r"((?:\w+::)+)\{([^{}]*)\}");
    let mut code = code.to_owned();
    while innermost.is_match(&code) {
        let expand =
            |tree: &regex::Captures| tree[2].split(',').map(|item| format!("{}{}", &tree[1], item.trim())).join(", ");
        code = innermost.replace_all(&code, expand).into_owned();
    }
    code
}

/// The absolute path of everything that `module` names through `crate::` or `super::`.
fn list_imports(module: &Module) -> Vec<Vec<String>> {
    let code = expand_use_trees(&module.code);
    let resolve = |written: regex::Match| {
        let mut path = module.path.clone();
        for segment in written.as_str().split("::") {
            match segment {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                name => path.push(name.to_owned()),
            }
        }
        path
    };
    regex!(r"\b(?:crate|super)(?:::\w+)+").find_iter(&code).map(resolve).collect()
}

/// The child of the module `parent` that is called `name`, or from which `parent` imports `name`.
fn find_child(modules: &[Module], parent: &[String], name: &str) -> Option<String> {
    let has_child = |name: &str| modules.iter().any(|module| module.path == [parent, &[name.to_owned()]].concat());
    if has_child(name) {
        return Some(name.to_owned());
    }
    let code = expand_use_trees(&modules.iter().find(|module| module.path == parent)?.code);
    let mut imports = regex!(r"(?:use|,) (\w+)(?:::\w+)*::(\w+)\b").captures_iter(&code);
    imports.find(|import| import[2] == *name && has_child(&import[1])).map(|import| import[1].to_owned())
}

/// Each pair of an importing and an imported module that have the same parent. A directory stands for all its files.
fn list_edges(modules: &[Module]) -> BTreeSet<(String, String)> {
    let mut edges = BTreeSet::new();
    for module in modules {
        for import in list_imports(module) {
            let depth = module.path.iter().zip(&import).take_while(|(own, other)| own == other).count();
            let parent = &module.path[..depth];
            if let Some(importer) = module.path.get(depth)
                && let Some(imported) = import.get(depth).and_then(|name| find_child(modules, parent, name))
                && imported != *importer
            {
                let qualify = |name: &String| parent.iter().chain([name]).join("::");
                edges.insert((qualify(importer), qualify(&imported)));
            }
        }
    }
    edges
}

fn find_cycles(modules: &[Module]) -> Vec<String> {
    let edges = list_edges(modules);
    let graph: DiGraphMap<&str, ()> = edges.iter().map(|(from, to)| (from.as_str(), to.as_str())).collect();
    let components = petgraph::algo::tarjan_scc(&graph).into_iter().filter(|component| component.len() > 1);
    components.map(|component| component.into_iter().sorted().join(", ")).collect()
}

#[test]
fn modules_import_only_from_lower_rows() {
    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Modules")).take_while(|line| line.starts_with('|'));
    let rows = table.map(|line| line.split('|').nth(1).unwrap()).collect_vec();
    let find_row = |module: &str| {
        let row = rows.iter().position(|row| row.contains(&format!("`{module}`")));
        row.unwrap_or_else(|| panic!("`{module}` is in no row"))
    };
    let edges = list_edges(&read_modules());
    assert!(edges.contains(&("pipeline".to_owned(), "packaging".to_owned())), "{edges:?}");
    let top_level = edges.iter().filter(|(importer, _)| !importer.contains("::"));
    let violations = top_level.filter(|(importer, imported)| find_row(imported) <= find_row(importer)).collect_vec();
    assert!(violations.is_empty(), "these import from their own row or a higher one: {violations:?}");
}

#[test]
fn files_of_one_directory_have_no_import_cycle() {
    let cycles = find_cycles(&read_modules());
    assert!(cycles.is_empty(), "these import each other:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_re_exports_and_subdirectories() {
    let modules = [
        ("top/mod", "mod first; mod second; pub use second::{Other, Item};"),
        ("top/first", "use super::{Item, Own};"),
        ("top/second/mod", "mod inner;"),
        ("top/second/inner", "fn call() { crate::top::first::run() }"),
        ("top/third", "use super::first::run;\n// super::third"),
    ];
    assert_eq!(find_cycles(&modules.map(|(stem, text)| parse_module(stem, text))), ["top::first, top::second"]);
}
