//! Verifies the environments of a recipe's previous build while this one waits for the channels.
//!
//! Most builds use them again. Verifying one reads the metadata of every file, and nothing depends on the guess.

use anyhow::Result;

use super::project::Project;
use crate::cache::CacheBucket;
use crate::digest;

fn compute_key(project: &Project) -> String {
    let directory = project.session.context.working_directory.join(&project.plan.recipe.directory);
    digest::compute_key(&("used environments", directory.to_string_lossy()))
}

/// The jobs of a channel share their environments, and a locked or offline build does not wait.
fn is_worthwhile(project: &Project) -> bool {
    project.selection.subset.is_none() && project.solver.lock.is_none() && !project.session.is_offline()
}

/// Returns at once. A build that needs no environment does not wait for the thread.
pub fn start_verifying_environments(project: &Project) {
    let cache = project.session.cache().clone();
    if is_worthwhile(project)
        && let Some(keys) = cache.read_json::<Vec<String>>(CacheBucket::History, &compute_key(project))
    {
        std::thread::spawn(move || {
            for key in keys {
                let _ = cache.find_directory(CacheBucket::Environments, &key);
            }
        });
    }
}

pub fn record_used_environments(project: &Project) -> Result<()> {
    let cache = project.session.cache();
    let keys = cache.list_used_environments();
    if keys.is_empty() || !is_worthwhile(project) {
        return Ok(());
    }
    cache.write_json(CacheBucket::History, &compute_key(project), &keys)
}
