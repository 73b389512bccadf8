//! Renders one recipe of a channel, and keeps of each package only what planning needs. Nothing is solved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rattler_conda_types::Subdir;

use crate::model::{Dependency, LockedPackage, Requirement, Variant};
use crate::pipeline::{Project, RecipeSelection, Session, declare_inputs, select_test_platforms};
use crate::plan::{NodeId, Plan};
use crate::record::{DeclaredInputs, LockFile, OutputKey, compute_environment_digests, list_local_packages};
use crate::testing::needs_device;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DependencyKind {
    Build,
    Test,
    Run,
    /// A run export: whatever is built with the package runs with the dependency.
    Export,
}

pub struct PlannedRequirement {
    pub spec: String,
    pub name: String,
    pub platform: Subdir,
    pub kind: DependencyKind,
    /// The output of the same recipe that is meant.
    pub sibling: Option<OutputKey>,
}

/// What all packages of a recipe share.
pub struct RecipeSummary {
    pub path: PathBuf,
    /// The contents of the recipe file with automatic build numbers, if they differ from the file's.
    pub text: Option<Arc<str>>,
    pub lock_path: PathBuf,
    /// The digests of the request and the solution of each environment in the lock file.
    pub locked_environments: Vec<(String, String)>,
    pub locked_local_packages: BTreeSet<LockedPackage>,
}

pub struct PlannedOutput {
    pub recipe: Arc<RecipeSummary>,
    pub label: String,
    pub output: OutputKey,
    /// Identifies the output in the key of its job. An automatic build number does not change it.
    pub key_output: OutputKey,
    pub version: String,
    pub build_number: u64,
    /// `None` if it depends on a solve.
    pub build_string: Option<String>,
    /// The recipe's own build string, before the hash is substituted.
    pub custom_build_string: Option<String>,
    pub hashed_variant: Variant,
    pub inputs: DeclaredInputs,
    pub requirements: Vec<PlannedRequirement>,
    pub has_tests: bool,
    /// The packages of a recipe that share a stage or name each other have one group, and are built together.
    pub group: usize,
    /// The siblings that it is built with.
    pub siblings: Vec<OutputKey>,
    /// The siblings without which it cannot be rendered or solved.
    pub related_siblings: Vec<OutputKey>,
    pub tests_need_emulation: bool,
    pub tests_need_device: bool,
}

impl PlannedOutput {
    /// The file name without its extension, with `*` for a build string that is not known yet.
    pub fn format_stem(&self) -> String {
        format!("{}-{}-{}", self.output.name, self.version, self.build_string.as_deref().unwrap_or("*"))
    }
}

/// For each node, a number that it shares with the nodes that it is connected to.
fn compute_groups(plan: &Plan) -> Vec<usize> {
    let mut groups = UnionFind::new(plan.nodes.len());
    for (id, node) in plan.nodes.iter().enumerate() {
        for other in plan.list_dependencies(id).iter().chain(node.siblings.values()) {
            groups.union(id, *other);
        }
    }
    groups.into_labeling()
}

fn list_requirements(plan: &Plan, id: NodeId) -> Vec<PlannedRequirement> {
    let unit = &plan.nodes[id].unit;
    let mut requirements = Vec::new();
    let mut add = |owner: NodeId, list: &[Requirement], platform, kind| {
        for Requirement { dependency, .. } in list {
            let name = dependency.get_package_name();
            let spec = match dependency {
                Dependency::AllOf(_) => continue,
                Dependency::Spec(spec) => spec.clone(),
                _ => name.clone(),
            };
            let exports_itself = kind == DependencyKind::Export && name == unit.name;
            let sibling_id = if exports_itself { Some(&id) } else { plan.nodes[owner].siblings.get(&name) };
            let sibling = sibling_id.map(|other| plan.nodes[*other].to_output_key());
            requirements.push(PlannedRequirement { spec, name, platform, kind, sibling });
        }
    };
    for stage in std::iter::once(id).chain(plan.list_ancestors(id)) {
        let stage_unit = &plan.nodes[stage].unit;
        add(stage, &stage_unit.environments.build, stage_unit.platforms.build, DependencyKind::Build);
        add(stage, &stage_unit.environments.host, stage_unit.platforms.host, DependencyKind::Build);
    }
    if let Some(package) = &unit.package {
        let platforms = select_test_platforms(unit.platforms, unit.subdir());
        add(id, &package.run, platforms.host, DependencyKind::Run);
        add(
            id,
            &package.run_exports.iter_dependencies().cloned().collect_vec(),
            platforms.host,
            DependencyKind::Export,
        );
        for test in &package.tests {
            add(id, &test.run, platforms.host, DependencyKind::Test);
            add(id, &test.build, platforms.build, DependencyKind::Test);
        }
    }
    requirements
}

pub fn summarize_recipe(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
) -> Result<Vec<PlannedOutput>> {
    let selection = RecipeSelection { up_to: None, locked: false, ..selection.clone() };
    let project = Project::open(session, path, &selection, None)?;
    let plan = &project.plan;
    let lock_path = project.get_lock_path();
    let lock = LockFile::read(&lock_path)?.unwrap_or_default();
    let recipe = Arc::new(RecipeSummary {
        path: path.to_owned(),
        text: selection.recipe_text.clone(),
        lock_path,
        locked_environments: compute_environment_digests(&lock),
        locked_local_packages: list_local_packages(&lock),
    });
    let groups = compute_groups(plan);
    let list_keys = |ids: BTreeSet<NodeId>| ids.into_iter().map(|id| plan.nodes[id].to_output_key()).collect();
    let mut file_names = BTreeSet::new();
    let mut outputs = Vec::new();
    for (id, package) in plan.list_packages() {
        let node = &plan.nodes[id];
        let build_string = node.compute_build_string();
        // Of two builds under one name, conda-build keeps the first.
        let file_name = (&package.name, &package.version, node.unit.subdir(), build_string.clone());
        if package.naming.may_collide && build_string.is_some() && !file_names.insert(file_name) {
            continue;
        }
        let tests_need_emulation = select_test_platforms(node.unit.platforms, node.unit.subdir()).is_cross();
        outputs.push(PlannedOutput {
            recipe: recipe.clone(),
            label: plan.format_label(id),
            output: node.to_output_key(),
            key_output: node.to_output_key(),
            version: package.version.clone(),
            build_number: package.naming.build_number,
            build_string,
            custom_build_string: package.naming.custom_build_string.clone(),
            hashed_variant: node.hashed_variant.clone(),
            inputs: declare_inputs(&project, id)?,
            requirements: list_requirements(plan, id),
            has_tests: !package.tests.is_empty(),
            group: groups[id],
            siblings: list_keys(plan.list_dependencies(id)),
            related_siblings: list_keys(&plan.list_related_nodes([id]) - &[id].into()),
            tests_need_emulation,
            tests_need_device: !tests_need_emulation && package.tests.iter().any(needs_device),
        });
    }
    Ok(outputs)
}
