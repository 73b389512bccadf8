//! Implements conda's `add_pip_as_python_dependency`.

use std::sync::Arc;

use anyhow::Result;

use super::request::SolveRequest;
use super::solver::Solver;
use super::unsolvable::Unsolvable;
use crate::record::SolvedEnvironment;

/// Solves `request`. Adds pip if the solution contains Python and the channels have a compatible pip.
pub fn solve_with_pip(solver: &Solver, request: &SolveRequest) -> Result<Arc<SolvedEnvironment>> {
    if request.specs.is_empty() || request.has_spec_for("pip") {
        return solver.solve(request);
    }
    let mut request_with_pip = request.clone();
    request_with_pip.specs.push("pip".to_owned());
    if should_add_pip(solver, request, &request_with_pip)? {
        solver.solve(&request_with_pip)
    } else {
        solver.solve(request)
    }
}

fn should_add_pip(solver: &Solver, request: &SolveRequest, request_with_pip: &SolveRequest) -> Result<bool> {
    // A lock file or a build record takes precedence, including one that diecast 0.1 wrote without pip.
    if solver.has_locked_specs(request) {
        return Ok(false);
    }
    if solver.has_locked_specs(request_with_pip) {
        return Ok(true);
    }
    if !solver.adds_pip {
        return Ok(false);
    }
    let has_python = request.has_spec_for("python") || solution_contains(solver, request, "python")?;
    Ok(has_python && solution_contains(solver, request_with_pip, "pip")?)
}

/// Whether `request` has a solution that contains the package `name`. The solve neither reads nor changes the lock.
fn solution_contains(solver: &Solver, request: &SolveRequest, name: &str) -> Result<bool> {
    match solver.solve(&SolveRequest { is_lockable: false, ..request.clone() }) {
        Ok(environment) => Ok(environment.find_package(name).is_some()),
        Err(error) if error.is::<Unsolvable>() => Ok(false),
        Err(error) => Err(error),
    }
}
