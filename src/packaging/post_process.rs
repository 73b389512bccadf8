//! Applies the regex replacements of a recipe's `post_process` section.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use regex::bytes::Regex;

use super::Payload;
use super::python::NormalizedFiles;
use crate::archive::{Content, Entry};
use crate::elf;
use crate::model::PostProcess;

/// Files to which every `post_process` rule has been applied.
pub(super) struct PostProcessedFiles {
    payload: Payload,
}

impl PostProcessedFiles {
    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

pub(super) fn post_process_files(files: NormalizedFiles, rules: &[PostProcess]) -> Result<PostProcessedFiles> {
    let mut payload = files.into_payload();
    for rule in rules {
        let pattern = Regex::new(&rule.regex)?;
        payload
            .par_iter_mut()
            .filter(|(path, entry)| !entry.is_symlink() && rule.files.matches(path))
            .try_for_each(|(_, entry)| replace_matches(entry, &pattern, &rule.replacement))?;
    }
    Ok(PostProcessedFiles { payload })
}

fn replace_matches(entry: &mut Entry, pattern: &Regex, replacement: &str) -> Result<()> {
    let original = entry.read(u64::MAX)?;
    let replaced = pattern.replace_all(&original, replacement.as_bytes());
    ensure!(
        replaced.len() == original.len() || !original.starts_with(elf::MAGIC),
        "`post_process` with the regex `{pattern}` changes the length of the ELF file `{}`, which corrupts it",
        entry.path
    );
    if replaced != original {
        entry.content = Content::Bytes(replaced.into_owned());
    }
    Ok(())
}
