//! Downloads packages, verifies them, and extracts them into the cache under their sha256.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::Subdir;
use rattler_conda_types::package::RunExportsJson;
use url::Url;

use super::channel::{Channel, to_local_path};
use super::relations::follow_relations;
use super::repodata_cache::RepodataCache;
use super::resolver::ChannelResolver;
use crate::cache::{Cache, CacheBucket};
use crate::diagnostic::create_hinted_error;
use crate::http::{HttpClient, is_missing};
use crate::model::{LOCAL_CHANNEL, LockedPackage};
use crate::record::repodata_document::{RUN_EXPORTS_PATH, parse_run_exports};
use crate::{archive, digest};

pub struct PackageCache<'a> {
    pub cache: &'a Cache,
    pub http_client: &'a HttpClient,
    pub resolver: &'a ChannelResolver,
    pub repodata: &'a RepodataCache,
}

impl PackageCache<'_> {
    /// The cache directory with the extracted files of `package`.
    pub fn get_or_extract(&self, package: &LockedPackage, channels: &[Channel]) -> Result<PathBuf> {
        let sha256 = package
            .sha256
            .as_deref()
            .with_context(|| format!("the package `{}` has not been built", package.stem()))?;
        let extract_into = |directory: &Path| {
            let temp_directory = self.cache.create_temp_directory()?;
            let archive_path = self.fetch_archive(package, channels, &temp_directory)?;
            archive::extract_package(&archive_path, directory)?;
            Ok(())
        };
        self.cache
            .get_or_insert_directory(CacheBucket::Packages, sha256, extract_into)
            .with_context(|| format!("cannot get the package `{}`", package.stem()))
    }

    pub fn read_run_exports(&self, package: &LockedPackage, channels: &[Channel]) -> Result<RunExportsJson> {
        let path = self.get_or_extract(package, channels)?.join(RUN_EXPORTS_PATH);
        if !path.exists() {
            return Ok(RunExportsJson::default());
        }
        Ok(parse_run_exports(&fs_err::read(path)?)?.exports)
    }

    /// The path of the verified archive of `package`: in its channel if that is local, or else in `directory`.
    pub fn fetch_archive(&self, package: &LockedPackage, channels: &[Channel], directory: &Path) -> Result<PathBuf> {
        // Relations are followed only after the other candidates have failed, since that requires the repodata.
        let related_channels = std::iter::once_with(|| self.list_related_channels(package, channels)).flatten();
        let mut first_error = None;
        for channel in self.list_candidate_channels(package, channels)?.into_iter().chain(related_channels) {
            match self.fetch_from_channel(&channel, package, directory) {
                Ok(path) => return Ok(path),
                Err(error) if is_missing(&error) && package.channel == LOCAL_CHANNEL => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            let message = "the package came from a local channel, and none of the given channels contains it";
            create_hinted_error(message, "pass that channel with `-c`")
        }))
    }

    /// The channel that `package` names, then the other `channels`: the digest makes any copy equivalent.
    fn list_candidate_channels(&self, package: &LockedPackage, channels: &[Channel]) -> Result<Vec<Channel>> {
        let (mut candidates, others): (Vec<_>, Vec<_>) =
            channels.iter().cloned().partition(|channel| channel.name == package.channel);
        if candidates.is_empty() && package.channel != LOCAL_CHANNEL {
            candidates.push(self.resolver.resolve_channel(&package.channel)?);
        }
        candidates.extend(others);
        Ok(candidates)
    }

    /// The channels with the name in `package` that only a relation of `channels` names. The name alone cannot be
    /// resolved to a local path or to credentials.
    fn list_related_channels(&self, package: &LockedPackage, channels: &[Channel]) -> Vec<Channel> {
        let platform = match package.subdir {
            Subdir::NoArch => Subdir::current().unwrap_or(Subdir::NoArch),
            subdir => subdir,
        };
        // The caller reports the error of an earlier candidate.
        let mut related = follow_relations(self.resolver, self.repodata, channels, platform).unwrap_or_default();
        related.retain(|channel| channel.name == package.channel && !channels.contains(channel));
        related
    }

    fn fetch_from_channel(&self, channel: &Channel, package: &LockedPackage, directory: &Path) -> Result<PathBuf> {
        let result =
            self.fetch_from_url(&channel.build_file_url(package.subdir, &package.file_name), package, directory);
        if result.as_ref().is_err_and(is_missing)
            && let Some(url) = self.find_listed_url(channel, package)
        {
            return self.fetch_from_url(&url, package, directory);
        }
        result
    }

    /// The URL of `package` in the repodata of `channel`, whose `base_url` can point to another location (CEP 15).
    fn find_listed_url(&self, channel: &Channel, package: &LockedPackage) -> Option<Url> {
        let records = self.repodata.find_records(std::slice::from_ref(channel), package.subdir, package.name()).ok()?;
        let record = records.into_iter().find(|record| record.identifier.to_file_name() == package.file_name)?;
        Some(record.url)
    }

    fn fetch_from_url(&self, url: &Url, package: &LockedPackage, directory: &Path) -> Result<PathBuf> {
        let path = match to_local_path(url) {
            Some(path) => path,
            None => {
                tracing::debug!(
                    "downloading `{}/{}` from {}",
                    package.subdir,
                    package.file_name,
                    url.host_str().unwrap_or("")
                );
                let path = directory.join(&package.file_name);
                self.http_client.download(url, &path)?;
                path
            }
        };
        let actual = digest::compute_file_sha256(&path)?;
        if let Some(expected) = &package.sha256 {
            ensure!(
                actual == *expected,
                "checksum mismatch for `{}`: expected sha256 {expected}, actual {actual}; \
                 the file is corrupt or was replaced",
                package.file_name
            );
        }
        Ok(path)
    }
}
