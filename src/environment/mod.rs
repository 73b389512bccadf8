//! Takes a solved environment. Returns overlay layers that contain it, installed for a fixed prefix.
//!
//! Packages from channels are installed once into the cache. Siblings and their dependents are installed into a second
//! layer, which has the lifetime of the [`InstalledEnvironment`].

mod access;
mod activation;
mod base_system;
pub mod bytecode;
mod debug_shell;
mod installer;
mod link;
mod link_scripts;
mod manifest;
mod script;
mod unpacked;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::cache::TempDirectory;
use crate::fs;
use crate::sandbox::Sandbox;
pub use access::Access;
pub use debug_shell::DebugShell;
pub use installer::{InstallRequest, InstalledFile, Installer, SiblingLocator};
pub use manifest::Manifest;
pub use script::Shell;

// Directories relative to the sandbox root.
pub const WORK_DIRECTORY: &str = "work";
pub const RECIPE_DIRECTORY: &str = "recipe";
pub const BUILD_ENV_DIRECTORY: &str = "build_env";
pub const TEST_ENV_DIRECTORY: &str = "test_env";
/// Where the records in `conda-meta` say that packages are unpacked. A test finds its own package's metadata there.
pub const PACKAGES_DIRECTORY: &str = "packages";

/// The length of the host prefix in bytes, so that any installation prefix can replace it inside a binary.
const HOST_PREFIX_LENGTH: usize = 255;
const MIN_HOST_DIRECTORY_LENGTH: usize = 16;
const PREFIX_PADDING: &str = "_placehold";

/// The directory of the host prefix relative to the root of `sandbox`, padded to [`HOST_PREFIX_LENGTH`].
pub fn compute_host_directory(sandbox: &Sandbox) -> Result<String> {
    let root_length = sandbox.root().as_os_str().len() + "/".len();
    let directory_length = HOST_PREFIX_LENGTH.saturating_sub(root_length);
    if directory_length < MIN_HOST_DIRECTORY_LENGTH {
        bail!("`{}` is too long a path to build in", sandbox.root().display());
    }
    let mut directory = format!("host_env{}", PREFIX_PADDING.repeat(26));
    directory.truncate(directory_length);
    Ok(directory)
}

/// Quotes `word` for a POSIX shell.
pub fn quote_shell_word(word: &str) -> Result<String> {
    Ok(shlex::try_quote(word).context("a NUL byte cannot be passed to a script")?.into_owned())
}

/// An installed environment.
pub struct InstalledEnvironment {
    /// The prefix, relative to the sandbox root.
    pub prefix_directory: String,
    /// The topmost layer comes first.
    pub layers: Vec<PathBuf>,
    pub manifest: Manifest,
    /// Deletes the layer with the siblings on drop.
    sibling_layer: Option<TempDirectory>,
}

impl InstalledEnvironment {
    fn new(prefix_directory: &str, layers: Vec<PathBuf>, manifest: Manifest) -> Self {
        Self { prefix_directory: prefix_directory.to_owned(), layers, manifest, sibling_layer: None }
    }

    /// Adds `layer` as the topmost layer, and takes ownership of it.
    fn with_sibling_layer(mut self, layer: TempDirectory) -> Self {
        self.layers.insert(0, layer.to_owned());
        Self { sibling_layer: Some(layer), ..self }
    }

    /// The layer with the siblings and their dependents.
    pub fn get_sibling_layer(&self) -> Option<&Path> {
        self.sibling_layer.as_deref()
    }

    /// The prefix inside the topmost layer, as a path of the host system.
    fn get_top_prefix(&self) -> PathBuf {
        self.layers[0].join(&self.prefix_directory)
    }

    /// Whether any layer contains `path`, which is relative to the prefix.
    pub fn contains_path(&self, path: impl AsRef<Path>) -> bool {
        self.layers.iter().any(|layer| fs::exists(&layer.join(&self.prefix_directory).join(&path)))
    }
}
