//! The packages that a channel's outputs are compared with: those that are published, and those that are built.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::recipe_summary::PlannedOutput;
use crate::index::{Entry, Packages};
use crate::model::Variant;
use crate::publish::Target;

/// A package in the output directory or in the published channel.
#[derive(Clone)]
pub struct ExistingPackage {
    pub subdir: Subdir,
    pub file_name: String,
    pub entry: Arc<Entry>,
    pub is_published: bool,
}

impl ExistingPackage {
    pub fn list_all(packages: BTreeMap<Subdir, Packages>, is_published: bool) -> impl Iterator<Item = Self> {
        packages.into_iter().flat_map(move |(subdir, packages)| {
            packages.into_iter().map(move |(file_name, entry)| Self { subdir, file_name, entry, is_published })
        })
    }

    pub fn to_relative_path(&self) -> String {
        format!("{}/{}", self.subdir, self.file_name)
    }

    pub fn name(&self) -> &str {
        self.entry.get_string("name")
    }

    pub fn sha256(&self) -> &str {
        self.entry.sha256()
    }

    pub fn version(&self) -> &str {
        self.entry.get_string("version")
    }

    pub fn variant(&self) -> &Variant {
        self.entry.provenance.as_ref().map_or(&self.entry.variant, |provenance| &provenance.variant)
    }
}

#[derive(Default)]
pub struct Inventory {
    /// The published packages come first.
    pub packages: Vec<ExistingPackage>,
    /// As `SUBDIR/FILE`. The file can have been deleted.
    pub yanked_paths: BTreeSet<String>,
    pub yanked_digests: Arc<BTreeSet<String>>,
}

impl Inventory {
    /// A hosted service lists only the packages with the name, version and subdir of one of `outputs`.
    pub fn from_target(target: &Target, outputs: &[PlannedOutput]) -> Result<Self> {
        const CONTEXT: &str = "cannot read the published channel";
        let mut file_prefixes: BTreeMap<Subdir, Vec<String>> = BTreeMap::new();
        for PlannedOutput { output, version, .. } in
            outputs.iter().unique_by(|planned| (&planned.output.name, &planned.version, planned.output.subdir))
        {
            file_prefixes.entry(output.subdir).or_default().push(format!("{}-{version}-", output.name));
        }
        let packages =
            ExistingPackage::list_all(target.list_packages(&file_prefixes).context(CONTEXT)?, true).collect_vec();
        let yanked_paths = target.list_withdrawn_paths().context(CONTEXT)?;
        let yanked = packages.iter().filter(|package| yanked_paths.contains(&package.to_relative_path()));
        let yanked_digests = Arc::new(yanked.map(|package| package.sha256().to_owned()).collect());
        Ok(Self { packages, yanked_paths, yanked_digests })
    }

    /// The yanked path that `planned` has or would get. `same_name` is the package with its file name.
    pub fn find_yanked_path(&self, planned: &PlannedOutput, same_name: Option<&ExistingPackage>) -> Option<String> {
        if self.yanked_paths.is_empty() {
            return None;
        }
        let mut paths = Vec::from_iter(same_name.map(ExistingPackage::to_relative_path));
        if !same_name.is_some_and(|package| package.is_published) {
            let stem = format!("{}/{}", planned.output.subdir, planned.format_stem());
            paths.extend([".conda", ".tar.bz2"].map(|extension| format!("{stem}{extension}")));
        }
        paths.into_iter().find(|path| self.yanked_paths.contains(path))
    }
}
