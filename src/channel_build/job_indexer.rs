//! Decides when a local run updates the index of the output directory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::graph::JobId;
use super::plan::ChannelPlan;
use crate::index::Index;
use crate::pipeline::{Event, IndexBatch};

/// The index is updated at least this often while jobs finish.
const INDEX_INTERVAL: Duration = Duration::from_secs(2);

struct UnindexedJobs {
    ids: BTreeSet<JobId>,
    last_update: Instant,
    first_error: Option<anyhow::Error>,
}

/// Updates the output directory's index before a job needs it, and not after each short job.
pub struct JobIndexer<'a> {
    plan: &'a ChannelPlan,
    pub batch: Arc<IndexBatch>,
    unindexed: Mutex<UnindexedJobs>,
}

impl<'a> JobIndexer<'a> {
    pub fn new(plan: &'a ChannelPlan) -> Self {
        let unindexed = UnindexedJobs { ids: BTreeSet::new(), last_update: Instant::now(), first_error: None };
        Self { plan, batch: Arc::default(), unindexed: Mutex::new(unindexed) }
    }

    fn update_index(&self, unindexed: &mut UnindexedJobs) {
        let session = &self.plan.session;
        let result = Index::lock(&self.plan.selection.output_directory).and_then(|index| {
            self.batch.update_index(&index, session.context.clock, |message| session.emit(Event::Warning(message)))
        });
        if let Err(error) = result {
            unindexed.first_error.get_or_insert(error);
        }
        unindexed.ids.clear();
        unindexed.last_update = Instant::now();
    }

    /// Returns whether the index has all packages that `job` may install.
    pub fn prepare_job(&self, job: JobId) -> bool {
        let graph = &self.plan.graph;
        let mut unindexed = self.unindexed.lock();
        if graph.list_upstream_outputs(job).any(|id| unindexed.ids.contains(&graph.job_ids[id])) {
            self.update_index(&mut unindexed);
        }
        unindexed.first_error.is_none()
    }

    pub fn finish_job(&self, job: JobId) {
        let mut unindexed = self.unindexed.lock();
        unindexed.ids.insert(job);
        if unindexed.last_update.elapsed() >= INDEX_INTERVAL {
            self.update_index(&mut unindexed);
        }
    }

    pub fn finish(&self) -> Result<()> {
        let mut unindexed = self.unindexed.lock();
        if !unindexed.ids.is_empty() {
            self.update_index(&mut unindexed);
        }
        unindexed.first_error.take().map_or(Ok(()), Err)
    }
}
