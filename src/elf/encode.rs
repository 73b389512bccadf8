//! Serializes ELF structures in the class and byte order of a file.

use goblin::elf::{Dyn, ProgramHeader, SectionHeader};

use super::Elf;

pub(super) fn encode_integer(elf: &Elf, value: u64, size: usize) -> Vec<u8> {
    if elf.context.is_little_endian() {
        value.to_le_bytes()[..size].to_vec()
    } else {
        value.to_be_bytes()[8 - size..].to_vec()
    }
}

pub(super) fn encode_words(elf: &Elf, values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    values.into_iter().flat_map(|value| encode_integer(elf, value, elf.word_size())).collect()
}

/// `entries` and the terminating `DT_NULL`.
pub(super) fn encode_dynamic(elf: &Elf, entries: &[Dyn]) -> Vec<u8> {
    encode_words(elf, entries.iter().flat_map(|entry| [entry.d_tag, entry.d_val]).chain([0, 0]))
}

/// `entries`, padded with `DT_NULL` over the old entries, and no longer than the segment `table`.
pub(super) fn encode_dynamic_in_place(elf: &Elf, entries: &[Dyn], table: &ProgramHeader) -> Vec<u8> {
    let mut bytes = encode_dynamic(elf, entries);
    let size = bytes.len().max(elf.dynamic.len() * 2 * elf.word_size());
    bytes.resize(size.min(table.p_filesz as usize), 0);
    bytes
}

pub(super) fn encode_segment(elf: &Elf, segment: &ProgramHeader) -> Vec<u8> {
    let kind = encode_integer(elf, segment.p_type.into(), 4);
    let flags = encode_integer(elf, segment.p_flags.into(), 4);
    let extent =
        encode_words(elf, [segment.p_offset, segment.p_vaddr, segment.p_paddr, segment.p_filesz, segment.p_memsz]);
    let alignment = encode_words(elf, [segment.p_align]);
    let fields = if elf.context.is_big() { [kind, flags, extent, alignment] } else { [kind, extent, flags, alignment] };
    fields.concat()
}

pub(super) fn encode_section(elf: &Elf, section: &SectionHeader) -> Vec<u8> {
    [
        encode_integer(elf, section.sh_name as u64, 4),
        encode_integer(elf, section.sh_type.into(), 4),
        encode_words(elf, [section.sh_flags, section.sh_addr, section.sh_offset, section.sh_size]),
        encode_integer(elf, section.sh_link.into(), 4),
        encode_integer(elf, section.sh_info.into(), 4),
        encode_words(elf, [section.sh_addralign, section.sh_entsize]),
    ]
    .concat()
}
