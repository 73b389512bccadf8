//! Unpacks a zip archive, on all cores.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use zip::read::ZipFile;
use zip::{ExtraField, System, ZipArchive};

use super::destination::parse_member_name;
use crate::fs;
use crate::model::EARLIEST_EPOCH;

struct FileMember {
    /// The index in the archive's central directory.
    index: usize,
    size: u64,
}

/// Unpacks `archive`, and returns the relative paths of its files. `destination` must not contain symlinks.
pub fn unzip(archive: &Path, destination: &Path) -> Result<Vec<PathBuf>> {
    let open_file = || fs_err::File::open(archive).map(|file| BufReader::with_capacity(1 << 16, file));
    let mut zip = ZipArchive::new(open_file()?)?;
    // Of two members with one name, the later one is used.
    let mut members = BTreeMap::new();
    let mut last_directory = None;
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index)?;
        let name = decode_name(member.name_raw(), member.system())?;
        let path = parse_member_name(&name)?;
        let is_directory = name.ends_with(b"/");
        let directory = if is_directory { path.as_path() } else { path.parent().unwrap_or(Path::new("")) };
        if last_directory.as_deref() != Some(directory) {
            fs_err::create_dir_all(destination.join(directory))?;
            last_directory = Some(directory.to_owned());
        }
        if !is_directory {
            members.insert(path, FileMember { index, size: member.size() });
        }
    }
    // Every directory exists by now, so no symlink can replace one.
    let metadata = zip.metadata();
    let mut largest_first: Vec<_> = members.iter().collect();
    largest_first.sort_by_key(|(_, member)| Reverse(member.size));
    let reopen_archive = || -> io::Result<_> {
        let file = open_file()?;
        // SAFETY: `metadata` was read from the same file.
        Ok(unsafe { ZipArchive::unsafe_new_with_metadata(file, metadata.clone()) })
    };
    largest_first.into_iter().par_bridge().try_for_each_init(reopen_archive, |zip, (path, member)| -> Result<()> {
        let zip = zip.as_mut().map_err(|error| anyhow!("{error}"))?;
        let format_context = || format!("in member `{}`", path.display());
        let file = zip.by_index(member.index).with_context(format_context)?;
        write_member(file, &destination.join(path)).with_context(format_context)
    })?;
    Ok(members.into_keys().collect())
}

/// A name from Unix is bytes. One from MS-DOS or Windows is in a code page that the archive does not record, unless it
/// is UTF-8, and may have backslashes for slashes.
fn decode_name(name: &[u8], system: System) -> Result<Vec<u8>> {
    ensure!(!name.starts_with(b"/"), "`{}` leads outside its directory", String::from_utf8_lossy(name));
    if system == System::Unix {
        return Ok(name.to_vec());
    }
    ensure!(str::from_utf8(name).is_ok(), "the name `{}` is in an unknown encoding", name.escape_ascii());
    if system == System::Dos && !name.contains(&b'/') {
        return Ok(name.iter().map(|byte| if *byte == b'\\' { b'/' } else { *byte }).collect());
    }
    Ok(name.to_vec())
}

fn write_member(mut member: ZipFile<impl Read>, path: &Path) -> Result<()> {
    if member.is_symlink() {
        let mut target = Vec::new();
        member.by_ref().take(libc::PATH_MAX as u64).read_to_end(&mut target)?;
        fs_err::os::unix::fs::symlink(OsStr::from_bytes(&target), path)?;
    } else {
        let mut file = BufWriter::with_capacity(1 << 16, fs_err::File::create_new(path)?);
        io::copy(&mut member, &mut file)?;
        file.flush()?;
        if member.unix_mode().is_some_and(|mode| mode & 0o111 != 0) {
            fs::set_mode(path, 0o755)?;
        }
    }
    fs::set_mtime(path, get_mtime(&member).unwrap_or(EARLIEST_EPOCH))
}

/// The MS-DOS timestamp has no time zone, and is interpreted as UTC.
fn get_mtime(member: &ZipFile<impl Read>) -> Option<i64> {
    for field in member.extra_data_fields() {
        if let ExtraField::ExtendedTimestamp(timestamps) = field
            && let Some(mtime) = timestamps.mod_time()
        {
            return Some(mtime.into());
        }
    }
    let timestamp = format!("{}Z", member.last_modified()?.to_string().replace(' ', "T"));
    Some(timestamp.parse::<Timestamp>().ok()?.as_second())
}
