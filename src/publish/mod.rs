//! Publishes packages and wheels to a directory, a bucket or a hosted service.
//!
//! Every path is checked before the first upload, no published file is ever replaced, and indexes are written last.

mod catalog;
mod client;
mod hosted;
mod indexed;
mod item;
mod pypi;
mod query;
mod service;
mod upload;
mod wheels;
mod yank;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use catalog::CatalogPackage;
use client::ServiceClient;
use hosted::HostedTarget;
use item::ItemKind;
pub use item::PublishItem;
use itertools::Itertools;
use pypi::{PypiTarget, is_pypi_target};
pub use query::{Query, QueryMatch, parse_input_spec};
use rattler_conda_types::Subdir;
use serde::Serialize;
use service::{Service, ServiceChannel};
use url::Url;
pub use wheels::refresh_all_pages;
pub use yank::{Dependent, YankPlan};

use crate::attestation::Signer;
use crate::diagnostic::create_hinted_error;
use crate::http::is_timeout;
use crate::index::{Actor, Bucket, IfExists, Index, IndexSummary, LOG_PATH, LocalFile, Packages, Patches, PublishLog};
use crate::model::{Clock, HostEnvironment};
use crate::redact::redact_channel_url;
use crate::repodata::Channels;
use crate::{digest, parallel};

const PYPI_LACKS_PACKAGES: &str =
    "a Python index has no conda packages; `diecast publish DIR --to pypi` sends it the wheels";
const LOOKUP_CONCURRENCY: usize = 8;
/// For a directory or a bucket. Uploads to a hosted service run serially.
const UPLOAD_CONCURRENCY: usize = 4;

/// The environment variables that contain secrets for any kind of target.
pub fn list_secret_names() -> impl Iterator<Item = &'static str> {
    Service::ALL.into_iter().map(Service::get_key_variable).chain([
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        pypi::TOKEN_VARIABLE,
    ])
}

/// The environment variables that configure access to `target`. A directory has none.
pub fn list_credential_variables(target: &str) -> Vec<&'static str> {
    if let Some(service) = Service::from_target(target) {
        vec![service.get_key_variable()]
    } else if target.starts_with("s3://") {
        vec!["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ENDPOINT_URL"]
    } else {
        Vec::new()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The target does not have the file.
    Add,
    /// The target has an identical file.
    Keep,
    /// The target does not accept this type of file.
    Omit,
}

pub struct PublishOptions {
    pub dry_run: bool,
    /// Whether to write `index.html`.
    pub write_page: bool,
    pub patches: Option<Patches>,
    pub actor: Actor,
    /// Signs each package for the channel with this URL.
    pub signing: Option<(Signer, String)>,
}

pub struct PublishReport {
    /// The path in the channel and the action for each item.
    pub files: Vec<(String, Action)>,
    /// One error for each file of the target that its index omits.
    pub errors: Vec<anyhow::Error>,
}

pub enum Target {
    /// A directory or a bucket, which diecast indexes.
    Indexed(Index),
    Hosted(HostedTarget),
    Pypi(PypiTarget),
}

impl Target {
    /// Opens `target`. A directory is relative to `base_directory`, and is created and locked only if `is_writable`.
    pub fn open(
        target: &str,
        base_directory: &Path,
        is_writable: bool,
        host_environment: &HostEnvironment,
        channels: &Arc<Channels>,
    ) -> Result<Self> {
        if target.starts_with("s3://") {
            let bucket = Bucket::open(target, host_environment, channels.http_client.clone(), channels.cache.clone())?;
            return Ok(Self::Indexed(Index::new(bucket)));
        }
        if is_pypi_target(target) {
            return PypiTarget::open(target, host_environment, channels.http_client.clone()).map(Self::Pypi);
        }
        if let Some(channel) = ServiceChannel::parse(target, host_environment)? {
            let client = ServiceClient::new(channel, host_environment, channels.http_client.clone())?;
            return Ok(Self::Hosted(HostedTarget::new(client, channels.cache.clone())));
        }
        if let Ok(url) = Url::parse(target)
            && ["http", "https"].contains(&url.scheme())
            && !is_writable
        {
            return Ok(Self::Hosted(HostedTarget::from_url(url, channels.http_client.clone(), channels.cache.clone())));
        }
        let directory = resolve_directory(target, base_directory).ok_or_else(|| create_target_error(target))?;
        let index = if is_writable { Index::lock_published(&directory)? } else { Index::open_read_only(&directory) };
        Ok(Self::Indexed(index))
    }

    /// The published packages. For a hosted service, only those that match `file_name_prefixes` of their subdir.
    pub fn list_packages(
        &self,
        file_name_prefixes: &BTreeMap<Subdir, Vec<String>>,
    ) -> Result<BTreeMap<Subdir, Packages>> {
        match self {
            Self::Indexed(index) => index.scan_packages(&mut IndexSummary::default()),
            Self::Hosted(hosted) => file_name_prefixes
                .iter()
                .map(|(subdir, prefixes)| Ok((*subdir, hosted.list_packages(*subdir, prefixes)?)))
                .collect(),
            Self::Pypi(_) => bail!(PYPI_LACKS_PACKAGES),
        }
    }

    /// The paths, as `SUBDIR/FILE`, of the packages that exist but that clients no longer get.
    pub fn list_withdrawn_paths(&self) -> Result<BTreeSet<String>> {
        match self {
            Self::Indexed(index) => index.list_withdrawn_paths(),
            Self::Hosted(hosted) => hosted.list_withdrawn_paths(),
            Self::Pypi(_) => bail!(PYPI_LACKS_PACKAGES),
        }
    }

    /// Whether anything has been published to the target.
    pub fn exists(&self) -> Result<bool> {
        match self {
            Self::Indexed(index) => {
                Ok(index.storage.list("")?.directories.iter().any(|name| name.parse::<Subdir>().is_ok()))
            }
            Self::Hosted(hosted) => hosted.has_packages(),
            Self::Pypi(_) => bail!(PYPI_LACKS_PACKAGES),
        }
    }

    fn list_catalog(&self) -> Result<Vec<CatalogPackage>> {
        match self {
            Self::Indexed(index) => catalog::list_catalog(index),
            Self::Hosted(hosted) => hosted.list_catalog(),
            Self::Pypi(_) => bail!(PYPI_LACKS_PACKAGES),
        }
    }

    /// The log is empty if the channel has none.
    pub fn read_log(&self) -> Result<Arc<PublishLog>> {
        match self {
            Self::Indexed(index) => index.read_log(),
            Self::Hosted(hosted) => Ok(Arc::new(PublishLog::parse(&hosted.read_file(LOG_PATH)?)?)),
            Self::Pypi(_) => bail!(PYPI_LACKS_PACKAGES),
        }
    }

    /// The index of a directory or a bucket. `operation` says in an error what needs it.
    pub fn require_index(&self, operation: &str) -> Result<&Index> {
        let Self::Indexed(index) = self else {
            let message = format!(
                "{operation} needs a directory or `s3://BUCKET/PATH`: a hosted service or a plain URL has no call for it"
            );
            return Err(create_hinted_error(message, "use the service's own tools"));
        };
        Ok(index)
    }

    /// The published package at `path`, which must have `sha256`.
    fn fetch_file(&self, path: &str, sha256: &str) -> Result<LocalFile> {
        let file = match self {
            Self::Indexed(index) => index.storage.fetch_file(path)?,
            Self::Hosted(hosted) => hosted.fetch_file(path)?,
            Self::Pypi(_) => bail!(PYPI_LACKS_PACKAGES),
        };
        let actual = digest::compute_file_sha256(&file.path)?;
        ensure!(actual == sha256, "the published `{path}` has changed: expected sha256 {sha256}, actual {actual}");
        Ok(file)
    }

    /// Copies the published package at `path`, which must have `sha256`, into `destination`.
    pub fn fetch_package(&self, path: &str, sha256: &str, destination: &Index) -> Result<()> {
        destination.put_file(&self.fetch_file(path, sha256)?.path, path, sha256)
    }

    /// Uploads the `items` that the target lacks, and updates its indexes. `report_progress` receives a message for
    /// each step.
    pub fn publish(
        &self,
        items: Vec<PublishItem>,
        options: &PublishOptions,
        clock: Clock,
        report_progress: &(dyn Fn(&str) + Sync),
    ) -> Result<PublishReport> {
        if self.is_hosted() && (options.write_page || options.patches.is_some()) {
            bail!("a hosted service supports neither an index page nor repodata patches");
        }
        if options.signing.is_some() {
            self.require_index("`--sign-key`")?;
        }
        match self {
            Self::Hosted(hosted) => hosted.check_writable()?,
            // An unreadable log would stop the run after its uploads.
            Self::Indexed(index) => drop(index.read_log()?),
            Self::Pypi(_) => {}
        }
        let items = match self {
            Self::Pypi(_) => items.into_iter().map(PublishItem::into_index_upload).try_collect()?,
            _ => items,
        };
        let items = items.into_iter().unique_by(|item| (item.path.clone(), item.sha256.clone())).collect_vec();
        let actions = self.choose_actions(&items)?;
        let mut report = PublishReport { files: Vec::new(), errors: Vec::new() };
        let mut new_items = Vec::new();
        for (item, action) in items.iter().zip(actions) {
            report.files.push((item.path.clone(), action));
            if action == Action::Add {
                new_items.push(item);
            }
        }
        if options.dry_run {
            return Ok(report);
        }
        let concurrency = if self.is_hosted() { 1 } else { UPLOAD_CONCURRENCY };
        parallel::try_map(concurrency, new_items.clone(), |item| {
            report_progress(&format!("sending {}", item.path));
            self.add_item(item)
        })?;
        if let Self::Indexed(index) = self {
            report_progress("indexing");
            report.errors = indexed::complete_publication(index, &items, &new_items, options, clock)?;
        }
        Ok(report)
    }

    fn is_hosted(&self) -> bool {
        !matches!(self, Self::Indexed(_))
    }

    fn find_sha256(&self, path: &str) -> Result<Option<String>> {
        match self {
            Self::Indexed(index) => index.find_sha256(path),
            Self::Hosted(hosted) => hosted.find_sha256(path),
            Self::Pypi(pypi) => pypi.find_sha256(path),
        }
    }

    /// The action for each of `items`. Fails if the target has a different file at any of their paths.
    fn choose_actions(&self, items: &[PublishItem]) -> Result<Vec<Action>> {
        if let Some(item) = items.iter().duplicates_by(|item| &item.path).next() {
            let message = format!("two different files would both be `{}`", item.path);
            if matches!(self, Self::Pypi(_)) {
                return Err(create_hinted_error(
                    message,
                    "name the wheels of one variant, or give each a `local_version`",
                ));
            }
            bail!(message);
        }
        let actions = parallel::try_map(LOOKUP_CONCURRENCY, items.iter().collect(), |item| self.choose_action(item))?;
        let conflicting_paths =
            actions.iter().positions(Option::is_none).map(|index| items[index].path.as_str()).collect_vec();
        if !conflicting_paths.is_empty() {
            return Err(create_name_conflict_error(&conflicting_paths));
        }
        Ok(actions.into_iter().flatten().collect())
    }

    /// `None` if the target has a different file at the path of `item`.
    fn choose_action(&self, item: &PublishItem) -> Result<Option<Action>> {
        if self.is_hosted() && item.is_wheel() != matches!(self, Self::Pypi(_)) {
            return Ok(Some(Action::Omit));
        }
        match self.find_sha256(&item.path)? {
            None => {
                item.verify_source()?;
                Ok(Some(Action::Add))
            }
            Some(published_sha256) if published_sha256 == item.sha256 => Ok(Some(Action::Keep)),
            Some(_) => Ok(None),
        }
    }

    /// Uploads `item`. A failed upload counts as a success if the target then has an identical file.
    fn add_item(&self, item: &PublishItem) -> Result<()> {
        let result = match (self, &item.kind) {
            (Self::Hosted(hosted), ItemKind::Package { entry, .. }) => hosted.upload_package(&item.source, entry),
            (Self::Hosted(_), ItemKind::Wheel { .. }) => bail!("a hosted service does not accept wheels"),
            (Self::Pypi(pypi), _) => pypi.upload_wheel(item),
            (Self::Indexed(index), _) => match index.storage.upload(&item.path, &item.source, IfExists::Skip)? {
                Some(version_token) => cache_uploaded_item(index, item, version_token),
                None => Err(anyhow!("a file with that name already exists")),
            },
        };
        let Err(error) = result else { return Ok(()) };
        // Another publisher, or an attempt whose response was lost, can have uploaded the file first. After a timeout,
        // this lookup would time out too.
        if !is_timeout(&error)
            && let Ok(Some(published_sha256)) = self.find_sha256(&item.path)
        {
            if published_sha256 != item.sha256 {
                return Err(create_name_conflict_error(&[&item.path]));
            }
            return Ok(());
        }
        Err(error.context(format!("cannot publish `{}`", item.path)))
    }
}

/// The directory that `target` names. `None` if it looks like a mistyped URL, an unset variable or an unexpanded `~`.
fn resolve_directory(target: &str, base_directory: &Path) -> Option<PathBuf> {
    match Url::parse(target) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
        Ok(_) => None,
        Err(_) if target.is_empty() || target.starts_with('~') || target.contains("://") => None,
        Err(_) => Some(base_directory.join(target)),
    }
}

fn cache_uploaded_item(index: &Index, item: &PublishItem, version_token: String) -> Result<()> {
    match &item.kind {
        ItemKind::Package { subdir, file_name, entry } => {
            index.cache_entry(*subdir, file_name, version_token, entry.clone())
        }
        ItemKind::Wheel { .. } => Ok(()),
    }
}

fn create_target_error(target: &str) -> anyhow::Error {
    let hint = "give a directory, `s3://BUCKET/PATH`, or a service such as `quetz+https://HOST/CHANNEL`";
    create_hinted_error(format!("cannot publish to `{}`", redact_channel_url(target)), hint)
}

/// The URL of the directory or the bucket `target`.
pub fn format_target_url(target: &str, base_directory: &Path) -> String {
    let directory = resolve_directory(target, base_directory).and_then(|path| crate::fs::normalize_path(&path));
    directory.and_then(|path| Url::from_file_path(path).ok()).map_or_else(|| redact_channel_url(target), String::from)
}

fn create_name_conflict_error(paths: &[&str]) -> anyhow::Error {
    let message = format!("the channel has a different file with the same name:\n  {}", paths.join("\n  "));
    create_hinted_error(message, "a published file is never replaced: raise the build number")
}
