//! `channel plan` and `channel build`.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use crate::project::{Package, Project, format_recipe};

pub fn add_recipe(project: &Project, name: &str, script: &str, sections: &str) {
    project.write(
        &format!("c/recipes/{name}/recipe.yaml"),
        format_recipe(script, sections).replace("name: demo", &format!("name: {name}")),
    );
}

/// Creates the channel project `c/`. `base` reads a pin, `middle` has `base` as a host dependency, and `top`, a
/// meta.yaml, has `middle`. `user` has `base` as a run dependency only.
pub fn create_channel_project() -> Project {
    let project = Project::new()
        .with_file("c/channel.yaml", "recipes: recipes/*\npins: pins.yaml\npublish: ../published")
        .with_file("c/pins.yaml", "word: [one]\nunused: [a]")
        .with_file(
            "c/recipes/top/meta.yaml",
            "package: {name: top, version: '1.0'}\nbuild:\n  script: cp $PREFIX/middle $PREFIX/top\nrequirements: {host: [middle]}",
        );
    add_recipe(&project, "base", "echo ${{ word }} > $PREFIX/base", "");
    add_recipe(&project, "middle", "cp $PREFIX/base $PREFIX/middle", "requirements: {host: [base]}");
    add_recipe(
        &project,
        "user",
        "touch $PREFIX/user",
        "requirements: {run: [base]}\ntests: [{script: cat $PREFIX/base}]",
    );
    project
}

/// Returns the name and reason of each package that `channel plan` would build.
pub fn list_pending(project: &Project) -> String {
    let report = project.run("channel plan c --json").assert_success().parse_json();
    let steps = report.as_array().unwrap();
    assert!(!steps.is_empty(), "the plan has no steps");
    steps
        .iter()
        .filter(|step| !step["reason"].is_null())
        .map(|step| format!("{} {}", step["name"].as_str().unwrap(), step["reason"].as_str().unwrap()))
        .sorted()
        .join(", ")
}

/// Runs `channel build`, which may fail, and returns the name and status of each package.
pub fn build_channel(project: &Project, options: &str) -> String {
    let report = project.run(&format!("channel build c --json {options}")).parse_json();
    let format_outcome = |outcome: &Value| {
        let name = outcome["label"].as_str().unwrap().split(' ').next().unwrap();
        format!("{name} {}", outcome["status"].as_str().unwrap())
    };
    report.as_array().unwrap().iter().map(format_outcome).sorted().join(", ")
}

fn replace_in_file(project: &Project, path: &str, old: &str, new: &str) {
    assert!(project.read(path).contains(old));
    project.write(path, project.read(path).replace(old, new));
}

fn read_top_file(project: &Project) -> String {
    Package::open(&project.resolve_path("c/output/linux-64/top-1.0-0.conda")).read_text("top")
}

#[test]
fn a_changed_pin_rebuilds_exactly_its_dependents() {
    let project = create_channel_project();
    assert_eq!(list_pending(&project), "base new, middle new, top new, user new");
    assert_eq!(build_channel(&project, ""), "base built, middle built, top built, user built");
    project.run("channel build c").assert_success().assert_stderr_contains("everything is up to date");
    replace_in_file(&project, "c/pins.yaml", "[a]", "[b]");
    assert_eq!(list_pending(&project), "");
    // Change the pin in both directions, so that the order of file names cannot mask a stale dependency.
    for (old, new) in [("one", "two"), ("two", "one")] {
        replace_in_file(&project, "c/pins.yaml", old, new);
        assert_eq!(list_pending(&project), "base pin_moved, middle dependency_rebuilt, top dependency_rebuilt");
        project
            .run("channel plan c")
            .assert_success()
            .assert_stdout_contains(&format!("pin moved (word {old} -> {new})"))
            .assert_stdout_contains("3 packages to build, 1 up to date");
        assert_eq!(build_channel(&project, "").split(", ").count(), 3);
        assert_eq!(read_top_file(&project), new);
        assert_eq!(project.list_indexed_files("c/output").len(), 4);
    }
}

#[test]
fn a_changed_file_source_or_lock_file_is_detected() {
    let project = create_channel_project().with_file("c/source/file", "1");
    project.publish_dependency("upstream", "1", "true", "");
    add_recipe(&project, "local", "cp file $PREFIX", "source: {path: ../../source}\nrequirements: {host: [upstream]}");
    project.run("channel build c").assert_success();
    project.write("c/recipes/middle/notes.txt", "new");
    project.write("c/source/file", "2");
    assert_eq!(list_pending(&project), "local recipe_changed, middle recipe_changed, top dependency_rebuilt");
    project.run("channel build c").assert_success();
    project.run("lock -r c/recipes/local").assert_success();
    assert_eq!(list_pending(&project), "");
    project.publish_dependency("upstream", "2", "true", "");
    project.run("lock -r c/recipes/local --update").assert_success();
    assert_eq!(list_pending(&project), "local pin_moved");
}

#[test]
fn a_published_name_is_not_reused() {
    let project = create_channel_project();
    project.run_shell("diecast channel build c; diecast channel publish c; rm -r c/output cache").assert_success();
    assert_eq!(list_pending(&project), "");
    replace_in_file(&project, "c/recipes/middle/recipe.yaml", "cp ", "cp -v ");
    for command in ["plan", "build", "publish"] {
        project
            .run(&format!("channel {command} c"))
            .assert_fails_with("linux-64/middle-1.0-")
            .assert_stderr_contains("top-1.0-0.conda")
            .assert_stderr_contains("raise the build number");
    }
    assert!(!project.resolve_path("c/output/logs").exists());
    project.run("channel build c --skip-existing").assert_success().assert_stderr_contains("up to date");
    replace_in_file(&project, "c/recipes/middle/recipe.yaml", "build:", "build:\n  number: 1");
    replace_in_file(&project, "c/recipes/top/meta.yaml", "build:", "build:\n  number: 1");
    project.run("channel plan c").assert_success().assert_stdout_contains("recipe changed (build number 0 -> 1)");
    // `base` is installed from the published channel.
    assert_eq!(build_channel(&project, ""), "middle built, top built");
    project.run("channel publish c").assert_success().assert_stderr_contains("2 files added");
    assert_eq!(project.list_indexed_files("published").len(), 6);
}

#[test]
fn keep_going_skips_only_dependents_and_a_rerun_resumes() {
    let project = create_channel_project();
    replace_in_file(&project, "c/recipes/middle/recipe.yaml", "cp ", "echo '<oops>'; false; cp ");
    assert_eq!(build_channel(&project, "-j1"), "base built, middle failed, top blocked, user not_started");
    assert_eq!(build_channel(&project, "--keep-going --junit r.xml"), "middle failed, top blocked, user built");
    let junit = project.read("r.xml");
    assert!(junit.contains(r#"tests="3" failures="1" skipped="1""#) && junit.contains("&#60;oops&#62;"), "{junit}");
    project.run("channel publish c").assert_fails_with("2 files added").assert_stderr_contains("are not built");
    replace_in_file(&project, "c/recipes/middle/recipe.yaml", "false; ", "");
    assert_eq!(build_channel(&project, ""), "middle built, top built");
}

#[test]
fn a_run_that_stopped_after_a_dependency_still_rebuilds_its_dependents() {
    let project = create_channel_project();
    project.run("channel build c").assert_success();
    replace_in_file(&project, "c/recipes/base/recipe.yaml", "${{ word }}", "other ${{ word }}");
    let find_job_id = |name: &str| {
        let steps = project.run("channel plan c --json").parse_json();
        steps.as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()["job"].to_string()
    };
    project
        .run(&format!("channel build c --only {}", find_job_id("middle")))
        .assert_fails_with("needs `base linux-64`, which is not built");
    project.run(&format!("channel build c --only {}", find_job_id("base"))).assert_success();
    assert_eq!(list_pending(&project), "middle dependency_rebuilt, top dependency_rebuilt");
    project.run("channel build c").assert_success();
    assert_eq!(read_top_file(&project), "other one");
}

#[test]
fn skipped_tests_remain_pending() {
    let project = create_channel_project();
    project.run("channel build c --test skip").assert_success();
    assert_eq!(list_pending(&project), "user untested");
    assert_eq!(build_channel(&project, ""), "user cached");
    assert_eq!(list_pending(&project), "");
}

#[test]
fn a_job_depends_only_on_matching_variants_and_platforms() {
    let project = create_channel_project().with_file(
        "c/channel.yaml",
        "recipes: [recipes/base, recipes/m*]\npins: [pins.yaml]\nplatforms: [linux-64, linux-aarch64]",
    );
    project.write("c/pins.yaml", "word: [one, two]");
    project.write("c/recipes/middle/variants.yaml", "target_platform: [linux-64, linux-ppc64le]");
    replace_in_file(&project, "c/recipes/middle/recipe.yaml", "cp ", "echo ${{ word }}; cp ");
    let steps = project.run("channel plan c --json").assert_success().parse_json();
    let list_dependencies = |step: &Value| {
        step["needs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|index| steps[index.as_u64().unwrap() as usize]["label"].as_str().unwrap())
            .join(", ")
    };
    let graph: BTreeMap<_, _> = steps
        .as_array()
        .unwrap()
        .iter()
        .map(|step| (step["label"].as_str().unwrap(), list_dependencies(step)))
        .collect();
    assert_eq!(graph.len(), 6);
    assert_eq!(graph["middle linux-64 word=two"].as_str(), "base linux-64 word=two");
    project
        .run("channel plan c --mermaid")
        .assert_success()
        .assert_stdout_contains("flowchart LR")
        .assert_stdout_contains("[\"base linux-aarch64 word=one<br>new\"]")
        .assert_stdout_contains(" --> ");
}

#[test]
fn the_longest_chain_starts_first() {
    let project = create_channel_project();
    add_recipe(&project, "alone", "true", "");
    let log = project.run("channel build c -j1").assert_success().stderr;
    let find_start_offset = |name: &str| log.find(&format!("{name} linux-64: running")).unwrap();
    assert!(find_start_offset("middle") < find_start_offset("alone"), "{log}");
}

#[test]
fn outputs_of_one_recipe_share_a_job_and_keep_published_siblings() {
    let project = Project::new()
        .with_file("c/channel.yaml", "recipes: r\npins: pins.yaml\npublish: p")
        .with_file("c/pins.yaml", "word: [one]")
        .with_file(
            "c/r/recipe.yaml",
            r#"
recipe: {name: both, version: "1"}
outputs:
  - package: {name: lib}
    build: {script: date +%N > $PREFIX/lib}
  - package: {name: app}
    build: {script: "echo ${{ word }} | cat - $PREFIX/lib > $PREFIX/app", number: "${{ 1 if word == 'two' else 0 }}"}
    requirements: {host: ["${{ pin_subpackage('lib') }}"]}
"#,
        );
    project.run_shell("diecast channel build c; diecast channel publish c; rm -r c/output cache").assert_success();
    project.write("c/pins.yaml", "word: [two]");
    assert_eq!(build_channel(&project, ""), "app built");
    project.run("channel publish c").assert_success().assert_stderr_contains("1 file added");
}

#[test]
fn cycles_are_reported_unless_they_have_only_run_dependencies() {
    let project = create_channel_project();
    add_recipe(&project, "base", "touch $PREFIX/base", "requirements: {build: [top]}");
    project.run("channel plan c").assert_fails_with("cycle: base -> top -> middle -> base");
    add_recipe(&project, "base", "touch $PREFIX/base", "requirements: {build: [top <1]}");
    project.run("channel plan c").assert_success();
    add_recipe(&project, "left", "true", "requirements: {run: [right]}");
    add_recipe(&project, "right", "true", "requirements: {run: [left]}");
    project.run("channel plan c").assert_success();
}

#[test]
fn errors_in_a_channel_file_have_a_span() {
    let project = create_channel_project();
    for (text, message) in [
        ("recipes: recipes/*\nplatform: [linux-64]", "did you mean `platforms`"),
        ("recipes: recipe/*", "`recipe/*` matches no recipe"),
        ("recipes: recipes/[", "unclosed"),
        ("recipes: recipes\npins: nowhere.yaml", "`nowhere.yaml` does not exist"),
        ("recipes: recipes\nplatforms: [osx-64]", "cannot build for or on `osx-64`"),
        ("pins: pins.yaml", "has no `recipes`"),
    ] {
        project.write("c/channel.yaml", text);
        project.run("channel plan c").assert_fails_with(message).assert_stderr_contains("c/channel.yaml:");
    }
    project.write("c/channel.yaml", "\u{feff}recipes:\r\n\r\n  - recipes/**\r\npins: pins.yaml");
    project.run("channel plan c").assert_success().assert_stdout_contains("4 packages to build");
    add_recipe(&project, "one", "true", "requirments: {}");
    add_recipe(&project, "two", "${{ nothing }}", "");
    project
        .run("channel plan c")
        .assert_fails_with("one/recipe.yaml")
        .assert_stderr_contains("two/recipe.yaml")
        .assert_stderr_contains("2 of 6 recipes");
}

#[test]
fn workflows_pass_actionlint() {
    let project = create_channel_project().with_tools().with_env("ROOT", env!("CARGO_MANIFEST_DIR"));
    project.run_shell(r#"
        for channel in demo ml; do (cd "$ROOT"; diecast channel plan channels/$channel --github-actions --output-dir "$HOME/none") > $channel.yml; done
        mv c 'a "b" ${{ c }} $(d)'
        diecast channel plan a*b* --github-actions > odd.yml
        "$TOOLS/actionlint" demo.yml ml.yml odd.yml
    "#).assert_success();
    let workflow: Value = yaml_serde::from_str(&project.read("demo.yml")).unwrap();
    let (_, greet) =
        workflow["jobs"].as_object().unwrap().iter().find(|(_, job)| job["name"] == "greet linux-64").unwrap();
    assert!(greet["needs"][1].as_str().unwrap().starts_with("build-libgreet-linux-64-"), "{greet}");
    assert!(project.read("odd.yml").contains("${{ '${{' }} c }}"));
}

#[test]
fn a_workflow_above_the_size_limit_of_github_is_an_error() {
    let project = create_channel_project();
    project.write("c/pins.yaml", "word: [one]\nrow: [1, 2, 3, 4, 5]");
    add_recipe(&project, "many", "echo ${{ row }} ${{ column }}", "");
    project.write("c/recipes/many/variants.yaml", format!("column: {:?}", (0..100).collect_vec()));
    project.run("channel plan c --github-actions").assert_fails_with("GitHub's limit is 512000");
}

/// Returns the contents of `file` in each indexed build of the package `name`.
fn read_packaged_files(project: &Project, name: &str, file: &str) -> Vec<String> {
    let names = project
        .list_indexed_files("c/output")
        .into_iter()
        .filter(|file_name| file_name.starts_with(&format!("{name}-")));
    names
        .map(|name| Package::open(&project.resolve_path("c/output/linux-64").join(name)).read_text(file))
        .sorted()
        .collect()
}

#[test]
fn a_job_uses_only_the_matching_variant_and_a_new_variant_rebuilds_no_other() {
    let project = create_channel_project();
    add_recipe(&project, "pair", "echo ${{ word }} $(cat $PREFIX/base) > $PREFIX/pair", "requirements: {host: [base]}");
    project.run("channel build c").assert_success();
    project.write("c/pins.yaml", "word: [one, two, three]");
    assert_eq!(list_pending(&project), "base new, base new, pair new, pair new");
    project.run("channel build c -j1").assert_success();
    assert_eq!(read_packaged_files(&project, "pair", "pair"), ["one one", "three three", "two two"]);
}

#[test]
fn files_outside_the_recipe_directory_are_inputs() {
    let project = create_channel_project()
        .with_file("c/common/b.sh", "true")
        .with_file("c/common/LICENSE", "1")
        .with_file("c/common/data", "1\n");
    project.write("c/common/x.patch", "--- a/data\n+++ b/data\n@@ -1 +1 @@\n-1\n+2\n");
    project.write(
        "c/recipes/shared/recipe.yaml",
        "package: {name: shared, version: 1}\nsource: {path: ../../common/data, patches: [../../common/x.patch]}
build: {script: {file: ../../common/b.sh}}\nabout: {license_file: ../../common/LICENSE}",
    );
    for (file, old, new, input_kind) in
        [("b.sh", "true", ":", "scripts"), ("x.patch", "+2", "+3", "patches"), ("LICENSE", "1", "2", "licence files")]
    {
        project.run("channel build c").assert_success();
        assert_eq!(list_pending(&project), "");
        replace_in_file(&project, &format!("c/common/{file}"), old, new);
        project
            .run("channel plan c")
            .assert_success()
            .assert_stdout_contains(&format!("recipe changed (its {input_kind})"))
            .assert_stdout_contains("1 package to build");
    }
}

#[test]
fn a_lock_file_does_not_pin_a_rebuilt_package_of_the_channel() {
    let project = create_channel_project();
    project.run_shell("diecast channel build c; for name in base middle top user; do diecast lock -r c/recipes/$name -m c/pins.yaml -c c/output; done").assert_success();
    project.run("channel build c --locked --force").assert_success();
    project.write("c/recipes/middle/new.txt", "");
    replace_in_file(&project, "c/recipes/middle/recipe.yaml", "cp $PREFIX/base", "echo new >");
    project.run("channel build c --locked").assert_success();
    assert_eq!(read_top_file(&project), "new");
    assert_eq!(list_pending(&project), String::new());
}

#[test]
fn upstream_channels_provide_what_a_job_does_not_require_from_this_channel() {
    let project = create_channel_project();
    project.publish_dependency("base", "0.5", "echo upstream > $PREFIX/base", "");
    project.publish_dependency("between", "1", "true", "requirements: {run: [base]}");
    add_recipe(&project, "indirect", "cp $PREFIX/base $PREFIX/seen", "requirements: {host: [between]}");
    add_recipe(&project, "older", "cp $PREFIX/base $PREFIX/seen", "requirements: {build: [middle], host: [base <1]}");
    project.run("channel build c").assert_success();
    assert_eq!(
        [read_packaged_files(&project, "indirect", "seen"), read_packaged_files(&project, "older", "seen")].concat(),
        ["upstream", "upstream"]
    );
    assert_eq!(list_pending(&project), "");
}

#[test]
fn a_job_waits_for_the_run_dependencies_of_its_dependencies() {
    let project = create_channel_project();
    add_recipe(&project, "left", "true", "requirements: {run: [right]}");
    add_recipe(&project, "right", "sleep 1", "requirements: {run: [left]}");
    add_recipe(&project, "both", "true", "requirements: {host: [left]}");
    project.run("channel build c -j8").assert_success();
    add_recipe(&project, "right", "true", "requirements: {host: [left]}");
    project.run("channel plan c").assert_fails_with("cycle: left -> right -> left");
}

#[test]
fn a_build_string_without_the_number_conflicts_before_the_build() {
    let project = create_channel_project();
    add_recipe(&project, "fixed", "true", "  string: fixed\n");
    project.run_shell("diecast channel build c; diecast channel publish c").assert_success();
    add_recipe(&project, "fixed", "true", "  string: fixed\n  number: 1\n");
    project.run("channel plan c").assert_fails_with("fixed-1.0-fixed.conda");
}
