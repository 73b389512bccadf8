//! Verifies the `content_sha256` of a source and its longer forms: hashes of a directory tree, as CEP 19 defines them.

use std::borrow::Cow;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::digest::DigestAlgorithm;
use crate::fs;
use crate::model::Source;

/// Compares `directory`, which has the unpatched files of `source`, with each of its content digests.
pub fn check_content_digests(source: &Source, directory: &Path) -> Result<()> {
    let skipped_paths = &source.content_hash_skip;
    for expected in &source.content_digests {
        let key = format!("content_{}", expected.algorithm.name());
        let actual = match expected.algorithm {
            DigestAlgorithm::Sha256 => hash_directory::<Sha256>(directory, skipped_paths)?,
            DigestAlgorithm::Sha384 => hash_directory::<Sha384>(directory, skipped_paths)?,
            DigestAlgorithm::Sha512 => hash_directory::<Sha512>(directory, skipped_paths)?,
            _ => bail!("`{key}` is not supported"),
        };
        if actual != expected.hex {
            let message = format!(
                "checksum mismatch for `{}`: expected {key} {}, actual {actual}",
                source.format_label(),
                expected.hex
            );
            let hint = format!("if the files are correct, write `{key}: {actual}`");
            return Err(expected.span.error(message).with_hint(hint).into());
        }
    }
    Ok(())
}

/// Hashes the path, the type and the contents or symlink target of each entry, in the byte order of the paths.
fn hash_directory<D: Digest>(directory: &Path, skipped_paths: &[String]) -> Result<String> {
    let mut listing = fs::walk(directory, |_, _| true)?;
    listing.sort_by(|(left, _), (right, _)| left.as_os_str().cmp(right.as_os_str()));
    let mut hasher = D::new();
    for (path, metadata) in listing {
        let name = normalize_separators(&path);
        if !skipped_paths.iter().any(|skipped_path| is_skipped(&name, skipped_path)) {
            hasher.update(name);
            hash_entry(&mut hasher, &directory.join(path), &metadata)?;
            hasher.update(b"-");
        }
    }
    Ok(hex::encode(hasher.finalize()))
}

fn hash_entry(hasher: &mut impl Digest, path: &Path, metadata: &Metadata) -> Result<()> {
    if metadata.is_dir() {
        hasher.update(b"D");
    } else if metadata.is_symlink() {
        hasher.update(b"L");
        hasher.update(normalize_separators(&fs_err::read_link(path)?));
    } else {
        hasher.update(b"F");
        hasher.update(normalize_line_endings(&fs::map_file(path)?));
    }
    Ok(())
}

/// A `skipped_path` that ends with a slash also matches the descendants of that directory.
fn is_skipped(name: &[u8], skipped_path: &str) -> bool {
    match skipped_path.strip_suffix('/') {
        Some(directory) => name == directory.as_bytes() || name.starts_with(skipped_path.as_bytes()),
        None => name == skipped_path.as_bytes(),
    }
}

fn normalize_separators(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().iter().map(|byte| if *byte == b'\\' { b'/' } else { *byte }).collect()
}

/// conda-build reads a UTF-8 file with Python's universal newlines, which also convert a lone carriage return.
fn normalize_line_endings(contents: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(contents) {
        Ok(text) if text.contains('\r') => Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n").into_bytes()),
        _ => Cow::Borrowed(contents),
    }
}
