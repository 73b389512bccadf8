//! Reads conda packages and wheels.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rattler_package_streaming::{ExtractResult, read, seek};
use zip::ZipArchive;

use super::layout::check_metadata_paths;

const UNKNOWN_EXTENSION: &str = "its name does not end in `.conda` or `.tar.bz2`";

/// A file or a link in an archive.
pub struct Member<'a> {
    pub path: String,
    pub mode: u32,
    /// The mtime in the archive's own representation, for comparison only.
    pub mtime: String,
    /// The target of a symlink or a hard link.
    pub link_target: Option<PathBuf>,
    pub reader: &'a mut dyn Read,
}

type Visitor<'a> = &'a mut dyn FnMut(Member) -> Result<()>;

/// The parts of a `.conda` package to read. The other formats are always read completely.
#[derive(PartialEq, Eq)]
enum Components {
    Info,
    InfoAndPayload,
}

/// Calls `visit` for each member of the package or wheel `path`, in the order of the archive.
pub fn visit_members(path: &Path, mut visit: impl FnMut(Member) -> Result<()>) -> Result<()> {
    visit_archive(path, Components::InfoAndPayload, &mut visit).with_context(|| format_read_error(path))
}

/// The contents of those of `names`, which are paths under `info/`, that the package `path` contains.
pub fn read_info_files<'a>(path: &Path, names: &[&'a str]) -> Result<BTreeMap<&'a str, Vec<u8>>> {
    let mut files = BTreeMap::new();
    let mut read_member = |member: Member| {
        if let Some(name) = names.iter().find(|name| member.path.trim_start_matches("./") == **name) {
            member.reader.read_to_end(files.entry(*name).or_default())?;
        }
        Ok(())
    };
    visit_archive(path, Components::Info, &mut read_member).with_context(|| format_read_error(path))?;
    Ok(files)
}

/// Unpacks the package `path` into `directory`, and returns the SHA-256 of the package in hexadecimal.
pub fn extract_package(path: &Path, directory: &Path) -> Result<String> {
    let result = extract_by_extension(path, directory).with_context(|| format_read_error(path))?;
    check_metadata_paths(directory).with_context(|| format_read_error(path))?;
    Ok(hex::encode(result.sha256))
}

fn extract_by_extension(path: &Path, directory: &Path) -> Result<ExtractResult> {
    let file = BufReader::with_capacity(1 << 17, fs_err::File::open(path)?);
    let name = path.to_string_lossy();
    let result = if name.ends_with(".conda") {
        // Some writers put the sizes after the data, and such a zip archive cannot be read as a stream.
        read::extract_conda_via_streaming(file, directory)
            .or_else(|_| read::extract_conda_via_buffering(fs_err::File::open(path)?, directory))
    } else if name.ends_with(".tar.bz2") {
        read::extract_tar_bz2(file, directory)
    } else {
        bail!(UNKNOWN_EXTENSION);
    };
    result.context("it is damaged, or cannot be unpacked")
}

fn format_read_error(path: &Path) -> String {
    format!("cannot read the package `{}`", path.display())
}

fn open_buffered(path: &Path) -> io::Result<BufReader<fs_err::File>> {
    fs_err::File::open(path).map(BufReader::new)
}

fn visit_archive(path: &Path, components: Components, visit: Visitor) -> Result<()> {
    let name = path.to_string_lossy();
    if name.ends_with(".conda") {
        visit_tar_members(seek::stream_conda_info(open_buffered(path)?)?, visit)?;
        if components == Components::InfoAndPayload {
            visit_tar_members(seek::stream_conda_content(open_buffered(path)?)?, visit)?;
        }
        Ok(())
    } else if name.ends_with(".tar.bz2") {
        visit_tar_members(read::stream_tar_bz2(open_buffered(path)?), visit)
    } else if name.ends_with(".whl") {
        visit_wheel_members(path, visit)
    } else {
        bail!(UNKNOWN_EXTENSION)
    }
}

fn visit_tar_members(mut tar: tar::Archive<impl Read>, visit: Visitor) -> Result<()> {
    for entry in tar.entries()? {
        let mut entry = entry?;
        let header = entry.header();
        if header.entry_type().is_dir() {
            continue;
        }
        let mode = header.mode()?;
        let mtime = header.mtime()?.to_string();
        let path = entry.path()?.to_string_lossy().into_owned();
        let link_target = entry.link_name()?.map(Cow::into_owned);
        visit(Member { path, mode, mtime, link_target, reader: &mut entry })?;
    }
    Ok(())
}

fn visit_wheel_members(path: &Path, visit: Visitor) -> Result<()> {
    let mut zip = ZipArchive::new(open_buffered(path)?)?;
    for index in 0..zip.len() {
        let mut file = zip.by_index(index)?;
        let path = file.name()?.to_string();
        let mode = file.unix_mode().unwrap_or(0) & 0o777;
        let mtime = file.last_modified().map(|mtime| mtime.to_string()).unwrap_or_default();
        visit(Member { path, mode, mtime, link_target: None, reader: &mut file })?;
    }
    Ok(())
}
