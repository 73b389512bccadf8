//! Builds, renders, tests and verifies conda packages from another Rust program.
//!
//! Call [`initialize_process`] first in `main`, and then open a [`Session`]. The environment variables and the clock
//! come from [`SessionOptions`]. Nothing is printed: progress goes to its observer and to `tracing`, with secrets
//! masked. `examples/build_recipe.rs` is a whole program.

mod error;
mod event;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use error::{Error, ErrorKind, Location};
pub use event::Event;
pub use jiff::Timestamp;
pub use rattler_conda_types::Subdir;

use crate::channel_build::build_recipes;
pub use crate::diff::Difference;
pub use crate::model::LockedPackage;
pub use crate::pipeline::BaseSystemMode;
use crate::pipeline::{self, HostContext, HostOptions, RecipeSelection, Settings, TestFilter};
pub use crate::pipeline::{
    Outcome, RenderedOutput, SolvedOutput, Status, Substitute, TestMode, TestResult, Verification,
};
pub use crate::plan::RenderedPackage;
use crate::redact::Secrets;
pub use crate::sandbox::Isolation;
use crate::sandbox::{HELPER_ARGUMENT, helper_main};

/// Prepares a process that uses diecast. Call it before any thread starts, with the process's first argument.
///
/// diecast starts each script through a helper, which is by default the running executable: if `first_argument` marks
/// this process as one, the call does not return. Otherwise it sets the umask to 022, because the modes of files in the
/// cache reach packages.
pub fn initialize_process(first_argument: Option<OsString>) {
    if first_argument.is_some_and(|argument| argument == HELPER_ARGUMENT) {
        helper_main();
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
}

/// The helper of a program that calls [`initialize_process`].
pub(crate) const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The context for `options`, with the core count of its `CPU_COUNT` if that is set.
pub(crate) fn create_host_context(options: HostOptions) -> anyhow::Result<HostContext> {
    let cpu_count = pipeline::read_cpu_count(&options.variables)?;
    let context = HostContext::new(options)?;
    Ok(HostContext { core_count: cpu_count.unwrap_or(context.core_count), ..context })
}

/// What a [`Session`] gets from its host system, and where its packages come from.
#[non_exhaustive]
pub struct SessionOptions {
    /// Any number of sessions and processes may share it.
    pub cache_directory: PathBuf,
    /// The absolute path of the process's working directory, which relative paths start from.
    pub working_directory: PathBuf,
    /// Reads the wall clock, which decides what is fresh and reaches no package.
    pub clock: fn() -> Timestamp,
    /// The variables that recipes can read, and that locate `.condarc`, proxies and credentials. Empty by default.
    pub variables: BTreeMap<String, String>,
    /// The executable that starts each script: `diecast`, or any program that calls [`initialize_process`] from the
    /// same version of this library. By default the running one.
    pub helper_path: PathBuf,
    /// Names, URLs or directories. They come before those of `.condarc`; if there are none, conda-forge is used.
    pub channels: Vec<String>,
    /// Use only what is in the cache.
    pub offline: bool,
    pub isolation: Isolation,
    /// Where the system directories of scripts and tests come from.
    pub base_system: BaseSystemMode,
    /// Receives each event, from any thread. By default, events are dropped.
    pub observer: Arc<dyn Fn(Event) + Send + Sync>,
}

impl SessionOptions {
    pub fn new(cache_directory: PathBuf, working_directory: PathBuf, clock: fn() -> Timestamp) -> Self {
        Self {
            cache_directory,
            working_directory,
            clock,
            variables: BTreeMap::new(),
            helper_path: OWN_EXECUTABLE.into(),
            channels: Vec::new(),
            offline: false,
            isolation: Isolation::default(),
            base_system: BaseSystemMode::default(),
            observer: Arc::new(|_| {}),
        }
    }
}

/// Which builds of a recipe are meant, and how they are built. The defaults are those of `diecast build`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BuildOptions {
    /// The channel that packages go to, and the first that dependencies come from.
    pub output_directory: PathBuf,
    /// A later file takes precedence, and all do over those beside the recipe.
    pub variant_files: Vec<PathBuf>,
    /// For some variant keys, the only values to build.
    pub variant_values: BTreeMap<String, Vec<String>>,
    /// If empty, those of the variant files, or else the host system's.
    pub target_platforms: Vec<Subdir>,
    /// Fail if `diecast.lock` is missing or out of date.
    pub locked: bool,
    pub test_mode: TestMode,
    /// Run builds and tests although the cache has their results.
    pub force: bool,
}

impl Default for BuildOptions {
    fn default() -> Self {
        Self {
            output_directory: "output".into(),
            variant_files: Vec::new(),
            variant_values: BTreeMap::new(),
            target_platforms: Vec::new(),
            locked: false,
            test_mode: TestMode::default(),
            force: false,
        }
    }
}

/// The cache, channels and sandbox that calls share. Each channel's repodata is read once in a session. Dropping the
/// session removes its temporary files.
pub struct Session {
    inner: Arc<pipeline::Session>,
}

impl Session {
    pub fn open(options: SessionOptions) -> Result<Self, Error> {
        let secrets = Arc::default();
        let observer = event::forward_events(options.observer, Arc::clone(&secrets));
        let context = create_host_context(HostOptions {
            variables: options.variables,
            working_directory: options.working_directory,
            cache_directory: options.cache_directory,
            helper_path: options.helper_path,
            clock: options.clock,
            log_files: Vec::new(),
            observer,
            secrets,
        });
        let settings = Settings {
            channels: options.channels,
            offline: options.offline,
            isolation: options.isolation,
            base_system: options.base_system,
            ..Settings::default()
        };
        let inner = context.and_then(|context| pipeline::Session::new(Arc::new(context), settings));
        Ok(Self { inner: inner.map_err(|error| Error::new(&error, &Secrets::default()))? })
    }

    /// Builds, tests and indexes the packages of `recipes`, which are files or directories, in the order of their
    /// dependencies. A package that fails is an [`Outcome`] and not an error: see [`Outcome::is_success`].
    pub fn build_recipes(&self, recipes: &[PathBuf], options: &BuildOptions) -> Result<Vec<Outcome>, Error> {
        let build_options = pipeline::BuildOptions {
            test_mode: options.test_mode,
            force: options.force,
            ..pipeline::BuildOptions::new(self.inner.context.core_count)
        };
        let selection = self.select_builds(options)?;
        let mut outcomes = self.convert_error(build_recipes(&self.inner, recipes, &selection, &build_options))?;
        self.inner.context.enforce_cache_limit(crate::cache::DEFAULT_MAX_BYTES);
        let secrets = self.inner.context.secrets.read();
        for outcome in &mut outcomes {
            for message in outcome.error.iter_mut().chain(&mut outcome.warnings) {
                *message = secrets.mask_all(message);
            }
        }
        Ok(outcomes)
    }

    /// The packages that `recipe` gives. With `should_solve`, their environments are solved too, from the channels.
    pub fn render_recipe(
        &self,
        recipe: &Path,
        options: &BuildOptions,
        should_solve: bool,
    ) -> Result<Vec<RenderedOutput>, Error> {
        let selection = self.select_builds(options)?;
        self.convert_error(pipeline::render_recipe(&self.inner, recipe, &selection, should_solve))
    }

    /// Runs the tests in the file `package`. The observer gets the error of each that fails.
    pub fn test_package(&self, package: &Path) -> Result<TestResult, Error> {
        let (_, cases) = self.convert_error(pipeline::test_package(&self.inner, package, &TestFilter::default()))?;
        Ok(TestResult::from_cases(&cases))
    }

    /// Rebuilds `package` from its build record and compares the two. An error means that it could not be rebuilt.
    pub fn verify_package(&self, package: &Path) -> Result<Verification, Error> {
        self.convert_error(pipeline::verify_package(
            &self.inner.context,
            self.inner.settings.clone(),
            package,
            &[],
            None,
        ))
    }

    fn select_builds(&self, options: &BuildOptions) -> Result<RecipeSelection, Error> {
        let mut selection = self.convert_error(self.inner.context.select_all_builds(&options.output_directory))?;
        selection.matrix.variant_files = options.variant_files.clone();
        selection.matrix.selected_values = options.variant_values.clone();
        selection.matrix.target_platforms = options.target_platforms.clone();
        selection.locked = options.locked;
        Ok(selection)
    }

    fn convert_error<T>(&self, result: anyhow::Result<T>) -> Result<T, Error> {
        result.map_err(|error| Error::new(&error, &self.inner.context.secrets.read()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.inner.cache().close();
    }
}
