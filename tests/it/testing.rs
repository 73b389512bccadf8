//! The `tests` section of a recipe, and the `test` command.

use crate::project::{Project, format_recipe};

#[test]
fn tests_install_the_archive_at_another_prefix_with_their_files_and_requirements() {
    let tests = "source: {path: src}\ntests:\n- script: ['test $(cat $PREFIX/path) = $PREFIX', 'test ${#PREFIX} -lt 255', 'cat d/a own $PREFIX/dep $BUILD_PREFIX/dep']
  files: {source: [d/], recipe: [own]}\n  requirements: {run: [dep], build: [dep]}";
    let project = Project::with_script("echo $PREFIX > $PREFIX/path", tests)
        .with_file("recipe/src/d/a", "")
        .with_file("recipe/own", "");
    project.publish_dependency("dep", "1", "touch $PREFIX/dep", "");
    let package = project.build_package("");
    assert_eq!(package.outcome["tests"]["result"], "passed");
    assert!(package.resolve_path("etc/conda/test-files/demo/0/d/a").exists());
    project.run(&format!("test {}", package.quote_path())).assert_success().assert_stderr_contains("tests passed");
}

#[test]
fn a_package_that_fails_its_tests_is_excluded_or_removed_from_the_channel() {
    let project = Project::with_script("true", "tests: [{script: 'echo the reason; false'}]");
    project.run("build -r recipe").assert_fails_with("the reason").assert_stderr_contains("tests FAILED");
    assert!(project.list_indexed_files("output").is_empty());
    project.run("build -r recipe --test skip").assert_success().assert_stderr_contains("tests skipped");
    assert_eq!(project.list_indexed_files("output").len(), 1);
    project.run("build -r recipe").assert_fails_with("the reason");
    assert!(project.list_indexed_files("output").is_empty());
    project.run("test output/broken/linux-64/*.conda").assert_fails_with("the reason");
}

#[test]
fn dependents_of_a_failed_package_are_blocked() {
    let outputs = "recipe: {name: demo, version: 1}\noutputs:\n- {package: {name: a}, tests: [{script: 'false'}]}\n- {package: {name: b}, requirements: {run: [a]}}\n- {package: {name: c}}";
    let project = Project::new().with_file("recipe/recipe.yaml", outputs);
    project.run("build -r recipe").assert_fails_with("blocked by a failure");
    assert_eq!(project.list_indexed_files("output"), ["c-1-hb0f4dca_0.conda"]);
}

#[test]
fn no_tests_and_skipped_tests_are_distinguished() {
    let project = Project::with_script("true", "");
    project.run("build -r recipe").assert_success().assert_stderr_contains("has no tests");
    project.run("test output/linux-64/*.conda").assert_success().assert_stderr_contains("has no tests");
    Project::with_script("true", "tests: [{script: 'false'}]")
        .run("build -r recipe --target-platform linux-aarch64")
        .assert_success()
        .assert_stderr_contains("tests skipped (another platform");
}

#[test]
fn package_contents_reports_missing_and_unexpected_files() {
    let script = "cd $PREFIX; mkdir bin lib; touch bin/tool lib/libz.so.1 stray";
    Project::with_script(script, "tests: [{package_contents: {bin: [tool], lib: [z], files: {not_exists: [other]}}}]")
        .build("");
    let strict = Project::with_script(
        script,
        "tests: [{package_contents: {bin: [tool], lib: [z], include: [z.h], strict: true}}]",
    );
    strict
        .run("build -r recipe")
        .assert_fails_with("include `z.h` is not in the package")
        .assert_stderr_contains("`stray` is in the package");
}

#[test]
fn run_test_sh_and_commands_both_run() {
    let meta = "package: {name: demo, version: 1}\ntest: {commands: [echo from-commands], files: [data]}";
    let project = Project::new()
        .with_file("recipe/meta.yaml", meta)
        .with_file("recipe/run_test.sh", "cat data")
        .with_file("recipe/data", "from-file\n");
    project
        .run("build -r recipe -v")
        .assert_success()
        .assert_stderr_contains("| from-file")
        .assert_stderr_contains("| from-commands");
    project
        .run("test -v output/linux-64/*.conda")
        .assert_success()
        .assert_stderr_contains("| from-file")
        .assert_stderr_contains("| from-commands");
}

#[test]
fn downstream_tests_run_against_the_new_build() {
    let project = Project::new();
    project.publish_dependency(
        "user",
        "1",
        "true",
        "requirements: {run: [demo]}\ntests: [{script: 'grep good $PREFIX/state'}]",
    );
    project.write("recipe/recipe.yaml", format_recipe("echo good > $PREFIX/state", "tests: [{downstream: user}]"));
    project.run("build -r recipe").assert_success().assert_stderr_contains("tests passed");
    project.write("recipe/recipe.yaml", format_recipe("echo bad > $PREFIX/state", "tests: [{downstream: user}]"));
    project.run("build -r recipe").assert_fails_with("downstream `user`");
}

#[test]
fn a_gpu_package_is_tested_without_a_device() {
    Project::with_script("true", "requirements: {run: [__cuda >=12]}\ntests: [{script: 'true'}]")
        .run("build -r recipe")
        .assert_success()
        .assert_stderr_contains("tests passed");
}

#[test]
fn a_downstream_test_that_cannot_be_installed_is_skipped() {
    let project = Project::with_script("true", "tests: [{downstream: user}, {downstream: absent}]");
    project.publish_dependency(
        "user",
        "1",
        "true",
        "requirements: {run: [demo]}\ntests: [{script: 'false', requirements: {run: [demo >=2]}}]",
    );
    project
        .run("build -r recipe")
        .assert_success()
        .assert_stderr_contains("tests skipped (downstream `user`, test 1 (script): it cannot be installed");
}
