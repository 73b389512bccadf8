//! Input channels and the output channel.

use crate::channel_state::edit_repodata;
use crate::project::{Project, format_recipe};
use crate::server::{Fault, Server};

/// A build script that records the installed version of `dep` in the file `seen`.
pub const COPY_VERSION: &str = "cp $PREFIX/version $PREFIX/seen";

pub fn publish_dep(project: &Project, version: &str) {
    project.publish_dependency("dep", version, &format!("echo {version} > $PREFIX/version"), "");
}

#[test]
fn a_remote_channel_is_fetched_once_per_run_and_its_changes_are_detected() {
    let project = Project::with_script(&format!("{COPY_VERSION} # ${{{{ n }}}}"), "requirements: {host: [dep]}")
        .with_file("recipe/variants.yaml", "n: [1, 2, 3]");
    let server = Server::start(project.resolve_path("channel"));
    let options = format!("--override-channels -c http://{}", server.address);
    publish_dep(&project, "1");
    assert_eq!(project.build(&options)[2].read_text("seen"), "1");
    let requests = server.take_requests();
    for path in ["/linux-64/repodata_shards", "/linux-64/shards/", "/linux-64/dep-1-"] {
        assert_eq!(requests.iter().filter(|request| request.contains(path)).count(), 1, "{path}");
    }
    publish_dep(&project, "2");
    assert_eq!(project.build(&options)[0].read_text("seen"), "2");
}

#[test]
fn condarc_configures_a_channel_alias_and_mirrors() {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}");
    publish_dep(&project, "1");
    let address = Server::start(project.resolve_path("")).address;
    project.write(
        "home/.condarc",
        format!("\u{feff}channels: [channel/]\r\nchannel_alias: http://{address}\r\n").replace("channel/", "served"),
    );
    project.run_shell("cp -r channel served").assert_success();
    let aliased = project.build_package("");
    project.write(
        "home/.condarc",
        format!("channels: [served]\nmirrored_channels: {{served: ['http://{address}/served']}}"),
    );
    project.run_shell("rm -rf cache").assert_success();
    assert_eq!(project.build_package("").sha256, aliased.sha256, "a mirror's URL must not affect the package");
}

#[test]
fn stored_credentials_are_sent() {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}")
        .with_file("auth.json", r#"{"127.0.0.1": {"BearerToken": "sesame"}}"#);
    publish_dep(&project, "1");
    let server = Server::start(project.resolve_path("channel"));
    project
        .with_env("RATTLER_AUTH_FILE", "auth.json")
        .build(&format!("--override-channels -c http://{}", server.address));
    let requests = server.take_requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.contains("Bearer sesame")), "{requests:?}");
}

#[test]
fn priority_and_exclude_newer_select_the_version() {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}");
    publish_dep(&project, "1");
    project.run_shell("cp -r channel first").assert_success();
    publish_dep(&project, "2");
    edit_repodata(&project, r#"."packages.conda"["dep-1-hb0f4dca_0.conda"].indexed_timestamp = 1600000000000"#);
    project.run("index channel").assert_success();
    let channel_options =
        format!("--override-channels -c http://{}", Server::start(project.resolve_path("channel")).address);
    for (options, version) in [
        ("-c ./first", "1"),
        ("-c ./first --channel-priority disabled", "2"),
        (&channel_options, "2"),
        (&format!("{channel_options} --exclude-newer 2023-01-01"), "1"),
        ("--exclude-newer 2023-01-01", "1"),
        ("--exclude-newer 2023-01-01 --output-dir channel", "2"),
    ] {
        assert_eq!(project.build_package(options).read_text("seen"), version, "{options}");
    }
    project.run("build -r recipe --exclude-newer 2020-06-01").assert_fails_with("published after");
}

#[test]
fn a_spec_can_request_a_channel_whose_file_name_an_earlier_channel_has() {
    let project = Project::new();
    project.publish_dependency("dep", "1", "echo second > $PREFIX/version", "");
    project.run_shell("mkdir site; cp -r channel site/second").assert_success();
    project.publish_dependency("dep", "1", "echo first > $PREFIX/version", "");
    project.run_shell("cp -r channel site/first").assert_success();
    let alias = format!("http://{}", Server::start(project.resolve_path("site")).address);
    let project = project.with_env("CONDA_CHANNEL_ALIAS", &alias);
    for (spec, expected) in [("dep", "first"), ("second::dep", "second"), ("first::dep", "first")] {
        project
            .write("recipe/recipe.yaml", format_recipe(COPY_VERSION, &format!("requirements: {{host: ['{spec}']}}")));
        assert_eq!(
            project.build_package("--override-channels -c first -c second").read_text("seen"),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn the_newest_of_tied_local_builds_is_selected_regardless_of_dependencies() {
    let project = Project::with_script("cp $PREFIX/mode $PREFIX/seen", "requirements: {host: [library]}");
    publish_dep(&project, "1");
    publish_dep(&project, "2");
    let library = format_recipe("echo ${{ mode }} > $PREFIX/mode", "requirements: {run: ['dep ==${{ mode }}']}");
    project.write("library/recipe.yaml", library.replace("name: demo", "name: library"));
    let build_library = |mode: &str| {
        project.write("library/variants.yaml", format!("mode: ['{mode}']"));
        project.run("build -r library").assert_success();
    };
    build_library("2");
    let first = project.build_package("");
    build_library("1");
    assert_eq!(project.build_package("").read_text("seen"), "1");

    let read_index_inode = || project.run_shell("stat -c %i output/linux-64/repodata.json").assert_success().stdout;
    build_library("2");
    let inode = read_index_inode();
    build_library("2");
    assert_eq!(read_index_inode(), inode, "a repeated build writes nothing");
    let repeated = project.build_package("");
    assert_eq!(repeated.sha256, first.sha256, "the index timestamp must not affect the package");
    assert!(!repeated.was_built());

    build_library("1");
    assert_eq!(project.build_package("").read_text("seen"), "1");
    build_library("2', '1");
    assert_eq!(
        project.build_package("").read_text("seen"),
        "2",
        "dependency versions break a tie between builds of one run"
    );
}

#[test]
fn a_conditional_constraint_applies_only_if_its_condition_is_true() {
    let project = Project::new();
    publish_dep(&project, "1");
    publish_dep(&project, "2");
    project.publish_dependency("switch", "1", "true", "");
    for (condition, other, expected) in [
        ("__win", "", "2"),
        ("__win or __unix", "", "1"),
        ("switch and __unix", "", "2"),
        ("switch and __unix", "switch", "1"),
    ] {
        let constraint = format!("requirements: {{run_constraints: ['dep[version=\"<2\",when=\"{condition}\"]']}}");
        project.publish_dependency("limit", "1", "true", &constraint);
        project.write(
            "recipe/recipe.yaml",
            format_recipe(COPY_VERSION, &format!("requirements: {{host: [dep, limit, {other}]}}")),
        );
        assert_eq!(project.build_package("").read_text("seen"), expected, "{condition}, {other}");
    }
}

#[test]
fn an_unsolvable_requirement_is_traced_to_its_line() {
    let project = Project::with_script("true", "requirements:\n  host:\n    - dep >=9");
    publish_dep(&project, "1");
    project.run("build -r recipe").assert_fails_with("dep >=9").assert_stderr_contains("recipe.yaml:7:7");
    project.write("recipe/recipe.yaml", format_recipe("true", "requirements: {host: [dap]}"));
    project.run("build -r recipe").assert_fails_with("did you mean `dep`?");
    project.run("build -r recipe -c ./home").assert_fails_with("is not a channel");
}

#[test]
fn the_index_is_updated_for_replaced_deleted_and_corrupt_files() {
    let project = Project::new();
    publish_dep(&project, "1");
    publish_dep(&project, "2");
    project.write("recipe/recipe.yaml", project.read("dependency/recipe.yaml").replace("echo 2", "echo other"));
    project.run_shell("diecast build -r recipe; cat output/linux-64/*.conda > channel/linux-64/dep-2-hb0f4dca_0.conda; rm channel/linux-64/dep-1-*").assert_success();
    project
        .run_shell("echo junk > channel/linux-64/bad-1-0.conda; diecast index channel")
        .assert_fails_with("bad-1-0.conda");
    assert_eq!(project.list_indexed_files("channel"), ["dep-2-hb0f4dca_0.conda"]);
}

#[test]
fn a_missing_compiler_is_not_treated_as_a_misspelling() {
    let project = Project::with_script("true", "requirements:\n  build:\n    - ${{ compiler('cuda') }}");
    project.publish_dependency("rust_linux-64", "1", "true", "");
    project.run("build -r recipe").assert_fails_with("<language>_compiler").assert_output_lacks("rust_linux-64");
}

/// Creates the channels `site/a`, `site/b` and `site/c`, where `dep` installs the channel's name as its version file.
fn create_related_channels() -> Project {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}");
    for name in ["a", "b", "c"] {
        project.publish_dependency("dep", "1", &format!("echo {name} > $PREFIX/version"), "");
        project.run_shell(&format!("mkdir -p site; cp -r channel site/{name}")).assert_success();
    }
    project.with_file("home/.condarc", "")
}

fn declare_relations(project: &Project, channel: &str, relations: &str) {
    let path = format!("site/{channel}/linux-64/repodata.json");
    let mut repodata: serde_json::Value = serde_json::from_str(&project.read(&path)).unwrap();
    repodata["info"]["channel_relations"] = yaml_serde::from_str(relations).unwrap();
    project.write(&path, repodata.to_string());
    project.run(&format!("index site/{channel}")).assert_success();
}

#[test]
fn channel_relations_add_channels_without_changing_the_order_of_the_user() {
    let project = create_related_channels();
    let server = Server::start(project.resolve_path("site"));
    for (relations_of_a, relations_of_b, names, expected) in [
        ("{}", "{}", "a", "a"),
        ("{base: ../b}", "{}", "a", "b"),
        ("{base: ../b}", "{}", "a b", "a"),
        ("{base: ../b}", "{}", "c a", "c"),
        ("{base: ../b}", "{base: ../c}", "a", "c"),
        ("{overrides: ../b}", "{base: ../c}", "a", "a"),
    ] {
        declare_relations(&project, "a", relations_of_a);
        declare_relations(&project, "b", relations_of_b);
        for base_url in ["./site".to_owned(), format!("http://{}", server.address)] {
            let options: String = names.split(' ').map(|name| format!(" -c {base_url}/{name}")).collect();
            let actual = project.build_package(&options).read_text("seen");
            assert_eq!(actual, expected, "{relations_of_a}, {relations_of_b},{options}");
        }
    }
    declare_relations(&project, "a", "{base: ../b}");
    project.run_shell("diecast lock -r recipe -c ./site/a; rm -rf cache output").assert_success();
    assert_eq!(project.build_package("-c ./site/a --locked").read_text("seen"), "c");
    project.run_shell("rm recipe/diecast.lock").assert_success();
    project.write("home/.condarc", "channel_relations_max_depth: 0");
    assert_eq!(project.build_package("-c ./site/a").read_text("seen"), "a");
}

#[test]
fn a_missing_related_channel_is_skipped_and_a_forbidden_one_is_an_error() {
    let project = create_related_channels();
    declare_relations(&project, "a", "{base: ../absent}");
    let server = Server::start(project.resolve_path("site"));
    let command = format!("build -r recipe -c http://{}/a", server.address);
    project.run(&command).assert_success().assert_stderr_contains("/absent` in the `channel_relations`");
    server.inject_fault("/absent/", Fault::Status(403), 100);
    project.run(&command).assert_fails_with("403");
}

#[test]
fn invalid_channel_relations_are_errors() {
    let project = create_related_channels();
    declare_relations(&project, "b", "{base: ../c}");
    for (relations, variables, expected) in [
        ("{base: ../b, overrides: ../c}", "", "form a cycle"),
        ("{base: ../b, overrides: ../b/}", "", "as `base` and as `overrides`"),
        ("{base: b}", "", "starts with `../`"),
        ("{base: ../b}", "CONDA_CHANNEL_RELATIONS_MAX_DEPTH=1", "exceed `channel_relations_max_depth` (1)"),
        ("{base: ../b}", "CONDA_DENYLIST_CHANNELS=./site/c", "denylist_channels"),
    ] {
        declare_relations(&project, "a", relations);
        project.run_shell(&format!("{variables} diecast build -r recipe -c ./site/a")).assert_fails_with(expected);
    }
}
