//! The groups of options that commands share, and their conversion to the pipeline's.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rattler_conda_types::Subdir;

use super::values::{
    BASE_SYSTEM, COMPILER_CACHE, ISOLATION, PRIORITY, SKIP_EXISTING, TESTING, create_parser, parse_pair, parse_time,
    split_variant_values,
};
use crate::archive::ArchiveOptions;
use crate::channel_build::find_recipes;
use crate::environment::Access;
use crate::fs;
use crate::model::Strictness;
use crate::pipeline::{
    BaseSystemMode, BuildOptions, CompilerCacheMode, Event, HostContext, RecipeSelection, RemoteCacheOptions, Settings,
    SkipExisting, TestMode,
};
use crate::repodata::Priority;
use crate::sandbox::{Isolation, Mount, ROOT};

#[derive(Args)]
#[command(next_help_heading = "Recipe and variants")]
pub struct RecipeArguments {
    /// A recipe's directory or file [default: .]
    #[arg(value_name = "RECIPE")]
    positional_recipes: Vec<PathBuf>,
    /// The same, as an option
    #[arg(short, long)]
    recipe: Vec<PathBuf>,
    /// Every recipe below this directory, in the order of their dependencies
    #[arg(long, value_name = "DIR")]
    recipe_dir: Option<PathBuf>,
    /// Only this package, with those that it needs
    #[arg(long, value_name = "NAME")]
    up_to: Option<String>,
    /// A variant file; a later one wins, and all win over those beside the recipe
    #[arg(short = 'm', long, value_name = "FILE", aliases = ["variant-config-files", "variant-config-file"])]
    variant_config: Vec<PathBuf>,
    #[command(flatten)]
    matrix: MatrixArguments,
    /// Do not read the variant files beside the recipe
    #[arg(long)]
    ignore_recipe_variants: bool,
    /// The platform to build on [default: the host system's]
    #[arg(long, value_name = "PLATFORM")]
    build_platform: Option<Subdir>,
    /// Build for this Python, whatever the variant files say
    #[arg(long, value_name = "VERSION")]
    python: Vec<String>,
    #[arg(long, hide = true)]
    numpy: Vec<String>,
    #[arg(long, hide = true)]
    perl: Vec<String>,
    #[arg(long = "R", hide = true)]
    r_base: Vec<String>,
    /// A file whose keys replace those of a meta.yaml; it is skipped if it does not exist
    #[arg(long, value_name = "FILE")]
    clobber_file: Option<PathBuf>,
    /// The build number of every output, instead of the recipe's
    #[arg(long, value_name = "N")]
    build_num: Option<u32>,
    /// The channel that packages go to, and the first that dependencies come from
    #[arg(long, value_name = "DIR", default_value = "output", env = "CONDA_BLD_PATH", alias = "output-folder")]
    output_dir: PathBuf,
    /// Look for sources by digest anywhere below this directory before downloading
    #[arg(long, value_name = "DIR")]
    sources: Option<PathBuf>,
    /// Fail if `diecast.lock` is missing or out of date
    #[arg(long)]
    locked: bool,
}

/// Which variants and platforms are meant.
#[derive(Args)]
pub struct MatrixArguments {
    /// Only these values of a variant key
    #[arg(long, value_name = "KEY=VALUE[,VALUE]", value_parser = parse_pair)]
    variant: Vec<(String, String)>,
    /// A platform to build for [default: those of the channel or the variant files, or the host system's]
    #[arg(long, value_name = "PLATFORM", value_delimiter = ',', alias = "host-platform")]
    pub target_platform: Vec<Subdir>,
}

impl MatrixArguments {
    pub fn collect_variant_values(&self) -> BTreeMap<String, Vec<String>> {
        let mut selected: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (key, values) in &self.variant {
            selected.entry(key.clone()).or_default().extend(split_variant_values(values));
        }
        selected
    }
}

/// What a command may reach.
#[derive(Args, Default)]
pub struct AccessArguments {
    #[command(flatten)]
    channels: ChannelArguments,
    #[command(flatten)]
    sandbox: SandboxArguments,
}

impl From<ChannelArguments> for AccessArguments {
    fn from(channels: ChannelArguments) -> Self {
        Self { channels, sandbox: SandboxArguments::default() }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Channels")]
pub struct ChannelArguments {
    /// A channel's name, URL or directory [default: those of `.condarc`, or conda-forge]
    #[arg(short, long)]
    channel: Vec<String>,
    /// Do not add the channels of `.condarc`
    #[arg(long)]
    override_channels: bool,
    /// [default: strict]
    #[arg(long, value_name = "PRIORITY", value_parser = create_parser(PRIORITY))]
    channel_priority: Option<Priority>,
    /// Leave out packages built after this date or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    exclude_newer: Option<i64>,
    /// Use only what the cache contains
    #[arg(long)]
    offline: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Sandbox")]
struct SandboxArguments {
    /// How scripts are isolated from the host system
    #[arg(long, value_name = "MODE", default_value = "auto", env = "DIECAST_SANDBOX", value_parser = create_parser(ISOLATION))]
    sandbox: Isolation,
    /// Where the `/usr` of scripts and tests comes from
    #[arg(long, value_name = "MODE", default_value = "auto", env = "DIECAST_BASE_SYSTEM", value_parser = create_parser(BASE_SYSTEM))]
    base_system: BaseSystemMode,
    /// Whether compilers take their objects from a cache
    #[arg(long, value_name = "MODE", default_value = "auto", env = "DIECAST_COMPILER_CACHE", value_parser = create_parser(COMPILER_CACHE))]
    compiler_cache: CompilerCacheMode,
    /// Enable the network for scripts and tests
    #[arg(long)]
    allow_network: bool,
    /// Show a directory to scripts, read-only unless `:rw` follows
    #[arg(long, value_name = "HOST:PATH[:rw]")]
    mount: Vec<String>,
    /// Pass a variable of this environment to scripts
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Fail a test whose device is absent, instead of skipping it
    #[arg(long)]
    require_devices: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Building")]
pub struct BuildArguments {
    /// Which tests to run [default: native]
    #[arg(long, value_name = "WHICH", value_parser = create_parser(TESTING))]
    test: Option<TestMode>,
    /// The same as `--test skip`
    #[arg(long, conflicts_with = "test")]
    no_test: bool,
    /// Run builds and tests although the cache has their results
    #[arg(long)]
    force: bool,
    /// How many builds run side by side [default: the number of cores, at most 4]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Do not build packages whose file names exist
    #[arg(long, value_name = "WHERE", num_args = 0..=1, default_missing_value = "local", value_parser = create_parser(SKIP_EXISTING))]
    skip_existing: Option<SkipExisting>,
    /// After a recipe has failed, build the others that do not need it
    #[arg(long)]
    continue_on_failure: bool,
    #[command(flatten)]
    package: PackageArguments,
    #[command(flatten)]
    caches: CacheArguments,
}

/// How packages are written and checked.
#[derive(Args, Default)]
pub struct PackageArguments {
    /// Build twice under changed conditions, and explain any difference
    #[arg(long)]
    check_reproducible: bool,
    /// `conda` or `tar-bz2`, and after a colon a level, `min` or `max`
    #[arg(long, value_name = "FORMAT[:LEVEL]")]
    package_format: Option<ArchiveOptions>,
    #[arg(long, hide = true, value_parser = clap::value_parser!(i32).range(1..=22))]
    zstd_compression_level: Option<i32>,
    /// An entry for `extra` in `about.json`
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair, num_args = 1..)]
    extra_meta: Vec<(String, String)>,
    /// Keep the recipe and the build record out of the package, which `verify` then cannot check
    #[arg(long)]
    no_include_recipe: bool,
    /// Fail if a binary needs a library that no run requirement provides
    #[arg(long)]
    error_overlinking: bool,
    #[arg(long, hide = true, overrides_with = "error_overlinking")]
    no_error_overlinking: bool,
    /// Fail if a run export brings a library that no binary needs
    #[arg(long)]
    error_overdepending: bool,
    #[arg(long, hide = true, overrides_with = "error_overdepending")]
    no_error_overdepending: bool,
    /// Fail if a binary file contains the prefix
    #[arg(long)]
    error_prefix_in_binary: bool,
}

#[derive(Args, Default, Clone)]
#[command(next_help_heading = "Caches")]
pub struct CacheArguments {
    /// Say which input changed for each package that is built
    #[arg(long)]
    pub explain: bool,
    /// Take packages and test results from this directory, `s3://` or `https://` URL
    #[arg(long, value_name = "LOCATION")]
    remote_cache: Option<String>,
    /// Add this run's packages and test results to the remote cache
    #[arg(long)]
    remote_cache_write: bool,
}

impl CacheArguments {
    /// `configured` is the remote cache of a `channel.yaml`. Its permission to write is not that of another location.
    pub fn select_remote_cache(&self, configured: Option<&RemoteCacheOptions>) -> Result<Option<RemoteCacheOptions>> {
        let (location, is_writable) = match (&self.remote_cache, configured) {
            (Some(location), _) => (location.as_str(), false),
            (None, Some(options)) => (options.location(), options.is_writable()),
            (None, None) if self.remote_cache_write => bail!("`--remote-cache-write` needs `--remote-cache`"),
            (None, None) => return Ok(None),
        };
        RemoteCacheOptions::new(location.to_owned(), is_writable || self.remote_cache_write).map(Some)
    }
}

/// Makes `path` absolute, and fails unless it is a readable directory.
pub fn resolve_directory(context: &HostContext, path: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let Some(path) = path else { return Ok(None) };
    let path = context.working_directory.join(path);
    fs_err::read_dir(&path)?;
    Ok(Some(path))
}

impl RecipeArguments {
    pub fn list_recipes(&self) -> Result<Vec<PathBuf>> {
        let mut recipes = [self.positional_recipes.clone(), self.recipe.clone()].concat();
        if let Some(directory) = &self.recipe_dir {
            recipes.extend(find_recipes(directory)?);
        }
        if recipes.is_empty() {
            recipes.push(PathBuf::from("."));
        }
        Ok(recipes)
    }

    pub fn into_selection(self, context: &HostContext) -> Result<RecipeSelection> {
        let mut selection = context.select_all_builds(&self.output_dir)?;
        selection.sources_directory = resolve_directory(context, self.sources)?;
        selection.ignore_recipe_variants = self.ignore_recipe_variants;
        selection.up_to = self.up_to;
        selection.locked = self.locked;
        selection.build_number = self.build_num.map(u64::from);
        if let Some(path) = self.clobber_file.as_ref().filter(|path| !path.exists()) {
            context.emit(Event::Note(&format!("`{}` does not exist, so no clobber file applies", path.display())));
        }
        selection.clobber_file = self.clobber_file;
        let matrix = &mut selection.matrix;
        matrix.variant_files = self.variant_config;
        matrix.selected_values = self.matrix.collect_variant_values();
        matrix.target_platforms = self.matrix.target_platform;
        matrix.build_platform = self.build_platform.unwrap_or(matrix.build_platform);
        for (key, values) in
            [("python", self.python), ("numpy", self.numpy), ("perl", self.perl), ("r_base", self.r_base)]
        {
            if !values.is_empty() {
                matrix.override_values.insert(key.to_owned(), values);
            }
        }
        Ok(selection)
    }
}

fn parse_mount(text: &str, working_directory: &Path) -> Result<Mount> {
    let writable = text.ends_with(":rw");
    let paths = text.strip_suffix(":rw").or(text.strip_suffix(":ro")).unwrap_or(text);
    let (host, inside) = paths.rsplit_once(':').unwrap_or((paths, paths));
    let inside = fs::normalize_path(Path::new(inside))
        .filter(|path| path.is_absolute() && path.parent().is_some())
        .with_context(|| format!("`--mount {text}` needs an absolute path to appear at"))?;
    ensure!(!inside.starts_with(ROOT), "`--mount {text}` lies in `{ROOT}`, which is the build's own");
    Ok(Mount { host_path: fs_err::canonicalize(working_directory.join(host))?, mount_point: inside, writable })
}

impl AccessArguments {
    pub fn into_settings(self, context: &HostContext) -> Result<Settings> {
        let Self { channels, sandbox } = self;
        if let Some(name) = sandbox.env.iter().find(|name| context.host_environment.get(name).is_none()) {
            // What follows `=` may be a secret.
            let name = name.split('=').next().unwrap_or(name);
            bail!("`--env` names `{name}`, which is not set; it takes the name of a variable to pass on");
        }
        let mounts = sandbox.mount.iter().map(|text| parse_mount(text, &context.working_directory));
        let mounts = mounts.collect::<Result<_>>()?;
        Ok(Settings {
            channels: channels.channel,
            override_channels: channels.override_channels,
            priority: channels.channel_priority,
            exclude_newer: channels.exclude_newer,
            offline: channels.offline,
            isolation: sandbox.sandbox,
            base_system: sandbox.base_system,
            compiler_cache: sandbox.compiler_cache,
            sandbox_root: None,
            access: Access::new(&context.host_environment, sandbox.allow_network, mounts, &sandbox.env),
            require_devices: sandbox.require_devices,
            debug_arguments: None,
        })
    }
}

/// The value of a pair of options such as `--a` and `--no-a`. `None` if neither is given.
fn read_switch(is_enabled: bool, is_disabled: bool) -> Option<bool> {
    (is_enabled || is_disabled).then_some(is_enabled)
}

impl PackageArguments {
    /// `options` with what the command line overrides.
    pub fn apply_to(&self, mut options: BuildOptions) -> BuildOptions {
        let mut packaging = self.package_format.unwrap_or(options.archive_options);
        if packaging.extension() == ".conda" {
            packaging.level = packaging.level.or(self.zstd_compression_level);
        }
        options.archive_options = packaging;
        options.extra_meta.extend(self.extra_meta.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
        options.include_recipe &= !self.no_include_recipe;
        let strictness = Strictness {
            overlinking: read_switch(self.error_overlinking, self.no_error_overlinking),
            overdepending: read_switch(self.error_overdepending, self.no_error_overdepending),
            prefix_in_binary: self.error_prefix_in_binary || options.strictness.prefix_in_binary,
        };
        options.strictness = strictness.with_defaults(options.strictness);
        options.check_reproducible |= self.check_reproducible;
        options.force |= self.check_reproducible;
        options
    }
}

impl BuildArguments {
    pub fn into_options(self, context: &HostContext) -> Result<BuildOptions> {
        let defaults = BuildOptions::new(context.core_count);
        Ok(self.package.apply_to(BuildOptions {
            force: self.force,
            jobs: self.jobs.map_or(defaults.jobs, usize::from),
            test_mode: if self.no_test { TestMode::Skip } else { self.test.unwrap_or(defaults.test_mode) },
            skip_existing: self.skip_existing.unwrap_or(defaults.skip_existing),
            continue_on_failure: self.continue_on_failure,
            explain: self.caches.explain,
            remote_cache: self.caches.select_remote_cache(None)?,
            ..defaults
        }))
    }
}

#[derive(Args)]
pub struct UpdateArguments {
    /// Move this package, or everything if none is named
    #[arg(long = "update", value_name = "NAME", num_args = 0..=1, action = clap::ArgAction::Append, help_heading = "Locking")]
    pub names: Option<Vec<String>>,
}
