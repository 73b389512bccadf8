//! Rewrites the `RECORD` files of installed wheels to match the files as they are packaged.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::package::EntryPoint;

use super::exists_in_prefix;
use super::layout::{ArchiveLayout, to_archive_path};
use super::python::is_dist_info_file;
use crate::archive::{Entry, ScanResult};
use crate::build::Build;
use crate::fs;
use crate::model::Package;
use crate::wheel::WheelRecord;

/// `scan_results` has one item for each of the entries of `layout`. The installer creates `entry_points`.
pub(super) fn rewrite_wheel_records(
    layout: &ArchiveLayout,
    scan_results: &[ScanResult],
    build: &Build,
    package: &Package,
    entry_points: &[EntryPoint],
) -> Result<Vec<Entry>> {
    let indexes: HashMap<&str, usize> = layout.prefix_paths().iter().map(String::as_str).zip(0..).collect();
    let mut rewritten = Vec::new();
    for original in layout.wheel_records() {
        let site_packages = Path::new(&original.path).ancestors().nth(2).unwrap_or(Path::new(""));
        let mut record = WheelRecord::default();
        for row_path in WheelRecord::parse_paths(&original.read(u64::MAX)?)?.into_iter().sorted().dedup() {
            let path =
                fs::normalize_path(&site_packages.join(&row_path)).unwrap_or_default().to_string_lossy().into_owned();
            if let Some(&index) = indexes.get(path.as_str()) {
                let entry = &layout.entries()[index];
                let digest = if entry.is_symlink() { None } else { Some((scan_results[index].sha256, entry.size())) };
                record.add_row(&row_path, digest);
            } else if is_listed_without_digest(&path, build, &package.python.drop_entry_points, entry_points) {
                record.add_row(&row_path, None);
            }
        }
        let archive_path = to_archive_path(&original.path, package.is_python_independent());
        rewritten.push(Entry::from_bytes(archive_path, record.to_bytes()?));
    }
    Ok(rewritten)
}

/// Whether `path`, which is not among the written entries, keeps its row: it is the `RECORD` itself, a launcher that
/// the installer creates, or a file of another output.
fn is_listed_without_digest(path: &str, build: &Build, dropped_names: &[String], entry_points: &[EntryPoint]) -> bool {
    let command = path.strip_prefix("bin/").unwrap_or_default();
    if path.ends_with(".pyc")
        || is_dist_info_file(path, "direct_url.json")
        || dropped_names.iter().any(|name| name == command)
    {
        return false;
    }
    entry_points.iter().any(|entry_point| entry_point.command == command) || exists_in_prefix(build, path)
}
