//! Applies parsed patches to a [`StagedTree`]: selects each file, and creates, deletes, renames or copies it.
//!
//! The changes of one git commit are simultaneous, so two files can swap names and a copy reads the unpatched
//! source. Commits, and diffs in other formats, apply one after another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::binary::apply_binary_patch;
use super::model::{BinaryPatch, Dialect, FileMode, FilePatch, Hunk, Operation, RequiresGit};
use super::names::strip_name;
use super::staged_tree::{EntryKind, File, StagedTree};
use super::text::{apply_hunks, apply_reversed_hunks};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward(Dialect),
    Reverse,
}

struct Stager<'a> {
    tree: StagedTree<'a>,
    level: usize,
    direction: Direction,
}

/// A file that a commit writes after its removals.
struct PendingWrite<'a> {
    patch: &'a FilePatch<'a>,
    name: PathBuf,
    file: File,
    is_new: bool,
}

pub fn stage_patches<'a>(
    patches: &[FilePatch],
    directory: &'a Path,
    level: usize,
    dialect: Dialect,
) -> Result<StagedTree<'a>> {
    let mut stager = Stager { tree: StagedTree::new(directory), level, direction: Direction::Forward(dialect) };
    for commit in split_commits(patches, level) {
        stager.stage_commit(commit)?;
    }
    Ok(stager.tree)
}

/// Succeeds if the patches can be reverted in `directory`, which is not modified.
pub fn revert_patches(patches: &[FilePatch], directory: &Path, level: usize) -> Result<()> {
    let mut stager = Stager { tree: StagedTree::new(directory), level, direction: Direction::Reverse };
    for commit in split_commits(patches, level).into_iter().rev() {
        let mut copies = Vec::new();
        let mut others = Vec::new();
        for patch in commit {
            let reversed = reverse_patch(patch)?;
            if patch.operation == Operation::Copy {
                let name = stager.strip_name(reversed.old_name.as_deref())?;
                let copy = stager.patch_file(&reversed, stager.read_existing(&name)?)?;
                stager.remove_file(&name)?;
                copies.push((patch, copy));
            } else {
                others.push(reversed);
            }
        }
        stager.stage_commit(&others)?;
        for (patch, copy) in copies {
            let source = stager.read_existing(&stager.strip_name(patch.old_name.as_deref())?)?;
            ensure!(source.contents == copy.contents, "the copy differs from its source");
        }
    }
    Ok(())
}

fn reverse_patch<'a>(patch: &FilePatch<'a>) -> Result<FilePatch<'a>> {
    let restores_mode = patch.new_mode.is_some() || patch.operation == Operation::Delete;
    let mut reversed = FilePatch {
        old_name: patch.new_name.clone(),
        new_name: patch.old_name.clone(),
        operation: match patch.operation {
            Operation::Create => Operation::Delete,
            Operation::Delete => Operation::Create,
            operation => operation,
        },
        old_mode: patch.new_mode.or(patch.old_mode),
        new_mode: if restores_mode { patch.old_mode } else { None },
        hunks: patch.hunks.iter().map(Hunk::to_reversed).collect(),
        binary: None,
        allows_missing_file: false,
        ..*patch
    };
    if let Some(binary) = &patch.binary {
        let forward = binary.reverse.clone().context("the binary hunk is not reversible")?;
        reversed.binary = Some(BinaryPatch { old_id: binary.new_id, new_id: binary.old_id, forward, reverse: None });
    }
    Ok(reversed)
}

/// Concatenated git diffs have no header between them, but one commit never writes a file twice.
fn split_commits<'p, 'a>(patches: &'p [FilePatch<'a>], level: usize) -> Vec<&'p [FilePatch<'a>]> {
    let mut commits = Vec::new();
    let mut start = 0;
    let mut written = BTreeSet::new();
    for (index, patch) in patches.iter().enumerate() {
        let name = patch.iter_names().last().and_then(|name| strip_name(name, level));
        let continues_commit = patch.is_git() && patches[start].is_git() && !patch.starts_commit;
        if index > start && (!continues_commit || written.contains(&name)) {
            commits.push(&patches[start..index]);
            start = index;
            written.clear();
        }
        if patch.operation != Operation::Delete {
            written.insert(name);
        }
    }
    commits.push(&patches[start..]);
    commits
}

/// GNU patch writes a symlink at once, so a later copy or rename in the commit would not read the unpatched file.
fn copies_replaced_symlink(commit: &[FilePatch]) -> bool {
    let mut symlinks = BTreeSet::new();
    for patch in commit {
        let get_path = |name: &Option<Vec<u8>>| strip_name(name.as_ref()?, patch.git_prefix_length?);
        if matches!(patch.operation, Operation::Rename | Operation::Copy)
            && symlinks.contains(&get_path(&patch.old_name))
        {
            return true;
        }
        if patch.operation != Operation::Delete && patch.new_mode.or(patch.old_mode) == Some(FileMode::Symlink) {
            symlinks.insert(get_path(&patch.new_name));
        }
    }
    false
}

impl Stager<'_> {
    /// Reads every input before it removes anything, and removes before it writes.
    fn stage_commit(&mut self, commit: &[FilePatch]) -> Result<()> {
        if self.is_gnu() && copies_replaced_symlink(commit) {
            bail!(RequiresGit);
        }
        let mut removals = BTreeSet::new();
        let mut writes = Vec::new();
        for patch in commit {
            let (source, target) = self.select_names(patch)?;
            let input = self.read_input(patch, &source)?;
            let is_new = input.is_none() || source != target;
            let input =
                input.unwrap_or(File { contents: Vec::new(), mode: patch.new_mode.unwrap_or(FileMode::Regular) });
            if self.is_gnu() {
                self.check_gnu_support(patch, &input, &target)?;
            }
            let file = self.patch_file(patch, input).with_context(|| format!("in `{}`", source.display()))?;
            if matches!(patch.operation, Operation::Delete | Operation::Rename) {
                removals.insert(source);
            }
            if patch.operation != Operation::Delete {
                writes.push(PendingWrite { patch, name: target, file, is_new });
            }
        }
        for name in &removals {
            self.remove_file(name)?;
        }
        for PendingWrite { patch, name, file, is_new } in writes {
            if is_new {
                self.check_creation(patch, &name)?;
            } else {
                ensure!(!removals.contains(&name), "`{}` is both modified and removed in one commit", name.display());
            }
            let path = self.resolve_path(&name)?;
            self.tree.write_file(&path, file).with_context(|| format!("in `{}`", name.display()))?;
        }
        Ok(())
    }

    fn is_gnu(&self) -> bool {
        self.direction == Direction::Forward(Dialect::Gnu)
    }

    fn is_git(&self) -> bool {
        self.direction == Direction::Forward(Dialect::Git)
    }

    fn strip_name(&self, name: Option<&[u8]>) -> Result<PathBuf> {
        let name = name.context("a rename or a copy names `/dev/null`")?;
        strip_name(name, self.level).with_context(|| {
            format!("`{}` is outside the source directory at strip level {}", String::from_utf8_lossy(name), self.level)
        })
    }

    fn resolve_path(&self, name: &Path) -> Result<PathBuf> {
        let path = self.tree.resolve_path(name)?;
        ensure!(!self.is_git() || path == name, "`{}` lies behind a symlink", name.display());
        ensure!(
            !self.is_git() || !name.iter().any(|component| component == ".git"),
            "`{}` is inside `.git`",
            name.display()
        );
        Ok(path)
    }

    /// The file to read and the file to write, which differ only for a rename or a copy.
    fn select_names(&self, patch: &FilePatch) -> Result<(PathBuf, PathBuf)> {
        if matches!(patch.operation, Operation::Rename | Operation::Copy) {
            return Ok((self.strip_name(patch.old_name.as_deref())?, self.strip_name(patch.new_name.as_deref())?));
        }
        let mut names: Vec<PathBuf> = patch.iter_names().filter_map(|name| strip_name(name, self.level)).collect();
        names.dedup();
        let name = match names.as_slice() {
            [] => self.strip_name(patch.iter_names().last())?,
            [name] => name.clone(),
            [old, new] if self.is_git() => {
                // git uses the new name, unless that is the old name with a suffix.
                ensure!(!patch.is_git(), "the names `{}` and `{}` differ", old.display(), new.display());
                let has_suffix = new.as_os_str().as_encoded_bytes().starts_with(old.as_os_str().as_encoded_bytes());
                if has_suffix { old.clone() } else { new.clone() }
            }
            _ => self.select_gnu_name(names)?,
        };
        Ok((name.clone(), name))
    }

    /// GNU patch prefers an existing file, or else the fewest new directories; then the fewest components, the
    /// shortest base name and the shortest path.
    fn select_gnu_name(&self, names: Vec<PathBuf>) -> Result<PathBuf> {
        let mut ranked = Vec::new();
        for name in names {
            let mut missing_count = 0;
            for ancestor in name.ancestors().filter(|ancestor| !ancestor.as_os_str().is_empty()) {
                let kind = self.tree.resolve_path(ancestor).and_then(|path| self.tree.get_kind(&path));
                missing_count += usize::from(kind.unwrap_or(EntryKind::Absent) == EntryKind::Absent);
            }
            let base_length = name.file_name().unwrap_or_default().len();
            ranked.push(((missing_count, name.iter().count(), base_length, name.as_os_str().len()), name));
        }
        let (_, name) = ranked.into_iter().min_by_key(|(rank, _)| *rank).context("the diff names no file")?;
        Ok(name)
    }

    fn read_existing(&self, name: &Path) -> Result<File> {
        let path = self.resolve_path(name)?;
        match self.tree.read_file(&path)? {
            Some(file) => Ok(file),
            None if self.tree.get_kind(&path)? == EntryKind::Directory => bail!("`{}` is a directory", name.display()),
            None => bail!("`{}` does not exist in the source", name.display()),
        }
    }

    /// `None` if the patch creates the file.
    fn read_input(&self, patch: &FilePatch, name: &Path) -> Result<Option<File>> {
        if patch.operation == Operation::Create {
            return Ok(None);
        }
        if patch.can_create() && !(self.is_git() && patch.is_git()) {
            return self.tree.read_file(&self.resolve_path(name)?);
        }
        self.read_existing(name).map(Some)
    }

    /// GNU patch removes files only after a whole git diff, and assumes that a file without a mode is regular.
    fn check_gnu_support(&self, patch: &FilePatch, input: &File, target: &Path) -> Result<()> {
        if !patch.is_git() {
            return Ok(());
        }
        let is_undeclared_symlink = input.mode == FileMode::Symlink && patch.old_mode.or(patch.new_mode).is_none();
        let path = self.tree.resolve_path(target).context(RequiresGit)?;
        let changes_directory =
            self.tree.get_kind(&path)? == EntryKind::Directory || self.tree.find_blocking_ancestor(&path)?.is_some();
        if is_undeclared_symlink || changes_directory {
            bail!(RequiresGit);
        }
        Ok(())
    }

    fn check_creation(&self, patch: &FilePatch, name: &Path) -> Result<()> {
        let path = self.resolve_path(name)?;
        if let Some(ancestor) = self.tree.find_blocking_ancestor(&path)? {
            bail!("cannot create `{}`: `{}` is not a directory", name.display(), ancestor.display());
        }
        let is_vacant = match self.tree.get_kind(&path)? {
            EntryKind::Absent => true,
            // GNU patch fills an empty file.
            EntryKind::File if self.is_gnu() && patch.operation == Operation::Create && !patch.hunks.is_empty() => {
                let is_empty = |file: File| file.contents.is_empty() && file.mode == FileMode::Regular;
                patch.new_mode != Some(FileMode::Symlink) && self.tree.read_file(&path)?.is_some_and(is_empty)
            }
            _ => false,
        };
        ensure!(is_vacant, "the patch creates `{}`, which exists already", name.display());
        Ok(())
    }

    fn remove_file(&mut self, name: &Path) -> Result<()> {
        let path = self.resolve_path(name)?;
        self.tree.remove_file(name, &path);
        Ok(())
    }

    fn patch_file(&self, patch: &FilePatch, input: File) -> Result<File> {
        let is_symlink = input.mode == FileMode::Symlink;
        let declared_modes = [patch.old_mode, patch.new_mode];
        let is_declared_symlink = declared_modes.contains(&Some(FileMode::Symlink));
        if declared_modes.iter().flatten().any(|mode| (*mode == FileMode::Symlink) != is_symlink)
            || (is_symlink && !is_declared_symlink && !patch.hunks.is_empty())
        {
            let expected = if is_symlink { "regular file" } else { "symlink" };
            let actual = if is_symlink { "symlink" } else { "regular file" };
            bail!("the patch is for a {expected}, but this is a {actual}");
        }
        if self.direction == Direction::Reverse && (patch.new_mode.is_some() || patch.operation == Operation::Delete) {
            ensure!(patch.old_mode.is_none_or(|mode| mode == input.mode), "the mode is not that of the patch");
        }
        let contents = match (&patch.binary, self.direction) {
            (Some(binary), _) => apply_binary_patch(binary, &input.contents)?,
            (None, _) if patch.hunks.is_empty() => input.contents,
            (None, Direction::Forward(dialect)) => apply_hunks(&patch.hunks, &input.contents, dialect)?,
            (None, Direction::Reverse) => apply_reversed_hunks(&patch.hunks, &input.contents)?,
        };
        ensure!(
            patch.operation != Operation::Delete || contents.is_empty(),
            "the patch deletes the file, but its hunks leave {} bytes",
            contents.len()
        );
        Ok(File { contents, mode: patch.new_mode.unwrap_or(input.mode) })
    }
}
