//! Resolves the channel names, paths and URLs that users write, as conda's configuration prescribes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::{ChannelConfig, Subdir};
use url::Url;

use super::channel::Channel;
use crate::diagnostic::create_hinted_error;
use crate::fs;
use crate::model::LOCAL_CHANNEL;
use crate::redact::redact_channel_url;

/// The default that CEP 42 recommends.
const DEFAULT_MAX_RELATION_DEPTH: usize = 10;

/// Resolves a channel spec (a name, a path or a URL) to a [`Channel`].
#[derive(Debug, Clone)]
pub struct ChannelResolver {
    pub(super) config: ChannelConfig,
    /// conda's `custom_channels`: the base URL for each channel name.
    pub(super) custom_channels: BTreeMap<String, Url>,
    /// conda's multichannels: names that expand to several channel specs.
    pub multichannels: BTreeMap<String, Vec<String>>,
    /// The specs of the channels that must not be used.
    pub(super) denylist: Vec<String>,
    /// Unless it is empty, the specs of the only channels that may be used.
    pub(super) allowlist: Vec<String>,
    /// How many `channel_relations` may lead to a channel. With 0, relations are ignored.
    pub(super) max_relation_depth: usize,
}

/// As in conda, the URL of a subdir refers to its channel.
fn strip_subdir(spec: &str) -> &str {
    let spec = spec.trim_end_matches('/');
    match spec.rsplit_once('/') {
        Some((channel, last_segment)) if !channel.ends_with('/') && last_segment.parse::<Subdir>().is_ok() => channel,
        _ => spec,
    }
}

impl ChannelResolver {
    /// conda's defaults, with relative paths resolved against `root_directory`.
    pub(super) fn new(root_directory: &Path) -> Self {
        Self {
            config: ChannelConfig::default_with_root_dir(root_directory.to_owned()),
            custom_channels: BTreeMap::new(),
            multichannels: BTreeMap::new(),
            denylist: Vec::new(),
            allowlist: Vec::new(),
            max_relation_depth: DEFAULT_MAX_RELATION_DEPTH,
        }
    }

    /// Expands the multichannels in `specs`, drops duplicates, and resolves each remaining spec.
    pub fn resolve_channels(&self, specs: &[String]) -> Result<Vec<Channel>> {
        // conda's `local` is the output directory, which precedes these channels in every solve.
        let is_output_directory = |spec: &str| spec == "local" && !self.is_channel_directory(spec);
        let specs = self.expand_multichannels(specs).unique().filter(|spec| !is_output_directory(spec));
        specs.map(|spec| self.resolve_channel(spec)).collect()
    }

    /// Resolves one `spec`. Fails if the denylist or the allowlist excludes the channel.
    pub fn resolve_channel(&self, spec: &str) -> Result<Channel> {
        let url = self.resolve_url(spec)?;
        let redacted_url = redact_channel_url(url.as_str());
        let create_error = |reason: &str| {
            let message = format!("the channel `{}` is {reason}", redact_channel_url(spec));
            create_hinted_error(message, "use another channel, or change conda's configuration")
        };
        if self.is_listed(&self.denylist, &redacted_url)? {
            return Err(create_error("in `denylist_channels`"));
        }
        if !self.allowlist.is_empty() && !self.is_listed(&self.allowlist, &redacted_url)? {
            return Err(create_error("not in `allowlist_channels`"));
        }
        Ok(Channel::new(self.derive_name(spec, &redacted_url).to_owned(), url))
    }

    /// Whether one of `specs` resolves to `redacted_url`.
    fn is_listed(&self, specs: &[String], redacted_url: &str) -> Result<bool> {
        for spec in self.expand_multichannels(specs) {
            if redact_channel_url(self.resolve_url(spec)?.as_str()) == redacted_url {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_channel_directory(&self, spec: &str) -> bool {
        self.config.root_dir.join(spec).join("noarch").is_dir()
    }

    /// The URL of the channel that `spec` refers to. It ends in a slash.
    pub(super) fn resolve_url(&self, spec: &str) -> Result<Url> {
        let describe_error = || format!("`{}` is not a valid channel", redact_channel_url(spec));
        let is_url = spec.contains("://");
        let channel = strip_subdir(spec);
        let is_subdir = !is_url && !self.is_channel_directory(spec) && self.is_channel_directory(channel);
        if is_subdir || (!is_url && (spec.starts_with(['.', '/']) || self.is_channel_directory(spec))) {
            let path = self.config.root_dir.join(if is_subdir { channel } else { spec });
            let path = fs::normalize_path(&path).unwrap_or(path);
            return Url::from_directory_path(path).ok().with_context(describe_error);
        }
        let url = if is_url {
            format!("{channel}/")
        } else {
            format!("{}/{channel}/", self.find_base_url(channel).as_str().trim_end_matches('/'))
        };
        Url::parse(&url).ok().filter(|url| !url.cannot_be_a_base()).with_context(describe_error)
    }

    fn expand_multichannels<'a>(&'a self, specs: &'a [String]) -> impl Iterator<Item = &'a String> {
        specs.iter().flat_map(|spec| self.multichannels.get(spec).map_or(std::slice::from_ref(spec), Vec::as_slice))
    }

    /// The URL of the longest key of `custom_channels` that is a path prefix of `name`, or else the channel alias.
    fn find_base_url(&self, name: &str) -> &Url {
        let mut prefixes = Path::new(name).ancestors().filter_map(Path::to_str);
        prefixes.find_map(|prefix| self.custom_channels.get(prefix)).unwrap_or(&self.config.channel_alias)
    }

    /// The public name of the channel that `spec` resolved to: `redacted_url` without a configured base URL.
    fn derive_name<'a>(&self, spec: &str, redacted_url: &'a str) -> &'a str {
        let default_alias = ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias;
        let mut base_urls =
            [&self.config.channel_alias, &default_alias].into_iter().chain(self.custom_channels.values());
        let relative_name = base_urls.find_map(|base_url| {
            let base_url = redact_channel_url(base_url.as_str());
            redacted_url.strip_prefix(base_url.trim_end_matches('/'))?.strip_prefix('/')
        });
        let name = match relative_name {
            Some(name) => name,
            None if spec.contains("://") => redacted_url,
            None => return LOCAL_CHANNEL,
        };
        if name.starts_with("file:") { LOCAL_CHANNEL } else { name.trim_end_matches('/') }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_resolve_to_a_public_name_and_a_url() {
        let mut resolver = ChannelResolver::new(Path::new("/nonexistent"));
        resolver.config.channel_alias = "https://alias.example/".parse().unwrap();
        resolver.custom_channels.insert("team".to_owned(), "https://custom.example/base/".parse().unwrap());
        let cases = [
            ("tools", "tools", "https://alias.example/tools/"),
            ("tools/linux-64", "tools", "https://alias.example/tools/"),
            ("team/label/dev", "team/label/dev", "https://custom.example/base/team/label/dev/"),
            ("teammate", "teammate", "https://alias.example/teammate/"),
            ("https://alias.example/tools/", "tools", "https://alias.example/tools/"),
            ("https://other.example/tools/noarch", "https://other.example/tools", "https://other.example/tools/"),
            ("./output", LOCAL_CHANNEL, "file:///nonexistent/output/"),
            ("file:///srv/channel", LOCAL_CHANNEL, "file:///srv/channel/"),
        ];
        for (spec, expected_name, expected_url) in cases {
            let expected = Channel::new(expected_name.to_owned(), expected_url.parse().unwrap());
            assert_eq!(resolver.resolve_channel(spec).unwrap(), expected, "{spec}");
        }
    }
}
