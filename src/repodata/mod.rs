//! Reads channels: their names and URLs, their repodata, and their packages.

mod channel;
mod condarc;
mod config_sources;
mod http_cache;
mod packages;
mod relations;
mod repodata_cache;
mod resolver;
mod run_exports;
mod shards;
mod subdir_repodata;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
pub use channel::Channel;
use channel::OutputView;
pub use condarc::{Condarc, Priority};
use http_cache::HttpCache;
use packages::PackageCache;
use rattler_conda_types::package::RunExportsJson;
use rattler_conda_types::{RepoDataRecord, Subdir};
use repodata_cache::RepodataCache;
pub use resolver::ChannelResolver;
use run_exports::RunExportsCache;
pub use subdir_repodata::PackageRecords;

use crate::cache::Cache;
use crate::http::HttpClient;
use crate::model::{Clock, LockedPackage};

pub const DEFAULT_CHANNEL: &str = "conda-forge";

/// Access to channels for one run. The repodata of each subdir is revalidated at most once.
pub struct Channels {
    pub resolver: ChannelResolver,
    pub cache: Arc<Cache>,
    pub http_client: Arc<HttpClient>,
    repodata: RepodataCache,
    run_exports: Arc<RunExportsCache>,
    output_view_count: AtomicUsize,
}

impl Channels {
    pub fn new(resolver: ChannelResolver, cache: Arc<Cache>, http_client: Arc<HttpClient>, clock: Clock) -> Self {
        let http_cache = Arc::new(HttpCache::new(cache.clone(), http_client.clone(), clock().as_second()));
        let run_exports = Arc::new(RunExportsCache::new(http_cache.clone()));
        Self {
            resolver,
            cache,
            http_client,
            repodata: RepodataCache::new(http_cache, run_exports.clone()),
            run_exports,
            output_view_count: AtomicUsize::new(0),
        }
    }

    /// A new view of the output `directory`, for the packages of earlier runs. It omits the packages in
    /// `hidden_names` and, if `allowed_digests` is set, those with any other sha256.
    pub fn create_output_view(
        &self,
        directory: &Path,
        hidden_names: BTreeSet<String>,
        allowed_digests: Option<BTreeSet<String>>,
    ) -> Result<Channel> {
        let id = self.output_view_count.fetch_add(1, Ordering::Relaxed);
        Channel::from_output_directory(directory, OutputView { id, hidden_names, allowed_digests })
    }

    /// Frees the repodata of `channel` that is in memory.
    pub fn evict_repodata(&self, channel: &Channel) {
        self.repodata.evict_channel(channel);
    }

    /// `channels` and those that their `channel_relations` name, from the highest priority to the lowest.
    pub fn follow_relations(&self, channels: &[Channel], platform: Subdir) -> Result<Vec<Channel>> {
        relations::follow_relations(&self.resolver, &self.repodata, channels, platform)
    }

    /// A digest that changes whenever the candidates in `channels` do, or how a solve ranks them.
    pub fn compute_fingerprint(&self, channels: &[Channel], platform: Subdir) -> Result<String> {
        self.repodata.compute_fingerprint(channels, platform)
    }

    /// The package names in `channels`. Repodata that cannot be read contributes none.
    pub fn list_package_names(&self, channels: &[Channel], platform: Subdir) -> BTreeSet<String> {
        self.repodata.list_package_names(channels, platform)
    }

    /// The records of the package `name`, in the order of `channels`.
    pub fn find_records(&self, channels: &[Channel], platform: Subdir, name: &str) -> Result<Vec<RepoDataRecord>> {
        self.repodata.find_records(channels, platform, name)
    }

    /// The records of the packages `names` and of their transitive dependencies, in the order of `channels`.
    pub fn load_records_recursively(
        &self,
        channels: &[Channel],
        platform: Subdir,
        names: BTreeSet<String>,
    ) -> Result<Vec<Arc<PackageRecords>>> {
        self.repodata.load_records_recursively(channels, platform, names)
    }

    /// A digest that changes whenever `run_exports.json` of `subdir` does. `None` if the file does not exist.
    pub fn get_exports_fingerprint(&self, channel: &Channel, subdir: Subdir) -> Result<Option<String>> {
        self.run_exports.get_fingerprint(channel, subdir)
    }

    /// The run exports that `channel` lists for `record`, if it lists any.
    pub fn find_listed_exports(
        &self,
        channel: &Channel,
        record: &RepoDataRecord,
        subdir: Subdir,
    ) -> Result<Option<RunExportsJson>> {
        self.run_exports.find_exports(channel, record, subdir)
    }

    /// The cache directory with the extracted files of `package`, which is downloaded from `channels` if necessary.
    pub fn get_package_directory(&self, package: &LockedPackage, channels: &[Channel]) -> Result<PathBuf> {
        self.to_package_cache().get_or_extract(package, channels)
    }

    /// The path of the archive of `package`: in its channel if that is local, or else downloaded into `directory`.
    pub fn fetch_archive(&self, package: &LockedPackage, channels: &[Channel], directory: &Path) -> Result<PathBuf> {
        self.to_package_cache().fetch_archive(package, channels, directory)
    }

    /// The run exports in `info/run_exports.json` of `package`.
    pub fn read_packaged_exports(&self, package: &LockedPackage, channels: &[Channel]) -> Result<RunExportsJson> {
        self.to_package_cache().read_run_exports(package, channels)
    }

    fn to_package_cache(&self) -> PackageCache<'_> {
        PackageCache {
            cache: &self.cache,
            http_client: &self.http_client,
            resolver: &self.resolver,
            repodata: &self.repodata,
        }
    }
}
