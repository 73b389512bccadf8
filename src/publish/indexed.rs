//! What follows the uploads to a directory or a bucket: attestations, the publish log, and the indexes.

use std::collections::HashSet;

use anyhow::{Result, anyhow};

use super::item::{ItemKind, PublishItem};
use super::{PublishOptions, wheels};
use crate::attestation::{self, Subject};
use crate::index::{Index, LogAction, LogEvent, YankState};
use crate::model::Clock;
use crate::parallel;

/// Adds the attestations that lie beside the local file of `item`, and new ones if there is a key.
fn add_attestations(index: &Index, item: &PublishItem, options: &PublishOptions) -> Result<()> {
    let ItemKind::Package { file_name, .. } = &item.kind else { return Ok(()) };
    let subject = Subject { file_name, sha256: &item.sha256 };
    let local_bundles = attestation::list_local_bundles(&item.source, &subject)?;
    if local_bundles.is_empty() && options.signing.is_none() {
        return Ok(());
    }
    index.add_attestations(&item.path, |existing| {
        let mut bundles = local_bundles.clone();
        if let Some((signer, channel_url)) = &options.signing {
            bundles.extend(signer.sign_publication(
                &item.source,
                &subject,
                channel_url,
                &[existing, &bundles].concat(),
            )?);
        }
        Ok(bundles)
    })
}

/// Each step covers all `items`, so that it completes an interrupted run. `new_items` are those that this run has
/// uploaded. Returns an error for each file that the repodata omits, including those of `items` that are withdrawn.
pub fn complete_publication(
    index: &Index,
    items: &[PublishItem],
    new_items: &[&PublishItem],
    options: &PublishOptions,
    clock: Clock,
) -> Result<Vec<anyhow::Error>> {
    let new_paths: HashSet<&String> = new_items.iter().map(|item| &item.path).collect();
    let files = items.iter().map(|item| item.to_logged_file(!new_paths.contains(&item.path))).collect();
    index.append_to_log(&LogEvent::new(LogAction::Publish, options.actor.clone(), clock(), files))?;
    parallel::try_map(index.storage.get_concurrency(), items.iter().collect(), |item| {
        add_attestations(index, item, options)
    })?;
    if let Some(patches) = &options.patches {
        index.store_patches(patches)?;
    }
    let summary = index.update(clock)?;
    let mut errors = summary.errors;
    let log = index.read_log()?;
    for item in items.iter().filter(|item| summary.removed_paths.contains(&item.path)) {
        if let Some(reason) = log.get_yank_reason(&item.path) {
            errors.push(anyhow!("`{}` is yanked ({})", item.path, reason.escape_debug()));
        } else if new_paths.contains(&item.path) {
            errors.push(anyhow!("the channel lists `{}` as removed", item.path));
        }
    }
    let wheel_items = items.iter().filter(|item| item.is_wheel());
    wheels::update_pages(index, &wheel_items.map(|item| (item.path.as_str(), item.source.as_path())).collect())?;
    // A yank may have been killed before it reached the pages.
    let affected = log.files.iter().filter(|(_, history)| history.yank_state != YankState::Unknown);
    wheels::refresh_pages(index, &Vec::from_iter(affected.map(|(path, _)| path.as_str())))?;
    if options.write_page {
        index.write_page()?;
    }
    Ok(errors)
}
