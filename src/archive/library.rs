//! Reads static libraries (`ar` archives).

use std::ops::Range;

use itertools::Itertools;

use crate::elf::Edits;

pub const LIBRARY_MAGIC: &[u8] = b"!<arch>\n";

/// A member's header is text, in fields padded with spaces.
const HEADER_SIZE: usize = 60;
const NAME: Range<usize> = 0..16;
/// Three adjacent fields: the mtime, the user ID and the group ID.
const MTIME_AND_OWNER: Range<usize> = 16..40;
const MODE: Range<usize> = 40..48;
const SIZE: Range<usize> = 48..58;

pub struct LibraryMember<'a> {
    /// The offset of `header` in the library.
    offset: usize,
    header: &'a [u8],
    pub contents: &'a [u8],
}

impl LibraryMember<'_> {
    /// `/` is the symbol index, `//` the table of long names, and `/123` an offset in that table.
    pub fn name(&self) -> String {
        read_field(self.header, NAME)
    }

    /// The mtime, the user ID and the group ID, separated by spaces. Empty for the table of long names.
    pub fn mtime_and_owner(&self) -> String {
        read_field(self.header, MTIME_AND_OWNER).split_whitespace().join(" ")
    }

    pub fn mode(&self) -> String {
        read_field(self.header, MODE)
    }
}

fn read_field(header: &[u8], range: Range<usize>) -> String {
    String::from_utf8_lossy(&header[range]).trim().to_owned()
}

/// `None` unless `bytes` is a complete static library.
pub fn parse_library_members(bytes: &[u8]) -> Option<Vec<LibraryMember<'_>>> {
    if !bytes.starts_with(LIBRARY_MAGIC) {
        return None;
    }
    let mut offset = LIBRARY_MAGIC.len();
    let mut members = Vec::new();
    while offset < bytes.len() {
        let (header, rest) = bytes[offset..].split_at_checked(HEADER_SIZE)?;
        let size: usize = read_field(header, SIZE).parse().ok()?;
        members.push(LibraryMember { offset, header, contents: rest.get(..size)? });
        offset += HEADER_SIZE + size.next_multiple_of(2);
    }
    Some(members)
}

/// The edits that zero the mtimes and owners in the library `bytes`, as `ar D` does. conda-forge's `ar` writes the
/// current time by default.
pub fn zero_mtimes_and_owners(bytes: &[u8]) -> Edits {
    let mut edits = Edits::default();
    for member in parse_library_members(bytes).unwrap_or_default() {
        if !["", "0 0 0"].contains(&member.mtime_and_owner().as_str()) {
            let zeroed_fields = format!("{:<12}{:<6}{:<6}", 0, 0, 0);
            edits.changes.push(((member.offset + MTIME_AND_OWNER.start) as u64, zeroed_fields.into_bytes()));
        }
    }
    edits
}
