//! A patch for a binary file, which is applied while the file is read.

/// Changes to a file that keep every byte at its offset.
#[derive(Debug, Clone, Default)]
pub struct Edits {
    /// File offsets and the bytes to write there. Where two overlap, the later one wins.
    pub changes: Vec<(u64, Vec<u8>)>,
    /// The number of zero bytes between the old end of the file and `tail`.
    pub gap: u64,
    pub tail: Vec<u8>,
}

impl Edits {
    /// Applies `changes` to `chunk`, the bytes of the file that start at `offset`.
    pub fn apply(&self, offset: u64, chunk: &mut [u8]) {
        for (change_offset, bytes) in &self.changes {
            let start = offset.max(*change_offset);
            let end = (offset + chunk.len() as u64).min(change_offset + bytes.len() as u64);
            if start < end {
                chunk[(start - offset) as usize..(end - offset) as usize]
                    .copy_from_slice(&bytes[(start - change_offset) as usize..(end - change_offset) as usize]);
            }
        }
    }

    /// The number of bytes that the edits append to the file.
    pub fn appended_size(&self) -> u64 {
        self.gap + self.tail.len() as u64
    }
}
