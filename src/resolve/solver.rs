//! Solves one environment, unless the lock, this process or the cache already has the solution.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;
use rattler_conda_types::{RepoDataRecord, Subdir};

use super::locking::{LockLookup, LockMode, look_up_request};
use super::problem::{Problem, parse_channel_spec};
use super::request::SolveRequest;
use super::solution::CachedSolve;
use super::unsolvable::Unsolvable;
use super::virtuals::{ASSUMED_CUDA_VERSION, CUDA, VirtualPackageProvider, VirtualPackageSet};
use crate::cache::{Cache, CacheBucket};
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::digest;
use crate::model::{HostEnvironment, LockedPackage};
use crate::parallel::OnceMap;
use crate::record::{EnvironmentRequest, LockFile, Solution, SolvedEnvironment};
use crate::redact::redact_channel_url;
use crate::repodata::{Channel, Channels, Priority};

/// Where a solution came from.
#[derive(Debug, Clone, Copy)]
enum SolutionSource {
    Lock,
    MemoryCache,
    DiskCache,
    Solver,
}

#[derive(Debug, thiserror::Error)]
#[error("no channel has all the packages")]
struct NoSufficientChannel;

fn is_missing_channel(error: &anyhow::Error) -> bool {
    Diagnostic::find_in_chain(error).is_some_and(|diagnostic| diagnostic.kind == DiagnosticKind::MissingChannel)
}

pub struct Solver {
    channels: Arc<Channels>,
    cache: Arc<Cache>,
    virtuals: VirtualPackageProvider,
    pub priority: Priority,
    /// conda's setting `add_pip_as_python_dependency`.
    pub adds_pip: bool,
    /// Packages published after this time, in seconds, are excluded, except those of the output directory.
    pub exclude_newer: Option<i64>,
    pub lock: Option<(LockFile, LockMode)>,
    /// The solutions of this process, by cache key.
    solutions: OnceMap<String, Solution>,
    /// By the spec of the sysroot and the URLs of the channels.
    pub(super) base_systems: OnceMap<(String, Vec<String>), Option<Arc<SolvedEnvironment>>>,
    /// Every lockable environment that was requested.
    used_environments: Mutex<LockFile>,
    /// How the requests differ from `lock`.
    lock_differences: Mutex<BTreeSet<String>>,
}

impl Solver {
    /// `virtual_overrides` is conda's setting `override_virtual_packages`.
    pub fn new(
        channels: Arc<Channels>,
        cache: Arc<Cache>,
        host_environment: &HostEnvironment,
        virtual_overrides: &BTreeMap<String, String>,
    ) -> Self {
        Self {
            channels,
            cache,
            virtuals: VirtualPackageProvider::new(host_environment, virtual_overrides),
            priority: Priority::Strict,
            adds_pip: true,
            exclude_newer: None,
            lock: None,
            solutions: OnceMap::default(),
            base_systems: OnceMap::default(),
            used_environments: Mutex::default(),
            lock_differences: Mutex::default(),
        }
    }

    /// The virtual packages for a build or an emulated test: the baseline of `platform`, raised to `implied`.
    pub fn list_platform_virtuals(&self, platform: Subdir, implied: &VirtualPackageSet) -> VirtualPackageSet {
        self.virtuals.list_for_platform(platform, implied)
    }

    /// A lock with every lockable environment that was requested.
    pub fn get_used_environments(&self) -> LockFile {
        self.used_environments.lock().clone()
    }

    /// A description of each request that the lock is out of date for.
    pub fn list_lock_differences(&self) -> BTreeSet<String> {
        self.lock_differences.lock().clone()
    }

    /// Whether the lock has an entry with the platform and the specs of `request`, and is not being updated.
    pub(super) fn has_locked_specs(&self, request: &SolveRequest) -> bool {
        let lock = match &self.lock {
            None | Some((_, LockMode::Update(_))) => return false,
            Some((lock, _)) => lock,
        };
        let specs = request.list_sorted_specs();
        let mut locked_requests = lock.environments.iter().map(|entry| &entry.environment.request);
        locked_requests.any(|locked| locked.platform == request.platform && locked.specs == specs)
    }

    pub fn solve(&self, request: &SolveRequest) -> Result<Arc<SolvedEnvironment>> {
        if request.specs.is_empty() {
            return Ok(Arc::new(SolvedEnvironment::empty(request.platform)));
        }
        self.solve_with(request, |lock_request, preferred| self.find_solution(request, lock_request, preferred))
    }

    /// Solves `request` with the first of its channels that suffices by itself. `None` if there is none.
    pub(super) fn solve_in_one_channel(&self, request: &SolveRequest) -> Result<Option<Arc<SolvedEnvironment>>> {
        let result = self.solve_with(request, |lock_request, preferred| {
            for channel in request.channels {
                let narrowed = SolveRequest { channels: std::slice::from_ref(channel), ..request.clone() };
                match self.find_solution(&narrowed, lock_request, preferred) {
                    Err(error) if error.is::<Unsolvable>() || is_missing_channel(&error) => (),
                    result => return result,
                }
            }
            Err(NoSufficientChannel.into())
        });
        match result {
            Err(error) if error.is::<NoSufficientChannel>() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Takes the solution of `request` from the lock, or else from `find_solution`.
    fn solve_with(
        &self,
        request: &SolveRequest,
        find_solution: impl FnOnce(&EnvironmentRequest, &[LockedPackage]) -> Result<(Solution, SolutionSource)>,
    ) -> Result<Arc<SolvedEnvironment>> {
        let lock_request = request.to_lock_request();
        let lookup = match &self.lock {
            Some((lock, locking)) if request.is_lockable => {
                look_up_request(lock, locking, &request.label, &lock_request)?
            }
            _ => LockLookup::Miss { preferred: Vec::new(), difference: None },
        };
        let (environment, source) = match lookup {
            LockLookup::Hit(environment) => (environment.clone(), SolutionSource::Lock),
            LockLookup::Miss { preferred, difference } => {
                if let Some(difference) = difference {
                    self.lock_differences.lock().insert(difference);
                }
                let (solution, source) = find_solution(&lock_request, &preferred)?;
                (SolvedEnvironment { request: lock_request, solution }, source)
            }
        };
        // A label contains variant values, which can be channel URLs.
        tracing::debug!(
            label = %redact_channel_url(&request.label),
            platform = %request.platform,
            ?source,
            package_count = environment.solution.packages.len(),
            "solved environment"
        );
        Ok(self.use_environment(request, environment))
    }

    pub(super) fn use_environment(
        &self,
        request: &SolveRequest,
        environment: SolvedEnvironment,
    ) -> Arc<SolvedEnvironment> {
        if request.is_lockable {
            self.used_environments.lock().add_environment(Some(&request.label), &environment);
        }
        Arc::new(environment)
    }

    /// Returns the solution of `request` from a cache, or else solves it and caches the result.
    fn find_solution(
        &self,
        request: &SolveRequest,
        lock_request: &EnvironmentRequest,
        preferred: &[LockedPackage],
    ) -> Result<(Solution, SolutionSource)> {
        // `lock_request` lists only the user's channels, as CEP 42 recommends.
        let channels = self.channels.follow_relations(request.channels, request.platform)?;
        let request = &SolveRequest { channels: &channels, ..request.clone() };
        let virtuals = request.virtuals.clone().unwrap_or_else(|| self.virtuals.list_for_host_system());
        let key = self.compute_cache_key(request, lock_request, &virtuals, preferred)?;
        let mut source = SolutionSource::MemoryCache;
        let solution = self.solutions.get_or_try_init(key.clone(), || {
            if let Some(cached) = self.cache.read_json::<CachedSolve>(CacheBucket::Solves, &key)
                && cached.is_current(request, &self.channels)?
            {
                source = SolutionSource::DiskCache;
                return Ok(cached.solution);
            }
            source = SolutionSource::Solver;
            let records = self.select_records(request, &lock_request.specs, &virtuals, preferred)?;
            let solve = CachedSolve::from_records(records, request, &self.channels, &self.cache)?;
            // The repair of a corrupt cache entry can have fetched newer repodata, which changes the key.
            let current_key = self.compute_cache_key(request, lock_request, &virtuals, preferred)?;
            self.cache.write_json(CacheBucket::Solves, &current_key, &solve)?;
            Ok(solve.solution)
        })?;
        Ok((solution, source))
    }

    fn select_records(
        &self,
        request: &SolveRequest,
        specs: &[String],
        virtuals: &VirtualPackageSet,
        preferred: &[LockedPackage],
    ) -> Result<Vec<RepoDataRecord>> {
        let problem = Problem {
            channels: &self.channels,
            request,
            specs,
            preferred,
            priority: self.priority,
            exclude_newer: self.exclude_newer,
        };
        match problem.solve(virtuals) {
            // The import tests of a GPU package need no device.
            Err(error) if error.is::<Unsolvable>() && request.is_test && !virtuals.contains_key(CUDA) => {
                let mut virtuals_with_cuda = virtuals.clone();
                virtuals_with_cuda.insert(CUDA.to_owned(), ASSUMED_CUDA_VERSION.to_owned());
                problem.solve(&virtuals_with_cuda).map_err(|_| error)
            }
            result => result,
        }
    }

    /// Inputs: the request, the virtual packages, the repodata and the role of each channel, which channels the
    /// specs name, the local candidates, the preferred packages, the settings, and diecast's version.
    fn compute_cache_key(
        &self,
        request: &SolveRequest,
        lock_request: &EnvironmentRequest,
        virtuals: &VirtualPackageSet,
        preferred: &[LockedPackage],
    ) -> Result<String> {
        let repodata = self.channels.compute_fingerprint(request.channels, request.platform)?;
        let mut requested_channels = Vec::new();
        for spec in &lock_request.specs {
            if let Some(requested) = parse_channel_spec(&self.channels, spec)?.channel {
                let is_requested =
                    |channel: &Channel| channel.to_rattler_channel().canonical_name() == requested.canonical_name();
                requested_channels.push(request.channels.iter().positions(is_requested).collect_vec());
            }
        }
        let local_records = request.local_candidates.iter().map(|candidate| &candidate.record).collect_vec();
        let settings = (self.priority, self.exclude_newer, request.is_test, env!("CARGO_PKG_VERSION"));
        let inputs =
            ("solve-v3", lock_request, virtuals, repodata, requested_channels, local_records, preferred, settings);
        Ok(digest::compute_key(&inputs))
    }
}
