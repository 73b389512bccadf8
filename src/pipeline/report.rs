//! The outcome of each package. These types serialize as the report of `build --json`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::compiler_cache::CompilerStatistics;
use crate::testing::{TestCase, TestCaseResult};

/// Whether a package was built.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Built,
    /// The build cache had it.
    Cached,
    /// `--skip-existing` found it.
    Existing,
    Failed,
    /// One of its dependencies has failed.
    Blocked,
    /// The run stopped after another failure.
    NotStarted,
}

/// The result of all tests of a package.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "result", content = "reason")]
pub enum TestResult {
    Passed,
    /// The tests that ran passed. The string names the skipped ones, with the reasons.
    #[serde(rename = "partly")]
    PartlySkipped(String),
    Failed,
    /// No test ran, for this reason.
    Skipped(String),
    NoTests,
}

impl TestResult {
    pub fn from_cases(cases: &[TestCase]) -> Self {
        let mut skipped = Vec::new();
        for case in cases {
            match &case.result {
                TestCaseResult::Failed(_) => return Self::Failed,
                TestCaseResult::Skipped(reason) => skipped.push(format!("{}: {reason}", case.name)),
                TestCaseResult::Passed => {}
            }
        }
        if cases.is_empty() {
            Self::NoTests
        } else if skipped.is_empty() {
            Self::Passed
        } else if skipped.len() == cases.len() {
            Self::Skipped(skipped.join("; "))
        } else {
            Self::PartlySkipped(skipped.join("; "))
        }
    }
}

/// What a run did for one package.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// The package's name, its subdir, and the variant values that distinguish it.
    pub label: String,
    pub status: Status,
    pub tests: TestResult,
    /// The package in the output directory, or under `broken` if its tests failed.
    pub package: Option<PathBuf>,
    pub sha256: Option<String>,
    pub wheels: Vec<PathBuf>,
    pub log: Option<PathBuf>,
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub substitutes: Vec<Substitute>,
    /// Its script did not run, since the cache had the result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub script_cached: bool,
    /// `None` if no script ran with the compiler cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiler_cache: Option<CompilerStatistics>,
    /// Why its build or its tests failed.
    pub error: Option<String>,
}

/// A file below `--sources` that was used instead of a download.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Substitute {
    pub source: String,
    pub file: PathBuf,
}

impl Outcome {
    pub(crate) fn new_unbuilt(label: String, status: Status, error: Option<String>) -> Self {
        Self {
            label,
            status,
            tests: TestResult::Skipped("not built".to_owned()),
            package: None,
            sha256: None,
            wheels: Vec::new(),
            log: None,
            warnings: Vec::new(),
            substitutes: Vec::new(),
            script_cached: false,
            compiler_cache: None,
            error,
        }
    }

    /// The build and its tests as one test case. It has passed only if nothing was skipped.
    pub(crate) fn to_test_case(&self) -> TestCase {
        let result = match (self.status, &self.tests) {
            (Status::Failed, _) | (_, TestResult::Failed) => {
                TestCaseResult::Failed(self.error.clone().unwrap_or_default())
            }
            (Status::Blocked, _) => TestCaseResult::Skipped("something that it needs has failed".to_owned()),
            (_, TestResult::Skipped(reason) | TestResult::PartlySkipped(reason)) => {
                TestCaseResult::Skipped(reason.clone())
            }
            _ => TestCaseResult::Passed,
        };
        TestCase { name: self.label.clone(), result }
    }

    /// Whether the package is available and none of its tests failed.
    pub fn is_success(&self) -> bool {
        !matches!(self.status, Status::Failed | Status::Blocked | Status::NotStarted)
            && self.tests != TestResult::Failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_test_never_counts_as_passed() {
        let skip = || TestCaseResult::Skipped("no device".to_owned());
        let fail = || TestCaseResult::Failed("status 1".to_owned());
        let table = [
            (vec![], TestResult::NoTests),
            (vec![TestCaseResult::Passed], TestResult::Passed),
            (vec![skip(), skip()], TestResult::Skipped("t: no device; t: no device".to_owned())),
            (vec![TestCaseResult::Passed, skip()], TestResult::PartlySkipped("t: no device".to_owned())),
            (vec![skip(), fail(), TestCaseResult::Passed], TestResult::Failed),
        ];
        for (results, expected) in table {
            let cases = Vec::from_iter(results.into_iter().map(|result| TestCase { name: "t".to_owned(), result }));
            assert_eq!(TestResult::from_cases(&cases), expected);
        }
    }
}
