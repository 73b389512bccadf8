//! Compares a channel's outputs with the packages that exist, and finds which must be built and why.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use itertools::Itertools;
use rattler_conda_types::{Subdir, Version};
use serde::Serialize;

use super::existing::{ExistingPackage, Inventory};
use super::graph::{JobGraph, OutputId};
use super::recipe_summary::{DependencyKind, PlannedOutput};
use super::succession::Successors;
use crate::digest;
use crate::model::{LockedPackage, SET_MARKER, Source, format_variant_value};
use crate::record::{DeclaredInputs, EXTERNAL_FILES, Provenance, RENDERED_RECIPE, TEMPLATE_VARIABLES};
use crate::redact::MASK;

const LOCK_FILE_DETAIL: &str = "the lock file";

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RebuildKind {
    New,
    RecipeChanged,
    PinMoved,
    DependencyRebuilt,
    Yanked,
    /// The package is built, but tests that are now requested have not run.
    Untested,
}

#[derive(Debug, Clone)]
pub struct RebuildReason {
    pub kind: RebuildKind,
    /// What has changed. It can be empty.
    pub detail: String,
}

impl RebuildReason {
    pub fn new(kind: RebuildKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}

impl fmt::Display for RebuildReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            RebuildKind::New => "new",
            RebuildKind::RecipeChanged => "recipe changed",
            RebuildKind::PinMoved => "pin moved",
            RebuildKind::DependencyRebuilt => "dependency rebuilt",
            RebuildKind::Yanked => "yanked",
            RebuildKind::Untested => "tests are pending",
        })?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, " ({})", self.detail) }
    }
}

/// For each name and subdir, the digests of the variants that the channel's recipes give.
type PlannedVariants<'a> = HashMap<(&'a str, Subdir), HashSet<String>>;

pub struct OutputState {
    /// The package whose file name the output has or would get.
    pub same_name: Option<ExistingPackage>,
    /// `None` if that package is up to date.
    pub reason: Option<RebuildReason>,
    /// A published package that the output replaces, and that clients would still prefer.
    pub outranked_by: Option<ExistingPackage>,
    /// The path that the output has or would get, if that is yanked.
    yanked_path: Option<String>,
}

impl OutputState {
    /// The existing package that stands for the output.
    pub fn get_current_package(&self) -> Option<&ExistingPackage> {
        match &self.reason {
            Some(reason) if reason.kind != RebuildKind::Untested => None,
            _ => self.same_name.as_ref(),
        }
    }

    /// The current package, if it is only in the output directory.
    pub fn get_unpublished_package(&self) -> Option<&ExistingPackage> {
        self.get_current_package().filter(|package| !package.is_published)
    }

    /// The published or yanked path that building the output would use again.
    pub fn find_reused_path(&self) -> Option<String> {
        let published = self.same_name.as_ref().filter(|package| package.is_published && self.reason.is_some());
        self.yanked_path.clone().or(published.map(ExistingPackage::to_relative_path))
    }

    /// Whether the output's file name is published.
    pub fn is_published(&self) -> bool {
        self.same_name.as_ref().is_some_and(|package| package.is_published)
    }
}

fn describe_changed_values<V: PartialEq>(
    old: &BTreeMap<String, V>,
    new: &BTreeMap<String, V>,
    to_text: impl Fn(&V) -> String,
) -> Vec<String> {
    let format_value = |value: Option<&V>| value.map_or("none".to_owned(), &to_text);
    // A record has no secrets, and that of diecast 0.1 has the value of a variable that was only tested for existence.
    let is_comparable = |key: &&String| match (old.get(*key), new.get(*key)) {
        (Some(old), Some(new)) => !to_text(old).contains(MASK) && to_text(new) != SET_MARKER,
        _ => true,
    };
    old.keys()
        .merge(new.keys())
        .dedup()
        .filter(|key| old.get(*key) != new.get(*key))
        .filter(is_comparable)
        .map(|key| format!("{key} {} -> {}", format_value(old.get(key)), format_value(new.get(key))))
        .collect()
}

/// The variant values and variables that differ from those that `recorded` has.
fn list_moved_pins(inputs: &DeclaredInputs, recorded: &Provenance) -> Vec<String> {
    let mut pins = describe_changed_values(&recorded.variant, &inputs.output.variant, format_variant_value);
    if let Some(recorded_variables) = &recorded.variables {
        let mut old = recorded_variables.clone();
        let mut new = inputs.variables.clone();
        // diecast 0.1 took other variables for secrets, which a record omits.
        if !recorded.inputs.contains_key(TEMPLATE_VARIABLES) {
            old.retain(|name, _| inputs.variables.contains_key(name));
            new.retain(|name, _| recorded_variables.contains_key(name));
        }
        pins.extend(describe_changed_values(&old, &new, String::clone));
    }
    for (name, checksum) in &recorded.source_variables {
        if !inputs.exported_checksums.contains(checksum) {
            pins.push(format!("{name}, which its sources read"));
        }
    }
    pins
}

/// How the inputs of `planned` differ from those that `package` records. A package from another builder has no record,
/// so only its name counts.
fn find_change(planned: &PlannedOutput, package: &ExistingPackage) -> Option<RebuildReason> {
    let recorded = package.entry.provenance.as_ref()?;
    // Every field is named, so that a new input cannot go uncompared.
    let DeclaredInputs {
        recipe_file: _,
        recipe_digest,
        output: _,
        variables: _,
        local_sources,
        digests,
        exported_checksums: _,
    } = &planned.inputs;
    let pins = list_moved_pins(&planned.inputs, recorded);
    if !pins.is_empty() {
        return Some(RebuildReason::new(RebuildKind::PinMoved, pins.join(", ")));
    }
    let renders_identically =
        recorded.inputs.get(RENDERED_RECIPE).is_some_and(|old| digests.get(RENDERED_RECIPE) == Some(old));
    if recorded.recipe_digest != *recipe_digest && !renders_identically {
        return Some(RebuildReason::new(RebuildKind::RecipeChanged, ""));
    }
    let has_changed = |(source, digest): &&(Source, String)| {
        recorded.sources.as_ref().is_some_and(|pins| source.find_locked_revision(pins) != Some(digest))
    };
    if let Some((source, _)) = local_sources.iter().find(has_changed) {
        return Some(RebuildReason::new(RebuildKind::RecipeChanged, format!("the source `{}`", source.format_label())));
    }
    // A record lacks the digests that its diecast did not compute.
    let changed_inputs = recorded
        .inputs
        .iter()
        .filter(|(name, old)| *name != RENDERED_RECIPE && digests.get(*name).is_some_and(|new| new != *old));
    if let Some((name, _)) = changed_inputs.min_by_key(|(name, _)| *name == EXTERNAL_FILES) {
        return Some(RebuildReason::new(RebuildKind::RecipeChanged, format!("its {name}")));
    }
    let locked = &planned.recipe.locked_environments;
    let is_relocked = |environment: &(String, String)| {
        let (request, _) = environment;
        !locked.contains(environment) && locked.iter().any(|(locked_request, _)| locked_request == request)
    };
    recorded.environments.iter().any(is_relocked).then(|| RebuildReason::new(RebuildKind::PinMoved, LOCK_FILE_DETAIL))
}

fn has_same_file_name(planned: &PlannedOutput, package: &ExistingPackage) -> bool {
    if package.version() != planned.version {
        return false;
    }
    if let Some(build_string) = &planned.build_string {
        return package.entry.get_string("build") == build_string;
    }
    package.entry.build_number() == planned.build_number
        && match &package.entry.provenance {
            Some(provenance) => provenance.variant == planned.output.variant,
            None => planned.hashed_variant.iter().all(|(key, value)| package.entry.variant.get(key) == Some(value)),
        }
}

/// Why no package of `existing` has the file name of `planned`. `planned_variants` are those of all outputs of its name.
fn explain_new_file_name(
    planned: &PlannedOutput,
    existing: &[&ExistingPackage],
    planned_variants: &HashSet<String>,
) -> Option<RebuildReason> {
    let variant = &planned.output.variant;
    let (same_release, other_releases): (Vec<&ExistingPackage>, Vec<_>) = existing.iter().partition(|package| {
        package.version() == planned.version && package.entry.build_number() == planned.build_number
    });
    let is_predecessor = |package: &&ExistingPackage| {
        package.variant() == variant || !planned_variants.contains(&digest::compute_key(package.variant()))
    };
    let has_same_release = !same_release.is_empty();
    let nearest = same_release
        .into_iter()
        .filter(is_predecessor)
        .min_by_key(|package| describe_changed_values(package.variant(), variant, format_variant_value).len());
    if let Some(nearest) = nearest {
        return find_change(planned, nearest);
    }
    let latest = other_releases
        .into_iter()
        .filter(|package| !has_same_release || package.variant() == variant)
        .max_by_key(|package| (package.version().parse::<Version>().ok(), package.entry.build_number()))?;
    Some(describe_release_change(planned, latest))
}

fn describe_release_change(planned: &PlannedOutput, latest: &ExistingPackage) -> RebuildReason {
    let detail = if latest.version() == planned.version {
        format!("build number {} -> {}", latest.entry.build_number(), planned.build_number)
    } else {
        format!("version {} -> {}", latest.version(), planned.version)
    };
    RebuildReason::new(RebuildKind::RecipeChanged, detail)
}

/// The state of each output by its own inputs, without regard to its dependencies.
fn compute_own_states(graph: &JobGraph, inventory: &Inventory, planned_variants: &PlannedVariants) -> Vec<OutputState> {
    let existing = inventory.packages.iter().into_group_map_by(|package| (package.name(), package.subdir));
    let successors = Successors::new(&graph.outputs);
    let outranking = successors.list_outranking(&inventory.packages);
    let later_builds = successors.list_later_builds(inventory);
    let compute_state = |(id, planned): (OutputId, &PlannedOutput)| {
        let key = (planned.output.name.as_str(), planned.output.subdir);
        let in_subdir = existing.get(&key).map_or(&[][..], Vec::as_slice);
        let same_name = in_subdir.iter().copied().find(|package| has_same_file_name(planned, package));
        let yanked_path = inventory.find_yanked_path(planned, same_name);
        let is_published = same_name.is_some_and(|package| package.is_published);
        let outranked_by = if is_published { later_builds[id] } else { outranking[id] }.cloned();
        let reason = match same_name {
            _ if yanked_path.is_some() => Some(RebuildReason::new(RebuildKind::Yanked, "")),
            Some(package) => find_change(planned, package).or_else(|| {
                let later = later_builds[id].filter(|_| is_published)?;
                Some(describe_release_change(planned, later))
            }),
            None => explain_new_file_name(planned, in_subdir, &planned_variants[&key])
                .or(Some(RebuildReason::new(RebuildKind::New, ""))),
        };
        OutputState { same_name: same_name.cloned(), reason, outranked_by, yanked_path }
    };
    graph.outputs.iter().enumerate().map(compute_state).collect()
}

/// What an output's package was built with.
#[derive(Default)]
struct BuiltWith {
    /// The outputs whose rebuild makes it out of date.
    outputs: Vec<OutputId>,
    /// The reasons for which it is out of date already.
    reasons: Vec<RebuildReason>,
}

/// The outputs that `id` is built with, and that `recorded` has no local package for: they replace upstream packages.
fn list_new_dependencies(graph: &JobGraph, id: OutputId, recorded: &Provenance) -> impl Iterator<Item = OutputId> {
    let is_new =
        |other: &OutputId| !recorded.local_packages.iter().any(|used| used.name() == graph.outputs[*other].output.name);
    graph.list_dependencies(id, DependencyKind::Build).filter(is_new)
}

/// Whether `dependency`, which replaces an upstream package for the published package of `planned`, is part of a rebuild
/// that is not published in full. That package must not turn up to date when only its dependency is built.
fn is_rebuild_unfinished(planned: &PlannedOutput, dependency: &ExistingPackage, inventory: &Inventory) -> bool {
    let is_rebuild = |package: &&ExistingPackage| {
        !package.is_published
            && package.name() == planned.output.name
            && package.entry.build_number() > planned.build_number
    };
    let records = inventory.packages.iter().filter(is_rebuild).flat_map(|package| &package.entry.provenance);
    let mut used_packages = records.flat_map(|recorded| &recorded.local_packages);
    !dependency.is_published || used_packages.any(|used| used.sha256.as_deref() == Some(dependency.sha256()))
}

/// The names and subdirs of the outputs that can take the place of `used`, which may have become noarch or ceased to be.
fn list_replacement_keys(used: &LockedPackage) -> impl Iterator<Item = (&str, Subdir)> {
    let is_competing = |subdir: &Subdir| *subdir == used.subdir || [used.subdir, *subdir].contains(&Subdir::NoArch);
    Subdir::all().filter(is_competing).map(|subdir| (used.name(), subdir))
}

/// An output follows what its record says that it was built with, and each output that replaces an upstream package.
/// `current_outputs` has the output that each current package stands for, by digest.
fn find_built_with(
    graph: &JobGraph,
    id: OutputId,
    recorded: &Provenance,
    current_outputs: &HashMap<&str, OutputId>,
    planned_variants: &PlannedVariants,
) -> BuiltWith {
    let outputs = &graph.outputs;
    let planned = &outputs[id];
    let job = graph.job_ids[id];
    let mut built_with = BuiltWith::default();
    built_with.outputs.extend(list_new_dependencies(graph, id, recorded));
    let is_sibling = |other: &&OutputId| planned.siblings.contains(&outputs[**other].output);
    built_with.outputs.extend(graph.jobs[job].outputs.iter().filter(is_sibling));
    let (own_packages, other_packages): (Vec<_>, Vec<_>) = recorded
        .local_packages
        .iter()
        .partition(|used| list_replacement_keys(used).any(|key| planned_variants.contains_key(&key)));
    let locked = &planned.recipe.locked_local_packages;
    let is_relocked =
        |used: &LockedPackage| !locked.contains(used) && locked.iter().any(|other| other.name() == used.name());
    if other_packages.into_iter().any(is_relocked) {
        built_with.reasons.push(RebuildReason::new(RebuildKind::PinMoved, LOCK_FILE_DETAIL));
    }
    // A package of the channel's names that the job does not get from this channel came from another directory.
    let visible_names = LazyCell::new(|| {
        let visible = graph.list_visible_outputs(job).into_iter().map(|other| &outputs[other].output);
        visible.map(|output| (output.name.as_str(), output.subdir)).collect::<HashSet<_>>()
    });
    for used in own_packages {
        if let Some(other) = used.sha256.as_deref().and_then(|sha256| current_outputs.get(sha256)) {
            built_with.outputs.push(*other);
        } else if list_replacement_keys(used).any(|key| visible_names.contains(&key)) {
            built_with.reasons.push(RebuildReason::new(RebuildKind::DependencyRebuilt, used.name()));
        }
    }
    built_with
}

/// The state of each output. With `keep_published`, a published package counts as up to date unless it is yanked.
pub fn compute_states(graph: &JobGraph, inventory: &Inventory, keep_published: bool) -> Vec<OutputState> {
    let outputs = &graph.outputs;
    let mut planned_variants = PlannedVariants::new();
    for PlannedOutput { output, .. } in outputs {
        planned_variants
            .entry((output.name.as_str(), output.subdir))
            .or_default()
            .insert(digest::compute_key(&output.variant));
    }
    let mut states = compute_own_states(graph, inventory, &planned_variants);
    let is_kept = |state: &OutputState| keep_published && state.is_published() && state.yanked_path.is_none();
    for state in states.iter_mut().filter(|state| is_kept(state)) {
        state.reason = None;
        state.outranked_by = None;
    }

    let current_outputs: HashMap<&str, OutputId> =
        states.iter().zip(0..).filter_map(|(state, id)| Some((state.get_current_package()?.sha256(), id))).collect();
    let mut dependents = vec![BTreeSet::new(); outputs.len()];
    let mut outdated = Vec::new();
    for (id, state) in states.iter().enumerate().filter(|(_, state)| state.reason.is_none() && !is_kept(state)) {
        let Some(recorded) = state.same_name.as_ref().and_then(|package| package.entry.provenance.as_ref()) else {
            continue;
        };
        let built_with = find_built_with(graph, id, recorded, &current_outputs, &planned_variants);
        for other in built_with.outputs {
            dependents[other].insert(id);
        }
        let is_yanked = |used: &&LockedPackage| {
            used.sha256.as_ref().is_some_and(|sha256| inventory.yanked_digests.contains(sha256))
        };
        if let Some(used) = recorded.local_packages.iter().find(is_yanked) {
            outdated.push((id, RebuildReason::new(RebuildKind::DependencyRebuilt, used.name())));
        }
        for dependency in
            list_new_dependencies(graph, id, recorded).filter_map(|other| states[other].get_current_package())
        {
            if state.is_published() && is_rebuild_unfinished(&outputs[id], dependency, inventory) {
                outdated.push((id, RebuildReason::new(RebuildKind::DependencyRebuilt, dependency.name())));
            }
        }
        outdated.extend(built_with.reasons.into_iter().map(|reason| (id, reason)));
    }
    // Each dependent records which dependency made it out of date.
    let list_dependents = |id: OutputId| {
        let reason = RebuildReason::new(RebuildKind::DependencyRebuilt, &outputs[id].output.name);
        dependents[id].iter().map(move |dependent| (*dependent, reason.clone()))
    };
    outdated.extend((0..outputs.len()).filter(|id| states[*id].reason.is_some()).flat_map(list_dependents));
    while let Some((id, reason)) = outdated.pop() {
        if states[id].reason.is_none() {
            states[id].reason = Some(reason);
            outdated.extend(list_dependents(id));
        }
    }
    states
}
