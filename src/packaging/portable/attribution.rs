//! The licenses and the SBOM (PEP 770) of the libraries that a wheel bundles.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use crate::archive::Entry;
use crate::fs::ConfinedReader;
use crate::model::{LockedPackage, format_pypi_purl};
use crate::sbom::{Component, create_document, read_package_license};
use crate::wheel::WheelContents;

/// The conda package that a library comes from.
pub struct LibrarySource {
    pub package: LockedPackage,
    /// Contains the unpacked package.
    pub directory: PathBuf,
}

pub(super) struct BundledLibrary {
    /// In the wheel.
    pub path: String,
    /// Of the file before it was edited.
    pub sha256: String,
    /// `None` for a file that the script made.
    pub source: Option<LibrarySource>,
}

/// The license files of `source`. gcc's packages install theirs.
fn collect_licenses(source: &LibrarySource, dist_info: &str) -> Result<BTreeMap<String, Entry>> {
    let reader = ConfinedReader::from_directory(&source.directory);
    let mut entries = BTreeMap::new();
    let directories = ["info/licenses", "share/licenses"].map(Path::new);
    for directory in directories.into_iter().filter(|directory| reader.resolve_directory(directory).is_some()) {
        for (name, location) in reader.list_files(directory)? {
            let path = Path::new(dist_info).join("licenses/bundled").join(source.package.name()).join(name);
            let entry = Entry { executable: false, ..Entry::from_path(&path, &location)? };
            entries.insert(entry.path.clone(), entry);
        }
    }
    Ok(entries)
}

fn create_component(library: &BundledLibrary) -> Result<Component> {
    let mut component = Component::new_library(library.path.clone(), &library.path);
    component.add_digest("sha256", &library.sha256);
    if let Some(LibrarySource { package, directory }) = &library.source {
        component.name = package.name().to_owned();
        component.version = package.version().to_owned();
        component.purl = package.format_purl();
        component.set_license(&read_package_license(directory)?);
    }
    Ok(component)
}

pub(super) fn create_attribution_entries(contents: &WheelContents, libraries: &[BundledLibrary]) -> Result<Vec<Entry>> {
    let mut entries = BTreeMap::new();
    for source in libraries.iter().filter_map(|library| library.source.as_ref()) {
        entries.extend(collect_licenses(source, &contents.dist_info)?);
    }
    let name = contents.distribution().to_lowercase().replace(['_', '.'], "-");
    let purl = format_pypi_purl(&name, contents.version());
    let mut subject = Component::new_library(purl.clone(), &name);
    subject.version = contents.version().to_owned();
    subject.purl = purl;
    let components: Vec<Component> = libraries.iter().map(create_component).try_collect()?;
    let document = create_document(&subject, &components);
    let sbom = Entry::from_bytes(
        format!("{}/sboms/diecast.cdx.json", contents.dist_info),
        serde_json::to_vec_pretty(&document)?,
    );
    Ok(entries.into_values().chain([sbom]).collect())
}
