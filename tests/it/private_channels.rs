//! Channels, sources and caches that need credentials: `s3://` channels, and the message of a refused request.

use crate::project::{Project, format_recipe};
use crate::publishing::START_S3;
use crate::server::{Fault, Server};

const CREDENTIALS_MESSAGE: &str =
    "credentials for `127.0.0.1` go in `~/.rattler/credentials.json` or the file that `RATTLER_AUTH_FILE` names";

#[test]
fn a_refused_request_says_where_credentials_go() {
    let project = Project::with_script("touch $PREFIX/file", "requirements: {host: [words]}");
    let server = Server::start(project.resolve_path("www"));
    let url = format!("http://{}", server.address);
    let source = format!("source: {{url: '{url}/a.tar.gz', sha256: {}}}", "a".repeat(64));
    project.write("download/recipe.yaml", format_recipe("true", &source));
    project.write("empty/recipe.yaml", "package: {name: empty, version: '1'}");
    for status in [401, 403] {
        server.clear_faults();
        server.inject_fault("/", Fault::Status(status), 100);
        project.run(&format!("build -r recipe -c {url}/channel")).assert_fails_with(CREDENTIALS_MESSAGE);
        project.run("build -r download").assert_fails_with(CREDENTIALS_MESSAGE);
        project
            .run_shell(&format!(
                "rm -rf cache output; diecast build -r empty --remote-cache {url}/c --remote-cache-write"
            ))
            .assert_success()
            .assert_stderr_contains(CREDENTIALS_MESSAGE);
    }
}

#[test]
fn a_private_bucket_serves_builds_locks_and_verification() {
    let identities = r#"{"identities": [{"name": "writer", "actions": ["Admin", "Read", "Write", "List"],
        "credentials": [{"accessKey": "id", "secretKey": "the-secret-key"},
            {"accessKey": "the-key-id", "secretKey": "the-secret-key"}]}]}"#;
    let project = Project::with_script("cp $PREFIX/words $PREFIX/copy", "requirements: {host: [words]}")
        .with_tools()
        .with_file("s3.json", identities);
    project.publish_dependency("words", "1", "echo hello > $PREFIX/words", "requirements: {run_exports: [words]}");
    let script = r#"
        set -x
        echo 'channels: [s3://bucket/a/channel]' > "$HOME/.condarc"
        (! diecast build -r recipe 2>&1) | grep 'there are no credentials'
        (! diecast build -r recipe --override-channels -c s3://id:key@bucket/a 2>&1) | grep 'without credentials'
        export AWS_ACCESS_KEY_ID=the-key-id AWS_SECRET_ACCESS_KEY=the-secret-key
        diecast publish channel --to s3://bucket/a/channel
        rm -r channel cache
        (! AWS_SECRET_ACCESS_KEY=wrong diecast build -r recipe 2>&1) | grep 'go in `AWS_ACCESS_KEY_ID`'

        diecast lock -r recipe
        grep s3://bucket/a/channel/linux-64/words-1- recipe/diecast.lock
        diecast -v build -r recipe --locked 2> build.log
        diecast build -r recipe --offline --force
        diecast inspect --json output/linux-64/demo-*.conda | jq -e '.index.depends == ["words"]'
        diecast sbom output/linux-64/demo-*.conda | grep 'repository_url=s3%3A%2F%2Fbucket%2Fa%2Fchannel'
        mkdir unpacked; (cd unpacked; unzip -q ../output/linux-64/demo-*.conda; tar -xf info-*)
        if grep -rlE 'the-key-id|the-secret-key|X-Amz|127.0.0.1:8333' build.log recipe output unpacked cache; then exit 1; fi

        unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY
        rm -r cache "$HOME/.condarc"
        echo '{"s3://bucket/a": {"S3Credentials": {"access_key_id": "the-key-id", "secret_access_key": "the-secret-key"}}}' > auth.json
        RATTLER_AUTH_FILE=auth.json diecast verify output/linux-64/demo-*.conda
    "#;
    project.run_isolated(&format!("{START_S3}{script}")).assert_success();
}
