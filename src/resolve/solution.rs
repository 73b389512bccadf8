//! Converts the records that the solver selected to locked packages and run exports, in the form that is cached.

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::package::RunExportsJson;
use rattler_conda_types::{RepoDataRecord, Subdir};
use serde::{Deserialize, Serialize};

use super::glibc::find_required_glibc;
use super::request::SolveRequest;
use crate::cache::Cache;
use crate::model::{LockedPackage, SIBLING_CHANNEL};
use crate::record::Solution;
use crate::repodata::Channels;
use crate::{digest, parallel};

/// The number of packages whose digests and run exports are fetched at a time.
const FETCH_CONCURRENCY: usize = 8;

/// A channel's `run_exports.json` that a solution read run exports from.
#[derive(PartialEq, Serialize, Deserialize)]
struct ExportsFile {
    channel_index: usize,
    subdir: Subdir,
    fingerprint: Option<String>,
}

/// The relevant exports files are known only after the solve, so they are stored here instead of in the cache key.
#[derive(Serialize, Deserialize)]
pub struct CachedSolve {
    pub solution: Solution,
    exports_files: Vec<ExportsFile>,
}

impl CachedSolve {
    /// Locks `records`, which are the solution of `request`.
    pub fn from_records(
        records: Vec<RepoDataRecord>,
        request: &SolveRequest,
        channels: &Channels,
        cache: &Cache,
    ) -> Result<Self> {
        // This becomes the build epoch, so it must never be an index time.
        let build_times = records.iter().filter_map(|record| record.package_record.timestamp.as_ref());
        let timestamp = build_times.map(|time| time.timestamp()).max().unwrap_or(0);
        let required_glibc = find_required_glibc(records.iter().map(|record| &record.package_record));
        let locked_records =
            parallel::try_map(FETCH_CONCURRENCY, records, |record| lock_record(&record, request, channels, cache))?;

        let mut solution = Solution { timestamp, required_glibc, ..Solution::default() };
        let mut exports_files = Vec::new();
        for LockedRecord { package, exports, exports_file } in locked_records {
            if !exports.is_empty() {
                solution.run_exports.insert(package.name().to_owned(), exports);
            }
            if let Some(file) = exports_file
                && !exports_files.contains(&file)
            {
                exports_files.push(file);
            }
            solution.packages.push(package);
        }
        solution.packages.sort_by(|left, right| left.name().cmp(right.name()));
        Ok(Self { solution, exports_files })
    }

    /// Whether every exports file that the solution read is unchanged in the channels of `request`.
    pub fn is_current(&self, request: &SolveRequest, channels: &Channels) -> Result<bool> {
        for file in &self.exports_files {
            let Some(channel) = request.channels.get(file.channel_index) else { return Ok(false) };
            if channels.get_exports_fingerprint(channel, file.subdir)? != file.fingerprint {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct LockedRecord {
    package: LockedPackage,
    exports: RunExportsJson,
    /// The source of `exports`, if it is separate from the repodata.
    exports_file: Option<ExportsFile>,
}

impl LockedRecord {
    fn without_exports(package: LockedPackage) -> Self {
        Self { package, exports: RunExportsJson::default(), exports_file: None }
    }
}

/// Locks `record`. Run exports are looked up only if `request` is for a build and names the package directly.
fn lock_record(
    record: &RepoDataRecord,
    request: &SolveRequest,
    channels: &Channels,
    cache: &Cache,
) -> Result<LockedRecord> {
    let subdir = record.package_record.subdir.parse().unwrap_or(request.platform);
    let file = record.identifier.to_file_name();
    if record.channel.as_deref() == Some(SIBLING_CHANNEL) {
        let sibling = LockedPackage { file_name: file, subdir, channel: SIBLING_CHANNEL.to_owned(), sha256: None };
        return Ok(LockedRecord::without_exports(sibling));
    }
    let (channel_index, channel) = request
        .channels
        .iter()
        .find_position(|channel| channel.is_origin_of(record))
        .with_context(|| format!("`{file}` belongs to none of the requested channels"))?;
    let sha256 = record.package_record.sha256.map(hex::encode);
    let mut package = LockedPackage { file_name: file, subdir, channel: channel.name.clone(), sha256 };
    if package.sha256.is_none() {
        let temp_directory = cache.create_temp_directory()?;
        let archive = channels.fetch_archive(&package, request.channels, &temp_directory)?;
        package.sha256 = Some(digest::compute_file_sha256(&archive)?);
    }
    if request.is_test || !request.has_spec_for(package.name()) {
        return Ok(LockedRecord::without_exports(package));
    }
    let exports = match channels.find_listed_exports(channel, record, subdir)? {
        Some(exports) => exports,
        None => channels.read_packaged_exports(&package, request.channels)?,
    };
    let exports_file = if channel.has_separate_exports(record) {
        let fingerprint = channels.get_exports_fingerprint(channel, subdir)?;
        Some(ExportsFile { channel_index, subdir, fingerprint })
    } else {
        None
    };
    Ok(LockedRecord { package, exports, exports_file })
}
