//! `diecast::api`, the example that uses it, and `tracing` events.

use std::path::Path;
use std::sync::Arc;

use diecast::api::{BuildOptions, ErrorKind, Event, Session, SessionOptions, Status, TestResult, Timestamp};
use parking_lot::Mutex;

use crate::project::{Project, format_recipe, quote_path};

const EXECUTABLE: &str = env!("CARGO_BIN_EXE_diecast");

/// The test harness cannot be the sandbox's helper, so the `diecast` executable is.
fn create_options(project: &Project) -> SessionOptions {
    let read_clock = || Timestamp::constant(1_800_000_000, 0);
    let mut options = SessionOptions::new(project.resolve_path("library-cache"), project.resolve_path(""), read_clock);
    options.helper_path = EXECUTABLE.into();
    options.channels = vec![project.resolve_path("channel").display().to_string()];
    options
}

#[test]
fn the_example_builds_the_same_bytes_as_the_command() {
    let project = Project::with_script("echo hello > $PREFIX/greeting", "tests: [script: grep hello $PREFIX/greeting]");
    let example = Path::new(EXECUTABLE).with_file_name("examples/build_recipe");
    assert!(example.exists(), "run `cargo build --examples`, or `cargo test` for all targets");
    let output = project.run_shell(&format!("umask 077; {} recipe library-cache ./channel", quote_path(&example)));
    let expected = project.run("build --output-dir other --json").assert_success().parse_json();
    output.assert_success().assert_stdout_contains(expected[0]["sha256"].as_str().unwrap());
}

#[test]
fn a_session_builds_tests_and_verifies() {
    let project =
        Project::with_script("echo ${{ greeting }} > $PREFIX/greeting", "tests: [script: test -s $PREFIX/greeting]")
            .with_file("recipe/variants.yaml", "greeting: [hello, goodbye]");
    let session = Session::open(create_options(&project)).unwrap();
    let recipe = project.resolve_path("recipe");
    let mut options = BuildOptions::default();
    assert_eq!(session.render_recipe(&recipe, &options, false).unwrap().len(), 2);
    options.variant_values.insert("greeting".to_owned(), vec!["hello".to_owned()]);
    for expected in [Status::Built, Status::Cached] {
        let outcomes = session.build_recipes(std::slice::from_ref(&recipe), &options).unwrap();
        let [outcome] = outcomes.as_slice() else { panic!("{outcomes:?}") };
        assert_eq!((outcome.status, &outcome.tests), (expected, &TestResult::Passed));
        let package = outcome.package.as_ref().unwrap();
        assert_eq!(session.test_package(package).unwrap(), TestResult::Passed);
        assert_eq!(session.verify_package(package).unwrap().differences.len(), 0);
    }
}

#[test]
fn errors_have_a_kind_and_a_location() {
    let project = Project::new()
        .with_file("invalid/recipe.yaml", "package: {name: a, version: 1}\nbiuld: {}")
        .with_file("unsolvable/recipe.yaml", "package: {name: a, version: 1}\n\nrequirements: {host: [absent]}");
    let session = Session::open(create_options(&project)).unwrap();
    for (name, kind, line) in [("invalid", ErrorKind::InvalidFile, 2), ("unsolvable", ErrorKind::Unsolvable, 3)] {
        let error = session.render_recipe(&project.resolve_path(name), &BuildOptions::default(), true).err().unwrap();
        assert_eq!((error.kind, error.location.map(|location| location.line)), (kind, Some(line)), "{}", error.message);
    }
    let error = session.test_package(&project.resolve_path("absent-1-0.conda")).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Io(std::io::ErrorKind::NotFound), "{error}");
}

#[test]
fn events_and_outcomes_contain_no_secret() {
    let recipe = "package: {name: a, version: 1}\nbuild: {script: {content: echo is $KEY; false, secrets: [KEY]}}";
    let project = Project::new().with_file("recipe/recipe.yaml", recipe);
    let events = Arc::new(Mutex::new(Vec::new()));
    let mut options = create_options(&project);
    options.variables.insert("KEY".to_owned(), "a-long-secret".to_owned());
    let sink = events.clone();
    options.observer = Arc::new(move |event| sink.lock().push(event));
    let session = Session::open(options).unwrap();
    let outcomes = session.build_recipes(&[project.resolve_path("recipe")], &BuildOptions::default()).unwrap();
    assert_eq!(outcomes[0].status, Status::Failed);
    let events = events.lock();
    assert!(events.iter().any(|event| matches!(event, Event::Output { lines, .. } if lines.contains("is ********"))));
    assert!(!format!("{events:?}{outcomes:?}").contains("a-long-secret"));
}

#[test]
fn debug_events_are_printed_only_on_request() {
    let project = Project::new().with_file("recipe/recipe.yaml", format_recipe("touch $PREFIX/a", ""));
    project.run("build -v").assert_success().assert_output_lacks("debug diecast::");
    project.run("build -vv").assert_success().assert_stderr_contains("debug diecast::pipeline::prepared");
}
