//! The index of one subdir: parsed from the published files, and merged with the packages that are present.
//!
//! `repodata.json` is the authoritative state. A published record is preserved, whichever indexer wrote it, while its
//! file has the same digest. To make diecast's own patches reversible, the same document contains an undo log.

use std::collections::{BTreeMap, BTreeSet};

use rattler_conda_types::package::DistArchiveIdentifier;
use rattler_conda_types::{PackageRecord, Subdir};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Entry, Packages};
use super::file_names::{PACKAGE_EXTENSIONS, split_extension};
use super::patches::Instructions;
use crate::record::repodata_document::{
    INDEXED_TIMESTAMP, Record, get_integer, get_string, list_differences, list_records, normalize_record, requires_v3,
    set_value,
};

/// diecast's top-level key in `repodata.json` and `run_exports.json`. Clients ignore unknown keys (CEP 36).
pub const PRIVATE_KEY: &str = "diecast";

#[derive(Default)]
pub struct ListedPackage {
    pub record: Record,
    /// `None` if the published index has none for this file.
    pub run_exports: Option<Record>,
    /// Whether another indexer listed the record under `v3` although it uses no `v3` feature.
    pub is_forced_v3: bool,
}

/// How to restore a record that the patch instructions changed or removed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UndoEntry {
    sha256: String,
    removed: bool,
    /// The keys to reset to the package's own values.
    keys: Vec<String>,
    /// The values that these keys had instead of the package's own; `null` for none.
    values: Record,
    /// The run exports of a removed package, if they were not its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_exports: Option<Record>,
}

pub struct Repodata {
    pub subdir: Subdir,
    pub packages: BTreeMap<String, ListedPackage>,
    pub removed: BTreeSet<String>,
    pub info: Record,
    /// The sections of `v3` for artifacts that are not conda packages.
    pub other_v3_sections: Record,
    pub other_keys: Record,
    /// By file name. `None` if diecast applied no instructions.
    pub undo_log: Option<BTreeMap<String, UndoEntry>>,
    /// Those of `removed` that were yanked. They stay so if the publish log is lost.
    pub yanked: BTreeSet<String>,
}

/// Removes `key` from `document`, and returns its value if that is an object.
pub fn take_object(document: &mut Record, key: &str) -> Record {
    match document.shift_remove(key) {
        Some(Value::Object(object)) => object,
        _ => Record::new(),
    }
}

/// The unpatched record of `file_name`, or an empty one if the file is not among `packages`.
fn get_package_record(packages: &Packages, file_name: &str) -> Record {
    packages.get(file_name).map(|entry| entry.record.clone()).unwrap_or_default()
}

/// Whether `record` has the sha256 of `entry` or, without a sha256, its md5.
fn describes_file(record: &Record, entry: &Entry) -> bool {
    let digest_key = ["sha256", "md5"].into_iter().find(|key| !get_string(record, key).is_empty());
    digest_key.is_some_and(|key| get_string(record, key).eq_ignore_ascii_case(entry.get_string(key)))
}

/// The packages that `document` lists, with their entries in `run_exports`.
fn parse_packages(document: &Value, run_exports: &Value) -> BTreeMap<String, ListedPackage> {
    let mut packages = BTreeMap::new();
    for (file_name, record) in list_records(document) {
        let is_in_v3 =
            split_extension(&file_name).is_some_and(|(stem, extension)| document["v3"][extension].get(stem).is_some());
        let is_forced_v3 = is_in_v3 && !requires_v3(record);
        packages.insert(file_name, ListedPackage { record: record.clone(), run_exports: None, is_forced_v3 });
    }
    for (file_name, exports) in list_records(run_exports) {
        let Some(listed) = packages.get_mut(&file_name) else { continue };
        // Another indexer can list a replaced file and leave diecast's `run_exports.json` unchanged.
        let short_digest = run_exports[PRIVATE_KEY]["sha256"][&file_name].as_str().unwrap_or_default();
        if get_string(&listed.record, "sha256").starts_with(short_digest) {
            listed.run_exports = exports.get("run_exports").and_then(Value::as_object).cloned();
        }
    }
    packages
}

/// The valid file names under `removed` in `document`. An invalid one would make the subdir unreadable for rattler.
fn parse_removed(document: &Value) -> BTreeSet<String> {
    let file_names = document["removed"].as_array().into_iter().flatten().filter_map(Value::as_str);
    file_names
        .filter(|file_name| DistArchiveIdentifier::try_from_filename(file_name).is_some())
        .map(str::to_owned)
        .collect()
}

impl Repodata {
    /// `document` is the contents of `repodata.json`, and `run_exports` that of `run_exports.json`.
    pub fn parse(subdir: Subdir, document: Value, run_exports: &Value) -> Self {
        let packages = parse_packages(&document, run_exports);
        let removed = parse_removed(&document);
        let undo_log = Deserialize::deserialize(&document[PRIVATE_KEY]["undo"]).ok();
        let yanked = Deserialize::deserialize(&document[PRIVATE_KEY]["yanked"]).unwrap_or_default();
        let mut other_keys = if let Value::Object(document) = document { document } else { Record::new() };
        let info = take_object(&mut other_keys, "info");
        let mut other_v3_sections = take_object(&mut other_keys, "v3");
        other_v3_sections.retain(|extension, _| !PACKAGE_EXTENSIONS.contains(&extension.as_str()));
        other_keys.retain(|key, _| !["packages", "packages.conda", "removed", PRIVATE_KEY].contains(&key.as_str()));
        Self { subdir, packages, removed, info, other_v3_sections, other_keys, undo_log, yanked }
    }

    /// Resets every record to the package's own, and lists removed packages again.
    pub fn discard_changes(&mut self, packages: &Packages) {
        self.removed.clear();
        for (file_name, listed) in &mut self.packages {
            if let Some(entry) = packages.get(file_name).filter(|entry| describes_file(&listed.record, entry)) {
                listed.record = entry.record.clone();
            }
        }
    }

    /// Reverts the patches in the undo log. Without a log, it reverts the changes that `instructions` would make.
    pub fn undo_patches(&mut self, packages: &Packages, instructions: &Instructions) {
        let undo_log = self.undo_log.take().unwrap_or_else(|| self.infer_undo_log(packages, instructions));
        for (file_name, undo) in undo_log {
            let package_record = get_package_record(packages, &file_name);
            if undo.removed {
                self.removed.remove(&file_name);
            }
            if undo.sha256 != get_string(&package_record, "sha256") {
                continue;
            }
            if undo.removed {
                let record = package_record.clone();
                let restored = ListedPackage { record, run_exports: undo.run_exports, is_forced_v3: false };
                self.packages.entry(file_name.clone()).or_insert(restored);
            }
            let Some(listed) = self.packages.get_mut(&file_name) else { continue };
            for key in &undo.keys {
                set_value(&mut listed.record, key, undo.values.get(key).or(package_record.get(key)));
            }
        }
    }

    /// Reconstructs the undo log of an index that conda-index wrote, which applies `instructions` but keeps no log.
    fn infer_undo_log(&self, packages: &Packages, instructions: &Instructions) -> BTreeMap<String, UndoEntry> {
        let mut undo_log = BTreeMap::new();
        for (file_name, entry) in packages.iter().filter(|(file_name, _)| instructions.affects_file(file_name)) {
            let mut undo = UndoEntry { sha256: entry.sha256().to_owned(), ..UndoEntry::default() };
            match (instructions.patch_record(file_name, &entry.record), self.packages.get(file_name)) {
                (None, _) if self.removed.contains(file_name) => undo.removed = true,
                (Some(patched), Some(listed)) if describes_file(&listed.record, entry) => {
                    undo.keys = list_differences(&entry.record, &patched);
                    undo.keys.retain(|key| listed.record.get(key) == patched.get(key));
                }
                _ => continue,
            }
            undo_log.insert(file_name.clone(), undo);
        }
        undo_log
    }

    /// Lists `packages`, except the removed ones. `mtimes` has every file of the subdir. Times are in milliseconds.
    pub fn merge_packages(&mut self, packages: &Packages, mtimes: &BTreeMap<String, i64>, now: i64) {
        let mut published = std::mem::take(&mut self.packages);
        for (file_name, entry) in packages {
            let previous = published.remove(file_name).filter(|listed| describes_file(&listed.record, entry));
            let indexed_timestamp = match &previous {
                Some(listed) => {
                    let mtime = mtimes.get(file_name).copied().unwrap_or(now);
                    get_or_estimate_index_time(&listed.record, mtime, now)
                }
                None => now,
            };
            let mut listed = complete_package(previous, entry);
            listed.record.entry("subdir").or_insert(self.subdir.as_str().into());
            listed.record.insert(INDEXED_TIMESTAMP.to_owned(), indexed_timestamp.into());
            normalize_record(&mut listed.record);
            self.packages.insert(file_name.clone(), listed);
        }
        // With a `base_url` the files can be stored elsewhere (CEP 15), so an absent one is not a deleted one.
        if !["", ".", "./"].contains(&get_string(&self.info, "base_url")) {
            self.packages.extend(published.into_iter().filter(|(file_name, _)| !mtimes.contains_key(file_name)));
        }
        self.packages.retain(|file_name, _| !self.removed.contains(file_name));
    }

    /// Applies `instructions`, and logs how to revert them.
    pub fn apply_patches(&mut self, packages: &Packages, instructions: &Instructions) {
        let mut undo_log = BTreeMap::new();
        for (file_name, listed) in
            self.packages.iter_mut().filter(|(file_name, _)| instructions.affects_file(file_name))
        {
            let package_record = get_package_record(packages, file_name);
            let sha256 = get_string(&package_record, "sha256").to_owned();
            let mut undo = UndoEntry { sha256, ..UndoEntry::default() };
            let original = std::mem::take(&mut listed.record);
            if let Some(patched) = instructions.patch_record(file_name, &original) {
                listed.record = patched;
                normalize_record(&mut listed.record);
                undo.keys = list_differences(&original, &listed.record);
            } else {
                let own_exports = packages.get(file_name).map(|entry| &entry.run_exports);
                undo.removed = true;
                undo.keys = list_differences(&original, &package_record);
                undo.run_exports = listed.run_exports.take().filter(|exports| Some(exports) != own_exports);
                self.removed.insert(file_name.clone());
            }
            for key in undo.keys.iter().filter(|key| original.get(*key) != package_record.get(*key)) {
                undo.values.insert(key.clone(), original.get(key).cloned().unwrap_or_default());
            }
            undo_log.insert(file_name.clone(), undo);
        }
        self.packages.retain(|file_name, _| !self.removed.contains(file_name));
        self.undo_log = Some(undo_log);
    }
}

/// The index time in the published `record`, or else an estimate that is no later than `now`.
fn get_or_estimate_index_time(record: &Record, mtime: i64, now: i64) -> i64 {
    if let Some(indexed_timestamp) = get_integer(record, INDEXED_TIMESTAMP) {
        return indexed_timestamp;
    }
    // `mtime` is the best estimate. `timestamp` can be the build epoch, which is earlier than the build.
    let build_timestamp = get_integer(record, "timestamp").unwrap_or(0);
    mtime.max(build_timestamp).min(now)
}

/// The `previous` record with the name, digests and size of `entry`, or the record of `entry` if that is not valid.
fn complete_package(previous: Option<ListedPackage>, entry: &Entry) -> ListedPackage {
    let mut listed =
        previous.unwrap_or_else(|| ListedPackage { record: entry.record.clone(), ..ListedPackage::default() });
    listed.record.retain(|_, value| !value.is_null());
    for key in ["name", "sha256", "md5", "size"] {
        set_value(&mut listed.record, key, entry.record.get(key));
    }
    if PackageRecord::deserialize(&listed.record).is_err() {
        listed.record = entry.record.clone();
    }
    listed.run_exports.get_or_insert_with(|| entry.run_exports.clone());
    listed
}
