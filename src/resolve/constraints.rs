//! Conditional constraints (CEP 43). The solver applies a constraint regardless of its `when=`, so such a constraint
//! is omitted from the solver's input until a solution violates it, and the solve is then repeated.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rattler_conda_types::{GenericVirtualPackage, MatchSpec, MatchSpecCondition, Matches, RepoDataRecord};

use crate::model::parse_spec;

fn parse_conditional_constraint(constraint: &str) -> Option<(MatchSpec, MatchSpecCondition)> {
    if !constraint.contains('[') {
        return None;
    }
    let mut spec = parse_spec(constraint).ok()?;
    let condition = spec.condition.take()?;
    Some((spec, condition))
}

/// Removes the conditional constraints of `records`, except those in `enforced`.
pub fn remove_conditional_constraints(records: &mut [Cow<RepoDataRecord>], enforced: &BTreeSet<String>) {
    let is_retained =
        |constraint: &String| enforced.contains(constraint) || parse_conditional_constraint(constraint).is_none();
    for record in records {
        if !record.package_record.constrains.iter().all(is_retained) {
            record.to_mut().package_record.constrains.retain(is_retained);
        }
    }
}

pub struct SolvedPackages<'a> {
    pub records: &'a [RepoDataRecord],
    pub virtuals: &'a [GenericVirtualPackage],
}

impl SolvedPackages<'_> {
    fn contains_match(&self, spec: &MatchSpec) -> bool {
        self.records.iter().any(|record| spec.matches(&record.package_record))
            || self.virtuals.iter().any(|package| spec.matches(package))
    }

    fn evaluate_condition(&self, condition: &MatchSpecCondition) -> bool {
        match condition {
            MatchSpecCondition::MatchSpec(spec) => self.contains_match(spec),
            MatchSpecCondition::And(left, right) => self.evaluate_condition(left) && self.evaluate_condition(right),
            MatchSpecCondition::Or(left, right) => self.evaluate_condition(left) || self.evaluate_condition(right),
        }
    }

    /// The conditional constraints of these packages that apply, and that one of the packages does not satisfy.
    pub fn list_violated_constraints(&self) -> BTreeSet<String> {
        let is_violated = |constraint: &&String| {
            let Some((spec, condition)) = parse_conditional_constraint(constraint) else { return false };
            let any_version = MatchSpec { name: spec.name.clone(), ..MatchSpec::default() };
            self.evaluate_condition(&condition) && self.contains_match(&any_version) && !self.contains_match(&spec)
        };
        self.records.iter().flat_map(|record| &record.package_record.constrains).filter(is_violated).cloned().collect()
    }
}
