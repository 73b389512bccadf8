//! Compresses one large zip entry on all cores, which the zip crate cannot do.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use rayon::prelude::*;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// Blocks are independent, and their size is fixed, so the result does not depend on the number of cores.
const BLOCK_BYTES: usize = 1 << 20;
const BLOCKS_PER_BATCH: usize = 16;
const EMPTY_FINAL_BLOCK: [u8; 2] = [3, 0];
const DEFLATE_METHOD: u16 = 8;
/// The offsets of the compression method in a local header and in a central header.
const METHOD_OFFSETS: [u64; 2] = [8, 10];

/// Returns deflate data that ends on a byte boundary, and that more can follow.
fn compress_block(block: &[u8], level: u32) -> Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(block)?;
    Ok(encoder.flush_finish()?)
}

/// Writes to the empty `file` an archive whose only entry is `name`, with the bytes of `reader` at the deflate `level`.
pub fn write_single_entry(
    file: &File,
    name: &str,
    options: SimpleFileOptions,
    level: u32,
    mut reader: impl Read,
) -> Result<()> {
    // The compressed bytes are written as a stored entry, whose method is then corrected.
    let mut zip = ZipWriter::new(BufWriter::new(file));
    zip.start_file(name, options.compression_method(CompressionMethod::Stored))?;
    let mut checksum = Crc::new();
    let mut length = 0;
    let mut batch = Vec::new();
    while reader.by_ref().take((BLOCK_BYTES * BLOCKS_PER_BATCH) as u64).read_to_end(&mut batch)? > 0 {
        checksum.update(&batch);
        length += batch.len() as u64;
        let blocks: Vec<_> =
            batch.par_chunks(BLOCK_BYTES).map(|block| compress_block(block, level)).collect::<Result<_>>()?;
        blocks.iter().try_for_each(|block| zip.write_all(block))?;
        batch.clear();
    }
    zip.write_all(&EMPTY_FINAL_BLOCK)?;
    // SAFETY: these are the length and the checksum of what the entry decompresses to.
    unsafe { zip.set_file_metadata(length, checksum.sum()) }?;
    zip.finish()?.flush()?;
    let header_offsets = [0, ZipArchive::new(file)?.central_directory_start()];
    for (header_offset, method_offset) in header_offsets.into_iter().zip(METHOD_OFFSETS) {
        file.write_all_at(&DEFLATE_METHOD.to_le_bytes(), header_offset + method_offset)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_several_batches_decompresses_to_its_bytes() {
        let expected: Vec<u8> = (0..BLOCK_BYTES * BLOCKS_PER_BATCH + 7).map(|index| (index / 999) as u8).collect();
        let file = tempfile::tempfile().unwrap();
        write_single_entry(&file, "a", SimpleFileOptions::default(), 1, expected.as_slice()).unwrap();
        let mut actual = Vec::new();
        ZipArchive::new(file).unwrap().by_name("a").unwrap().read_to_end(&mut actual).unwrap();
        assert!(actual == expected);
    }
}
