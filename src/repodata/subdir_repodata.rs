//! The repodata of one subdir of a channel, parsed on demand, and a fingerprint that changes whenever it does.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use rattler_conda_types::{ChannelRelations, PackageName, RepoDataRecord, Subdir};
use rattler_repodata_gateway::sparse::{PackageFormatSelection, SparseRepoData};
use serde_json::Value;

use super::channel::Channel;
use super::http_cache::{CachedFile, HttpCache, MissingPolicy, retry_after_repair};
use super::shards::ShardIndex;
use crate::cache::CacheBucket;
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::http::get_status;
use crate::model::parse_spec_name;
use crate::parallel::OnceMap;
use crate::record::repodata_document::{SECTIONS, parse_document};

const SHARD_INDEX: &str = "repodata_shards.msgpack.zst";
const PLAIN_INDEX: &str = "repodata.json";
/// In order of preference. Only [`PLAIN_INDEX`] is mandatory for a channel.
const OPTIONAL_INDEXES: [&str; 2] = [SHARD_INDEX, "repodata.json.zst"];

pub struct SubdirRepodata {
    http_cache: Arc<HttpCache>,
    channel: Channel,
    subdir: Subdir,
    /// Replaced if the cached file is corrupt.
    source: Mutex<Source>,
    parsed: OnceMap<(), Arc<ParsedRepodata>>,
    relations: OnceMap<(), ChannelRelations>,
    records_by_name: OnceMap<String, Arc<PackageRecords>>,
}

#[derive(Clone)]
enum Source {
    Local { fingerprint: String, bytes: Bytes },
    Remote { file_name: &'static str, file: CachedFile },
}

enum ParsedRepodata {
    Sharded(Box<ShardIndex>),
    Flat(SparseRepoData),
}

/// The records of one package name in one subdir.
pub struct PackageRecords {
    pub records: Vec<RepoDataRecord>,
    /// The names of the dependencies of all `records`, including those of extras.
    pub dependency_names: BTreeSet<String>,
    pub channel: Channel,
}

impl SubdirRepodata {
    /// `None` if `channel` does not have `subdir`.
    pub fn load(http_cache: &Arc<HttpCache>, channel: &Channel, subdir: Subdir) -> Result<Option<Self>> {
        let source = match channel.to_directory() {
            Some(directory) => read_local_index(&directory.join(subdir.as_str()).join(PLAIN_INDEX), channel)?
                .map(|bytes| Source::Local { fingerprint: digest::compute_sha256(&bytes), bytes: bytes.into() }),
            None => fetch_index(http_cache, channel, subdir)?,
        };
        Ok(source.map(|source| Self {
            http_cache: http_cache.clone(),
            channel: channel.clone(),
            subdir,
            source: Mutex::new(source),
            parsed: OnceMap::default(),
            relations: OnceMap::default(),
            records_by_name: OnceMap::default(),
        }))
    }

    /// Shards are content-addressed, so the shard index determines the fingerprint of a sharded subdir.
    pub fn get_fingerprint(&self) -> (Subdir, String) {
        match self.get_source() {
            Source::Local { fingerprint, .. } => (self.subdir, fingerprint),
            Source::Remote { file, .. } => (self.subdir, file.fingerprint),
        }
    }

    /// Whether reading the records of a package can require an HTTP request.
    pub fn is_sharded(&self) -> bool {
        matches!(self.get_source(), Source::Remote { file_name: SHARD_INDEX, .. })
    }

    pub fn list_package_names(&self) -> Result<Vec<String>> {
        Ok(match &*self.get_parsed()? {
            ParsedRepodata::Sharded(index) => index.list_package_names(),
            ParsedRepodata::Flat(sparse) => {
                sparse.package_names(PackageFormatSelection::default()).map(str::to_owned).collect()
            }
        })
    }

    pub fn get_records(&self, name: &str) -> Result<Arc<PackageRecords>> {
        let load = || {
            let records = self.load_records(name)?;
            let dependency_names = collect_dependency_names(&records);
            Ok(Arc::new(PackageRecords { records, dependency_names, channel: self.channel.clone() }))
        };
        self.records_by_name.get_or_try_init(name.to_owned(), load).with_context(|| self.describe_read_error())
    }

    /// `info.channel_relations`. Those of the output directory are ignored, because it always has the highest priority.
    pub fn get_relations(&self) -> Result<ChannelRelations> {
        if self.channel.is_output_directory() {
            return Ok(ChannelRelations::default());
        }
        self.relations.get_or_try_init((), || self.load_relations()).with_context(|| self.describe_read_error())
    }

    /// The result is cached by fingerprint, so that a run whose solves are cached parses no repodata.
    fn load_relations(&self) -> Result<ChannelRelations> {
        let cache = &self.http_cache.cache;
        let compute_key = || digest::compute_key(&("channel-relations-v1", self.get_fingerprint()));
        if let Some(relations) = cache.read_json(CacheBucket::Repodata, &compute_key()) {
            return Ok(relations);
        }
        let relations = match &*self.get_parsed()? {
            ParsedRepodata::Sharded(index) => index.get_relations().cloned().unwrap_or_default(),
            ParsedRepodata::Flat(sparse) => sparse.channel_relations().cloned().unwrap_or_default(),
        };
        // Parsing can have replaced a corrupt file, which changes the key.
        cache.write_json(CacheBucket::Repodata, &compute_key(), &relations)?;
        Ok(relations)
    }

    fn describe_read_error(&self) -> String {
        format!("cannot read `{}` of the channel `{}`", self.subdir, self.channel.to_display_name())
    }

    fn get_source(&self) -> Source {
        self.source.lock().clone()
    }

    fn get_parsed(&self) -> Result<Arc<ParsedRepodata>> {
        self.parsed.get_or_try_init((), || retry_after_repair(|| self.parse_source()).map(Arc::new))
    }

    /// `None` if the cached file was corrupt and has been fetched again.
    fn parse_source(&self) -> Result<Option<ParsedRepodata>> {
        let parsed = match self.get_source() {
            Source::Local { bytes, .. } => Some(ParsedRepodata::Flat(self.parse_flat(bytes)?)),
            Source::Remote { file_name: SHARD_INDEX, file } => {
                let url = self.channel.build_file_url(self.subdir, SHARD_INDEX);
                let index = self.http_cache.parse_file(&file, |bytes| ShardIndex::parse(&bytes, url))?;
                index.map(|index| ParsedRepodata::Sharded(Box::new(index)))
            }
            Source::Remote { file, .. } => {
                self.http_cache.parse_file(&file, |bytes| self.parse_flat(bytes))?.map(ParsedRepodata::Flat)
            }
        };
        if parsed.is_none() {
            let source =
                fetch_index(&self.http_cache, &self.channel, self.subdir)?.context("the subdir no longer exists")?;
            *self.source.lock() = source;
        }
        Ok(parsed)
    }

    fn parse_flat(&self, mut bytes: Bytes) -> Result<SparseRepoData> {
        // An empty file equals `{}` (CEP 36).
        if bytes.trim_ascii().is_empty() {
            bytes = Bytes::from_static(b"{}");
        }
        Ok(SparseRepoData::from_bytes(self.channel.to_rattler_channel(), self.subdir.as_str(), bytes, None)?)
    }

    fn load_records(&self, name: &str) -> Result<Vec<RepoDataRecord>> {
        let package_name = PackageName::new_unchecked(name);
        match &*self.get_parsed()? {
            // In an output directory, a `.tar.bz2` can be a later build than the `.conda` with the same stem.
            ParsedRepodata::Flat(sparse) if self.channel.is_output_directory() => {
                let mut records = sparse.load_records(&package_name, PackageFormatSelection::Both)?;
                records.sort_by_cached_key(|record| {
                    let stem = record.identifier.identifier.to_string();
                    (stem, Reverse(record.package_record.indexed_timestamp), record.identifier.to_file_name())
                });
                Ok(records)
            }
            ParsedRepodata::Flat(sparse) => Ok(sparse.load_records(&package_name, PackageFormatSelection::default())?),
            ParsedRepodata::Sharded(index) => {
                let Some(bytes) = index.fetch_repodata(name, &self.http_cache)? else { return Ok(Vec::new()) };
                Ok(self.parse_flat(bytes.into())?.load_records(&package_name, PackageFormatSelection::default())?)
            }
        }
    }
}

fn collect_dependency_names(records: &[RepoDataRecord]) -> BTreeSet<String> {
    let packages = records.iter().map(|record| &record.package_record);
    let specs = packages.flat_map(|package| package.depends.iter().chain(package.extra_depends.values().flatten()));
    specs.unique().map(|spec| parse_spec_name(spec)).collect()
}

/// Fetches the preferred index file of `subdir`. The result is `None` only if `repodata.json` does not exist.
fn fetch_index(http_cache: &HttpCache, channel: &Channel, subdir: Subdir) -> Result<Option<Source>> {
    if let Some(source) = fetch_optional_index(http_cache, channel, subdir, MissingPolicy::OptionalCached)? {
        return Ok(Some(source));
    }
    let fallback = match http_cache.fetch_file(&channel.build_file_url(subdir, PLAIN_INDEX), MissingPolicy::Strict) {
        Ok(Some(file)) => return Ok(Some(Source::Remote { file_name: PLAIN_INDEX, file })),
        Ok(None) => Ok(None),
        Err(error) if matches!(get_status(&error), Some(401 | 403)) => Err(add_access_hint(error, subdir)),
        Err(error) => return Err(error),
    };
    // A cached response that an optional index does not exist can be out of date.
    match fetch_optional_index(http_cache, channel, subdir, MissingPolicy::Optional)? {
        Some(source) => Ok(Some(source)),
        None => fallback,
    }
}

fn fetch_optional_index(
    http_cache: &HttpCache,
    channel: &Channel,
    subdir: Subdir,
    policy: MissingPolicy,
) -> Result<Option<Source>> {
    for file_name in OPTIONAL_INDEXES {
        if let Some(file) = http_cache.fetch_file(&channel.build_file_url(subdir, file_name), policy)? {
            return Ok(Some(Source::Remote { file_name, file }));
        }
    }
    Ok(None)
}

fn add_access_hint(error: anyhow::Error, subdir: Subdir) -> anyhow::Error {
    if get_status(&error) != Some(403) {
        return error;
    }
    let hint = format!(
        "a bucket also responds with 403 if `{subdir}` does not exist, in which case allow listing the bucket, or add \
         `{subdir}/{PLAIN_INDEX}` with the content `{{}}`"
    );
    create_hinted_error(format!("{error:#}"), hint)
}

/// The repodata at `path`, with only the candidates of `channel`. `None` if the file does not exist, or if `channel`
/// is the output directory and has no candidate.
fn read_local_index(path: &Path, channel: &Channel) -> Result<Option<Vec<u8>>> {
    let bytes = match fs_err::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        result => result?,
    };
    if !channel.is_output_directory() {
        return Ok(Some(bytes));
    }
    let mut repodata = parse_document(&bytes).with_context(|| format!("`{}` is not valid", path.display()))?;
    let mut record_count = 0;
    for (pointer, _) in SECTIONS {
        if let Some(records) = repodata.pointer_mut(pointer).and_then(Value::as_object_mut) {
            records.retain(|_, record| channel.is_candidate(record));
            record_count += records.len();
        }
    }
    if record_count == 0 {
        return Ok(None);
    }
    Ok(Some(repodata.to_string().into_bytes()))
}
