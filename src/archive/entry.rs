//! A file or a symlink to be written into a package or a wheel.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use memmap2::Mmap;

use crate::elf::Edits;
use crate::fs;

#[derive(Debug, Clone)]
pub struct Entry {
    /// The path in the archive.
    pub path: String,
    pub executable: bool,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub enum Content {
    /// A file on disk, which is never changed: the edits apply as it is read.
    File {
        source: PathBuf,
        /// The size of `source`, without the edits.
        size: u64,
        inode: u64,
        edits: Edits,
    },
    Bytes(Vec<u8>),
    /// A symlink, with its target.
    Symlink(PathBuf),
}

impl Entry {
    pub fn from_bytes(path: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), executable: false, content: Content::Bytes(bytes.into()) }
    }

    /// The entry `path` for the file or symlink `source`.
    pub fn from_path(path: &Path, source: &Path) -> Result<Self> {
        let name =
            path.to_str().with_context(|| format!("the name of {path:?} is not UTF-8, which a package needs"))?;
        let metadata = fs_err::symlink_metadata(source)?;
        let content = if metadata.is_symlink() {
            Content::Symlink(fs_err::read_link(source)?)
        } else if metadata.is_file() {
            let edits = Edits::default();
            Content::File { source: source.to_owned(), size: metadata.len(), inode: metadata.ino(), edits }
        } else {
            bail!("`{name}` is a pipe, a socket or a device, which a package cannot contain");
        };
        Ok(Self { path: name.to_owned(), executable: fs::is_executable(&metadata), content })
    }

    pub fn is_symlink(&self) -> bool {
        matches!(self.content, Content::Symlink(_))
    }

    /// The number of bytes after the edits. 0 for a symlink.
    pub fn size(&self) -> u64 {
        match &self.content {
            Content::File { size, edits, .. } => size + edits.appended_size(),
            Content::Bytes(bytes) => bytes.len() as u64,
            Content::Symlink(_) => 0,
        }
    }

    /// A reader of the bytes after the edits.
    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match &self.content {
            Content::File { source, size, edits, .. } => {
                let edited = EditingReader { file: fs_err::File::open(source)?.take(*size), edits, offset: 0 };
                let padding = io::repeat(0).take(edits.gap);
                Box::new(edited.chain(padding).chain(edits.tail.as_slice()))
            }
            Content::Bytes(bytes) => Box::new(bytes.as_slice()),
            Content::Symlink(_) => Box::new(io::empty()),
        })
    }

    /// Up to `limit` bytes from the start.
    pub fn read(&self, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size().min(limit) as usize);
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The bytes before any edit, if they start with `magic`. A file is memory-mapped, so only the pages that are
    /// read use memory.
    pub fn map_if_starts_with(&self, magic: &[u8]) -> Result<Option<Bytes>> {
        if self.read(magic.len() as u64)? != magic {
            return Ok(None);
        }
        Ok(match &self.content {
            Content::File { source, .. } => {
                let file = fs_err::File::open(source)?;
                // SAFETY: the file is diecast's own, and every process that could change it has ended.
                let mapping = unsafe { Mmap::map(file.file()) }?;
                Some(Bytes::from_owner(mapping))
            }
            Content::Bytes(bytes) => Some(bytes.clone().into()),
            Content::Symlink(_) => None,
        })
    }

    /// Replaces the edits of a file, or applies `new_edits` to bytes in memory.
    pub fn apply_edits(&mut self, new_edits: Edits) {
        match &mut self.content {
            Content::File { edits, .. } => *edits = new_edits,
            Content::Bytes(bytes) => {
                new_edits.apply(0, bytes);
                bytes.resize(bytes.len() + new_edits.gap as usize, 0);
                bytes.extend(new_edits.tail);
            }
            Content::Symlink(_) => {}
        }
    }
}

/// Reads `file` with `edits.changes` applied.
struct EditingReader<'a> {
    file: io::Take<fs_err::File>,
    edits: &'a Edits,
    offset: u64,
}

impl Read for EditingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.file.read(buffer)?;
        if byte_count == 0 && !buffer.is_empty() && self.file.limit() > 0 {
            let path = self.file.get_ref().path();
            return Err(io::Error::other(format!("`{}` shrank while it was read", path.display())));
        }
        self.edits.apply(self.offset, &mut buffer[..byte_count]);
        self.offset += byte_count as u64;
        Ok(byte_count)
    }
}
