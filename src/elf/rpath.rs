//! Computes the relocatable RPATH of a file: its entries inside the prefix become relative to `$ORIGIN`.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::fs::normalize_path;
use crate::model::Globs;

pub struct Relocation<'a> {
    /// The prefix that the file was built in.
    pub prefix: &'a Path,
    /// Directories, relative to `prefix`, that are added to the RPATH of every file.
    pub default_directories: &'a [String],
    /// Entries that are kept although they are outside `prefix`.
    pub allowlist: &'a Globs,
}

struct RpathEntry {
    /// The directory that `text` refers to. Of several entries for one directory, the first is kept.
    directory: PathBuf,
    text: String,
}

impl Relocation<'_> {
    /// The new RPATH entries of `file`, a path relative to the prefix, whose current entries are `old_entries`.
    pub fn compute_rpath(&self, file: &Path, old_entries: &[String]) -> Vec<String> {
        let origin = self.prefix.join(file.parent().unwrap_or(Path::new("")));
        let default_entries =
            self.default_directories.iter().map(|directory| self.prefix.join(directory).to_string_lossy().into_owned());
        old_entries
            .iter()
            .cloned()
            .chain(default_entries)
            .filter_map(|text| self.relocate_entry(text, &origin))
            .unique_by(|entry| entry.directory.clone())
            .map(|entry| entry.text)
            .collect()
    }

    /// The replacement for the entry `text` of a file in the directory `origin`. `None` if the entry is removed.
    fn relocate_entry(&self, text: String, origin: &Path) -> Option<RpathEntry> {
        let origin_suffix = text.strip_prefix("$ORIGIN").or(text.strip_prefix("${ORIGIN}"));
        let directory = match origin_suffix {
            Some(suffix) => normalize_path(Path::new(&format!("{}{suffix}", origin.display()))),
            None => normalize_path(Path::new(&text)),
        };
        if let Some(directory) = directory
            && directory.starts_with(self.prefix)
            && !is_bazel_solib_directory(&directory)
        {
            if origin_suffix.is_some() {
                return Some(RpathEntry { directory, text });
            }
            let relative_path = pathdiff::diff_paths(&directory, origin)?;
            return Some(RpathEntry { directory, text: format!("$ORIGIN/{}", relative_path.display()) });
        }
        if self.allowlist.matches(&text) {
            return Some(RpathEntry { directory: PathBuf::from(&text), text });
        }
        None
    }
}

/// Bazel links against copies in `_solib_<cpu>`, which exist only in its own output tree.
fn is_bazel_solib_directory(directory: &Path) -> bool {
    directory.iter().filter_map(|component| component.to_str()).any(|component| component.starts_with("_solib"))
}
