//! The progress that a [`Session`](super::Session) reports.

use std::sync::Arc;

use parking_lot::RwLock;

use super::error::Error;
use crate::pipeline::{self, Observer};
use crate::redact::Secrets;

/// `task` is the label of a build, a test or another activity. Tasks run concurrently.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    Note(String),
    Warning(String),
    /// A failure that does not end the call, such as that of one variant.
    Error(Error),
    StepStarted {
        task: String,
        step: String,
    },
    /// A script has printed one line or several.
    Output {
        task: String,
        lines: String,
    },
    /// A task has finished, whether or not it succeeded.
    TaskFinished {
        task: String,
    },
}

/// An observer of the pipeline that passes each event to `observer`, with `secrets` masked.
pub(super) fn forward_events(
    observer: Arc<dyn Fn(Event) + Send + Sync>,
    secrets: Arc<RwLock<Secrets>>,
) -> Arc<Observer> {
    Arc::new(move |event| {
        let mask = |text: &str| secrets.read().mask_all(text);
        let event = match event {
            pipeline::Event::Note(note) => Event::Note(mask(note)),
            pipeline::Event::Warning(warning) => Event::Warning(mask(warning)),
            pipeline::Event::Error(error) => Event::Error(Error::new(error, &secrets.read())),
            pipeline::Event::Step { task, step } => Event::StepStarted { task: mask(task), step: mask(step) },
            pipeline::Event::Lines { task, lines } => Event::Output { task: mask(task), lines: mask(lines) },
            pipeline::Event::End { task } => Event::TaskFinished { task: mask(task) },
        };
        observer(event);
    })
}
