//! Snapshots of the most common errors. Each message has a span, a cause and a hint.

use regex::Regex;

use crate::project::{CommandOutput, Project};
use crate::server::Server;

const PACKAGE_SECTION: &str = "package:\n  name: demo\n  version: \"1.0\"\n";

fn create_project(sections: &str) -> Project {
    Project::new()
        .with_file("recipe/recipe.yaml", format!("{PACKAGE_SECTION}{sections}\n"))
        .with_env("GITHUB_ACTIONS", "")
}

/// Compares stderr, from the first error or warning to the last hint, with the snapshot `name`.
#[track_caller]
fn assert_message_snapshot(name: &str, project: &Project, output: CommandOutput, exit_code: i32) {
    let stderr =
        output.assert_exit_code(exit_code).stderr.replace(project.resolve_path("").to_str().unwrap(), "[project]/");
    let pattern = Regex::new(r"(?ms)^(error|warning):.*^hint: [^\n]*(\n  diecast [^\n]*)?").unwrap();
    let message = pattern.find(&stderr).unwrap_or_else(|| panic!("no hint in:\n{stderr}")).as_str();
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, message);
    });
}

#[track_caller]
fn assert_error_snapshot(name: &str, project: &Project, arguments: &str) {
    assert_message_snapshot(name, project, project.run(arguments), 1);
}

#[test]
fn errors_in_recipe_files() {
    for (name, sections) in [
        ("misspelled_key", "requirments:\n  host: [zlib]"),
        ("misspelled_variable", "context:\n  version: 1\nabout:\n  summary: Version ${{ verison }}"),
        ("indentation", "build:\n  number: 0\n script: make"),
        ("tab", "build:\n\tnumber: 0"),
        ("colon_in_text", "about:\n  summary: demo: a tool"),
        ("repeated_key", "build:\n  number: 0\nbuild:\n  script: make"),
        ("template_without_dollar", "requirements:\n  build:\n    - {{ compiler('c') }}"),
        ("invalid_requirement", "requirements:\n  host:\n    - zlib >>1"),
        ("misspelled_script", "build:\n  script: instal.sh"),
        ("misspelled_output", "requirements:\n  run:\n    - ${{ pin_subpackage('dem') }}"),
    ] {
        assert_error_snapshot(name, &create_project(sections).with_file("recipe/install.sh", ""), "render -r recipe");
    }
    let project = create_project("").with_file("recipe/recipe.yaml", PACKAGE_SECTION.replace("1.0", "1.0-beta"));
    assert_error_snapshot("dash_in_version", &project, "render -r recipe");
    assert_error_snapshot("no_recipe", &project, "build -r channel");
    let project = create_project("requirements:\n  host:\n    - m2-patch  # [win]");
    assert_message_snapshot("selector_in_recipe_yaml", &project, project.run("render -r recipe"), 0);
    let project =
        create_project("about:\n  summary: ${{ backend }}").with_file("recipe/variants.yaml", "backend: [cpu, gpu]");
    assert_error_snapshot("misspelled_variant", &project, "render -r recipe --variant backend=gpus");
}

#[test]
fn one_run_reports_every_error_but_no_cascading_error() {
    let recipe = "context:\n  version: ${{ nothing }}\npackage:\n  nme: my demo\n  version: ${{ version }}\n\
                  source:\n  url: https://example.org/${{ verison }}.tgz\n  sha256: abc\n\
                  requirments:\n  host:\n    - zlib >>1\n    - if: backend == 'gpu'\n      then: cuda >>2\n\
                  tests:\n  - scrpt: make\nabout:\n  licence: MIT\n";
    let project = create_project("")
        .with_file("recipe/recipe.yaml", recipe)
        .with_file("recipe/variants.yaml", "backend: [cpu, gpu]");
    assert_error_snapshot("all_at_once", &project, "render -r recipe");
    project
        .write("old/meta.yaml", format!("{PACKAGE_SECTION}requirements:\n  host:\n    - a >>1\n  run:\n    - b >>2\n"));
    project.run("render -r old").assert_fails_with("old/meta.yaml:6").assert_stderr_contains("old/meta.yaml:8");
}

#[test]
fn errors_in_requirements() {
    let project = create_project("requirements:\n  host:\n    - zlip");
    project.publish_dependency("zlib", "1.3", "touch $PREFIX/z", "");
    assert_error_snapshot("misspelled_package", &project, "build -r recipe");
    project.publish_dependency("zlib", "1.2", "touch $PREFIX/z", "");
    project.publish_dependency("png", "1.6", "touch $PREFIX/p", "requirements: {run: [zlib >=1.3]}");
    project
        .write("recipe/recipe.yaml", format!("{PACKAGE_SECTION}requirements:\n  host:\n    - png\n    - zlib <1.3\n"));
    assert_error_snapshot("unsolvable_requirement", &project, "build -r recipe");
}

#[test]
fn errors_in_sources() {
    let project = create_project(&format!("source:\n  url: demo.txt\n  sha256: {}", "0".repeat(64)))
        .with_file("recipe/demo.txt", "a");
    assert_error_snapshot("wrong_checksum", &project, "build -r recipe");
    let project =
        create_project("source:\n  path: src\n  patches:\n    - fix.patch").with_file("recipe/src/a", "one\n");
    project.write("recipe/fix.patch", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-uno\n+due\n");
    assert_error_snapshot("patch_does_not_apply", &project, "build -r recipe");
    assert_error_snapshot("missing_source", &create_project("source:\n  path: src"), "build -r recipe");
}

#[test]
fn errors_in_scripts() {
    let project = create_project("build:\n  script: touch demo");
    assert_message_snapshot("empty_package", &project, project.run("build -r recipe"), 0);
    assert_error_snapshot("missing_tool", &create_project("build:\n  script: mycompiler main.c"), "build -r recipe");
    assert_error_snapshot("missing_license", &create_project("about:\n  license_file: LICENSE"), "build -r recipe");

    // The server listens on the host system's loopback interface, which is not the sandbox's.
    let project = create_project("build:\n  script: bash $RECIPE_DIR/download");
    let server = Server::start(project.resolve_path("channel"));
    let connect = format!(": </dev/tcp/{}", server.address.replace(':', "/"));
    project.write("recipe/download", format!("({connect}) 2>&1 | grep -m 1 -o 'Connection refused'; exit 1"));
    assert_error_snapshot("network_disabled", &project, "build -r recipe");

    let script = "echo 'int f(){return 0;}' | gcc -shared -xc - -o libvendor.so; \
                  echo 'int f(); int main(){return f();}' | gcc -xc - -L. -lvendor -o $PREFIX/demo";
    let project = create_project(&format!("build:\n  script: {script}"));
    assert_error_snapshot("missing_library", &project, "build -r recipe");
}

#[test]
fn errors_for_missing_features_of_the_host_system() {
    let project = create_project("build:\n  script: touch $PREFIX/a\ntests:\n  - script: test -e $PREFIX/a");
    let limit = "echo 0 > /proc/sys/user/max_user_namespaces";
    let output =
        project.run_shell(&format!("unshare -Ur bash -c '{limit}; exec \"$DIECAST\" build --sandbox required'"));
    assert_message_snapshot("no_namespaces", &project, output, 1);
    let hide = "mount -t tmpfs none /usr/bin; PATH=";
    let build = "build --target-platform linux-aarch64 --test native-and-emulated";
    let output = project.run_shell(&format!("unshare -Urm bash -c '{hide} exec \"$DIECAST\" {build}'"));
    assert_message_snapshot("no_qemu", &project, output, 1);
}
