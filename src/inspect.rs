//! Reads the metadata and the file list of a package.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::archive::{self, Entry};
use crate::digest;
use crate::elf::{self, Elf};

const DOCUMENT_PATHS: [&str; 5] =
    ["info/about.json", "info/index.json", "info/paths.json", "info/recipe/build_record.json", "info/run_exports.json"];

#[derive(Debug, Serialize)]
pub struct Inspection {
    pub sha256: String,
    pub size: u64,
    pub index: Value,
    pub about: Value,
    pub run_exports: Value,
    pub files: Vec<InspectedFile>,
    /// Null for another builder's package.
    pub build_record: Value,
}

#[derive(Debug, Default, Serialize)]
pub struct InspectedFile {
    pub path: String,
    pub size: u64,
    pub executable: bool,
    /// The target, if the file is a symlink.
    #[serde(rename = "link")]
    pub symlink_target: Option<String>,
    /// `text` or `binary` if an installer replaces the prefix placeholder in the file.
    #[serde(rename = "prefix")]
    pub prefix_mode: Option<String>,
    pub rpath: Vec<String>,
    pub needed: Vec<String>,
}

/// Reads the package at `path`. A binary may be larger than memory, so each is extracted into `temp_directory`.
pub fn inspect_package(path: &Path, temp_directory: &Path) -> Result<Inspection> {
    let mut documents = BTreeMap::new();
    let mut files = BTreeMap::new();
    archive::visit_members(path, |member| {
        if DOCUMENT_PATHS.contains(&member.path.as_str()) {
            let document = serde_json::from_reader(BufReader::new(member.reader)).unwrap_or(Value::Null);
            documents.insert(member.path, document);
        } else {
            let link = member.link_target.map(|target| target.display().to_string());
            let executable = member.mode & 0o111 != 0 && link.is_none();
            let contents = inspect_contents(member.reader, temp_directory)?;
            files.insert(
                member.path.clone(),
                InspectedFile { path: member.path, executable, symlink_target: link, ..contents },
            );
        }
        Ok(())
    })?;
    let mut take_document = |stem: &str| documents.remove(&format!("info/{stem}.json")).unwrap_or_default();
    let paths_json = take_document("paths");
    // A file under `info/` is installed only if the manifest lists it.
    let entries = paths_json["paths"].as_array().into_iter().flatten();
    let manifest_paths: BTreeSet<&str> = entries.filter_map(|entry| entry["_path"].as_str()).collect();
    files.retain(|path, _| !path.starts_with("info/") || manifest_paths.contains(path.as_str()));
    set_prefix_modes(&mut files, &paths_json);
    let index = take_document("index");
    ensure!(index.is_object(), "`{}` has no `info/index.json`", path.display());
    Ok(Inspection {
        sha256: digest::compute_file_sha256(path)?,
        size: fs_err::metadata(path)?.len(),
        index,
        about: take_document("about"),
        run_exports: take_document("run_exports"),
        files: files.into_values().collect(),
        build_record: take_document("recipe/build_record"),
    })
}

/// Returns the `size`, `rpath` and `needed` of the file in `reader`. The other fields have their defaults.
fn inspect_contents(reader: &mut dyn Read, temp_directory: &Path) -> Result<InspectedFile> {
    let mut magic = Vec::new();
    reader.take(4).read_to_end(&mut magic)?;
    let mut contents = magic.as_slice().chain(reader);
    if magic != elf::MAGIC {
        let size = io::copy(&mut contents, &mut io::sink())?;
        return Ok(InspectedFile { size, ..InspectedFile::default() });
    }
    let file_name = Path::new("binary");
    let location = temp_directory.join(file_name);
    let size = io::copy(&mut contents, &mut fs_err::File::create(&location)?)?;
    let mut file = InspectedFile { size, ..InspectedFile::default() };
    if let Some(bytes) = Entry::from_path(file_name, &location)?.map_if_starts_with(elf::MAGIC)?
        && let Ok(Some(elf)) = Elf::parse(&bytes)
    {
        file.rpath = elf.rpath();
        file.needed = elf.needed();
    }
    Ok(file)
}

/// Copies to `files` the `file_mode` of each entry of `paths_json` that has a prefix placeholder.
fn set_prefix_modes(files: &mut BTreeMap<String, InspectedFile>, paths_json: &Value) {
    let Some(entries) = paths_json["paths"].as_array() else { return };
    for entry in entries {
        if entry["prefix_placeholder"].is_string()
            && let Some(file) = files.get_mut(entry["_path"].as_str().unwrap_or_default())
        {
            file.prefix_mode = Some(entry["file_mode"].as_str().unwrap_or("text").to_owned());
        }
    }
}
