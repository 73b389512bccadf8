//! Gives a library, or the libraries that a file needs, other names, so that a copy is independent of the original.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use goblin::elf::Dyn;
use goblin::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_SONAME};
use goblin::elf::section_header::SHT_DYNSYM;
use goblin::elf::sym::{STB_GLOBAL, STB_GNU_UNIQUE};

use super::Elf;
use super::edits::Edits;
use super::encode::encode_integer;
use super::grow::append_strings;
use super::strings::{find_unshared_rpath_ranges, is_rpath};
use super::versions::{VERSION_DEFINITIONS, VERSION_REQUIREMENTS, list_version_records};

#[derive(Default)]
pub struct Renaming {
    pub soname: Option<String>,
    /// The new name of each needed library, or `None` if it is no longer needed.
    pub needed: BTreeMap<String, Option<String>>,
    /// The old names that are needed too, before the new ones, so that their symbols take precedence.
    pub kept_libraries: BTreeSet<String>,
    /// The old names of the needed libraries that have private versions.
    pub private_libraries: BTreeSet<String>,
    /// Whether this file gets private versions. Its symbols then never bind to those of another copy in the process.
    pub is_private: bool,
    pub rpath: String,
}

/// The hash function of symbol versions, from the System V ABI.
fn compute_elf_hash(name: &[u8]) -> u32 {
    name.iter().fold(0_u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add((*byte).into());
        let high_bits = hash & 0xf000_0000;
        (hash ^ (high_bits >> 24)) & !high_bits
    })
}

struct Editor<'a> {
    elf: &'a Elf<'a>,
    edits: Edits,
    appended: Vec<u8>,
}

impl Editor<'_> {
    /// Returns the offset of `text` in the new string table.
    fn add_string(&mut self, text: &[u8]) -> u64 {
        let offset = self.elf.strings.len() + self.appended.len();
        self.appended.extend([text, b"\0"].concat());
        offset as u64
    }

    fn set_field(&mut self, file_offset: u64, value: u64) {
        self.edits.changes.push((file_offset, encode_integer(self.elf, value, 4)));
    }

    /// Makes the version whose name is at `name_field` private, and returns its hash.
    fn rename_version(&mut self, name_field: u64) -> Result<u64> {
        let name = [b"PRIVATE_", self.elf.get_string(self.elf.read_integer(name_field, 4)?)].concat();
        let offset = self.add_string(&name);
        self.set_field(name_field, offset);
        Ok(compute_elf_hash(&name).into())
    }

    fn rename_requirements(&mut self, renaming: &Renaming) -> Result<()> {
        for record in list_version_records(self.elf, &VERSION_REQUIREMENTS)? {
            let file_field = record.offset + VERSION_REQUIREMENTS.file_name.unwrap_or_default();
            let library = String::from_utf8_lossy(self.elf.get_string(self.elf.read_integer(file_field, 4)?));
            let Some(Some(new_name)) = renaming.needed.get(&*library) else { continue };
            let offset = self.add_string(new_name.as_bytes());
            self.set_field(file_field, offset);
            for auxiliary in record.auxiliaries.iter().filter(|_| renaming.private_libraries.contains(&*library)) {
                let hash = self.rename_version(auxiliary + VERSION_REQUIREMENTS.auxiliary_name)?;
                // `vna_hash` is the first field.
                self.set_field(*auxiliary, hash);
            }
        }
        Ok(())
    }

    fn make_private(&mut self) -> Result<()> {
        const HASH_FIELD: u64 = 8;
        // The first definition names the file. In the others, the first entry is the version and the rest its parents.
        for record in list_version_records(self.elf, &VERSION_DEFINITIONS)?.iter().skip(1) {
            for (index, auxiliary) in record.auxiliaries.iter().enumerate() {
                let hash = self.rename_version(*auxiliary)?;
                if index == 0 {
                    self.set_field(record.offset + HASH_FIELD, hash);
                }
            }
        }
        // The loader shares a unique symbol between all libraries, whatever its version.
        let info_field = if self.elf.context.is_big() { 4 } else { 12 };
        for table in self.elf.parse_section_headers().iter().filter(|section| section.sh_type == SHT_DYNSYM) {
            let symbols = self.elf.get_bytes(table.sh_offset, table.sh_size)?.chunks_exact(self.elf.symbol_size());
            for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| symbol[info_field] >> 4 == STB_GNU_UNIQUE) {
                let offset = table.sh_offset + (index * self.elf.symbol_size() + info_field) as u64;
                self.edits.changes.push((offset, vec![STB_GLOBAL << 4 | symbol[info_field] & 0xf]));
            }
        }
        Ok(())
    }
}

pub(super) fn create_renaming_edits(elf: &Elf, renaming: &Renaming) -> Result<Edits> {
    if renaming.soname.is_none() && renaming.needed.is_empty() {
        return elf.set_rpath(&renaming.rpath);
    }
    let mut editor = Editor { elf, edits: Edits::default(), appended: Vec::new() };
    for range in find_unshared_rpath_ranges(elf)? {
        editor
            .edits
            .changes
            .push((elf.strings.start as u64 + range.start, vec![0; (range.end - range.start) as usize]));
    }
    let mut dynamic = Vec::new();
    for entry in &elf.dynamic {
        let is_replaced = is_rpath(entry) || (entry.d_tag == DT_SONAME && renaming.soname.is_some());
        let name = (entry.d_tag == DT_NEEDED).then(|| String::from_utf8_lossy(elf.get_string(entry.d_val)));
        if name.as_deref().is_some_and(|name| renaming.kept_libraries.contains(name)) {
            dynamic.push(entry.clone());
        }
        match name.and_then(|name| renaming.needed.get(&*name)) {
            Some(Some(name)) => dynamic.push(Dyn { d_tag: DT_NEEDED, d_val: editor.add_string(name.as_bytes()) }),
            None if !is_replaced => dynamic.push(entry.clone()),
            _ => {}
        }
    }
    for (d_tag, text) in [(DT_SONAME, renaming.soname.as_deref().unwrap_or_default()), (DT_RPATH, &renaming.rpath)] {
        if !text.is_empty() {
            dynamic.push(Dyn { d_tag, d_val: editor.add_string(text.as_bytes()) });
        }
    }
    editor.rename_requirements(renaming)?;
    if renaming.is_private {
        editor.make_private()?;
    }
    append_strings(elf, editor.edits, dynamic, &editor.appended).context("cannot grow the dynamic string table")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_have_the_hashes_that_the_linker_writes() {
        assert_eq!(compute_elf_hash(b"GLIBC_2.2.5"), 0x0969_1a75);
        assert_eq!(compute_elf_hash(b"GLIBCXX_3.4"), 0x0892_2974);
    }
}
