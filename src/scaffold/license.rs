//! Finds a project's license files, and normalizes its license expression.

use std::path::Path;

use anyhow::Result;
use regex::regex;

use super::project_files::list_entry_names;

/// The names of the license files directly in `directory`, sorted.
pub fn find_license_files(directory: &Path) -> Result<Vec<String>> {
    let mut names = list_entry_names(directory)?;
    names
        .retain(|name| regex!(r"(?i)^(licen[cs]e|copying|unlicense)").is_match(name) && directory.join(name).is_file());
    Ok(names)
}

/// `license` as an SPDX expression, if it is one or can be canonicalized to one.
pub fn to_spdx_expression(license: &str) -> Option<String> {
    let canonical = spdx::Expression::canonicalize(license).ok()?.unwrap_or_else(|| license.to_owned());
    spdx::Expression::parse(&canonical).ok()?;
    Some(canonical)
}
