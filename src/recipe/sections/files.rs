//! Reads glob patterns, file selections and relative paths.

use std::path::{Component, Path};

use anyhow::Result;

use crate::model::{Globs, PathFilter, format_late_variable};
use crate::yaml::{Fields, Node};

/// [`Globs::new`] or [`Globs::from_shell_patterns`].
pub type GlobCompiler = fn(Vec<String>) -> Result<Globs>;

pub fn read_globs(list: Option<&Node>, compile: GlobCompiler) -> Result<Globs> {
    let Some(list) = list else { return Ok(Globs::default()) };
    let patterns = list.expect_strings()?.iter().map(|pattern| make_relative(pattern)).collect();
    compile(patterns).map_err(|error| list.error(error).into())
}

/// Removes the variable that names the directory from which `pattern` is matched, as in `{{ PREFIX }}/lib`.
fn make_relative(pattern: &str) -> String {
    const DIRECTORIES: [(&str, &str); 5] = [
        ("PREFIX", "."),
        ("SRC_DIR", "."),
        ("RECIPE_DIR", "."),
        ("SP_DIR", "lib/python*/site-packages"),
        ("STDLIB_DIR", "lib/python*"),
    ];
    for (name, directory) in DIRECTORIES {
        if let Some(rest) = pattern.strip_prefix(&format_late_variable(name))
            && (rest.is_empty() || rest.starts_with('/'))
        {
            return format!("{directory}{rest}");
        }
    }
    pattern.to_owned()
}

/// Reads a list of patterns, or a map with `include` and `exclude`.
pub fn read_selection(node: Option<&Node>, compile: GlobCompiler) -> Result<PathFilter> {
    if !node.is_some_and(Node::is_map) {
        return Ok(PathFilter::from_include(read_globs(node, compile)?));
    }
    let mut fields = Fields::new(node, "a file list")?;
    let include = read_globs(fields.get("include"), compile)?;
    let exclude = read_globs(fields.get("exclude"), compile)?;
    fields.reject_unknown_keys()?;
    Ok(PathFilter { include, exclude })
}

/// Like [`read_selection`], but `true` selects all files, and `false` or an empty list selects none.
pub fn read_selection_or_bool(node: Option<&Node>, default: bool, compile: GlobCompiler) -> Result<PathFilter> {
    let selects_all = match node {
        None => Some(default),
        Some(list) if list.iter_items().next().is_none() => Some(false),
        Some(node) => node.as_bool(),
    };
    match selects_all {
        Some(true) => Ok(PathFilter::default()),
        Some(false) => Ok(PathFilter { include: Globs::default(), exclude: Globs::match_all() }),
        None => read_selection(node, compile),
    }
}

/// Reads a path that must stay below the directory it is joined to.
pub fn read_inner_path(node: Option<&Node>) -> Result<Option<String>> {
    let Some(node) = node else { return Ok(None) };
    let path = node.expect_str()?;
    if !Path::new(path).components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir)) {
        return Err(node.error(format!("`{path}` must be a relative path without `..`")).into());
    }
    Ok(Some(path.to_owned()))
}
