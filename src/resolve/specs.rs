//! Converts requirements and pins to match specs, using the environments that are solved so far.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::package::RunExportsJson;
use serde::Serialize;

use super::resolved::ResolvedNodes;
use super::run_exports::AppliedExports;
use super::simplify::{is_pin_looser, normalize_specs, simplify_specs};
use crate::model::{
    Dependency, DependsStyle, EnvironmentKind, HASH_PLACEHOLDER, LockedPackage, Package, Pin, Requirement, parse_spec,
    parse_spec_name,
};
use crate::plan::{NodeId, Plan};
use crate::record::SolvedEnvironment;

/// Substitutes for a build string or a hash that is not known yet.
const WILDCARD: &str = "*";

/// The requirements of a package as match specs.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Dependencies {
    pub depends: Vec<String>,
    pub constrains: Vec<String>,
    pub extras: BTreeMap<String, Vec<String>>,
    pub exports: RunExportsJson,
}

/// The state that the pins of node `id` are evaluated against.
pub struct SpecContext<'a> {
    pub plan: &'a Plan,
    pub resolved_nodes: &'a ResolvedNodes,
    pub id: NodeId,
    /// The nodes that are guaranteed to be resolved. An exact pin on any other node matches all its builds, unless
    /// the plan already determines its build string.
    pub final_ids: &'a BTreeSet<NodeId>,
    pub build: &'a SolvedEnvironment,
    pub host: &'a SolvedEnvironment,
}

impl SpecContext<'_> {
    pub fn resolve_specs(&self, requirements: &[Requirement]) -> Result<Vec<String>> {
        requirements.iter().map(|requirement| self.resolve_requirement(requirement)).flatten_ok().collect()
    }

    /// The run requirements of `package`, including those from `applied_exports`.
    pub fn resolve_depends(&self, package: &Package, applied_exports: &AppliedExports) -> Result<Vec<String>> {
        let exports = if package.noarch.is_some() { &applied_exports.noarch } else { &applied_exports.depends };
        let mut specs = self.resolve_specs(&package.run)?;
        for export in exports {
            if parse_spec_name(&export.spec) != package.name {
                specs.push(export.spec.clone());
            }
        }
        if specs.is_empty() {
            for requirement in &package.default_run {
                let spec = self.resolve_specs(std::slice::from_ref(requirement))?.concat();
                if spec.starts_with('-') {
                    return Err(requirement.span.error("expected a conda requirement, found an option of pip").into());
                }
                parse_spec(&spec).map_err(|error| requirement.span.error(format!("{error:#}")))?;
                specs.push(spec);
            }
        }
        if package.depends_style == DependsStyle::Sorted {
            specs = simplify_specs(specs)?;
        }
        normalize_specs(specs, package.depends_style)
    }

    /// The run constraints of `package`, including those from `applied_exports`.
    fn resolve_constrains(&self, package: &Package, applied_exports: &AppliedExports) -> Result<Vec<String>> {
        let mut specs = self.resolve_specs(&package.constraints)?;
        if package.noarch.is_none() {
            specs.extend(applied_exports.constrains.iter().map(|export| export.spec.clone()));
        }
        normalize_specs(specs, package.depends_style)
    }

    pub fn resolve_dependencies(&self, package: &Package, applied_exports: &AppliedExports) -> Result<Dependencies> {
        let resolve_list = |requirements| normalize_specs(self.resolve_specs(requirements)?, package.depends_style);
        let depends = self.resolve_depends(package, applied_exports)?;
        let constrains = self.resolve_constrains(package, applied_exports)?;
        let mut extras = BTreeMap::new();
        for (name, requirements) in &package.extras {
            extras.insert(name.clone(), resolve_list(requirements)?);
        }
        let exports = RunExportsJson {
            weak: resolve_list(&package.run_exports.weak)?,
            strong: resolve_list(&package.run_exports.strong)?,
            noarch: resolve_list(&package.run_exports.noarch)?,
            weak_constrains: resolve_list(&package.run_exports.weak_constraints)?,
            strong_constrains: resolve_list(&package.run_exports.strong_constraints)?,
        };
        Ok(Dependencies { depends, constrains, extras, exports })
    }

    fn resolve_requirement(&self, requirement: &Requirement) -> Result<Vec<String>> {
        let result = match &requirement.dependency {
            Dependency::Spec(spec) if spec.contains(HASH_PLACEHOLDER) => {
                Ok(spec.replace(HASH_PLACEHOLDER, self.find_own_hash().as_deref().unwrap_or(WILDCARD)))
            }
            Dependency::Spec(spec) => Ok(spec.clone()),
            Dependency::Sibling(pin) => self.apply_sibling_pin(pin),
            Dependency::Compatible(pin) => {
                let Some(package) = self.find_solved_package(&pin.name) else {
                    let name = &pin.name;
                    let message = format!("`pin_compatible` names `{name}`, which is not in the host environment");
                    let hint = format!("add `{name}` to the host requirements");
                    return Err(requirement.span.error(message).with_hint(hint).into());
                };
                pin.compute_spec(package.version(), package.build())
            }
            Dependency::AsBuilt { pin, fallback_spec: otherwise } => match self.host.find_package(&pin.name) {
                Some(package) if is_pin_looser(pin, package.version(), otherwise)? => {
                    return Ok(vec![otherwise.clone(), pin.compute_spec(package.version(), package.build())?]);
                }
                Some(package) => pin.compute_spec(package.version(), package.build()),
                None => Ok(otherwise.clone()),
            },
            Dependency::AllOf(kind) => return Ok(self.list_exact_specs(*kind)),
        };
        let spec = result.map_err(|error| requirement.span.error(error))?;
        Ok(vec![spec])
    }

    fn apply_sibling_pin(&self, pin: &Pin) -> Result<String> {
        let sibling = self.plan.nodes[self.id].siblings.get(&pin.name).copied().unwrap_or(self.id);
        match self.plan.get_package(sibling) {
            Some(package) => {
                pin.compute_spec(&package.version, self.find_build_string(sibling).as_deref().unwrap_or(WILDCARD))
            }
            None => Ok(pin.name.clone()),
        }
    }

    /// An exact spec for every package of the environment `kind`.
    fn list_exact_specs(&self, kind: EnvironmentKind) -> Vec<String> {
        let is_merged = self.plan.nodes[self.id].unit.environments.is_merged;
        let environment = if kind == EnvironmentKind::Build && !is_merged { self.build } else { self.host };
        let packages = environment.solution.packages.iter();
        packages.map(|package| format!("{} {} {}", package.name(), package.version(), package.build())).collect()
    }

    fn find_build_string(&self, id: NodeId) -> Option<String> {
        if self.final_ids.contains(&id)
            && let Some(package_id) = &self.resolved_nodes.get(id).package_id
        {
            return Some(package_id.build.clone());
        }
        self.plan.nodes[id].compute_build_string()
    }

    fn find_own_hash(&self) -> Option<String> {
        if !self.final_ids.contains(&self.id) {
            return None;
        }
        self.plan.get_package(self.id)?.naming.compute_hash(&self.resolved_nodes.get(self.id).hashed_variant)
    }

    /// The package `name` in the node's environments, or else in the host environment of one of its ancestors.
    fn find_solved_package(&self, name: &str) -> Option<&LockedPackage> {
        let inherited = self.plan.list_ancestors(self.id).map(|ancestor| &*self.resolved_nodes.get(ancestor).host);
        [self.host, self.build].into_iter().chain(inherited).find_map(|environment| environment.find_package(name))
    }
}
