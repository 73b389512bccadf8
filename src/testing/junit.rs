//! Formats test results as JUnit XML.

use super::{TestCase, TestCaseResult};
use crate::index::escape_markup;

pub fn format_junit(suite_name: &str, cases: &[TestCase]) -> String {
    let suite_name = escape_markup(suite_name);
    let test_count = cases.len();
    let failure_count = cases.iter().filter(|case| matches!(case.result, TestCaseResult::Failed(_))).count();
    let skipped_count = cases.iter().filter(|case| matches!(case.result, TestCaseResult::Skipped(_))).count();
    let counts = format!("tests=\"{test_count}\" failures=\"{failure_count}\" skipped=\"{skipped_count}\"");
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    xml += &format!("  <testsuite name=\"{suite_name}\" {counts}>\n");
    for case in cases {
        let name = escape_markup(&case.name);
        let result = format_result(&case.result);
        xml += &format!("    <testcase classname=\"{suite_name}\" name=\"{name}\">{result}</testcase>\n");
    }
    xml + "  </testsuite>\n</testsuites>\n"
}

fn format_result(result: &TestCaseResult) -> String {
    match result {
        TestCaseResult::Passed => String::new(),
        TestCaseResult::Skipped(reason) => format!("<skipped message=\"{}\"/>", escape_markup(reason)),
        TestCaseResult::Failed(message) => {
            let first_line = message.lines().next().unwrap_or_default();
            format!("<failure message=\"{}\">{}</failure>", escape_markup(first_line), escape_markup(message))
        }
    }
}
