//! Checks that a package or a wheel is intact: every checksum of its container and of its compressed streams, and
//! its files against its own manifest.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bzip2::read::MultiBzDecoder;
use itertools::Itertools;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tar::EntryType;
use zip::ZipArchive;

use crate::digest;

const PATHS_JSON: &str = "info/paths.json";
/// The largest window that zstd's long-distance mode writes.
const MAX_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy)]
enum FileContent {
    Regular { sha256: [u8; 32], size: u64 },
    Symlink,
}

#[derive(Default)]
struct PackageContents {
    files: BTreeMap<String, FileContent>,
    paths_json: Option<Vec<u8>>,
}

#[derive(Deserialize)]
struct PathsJson {
    paths: Vec<PathsEntry>,
}

#[derive(Deserialize)]
struct PathsEntry {
    #[serde(rename = "_path")]
    path: String,
    path_type: Option<String>,
    sha256: Option<String>,
    size_in_bytes: Option<u64>,
}

impl PathsEntry {
    /// Compares this entry with `content`, the file that the archive has at its path.
    fn check_content(&self, content: Option<&FileContent>) -> Result<()> {
        let path = &self.path;
        match (self.path_type.as_deref(), content) {
            (Some("directory"), _) | (Some("softlink") | None, Some(FileContent::Symlink)) => Ok(()),
            (_, None) => bail!("`{path}` is in `{PATHS_JSON}`, but not in the archive"),
            (Some("softlink"), _) | (_, Some(FileContent::Symlink)) => {
                bail!("the file type of `{path}` differs from its `path_type` in `{PATHS_JSON}`")
            }
            (_, Some(FileContent::Regular { sha256, size })) => self.check_regular_file(&hex::encode(sha256), *size),
        }
    }

    fn check_regular_file(&self, actual_sha256: &str, actual_size: u64) -> Result<()> {
        let path = &self.path;
        if let Some(expected) = &self.sha256 {
            ensure!(
                expected.eq_ignore_ascii_case(actual_sha256),
                "the sha256 of `{path}` differs from `{PATHS_JSON}`: expected {expected}, actual {actual_sha256}"
            );
        }
        if let Some(expected) = self.size_in_bytes {
            ensure!(
                expected == actual_size,
                "the size of `{path}` differs from `{PATHS_JSON}`: expected {expected}, actual {actual_size}"
            );
        }
        Ok(())
    }
}

/// Decompresses a `.conda`, `.tar.bz2` or `.whl` file completely, and fails if it is damaged.
pub fn verify_archive(path: &Path) -> Result<()> {
    let file = BufReader::with_capacity(1 << 17, fs_err::File::open(path)?);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let result = if name.ends_with(".whl") {
        verify_wheel(file, &name)
    } else if name.ends_with(".conda") {
        verify_conda(file)
    } else {
        verify_tar_bz2(file)
    };
    result.with_context(|| format!("`{}` is damaged", path.display()))
}

fn hash_content(reader: impl Read) -> io::Result<FileContent> {
    let mut hasher = Sha256::new();
    let mut size = 0;
    digest::for_each_chunk(reader, |chunk| {
        hasher.update(chunk);
        size += chunk.len() as u64;
    })?;
    Ok(FileContent::Regular { sha256: hasher.finalize().into(), size })
}

/// Reads `reader` to its end, since a decoder verifies its checksum only there.
fn drain_reader(mut reader: impl Read) -> io::Result<()> {
    io::copy(&mut reader, &mut io::sink())?;
    Ok(())
}

fn normalize_path(path: &str) -> String {
    path.trim_start_matches("./").to_owned()
}

fn verify_conda(file: impl Read + Seek) -> Result<()> {
    let mut zip = ZipArchive::new(file)?;
    let mut contents = PackageContents::default();
    let mut components = Vec::new();
    for index in 0..zip.len() {
        let mut member = zip.by_index(index)?;
        let name = member.name()?.to_string();
        let component = ["info-", "pkg-"].into_iter().find(|prefix| name.starts_with(prefix));
        if let Some(component) = component
            && name.ends_with(".tar.zst")
        {
            let mut decoder = zstd::Decoder::new(&mut member)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            contents.read_tar(decoder).with_context(|| format!("cannot read `{name}`"))?;
            components.push(component);
        }
        drain_reader(member).with_context(|| format!("cannot read `{name}`"))?;
    }
    components.sort_unstable();
    ensure!(components == ["info-", "pkg-"], "expected one `info-*.tar.zst` and one `pkg-*.tar.zst`");
    contents.compare_with_manifest()
}

fn verify_tar_bz2(file: impl Read) -> Result<()> {
    let mut contents = PackageContents::default();
    contents.read_tar(MultiBzDecoder::new(file))?;
    contents.compare_with_manifest()
}

impl PackageContents {
    fn read_tar(&mut self, reader: impl Read) -> Result<()> {
        let mut tar = tar::Archive::new(reader);
        for entry in tar.entries()? {
            let mut entry = entry?;
            let path = normalize_path(&entry.path()?.to_string_lossy());
            let content = match entry.header().entry_type() {
                EntryType::Directory | EntryType::XGlobalHeader => continue,
                EntryType::Symlink => FileContent::Symlink,
                EntryType::Link => {
                    let target = normalize_path(&entry.link_name()?.unwrap_or_default().to_string_lossy());
                    *self.files.get(&target).with_context(|| format!("the hard link `{path}` has no target"))?
                }
                _ if path == PATHS_JSON => {
                    let bytes = self.paths_json.insert(Vec::new());
                    entry.read_to_end(bytes)?;
                    hash_content(bytes.as_slice())?
                }
                _ => hash_content(&mut entry)?,
            };
            self.files.insert(path, content);
        }
        Ok(drain_reader(tar.into_inner())?)
    }

    fn compare_with_manifest(mut self) -> Result<()> {
        // Old packages have no manifest with digests.
        let Some(bytes) = &self.paths_json else { return Ok(()) };
        let manifest: PathsJson = serde_json::from_slice(bytes).with_context(|| format!("invalid `{PATHS_JSON}`"))?;
        for entry in &manifest.paths {
            entry.check_content(self.files.get(&normalize_path(&entry.path)))?;
        }
        for entry in &manifest.paths {
            self.files.remove(&normalize_path(&entry.path));
        }
        if let Some(path) = self.files.keys().find(|path| !path.starts_with("info/")) {
            bail!("`{path}` is in the archive, but not in `{PATHS_JSON}`");
        }
        Ok(())
    }
}

/// The project and the version at the start of a wheel's file name or `.dist-info` name, without separators.
fn normalize_distribution(name: &str) -> String {
    let project_and_version = name.split('-').take(2).join("-");
    project_and_version.replace(['_', '.', '+', '!'], "").to_lowercase()
}

fn verify_wheel(file: impl Read + Seek, file_name: &str) -> Result<()> {
    let mut zip = ZipArchive::new(file)?;
    let mut files = BTreeMap::new();
    for index in 0..zip.len() {
        let member = zip.by_index(index)?;
        let name = member.name()?.to_string();
        if !member.is_dir() {
            let content = hash_content(member).with_context(|| format!("cannot read `{name}`"))?;
            files.insert(name, content);
        }
    }
    let distribution = files
        .keys()
        .filter_map(|path| path.strip_suffix(".dist-info/RECORD"))
        .find(|stem| !stem.contains('/') && normalize_distribution(stem) == normalize_distribution(file_name))
        .context("it has no `.dist-info/RECORD` for the project and the version in its file name")?;
    let record_path = format!("{distribution}.dist-info/RECORD");
    let mut record =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(zip.by_name(&record_path)?);
    for row in record.records() {
        let row = row.context("invalid `RECORD`")?;
        let path = row.get(0).unwrap_or_default();
        check_record_row(path, row.get(1).unwrap_or_default(), files.remove(path))?;
    }
    // `RECORD` cannot list its signatures, `RECORD.jws` and `RECORD.p7s`.
    if let Some(path) = files.keys().find(|path| !path.starts_with(&record_path)) {
        bail!("`{path}` is in the archive, but not in `RECORD`");
    }
    Ok(())
}

/// Compares the `digest` that `RECORD` has for `path` with `content`, the file that the wheel has at that path.
fn check_record_row(path: &str, digest: &str, content: Option<FileContent>) -> Result<()> {
    let Some(content) = content else {
        ensure!(digest.is_empty() || path.ends_with('/'), "`{path}` is in `RECORD`, but not in the archive");
        return Ok(());
    };
    if let FileContent::Regular { sha256, .. } = content
        && let Some(expected) = digest.strip_prefix("sha256=")
    {
        let actual = BASE64_URL_SAFE_NO_PAD.encode(sha256);
        ensure!(
            actual == expected.trim_end_matches('='),
            "the sha256 of `{path}` differs from `RECORD`: expected {expected}, actual {actual}"
        );
    }
    Ok(())
}
