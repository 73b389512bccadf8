//! Digests of files and of values.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use md5::Md5;
use serde::Serialize;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DigestAlgorithm {
    Sha256,
    Sha512,
    Sha384,
    Sha224,
    Sha1,
    Md5,
}

impl DigestAlgorithm {
    /// Each algorithm in declaration order, with its key in a recipe and its length in hex digits.
    pub const ALL: [(Self, &str, usize); 6] = [
        (Self::Sha256, "sha256", 64),
        (Self::Sha512, "sha512", 128),
        (Self::Sha384, "sha384", 96),
        (Self::Sha224, "sha224", 56),
        (Self::Sha1, "sha1", 40),
        (Self::Md5, "md5", 32),
    ];

    pub fn name(self) -> &'static str {
        let (_, name, _) = Self::ALL[self as usize];
        name
    }
}

/// Computes the cache key for `inputs`: the SHA-256 digest of their compact JSON.
pub fn compute_key(inputs: &impl Serialize) -> String {
    let json = serde_json::to_vec(inputs).expect("cache key inputs must be serializable as JSON");
    compute_sha256(&json)
}

/// Computes the SHA-256 digest of `bytes`, in hex.
pub fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Reads `reader` to its end and calls `consume` with each chunk.
pub fn for_each_chunk(mut reader: impl Read, mut consume: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = [0; 64 << 10];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(()),
            count => consume(&buffer[..count]),
        }
    }
}

/// Computes the digest of the rest of `reader`, in hex.
pub fn hash_reader<D: Digest>(reader: impl Read) -> Result<String> {
    let mut hasher = D::new();
    for_each_chunk(reader, |chunk| hasher.update(chunk))?;
    Ok(hex::encode(hasher.finalize()))
}

/// Computes the digest of the file `path`, in hex.
pub fn hash_file(path: &Path, algorithm: DigestAlgorithm) -> Result<String> {
    let file = fs_err::File::open(path)?;
    match algorithm {
        DigestAlgorithm::Sha256 => hash_reader::<Sha256>(file),
        DigestAlgorithm::Sha512 => hash_reader::<Sha512>(file),
        DigestAlgorithm::Sha384 => hash_reader::<Sha384>(file),
        DigestAlgorithm::Sha224 => hash_reader::<Sha224>(file),
        DigestAlgorithm::Sha1 => hash_reader::<Sha1>(file),
        DigestAlgorithm::Md5 => hash_reader::<Md5>(file),
    }
}

pub fn compute_file_sha256(path: &Path) -> Result<String> {
    hash_file(path, DigestAlgorithm::Sha256)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_the_digest_of_compact_json() {
        for (inputs, expected_json) in [
            (json!("a"), r#""a""#),
            (json!(["ab", "c"]), r#"["ab","c"]"#),
            (json!(["a", "bc"]), r#"["a","bc"]"#),
            (json!([1, "1", null]), r#"[1,"1",null]"#),
            (json!({"b": 1, "a": 2}), r#"{"b":1,"a":2}"#),
        ] {
            assert_eq!(compute_key(&inputs), compute_sha256(expected_json.as_bytes()), "{expected_json}");
        }
    }

    #[test]
    fn file_digests_match_the_published_test_vectors() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("input");
        fs_err::write(&path, "abc").unwrap();
        for (algorithm, expected_prefix) in [
            (DigestAlgorithm::Sha256, "ba7816bf8f01cfea414140de5dae2223"),
            (DigestAlgorithm::Sha512, "ddaf35a193617abacc417349ae204131"),
            (DigestAlgorithm::Sha384, "cb00753f45a35e8bb5a03d699ac65007"),
            (DigestAlgorithm::Sha224, "23097d223405d8228642a477bda255b3"),
            (DigestAlgorithm::Sha1, "a9993e364706816aba3e25717850c26c"),
            (DigestAlgorithm::Md5, "900150983cd24fb0d6963f7d28e17f72"),
        ] {
            assert_eq!(&hash_file(&path, algorithm).unwrap()[..32], expected_prefix, "{}", algorithm.name());
        }
        assert_eq!(compute_sha256(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
}
