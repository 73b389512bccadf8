//! Serializes the index of one subdir in the formats that clients read: plain, compressed and sharded (CEP 16).

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::file_names::split_extension;
use super::repodata::{ListedPackage, PRIVATE_KEY, Repodata, take_object};
use crate::digest;
use crate::record::repodata_document::{INDEXED_TIMESTAMP, Record, get_integer, get_string, requires_v3};

/// In the order in which they are written. The next update starts from the last one.
pub const INDEX_FILES: [&str; 5] =
    ["run_exports.json.zst", "run_exports.json", "repodata_shards.msgpack.zst", "repodata.json.zst", "repodata.json"];
const COMPRESSION_LEVEL: i32 = 9;
const SHARD_COMPRESSION_LEVEL: i32 = 3;
/// How many hexadecimal digits of each package's sha256 `run_exports.json` records.
const SHORT_DIGEST_LENGTH: usize = 16;
/// The record keys whose hexadecimal values a shard stores as bytes.
const DIGEST_KEYS: [&str; 3] = ["sha256", "md5", "legacy_bz2_md5"];

pub struct Documents {
    /// The contents of [`INDEX_FILES`], not yet compressed.
    pub index_files: [Vec<u8>; INDEX_FILES.len()],
    /// The compressed shards, by file name.
    pub shards: BTreeMap<String, Vec<u8>>,
}

/// The section and the key under which a document lists a record.
#[derive(Clone, Copy)]
enum Location<'a> {
    Legacy { file_name: &'a str },
    V3 { extension: &'a str, stem: &'a str },
}

#[derive(Clone, Copy)]
struct LocatedRecord<'a> {
    location: Location<'a>,
    record: &'a Record,
    run_exports: Option<&'a Record>,
}

#[derive(Serialize)]
struct Sections<'a, T> {
    packages: BTreeMap<&'a str, T>,
    #[serde(rename = "packages.conda")]
    conda_packages: BTreeMap<&'a str, T>,
    removed: Vec<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    v3: BTreeMap<&'a str, BTreeMap<&'a str, T>>,
}

impl<'a, T> Sections<'a, T> {
    fn new(records: impl Iterator<Item = (Location<'a>, T)>) -> Self {
        let mut sections = Self {
            packages: BTreeMap::new(),
            conda_packages: BTreeMap::new(),
            removed: Vec::new(),
            v3: BTreeMap::new(),
        };
        for (location, record) in records {
            match location {
                Location::Legacy { file_name } if file_name.ends_with(".conda") => {
                    sections.conda_packages.insert(file_name, record)
                }
                Location::Legacy { file_name } => sections.packages.insert(file_name, record),
                Location::V3 { extension, stem } => sections.v3.entry(extension).or_default().insert(stem, record),
            };
        }
        sections
    }
}

#[derive(Serialize)]
struct Document<'a, T> {
    info: &'a Record,
    #[serde(flatten)]
    sections: Sections<'a, T>,
    #[serde(flatten)]
    other_keys: Record,
}

#[derive(Serialize)]
struct ShardIndex<'a> {
    version: u32,
    info: Record,
    shards: BTreeMap<&'a str, ByteBuf>,
}

/// A value in the record of a shard, which stores digests as bytes.
#[derive(Serialize)]
#[serde(untagged)]
enum ShardValue<'a> {
    Json(&'a Value),
    Map(&'a Record),
    Bytes(ByteBuf),
}

fn locate_record<'a>(file_name: &'a str, listed: &'a ListedPackage) -> LocatedRecord<'a> {
    let location = match split_extension(file_name) {
        Some((stem, extension)) if listed.is_forced_v3 || requires_v3(&listed.record) => {
            Location::V3 { extension, stem }
        }
        _ => Location::Legacy { file_name },
    };
    LocatedRecord { location, record: &listed.record, run_exports: listed.run_exports.as_ref() }
}

fn locate_records(repodata: &Repodata) -> Vec<LocatedRecord<'_>> {
    let mut records =
        repodata.packages.iter().map(|(file_name, listed)| locate_record(file_name, listed)).collect_vec();
    for (extension, section) in &repodata.other_v3_sections {
        for (stem, record) in section.as_object().into_iter().flatten() {
            if let Some(record) = record.as_object() {
                records.push(LocatedRecord { location: Location::V3 { extension, stem }, record, run_exports: None });
            }
        }
    }
    records
}

/// The published `info`, with current statistics for `v3` (CEP 48).
fn build_info(repodata: &Repodata, records: &[LocatedRecord]) -> Record {
    let mut info = repodata.info.clone();
    info.insert("subdir".to_owned(), repodata.subdir.as_str().into());
    let mut revisions = take_object(&mut info, "repodata_revisions");
    let mut v3 = take_object(&mut revisions, "v3");
    v3.retain(|key, _| !["n_packages", "oldest", "newest"].contains(&key.as_str()));
    let v3_records = records.iter().filter(|located| matches!(located.location, Location::V3 { .. })).collect_vec();
    if !v3_records.is_empty() {
        v3.insert("n_packages".to_owned(), v3_records.len().into());
    }
    let timestamps = v3_records.iter().filter_map(|located| get_integer(located.record, INDEXED_TIMESTAMP));
    if let Some((oldest, newest)) = timestamps.minmax().into_option() {
        v3.insert("oldest".to_owned(), oldest.into());
        v3.insert("newest".to_owned(), newest.into());
    }
    if !v3.is_empty() {
        revisions.insert("v3".to_owned(), v3.into());
    }
    if !revisions.is_empty() {
        info.insert("repodata_revisions".to_owned(), revisions.into());
    }
    info
}

fn serialize_repodata(repodata: &Repodata, records: &[LocatedRecord], info: &Record) -> Result<Vec<u8>> {
    let mut sections = Sections::new(records.iter().map(|located| (located.location, located.record)));
    sections.removed = repodata.removed.iter().map(String::as_str).collect();
    let mut other_keys = repodata.other_keys.clone();
    other_keys.entry("repodata_version").or_insert(1.into());
    if let Some(undo_log) = &repodata.undo_log {
        other_keys.insert(PRIVATE_KEY.to_owned(), json!({ "undo": undo_log }));
        if !repodata.yanked.is_empty() {
            other_keys[PRIVATE_KEY]["yanked"] = json!(repodata.yanked);
        }
    }
    Ok(serde_json::to_vec(&Document { info, sections, other_keys })?)
}

fn serialize_run_exports(repodata: &Repodata) -> Result<Vec<u8>> {
    let mut exports = Vec::new();
    let mut digests = Record::new();
    for (file_name, listed) in &repodata.packages {
        if let Some(run_exports) = &listed.run_exports {
            exports.push((Location::Legacy { file_name }, json!({ "run_exports": run_exports })));
            digests.insert(file_name.clone(), get_string(&listed.record, "sha256").get(..SHORT_DIGEST_LENGTH).into());
        }
    }
    let info = Record::from_iter([("subdir".to_owned(), repodata.subdir.as_str().into())]);
    let other_keys = Record::from_iter([
        ("repodata_version".to_owned(), 1.into()),
        (PRIVATE_KEY.to_owned(), json!({ "sha256": digests })),
    ]);
    Ok(serde_json::to_vec(&Document { info: &info, sections: Sections::new(exports.into_iter()), other_keys })?)
}

fn to_shard_record<'a>(located: &LocatedRecord<'a>) -> BTreeMap<&'a str, ShardValue<'a>> {
    let mut values = BTreeMap::new();
    if let Some(run_exports) = located.run_exports {
        values.insert("run_exports", ShardValue::Map(run_exports));
    }
    for (key, value) in located.record {
        if DIGEST_KEYS.contains(&key.as_str())
            && let Some(hex_digest) = value.as_str()
            && let Ok(bytes) = hex::decode(hex_digest)
        {
            values.insert(key, ShardValue::Bytes(bytes.into()));
        } else {
            values.insert(key, ShardValue::Json(value));
        }
    }
    values
}

/// The compressed shard that lists `records`.
fn serialize_shard(records: &[LocatedRecord]) -> Result<Vec<u8>> {
    let sections = Sections::new(records.iter().map(|located| (located.location, to_shard_record(located))));
    Ok(zstd::bulk::compress(&rmp_serde::to_vec_named(&sections)?, SHARD_COMPRESSION_LEVEL)?)
}

/// The compressed shard of each package name in `records`.
fn serialize_shards(records: Vec<LocatedRecord<'_>>) -> Result<Vec<(&str, Vec<u8>)>> {
    let records_by_name = records.into_iter().into_group_map_by(|located| get_string(located.record, "name"));
    records_by_name.into_par_iter().map(|(name, records)| Ok((name, serialize_shard(&records)?))).collect()
}

pub fn compress_index_file(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    zstd::bulk::compress(bytes, COMPRESSION_LEVEL)
}

impl ShardIndex<'_> {
    fn new(mut info: Record) -> Self {
        if get_string(&info, "base_url").is_empty() {
            info.insert("base_url".to_owned(), "./".into());
        }
        info.insert("shards_base_url".to_owned(), "./shards/".into());
        Self { version: 1, info, shards: BTreeMap::new() }
    }
}

impl Documents {
    pub fn new(repodata: &Repodata) -> Result<Self> {
        let records = locate_records(repodata);
        let info = build_info(repodata, &records);
        let repodata_json = serialize_repodata(repodata, &records, &info)?;
        let run_exports_json = serialize_run_exports(repodata)?;

        let mut shard_index = ShardIndex::new(info);
        let mut shards = BTreeMap::new();
        for (name, bytes) in serialize_shards(records)? {
            let sha256 = digest::compute_sha256(&bytes);
            shard_index.shards.insert(name, hex::decode(&sha256)?.into());
            shards.insert(format!("{sha256}.msgpack.zst"), bytes);
        }
        let index_files = [
            run_exports_json.clone(),
            run_exports_json,
            rmp_serde::to_vec_named(&shard_index)?,
            repodata_json.clone(),
            repodata_json,
        ];
        Ok(Self { index_files, shards })
    }
}
