//! Unpacks source archives. The tree is that of GNU tar, `unzip`, `7z`, `cpio` or `ar`, or else the result is an error.
//!
//! Nothing is written outside the destination. The checksums of tar, zip, 7z and the compression formats are verified,
//! and every file is readable by its owner.

mod compression;
mod deb_archive;
mod destination;
mod lzw;
mod multi_stream;
mod rpm_archive;
mod seven_zip;
mod tar_archive;
mod tar_header;
mod zip_archive;

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::Result;

use compression::{BUFFER_SIZE, Compression};
use tar_archive::{EndMarker, unpack_tar};
pub use zip_archive::unzip;

use crate::archive::library::LIBRARY_MAGIC;

/// The magic number determines the format, since the names of downloaded files are unreliable.
pub fn unpack(archive: &Path, destination: &Path) -> Result<()> {
    let mut first_block = Vec::new();
    fs_err::File::open(archive)?.take(tar_header::BLOCK_SIZE).read_to_end(&mut first_block)?;
    fs_err::create_dir_all(destination)?;
    match first_block.as_slice() {
        // The name of the first member may look like a magic number.
        block if tar_header::is_header(block) => unpack_tar_file(archive, Compression::None, destination),
        [b'P', b'K', 3 | 5, ..] => unzip(archive, destination).map(drop),
        [b'7', b'z', 0xbc, ..] => seven_zip::unpack_7z(archive, destination),
        [0xed, 0xab, 0xee, 0xdb, ..] => rpm_archive::unpack_rpm(archive, destination),
        block if block.starts_with(LIBRARY_MAGIC) => deb_archive::unpack_deb(archive, destination),
        block => unpack_tar_file(archive, Compression::detect(block)?, destination),
    }
}

fn unpack_tar_file(archive: &Path, compression: Compression, destination: &Path) -> Result<()> {
    let file = BufReader::with_capacity(BUFFER_SIZE, fs_err::File::open(archive)?);
    let end_marker = if compression.detects_truncation() { EndMarker::Optional } else { EndMarker::Required };
    unpack_tar(compression.create_decoder(file)?, destination, end_marker)
}
