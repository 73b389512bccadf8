//! `yank`, the publish log, `channel query`, and channels at a plain URL.

use serde_json::{Value, json};

use crate::planning::{add_recipe, create_channel_project};
use crate::project::Project;
use crate::server::Server;

/// Adds a stand-in for Python to `channel/`, which is enough to assemble wheels without modules.
pub fn publish_python(project: &Project) {
    project.publish_dependency("python", "3.12.0", "mkdir $PREFIX/bin; ln -s /usr/bin/python3 $PREFIX/bin/python", "");
}

/// A script that assembles a pure wheel with the file `PKG_NAME.txt`, which contains `text`.
pub fn format_wheel_script(text: &str) -> String {
    format!(
        "info=tree/$PKG_NAME-1.0.dist-info; mkdir -p $info; echo {text} > tree/$PKG_NAME.txt
         printf 'Metadata-Version: 2.1\\nName: %s\\nVersion: 1.0\\n' $PKG_NAME > $info/METADATA
         printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > $info/WHEEL"
    )
}

/// Publishes `first` and `second` to `published/`. They have wheels and the same build string, and `second` needs `first`.
fn create_wheel_channel() -> Project {
    let project = Project::new().with_file("c/channel.yaml", "recipes: recipes/*\npublish: ../published\npage: true");
    publish_python(&project);
    for (name, run) in [("first", ""), ("second", "first >=1")] {
        let sections = format!("  string: b0\n  wheel: {{tree: tree}}\nrequirements: {{host: [python], run: [{run}]}}");
        add_recipe(&project, name, &format_wheel_script(name), &sections);
    }
    project.run_shell("diecast channel build c; DIECAST_PUBLISHER=owner diecast channel publish c").assert_success();
    project
}

fn read_repodata(project: &Project) -> Value {
    serde_json::from_str(&project.read("published/linux-64/repodata.json")).unwrap()
}

fn is_wheel_yanked(project: &Project, name: &str) -> bool {
    project.read(&format!("published/simple/default/{name}/index.html")).contains("data-yanked")
}

#[test]
fn a_yank_survives_every_update_until_it_is_undone() {
    let project = create_wheel_channel();
    let original = read_repodata(&project);
    let yank = "yank first-1.0-b0.conda --from published --reason '<b>\"wrong\"'";
    project.run(&format!("{yank} --dry-run")).assert_success().assert_stdout_contains("2 files to yank");
    assert_eq!(read_repodata(&project), original);
    project.run(yank).assert_success().assert_stderr_contains("second-1.0-b0.conda  needs `first >=1`, which no other");
    for update in [
        "true",
        "rm -r published/.diecast published/*/repodata*; diecast index published",
        "diecast publish c/output --to published 2>&1 | grep 'is yanked'",
        "mkdir -p fixes/linux-64; echo {} > fixes/linux-64/patch_instructions.json; diecast index published --patches fixes",
        "mv published/publish-log.jsonl .; diecast index published; mv publish-log.jsonl published",
    ] {
        project.run_shell(update).assert_success();
        assert_eq!(project.list_indexed_files("published"), ["second-1.0-b0.conda"], "{update}");
        assert_eq!(
            [is_wheel_yanked(&project, "first"), is_wheel_yanked(&project, "second")],
            [true, false],
            "{update}"
        );
    }
    project
        .run_shell("diecast index published; ls published/linux-64/first-* published/simple/*/first/*.whl")
        .assert_success();
    assert!(project.read("published/index.html").contains("Yanked: &#60;b&#62;&#34;wrong&#34;"));

    project.run("yank published/linux-64/first-1.0-b0.conda --from published --undo").assert_success();
    assert_eq!((project.list_indexed_files("published").len(), is_wheel_yanked(&project, "first")), (2, false));
    let events = project.run("channel log c --json").assert_success().parse_json();
    let actions = Vec::from_iter(events.as_array().unwrap().iter().map(|event| event["action"].as_str().unwrap()));
    assert_eq!((actions, &events[0]["user"]), (vec!["publish", "yank", "unyank"], &json!("owner")));
    assert_eq!(events[1]["files"][0]["sha256"], original["packages.conda"]["first-1.0-b0.conda"]["sha256"]);
}

#[test]
fn an_undo_restores_the_record_and_wheels_are_found_without_a_log() {
    let project = create_wheel_channel();
    let original = read_repodata(&project);
    project
        .run_shell("rm published/publish-log.jsonl; diecast yank second-1.0-b0 --from published --reason a")
        .assert_success();
    assert_eq!([is_wheel_yanked(&project, "first"), is_wheel_yanked(&project, "second")], [false, true]);
    project.run("yank second-1.0-b0 --from published --undo").assert_success();
    assert_eq!(read_repodata(&project), original);

    project
        .run_shell(
            "rm published/simple/default/first/*.whl; rm -r published/simple/default/second; diecast index published",
        )
        .assert_success();
    assert!(!project.read("published/simple/default/first/index.html").contains(".whl"));
    assert!(!project.read("published/simple/default/index.html").contains("second"));
    assert!(!project.read("published/index.html").contains(".whl"));
}

#[test]
fn invalid_yanks_change_nothing() {
    let project = create_wheel_channel();
    let log = project.read("published/publish-log.jsonl");
    for (arguments, message) in [
        ("first-1.0-b0.conda frist-1.0-b0.conda --from published", "did you mean `first-1.0-b0.conda`"),
        ("noarch/first-1.0-b0.conda --from published", "has no file"),
        ("first-1.0-b0.conda --from missing", "nothing is published"),
        ("first-1.0-b0.conda --from quetz+http://127.0.0.1:1/channel", "a hosted service or a plain URL has no call"),
    ] {
        project.run(&format!("yank {arguments} --reason a")).assert_fails_with(message);
    }
    assert!(!project.resolve_path("missing").exists() && project.read("published/publish-log.jsonl") == log);
    for (line, message) in [("{\"version\": 2}", "a newer diecast"), ("{\"vers", "line 2 of `publish-log.jsonl`")] {
        project.write("published/publish-log.jsonl", format!("{log}{line}"));
        project.run("index published").assert_fails_with(message);
    }
}

#[test]
fn a_query_finds_build_inputs_and_dependents_also_over_http() {
    let project = create_channel_project();
    project.run_shell("diecast channel build c; diecast channel publish c").assert_success();
    let url = format!("http://{}", Server::start(project.resolve_path("published")).address);
    let list_names = |arguments: &str| {
        let matches = project.run(&format!("channel query {arguments} --json")).assert_success().parse_json();
        Vec::from_iter(matches.as_array().unwrap().iter().map(|found| found["name"].as_str().unwrap().to_owned()))
            .join(" ")
    };
    for channel in ["c", "published", &url] {
        assert_eq!(list_names(&format!("{channel} --built-with 'base <2'")), "middle");
        assert_eq!(list_names(&format!("{channel} --built-with 'base >=2' --depends-on base")), "user");
    }
    // The cache of an earlier diecast lacks the inputs.
    let script =
        "cd published/.diecast; jq '.packages[][1] |= del(.built_with)' linux-64.json > old; mv old linux-64.json";
    project.run_shell(script).assert_success();
    assert_eq!(list_names("c --built-with middle"), "top");
    project.run("channel query missing --built-with base").assert_fails_with("nothing is published");

    project
        .run(&format!("channel plan c --to {url} --output-dir empty"))
        .assert_success()
        .assert_stdout_contains("4 up to date");
    project.run(&format!("channel publish c --to {url} --dry-run")).assert_fails_with("cannot publish to");
}

#[test]
fn neither_a_copy_of_the_channel_nor_the_other_format_lists_a_yanked_build() {
    let project = create_wheel_channel();
    project.run("yank first-1.0-b0.conda --from published --reason wrong").assert_success();
    project.run("publish published --to mirror").assert_success();
    assert_eq!(project.list_indexed_files("mirror"), ["second-1.0-b0.conda"]);

    project.run("build -r c/recipes/first -c ./channel --package-format tar-bz2 --output-dir other").assert_success();
    project
        .run("publish other --to published")
        .assert_success()
        .assert_stderr_contains("first-1.0-b0.tar.bz2` is yanked");
    assert_eq!(read_repodata(&project)["packages"], json!({}));
    project.run("yank first-1.0-b0 --from published --undo").assert_success();
    assert!(read_repodata(&project)["packages"]["first-1.0-b0.tar.bz2"].is_object());
}
