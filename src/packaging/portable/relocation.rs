//! Copies the bundled libraries into a wheel under names of their own, and points every binary at them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;
use regex::regex;

use super::dependencies::{Binary, Dependencies, Provider, expand_origin};
use crate::archive::Entry;
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::elf::{Elf, Renaming};
use crate::model::Globs;
use crate::wheel::WheelContents;

/// glibc unwinds a thread with the system's libgcc_s, and a second unwinder would abort. So a copy of it supplies only the
/// symbols that the system's lacks.
const UNWINDER_LIBRARY: &str = "libgcc_s.so.1";

pub(super) struct RelocationOptions<'a> {
    /// Absolute, as is each of the other directories.
    pub site_packages: &'a Path,
    /// Where other wheels install the excluded libraries.
    pub external_directories: &'a [PathBuf],
    pub rpath_allowlist: &'a Globs,
    pub is_for_one_python: bool,
}

/// Where a binary is in the installed wheel.
pub(super) struct Destination {
    path: PathBuf,
    /// The path in the wheel, unless that stays.
    pub new_member: Option<String>,
    /// Of a copy, before it is edited.
    pub sha256: Option<String>,
}

/// `libz.so.1` becomes `libz-0123abcd.so.1`, so that the loader never takes another library for it.
fn format_hashed_name(binary: &Binary, sha256: &str) -> String {
    let name = binary.soname.as_deref().filter(|name| !name.contains('/')).unwrap_or(binary.get_file_name());
    let (stem, extension) = name.split_at(name.find(".so").unwrap_or(name.len()));
    format!("{stem}-{}{extension}", &sha256[..8])
}

/// If `member` is installed into `bin`: its path among the scripts, whose `#!python` line the installer rewrites.
fn get_script_member(member: &str) -> Option<String> {
    let captures = regex!(r"^([^/]+\.data)/(?:scripts|data/bin)/([^/]+)$").captures(member)?;
    Some(format!("{}/scripts/{}", &captures[1], &captures[2]))
}

fn select_destination(
    index: usize,
    found: &Dependencies,
    contents: &WheelContents,
    site_packages: &Path,
) -> Destination {
    let binary = &found.binaries[index];
    let distribution = contents.distribution();
    let sha256 = binary.entry_index.is_none().then(|| digest::compute_sha256(&binary.bytes));
    // The path from `bin` to the libraries differs between installations.
    let is_script = binary.entry_index.is_some_and(|index| get_script_member(&contents.entries[index].path).is_some());
    let needs_rpath = found.providers[index].values().any(|provider| *provider != Provider::System);
    let new_member = match &sha256 {
        Some(sha256) => Some(format!("{distribution}.libs/{}", format_hashed_name(binary, sha256))),
        None => (is_script && needs_rpath).then(|| format!("{distribution}.scripts/{}", binary.get_file_name())),
    };
    let path = new_member.as_ref().map_or_else(|| binary.path.clone(), |member| site_packages.join(member));
    Destination { path, new_member, sha256 }
}

fn format_script_launcher(member: &str) -> Result<String> {
    Ok(format!(
        "#!python\nimport os\nimport signal\nimport sys\n\n\
         signal.signal(signal.SIGPIPE, signal.SIG_DFL)\n\
         signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n\
         paths = (os.path.join(directory, {}) for directory in sys.path)\n\
         os.execv(next(filter(os.path.exists, paths)), sys.argv)\n",
        serde_json::to_string(member)?
    ))
}

fn create_renaming(
    index: usize,
    found: &Dependencies,
    destinations: &[Destination],
    options: &RelocationOptions,
) -> Result<Renaming> {
    let binary = &found.binaries[index];
    let destination = &destinations[index];
    let elf = binary.parse()?;
    let get_name =
        |destination: &Destination| destination.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    // An entry relative to the file is deliberate, and may reach another wheel.
    let is_kept = |entry: &String| {
        let is_relative = entry.starts_with('$') && !entry.contains("_solib") && destination.new_member.is_none();
        is_relative || options.rpath_allowlist.matches(entry)
    };
    let mut rpath = elf.rpath().into_iter().filter(is_kept).collect_vec();
    let mut needed = BTreeMap::new();
    let mut directories = Vec::new();
    for (name, provider) in &found.providers[index] {
        match *provider {
            Provider::System => {}
            Provider::Python => drop(needed.insert(name.clone(), None)),
            Provider::Excluded => directories.extend(options.external_directories.iter().map(PathBuf::as_path)),
            Provider::Bundled(other) => {
                directories.extend(destinations[other].path.parent());
                if get_name(&destinations[other]) != *name {
                    needed.insert(name.clone(), Some(get_name(&destinations[other])));
                }
            }
        }
    }
    let origin = destination.path.parent().context("a binary has no directory")?;
    let is_inside = |path: &Path| path.starts_with(options.site_packages);
    if !options.is_for_one_python && !is_inside(origin) && directories.iter().any(|directory| is_inside(directory)) {
        let message =
            "it is installed outside `site-packages`, whose path differs between the Pythons that the wheel is for";
        return Err(create_hinted_error(message, "move it into the Python package"));
    }
    let relative_paths = directories.into_iter().filter_map(|directory| pathdiff::diff_paths(directory, origin));
    rpath.extend(relative_paths.map(|path| format!("$ORIGIN/{}", path.display()).trim_end_matches('/').to_owned()));
    let is_copy = binary.entry_index.is_none();
    let is_private = |name: &String| found.private_libraries.contains(name) && name != UNWINDER_LIBRARY;
    Ok(Renaming {
        soname: is_copy.then(|| get_name(destination)),
        kept_libraries: needed.keys().filter(|name| *name == UNWINDER_LIBRARY).cloned().collect(),
        private_libraries: needed.keys().filter(|name| is_private(name)).cloned().collect(),
        is_private: is_copy && binary.soname.as_ref().is_some_and(is_private),
        needed,
        rpath: rpath.into_iter().unique_by(|entry| expand_origin(entry, &destination.path)).join(":"),
    })
}

/// Returns the destination of each binary of `found`.
pub(super) fn relocate_binaries(
    contents: &mut WheelContents,
    found: &Dependencies,
    options: &RelocationOptions,
) -> Result<Vec<Destination>> {
    let indexes = 0..found.binaries.len();
    let destinations: Vec<_> = indexes
        .clone()
        .into_par_iter()
        .map(|index| select_destination(index, found, contents, options.site_packages))
        .collect();
    let edit_binary = |index: usize| -> Result<Entry> {
        let binary = &found.binaries[index];
        let renaming = create_renaming(index, found, &destinations, options)?;
        let elf = binary.parse()?;
        let Some(entry_index) = binary.entry_index else {
            let bytes = elf.strip_debug_sections()?.unwrap_or_else(|| binary.bytes.to_vec());
            let edits = Elf::parse(&bytes)?.context("it is not a shared library")?.rename_libraries(&renaming)?;
            let mut entry = Entry { executable: true, ..Entry::from_bytes("", bytes) };
            entry.apply_edits(edits);
            return Ok(entry);
        };
        let mut entry = contents.entries[entry_index].clone();
        if !renaming.needed.is_empty() || renaming.rpath != elf.rpath().join(":") {
            entry.apply_edits(elf.rename_libraries(&renaming)?);
        }
        Ok(entry)
    };
    let describe_error = |index: usize| format!("cannot edit `{}`", found.binaries[index].get_file_name());
    let entries: Vec<Entry> = indexes
        .into_par_iter()
        .map(|index| edit_binary(index).with_context(|| describe_error(index)))
        .collect::<Result<_>>()?;
    for ((mut entry, binary), destination) in entries.into_iter().zip(&found.binaries).zip(&destinations) {
        if let Some(member) = &destination.new_member {
            let old_path = std::mem::replace(&mut entry.path, member.clone());
            contents.entries.push(Entry { executable: true, ..entry });
            if binary.entry_index.is_none() {
                continue;
            }
            entry = Entry {
                executable: true,
                ..Entry::from_bytes(get_script_member(&old_path).unwrap_or(old_path), format_script_launcher(member)?)
            };
        }
        if let Some(index) = binary.entry_index {
            contents.entries[index] = entry;
        }
    }
    Ok(destinations)
}
