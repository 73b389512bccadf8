//! A failure blocks only the tasks that depend on it, and no process outlives diecast.

use itertools::Itertools;

use crate::project::{CommandOutput, Project, format_recipe};
use crate::server::{Fault, Server};

const WAIT_UNTIL: &str = "wait_until() { for _ in $(seq 1200); do eval \"$1\" && return; sleep 0.05; done; false; }";

/// Returns the label and status of each package in the JSON report of `output`.
fn list_statuses(output: &CommandOutput) -> Vec<String> {
    let describe = |outcome: &serde_json::Value| {
        format!("{}: {}", outcome["label"].as_str().unwrap(), outcome["status"].as_str().unwrap())
    };
    output.parse_json().as_array().unwrap().iter().map(describe).map(|line| line.replace(" linux-64", "")).collect()
}

#[test]
fn an_unsolvable_variant_blocks_only_its_dependents() {
    let text = "recipe: {name: split, version: '1'}\noutputs:
- package: {name: library}\n  requirements: {host: [{if: flavor == 'bad', then: missing}]}
- package: {name: binding}\n  requirements: {host: ['${{ pin_subpackage(\"library\", exact=True) }}']}";
    let project =
        Project::new().with_file("recipe/recipe.yaml", text).with_file("recipe/variants.yaml", "flavor: [bad, good]");
    for options in ["", "--check-reproducible"] {
        let output = project.run(&format!("build -r recipe --json {options}")).assert_fails_with("missing");
        let statuses =
            list_statuses(&output).into_iter().map(|line| line.replace(" flavor=bad", "").replace(" flavor=good", ""));
        assert_eq!(
            statuses.sorted().collect_vec(),
            ["binding: blocked", "binding: built", "library: built", "library: failed"]
        );
        assert_eq!(project.list_indexed_files("output").len(), 2);
    }
}

#[test]
fn a_report_is_printed_for_an_error_before_any_build() {
    let project = Project::with_script("true", "source: {path: missing}");
    for arguments in ["build -r recipe", "build -r nowhere", "channel build nowhere"] {
        let report = project.run(&format!("{arguments} --json")).assert_exit_code(1).parse_json();
        assert_eq!(report[0]["status"], "failed");
        assert!(report[0]["error"].as_str().unwrap().contains("does not exist"), "{report}");
    }
}

#[test]
fn after_a_failed_recipe_its_dependents_never_use_an_older_package() {
    let project = Project::new();
    project.publish_dependency("base", "0", "touch $PREFIX/old", "");
    for (name, script, sections) in
        [("base", "exit 1", ""), ("dependent", "true", "requirements: {host: [base]}"), ("other", "true", "")]
    {
        project.write(&format!("all/{name}/recipe.yaml"), format_recipe(script, sections).replace("demo", name));
    }
    for (option, other) in [("", "other: not_started"), ("--continue-on-failure", "other: built")] {
        let output = project.run(&format!("build --recipe-dir all --json {option}")).assert_exit_code(1);
        assert_eq!(list_statuses(&output), ["base: failed", "dependent: blocked", other]);
    }
}

#[test]
fn mutually_dependent_recipes_are_built_output_by_output() {
    let outer = "recipe: {name: outer, version: '1'}
outputs: [{package: {name: last}, requirements: {host: [middle]}}, {package: {name: first}}]";
    let project = Project::new().with_file("all/outer/recipe.yaml", outer);
    project.write("all/middle/recipe.yaml", "package: {name: middle, version: '1'}\nrequirements: {host: [first]}");
    let output = project.run("build --recipe-dir all --json").assert_success();
    assert_eq!(list_statuses(&output), ["first: built", "middle: built", "last: built"]);
}

#[test]
fn a_finished_package_is_indexed_while_another_is_still_building() {
    let project = Project::with_script("sleep ${{ delay }}; touch $PREFIX/a", "")
        .with_file("recipe/variants.yaml", "delay: [0, 600]");
    let script = format!(
        "{WAIT_UNTIL}; \"$DIECAST\" build -r recipe -j 1 & trap 'kill -KILL $!' EXIT
        wait_until 'grep -qs demo output/linux-64/repodata.json'"
    );
    project.run_shell(&script).assert_success();
    assert_eq!(project.list_indexed_files("output").len(), 1);
}

#[test]
fn a_sibling_that_needs_a_gpu_can_be_built_against_without_one() {
    let text = "recipe: {name: split, version: '1'}\noutputs:
- {package: {name: library}, requirements: {run: ['__cuda >=12']}}
- {package: {name: binding}, requirements: {host: [library]}}";
    assert_eq!(Project::new().with_file("recipe/recipe.yaml", text).build("").len(), 2);
}

#[test]
fn a_build_under_nohup_survives_a_hangup() {
    let project =
        Project::with_script("echo started; until [ -e /flags/go ]; do sleep 0.05; done; touch $PREFIX/a", "");
    let script = format!(
        "{WAIT_UNTIL}; mkdir flags; nohup \"$DIECAST\" build -v -r recipe --mount flags:/flags > log 2>&1 &
        wait_until 'grep -qs started log'; kill -HUP $!; sleep 0.2; touch flags/go; wait $!"
    );
    project.run_shell(&script).assert_success();
}

#[test]
fn git_and_its_children_exit_with_diecast_and_the_next_build_succeeds() {
    for signal in ["TERM", "KILL"] {
        let project = Project::with_script("cp file $PREFIX", "source: {git: ../upstream, branch: main, depth: 1}");
        // The hook runs in the server's process, and simulates a slow server.
        let script = format!(
            "{WAIT_UNTIL}; git init -q upstream; (cd upstream; echo 1 > file; git add .; git commit -qm 1); diecast build -r recipe
            (cd upstream; echo 2 > file; git commit -qam 2)
            printf '#!/bin/sh\\necho $$ > \"$HOME/hook-pid\"; exec sleep 600' > home/hook; chmod +x home/hook
            git config --file slow uploadpack.packObjectsHook '\"$HOME/hook\"'
            GIT_CONFIG_GLOBAL=$PWD/slow \"$DIECAST\" build -r recipe &
            wait_until '[ -s home/hook-pid ]'; kill -{signal} $!; wait_until '! [ -e /proc/$(cat home/hook-pid) ]'"
        );
        project.run_shell(&script).assert_success();
        assert_eq!(project.build_package("").read_text("file"), "2", "{signal}");
    }
}

#[test]
fn a_stalled_git_server_is_reported_and_then_fails() {
    let project = Project::new().with_env("CONDA_REMOTE_READ_TIMEOUT_SECS", "2");
    let server = Server::start(project.resolve_path("site"));
    server.inject_fault("/repository.git", Fault::StallHeaders, 100);
    let source = format!("source: {{git: 'http://{}/repository.git', branch: main}}", server.address);
    project.write("recipe/recipe.yaml", format_recipe("true", &source));
    project.run("build -r recipe").assert_fails_with("repository.git").assert_stderr_contains("still waiting");
}

#[test]
fn a_missing_source_fails_only_its_variant() {
    let project = Project::with_script("true", "source: {path: '../${{ flavor }}.txt'}").with_file("present.txt", "");
    project.write("recipe/variants.yaml", "flavor: [missing, present]");
    let output = project.run("build -r recipe --json").assert_fails_with("missing.txt");
    assert_eq!(list_statuses(&output), ["demo flavor=missing: failed", "demo flavor=present: built"]);
}

#[test]
fn a_report_is_printed_without_a_cache_and_after_a_signal() {
    let project = Project::with_script("echo started; sleep 600", "").with_file("file", "");
    let output = project.run_shell("DIECAST_CACHE_DIR=file diecast build -r recipe --json").assert_exit_code(1);
    assert_eq!(list_statuses(&output), ["diecast: failed"]);
    let script = format!(
        "{WAIT_UNTIL}; \"$DIECAST\" build -r recipe --json & wait_until 'grep -rqs started output/logs'; kill $!; wait $!"
    );
    assert_eq!(list_statuses(&project.run_shell(&script).assert_exit_code(143)), ["diecast: failed"]);
}

#[test]
fn a_group_writable_output_directory_stays_group_writable() {
    let project = Project::with_script("touch $PREFIX/a", "");
    project.run_shell("mkdir -m 2775 output; diecast build -r recipe").assert_success();
    assert_eq!(
        project.run_shell(r"find output \( -type d -o -name '*.log' \) ! -perm -g+w").assert_success().stdout,
        ""
    );
}
