//! Solves the build and host environments of each node of a plan, and derives its build string from them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::cross::list_native_python_specs;
use super::pip::solve_with_pip;
use super::request::{LocalCandidate, SolveRequest};
use super::resolved::{ResolvedNodes, ResolvedUnit};
use super::run_exports::{AppliedExports, DeclaredExports};
use super::solver::Solver;
use super::specs::{Dependencies, SpecContext};
use super::unsolvable::{Unsolvable, UnsolvableVariant, attach_requirement_span};
use super::virtuals::{ASSUMED_CUDA_VERSION, CUDA, VirtualPackageSet};
use crate::model::{
    EARLIEST_EPOCH, HashRule, LockedPackage, PackageId, PinDepends, Requirement, Variant, parse_spec_name,
};
use crate::plan::{NodeId, Plan};
use crate::record::SolvedEnvironment;
use crate::repodata::Channel;

#[derive(Clone, Copy)]
enum EnvironmentRole {
    Build,
    Host,
    /// The build environment of a cross build, extended to mirror the host's Python.
    CrossBuild,
    /// The environment that the package runs in, for `pin_depends`.
    Run,
}

/// These strings are part of the labels in lock files.
impl fmt::Display for EnvironmentRole {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Build => "build",
            Self::Host => "host",
            Self::CrossBuild => "cross build",
            Self::Run => "run",
        })
    }
}

/// The environments of one node.
struct SolvedEnvironments {
    /// The build environment before its extension for a cross build. `None` if build and host are merged.
    initial_build: Option<Arc<SolvedEnvironment>>,
    build: Arc<SolvedEnvironment>,
    host: Arc<SolvedEnvironment>,
    exports: AppliedExports,
}

/// The fields of [`ResolvedUnit`] that derive from the build string.
struct BuildName {
    package_id: Option<PackageId>,
    hashed_variant: Variant,
    tags: String,
}

pub struct Resolver<'a> {
    plan: &'a Plan,
    solver: &'a Solver,
    /// The channels of each node.
    channels: &'a [Vec<Channel>],
    source_date_epoch: Option<i64>,
    resolved_nodes: ResolvedNodes,
}

impl<'a> Resolver<'a> {
    pub fn new(
        plan: &'a Plan,
        solver: &'a Solver,
        channels: &'a [Vec<Channel>],
        source_date_epoch: Option<i64>,
    ) -> Self {
        Self { plan, solver, channels, source_date_epoch, resolved_nodes: ResolvedNodes::new(plan.nodes.len()) }
    }

    /// The result for node `id`. Panics if the node is not resolved.
    pub fn get(&self, id: NodeId) -> &ResolvedUnit {
        self.resolved_nodes.get(id)
    }

    /// Resolves node `id`. The nodes that it depends on must already be resolved.
    pub fn resolve(&self, id: NodeId) -> Result<()> {
        let is_merged = self.plan.nodes[id].unit.environments.is_merged;
        let SolvedEnvironments { initial_build, build, host, exports } =
            if is_merged { self.solve_merged_environment(id)? } else { self.solve_separate_environments(id)? };
        let mut applied_exports = self.list_inherited_exports(id);
        applied_exports.append(exports);
        let epoch = self.compute_epoch(id, &build, &host);
        let BuildName { package_id, hashed_variant, tags } =
            self.compute_build_name(id, &build, &host, &applied_exports)?;
        let run = self.solve_run_environment(id, &build, &host, &applied_exports)?;
        let solved_environments = initial_build
            .into_iter()
            .chain([build.clone(), host.clone()])
            .chain(run.clone())
            .filter(|environment| !environment.request.specs.is_empty())
            .collect();
        let resolved = ResolvedUnit {
            build,
            host,
            run,
            package_id,
            hashed_variant,
            tags,
            epoch,
            solved_environments,
            applied_exports,
        };
        self.resolved_nodes.insert(id, resolved);
        Ok(())
    }

    /// Solves the dependencies of a package that has `pin_depends`.
    fn solve_run_environment(
        &self,
        id: NodeId,
        build: &SolvedEnvironment,
        host: &SolvedEnvironment,
        exports: &AppliedExports,
    ) -> Result<Option<Arc<SolvedEnvironment>>> {
        let node = &self.plan.nodes[id];
        let Some(package) = node.unit.package.as_ref().filter(|package| package.pin_depends.is_some()) else {
            return Ok(None);
        };
        let specs = self.create_context(id, &node.installed_siblings, build, host).resolve_depends(package, exports)?;
        Ok(Some(self.solve_environment(id, EnvironmentRole::Run, &package.run, specs)?))
    }

    /// Solves the build and host requirements of node `id` as one host environment.
    fn solve_merged_environment(&self, id: NodeId) -> Result<SolvedEnvironments> {
        let node = &self.plan.nodes[id];
        let unit = &node.unit;
        let empty_build = SolvedEnvironment::empty(unit.platforms.build);
        let empty_host = SolvedEnvironment::empty(unit.platforms.host);
        let requirements = unit.environments.build.iter().chain(&unit.environments.host).cloned().collect_vec();
        let specs = self
            .create_context(id, &node.installed_siblings, &empty_build, &empty_host)
            .resolve_specs(&requirements)?;
        let host = self.solve_environment(id, EnvironmentRole::Host, &requirements, specs)?;
        let list_exports = |exporters: &[Requirement]| self.list_declared_exports(id, &host, list_names(exporters));
        let environments = &unit.environments;
        let exports = if !environments.has_conda_build_exports {
            AppliedExports::new(unit, &[], &list_exports(&environments.host)?)
        } else if environments.host.is_empty() {
            AppliedExports::new(unit, &[], &list_exports(&environments.build)?)
        } else {
            AppliedExports::new(unit, &list_exports(&environments.build)?, &list_exports(&environments.host)?)
        };
        Ok(SolvedEnvironments { initial_build: None, build: Arc::new(empty_build), host, exports })
    }

    /// Solves the build environment of node `id`, then its host environment with the strong exports of the former.
    fn solve_separate_environments(&self, id: NodeId) -> Result<SolvedEnvironments> {
        let node = &self.plan.nodes[id];
        let unit = &node.unit;
        let empty_build = SolvedEnvironment::empty(unit.platforms.build);
        let empty_host = SolvedEnvironment::empty(unit.platforms.host);

        let build_context = self.create_context(id, &node.installed_siblings, &empty_build, &empty_host);
        let mut build_specs = build_context.resolve_specs(&unit.environments.build)?;
        let initial_build =
            self.solve_environment(id, EnvironmentRole::Build, &unit.environments.build, build_specs.clone())?;
        let build_exports = self.list_declared_exports(id, &initial_build, list_names(&unit.environments.build))?;

        let host_context = self.create_context(id, &node.installed_siblings, &initial_build, &empty_host);
        let mut host_specs = host_context.resolve_specs(&unit.environments.host)?;
        let strong_exports = AppliedExports::new(unit, &build_exports, &[]).depends;
        let mut host_exporters = list_names(&unit.environments.host);
        if unit.environments.has_conda_build_exports {
            host_exporters.extend(strong_exports.iter().map(|export| parse_spec_name(&export.spec)));
        }
        host_specs.extend(strong_exports.into_iter().map(|export| export.spec));
        let host = self.solve_environment(id, EnvironmentRole::Host, &unit.environments.host, host_specs)?;
        let host_exports = self.list_declared_exports(id, &host, host_exporters)?;

        let mut build = initial_build.clone();
        if unit.platforms.is_cross() {
            let python_specs = list_native_python_specs(&initial_build, &host)?;
            if !python_specs.is_empty() {
                build_specs.extend(python_specs);
                build =
                    self.solve_environment(id, EnvironmentRole::CrossBuild, &unit.environments.build, build_specs)?;
            }
        }
        let exports = AppliedExports::new(unit, &build_exports, &host_exports);
        Ok(SolvedEnvironments { initial_build: Some(initial_build), build, host, exports })
    }

    /// Solves `specs` for node `id`. An error points at one of `requirements`, which are the source of `specs`.
    fn solve_environment(
        &self,
        id: NodeId,
        role: EnvironmentRole,
        requirements: &[Requirement],
        specs: Vec<String>,
    ) -> Result<Arc<SolvedEnvironment>> {
        let node = &self.plan.nodes[id];
        let platform = match role {
            EnvironmentRole::Build | EnvironmentRole::CrossBuild => node.unit.platforms.build,
            EnvironmentRole::Host | EnvironmentRole::Run => node.unit.platforms.host,
        };
        let mut candidates = Vec::new();
        for &sibling in &node.installed_siblings {
            if [platform, Subdir::NoArch].contains(&self.plan.nodes[sibling].unit.subdir()) {
                candidates.push(self.create_candidate(sibling, &node.installed_siblings)?);
            }
        }
        let implied_virtuals = self.list_implied_virtuals(id, &candidates);
        let label = self.plan.format_label(id);
        let request = SolveRequest {
            label: format!("{label}: {role}"),
            platform,
            specs,
            virtuals: Some(self.solver.list_platform_virtuals(platform, &implied_virtuals)),
            local_candidates: candidates,
            channels: &self.channels[id],
            is_lockable: true,
            is_test: false,
        };
        let result = if node.unit.environments.python_implies_pip {
            solve_with_pip(self.solver, &request)
        } else {
            self.solver.solve(&request)
        };
        result.map_err(|error| {
            let message = format!("cannot resolve the {role} environment of `{label}`");
            if error.is::<Unsolvable>() {
                attach_requirement_span(error, requirements).context(UnsolvableVariant(message))
            } else {
                error.context(message)
            }
        })
    }

    /// The virtual packages that the variant of node `id` implies, and `__cuda` if one of `candidates` requires it:
    /// building against a sibling needs no GPU, even if running that sibling does.
    fn list_implied_virtuals(&self, id: NodeId, candidates: &[LocalCandidate]) -> VirtualPackageSet {
        let node = &self.plan.nodes[id];
        let mut virtuals = node.unit.environments.virtual_packages.clone();
        let mut dependencies = candidates.iter().flat_map(|candidate| &candidate.record.depends);
        if !virtuals.contains_key(CUDA) && dependencies.any(|spec| parse_spec_name(spec) == CUDA) {
            let sibling_version = node
                .installed_siblings
                .iter()
                .find_map(|sibling| self.plan.nodes[*sibling].unit.environments.virtual_packages.get(CUDA));
            let version = sibling_version.map_or(ASSUMED_CUDA_VERSION, String::as_str);
            virtuals.insert(CUDA.to_owned(), version.to_owned());
        }
        virtuals
    }

    /// The run exports of the packages in `environment` that have one of `names`.
    fn list_declared_exports(
        &self,
        id: NodeId,
        environment: &SolvedEnvironment,
        names: Vec<String>,
    ) -> Result<Vec<DeclaredExports>> {
        let node = &self.plan.nodes[id];
        let mut declared = Vec::new();
        for package_name in names.into_iter().unique() {
            if let Some(sibling) = node.siblings.get(&package_name)
                && environment.find_package(&package_name).is_some_and(LockedPackage::is_sibling)
            {
                if node.unit.environments.has_conda_build_exports {
                    continue;
                }
                let exports = self.create_candidate(*sibling, &node.installed_siblings)?.exports;
                declared.push(DeclaredExports { package_name, exports });
            } else if let Some(exports) = environment.solution.run_exports.get(&package_name) {
                declared.push(DeclaredExports { package_name, exports: exports.clone() });
            }
        }
        Ok(declared)
    }

    /// The run exports that node `id` inherits from its base and does not ignore.
    fn list_inherited_exports(&self, id: NodeId) -> AppliedExports {
        let node = &self.plan.nodes[id];
        let inherits_exports = node.unit.base.as_ref().is_some_and(|base| base.inherits_run_exports);
        match node.base {
            Some(base) if inherits_exports => {
                let mut exports = self.get(base).applied_exports.clone();
                exports.remove_ignored(&node.unit);
                exports
            }
            _ => AppliedExports::default(),
        }
    }

    /// `SOURCE_DATE_EPOCH` if it is set, or else the latest timestamp among the inputs of node `id`.
    fn compute_epoch(&self, id: NodeId, build: &SolvedEnvironment, host: &SolvedEnvironment) -> i64 {
        let dependency_epochs =
            self.plan.list_dependencies(id).into_iter().map(|dependency| self.get(dependency).epoch);
        let timestamps = dependency_epochs.chain([build.solution.timestamp, host.solution.timestamp]);
        let latest_timestamp = timestamps.fold(EARLIEST_EPOCH, i64::max);
        self.source_date_epoch.unwrap_or(latest_timestamp)
    }

    fn compute_build_name(
        &self,
        id: NodeId,
        build: &SolvedEnvironment,
        host: &SolvedEnvironment,
        exports: &AppliedExports,
    ) -> Result<BuildName> {
        let node = &self.plan.nodes[id];
        let mut hashed_variant = node.hashed_variant.clone();
        let Some(package) = &node.unit.package else {
            return Ok(BuildName { package_id: None, hashed_variant, tags: String::new() });
        };
        let depends =
            self.create_context(id, &node.installed_siblings, build, host).resolve_depends(package, exports)?;
        if package.naming.hash_rule == HashRule::Solved {
            for spec in depends.iter().filter(|spec| spec.starts_with("__")) {
                hashed_variant.insert(parse_spec_name(spec), spec.as_str().into());
            }
        }
        let linked_names =
            depends.iter().map(|spec| parse_spec_name(spec)).filter(|name| host.find_package(name).is_some()).collect();
        let package_id = PackageId {
            name: package.name.clone(),
            version: package.version.clone(),
            build: package.naming.compute_build_string(&hashed_variant, &linked_names),
            subdir: node.unit.subdir(),
        };
        Ok(BuildName { package_id: Some(package_id), hashed_variant, tags: package.naming.format_tags(&linked_names) })
    }

    fn create_context<'b>(
        &'b self,
        id: NodeId,
        final_ids: &'b BTreeSet<NodeId>,
        build: &'b SolvedEnvironment,
        host: &'b SolvedEnvironment,
    ) -> SpecContext<'b> {
        SpecContext { plan: self.plan, resolved_nodes: &self.resolved_nodes, id, final_ids, build, host }
    }

    fn list_all_ids(&self) -> BTreeSet<NodeId> {
        (0..self.plan.nodes.len()).collect()
    }

    /// The dependencies of the package of the resolved node `id`. Only the build strings of `final_ids` are used.
    fn compute_dependencies(&self, id: NodeId, final_ids: &BTreeSet<NodeId>) -> Result<Dependencies> {
        let resolved = self.get(id);
        let package = self.plan.get_package(id).with_context(|| self.describe_missing_package(id))?;
        let context = self.create_context(id, final_ids, &resolved.build, &resolved.host);
        let mut dependencies = context.resolve_dependencies(package, &resolved.applied_exports)?;
        if let Some(run) = &resolved.run
            && package.pin_depends == Some(PinDepends::Strict)
        {
            // Virtual packages are not in the solution, and keep their specs.
            dependencies.depends.retain(|spec| run.find_package(&parse_spec_name(spec)).is_none());
            let packages = run.solution.packages.iter();
            dependencies
                .depends
                .extend(packages.map(|item| format!("{} {} {}", item.name(), item.version(), item.build())));
            dependencies.depends.sort();
        }
        Ok(dependencies)
    }

    fn describe_missing_package(&self, id: NodeId) -> String {
        format!("output `{}` is a staging output and has no package", self.plan.nodes[id].unit.name)
    }

    /// The record that represents the resolved node `id` in a solve. Only the build strings of `final_ids` are used.
    fn create_candidate(&self, id: NodeId, final_ids: &BTreeSet<NodeId>) -> Result<LocalCandidate> {
        let (Some(package_id), Some(package)) = (&self.get(id).package_id, self.plan.get_package(id)) else {
            bail!(self.describe_missing_package(id));
        };
        Ok(LocalCandidate::new(package_id.clone(), package, self.compute_dependencies(id, final_ids)?))
    }

    /// The final dependencies of the package of node `id`. Every node must be resolved.
    pub fn compute_final_dependencies(&self, id: NodeId) -> Result<Dependencies> {
        self.compute_dependencies(id, &self.list_all_ids())
    }

    /// Converts `requirements` of node `id` to match specs. Every node must be resolved.
    pub fn resolve_specs(&self, id: NodeId, requirements: &[Requirement]) -> Result<Vec<String>> {
        let resolved = self.get(id);
        self.create_context(id, &self.list_all_ids(), &resolved.build, &resolved.host).resolve_specs(requirements)
    }

    /// The candidates for node `id` and for the siblings that it and its tests can require.
    pub fn create_test_candidates(&self, id: NodeId) -> Result<BTreeMap<NodeId, LocalCandidate>> {
        let all_ids = self.list_all_ids();
        let mut candidates = BTreeMap::new();
        for sibling in find_nearest_siblings(self.plan, id).into_values() {
            candidates.insert(sibling, self.create_candidate(sibling, &all_ids)?);
        }
        Ok(candidates)
    }

    /// Maps the name of each dependency that a run export adds to node `id` to the name of the exporting package.
    pub fn list_exporters(&self, id: NodeId) -> BTreeMap<String, String> {
        let exports = &self.get(id).applied_exports.depends;
        exports.iter().map(|export| (parse_spec_name(&export.spec), export.exporter.clone())).collect()
    }
}

fn list_names(requirements: &[Requirement]) -> Vec<String> {
    requirements.iter().map(|requirement| requirement.dependency.get_package_name()).collect()
}

/// Node `id` and its transitive siblings, by name. This is not plain reachability: of several variants with one name,
/// only the first in breadth-first order is selected, and only its references are followed.
fn find_nearest_siblings(plan: &Plan, id: NodeId) -> BTreeMap<&str, NodeId> {
    let mut ids_by_name = BTreeMap::from([(plan.nodes[id].unit.name.as_str(), id)]);
    let mut queue = VecDeque::from([id]);
    while let Some(current) = queue.pop_front() {
        let inheritance_chain = [current].into_iter().chain(plan.list_ancestors(current));
        for (name, sibling) in inheritance_chain.flat_map(|member| &plan.nodes[member].siblings) {
            if !ids_by_name.contains_key(name.as_str()) {
                ids_by_name.insert(name, *sibling);
                queue.push_back(*sibling);
            }
        }
    }
    ids_by_name
}
