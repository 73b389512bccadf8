//! Detects cache entries that were damaged after insertion, for example by a cleanup job, a crash or a full disk.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::bucket::CacheBucket;
use crate::{digest, fs};

/// The file in the root of a directory entry that contains its checksum.
pub const CHECKSUM_FILE: &str = ".checksum";

/// Hashes each path with its type and mode, and each file's size and mtime. Reading the contents of an environment
/// would take longer than most builds. Also returns the allocated bytes.
fn compute_directory_checksum(bucket: CacheBucket, directory: &Path) -> Result<(String, u64)> {
    let mut allocated_bytes = 0;
    let mut hasher = Sha256::new();
    for (path, metadata) in fs::walk(directory, |path, _| path != Path::new(CHECKSUM_FILE))? {
        hasher.update(path.as_os_str().as_encoded_bytes());
        hasher.update([0]);
        hasher.update(metadata.mode().to_le_bytes());
        allocated_bytes += metadata.blocks() * 512;
        if metadata.is_dir() {
            continue;
        }
        // The ctime cannot be reset, but each new hard link changes it, and only sources are never hard-linked.
        let timestamp = match bucket {
            CacheBucket::Sources => [metadata.ctime(), metadata.ctime_nsec()],
            _ => [metadata.mtime(), metadata.mtime_nsec()],
        };
        hasher.update(metadata.len().to_le_bytes());
        hasher.update(timestamp.map(i64::to_le_bytes).as_flattened());
    }
    Ok((hex::encode(hasher.finalize()), allocated_bytes))
}

/// Returns the allocated bytes of `directory`.
pub fn write_directory_checksum(bucket: CacheBucket, directory: &Path) -> Result<u64> {
    let (checksum, allocated_bytes) = compute_directory_checksum(bucket, directory)?;
    fs::write(&directory.join(CHECKSUM_FILE), checksum, false)?;
    Ok(allocated_bytes)
}

/// Returns the allocated bytes of `directory`, or `None` if it is damaged.
pub fn verify_directory(bucket: CacheBucket, directory: &Path) -> Option<u64> {
    let expected = std::fs::read_to_string(directory.join(CHECKSUM_FILE)).ok()?;
    let (actual, allocated_bytes) = compute_directory_checksum(bucket, directory).ok()?;
    (actual == expected).then_some(allocated_bytes)
}

/// Returns `bytes`, preceded by a line with their SHA-256 digest.
pub fn prepend_checksum(bytes: &[u8]) -> Vec<u8> {
    [digest::compute_sha256(bytes).as_bytes(), b"\n", bytes].concat()
}

/// The inverse of [`prepend_checksum`]. `None` if the digest does not match.
pub fn strip_checksum(stored: &[u8]) -> Option<&[u8]> {
    let (expected, rest) = stored.split_at_checked(64)?;
    let bytes = rest.strip_prefix(b"\n")?;
    let actual = digest::compute_sha256(bytes);
    if actual.as_bytes() == expected { Some(bytes) } else { None }
}
