//! Creates `info/paths.json` from the scan results of the packaged files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use sha2::Sha256;

use super::format_examples;
use super::scan::{LEGACY_PLACEHOLDER, LEGACY_PLACEHOLDER_NEEDLE, PREFIX_NEEDLE, WIDE_PREFIX_NEEDLES};
use crate::archive::{Content, Entry, ScanResult};
use crate::build::Build;
use crate::diagnostic::create_hinted_error;
use crate::model::PackagingOptions;
use crate::{digest, fs};

/// The limit of Linux on the symlinks in one path.
const MAX_SYMLINK_DEPTH: usize = 40;

/// A file of the payload that has been written to the archive.
pub(super) struct ScannedFile<'a> {
    pub entry: &'a Entry,
    pub scan_result: &'a ScanResult,
}

#[derive(Serialize)]
struct PathsEntry<'a> {
    _path: &'a str,
    path_type: &'a str,
    sha256: String,
    size_in_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    file_mode: Option<FileMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix_placeholder: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    no_link: bool,
}

/// How an installer replaces the prefix placeholder.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum FileMode {
    Text,
    Binary,
}

/// `files` must be sorted by path.
pub(super) fn create_paths_json(
    files: &[ScannedFile],
    build: &Build,
    rules: &PackagingOptions,
    rejects_prefix_in_binary: bool,
    warnings: &mut Vec<String>,
) -> Result<Entry> {
    let prefix = build.get_prefix();
    let files_by_path: HashMap<&Path, &ScannedFile> =
        files.iter().map(|file| (Path::new(&file.entry.path), file)).collect();
    let mut paths = Vec::new();
    let mut wide_prefix_paths = Vec::new();
    for ScannedFile { entry, scan_result } in files {
        let path = entry.path.as_str();
        let (sha256, size_in_bytes) = if entry.is_symlink() {
            digest_symlink_target(Path::new(path), &files_by_path, build)
                .unwrap_or_else(|| (digest::compute_sha256(b""), 0))
        } else {
            (hex::encode(scan_result.sha256), entry.size())
        };
        let file_mode = detect_file_mode(path, scan_result, rules);
        let prefix_placeholder = file_mode.and_then(|file_mode| find_placeholder(scan_result, file_mode, &prefix));
        if file_mode.is_some() && scan_result.needle_matches[WIDE_PREFIX_NEEDLES].contains(&true) {
            wide_prefix_paths.push(path);
        }
        paths.push(PathsEntry {
            _path: path,
            path_type: if entry.is_symlink() { "softlink" } else { "hardlink" },
            sha256,
            size_in_bytes,
            file_mode: prefix_placeholder.and(file_mode),
            prefix_placeholder,
            no_link: rules.always_copy.matches(path),
        });
    }
    report_prefix_in_binaries(&paths, rejects_prefix_in_binary, warnings)?;
    if !wide_prefix_paths.is_empty() {
        let examples = format_examples(wide_prefix_paths);
        warnings.push(format!("the prefix is in {examples} as UTF-16 or UTF-32, which installers do not replace"));
    }
    let json = format!(r#"{{"paths":{},"paths_version":1}}"#, serde_json::to_string(&paths)?);
    Ok(Entry::from_bytes("info/paths.json", json))
}

/// Returns `None` if the file at `path` is excluded from prefix replacement.
fn detect_file_mode(path: &str, scan_result: &ScanResult, rules: &PackagingOptions) -> Option<FileMode> {
    if rules.ignore_prefix.matches(path) || path.ends_with(".pyc") {
        None
    } else if rules.force_binary.matches(path) {
        Some(FileMode::Binary)
    } else if rules.force_text.matches(path) {
        Some(FileMode::Text)
    } else if !scan_result.has_nul {
        (!rules.ignore_text_prefix || path.starts_with("python-scripts/")).then_some(FileMode::Text)
    } else if rules.ignore_binary_prefix {
        None
    } else {
        Some(FileMode::Binary)
    }
}

fn find_placeholder<'a>(scan_result: &ScanResult, file_mode: FileMode, prefix: &'a str) -> Option<&'a str> {
    if scan_result.needle_matches[PREFIX_NEEDLE] {
        Some(prefix)
    } else if scan_result.needle_matches[LEGACY_PLACEHOLDER_NEEDLE] && file_mode == FileMode::Text {
        Some(LEGACY_PLACEHOLDER)
    } else {
        None
    }
}

fn report_prefix_in_binaries(paths: &[PathsEntry], is_error: bool, warnings: &mut Vec<String>) -> Result<()> {
    let binaries = paths.iter().filter(|entry| entry.file_mode == Some(FileMode::Binary)).collect_vec();
    if binaries.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the prefix is in the binary data of {}; an installer pads it with zeros, which breaks a string whose length is stored",
        format_examples(binaries.iter().map(|entry| entry._path))
    );
    if is_error {
        return Err(create_hinted_error(message, "let the program find the prefix at run time"));
    }
    warnings.push(message);
    Ok(())
}

/// The SHA-256 and size of the file that `symlink` resolves to, which CEP 34 lists for the symlink. Without such a
/// file, CEP 34 lists those of an empty file.
fn digest_symlink_target(
    symlink: &Path,
    files_by_path: &HashMap<&Path, &ScannedFile>,
    build: &Build,
) -> Option<(String, u64)> {
    let mut path = symlink.to_owned();
    for _ in 0..MAX_SYMLINK_DEPTH {
        let packaged = files_by_path.get(path.as_path());
        let entry = match packaged {
            Some(file) => file.entry,
            None => &find_in_prefix(&path, build)?,
        };
        if let Content::Symlink(target) = &entry.content {
            path = fs::normalize_path(&path.with_file_name(target)).filter(|path| path.is_relative())?;
            continue;
        }
        let sha256 = match packaged {
            Some(file) => hex::encode(file.scan_result.sha256),
            None => entry.open().and_then(digest::hash_reader::<Sha256>).unwrap_or_default(),
        };
        return Some((sha256, entry.size()));
    }
    None
}

/// The file or symlink at `path` in the host prefix of `build`.
fn find_in_prefix(path: &Path, build: &Build) -> Option<Entry> {
    let absolute = Path::new(&build.get_prefix()).join(path);
    let parent = build.create_reader().canonicalize(absolute.parent()?)?;
    let workspace_path = parent.strip_prefix(build.context.sandbox.root()).ok()?.join(absolute.file_name()?);
    Entry::from_path(path, &build.workspace.locate_file(&workspace_path)?).ok()
}
