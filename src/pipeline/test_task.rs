//! Decides which tests of a built package run, and runs them unless the cache has their result.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::build_cache::Artifact;
use super::log::Log;
use super::options::TestMode;
use super::prepared::{PreparedBuild, is_shareable};
use super::remote_cache::RemoteCache;
use super::report::TestResult;
use super::secrets::receives_variables;
use super::task_results::TaskResults;
use super::test_runner::{
    OnFailure, PlannedTest, TestAction, Tester, create_install_request, plan_contents_tests, plan_downstream_tests,
    select_test_platforms,
};
use super::wheel_test::run_wheel_tests;
use crate::cache::CacheBucket;
use crate::model::{Dependency, Package, Test, format_variant_value};
use crate::plan::NodeId;
use crate::resolve::{attach_requirement_span, detect_x86_64_level};
use crate::testing::{self, PackageUnderTest, TestRun};
use crate::{digest, environment};

/// Why the test scripts of `id` do not run, if they do not.
pub fn find_skip_reason(prepared: &PreparedBuild, id: NodeId) -> Result<Option<&'static str>> {
    let unit = &prepared.resolved.plan().nodes[id].unit;
    let test_mode = prepared.options.test_mode;
    let needs_emulation = select_test_platforms(unit.platforms, unit.subdir()).is_cross();
    let reason = if test_mode == TestMode::Skip {
        "`--test skip`"
    } else if matches!(prepared.lookups[id].reused, Some(Artifact::Existing(_))) {
        "it exists"
    } else if prepared.resolved.needs_other_system(id)? {
        "it requires another operating system"
    } else if needs_emulation && test_mode == TestMode::Native {
        "another platform; `--test native-and-emulated` runs them"
    } else if unit.steps.x86_64_level > Some(detect_x86_64_level()) {
        "this CPU is below its x86-64 level"
    } else if needs_emulation && !prepared.resolved.session().get_sandbox()?.is_isolated() {
        "emulation needs the sandbox"
    } else {
        return Ok(None);
    };
    Ok(Some(reason))
}

/// The test scripts of `id` that will run.
pub fn list_pending_tests(prepared: &PreparedBuild, id: NodeId) -> Result<Vec<TestRun>> {
    let resolved = prepared.resolved;
    if resolved.plan().get_package(id).is_none()
        || !resolved.is_requested(id)
        || find_skip_reason(prepared, id)?.is_some()
    {
        return Ok(Vec::new());
    }
    let mut runs = testing::create_test_runs(&resolved.list_tests(id)?)?;
    let tester = resolved.create_tester(id)?;
    runs.retain(|run| matches!(tester.find_run_skip_reason(run), Ok(None)));
    Ok(runs)
}

/// `id` and the siblings that must be built before it is tested.
pub fn list_test_dependencies(prepared: &PreparedBuild, id: NodeId) -> Result<Vec<NodeId>> {
    let plan = prepared.resolved.plan();
    let mut dependencies: Vec<NodeId> = match plan.get_package(id) {
        None => Vec::new(),
        Some(package) if !package.tests.is_empty() && find_skip_reason(prepared, id)?.is_none() => {
            prepared.resolved.resolver.create_test_candidates(id)?.into_keys().collect()
        }
        // Its libraries are checked against those that it runs with, which its host siblings' run exports add to.
        Some(package) => {
            plan.find_required_siblings(id, &package.run).union(&plan.nodes[id].installed_siblings).copied().collect()
        }
    };
    dependencies.push(id);
    Ok(dependencies)
}

/// Solves the test environments of `id`, and installs the packages of them that come from channels.
pub fn prefetch_test_environments(prepared: &PreparedBuild, id: NodeId) -> Result<()> {
    for run in list_pending_tests(prepared, id)? {
        let tester = prepared.resolved.create_tester(id)?;
        let environments = tester.solve_environments(&run)?;
        let installer = tester.create_installer(&environments)?;
        installer.populate_cache(&create_install_request(
            environment::TEST_ENV_DIRECTORY,
            &environments.run,
            tester.channels,
        ))?;
        installer.populate_cache(&create_install_request(
            environment::BUILD_ENV_DIRECTORY,
            &environments.tools,
            tester.channels,
        ))?;
    }
    Ok(())
}

/// The name and action of each test. With a `skip_reason`, only the `package_contents` tests run.
fn plan_tests<'a>(
    tester: &Tester,
    package: &Package,
    tests: &'a [Test],
    skip_reason: Option<&str>,
) -> Result<Vec<(String, TestAction<'a>)>> {
    let explain_solve_error = |error, run: &TestRun| {
        let test_requirements = tests.iter().flat_map(|test| &test.run);
        let requested = test_requirements
            .filter(|item| matches!(&item.dependency, Dependency::Spec(spec) if run.specs.contains(spec)));
        let requirements = requested.chain(&package.run).cloned().collect_vec();
        let label = tester.label.as_deref().unwrap_or_default();
        Err(attach_requirement_span(error, &requirements))
            .with_context(|| format!("cannot resolve the environment of {} of `{label}`", run.name))
    };
    let scripts = testing::create_test_runs(tests)?.into_iter().map(|run| match skip_reason {
        Some(reason) => PlannedTest { name: run.name, action: Ok(TestAction::Skip(reason.to_owned())) },
        None => tester.plan_script(run, explain_solve_error),
    });
    let downstream = if skip_reason.is_none() { plan_downstream_tests(tests) } else { None };
    plan_contents_tests(tests).chain(scripts).chain(downstream).map(|test| Ok((test.name, test.action?))).collect()
}

/// Inputs: the package, its wheels and its siblings, the tests, their environments and systems, and the variables that are passed to them.
fn compute_test_key(
    results: &TaskResults,
    id: NodeId,
    tests: &[Test],
    actions: &[(String, TestAction)],
) -> Result<String> {
    let resolved = results.prepared.resolved;
    let package_digests = list_test_dependencies(results.prepared, id)?
        .into_iter()
        .map(|other| results.get_artifact(resolved.get_producer(other))?.get_sha256())
        .collect_vec();
    let mut passed_values = Vec::new();
    for (_, action) in actions {
        if let TestAction::RunScript(run, environments) = action {
            if environments.base_system.is_none() {
                passed_values.push(Some(resolved.session().get_host_fingerprint()));
            }
            let host_environment = &resolved.project.host_environment;
            passed_values.extend(run.script.passed_variables.iter().map(|name| host_environment.get(name)));
            passed_values.extend(run.script.secrets.iter().map(|name| host_environment.get(name).map(|_| "")));
        }
    }
    let variables = &resolved.session().settings.access.variables;
    let wheels = results.get_artifact(id).and_then(Artifact::as_built).map(|built| &built.products.wheels);
    Ok(digest::compute_key(&(
        package_digests,
        wheels,
        tests,
        actions,
        passed_values,
        variables,
        env!("DIECAST_SOURCE_DIGEST"),
    )))
}

/// The remote cache, if the package of `id` and the result of `actions` are the same on any machine.
fn find_remote_cache<'a>(
    results: &'a TaskResults,
    id: NodeId,
    actions: &[(String, TestAction)],
) -> Result<Option<&'a RemoteCache>> {
    let prepared = results.prepared;
    let Some(remote_cache) = prepared.remote_cache.as_deref() else { return Ok(None) };
    let is_portable = |action: &TestAction| match action {
        TestAction::RunScript(run, environments) => {
            environments.base_system.is_some()
                && environments.driver.is_empty()
                && !receives_variables(&run.script, &prepared.resolved.project.host_environment)
        }
        _ => true,
    };
    let are_portable = actions.iter().all(|(_, action)| is_portable(action));
    Ok((are_portable && is_shareable(prepared.resolved, &prepared.lookups, id)?).then_some(remote_cache))
}

/// Unpacks the built package of `id`, and calls `work` with it.
pub fn open_package<T>(
    results: &TaskResults,
    id: NodeId,
    work: impl FnOnce(&PackageUnderTest) -> Result<T>,
) -> Result<T> {
    let resolved = results.prepared.resolved;
    let unit = &resolved.plan().nodes[id].unit;
    work(&PackageUnderTest {
        id: resolved.get_package_id(id)?,
        build_number: unit.package.as_ref().map_or(0, |package| package.naming.build_number),
        directory: &results.extract_package(id)?,
        variables: &unit.variant.iter().map(|(name, value)| (name.clone(), format_variant_value(value))).collect(),
        wheels: &[],
    })
}

/// An error means that a test has failed, or could not be set up. It suggests `debug_command` for a failed script.
pub fn run_package_tests(
    results: &TaskResults,
    id: NodeId,
    package: &Package,
    debug_command: Option<String>,
) -> Result<TestResult> {
    if package.tests.is_empty() {
        return Ok(TestResult::NoTests);
    }
    let prepared = results.prepared;
    let resolved = prepared.resolved;
    let session = resolved.session();
    let tests = resolved.list_tests(id)?;
    let skip_reason = find_skip_reason(prepared, id)?;
    let checks_contents = prepared.options.test_mode != TestMode::Skip
        && results.get_artifact(id).and_then(Artifact::as_built).is_some()
        && plan_contents_tests(&tests).next().is_some();
    if let Some(reason) = skip_reason
        && !checks_contents
    {
        return Ok(TestResult::Skipped(reason.to_owned()));
    }
    let tester = resolved.create_tester(id)?;
    let actions = plan_tests(&tester, package, &tests, skip_reason)?;
    let key = compute_test_key(results, id, &tests, &actions)?;
    let access = &session.settings.access;
    let has_downstream = actions.iter().any(|(_, action)| matches!(action, TestAction::RunDownstream(_)));
    let is_cacheable =
        !access.allow_network && session.get_sandbox()?.is_isolated() && access.mounts.is_empty() && !has_downstream;
    let skips_all = actions.iter().all(|(_, action)| matches!(action, TestAction::Skip(_)));
    let may_use_cache = is_cacheable && !prepared.options.force;
    let remote_cache = find_remote_cache(results, id, &actions)?.filter(|_| is_cacheable && !skips_all);
    let has_local_result = may_use_cache && session.cache().read_json(CacheBucket::TestResults, &key) == Some(true);
    if let Some(remote_cache) = remote_cache.filter(|_| has_local_result) {
        remote_cache.store_passed_tests(&key);
    }
    if skips_all
        || has_local_result
        || (may_use_cache && remote_cache.is_some_and(|cache| cache.has_passed_tests(&key)))
    {
        let cases = actions.iter().map(|(name, action)| action.to_successful_case(name)).collect_vec();
        return Ok(TestResult::from_cases(&cases));
    }

    let mut log = Log::append(session, resolved.plan().format_label(id), prepared.get_log_path(id))?;
    log.start_step("testing");
    log.debug_command = debug_command;
    let cases = open_package(results, id, |subject| {
        let planned = actions.into_iter().map(|(name, action)| PlannedTest { name, action: Ok(action) });
        let siblings = |sibling: &_| results.extract_sibling(sibling);
        let cases = tester.run_tests(planned, subject, &siblings, OnFailure::Stop, &mut log)?;
        if let Some(built) = results.get_artifact(id).and_then(Artifact::as_built).filter(|_| skip_reason.is_none()) {
            run_wheel_tests(&tester, &tests, built, subject, &siblings, &mut log)?;
        }
        Ok(cases)
    });
    if cases.is_ok() && is_cacheable {
        session.cache().write_json(CacheBucket::TestResults, &key, &true)?;
        if let Some(remote_cache) = remote_cache {
            remote_cache.store_passed_tests(&key);
        }
    } else {
        session.cache().discard_entry(CacheBucket::TestResults, &key)?;
    }
    Ok(TestResult::from_cases(&log.finish(cases)?))
}
