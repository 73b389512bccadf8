//! Relates each existing package to the outputs that take its place, and finds the published builds that clients would
//! prefer to an output.

use std::collections::HashMap;

use itertools::Itertools;
use rattler_conda_types::{Subdir, Version};

use super::existing::{ExistingPackage, Inventory};
use super::graph::OutputId;
use super::recipe_summary::PlannedOutput;
use crate::model::{Variant, format_variant_value};

/// A client chooses a build for another Python by its dependencies.
fn has_other_python(old: &Variant, new: &Variant) -> bool {
    old.get("python")
        .zip(new.get("python"))
        .is_some_and(|(old, new)| format_variant_value(old) != format_variant_value(new))
}

fn count_differences(old: &Variant, new: &Variant) -> usize {
    old.keys().merge(new.keys()).dedup().filter(|key| old.get(*key) != new.get(*key)).count()
}

/// The outputs of a channel, by name.
pub struct Successors<'a> {
    outputs: &'a [PlannedOutput],
    ids_by_name: HashMap<&'a str, Vec<OutputId>>,
}

impl<'a> Successors<'a> {
    pub fn new(outputs: &'a [PlannedOutput]) -> Self {
        Self { outputs, ids_by_name: (0..outputs.len()).into_group_map_by(|id| outputs[*id].output.name.as_str()) }
    }

    /// The outputs that `is_eligible` accepts among those with the name of `package`, and of these the ones whose
    /// variant differs least from its own. After a pin has moved, a gpu build thus succeeds only the old gpu build.
    pub fn list_nearest(
        &self,
        package: &ExistingPackage,
        is_eligible: impl Fn(&PlannedOutput) -> bool,
    ) -> Vec<OutputId> {
        let ids = self.ids_by_name.get(package.name()).into_iter().flatten().copied();
        ids.filter(|id| is_eligible(&self.outputs[*id])).min_set_by_key(|id| {
            let variant = &self.outputs[*id].output.variant;
            (has_other_python(package.variant(), variant), count_differences(package.variant(), variant))
        })
    }

    /// The outputs that replace `package` for clients that install its version.
    fn list_replacements(&self, package: &ExistingPackage) -> Vec<OutputId> {
        let version = package.version().parse::<Version>().ok();
        let has_version = |planned: &PlannedOutput| {
            planned.version == package.version() || planned.version.parse::<Version>().ok() == version
        };
        let in_subdir =
            |subdir| self.list_nearest(package, |planned| planned.output.subdir == subdir && has_version(planned));
        let nearest = in_subdir(package.subdir);
        if nearest.iter().any(|id| self.outputs[*id].output.variant == *package.variant()) {
            return nearest;
        }
        let ids = self.ids_by_name.get(package.name()).into_iter().flatten();
        let subdirs = ids.map(|id| self.outputs[*id].output.subdir).unique();
        let is_competing =
            |subdir: &Subdir| *subdir == package.subdir || [package.subdir, *subdir].contains(&Subdir::NoArch);
        subdirs.filter(is_competing).flat_map(in_subdir).collect()
    }

    /// For each output, the published package with the highest build number among those that it replaces and that
    /// `is_relevant` accepts.
    fn list_highest<'p>(
        &self,
        existing: &'p [ExistingPackage],
        is_relevant: impl Fn(&ExistingPackage, &PlannedOutput) -> bool,
    ) -> Vec<Option<&'p ExistingPackage>> {
        let mut highest: Vec<Option<&ExistingPackage>> = vec![None; self.outputs.len()];
        for package in existing.iter().filter(|package| package.is_published) {
            for id in self.list_replacements(package) {
                let is_higher =
                    highest[id].is_none_or(|other| other.entry.build_number() <= package.entry.build_number());
                if is_higher && is_relevant(package, &self.outputs[id]) {
                    highest[id] = Some(package);
                }
            }
        }
        highest
    }

    /// For each output, a published build that it replaces without having a higher build number. No timestamp breaks
    /// that tie for clients, since the wall clock reaches no package.
    pub fn list_outranking<'p>(&self, existing: &'p [ExistingPackage]) -> Vec<Option<&'p ExistingPackage>> {
        self.list_highest(existing, |package, planned| {
            package.entry.build_number() >= planned.build_number
                && !has_other_python(package.variant(), &planned.output.variant)
        })
    }

    /// For each output, a later build by diecast that clients still get. One exists after a rebuild has been reverted.
    pub fn list_later_builds<'p>(&self, inventory: &'p Inventory) -> Vec<Option<&'p ExistingPackage>> {
        self.list_highest(&inventory.packages, |package, planned| {
            package.entry.build_number() > planned.build_number
                && package.entry.provenance.is_some()
                && !has_other_python(package.variant(), &planned.output.variant)
                && !inventory.yanked_digests.contains(package.sha256())
        })
    }

    /// For each output, the highest build number that diecast has published for it.
    pub fn list_published_numbers(&self, existing: &[ExistingPackage]) -> Vec<Option<u64>> {
        let highest = self.list_highest(existing, |package, _| package.entry.provenance.is_some());
        highest.into_iter().map(|package| Some(package?.entry.build_number())).collect()
    }
}
