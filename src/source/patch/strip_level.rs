//! Guesses how many leading components to strip from the names of a patch, which is the argument of `patch -p`.
//!
//! The names and the directory decide, not the hunks: a failed hunk is never tried on another file of that name.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regex::regex;

use super::model::{FilePatch, Operation};
use super::names::{split_components, strip_name};

pub struct StripLevels {
    pub preferred: usize,
    /// Level 1, if the names are as plausible with it as with level 0.
    pub alternative: Option<usize>,
}

pub fn guess_strip_levels(patches: &[FilePatch], directory: &Path) -> Result<StripLevels> {
    let get_depth = |patch: &FilePatch| patch.iter_names().map(|name| split_components(name).len()).max();
    let level_count = patches.iter().filter_map(get_depth).min().unwrap_or(1);
    let declared = patches.iter().find_map(get_declared_level).filter(|level| *level < level_count);
    let inputs = select_inputs(patches, declared.unwrap_or(0));
    let count_files = |level: usize| {
        let is_evidence = |patch: &&FilePatch| match declared {
            Some(declared) if declared == level => patch.operation != Operation::Create,
            // Only a change to its contents can confirm that a file at another level is the file to patch.
            Some(_) => {
                let has_hunks = !patch.hunks.is_empty() || patch.binary.is_some();
                has_hunks && patch.operation != Operation::Delete && !patch.can_create()
            }
            None => !patch.can_create(),
        };
        let is_file = |path: PathBuf| directory.join(path).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
        let exists = |name| strip_name(name, level).is_some_and(is_file);
        inputs.iter().copied().filter(is_evidence).filter(|patch| patch.iter_names().any(exists)).count()
    };
    let counts: Vec<usize> = (0..level_count).map(count_files).collect();
    let best = (0..level_count).min_by_key(|level| (Reverse(counts[*level]), declared != Some(*level))).unwrap_or(0);
    if counts[best] > 0 {
        let is_tied = declared.is_none() && best == 0 && counts.get(1) == Some(&counts[0]);
        return Ok(StripLevels { preferred: best, alternative: is_tied.then_some(1) });
    }
    let preferred = match declared {
        Some(level) => level,
        None => guess_from_directories(&inputs, directory, level_count)?,
    };
    Ok(StripLevels { preferred, alternative: None })
}

/// `patches` without the changes to files that an earlier commit creates, which need not exist at any level.
fn select_inputs<'p, 'a>(patches: &'p [FilePatch<'a>], level: usize) -> Vec<&'p FilePatch<'a>> {
    let mut created = BTreeSet::new();
    let mut inputs = Vec::new();
    for patch in patches {
        let get_path = |name: &Option<Vec<u8>>| strip_name(name.as_ref()?, level);
        if !get_path(&patch.old_name).is_some_and(|path| created.contains(&path)) {
            inputs.push(patch);
        }
        if patch.can_create() || matches!(patch.operation, Operation::Rename | Operation::Copy) {
            created.extend(get_path(&patch.new_name));
        }
    }
    inputs
}

/// The level that the form of the names implies.
fn get_declared_level(patch: &FilePatch) -> Option<usize> {
    if patch.is_git() {
        return patch.git_prefix_length;
    }
    let names: Vec<_> = patch.iter_names().map(split_components).collect();
    match names.as_slice() {
        // The last directory in which the names differ is the root of each tree that was compared.
        [old, new] if old.len() == new.len() => (1..old.len()).rev().find(|level| old[level - 1] != new[level - 1]),
        [name] => matches!(name.as_slice(), [b"a" | b"b", _, ..]).then_some(1),
        _ => None,
    }
}

/// For a patch none of whose files exists, typically one that only adds files.
fn guess_from_directories(patches: &[&FilePatch], directory: &Path, level_count: usize) -> Result<usize> {
    let names: Vec<&[u8]> = patches.iter().filter_map(|patch| patch.iter_names().last()).collect();
    let root = split_components(names[0])[0];
    if level_count == 1 || root == b"." || names.iter().any(|name| split_components(name)[0] != root) {
        return Ok(0);
    }
    let starts_in_directory = |name: &[u8], level: usize| {
        let path = strip_name(name, level).unwrap_or_default();
        path.iter().count() > 1 && path.iter().next().is_some_and(|first| directory.join(first).is_dir())
    };
    if let Some(level) = (0..level_count).find(|level| names.iter().any(|name| starts_in_directory(name, *level))) {
        return Ok(level);
    }
    let is_tree_name = regex!(r"^(a|b|new|.*[-_]v?\d+\..*)$").is_match(&String::from_utf8_lossy(root));
    if is_tree_name || !patches.iter().all(|patch| patch.can_create()) {
        return Ok(1);
    }
    bail!(
        "cannot tell whether `{}` in `{}` is a prefix to strip or a directory to create; start the names with `b/`",
        String::from_utf8_lossy(root),
        String::from_utf8_lossy(names[0])
    )
}
