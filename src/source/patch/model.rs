//! A parsed patch, which borrows its lines from the patch file.

/// The tool whose rules decide how a patch is parsed and where its hunks match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Gnu,
    Git,
}

/// The changes to one file.
#[derive(Clone, Default)]
pub struct FilePatch<'a> {
    /// The names before any prefix is stripped. `None` for `/dev/null`.
    pub old_name: Option<Vec<u8>>,
    pub new_name: Option<Vec<u8>>,
    pub operation: Operation,
    pub old_mode: Option<FileMode>,
    /// Set only if the patch creates the file or changes its mode.
    pub new_mode: Option<FileMode>,
    pub hunks: Vec<Hunk<'a>>,
    pub binary: Option<BinaryPatch<'a>>,
    /// The number of prefix components in the names of a `diff --git` line. `None` for other formats.
    pub git_prefix_length: Option<usize>,
    /// Whether a mail or commit header precedes it.
    pub starts_commit: bool,
    /// Whether a missing file counts as empty, as it does for a unified or context diff against an empty file.
    pub allows_missing_file: bool,
}

impl FilePatch<'_> {
    pub fn is_git(&self) -> bool {
        self.git_prefix_length.is_some()
    }

    pub fn iter_names(&self) -> impl Iterator<Item = &[u8]> {
        self.old_name.iter().chain(&self.new_name).map(Vec::as_slice)
    }

    pub fn can_create(&self) -> bool {
        self.operation == Operation::Create || (self.operation == Operation::Modify && self.allows_missing_file)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Modify,
    Create,
    Delete,
    Rename,
    Copy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileMode {
    Regular,
    Executable,
    Symlink,
}

#[derive(Clone)]
pub struct BinaryPatch<'a> {
    /// Git object IDs in hexadecimal, all zeros for an absent file.
    pub old_id: &'a [u8],
    pub new_id: &'a [u8],
    pub forward: BinaryHunk,
    pub reverse: Option<BinaryHunk>,
}

#[derive(Clone)]
pub enum BinaryHunk {
    Literal(Vec<u8>),
    Delta(Vec<u8>),
}

#[derive(Clone)]
pub struct Hunk<'a> {
    pub old: LineRange,
    pub new: LineRange,
    pub lines: Vec<(LineKind, Line<'a>)>,
    /// The hunk as the patch file has it, for error messages.
    pub source: &'a [u8],
}

impl Hunk<'_> {
    pub fn to_reversed(&self) -> Self {
        let reverse_kind = |kind| match kind {
            LineKind::Context => LineKind::Context,
            LineKind::Removed => LineKind::Added,
            LineKind::Added => LineKind::Removed,
        };
        let lines = self.lines.iter().map(|(kind, line)| (reverse_kind(*kind), *line)).collect();
        Self { old: self.new, new: self.old, lines, ..*self }
    }
}

/// A range as in a unified diff: `start` counts from 1, and an empty range lies after line `start`.
#[derive(Clone, Copy)]
pub struct LineRange {
    pub start: u32,
    pub count: u32,
}

impl LineRange {
    /// The zero-based index of the first line.
    pub fn get_index(self) -> isize {
        self.start as isize - isize::from(self.count > 0)
    }

    pub fn is_empty_file(self) -> bool {
        self.start == 0 && self.count == 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    Context,
    Removed,
    Added,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line<'a> {
    /// The bytes before the line feed.
    pub content: &'a [u8],
    pub has_newline: bool,
}

impl<'a> Line<'a> {
    pub const BLANK: Self = Self { content: b"", has_newline: true };

    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        let content = bytes.strip_suffix(b"\n");
        Self { content: content.unwrap_or(bytes), has_newline: content.is_some() }
    }

    pub fn strip_carriage_return(self) -> Self {
        Self { content: self.content.strip_suffix(b"\r").unwrap_or(self.content), ..self }
    }
}

/// GNU patch does not support something in the patch, so the error to report is that of [`Dialect::Git`].
#[derive(Debug, thiserror::Error)]
#[error("only `git apply` supports this change")]
pub struct RequiresGit;

/// The reversed hunk matches better than the hunk. It is reported only if the whole patch cannot be reverted.
#[derive(Debug, thiserror::Error)]
#[error("hunk #{hunk_number} appears to be applied already, but the patch as a whole does not")]
pub struct HunkAlreadyApplied {
    pub hunk_number: usize,
}
