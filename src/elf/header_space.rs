//! Finds space for one more program header.
//!
//! GNU `strip` and `objcopy` write the program header table directly after the ELF header, whatever `e_phoff`
//! was, and corrupt a file whose sections leave no space there. So the table grows at that offset, and what it
//! overlaps is displaced into the new segment. Only data that is found through the headers or the dynamic table
//! can be displaced: code addresses everything else directly.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_REL, DT_RELA, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED, DT_VERSYM,
};
use goblin::elf::header::{EM_386, EM_X86_64};
use goblin::elf::note::NT_GNU_ABI_TAG;
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_PROPERTY, PT_INTERP, PT_LOAD, PT_NOTE, PT_NULL, PT_PHDR};
use goblin::elf::section_header::{
    SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM, SHT_HASH, SHT_NOBITS,
    SHT_NOTE, SHT_NULL, SHT_PROGBITS,
};
use goblin::elf::{Header, ProgramHeader, SectionHeader};

use super::symbols::find_symbols;
use super::{Elf, read_c_string};

/// The tags of the tables that contain no address of their own, and that only the dynamic table points to.
pub(super) const MOVABLE_TAGS: [u64; 6] = [DT_HASH, DT_GNU_HASH, DT_SYMTAB, DT_VERSYM, DT_VERNEED, DT_VERDEF];
const MOVABLE_SECTION_TYPES: [u32; 7] =
    [SHT_DYNAMIC, SHT_HASH, SHT_GNU_HASH, SHT_DYNSYM, SHT_GNU_VERSYM, SHT_GNU_VERNEED, SHT_GNU_VERDEF];
const DT_RELR: u64 = 36;
const OTHER_TABLE_TAGS: [u64; 5] = [DT_STRTAB, DT_RELA, DT_REL, DT_RELR, DT_JMPREL];

/// The owners of notes that are known to be position-independent. Others, such as HWASan's, contain relative offsets.
const MOVABLE_NOTE_OWNERS: [&[u8]; 4] = [b"GNU", b"Go", b"FDO", b"Android"];
/// Chromium's crash reporter. The descriptor of its note is one word: an offset relative to that word.
const CRASHPAD_NOTE_OWNER: &[u8] = b"Crashpad";
const NT_FDO_PACKAGING_METADATA: u32 = 0xcafe_1a7e;
/// The owners and types of notes that no program needs in memory: the minimum kernel version and the package name.
const INFORMATIONAL_NOTES: [(&[u8], u32); 2] = [(b"GNU", NT_GNU_ABI_TAG), (b"FDO", NT_FDO_PACKAGING_METADATA)];

pub(super) enum HeaderSpace {
    /// The entry at this index is unnecessary, so the table keeps its size and offset.
    SpareEntry(usize),
    /// The table grows after the ELF header.
    AfterElfHeader(Displaced),
    /// The table moves into the new segment. Only for files without section headers, which `strip` rejects.
    NewSegment,
}

/// Consecutive bytes that move into the new segment as one block.
#[derive(Default, Clone)]
pub(super) struct Displaced {
    /// File offsets. Empty if the table grows over unused bytes only.
    pub range: Range<u64>,
    /// The virtual address of `range.start`.
    pub address: u64,
    /// The file offsets of words whose value is relative to their own address.
    pub relative_words: Vec<u64>,
}

/// A part of the file that a section, a segment or a dynamic tag describes.
struct Region {
    range: Range<u64>,
    kind: RegionKind,
}

struct Note<'a> {
    owner: &'a [u8],
    kind: u32,
    /// File offsets.
    descriptor: Range<u64>,
}

enum RegionKind {
    Movable,
    Notes { alignment: u64 },
    Fixed { description: String },
}

pub(super) fn find_header_space(elf: &Elf, sections: &[SectionHeader]) -> Result<HeaderSpace> {
    if let Some(index) = elf.segments.iter().position(|segment| is_unused_segment(elf, segment)) {
        return Ok(HeaderSpace::SpareEntry(index));
    }
    // A second entry stays free for patchelf. It assumes that section headers are sorted by address, and would
    // write its own new entry over the next section.
    if let Ok(displaced) = find_displaced_block(elf, sections, 2) {
        return Ok(HeaderSpace::AfterElfHeader(displaced));
    }
    // Code follows the table in some layouts, such as that of `ld --rosegment`.
    if let Some(index) = elf.segments.iter().position(|segment| is_optional_segment(elf, segment)) {
        return Ok(HeaderSpace::SpareEntry(index));
    }
    match find_displaced_block(elf, sections, 1) {
        Ok(displaced) => Ok(HeaderSpace::AfterElfHeader(displaced)),
        Err(_) if sections.is_empty() => Ok(HeaderSpace::NewSegment),
        Err(error) => Err(error.context("no space for another program header")),
    }
}

/// Older versions of patchelf move a note, grow the table over it, and leave its segment pointing into the table.
fn is_unused_segment(elf: &Elf, segment: &ProgramHeader) -> bool {
    let table_size = (elf.segments.len() * ProgramHeader::size(elf.context)) as u64;
    let table = elf.header.e_phoff..elf.header.e_phoff + table_size;
    let is_note = [PT_NOTE, PT_GNU_PROPERTY].contains(&segment.p_type);
    segment.p_type == PT_NULL || (is_note && table.contains(&segment.p_offset))
}

/// Whether the file loads and runs the same without this program header. Its sections remain.
fn is_optional_segment(elf: &Elf, segment: &ProgramHeader) -> bool {
    match segment.p_type {
        // lld and gold write it in libraries, GNU ld does not.
        PT_PHDR => !elf.is_executable(),
        // On x86, older linkers write only the `PT_NOTE` entry, so loaders read that.
        PT_GNU_PROPERTY => {
            let is_duplicate =
                |other: &ProgramHeader| other.p_type == PT_NOTE && other.file_range() == segment.file_range();
            [EM_386, EM_X86_64].contains(&elf.header.e_machine) && elf.segments.iter().any(is_duplicate)
        }
        PT_NOTE if segment.p_filesz > 0 => {
            let range = segment.p_offset..segment.p_offset + segment.p_filesz;
            let is_informational = |note: &Note| INFORMATIONAL_NOTES.contains(&(note.owner, note.kind));
            parse_notes(elf, &range, segment.p_align).is_ok_and(|notes| notes.iter().all(is_informational))
        }
        _ => false,
    }
}

/// The block to move so that a table with `extra_entries` more entries can follow the ELF header.
fn find_displaced_block(elf: &Elf, sections: &[SectionHeader], extra_entries: usize) -> Result<Displaced> {
    let table_start = Header::size(elf.context) as u64;
    let table_end = table_start + ((elf.segments.len() + extra_entries) * ProgramHeader::size(elf.context)) as u64;
    let first_load = elf.load_segments().next().filter(|load| load.p_offset == 0 && load.p_filesz >= table_end);
    let first_load = first_load.context("the first `PT_LOAD` segment would not contain the table")?;
    let regions = list_regions(elf, sections);
    if sections.is_empty() {
        check_bytes_are_described(elf, &regions, table_start..table_end)?;
    }

    // A segment and the sections in it move together, so extend the block until it splits no region.
    let mut end = table_end;
    for region in &regions {
        if region.range.start < end {
            end = end.max(region.range.end);
        }
    }
    let overlapped = &regions[..regions.partition_point(|region| region.range.start < end)];
    let Some(first_region) = overlapped.first() else { return Ok(Displaced::default()) };
    let range = first_region.range.start..end;
    ensure!(range.start >= table_start, "a section or segment overlaps the ELF header");
    let mut relative_words = Vec::new();
    for region in overlapped {
        match &region.kind {
            RegionKind::Movable => {}
            RegionKind::Notes { alignment } => {
                relative_words.extend(find_relative_words(elf, &region.range, *alignment)?);
            }
            RegionKind::Fixed { description } => bail!("{description} follows the table and cannot be moved"),
        }
    }
    relative_words.sort_unstable();
    relative_words.dedup();
    ensure!(
        end <= first_load.p_filesz
            && elf.load_segments().skip(1).all(|load| load.p_filesz == 0 || load.p_offset >= end),
        "the data after the table is not in the first `PT_LOAD` segment alone"
    );
    check_block_has_no_symbols(elf, sections, &range)?;
    Ok(Displaced { address: first_load.p_vaddr + range.start, range, relative_words })
}

/// Everything that must survive the edit, sorted by offset. The dynamic string table is copied in any case.
fn list_regions(elf: &Elf, sections: &[SectionHeader]) -> Vec<Region> {
    let mut regions = Vec::new();
    for segment in &elf.segments {
        let kind = match segment.p_type {
            _ if segment.p_filesz == 0 => continue,
            PT_LOAD | PT_PHDR => continue,
            // patchelf moves the dynamic table of a non-PIE executable to the start of the file.
            PT_INTERP | PT_DYNAMIC => RegionKind::Movable,
            PT_NOTE | PT_GNU_PROPERTY => RegionKind::Notes { alignment: segment.p_align },
            other => RegionKind::Fixed { description: format!("a segment of type {other:#x}") },
        };
        regions.push(Region { range: segment.p_offset..segment.p_offset + segment.p_filesz, kind });
    }
    let interpreter = elf.find_segment(PT_INTERP).map(|segment| (segment.p_offset, segment.p_filesz));
    for section in sections {
        let kind = match section.sh_type {
            SHT_NULL | SHT_NOBITS => continue,
            _ if elf.is_string_table(section) => continue,
            SHT_NOTE if section.is_alloc() => RegionKind::Notes { alignment: section.sh_addralign },
            kind if MOVABLE_SECTION_TYPES.contains(&kind) => RegionKind::Movable,
            _ if interpreter == Some((section.sh_offset, section.sh_size)) => RegionKind::Movable,
            _ if !section.is_alloc() && section.sh_size == 0 => continue,
            _ => RegionKind::Fixed { description: format!("section `{}`", read_section_name(elf, sections, section)) },
        };
        regions.push(Region { range: section.sh_offset..section.sh_offset + section.sh_size, kind });
    }
    if sections.is_empty() {
        for address in MOVABLE_TAGS.into_iter().filter_map(|tag| elf.find_dynamic_value(tag)) {
            if let Ok(offset) = elf.to_file_offset(address) {
                let range = offset..offset + estimate_table_size(elf, address);
                regions.push(Region { range, kind: RegionKind::Movable });
            }
        }
    }
    regions.sort_by_key(|region| region.range.start);
    regions
}

/// The distance from `address` to the next known table or segment boundary: an upper bound of a table's size.
pub(super) fn estimate_table_size(elf: &Elf, address: u64) -> u64 {
    let tables = MOVABLE_TAGS.into_iter().chain(OTHER_TABLE_TAGS).filter_map(|tag| elf.find_dynamic_value(tag));
    let starts = elf.segments.iter().map(|segment| segment.p_vaddr);
    let ends = elf.load_segments().map(|load| load.p_vaddr.saturating_add(load.p_filesz));
    let next = tables.chain(starts).chain(ends).filter(|boundary| *boundary > address).min();
    next.map_or(0, |next| next - address)
}

/// Without section headers, bytes outside `regions` may be program data, unless they are alignment padding.
fn check_bytes_are_described(elf: &Elf, regions: &[Region], table: Range<u64>) -> Result<()> {
    ensure!(elf.header.e_phoff == table.start, "the table does not follow the ELF header");
    let mut offset = table.start + (elf.segments.len() * ProgramHeader::size(elf.context)) as u64;
    for region in regions {
        if region.range.start <= offset.next_multiple_of(8) {
            offset = offset.max(region.range.end);
        }
    }
    ensure!(offset >= table.end, "unidentified data follows the table at offset {offset:#x}");
    Ok(())
}

fn parse_notes<'a>(elf: &Elf<'a>, range: &Range<u64>, alignment: u64) -> Result<Vec<Note<'a>>> {
    let alignment = if alignment == 8 { 8 } else { 4 };
    let bytes = elf.get_bytes(range.start, range.end - range.start)?;
    let mut notes = Vec::new();
    let mut offset = 0;
    while let Some(header) = bytes.get(offset as usize..).and_then(|rest| rest.get(..12)) {
        let owner_size = elf.decode_integer(&header[..4]);
        let descriptor_start = (offset + 12 + owner_size).next_multiple_of(alignment);
        let descriptor_end = descriptor_start + elf.decode_integer(&header[4..8]);
        ensure!(descriptor_end <= bytes.len() as u64, "the note at offset {:#x} is malformed", range.start + offset);
        notes.push(Note {
            owner: read_c_string(&bytes[offset as usize + 12..][..owner_size as usize], 0),
            kind: elf.decode_integer(&header[8..]) as u32,
            descriptor: range.start + descriptor_start..range.start + descriptor_end,
        });
        offset = descriptor_end.next_multiple_of(alignment);
    }
    Ok(notes)
}

/// The offsets of the self-relative words in the notes at `range`. An unknown note owner is an error.
fn find_relative_words(elf: &Elf, range: &Range<u64>, alignment: u64) -> Result<Vec<u64>> {
    let mut words = Vec::new();
    for Note { owner, descriptor, .. } in parse_notes(elf, range, alignment)? {
        if owner == CRASHPAD_NOTE_OWNER && descriptor.end - descriptor.start == elf.word_size() as u64 {
            words.push(descriptor.start);
        } else if !descriptor.is_empty() && !MOVABLE_NOTE_OWNERS.contains(&owner) {
            bail!("a note of owner `{}` follows the table and may be position-dependent", owner.escape_ascii());
        }
    }
    Ok(words)
}

/// A symbol in the displaced block suggests that code addresses the block directly.
fn check_block_has_no_symbols(elf: &Elf, sections: &[SectionHeader], range: &Range<u64>) -> Result<()> {
    let is_displaced = |index: &usize| sections[*index].is_alloc() && range.contains(&sections[*index].sh_offset);
    let indexes: Vec<usize> = (1..sections.len()).filter(is_displaced).collect();
    for symbol in find_symbols(elf, sections, &indexes)? {
        let section = &sections[symbol.section_index];
        // Section symbols, Arm's mapping symbols, and the labels that glibc, Crashpad and linkers define.
        let is_label = symbol.name.is_empty()
            || symbol.name.starts_with(b"$")
            || symbol.name.starts_with(b".")
            || [&b"__abi_tag"[..], b"CRASHPAD_NOTE", b"_DYNAMIC"].contains(&symbol.name);
        // A library that can be executed defines `.interp` as a variable, only to give the section contents.
        let is_interpreter = section.sh_type == SHT_PROGBITS;
        ensure!(
            is_label || is_interpreter,
            "section `{}` follows the table, and code may address it through symbol `{}`",
            read_section_name(elf, sections, section),
            symbol.name.escape_ascii()
        );
    }
    Ok(())
}

fn read_section_name(elf: &Elf, sections: &[SectionHeader], section: &SectionHeader) -> String {
    let names = sections.get(elf.find_section_names_index(sections));
    let names = names.and_then(|names| elf.get_bytes(names.sh_offset, names.sh_size).ok()).unwrap_or_default();
    read_c_string(names, section.sh_name as u64).escape_ascii().to_string()
}
