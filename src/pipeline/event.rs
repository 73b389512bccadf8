//! What the pipeline reports while it runs.

use crate::redact::Secrets;

/// The `tracing` target under which each [`Event`] is repeated.
pub const EVENT_TARGET: &str = "diecast::event";

/// Progress and diagnostics. `task` is the label of a build, a test or another activity; tasks run concurrently.
pub enum Event<'a> {
    Note(&'a str),
    Warning(&'a str),
    /// A failure that does not end the command, such as that of one variant.
    Error(&'a anyhow::Error),
    /// A task has started a step.
    Step {
        task: &'a str,
        step: &'a str,
    },
    /// A script has printed one line or several.
    Lines {
        task: &'a str,
        lines: &'a str,
    },
    /// A task has finished, whether or not it succeeded.
    End {
        task: &'a str,
    },
}

/// Receives each [`Event`], from any thread.
pub type Observer = dyn Fn(Event) + Send + Sync;

impl Event<'_> {
    /// Passes the event to the `tracing` subscriber, if there is one, with its secrets masked.
    pub(super) fn trace(&self, secrets: &parking_lot::RwLock<Secrets>) {
        let mask = |text: &str| secrets.read().mask_all(text);
        match self {
            Self::Note(note) => tracing::info!(target: EVENT_TARGET, "{}", mask(note)),
            Self::Warning(warning) => tracing::warn!(target: EVENT_TARGET, "{}", mask(warning)),
            Self::Error(error) => tracing::error!(target: EVENT_TARGET, "{}", mask(&format!("{error:#}"))),
            Self::Step { task, step } => tracing::info!(target: EVENT_TARGET, task = mask(task), "{}", mask(step)),
            Self::Lines { task, lines } => tracing::trace!(target: EVENT_TARGET, task = mask(task), "{}", mask(lines)),
            Self::End { task } => tracing::debug!(target: EVENT_TARGET, task = mask(task), "finished"),
        }
    }
}
