//! Lists the packages that a recipe gives, without building them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::options::RecipeSelection;
use super::project::Project;
use super::resolved::ResolvedProject;
use super::session::Session;
use crate::model::{LockedPackage, format_variant_value};
use crate::plan::{NodeId, RenderedPackage};

/// One package of a recipe. It serializes as an element of `render --json`.
#[derive(Serialize)]
pub struct RenderedOutput {
    /// Names the build in progress messages and reports.
    #[serde(skip)]
    pub label: String,
    #[serde(flatten)]
    pub package: RenderedPackage,
    /// `None` if the environments were not solved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solved: Option<SolvedOutput>,
}

/// The solved environments of a package, and its final requirements.
#[derive(Serialize)]
pub struct SolvedOutput {
    pub build: Vec<LockedPackage>,
    pub host: Vec<LockedPackage>,
    pub depends: Vec<String>,
    pub constrains: Vec<String>,
}

fn add_solve(resolved: &ResolvedProject, id: NodeId, output: &mut RenderedOutput) -> Result<()> {
    let node = resolved.resolver.get(id);
    let dependencies = resolved.resolver.compute_final_dependencies(id)?;
    output.package.build_string = node.package_id.as_ref().map(|package_id| package_id.build.clone());
    output.package.variant =
        node.hashed_variant.iter().map(|(key, value)| (key.clone(), format_variant_value(value))).collect();
    output.solved = Some(SolvedOutput {
        build: node.build.solution.packages.clone(),
        host: node.host.solution.packages.clone(),
        depends: dependencies.depends,
        constrains: dependencies.constrains,
    });
    Ok(())
}

/// With `should_solve`, each package has its final build string and its environments.
pub fn render_recipe(
    session: &Arc<Session>,
    path: &Path,
    selection: &RecipeSelection,
    should_solve: bool,
) -> Result<Vec<RenderedOutput>> {
    let project = Project::open(session, path, selection, should_solve.then(|| selection.get_lock_mode()))?;
    let resolved = if should_solve { Some(ResolvedProject::resolve(&project)?) } else { None };
    let mut outputs = Vec::new();
    for id in 0..project.plan.nodes.len() {
        let Some(package) = project.plan.to_rendered_package(id) else { continue };
        let mut output = RenderedOutput { label: project.plan.format_label(id), package, solved: None };
        if let Some(resolved) = &resolved {
            if resolved.is_duplicate(id) {
                continue;
            }
            add_solve(resolved, id, &mut output)?;
        }
        outputs.push(output);
    }
    Ok(outputs)
}
