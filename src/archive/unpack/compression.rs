//! Detects the compression of a stream by its magic number, and decompresses it.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail};
use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::{LzipReader, LzmaReader, XzReader};

use super::lzw::LzwReader;
use super::multi_stream::MultiStreamReader;

pub const BUFFER_SIZE: usize = 1 << 17;

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Xz,
    Lzma,
    Lzip,
    Zstd,
    Lzw,
}

impl Compression {
    /// `first_bytes` are at least the first four bytes of the stream.
    pub fn detect(first_bytes: &[u8]) -> Result<Self> {
        Ok(match first_bytes {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x1f, 0x9d, ..] => Self::Lzw,
            [b'B', b'Z', b'h', ..] => Self::Bzip2,
            [0xfd, b'7', b'z', ..] => Self::Xz,
            // The format has no magic number. These are the default properties and the low byte of the dictionary size.
            [0x5d, 0, ..] => Self::Lzma,
            [b'L', b'Z', b'I', b'P', ..] => Self::Lzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0x89, b'L', b'Z', b'O', ..] => bail!("lzop compression is not supported"),
            _ => Self::None,
        })
    }

    /// Whether the format has a trailer, without which the decoder fails.
    pub fn detects_truncation(self) -> bool {
        !matches!(self, Self::None | Self::Lzma | Self::Lzw)
    }

    pub fn create_decoder<'a>(self, reader: impl BufRead + 'a) -> Result<Box<dyn BufRead + 'a>> {
        let decoder: Box<dyn Read> = match self {
            Self::None => return Ok(Box::new(reader)),
            Self::Gzip => Box::new(MultiStreamReader::new(reader, GzDecoder::new, GzDecoder::into_inner)),
            Self::Bzip2 => Box::new(MultiStreamReader::new(reader, BzDecoder::new, BzDecoder::into_inner)),
            Self::Xz => Box::new(XzReader::new(reader, true)),
            Self::Lzma => Box::new(LzmaReader::new_mem_limit(reader, u32::MAX, None)?),
            Self::Lzip => Box::new(LzipReader::new(reader)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(reader)?),
            Self::Lzw => Box::new(LzwReader::new(reader)?),
        };
        Ok(Box::new(BufReader::with_capacity(BUFFER_SIZE, decoder)))
    }
}
