//! Finds the bytes of the dynamic string table that only the search paths use.

use std::ops::Range;

use anyhow::Result;
use goblin::elf::Dyn;
use goblin::elf::dynamic::{DT_AUDIT, DT_CONFIG, DT_DEPAUDIT, DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_SYMTAB};
use goblin::elf::section_header::SHT_DYNSYM;

use super::Elf;
use super::header_space::estimate_table_size;
use super::versions::{VERSION_DEFINITIONS, VERSION_REQUIREMENTS, VersionLayout, list_version_records};

/// `DT_AUXILIARY` and `DT_FILTER`.
const FILTER_TAGS: [u64; 2] = [0x7fff_fffd, 0x7fff_ffff];

pub(super) fn is_rpath(entry: &Dyn) -> bool {
    [DT_RPATH, DT_RUNPATH].contains(&entry.d_tag)
}

/// The offsets in the string table of the search paths' bytes that no other name uses. A linker lets a name
/// share the suffix of a longer string.
pub(super) fn find_unshared_rpath_ranges(elf: &Elf) -> Result<Vec<Range<u64>>> {
    if !elf.dynamic.iter().any(is_rpath) {
        return Ok(Vec::new());
    }
    let other_offsets = list_other_name_offsets(elf)?;
    let table_size = elf.strings.len() as u64;
    let mut ranges = Vec::new();
    for entry in elf.dynamic.iter().filter(|entry| is_rpath(entry) && entry.d_val < table_size) {
        let start = entry.d_val;
        let end = (start + elf.get_string(start).len() as u64 + 1).min(table_size);
        let preceding = &elf.bytes[elf.strings.start..][..start as usize];
        let string_start = memchr::memrchr(0, preceding).map_or(0, |index| index as u64 + 1);
        let shared = other_offsets.iter().copied().filter(|offset| (string_start..end).contains(offset));
        let unshared_end = shared.min().unwrap_or(end);
        if start < unshared_end {
            ranges.push(start..unshared_end);
        }
    }
    Ok(ranges)
}

/// Every offset in the string table that something other than a search path refers to.
fn list_other_name_offsets(elf: &Elf) -> Result<Vec<u64>> {
    let name_tags = [DT_NEEDED, DT_SONAME, DT_CONFIG, DT_DEPAUDIT, DT_AUDIT];
    let entries =
        elf.dynamic.iter().filter(|entry| name_tags.contains(&entry.d_tag) || FILTER_TAGS.contains(&entry.d_tag));
    let mut offsets: Vec<u64> = entries.map(|entry| entry.d_val).chain([0]).collect();
    if let Some(address) = elf.find_dynamic_value(DT_SYMTAB) {
        let sections = elf.parse_section_headers();
        let section = sections.iter().find(|section| section.sh_type == SHT_DYNSYM && section.sh_addr == address);
        // An overestimate only protects more bytes than necessary.
        let size = section.map_or_else(|| estimate_table_size(elf, address), |section| section.sh_size);
        let symbols = elf.get_bytes(elf.to_file_offset(address)?, size)?;
        offsets.extend(symbols.chunks_exact(elf.symbol_size()).map(|symbol| elf.decode_integer(&symbol[..4])));
    }
    collect_version_names(elf, &VERSION_REQUIREMENTS, &mut offsets)?;
    collect_version_names(elf, &VERSION_DEFINITIONS, &mut offsets)?;
    Ok(offsets)
}

fn collect_version_names(elf: &Elf, layout: &VersionLayout, offsets: &mut Vec<u64>) -> Result<()> {
    for record in list_version_records(elf, layout)? {
        let file_field = layout.file_name.map(|field| record.offset + field);
        for field in record.auxiliaries.iter().map(|auxiliary| auxiliary + layout.auxiliary_name).chain(file_field) {
            offsets.push(elf.read_integer(field, 4)?);
        }
    }
    Ok(())
}
