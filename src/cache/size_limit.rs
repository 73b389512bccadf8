//! Keeps the cache under a size limit. Measuring it can take seconds, so each run only adds to an estimate.

use std::path::Path;

use anyhow::Result;

use crate::fs;

/// The file in the cache that contains an upper estimate of its size, in bytes.
const ESTIMATE_FILE: &str = "size-estimate";
pub const DEFAULT_MAX_BYTES: u64 = 20 << 30;

/// Adds `added_bytes` to the estimate. If that exceeds `max_bytes`, calls `prune` with a lower limit, so that the next
/// run need not, and takes the size that it returns as the new estimate.
pub(super) fn enforce_limit(
    cache_root: &Path,
    added_bytes: i64,
    max_bytes: u64,
    prune: impl FnOnce(u64) -> Result<u64>,
) -> Result<()> {
    let path = cache_root.join(ESTIMATE_FILE);
    let mut file = fs_err::OpenOptions::new().create(true).read(true).append(true).open(&path)?;
    let _lock = fs::lock_exclusive(&path)?;
    let previous: u64 = std::io::read_to_string(&mut file).unwrap_or_default().parse().unwrap_or(0);
    let mut estimate = previous.saturating_add_signed(added_bytes);
    if estimate > max_bytes {
        estimate = prune(max_bytes / 5 * 4)?;
    }
    Ok(fs_err::write(path, estimate.to_string())?)
}
