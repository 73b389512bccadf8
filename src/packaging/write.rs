//! Writes the package archive and the wheels.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::package::EntryPoint;

use super::FileDigest;
use super::layout::ArchiveLayout;
use super::paths::{ScannedFile, create_paths_json};
use super::portable::{Bundler, LibraryLocator};
use super::python::normalize_generated_sbom;
use super::relink::{RelinkOptions, relink_entry};
use super::scan::{check_for_secrets, create_scanner, scan_for_secrets};
use super::wheel_records::rewrite_wheel_records;
use crate::archive::{self, ArchiveOptions, Entry, ScanResult};
use crate::build::Build;
use crate::digest;
use crate::model::Package;
use crate::redact::Secrets;
use crate::wheel::{InstallScheme, Wheel};

pub(super) struct WriteOptions<'a> {
    pub package: &'a Package,
    /// The entry points whose launchers the installer creates.
    pub entry_points: &'a [EntryPoint],
    pub packaging: ArchiveOptions,
    pub rejects_prefix_in_binary: bool,
    pub secrets: &'a Secrets,
}

/// Writes `layout` to the archive at `path`. Each file is hashed and scanned as it is compressed, so the `RECORD`
/// files and `info/paths.json` are created during the write.
pub(super) fn write_package(
    layout: &ArchiveLayout,
    build: &Build,
    options: &WriteOptions,
    path: &Path,
    warnings: &mut Vec<String>,
) -> Result<FileDigest> {
    let WriteOptions { package, entry_points, packaging, rejects_prefix_in_binary, secrets } = *options;
    let scanner = create_scanner(&build.get_prefix(), secrets);
    let create_records =
        |scan_results: &[ScanResult]| rewrite_wheel_records(layout, scan_results, build, package, entry_points);
    let create_info = |entries: &[&Entry], scan_results: &[ScanResult]| {
        let files = entries.iter().zip(scan_results).map(|(entry, scan_result)| ScannedFile { entry, scan_result });
        let files = files.sorted_by_key(|file| &file.entry.path).collect_vec();
        for file in &files {
            check_for_secrets(file.entry, file.scan_result, secrets)?;
        }
        let mut info = layout.info().to_vec();
        info.push(create_paths_json(&files, build, &package.packaging, rejects_prefix_in_binary, warnings)?);
        scan_for_secrets(&info, &scanner, secrets)?;
        info.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(info)
    };
    archive::write_package(
        path,
        packaging,
        build.resolved.epoch,
        layout.entries(),
        &scanner,
        create_records,
        create_info,
    )?;
    digest_file(path)
}

/// The wheels of one build.
pub(super) struct WrittenWheels {
    pub digests: Vec<FileDigest>,
    /// As in `Products`.
    pub test_packages: Option<BTreeSet<String>>,
}

/// Writes `wheels` into `output_directory`. The binaries of one that is not made portable are relinked like those of
/// the package.
pub(super) fn write_wheels(
    wheels: &[Wheel],
    build: &Build,
    relink_options: &RelinkOptions,
    locate_library: LibraryLocator,
    secrets: &Secrets,
    output_directory: &Path,
) -> Result<WrittenWheels> {
    let prefix = build.get_prefix();
    let options = &build.unit.steps.wheel_options;
    let mut test_packages = BTreeSet::new();
    let mut write_wheel = |wheel: &Wheel| {
        let python = build.host.manifest.find_python().context("a wheel needs `python` in the host requirements")?;
        let scheme = InstallScheme { python: &python, prefix: &prefix };
        let mut contents = wheel.to_contents()?;
        let bundler = Bundler { build, rules: relink_options.rules, scheme: &scheme, locate_library };
        let is_bundled = !options.needs_conda
            && (!contents.is_pure() || (!relink_options.is_noarch && bundler.has_only_native_binaries(&contents)?));
        let distribution = contents.distribution().to_owned();
        for entry in &mut contents.entries {
            // A static library only loses its timestamps.
            if !is_bundled || entry.path.ends_with(".a") {
                let installed_path = scheme.resolve_destination(&entry.path, &distribution)?;
                relink_entry(entry, &installed_path, relink_options)?;
            }
            normalize_generated_sbom(entry, build)?;
        }
        if let Some(label) = &options.local_version {
            contents.set_local_version(label)?;
        }
        if is_bundled {
            test_packages.extend(bundler.make_portable(&mut contents, &wheel.original_platform_tag)?);
        } else if !options.requires.is_empty() {
            contents
                .add_requirements(&options.requires.iter().map(|requirement| requirement.spec.clone()).collect_vec())?;
        }
        let check = |entry: &Entry, scan_result: &ScanResult| check_for_secrets(entry, scan_result, secrets);
        digest_file(&contents.write(
            output_directory,
            build.resolved.epoch,
            &create_scanner(&prefix, secrets),
            check,
        )?)
    };
    let describe_error = |wheel: &Wheel| format!("cannot write the wheel `{}`", wheel.file_name());
    let digests = wheels.iter().map(|wheel| write_wheel(wheel).with_context(|| describe_error(wheel))).try_collect()?;
    Ok(WrittenWheels { digests, test_packages: (!options.needs_conda && !wheels.is_empty()).then_some(test_packages) })
}

fn digest_file(path: &Path) -> Result<FileDigest> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok((file_name, digest::compute_file_sha256(path)?))
}
