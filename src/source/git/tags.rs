//! Lists the tags of a git source without cloning it.

use anyhow::{Result, ensure};

use super::parse_tags;
use crate::model::Source;
use crate::source::Sources;
use crate::source::repository::Repository;

impl Sources {
    /// The names of all tags in the repository of `source`.
    pub fn list_git_tags(&self, source: &Source) -> Result<Vec<String>> {
        let client = self.create_git_client();
        let remote = client.resolve_remote(source, None)?;
        ensure!(!client.is_offline(&remote), "cannot list the tags of `{}` offline", source.format_label());
        let directory = self.cache.create_temp_directory()?;
        let arguments = ["ls-remote", "--tags", "--", &remote.url];
        let listing = client.run_supervised(Repository::None(&directory), Some(&remote), &arguments)?;
        Ok(parse_tags(&listing).into_keys().map(|name| name.trim_start_matches("refs/tags/").to_owned()).collect())
    }
}
