//! The build cache and the `cache` commands.

use crate::channels::publish_dep;
use crate::faults::{BackgroundProcess, wait_until};
use crate::project::Project;

#[test]
fn only_a_changed_input_causes_a_rebuild() {
    let sections = "source: {path: ../src, patches: [../fix.patch]}\nrequirements: {host: [dep]}\nabout: {license_file: ../LICENSE, summary: \"${{ env.get('NOTE', default='') }}\"}";
    let project = Project::with_script("echo ${{ n }}", sections)
        .with_file("src/a", "1\n")
        .with_file("src/b", "1")
        .with_file("LICENSE", "1")
        .with_file("recipe/variants.yaml", "n: [1]")
        .with_file("recipe/aux/helper", "1");
    project.write("fix.patch", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n");
    publish_dep(&project, "1");
    let get_build_status = |shell_prefix: &str, options: &str| {
        project
            .run_shell(&format!("{shell_prefix} diecast build -r recipe --json {options}"))
            .assert_success()
            .parse_json()[0]["status"]
            .clone()
    };
    assert_eq!(get_build_status("", ""), "built");
    for (change, options) in [
        ("touch src/b recipe/recipe.yaml;", ""),
        ("rm -r output;", ""),
        ("UNRELATED=1", ""),
        ("echo 'unused: [1]' > pins.yaml;", "-m pins.yaml"),
    ] {
        assert_eq!(get_build_status(change, options), "cached", "{change} {options}");
    }
    for (change, options) in [
        ("echo 2 > recipe/aux/helper;", ""),
        ("echo 2 > recipe/.hidden;", ""),
        ("sed -i s/+2/+3/ fix.patch;", ""),
        ("cp -p src/b old; printf 2 > src/b; touch -r old src/b;", ""),
        ("chmod +x src/b;", ""),
        ("mv src/b src/c;", ""),
        ("mkdir src/empty;", ""),
        ("echo 2 > LICENSE;", ""),
        (
            "sed -i 's/echo 1/echo changed/' dependency/recipe.yaml; diecast build -r dependency --output-dir channel;",
            "",
        ),
        ("NOTE=1", ""),
        ("SOURCE_DATE_EPOCH=1700000000", ""),
        ("CONDA_OVERRIDE_GLIBC=2.99", ""),
        ("PASSED=1", "--env PASSED"),
        ("PASSED=2", "--env PASSED"),
        ("echo 'n: [2]' > pins.yaml;", "-m pins.yaml"),
        ("", "--package-format conda:3"),
        ("", "--extra-meta a=b"),
        ("", "--force"),
    ] {
        assert_eq!(get_build_status(change, options), "built", "{change} {options}");
    }
}

#[test]
fn a_change_rebuilds_only_the_outputs_that_depend_on_it() {
    let outputs = "recipe: {name: demo, version: 1}\noutputs:\n- {package: {name: a}, source: {path: ../src}, build: {script: cp x $PREFIX}}
- {package: {name: b}, requirements: {host: [a]}, build: {script: cp $PREFIX/x $PREFIX/y}}\n- {package: {name: c}}";
    let project = Project::new().with_file("recipe/recipe.yaml", outputs).with_file("src/x", "1");
    project.build("");
    project.write("src/x", "2");
    let packages = project.build("");
    assert_eq!(packages.iter().map(|package| package.was_built()).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(packages[1].read_text("y"), "2");
}

#[test]
fn a_test_result_is_cached_separately_from_its_package() {
    let project = Project::with_script(
        "true",
        "tests: [{script: 'echo testing now; grep 1 $PREFIX/version', requirements: {run: [dep]}}]",
    );
    publish_dep(&project, "1");
    project.run("build -r recipe --test skip").assert_success();
    project
        .run("build -r recipe -v")
        .assert_success()
        .assert_stderr_contains("unchanged")
        .assert_stderr_contains("| testing now");
    project
        .run("build -r recipe -v")
        .assert_success()
        .assert_stderr_contains("tests passed")
        .assert_output_lacks("testing now");
    publish_dep(&project, "2");
    project.run("build -r recipe").assert_fails_with("tests FAILED");
}

#[test]
fn prune_selects_by_age_or_size_and_keeps_entries_in_use() {
    let script = "touch /shared/started; until [ -e /shared/go ]; do sleep 0.02; done; cp $PREFIX/version $PREFIX/seen";
    let project = Project::with_script(script, "requirements: {host: [dep]}").with_file("shared/.keep", "");
    publish_dep(&project, "1");
    let count_entries = |kind: &str| {
        project.run("cache info --json").assert_success().parse_json()["kinds"]
            .as_array()
            .unwrap()
            .iter()
            .find(|usage| usage["kind"] == kind)
            .unwrap()["entries"]
            .clone()
    };
    project.run("cache prune --older-than 1h").assert_success().assert_stderr_contains("removed 0 items");
    let build = BackgroundProcess::start(&project, "build -r recipe --mount shared:/shared:rw");
    wait_until(|| project.resolve_path("shared/started").exists());
    project.run("cache prune --max-size 0").assert_success();
    assert_eq!(count_entries("builds"), 0);
    assert_eq!(count_entries("environments"), 1);
    project.write("shared/go", "");
    build.wait().assert_success();
    assert_eq!(
        std::fs::read_dir(project.resolve_path("cache/tmp")).unwrap().count(),
        0,
        "a work directory was not removed"
    );
    project.run("cache prune --older-than 0s").assert_success();
    assert_eq!(count_entries("packages"), 0);
    assert_eq!(count_entries("environments"), 0);
}
