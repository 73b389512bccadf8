//! `publish` to a directory, to SeaweedFS as S3, and to mocks of the hosted services.

use crate::planning::create_channel_project;
use crate::project::Project;
use crate::server::Server;

/// Creates a project with sixteen builds of `demo` in `output/`, and a different file with the name of one of them
/// in `other/`.
fn create_built_project() -> Project {
    let script = "head -c 200000 /dev/urandom > $PREFIX/data; echo ${{ n }} > $PREFIX/n";
    let project = Project::with_script(script, "").with_tools();
    project.write("recipe/variants.yaml", format!("n: {:?}", (10..26).collect::<Vec<_>>()));
    project
        .run_shell("diecast build -r recipe; diecast build -r recipe --variant n=10 --force --output-dir other")
        .assert_success();
    project
}

/// `count_listed` checks each repodata format at `$URL` against the files, and prints the number of packages.
const CHECKS: &str = r#"
count_listed() {
    { curl -fs "$URL/linux-64/repodata.json.zst" | zstd -dq; curl -fs "$URL/linux-64/repodata.json"; true; } 2>/dev/null > index.json || true
    jq -r '."packages.conda" | to_entries[] | "\(.key) \(.value.sha256)"' index.json | sort -u | while read -r file sum; do
        curl -fs "$URL/linux-64/$file" | sha256sum | grep -q "$sum" && echo "$file" || exit 1
    done | wc -l
}
set -- output/linux-64/*.conda
diecast publish "$@" --to "$TO" --dry-run | grep -x '16 files to add'
test "$(count_listed)" = 0

kill_count=0
for delay in $(seq 0.005 0.005 0.1) $(seq 0.12 0.04 3); do
    timeout -s KILL "$delay" "$DIECAST" -q publish "${@:1:8}" --to "$TO" && break
    kill_count=$((kill_count + 1))
    count_listed
done
test $kill_count -gt 0
diecast publish "${@:1:8}" --to "$TO"
test "$(count_listed)" = 8

publishers=()
for offset in 9 11 13 15; do "$DIECAST" -q publish "${@:offset:3}" --to "$TO" --page & publishers+=($!); done
for publisher in "${publishers[@]}"; do wait "$publisher"; done
test "$(count_listed)" = 16
test "$(curl -fs "$URL/index.html" | grep -c '\.conda</a>')" = 16

diecast publish output --to "$TO" 2>&1 | grep -x '0 files added'
(! diecast publish other --to "$TO" 2>&1) | grep 'raise the build number'
test "$(count_listed)" = 16

echo 'channels: []' > "$HOME/.condarc"
cd "$SHORT"
export HOME=$SHORT
spec=$(basename "$1" .conda | tr - =)
"$TOOLS/micromamba" create -qy -r root -p "$PWD/by-micromamba" --override-channels -c "$URL" "$spec"
CONDA_PKGS_DIRS=$PWD/pkgs "$TOOLS/conda" create -qy -p "$PWD/by-conda" --override-channels -c "$URL" "$spec"
"$TOOLS/pixi" init -q by-pixi -c "$URL"
"$TOOLS/pixi" add -q --manifest-path by-pixi "$spec"
cmp by-micromamba/data by-conda/data
cmp by-micromamba/data by-pixi/.pixi/envs/default/data
"#;

pub const S3_IDENTITIES: &str = r#"{"identities": [
    {"name": "anonymous", "actions": ["Read"]},
    {"name": "writer", "credentials": [{"accessKey": "id", "secretKey": "the-secret-key"}], "actions": ["Admin", "Read", "Write", "List"]}]}"#;

/// Starts SeaweedFS with the identities in `s3.json`, and sets `TO` and `URL` to a channel in it.
pub const START_S3: &str = r#"
# Its sockets have fixed paths in /tmp, where the servers of concurrent tests would reach each other.
(cd "$TOOLS"; exec unshare --mount sh -c 'mount -t tmpfs tmpfs /tmp && cat > /tmp/s3.json && exec ./weed server -dir=/tmp -ip=127.0.0.1 \
    -master.volumeSizeLimitMB=16 -volume.max=100 -master.raftHashicorp -s3 -s3.config=/tmp/s3.json') <s3.json >weed.log 2>&1 &
retry curl -fs -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u id:the-secret-key http://127.0.0.1:8333/bucket
TO=s3://bucket/a/channel URL=http://127.0.0.1:8333/bucket/a/channel
for name in "${!AWS_@}"; do unset "$name"; done
export AWS_ENDPOINT_URL=http://127.0.0.1:8333
"#;

fn check_publishing(project: Project, setup_script: &str) {
    // The clients fail on the special characters in the project directory's name.
    let client_directory = tempfile::tempdir().unwrap();
    project
        .with_env("SHORT", client_directory.path().to_str().unwrap())
        .run_isolated(&format!("set -x\n{setup_script}\n{CHECKS}"))
        .assert_success();
}

#[test]
fn a_directory_stays_consistent_and_serves_three_clients() {
    check_publishing(create_built_project(), "TO=$SHORT/channel URL=file://$SHORT/channel");
}

#[test]
fn a_bucket_stays_consistent_and_serves_three_clients() {
    let project = create_channel_project();
    let setup_script = r#"
        (! diecast publish output --to $TO 2>&1) | grep 'there are no credentials'
        export AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=the-secret-key
        (! AWS_SECRET_ACCESS_KEY=wrong diecast publish output --to $TO 2>&1) | grep 403

        # A recipe without a script needs no base system to be shared.
        mkdir empty; echo 'package: {name: empty, version: "1"}' > empty/recipe.yaml
        shared="build -r empty --remote-cache s3://bucket/cache --json"
        diecast $shared --remote-cache-write --output-dir first | grep '"built"'
        DIECAST_CACHE_DIR=$SHORT/other-cache diecast $shared --output-dir second | grep '"cached"'

        diecast channel build "$CHANNEL" -c ./channel
        diecast channel publish "$CHANNEL" --to s3://bucket/whole
        rm -r "$CHANNEL/output"
        sed -i 's/^build:/&\n  number: 1/' "$CHANNEL/recipes/top/meta.yaml"
        diecast channel build "$CHANNEL" --to s3://bucket/whole 2>&1 | grep -x '1 package ready'
    "#;
    check_publishing(
        create_built_project()
            .with_file("s3.json", S3_IDENTITIES)
            .with_env("CHANNEL", project.resolve_path("c").to_str().unwrap()),
        &format!("{START_S3}{setup_script}"),
    );
}

#[test]
fn invalid_files_and_targets_are_refused_before_any_upload() {
    let project = Project::with_script("true", "");
    let package = project.build_package("").quote_path();
    project
        .run_shell(&format!(
            "cp {package} renamed-1-0.conda; echo > cut-1-0.conda; mkdir -p cut/noarch; cp cut-1-0.conda cut/noarch"
        ))
        .assert_success();
    for (arguments, message) in [
        ("renamed-1-0.conda --to there", "must be named so"),
        ("cut-1-0.conda --to there", "cannot read the package `cut-1-0.conda`"),
        ("recipe/recipe.yaml --to there", "neither a conda package nor a wheel"),
        ("recipe --to there", "contains no packages"),
        ("--to ftp://user:password@localhost/x", "cannot publish to"),
        ("--to s3://id:password@bucket/x", "without credentials"),
        ("--to s3:/bucket/x", "cannot publish to"),
        ("--to ''", "cannot publish to"),
        ("cut --to there", "cannot read the package `cut/noarch/cut-1-0.conda`"),
        ("--to quetz:channel", "is not of the form"),
        ("--to 'quetz+http://127.0.0.1:1/channel?visibility=public'", "takes no query"),
    ] {
        project
            .run(&format!("publish {package} {arguments}"))
            .assert_fails_with(message)
            .assert_output_lacks("password");
    }
    assert!(!project.resolve_path("there").exists());
}

#[test]
fn hosted_services_receive_each_package_once() {
    let project = create_channel_project().with_tools();
    let script = r#"
        set -x
        python3 "$TESTS/services.py" 8000 the-secret-key &
        diecast channel build c
        echo '# changed' >> c/recipes/base/recipe.yaml
        diecast build -r c/recipes/base -m c/pins.yaml --output-dir other
        sed -i '$s/# changed//' c/recipes/base/recipe.yaml; truncate -s -1 c/recipes/base/recipe.yaml
        retry curl -s http://127.0.0.1:8000
        for target in anaconda/owner artifactory/artifactory/repo cloudsmith/v1/owner/repo2 prefix/one quetz/two; do
            to=${target%%/*}+http://127.0.0.1:8000/${target#*/}
            export {ANACONDA,CLOUDSMITH,PREFIX,QUETZ}_API_KEY=the-wrong-key ARTIFACTORY_TOKEN=the-wrong-key
            (! diecast publish c/output --to $to 2>&1) | grep -E '401|authenticat' | grep -v the-wrong-key
            export {ANACONDA,CLOUDSMITH,PREFIX,QUETZ}_API_KEY=the-secret-key ARTIFACTORY_TOKEN=the-secret-key
            diecast publish c/output/linux-64/base-* --to $to
            diecast channel publish c --to $to 2>&1 | grep -x '3 files added'
            diecast publish c/output --to $to 2>&1 | grep -x '0 files added'
            (! diecast publish other --to $to 2>&1) | grep 'raise the build number'
            diecast channel plan c --to $to --output-dir empty | grep '4 up to date'
            for key in the-wrong-key ''; do
                export {ANACONDA,CLOUDSMITH,PREFIX,QUETZ}_API_KEY=$key ARTIFACTORY_TOKEN=$key
                (! diecast channel plan c --to $to --output-dir empty 2>&1) | grep 401
            done
        done

        export ANACONDA_API_KEY=the-secret-key
        count_packages() { curl -s http://127.0.0.1:8000/visibility | jq "[.[] | select(. == $1)] | length"; }
        test "$(count_packages true) $(count_packages false)" = '0 4'
        curl -fs -H 'Authorization: token the-secret-key' -d '{"public": false}' http://127.0.0.1:8000/package/team/base
        diecast publish c/output/linux-64/base-* --to 'anaconda+http://127.0.0.1:8000/team?visibility=public'
        test "$(count_packages true)" = 0
        diecast publish c/output/linux-64/base-* --to 'anaconda+http://127.0.0.1:8000/other?visibility=public'
        test "$(count_packages true)" = 1
    "#;
    project.run_isolated(script).assert_success();
}

#[test]
fn two_users_of_one_group_share_a_directory() {
    if !rustix::process::geteuid().is_root() {
        eprintln!("skipped: only root can act as two users");
        return;
    }
    let project = Project::new();
    for name in ["one", "two", "three"] {
        project.publish_dependency(name, "1", "true", "");
    }
    let script = r#"
        set -x
        cp "$DIECAST" diecast; chmod 755 .; mkdir -m 777 caches
        run_as() {
            HOME=$PWD/caches DIECAST_CACHE_DIR=$PWD/caches/$1 setpriv --reuid $1 --regid $1 --groups 4000 ./diecast "${@:2}"
        }
        for mode in 2775 770 755; do
            install -d -m $mode -o 4001 -g 4000 $mode
            run_as 4001 publish channel/linux-64/one-* --to $mode --page
        done
        test -z "$(find 755 -perm /022)"
        (! run_as 4002 publish channel/linux-64/two-* --to 755 2>&1) | grep group-writable
        chmod g+w 755
        run_as 4001 index 755
        for mode in 2775 770 755; do
            run_as 4002 publish channel/linux-64/two-* --to $mode
            run_as 4001 publish channel/linux-64/three-* --to $mode
            rm $mode/linux-64/one-*
            run_as 4002 index $mode 2>&1 | grep 'lists 2 packages'
            test -z "$(find $mode -perm /002)"
        done
    "#;
    project.run_shell(script).assert_success();
}

#[test]
fn container_credentials_are_fetched_from_the_configured_url() {
    let credentials = r#"{"AccessKeyId": "pod-id", "SecretAccessKey": "pod-secret", "Token": "pod-session",
        "Expiration": "2999-01-01T00:00:00Z"}"#;
    let project =
        Project::with_script("true", "").with_file("site/credentials", credentials).with_file("token", "pod-token");
    project.build("");
    let server = Server::start(project.resolve_path("site"));
    let url = format!("http://{}", server.address);
    // The server implements no bucket, so only the requests matter.
    project.run_shell(&format!(
        r#"for name in "${{!AWS_@}}"; do unset "$name"; done
        export AWS_ENDPOINT_URL={url} AWS_METADATA_ENDPOINT={url} AWS_CONTAINER_CREDENTIALS_FULL_URI={url}/credentials
        AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=token diecast publish output --to s3://bucket --dry-run"#
    ));
    let requests = server.take_requests();
    assert!(requests[0].starts_with("GET /credentials") && requests[0].contains("pod-token"), "{requests:?}");
    let bucket_request = requests.iter().find(|request| request.contains(" /bucket")).unwrap();
    assert!(bucket_request.contains("Credential=pod-id/") && bucket_request.contains("pod-session"), "{requests:?}");
}
