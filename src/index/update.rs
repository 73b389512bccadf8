//! Brings the index files of a channel up to date, and writes nothing if they are.

use std::collections::BTreeMap;

use anyhow::Result;
use rattler_conda_types::Subdir;

use super::documents::{Documents, INDEX_FILES, compress_index_file};
use super::log::YankState;
use super::patches::{self, Instructions};
use super::published_files::PublishedFiles;
use super::repodata::Repodata;
use super::storage::{DirectoryListing, Storage};
use super::{FileUpdate, Index, IndexSummary, page};
use crate::parallel;
use crate::record::repodata_document::INDEXED_TIMESTAMP;

/// The index files that other indexers write, each also with a compression suffix. Clients prefer some of them to
/// `repodata.json`, so those that diecast does not update must be removed.
const FOREIGN_INDEX_FILES: [&str; 7] = [
    "repodata.json",
    "repodata.jlap",
    "run_exports.json",
    "current_repodata.json",
    "current_repodata.jlap",
    "repodata_from_packages.json",
    "repodata_shards_from_packages.msgpack",
];

fn is_foreign_index_file(file_name: &str) -> bool {
    let stem = [".bz2", ".zst", ".gz"].iter().find_map(|suffix| file_name.strip_suffix(suffix)).unwrap_or(file_name);
    FOREIGN_INDEX_FILES.contains(&stem) && !INDEX_FILES.contains(&file_name)
}

/// One update of every subdir. Times are in Unix milliseconds.
pub struct Updater<'a> {
    index: &'a Index,
    storage: &'a dyn Storage,
    /// The index time of new packages.
    now: i64,
    /// The index times that replace the published ones, by package path.
    timestamp_overrides: BTreeMap<String, i64>,
}

impl<'a> Updater<'a> {
    pub fn new(index: &'a Index, now: i64, timestamp_overrides: BTreeMap<String, i64>) -> Self {
        Self { index, storage: &*index.storage, now, timestamp_overrides }
    }

    pub fn update_channel(&self) -> Result<IndexSummary> {
        let mut total = IndexSummary::default();
        for subdir in self.index.list_subdirs()? {
            let summary = self.update_subdir(subdir)?;
            total.listed_count += summary.listed_count;
            total.read_count += summary.read_count;
            total.errors.extend(summary.errors);
            total.removed_paths.extend(summary.removed_paths);
        }
        if self.storage.read(page::PATH)?.is_some_and(|page| page::has_generator_tag(&page)) {
            self.index.write_page()?;
        }
        Ok(total)
    }

    fn update_subdir(&self, subdir: Subdir) -> Result<IndexSummary> {
        let mut summary = IndexSummary::default();
        let paths = INDEX_FILES.map(|file_name| format!("{subdir}/{file_name}"));
        self.index.rewrite_files(&paths, || {
            // Each attempt reports the same files again.
            summary.errors.clear();
            let listing = self.storage.list(subdir.as_str())?;
            let published = PublishedFiles::read(self.storage, subdir)?;
            let repodata = self.build_repodata(&published, &listing, &mut summary)?;
            summary.listed_count = repodata.packages.len();
            summary.removed_paths = repodata.removed.iter().map(|file_name| format!("{subdir}/{file_name}")).collect();

            let documents = Documents::new(&repodata)?;
            self.write_missing_shards(subdir, documents.shards)?;
            self.remove_foreign_index_files(subdir, &listing)?;
            list_file_updates(&published, documents.index_files)
        })?;
        self.index.with_cache(subdir, |cache| cache.save(self.storage, subdir))?;
        tracing::debug!(
            "indexed `{subdir}`: {} listed, {} read, {} invalid",
            summary.listed_count,
            summary.read_count,
            summary.errors.len()
        );
        Ok(summary)
    }

    /// Merges the `published` index with the packages in `listing`, and applies the current patch instructions.
    fn build_repodata(
        &self,
        published: &PublishedFiles,
        listing: &DirectoryListing,
        summary: &mut IndexSummary,
    ) -> Result<Repodata> {
        let subdir = published.subdir;
        let packages = self.index.scan_subdir(subdir, &listing.version_tokens, summary)?;
        let has_instructions = listing.version_tokens.contains_key(patches::FILE_NAME);
        let mut instructions = if has_instructions { Instructions::read(self.storage, subdir)? } else { None };
        let mut repodata = published.parse_repodata()?;
        if published.predates_undo_log(&repodata) {
            repodata.discard_changes(&packages);
        } else {
            let replaced_instructions = self.index.replaced_instructions.lock();
            let applied_instructions = replaced_instructions.get(&subdir).or(instructions.as_ref());
            repodata.undo_patches(&packages, applied_instructions.unwrap_or(&Instructions::default()));
        }
        repodata.merge_packages(&packages, &listing.mtimes, self.now);
        for (file_name, listed) in &mut repodata.packages {
            if let Some(timestamp) = self.timestamp_overrides.get(&format!("{subdir}/{file_name}")) {
                listed.record.insert(INDEXED_TIMESTAMP.to_owned(), (*timestamp).into());
            }
        }
        self.index.advertise_sidecars(&mut repodata, listing, summary)?;
        self.update_yanked(&mut repodata)?;
        if !repodata.yanked.is_empty() {
            instructions.get_or_insert_default().add_removals(repodata.yanked.clone());
        }
        if let Some(instructions) = &instructions {
            repodata.apply_patches(&packages, instructions);
        }
        Ok(repodata)
    }

    /// The log is read after the version tokens of the index files, so a concurrent yank makes their write fail.
    fn update_yanked(&self, repodata: &mut Repodata) -> Result<()> {
        let log = self.index.read_log()?;
        let prefix = format!("{}/", repodata.subdir);
        repodata.yanked.retain(|file_name| *log.get_yank_state(&format!("{prefix}{file_name}")) == YankState::Unknown);
        repodata
            .yanked
            .extend(log.iter_yanked_paths().filter_map(|path| path.strip_prefix(&prefix)).map(str::to_owned));
        Ok(())
    }

    fn write_missing_shards(&self, subdir: Subdir, mut shards: BTreeMap<String, Vec<u8>>) -> Result<()> {
        let existing_shards = self.storage.list(&format!("{subdir}/shards"))?.version_tokens;
        shards.retain(|file_name, _| !existing_shards.contains_key(file_name));
        parallel::try_map(self.storage.get_concurrency(), shards.into_iter().collect(), |(file_name, bytes)| {
            self.storage.write(&format!("{subdir}/shards/{file_name}"), bytes, None)
        })?;
        Ok(())
    }

    fn remove_foreign_index_files(&self, subdir: Subdir, listing: &DirectoryListing) -> Result<()> {
        for file_name in listing.version_tokens.keys() {
            if is_foreign_index_file(file_name) {
                tracing::debug!("removing `{subdir}/{file_name}`, which another indexer wrote");
                self.storage.remove(&format!("{subdir}/{file_name}"))?;
            }
        }
        Ok(())
    }
}

/// All index files with their new `contents`, or none if the `published` ones are up to date.
fn list_file_updates(published: &PublishedFiles, contents: [Vec<u8>; INDEX_FILES.len()]) -> Result<Vec<FileUpdate>> {
    let subdir = published.subdir;
    // Every file is compared, because another tool can have changed only one of them.
    let is_up_to_date = INDEX_FILES
        .iter()
        .zip(&contents)
        .all(|(file_name, bytes)| published.decompress_file(file_name).as_ref() == Some(bytes));
    if is_up_to_date {
        tracing::debug!("the index files of `{subdir}` are up to date");
        return Ok(Vec::new());
    }
    tracing::debug!("writing the index files of `{subdir}`");
    let mut updates = Vec::new();
    for (file_name, bytes) in INDEX_FILES.into_iter().zip(contents) {
        let bytes = if file_name.ends_with(".zst") { compress_index_file(&bytes)? } else { bytes };
        updates.push(FileUpdate { path: format!("{subdir}/{file_name}"), bytes });
    }
    Ok(updates)
}
