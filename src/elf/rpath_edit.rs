//! Sets `DT_RPATH`: over the old string if that is long enough, and otherwise in a new segment (see `grow`).

use anyhow::{Context, Result, ensure};
use goblin::elf::Dyn;
use goblin::elf::dynamic::DT_RPATH;

use super::Elf;
use super::edits::Edits;
use super::encode::encode_dynamic_in_place;
use super::grow::append_strings;
use super::strings::{find_unshared_rpath_ranges, is_rpath};

/// The edits that make `rpath` the only search path. An empty `rpath` removes the search path.
pub(super) fn create_rpath_edits(elf: &Elf, rpath: &str) -> Result<Edits> {
    ensure!(elf.is_dynamic(), "the file is not dynamically linked");
    let table = elf.get_dynamic_segment()?;
    ensure!(!rpath.contains('\0'), "the RPATH contains a NUL character");
    ensure!(
        rpath.is_empty() || !elf.is_self_relocating(),
        "the file is a dynamic loader or a static PIE, which glibc aborts if it has an RPATH"
    );
    let strings_offset = elf.strings.start as u64;
    let unshared_ranges = find_unshared_rpath_ranges(elf)?;
    let mut edits = Edits::default();
    for range in &unshared_ranges {
        edits.changes.push((strings_offset + range.start, vec![0; (range.end - range.start) as usize]));
    }
    let mut dynamic: Vec<Dyn> = elf.dynamic.iter().filter(|entry| !is_rpath(entry)).cloned().collect();
    let index = elf.dynamic.iter().position(is_rpath).unwrap_or(dynamic.len());
    if !rpath.is_empty() {
        let Some(range) = unshared_ranges.iter().find(|range| range.end - range.start > rpath.len() as u64) else {
            dynamic.insert(index, Dyn { d_tag: DT_RPATH, d_val: elf.strings.len() as u64 });
            let appended = [rpath.as_bytes(), &[0]].concat();
            return append_strings(elf, edits, dynamic, &appended).context("cannot grow the dynamic string table");
        };
        edits.changes.push((strings_offset + range.start, rpath.into()));
        dynamic.insert(index, Dyn { d_tag: DT_RPATH, d_val: range.start });
    }
    edits.changes.push((table.p_offset, encode_dynamic_in_place(elf, &dynamic, table)));
    Ok(edits)
}
