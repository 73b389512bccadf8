//! Looks up the other releases of a Python package in the package index.

use anyhow::{Context, Result};

use crate::source::Sources;

/// The Python, ABI and platform tags of a wheel. `None` for an sdist.
fn get_wheel_tags(file_name: &str) -> Option<Vec<&str>> {
    Some(file_name.strip_suffix(".whl")?.rsplit('-').take(3).collect())
}

impl Sources {
    /// The version of each file of `name` that is final and not yanked.
    pub fn list_pypi_versions(&self, name: &str) -> Result<Vec<String>> {
        let files = self.create_pypi_client().list_files(name)?;
        Ok(files.into_iter().filter(|file| !file.is_yanked && !file.is_prerelease()).map(|file| file.version).collect())
    }

    /// The SHA-256 of the file of `name` `version` that has the same kind as the file with `old_sha256`: an sdist, or a
    /// wheel with the same tags.
    pub fn find_pypi_counterpart(&self, name: &str, version: &str, old_sha256: &str) -> Result<String> {
        let files = self.create_pypi_client().list_files(name)?;
        let old_file = files.iter().find(|file| file.sha256.as_deref() == Some(old_sha256));
        let old_file = old_file.with_context(|| format!("no file of `{name}` has the sha256 {old_sha256}"))?;
        let old_tags = get_wheel_tags(&old_file.file_name);
        let file = files.iter().find(|file| file.version == version && get_wheel_tags(&file.file_name) == old_tags);
        let file = file.with_context(|| {
            format!("the index has no file of `{name}` {version} of the same kind as `{}`", old_file.file_name)
        })?;
        file.sha256.clone().with_context(|| format!("the index lists no sha256 for `{}`", file.file_name))
    }
}
