//! Reads the symbol version tables.

use anyhow::{Result, ensure};
use goblin::elf::dynamic::{DT_VERDEF, DT_VERNEED};

use super::Elf;

/// The field offsets in a symbol version record and in its auxiliary entries.
pub(super) struct VersionLayout {
    tag: u64,
    pub file_name: Option<u64>,
    auxiliary_count: u64,
    first_auxiliary: u64,
    next_record: u64,
    pub auxiliary_name: u64,
    next_auxiliary: u64,
}

pub(super) const VERSION_REQUIREMENTS: VersionLayout = VersionLayout {
    tag: DT_VERNEED,
    file_name: Some(4),
    auxiliary_count: 2,
    first_auxiliary: 8,
    next_record: 12,
    auxiliary_name: 8,
    next_auxiliary: 12,
};

pub(super) const VERSION_DEFINITIONS: VersionLayout = VersionLayout {
    tag: DT_VERDEF,
    file_name: None,
    auxiliary_count: 6,
    first_auxiliary: 12,
    next_record: 16,
    auxiliary_name: 0,
    next_auxiliary: 4,
};

/// File offsets.
pub(super) struct VersionRecord {
    pub offset: u64,
    pub auxiliaries: Vec<u64>,
}

pub(super) fn list_version_records(elf: &Elf, layout: &VersionLayout) -> Result<Vec<VersionRecord>> {
    let Some(address) = elf.find_dynamic_value(layout.tag) else { return Ok(Vec::new()) };
    let mut offset = elf.to_file_offset(address)?;
    let mut records = Vec::new();
    let mut entry_count = 0;
    loop {
        let mut auxiliary = offset + elf.read_integer(offset + layout.first_auxiliary, 4)?;
        let mut auxiliaries = Vec::new();
        for _ in 0..elf.read_integer(offset + layout.auxiliary_count, 2)? {
            auxiliaries.push(auxiliary);
            auxiliary += elf.read_integer(auxiliary + layout.next_auxiliary, 4)?;
        }
        entry_count += auxiliaries.len() + 1;
        ensure!(entry_count <= elf.bytes.len(), "the symbol version tables are malformed");
        records.push(VersionRecord { offset, auxiliaries });
        match elf.read_integer(offset + layout.next_record, 4)? {
            0 => return Ok(records),
            distance => offset += distance,
        }
    }
}

pub(super) fn list_required_versions(elf: &Elf) -> Result<Vec<(String, String)>> {
    let read_name =
        |field| elf.read_integer(field, 4).map(|offset| String::from_utf8_lossy(elf.get_string(offset)).into_owned());
    let mut versions = Vec::new();
    for record in list_version_records(elf, &VERSION_REQUIREMENTS)? {
        let library = read_name(record.offset + VERSION_REQUIREMENTS.file_name.unwrap_or_default())?;
        for auxiliary in record.auxiliaries {
            versions.push((library.clone(), read_name(auxiliary + VERSION_REQUIREMENTS.auxiliary_name)?));
        }
    }
    Ok(versions)
}

pub(super) fn find_symbol_with_version(elf: &Elf, version: &str) -> Option<String> {
    let parsed = goblin::elf::Elf::parse(elf.bytes).ok()?;
    let is_match = |name| parsed.dynstrtab.get_at(name) == Some(version);
    let index = parsed
        .verneed
        .as_ref()?
        .iter()
        .find_map(|file| Some(file.iter().find(|entry| is_match(entry.vna_name))?.vna_other))?;
    let symbol_index = parsed.versym.as_ref()?.iter().position(|entry| entry.version() == index)?;
    parsed.dynstrtab.get_at(parsed.dynsyms.get(symbol_index)?.st_name).map(str::to_owned)
}
