//! Selects the records that one solve may choose from, and orders tied local builds by their index time.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use rattler_conda_types::{MatchSpec, PackageName, RepoDataRecord};

use crate::model::{parse_spec, parse_spec_name};
use crate::repodata::PackageRecords;

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub record: &'a RepoDataRecord,
    /// Whether its index time decides between builds of the same version and build number.
    prefers_newest: bool,
}

/// Whether `record` was published after `cutoff`, in seconds. Without an index time, its build time applies (CEP 47).
fn is_newer(record: &RepoDataRecord, cutoff: i64) -> bool {
    let package = &record.package_record;
    let time = package.indexed_timestamp.or(package.timestamp);
    time.is_some_and(|time| time.timestamp_millis() > cutoff.saturating_mul(1000))
}

/// `siblings`, then `channel_records` in channel order. A sibling shadows all other packages with its name.
pub fn select_candidates<'a>(
    siblings: &'a [RepoDataRecord],
    channel_records: &'a [Arc<PackageRecords>],
    specs: &[MatchSpec],
    exclude_newer: Option<i64>,
) -> Vec<Candidate<'a>> {
    let mut candidates = siblings.iter().map(|record| Candidate { record, prefers_newest: false }).collect_vec();
    for group in channel_records {
        let cutoff = if group.channel.is_output_directory() { None } else { exclude_newer };
        let prefers_newest = group.channel.prefers_newest_build();
        for record in &group.records {
            let is_shadowed = siblings.iter().any(|sibling| sibling.package_record.name == record.package_record.name);
            if !is_shadowed && !cutoff.is_some_and(|cutoff| is_newer(record, cutoff)) {
                candidates.push(Candidate { record, prefers_newest });
            }
        }
    }
    deduplicate_builds(candidates, specs)
}

/// The solver accepts each build only once, regardless of its archive format. Retains the first of `candidates` for
/// each build, unless one of `specs` requests another channel that has the build.
fn deduplicate_builds<'a>(mut candidates: Vec<Candidate<'a>>, specs: &[MatchSpec]) -> Vec<Candidate<'a>> {
    let requested_channels: HashMap<&PackageName, String> = specs
        .iter()
        .filter_map(|spec| Some((spec.name.as_exact()?, spec.channel.as_ref()?.canonical_name())))
        .collect();
    let is_requested = |record: &RepoDataRecord| {
        requested_channels.get(&record.package_record.name).is_some_and(|name| record.channel.as_ref() == Some(name))
    };
    let records = candidates.iter().map(|candidate| candidate.record);
    let requested_builds: HashSet<_> =
        records.filter(|record| is_requested(record)).map(|record| &record.identifier.identifier).collect();
    candidates.retain(|Candidate { record, .. }| {
        is_requested(record) || !requested_builds.contains(&record.identifier.identifier)
    });
    candidates.into_iter().unique_by(|candidate| &candidate.record.identifier.identifier).collect()
}

/// For each candidate, how many distinct index times of tied builds in its channel are earlier than its own.
fn rank_by_index_time(candidates: &[Candidate]) -> Vec<u64> {
    let local_candidates = candidates.iter().enumerate().filter(|(_, candidate)| candidate.prefers_newest);
    let groups = local_candidates.into_group_map_by(|(_, Candidate { record, .. })| {
        let package = &record.package_record;
        (&record.channel, &package.name, &package.version, package.build_number)
    });
    let mut ranks = vec![0; candidates.len()];
    for group in groups.values() {
        let get_index_time = |candidate: &Candidate| candidate.record.package_record.indexed_timestamp;
        let times = group.iter().map(|(_, candidate)| get_index_time(candidate)).sorted().dedup().collect_vec();
        for (index, candidate) in group {
            ranks[*index] = times.partition_point(|time| *time < get_index_time(candidate)) as u64;
        }
    }
    ranks
}

/// The package names that `specs`, or a requirement of one of `candidates`, restricts by build number.
fn list_build_number_constraints(candidates: &[Candidate], specs: &[String]) -> HashSet<String> {
    let packages = candidates.iter().map(|candidate| &candidate.record.package_record);
    let dependencies = packages.flat_map(|package| {
        package.depends.iter().chain(&package.constrains).chain(package.extra_depends.values().flatten())
    });
    let has_build_number =
        |spec: &&String| spec.contains('[') && parse_spec(spec).is_ok_and(|spec| spec.build_number.is_some());
    dependencies.chain(specs).filter(has_build_number).map(|spec| parse_spec_name(spec)).collect()
}

/// The records for the solver, in the order of `candidates`. They can differ from the originals, so a solution must
/// be mapped back by identifier.
///
/// The solver orders tied builds by their dependencies' versions, then by `timestamp`, which is only the build epoch.
/// It has no hook before that, so each name with such builds gets build numbers that also encode the index time.
pub fn prefer_newest_builds<'a>(candidates: &[Candidate<'a>], specs: &[String]) -> Vec<Cow<'a, RepoDataRecord>> {
    let mut records = candidates.iter().map(|candidate| Cow::Borrowed(candidate.record)).collect_vec();
    let ranks = rank_by_index_time(candidates);
    let get_name = |index: usize| candidates[index].record.package_record.name.as_normalized();
    let tied_names: HashSet<&str> = ranks.iter().positions(|rank| *rank > 0).map(get_name).collect();
    if tied_names.is_empty() {
        return records;
    }
    let constrained_names = list_build_number_constraints(candidates, specs);
    let rank_count = ranks.iter().max().map_or(1, |rank| rank + 1);
    for index in (0..candidates.len()).filter(|index| tied_names.contains(get_name(*index))) {
        let package = &mut records[index].to_mut().package_record;
        if !constrained_names.contains(get_name(index)) {
            package.build_number = package.build_number.saturating_mul(rank_count).saturating_add(ranks[index]);
        } else if candidates[index].prefers_newest {
            // The original build numbers must be preserved, so the index time is only the last criterion.
            package.timestamp = package.indexed_timestamp.or(package.timestamp);
        }
    }
    records
}

#[cfg(test)]
mod tests {
    use rattler_conda_types::package::DistArchiveIdentifier;
    use serde_json::json;

    use super::*;

    const BASE_TIME_SECONDS: i64 = 1_700_000_000;

    /// A record of `a` 1.0 that was indexed `index_delay` seconds after `BASE_TIME_SECONDS`.
    fn create_record(file_name: &str, build_number: u64, index_delay: i64) -> RepoDataRecord {
        let package = json!({
            "name": "a",
            "version": "1.0",
            "build": "h0",
            "build_number": build_number,
            "subdir": "noarch",
            "depends": [],
            "indexed_timestamp": (BASE_TIME_SECONDS + index_delay) * 1000,
        });
        RepoDataRecord {
            package_record: serde_json::from_str(&package.to_string()).unwrap(),
            identifier: DistArchiveIdentifier::try_from_filename(file_name).unwrap(),
            url: format!("file:///channel/noarch/{file_name}").parse().unwrap(),
            channel: Some("channel".to_owned()),
        }
    }

    #[test]
    fn index_time_breaks_ties_but_never_outranks_the_build_number() {
        // Each build is a build number and an index delay.
        for (builds, prefers_newest, spec, expected) in [
            (vec![(0, 20), (0, 10)], true, "a", vec![1, 0]),
            (vec![(0, 10), (0, 10)], true, "a", vec![0, 0]),
            (vec![(0, 20), (1, 10)], true, "a", vec![0, 1]),
            (vec![(0, 20), (0, 30), (1, 10)], true, "a", vec![0, 1, 2]),
            (vec![(0, 20), (0, 10)], false, "a", vec![0, 0]),
            (vec![(0, 20), (0, 10)], true, "a[build_number='>=0']", vec![0, 0]),
        ] {
            let records =
                builds.iter().map(|(number, delay)| create_record("a-1.0-h0.conda", *number, *delay)).collect_vec();
            let candidates = records.iter().map(|record| Candidate { record, prefers_newest }).collect_vec();
            let adjusted = prefer_newest_builds(&candidates, &[spec.to_owned()]);
            let actual = adjusted.iter().map(|record| record.package_record.build_number).collect_vec();
            assert_eq!(actual, expected, "builds {builds:?} with spec {spec}");
        }
    }

    #[test]
    fn the_first_archive_of_a_build_is_retained() {
        for (file_names, expected) in [
            (["a-1.0-h0.conda", "a-1.0-h0.tar.bz2"], vec!["a-1.0-h0.conda"]),
            (["a-1.0-h0.tar.bz2", "a-1.0-h0.conda"], vec!["a-1.0-h0.tar.bz2"]),
            (["a-1.0-h1.conda", "a-1.0-h0.conda"], vec!["a-1.0-h1.conda", "a-1.0-h0.conda"]),
        ] {
            let records = file_names.map(|file_name| create_record(file_name, 0, 0));
            let candidates = records.iter().map(|record| Candidate { record, prefers_newest: false }).collect();
            let retained = deduplicate_builds(candidates, &[]);
            let actual = retained.iter().map(|candidate| candidate.record.identifier.to_file_name()).collect_vec();
            assert_eq!(actual, expected);
        }
    }

    #[test]
    fn a_record_published_at_the_cutoff_is_not_newer() {
        for (index_delay, expected) in [(-1, false), (0, false), (1, true)] {
            assert_eq!(is_newer(&create_record("a-1.0-h0.conda", 0, index_delay), BASE_TIME_SECONDS), expected);
        }
    }
}
