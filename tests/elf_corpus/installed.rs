//! Real files: the system's, Debian's cross libraries, and conda-forge's.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use diecast::internals::{Elf, MAGIC};

use crate::stages::{ALL_STAGES, BASIC_STAGES, Report};
use crate::subject::{AARCH64_64K_PAGES, Execution, I686, S390X, Subject, Target, X86_64, run_tool};

const MAX_FILE_SIZE: u64 = 16 << 20;

/// The only executables that are run, with `--version`. The others are loaded in the loader's trace mode.
const RUNNABLE: &str = "addr2line ar as awk basename bash bsdtar bzip2 cat cmp comm cp curl cut date diff dirname du \
    expr find gawk git grep gzip head id jq ls make md5sum nm objcopy objdump od openssl patch patchelf perl \
    readelf sed seq sha256sum size sort sqlite3 stat strings strip tail tar tr uname uniq wc xmllint xz zstd";

fn list_files(directory: &Path, files: &mut Vec<PathBuf>) {
    let entries = fs::read_dir(directory).unwrap_or_else(|error| panic!("cannot list {directory:?}: {error}"));
    for entry in entries.map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            list_files(&entry.path(), files);
        } else if metadata.is_file() && metadata.len() <= MAX_FILE_SIZE {
            let mut magic = [0; 4];
            let result = fs::File::open(entry.path()).and_then(|mut file| file.read_exact(&mut magic));
            if result.is_ok() && magic == MAGIC {
                files.push(entry.path());
            }
        }
    }
}

/// `None` for a file that diecast does not relink, or that the loader of `target` does not start.
fn create_subject(target: &'static Target, origin: &str, path: &Path, driver: &Path) -> Option<Subject> {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"));
    let elf = Elf::parse(&bytes).ok()??;
    if elf.architecture()?.name != target.name || elf.needed().is_empty() {
        return None;
    }
    let name = path.file_name()?.to_str()?;
    let name = name.rsplit("-linux-gnu-").next()?;
    let execution = match elf.interpreter() {
        None => Execution::Open(driver.to_owned()),
        // Another loader may ignore `LD_TRACE_LOADED_OBJECTS`, and run the program.
        Some(interpreter) if interpreter != target.interpreter => return None,
        Some(_) if name.contains(".so") => Execution::Open(driver.to_owned()),
        Some(_) if RUNNABLE.split(' ').any(|runnable| runnable == name) => Execution::Run,
        Some(_) => Execution::None,
    };
    let kind = match execution {
        Execution::Open(_) => "libraries",
        _ if goblin::elf::Elf::parse_header(&bytes).ok()?.e_type == goblin::elf::header::ET_EXEC => {
            "non-PIE executables"
        }
        _ => "PIE executables",
    };
    Some(Subject { target, group: format!("{}, {origin}, {kind}", target.name), path: path.to_owned(), execution })
}

/// Every runnable executable below `root`, and at most `sample_size` of the other files, evenly spaced by path.
fn sample_subjects(
    target: &'static Target,
    origin: &str,
    root: &Path,
    sample_size: usize,
    directory: &Path,
) -> Vec<Subject> {
    let driver = target.build_driver(directory);
    let mut files = Vec::new();
    list_files(root, &mut files);
    files.sort();
    let subjects = files.iter().filter_map(|path| create_subject(target, origin, path, &driver));
    let (mut selected, others): (Vec<_>, Vec<_>) =
        subjects.partition(|subject| matches!(subject.execution, Execution::Run));
    assert!(!others.is_empty(), "{root:?} has no dynamically linked {} files", target.name);
    let step = others.len().div_ceil(sample_size);
    selected.extend(others.into_iter().step_by(step));
    selected
}

#[test]
fn common_system_files_survive_relinking() {
    let directory = tempfile::tempdir().unwrap();
    let mut subjects = Vec::new();
    for target in [&X86_64, &AARCH64_64K_PAGES, &I686, &S390X] {
        let driver = target.build_driver(directory.path());
        let libraries = ["libgcc_s.so.1", "libm.so.6", "libresolv.so.2"];
        let mut paths = libraries.map(|name| Path::new(target.libc_directory).join(name)).to_vec();
        if target.name == "x86_64" {
            paths
                .extend(["ls", "sort", "bash", "readelf", "make", "perl"].map(|name| Path::new("/usr/bin").join(name)));
        }
        subjects.extend(paths.iter().map(|path| create_subject(target, "Debian", path, &driver).unwrap()));
    }
    Report::collect(&subjects, BASIC_STAGES).assert_all_passed();
}

#[test]
#[ignore = "downloads conda-forge packages and checks about 700 files"]
fn full_corpus_survives_relinking() {
    let directory = tempfile::tempdir().unwrap();
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let aarch64_prefix = directory.path().join("aarch64");
    let mut command = Command::new("micromamba");
    command.env("CONDA_OVERRIDE_GLIBC", "2.28").args(["create", "--quiet", "--yes", "--platform", "linux-aarch64"]);
    command.arg("--root-prefix").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("micromamba"));
    command.arg("--prefix").arg(&aarch64_prefix).args(["--override-channels", "--channel", "conda-forge", "python"]);
    run_tool(&mut command).unwrap();

    let roots: [(&'static Target, &str, &Path, usize); 7] = [
        (&X86_64, "Debian", Path::new("/usr/bin"), 150),
        (&X86_64, "Debian", Path::new(X86_64.libc_directory), 250),
        (&X86_64, "conda-forge", &tools, 200),
        (&AARCH64_64K_PAGES, "Debian", Path::new(AARCH64_64K_PAGES.libc_directory), 50),
        (&AARCH64_64K_PAGES, "conda-forge", &aarch64_prefix, 100),
        (&I686, "Debian", Path::new(I686.libc_directory), 30),
        (&S390X, "Debian", Path::new(S390X.libc_directory), 30),
    ];
    let mut subjects = Vec::new();
    for (target, origin, root, sample_size) in roots {
        subjects.extend(sample_subjects(target, origin, root, sample_size, directory.path()));
    }
    let report = Report::collect(&subjects, ALL_STAGES);
    report.assert_no_failures();
    assert_eq!(report.stages[0], ("edit", [subjects.len(), 0, 0, 0]));
}
