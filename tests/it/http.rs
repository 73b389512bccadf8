//! HTTP error statuses, retries, timeouts and the repodata cache.

use diecast::internals::{HttpClient, is_missing};

use crate::channels::{COPY_VERSION, publish_dep};
use crate::project::{Project, format_recipe};
use crate::server::{Fault, Server};

/// `site/` is served and has `dep` 1. The next channel, `channel/`, also has `dep` 2.
fn serve_channel() -> (Project, Server, String) {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}");
    project.publish_dependency("dep", "1", "echo 1 > $PREFIX/version", "requirements: {run_exports: [dep]}");
    project.run_shell("cp -r channel site").assert_success();
    publish_dep(&project, "2");
    let server = Server::start(project.resolve_path("site"));
    let options = format!("-c http://{}", server.address);
    (project, server, options)
}

#[test]
fn a_forbidden_subdir_is_an_error_with_a_cold_or_a_warm_cache() {
    let (project, server, options) = serve_channel();
    let build = |extra: &str| project.run(&format!("build -r recipe {options} {extra}"));
    for (path, status) in [("/linux-64/", 403), ("/linux-64/", 401), ("/noarch/", 403)] {
        for earlier_status in [None, Some(404)] {
            project.run_shell("rm -rf cache/repodata*").assert_success();
            if let Some(earlier_status) = earlier_status {
                server.inject_fault(path, Fault::Status(earlier_status), 100);
                build("").assert_success();
                server.clear_faults();
            }
            server.inject_fault(path, Fault::Status(status), 100);
            build("").assert_fails_with(&status.to_string()).assert_stderr_contains("credentials");
            build("").assert_fails_with(&status.to_string());
            build("--offline").assert_fails_with("is not in the cache");
            server.clear_faults();
            assert_eq!(project.build_package(&options).read_text("seen"), "1");
        }
    }
}

#[test]
fn a_client_error_for_an_optional_repodata_format_selects_the_next_format() {
    let (project, server, options) = serve_channel();
    project.run_shell("rm site/noarch/*.zst; : > site/noarch/repodata.json").assert_success();
    for status in [400, 401, 403, 405] {
        project.run_shell("rm -rf cache").assert_success();
        server.clear_faults();
        server.inject_fault(".zst", Fault::Status(status), 100);
        assert_eq!(project.build_package(&options).read_text("seen"), "1", "{status}");
    }
}

#[test]
fn a_damaged_repodata_cache_is_repaired() {
    for removed_formats in ["absent", "repodata_shards*", "repodata*.zst"] {
        let (project, _server, options) = serve_channel();
        project.run_shell(&format!("rm -f site/*/{removed_formats}")).assert_success();
        let expected = project.build_package(&options).sha256;
        // The last command preserves the file size and the validity of the JSON.
        for damage in ["truncate -s 9", "truncate -s 0", "rm", "sed -i s/dep/dap/g"] {
            project.run_shell(&format!("rm -r cache/solves*; {damage} cache/repodata*/*-*")).assert_success();
            assert_eq!(project.build_package(&options).sha256, expected, "{removed_formats}: {damage}");
        }
        project.run_shell("truncate -s 9 cache/repodata*/* cache/solves*/*").assert_success();
        assert_eq!(project.build_package(&options).sha256, expected);
    }
}

#[test]
fn a_cached_solve_uses_patched_run_exports() {
    let (project, _server, options) = serve_channel();
    project.run_shell("rm site/*/repodata_shards*").assert_success();
    assert_eq!(project.build_package(&options).read_depends(), ["dep"]);
    project
        .run_shell(r#"cd site/linux-64; sed 's/"dep"/"dep <9"/' run_exports.json | zstd > run_exports.json.zst"#)
        .assert_success();
    assert_eq!(project.build_package(&options).read_depends(), ["dep <9"]);
}

#[test]
fn transient_failures_are_retried_after_the_delay_that_the_server_requests() {
    let (project, server, options) = serve_channel();
    server.inject_fault(".conda", Fault::RateLimit("1"), 1);
    server.inject_fault(".conda", Fault::TruncateBody, 1);
    server.inject_fault("/linux-64/shards/", Fault::RateLimit("Sun, 06 Nov 1994 08:49:37 GMT"), 1);
    project
        .run(&format!("build -r recipe {options}"))
        .assert_success()
        .assert_stderr_contains("429")
        .assert_stderr_contains("retrying in");

    project.run_shell("rm -rf cache").assert_success();
    server.inject_fault("/linux-64/repodata", Fault::RateLimit("2"), 1);
    project.run(&format!("build -r recipe {options}")).assert_success().assert_stderr_contains("retrying in 2.0 s");
}

#[test]
fn a_stalled_server_times_out_once_and_no_credential_is_printed() {
    let (project, server, options) = serve_channel();
    let project = project
        .with_file("auth.json", r#"{"127.0.0.1": {"CondaToken": "hunter2-stored"}}"#)
        .with_file("recipe/variants.yaml", "n: [1, 2, 3]")
        .with_env("RATTLER_AUTH_FILE", "auth.json")
        .with_env("CONDA_REMOTE_READ_TIMEOUT_SECS", "2")
        .with_env("CONDA_REMOTE_MAX_RETRIES", "0");
    project.run_shell("mkdir site/t; ln -s .. site/t/hunter2-stored").assert_success();
    project.write("recipe/recipe.yaml", format_recipe("true # ${{ n }}", "requirements: {host: [dep]}"));
    for fault in [Fault::StallHeaders, Fault::StallBody] {
        server.inject_fault("/linux-64/", fault, 100);
        let output = project.run(&format!("build -r recipe {options}"));
        output.assert_fails_with("timed out").assert_stderr_contains("still waiting").assert_output_lacks("hunter2");
        assert_eq!(server.take_requests().iter().filter(|request| request.contains("/linux-64/")).count(), 1);
        server.clear_faults();
    }
    let url = format!("http://user:hunter2-password@{}/data?sig=hunter2-signature", server.address);
    let client = HttpClient::new(Default::default(), Box::new(|_| {}));
    let error = client.download(&url.parse().unwrap(), &project.resolve_path("data")).unwrap_err();
    assert!(is_missing(&error) && !format!("{error:?}").contains("hunter2"), "{error:?}");
}

#[test]
fn uploads_are_retried_and_time_out() {
    let (project, server, _) = serve_channel();
    let address = &server.address;
    let project = project
        .with_env("CONDA_REMOTE_READ_TIMEOUT_SECS", "1")
        .with_env("CONDA_REMOTE_MAX_RETRIES", "1")
        .with_env("QUETZ_API_KEY", "hunter2-key")
        .with_env("AWS_ENDPOINT_URL", &format!("http://{address}"))
        .with_env("AWS_ACCESS_KEY_ID", "id")
        .with_env("AWS_SECRET_ACCESS_KEY", "hunter2-key");
    for (target, path) in
        [(format!("quetz+http://{address}/channel"), "/upload/"), ("s3://bucket".to_owned(), ".conda")]
    {
        server.clear_faults();
        server.inject_fault(path, Fault::Status(404), usize::from(target.starts_with("s3")));
        server.inject_fault(path, Fault::RateLimit("1"), 1);
        server.inject_fault(path, Fault::StallHeaders, 1);
        let output = project.run(&format!("publish site --to {target}"));
        output
            .assert_fails_with("timed out")
            .assert_stderr_contains("retrying in 1.0 s")
            .assert_stderr_contains("still waiting")
            .assert_output_lacks("hunter2");
    }
}
