//! Reads what the dynamic loader reads in an ELF file, and changes its RPATH and library names.
//!
//! Reading needs only the program headers, so a file without section headers works too. An edit is a list of
//! changed bytes and a new tail; it moves no code or program data, and is applied while the file is read.

mod architecture;
mod edits;
mod encode;
mod grow;
mod header_space;
mod rename;
mod rpath;
mod rpath_edit;
mod strings;
mod strip;
mod symbols;
mod versions;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::container::Ctx;
use goblin::elf::dynamic::{
    DF_1_PIE, DT_FLAGS_1, DT_NEEDED, DT_NULL, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_STRSZ, DT_STRTAB,
};
use goblin::elf::header::{ET_DYN, ET_EXEC};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD};
use goblin::elf::section_header::{SHN_XINDEX, SHT_STRTAB};
use goblin::elf::{Dyn, Header, ProgramHeader, SectionHeader};

pub use architecture::Architecture;
pub use edits::Edits;
pub use rename::Renaming;
pub use rpath::Relocation;

pub const MAGIC: &[u8] = b"\x7fELF";

/// An executable or a shared library.
pub struct Elf<'a> {
    bytes: &'a [u8],
    context: Ctx,
    header: Header,
    segments: Vec<ProgramHeader>,
    /// Without the terminating `DT_NULL`. Empty for a static executable.
    dynamic: Vec<Dyn>,
    /// The file offsets of the dynamic string table.
    strings: Range<usize>,
}

impl<'a> Elf<'a> {
    /// `None` unless `bytes` is an executable or a shared library.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>> {
        let Ok(header) = goblin::elf::Elf::parse_header(bytes) else { return Ok(None) };
        if ![ET_EXEC, ET_DYN].contains(&header.e_type) {
            return Ok(None);
        }
        let context = create_context(&header)?;
        let segments = ProgramHeader::parse(bytes, header.e_phoff.try_into()?, header.e_phnum.into(), context)?;
        let mut elf = Self { bytes, context, header, segments, dynamic: Vec::new(), strings: 0..0 };
        elf.dynamic = elf.parse_dynamic_table()?;
        elf.strings = elf.locate_string_table()?;
        Ok(Some(elf))
    }

    /// `None` for an architecture without a conda subdir, such as a GPU.
    pub fn architecture(&self) -> Option<&'static Architecture> {
        Architecture::from_elf_machine(self.header.e_machine)
    }

    pub fn is_dynamic(&self) -> bool {
        !self.strings.is_empty()
    }

    /// The library names in `DT_NEEDED`.
    pub fn needed(&self) -> Vec<String> {
        self.find_dynamic_strings(DT_NEEDED).collect()
    }

    /// The directories in `DT_RPATH` and `DT_RUNPATH`.
    pub fn rpath(&self) -> Vec<String> {
        let mut directories = Vec::new();
        for search_path in self.find_dynamic_strings(DT_RPATH).chain(self.find_dynamic_strings(DT_RUNPATH)) {
            directories.extend(search_path.split(':').filter(|entry| !entry.is_empty()).map(str::to_owned));
        }
        directories
    }

    /// Whether the file has `DT_RUNPATH`, which makes the loader ignore every `DT_RPATH` for its dependencies.
    pub fn has_runpath(&self) -> bool {
        self.find_dynamic_value(DT_RUNPATH).is_some()
    }

    pub fn soname(&self) -> Option<String> {
        self.find_dynamic_strings(DT_SONAME).next()
    }

    /// The path in `PT_INTERP`. An executable has one unless it is static.
    pub fn interpreter(&self) -> Option<String> {
        let segment = self.find_segment(PT_INTERP)?;
        let bytes = self.get_bytes(segment.p_offset, segment.p_filesz).ok()?;
        Some(String::from_utf8_lossy(read_c_string(bytes, 0)).into_owned())
    }

    /// Whether the file starts without a dynamic loader, and applies its own relocations.
    pub fn is_self_relocating(&self) -> bool {
        let is_pie = self.find_dynamic_value(DT_FLAGS_1).is_some_and(|flags| flags & DF_1_PIE != 0);
        let is_loader = self.soname().is_some_and(|name| name.starts_with("ld-linux") || name.starts_with("ld64.so"));
        (is_pie || is_loader) && self.find_segment(PT_INTERP).is_none() && self.needed().is_empty()
    }

    /// The edits that make `rpath` the only search path. An empty `rpath` removes the search path.
    pub fn set_rpath(&self, rpath: &str) -> Result<Edits> {
        rpath_edit::create_rpath_edits(self, rpath)
    }

    pub fn rename_libraries(&self, renaming: &Renaming) -> Result<Edits> {
        rename::create_renaming_edits(self, renaming)
    }

    /// The file without its debug information. `None` if it has none.
    pub fn strip_debug_sections(&self) -> Result<Option<Vec<u8>>> {
        strip::strip_debug_sections(self)
    }

    /// Each needed library's name with each symbol version that is needed of it.
    pub fn list_required_versions(&self) -> Result<Vec<(String, String)>> {
        versions::list_required_versions(self)
    }

    /// Whether the dynamic string table has `name`, as it does for each symbol that the file imports or exports.
    pub fn has_dynamic_name(&self, name: &str) -> bool {
        memchr::memmem::find(&self.bytes[self.strings.clone()], format!("{name}\0").as_bytes()).is_some()
    }

    /// The name of one symbol that is needed in `version`.
    pub fn find_symbol_with_version(&self, version: &str) -> Option<String> {
        versions::find_symbol_with_version(self, version)
    }

    fn parse_dynamic_table(&self) -> Result<Vec<Dyn>> {
        // A separate debug file has the program header, but not the contents.
        let Some(segment) = self.find_segment(PT_DYNAMIC).filter(|segment| segment.p_filesz > 0) else {
            return Ok(Vec::new());
        };
        let word_size = self.word_size();
        let mut entries = Vec::new();
        for bytes in self.get_bytes(segment.p_offset, segment.p_filesz)?.chunks_exact(2 * word_size) {
            let (tag, value) = bytes.split_at(word_size);
            let entry = Dyn { d_tag: self.decode_integer(tag), d_val: self.decode_integer(value) };
            if entry.d_tag == DT_NULL {
                break;
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    /// The file offsets of the dynamic string table. Empty if there is none.
    fn locate_string_table(&self) -> Result<Range<usize>> {
        let Some(address) = self.find_dynamic_value(DT_STRTAB) else { return Ok(0..0) };
        let Some(size) = self.find_dynamic_value(DT_STRSZ) else { return Ok(0..0) };
        let offset = self.to_file_offset(address)?;
        let table = self.get_bytes(offset, size)?;
        Ok(offset as usize..offset as usize + table.len())
    }

    fn parse_section_headers(&self) -> Vec<SectionHeader> {
        parse_section_headers(self.bytes, &self.header)
    }

    fn is_executable(&self) -> bool {
        self.header.e_type == ET_EXEC || self.find_segment(PT_INTERP).is_some()
    }

    fn is_string_table(&self, section: &SectionHeader) -> bool {
        section.sh_type == SHT_STRTAB
            && section.is_alloc()
            && Some(section.sh_addr) == self.find_dynamic_value(DT_STRTAB)
    }

    fn find_section_names_index(&self, sections: &[SectionHeader]) -> usize {
        match sections.first() {
            Some(first) if u32::from(self.header.e_shstrndx) == SHN_XINDEX => first.sh_link as usize,
            _ => self.header.e_shstrndx.into(),
        }
    }

    /// The size of an address, in bytes.
    fn word_size(&self) -> usize {
        if self.context.is_big() { 8 } else { 4 }
    }

    /// The size of a symbol table entry, in bytes.
    fn symbol_size(&self) -> usize {
        if self.context.is_big() { 24 } else { 16 }
    }

    /// The unsigned integer in `bytes`, in the byte order of the file.
    fn decode_integer(&self, bytes: &[u8]) -> u64 {
        let append_byte = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.context.is_little_endian() {
            bytes.iter().rev().fold(0, append_byte)
        } else {
            bytes.iter().fold(0, append_byte)
        }
    }

    fn read_integer(&self, offset: u64, size: u64) -> Result<u64> {
        self.get_bytes(offset, size).map(|bytes| self.decode_integer(bytes))
    }

    fn get_bytes(&self, offset: u64, size: u64) -> Result<&'a [u8]> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.bytes.get(offset..));
        rest.and_then(|rest| rest.get(..usize::try_from(size).ok()?)).context("the file is truncated")
    }

    fn find_segment(&self, segment_type: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == segment_type)
    }

    fn get_dynamic_segment(&self) -> Result<&ProgramHeader> {
        self.find_segment(PT_DYNAMIC).context("the file is not dynamically linked")
    }

    fn load_segments(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }

    /// The file offset that is mapped at the virtual address `address`.
    fn to_file_offset(&self, address: u64) -> Result<u64> {
        let find_offset = |load: &ProgramHeader| {
            let distance = address.checked_sub(load.p_vaddr).filter(|distance| *distance < load.p_filesz)?;
            load.p_offset.checked_add(distance)
        };
        let offset = self
            .load_segments()
            .find_map(find_offset)
            .with_context(|| format!("no `PT_LOAD` segment contains the table at address {address:#x}"))?;
        ensure!(offset <= self.bytes.len() as u64, "the file is truncated");
        Ok(offset)
    }

    /// The value of the first dynamic entry with `tag`.
    fn find_dynamic_value(&self, tag: u64) -> Option<u64> {
        self.dynamic.iter().find(|entry| entry.d_tag == tag).map(|entry| entry.d_val)
    }

    /// The string at `offset` in the dynamic string table.
    fn get_string(&self, offset: u64) -> &'a [u8] {
        read_c_string(&self.bytes[self.strings.clone()], offset)
    }

    /// The strings of all dynamic entries with `tag`.
    fn find_dynamic_strings(&self, tag: u64) -> impl Iterator<Item = String> {
        let entries = self.dynamic.iter().filter(move |entry| entry.d_tag == tag);
        entries.map(|entry| String::from_utf8_lossy(self.get_string(entry.d_val)).into_owned())
    }
}

/// The name and the contents of each section of any ELF file. Empty if `bytes` is not one.
pub fn list_sections(bytes: &[u8]) -> Vec<(String, &[u8])> {
    let Ok(header) = goblin::elf::Elf::parse_header(bytes) else { return Vec::new() };
    let section_headers = parse_section_headers(bytes, &header);
    let get_contents =
        |section: &SectionHeader| section.file_range().and_then(|range| bytes.get(range)).unwrap_or_default();
    let names = section_headers.get(usize::from(header.e_shstrndx)).map(get_contents).unwrap_or_default();
    let get_name =
        |section: &SectionHeader| String::from_utf8_lossy(read_c_string(names, section.sh_name as u64)).into_owned();
    section_headers.iter().map(|section| (get_name(section), get_contents(section))).collect()
}

/// The class and the byte order that `header` declares.
fn create_context(header: &Header) -> Result<Ctx> {
    Ok(Ctx::new(header.container()?, header.endianness()?))
}

/// Empty if the section header table is missing or malformed.
fn parse_section_headers(bytes: &[u8], header: &Header) -> Vec<SectionHeader> {
    let Ok(context) = create_context(header) else { return Vec::new() };
    SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), context).unwrap_or_default()
}

/// The bytes of `table` from `offset` to the next NUL, or to the end. Empty if `offset` is out of range.
fn read_c_string(table: &[u8], offset: u64) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
