//! Installs the packages of an environment into a cached layer and a sibling layer.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rattler_conda_types::Subdir;
use rattler_conda_types::package::PathType;

use super::access::Access;
use super::link::Linker;
use super::link_scripts::LinkScriptRunner;
use super::manifest::{MANIFEST_VERSION, Manifest};
use super::unpacked::{UnpackedPackage, read_index_json, sort_by_dependencies};
use super::{InstalledEnvironment, PREFIX_PADDING, bytecode};
use crate::cache::{Cache, CacheBucket};
use crate::graph::find_reachable;
use crate::model::{LockedPackage, parse_spec_name};
use crate::repodata::{Channel, Channels};
use crate::sandbox::Sandbox;
use crate::{digest, parallel};

/// The number of packages that are downloaded and unpacked at a time.
const UNPACK_CONCURRENCY: usize = 8;

// The contents of an environment's cache entry.
const LAYER_DIRECTORY: &str = "layer";
const MANIFEST_FILE: &str = "manifest.json";

pub struct InstalledFile {
    /// The name of the package that contains the file.
    pub package_name: String,
    pub symlink_target: Option<PathBuf>,
}

pub struct InstallRequest<'a> {
    /// The prefix, relative to the sandbox root.
    pub prefix_directory: &'a str,
    pub platform: Subdir,
    pub packages: &'a [LockedPackage],
    pub channels: &'a [Channel],
}

/// Returns the directory with the unpacked files of a sibling.
pub type SiblingLocator<'a> = &'a (dyn Fn(&LockedPackage) -> Result<PathBuf> + Sync);

/// The packages of a request, by the layer that they are installed into.
struct PackageLayers<'a> {
    cached: Vec<&'a LockedPackage>,
    /// The siblings and their transitive dependents.
    uncached: Vec<&'a LockedPackage>,
}

pub struct Installer {
    pub cache: Arc<Cache>,
    pub channels: Arc<Channels>,
    pub sandbox: Arc<Sandbox>,
    /// The platform whose executables run on the host system.
    pub native_platform: Subdir,
    /// The access that link scripts have.
    pub access: Access,
}

impl Installer {
    pub fn install(&self, request: &InstallRequest, locate_sibling: SiblingLocator) -> Result<InstalledEnvironment> {
        let PackageLayers { cached, uncached } = self.partition_packages(request)?;
        let mut env = self.install_cached_layer(request, &cached)?;
        if uncached.is_empty() {
            return Ok(env);
        }
        let packages = self.unpack_packages(uncached, request.channels, locate_sibling)?;
        env.manifest.add_packages(&packages);
        let env = env.with_sibling_layer(self.cache.create_temp_directory()?);
        self.populate_top_layer(&env, request.platform, &packages)?;
        log_installation(request, packages.len(), "sibling", false);
        Ok(env)
    }

    /// The files that the environment of `request` would contain. Installs nothing and runs no script.
    pub fn list_files(
        &self,
        request: &InstallRequest,
        locate_sibling: SiblingLocator,
    ) -> Result<BTreeMap<PathBuf, InstalledFile>> {
        let packages = self.unpack_packages(request.packages.iter().collect(), request.channels, locate_sibling)?;
        let python = Manifest::from_packages(&packages).find_python();
        let mut files = BTreeMap::new();
        for package in &packages {
            for (path, entry) in package.list_destinations(python.as_ref()) {
                let symlink_target = match entry.path_type {
                    PathType::SoftLink => package.get_source_path(entry).read_link().ok(),
                    _ => None,
                };
                files.insert(path, InstalledFile { package_name: package.locked.name().to_owned(), symlink_target });
            }
        }
        Ok(files)
    }

    /// Installs the cached layer of `request`, so that a later [`Self::install`] has a cache hit.
    pub fn populate_cache(&self, request: &InstallRequest) -> Result<()> {
        let layers = self.partition_packages(request)?;
        self.install_cached_layer(request, &layers.cached)?;
        Ok(())
    }

    /// Downloads and unpacks those of `packages` that come from `channels`. An installation reports any error.
    pub fn prefetch_packages<'a>(&self, packages: impl Iterator<Item = &'a LockedPackage>, channels: &[Channel]) {
        let packages = packages.filter(|package| !package.is_sibling()).collect();
        let _ = parallel::try_map(UNPACK_CONCURRENCY, packages, |package| {
            self.channels.get_package_directory(package, channels)
        });
    }

    fn partition_packages<'a>(&self, request: &InstallRequest<'a>) -> Result<PackageLayers<'a>> {
        let (siblings, channel_packages): (Vec<_>, Vec<_>) =
            request.packages.iter().partition(|package| package.is_sibling());
        if siblings.is_empty() {
            return Ok(PackageLayers { cached: channel_packages, uncached: Vec::new() });
        }
        let indexes = parallel::try_map(UNPACK_CONCURRENCY, channel_packages, |package| {
            read_index_json(&self.channels.get_package_directory(package, request.channels)?)
        })?;
        let mut dependents: HashMap<String, Vec<&str>> = HashMap::new();
        for index in &indexes {
            for spec in &index.depends {
                dependents.entry(parse_spec_name(spec)).or_default().push(index.name.as_normalized());
            }
        }
        let sibling_names = siblings.iter().map(|sibling| sibling.name());
        let uncached_names = find_reachable(sibling_names, |name| dependents.get(name).into_iter().flatten().copied());
        let (uncached, cached) = request.packages.iter().partition(|package| uncached_names.contains(package.name()));
        Ok(PackageLayers { cached, uncached })
    }

    /// Unpacks `packages`, and returns them in installation order.
    pub(super) fn unpack_packages(
        &self,
        packages: Vec<&LockedPackage>,
        channels: &[Channel],
        locate_sibling: SiblingLocator,
    ) -> Result<Vec<UnpackedPackage>> {
        let mut unpacked = parallel::try_map(UNPACK_CONCURRENCY, packages, |package| {
            let directory = if package.is_sibling() {
                locate_sibling(package)?
            } else {
                self.channels.get_package_directory(package, channels)?
            };
            UnpackedPackage::read(package, directory)
                .with_context(|| format!("`{}` is not a valid package", package.stem()))
        })?;
        sort_by_dependencies(&mut unpacked);
        Ok(unpacked)
    }

    fn install_cached_layer(
        &self,
        request: &InstallRequest,
        packages: &[&LockedPackage],
    ) -> Result<InstalledEnvironment> {
        if packages.is_empty() {
            return Ok(InstalledEnvironment::new(request.prefix_directory, Vec::new(), Manifest::default()));
        }
        let key = self.compute_cache_key(request, packages);
        let mut is_cache_hit = true;
        let entry = self.cache.get_or_insert_directory(CacheBucket::Environments, &key, |entry| {
            is_cache_hit = false;
            self.populate_cache_entry(entry, request, packages)
        })?;
        log_installation(request, packages.len(), "cached", is_cache_hit);
        let manifest = serde_json::from_slice(&fs_err::read(entry.join(MANIFEST_FILE))?)?;
        Ok(InstalledEnvironment::new(request.prefix_directory, vec![entry.join(LAYER_DIRECTORY)], manifest))
    }

    /// Inputs: the prefix, the packages, whether their executables run on the host system, and the base system
    /// and network access of link scripts.
    fn compute_cache_key(&self, request: &InstallRequest, packages: &[&LockedPackage]) -> String {
        let has_network = self.access.allow_network || !self.sandbox.is_isolated();
        let prefix = self.sandbox.get_sandbox_path(request.prefix_directory);
        let link_conditions = (self.native_platform, has_network, self.sandbox.base_system().map(|system| &system.key));
        digest::compute_key(&(MANIFEST_VERSION, prefix, packages, request.platform, link_conditions))
    }

    fn populate_cache_entry(&self, entry: &Path, request: &InstallRequest, packages: &[&LockedPackage]) -> Result<()> {
        let reject_sibling = |sibling: &LockedPackage| bail!("the sibling `{}` cannot be cached", sibling.stem());
        let packages = self.unpack_packages(packages.to_vec(), request.channels, &reject_sibling)?;
        let layers = vec![entry.join(LAYER_DIRECTORY)];
        let env = InstalledEnvironment::new(request.prefix_directory, layers, Manifest::from_packages(&packages));
        self.populate_top_layer(&env, request.platform, &packages)?;
        if request.platform == self.native_platform {
            bytecode::add_missing_bytecode(&self.cache, &self.sandbox, &env, &packages)?;
        }
        fs_err::write(entry.join(MANIFEST_FILE), serde_json::to_vec(&env.manifest)?)?;
        Ok(())
    }

    /// Links `packages` into the topmost layer of `env`, and runs their link scripts.
    fn populate_top_layer(
        &self,
        env: &InstalledEnvironment,
        platform: Subdir,
        packages: &[UnpackedPackage],
    ) -> Result<()> {
        let python = env.manifest.find_python();
        let linker = Linker {
            directory: &env.get_top_prefix(),
            prefix: &self.sandbox.get_sandbox_path(&env.prefix_directory),
            platform,
            python: python.as_ref(),
        };
        linker.link_packages(packages)?;
        let runner = LinkScriptRunner {
            cache: &self.cache,
            sandbox: &self.sandbox,
            access: &self.access,
            is_native: platform == self.native_platform,
        };
        runner.run_scripts(env, packages)
    }
}

fn log_installation(request: &InstallRequest, package_count: usize, layer: &str, cache_hit: bool) {
    tracing::debug!(
        prefix = request.prefix_directory.split(PREFIX_PADDING).next(),
        platform = %request.platform,
        layer,
        cache_hit,
        package_count,
        "installed environment layer"
    );
}
