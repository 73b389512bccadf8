//! Collects the local files to publish, and determines the path of each in the channel.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rattler_conda_types::Subdir;

use super::wheels;
use crate::index::{Entry, Index, IndexSummary, LoggedFile, is_package};
use crate::record::STATE_DIRECTORY;
use crate::record::artifact_metadata::ArtifactMetadata;
use crate::{archive, digest};

/// How many levels a built wheel is below its output directory.
const WHEEL_DEPTH: usize = 4;

/// A local file to publish.
pub struct PublishItem {
    pub(super) source: PathBuf,
    /// The destination, relative to the root of the channel.
    pub(super) path: String,
    pub(super) sha256: String,
    pub(super) kind: ItemKind,
}

pub(super) enum ItemKind {
    Package {
        subdir: Subdir,
        file_name: String,
        entry: Arc<Entry>,
    },
    /// `package` is the one from the same build, if that is known.
    Wheel {
        package: Option<BuildPackage>,
    },
}

pub(super) struct BuildPackage {
    /// In the channel.
    pub path: String,
    build_number: u64,
}

impl PublishItem {
    /// The package `file_name` in `output_directory`, and the wheels from the same build. `index_keys` are the variant
    /// keys that choose their index, instead of all that distinguish the build.
    pub fn collect_from_build(
        output_directory: &Path,
        subdir: Subdir,
        file_name: &str,
        entry: &Arc<Entry>,
        index_keys: Option<&[String]>,
    ) -> Result<Vec<Self>> {
        let metadata = ArtifactMetadata::read(output_directory, entry.sha256());
        let mut items =
            vec![Self::from_package(output_directory.join(subdir.as_str()).join(file_name), entry.clone())?];
        let variant = metadata.format_index_name(index_keys);
        for wheel in &metadata.wheels {
            items.push(Self::from_wheel(output_directory.join(wheel), &variant, Some((&items[0].path, entry)))?);
        }
        Ok(items)
    }

    /// The items at `path`, which is a package, a wheel, or an output directory.
    pub fn collect_from_path(path: &Path) -> Result<Vec<Self>> {
        if fs_err::metadata(path)?.is_dir() {
            return Self::collect_from_directory(path);
        }
        let name = path.to_string_lossy();
        if name.ends_with(".whl") {
            let item = match Self::find_built_wheel(path)? {
                Some(item) => item,
                None => Self::from_wheel(path.to_owned(), wheels::DEFAULT_VARIANT, None)?,
            };
            return Ok(vec![item]);
        }
        ensure!(is_package(&name), "`{name}` is neither a conda package nor a wheel");
        let entry = Entry::read(path, &BTreeSet::new())?;
        Ok(vec![Self::from_package(path.to_owned(), Arc::new(entry))?])
    }

    /// Gives a wheel its name in a Python index that has no variants. A rebuild has its build number as its build tag.
    pub(super) fn into_index_upload(self) -> Result<Self> {
        let ItemKind::Wheel { package } = &self.kind else { return Ok(self) };
        let build_tag = package
            .as_ref()
            .map(|package| package.build_number)
            .filter(|number| *number > 0)
            .map(|number| number.to_string());
        let name = wheels::WheelName::parse(&self.source.file_name().unwrap_or_default().to_string_lossy())?;
        Ok(Self { path: name.format_file_name(build_tag.as_deref()), ..self })
    }

    pub(super) fn to_logged_file(&self, was_present: bool) -> LoggedFile {
        let package = match &self.kind {
            ItemKind::Wheel { package } => package.as_ref().map(|package| package.path.clone()),
            ItemKind::Package { .. } => None,
        };
        LoggedFile { path: self.path.clone(), sha256: self.sha256.clone(), package, was_present }
    }

    pub(super) fn is_wheel(&self) -> bool {
        matches!(self.kind, ItemKind::Wheel { .. })
    }

    /// The entry of a package in an output directory comes from a cache, so the file is verified before its upload.
    pub(super) fn verify_source(&self) -> Result<()> {
        let actual = digest::compute_file_sha256(&self.source)?;
        ensure!(
            actual == self.sha256,
            "`{}` is damaged or has changed: expected sha256 {}, actual {actual}",
            self.source.display(),
            self.sha256
        );
        if let ItemKind::Package { entry, .. } = &self.kind
            && !entry.is_verified
        {
            archive::verify_archive(&self.source)?;
        }
        Ok(())
    }

    fn from_package(source: PathBuf, entry: Arc<Entry>) -> Result<Self> {
        let file_name = source.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let subdir: Subdir = entry
            .get_string("subdir")
            .parse()
            .with_context(|| format!("`{file_name}` has no valid `subdir` in its `info/index.json`"))?;
        entry.check_location(subdir, &file_name)?;
        Ok(Self {
            source,
            path: format!("{subdir}/{file_name}"),
            sha256: entry.sha256().to_owned(),
            kind: ItemKind::Package { subdir, file_name, entry },
        })
    }

    /// `package` has the path and the entry of the conda package from the same build, if that is known.
    fn from_wheel(source: PathBuf, variant: &str, package: Option<(&str, &Entry)>) -> Result<Self> {
        let file_name = source.file_name().unwrap_or_default().to_string_lossy();
        let build_tag =
            package.map(|(_, entry)| wheels::format_build_tag(entry.build_number(), entry.get_string("build")));
        let path = wheels::build_channel_path(&file_name, variant, build_tag.as_deref())?;
        archive::verify_archive(&source)?;
        let sha256 = digest::compute_file_sha256(&source)?;
        let package =
            package.map(|(path, entry)| BuildPackage { path: path.to_owned(), build_number: entry.build_number() });
        Ok(Self { source, path, sha256, kind: ItemKind::Wheel { package } })
    }

    /// The packages and wheels in `output_directory` that are not yanked. Fails if it has no package, or an invalid one.
    fn collect_from_directory(output_directory: &Path) -> Result<Vec<Self>> {
        let mut summary = IndexSummary::default();
        let index = Index::open_read_only(output_directory);
        let packages_by_subdir = index.scan_packages(&mut summary)?;
        let withdrawn_paths = index.list_withdrawn_paths()?;
        if let Some(error) = summary.errors.into_iter().next() {
            return Err(error);
        }
        let mut items = Vec::new();
        for (subdir, packages) in &packages_by_subdir {
            for (file_name, entry) in
                packages.iter().filter(|(name, _)| !withdrawn_paths.contains(&format!("{subdir}/{name}")))
            {
                items.extend(Self::collect_from_build(output_directory, *subdir, file_name, entry, None)?);
            }
        }
        ensure!(!items.is_empty(), "`{}` contains no packages", output_directory.display());
        Ok(items)
    }

    /// The wheel at `path` with the variant and the build tag of its build, if it is still in an output directory.
    fn find_built_wheel(path: &Path) -> Result<Option<Self>> {
        let path = fs_err::canonicalize(path)?;
        let Some(output_directory) = path.ancestors().nth(WHEEL_DEPTH) else { return Ok(None) };
        if !output_directory.join(STATE_DIRECTORY).is_dir() {
            return Ok(None);
        }
        let items = Self::collect_from_directory(output_directory)?;
        Ok(items.into_iter().find(|item| item.source == path))
    }
}
