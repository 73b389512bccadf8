//! What the host system and the caller give to every command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::RwLock;
use rattler_conda_types::Subdir;

use super::event::{Event, Observer};
use super::options::RecipeSelection;
use crate::cache::Cache;
use crate::fs;
use crate::model::{Clock, HostEnvironment};
use crate::redact::Secrets;
use crate::sandbox::Supervisor;
use crate::source::Walker;

/// What a program reads from its process. Nothing below it does so.
pub struct HostOptions {
    pub variables: BTreeMap<String, String>,
    pub working_directory: PathBuf,
    pub cache_directory: PathBuf,
    pub helper_path: PathBuf,
    pub clock: Clock,
    /// The device and inode of each file that the program's own output goes to, which is no part of any source.
    pub log_files: Vec<(u64, u64)>,
    pub observer: Arc<Observer>,
    pub secrets: Arc<RwLock<Secrets>>,
}

#[derive(Clone)]
pub struct HostContext {
    pub host_environment: Arc<HostEnvironment>,
    pub working_directory: PathBuf,
    pub clock: Clock,
    pub core_count: usize,
    pub cache: Arc<Cache>,
    pub walker: Arc<Walker>,
    pub supervisor: Arc<Supervisor>,
    pub observer: Arc<Observer>,
    /// Values to keep out of everything that is displayed or stored.
    pub secrets: Arc<RwLock<Secrets>>,
}

impl HostContext {
    pub fn new(options: HostOptions) -> Result<Self> {
        let cache = Arc::new(Cache::open(&options.cache_directory)?);
        Ok(Self {
            host_environment: Arc::new(HostEnvironment::new(options.variables)),
            working_directory: options.working_directory,
            clock: options.clock,
            core_count: rayon::current_num_threads(),
            walker: Arc::new(Walker::new(cache.root().to_owned(), options.log_files)),
            cache,
            supervisor: Arc::new(Supervisor::new(options.helper_path)),
            observer: options.observer,
            secrets: options.secrets,
        })
    }

    pub fn emit(&self, event: Event) {
        event.trace(&self.secrets);
        (self.observer)(event);
    }

    /// Call it after a command. A failure is only a warning, since the command's work is done.
    pub fn enforce_cache_limit(&self, max_bytes: u64) {
        if let Err(error) = self.cache.enforce_size_limit(max_bytes) {
            self.emit(Event::Warning(&format!("cannot prune the cache: {error:#}")));
        }
    }

    pub fn detect_native_subdir(&self) -> Result<Subdir> {
        Subdir::current().context("the host system has no conda platform")
    }

    /// Every build of a recipe, on the host system's platform and with its `SOURCE_DATE_EPOCH`.
    pub fn select_all_builds(&self, output_directory: &Path) -> Result<RecipeSelection> {
        let output_directory = fs::normalize_path(&self.working_directory.join(output_directory)).unwrap_or_default();
        let mut selection = RecipeSelection::new(self.detect_native_subdir()?, output_directory);
        if let Some(text) = self.host_environment.get("SOURCE_DATE_EPOCH").filter(|text| !text.is_empty()) {
            let seconds = text.parse::<u32>().ok();
            let seconds = seconds
                .with_context(|| format!("`SOURCE_DATE_EPOCH` is `{text}`, which is not a number of seconds"))?;
            selection.source_date_epoch = Some(seconds.into());
        }
        Ok(selection)
    }
}
