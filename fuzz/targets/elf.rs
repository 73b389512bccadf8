#![no_main]

use diecast::internals::{Elf, list_sections};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    list_sections(bytes);
    let Ok(Some(elf)) = Elf::parse(bytes) else { return };
    for rpath in [String::new(), "$ORIGIN".to_owned(), "$ORIGIN/../lib".repeat(40)] {
        let Ok(edits) = elf.set_rpath(&rpath) else { continue };
        if edits.appended_size() < 1 << 24 {
            let mut edited = bytes.to_vec();
            edits.apply(0, &mut edited);
            edited.resize(bytes.len() + edits.gap as usize, 0);
            edited.extend(&edits.tail);
            // A malformed file may have overlapping tables, so only the absence of a panic is checked.
            if let Ok(Some(edited_elf)) = Elf::parse(&edited) {
                drop((edited_elf.rpath(), edited_elf.needed()));
            }
        }
    }
});
