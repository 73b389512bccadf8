//! The error of every call of a [`Session`](super::Session).

use std::path::PathBuf;

use crate::diagnostic::{Diagnostic, DiagnosticKind, MultiError, format_error};
use crate::redact::Secrets;
use crate::resolve::Unsolvable;

/// What a caller can branch on. Messages can be reworded in any release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The channels have no packages that satisfy the requirements.
    Unsolvable,
    /// A recipe or a variant file has an error, at [`Error::location`].
    InvalidFile,
    /// The operating system has refused an operation, as for a file that does not exist.
    Io(std::io::ErrorKind),
    Other,
}

/// A line of a user's file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub path: PathBuf,
    /// Counted from 1.
    pub line: usize,
}

/// It displays as its message with all causes. None of its strings contains a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub location: Option<Location>,
    /// What the user can do about it.
    pub hint: Option<String>,
    /// The error as `diecast` prints it, with the lines of the file that it points to.
    pub report: String,
}

impl Error {
    pub(super) fn new(error: &anyhow::Error, secrets: &Secrets) -> Self {
        let first = MultiError::list_errors(error).first().unwrap_or(error);
        let diagnostic = Diagnostic::find_in_chain(first);
        let span = diagnostic.and_then(|diagnostic| diagnostic.span.as_ref());
        let kind = if first.is::<Unsolvable>()
            || diagnostic.is_some_and(|diagnostic| diagnostic.kind == DiagnosticKind::Unsolvable)
        {
            ErrorKind::Unsolvable
        } else if span.is_some() {
            ErrorKind::InvalidFile
        } else if let Some(cause) = first.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
            ErrorKind::Io(cause.kind())
        } else {
            ErrorKind::Other
        };
        Self {
            kind,
            message: secrets.mask_all(&format!("{error:#}")),
            location: span.map(|span| Location { path: span.file.path.clone(), line: span.get_line_number() }),
            hint: diagnostic.and_then(|diagnostic| Some(secrets.mask_all(diagnostic.hint.as_ref()?))),
            report: secrets.mask_all(&format_error(error, false)),
        }
    }
}
