//! Caches the objects of C, C++, CUDA and Rust compilers, with one more layer in which a launcher replaces each driver.

mod drivers;
#[path = "launcher/protocol.rs"]
mod protocol;

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::drivers::{Driver, compute_toolchain_digest, find_drivers, list_toolchain_files};
use self::protocol::{
    CACHE_DIRECTORY, HIT, JOB_DIRECTORY, RESULTS_FILE, SLOTS_DIRECTORY, TOOLCHAIN_FILE, TOOLS_DIRECTORY, TRAILER_LENGTH,
};
use crate::cache::{Cache, TempDirectory};
use crate::environment::InstalledEnvironment;
use crate::fs::{self, ConfinedReader};
use crate::model::LockedPackage;
use crate::sandbox::{Mount, Sandbox};

const LAUNCHER: &[u8] = include_bytes!(env!("DIECAST_LAUNCHER_PATH"));
/// Where the launcher finds its loader, as `ld.so`, and its libraries. Those of a base system can be too old.
const LIBRARY_DIRECTORY: &str = env!("DIECAST_LAUNCHER_LIBRARY_DIRECTORY");

/// How many files a script compiled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CompilerStatistics {
    /// Those that came from the cache.
    pub hits: usize,
    pub misses: usize,
}

/// The compilers of a build environment whose results can be cached.
pub struct Toolchain {
    drivers: BTreeSet<Driver>,
    /// The contents of [`TOOLCHAIN_FILE`].
    description: String,
}

impl Toolchain {
    /// `None` if `environment`, which has `packages`, contains no such compiler.
    pub fn find(
        sandbox: &Sandbox,
        environment: &InstalledEnvironment,
        packages: &[LockedPackage],
    ) -> Result<Option<Self>> {
        let Some(digest) = compute_toolchain_digest(environment, packages) else { return Ok(None) };
        let reader = sandbox.create_layer_reader(environment.layers.clone());
        let prefix = sandbox.root().join(&environment.prefix_directory);
        let drivers = find_drivers(&reader, &prefix)?;
        let paths = list_toolchain_files(&reader, &prefix);
        let description = format!("{digest}\n{}", paths.iter().map(|path| path.display()).join("\n"));
        Ok(Some(Self { drivers, description }))
    }

    /// Whether a driver needs its launcher even without a cache.
    pub fn has_nvcc(&self) -> bool {
        self.drivers.iter().any(Driver::is_nvcc)
    }

    /// The names of the packages that cache its compilers.
    pub fn list_tools(&self) -> BTreeSet<&'static str> {
        self.drivers.iter().map(|driver| driver.tool).collect()
    }
}

/// The directories on disk that launchers use.
pub struct CacheDirectories<'a> {
    /// `None` if there is no tool.
    pub entry: Option<PathBuf>,
    /// The prefix of each available one of [`Toolchain::list_tools`].
    pub tool_prefixes: Vec<(&'static str, PathBuf)>,
    /// The result of [`create_slots`], if scripts run concurrently.
    pub slots: Option<&'a Path>,
}

/// Creates the files whose locks limit the compilers of all scripts to `core_count` at a time.
pub fn create_slots(cache: &Cache, core_count: usize) -> Result<TempDirectory> {
    let directory = cache.create_temp_directory()?;
    for index in 0..core_count {
        fs_err::write(directory.join(index.to_string()), "")?;
    }
    Ok(directory)
}

/// The paths of the shared objects that this process has loaded.
fn list_loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn add_path(info: *mut libc::dl_phdr_info, _size: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `paths` is the vector below.
        let (name, paths) = unsafe { ((*info).dlpi_name, &mut *paths.cast::<Vec<PathBuf>>()) };
        if !name.is_null() {
            // SAFETY: the name is a C string that outlives this call.
            paths.push(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into());
        }
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: `add_path` uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add_path), (&raw mut paths).cast()) };
    paths.retain(|path| path.is_absolute());
    paths
}

fn list_library_mounts() -> Vec<Mount> {
    let create_mount = |host_path: PathBuf| {
        let name = host_path.file_name()?.to_str()?;
        let is_loader = name.starts_with("ld");
        let mount_point = Path::new(LIBRARY_DIRECTORY).join(if is_loader { "ld.so" } else { name });
        Some(Mount { host_path, mount_point, writable: false })
    };
    list_loaded_libraries().into_iter().filter_map(create_mount).collect()
}

fn create_launcher(driver: &Driver) -> Vec<u8> {
    let mut bytes = [LAUNCHER, driver.compiler_path.as_os_str().as_bytes()].concat();
    bytes.resize(LAUNCHER.len() + TRAILER_LENGTH, 0);
    bytes
}

/// The compiler cache of one script.
pub struct CompilerCache {
    /// Goes above the build environment.
    pub layer: TempDirectory,
    pub mounts: Vec<Mount>,
    drivers: Vec<Driver>,
    job_directory: TempDirectory,
    /// The cache on disk. `None` if only nvcc has a launcher, which caches nothing.
    pub entry: Option<PathBuf>,
}

impl CompilerCache {
    pub fn new(cache: &Cache, sandbox: &Sandbox, toolchain: Toolchain, directories: CacheDirectories) -> Result<Self> {
        let CacheDirectories { entry, tool_prefixes, slots } = directories;
        let needs_launcher =
            |driver: &Driver| driver.is_nvcc() || tool_prefixes.iter().any(|(tool, _)| *tool == driver.tool);
        let drivers = toolchain.drivers.into_iter().filter(needs_launcher).collect_vec();
        let layer = cache.create_temp_directory()?;
        for driver in &drivers {
            let path = layer.join(driver.path.strip_prefix(sandbox.root())?);
            fs::write(&path, create_launcher(driver), true)?;
            fs::set_mtime(&path, fs_err::metadata(&driver.location)?.mtime())?;
            let compiler_path = layer.join(driver.compiler_path.strip_prefix(sandbox.root())?);
            if !fs::exists(&compiler_path) {
                fs::create_parent(&compiler_path)?;
                fs_err::hard_link(&driver.location, compiler_path)?;
            }
        }
        let job_directory = cache.create_temp_directory()?;
        fs_err::write(job_directory.join(TOOLCHAIN_FILE), toolchain.description)?;
        fs_err::write(job_directory.join(RESULTS_FILE), "")?;
        let create_mount = |host_path: &Path, mount_point: &str, writable| Mount {
            host_path: host_path.to_owned(),
            mount_point: mount_point.into(),
            writable,
        };
        let mut mounts = list_library_mounts();
        mounts.push(create_mount(&job_directory, JOB_DIRECTORY, true));
        mounts.extend(entry.as_ref().map(|entry| create_mount(entry, CACHE_DIRECTORY, true)));
        mounts.extend(slots.map(|directory| create_mount(directory, SLOTS_DIRECTORY, false)));
        for (tool, prefix) in &tool_prefixes {
            mounts.push(create_mount(prefix, &format!("{TOOLS_DIRECTORY}/{tool}"), false));
        }
        Ok(Self { layer, mounts, drivers, job_directory, entry })
    }

    /// What a build tool with a sandbox of its own must leave writable.
    pub fn list_writable_directories(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().filter(|mount| mount.writable).map(|mount| mount.mount_point.as_path())
    }

    /// `None` if nothing is cached.
    pub fn read_statistics(&self) -> Option<CompilerStatistics> {
        self.entry.as_ref()?;
        let results = ConfinedReader::from_directory(&self.job_directory).read(RESULTS_FILE).unwrap_or_default();
        let hits = results.iter().filter(|result| **result == HIT).count();
        Some(CompilerStatistics { hits, misses: results.len() - hits })
    }

    /// Replaces each copy of a launcher below `directory` with the driver that the script meant to copy.
    pub fn restore_copied_drivers(&self, directory: &Path) -> Result<()> {
        let length = (LAUNCHER.len() + TRAILER_LENGTH) as u64;
        // Packaging reports a directory that cannot be read.
        let entries =
            fs::walk(directory, |_, metadata| metadata.is_dir() || metadata.len() == length).unwrap_or_default();
        for (path, metadata) in entries.iter().filter(|(_, metadata)| metadata.is_file()) {
            let path = directory.join(path);
            let contents = fs_err::read(&path)?;
            if let Some(driver) = self.drivers.iter().find(|driver| create_launcher(driver) == contents) {
                fs::write(&path, fs_err::read(&driver.location)?, fs::is_executable(metadata))?;
            }
        }
        Ok(())
    }
}
