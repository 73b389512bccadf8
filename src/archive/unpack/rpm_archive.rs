//! Unpacks the payload of an RPM package: a compressed cpio archive in the `newc` format.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FileType, Timespec};

use super::compression::Compression;
use super::destination::{Destination, parse_member_name};
use super::tar_header::copy_exactly;
use crate::fs;

const LEAD_SIZE: usize = 96;
const HEADER_MAGIC: [u8; 4] = [0x8e, 0xad, 0xe8, 0x01];
/// The size of the start of a header, and of each entry in its index.
const HEADER_RECORD_SIZE: usize = 16;

const CPIO_HEADER_SIZE: u64 = 110;
const CPIO_MAGIC_SIZE: usize = 6;
const CPIO_ALIGNMENT: u64 = 4;
const CPIO_TRAILER_NAME: &[u8] = b"TRAILER!!!";

struct CpioMember {
    name: Vec<u8>,
    /// The major and minor device numbers and the inode number, which the hard links to one file share.
    file_id: [u32; 3],
    mode: u32,
    link_count: u32,
    mtime: Timespec,
    size: u64,
}

/// The paths that are unpacked so far of each file with several hard links.
type HardLinks = BTreeMap<[u32; 3], Vec<PathBuf>>;

pub fn unpack_rpm(archive: &Path, directory: &Path) -> Result<()> {
    let bytes = fs::map_file(archive)?;
    let payload = find_payload(&bytes).context("the RPM headers are truncated or corrupt")?;
    let mut reader = Compression::detect(payload)?.create_decoder(payload)?;
    let mut destination = Destination::new(directory);
    let mut hard_links = HardLinks::new();
    loop {
        let member = read_header(&mut reader)?;
        if member.name == CPIO_TRAILER_NAME {
            // The decoder verifies its checksum at the end of the stream.
            io::copy(&mut reader, &mut io::sink())?;
            return Ok(());
        }
        unpack_member(&mut reader, &member, &mut destination, &mut hard_links)
            .with_context(|| format!("in member `{}`", String::from_utf8_lossy(&member.name)))?;
        skip_padding(&mut reader, member.size)?;
    }
}

/// The bytes after the lead, the signature header, which is padded to a multiple of 8 bytes, and the main header.
fn find_payload(package: &[u8]) -> Option<&[u8]> {
    let signature_header = package.get(LEAD_SIZE..)?;
    let main_header = signature_header.get(parse_header_size(signature_header)?.next_multiple_of(8)..)?;
    main_header.get(parse_header_size(main_header)?..)
}

fn parse_header_size(header: &[u8]) -> Option<usize> {
    let ([HEADER_MAGIC, _, entry_count, data_size, ..], _) = header.as_chunks::<4>() else { return None };
    let entry_count = u32::from_be_bytes(*entry_count) as usize;
    let data_size = u32::from_be_bytes(*data_size) as usize;
    Some((1 + entry_count) * HEADER_RECORD_SIZE + data_size)
}

/// Reads up to the data of the next member.
fn read_header(reader: &mut impl Read) -> Result<CpioMember> {
    let header = read_bytes(reader, CPIO_HEADER_SIZE)?;
    let (magic, digits) = header.split_at(CPIO_MAGIC_SIZE);
    ensure!(
        matches!(magic, b"070701" | b"070702"),
        "the payload has the cpio magic number `{}`, expected `070701` or `070702`",
        magic.escape_ascii()
    );
    let mut fields = [0; 13];
    for (field, digits) in fields.iter_mut().zip(digits.chunks(8)) {
        *field = u32::from_str_radix(&String::from_utf8_lossy(digits), 16)
            .with_context(|| format!("the cpio field `{}` is not a hexadecimal number", digits.escape_ascii()))?;
    }
    let [inode, mode, _, _, link_count, mtime, size, device_major, device_minor, _, _, name_size, _] = fields;
    let mut name = read_path(reader, name_size.into())?;
    name.pop_if(|byte| *byte == 0);
    skip_padding(reader, CPIO_HEADER_SIZE + u64::from(name_size))?;
    Ok(CpioMember {
        name,
        file_id: [device_major, device_minor, inode],
        mode,
        link_count,
        mtime: Timespec { tv_sec: mtime.into(), tv_nsec: 0 },
        size: size.into(),
    })
}

fn unpack_member(
    reader: &mut impl Read,
    member: &CpioMember,
    destination: &mut Destination,
    hard_links: &mut HardLinks,
) -> Result<()> {
    let path = parse_member_name(&member.name)?;
    match FileType::from_raw_mode(member.mode) {
        FileType::Directory => {
            destination.create_directory(&path)?;
            copy_exactly(reader, &mut io::sink(), member.size)
        }
        FileType::Symlink => destination.create_symlink(&path, &read_path(reader, member.size)?, member.mtime),
        FileType::RegularFile if member.link_count > 1 => {
            let earlier_paths = hard_links.entry(member.file_id).or_default();
            unpack_hard_link(reader, member, &path, earlier_paths, destination)?;
            earlier_paths.push(path);
            Ok(())
        }
        FileType::RegularFile => destination.create_file(&path, reader, member.size, member.mode, member.mtime),
        _ => bail!("its mode {:o} is that of a special file, which a source directory cannot contain", member.mode),
    }
}

/// Only one of the members for a file has its data, usually the last.
fn unpack_hard_link(
    reader: &mut impl Read,
    member: &CpioMember,
    path: &Path,
    earlier_paths: &[PathBuf],
    destination: &mut Destination,
) -> Result<()> {
    if member.size == 0
        && let Some(target) = earlier_paths.first()
    {
        return destination.create_hard_link(path, target);
    }
    destination.create_file(path, reader, member.size, member.mode, member.mtime)?;
    for earlier_path in earlier_paths {
        destination.create_hard_link(earlier_path, path)?;
    }
    Ok(())
}

fn read_path(reader: &mut impl Read, size: u64) -> Result<Vec<u8>> {
    ensure!(size <= libc::PATH_MAX as u64, "a path has {size} bytes, more than {}", libc::PATH_MAX);
    read_bytes(reader, size)
}

fn read_bytes(reader: &mut impl Read, size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    copy_exactly(reader, &mut bytes, size)?;
    Ok(bytes)
}

/// Skips to the next aligned offset after `size` bytes.
fn skip_padding(reader: &mut impl Read, size: u64) -> Result<()> {
    copy_exactly(reader, &mut io::sink(), size.wrapping_neg() % CPIO_ALIGNMENT)
}
