//! Takes the inventory of a package without a build record from the rendered recipe of rattler-build or conda-build.
//! Those formats are not diecast's, so whatever is not understood is omitted.

use std::path::PathBuf;

use itertools::Itertools;
use rattler_conda_types::ChannelConfig;
use serde_json::Value;

use super::inventory::{CondaPackage, Inventory, Role, Stage, StoredSource};
use crate::digest::DigestAlgorithm;
use crate::model::{GitRef, LOCAL_CHANNEL, Origin};
use crate::redact::redact_channel_url;

/// `rendered` is rattler-build's `rendered_recipe.yaml` and `meta` conda-build's `meta.yaml`. Either can be null.
pub fn take_inventory(rendered: &Value, meta: &Value) -> Inventory {
    let candidates = [&rendered["finalized_sources"], &rendered["recipe"]["source"], &meta["source"]];
    let sources = candidates.into_iter().find(|sources| !sources.is_null()).map_or(&[][..], list_items);
    let mut packages = Vec::new();
    for role in [Role::Host, Role::Build] {
        let records = list_items(&rendered["finalized_dependencies"][role.name()]["resolved"]).iter();
        let specs = list_items(&meta["requirements"][role.name()]).iter().filter(|_| rendered.is_null());
        let found = records.filter_map(read_record).chain(specs.filter_map(read_exact_spec));
        packages.extend(found.map(|package| (role, package)));
    }
    Inventory {
        stages: vec![Stage { name: None, sources: sources.iter().filter_map(read_source).collect(), packages }],
        gaps: vec!["the package has no build record"],
        ..Inventory::default()
    }
}

/// The items of a list, or a single value as one item.
fn list_items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        value => std::slice::from_ref(value),
    }
}

fn list_strings(value: &Value) -> Vec<String> {
    list_items(value).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn read_digests(object: &Value) -> Vec<(String, String)> {
    let read_digest = |name: &str| Some((name.to_owned(), object[name].as_str()?.to_owned()));
    DigestAlgorithm::ALL.iter().filter_map(|(_, name, _)| read_digest(name)).collect()
}

fn read_source(source: &Value) -> Option<StoredSource> {
    let find_text = |keys: &[&str]| keys.iter().find_map(|key| source[key].as_str()).map(str::to_owned);
    let origin = if let Some(url) = find_text(&["git", "git_url"]) {
        let reference = find_text(&["rev", "tag", "branch", "git_rev", "git_tag", "git_branch"]);
        Origin::from_repository(url, reference.map_or(GitRef::Head, GitRef::Rev))
    } else if let Some(path) = find_text(&["path"]) {
        Origin::Path { path, use_gitignore: true }
    } else {
        Origin::Url { urls: Some(list_strings(&source["url"])).filter(|urls| !urls.is_empty())? }
    };
    Some(StoredSource { origin, digests: read_digests(source), pin: None, patches: list_strings(&source["patches"]) })
}

/// The name of a channel on the default server, or else its URL. `None` for a local one.
pub fn normalize_channel(channel: &str) -> Option<String> {
    let default_alias = ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias;
    let channel = redact_channel_url(channel);
    let name =
        channel.strip_prefix(default_alias.as_str().trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
    let name = name.unwrap_or(&channel).trim_end_matches('/');
    let is_local = name.is_empty() || name.starts_with(['/', '.']) || name.starts_with("file:");
    (!is_local && ![LOCAL_CHANNEL, "defaults"].contains(&name)).then(|| name.to_owned())
}

fn read_record(record: &Value) -> Option<CondaPackage> {
    let get_text = |key: &str| record[key].as_str().map(str::to_owned);
    Some(CondaPackage {
        name: get_text("name")?,
        version: get_text("version")?,
        build: get_text("build")?,
        subdir: get_text("subdir").unwrap_or_default(),
        channel: record["channel"].as_str().and_then(normalize_channel),
        digests: read_digests(record),
        license: get_text("license").unwrap_or_default(),
        locked: None,
    })
}

/// conda-build lists each installed package as `NAME VERSION BUILD`.
fn read_exact_spec(spec: &Value) -> Option<CondaPackage> {
    let spec = spec.as_str().filter(|spec| !spec.contains(['*', '<', '>', '=', '|', ',']))?;
    let [name, version, build] = spec.split_whitespace().map(str::to_owned).collect_array()?;
    Some(CondaPackage { name, version, build, ..CondaPackage::default() })
}
