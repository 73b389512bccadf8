//! Writes a `.conda` or `.tar.bz2` package.

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::mem::ManuallyDrop;
use std::path::Path;

use anyhow::{Context, Result};
use bzip2::write::BzEncoder;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};
use zstd::zstd_safe::CParameter;

use super::format::{ArchiveOptions, Format};
use super::{Content, Entry, ScanResult, Scanner};
use crate::fs::get_normalized_mode;

const MIB: u64 = 1 << 20;
const TAR_END_MARKER: [u8; 1024] = [0; 1024];
/// An estimate of the size of a tar entry's header and padding.
const TAR_ENTRY_OVERHEAD: u64 = 1024;
/// The first and the last second that a zip archive can store: the years 1980 to 2107.
const MIN_ZIP_EPOCH: i64 = 315_532_800;
const MAX_ZIP_EPOCH: i64 = 4_354_819_199;

/// The options of a zip entry of `size` bytes with the mtime `epoch`. They do not depend on the host system.
pub fn create_zip_options(epoch: i64, size: u64) -> Result<SimpleFileOptions> {
    let utc = Timestamp::from_second(epoch.clamp(MIN_ZIP_EPOCH, MAX_ZIP_EPOCH))?.to_zoned_datetime(TimeZone::UTC);
    let mtime = zip::DateTime::from_date_and_time(
        utc.year() as u16,
        utc.month() as u8,
        utc.day() as u8,
        utc.hour() as u8,
        utc.minute() as u8,
        utc.second() as u8,
    )?;
    Ok(SimpleFileOptions::default().last_modified_time(mtime).unix_permissions(0o644).large_file(size > 4000 * MIB))
}

/// Writes the package `path`, in which every entry has the mtime `epoch`. The entries are, in this order:
///
/// 1. `payload`;
/// 2. the further payload that `create_derived_entries` returns, given the result of `scanner` for each of `payload`;
/// 3. the `info/` entries that `create_info_entries` returns, given all preceding entries and their scan results.
pub fn write_package(
    path: &Path,
    packaging: ArchiveOptions,
    epoch: i64,
    payload: &[Entry],
    scanner: &Scanner,
    create_derived_entries: impl FnOnce(&[ScanResult]) -> Result<Vec<Entry>>,
    create_info_entries: impl FnOnce(&[&Entry], &[ScanResult]) -> Result<Vec<Entry>>,
) -> Result<()> {
    let write_payload = |output: &mut dyn Write| -> Result<Vec<Entry>> {
        let mut scan_results = append_entries(output, payload, epoch, scanner)?;
        let derived_entries = create_derived_entries(&scan_results)?;
        scan_results.extend(append_entries(output, &derived_entries, epoch, scanner)?);
        let all_entries: Vec<&Entry> = payload.iter().chain(&derived_entries).collect();
        create_info_entries(&all_entries, &scan_results)
    };
    let file = BufWriter::with_capacity(MIB as usize, fs_err::File::create(path)?);
    let mut file = match packaging.format {
        Format::TarBz2 => write_tar_bz2(file, packaging.level, epoch, write_payload)?,
        Format::Conda => {
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            let stem = file_name.trim_end_matches(".conda");
            write_conda(file, stem, packaging.level, epoch, estimate_tar_size(payload), write_payload)?
        }
    };
    Ok(file.flush()?)
}

/// `write_payload` writes the payload's tar entries, and returns the `info/` entries.
fn write_tar_bz2<W: Write>(
    output: W,
    level: Option<i32>,
    epoch: i64,
    write_payload: impl FnOnce(&mut dyn Write) -> Result<Vec<Entry>>,
) -> Result<W> {
    let mut encoder = BzEncoder::new(output, bzip2::Compression::new(level.unwrap_or(9) as u32));
    let info_entries = write_payload(&mut encoder)?;
    append_entries(&mut encoder, &info_entries, epoch, &Scanner::new(&[]))?;
    encoder.write_all(&TAR_END_MARKER)?;
    Ok(encoder.finish()?)
}

/// `stem` is the package's file name without the extension. `write_payload` writes the payload's tar entries, of
/// about `payload_size` bytes, and returns the `info/` entries.
fn write_conda<W: Write + Seek>(
    output: W,
    stem: &str,
    level: Option<i32>,
    epoch: i64,
    payload_size: u64,
    write_payload: impl FnOnce(&mut dyn Write) -> Result<Vec<Entry>>,
) -> Result<W> {
    let create_options =
        |size| create_zip_options(epoch, size).map(|options| options.compression_method(CompressionMethod::Stored));
    let mut zip = ZipWriter::new(output);
    zip.start_file("metadata.json", create_options(0)?)?;
    zip.write_all(br#"{"conda_pkg_format_version":2}"#)?;

    zip.start_file(format!("pkg-{stem}.tar.zst"), create_options(payload_size)?)?;
    let mut encoder = create_zstd_encoder(&mut zip, payload_size, level)?;
    let info_entries = write_payload(&mut encoder)?;
    encoder.write_all(&TAR_END_MARKER)?;
    encoder.finish()?;

    let info_size = estimate_tar_size(&info_entries);
    zip.start_file(format!("info-{stem}.tar.zst"), create_options(info_size)?)?;
    let mut encoder = create_zstd_encoder(&mut zip, info_size, level)?;
    append_entries(&mut encoder, &info_entries, epoch, &Scanner::new(&[]))?;
    encoder.write_all(&TAR_END_MARKER)?;
    encoder.finish()?;
    Ok(zip.finish()?)
}

fn estimate_tar_size(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| entry.size() + TAR_ENTRY_OVERHEAD).sum()
}

/// The parameters depend only on `size` and `level`. zstd writes the same bytes for any nonzero number of workers.
fn create_zstd_encoder<W: Write>(output: W, size: u64, level: Option<i32>) -> Result<zstd::Encoder<'static, W>> {
    // For a large input, the long window compensates for a lower level.
    let level = level.unwrap_or(match size / MIB {
        0..32 => 15,
        32..64 => 12,
        _ => 9,
    });
    let mut encoder = zstd::Encoder::new(output, level)?;
    // 128 MiB is the largest window that clients decode by default.
    let window_log = size.next_power_of_two().ilog2().clamp(12, 27);
    encoder.window_log(window_log)?;
    if window_log < 22 {
        // Zeroing tables that are sized for a large input would take longer than compressing a small one.
        encoder.set_parameter(CParameter::HashLog(window_log + 1))?;
        encoder.set_parameter(CParameter::ChainLog(window_log + 1))?;
    } else {
        encoder.long_distance_matching(true)?;
        // Each worker keeps one job in memory.
        encoder.multithread(rayon::current_num_threads().min(8) as u32)?;
    }
    Ok(encoder)
}

/// Writes `entries` in tar format, without an end-of-archive marker. The results are in the order of `entries`.
fn append_entries(output: &mut dyn Write, entries: &[Entry], epoch: i64, scanner: &Scanner) -> Result<Vec<ScanResult>> {
    // A builder writes the marker when it is dropped. It owns no resource that would leak.
    let mut builder = ManuallyDrop::new(tar::Builder::new(output));
    let mut scan_results = vec![None; entries.len()];
    for index in compute_write_order(entries) {
        scan_results[index] = Some(append_entry(&mut builder, &entries[index], epoch, scanner)?);
    }
    Ok(scan_results.into_iter().flatten().collect())
}

/// The indexes of `entries`, with the hard links to one inode adjacent, so that the compressor finds the repetition.
fn compute_write_order(entries: &[Entry]) -> Vec<usize> {
    let mut first_index_by_inode = HashMap::new();
    let mut order: Vec<usize> = (0..entries.len()).collect();
    order.sort_by_cached_key(|&index| match entries[index].content {
        Content::File { inode, .. } => *first_index_by_inode.entry(inode).or_insert(index),
        _ => index,
    });
    order
}

fn append_entry(
    builder: &mut tar::Builder<&mut dyn Write>,
    entry: &Entry,
    epoch: i64,
    scanner: &Scanner,
) -> Result<ScanResult> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(get_normalized_mode(entry.executable));
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(epoch.max(0) as u64);
    header.set_size(entry.size());
    let mut reader = scanner.wrap_reader(entry.open()?);
    let result = if let Content::Symlink(target) = &entry.content {
        header.set_entry_type(tar::EntryType::Symlink);
        builder.append_link(&mut header, &entry.path, target)
    } else {
        let capacity = entry.size().clamp(1, MIB / 4) as usize;
        builder.append_data(&mut header, &entry.path, BufReader::with_capacity(capacity, &mut reader))
    };
    result.with_context(|| format!("cannot add `{}` to the package", entry.path))?;
    Ok(reader.finish())
}
