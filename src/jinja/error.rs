//! Creates and formats minijinja's errors.

use std::fmt::Display;

use minijinja::{Error, ErrorKind};

use crate::diagnostic::{Diagnostic, Span};

/// Creates an invalid-operation error, which is formatted as only `message`.
pub fn create_template_error(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Creates the error for a limit on size or depth. It has the kind that minijinja uses for its limit on steps.
pub fn create_limit_error(message: impl Display) -> Error {
    Error::new(ErrorKind::OutOfFuel, message.to_string())
}

pub fn create_diagnostic(error: &Error, span: &Span) -> Diagnostic {
    let message = format_template_error(error);
    if error.kind() == ErrorKind::OutOfFuel { span.create_limit_error(message) } else { span.error(message) }
}

/// Formats `error` without minijinja's source location.
pub fn format_template_error(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, None) => "the template takes more than the limit of 10 million steps".to_owned(),
        (ErrorKind::InvalidOperation | ErrorKind::OutOfFuel, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

/// Returns the root cause of an `error` that has propagated through a chain of includes.
pub fn find_innermost_error(error: &Error) -> &Error {
    let source = std::error::Error::source(error).and_then(|source| source.downcast_ref());
    source.map_or(error, find_innermost_error)
}
