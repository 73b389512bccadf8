//! Readers for the parts of a recipe that mean the same in both formats, including diecast's own keys.

mod files;
mod package;
mod script;
mod source;
mod steps;

pub use files::{GlobCompiler, read_globs, read_inner_path, read_selection, read_selection_or_bool};
pub use package::{
    read_build_string, read_entry_points, read_extra, read_noarch, read_package_name, read_spec_names, read_version,
};
pub use script::{infer_interpreter, read_script_file, validate_variable_name};
pub use source::{read_digests, read_git_depth, read_pypi_origin};
pub use steps::{STEP_KEYS, read_steps};

use anyhow::Result;

use crate::yaml::Node;

/// The keys and values of the map `node`, or none if `node` is absent.
pub fn read_entries(node: Option<&Node>) -> Result<impl Iterator<Item = (&String, &Node)>> {
    let map = node.map(Node::expect_map).transpose()?;
    Ok(map.into_iter().flatten().map(|(key, (_, value))| (key, value)))
}

/// The items of `list`, or none if `list` is absent.
pub fn list_items(list: Option<&Node>) -> impl Iterator<Item = &Node> {
    list.into_iter().flat_map(Node::iter_items)
}
