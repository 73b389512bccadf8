//! Lists the members of a container: an ELF file, a static library, a zip or tar archive, or gzip data.

use std::io::{Cursor, Read};

use flate2::read::GzDecoder;
use zip::ZipArchive;

use super::{MEMORY_LIMIT, Member};
use crate::{archive, elf};

/// The names of the special members of a static library.
const SYMBOL_INDEX: &str = "/";
const LONG_NAME_TABLE: &str = "//";

/// Returns `None` if `bytes` are not a valid container of a known format.
pub(super) fn read_members(bytes: &[u8]) -> Option<Vec<Member>> {
    if bytes.starts_with(elf::MAGIC) {
        Some(read_elf_sections(bytes))
    } else if bytes.starts_with(archive::LIBRARY_MAGIC) {
        read_static_library(bytes)
    } else if bytes.starts_with(b"PK\x03\x04") {
        read_zip(bytes)
    } else if bytes.starts_with(b"\x1f\x8b") {
        read_gzip(bytes)
    } else if bytes.get(257..262) == Some(b"ustar") {
        read_tar(bytes)
    } else {
        None
    }
}

fn read_elf_sections(bytes: &[u8]) -> Vec<Member> {
    let mut members = Vec::new();
    for (name, contents) in elf::list_sections(bytes) {
        let name = format!("section {name}");
        members.push(Member { name, mtime: String::new(), mode: String::new(), contents: contents.to_vec() });
    }
    members
}

fn read_static_library(bytes: &[u8]) -> Option<Vec<Member>> {
    let library_members = archive::parse_library_members(bytes)?;
    let name_table = library_members.iter().find(|member| member.name() == LONG_NAME_TABLE);
    let long_names = name_table.map(|table| String::from_utf8_lossy(table.contents)).unwrap_or_default();
    let mut members = Vec::new();
    for member in &library_members {
        let header_name = member.name();
        let (name, contents) = if header_name == LONG_NAME_TABLE {
            continue;
        } else if header_name == SYMBOL_INDEX {
            // The symbol index is derived from the other members, except for its mtime.
            ("the index of symbols", Vec::new())
        } else {
            let name = find_long_name(&header_name, &long_names).unwrap_or(&header_name);
            (name.trim_end_matches('/'), member.contents.to_vec())
        };
        let mode = format!("mode {}", member.mode());
        members.push(Member { name: name.to_owned(), mtime: member.mtime_and_owner(), mode, contents });
    }
    Some(members)
}

/// Resolves a `header_name` of the form `/OFFSET` in the table `long_names`.
fn find_long_name<'a>(header_name: &str, long_names: &'a str) -> Option<&'a str> {
    let offset: usize = header_name.strip_prefix('/')?.parse().ok()?;
    long_names.get(offset..)?.lines().next()
}

fn read_zip(bytes: &[u8]) -> Option<Vec<Member>> {
    let mut zip = ZipArchive::new(Cursor::new(bytes)).ok()?;
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let file = zip.by_index(index).ok()?;
        let name = file.name().ok()?.to_string();
        let mtime = file.last_modified().map(|mtime| mtime.to_string()).unwrap_or_default();
        let mode = format!("mode {:o}", file.unix_mode().unwrap_or(0));
        members.push(Member { name, mtime, mode, contents: read_contents(file)? });
    }
    Some(members)
}

fn read_gzip(bytes: &[u8]) -> Option<Vec<Member>> {
    let decoder = GzDecoder::new(bytes);
    let mtime = decoder.header()?.mtime().to_string();
    Some(vec![Member { name: "gzip data".to_owned(), mtime, mode: String::new(), contents: read_contents(decoder)? }])
}

fn read_tar(bytes: &[u8]) -> Option<Vec<Member>> {
    let mut archive = tar::Archive::new(bytes);
    let mut members = Vec::new();
    for entry in archive.entries().ok()? {
        let entry = entry.ok()?;
        let header = entry.header();
        let name = entry.path().ok()?.display().to_string();
        let mtime = header.mtime().ok()?.to_string();
        let mode = format!("mode {:o} and owner {}", header.mode().ok()?, header.uid().unwrap_or(0));
        members.push(Member { name, mtime, mode, contents: read_contents(entry)? });
    }
    Some(members)
}

/// Reads up to a quarter of [`MEMORY_LIMIT`].
fn read_contents(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MEMORY_LIMIT / 4).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
