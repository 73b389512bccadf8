//! The packages of a published channel, each with the requirements that clients see.

use std::sync::Arc;

use anyhow::Result;
use rattler_conda_types::{Subdir, Version};
use serde_json::Value;

use crate::index::{Entry, Index, IndexSummary};
use crate::model::parse_spec;
use crate::record::repodata_document::Record;

pub struct CatalogPackage {
    pub subdir: Subdir,
    /// `SUBDIR/FILE`.
    pub path: String,
    pub entry: Arc<Entry>,
    /// Its record in the repodata, with patches applied.
    pub published_record: Option<Record>,
    /// `false` if it is yanked or removed.
    pub is_listed: bool,
}

/// Whether the match spec `spec` admits the package with this `name`, `version` and `build` string.
pub fn spec_matches(spec: &rattler_conda_types::MatchSpec, name: &str, version: &str, build: &str) -> bool {
    spec.name.matches(&rattler_conda_types::PackageName::new_unchecked(name.to_lowercase()))
        && spec
            .version
            .as_ref()
            .is_none_or(|range| version.parse::<Version>().ok().is_none_or(|version| range.matches(&version)))
        && spec.build.as_ref().is_none_or(|pattern| pattern.matches(build))
}

impl CatalogPackage {
    pub fn name(&self) -> &str {
        self.entry.get_string("name")
    }

    /// Its run requirements, those of its extras included.
    pub fn iter_requirements(&self) -> impl Iterator<Item = &str> {
        let record = self.published_record.as_ref().unwrap_or(&self.entry.record);
        let extras = record.get("extra_depends").and_then(Value::as_object).into_iter().flat_map(Record::values);
        record.get("depends").into_iter().chain(extras).filter_map(Value::as_array).flatten().filter_map(Value::as_str)
    }

    pub fn satisfies(&self, spec: &str) -> bool {
        let [version, build] = ["version", "build"].map(|key| self.entry.get_string(key));
        parse_spec(spec).is_ok_and(|spec| spec_matches(&spec, self.name(), version, build))
    }

    pub fn can_install_with(&self, other: &Self) -> bool {
        self.subdir == other.subdir || [self.subdir, other.subdir].contains(&Subdir::NoArch)
    }
}

pub fn list_catalog(index: &Index) -> Result<Vec<CatalogPackage>> {
    let withdrawn_paths = index.list_withdrawn_paths()?;
    let mut catalog = Vec::new();
    for (subdir, packages) in index.scan_packages(&mut IndexSummary::default())? {
        let mut records = index.read_records(subdir)?;
        for (file_name, entry) in packages {
            let path = format!("{subdir}/{file_name}");
            let is_listed = !withdrawn_paths.contains(&path);
            catalog.push(CatalogPackage {
                subdir,
                path,
                entry,
                published_record: records.remove(&file_name),
                is_listed,
            });
        }
    }
    Ok(catalog)
}
