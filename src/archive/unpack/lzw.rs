//! Decompresses the LZW format of Unix `compress` (`.Z`), which has neither a checksum nor an end marker.

use std::collections::VecDeque;
use std::io::{self, Read};

const MIN_CODE_WIDTH: usize = 9;
const MAX_CODE_WIDTH: usize = 16;
const CODE_WIDTH_MASK: u8 = 0x1f;
/// With this flag, [`CLEAR_CODE`] empties the dictionary.
const BLOCK_MODE_FLAG: u8 = 0x80;
const CLEAR_CODE: usize = 256;
/// The codes below this stand for single bytes.
const LITERAL_COUNT: usize = 256;

/// The string of the code `prefix_code`, followed by `last_byte`.
#[derive(Clone, Copy, Default)]
struct DictionaryEntry {
    prefix_code: usize,
    last_byte: u8,
}

pub struct LzwReader<R> {
    reader: R,
    max_code_width: usize,
    is_block_mode: bool,
    code_width: usize,
    /// Indexed by code. The entries of literals and of [`CLEAR_CODE`] are unused.
    dictionary: Vec<DictionaryEntry>,
    /// The preceding code and the first byte of its string.
    previous: Option<(usize, u8)>,
    output: VecDeque<u8>,
}

impl<R: Read> LzwReader<R> {
    pub fn new(mut reader: R) -> io::Result<Self> {
        let mut header = [0; 3];
        reader.read_exact(&mut header)?;
        let [_, _, flags] = header;
        let max_code_width = usize::from(flags & CODE_WIDTH_MASK);
        if !(MIN_CODE_WIDTH..=MAX_CODE_WIDTH).contains(&max_code_width) {
            return Err(io::Error::other(format!(
                "the LZW code width is {max_code_width}, expected {MIN_CODE_WIDTH} to {MAX_CODE_WIDTH}"
            )));
        }
        let mut decoder = Self {
            reader,
            max_code_width,
            is_block_mode: flags & BLOCK_MODE_FLAG != 0,
            code_width: MIN_CODE_WIDTH,
            dictionary: Vec::new(),
            previous: None,
            output: VecDeque::new(),
        };
        decoder.reset_dictionary();
        Ok(decoder)
    }

    fn reset_dictionary(&mut self) {
        self.dictionary = vec![DictionaryEntry::default(); LITERAL_COUNT + usize::from(self.is_block_mode)];
        self.code_width = MIN_CODE_WIDTH;
        self.previous = None;
    }

    /// Decodes a group of eight codes. After a change of the code width or a reset, the rest of a group is padding.
    /// Returns `false` at the end of the stream.
    fn decode_group(&mut self) -> io::Result<bool> {
        let code_width = self.code_width;
        let mut group = [0; size_of::<u128>()];
        let byte_count = io::copy(&mut self.reader.by_ref().take(code_width as u64), &mut group.as_mut_slice())?;
        let bits = u128::from_le_bytes(group);
        for index in 0..byte_count as usize * 8 / code_width {
            let code = (bits >> (index * code_width)) as usize & ((1 << code_width) - 1);
            if self.is_block_mode && code == CLEAR_CODE {
                self.reset_dictionary();
                break;
            }
            self.decode_code(code)?;
            if self.dictionary.len() == 1 << code_width && code_width < self.max_code_width {
                self.code_width += 1;
                break;
            }
        }
        Ok(byte_count > 0)
    }

    /// Appends the string of `code` to the output, and extends the dictionary.
    fn decode_code(&mut self, code: usize) -> io::Result<()> {
        let mut reversed_string = Vec::new();
        let mut current_code = code;
        if code >= self.dictionary.len() {
            // A code may refer to the entry that it defines: the previous string, followed by its first byte.
            let Some((previous_code, first_byte)) = self.previous.filter(|_| code == self.dictionary.len()) else {
                return Err(io::Error::other(format!("the LZW code {code} is undefined: the archive is corrupt")));
            };
            reversed_string.push(first_byte);
            current_code = previous_code;
        }
        while current_code >= LITERAL_COUNT {
            let entry = self.dictionary[current_code];
            reversed_string.push(entry.last_byte);
            current_code = entry.prefix_code;
        }
        let first_byte = current_code as u8;
        self.output.push_back(first_byte);
        self.output.extend(reversed_string.iter().rev());
        if let Some((prefix_code, _)) = self.previous
            && self.dictionary.len() < 1 << self.max_code_width
        {
            self.dictionary.push(DictionaryEntry { prefix_code, last_byte: first_byte });
        }
        self.previous = Some((code, first_byte));
        Ok(())
    }
}

impl<R: Read> Read for LzwReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.is_empty() {
            if !self.decode_group()? {
                return Ok(0);
            }
        }
        self.output.read(buffer)
    }
}
