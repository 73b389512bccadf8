//! Explains how two packages or wheels differ.

mod cause;
mod content;
mod nested;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;
use sha2::Sha256;

use crate::{archive, digest};
use cause::Cause;

/// The maximum depth to which archives within archives are opened.
const MAX_DEPTH: usize = 4;
/// The maximum number of members of one archive whose contents are compared in detail.
const MAX_DETAILED_MEMBERS: usize = 40;
/// The maximum number of bytes that are loaded from one package.
const MEMORY_LIMIT: u64 = 1 << 30;
/// The [`Difference::path`] of the outermost archive.
const ROOT_LABEL: &str = "the archive";

#[derive(Debug, Serialize)]
pub struct Difference {
    /// A member of a nested archive, or an ELF section, follows the path of its file after ` > `.
    pub path: String,
    #[serde(rename = "what")]
    summary: String,
    details: Vec<String>,
    likely_cause: Option<Cause>,
}

impl Difference {
    fn new(path: &str, summary: impl Into<String>, likely_cause: Option<Cause>) -> Self {
        Self { path: path.to_owned(), summary: summary.into(), details: Vec::new(), likely_cause }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.path, self.summary)?;
        for line in &self.details {
            write!(formatter, "\n    {line}")?;
        }
        if let Some(cause) = self.likely_cause {
            write!(formatter, "\n  likely cause: {cause}")?;
        }
        Ok(())
    }
}

/// A member of an archive of any format.
struct Member {
    name: String,
    mtime: String,
    /// A description of the permissions, or of the symlink target.
    mode: String,
    /// The bytes, or their digest for a member of the outermost archive.
    contents: Vec<u8>,
}

/// The members that have the same name in both archives.
struct MemberPair<'a> {
    first: &'a Member,
    second: &'a Member,
}

struct ListingComparison<'a> {
    /// The differences in everything but contents.
    differences: Vec<Difference>,
    /// The pairs whose contents differ.
    changed: Vec<MemberPair<'a>>,
    /// A member exists in only one of the archives.
    has_unpaired_member: bool,
}

/// The differences between two packages or wheels. The result is empty only if their bytes are identical.
pub fn compare_archives(first: &Path, second: &Path) -> Result<Vec<Difference>> {
    let mut differences = compare_members(first, second, list_members)?;
    if differences.is_empty() && digest::compute_file_sha256(first)? != digest::compute_file_sha256(second)? {
        let summary = "holds the same files, packed in another way";
        differences.push(Difference::new(ROOT_LABEL, summary, Some(Cause::Compression)));
    }
    Ok(differences)
}

/// The differences in the names, modes and contents of the files that two packages or wheels install.
pub fn compare_payloads(first: &Path, second: &Path) -> Result<Vec<Difference>> {
    compare_members(first, second, list_payload_members)
}

/// Compares the members that `list` returns for each of two archives.
fn compare_members(first: &Path, second: &Path, list: fn(&Path) -> Result<Vec<Member>>) -> Result<Vec<Difference>> {
    let (first_members, second_members) = rayon::join(|| list(first), || list(second));
    let first_members = first_members?;
    let second_members = second_members?;
    let ListingComparison { mut differences, changed, has_unpaired_member } =
        compare_listings(None, &first_members, &second_members);
    let mut changed_names = changed.iter().map(|pair| pair.first.name.as_str()).collect_vec();
    if has_unpaired_member || !changed_names.iter().all(|name| is_digest_listing(name)) {
        changed_names.retain(|name| !is_digest_listing(name));
    }
    let detailed_names: BTreeSet<&str> = changed_names.iter().copied().take(MAX_DETAILED_MEMBERS).collect();
    let first_contents = load_members(first, &detailed_names)?;
    let second_contents = load_members(second, &detailed_names)?;
    for name in changed_names {
        match (first_contents.get(name), second_contents.get(name)) {
            (Some(first), Some(second)) => differences.extend(compare_contents(name, first, second, MAX_DEPTH)),
            _ => differences.push(Difference::new(name, "the contents differ", None)),
        }
    }
    Ok(differences)
}

/// Whether the member `name` lists the digests of other members, so that it differs whenever they do.
fn is_digest_listing(name: &str) -> bool {
    name == "info/paths.json" || name.ends_with(".dist-info/RECORD")
}

/// The members of the archive at `path`, each with the SHA-256 of its contents.
fn list_members(path: &Path) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    archive::visit_members(path, |member| {
        let mode = match member.link_target {
            Some(target) => format!("a link to `{}`", target.display()),
            None => format!("mode {:o}", member.mode),
        };
        let contents = digest::hash_reader::<Sha256>(member.reader)?.into();
        members.push(Member { name: member.path, mtime: member.mtime, mode, contents });
        Ok(())
    })?;
    Ok(members)
}

/// The paths in the `info/paths.json` of the package at `path`.
fn read_manifest_paths(path: &Path) -> Result<BTreeSet<String>> {
    let contents = archive::read_info_files(path, &["info/paths.json"])?.into_values().next().unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&contents).unwrap_or_default();
    let entries = manifest["paths"].as_array().into_iter().flatten();
    Ok(entries.filter_map(|entry| entry["_path"].as_str()).map(str::to_owned).collect())
}

/// The members that are installed, sorted by name and without their mtimes. Under a package's `info/`, those are the
/// ones that its manifest lists.
fn list_payload_members(path: &Path) -> Result<Vec<Member>> {
    let mut members = list_members(path)?;
    if path.extension().is_none_or(|extension| extension != "whl") {
        let manifest_paths = read_manifest_paths(path)?;
        members.retain(|member| !member.name.starts_with("info/") || manifest_paths.contains(&member.name));
    }
    let members = members.into_iter().map(|member| Member { mtime: String::new(), ..member });
    Ok(members.sorted_by(|first, second| first.name.cmp(&second.name)).collect())
}

/// The contents of the members `names` of the archive at `path`, except those that exceed [`MEMORY_LIMIT`].
fn load_members(path: &Path, names: &BTreeSet<&str>) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut contents = BTreeMap::new();
    if names.is_empty() {
        return Ok(contents);
    }
    let mut remaining_bytes = MEMORY_LIMIT;
    archive::visit_members(path, |member| {
        if names.contains(member.path.as_str()) {
            let mut bytes = Vec::new();
            let size = member.reader.take(remaining_bytes).read_to_end(&mut bytes)? as u64;
            if size < remaining_bytes {
                contents.insert(member.path, bytes);
                remaining_bytes -= size;
            }
        }
        Ok(())
    })?;
    Ok(contents)
}

/// Compares the members of two archives. `container` is their path if they are nested archives.
fn compare_listings<'a>(container: Option<&str>, first: &'a [Member], second: &'a [Member]) -> ListingComparison<'a> {
    let first_by_name = index_by_name(first);
    let second_by_name = index_by_name(second);
    let mut differences = Vec::new();
    for name in first_by_name.keys().filter(|name| !second_by_name.contains_key(*name)) {
        differences.push(Difference::new(&format_member_path(container, name), "only in the first", None));
    }
    for name in second_by_name.keys().filter(|name| !first_by_name.contains_key(*name)) {
        differences.push(Difference::new(&format_member_path(container, name), "only in the second", None));
    }
    let has_unpaired_member = !differences.is_empty();

    let pairs = first_by_name
        .iter()
        .filter_map(|(name, first)| Some(MemberPair { first, second: second_by_name.get(name)? }))
        .collect_vec();
    for MemberPair { first, second } in &pairs {
        if first.mode != second.mode {
            let summary = format!("{} in the first, {} in the second", first.mode, second.mode);
            differences.push(Difference::new(&format_member_path(container, &first.name), summary, None));
        }
    }
    let container_path = container.unwrap_or(ROOT_LABEL);
    let mtime_mismatches = pairs.iter().filter(|pair| pair.first.mtime != pair.second.mtime).collect_vec();
    if let Some(MemberPair { first, second }) = mtime_mismatches.first() {
        let summary = format!(
            "{} of its members have another time, such as `{}`: {} and {}",
            mtime_mismatches.len(),
            first.name,
            first.mtime,
            second.mtime
        );
        differences.push(Difference::new(container_path, summary, Some(Cause::Timestamp)));
    }
    let first_order = first.iter().map(|member| member.name.as_str()).filter(|name| second_by_name.contains_key(name));
    let second_order = second.iter().map(|member| member.name.as_str()).filter(|name| first_by_name.contains_key(name));
    if !first_order.eq(second_order) {
        differences.push(Difference::new(container_path, "its members are in another order", Some(Cause::Ordering)));
    }
    let changed = pairs.into_iter().filter(|pair| pair.first.contents != pair.second.contents).collect();
    ListingComparison { differences, changed, has_unpaired_member }
}

fn index_by_name(members: &[Member]) -> BTreeMap<&str, &Member> {
    members.iter().map(|member| (member.name.as_str(), member)).collect()
}

fn format_member_path(container: Option<&str>, name: &str) -> String {
    match container {
        Some(container) => format!("{container} > {name}"),
        None => name.to_owned(),
    }
}

/// Compares two different versions of the file at `path`, and opens nested archives up to `remaining_depth`.
fn compare_contents(path: &str, first: &[u8], second: &[u8], remaining_depth: usize) -> Vec<Difference> {
    if remaining_depth > 0
        && let Some(first_members) = nested::read_members(first)
        && let Some(second_members) = nested::read_members(second)
    {
        let ListingComparison { mut differences, mut changed, .. } =
            compare_listings(Some(path), &first_members, &second_members);
        // A build ID is a digest of the other sections.
        if changed.len() > 1 {
            changed.retain(|pair| !pair.first.name.ends_with(".note.gnu.build-id"));
        }
        for MemberPair { first, second } in changed.into_iter().take(MAX_DETAILED_MEMBERS) {
            let member_path = format_member_path(Some(path), &first.name);
            differences.extend(compare_contents(&member_path, &first.contents, &second.contents, remaining_depth - 1));
        }
        if !differences.is_empty() {
            return differences;
        }
    }
    vec![content::describe_difference(path, first, second)]
}
