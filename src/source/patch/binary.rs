//! Parses and applies git's binary hunks. The object IDs of both the input and the result are checked.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use sha2::Digest;

use super::hunk_parser::Cursor;
use super::model::{BinaryHunk, BinaryPatch};

const BASE85_DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A few bytes of a hunk can declare any size, and the result is kept in memory.
const MAX_SIZE: usize = 1 << 31;

/// `cursor` is at the line after `GIT binary patch`.
pub fn parse_binary_patch<'a>(cursor: &mut Cursor, ids: Option<(&'a [u8], &'a [u8])>) -> Result<BinaryPatch<'a>> {
    let ids = ids.filter(|(old, new)| matches!((old.len(), new.len()), (40, 40) | (64, 64)));
    let (old_id, new_id) = ids.context("it has no `index` line with unabbreviated object IDs")?;
    let forward = parse_binary_hunk(cursor)?.context("expected a `literal` or `delta` line")?;
    Ok(BinaryPatch { old_id, new_id, forward, reverse: parse_binary_hunk(cursor)? })
}

fn parse_binary_hunk(cursor: &mut Cursor) -> Result<Option<BinaryHunk>> {
    let header = String::from_utf8_lossy(cursor.peek_header());
    let Some((method @ ("literal" | "delta"), size)) = header.split_once(' ') else { return Ok(None) };
    let size = size.parse().ok().filter(|size| *size <= MAX_SIZE);
    let size: usize = size.with_context(|| format!("the size in `{header}` is invalid or exceeds {MAX_SIZE} bytes"))?;
    cursor.read_line();
    let mut compressed = Vec::new();
    loop {
        let line_number = cursor.line_number;
        let line = cursor.read_line().filter(|line| line.has_newline).context("the patch is truncated")?;
        if line.content.is_empty() {
            break;
        }
        let bytes = decode_line(line.content).with_context(|| format!("line {line_number} is not valid base 85"))?;
        compressed.extend(bytes);
    }
    let mut data = Vec::new();
    let decoder = flate2::bufread::ZlibDecoder::new(compressed.as_slice());
    decoder.take(size as u64 + 1).read_to_end(&mut data).context("cannot decompress its data")?;
    ensure!(data.len() == size, "its data does not have the declared size of {size} bytes");
    Ok(Some(if method == "literal" { BinaryHunk::Literal(data) } else { BinaryHunk::Delta(data) }))
}

/// The first character is the byte count, and each further five encode four bytes.
fn decode_line(line: &[u8]) -> Option<Vec<u8>> {
    let (byte_count, digits) = match line {
        [length @ b'A'..=b'Z', digits @ ..] => (usize::from(length - b'A') + 1, digits),
        [length @ b'a'..=b'z', digits @ ..] => (usize::from(length - b'a') + 27, digits),
        _ => return None,
    };
    if digits.len() != byte_count.div_ceil(4) * 5 {
        return None;
    }
    let mut bytes = Vec::new();
    for group in digits.chunks(5) {
        let mut value = 0_u32;
        for digit in group {
            value = value.checked_mul(85)?.checked_add(memchr::memchr(*digit, BASE85_DIGITS)? as u32)?;
        }
        bytes.extend(value.to_be_bytes());
    }
    bytes.truncate(byte_count);
    Some(bytes)
}

pub fn apply_binary_patch(patch: &BinaryPatch, contents: &[u8]) -> Result<Vec<u8>> {
    check_object_id(contents, patch.old_id).context("the binary hunk is for another version of the file")?;
    let result = match &patch.forward {
        BinaryHunk::Literal(data) => data.clone(),
        BinaryHunk::Delta(delta) => apply_delta(delta, contents).context("the delta of the binary hunk is corrupt")?,
    };
    check_object_id(&result, patch.new_id).context("the result of the binary hunk is corrupt")?;
    Ok(result)
}

fn check_object_id(contents: &[u8], expected: &[u8]) -> Result<()> {
    if contents.is_empty() && expected.iter().all(|digit| *digit == b'0') {
        return Ok(());
    }
    let header = format!("blob {}\0", contents.len());
    let actual = if expected.len() == 40 {
        hex::encode(sha1::Sha1::new().chain_update(header).chain_update(contents).finalize())
    } else {
        hex::encode(sha2::Sha256::new().chain_update(header).chain_update(contents).finalize())
    };
    if actual.as_bytes() != expected {
        bail!("expected object ID {}, actual {actual}", String::from_utf8_lossy(expected));
    }
    Ok(())
}

/// A delta is two sizes, then instructions that copy a range of `base` or insert literal bytes.
fn apply_delta(mut delta: &[u8], base: &[u8]) -> Option<Vec<u8>> {
    let base_size = read_varint(&mut delta)?;
    let result_size = read_varint(&mut delta)?;
    if base_size != base.len() || result_size > MAX_SIZE {
        return None;
    }
    let mut result = Vec::new();
    while let Some(&opcode) = delta.split_off_first() {
        let chunk = match opcode {
            0 => return None,
            1..0x80 => delta.split_off(..usize::from(opcode))?,
            _ => {
                let offset = read_operand(&mut delta, opcode & 0xf)?;
                let length = read_operand(&mut delta, opcode >> 4 & 0x7)?;
                base.get(offset..)?.get(..if length == 0 { 0x10000 } else { length })?
            }
        };
        if result.len() + chunk.len() > result_size {
            return None;
        }
        result.extend_from_slice(chunk);
    }
    (result.len() == result_size).then_some(result)
}

fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

/// Reads a little-endian number of which only the bytes selected by `mask` are stored.
fn read_operand(bytes: &mut &[u8], mask: u8) -> Option<usize> {
    let mut value = 0;
    for index in (0..4).filter(|index| mask >> index & 1 == 1) {
        value |= usize::from(*bytes.split_off_first()?) << (8 * index);
    }
    Some(value)
}
