//! Runs the tests of one package: solves and installs an environment for each, and runs its script there.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rattler_conda_types::Subdir;
use serde::Serialize;

use super::base_system::BaseSystemSelector;
use super::event::Event;
use super::log::Log;
use super::session::Session;
use crate::build::ScriptFailed;
use crate::environment::{self, InstallRequest, Installer, SiblingLocator};
use crate::model::{ContentsTest, HostEnvironment, PackageId, Platforms, Script, Test, TestKind, parse_spec_name};
use crate::parallel;
use crate::record::SolvedEnvironment;
use crate::repodata::Channel;
use crate::resolve::{LocalCandidate, SolveRequest, Solver, Unsolvable};
use crate::sandbox::{Command, Sandbox, Workspace};
use crate::testing::{self, Driver, PackageUnderTest, StoredTests, TestCase, TestCaseResult, TestContext, TestRun};

const NOT_INSTALLABLE: &str = "it cannot be installed with this package";

/// Where the tests of a package in `subdir` run, for a build on `platforms`.
pub fn select_test_platforms(platforms: Platforms, subdir: Subdir) -> Platforms {
    Platforms { host: if subdir == Subdir::NoArch { platforms.build } else { subdir }, ..platforms }
}

pub fn create_install_request<'a>(
    prefix_directory: &'a str,
    environment: &'a SolvedEnvironment,
    channels: &'a [Channel],
) -> InstallRequest<'a> {
    let packages = &environment.solution.packages;
    InstallRequest { prefix_directory, platform: environment.request.platform, packages, channels }
}

#[derive(Serialize)]
pub struct TestEnvironments {
    /// Contains the package.
    pub run: Arc<SolvedEnvironment>,
    /// Contains what runs on the build platform.
    pub tools: Arc<SolvedEnvironment>,
    /// `None` stands for the host system.
    pub base_system: Option<Arc<SolvedEnvironment>>,
    /// Empty unless the test can use a GPU.
    pub driver: Arc<Driver>,
}

#[derive(Serialize)]
pub enum TestAction<'a> {
    Skip(String),
    CheckContents(&'a ContentsTest),
    RunScript(Box<TestRun>, TestEnvironments),
    /// Run the tests of the packages that match these specs, on top of the package.
    RunDownstream(Vec<&'a str>),
}

pub struct PlannedTest<'a> {
    pub name: String,
    /// An error means that the test cannot be set up, and counts as its failure.
    pub action: Result<TestAction<'a>>,
}

/// What happens to the remaining tests after one has failed.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    Stop,
    Continue,
}

pub fn plan_contents_tests(tests: &[Test]) -> impl Iterator<Item = PlannedTest<'_>> {
    tests.iter().filter_map(|test| {
        let TestKind::Contents(contents) = &test.kind else { return None };
        Some(PlannedTest { name: "package_contents".to_owned(), action: Ok(TestAction::CheckContents(contents)) })
    })
}

pub fn plan_downstream_tests(tests: &[Test]) -> Option<PlannedTest<'_>> {
    let specs = tests.iter().filter_map(|test| match &test.kind {
        TestKind::Downstream(spec) => Some(spec.as_str()),
        _ => None,
    });
    let specs = specs.collect_vec();
    if specs.is_empty() {
        return None;
    }
    Some(PlannedTest { name: "downstream".to_owned(), action: Ok(TestAction::RunDownstream(specs)) })
}

/// Tests a package that no channel need list.
#[derive(Clone)]
pub struct Tester<'a> {
    pub session: &'a Session,
    pub solver: &'a Solver,
    pub host_environment: &'a HostEnvironment,
    pub channels: &'a [Channel],
    pub base_selector: BaseSystemSelector<'a>,
    /// Names the package in the lock file. Without a label, its environments are not locked.
    pub label: Option<String>,
    pub package_id: &'a PackageId,
    /// `host` is where the tests run.
    pub platforms: Platforms,
    /// The virtual packages that the package's variant implies.
    pub implied_virtuals: BTreeMap<String, String>,
    /// The package and its siblings.
    pub candidates: Vec<LocalCandidate>,
}

impl Tester<'_> {
    /// Why `run` cannot run on the host system, if it cannot.
    pub fn find_run_skip_reason(&self, run: &TestRun) -> Result<Option<String>> {
        if run.is_disabled() {
            return Ok(Some("disabled by its manifest".to_owned()));
        }
        match run.find_missing_device(self.platforms.is_cross()) {
            Some(reason) if self.session.settings.require_devices => match &self.label {
                Some(label) => bail!("{label}: {} cannot run: {reason}", run.name),
                None => bail!("{} cannot run: {reason}", run.name),
            },
            reason => Ok(reason),
        }
    }

    /// The spec that matches only the package.
    pub fn format_exact_spec(&self) -> String {
        let PackageId { name, version, build, .. } = self.package_id;
        format!("{name} =={version} {build}")
    }

    pub fn solve_environments(&self, run: &TestRun) -> Result<TestEnvironments> {
        let Platforms { build, host } = self.platforms;
        let solve = |label_suffix: &str, platform, specs, candidates| {
            self.solver.solve(&SolveRequest {
                label: format!("{}: {}{label_suffix}", self.label.as_deref().unwrap_or_default(), run.name),
                platform,
                specs,
                virtuals: (platform != build)
                    .then(|| self.solver.list_platform_virtuals(platform, &self.implied_virtuals)),
                local_candidates: candidates,
                channels: self.channels,
                is_lockable: self.label.is_some(),
                is_test: true,
            })
        };
        let run_specs = std::iter::once(self.format_exact_spec()).chain(run.specs.clone()).collect();
        let mut tool_specs = run.build_specs.clone();
        if host != build {
            // An emulated executable needs the target's C library.
            tool_specs.push(format!("sysroot_{host}"));
        }
        let environment = solve("", host, run_specs, self.candidates.clone())?;
        let tools = solve(" tools", build, tool_specs, Vec::new())?;
        let base_system = self.base_selector.select(&[&environment, &tools])?;
        // A recipe that was written for another builder does not say which tests need a device.
        let has_cuda = ["cuda-version", "cudatoolkit"].iter().any(|name| environment.find_package(name).is_some());
        let uses_gpu = host == build && (run.needs_device() || has_cuda);
        let driver = if uses_gpu { self.session.get_driver() } else { Arc::default() };
        Ok(TestEnvironments { run: environment, tools, base_system, driver })
    }

    pub fn create_installer(&self, environments: &TestEnvironments) -> Result<Installer> {
        self.session.create_installer_on(self.platforms.build, environments.base_system.as_deref(), self.channels)
    }

    /// Skips `run`, or solves its environments. `on_solve_error` adds context to an error, or returns another action.
    pub fn plan_script(
        &self,
        run: TestRun,
        on_solve_error: impl FnOnce(anyhow::Error, &TestRun) -> Result<TestAction<'static>>,
    ) -> PlannedTest<'static> {
        let name = run.name.clone();
        let action = match self.find_run_skip_reason(&run) {
            Err(error) => Err(error),
            Ok(Some(reason)) => Ok(TestAction::Skip(reason)),
            Ok(None) => match self.solve_environments(&run) {
                Ok(environments) => Ok(TestAction::RunScript(Box::new(run), environments)),
                Err(error) => on_solve_error(error, &run),
            },
        };
        PlannedTest { name, action }
    }

    /// Runs `tests` in order on `subject`, the extracted package that they come from.
    pub fn run_tests<'t>(
        &self,
        tests: impl IntoIterator<Item = PlannedTest<'t>>,
        subject: &PackageUnderTest,
        siblings: SiblingLocator,
        on_failure: OnFailure,
        log: &mut Log,
    ) -> Result<Vec<TestCase>> {
        let mut cases = Vec::new();
        for PlannedTest { name, action } in tests {
            let result = action.and_then(|action| self.run_action(&name, &action, subject, siblings, log));
            if on_failure == OnFailure::Stop {
                cases.extend(result?);
                continue;
            }
            match log.finish(result) {
                Ok(finished) => cases.extend(finished),
                Err(error) => {
                    self.session.emit(Event::Error(&error));
                    cases.push(TestCase { name, result: TestCaseResult::Failed(format!("{error:#}")) });
                }
            }
        }
        Ok(cases)
    }

    fn run_action(
        &self,
        name: &str,
        action: &TestAction,
        subject: &PackageUnderTest,
        siblings: SiblingLocator,
        log: &mut Log,
    ) -> Result<Vec<TestCase>> {
        match action {
            TestAction::Skip(_) => {}
            TestAction::CheckContents(contents) => testing::check_contents(contents, subject.directory)?,
            TestAction::RunScript(run, environments) => self.run_script(run, environments, subject, siblings, log)?,
            TestAction::RunDownstream(specs) => {
                let unlocked = Self { label: None, ..self.clone() };
                return specs.iter().map(|spec| unlocked.run_downstream(spec, siblings, log)).flatten_ok().collect();
            }
        }
        Ok(vec![action.to_successful_case(name)])
    }

    pub fn run_script(
        &self,
        run: &TestRun,
        environments: &TestEnvironments,
        subject: &PackageUnderTest,
        siblings: SiblingLocator,
        log: &mut Log,
    ) -> Result<()> {
        log.start_step(&format!("{}{}", run.name, if self.platforms.is_cross() { " under qemu" } else { "" }));
        let failure = self.enter_test(run, environments, subject, siblings, |sandbox, workspace, command| {
            let has_network = command.network;
            let status = sandbox.run(workspace, command, &mut |lines| log.write_lines(lines));
            let status = status.with_context(|| format!("cannot run {}", run.name))?;
            Ok((status != 0).then(|| ScriptFailed::new(status, sandbox, has_network)))
        })?;
        let Some(failure) = failure else { return Ok(()) };
        // `debug` has no access to the tests of a downstream package, which have no label.
        let debug_command = log.debug_command.take().filter(|_| self.label.is_some());
        log.debug_command = debug_command.map(|command| format!("{command} --test {}", run.index + 1));
        Err(failure).context(run.name.clone())
    }

    /// Installs `environments`, and calls `work` with the command that runs the script of `run` in them.
    pub fn enter_test<T>(
        &self,
        run: &TestRun,
        environments: &TestEnvironments,
        subject: &PackageUnderTest,
        siblings: SiblingLocator,
        work: impl FnOnce(&Sandbox, &Workspace, Command) -> Result<T>,
    ) -> Result<T> {
        let session = self.session;
        let platforms = self.platforms;
        let installer = self.create_installer(environments)?;
        let install = |prefix_directory, environment| {
            installer.install(&create_install_request(prefix_directory, environment, self.channels), siblings)
        };
        let has_tools = !environments.tools.solution.packages.is_empty();
        let (tools, run_environment) = parallel::join(
            || {
                if has_tools {
                    install(environment::BUILD_ENV_DIRECTORY, &environments.tools).map(Some)
                } else {
                    Ok(None)
                }
            },
            || install(environment::TEST_ENV_DIRECTORY, &environments.run),
        );
        let emulator = if platforms.is_cross() {
            Some(testing::find_emulator(platforms.host, &session.context.host_environment)?)
        } else {
            None
        };
        let test_context = TestContext {
            cache: session.cache(),
            sandbox: &installer.sandbox,
            host_environment: self.host_environment,
            access: session.settings.access.clone(),
            core_count: session.context.core_count,
            platforms,
            emulator,
            driver: &environments.driver,
        };
        let run_environment = run_environment?;
        let tools = tools?;
        let (workspace, command) = test_context.prepare_test(run, subject, &run_environment, tools.as_ref())?;
        work(&installer.sandbox, &workspace, command)
    }

    /// Runs the tests of the package that `spec` selects, on top of this one.
    fn run_downstream(&self, spec: &str, siblings: SiblingLocator, log: &mut Log) -> Result<Vec<TestCase>> {
        let name = format!("downstream `{spec}`");
        let skip =
            |reason: &str| vec![TestCase { name: name.clone(), result: TestCaseResult::Skipped(reason.to_owned()) }];
        let probe = TestRun {
            index: 0,
            name: name.clone(),
            specs: vec![spec.to_owned()],
            build_specs: Vec::new(),
            script: Script::default(),
            files_directory: String::new(),
        };
        let environments = match self.solve_environments(&probe) {
            Err(error) if error.is::<Unsolvable>() => return Ok(skip(NOT_INSTALLABLE)),
            solved => solved?,
        };
        let package = environments.run.find_package(&parse_spec_name(spec));
        let package = package.with_context(|| format!("the solved environment lacks `{spec}`"))?;
        let directory = if package.is_sibling() {
            siblings(package)?
        } else {
            self.session.channels.get_package_directory(package, self.channels)?
        };
        let stored = StoredTests::read(&directory, self.platforms)?;
        if stored.runs.is_empty() {
            return Ok(skip("it has no tests"));
        }
        let tests = stored.runs.iter().cloned().map(|mut run| {
            run.specs.push(format!("{} =={} {}", package.name(), package.version(), package.build()));
            run.name = format!("{name}, {}", run.name);
            self.plan_script(run, |error, _| {
                if error.is::<Unsolvable>() { Ok(TestAction::Skip(NOT_INSTALLABLE.to_owned())) } else { Err(error) }
            })
        });
        self.run_tests(tests, &create_subject(&stored, &directory), siblings, OnFailure::Stop, log)
    }
}

impl TestAction<'_> {
    /// The case that results if the action does not fail.
    pub fn to_successful_case(&self, name: &str) -> TestCase {
        let result = match self {
            Self::Skip(reason) => TestCaseResult::Skipped(reason.clone()),
            _ => TestCaseResult::Passed,
        };
        TestCase { name: name.to_owned(), result }
    }
}

/// `stored` was read from the package that is extracted in `directory`.
pub fn create_subject<'a>(stored: &'a StoredTests, directory: &'a Path) -> PackageUnderTest<'a> {
    PackageUnderTest {
        id: &stored.id,
        build_number: stored.index.build_number,
        directory,
        variables: &stored.variables,
        wheels: &[],
    }
}
