//! Reads the headers of a tar member: V7, ustar, GNU long names, pax records, and the four sparse formats.
//!
//! The `tar` crate ignores pax sparse maps, mtimes and global records, and splits pax values at newlines.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::Timespec;

pub const BLOCK_SIZE: u64 = 512;
type Block = [u8; BLOCK_SIZE as usize];

/// Extended headers are read into memory.
const MAX_EXTENSION_SIZE: u64 = 64 << 20;

const NAME: Range<usize> = 0..100;
const MODE: Range<usize> = 100..108;
const SIZE: Range<usize> = 124..136;
const MTIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
const TYPE_FLAG: usize = 156;
const LINK_NAME: Range<usize> = 157..257;
const MAGIC: Range<usize> = 257..263;
const USTAR_PREFIX: Range<usize> = 345..500;
/// The byte after each list of extents indicates whether an extension block follows.
const GNU_EXTENTS: Range<usize> = 386..482;
const GNU_EXTENSION_EXTENTS: Range<usize> = 0..504;
const GNU_REAL_SIZE: Range<usize> = 483..495;

pub struct Member {
    pub name: Vec<u8>,
    pub link_name: Vec<u8>,
    pub type_flag: u8,
    pub mode: u32,
    pub mtime: Timespec,
    /// The number of bytes that remain to be read for this member, without padding.
    pub stored_size: u64,
    pub sparse_map: Option<SparseMap>,
}

pub struct SparseMap {
    pub file_size: u64,
    /// The offset and the length of each stored range.
    pub extents: Vec<(u64, u64)>,
}

pub enum NextHeader {
    Member(Member),
    EndMarker,
    EndOfFile,
}

/// The pax records in effect, by keyword.
#[derive(Clone, Default)]
pub struct PaxRecords(BTreeMap<Vec<u8>, Vec<u8>>);

impl PaxRecords {
    /// Each record is `LENGTH KEYWORD=VALUE\n`, where the length counts the whole record.
    fn parse(&mut self, mut data: &[u8]) -> Option<()> {
        while data.first().is_some_and(|byte| *byte != 0) {
            let space = memchr::memchr(b' ', data)?;
            let length = usize::try_from(parse_decimal(&data[..space]).ok()?).ok()?;
            let record = data.split_off(..length)?.get(space + 1..)?.strip_suffix(b"\n")?;
            let (keyword, value) = record.split_at(memchr::memchr(b'=', record)?);
            // Sparse format 0.0 repeats two keywords, whose values in order are the map of format 0.1.
            if matches!(keyword, b"GNU.sparse.offset" | b"GNU.sparse.numbytes") {
                let map = self.0.entry(b"GNU.sparse.map".to_vec()).or_default();
                if !map.is_empty() {
                    map.push(b',');
                }
                map.extend(&value[1..]);
            } else {
                self.0.insert(keyword.to_vec(), value[1..].to_vec());
            }
        }
        Some(())
    }

    fn get_value(&self, keyword: &str) -> Option<&[u8]> {
        self.0.get(keyword.as_bytes()).map(Vec::as_slice)
    }
}

/// Some old implementations summed signed bytes.
pub fn is_header(block: &[u8]) -> bool {
    let sum_bytes = |convert: fn(u8) -> i64| {
        block
            .iter()
            .enumerate()
            .map(|(index, byte)| if CHECKSUM.contains(&index) { 32 } else { convert(*byte) })
            .sum::<i64>()
    };
    block.len() == BLOCK_SIZE as usize
        && parse_number(&block[CHECKSUM]).is_ok_and(|checksum| {
            checksum == sum_bytes(i64::from) || checksum == sum_bytes(|byte| byte.cast_signed().into())
        })
}

/// `None` at the end of the stream.
pub fn read_block(reader: &mut impl Read) -> Result<Option<Block>> {
    let mut block = [0; BLOCK_SIZE as usize];
    match io::copy(&mut reader.take(BLOCK_SIZE), &mut block.as_mut_slice())? {
        0 => Ok(None),
        BLOCK_SIZE => Ok(Some(block)),
        _ => bail!("the archive is truncated, or is not a tar archive"),
    }
}

pub fn copy_exactly(reader: &mut impl Read, writer: &mut impl io::Write, size: u64) -> Result<()> {
    ensure!(io::copy(&mut reader.take(size), writer)? == size, "the archive is truncated");
    Ok(())
}

/// Skips to the next block after `size` bytes of data.
pub fn skip_padding(reader: &mut impl Read, size: u64) -> Result<()> {
    copy_exactly(reader, &mut io::sink(), size.wrapping_neg() % BLOCK_SIZE)
}

/// Reads up to the data of the next member. `global_records` persists between members.
pub fn read_header(reader: &mut impl Read, global_records: &mut PaxRecords) -> Result<NextHeader> {
    let mut extensions = BTreeMap::new();
    loop {
        let block = read_block(reader)?;
        let Some(block) = block.filter(|block| block.iter().any(|byte| *byte != 0)) else {
            ensure!(extensions.is_empty(), "the archive is truncated after an extended header");
            return Ok(if block.is_some() { NextHeader::EndMarker } else { NextHeader::EndOfFile });
        };
        ensure!(is_header(&block), "a header has the wrong checksum: the archive is corrupt, or is not a tar archive");
        let type_flag = match block[TYPE_FLAG] {
            // Solaris has its own flag for pax records.
            b'X' => b'x',
            type_flag @ (b'x' | b'g' | b'L' | b'K') => type_flag,
            _ => {
                let member = parse_member(reader, &block, &extensions, global_records.clone());
                let name = String::from_utf8_lossy(trim_at_null(&block[NAME]));
                return Ok(NextHeader::Member(member.with_context(|| format!("invalid header of member `{name}`"))?));
            }
        };
        let size = parse_size(&block[SIZE])?;
        ensure!(size <= MAX_EXTENSION_SIZE, "an extended header has {size} bytes, more than {MAX_EXTENSION_SIZE}");
        let mut data = Vec::new();
        copy_exactly(reader, &mut data, size)?;
        skip_padding(reader, size)?;
        if type_flag == b'g' {
            // As in GNU tar, a global header replaces the preceding one.
            *global_records = PaxRecords::default();
            global_records.parse(&data).context("a global pax record is malformed")?;
        } else {
            extensions.insert(type_flag, data);
        }
    }
}

fn parse_member(
    reader: &mut impl Read,
    block: &Block,
    extensions: &BTreeMap<u8, Vec<u8>>,
    mut records: PaxRecords,
) -> Result<Member> {
    if let Some(data) = extensions.get(&b'x') {
        records.parse(data).context("a pax record is malformed")?;
    }
    let mut short_name = trim_at_null(&block[NAME]).to_vec();
    let prefix = trim_at_null(&block[USTAR_PREFIX]);
    if &block[MAGIC] == b"ustar\0" && !prefix.is_empty() {
        short_name = [prefix, b"/", &short_name].concat();
    }
    let get_long_name = |type_flag: u8| extensions.get(&type_flag).map(Vec::as_slice);
    let name = records.get_value("GNU.sparse.name").or(records.get_value("path")).or(get_long_name(b'L'));
    let link_name = records.get_value("linkpath").or(get_long_name(b'K'));
    let mut member = Member {
        name: trim_at_null(name.unwrap_or(&short_name)).to_vec(),
        link_name: trim_at_null(link_name.unwrap_or(&block[LINK_NAME])).to_vec(),
        type_flag: block[TYPE_FLAG],
        mode: (parse_number(&block[MODE])? & 0o777) as u32,
        mtime: match records.get_value("mtime") {
            Some(value) => parse_pax_time(value).context("its pax mtime is not a number")?,
            None => Timespec { tv_sec: parse_number(&block[MTIME])?, tv_nsec: 0 },
        },
        stored_size: records.get_value("size").map_or_else(|| parse_size(&block[SIZE]), parse_decimal)?,
        sparse_map: None,
    };
    if member.type_flag == b'S' {
        ensure!(&block[MAGIC] == b"ustar ", "its sparse format is not that of GNU tar");
        member.sparse_map = Some(read_gnu_sparse_map(reader, block)?);
    } else if records.0.keys().any(|keyword| keyword.starts_with(b"GNU.sparse.")) {
        member.sparse_map = Some(read_pax_sparse_map(reader, &records, &mut member.stored_size)?);
    }
    Ok(member)
}

fn read_gnu_sparse_map(reader: &mut impl Read, header: &Block) -> Result<SparseMap> {
    let mut extents = Vec::new();
    let mut block = *header;
    let mut range = GNU_EXTENTS;
    loop {
        for extent in block[range.clone()].chunks(24).take_while(|extent| extent[12] != 0) {
            extents.push((parse_size(&extent[..12])?, parse_size(&extent[12..])?));
        }
        if block[range.end] == 0 {
            return Ok(SparseMap { file_size: parse_size(&header[GNU_REAL_SIZE])?, extents });
        }
        block = read_block(reader)?.context("the archive is truncated")?;
        range = GNU_EXTENSION_EXTENTS;
    }
}

fn read_pax_sparse_map(reader: &mut impl Read, records: &PaxRecords, stored_size: &mut u64) -> Result<SparseMap> {
    let file_size = records.get_value("GNU.sparse.realsize").or(records.get_value("GNU.sparse.size"));
    let file_size = parse_decimal(file_size.context("its sparse map has no file size")?)?;
    let numbers = match (records.get_value("GNU.sparse.major"), records.get_value("GNU.sparse.minor")) {
        (None | Some(b"0"), _) => {
            let map = records.get_value("GNU.sparse.map").context("its sparse map is missing")?;
            map.split(|byte| *byte == b',').map(parse_decimal).collect::<Result<_>>()?
        }
        (Some(b"1"), Some(b"0")) => read_inline_sparse_map(reader, stored_size)?,
        _ => bail!("its sparse format is newer than version 1.0"),
    };
    let (pairs, []) = numbers.as_chunks::<2>() else { bail!("its sparse map has an offset without a length") };
    Ok(SparseMap { file_size, extents: pairs.iter().map(|[offset, length]| (*offset, *length)).collect() })
}

/// In format 1.0 the data starts with lines of numbers: the count of extents, then each offset and length.
fn read_inline_sparse_map(reader: &mut impl Read, stored_size: &mut u64) -> Result<Vec<u64>> {
    let mut numbers: Vec<u64> = Vec::new();
    let mut digits = Vec::new();
    loop {
        *stored_size = stored_size.checked_sub(BLOCK_SIZE).context("its sparse map exceeds its size")?;
        for byte in read_block(reader)?.context("the archive is truncated")? {
            if byte != b'\n' {
                ensure!(digits.len() < 20, "its sparse map is malformed");
                digits.push(byte);
                continue;
            }
            numbers.push(parse_decimal(&std::mem::take(&mut digits))?);
            if numbers[0].checked_mul(2) == Some(numbers.len() as u64 - 1) {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

fn trim_at_null(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}

fn parse_decimal(digits: &[u8]) -> Result<u64> {
    let text = String::from_utf8_lossy(digits);
    text.parse().ok().with_context(|| format!("`{text}` is not a decimal number"))
}

/// A numeric field is octal, or with the high bit set a big-endian two's complement number.
fn parse_number(field: &[u8]) -> Result<i64> {
    let number = match field {
        [first @ (0x80 | 0xff), bytes @ ..] => {
            let sign = -i128::from(*first == 0xff);
            i64::try_from(bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte))).ok()
        }
        _ => match trim_at_null(field.strip_prefix(b"\0").unwrap_or(field)).trim_ascii() {
            [] => Some(0),
            digits => str::from_utf8(digits).ok().and_then(|digits| i64::from_str_radix(digits, 8).ok()),
        },
    };
    number.with_context(|| format!("the field `{}` is not a number", field.escape_ascii()))
}

fn parse_size(field: &[u8]) -> Result<u64> {
    u64::try_from(parse_number(field)?).context("a size is negative")
}

fn parse_pax_time(value: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(value).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: i128 = format!("{seconds}{fraction:0<9.9}").parse().ok()?;
    Some(Timespec {
        tv_sec: nanoseconds.div_euclid(1_000_000_000).try_into().ok()?,
        tv_nsec: nanoseconds.rem_euclid(1_000_000_000).try_into().ok()?,
    })
}
