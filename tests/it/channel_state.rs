//! State that an index update preserves: index timestamps, changes by other indexers, and `v3` records.

use serde_json::{Value, json};

use crate::channels::publish_dep;
use crate::project::{Project, format_recipe};
use crate::server::Server;

const ONE: &str = "one-1-hb0f4dca_0.conda";
const TWO: &str = "two-1-hb0f4dca_0.conda";
const THREE: &str = "three-1-hb0f4dca_0.conda";

fn create_channel() -> Project {
    let project = Project::new();
    for name in ["one", "two", "three"] {
        project.publish_dependency(name, "1", "true", "requirements: {run_exports: [original]}");
    }
    project
}

fn read_json(project: &Project, name: &str) -> Value {
    serde_json::from_str(&project.read(&format!("channel/linux-64/{name}"))).unwrap()
}

fn edit_json(project: &Project, name: &str, filter: &str) {
    project
        .run_shell(&format!("cd channel/linux-64; jq -cj '{filter}' {name} > edited; mv edited {name}"))
        .assert_success();
}

/// Changes `repodata.json` alone, with a jq filter, as another tool would.
pub fn edit_repodata(project: &Project, filter: &str) {
    edit_json(project, "repodata.json", filter);
}

#[track_caller]
fn assert_update_writes_nothing(project: &Project) {
    let list_files = || project.run_shell("find channel -type f -printf '%p %i %C@\\n' | sort").assert_success().stdout;
    let before = list_files();
    project.run("index channel").assert_success();
    assert_eq!(list_files(), before);
}

#[test]
fn changes_by_another_indexer_are_kept_while_the_package_is_unchanged() {
    let project = create_channel();
    edit_repodata(
        &project,
        &format!(
            r#"del(."packages.conda"["{ONE}"]) | .removed = ["{ONE}", "gone-1-0.conda"] | .signatures = {{"a": {{}}}}
            | ."packages.conda"["{TWO}"] += {{"constrains": ["patched"], "indexed_timestamp": 1700000000000}}
            | .info.channel_relations = {{"base": "../base"}}
            | .v3.whl["pure-1-0"] = {{"name": "pure", "version": "1", "build": "0", "build_number": 0, "url": "pure.whl"}}"#
        ),
    );
    edit_json(&project, "run_exports.json", &format!(r#"."packages.conda"["{TWO}"].run_exports.weak = ["three"]"#));
    let expected = read_json(&project, "repodata.json");
    project
        .run_shell("cd channel/linux-64; touch current_repodata.json.bz2 repodata_from_packages.json repodata.json.bz2")
        .assert_success();
    for step in ["true", "rm -r channel/.diecast", "cp -r channel copy; rm -r channel; mv copy channel"] {
        project.run_shell(&format!("{step}; diecast index channel")).assert_success();
        let actual = read_json(&project, "repodata.json");
        for pointer in ["/packages.conda", "/signatures", "/info/channel_relations", "/v3"] {
            assert_eq!(actual.pointer(pointer), expected.pointer(pointer), "{step}: {pointer}");
        }
        assert_eq!(actual["removed"], json!(["gone-1-0.conda", ONE]));
        assert_update_writes_nothing(&project);
    }
    project
        .run_shell("ls channel/linux-64")
        .assert_success()
        .assert_output_lacks(".bz2")
        .assert_output_lacks("from_packages");
    project.run_shell("zstd -dc channel/linux-64/repodata_shards.msgpack.zst | grep -a '[.][.]/base'").assert_success();

    let channel_options =
        format!("--override-channels -c http://{}", Server::start(project.resolve_path("channel")).address);
    project.write("recipe/recipe.yaml", format_recipe("true", "requirements: {host: [two]}"));
    assert_eq!(project.build_package(&channel_options).read_depends(), ["three"]);
    project.write("recipe/recipe.yaml", format_recipe("true", "requirements: {host: [one]}"));
    project.run(&format!("build -r recipe {channel_options}")).assert_fails_with("one");

    project.publish_dependency("two", "1", "touch $PREFIX/changed", "requirements: {run_exports: [original]}");
    let record = &read_json(&project, "repodata.json")["packages.conda"][TWO];
    assert!(record["constrains"].is_null() && record["indexed_timestamp"].as_i64() > Some(1_700_000_000_000));
    assert_eq!(read_json(&project, "run_exports.json")["packages.conda"][TWO]["run_exports"]["weak"][0], "original");
}

#[test]
fn deleting_the_patch_instructions_reverts_them_and_nothing_else() {
    let project = create_channel();
    edit_repodata(&project, r#"."packages.conda"[] += {"depends": ["foreign"], "license": "foreign"}"#);
    project.run("index channel").assert_success();
    let expected = read_json(&project, "repodata.json");
    let changes =
        json!({ "depends": ["own[when=__unix]"], "constrains": ["own"], "license": null, "indexed_timestamp": 1 });
    let instructions = json!({ "packages.conda": { ONE: changes }, "remove": [TWO], "revoke": [THREE] });
    project.write("fixes/linux-64/patch_instructions.json", instructions.to_string());
    project.run("index channel --patches fixes").assert_success().assert_stderr_contains("lists 2 packages");
    let patched = &read_json(&project, "repodata.json")["v3"]["conda"][ONE.trim_end_matches(".conda")];
    assert_eq!(patched["constrains"], json!(["own"]));
    assert_eq!(patched["indexed_timestamp"], expected["packages.conda"][ONE]["indexed_timestamp"]);
    assert_update_writes_nothing(&project);
    project
        .run_shell("rm -r channel/.diecast channel/linux-64/patch_instructions.json; diecast index channel")
        .assert_success();
    assert_eq!(read_json(&project, "repodata.json"), expected);
}

#[test]
fn patches_that_were_applied_without_an_undo_log_are_reverted_too() {
    let instructions = json!({ "packages.conda": { ONE: { "depends": ["patched"] } }, "remove": [TWO] });
    for is_by_diecast in [true, false] {
        let project = create_channel().with_file("channel/linux-64/patch_instructions.json", instructions.to_string());
        project.run("index channel").assert_success();
        edit_repodata(&project, r#"del(.diecast, ."packages.conda"[].indexed_timestamp)"#);
        edit_json(&project, "run_exports.json", "del(.diecast)");
        if is_by_diecast {
            let plain = project.read("channel/linux-64/repodata.json");
            project.write("channel/linux-64/repodata.json.zst", zstd::bulk::compress(plain.as_bytes(), 9).unwrap());
        } else {
            // A change by another indexer is reverted only if it matches the patch instructions.
            project.run("index channel").assert_success();
        }
        project
            .run_shell("rm channel/linux-64/patch_instructions.json; diecast index channel")
            .assert_success()
            .assert_stderr_contains("lists 3 packages");
        assert_eq!(read_json(&project, "repodata.json")["packages.conda"][ONE]["depends"], json!([]));
    }
}

#[test]
fn a_package_listed_without_an_index_timestamp_gets_its_mtime() {
    let project = create_channel();
    edit_repodata(&project, &format!(r#"del(."packages.conda"[].indexed_timestamp, ."packages.conda"["{TWO}"])"#));
    project.run_shell("touch -d @1700000000 channel/linux-64/*.conda; diecast index channel").assert_success();
    project.run_shell("touch channel/linux-64/*.conda; diecast index channel").assert_success();
    let records = &read_json(&project, "repodata.json")["packages.conda"];
    assert_eq!(records[ONE]["indexed_timestamp"], 1_700_000_000_000_i64);
    assert!(
        records[TWO]["indexed_timestamp"].as_i64() > Some(1_700_000_000_000),
        "a newly listed package gets the current time"
    );
}

#[test]
fn a_damaged_index_is_restored_from_its_compressed_copy_or_refused() {
    let project = create_channel();
    let expected = read_json(&project, "repodata.json");
    for damage in ["truncate -s 20 repodata.json", ": > repodata.json", "rm repodata.json", "echo > repodata.json.zst"]
    {
        project.run_shell(&format!("(cd channel/linux-64; {damage}); diecast index channel")).assert_success();
        assert_eq!(read_json(&project, "repodata.json"), expected, "{damage}");
    }
    project
        .run_shell("truncate -s 20 channel/linux-64/repodata.json*; diecast index channel")
        .assert_fails_with("is not valid");
}

#[test]
fn v3_records_are_solved_by_diecast_and_ignored_by_other_clients() {
    let project = Project::new().with_tools();
    publish_dep(&project, "1");
    project.publish_dependency("library", "1", "true", "");
    project.publish_dependency(
        "library",
        "2",
        "true",
        "requirements: {run: ['dep[when=\"__unix\"]', 'absent[when=\"__win\"]']}",
    );
    project.publish_dependency(
        "constrained",
        "1",
        "true",
        "requirements: {run_constraints: ['dep[version=\">9\",when=\"__win\"]']}",
    );
    project.publish_dependency("optional", "1", "true", "requirements: {extras: {full: ['dep >=1']}}");
    project.publish_dependency("user", "1", "true", "requirements: {run: ['optional[extras=[full]]']}");
    project.publish_dependency("flagged", "1", "true", "  flags: [cuda]");
    assert_eq!(project.list_indexed_files("channel"), ["dep-1-hb0f4dca_0.conda", "library-1-hb0f4dca_0.conda"]);
    let repodata = read_json(&project, "repodata.json");
    let revision = &repodata["info"]["repodata_revisions"]["v3"];
    assert_eq!(revision["n_packages"], 5);
    assert_eq!(revision["oldest"], repodata["v3"]["conda"]["library-2-hb0f4dca_0"]["indexed_timestamp"]);
    assert_eq!(repodata["v3"]["conda"]["optional-1-hb0f4dca_0"]["extra_depends"]["full"][0], "dep[version=\">=1\"]");
    assert_update_writes_nothing(&project);

    project.run_shell("cp -r channel flat; rm flat/*/repodata_shards*; cp -r channel own").assert_success();
    let address = Server::start(project.resolve_path("")).address;
    for host in ["library", "user, constrained, flagged"] {
        project.write(
            "recipe/recipe.yaml",
            format_recipe("test -e $PREFIX/version", &format!("requirements: {{host: [{host}]}}")),
        );
        project.build("");
        project.build(&format!("--override-channels -c http://{address}/channel"));
        project.build(&format!("--override-channels -c http://{address}/flat"));
        project.write("empty/noarch/repodata.json", "");
        project.build("--override-channels -c ./empty --output-dir own");
    }

    // The clients fail on the special characters in the project directory's name.
    let client_directory = tempfile::tempdir().unwrap();
    let script = format!(
        r#"cd "$SHORT"; export HOME=$SHORT CONDA_PKGS_DIRS=$SHORT/pkgs NO_PROXY=127.0.0.1
        options="-qy --override-channels -c http://{address}/channel"
        "$TOOLS/micromamba" create $options -r root -p "$PWD/by-micromamba" library
        "$TOOLS/conda" create $options -p "$PWD/by-conda" library
        ls by-micromamba/conda-meta/library-* by-conda/conda-meta/library-*"#
    );
    project.with_env("SHORT", client_directory.path().to_str().unwrap()).run_shell(&script).assert_success();
}
