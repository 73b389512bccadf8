//! Packages and test results that machines share.

use crate::project::{Project, format_recipe};
use crate::server::{Fault, Server};

/// A recipe whose package differs in each build, so that equal bytes prove a hit.
const SCRIPT: &str = "head -c 16 /dev/urandom > $PREFIX/run";
const TESTS: &str = "tests: [script: test -s $PREFIX/run]";

/// Each project has a name of its own, so that the cache that they share has none of its packages.
fn create_project() -> Project {
    let project = Project::new().with_conda_forge();
    let name = hex::encode(project.resolve_path("").as_os_str().as_encoded_bytes());
    project.with_file("recipe/recipe.yaml", format_recipe(SCRIPT, &format!("{TESTS}\nextra: {{project: p{name}}}")))
}

/// Removes the local results of the builds whose keys are in `remote`, as if on another machine.
fn forget_results(project: &Project) {
    let script = r#"for key in $(ls remote/v1/builds); do rm -rf "$DIECAST_CACHE_DIR"/builds-v1/$key; done
        for key in $(ls remote/v1/tests); do rm -f "$DIECAST_CACHE_DIR"/verdicts-v1/$key; done; rm -rf output"#;
    project.run_shell(script).assert_success();
}

#[test]
fn another_machine_neither_builds_nor_tests() {
    let project = create_project();
    let server = Server::start(project.resolve_path(""));
    for location in ["remote".to_owned(), format!("http://user:password@{}/remote/", server.address)] {
        project.run_shell("rm -rf remote; mkdir remote").assert_success();
        let first = project.build_package(&format!("--remote-cache {location}"));
        project.run_shell("rmdir remote").assert_success();
        project.build_package(&format!("--remote-cache {location} --remote-cache-write"));
        forget_results(&project);
        let output = project.run(&format!("build -r recipe --json --remote-cache {location}")).assert_success();
        let report = output
            .assert_output_lacks("script")
            .assert_output_lacks("testing")
            .assert_output_lacks("warning:")
            .parse_json();
        assert_eq!(
            [&report[0]["status"], &report[0]["sha256"], &report[0]["tests"]["result"]],
            ["cached", &first.sha256, "passed"]
        );
    }
    assert!(server.take_requests().iter().all(|request| request.contains("authorization: Basic")));
}

#[test]
fn a_damaged_or_unreachable_cache_costs_a_warning() {
    let project = create_project();
    let options = "--remote-cache remote --remote-cache-write";
    project.build_package(options);
    for (damage, expected) in [
        ("echo >> remote/v1/files/*", "checksum mismatch for `demo-1.0-"),
        ("rm remote/v1/files/*", "is missing"),
        ("sed -i s/demo/../ remote/v1/builds/*", "checksum mismatch for `builds/"),
        ("truncate -s 9 remote/v1/tests/*", "is invalid"),
    ] {
        project.run_shell(damage).assert_success();
        forget_results(&project);
        project.run(&format!("build -r recipe {options}")).assert_success().assert_stderr_contains(expected);
        forget_results(&project);
        project.run("build -r recipe --remote-cache remote").assert_success().assert_output_lacks("warning");
    }
    let server = Server::start(project.resolve_path(""));
    server.inject_fault("", Fault::Status(500), 100);
    for location in ["absent".to_owned(), format!("http://user:password@{}/remote", server.address)] {
        forget_results(&project);
        let output = project.run(&format!("build -r recipe --remote-cache {location}")).assert_success();
        assert_eq!(output.assert_output_lacks("password").stderr.matches("is not used").count(), 1);
    }
    project.run("build --remote-cache ftp://host").assert_fails_with("a remote cache is a directory, or a URL");
    project.run("build --remote-cache-write").assert_fails_with("needs `--remote-cache`");
}

#[test]
fn a_build_with_access_to_the_host_system_is_not_written() {
    let project = create_project().with_env("TOKEN", "a-long-secret-value");
    let check = |options: &str| {
        project.build_package(&format!("--remote-cache remote --remote-cache-write {options}"));
        project.run_shell("rmdir remote").assert_success();
    };
    for options in ["--allow-network", "--base-system host", "--env TOKEN", "--mount home:/mounted"] {
        check(options);
    }
    project.edit_file("recipe/recipe.yaml", "{content:", "{secrets: [TOKEN], content:");
    check("");
}

#[test]
fn a_channel_names_its_remote_cache() {
    let project =
        create_project().with_file("channel.yaml", "recipes: recipe\nremote_cache: remote\nremote_cache_write: true");
    let read_digest = || project.run("channel build . --json").assert_success().parse_json()[0]["sha256"].clone();
    let first = read_digest();
    forget_results(&project);
    assert_eq!(read_digest(), first);
    project.edit_file("channel.yaml", "cache: remote", "cache: s3://bucket/cache");
    project.run("channel plan . --github-actions").assert_success().assert_stdout_contains("secrets.AWS_ACCESS_KEY_ID");
    project.edit_file("channel.yaml", "remote_cache: s3://bucket/cache", "");
    project.run("channel plan .").assert_fails_with("`remote_cache_write` needs `remote_cache`");
}
