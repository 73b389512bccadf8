//! The errors that both formats raise at a resource limit.

use crate::diagnostic::{MAX_DEPTH, Span};

/// A resource limit that a recipe can exceed.
#[derive(Debug, Clone, Copy)]
pub enum Limit {
    OutputCount,
    RenderedSize,
    ValueDepth,
    InheritanceDepth,
}

impl Limit {
    pub fn create_error(self, span: &Span) -> anyhow::Error {
        let message = match self {
            Self::OutputCount => "this recipe has more outputs than the limit of 10,000 builds".to_owned(),
            Self::RenderedSize => "after templating, this file is larger than the limit of 4 MiB".to_owned(),
            Self::ValueDepth => format!("this is nested deeper than the limit of {MAX_DEPTH} levels"),
            Self::InheritanceDepth => format!("outputs inherit deeper than the limit of {MAX_DEPTH} levels"),
        };
        span.create_limit_error(message).into()
    }
}
