//! Finds the variant keys that scripts among the sources read. conda-build exports every key, but counts one as used
//! only if the recipe names it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;

use crate::diagnostic::MAX_BYTES;
use crate::fs;

/// The elements of `names` that a file below `directory` reads as an environment variable.
pub fn find_read_variables(directory: &Path, names: &[&String]) -> Result<BTreeSet<String>> {
    if names.is_empty() {
        return Ok(BTreeSet::new());
    }
    let alternatives = names.iter().map(|name| regex::escape(name)).join("|");
    let access = r#"\$[{(]?|(?:environ|environ\.get|getenv|ENV)[(\[{]["']?"#;
    let pattern = regex::bytes::Regex::new(&format!(r"(?:{access})({alternatives})(?-u:\b)"))?;
    let listing = fs::walk(directory, |path, _| !path.ends_with(".git"))?;
    let candidates =
        listing.par_iter().filter(|(_, metadata)| metadata.is_file() && metadata.len() <= MAX_BYTES as u64);
    let search = |(path, _): &(std::path::PathBuf, _)| {
        let bytes = std::fs::read(directory.join(path)).unwrap_or_default();
        pattern.captures_iter(&bytes).map(|captures| String::from_utf8_lossy(&captures[1]).into_owned()).collect_vec()
    };
    Ok(candidates.flat_map_iter(search).collect())
}
