//! Unpacks a tar stream as GNU tar does, and reads it to its end so that the decompressor verifies its trailer.

use std::io::{self, BufRead, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::destination::{Destination, parse_member_name, set_mode_and_mtime};
use super::tar_header::{
    BLOCK_SIZE, Member, NextHeader, PaxRecords, SparseMap, copy_exactly, is_header, read_header, skip_padding,
};

/// Whether the archive must end with a zero block, because no compression trailer shows that it is complete.
#[derive(PartialEq, Eq)]
pub enum EndMarker {
    Required,
    Optional,
}

pub fn unpack_tar(mut reader: impl BufRead, directory: &Path, end_marker: EndMarker) -> Result<()> {
    let mut destination = Destination::new(directory);
    let mut global_records = PaxRecords::default();
    let mut has_members = false;
    loop {
        match read_header(&mut reader, &mut global_records)? {
            NextHeader::Member(member) => unpack_member(&mut reader, &member, &mut destination)
                .with_context(|| format!("in member `{}`", String::from_utf8_lossy(&member.name)))?,
            NextHeader::EndMarker => return check_trailing_data(&mut reader),
            NextHeader::EndOfFile if has_members && end_marker == EndMarker::Optional => return Ok(()),
            NextHeader::EndOfFile => bail!("the archive is truncated: it has no end-of-archive marker"),
        }
        has_members = true;
    }
}

/// GNU tar ignores members after a zero block, which would drop sources silently. Other data is ignored here too.
fn check_trailing_data(reader: &mut impl Read) -> Result<()> {
    let mut block = Vec::new();
    while reader.take(BLOCK_SIZE).read_to_end(&mut block)? > 0 && block.iter().all(|byte| *byte == 0) {
        block.clear();
    }
    ensure!(!is_header(&block), "members follow the end-of-archive marker, as in concatenated archives");
    io::copy(reader, &mut io::sink())?;
    Ok(())
}

fn unpack_member(reader: &mut impl Read, member: &Member, destination: &mut Destination) -> Result<()> {
    let path = parse_member_name(&member.name)?;
    match member.type_flag {
        // No data follows these, whatever their size field says.
        b'1' => return destination.create_hard_link(&path, &parse_member_name(&member.link_name)?),
        b'2' => return destination.create_symlink(&path, &member.link_name, member.mtime),
        b'5' => return destination.create_directory(&path),
        // Before ustar, a directory was a file whose name ends with a slash.
        0 | b'0' | b'7' if member.name.ends_with(b"/") => return destination.create_directory(&path),
        0 | b'0' | b'7' | b'S' => match &member.sparse_map {
            Some(map) => write_sparse_file(reader, member, map, &destination.clear_path(&path)?)?,
            None => destination.create_file(&path, reader, member.stored_size, member.mode, member.mtime)?,
        },
        // A directory of an incremental dump, with its listing.
        b'D' => {
            destination.create_directory(&path)?;
            copy_exactly(reader, &mut io::sink(), member.stored_size)?;
        }
        // A volume label.
        b'V' => copy_exactly(reader, &mut io::sink(), member.stored_size)?,
        b'3' | b'4' => bail!("it is a device, which a source directory cannot contain"),
        b'6' => bail!("it is a FIFO, which a source directory cannot contain"),
        type_flag => bail!("its type `{}` is not supported", type_flag.escape_ascii()),
    }
    skip_padding(reader, member.stored_size)
}

fn write_sparse_file(reader: &mut impl Read, member: &Member, map: &SparseMap, path: &Path) -> Result<()> {
    ensure!(is_consistent(map, member.stored_size), "its sparse map does not match its size");
    let mut file = BufWriter::with_capacity(1 << 16, fs_err::File::create_new(path)?);
    for (offset, length) in &map.extents {
        file.seek(SeekFrom::Start(*offset))?;
        copy_exactly(reader, &mut file, *length)?;
    }
    file.flush()?;
    file.get_ref().set_len(map.file_size)?;
    set_mode_and_mtime(path, member.mode, member.mtime)
}

/// Extents must ascend, end at the file size and start at block boundaries of the data. Readers differ otherwise.
fn is_consistent(map: &SparseMap, stored_size: u64) -> bool {
    let mut file_end = 0;
    let mut stored_end = 0;
    for &(offset, length) in &map.extents {
        let is_aligned = length == 0 || stored_end % BLOCK_SIZE == 0;
        if !is_aligned || offset < file_end {
            return false;
        }
        let Some(end) = offset.checked_add(length) else { return false };
        file_end = end;
        stored_end += length;
    }
    file_end == map.file_size && stored_end == stored_size
}
