//! The demo channel, and `channel build --executor slurm` on a real Slurm and on mocks of its commands.

use crate::planning::{add_recipe, create_channel_project};
use crate::project::Project;

#[test]
fn the_demo_builds_identically_locally_and_on_slurm_and_pip_installs_its_wheel() {
    let project = Project::new().with_conda_forge().with_tools();
    project
        .run_shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/channels/demo' .; rm -rf demo/{output,published}"))
        .assert_success();
    project.run("channel build demo --force").assert_success().assert_stderr_contains("4 packages and 1 wheel ready");
    let script = r#"
        source "$TESTS/slurm.sh"
        diecast channel build demo --force --offline --executor slurm --output-dir cluster --json | jq -e 'map(.status) == ["built", "built", "built", "built"]'
        for output in demo/output cluster; do (cd $output; sha256sum */*.conda wheels/*/*/*.whl) > ${output#*/}.sums; done
        diff output.sums cluster.sums

        diecast channel publish demo --to "$state/published"
        "$TOOLS/pip" install --no-cache-dir --index-url "file://$state/published/simple/default" --target site pygreet
        test -e site/pygreet/__init__.py

        # The commands of the manual, for a channel that is built.
        mkdir channels; cp -r demo channels
        source <(sed -n '/^```sh$/,/^```$/{/^```/!p}' "$TESTS/../../docs/channels.md")
        test -e mirror/simple/default/index.html
    "#;
    project.run_isolated(script).assert_success();
    project.write("demo/pins.yaml", project.read("demo/pins.yaml").replace("hello", "hej"));
    let plan =
        project.run("channel plan demo").assert_success().assert_stdout_contains("pin moved (greeting hello -> hej)");
    plan.assert_stdout_contains("3 packages to build, 1 up to date").assert_output_lacks("pygreet");
}

#[test]
fn slurm_skips_dependents_tests_on_a_gpu_partition_and_cancels() {
    let project = create_channel_project().with_tools();
    add_recipe(&project, "middle", "echo broken; false", "requirements: {host: [base]}");
    let device = "tests: [{script: 'true', backends: {include: [odd], each: {odd: {device: DEVICE}}}}]";
    add_recipe(&project, "present", "true", &device.replace("DEVICE", "/dev/null"));
    add_recipe(&project, "absent", "true", &device.replace("DEVICE", "/dev/absent"));
    let script = r#"
        source "$TESTS/slurm.sh"
        set -x
        # These filters would hide all jobs from diecast's `squeue` and `scancel`.
        diecast() { SQUEUE_NAMES=other "$DIECAST" "$@"; }
        export SCANCEL_NAME=other
        (! diecast channel build c --executor slurm --keep-going --gpu-partition gpu --json) > report.json
        jq -r '.[] | "\(.label) \(.status) \(.tests.result)"' report.json
        squeue --noheader --states=all --partition=gpu --format='on a GPU: %j'

        rm -r c/recipes/{absent,present}
        sed -i 's/echo broken; false/sleep 600/' c/recipes/middle/recipe.yaml
        for signal in TERM KILL; do
            "$DIECAST" channel build c --executor slurm & submitter=$!
            retry pgrep -x -f 'sleep 600'
            kill -$signal $submitter
            retry bash -c '! pgrep -x -f "sleep 600" && test -z "$(squeue --noheader)"'
        done
    "#;
    let output = project
        .run_isolated(script)
        .assert_success()
        .assert_stdout_contains("user linux-64 built passed")
        .assert_stdout_contains("middle linux-64 failed")
        .assert_stderr_contains("| broken");
    let output = output
        .assert_stdout_contains("top linux-64 blocked")
        .assert_stdout_contains("present linux-64 built passed")
        .assert_stdout_contains("absent linux-64 cached failed");
    output.assert_stdout_contains("on a GPU: present").assert_output_lacks("on a GPU: base");
    let indexed = project.list_indexed_files("c/output");
    assert!(indexed.iter().any(|name| name.starts_with("present")), "{indexed:?}");
    assert!(!indexed.iter().any(|name| name.starts_with("absent")), "{indexed:?}");
}

/// Queues one job at a time on the cluster `remote`, and rejects a dependency on a job that has left the queue.
const MOCK_SBATCH: &str = r#"#!/bin/bash
if [ -e queued ]; then echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1; fi
if [[ $* == *--dependency* ]]; then echo 'sbatch: error: unknown job' >&2; exit 1; fi
echo "$*" >> sbatch.log
echo "${@: -1}" > queued
echo 'Welcome to the cluster'
echo "$(wc -l < sbatch.log);remote"
"#;

/// Starts the queued job and at once omits it from the queue, so that its report appears late, as it can on NFS.
const MOCK_SQUEUE: &str = r#"#!/bin/bash
echo "$*" >> squeue.log
echo 'CLUSTER: remote'
script=$(cat queued)
rm queued
sh "$script" > /dev/null 2>&1 &
"#;

#[test]
fn slurm_jobs_wait_for_the_submit_limit_and_for_late_reports_on_another_cluster() {
    let project = create_channel_project()
        .with_file("bin/sbatch", MOCK_SBATCH)
        .with_file("bin/squeue", MOCK_SQUEUE)
        .with_file("bin/scancel", "#!/bin/sh\necho \"$*\" > scancel.log");
    let build = "chmod +x bin/*; PATH=./bin:$PATH diecast channel build c --executor slurm --keep-going";
    add_recipe(&project, "middle", "false", "requirements: {host: [base]}");
    let report = project.run_shell(&format!("{build} --json")).assert_exit_code(1).parse_json();
    let outcomes = report.as_array().unwrap();
    for (name, expected) in [("base", "built"), ("middle", "failed"), ("top", "blocked"), ("user", "built")] {
        let outcome = outcomes.iter().find(|outcome| outcome["label"].as_str().unwrap().starts_with(name)).unwrap();
        assert_eq!(outcome["status"], expected, "{outcome}");
    }
    assert_eq!(project.read("sbatch.log").matches("--clusters=remote").count(), 2);
    assert!(project.read("squeue.log").lines().all(|line| line.ends_with("--clusters=remote")));
    assert_eq!(project.read("scancel.log"), "--quiet --clusters=remote 1 2 3\n");

    project.run_shell(&format!("touch queued; {build}")).assert_fails_with("QOSMaxSubmitJobPerUserLimit");
}

#[test]
fn slurm_jobs_agree_on_automatic_build_numbers_and_on_the_selection() {
    let project = create_channel_project()
        .with_file("bin/sbatch", MOCK_SBATCH)
        .with_file("bin/squeue", MOCK_SQUEUE)
        .with_file("bin/scancel", "#!/bin/sh");
    project.edit_file("c/channel.yaml", "pins:", "build_numbers: auto\npins:");
    project.run_shell("diecast channel build c; diecast channel publish c; rm -r c/output").assert_success();
    project.edit_file("c/pins.yaml", "one", "two");
    project
        .run_shell("chmod +x bin/*; PATH=./bin:$PATH diecast channel build c --executor slurm --only middle")
        .assert_success();
    let built = project.list_indexed_files("c/output");
    assert!(built.len() == 2 && built.iter().all(|name| name.ends_with("_1.conda")), "{built:?}");
    project.run("channel publish c --only middle").assert_success().assert_stderr_contains("2 files added");
}
