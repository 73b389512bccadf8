//! Finds conda's configuration files and `CONDA_*` variables, and merges their values by conda's rules.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use regex::regex;
use serde_json::{Value, json};

use crate::diagnostic::{Diagnostic, File, Span};
use crate::model::HostEnvironment;
use crate::yaml::{self, Node};

/// The keys that `CONDA_<KEY>` sets to a comma-separated list. conda has no variables for maps.
const LIST_KEYS: [&str; 6] =
    ["allowlist_channels", "channel", "channels", "default_channels", "denylist_channels", "whitelist_channels"];
const SCALAR_KEYS: [&str; 22] = [
    "add_pip_as_python_dependency",
    "channel_alias",
    "channel_priority",
    "channel_relations_max_depth",
    "client_cert",
    "client_cert_key",
    "client_ssl_cert",
    "client_ssl_cert_key",
    "disallow",
    "disallowed_packages",
    "migrated_channel_aliases",
    "offline",
    "override_channels_enabled",
    "pinned_packages",
    "remote_backoff_factor",
    "remote_connect_timeout_secs",
    "remote_max_retries",
    "remote_read_timeout_secs",
    "ssl_verify",
    "track_features",
    "use_only_tar_bz2",
    "verify_ssl",
];

fn list_candidates_in(directory: &Path) -> [PathBuf; 3] {
    [".condarc", "condarc", "condarc.d"].map(|name| directory.join(name))
}

/// conda's search path of files and directories, from the lowest precedence to the highest.
fn build_search_path(host_environment: &HostEnvironment) -> Vec<PathBuf> {
    let get_path = |name: &str| host_environment.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = get_path("HOME");
    // An activated shell has the installation's root only as part of `CONDA_EXE`.
    let conda_root = get_path("CONDA_ROOT").or_else(|| Some(get_path("CONDA_EXE")?.parent()?.parent()?.to_owned()));
    let directories = [
        Some(PathBuf::from("/etc/conda")),
        Some(PathBuf::from("/var/lib/conda")),
        conda_root,
        get_path("XDG_CONFIG_HOME").map(|config_home| config_home.join("conda")),
        home.as_ref().map(|home| home.join(".config/conda")),
        home.as_ref().map(|home| home.join(".conda")),
    ];
    let mut search_path = Vec::new();
    for directory in directories.into_iter().flatten() {
        search_path.extend(list_candidates_in(&directory));
    }
    if let Some(home) = home {
        search_path.push(home.join(".condarc"));
    }
    if let Some(prefix) = get_path("CONDA_PREFIX") {
        search_path.extend(list_candidates_in(&prefix));
    }
    if let Some(path) = get_path("CONDARC") {
        search_path.push(path);
    }
    search_path
}

fn has_yaml_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yml" || extension == "yaml")
}

/// The configuration files that exist, from the lowest precedence to the highest.
fn list_config_files(host_environment: &HostEnvironment) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in build_search_path(host_environment) {
        if let Ok(entries) = std::fs::read_dir(&path) {
            files.extend(entries.flatten().map(|entry| entry.path()).filter(|path| has_yaml_extension(path)).sorted());
        }
        files.push(path);
    }
    files.into_iter().filter(|path| path.is_file()).unique().collect()
}

/// One YAML document for each `CONDA_*` variable that is set, so that an error displays no other variable's value.
fn parse_variables(host_environment: &HostEnvironment) -> Result<Vec<Node>> {
    let mut documents = Vec::new();
    for key in LIST_KEYS.into_iter().chain(SCALAR_KEYS) {
        let name = format!("CONDA_{}", key.to_uppercase());
        let Some(value) = host_environment.get(&name).map(str::trim).filter(|value| !value.is_empty()) else {
            continue;
        };
        let value: Value = if LIST_KEYS.contains(&key) {
            value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        } else {
            value.into()
        };
        let file = File::new(format!("${name}"), &json!({ key: value }).to_string());
        documents.push(yaml::parse(&file, yaml::DuplicateKeys::LastWins)?);
    }
    Ok(documents)
}

/// The files that conda reads, then the variables: from the lowest precedence to the highest.
pub fn read_documents(host_environment: &HostEnvironment) -> Result<Vec<Node>> {
    let mut documents = Vec::new();
    for path in list_config_files(host_environment) {
        documents.push(yaml::parse(&File::read(&path)?, yaml::DuplicateKeys::LastWins)?);
    }
    documents.extend(parse_variables(host_environment)?);
    Ok(documents)
}

/// Whether the line on which `span` starts ends in the comment `#!<marker>`.
fn has_marker(span: &Span, marker: &str) -> bool {
    let line = span.file.text[span.range.start..].lines().next().unwrap_or_default();
    regex!(r"\s#!?(\w+)\s*$").captures(line).is_some_and(|captures| &captures[1] == marker)
}

/// Unlike the error of `expect_map`, it does not quote the value, which can be a credential.
fn create_map_error(node: &Node) -> Diagnostic {
    node.error("expected a map of the form `KEY: VALUE`")
}

/// The values of one key in each source, from the lowest precedence to the highest.
pub struct Setting<'a>(Vec<&'a Node>);

impl<'a> Setting<'a> {
    pub fn from_documents(documents: &'a [Node]) -> Self {
        Self(documents.iter().filter(|document| !document.is_null()).collect())
    }

    /// The entry of this map that has one of the names in `aliases`. Sources after one marked `#!final` are ignored.
    pub fn get(&self, aliases: &[&str]) -> Result<Self> {
        let mut values = Vec::new();
        for node in self.0.iter().filter(|node| !node.is_null()) {
            let map = node.expect_map().map_err(|_| create_map_error(node))?;
            let Some((key_span, value)) = aliases.iter().find_map(|alias| map.get(*alias)) else { continue };
            values.push(value);
            if has_marker(key_span, "final") {
                break;
            }
        }
        Ok(Self(values))
    }

    /// The value with the highest precedence, unless that is null.
    pub fn get_scalar(&self) -> Option<&'a Node> {
        self.0.last().copied().filter(|node| !node.is_null())
    }

    /// The items of all sources, those with higher precedence first. `#!top` and `#!bottom` move an item.
    pub fn list_items(&self) -> Result<Vec<&'a Node>> {
        let items = self.0.iter().rev().flat_map(|node| node.iter_items()).collect_vec();
        for item in &items {
            item.expect_str()?;
        }
        let top_items = self.0.iter().flat_map(|node| node.iter_items()).filter(|item| has_marker(&item.span, "top"));
        let bottom_items = items.iter().copied().filter(|item| has_marker(&item.span, "bottom")).collect_vec();
        let mut merged = top_items.chain(items).unique_by(|item| item.as_str()).collect_vec();
        for bottom_item in bottom_items {
            merged.retain(|item| item.as_str() != bottom_item.as_str());
            merged.push(bottom_item);
        }
        Ok(merged)
    }

    /// The entries of this map in all sources.
    pub fn list_entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let mut names = BTreeSet::new();
        for node in self.0.iter().filter(|node| !node.is_null()) {
            names.extend(node.expect_map().map_err(|_| create_map_error(node))?.keys().map(String::as_str));
        }
        names.into_iter().map(|name| Ok((name, self.get(&[name])?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_merged_by_precedence_and_markers() {
        for (lower, higher, expected) in [
            ("k: [a, b]", "k: [c, a]", "c a b"),
            ("k: [a] #!final", "k: [c]", "a"),
            ("k: #!final\n- a", "k: [c]", "a"),
            ("k: [a]", "k: [c] #!final", "c a"),
            ("k: [a] # not final", "k: [c]", "c a"),
            ("k:\n- a\n- b #!top", "k:\n- c #!top\n- d", "b c d a"),
            ("k:\n- a #!bottom\n- b", "k:\n- c #!bottom\n- a\n- d", "d b c a"),
            ("k: [a]", "k:", "a"),
            ("", "k: [c]", "c"),
        ] {
            let parse = |text| yaml::parse(&File::new("condarc", text), yaml::DuplicateKeys::LastWins).unwrap();
            let documents = [parse(lower), parse(higher)];
            let items = Setting::from_documents(&documents).get(&["k"]).unwrap().list_items().unwrap();
            assert_eq!(items.iter().filter_map(|item| item.as_str()).join(" "), expected, "{lower} and {higher}");
        }
    }
}
