//! The repodata that one run has loaded, and the queries that span several channels.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use parking_lot::Mutex;
use rattler_conda_types::{ChannelRelations, RepoDataRecord, Subdir};

use super::channel::Channel;
use super::http_cache::HttpCache;
use super::run_exports::RunExportsCache;
use super::subdir_repodata::{PackageRecords, SubdirRepodata};
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::digest;
use crate::parallel::{self, OnceMap};

const SUBDIR_CONCURRENCY: usize = 8;
const SHARD_CONCURRENCY: usize = 32;

pub struct RepodataCache {
    http_cache: Arc<HttpCache>,
    run_exports: Arc<RunExportsCache>,
    /// The value is `None` if the channel does not have the subdir.
    subdirs: OnceMap<(Channel, Subdir), Option<Arc<SubdirRepodata>>>,
    /// The missing related channels that the user has been notified of.
    reported_channels: Mutex<HashSet<Channel>>,
}

impl RepodataCache {
    pub fn new(http_cache: Arc<HttpCache>, run_exports: Arc<RunExportsCache>) -> Self {
        Self { http_cache, run_exports, subdirs: OnceMap::default(), reported_channels: Mutex::default() }
    }

    pub fn evict_channel(&self, channel: &Channel) {
        self.subdirs.remove_matching(|(cached_channel, _)| cached_channel == channel);
    }

    /// Inputs, for each channel: its name, how a solve ranks and filters its records, and its subdirs' fingerprints.
    pub fn compute_fingerprint(&self, channels: &[Channel], platform: Subdir) -> Result<String> {
        let mut inputs = Vec::new();
        for (channel, subdirs) in channels.iter().zip(self.load_channels(channels, platform)?) {
            let fingerprints = subdirs.iter().map(|repodata| repodata.get_fingerprint()).collect_vec();
            inputs.push((&channel.name, channel.is_output_directory(), channel.prefers_newest_build(), fingerprints));
        }
        Ok(digest::compute_key(&inputs))
    }

    /// Whether `channel` has `noarch` or `platform`. A subdir that cannot be read is an error.
    pub fn has_repodata(&self, channel: &Channel, platform: Subdir) -> Result<bool> {
        Ok(self.get_subdir(channel, Subdir::NoArch)?.is_some() || self.get_subdir(channel, platform)?.is_some())
    }

    /// Notifies the user once that the channel `related`, which `declaring` names, does not exist.
    pub fn report_missing_relation(&self, declaring: &Channel, related: &Channel) {
        if self.reported_channels.lock().insert(related.clone()) {
            self.http_cache.http_client.notify(&format!(
                "skipping `{}` in the `channel_relations` of `{}`: the channel does not exist",
                related.to_display_name(),
                declaring.to_display_name()
            ));
        }
    }

    /// The non-empty `channel_relations` in the subdirs of `channels`.
    pub fn list_relations(&self, channels: &[Channel], platform: Subdir) -> Result<Vec<ChannelRelations>> {
        let subdirs = self.load_channels(channels, platform)?.concat();
        let relations = parallel::try_map(SUBDIR_CONCURRENCY, subdirs, |repodata| repodata.get_relations())?;
        Ok(relations.into_iter().filter(|relations| !relations.is_empty()).collect())
    }

    /// Ignores errors, because callers use the names only as a heuristic.
    pub fn list_package_names(&self, channels: &[Channel], platform: Subdir) -> BTreeSet<String> {
        let subdirs = self.load_channels(channels, platform).unwrap_or_default().concat();
        subdirs.iter().flat_map(|repodata| repodata.list_package_names().unwrap_or_default()).collect()
    }

    pub fn find_records(&self, channels: &[Channel], platform: Subdir, name: &str) -> Result<Vec<RepoDataRecord>> {
        let mut records = Vec::new();
        for repodata in self.load_channels(channels, platform)?.concat() {
            records.extend_from_slice(&repodata.get_records(name)?.records);
        }
        Ok(records)
    }

    /// The records of `names` and of their transitive dependencies, ordered by channel, subdir and name.
    ///
    /// The search is breadth-first, so that the shards of one level are fetched in parallel.
    pub fn load_records_recursively(
        &self,
        channels: &[Channel],
        platform: Subdir,
        names: BTreeSet<String>,
    ) -> Result<Vec<Arc<PackageRecords>>> {
        let subdirs = self.load_channels(channels, platform)?.concat();
        let is_network_bound = subdirs.iter().any(|repodata| repodata.is_sharded());
        let concurrency = if is_network_bound { SHARD_CONCURRENCY } else { rayon::current_num_threads() };
        let mut visited_names = names.clone();
        let mut pending_names = Vec::from_iter(names);
        let mut loaded = BTreeMap::new();
        while !pending_names.is_empty() {
            let queries = pending_names.drain(..).cartesian_product(0..subdirs.len()).collect();
            let results = parallel::try_map(concurrency, queries, |(name, subdir_index)| {
                let records = subdirs[subdir_index].get_records(&name)?;
                Ok(((subdir_index, name), records))
            })?;
            for (sort_key, records) in results {
                for name in &records.dependency_names {
                    if visited_names.insert(name.clone()) {
                        pending_names.push(name.clone());
                    }
                }
                loaded.insert(sort_key, records);
            }
        }
        Ok(loaded.into_values().collect())
    }

    /// For each of `channels`, the repodata of those of `platform` and `noarch` that exist.
    fn load_channels(&self, channels: &[Channel], platform: Subdir) -> Result<Vec<Vec<Arc<SubdirRepodata>>>> {
        let subdirs = [platform, Subdir::NoArch];
        let queries = channels.iter().cartesian_product(subdirs).collect();
        let results =
            parallel::try_map(SUBDIR_CONCURRENCY, queries, |(channel, subdir)| self.get_subdir(channel, subdir))?;
        let mut subdirs_by_channel = Vec::new();
        for (channel, channel_results) in channels.iter().zip(results.chunks(subdirs.len())) {
            let existing_subdirs = channel_results.iter().flatten().cloned().collect_vec();
            if existing_subdirs.is_empty() && !channel.is_output_directory() {
                let message =
                    format!("`{}` is not a channel: it has no `noarch/repodata.json`", channel.to_display_name());
                let hint = "check its name and your credentials; `diecast index DIR` makes a directory a channel";
                let kind = DiagnosticKind::MissingChannel;
                return Err(Diagnostic { message, span: None, hint: Some(hint.to_owned()), kind }.into());
            }
            subdirs_by_channel.push(existing_subdirs);
        }
        Ok(subdirs_by_channel)
    }

    fn get_subdir(&self, channel: &Channel, subdir: Subdir) -> Result<Option<Arc<SubdirRepodata>>> {
        self.subdirs
            .get_or_try_init((channel.clone(), subdir), || Ok(self.load_subdir(channel, subdir)?.map(Arc::new)))
            .with_context(|| format!("cannot read the channel `{}`", channel.to_display_name()))
    }

    fn load_subdir(&self, channel: &Channel, subdir: Subdir) -> Result<Option<SubdirRepodata>> {
        let load = || SubdirRepodata::load(&self.http_cache, channel, subdir);
        if channel.to_directory().is_some() {
            return load();
        }
        let (result, ()) = parallel::join(load, || self.run_exports.prefetch_file(channel, subdir));
        result
    }
}
