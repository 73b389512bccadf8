//! Assigns each file its path and its position in the archive.

use regex::regex;

use super::bytecode::CompiledFiles;
use super::python::is_dist_info_file;
use crate::archive::Entry;

/// Everything that goes into the archive, except `info/paths.json`.
pub(super) struct ArchiveLayout {
    entries: Vec<Entry>,
    prefix_paths: Vec<String>,
    wheel_records: Vec<Entry>,
    info: Vec<Entry>,
}

impl ArchiveLayout {
    /// The payload without [`Self::wheel_records`], with archive paths.
    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The path in the prefix of each of [`Self::entries`].
    pub(super) fn prefix_paths(&self) -> &[String] {
        &self.prefix_paths
    }

    /// The `RECORD` files of installed wheels, with prefix paths. They list the digests of other files, so they are
    /// written last.
    pub(super) fn wheel_records(&self) -> &[Entry] {
        &self.wheel_records
    }

    /// The entries under `info/`.
    pub(super) fn info(&self) -> &[Entry] {
        &self.info
    }
}

/// `test_files` are added to the payload without any processing.
pub(super) fn create_layout(
    files: CompiledFiles,
    test_files: Vec<Entry>,
    info: Vec<Entry>,
    is_python_independent: bool,
) -> ArchiveLayout {
    let mut payload = files.into_payload();
    let wheel_records = payload
        .extract_if(.., |path, entry| is_wheel_record(path) && !entry.is_symlink())
        .map(|(_, entry)| entry)
        .collect();
    payload.extend(test_files.into_iter().map(|entry| (entry.path.clone(), entry)));
    let (prefix_paths, mut entries): (Vec<String>, Vec<Entry>) = payload.into_iter().unzip();
    for entry in &mut entries {
        entry.path = to_archive_path(&entry.path, is_python_independent);
    }
    ArchiveLayout { entries, prefix_paths, wheel_records, info }
}

fn is_wheel_record(path: &str) -> bool {
    is_dist_info_file(path, "RECORD") && regex!(r"(^|/)site-packages/[^/]+\.dist-info/RECORD$").is_match(path)
}

/// The path in the archive of the file at `prefix_path`. They differ in the layout of `noarch: python`.
pub(super) fn to_archive_path(prefix_path: &str, is_python_independent: bool) -> String {
    if !is_python_independent {
        return prefix_path.to_owned();
    }
    if let Some(captures) = regex!(r"^lib/python[^/]*/(site-packages/.*)").captures(prefix_path) {
        return captures[1].to_owned();
    }
    match prefix_path.strip_prefix("bin/") {
        Some(name) if !name.starts_with('.') => format!("python-scripts/{name}"),
        _ => prefix_path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_python_independent_packages_use_the_noarch_layout() {
        let cases = [
            ("lib/python3.12/site-packages/demo.py", "site-packages/demo.py"),
            ("bin/demo", "python-scripts/demo"),
            ("bin/.demo-post-link.sh", "bin/.demo-post-link.sh"),
            ("share/demo.txt", "share/demo.txt"),
        ];
        for (prefix_path, expected) in cases {
            assert_eq!(to_archive_path(prefix_path, true), expected);
            assert_eq!(to_archive_path(prefix_path, false), prefix_path);
        }
    }
}
