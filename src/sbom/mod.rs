//! Takes a conda package; returns its software bill of materials in CycloneDX 1.6.
//!
//! The document is a function of the package's bytes and the options. A license that is fetched comes from a package
//! that the record pins by its digest.

mod components;
mod cyclonedx;
mod document;
mod inventory;
mod recorded;
mod unrecorded;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

pub use self::cyclonedx::{Component, create_document};
use self::inventory::{CondaPackage, Inventory};
use crate::fs::{self, ConfinedReader};
use crate::model::{LockedPackage, format_late_variable};
use crate::record::{BuildRecord, RECORD_PATH};
use crate::{archive, digest, parallel};

const INDEX_PATH: &str = "info/index.json";
const ABOUT_PATH: &str = "info/about.json";
const RENDERED_RECIPE_PATH: &str = "info/recipe/rendered_recipe.yaml";
const META_PATH: &str = "info/recipe/meta.yaml";
const FETCH_CONCURRENCY: usize = 8;

/// Returns the directory with the unpacked files of a package.
pub type PackageLocator<'a> = &'a (dyn Fn(&LockedPackage) -> Result<PathBuf> + Sync);

pub struct SbomOptions<'a> {
    /// The name or URL of the channel that has the package and the other outputs of its recipe.
    pub channel: Option<&'a str>,
    /// If set, the licenses that the record lacks are read from the packages themselves.
    pub locate_package: Option<PackageLocator<'a>>,
}

/// The license that the package in `directory` states, or an empty string.
pub fn read_package_license(directory: &Path) -> Result<String> {
    let index: Value = serde_json::from_slice(&ConfinedReader::from_directory(directory).read(INDEX_PATH)?)?;
    Ok(index["license"].as_str().unwrap_or_default().to_owned())
}

pub fn create_sbom(path: &Path, options: &SbomOptions) -> Result<Value> {
    let normalize_channel = |channel| {
        unrecorded::normalize_channel(channel)
            .context("a PURL needs the name or the URL of a channel that is not local")
    };
    let channel = options.channel.map(normalize_channel).transpose()?;
    let files =
        archive::read_info_files(path, &[INDEX_PATH, ABOUT_PATH, RECORD_PATH, RENDERED_RECIPE_PATH, META_PATH])?;
    let describe_error = || format!("cannot describe `{}`", path.display());
    let index = parse_json(&files, INDEX_PATH).with_context(describe_error)?;
    let subject = read_subject(path, &index, channel.clone()).with_context(describe_error)?;
    let mut inventory = take_inventory(&files).with_context(describe_error)?;
    let packages = inventory.stages.iter_mut().flat_map(|stage| &mut stage.packages).map(|(_, package)| package);
    parallel::try_map(FETCH_CONCURRENCY, packages.collect(), |package: &mut CondaPackage| {
        let Some(locked) = &package.locked else { return Ok(()) };
        if locked.is_sibling() {
            package.channel.clone_from(&channel);
        } else if let Some(locate_package) = options.locate_package.filter(|_| package.license.is_empty()) {
            package.license = read_package_license(&locate_package(locked)?)?;
        }
        Ok(())
    })?;
    let about = parse_json(&files, ABOUT_PATH).unwrap_or_default();
    let patch_digests = compute_patch_digests(path, &inventory)?;
    Ok(document::describe_package(&subject, &index, &about, &inventory, &patch_digests))
}

fn parse_json(files: &BTreeMap<&str, Vec<u8>>, name: &str) -> Result<Value> {
    let bytes = files.get(name).with_context(|| format!("it has no `{name}`"))?;
    serde_json::from_slice(bytes).with_context(|| format!("`{name}` is not valid"))
}

fn read_subject(path: &Path, index: &Value, channel: Option<String>) -> Result<CondaPackage> {
    let get_text = |key: &str| index[key].as_str().map(str::to_owned);
    let get_required = |key: &str| get_text(key).with_context(|| format!("`{INDEX_PATH}` has no `{key}`"));
    Ok(CondaPackage {
        name: get_required("name")?,
        version: get_required("version")?,
        build: get_required("build")?,
        subdir: get_text("subdir").unwrap_or_default(),
        channel,
        digests: vec![("sha256".to_owned(), digest::compute_file_sha256(path)?)],
        license: get_text("license").unwrap_or_default(),
        locked: None,
    })
}

fn take_inventory(files: &BTreeMap<&str, Vec<u8>>) -> Result<Inventory> {
    let parse_yaml = |name: &str| {
        let bytes = files.get(name).with_context(|| format!("it has no `{name}`"))?;
        yaml_serde::from_slice::<Value>(bytes).with_context(|| format!("`{name}` is not valid"))
    };
    let rendered = parse_yaml(RENDERED_RECIPE_PATH);
    match files.get(RECORD_PATH) {
        Some(bytes) => recorded::take_inventory(&BuildRecord::parse(bytes)?, &rendered?),
        None => {
            Ok(unrecorded::take_inventory(&rendered.unwrap_or_default(), &parse_yaml(META_PATH).unwrap_or_default()))
        }
    }
}

/// The SHA-256 of each patch of `inventory` that the package at `path` stores, by its name in the recipe.
fn compute_patch_digests(path: &Path, inventory: &Inventory) -> Result<BTreeMap<String, String>> {
    let mut members = BTreeMap::new();
    for name in inventory.stages.iter().flat_map(|stage| &stage.sources).flat_map(|source| &source.patches) {
        let relative_path = fs::normalize_path(Path::new(&name.replace(&format_late_variable("RECIPE_DIR"), ".")));
        members.extend(relative_path.map(|path| (name, format!("info/recipe/{}", path.display()))));
    }
    if members.is_empty() {
        return Ok(BTreeMap::new());
    }
    let files = archive::read_info_files(path, &Vec::from_iter(members.values().map(String::as_str)))?;
    // A symlink has no contents.
    let compute_digest =
        |member: &str| files.get(member).filter(|bytes| !bytes.is_empty()).map(|bytes| digest::compute_sha256(bytes));
    Ok(members.iter().filter_map(|(name, member)| Some((name.to_string(), compute_digest(member)?))).collect())
}
