//! A wheel as a list of entries, which can be edited without touching the files that the conda package shares.

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use regex::regex;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::metadata::{WheelRecord, replace_platform_tag};
use super::tags::Tags;
use crate::archive::{self, Content, Entry, ScanResult, Scanner};
use crate::fs;

/// Larger entries are compressed in parallel, each into a temporary archive.
const MIN_PARALLEL_BYTES: u64 = 256 << 10;
const DEFAULT_LEVEL: u32 = 6;
/// Bundled libraries are most of the time, and have lost more in debug information than a lower level costs.
const LIBRARY_LEVEL: u32 = 4;

pub struct WheelContents {
    /// Without `RECORD`.
    pub entries: Vec<Entry>,
    /// The name of the `.dist-info` directory.
    pub dist_info: String,
    /// The start of the file name: `name-version`, and the build tag if there is one.
    pub(super) stem: String,
    pub(super) tags: Tags,
}

impl WheelContents {
    /// The project name, as the file name spells it.
    pub fn distribution(&self) -> &str {
        self.stem.split('-').next().unwrap_or_default()
    }

    pub fn version(&self) -> &str {
        self.stem.split('-').nth(1).unwrap_or_default()
    }

    /// Whether its ABI tag is that of one minor version.
    pub fn is_for_one_python(&self) -> bool {
        self.tags.abi.starts_with("cp")
    }

    pub fn is_pure(&self) -> bool {
        self.tags.platform == "any"
    }

    fn edit_metadata_file(&mut self, name: &str, edit: impl FnOnce(&str) -> String) -> Result<()> {
        let path = format!("{}/{name}", self.dist_info);
        let entry = self.entries.iter_mut().find(|entry| entry.path == path);
        let entry = entry.with_context(|| format!("it has no `{path}`"))?;
        let text = String::from_utf8(entry.read(u64::MAX)?).with_context(|| format!("`{path}` is not UTF-8"))?;
        entry.content = Content::Bytes(edit(&text).into());
        Ok(())
    }

    /// `platform_tag` may list several tags, separated by dots.
    pub fn set_platform_tag(&mut self, platform_tag: &str) -> Result<()> {
        platform_tag.clone_into(&mut self.tags.platform);
        self.edit_metadata_file("WHEEL", |text| replace_platform_tag(text, platform_tag))
    }

    /// Adds each of `requirements` whose line the metadata lacks.
    pub fn add_requirements(&mut self, requirements: &[String]) -> Result<()> {
        self.edit_metadata_file("METADATA", |text| {
            let lines = requirements.iter().map(|requirement| format!("Requires-Dist: {requirement}\n"));
            let added: String = lines.filter(|line| !text.contains(line)).collect();
            let end = regex!(r"(?m)^Version:.*\n").find(text).map_or(0, |line| line.end());
            format!("{}{added}{}", &text[..end], &text[end..])
        })
    }

    /// Replaces the local part of the version with `label`, which is normalized.
    pub fn set_local_version(&mut self, label: &str) -> Result<()> {
        let public_version = self.version().split('+').next().unwrap_or_default();
        let version = format!("{public_version}+{label}");
        let replace_line =
            |text: &str| regex!(r"(?m)^Version:[^\r\n]*").replace(text, format!("Version: {version}")).into_owned();
        self.edit_metadata_file("METADATA", replace_line)?;
        let old_base = self.dist_info.trim_end_matches(".dist-info").to_owned();
        let new_base = format!("{}-{version}", old_base.split('-').next().unwrap_or_default());
        for entry in &mut self.entries {
            if let Some(rest) = entry.path.strip_prefix(&old_base)
                && (rest.starts_with(".dist-info/") || rest.starts_with(".data/"))
            {
                entry.path = format!("{new_base}{rest}");
            }
        }
        self.dist_info = format!("{new_base}.dist-info");
        let mut components: Vec<&str> = self.stem.split('-').collect();
        components.splice(1..components.len().min(2), [version.as_str()]);
        self.stem = components.join("-");
        Ok(())
    }

    /// Writes the wheel file into `output_directory`, with the mtime `epoch`, and returns its path. `check_entry`
    /// receives each written entry with the result of `scanner`.
    pub fn write(
        mut self,
        output_directory: &Path,
        epoch: i64,
        scanner: &Scanner,
        check_entry: impl Fn(&Entry, &ScanResult) -> Result<()>,
    ) -> Result<PathBuf> {
        let metadata_prefix = format!("{}/", self.dist_info);
        self.entries.sort_by_cached_key(|entry| (entry.path.starts_with(&metadata_prefix), entry.path.clone()));
        let library_prefix = format!("{}.libs/", self.distribution());
        let temp_directory = tempfile::tempdir_in(output_directory)?;
        let compress_alone = |(index, entry): (usize, &Entry)| {
            if entry.size() < MIN_PARALLEL_BYTES {
                return Ok(None);
            }
            let path = temp_directory.path().join(index.to_string());
            let mut reader = scanner.wrap_reader(entry.open()?);
            let level = if entry.path.starts_with(&library_prefix) { LIBRARY_LEVEL } else { DEFAULT_LEVEL };
            let file = fs_err::File::create_new(&path)?.into_file();
            archive::write_single_entry(&file, &entry.path, create_options(entry, epoch)?, level, &mut reader)?;
            Ok(Some((path, reader.finish())))
        };
        let compressed: Vec<_> =
            self.entries.par_iter().with_max_len(1).enumerate().map(compress_alone).collect::<Result<_>>()?;

        let path = output_directory.join(format!("{}-{}.whl", self.stem, self.tags));
        let mut zip = ZipWriter::new(BufWriter::new(fs_err::File::create(&path)?));
        let mut record = WheelRecord::default();
        for (entry, compressed) in self.entries.iter().zip(compressed) {
            let scan_result = match compressed {
                Some((path, scan_result)) => {
                    zip.merge_archive(ZipArchive::new(fs_err::File::open(path)?)?)?;
                    scan_result
                }
                None => write_entry(&mut zip, entry, epoch, scanner)?,
            };
            check_entry(entry, &scan_result)?;
            record.add_row(&entry.path, Some((scan_result.sha256, entry.size())));
        }
        let record_path = format!("{metadata_prefix}RECORD");
        record.add_row(&record_path, None);
        let record_entry = Entry::from_bytes(record_path, record.to_bytes()?);
        let scan_result = write_entry(&mut zip, &record_entry, epoch, scanner)?;
        check_entry(&record_entry, &scan_result)?;
        zip.finish()?.flush()?;
        Ok(path)
    }
}

fn create_options(entry: &Entry, epoch: i64) -> Result<SimpleFileOptions> {
    Ok(archive::create_zip_options(epoch, entry.size())?.unix_permissions(fs::get_normalized_mode(entry.executable)))
}

fn write_entry(
    zip: &mut ZipWriter<impl Write + Seek>,
    entry: &Entry,
    epoch: i64,
    scanner: &Scanner,
) -> Result<ScanResult> {
    zip.start_file(&entry.path, create_options(entry, epoch)?)?;
    let mut reader = scanner.wrap_reader(entry.open()?);
    io::copy(&mut reader, zip)?;
    Ok(reader.finish())
}
