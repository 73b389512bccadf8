//! Decompresses concatenated gzip or bzip2 streams, which zero bytes may follow, as bsdtar writes them to a pipe.

use std::io::{self, BufRead, Read};

pub struct MultiStreamReader<R, D> {
    /// `None` after the last stream.
    decoder: Option<D>,
    open_stream: fn(R) -> D,
    close_stream: fn(D) -> R,
}

impl<R: BufRead, D: Read> MultiStreamReader<R, D> {
    pub fn new(reader: R, open_stream: fn(R) -> D, close_stream: fn(D) -> R) -> Self {
        Self { decoder: Some(open_stream(reader)), open_stream, close_stream }
    }
}

impl<R: BufRead, D: Read> Read for MultiStreamReader<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let length = decoder.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(mut reader) = self.decoder.take().map(self.close_stream) else { break };
            if reader.fill_buf()?.first().is_some_and(|byte| *byte != 0) {
                self.decoder = Some((self.open_stream)(reader));
                continue;
            }
            for byte in reader.bytes() {
                if byte? != 0 {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "data follows the last compressed stream"));
                }
            }
        }
        Ok(0)
    }
}
