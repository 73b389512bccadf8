//! Defines the byte strings that each file is searched for as it is written: the prefix and the secrets.

use std::io;
use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use memchr::memmem;

use crate::archive::{Content, Entry, ScanResult, Scanner};
use crate::diagnostic::create_hinted_error;
use crate::redact::Secrets;

/// The prefix placeholder that old recipes write into their files.
pub(super) const LEGACY_PLACEHOLDER: &str = "/opt/anaconda1anaconda2anaconda3";

// The indexes of the scanner's needles. The secrets follow them.
pub(super) const PREFIX_NEEDLE: usize = 0;
pub(super) const LEGACY_PLACEHOLDER_NEEDLE: usize = 1;
/// The prefix as UTF-16 and as UTF-32.
pub(super) const WIDE_PREFIX_NEEDLES: Range<usize> = 2..4;

pub(super) fn create_scanner(prefix: &str, secrets: &Secrets) -> Scanner {
    let mut needles = vec![prefix.into(), LEGACY_PLACEHOLDER.into(), encode_wide(prefix, 2), encode_wide(prefix, 4)];
    needles.extend(secrets.list_search_values());
    Scanner::new(&needles)
}

/// Pads each byte of `text` but the last to `code_unit_size` bytes. Without the trailing zeros, the result matches
/// both byte orders.
fn encode_wide(text: &str, code_unit_size: usize) -> Vec<u8> {
    let padding = vec![0; code_unit_size - 1];
    text.as_bytes().chunks(1).collect_vec().join(padding.as_slice())
}

/// Fails if one of `secrets` occurs in the path or symlink target of `entry`, or in its contents per `scan_result`.
pub(super) fn check_for_secrets(entry: &Entry, scan_result: &ScanResult, secrets: &Secrets) -> Result<()> {
    let target = match &entry.content {
        Content::Symlink(target) => target.as_os_str().as_encoded_bytes(),
        _ => &[],
    };
    let is_in_names =
        |secret: Vec<u8>| [entry.path.as_bytes(), target].iter().any(|name| memmem::find(name, &secret).is_some());
    if scan_result.needle_matches[WIDE_PREFIX_NEEDLES.end..].contains(&true)
        || secrets.list_search_values().any(is_in_names)
    {
        let message = format!("`{}` contains the value of a secret, so the package is not written", entry.path);
        return Err(create_hinted_error(message, "keep the secret out of the installed files"));
    }
    Ok(())
}

/// Reads `entries`, which are not scanned as they are written, and fails if one contains a secret.
pub(super) fn scan_for_secrets(entries: &[Entry], scanner: &Scanner, secrets: &Secrets) -> Result<()> {
    if secrets.list_search_values().next().is_none() {
        return Ok(());
    }
    for entry in entries {
        let mut reader = scanner.wrap_reader(entry.open()?);
        io::copy(&mut reader, &mut io::sink())?;
        check_for_secrets(entry, &reader.finish(), secrets)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_needles_have_no_leading_or_trailing_zeros() {
        assert_eq!(encode_wide("/ab", 2), b"/\0a\0b");
        assert_eq!(encode_wide("/a", 4), b"/\0\0\0a");
    }
}
