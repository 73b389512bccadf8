//! The publish log: who published and yanked which files, and when. It is also the state of the yanks.
//!
//! It has one JSON object on each line, and is only appended to. docs/withdrawals.md has the format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::file_names::split_extension;
use crate::diagnostic::{create_hinted_error, normalize_text};

pub const PATH: &str = "publish-log.jsonl";
const FORMAT_VERSION: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogAction {
    Publish,
    Yank,
    Unyank,
}

/// Who runs a command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Actor {
    pub user: String,
    /// The URL of the CI run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LoggedFile {
    /// Relative to the root of the channel.
    pub path: String,
    pub sha256: String,
    /// For a wheel, the path of the package from the same build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// An interrupted run, or a publisher without a log, had uploaded the file already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_present: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogEvent {
    version: u64,
    /// In RFC 3339.
    pub time: String,
    pub action: LogAction,
    #[serde(flatten)]
    pub actor: Actor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub files: Vec<LoggedFile>,
}

impl LogEvent {
    pub fn new(action: LogAction, actor: Actor, time: jiff::Timestamp, files: Vec<LoggedFile>) -> Self {
        Self { version: FORMAT_VERSION, time: format!("{time:.0}"), action, actor, reason: None, files }
    }

    fn parse(line: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let Header { version } = serde_json::from_str(line)?;
        if version != FORMAT_VERSION {
            let message = format!("it has format version {version}, expected {FORMAT_VERSION}");
            return Err(create_hinted_error(message, "a newer diecast wrote it: upgrade"));
        }
        Ok(serde_json::from_str(line)?)
    }
}

/// What the events say about one file.
#[derive(Default)]
pub struct FileHistory {
    pub sha256: String,
    /// When the file was uploaded, if the log has that.
    pub publish_time: Option<String>,
    pub is_published: bool,
    /// For a package, the paths of the wheels from its build.
    pub wheels: BTreeSet<String>,
    pub yank_state: YankState,
}

#[derive(Default, Clone, PartialEq)]
pub enum YankState {
    /// No event has yanked the file.
    #[default]
    Unknown,
    Yanked {
        reason: String,
    },
    Restored,
}

#[derive(Default)]
pub struct PublishLog {
    pub events: Vec<LogEvent>,
    /// By path.
    pub files: BTreeMap<String, FileHistory>,
}

impl PublishLog {
    /// An invalid line is an error, because it may be a yank.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut log = Self::default();
        let text = normalize_text(str::from_utf8(bytes).with_context(|| format!("`{PATH}` is not UTF-8"))?);
        for (line, line_number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let event = LogEvent::parse(line).with_context(|| format!("cannot read line {line_number} of `{PATH}`"))?;
            for file in &event.files {
                log.apply_event(&event, file);
            }
            log.events.push(event);
        }
        Ok(log)
    }

    /// A wheel follows its package, whether it is published before or after the package is yanked.
    fn apply_event(&mut self, event: &LogEvent, file: &LoggedFile) {
        let mut state = match event.action {
            LogAction::Publish => None,
            LogAction::Yank => Some(YankState::Yanked { reason: event.reason.clone().unwrap_or_default() }),
            LogAction::Unyank => Some(YankState::Restored),
        };
        if let Some(package) = &file.package {
            let package = self.files.entry(package.clone()).or_default();
            if package.wheels.insert(file.path.clone()) && matches!(package.yank_state, YankState::Yanked { .. }) {
                state.get_or_insert(package.yank_state.clone());
            }
        }
        // A package in the other archive format is the same build.
        if let Some((stem, _)) = split_extension(&file.path)
            && let Some(reason) =
                [".conda", ".tar.bz2"].iter().find_map(|suffix| self.get_yank_reason(&format!("{stem}{suffix}")))
        {
            state.get_or_insert(YankState::Yanked { reason: reason.to_owned() });
        }
        let history = self.files.entry(file.path.clone()).or_default();
        history.sha256.clone_from(&file.sha256);
        if event.action == LogAction::Publish {
            history.is_published = true;
            if !file.was_present {
                history.publish_time = Some(event.time.clone());
            }
        }
        let Some(state) = state else { return };
        for path in history.wheels.clone().into_iter().chain([file.path.clone()]) {
            self.files.entry(path).or_default().yank_state = state.clone();
        }
    }

    pub fn get_yank_state(&self, path: &str) -> &YankState {
        self.files.get(path).map_or(&YankState::Unknown, |history| &history.yank_state)
    }

    pub fn get_yank_reason(&self, path: &str) -> Option<&str> {
        if let YankState::Yanked { reason } = self.get_yank_state(path) { Some(reason) } else { None }
    }

    pub fn iter_yanked_paths(&self) -> impl Iterator<Item = &String> {
        let is_yanked = |history: &FileHistory| matches!(history.yank_state, YankState::Yanked { .. });
        self.files.iter().filter(move |(_, history)| is_yanked(history)).map(|(path, _)| path)
    }

    /// Whether `event` would add nothing to the log's state for `file`.
    fn has_effect_of(&self, event: &LogEvent, file: &LoggedFile) -> bool {
        let Some(history) = self.files.get(&file.path) else { return false };
        match event.action {
            LogAction::Publish => {
                let has_wheel = |path| self.files.get(path).is_some_and(|package| package.wheels.contains(&file.path));
                file.was_present
                    && history.is_published
                    && history.sha256 == file.sha256
                    && file.package.as_ref().is_none_or(has_wheel)
            }
            LogAction::Yank => self.get_yank_reason(&file.path) == event.reason.as_deref(),
            LogAction::Unyank => history.yank_state == YankState::Restored,
        }
    }
}

/// The log `bytes` with a line for `event`, which omits the files that it would not affect.
pub fn append_event(bytes: &[u8], event: &LogEvent) -> Result<Vec<u8>> {
    let log = PublishLog::parse(bytes)?;
    let mut event = event.clone();
    event.files = event.files.iter().filter(|file| !log.has_effect_of(&event, file)).cloned().collect();
    let mut bytes = bytes.to_vec();
    if !event.files.is_empty() {
        if bytes.last().is_some_and(|byte| *byte != b'\n') {
            bytes.push(b'\n');
        }
        serde_json::to_writer(&mut bytes, &event)?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn create_event(action: LogAction, path: &str, package: Option<&str>, reason: &str) -> LogEvent {
        let file = LoggedFile { path: path.to_owned(), package: package.map(str::to_owned), ..LoggedFile::default() };
        let actor = Actor { user: reason.to_owned(), run: None };
        let event = LogEvent::new(action, actor, jiff::Timestamp::UNIX_EPOCH, vec![file]);
        LogEvent { reason: (action == LogAction::Yank).then(|| reason.to_owned()), ..event }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_wheel_follows_the_last_yank_of_its_package(
            reasons in prop::collection::vec(prop::option::of("(?s).{0,8}"), 1..6),
            wheel_index in 0..6_usize,
        ) {
            let mut events = Vec::from_iter(reasons.iter().map(|reason| match reason {
                Some(reason) => create_event(LogAction::Yank, "package", None, reason),
                None => create_event(LogAction::Unyank, "package", None, ""),
            }));
            events.insert(wheel_index.min(events.len()), create_event(LogAction::Publish, "wheel", Some("package"), ""));
            let bytes = events.iter().fold(Vec::new(), |bytes, event| append_event(&bytes, event).unwrap());
            let log = PublishLog::parse(&bytes).unwrap();
            let expected = reasons.last().unwrap().as_deref();
            prop_assert_eq!([log.get_yank_reason("package"), log.get_yank_reason("wheel")], [expected; 2]);
        }
    }
}
