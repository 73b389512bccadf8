//! The input of one solve.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::package::{BuildString, DistArchiveIdentifier, RunExportsJson};
use rattler_conda_types::{PackageName, PackageRecord, RepoDataRecord, Subdir, VersionWithSource};

use super::specs::Dependencies;
use crate::model::{LOCAL_CHANNEL, Package, PackageId, SIBLING_CHANNEL, parse_spec_name};
use crate::record::EnvironmentRequest;
use crate::repodata::Channel;

/// A package that no channel lists: a sibling, or an archive under test.
#[derive(Debug, Clone)]
pub struct LocalCandidate {
    pub id: PackageId,
    pub record: PackageRecord,
    pub exports: RunExportsJson,
}

impl LocalCandidate {
    pub fn new(id: PackageId, package: &Package, dependencies: Dependencies) -> Self {
        let name = PackageName::new_unchecked(id.name.clone());
        let version: VersionWithSource = id.version.parse().expect("the recipe's version was validated");
        let mut record = PackageRecord::new(name, version, BuildString::new_unchecked(id.build.clone()));
        record.build_number = package.naming.build_number;
        record.subdir = id.subdir.to_string();
        record.flags = package.flags.iter().filter_map(|flag| flag.parse().ok()).collect();
        record.depends = dependencies.depends;
        record.constrains = dependencies.constrains;
        record.extra_depends = dependencies.extras;
        Self { id, record, exports: dependencies.exports }
    }

    pub(super) fn to_repodata_record(&self) -> Result<RepoDataRecord> {
        let file_name = format!("{}.conda", self.id);
        let identifier = DistArchiveIdentifier::try_from_filename(&file_name)
            .with_context(|| format!("`{file_name}` is not a valid file name"))?;
        Ok(RepoDataRecord {
            package_record: self.record.clone(),
            identifier,
            url: format!("file:///{file_name}").parse()?,
            channel: Some(SIBLING_CHANNEL.to_owned()),
        })
    }

    /// The dependencies and constraints, as a lock file stores them.
    fn format_requirements(&self) -> Vec<String> {
        let constraints = self.record.constrains.iter().map(|spec| format!("constrains {spec}"));
        self.record.depends.iter().cloned().chain(constraints).collect()
    }
}

#[derive(Clone)]
pub struct SolveRequest<'a> {
    /// The name of the environment in the lock and in messages.
    pub label: String,
    pub platform: Subdir,
    pub specs: Vec<String>,
    /// `None` selects the virtual packages of the host system.
    pub virtuals: Option<BTreeMap<String, String>>,
    pub local_candidates: Vec<LocalCandidate>,
    pub channels: &'a [Channel],
    /// Whether the solve reads the lock and is added to it.
    pub is_lockable: bool,
    /// A test environment needs no run exports, and may assume a GPU.
    pub is_test: bool,
}

impl SolveRequest<'_> {
    pub(super) fn has_spec_for(&self, package_name: &str) -> bool {
        self.specs.iter().any(|spec| parse_spec_name(spec) == package_name)
    }

    pub(super) fn list_sorted_specs(&self) -> Vec<String> {
        self.specs.iter().cloned().sorted().dedup().collect()
    }

    /// The normalized form of the request, which lock files store.
    pub(super) fn to_lock_request(&self) -> EnvironmentRequest {
        let channel_names = self.channels.iter().map(|channel| channel.name.clone());
        let siblings =
            self.local_candidates.iter().map(|candidate| (candidate.id.to_string(), candidate.format_requirements()));
        EnvironmentRequest {
            platform: self.platform,
            specs: self.list_sorted_specs(),
            channels: channel_names.filter(|name| name != LOCAL_CHANNEL).collect(),
            virtuals: self.virtuals.clone().unwrap_or_default(),
            siblings: siblings.collect(),
        }
    }
}
