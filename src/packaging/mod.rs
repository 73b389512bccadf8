//! Takes a finished build; selects its files, makes them relocatable, and writes the package.
//!
//! Each stage is a function that consumes the type that the previous stage returns and that no other code can
//! construct, so the compiler enforces their order. [`Packager::write_products`] lists the stages.
//!
//! No file on disk is modified: every edit is recorded in an [`Entry`] and applied as the entry is read.

mod attachments;
mod bytecode;
mod file_selection;
mod info;
mod layout;
mod licenses;
mod link_check;
mod loader;
mod paths;
mod portable;
mod post_process;
mod python;
mod relink;
mod rendered_recipe;
mod scan;
mod shebang;
mod test_files;
mod wheel_records;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::archive::{ArchiveOptions, Entry};
use crate::build::{Build, Wheels};
use crate::elf::Architecture;
use crate::model::{Package, PackageId, Severity, Strictness, Test};
use crate::redact::Secrets;
use crate::resolve::Dependencies;
use attachments::collect_attachments;
use bytecode::compile_bytecode;
use file_selection::select_files;
use info::{Metadata, create_metadata_entries};
use layout::create_layout;
use licenses::collect_licenses;
pub use licenses::{LicenseDirectory, find_license_files};
pub use link_check::UnresolvedLibrary;
use link_check::{LinkCheckOptions, check_links};
pub use portable::{LibraryLocator, LibrarySource};
use post_process::post_process_files;
use python::normalize_python_files;
use relink::{RelinkOptions, relink_binaries};
use shebang::relocate_shebangs;
use test_files::collect_tests;
use write::{WriteOptions, write_package, write_wheels};

/// The inputs from which one package is made.
pub struct Packager<'a> {
    pub build: &'a Build<'a>,
    pub package: &'a Package,
    pub id: &'a PackageId,
    pub dependencies: &'a Dependencies,
    /// For each dependency that comes from a run export, the name of the exporting package.
    pub exporters: BTreeMap<String, String>,
    /// The package's tests, with their pins resolved to plain specs.
    pub tests: &'a [Test],
    pub archive_options: ArchiveOptions,
    pub strictness: Strictness,
    pub secrets: &'a Secrets,
    pub extra_meta: &'a BTreeMap<String, Value>,
    /// The recipe's files and the build record, under `info/recipe`.
    pub recipe: Vec<Entry>,
    pub license_directory: LicenseDirectory,
    pub locate_library: LibraryLocator<'a>,
}

/// A file's name and SHA-256.
pub type FileDigest = (String, String);

/// The result of packaging. All its files are in one directory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Products {
    pub package: FileDigest,
    pub wheels: Vec<FileDigest>,
    /// The conda packages that supply what the wheels expect of a system or of other wheels. `None` if the wheels are
    /// not tested.
    pub wheel_test_packages: Option<BTreeSet<String>>,
    pub warnings: Vec<String>,
    pub unresolved_libraries: Vec<UnresolvedLibrary>,
}

/// The files of a package, by their path in the prefix.
type Payload = BTreeMap<String, Entry>;

impl Packager<'_> {
    /// Writes the package, and those of `wheels` that the build produced, into `output_directory`.
    pub fn write_products(&self, wheels: &Wheels, output_directory: &Path) -> Result<Products> {
        let Self { build, package, id, dependencies, secrets, .. } = *self;
        let options = &package.packaging;
        let sandbox = build.context.sandbox;
        let prefix = build.get_prefix();
        // The binaries of an output with a `target` run on that platform, if diecast knows its architecture.
        let target_subdir = package.target_subdir.filter(|subdir| Architecture::from_subdir(*subdir).is_ok());
        let binary_platform = target_subdir.unwrap_or(build.unit.platforms.host);
        let relink_options = RelinkOptions {
            rules: options,
            prefix: Path::new(&prefix),
            host_platform: binary_platform,
            is_noarch: package.noarch.is_some(),
        };
        let link_check_options = LinkCheckOptions {
            rules: options,
            depends: &dependencies.depends,
            exporters: &self.exporters,
            rejects_overdepending: options.overdepending == Severity::Error
                || self.strictness.overdepending == Some(true),
        };
        let mut warnings = Vec::new();

        let files = select_files(build, &package.files, &package.link_scripts, &id.name, &mut warnings)?;
        let (files, entry_points) = normalize_python_files(files, build, package, &wheels.entry_points, &mut warnings)?;
        let files = post_process_files(files, &options.post_process)?;
        let files = relocate_shebangs(files, sandbox, &prefix, &dependencies.depends)?;
        let files = relink_binaries(files, &relink_options, id.subdir, &mut warnings)?;
        let (files, unresolved_libraries) = check_links(files, build, &link_check_options)?;
        let files = compile_bytecode(files, build, package, id)?;

        let tests = collect_tests(self.tests, build, &id.name, &mut warnings)?;
        let metadata = Metadata {
            package,
            id,
            dependencies,
            entry_points: &entry_points,
            extra_meta: self.extra_meta,
            recipe: &self.recipe,
        };
        let mut info = tests.info;
        info.extend(create_metadata_entries(&metadata, build, secrets, &mut warnings)?);
        info.extend(collect_licenses(&package.about.license_files, build, &self.license_directory)?);
        for entry in collect_attachments(package, build)? {
            let is_taken = entry.path == "info/paths.json" || info.iter().any(|other| other.path == entry.path);
            ensure!(!is_taken, "`readme` or `prelink_message` would replace `{}`", entry.path);
            info.push(entry);
        }
        let layout = create_layout(files, tests.payload, info, package.is_python_independent());

        let write_options = WriteOptions {
            package,
            entry_points: &entry_points,
            packaging: self.archive_options,
            rejects_prefix_in_binary: self.strictness.prefix_in_binary,
            secrets,
        };
        let path = output_directory.join(format!("{id}{}", self.archive_options.extension()));
        let package = write_package(&layout, build, &write_options, &path, &mut warnings)?;
        let wheels =
            write_wheels(&wheels.built, build, &relink_options, self.locate_library, secrets, output_directory)?;
        Ok(Products {
            package,
            wheels: wheels.digests,
            wheel_test_packages: wheels.test_packages,
            warnings,
            unresolved_libraries,
        })
    }
}

/// Formats the first three of `items` in backticks, followed by the number of the remaining ones.
pub fn format_examples<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let examples = items.by_ref().take(3).map(|item| format!("`{item}`")).join(", ");
    match items.count() {
        0 => examples,
        remaining_count => format!("{examples} and {remaining_count} more"),
    }
}

/// Whether `path` exists in the host prefix of `build`, whichever package or script installed it.
fn exists_in_prefix(build: &Build, path: impl AsRef<Path>) -> bool {
    build.create_reader().resolve(Path::new(&build.get_prefix()).join(path)).is_some()
}

/// Removes the null members of the JSON object `value`, and sorts its keys. Nested objects are unchanged.
fn normalize_object(mut value: Value) -> Value {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, member| !member.is_null());
        object.sort_keys();
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_three_examples_are_listed() {
        let cases = [(0, ""), (1, "`0`"), (3, "`0`, `1`, `2`"), (5, "`0`, `1`, `2` and 2 more")];
        for (item_count, expected) in cases {
            assert_eq!(format_examples(0..item_count), expected);
        }
    }
}
