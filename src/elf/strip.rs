//! Removes debug information, which is most of the size of a compiler's runtime libraries.

use anyhow::Result;
use goblin::elf::SectionHeader;

use super::encode::{encode_section, encode_words};
use super::grow::has_contents;
use super::{Elf, read_c_string};

/// The file with empty debug sections, so that no section index changes. `None` if it has none.
pub(super) fn strip_debug_sections(elf: &Elf) -> Result<Option<Vec<u8>>> {
    let mut sections = elf.parse_section_headers();
    let Some(names) = sections.get(elf.find_section_names_index(&sections)) else { return Ok(None) };
    let names = elf.get_bytes(names.sh_offset, names.sh_size)?;
    let is_debug = |section: &SectionHeader| {
        !section.is_alloc() && read_c_string(names, section.sh_name as u64).starts_with(b".debug_")
    };
    if !sections.iter().any(is_debug) {
        return Ok(None);
    }
    let table_end = elf.header.e_phoff + u64::from(elf.header.e_phentsize) * elf.segments.len() as u64;
    let mapped_end =
        elf.segments.iter().map(|segment| segment.p_offset.saturating_add(segment.p_filesz)).fold(table_end, u64::max);
    let mut bytes = elf.get_bytes(0, mapped_end)?.to_vec();
    for section in sections.iter_mut().filter(|section| has_contents(section) && !section.is_alloc()) {
        let contents = elf.get_bytes(section.sh_offset, section.sh_size)?;
        // patchelf puts a segment after these sections. Zeros at least compress.
        let end = (section.sh_offset + section.sh_size).min(mapped_end);
        bytes[section.sh_offset.min(end) as usize..end as usize].fill(0);
        bytes.resize(bytes.len().next_multiple_of(elf.word_size()), 0);
        section.sh_offset = bytes.len() as u64;
        if is_debug(section) {
            (section.sh_size, section.sh_flags) = (0, 0);
        } else {
            bytes.extend(contents);
        }
    }
    let table_offset = bytes.len().next_multiple_of(elf.word_size());
    bytes.resize(table_offset, 0);
    bytes.extend(sections.iter().flat_map(|section| encode_section(elf, section)));
    let shoff_field = 24 + 2 * elf.word_size();
    bytes[shoff_field..][..elf.word_size()].copy_from_slice(&encode_words(elf, [table_offset as u64]));
    Ok(Some(bytes))
}
