//! Directory trees as values, and the external programs that the tests run on them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use diecast::internals;
use diecast::internals::patch::{self, PatchOutcome};
use tempfile::TempDir;

pub const MTIME: i64 = 1_600_000_000;

#[derive(Clone, PartialEq, Eq)]
pub enum Entry {
    File(Vec<u8>),
    Executable(Vec<u8>),
    Symlink(Vec<u8>),
    Directory,
}

impl fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(contents) => write!(formatter, "file \"{}\"", contents.escape_ascii()),
            Self::Executable(contents) => write!(formatter, "executable \"{}\"", contents.escape_ascii()),
            Self::Symlink(target) => write!(formatter, "symlink \"{}\"", target.escape_ascii()),
            Self::Directory => formatter.write_str("directory"),
        }
    }
}

pub type Tree = BTreeMap<PathBuf, Entry>;

pub fn read_tree(root: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(root.join(&directory)).unwrap().map(Result::unwrap) {
            let metadata = entry.metadata().unwrap();
            let path = directory.join(entry.file_name());
            let value = if metadata.is_dir() {
                pending.push(path.clone());
                Entry::Directory
            } else if metadata.is_symlink() {
                Entry::Symlink(fs::read_link(entry.path()).unwrap().into_os_string().into_vec())
            } else if internals::is_executable(&metadata) {
                Entry::Executable(fs::read(entry.path()).unwrap())
            } else {
                Entry::File(fs::read(entry.path()).unwrap())
            };
            tree.insert(path, value);
        }
    }
    tree
}

pub fn write_tree(root: &Path, tree: &Tree) {
    fs::create_dir_all(root).unwrap();
    for (path, entry) in tree {
        let path = root.join(path);
        internals::create_parent(&path).unwrap();
        match entry {
            Entry::File(contents) => internals::write(&path, contents, false).unwrap(),
            Entry::Executable(contents) => internals::write(&path, contents, true).unwrap(),
            Entry::Symlink(target) => std::os::unix::fs::symlink(OsStr::from_bytes(target), path).unwrap(),
            Entry::Directory => fs::create_dir_all(path).unwrap(),
        }
    }
}

pub fn create_directory(tree: &Tree) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    write_tree(directory.path(), tree);
    directory
}

/// The tree that a shell script creates in an empty directory.
#[track_caller]
pub fn create_tree(script: &str) -> Tree {
    let directory = tempfile::tempdir().unwrap();
    run_script(directory.path(), script);
    read_tree(directory.path())
}

/// A command that no configuration, locale or enclosing repository affects.
pub fn create_command(program: &str, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).stdin(Stdio::null()).env_clear().envs([
        ("PATH", "/usr/local/bin:/usr/bin:/bin"),
        ("LC_ALL", "C"),
        ("TZ", "UTC"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_AUTHOR_NAME", "test"),
        ("GIT_AUTHOR_EMAIL", "test@example.invalid"),
        ("GIT_AUTHOR_DATE", "2020-01-01T00:00:00Z"),
        ("GIT_COMMITTER_NAME", "test"),
        ("GIT_COMMITTER_EMAIL", "test@example.invalid"),
        ("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z"),
    ]);
    command.env("GIT_CEILING_DIRECTORIES", directory.parent().unwrap());
    command
}

/// Returns the standard output of a script that must succeed.
#[track_caller]
pub fn run_script(directory: &Path, script: &str) -> Vec<u8> {
    let output = create_command("bash", directory).args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[derive(Clone, Copy)]
pub enum Tool {
    GnuPatch,
    GitApply,
}

/// Applies `patches` in turn to a copy of `tree`. `None` if the tool refuses one.
pub fn apply_with_tool(tool: Tool, tree: &Tree, patches: &[Vec<u8>], options: &[&str]) -> Option<Tree> {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("tree");
    write_tree(&root, tree);
    for patch in patches {
        fs::write(directory.path().join("patch"), patch).unwrap();
        let (program, arguments): (_, &[&str]) = match tool {
            Tool::GnuPatch => ("patch", &["--batch", "--forward", "--no-backup-if-mismatch", "--input"]),
            Tool::GitApply => ("git", &["apply"]),
        };
        let output = create_command(program, &root).args(arguments).arg("../patch").args(options).output();
        if !output.unwrap_or_else(|error| panic!("cannot run `{program}`: {error}")).status.success() {
            return None;
        }
    }
    Some(read_tree(&root))
}

/// Applies `patch` to a copy of `tree`, and asserts that only [`PatchOutcome::Applied`] modifies it.
#[track_caller]
pub fn apply_with_diecast(tree: &Tree, patch: &[u8]) -> Result<(PatchOutcome, Tree), String> {
    let directory = create_directory(tree);
    let before = read_tree(directory.path());
    let result = patch::apply(patch, directory.path(), MTIME);
    let after = read_tree(directory.path());
    assert_eq!(matches!(result, Ok(PatchOutcome::Applied)), before != after, "{result:?}");
    result.map(|outcome| (outcome, after)).map_err(|error| format!("{error:#}"))
}
