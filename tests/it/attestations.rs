//! `publish --sign-key` and `verify --key`, checked with cosign.

use crate::project::Project;

/// `check TYPE INDEX KEY` verifies one bundle of `$package` with cosign, and `print_statement INDEX` prints its statement.
const PRELUDE: &str = r#"
set -x
openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out owner.pem
openssl ecparam -name prime256v1 -genkey | sed 's/$/\r/' > auditor.pem
for name in owner auditor; do openssl pkey -in $name.pem -pubout -out $name.pub; done
name=$(basename output/linux-64/*.conda); package=site/linux-64/$name
check() {
    jq ".[$2]" $package.sigs > bundle.json
    "$TOOLS/cosign" verify-blob-attestation --key $3 --bundle bundle.json --insecure-ignore-tlog --type $1 $package
}
print_statement() { jq -r ".[$1].dsseEnvelope.payload" $package.sigs | base64 -d; }
check_advertised() {
    cmp $package.sigs $package.sigs."$(jq -r '."packages.conda"[].attestations_sha256' site/linux-64/repodata.json)"
    test "$(jq length $package.sigs)" = $1
}
"#;

fn run_with_keys(script: &str) {
    let project = Project::with_script("echo data > $PREFIX/data", "").with_tools();
    project.build("");
    project.run_isolated(&format!("{PRELUDE}{script}")).assert_success();
}

#[test]
fn cosign_accepts_the_attestations_and_refuses_a_changed_package() {
    run_with_keys(
        r#"
        git init -q; git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m first
        export GITHUB_SERVER_URL=https://ci.example GITHUB_REPOSITORY=team/recipes GITHUB_RUN_ID=7 GITHUB_RUN_ATTEMPT=1
        publish="publish output --to site --sign-key owner.pem --channel-url https://me:password@channel.example/c/ --page"
        diecast $publish; diecast $publish
        check_advertised 2; cmp $package output/linux-64/$name; grep -q "$name.sigs" site/index.html
        publish_type=https://schemas.conda.org/attestations-publish-1.schema.json
        check $publish_type 0 owner.pub
        check slsaprovenance1 1 owner.pub
        if check $publish_type 0 auditor.pub; then exit 1; fi
        print_statement 0 | jq -e '.predicate.targetChannel == "https://channel.example/c"'
        print_statement 1 | grep "$(git rev-parse HEAD)" | grep team/recipes/actions/runs/7 | grep "$(date -u +%Y-%m)"

        diecast verify $package --key owner.pub --sign-key auditor.pem | grep 'published to https://channel.example/c'
        check_advertised 3; check slsaprovenance1 2 auditor.pub
        diecast verify $package --key auditor.pub --no-rebuild | grep 'rebuilt with the same bytes'
        diecast publish $package --to mirror; cmp $package.sigs mirror/linux-64/$name.sigs

        echo >> $package
        if check $publish_type 0 owner.pub; then exit 1; fi
        (! diecast verify $package --key owner.pub 2>&1) | grep 'is about another file'
    "#,
    );
}

#[test]
fn missing_and_forged_attestations_and_unusable_keys_are_refused() {
    run_with_keys(
        r#"
        expect_error() { (! diecast "${@:2}" 2>&1) | grep -- "$1"; }
        openssl genpkey -algorithm ED25519 -out other.pem
        expect_error 'not an ECDSA P-256 key' publish output --to site --sign-key other.pem
        expect_error 'expected `PRIVATE KEY`' publish output --to site --sign-key owner.pub
        expect_error 'hosted service' publish output --to quetz+http://127.0.0.1:1/c --sign-key owner.pem
        test ! -e site
        diecast publish output --to site
        expect_error 'has no attestations' verify $package --key owner.pub

        publishers=()
        for key in owner auditor; do "$DIECAST" publish output --to site --sign-key $key.pem & publishers+=($!); done
        for publisher in "${publishers[@]}"; do wait $publisher; done
        check_advertised 4
        rm -r site/.diecast site/*/repodata* $package.sigs.*; diecast index site; check_advertised 4

        openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 | openssl pkey -pubout -out stranger.pub
        expect_error 'is signed with this key' verify $package --key stranger.pub
        jq '.[].dsseEnvelope.payload = "e30="' $package.sigs > forged; mv forged $package.sigs
        expect_error 'invalid signature' verify $package --key owner.pub
    "#,
    );
}
