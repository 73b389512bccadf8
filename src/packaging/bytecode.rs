//! Recompiles the Python bytecode of a package.
//!
//! The bytecode is hash-checked (PEP 552), so that it contains no mtime and Python detects a source that an installer
//! has modified. Bytecode without a source is kept.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use rattler::install::PythonInfo;

use super::link_check::CheckedFiles;
use super::{Payload, exists_in_prefix};
use crate::archive::{Content, Entry};
use crate::build::Build;
use crate::environment::bytecode::{self, CompileJob};
use crate::fs;
use crate::model::{Globs, Package, PackageId};

/// The subdirectory of [`bytecode::OUTPUT_DIRECTORY`] that receives the compiled files.
const COMPILED_DIRECTORY: &str = "files";

/// Files with their final contents, including bytecode.
pub(super) struct CompiledFiles {
    payload: Payload,
}

impl CompiledFiles {
    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

struct Compiler {
    /// The Python that the package is built for.
    python: PythonInfo,
    /// The path in the sandbox of an interpreter of that version that runs on the build platform.
    executable: String,
}

pub(super) fn compile_bytecode(
    files: CheckedFiles,
    build: &Build,
    package: &Package,
    id: &PackageId,
) -> Result<CompiledFiles> {
    let mut payload = files.into_payload();
    let is_python_independent = package.is_python_independent();
    let compiler = if is_python_independent || package.noarch.is_some() { None } else { find_compiler(build, id) };
    let sources: HashSet<String> = payload.keys().filter(|path| path.ends_with(".py")).cloned().collect();
    payload.retain(|path, _| match find_source_path(path) {
        Some(_) if is_python_independent => false,
        Some(source) if sources.contains(&source) => compiler.is_none(),
        Some(source) => !exists_in_prefix(build, source),
        // Python 2 writes `name.pyc` next to `name.py`.
        None => !(is_python_independent && path.strip_suffix('c').is_some_and(|source| sources.contains(source))),
    });
    if let Some(compiler) = compiler {
        let jobs = prepare_jobs(&payload, build, &compiler.python, &package.python.skip_pyc_compilation)?;
        for entry in run_jobs(&jobs, build, compiler.executable)? {
            payload.insert(entry.path.clone(), entry);
        }
    }
    Ok(CompiledFiles { payload })
}

/// The path of the source that `path` was compiled from, if `path` is a file in `__pycache__`.
fn find_source_path(path: &str) -> Option<String> {
    let (directory, file_name) = path.strip_suffix(".pyc")?.rsplit_once("__pycache__/")?;
    let (module, _cache_tag) = file_name.rsplit_once('.')?;
    Some(format!("{directory}{module}.py"))
}

/// Returns `None` if no Python that supports hash-checked bytecode can run on the build platform.
fn find_compiler(build: &Build, id: &PackageId) -> Option<Compiler> {
    let python = build.host.manifest.find_python().or_else(|| find_packaged_python(build, id))?;
    if python.short_version < (3, 7) {
        return None;
    }
    let environment = if build.unit.platforms.is_cross() {
        build.build_environment.as_ref().filter(|environment| environment.contains_path(&python.path))?
    } else {
        &build.host
    };
    let executable =
        build.context.sandbox.get_sandbox_path(Path::new(&environment.prefix_directory).join(&python.path));
    Some(Compiler { python, executable })
}

/// The interpreter that `build` installed, if the package `id` is `python` itself.
fn find_packaged_python(build: &Build, id: &PackageId) -> Option<PythonInfo> {
    if id.name != "python" {
        return None;
    }
    let python = PythonInfo::from_version(&id.version.parse().ok()?, None, id.subdir).ok()?;
    exists_in_prefix(build, &python.path).then_some(python)
}

/// Creates a job for each source in `payload`, and writes the sources that were edited in memory to the workspace.
fn prepare_jobs(payload: &Payload, build: &Build, python: &PythonInfo, skipped: &Globs) -> Result<Vec<CompileJob>> {
    let upper = build.workspace.upper_directory();
    // The script may have left symlinks at this path.
    fs::remove(&upper.join(bytecode::OUTPUT_DIRECTORY))?;
    let mut jobs = Vec::new();
    for (path, entry) in payload {
        if entry.is_symlink() || path.starts_with("bin/") || skipped.matches(path) {
            continue;
        }
        let Some(cache_path) = bytecode::compute_pyc_path(Path::new(path), python) else { continue };
        let source = if let Content::Bytes(bytes) = &entry.content {
            let edited = Path::new(bytecode::OUTPUT_DIRECTORY).join("edited").join(path);
            fs::write(&upper.join(&edited), bytes, false)?;
            edited
        } else {
            Path::new(&build.host.prefix_directory).join(path)
        };
        jobs.push(CompileJob {
            source: build.context.sandbox.get_sandbox_path(source),
            target: Path::new(COMPILED_DIRECTORY).join(cache_path),
            display_path: path.into(),
        });
    }
    Ok(jobs)
}

/// Runs `jobs` with the interpreter `executable`, and returns an entry for each source that compiled.
fn run_jobs(jobs: &[CompileJob], build: &Build, executable: String) -> Result<Vec<Entry>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let sandbox = build.context.sandbox;
    bytecode::compile_files(sandbox, &build.workspace, executable, "checked_hash", jobs)?;
    let reader = sandbox.create_layer_reader(vec![build.workspace.upper_directory()]);
    let mut entries = Vec::new();
    for job in jobs {
        if let Some(location) =
            reader.resolve_file(sandbox.get_sandbox_path(Path::new(bytecode::OUTPUT_DIRECTORY).join(&job.target)))
        {
            let path = job.target.strip_prefix(COMPILED_DIRECTORY)?;
            entries.push(Entry { executable: false, ..Entry::from_path(path, &location)? });
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_bytecode_maps_to_its_source() {
        let cases = [
            ("demo/__pycache__/core.cpython-312.pyc", Some("demo/core.py")),
            ("demo/__pycache__/core.pyc", None),
            ("demo/core.pyc", None),
        ];
        for (path, expected) in cases {
            assert_eq!(find_source_path(path).as_deref(), expected, "{path}");
        }
    }
}
