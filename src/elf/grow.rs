//! Appends strings to the dynamic string table, by copying that table into a new `PT_LOAD` segment.
//!
//! The tail of the edited file contains, in this order:
//!
//! 1. the block that the larger program header table displaces (see `header_space`), or that table itself;
//! 2. the dynamic table, if it has too few spare entries or is displaced;
//! 3. the dynamic string table, which ends the new segment;
//! 4. the section names and the section header table, if the file has them.
//!
//! Program headers, section headers, dynamic tags and symbols all describe the new layout: the loader reads the
//! segments, while `strip`, `objcopy` and patchelf rebuild the file from the sections.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::dynamic::{DT_RELACOUNT, DT_RELCOUNT, DT_STRSZ, DT_STRTAB};
use goblin::elf::program_header::{PF_R, PF_W, PT_DYNAMIC, PT_LOAD, PT_PHDR};
use goblin::elf::section_header::{SHT_DYNAMIC, SHT_NOBITS, SHT_NULL};
use goblin::elf::{Dyn, Header, ProgramHeader, SectionHeader};

use super::Elf;
use super::edits::Edits;
use super::encode::{
    encode_dynamic, encode_dynamic_in_place, encode_integer, encode_section, encode_segment, encode_words,
};
use super::header_space::{Displaced, HeaderSpace, MOVABLE_TAGS, find_header_space};
use super::symbols::{find_largest_dynamic_symbol_size, move_symbols};

const MIN_PAGE_SIZE: u64 = 4 << 10;
const MAX_PAGE_SIZE: u64 = 64 << 10;
const MAX_SEGMENT_ALIGNMENT: u64 = 1 << 30;
/// Displaced tables and notes keep their address modulo this value.
const BLOCK_ALIGNMENT: u64 = 16;
const MAX_ADDRESS: u64 = 1 << 47;
/// The most padding that may precede a program header table in the new segment.
const MAX_GAP: u64 = 8 << 20;

/// The position of the new segment and of its contents.
struct Layout {
    offset: u64,
    address: u64,
    alignment: u64,
    displaced: Displaced,
    /// Relative to the start of the segment.
    displaced_start: u64,
    /// Relative to the start of the segment. `None` if the dynamic table does not move.
    dynamic: Option<Range<u64>>,
    /// Relative to the start of the segment.
    strings: Range<u64>,
}

impl Layout {
    /// The new position, relative to the start of the segment, of the displaced byte at `file_offset`.
    fn find_displaced(&self, file_offset: u64) -> Option<u64> {
        if !self.displaced.range.contains(&file_offset) {
            return None;
        }
        Some(self.displaced_start + (file_offset - self.displaced.range.start))
    }

    fn move_segment(&self, segment: &mut ProgramHeader, range: Range<u64>) {
        segment.p_offset = self.offset + range.start;
        segment.p_vaddr = self.address + range.start;
        segment.p_paddr = segment.p_vaddr;
        segment.p_filesz = range.end - range.start;
        segment.p_memsz = segment.p_filesz;
    }

    fn move_section(&self, section: &mut SectionHeader, range: Range<u64>) {
        section.sh_offset = self.offset + range.start;
        section.sh_addr = self.address + range.start;
        section.sh_size = range.end - range.start;
    }
}

/// Extends `edits` so that the string table ends with `appended` and the dynamic table is `dynamic`.
///
/// Entries of `dynamic` address `appended` from the old size of the string table. Changes that `edits` makes to
/// the tables that move are carried over.
pub(super) fn append_strings(elf: &Elf, mut edits: Edits, mut dynamic: Vec<Dyn>, appended: &[u8]) -> Result<Edits> {
    let old_sections = elf.parse_section_headers();
    check_segments(elf)?;
    check_sections(elf, &old_sections)?;
    check_no_data_is_appended(elf, &old_sections)?;
    let space = find_header_space(elf, &old_sections)?;
    let old_table = elf.get_dynamic_segment()?;
    let capacity = match &space {
        HeaderSpace::AfterElfHeader(displaced) if displaced.range.contains(&old_table.p_offset) => 0,
        _ => old_table.p_filesz as usize / (2 * elf.word_size()),
    };
    if dynamic.len() == capacity {
        // These only speed up relocation. Dropping one keeps `_DYNAMIC` valid and the table under RELRO.
        dynamic.retain(|entry| ![DT_RELACOUNT, DT_RELCOUNT].contains(&entry.d_tag));
    }
    let mut moved_table_size = None;
    if dynamic.len() >= capacity {
        moved_table_size = Some(((dynamic.len() + 1) * 2 * elf.word_size()) as u64);
    }
    let strings_size = (elf.strings.len() + appended.len()) as u64;
    let layout = plan_layout(elf, &old_sections, &space, moved_table_size, strings_size)?;
    let sections = update_sections(elf, &old_sections, &layout);
    move_symbols(elf, &mut edits, &old_sections, &sections)?;
    update_dynamic(&mut dynamic, &layout);

    edits.gap = layout.offset - elf.bytes.len() as u64;
    edits.tail = vec![0; layout.displaced_start as usize];
    edits.tail.extend(copy_displaced_block(elf, &edits, &layout)?);
    let strings = copy_range(elf, &edits, elf.strings.start as u64..elf.strings.end as u64)?;
    write_program_headers(elf, &mut edits, &space, &layout)?;
    if let Some(range) = &layout.dynamic {
        edits.tail.resize(range.start as usize, 0);
        edits.tail.extend(encode_dynamic(elf, &dynamic));
    } else {
        edits.changes.push((old_table.p_offset, encode_dynamic_in_place(elf, &dynamic, old_table)));
    }
    edits.tail.resize(layout.strings.start as usize, 0);
    edits.tail.extend(strings);
    edits.tail.extend(appended);
    if !sections.is_empty() {
        write_section_headers(elf, &mut edits, sections)?;
    }
    let file_size = elf.bytes.len() as u64 + edits.appended_size();
    ensure!(elf.context.is_big() || file_size < 1 << 32, "the 32-bit file would exceed 4 GiB");
    Ok(edits)
}

fn check_segments(elf: &Elf) -> Result<()> {
    ensure!(elf.architecture().is_some(), "architecture {} is not supported", elf.header.e_machine);
    ensure!(
        usize::from(elf.header.e_phentsize) == ProgramHeader::size(elf.context),
        "`e_phentsize` is {}, which is not the size of a program header",
        elf.header.e_phentsize
    );
    ensure!(elf.header.e_phnum < u16::MAX - 1, "the file has too many segments");
    for (index, segment) in elf.segments.iter().enumerate() {
        if segment.p_filesz > 0 {
            elf.get_bytes(segment.p_offset, segment.p_filesz)
                .with_context(|| format!("cannot read segment {index}"))?;
        }
    }
    for load in elf.load_segments() {
        let alignment = load.p_align.max(1);
        ensure!(
            alignment.is_power_of_two()
                && alignment <= MAX_SEGMENT_ALIGNMENT
                && load.p_filesz <= load.p_memsz
                && load.p_vaddr.saturating_add(load.p_memsz) < MAX_ADDRESS,
            "the `PT_LOAD` segment at address {:#x} has an invalid size or alignment",
            load.p_vaddr
        );
    }
    ensure!(elf.bytes[elf.strings.clone()].ends_with(&[0]), "the string table does not end with NUL");
    Ok(())
}

/// The section headers decide which bytes are unused, so they must agree with the segments.
fn check_sections(elf: &Elf, sections: &[SectionHeader]) -> Result<()> {
    if elf.header.e_shoff == 0 {
        return Ok(());
    }
    ensure!(
        !sections.is_empty() && usize::from(elf.header.e_shentsize) == SectionHeader::size(elf.context),
        "the section header table is malformed"
    );
    for (index, section) in sections.iter().enumerate().filter(|(_, section)| has_contents(section)) {
        elf.get_bytes(section.sh_offset, section.sh_size).with_context(|| format!("cannot read section {index}"))?;
    }
    let strings = sections.iter().find(|section| elf.is_string_table(section));
    ensure!(
        strings.and_then(SectionHeader::file_range) == Some(elf.strings.clone()),
        "no section header matches `DT_STRTAB` and `DT_STRSZ`"
    );
    let table = sections.iter().find(|section| section.sh_type == SHT_DYNAMIC);
    ensure!(
        table.map(|table| table.sh_offset) == elf.find_segment(PT_DYNAMIC).map(|table| table.p_offset),
        "no section header matches `PT_DYNAMIC`"
    );
    Ok(())
}

fn check_no_data_is_appended(elf: &Elf, sections: &[SectionHeader]) -> Result<()> {
    let segments = elf.segments.iter().filter(|segment| segment.p_filesz > 0);
    let segment_ends = segments.map(|segment| segment.p_offset + segment.p_filesz);
    let with_contents = sections.iter().filter(|section| has_contents(section));
    let section_ends = with_contents.map(|section| section.sh_offset + section.sh_size);
    let table_ends = [
        elf.header.e_phoff + (elf.segments.len() * ProgramHeader::size(elf.context)) as u64,
        elf.header.e_shoff + (sections.len() * SectionHeader::size(elf.context)) as u64,
    ];
    let end = segment_ends.chain(section_ends).chain(table_ends).fold(0, u64::max);
    let trailing = elf.bytes.get(end as usize..).unwrap_or_default();
    ensure!(
        trailing.iter().all(|byte| *byte == 0),
        "{} bytes are appended to the file, and the program may locate them from the end of the file",
        trailing.len()
    );
    Ok(())
}

fn plan_layout(
    elf: &Elf,
    sections: &[SectionHeader],
    space: &HeaderSpace,
    moved_table_size: Option<u64>,
    strings_size: u64,
) -> Result<Layout> {
    let alignment = elf.load_segments().map(|load| load.p_align).fold(MIN_PAGE_SIZE, u64::max);
    let (offset, address) = choose_segment_start(elf, sections, space, alignment)?;
    ensure!(address % alignment == offset % alignment, "the first `PT_LOAD` segment is misaligned");
    let displaced = match space {
        HeaderSpace::AfterElfHeader(displaced) => displaced.clone(),
        _ => Displaced::default(),
    };
    // If `PT_INTERP` and this segment started at the same offset, llvm-strip would treat it as the outer
    // segment and drop the alignment of both.
    let displaced_start = BLOCK_ALIGNMENT + displaced.range.start % BLOCK_ALIGNMENT;
    let mut size = match space {
        HeaderSpace::NewSegment => ((elf.segments.len() + 1) * ProgramHeader::size(elf.context)) as u64,
        _ => displaced_start + (displaced.range.end - displaced.range.start),
    };
    let mut dynamic = None;
    if let Some(table_size) = moved_table_size {
        let start = size.next_multiple_of(elf.word_size() as u64);
        size = start + table_size;
        dynamic = Some(start..size);
    }
    let strings = size..size + strings_size;
    ensure!(elf.context.is_big() || address + strings.end < 1 << 31, "the 32-bit address space is exhausted");
    Ok(Layout { offset, address, alignment, displaced, displaced_start, dynamic, strings })
}

/// The file offset and address of a segment that follows the file, and shares no page with another segment.
fn choose_segment_start(
    elf: &Elf,
    sections: &[SectionHeader],
    space: &HeaderSpace,
    alignment: u64,
) -> Result<(u64, u64)> {
    let first_load = elf.load_segments().next().context("the file has no `PT_LOAD` segment")?;
    let base_address = first_load.p_vaddr.checked_sub(first_load.p_offset);
    let base_address = base_address.context("the offset of the first `PT_LOAD` segment exceeds its address")?;
    let memory_end = elf.load_segments().map(|load| load.p_vaddr + load.p_memsz).fold(0, u64::max);
    let file_size = elf.bytes.len() as u64;
    if let HeaderSpace::NewSegment = space {
        // Linux before 5.18, qemu and users of `__ehdr_start` expect the table at `base_address + e_phoff`. And
        // glibc reads it from the first segment that maps its page, even if `.bss` has been zeroed over it.
        let offset = file_size.max(memory_end - base_address).next_multiple_of(alignment.min(MAX_PAGE_SIZE));
        let gap = offset - file_size;
        ensure!(gap <= MAX_GAP, "the file has no section headers, and its program headers need {gap} bytes of padding");
        return Ok((offset, base_address + offset));
    }
    let offset = file_size.next_multiple_of(BLOCK_ALIGNMENT);
    // eu-elflint considers a relocation to be as large as its symbol, and reports one that reaches a read-only segment.
    let margin = find_largest_dynamic_symbol_size(elf, sections)?.min(file_size);
    let mut address = (memory_end + margin).next_multiple_of(alignment) + offset % alignment;
    if elf.is_executable() {
        // qemu takes the lowest `p_vaddr - p_offset` as the address of the ELF header.
        address += (base_address + offset).saturating_sub(address).next_multiple_of(alignment);
    }
    Ok((offset, address))
}

fn update_sections(elf: &Elf, old_sections: &[SectionHeader], layout: &Layout) -> Vec<SectionHeader> {
    let mut sections = old_sections.to_vec();
    for section in sections.iter_mut().filter(|section| has_contents(section) && section.is_alloc()) {
        if elf.is_string_table(section) {
            layout.move_section(section, layout.strings.clone());
            section.sh_addralign = 1;
        } else if section.sh_type == SHT_DYNAMIC
            && let Some(range) = layout.dynamic.clone()
        {
            layout.move_section(section, range);
            section.sh_addralign = elf.word_size() as u64;
        } else if let Some(start) = layout.find_displaced(section.sh_offset) {
            layout.move_section(section, start..start + section.sh_size);
            section.sh_addralign = section.sh_addralign.min(BLOCK_ALIGNMENT);
        }
    }
    sections
}

fn copy_range(elf: &Elf, edits: &Edits, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = elf.get_bytes(range.start, range.end - range.start)?.to_vec();
    edits.apply(range.start, &mut bytes);
    Ok(bytes)
}

fn copy_displaced_block(elf: &Elf, edits: &Edits, layout: &Layout) -> Result<Vec<u8>> {
    let displaced = &layout.displaced;
    let mut block = copy_range(elf, edits, displaced.range.clone())?;
    for offset in &displaced.relative_words {
        let word = &mut block[(offset - displaced.range.start) as usize..][..elf.word_size()];
        let value = elf.decode_integer(word).wrapping_sub(layout.address + layout.displaced_start - displaced.address);
        word.copy_from_slice(&encode_words(elf, [value]));
    }
    Ok(block)
}

fn write_program_headers(elf: &Elf, edits: &mut Edits, space: &HeaderSpace, layout: &Layout) -> Result<()> {
    let mut segments = elf.segments.clone();
    if let HeaderSpace::SpareEntry(index) = space {
        segments.remove(*index);
    }
    let table_size = ((segments.len() + 1) * ProgramHeader::size(elf.context)) as u64;
    let table_offset = match space {
        HeaderSpace::SpareEntry(_) => elf.header.e_phoff,
        HeaderSpace::AfterElfHeader(_) => Header::size(elf.context) as u64,
        HeaderSpace::NewSegment => layout.offset,
    };
    let first_load = elf.load_segments().next().context("the file has no `PT_LOAD` segment")?;
    for segment in segments.iter_mut().filter(|segment| segment.p_type != PT_LOAD && segment.p_filesz > 0) {
        if segment.p_type == PT_PHDR {
            match space {
                HeaderSpace::SpareEntry(_) => {}
                HeaderSpace::NewSegment => layout.move_segment(segment, 0..table_size),
                HeaderSpace::AfterElfHeader(_) => {
                    segment.p_offset = table_offset;
                    segment.p_vaddr = first_load.p_vaddr + table_offset;
                    segment.p_paddr = first_load.p_paddr.wrapping_add(table_offset);
                    segment.p_filesz = table_size;
                    segment.p_memsz = table_size;
                }
            }
        } else if segment.p_type == PT_DYNAMIC
            && let Some(range) = layout.dynamic.clone()
        {
            layout.move_segment(segment, range);
        } else if let Some(start) = layout.find_displaced(segment.p_offset) {
            layout.move_segment(segment, start..start + segment.p_filesz);
        }
    }

    // The loader writes into the dynamic table.
    let p_flags = if layout.dynamic.is_some() { PF_R | PF_W } else { PF_R };
    let mut load = ProgramHeader { p_type: PT_LOAD, p_flags, p_align: layout.alignment, ..ProgramHeader::new() };
    layout.move_segment(&mut load, 0..layout.strings.end);
    let index = segments.iter().rposition(|segment| segment.p_type == PT_LOAD).map_or(0, |last| last + 1);
    segments.insert(index, load);

    let table = segments.iter().flat_map(|segment| encode_segment(elf, segment)).collect();
    match space {
        HeaderSpace::NewSegment => edits.tail = table,
        _ => edits.changes.push((table_offset, table)),
    }
    let word_size = elf.word_size() as u64;
    let phoff_field = 24 + word_size;
    let phnum_field = 32 + 3 * word_size;
    edits.changes.push((phoff_field, encode_words(elf, [table_offset])));
    edits.changes.push((phnum_field, encode_integer(elf, segments.len() as u64, 2)));
    Ok(())
}

/// Appends the section header table: Go's linker writes it directly after the program headers.
fn write_section_headers(elf: &Elf, edits: &mut Edits, mut sections: Vec<SectionHeader>) -> Result<()> {
    let tail_offset = elf.bytes.len() as u64 + edits.gap;
    // patchelf rejects an executable whose last section is the dynamic string table.
    let names_index = elf.find_section_names_index(&sections);
    if let Some(names) = sections.get_mut(names_index).filter(|names| has_contents(names) && !names.is_alloc()) {
        let contents = elf.get_bytes(names.sh_offset, names.sh_size)?;
        names.sh_offset = tail_offset + edits.tail.len() as u64;
        names.sh_addralign = 1;
        edits.tail.extend(contents);
    }
    let table_offset = (tail_offset + edits.tail.len() as u64).next_multiple_of(elf.word_size() as u64);
    edits.tail.resize((table_offset - tail_offset) as usize, 0);
    edits.tail.extend(sections.iter().flat_map(|section| encode_section(elf, section)));
    let shoff_field = 24 + 2 * elf.word_size() as u64;
    edits.changes.push((shoff_field, encode_words(elf, [table_offset])));
    Ok(())
}

pub(super) fn has_contents(section: &SectionHeader) -> bool {
    ![SHT_NULL, SHT_NOBITS].contains(&section.sh_type)
}

fn update_dynamic(dynamic: &mut [Dyn], layout: &Layout) {
    let displaced = &layout.displaced;
    let displaced_addresses = displaced.address..displaced.address + (displaced.range.end - displaced.range.start);
    for entry in dynamic {
        if entry.d_tag == DT_STRTAB {
            entry.d_val = layout.address + layout.strings.start;
        } else if entry.d_tag == DT_STRSZ {
            entry.d_val = layout.strings.end - layout.strings.start;
        } else if MOVABLE_TAGS.contains(&entry.d_tag) && displaced_addresses.contains(&entry.d_val) {
            entry.d_val = layout.address + layout.displaced_start + (entry.d_val - displaced.address);
        }
    }
}
