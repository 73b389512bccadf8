//! Turns edits to a work directory into a patch that a recipe can list, in the format of `git diff`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};

use super::patch::quote_name;
use crate::fs;

const REGULAR_FILE_TYPE: u32 = 0o100_000;
const SYMLINK_MODE: u32 = 0o120_000;
const ABBREVIATED_ID_LENGTH: usize = 7;
const FULL_ID_LENGTH: usize = 40;
const BASE85_DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// The first character of a line of a binary hunk, by the number of bytes on the line minus 1.
const LINE_LENGTH_CODES: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The differences between two versions of a source directory.
#[derive(Default)]
pub struct SourceChanges {
    files: BTreeMap<PathBuf, FileChange>,
    /// The modified or deleted binary files that the patch omits.
    pub binary_files: Vec<PathBuf>,
}

struct FileChange {
    /// `None` for a created file.
    old: Option<FileVersion>,
    /// `None` for a deleted file.
    new: Option<FileVersion>,
}

impl FileChange {
    fn read(before: &Path, after: &Path, path: &Path) -> Result<Option<Self>> {
        let old = read_version(before, path)?;
        let new = read_version(after, path)?;
        Ok((old != new).then_some(Self { old, new }))
    }
}

#[derive(PartialEq)]
struct FileVersion {
    /// For a symlink, its target.
    contents: Vec<u8>,
    mode: u32,
}

impl FileVersion {
    fn is_binary(&self) -> bool {
        self.contents.contains(&0)
    }
}

impl SourceChanges {
    /// Compares the relative `paths` in `before` and `after`. New binary files are ignored as build products.
    pub fn compare_directories(before: &Path, after: &Path, paths: &BTreeSet<PathBuf>) -> Result<Self> {
        let mut changes = Self::default();
        for path in paths {
            let Some(change) = FileChange::read(before, after, path)? else { continue };
            if !change.old.iter().chain(&change.new).any(FileVersion::is_binary) {
                changes.files.insert(path.clone(), change);
            } else if change.old.is_some() {
                changes.binary_files.push(path.clone());
            }
        }
        Ok(changes)
    }

    /// Like [`Self::compare_directories`], but the patch has the changes to binary files too.
    pub fn compare_with_binary_files(before: &Path, after: &Path, paths: &BTreeSet<PathBuf>) -> Result<Self> {
        let mut changes = Self::default();
        for path in paths {
            changes.files.extend(FileChange::read(before, after, path)?.map(|change| (path.clone(), change)));
        }
        Ok(changes)
    }

    /// Whether the patch changes no file.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Groups the files by the ancestor that `select_directory` returns for each, with paths relative to it.
    pub fn split_by_directory(self, select_directory: impl Fn(&Path) -> PathBuf) -> Result<BTreeMap<PathBuf, Self>> {
        let mut groups = BTreeMap::<PathBuf, Self>::new();
        for (path, change) in self.files {
            let directory = select_directory(&path);
            let relative_path = path.strip_prefix(&directory)?.to_owned();
            groups.entry(directory).or_default().files.insert(relative_path, change);
        }
        Ok(groups)
    }

    pub fn format_patch(&self) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        for (path, FileChange { old, new }) in &self.files {
            match (old, new) {
                // A change of type is a deletion and a creation.
                (Some(old), Some(new)) if (old.mode == SYMLINK_MODE) != (new.mode == SYMLINK_MODE) => {
                    patch.extend(format_diff(path, Some(old), None)?);
                    patch.extend(format_diff(path, None, Some(new))?);
                }
                _ => patch.extend(format_diff(path, old.as_ref(), new.as_ref())?),
            }
        }
        Ok(patch)
    }
}

/// `None` unless `path` is a file or a symlink, and none of its ancestors below `root` is a symlink.
fn read_version(root: &Path, path: &Path) -> Result<Option<FileVersion>> {
    let Ok(file) = fs::join_confined(root, path) else { return Ok(None) };
    let mut directories = path.ancestors().skip(1).filter(|directory| !directory.as_os_str().is_empty());
    if directories.any(|directory| root.join(directory).is_symlink()) {
        return Ok(None);
    }
    let Ok(metadata) = file.symlink_metadata() else { return Ok(None) };
    if metadata.is_symlink() {
        let contents = fs_err::read_link(file)?.into_os_string().into_vec();
        Ok(Some(FileVersion { contents, mode: SYMLINK_MODE }))
    } else if metadata.is_file() {
        let mode = REGULAR_FILE_TYPE | fs::get_normalized_mode(fs::is_executable(&metadata));
        Ok(Some(FileVersion { contents: fs_err::read(file)?, mode }))
    } else {
        Ok(None)
    }
}

/// The diff of `path`. `old` is `None` for a created file, and `new` for a deleted one.
fn format_diff(path: &Path, old: Option<&FileVersion>, new: Option<&FileVersion>) -> Result<Vec<u8>> {
    let format_name = |prefix: &[u8]| quote_name(&[prefix, path.as_os_str().as_bytes()].concat());
    let old_name = format_name(b"a/");
    let new_name = format_name(b"b/");
    let is_binary = old.into_iter().chain(new).any(FileVersion::is_binary);
    // `git apply` checks a binary file against its full object ID.
    let id_length = if is_binary { FULL_ID_LENGTH } else { ABBREVIATED_ID_LENGTH };
    let mut header = format!("diff --git {old_name} {new_name}\n{}", format_extended_headers(old, new, id_length));
    let old_contents = old.map_or(&[][..], |old| &old.contents);
    let new_contents = new.map_or(&[][..], |new| &new.contents);
    if old_contents == new_contents {
        return Ok(header.into_bytes());
    }
    if is_binary {
        // The second hunk reverses the first.
        let hunks = [format_binary_hunk(new_contents)?, format_binary_hunk(old_contents)?].concat();
        return Ok([header.as_bytes(), b"GIT binary patch\n", &hunks].concat());
    }
    let old_label = if old.is_some() { &old_name } else { "/dev/null" };
    let new_label = if new.is_some() { &new_name } else { "/dev/null" };
    header += &format!("--- {old_label}\n+++ {new_label}\n");

    let mut diff = header.into_bytes();
    let unified_diff = flickzeug::create_patch_bytes(old_contents, new_contents).to_bytes();
    // The first two lines are flickzeug's own `---` and `+++` lines.
    for line in unified_diff.split_inclusive(|byte| *byte == b'\n').skip(2) {
        diff.extend_from_slice(line);
    }
    Ok(diff)
}

/// Git's `literal` hunk: `contents` compressed with zlib, in base 85.
fn format_binary_hunk(contents: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(contents)?;
    let mut hunk = format!("literal {}\n", contents.len()).into_bytes();
    for line in encoder.finish()?.chunks(LINE_LENGTH_CODES.len()) {
        hunk.push(LINE_LENGTH_CODES[line.len() - 1]);
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let value = u32::from_be_bytes(padded);
            hunk.extend((0..5).rev().map(|exponent| BASE85_DIGITS[(value / 85_u32.pow(exponent) % 85) as usize]));
        }
        hunk.push(b'\n');
    }
    hunk.push(b'\n');
    Ok(hunk)
}

/// The mode lines and the `index` line, by which GNU patch recognizes an empty file and a modified symlink.
fn format_extended_headers(old: Option<&FileVersion>, new: Option<&FileVersion>, id_length: usize) -> String {
    let index_line = format!("index {}..{}", &format_object_id(old)[..id_length], &format_object_id(new)[..id_length]);
    match (old.map(|old| old.mode), new.map(|new| new.mode)) {
        (None, Some(mode)) => format!("new file mode {mode:o}\n{index_line}\n"),
        (Some(mode), None) => format!("deleted file mode {mode:o}\n{index_line}\n"),
        (Some(old_mode), Some(new_mode)) if old_mode != new_mode => {
            format!("old mode {old_mode:o}\nnew mode {new_mode:o}\n{index_line}\n")
        }
        (Some(mode), Some(_)) => format!("{index_line} {mode:o}\n"),
        (None, None) => format!("{index_line}\n"),
    }
}

/// Git's object ID, which is all zeros for an absent file.
fn format_object_id(version: Option<&FileVersion>) -> String {
    let Some(FileVersion { contents, .. }) = version else { return "0".repeat(FULL_ID_LENGTH) };
    let digest = Sha1::new().chain_update(format!("blob {}\0", contents.len())).chain_update(contents).finalize();
    hex::encode(digest)
}
