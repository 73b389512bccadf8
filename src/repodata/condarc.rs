//! The settings that diecast reads from conda's configuration files and `CONDA_*` variables.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use regex::{Captures, regex};
use serde::Serialize;
use url::Url;

use super::config_sources::{Setting, read_documents};
use super::resolver::ChannelResolver;
use crate::diagnostic::Diagnostic;
use crate::fs;
use crate::http::{ClientCertificate, HttpSettings};
use crate::model::{HostEnvironment, Strictness};
use crate::yaml::{Node, Value};

/// The keys that change which packages conda selects or how it authenticates, and that diecast does not implement.
const UNSUPPORTED_KEYS: [&str; 8] = [
    "channel_settings",
    "disallow",
    "disallowed_packages",
    "migrated_channel_aliases",
    "migrated_custom_channels",
    "pinned_packages",
    "track_features",
    "use_only_tar_bz2",
];
const MAX_DURATION_SECONDS: f64 = 24.0 * 60.0 * 60.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Priority {
    /// A package comes from the first channel that has its name
    Strict,
    /// Later channels count too, where the first does not satisfy the requirements
    Flexible,
    /// The newest version wins, whatever its channel
    Disabled,
}

pub struct Condarc {
    /// Channel specs, from the highest priority to the lowest.
    pub channels: Vec<String>,
    /// `None` if `channel_priority` is not set.
    pub priority: Option<Priority>,
    /// `add_pip_as_python_dependency`.
    pub adds_pip: bool,
    /// `override_channels_enabled`.
    pub allows_channel_override: bool,
    /// `override_virtual_packages`, by name without the leading underscores.
    pub virtual_overrides: BTreeMap<String, String>,
    /// `conda_build.error_overlinking` and `conda_build.error_overdepending`.
    pub strictness: Strictness,
    pub channel_resolver: ChannelResolver,
    pub http_settings: HttpSettings,
    /// A message for each unsupported key that is set.
    pub warnings: Vec<String>,
}

fn parse_bool(node: &Node) -> Option<bool> {
    match node.as_str()?.to_ascii_lowercase().as_str() {
        "1" | "y" => Some(true),
        "0" | "n" => Some(false),
        _ => node.as_bool(),
    }
}

fn parse_priority(node: &Node) -> Result<Priority> {
    match parse_bool(node) {
        Some(true) => Ok(Priority::Flexible),
        Some(false) => Ok(Priority::Disabled),
        None => node.with_string(node.expect_str()?.to_ascii_lowercase()).expect_choice(&[
            ("strict", Priority::Strict),
            ("flexible", Priority::Flexible),
            ("disabled", Priority::Disabled),
        ]),
    }
}

/// Whether `node` is an empty collection or `false`, which is the default of each unsupported key.
fn is_default_value(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.is_empty(),
        _ => parse_bool(node) == Some(false),
    }
}

/// Replaces the span of `error` by its file name and line number. Any line of a configuration file can contain a token
/// or a password, in a form that no pattern recognizes.
fn remove_source_excerpt(error: anyhow::Error) -> anyhow::Error {
    match Diagnostic::find_in_chain(&error) {
        Some(diagnostic @ Diagnostic { span: Some(span), .. }) => {
            Diagnostic { message: format!("{span}: {error:#}"), span: None, ..diagnostic.clone() }.into()
        }
        _ => error,
    }
}

impl Condarc {
    /// Reads the files that conda reads, then the variables. Relative channel paths are resolved against
    /// `working_directory`.
    pub fn load(host_environment: &HostEnvironment, working_directory: &Path) -> Result<Self> {
        Self::read_settings(host_environment, working_directory).map_err(remove_source_excerpt)
    }

    fn read_settings(host_environment: &HostEnvironment, working_directory: &Path) -> Result<Self> {
        let documents = read_documents(host_environment)?;
        let reader = SettingReader { root: Setting::from_documents(&documents), host_environment, working_directory };
        let channel_resolver = reader.read_channel_resolver()?;
        Ok(Self {
            channels: reader.read_strings(&["channels", "channel"])?,
            priority: reader.get_scalar(&["channel_priority"])?.map(parse_priority).transpose()?,
            adds_pip: reader.read_bool("add_pip_as_python_dependency")?.unwrap_or(true),
            allows_channel_override: reader.read_bool("override_channels_enabled")?.unwrap_or(true),
            virtual_overrides: reader.read_virtual_overrides()?,
            strictness: reader.read_strictness()?,
            http_settings: reader.read_http_settings(&channel_resolver)?,
            channel_resolver,
            warnings: reader.list_warnings()?,
        })
    }
}

/// Converts merged settings to typed values.
struct SettingReader<'a> {
    root: Setting<'a>,
    host_environment: &'a HostEnvironment,
    working_directory: &'a Path,
}

impl<'a> SettingReader<'a> {
    fn get_scalar(&self, aliases: &[&str]) -> Result<Option<&'a Node>> {
        Ok(self.root.get(aliases)?.get_scalar())
    }

    /// Expands `$NAME`, `${NAME}` and a leading `~/` in `node`. An unset variable is kept.
    fn expand_string(&self, node: &Node) -> Result<String> {
        let get_value =
            |captures: &Captures| self.host_environment.get(&captures[1]).unwrap_or(&captures[0]).to_owned();
        let expanded = regex!(r"\$\{?(\w+)\}?").replace_all(node.expect_str()?, get_value);
        match (expanded.strip_prefix("~/"), self.host_environment.get("HOME")) {
            (Some(relative_path), Some(home)) => Ok(format!("{home}/{relative_path}")),
            _ => Ok(expanded.into_owned()),
        }
    }

    fn expand_items(&self, setting: &Setting) -> Result<Vec<String>> {
        setting.list_items()?.into_iter().map(|item| self.expand_string(item)).collect()
    }

    /// `node` is a URL, or a path that starts with `/` or `.`.
    fn parse_url(&self, node: &Node) -> Result<Url> {
        let text = self.expand_string(node)?;
        if text.starts_with(['/', '.']) {
            let path = self.working_directory.join(text);
            let path = fs::normalize_path(&path).unwrap_or(path);
            return Ok(Url::from_directory_path(path).map_err(|()| node.error("invalid path"))?);
        }
        let url = Url::parse(&format!("{}/", text.trim_end_matches('/')));
        Ok(url.map_err(|error| node.error(format!("invalid URL: {error}")))?)
    }

    fn read_string(&self, aliases: &[&str]) -> Result<Option<String>> {
        self.get_scalar(aliases)?.map(|node| self.expand_string(node)).transpose()
    }

    fn read_strings(&self, aliases: &[&str]) -> Result<Vec<String>> {
        self.expand_items(&self.root.get(aliases)?)
    }

    fn read_bool(&self, key: &str) -> Result<Option<bool>> {
        let Some(node) = self.get_scalar(&[key])? else { return Ok(None) };
        match parse_bool(node) {
            Some(value) => Ok(Some(value)),
            None => node.expect_bool().map(Some),
        }
    }

    /// The value of `key`, which must be a number of at least `min_seconds`.
    fn read_duration(&self, key: &str, min_seconds: f64) -> Result<Option<Duration>> {
        let Some(node) = self.get_scalar(&[key])? else { return Ok(None) };
        let actual = node.expect_str()?;
        match actual.parse::<f64>() {
            Ok(seconds) if seconds >= min_seconds => {
                Ok(Some(Duration::from_secs_f64(seconds.min(MAX_DURATION_SECONDS))))
            }
            _ => Err(node.error(format!("expected at least {min_seconds} seconds, found `{actual}`")).into()),
        }
    }

    fn read_channel_resolver(&self) -> Result<ChannelResolver> {
        let mut resolver = ChannelResolver::new(self.working_directory);
        resolver.allowlist = self.read_strings(&["allowlist_channels", "whitelist_channels"])?;
        resolver.denylist = self.read_strings(&["denylist_channels"])?;
        if let Some(node) = self.get_scalar(&["channel_alias"])? {
            resolver.config.channel_alias = self.parse_url(node)?;
        }
        if let Some(node) = self.get_scalar(&["channel_relations_max_depth"])? {
            resolver.max_relation_depth = node.expect_integer()?;
        }
        for (name, setting) in self.root.get(&["custom_channels"])?.list_entries()? {
            if let Some(node) = setting.get_scalar() {
                resolver.custom_channels.insert(name.trim_matches('/').to_owned(), self.parse_url(node)?);
            }
        }
        let default_channels = self.read_strings(&["default_channels"])?;
        if !default_channels.is_empty() {
            resolver.multichannels.insert("defaults".to_owned(), default_channels);
        }
        for (name, setting) in self.root.get(&["custom_multichannels"])?.list_entries()? {
            resolver.multichannels.insert(name.to_owned(), self.expand_items(&setting)?);
        }
        Ok(resolver)
    }

    fn read_strictness(&self) -> Result<Strictness> {
        let section = Self { root: self.root.get(&["conda_build", "conda-build"])?, ..*self };
        Ok(Strictness {
            overlinking: section.read_bool("error_overlinking")?,
            overdepending: section.read_bool("error_overdepending")?,
            ..Strictness::default()
        })
    }

    fn read_virtual_overrides(&self) -> Result<BTreeMap<String, String>> {
        let mut overrides = BTreeMap::new();
        for (name, setting) in self.root.get(&["override_virtual_packages", "virtual_packages"])?.list_entries()? {
            if let Some(node) = setting.get_scalar() {
                overrides.insert(name.trim_start_matches("__").to_owned(), node.expect_str()?.to_owned());
            }
        }
        Ok(overrides)
    }

    fn read_http_settings(&self, resolver: &ChannelResolver) -> Result<HttpSettings> {
        let defaults = HttpSettings::default();
        let mut settings = HttpSettings {
            offline: self.read_bool("offline")?.unwrap_or(defaults.offline),
            connect_timeout: self
                .read_duration("remote_connect_timeout_secs", 0.001)?
                .unwrap_or(defaults.connect_timeout),
            read_timeout: self.read_duration("remote_read_timeout_secs", 0.001)?.unwrap_or(defaults.read_timeout),
            first_retry_delay: self.read_duration("remote_backoff_factor", 0.0)?.unwrap_or(defaults.first_retry_delay),
            ..defaults
        };
        if let Some(node) = self.get_scalar(&["remote_max_retries"])? {
            settings.max_retries = node.expect_integer()?;
        }
        for (name, setting) in self.root.get(&["mirrored_channels"])?.list_entries()? {
            // This key is mamba's, where a list replaces those with lower precedence.
            let Some(node) = setting.get_scalar() else { continue };
            let urls: Vec<Url> = node.iter_items().map(|item| self.parse_url(item)).try_collect()?;
            settings.mirrors.insert(resolver.resolve_url(name)?, urls);
        }
        for (pattern, setting) in self.root.get(&["proxy_servers"])?.list_entries()? {
            if let Some(node) = setting.get_scalar() {
                settings.proxies.insert(pattern.to_owned(), self.expand_string(node)?);
            }
        }
        if let Some(node) = self.get_scalar(&["ssl_verify", "verify_ssl"])? {
            settings.insecure = parse_bool(node) == Some(false);
            if parse_bool(node).is_none() && node.as_str() != Some("truststore") {
                settings.certificates = Some(self.expand_string(node)?.into());
            }
        }
        if let Some(path) = self.read_string(&["client_ssl_cert", "client_cert"])? {
            let key_path = self.read_string(&["client_ssl_cert_key", "client_cert_key"])?.map(Into::into);
            settings.client_certificate = Some(ClientCertificate { path: path.into(), key_path });
        }
        Ok(settings)
    }

    fn list_warnings(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for key in UNSUPPORTED_KEYS {
            if let Some(node) = self.get_scalar(&[key])?
                && !is_default_value(node)
            {
                warnings.push(format!("{}: conda's setting `{key}` is not supported and has no effect", node.span));
            }
        }
        Ok(warnings)
    }
}
