//! Unpacks a 7z archive.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FileType, Timespec};
use sevenz_rust2::{ArchiveEntry, ArchiveReader, EntryDecision, Password};

use super::destination::{Destination, parse_member_name, set_mtime};
use crate::fs;
use crate::model::EARLIEST_EPOCH;

/// With this attribute, the upper half of the attributes is a Unix mode.
const UNIX_EXTENSION: u32 = 0x8000;
const REPARSE_POINT: u32 = 0x400;

/// 7z counts intervals of 100 ns from 1601.
const TICKS_PER_SECOND: u64 = 10_000_000;
const SECONDS_BEFORE_UNIX_EPOCH: i64 = 11_644_473_600;

pub fn unpack_7z(archive: &Path, directory: &Path) -> Result<()> {
    let mut reader = ArchiveReader::open(archive, Password::empty())?;
    // Entries are decoded out of order, so the later of two with one name could not be made to win.
    let mut paths = BTreeSet::new();
    for entry in reader.archive().files.iter().filter(|entry| !entry.is_directory()) {
        ensure!(paths.insert(parse_member_name(entry.name().as_bytes())?), "two members are named `{}`", entry.name());
    }
    let mut destination = Destination::new(directory);
    let mut result = Ok(());
    reader.for_each_entries_with_decision(|entry, data| {
        result = unpack_entry(entry, data, &mut destination).with_context(|| format!("in member `{}`", entry.name()));
        Ok(if result.is_ok() { EntryDecision::Continue } else { EntryDecision::Stop })
    })?;
    result
}

fn unpack_entry(entry: &ArchiveEntry, data: &mut dyn Read, destination: &mut Destination) -> Result<()> {
    ensure!(!entry.is_anti_item, "it marks a deletion in an update archive");
    let member = parse_member_name(entry.name().as_bytes())?;
    let attributes = entry.windows_attributes;
    let mode = if attributes & UNIX_EXTENSION == 0 { 0 } else { attributes >> 16 };
    ensure!(mode != 0 || attributes & REPARSE_POINT == 0, "it is a Windows reparse point");
    if entry.is_directory() {
        return destination.create_directory(&member);
    }
    match FileType::from_raw_mode(mode) {
        FileType::Symlink => {
            let mut target = Vec::new();
            data.take(libc::PATH_MAX as u64).read_to_end(&mut target)?;
            destination.create_symlink(&member, &target, get_mtime(entry))
        }
        FileType::RegularFile | FileType::Unknown => {
            let path = destination.clear_path(&member)?;
            let mut file = BufWriter::with_capacity(1 << 16, fs_err::File::create_new(&path)?);
            io::copy(data, &mut file)?;
            file.flush()?;
            fs::set_mode(&path, fs::get_normalized_mode(mode & 0o111 != 0))?;
            set_mtime(&path, get_mtime(entry))
        }
        _ => bail!("its mode {mode:o} is that of a special file, which a source directory cannot contain"),
    }
}

fn get_mtime(entry: &ArchiveEntry) -> Timespec {
    if !entry.has_last_modified_date {
        return Timespec { tv_sec: EARLIEST_EPOCH, tv_nsec: 0 };
    }
    let ticks = u64::from(entry.last_modified_date);
    Timespec {
        tv_sec: (ticks / TICKS_PER_SECOND).cast_signed() - SECONDS_BEFORE_UNIX_EPOCH,
        tv_nsec: (ticks % TICKS_PER_SECOND * 100).cast_signed(),
    }
}
