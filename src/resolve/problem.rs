//! Loads the candidates of one request and runs the SAT solver on them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::{GenericVirtualPackage, MatchSpec, RepoDataRecord, Subdir};
use rattler_solve::{ChannelPriority, SolveError, SolverImpl, SolverTask, resolvo};

use super::candidates::{prefer_newest_builds, select_candidates};
use super::constraints::{SolvedPackages, remove_conditional_constraints};
use super::request::{LocalCandidate, SolveRequest};
use super::unsolvable::Unsolvable;
use super::virtuals::{VirtualPackageSet, parse_virtual_packages};
use crate::diagnostic::{find_similar_name, suggest_spelling};
use crate::model::{LockedPackage, parse_spec, parse_spec_name};
use crate::repodata::{Channels, Priority};

const WORD_SEPARATORS: [char; 3] = ['-', '_', '.'];
/// A shorter word is within one edit of too many others.
const MIN_MISSPELLED_LENGTH: usize = 3;

/// A request with the settings that affect its solution.
pub struct Problem<'a> {
    pub channels: &'a Channels,
    pub request: &'a SolveRequest<'a>,
    /// The specs of `request`, sorted and deduplicated.
    pub specs: &'a [String],
    /// The packages to retain if possible.
    pub preferred: &'a [LockedPackage],
    pub priority: Priority,
    pub exclude_newer: Option<i64>,
}

impl Problem<'_> {
    /// The records of a solution with the virtual packages `virtuals`. The error is [`Unsolvable`] if there is none.
    pub fn solve(&self, virtuals: &VirtualPackageSet) -> Result<Vec<RepoDataRecord>> {
        let request = self.request;
        let specs: Vec<_> = self.specs.iter().map(|spec| parse_channel_spec(self.channels, spec)).try_collect()?;
        let local_records: Vec<_> =
            request.local_candidates.iter().map(LocalCandidate::to_repodata_record).try_collect()?;
        let local_dependencies = local_records.iter().flat_map(|record| {
            let package = &record.package_record;
            package.depends.iter().chain(package.extra_depends.values().flatten())
        });
        let root_names = self.specs.iter().chain(local_dependencies).map(|spec| parse_spec_name(spec)).collect();
        let channel_records = self.channels.load_records_recursively(request.channels, request.platform, root_names)?;
        let candidates = select_candidates(&local_records, &channel_records, &specs, self.exclude_newer);
        let virtuals = parse_virtual_packages(virtuals)?;

        let mut enforced_constraints = BTreeSet::new();
        loop {
            let mut adjusted_records = prefer_newest_builds(&candidates, self.specs);
            remove_conditional_constraints(&mut adjusted_records, &enforced_constraints);
            let available = adjusted_records.iter().map(|record| &**record).collect_vec();
            let solution = match self.run_resolvo(&available, &specs, &virtuals) {
                Ok(solution) => solution,
                Err(SolveError::Unsolvable(reasons)) => {
                    return Err(Unsolvable::new(&reasons, self.explain_missing_name(&available)).into());
                }
                Err(error) => return Err(error.into()),
            };
            let selected: HashSet<_> = solution.iter().map(|record| &record.identifier).collect();
            let original_records = candidates.iter().map(|candidate| candidate.record);
            let records =
                original_records.filter(|record| selected.contains(&record.identifier)).cloned().collect_vec();
            let violated = SolvedPackages { records: &records, virtuals: &virtuals }.list_violated_constraints();
            if violated.is_subset(&enforced_constraints) {
                return Ok(records);
            }
            enforced_constraints.extend(violated);
        }
    }

    fn run_resolvo(
        &self,
        available: &[&RepoDataRecord],
        specs: &[MatchSpec],
        virtuals: &[GenericVirtualPackage],
    ) -> Result<Vec<RepoDataRecord>, SolveError> {
        let task = SolverTask {
            locked_packages: self.find_preferred_records(available),
            virtual_packages: virtuals.to_vec(),
            specs: specs.to_vec(),
            channel_priority: match self.priority {
                Priority::Strict => ChannelPriority::Strict,
                Priority::Flexible => ChannelPriority::Flexible,
                Priority::Disabled => ChannelPriority::Disabled,
            },
            ..SolverTask::from_iter([available.iter().copied()])
        };
        Ok(resolvo::Solver.solve(task)?.records)
    }

    /// For each name, the first of `available` that has the digest of a preferred package.
    fn find_preferred_records<'r>(&self, available: &[&'r RepoDataRecord]) -> Vec<&'r RepoDataRecord> {
        let digests: BTreeSet<_> = self.preferred.iter().filter_map(|package| package.sha256.as_ref()).collect();
        if digests.is_empty() {
            return Vec::new();
        }
        let is_preferred = |record: &&RepoDataRecord| {
            record.package_record.sha256.is_some_and(|digest| digests.contains(&hex::encode(digest)))
        };
        available.iter().copied().filter(is_preferred).unique_by(|record| &record.package_record.name).collect()
    }

    /// A hint for the first requested name that has no record in `available`.
    fn explain_missing_name(&self, available: &[&RepoDataRecord]) -> Option<String> {
        let is_available = |name: &String| {
            name.starts_with("__") || available.iter().any(|record| record.package_record.name.as_normalized() == name)
        };
        let name = self.specs.iter().map(|spec| parse_spec_name(spec)).find(|name| !is_available(name))?;
        let platform = self.request.platform;
        let listed_names = self.channels.list_package_names(self.request.channels, platform);
        if self.exclude_newer.is_some() && listed_names.contains(&name) {
            return Some(format!("every `{name}` package was published after the time given with `--exclude-newer`"));
        }
        if let Some(suggestion) =
            suggest_spelling(&name, listed_names.iter().filter(|other| is_misspelling(&name, other)))
        {
            return Some(suggestion);
        }
        let mut hint = format!("no channel has a package named `{name}` for {platform}");
        if name.rsplit_once('_').is_some_and(|(_, suffix)| suffix.parse::<Subdir>().is_ok()) {
            hint += "; the variant keys `<language>_compiler` and `<language>_stdlib` select such packages";
        }
        Some(hint)
    }
}

/// Whether `name` can be a misspelling of `other`. Only the words in which they differ count, so that a common prefix
/// or suffix, such as `_linux-64`, does not make unrelated names similar.
fn is_misspelling(name: &str, other: &str) -> bool {
    let remove_shared_words = |first: &str, second: &str| -> String {
        first.split(WORD_SEPARATORS).filter(|word| !second.split(WORD_SEPARATORS).contains(word)).collect()
    };
    let remainder = remove_shared_words(name, other);
    let other_remainder = remove_shared_words(other, name);
    if remainder == other_remainder {
        return true;
    }
    remainder.len() >= MIN_MISSPELLED_LENGTH && find_similar_name(&remainder, [other_remainder]).is_some()
}

/// Parses `spec`. The channel in `channel::name` is resolved like a channel on the command line.
pub fn parse_channel_spec(channels: &Channels, spec: &str) -> Result<MatchSpec> {
    let mut parsed = parse_spec(spec)?;
    if parsed.subdir.is_none()
        && let Some((channel_name, _)) = spec.split_once("::")
    {
        parsed.channel = Some(Arc::new(channels.resolver.resolve_channel(channel_name)?.to_rattler_channel()));
    }
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_differing_words_make_a_misspelling() {
        for (name, other, expected) in [
            ("zlip", "zlib", true),
            ("scikitlearn", "scikit-learn", true),
            ("typing-extensions", "typing_extensions", true),
            ("gfortan_linux-64", "gfortran_linux-64", true),
            ("cuda_linux-64", "rust_linux-64", false),
            ("c_linux-64", "r_linux-64", false),
            ("python-foo", "python-bar", false),
        ] {
            assert_eq!(is_misspelling(name, other), expected, "{name} and {other}");
        }
    }
}
