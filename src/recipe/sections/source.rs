//! Reads the keys of a source that both formats share.

use anyhow::Result;

use crate::digest::DigestAlgorithm;
use crate::model::{Digest, Origin};
use crate::yaml::{Fields, Node};

pub fn read_digests(fields: &mut Fields) -> Result<Vec<Digest>> {
    let mut digests = Vec::new();
    for (kind, key, length) in DigestAlgorithm::ALL {
        let Some(node) = fields.get(key) else { continue };
        let hex = node.expect_str()?.trim().to_ascii_lowercase();
        if hex.len() != length || !hex.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            let hint = format!("`{key}sum FILE` prints it");
            return Err(node.error(format!("a {key} digest has {length} hexadecimal digits")).with_hint(hint).into());
        }
        digests.push(Digest { algorithm: kind, hex, span: node.span.clone() });
    }
    Ok(digests)
}

/// Reads the clone depth under `key`. Zero or a negative number means the full history.
pub fn read_git_depth(fields: &mut Fields, key: &'static str) -> Result<Option<u32>> {
    let depth = fields.get_integer::<i32>(key)?;
    Ok(depth.filter(|depth| *depth > 0).map(i32::unsigned_abs))
}

/// Reads `pypi: name` with `version` and `sha256` in `source`, or a `pypi` map that contains all three.
/// Also returns the digests in that map.
pub fn read_pypi_origin<'a>(node: &'a Node, source: &mut Fields<'a>) -> Result<(Origin, Vec<Digest>)> {
    if !node.is_map() {
        source.get_required("sha256")?;
        let name = node.expect_str()?.to_owned();
        let version = source.get_required("version")?.expect_str()?.to_owned();
        return Ok((Origin::Pypi { name, version }, Vec::new()));
    }
    let mut pypi = Fields::new(node, "pypi")?;
    let name = pypi.get_required("name")?.expect_str()?.to_owned();
    let version = pypi.get_required("version")?.expect_str()?.to_owned();
    if source.get("sha256").is_none() {
        pypi.get_required("sha256")?;
    }
    let digests = read_digests(&mut pypi)?;
    pypi.reject_unknown_keys()?;
    Ok((Origin::Pypi { name, version }, digests))
}
