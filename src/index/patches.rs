//! Repodata patch instructions, in conda-index's format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rattler_conda_types::{PatchInstructions, Subdir};
use serde::Deserialize;
use serde_json::{Value, json};

use super::storage::Storage;
use crate::cache::Cache;
use crate::diagnostic::normalize_text;
use crate::record::repodata_document::{self, ATTESTATIONS_SHA256, INDEXED_TIMESTAMP, Record};
use crate::{archive, fs};

pub const FILE_NAME: &str = "patch_instructions.json";
const REVOKED_DEPENDENCY: &str = "package_has_been_revoked";

/// The instructions for one subdir, by file name.
#[derive(Default)]
pub struct Instructions {
    changes: BTreeMap<String, Record>,
    revoked: BTreeSet<String>,
    removed: BTreeSet<String>,
}

/// As in conda-index, an instruction for a `.tar.bz2` also applies to the `.conda` with the same stem.
fn expand_formats(file_name: &str) -> impl Iterator<Item = String> + use<> {
    [file_name.to_owned(), file_name.replace(".tar.bz2", ".conda")].into_iter().dedup()
}

impl Instructions {
    /// The instructions that are stored in `subdir`, if any.
    pub fn read(storage: &dyn Storage, subdir: Subdir) -> Result<Option<Self>> {
        let path = format!("{subdir}/{FILE_NAME}");
        let Some(bytes) = storage.read(&path)? else { return Ok(None) };
        let instructions = Self::parse(&bytes).with_context(|| format!("`{path}` is not valid"))?;
        Ok(Some(instructions))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let document: Value = serde_json::from_str(&normalize_text(str::from_utf8(bytes)?))?;
        PatchInstructions::deserialize(&document)?;
        let list_files = |key: &str| {
            let files = document[key].as_array().into_iter().flatten();
            files.filter_map(Value::as_str).flat_map(expand_formats).collect()
        };
        let mut instructions =
            Self { changes: BTreeMap::new(), revoked: list_files("revoke"), removed: list_files("remove") };
        for (file_name, changes) in repodata_document::list_records(&document) {
            for file_name in expand_formats(&file_name) {
                instructions.changes.entry(file_name).or_default().extend(changes.clone());
            }
        }
        Ok(instructions)
    }

    pub fn add_removals(&mut self, file_names: impl IntoIterator<Item = String>) {
        self.removed.extend(file_names);
    }

    pub fn affects_file(&self, file_name: &str) -> bool {
        self.changes.contains_key(file_name) || self.revoked.contains(file_name) || self.removed.contains(file_name)
    }

    /// The patched `record` of `file_name`, or `None` if the package is removed.
    pub fn patch_record(&self, file_name: &str, record: &Record) -> Option<Record> {
        if self.removed.contains(file_name) {
            return None;
        }
        let mut record = record.clone();
        for (key, value) in self.changes.get(file_name).into_iter().flatten() {
            // CEPs 47 and 50 exempt these from patches.
            if key != INDEXED_TIMESTAMP && key != ATTESTATIONS_SHA256 {
                repodata_document::set_value(&mut record, key, Some(value));
            }
        }
        if self.revoked.contains(file_name) {
            record.insert("revoked".to_owned(), true.into());
            if let Some(depends) = record.entry("depends").or_insert(json!([])).as_array_mut()
                && !depends.contains(&REVOKED_DEPENDENCY.into())
            {
                depends.push(REVOKED_DEPENDENCY.into());
            }
        }
        Some(record)
    }
}

/// Validated patch instructions for one or more subdirs.
pub struct Patches {
    /// The contents of each subdir's `patch_instructions.json`.
    pub(super) files: Vec<(Subdir, Vec<u8>)>,
}

/// The subdir in a `relative_path` of the form `<subdir>/patch_instructions.json`.
fn parse_instructions_path(relative_path: &Path) -> Option<Subdir> {
    if !relative_path.ends_with(FILE_NAME) {
        return None;
    }
    relative_path.parent()?.to_str()?.parse().ok()
}

impl Patches {
    /// Reads each `<subdir>/patch_instructions.json` in `source`, which is a directory or a package.
    pub fn read(source: &Path, cache: &Cache) -> Result<Self> {
        let temp_directory = cache.create_temp_directory()?;
        let root: &Path = if source.is_file() {
            archive::extract_package(source, &temp_directory)?;
            &temp_directory
        } else {
            source
        };
        let mut files = Vec::new();
        for (path, _) in fs::walk(root, |path, _| path.iter().count() <= 2)? {
            let Some(subdir) = parse_instructions_path(&path) else { continue };
            let bytes = fs_err::read(root.join(&path))?;
            Instructions::parse(&bytes).with_context(|| format!("`{}` is not valid", source.join(&path).display()))?;
            files.push((subdir, bytes));
        }
        ensure!(!files.is_empty(), "`{}` contains no `<subdir>/{FILE_NAME}`", source.display());
        Ok(Self { files })
    }
}
