//! Reads and validates the values that go into a package's metadata.

use std::collections::BTreeMap;

use anyhow::Result;
use rattler_conda_types::package::EntryPoint;
use rattler_conda_types::{PackageName, Version};
use regex::regex;

use super::{list_items, read_entries};
use crate::model::{HASH_PLACEHOLDER, NoArch, parse_spec_name};
use crate::yaml::Node;

pub fn read_package_name(node: &Node) -> Result<String> {
    let name = node.expect_str()?;
    if name.len() > 64 || name.starts_with(['.', '-']) || name.is_empty() || name.parse::<PackageName>().is_err() {
        let hint = "a name has at most 64 letters, digits, `-`, `_` and `.`".to_owned();
        return Err(node.error(format!("`{name}` is not a valid package name")).with_hint(hint).into());
    }
    Ok(name.to_ascii_lowercase())
}

pub fn read_version(node: &Node) -> Result<String> {
    let version = node.expect_str()?.trim();
    if !regex!(r"^[0-9A-Za-z_.+!]{1,64}$").is_match(version) || version.parse::<Version>().is_err() {
        let hint = "a version has at most 64 letters, digits, `.`, `_`, `+` and `!`, and no `-`".to_owned();
        return Err(node.error(format!("`{version}` is not a valid version")).with_hint(hint).into());
    }
    Ok(version.to_owned())
}

pub fn read_build_string(node: &Node) -> Result<String> {
    let build_string = node.expect_str()?.trim();
    let sample = build_string.replace(HASH_PLACEHOLDER, "1234567");
    if !regex!(r"^[0-9A-Za-z_.+]{1,64}$").is_match(&sample) {
        let hint = "a build string has at most 64 letters, digits, `_`, `.` and `+`".to_owned();
        return Err(node.error(format!("`{sample}` is not a valid build string")).with_hint(hint).into());
    }
    Ok(build_string.to_owned())
}

pub fn read_noarch(node: Option<&Node>) -> Result<Option<NoArch>> {
    let Some(node) = node else { return Ok(None) };
    if matches!(node.as_str(), Some("none" | "None" | "null" | "~")) {
        return Ok(None);
    }
    match node.as_bool() {
        Some(false) => Ok(None),
        Some(true) => Ok(Some(NoArch::Generic)),
        None => node.expect_choice(&[("python", NoArch::Python), ("generic", NoArch::Generic)]).map(Some),
    }
}

pub fn read_entry_points(list: Option<&Node>) -> Result<Vec<String>> {
    let mut entry_points = Vec::new();
    for node in list_items(list) {
        let text = node.expect_str()?;
        let Some(entry_point) = normalize_entry_point(text) else {
            let hint = "write it as `command = module:function`, without inner quotes".to_owned();
            return Err(node.error(format!("`{text}` is not a valid entry point")).with_hint(hint).into());
        };
        entry_points.push(entry_point);
    }
    Ok(entry_points)
}

/// Rewrites `text` as `command = module:function`, without extras. Returns `None` if it is invalid.
fn normalize_entry_point(text: &str) -> Option<String> {
    if !regex!(r"^\s*[^\s=/'\x22]+\s*=\s*[\w.-]+\s*:\s*[\w.]+\s*(\[.*\])?\s*$").is_match(text) {
        return None;
    }
    let without_extras = text.split('[').next().unwrap_or(text).trim();
    let entry_point: EntryPoint = without_extras.parse().ok()?;
    Some(format!("{} = {}:{}", entry_point.command, entry_point.module, entry_point.function))
}

/// The package name of each spec in `list`.
pub fn read_spec_names(list: Option<&Node>) -> Result<Vec<String>> {
    list_items(list).map(|spec| spec.expect_str().map(parse_spec_name)).collect()
}

pub fn read_extra(node: Option<&Node>) -> Result<BTreeMap<String, serde_json::Value>> {
    Ok(read_entries(node)?.map(|(key, value)| (key.clone(), value.to_json(true))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entry_points_are_normalized_or_rejected() {
        let cases = [
            ("tool=app.cli:main", Some("tool = app.cli:main")),
            ("tool = app:main [extra]", Some("tool = app:main")),
            ("tool = app", None),
            ("tool = 'app:main'", None),
            ("bin/tool = app:main", None),
        ];
        for (text, expected) in cases {
            assert_eq!(normalize_entry_point(text).as_deref(), expected, "{text}");
        }
    }
}
