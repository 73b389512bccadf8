//! The second stage: a project whose build and host environments are solved, so that each package has its name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use rattler_conda_types::Subdir;

use super::event::Event;
use super::project::Project;
use super::session::Session;
use super::test_runner::{Tester, select_test_platforms};
use crate::diagnostic::create_hinted_error;
use crate::graph::find_reachable;
use crate::model::{Dependency, PackageId, Requirement, Test, parse_spec, parse_spec_name};
use crate::plan::{NodeId, Plan};
use crate::record::SolvedEnvironment;
use crate::resolve::Resolver;

pub struct ResolvedProject<'a> {
    pub project: &'a Project,
    pub resolver: Resolver<'a>,
    /// For each node whose file name an earlier node has too, that earlier node. Only the earlier one is built.
    duplicates: BTreeMap<NodeId, NodeId>,
}

fn find_duplicates(project: &Project, resolver: &Resolver) -> Result<BTreeMap<NodeId, NodeId>> {
    let plan = &project.plan;
    let mut first_nodes = BTreeMap::new();
    let mut duplicates = BTreeMap::new();
    for (id, package) in plan.list_packages() {
        let package_id = resolver.get(id).package_id.as_ref().context("a resolved package has no name")?;
        let first = *first_nodes.entry(package_id).or_insert(id);
        if first == id {
            continue;
        }
        let conflict =
            format!("`{}` and `{}` would both be `{package_id}`", plan.format_label(first), plan.format_label(id));
        if !package.naming.may_collide {
            return Err(create_hinted_error(
                conflict,
                "put `${{ hash }}`, or the keys that differ, into the build string",
            ));
        }
        project.session.emit(Event::Warning(&format!("{conflict}; only the first is built")));
        duplicates.insert(id, first);
    }
    Ok(duplicates)
}

impl<'a> ResolvedProject<'a> {
    pub fn resolve(project: &'a Project) -> Result<Self> {
        Self::new(project, project.solve_all()?)
    }

    /// `resolver` must have solved every node of `project`.
    pub fn new(project: &'a Project, resolver: Resolver<'a>) -> Result<Self> {
        let duplicates = find_duplicates(project, &resolver)?;
        Ok(Self { project, resolver, duplicates })
    }

    pub fn session(&self) -> &'a Session {
        &self.project.session
    }

    pub fn plan(&self) -> &'a Plan {
        &self.project.plan
    }

    pub fn get_package_id(&self, id: NodeId) -> Result<&PackageId> {
        let package_id = self.resolver.get(id).package_id.as_ref();
        package_id.with_context(|| format!("`{}` is a staging output and has no package", self.plan().format_label(id)))
    }

    pub fn is_duplicate(&self, id: NodeId) -> bool {
        self.duplicates.contains_key(&id)
    }

    /// The node that builds the package of `id`.
    pub fn get_producer(&self, id: NodeId) -> NodeId {
        self.duplicates.get(&id).copied().unwrap_or(id)
    }

    /// `id`, and the nodes whose files go into its package.
    pub fn list_transitive_inputs(&self, id: NodeId) -> BTreeSet<NodeId> {
        find_reachable([id], |other| self.plan().list_dependencies(other))
    }

    /// False for the nodes that do not go into the one package of a rebuild.
    pub fn is_needed(&self, id: NodeId) -> bool {
        let Some(record) = &self.project.replayed else { return true };
        let nodes = &self.plan().nodes;
        (0..nodes.len())
            .filter(|other| nodes[*other].produces(&record.output))
            .any(|other| self.list_transitive_inputs(other).contains(&id))
    }

    pub fn is_requested(&self, id: NodeId) -> bool {
        !self.is_duplicate(id) && self.is_needed(id)
    }

    /// The nodes whose packages the run delivers.
    pub fn list_requested_packages(&self) -> impl Iterator<Item = NodeId> {
        self.plan().list_packages().map(|(id, _)| id).filter(|id| self.is_requested(*id))
    }

    /// Whether the package of `id` cannot be installed on Linux, as the `__win` variant of a noarch package cannot.
    pub fn needs_other_system(&self, id: NodeId) -> Result<bool> {
        let subdir = self.plan().nodes[id].unit.subdir();
        if subdir != Subdir::NoArch || self.plan().get_package(id).is_none() {
            return Ok(subdir != Subdir::NoArch && !subdir.is_linux());
        }
        let depends = self.resolver.compute_final_dependencies(id)?.depends;
        let specs = depends.iter().filter(|spec| ["__win", "__osx"].contains(&parse_spec_name(spec).as_str()));
        Ok(specs.filter_map(|spec| parse_spec(spec).ok()).any(|spec| spec.condition.is_none()))
    }

    /// The tests of a package, with their pins resolved to plain specs.
    pub fn list_tests(&self, id: NodeId) -> Result<Vec<Test>> {
        let mut tests = Vec::new();
        for test in self.plan().get_package(id).iter().flat_map(|package| &package.tests) {
            tests.push(Test {
                kind: test.kind.clone(),
                run: self.resolve_pins(id, &test.run)?,
                build: self.resolve_pins(id, &test.build)?,
                script_imports: test.script_imports.clone(),
            });
        }
        Ok(tests)
    }

    fn resolve_pins(&self, id: NodeId, requirements: &[Requirement]) -> Result<Vec<Requirement>> {
        let mut resolved = Vec::new();
        for requirement in requirements {
            for spec in self.resolver.resolve_specs(id, std::slice::from_ref(requirement))? {
                resolved.push(Requirement { dependency: Dependency::Spec(spec), span: requirement.span.clone() });
            }
        }
        Ok(resolved)
    }

    /// Whether the build of `id` can run a command: a script, a link script, or Python for bytecode.
    pub fn runs_commands(&self, id: NodeId) -> bool {
        self.plan().nodes[id].unit.steps.needs_sandbox() || !self.resolver.get(id).host.solution.packages.is_empty()
    }

    /// The base system for the build of `id`. `None` stands for the host system.
    pub fn select_base_system(&self, id: NodeId) -> Result<Option<Arc<SolvedEnvironment>>> {
        if !self.runs_commands(id) {
            return Ok(None);
        }
        let solved = self.resolver.get(id);
        self.project.create_base_selector(id).select(&[&solved.build, &solved.host])
    }

    pub fn create_tester(&self, id: NodeId) -> Result<Tester<'_>> {
        let project = self.project;
        let unit = &project.plan.nodes[id].unit;
        let platforms = select_test_platforms(unit.platforms, unit.subdir());
        let package_id = self.get_package_id(id)?;
        let mut candidates = Vec::from_iter(self.resolver.create_test_candidates(id)?.into_values());
        candidates.retain(|candidate| [platforms.host, Subdir::NoArch].contains(&candidate.id.subdir));
        Ok(Tester {
            session: &project.session,
            solver: &project.solver,
            host_environment: &project.host_environment,
            channels: &project.channels[id],
            base_selector: project.create_base_selector(id),
            label: Some(project.plan.format_label(id)),
            package_id,
            platforms,
            implied_virtuals: unit.environments.virtual_packages.clone(),
            candidates,
        })
    }
}
