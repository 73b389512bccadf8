//! The `package_contents` test.

use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;
use rattler_conda_types::package::PathsJson;

use crate::model::{ContentsTest, FileExpectation, Globs};
use crate::record::TEST_FILES_DIRECTORY;

const MAX_REPORTED_FAILURES: usize = 10;

/// Checks the package that is unpacked in `directory` against `contents`.
pub fn check_contents(contents: &ContentsTest, directory: &Path) -> Result<()> {
    let entries = PathsJson::from_package_directory_with_deprecated_fallback(directory)?.paths;
    let paths = entries
        .into_iter()
        .map(|entry| entry.relative_path)
        .filter(|path| !path.starts_with(TEST_FILES_DIRECTORY))
        .collect_vec();
    let mut failures = Vec::new();
    let mut is_expected = vec![false; paths.len()];
    for FileExpectation { label, any_of, exists } in &contents.expectations {
        let patterns = Globs::new(any_of.clone())?;
        let matched_indexes = paths.iter().positions(|path| matches_path(&patterns, path)).collect_vec();
        if *exists {
            if matched_indexes.is_empty() {
                failures.push(format!("{label} is not in the package"));
            }
            for index in matched_indexes {
                is_expected[index] = true;
            }
        } else if let Some(index) = matched_indexes.first() {
            failures.push(format!("{label} is in the package, as `{}`", paths[*index].display()));
        }
    }
    if contents.strict {
        for (path, is_expected) in paths.iter().zip(is_expected) {
            if !is_expected && path.extension().is_none_or(|extension| extension != "pyc") {
                let path = path.display();
                failures.push(format!("`{path}` is in the package, and `strict` allows only what is listed"));
            }
        }
    }
    if failures.len() > MAX_REPORTED_FAILURES {
        let omitted_count = failures.len() - MAX_REPORTED_FAILURES;
        failures.truncate(MAX_REPORTED_FAILURES);
        failures.push(format!("and {omitted_count} more"));
    }
    if !failures.is_empty() {
        bail!("package_contents: {}", failures.join("\n  "));
    }
    Ok(())
}

/// A `noarch: python` package stores the files of `bin` in `python-scripts`, so `patterns` may match either path.
fn matches_path(patterns: &Globs, path: &Path) -> bool {
    patterns.matches(path)
        || path.strip_prefix("python-scripts").is_ok_and(|name| patterns.matches(Path::new("bin").join(name)))
}
