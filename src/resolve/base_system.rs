//! Selects the packages of a base system: glibc, a shell and the commands that scripts take for granted.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rattler_conda_types::{Subdir, Version};

use super::glibc::GLIBC_VERSIONS;
use super::locking::LockMode;
use super::request::SolveRequest;
use super::solver::Solver;
use crate::record::{BASE_SYSTEM_LABEL, SolvedEnvironment};
use crate::repodata::Channel;

/// What feedstocks use from conda-forge's CI image. `file` needs `zstd`, but does not declare it.
const PACKAGE_NAMES: &str = "bash bzip2 ca-certificates coreutils curl diffutils file findutils gawk git grep gzip libgcc \
                             make patch perl procps-ng sed tar tzdata unzip which xz zstd";

fn list_virtual_packages(glibc: &str) -> BTreeMap<String, String> {
    [("__glibc", glibc), ("__linux", "99"), ("__unix", "0")]
        .map(|(name, version)| (name.to_owned(), version.to_owned()))
        .into()
}

impl Solver {
    /// The environment of the package `name`, which runs on any base system and is not locked, since it changes no
    /// package. `None` if none of `channels` has all of it.
    pub fn solve_tool(
        &self,
        platform: Subdir,
        name: &str,
        channels: &[Channel],
    ) -> Result<Option<Arc<SolvedEnvironment>>> {
        self.solve_in_one_channel(&SolveRequest {
            label: name.to_owned(),
            platform,
            specs: vec![name.to_owned()],
            virtuals: Some(list_virtual_packages(GLIBC_VERSIONS[0])),
            local_candidates: Vec::new(),
            channels,
            is_lockable: false,
            is_test: true,
        })
    }

    /// Whether there is a lock or a record in use that has no base system.
    pub fn is_locked_without_base_system(&self) -> bool {
        match &self.lock {
            None | Some((_, LockMode::Update(_))) => false,
            Some((lock, _)) => !lock.environments.iter().any(|entry| entry.is_base_system()),
        }
    }

    /// The base system on which the executables of `environments` for `platform` run. It comes from the first of
    /// `channels` that has all of it, so that a channel's own `zlib` is no part of it. `None` if no channel does.
    pub fn solve_base_system(
        &self,
        platform: Subdir,
        environments: &[&SolvedEnvironment],
        channels: &[Channel],
    ) -> Result<Option<Arc<SolvedEnvironment>>> {
        let native_environments = environments.iter().filter(|environment| environment.request.platform == platform);
        let versions = native_environments.filter_map(|environment| environment.solution.required_glibc.as_deref());
        let glibc = versions.max_by_key(|text| text.parse::<Version>().ok()).unwrap_or(GLIBC_VERSIONS[0]);
        let sysroot_spec = format!("sysroot_{platform} {glibc}.*");
        let request = SolveRequest {
            label: format!("{BASE_SYSTEM_LABEL} {platform}, glibc {glibc}"),
            platform,
            specs: PACKAGE_NAMES.split_whitespace().map(str::to_owned).chain([sysroot_spec.clone()]).collect(),
            virtuals: Some(list_virtual_packages(glibc)),
            local_candidates: Vec::new(),
            channels,
            is_lockable: true,
            is_test: true,
        };
        let urls = channels.iter().map(|channel| channel.build_file_url(platform, "").to_string()).collect();
        self.base_systems.get_or_try_init((sysroot_spec.clone(), urls), || {
            if let Some(locked) = self.find_locked_base_system(&request, &sysroot_spec) {
                return Ok(Some(self.use_environment(&request, locked.clone())));
            }
            self.solve_in_one_channel(&request)
        })
    }

    /// The locked base system with `sysroot_spec`, even if the diecast that locked it had other [`PACKAGE_NAMES`].
    fn find_locked_base_system(&self, request: &SolveRequest, sysroot_spec: &String) -> Option<&SolvedEnvironment> {
        let (lock, mode) = self.lock.as_ref().filter(|(_, mode)| !matches!(mode, LockMode::Update(_)))?;
        let channel_names = request.to_lock_request().channels;
        let entries = lock.environments.iter().filter(|entry| entry.is_base_system());
        entries.map(|entry| &entry.environment).find(|locked| {
            locked.request.specs.contains(sysroot_spec)
                && (*mode == LockMode::Replay || locked.request.channels == channel_names)
        })
    }
}
