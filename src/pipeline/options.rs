//! What the caller chooses: where packages come from, which builds of a recipe are meant, and how they are built.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rattler_conda_types::Subdir;

use super::index_batch::IndexBatch;
use crate::archive::ArchiveOptions;
use crate::environment::Access;
use crate::model::Strictness;
use crate::plan::MatrixOptions;
use crate::record::OutputKey;
use crate::repodata::Priority;
use crate::resolve::LockMode;
use crate::sandbox::Isolation;

/// More concurrent builds than this only compete for the cores and the memory.
const MAX_DEFAULT_JOBS: usize = 4;

/// The caller's `CPU_COUNT` among `variables`, which replaces the host system's core count.
pub fn read_cpu_count(variables: &BTreeMap<String, String>) -> Result<Option<usize>> {
    let Some(text) = variables.get("CPU_COUNT").filter(|text| !text.is_empty()) else { return Ok(None) };
    let count = text.trim().parse::<NonZeroU16>().ok();
    let count = count.with_context(|| format!("`CPU_COUNT` is `{text}`, expected a number from 1 to {}", u16::MAX))?;
    Ok(Some(count.get().into()))
}

/// Where packages come from, and where scripts run.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub channels: Vec<String>,
    pub override_channels: bool,
    pub priority: Option<Priority>,
    pub exclude_newer: Option<i64>,
    pub offline: bool,
    pub isolation: Isolation,
    pub base_system: BaseSystemMode,
    pub compiler_cache: CompilerCacheMode,
    /// The directory in which a recorded build ran.
    pub sandbox_root: Option<PathBuf>,
    pub access: Access,
    /// A test whose device is absent fails, and is not skipped.
    pub require_devices: bool,
    /// The arguments that give `diecast debug` these settings and this selection. With `None`, the error of a failed
    /// script suggests no command.
    pub debug_arguments: Option<Vec<String>>,
}

/// Where the system directories of scripts and tests come from.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum BaseSystemMode {
    /// From conda packages where that is possible, and otherwise from the host system.
    #[default]
    Auto,
    /// From conda packages, or an error.
    Pinned,
    /// From the host system.
    Host,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum CompilerCacheMode {
    /// Cache objects if the channels have ccache or sccache.
    #[default]
    Auto,
    Off,
}

/// Where other machines' packages and test results are.
#[derive(Debug, Clone)]
pub struct RemoteCacheOptions {
    /// A directory, or a URL with the scheme `s3`, `https` or `http`.
    location: String,
    is_writable: bool,
}

impl RemoteCacheOptions {
    pub fn new(location: String, is_writable: bool) -> Result<Self> {
        let is_valid = match location.split_once("://") {
            Some((scheme, _)) => ["s3", "https", "http"].contains(&scheme) && url::Url::parse(&location).is_ok(),
            None => !location.is_empty(),
        };
        // The message omits `location`, which may contain a password.
        ensure!(is_valid, "a remote cache is a directory, or a URL that starts with `s3://`, `https://` or `http://`");
        Ok(Self { location, is_writable })
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }
}

/// Which packages are tested.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum TestMode {
    /// Run no tests.
    Skip,
    /// Test the packages that run on the host system.
    #[default]
    Native,
    /// Test the others too, under qemu.
    NativeAndEmulated,
}

/// Where a package's file name may exist already, in which case it is not built.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum SkipExisting {
    #[default]
    None,
    /// In the output directory.
    Local,
    /// In the output directory or in any channel.
    All,
}

/// Which builds of a recipe are meant.
#[derive(Debug, Clone)]
pub struct RecipeSelection {
    /// Its `variant_files` are the variant files that the user names.
    pub matrix: MatrixOptions,
    /// Variant files with a lower precedence than those beside the recipe.
    pub pins: Vec<PathBuf>,
    pub ignore_recipe_variants: bool,
    pub subset: Option<OutputSubset>,
    /// Only the output of this name, with its dependencies.
    pub up_to: Option<String>,
    /// A directory in which sources are looked up by digest.
    pub sources_directory: Option<PathBuf>,
    /// Absolute.
    pub output_directory: PathBuf,
    /// The lock file must exist and be up to date.
    pub locked: bool,
    pub source_date_epoch: Option<i64>,
    /// Replaces the `recipe_clobber.yaml` of a meta.yaml. It need not exist.
    pub clobber_file: Option<PathBuf>,
    /// Replaces the build number of every output.
    pub build_number: Option<u64>,
    /// Replaces the contents of the recipe file, also in the copy that scripts see and that packages store.
    pub recipe_text: Option<Arc<str>>,
}

impl RecipeSelection {
    /// Every build of a recipe.
    pub fn new(build_platform: Subdir, output_directory: PathBuf) -> Self {
        Self {
            matrix: MatrixOptions {
                variant_files: Vec::new(),
                selected_values: BTreeMap::new(),
                override_values: BTreeMap::new(),
                target_platforms: Vec::new(),
                allowed_platforms: Vec::new(),
                build_platform,
            },
            pins: Vec::new(),
            ignore_recipe_variants: false,
            subset: None,
            up_to: None,
            sources_directory: None,
            output_directory,
            locked: false,
            source_date_epoch: None,
            clobber_file: None,
            build_number: None,
            recipe_text: None,
        }
    }

    pub fn get_channel_packages(&self) -> Option<&ChannelPackages> {
        self.subset.as_ref()?.channel_packages.as_ref()
    }

    /// A job of a channel solves again where the channel's own packages differ from the lock, and checks the result.
    pub fn get_lock_mode(&self) -> LockMode {
        if self.locked && self.get_channel_packages().is_none() { LockMode::Require } else { LockMode::Prefer }
    }
}

/// The outputs that one job of a channel builds.
#[derive(Debug, Clone)]
pub struct OutputSubset {
    /// The other outputs that these depend on are taken from the output directory.
    pub outputs: Vec<OutputKey>,
    /// `None` outside a channel.
    pub channel_packages: Option<ChannelPackages>,
}

/// The packages of a channel, as one of its jobs sees them.
#[derive(Debug, Clone)]
pub struct ChannelPackages {
    /// The name, by digest, of each package that the output directory may supply. No other job can then change a solve.
    pub candidates: BTreeMap<String, String>,
    /// The digests of the yanked packages, which no lock file may select.
    pub yanked_digests: Arc<BTreeSet<String>>,
}

/// How the selected builds are run, packaged and tested.
#[derive(Debug, Clone)]
pub struct BuildOptions {
    pub archive_options: ArchiveOptions,
    pub extra_meta: BTreeMap<String, serde_json::Value>,
    pub include_recipe: bool,
    pub strictness: Strictness,
    /// Ignore the cached results of builds and tests.
    pub force: bool,
    /// Say why each node is built.
    pub explain: bool,
    pub remote_cache: Option<RemoteCacheOptions>,
    pub jobs: usize,
    pub test_mode: TestMode,
    pub skip_existing: SkipExisting,
    pub check_reproducible: bool,
    /// After a recipe has failed, build those that do not depend on it.
    pub continue_on_failure: bool,
    /// Receives the delivered packages, which the caller then indexes.
    pub index_batch: Option<Arc<IndexBatch>>,
}

impl BuildOptions {
    /// The defaults for a host system with `core_count` cores.
    pub fn new(core_count: usize) -> Self {
        Self {
            archive_options: ArchiveOptions::default(),
            extra_meta: BTreeMap::new(),
            include_recipe: true,
            strictness: Strictness::default(),
            force: false,
            explain: false,
            remote_cache: None,
            jobs: core_count.min(MAX_DEFAULT_JOBS),
            test_mode: TestMode::default(),
            skip_existing: SkipExisting::default(),
            check_reproducible: false,
            continue_on_failure: false,
            index_batch: None,
        }
    }
}
