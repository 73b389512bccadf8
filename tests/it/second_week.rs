//! The life of a channel after its first publication, as real clients see it: a moved pin, a yank and a second machine.
//! Each step is killed at several points, and then run twice at once.

use crate::planning::add_recipe;
use crate::project::Project;
use crate::publishing::{S3_IDENTITIES, START_S3};
use crate::withdrawals::{format_wheel_script, publish_python};

const STORY: &str = r#"
run_step() {
    local kill_count=0
    for delay in 0.01 0.02 0.03 0.045 0.06 0.08 0.11 0.15 0.2 0.3 0.45; do
        timeout -s KILL $delay "$DIECAST" -q "$@" && break
        test $? = 137; kill_count=$((kill_count + 1))
    done
    test $kill_count -gt 0
    "$DIECAST" -q "$@" & local other=$!
    diecast -q "$@"; wait $other
}
release() {
    test -z "$BUMP" || run_step channel bump c --to $TO
    run_step channel build c --to $TO
    run_step channel publish c --to $TO
}
# Prints what each client installs.
install_all() (
    cd "$(mktemp -d -p "$SHORT")"; export HOME=$PWD
    "$TOOLS/micromamba" create -qy -r root -p "$PWD/micromamba" --override-channels -c $URL top >&2
    CONDA_PKGS_DIRS=$PWD/pkgs "$TOOLS/conda" create -qy -p "$PWD/conda" --override-channels -c $URL top >&2
    links="--no-index --find-links $URL/simple/default/core/links.html"
    test "${URL#file:}" = $URL || links="--index-url $URL/simple/default"
    "$TOOLS/pip" install -q --no-cache-dir $links --target pip core >&2
    "$TOOLS/uv" pip install -q --no-cache --python "$TOOLS/python" $links --target uv core >&2
    cat {micromamba,conda}/top.txt {pip,uv}/core.txt | xargs
)

release
echo 'word: [two]' > c/pins.yaml
release
test "$(install_all)" = 'two two two two'

rebuilds=$(diecast channel plan c --to $TO --json | jq -r '.[] | "\(.subdir)/\(.name)-\(.version)-\(.build_string).conda"')
run_step yank $rebuilds --from $TO --reason 'wrong results'

# The second machine has the yanked files too.
mkdir second; cp -r c/output second/
(cd second; export DIECAST_CACHE_DIR=$PWD/cache DIECAST_PUBLISHER=second; run_step publish output ../channel/linux-64/extra-* --to $TO; diecast index $TO)
test "$(install_all)" = 'one one one one'
curl -fs $URL/simple/default/core/index.html | grep -c 'data-yanked="wrong results"' | grep -x 1
for file in $rebuilds; do curl -fs $URL/$file | cmp - second/output/$file; done

(diecast channel plan c --to $TO --json || true) | jq -e 'length == 2 and all(.reason != null)'
release
test "$(curl -fs $URL/linux-64/repodata.json | jq -c '[."packages.conda"[] | select(.name != "extra") | .build_number] | sort')" = '[0,0,2,2]'
diecast channel log $TO --json > log.json
test "$(jq '[.[] | select(.action == "publish") | .files[].path] | unique | length' log.json)" = 10
test "$(jq -c '[.[] | select(.action == "yank") | .files | length]' log.json)" = '[3]'
"#;

fn tell_story(build_numbers: &str, setup_script: &str) {
    // The clients fail on the special characters in the project directory's name.
    let client_directory = tempfile::tempdir().unwrap();
    let project = Project::new()
        .with_tools()
        .with_env("SHORT", client_directory.path().to_str().unwrap())
        .with_file("s3.json", S3_IDENTITIES)
        .with_file("c/pins.yaml", "word: [one]")
        .with_file(
            "c/channel.yaml",
            format!("recipes: recipes\npins: pins.yaml\nwheel_index: []\npage: true\nbuild_numbers: {build_numbers}"),
        )
        .with_file(
            "c/recipes/top/meta.yaml",
            "package: {name: top, version: '1.0'}\nbuild:\n  number: 0\n  script: cp $PREFIX/word $PREFIX/top.txt\nrequirements: {host: [core]}",
        );
    publish_python(&project);
    project.publish_dependency("extra", "1", "true", "");
    let script = format!("echo ${{{{ word }}}} > $PREFIX/word; {}", format_wheel_script("${{ word }}"));
    add_recipe(&project, "core", &script, "  wheel: {tree: tree}\nrequirements: {host: [python]}");
    project.run_isolated(&format!("set -x\n{setup_script}\n{STORY}")).assert_success();
}

#[test]
fn a_directory_with_bumped_recipes_serves_rebuilds_and_keeps_yanks() {
    tell_story("recipe", "BUMP=yes TO=$SHORT/channel URL=file://$SHORT/channel");
}

#[test]
fn a_bucket_with_automatic_build_numbers_serves_rebuilds_and_keeps_yanks() {
    tell_story("auto", &format!("{START_S3}\nexport AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=the-secret-key"));
}
