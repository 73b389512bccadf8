//! Chooses index times that break ties between builds with the same name, version and build number.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::repodata::Repodata;
use crate::record::repodata_document::{INDEXED_TIMESTAMP, get_integer, get_string};

#[derive(PartialEq, Eq, Hash)]
struct Release {
    name: String,
    version: String,
    build_number: Option<i64>,
}

struct Build {
    subdir: Subdir,
    path: String,
    indexed_timestamp: i64,
}

impl Build {
    /// Whether one solve can have both builds as candidates.
    fn competes_with(&self, other: &Self) -> bool {
        self.subdir == other.subdir || self.subdir == Subdir::NoArch || other.subdir == Subdir::NoArch
    }
}

/// The builds in a channel, grouped by release.
#[derive(Default)]
pub struct TiedBuilds {
    groups: HashMap<Release, Vec<Build>>,
}

impl TiedBuilds {
    pub fn add_subdir(&mut self, repodata: &Repodata) {
        let subdir = repodata.subdir;
        for (file_name, listed) in &repodata.packages {
            let release = Release {
                name: get_string(&listed.record, "name").to_owned(),
                version: get_string(&listed.record, "version").to_owned(),
                build_number: get_integer(&listed.record, "build_number"),
            };
            let indexed_timestamp = get_integer(&listed.record, INDEXED_TIMESTAMP).unwrap_or(0);
            let build = Build { subdir, path: format!("{subdir}/{file_name}"), indexed_timestamp };
            self.groups.entry(release).or_default().push(build);
        }
    }

    /// The index times, by path, that make the builds at `paths` the newest of their groups. In milliseconds.
    pub fn compute_timestamp_overrides(&self, paths: &[String], now: i64) -> BTreeMap<String, i64> {
        let mut overrides = BTreeMap::new();
        for builds in self.groups.values() {
            let (preferred, others): (Vec<_>, Vec<_>) = builds.iter().partition(|build| paths.contains(&build.path));
            if let Some(timestamp) = choose_timestamp(&preferred, &others, now) {
                for build in preferred {
                    overrides.insert(build.path.clone(), timestamp);
                }
            }
        }
        overrides
    }
}

/// One index time for all `preferred` builds that is later than that of their competitors among `others`, or `None` if
/// they have one already.
fn choose_timestamp(preferred: &[&Build], others: &[&Build], now: i64) -> Option<i64> {
    let current = preferred.first()?.indexed_timestamp;
    let competitors = others.iter().filter(|other| preferred.iter().any(|build| build.competes_with(other)));
    let minimum = competitors.map(|other| other.indexed_timestamp + 1).max();
    let is_uniform = preferred.iter().map(|build| build.indexed_timestamp).all_equal();
    if is_uniform && minimum.is_none_or(|minimum| current >= minimum) {
        return None;
    }
    Some(now.max(minimum.unwrap_or(now)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preferred_builds_get_one_timestamp_after_their_competitors() {
        let create_build = |subdir, indexed_timestamp| Build { subdir, path: String::new(), indexed_timestamp };
        let now = 100;
        let cases = [
            (vec![20], create_build(Subdir::Linux64, 10), None),
            (vec![10], create_build(Subdir::Linux64, 10), Some(now)),
            (vec![20, 30], create_build(Subdir::Linux64, 10), Some(now)),
            (vec![20], create_build(Subdir::NoArch, 500), Some(501)),
            (vec![20], create_build(Subdir::Osx64, 500), None),
            (vec![], create_build(Subdir::Linux64, 10), None),
        ];
        for (timestamps, other, expected) in cases {
            let preferred = timestamps.iter().map(|timestamp| create_build(Subdir::Linux64, *timestamp)).collect_vec();
            let actual = choose_timestamp(&preferred.iter().collect_vec(), &[&other], now);
            assert_eq!(actual, expected, "{timestamps:?} against {}", other.subdir);
        }
    }
}
