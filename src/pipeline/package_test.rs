//! Runs the tests that a package file contains.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::PackageRecord;
use rattler_conda_types::package::RunExportsJson;

use super::base_system::{BaseSystemSelector, RECORD_REASON, YUM_REASON, YUM_REQUIREMENTS_FILE};
use super::log::Log;
use super::secrets::warn_of_unset_secrets;
use super::session::Session;
use super::test_runner::{
    OnFailure, Tester, create_subject, plan_contents_tests, plan_downstream_tests, select_test_platforms,
};
use crate::archive;
use crate::fs::ConfinedReader;
use crate::model::{HostEnvironment, PackageId, Platforms};
use crate::plan::check_platform;
use crate::record::{BuildRecord, RECORD_PATH};
use crate::redact::Secrets;
use crate::resolve::{LocalCandidate, attach_requirement_span};
use crate::testing::{StoredTests, TestCase, TestRun};

/// Which tests of a package run. The default selects all.
#[derive(Debug, Default)]
pub struct TestFilter {
    /// Only the test at this index, counted from 0.
    pub index: Option<usize>,
    /// Unless empty: only the tests with one of these tags.
    pub tags: Vec<String>,
}

impl TestFilter {
    fn selects_all(&self) -> bool {
        self.index.is_none() && self.tags.is_empty()
    }

    fn matches(&self, run: &TestRun) -> bool {
        self.index.is_none_or(|index| run.index == index)
            && (self.tags.is_empty() || self.tags.iter().any(|tag| run.has_tag(tag)))
    }
}

/// The channel directory that contains `package`, which is likely to contain its siblings too.
fn locate_channel(package: &Path) -> Result<PathBuf> {
    let directory = fs_err::canonicalize(package)?.ancestors().nth(2).map(Path::to_owned).unwrap_or_default();
    Ok(if directory.ends_with("broken") { directory.with_file_name("") } else { directory })
}

fn register_given_secrets(session: &Session, stored: &StoredTests) {
    let mut secrets = session.context.secrets.write();
    for (name, value) in &session.settings.access.variables {
        if Secrets::is_likely_secret(name, value) || stored.runs.iter().any(|run| run.script.secrets.contains(name)) {
            secrets.add_secret(value);
        }
    }
}

/// Why the package that is unpacked in `directory` is tested on the host system, if it is.
fn find_host_reason(directory: &Path) -> Option<&'static str> {
    let reader = ConfinedReader::from_directory(directory);
    if reader.resolve(Path::new("info/recipe").join(YUM_REQUIREMENTS_FILE)).is_some() {
        return Some(YUM_REASON);
    }
    let record = BuildRecord::parse(&reader.read(RECORD_PATH).ok()?).ok()?;
    record.base_systems.is_empty().then_some(RECORD_REASON)
}

/// A test that fails is emitted as an error, and the others still run.
pub fn test_package(session: &Session, package: &Path, filter: &TestFilter) -> Result<(PackageId, Vec<TestCase>)> {
    let native = session.context.detect_native_subdir()?;
    let native_platforms = Platforms { build: native, host: native };
    let directory = session.cache().create_temp_directory()?;
    archive::extract_package(package, &directory)?;
    let mut stored = StoredTests::read(&directory, native_platforms)?;
    if !filter.selects_all() {
        stored.runs.retain(|run| filter.matches(run));
        stored.tests.clear();
        ensure!(!stored.runs.is_empty(), "the package has no such test");
    }
    let platforms = select_test_platforms(native_platforms, stored.id.subdir);
    check_platform(platforms.host)?;
    register_given_secrets(session, &stored);
    // A package may come from anyone, so it gets only the variables that the user names.
    let host_environment = &HostEnvironment::new(session.settings.access.variables.clone());
    warn_of_unset_secrets(session, host_environment, stored.runs.iter().map(|run| &run.script));
    let own_channel =
        session.channels.create_output_view(&locate_channel(package)?, [stored.id.name.clone()].into(), None)?;
    let record = PackageRecord::from_index_json(stored.index.clone(), None, None, None)?;
    let solver = &session.create_solver();
    let channels = &[vec![own_channel], session.list_channels(&[])?].concat();
    let host_reason = find_host_reason(&directory);
    let tester = Tester {
        session,
        solver,
        host_environment,
        channels,
        base_selector: BaseSystemSelector {
            session,
            solver,
            channels,
            platform: native,
            host_reason,
            is_for_lock: false,
        },
        label: None,
        package_id: &stored.id,
        platforms,
        implied_virtuals: BTreeMap::new(),
        candidates: vec![LocalCandidate { id: stored.id.clone(), record, exports: RunExportsJson::default() }],
    };
    let scripts = stored.runs.iter().map(|run| {
        tester.plan_script(run.clone(), |error, run| {
            Err(attach_requirement_span(error, &[])).context(format!("cannot resolve the environment of {}", run.name))
        })
    });
    let tests = plan_contents_tests(&stored.tests).chain(scripts).chain(plan_downstream_tests(&stored.tests));
    let mut log = Log::create(session, stored.id.to_string(), None)?;
    let subject = create_subject(&stored, &directory);
    let cases = tester.run_tests(tests, &subject, &|_| Ok(directory.to_path_buf()), OnFailure::Continue, &mut log)?;
    Ok((stored.id.clone(), cases))
}
