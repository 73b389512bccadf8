//! Reads and updates the symbols that are defined in sections that an edit moves.

use anyhow::Result;
use goblin::elf::SectionHeader;
use goblin::elf::section_header::{SHN_ABS, SHN_LORESERVE, SHT_DYNAMIC, SHT_DYNSYM, SHT_SYMTAB};

use super::edits::Edits;
use super::encode::encode_words;
use super::{Elf, read_c_string};

pub(super) struct Symbol<'a> {
    pub name: &'a [u8],
    pub section_index: usize,
    value: u64,
    size: u64,
    /// The file offset of `st_value`, which `st_size` follows.
    value_offset: u64,
}

/// The entries of all symbol tables that point into one of the sections `indexes`.
pub(super) fn find_symbols<'a>(
    elf: &Elf<'a>,
    sections: &[SectionHeader],
    indexes: &[usize],
) -> Result<Vec<Symbol<'a>>> {
    let word_size = elf.word_size();
    let index_field = if elf.context.is_big() { 6 } else { 14 };
    let dynamic_index = sections.iter().position(|section| section.sh_type == SHT_DYNAMIC);
    let mut symbols = Vec::new();
    for table in sections.iter().filter(|section| [SHT_SYMTAB, SHT_DYNSYM].contains(&section.sh_type)) {
        let names = match sections.get(table.sh_link as usize) {
            Some(names) => elf.get_bytes(names.sh_offset, names.sh_size)?,
            None => &[],
        };
        let entries = elf.get_bytes(table.sh_offset, table.sh_size)?.chunks_exact(elf.symbol_size());
        for (entry_index, entry) in entries.enumerate() {
            let mut section_index = elf.decode_integer(&entry[index_field..][..2]) as usize;
            // Some linkers define `_DYNAMIC` as an absolute symbol.
            if section_index == SHN_ABS as usize && read_c_string(names, elf.decode_integer(&entry[..4])) == b"_DYNAMIC"
            {
                section_index = dynamic_index.unwrap_or(section_index);
            }
            if section_index >= SHN_LORESERVE as usize || !indexes.contains(&section_index) {
                continue;
            }
            let section = &sections[section_index];
            let value = elf.decode_integer(&entry[word_size..][..word_size]);
            // Linkers assign `__ehdr_start` to the first section, although it points before that section.
            if value.checked_sub(section.sh_addr).is_some_and(|distance| distance <= section.sh_size) {
                symbols.push(Symbol {
                    name: read_c_string(names, elf.decode_integer(&entry[..4])),
                    section_index,
                    value,
                    size: elf.decode_integer(&entry[2 * word_size..][..word_size]),
                    value_offset: table.sh_offset + (entry_index * elf.symbol_size() + word_size) as u64,
                });
            }
        }
    }
    Ok(symbols)
}

pub(super) fn find_largest_dynamic_symbol_size(elf: &Elf, sections: &[SectionHeader]) -> Result<u64> {
    let Some(table) = sections.iter().find(|section| section.sh_type == SHT_DYNSYM) else { return Ok(0) };
    let entries = elf.get_bytes(table.sh_offset, table.sh_size)?.chunks_exact(elf.symbol_size());
    Ok(entries.map(|entry| elf.decode_integer(&entry[2 * elf.word_size()..][..elf.word_size()])).fold(0, u64::max))
}

/// Updates the symbols of each section whose address differs between `old` and `new`.
pub(super) fn move_symbols(elf: &Elf, edits: &mut Edits, old: &[SectionHeader], new: &[SectionHeader]) -> Result<()> {
    let moved: Vec<usize> = (1..old.len()).filter(|index| old[*index].sh_addr != new[*index].sh_addr).collect();
    for symbol in find_symbols(elf, old, &moved)? {
        let old_section = &old[symbol.section_index];
        let new_section = &new[symbol.section_index];
        let value = new_section.sh_addr + (symbol.value - old_section.sh_addr);
        // gold gives `_DYNAMIC` the size of its section.
        let size = if symbol.size == old_section.sh_size { new_section.sh_size } else { symbol.size };
        edits.changes.push((symbol.value_offset, encode_words(elf, [value, size])));
    }
    Ok(())
}
