//! Hashes a file and searches it while it is read for another purpose.

use std::io::{self, Read};

use memchr::memmem::Finder;
use sha2::{Digest, Sha256};

/// The byte strings to look for in every file.
pub struct Scanner {
    needles: Vec<Finder<'static>>,
    /// The number of bytes that are kept from the end of a chunk, to find a needle that continues in the next one.
    overlap: usize,
}

#[derive(Debug, Clone)]
pub struct ScanResult {
    pub sha256: [u8; 32],
    pub has_nul: bool,
    /// For each needle, whether it occurs.
    pub needle_matches: Vec<bool>,
}

impl Scanner {
    pub fn new(needles: &[Vec<u8>]) -> Self {
        let overlap = needles.iter().map(Vec::len).max().unwrap_or(0);
        Self { needles: needles.iter().map(|needle| Finder::new(needle).into_owned()).collect(), overlap }
    }

    /// Wraps `reader`, so that all bytes that are read from it are scanned.
    pub fn wrap_reader<R: Read>(&self, reader: R) -> ScanningReader<'_, R> {
        ScanningReader {
            scanner: self,
            reader,
            hasher: Sha256::new(),
            has_nul: false,
            needle_matches: vec![false; self.needles.len()],
            boundary_bytes: Vec::new(),
        }
    }
}

pub struct ScanningReader<'a, R> {
    scanner: &'a Scanner,
    reader: R,
    hasher: Sha256,
    has_nul: bool,
    needle_matches: Vec<bool>,
    /// Between reads, the last `overlap` bytes.
    boundary_bytes: Vec<u8>,
}

impl<R> ScanningReader<'_, R> {
    pub fn finish(self) -> ScanResult {
        ScanResult { sha256: self.hasher.finalize().into(), has_nul: self.has_nul, needle_matches: self.needle_matches }
    }
}

impl<R: Read> Read for ScanningReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.reader.read(buffer)?;
        let chunk = &buffer[..byte_count];
        let overlap = self.scanner.overlap;
        self.hasher.update(chunk);
        self.has_nul = self.has_nul || memchr::memchr(0, chunk).is_some();
        self.boundary_bytes.extend(&chunk[..byte_count.min(overlap)]);
        for (needle, is_match) in self.scanner.needles.iter().zip(&mut self.needle_matches) {
            *is_match = *is_match || needle.find(&self.boundary_bytes).is_some() || needle.find(chunk).is_some();
        }
        if byte_count > overlap {
            self.boundary_bytes.clear();
            self.boundary_bytes.extend(&chunk[byte_count - overlap..]);
        } else {
            self.boundary_bytes.drain(..self.boundary_bytes.len().saturating_sub(overlap));
        }
        Ok(byte_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_needle_is_found_across_chunk_boundaries() {
        let scanner = Scanner::new(&[b"/the/prefix".to_vec(), b"absent".to_vec()]);
        for chunk_size in 1..30 {
            let mut reader = scanner.wrap_reader(&b"some text before /the/prefix and after"[..]);
            while reader.read(&mut vec![0; chunk_size]).unwrap() > 0 {}
            assert_eq!(reader.finish().needle_matches, [true, false], "in chunks of {chunk_size} bytes");
        }
    }
}
