//! Indexes the packages of several builds together. An update takes time in proportion to the whole output directory.

use std::collections::BTreeSet;

use anyhow::Result;
use parking_lot::Mutex;

use crate::index::Index;
use crate::model::Clock;

#[derive(Debug, Default)]
struct Delivered {
    /// Relative to the output directory.
    paths: Vec<String>,
    digests: BTreeSet<String>,
}

/// The packages that are in the output directory, but not yet in its index.
#[derive(Debug, Default)]
pub struct IndexBatch(Mutex<Delivered>);

impl IndexBatch {
    /// The packages with `digests` are known to be intact.
    pub(super) fn add_packages(&self, paths: Vec<String>, digests: impl Iterator<Item = String>) {
        let mut delivered = self.0.lock();
        delivered.paths.extend(paths);
        delivered.digests.extend(digests);
    }

    /// Updates `index`, in which the packages of this batch become the newest. `warn` receives a message for each file
    /// that is left out.
    pub fn update_index(&self, index: &Index, clock: Clock, warn: impl Fn(&str)) -> Result<()> {
        let Delivered { paths, digests } = std::mem::take(&mut *self.0.lock());
        index.trust_digests(digests);
        for error in index.update(clock)?.errors {
            warn(&format!("{error:#}; it is left out of the index"));
        }
        index.mark_newest(&paths, clock)
    }
}
