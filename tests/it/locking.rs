//! `lock`, `--locked` and `--offline`.

use crate::channels::publish_dep;
use crate::project::{Project, compute_sha256, format_recipe};
use crate::server::Server;

const SCRIPT: &str = "cat $PREFIX/version $PREFIX/other > $PREFIX/seen # ${{ n }}";

fn publish_both(project: &Project, version: &str) {
    publish_dep(project, version);
    project.publish_dependency("other", version, &format!("echo {version} > $PREFIX/other"), "");
}

fn create_locked_project() -> Project {
    let project = Project::with_script(
        SCRIPT,
        "requirements: {host: [dep, other]}\ntests: [{script: 'grep 1 $PREFIX/other', requirements: {run: [other]}}]",
    );
    project.write("recipe/variants.yaml", "n: [1, 2]");
    publish_both(&project, "1");
    project.run("lock -r recipe").assert_success();
    publish_both(&project, "2");
    project
}

#[test]
fn a_lock_file_pins_builds_and_tests_until_it_is_updated() {
    let project = create_locked_project();
    let text = project.read("recipe/diecast.lock");
    assert!(text.contains("version: 1") && !text.contains(project.resolve_path("").to_str().unwrap()), "{text}");
    assert_eq!(project.build("--locked")[1].read_text("seen"), "1\n1");
    project.run("lock -r recipe").assert_success();
    assert_eq!(project.read("recipe/diecast.lock"), text);
    project
        .run("lock -r recipe --update dep")
        .assert_success()
        .assert_stderr_contains("- linux-64/dep-1")
        .assert_stderr_contains("+ linux-64/dep-2")
        .assert_output_lacks("other");
    assert_eq!(project.build("")[0].read_text("seen"), "2\n1");
    project.run("lock -r recipe --update").assert_success();
    assert_eq!(project.build("--test skip")[0].read_text("seen"), "2\n2");
    project.run("lock -r recipe --update dap").assert_fails_with("did you mean `dep`?");
}

#[test]
fn a_lock_file_does_not_change_the_package() {
    let project = Project::with_script("true", "requirements: {host: [dep]}");
    publish_dep(&project, "1");
    let unlocked = project.build_package("").sha256;
    project.run("lock -r recipe").assert_success();
    assert_eq!(project.build_package("--force --locked").sha256, unlocked);
}

#[test]
fn a_stale_lock_file_reports_the_changed_requirements() {
    Project::with_script("true", "").run("build -r recipe --locked").assert_fails_with("diecast.lock` does not exist");
    let project = create_locked_project();
    project.write("recipe/recipe.yaml", format_recipe(SCRIPT, "requirements: {host: [dep >=2, other]}"));
    project.run("build -r recipe --locked").assert_fails_with("now asks for `dep >=2`, and no longer asks for `dep`");
    project.run("build -r recipe").assert_success().assert_stderr_contains("warning: the lock file is out of date");
    assert_eq!(project.build("")[0].read_text("seen"), "2\n1", "the other packages keep their locked versions");
}

#[test]
fn a_lock_file_may_have_any_line_endings_but_no_unknown_version() {
    let project = create_locked_project();
    let text = project.read("recipe/diecast.lock");
    project.write("recipe/diecast.lock", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    project.build("--locked");
    project.write("recipe/diecast.lock", text.replace("version: 1", "version: 99"));
    project.run("build -r recipe").assert_fails_with("format version 99");
    project.write("recipe/diecast.lock", format!("{text}<<<<<<< ours\n"));
    project.run("build -r recipe").assert_fails_with("cannot read the lock file");
}

#[test]
fn a_lock_pins_a_branch_and_a_file_without_a_checksum() {
    let project = Project::new().with_file("site/data", "old");
    let address = Server::start(project.resolve_path("site")).address;
    project.run_shell("git init -q repo; cd repo; echo old > v; git add .; git commit -qm 1").assert_success();
    project.write("recipe/meta.yaml", format!("package: {{name: demo, version: 1}}\nsource: [{{git_url: ../repo}}, {{url: 'http://{address}/data'}}]\nbuild: {{script: cat v data > $PREFIX/seen}}"));
    project
        .run_shell("diecast lock -r recipe; echo new > site/data; cd repo; echo new > v; git commit -qam 2")
        .assert_success();
    assert_eq!(project.build_package("--locked").read_text("seen"), "old\nold");
    project.run_shell("rm -rf cache; diecast build -r recipe").assert_fails_with("has changed");
}

#[test]
fn after_one_online_run_offline_needs_no_network() {
    let project = Project::new().with_file("channel/data", "x");
    let server = Server::start(project.resolve_path("channel"));
    let source = format!(
        "source: {{url: 'http://{}/data', sha256: {}}}",
        server.address,
        compute_sha256(&project.resolve_path("channel/data"))
    );
    project.write(
        "recipe/recipe.yaml",
        format_recipe(
            "cp data $PREFIX",
            &format!("{source}\nrequirements: {{host: [dep], run: [dep]}}\ntests: [{{script: 'true'}}]"),
        ),
    );
    publish_dep(&project, "1");
    let options = format!("--override-channels -c http://{} --force", server.address);
    project.run(&format!("build -r recipe {options} --offline")).assert_fails_with("is not in the cache");
    let online = project.build_package(&options).sha256;
    server.take_requests();
    assert_eq!(project.build_package(&format!("{options} --offline")).sha256, online);
    assert!(server.take_requests().is_empty());
}
