//! Compiles Python files in the sandbox: for environments, so that imports are fast, and for packages.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rattler::install::PythonInfo;
use rattler_conda_types::package::PathType;
use rayon::prelude::*;

use super::InstalledEnvironment;
use super::unpacked::UnpackedPackage;
use crate::cache::{CHECKSUM_FILE, Cache, CacheBucket};
use crate::sandbox::{Command, Sandbox, Workspace};
use crate::{digest, fs};

/// The directory that receives compiled files, relative to the sandbox root.
pub const OUTPUT_DIRECTORY: &str = "bytecode";
/// The file in [`OUTPUT_DIRECTORY`] that lists the jobs for `compile.py`.
const JOBS_FILE: &str = "jobs";
/// Test suites are large and rarely imported.
const EXCLUDED_DIRECTORIES: [&str; 3] = ["test", "tests", "idlelib"];

/// One file to compile.
pub struct CompileJob {
    /// The path of the source file inside the sandbox.
    pub source: String,
    /// The path of the compiled file, relative to [`OUTPUT_DIRECTORY`].
    pub target: PathBuf,
    /// The file name that is stored in the bytecode, as a fallback for tracebacks.
    pub display_path: PathBuf,
}

/// The path at which `python` looks for the bytecode of `source`. `None` unless `source` is a `.py` file and the
/// Python version is at least 3.7.
pub fn compute_pyc_path(source: &Path, python: &PythonInfo) -> Option<PathBuf> {
    let stem = source.file_name()?.to_str()?.strip_suffix(".py")?;
    if python.short_version < (3, 7) {
        return None;
    }
    let (major, minor) = python.short_version;
    Some(source.with_file_name("__pycache__").join(format!("{stem}.cpython-{major}{minor}.pyc")))
}

/// Runs `jobs` with the Python at `executable`. `invalidation_mode` is `timestamp` or `checked_hash`.
pub fn compile_files(
    sandbox: &Sandbox,
    workspace: &Workspace,
    executable: String,
    invalidation_mode: &str,
    jobs: &[CompileJob],
) -> Result<()> {
    let output_directory = Path::new(OUTPUT_DIRECTORY);
    let mut fields = jobs.iter().flat_map(|job| {
        [
            job.source.clone(),
            sandbox.get_sandbox_path(output_directory.join(&job.target)),
            job.display_path.display().to_string(),
        ]
    });
    fs::write(&workspace.upper_directory().join(output_directory).join(JOBS_FILE), fields.join("\0"), false)?;

    let process_count = rayon::current_num_threads().to_string();
    let mut arguments = vec![executable];
    arguments.extend(["-B", "-S", "-s", "-W", "ignore", "-X", "utf8"].map(str::to_owned));
    arguments
        .extend(["-c", include_str!("compile.py"), JOBS_FILE, invalidation_mode, &process_count].map(str::to_owned));
    let variables = [("PYTHONHASHSEED".to_owned(), "0".to_owned())].into();
    let command =
        Command { arguments, variables, working_directory: OUTPUT_DIRECTORY.to_owned(), ..Command::default() };
    sandbox.run_quietly(workspace, command).context("cannot compile Python bytecode")
}

/// A Python source file and its bytecode file, both relative to the prefix.
struct Module {
    source: PathBuf,
    compiled: PathBuf,
}

/// The modules of one package, whose bytecode is one cache entry.
struct PackageModules {
    /// Inputs: the digests of the package and of the interpreter.
    cache_key: String,
    modules: Vec<Module>,
}

/// Adds the bytecode that `packages` lack to the topmost layer of `env`. It is cached per package and interpreter.
pub(super) fn add_missing_bytecode(
    cache: &Cache,
    sandbox: &Sandbox,
    env: &InstalledEnvironment,
    packages: &[UnpackedPackage],
) -> Result<()> {
    let Some(python) = env.manifest.find_python() else { return Ok(()) };
    let Some(interpreter) = packages.iter().find(|package| is_cpython(package)) else { return Ok(()) };
    let interpreter_digest = &interpreter.locked.sha256;
    let mut python_packages = Vec::new();
    for package in packages {
        let modules = list_modules(package, &python);
        if !modules.is_empty() {
            let cache_key = digest::compute_key(&(&package.locked.sha256, interpreter_digest));
            python_packages.push(PackageModules { cache_key, modules });
        }
    }

    // A concurrent installation may be compiling the same packages.
    let lock_guard = cache.lock_entry(CacheBucket::Bytecode, interpreter_digest.as_deref().unwrap_or_default())?;
    let is_cached = |package: &&PackageModules| {
        matches!(cache.find_directory(CacheBucket::Bytecode, &package.cache_key), Ok(Some(_)))
    };
    let uncached_packages = python_packages.iter().filter(|package| !is_cached(package)).collect_vec();
    let workspace = Workspace::new(cache, env.layers.clone())?;
    compile_packages(sandbox, &workspace, env, &python, &uncached_packages)?;
    for package in uncached_packages {
        let output_directory = workspace.upper_directory().join(OUTPUT_DIRECTORY).join(&package.cache_key);
        ensure!(fs::is_directory(&output_directory), "the environment's Python replaced its bytecode directory");
        cache.insert_directory(CacheBucket::Bytecode, &package.cache_key, &output_directory)?;
    }
    drop(lock_guard);

    let prefix = env.get_top_prefix();
    python_packages.par_iter().try_for_each(|package| {
        link_cached_bytecode(&cache.get_entry_path(CacheBucket::Bytecode, &package.cache_key), &prefix)
    })
}

fn is_cpython(package: &UnpackedPackage) -> bool {
    package.locked.name() == "python" && !package.locked.build().contains("_pypy")
}

/// The modules of `package` whose bytecode is worth caching and is the same in every environment.
fn list_modules(package: &UnpackedPackage, python: &PythonInfo) -> Vec<Module> {
    let library_directory = python.site_packages_path.parent().unwrap_or(&python.site_packages_path);
    let is_excluded = |path: &Path| path.iter().any(|part| EXCLUDED_DIRECTORIES.iter().any(|name| part == *name));
    let mut modules = Vec::new();
    for (source, entry) in package.list_destinations(Some(python)) {
        // A file with a prefix placeholder differs between environments.
        let is_verbatim = entry.path_type == PathType::HardLink && entry.prefix_placeholder.is_none();
        if is_verbatim
            && source.starts_with(library_directory)
            && !is_excluded(&source)
            && let Some(compiled) = compute_pyc_path(&source, python)
        {
            modules.push(Module { source, compiled });
        }
    }
    modules
}

/// Compiles the modules of `packages` that lack valid bytecode, into one directory of [`OUTPUT_DIRECTORY`] per cache key.
fn compile_packages(
    sandbox: &Sandbox,
    workspace: &Workspace,
    env: &InstalledEnvironment,
    python: &PythonInfo,
    packages: &[&PackageModules],
) -> Result<()> {
    let prefix = env.get_top_prefix();
    let to_sandbox_path = |path: &Path| sandbox.get_sandbox_path(Path::new(&env.prefix_directory).join(path));
    let mut jobs = Vec::new();
    for package in packages {
        fs_err::create_dir_all(workspace.upper_directory().join(OUTPUT_DIRECTORY).join(&package.cache_key))?;
        for Module { source, compiled } in &package.modules {
            let source_path = prefix.join(source);
            if source_path.exists() && !is_bytecode_valid(&source_path, &prefix.join(compiled)).unwrap_or(false) {
                let target = Path::new(&package.cache_key).join(compiled);
                jobs.push(CompileJob { source: to_sandbox_path(source), target, display_path: source.clone() });
            }
        }
    }
    if !jobs.is_empty() && env.contains_path(&python.path) {
        compile_files(sandbox, workspace, to_sandbox_path(&python.path), "timestamp", &jobs)?;
    }
    Ok(())
}

/// Whether Python would use `compiled`: it is hash-based, or its header has the mtime and size of `source` (PEP 552).
fn is_bytecode_valid(source: &Path, compiled: &Path) -> io::Result<bool> {
    let mut header = [0; 16];
    File::open(compiled)?.read_exact(&mut header)?;
    let metadata = source.metadata()?;
    let is_hash_based = header[4] != 0;
    let has_same_mtime = header[8..12] == (metadata.mtime() as u32).to_le_bytes();
    let has_same_size = header[12..] == (metadata.len() as u32).to_le_bytes();
    Ok(is_hash_based || (has_same_mtime && has_same_size))
}

/// Hard-links the files of `cache_entry` into `prefix`, replacing existing files.
fn link_cached_bytecode(cache_entry: &Path, prefix: &Path) -> Result<()> {
    for (path, metadata) in fs::walk(cache_entry, |path, _| path != Path::new(CHECKSUM_FILE))? {
        if metadata.is_dir() {
            fs::create_directory_confined(prefix, &path)?;
        } else {
            let destination = prefix.join(&path);
            fs::remove(&destination)?;
            // `--check-reproducible` installs on another file system.
            if fs_err::hard_link(cache_entry.join(&path), &destination).is_err() {
                fs::copy_entry_with_mtime(&cache_entry.join(&path), &destination, &metadata)?;
            }
        }
    }
    Ok(())
}
