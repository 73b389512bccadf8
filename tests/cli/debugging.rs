//! `debug`, and the `debug` command line that a failed build suggests.

use crate::project::{CommandOutput, Project, format_recipe};

/// Returns the command below the hint of a failed build.
fn find_debug_command(output: &CommandOutput) -> &str {
    output.stderr.lines().map(str::trim).find(|line| line.starts_with("diecast debug")).unwrap()
}

#[test]
fn a_failed_build_prints_the_command_that_debugs_the_same_build() {
    let project =
        Project::with_script("echo ${{ backend }} $GIVEN $(cat /data/a) > seen; test ${{ backend }} = cpu", "")
            .with_file("my pins.yaml", "backend: [cpu, gpu, mkl]")
            .with_file("data/a", "mounted")
            .with_env("GIVEN", "passed");
    let options = "-m 'my pins.yaml' --variant backend=cpu,gpu --env GIVEN --mount data:/data --output-dir out";
    let failed = project.run(&format!("build {options}")).assert_exit_code(1);
    project
        .run_shell(&format!("{} -- cat seen", find_debug_command(&failed)))
        .assert_success()
        .assert_stdout_contains("gpu passed mounted");
    project.run("debug -m 'my pins.yaml'").assert_fails_with("--build 'demo linux-64 backend=mkl'");
}

#[test]
fn the_command_names_a_staging_output() {
    let recipe = "outputs:\n- {staging: {name: demo}, build: {script: touch staged; false}}\n\
                  - {package: {name: demo, version: 1}, inherit: demo, build: {script: touch later}}";
    let project = Project::new().with_file("recipe/recipe.yaml", recipe);
    project
        .run_shell(&format!("{} -- ls", find_debug_command(&project.run("build").assert_exit_code(1))))
        .assert_success()
        .assert_stdout_contains("staged")
        .assert_output_lacks("later");
}

#[test]
fn edits_become_a_patch_that_fixes_the_build_and_excludes_changes_by_the_script() {
    let script =
        "echo more >> touched; echo made > product; grep fixed 'sub/é b'; test ! -e gone; cp new empty dos $PREFIX";
    let project = Project::with_script(script, "source: {path: ../src}")
        .with_file("src/sub/é b", "one\nbroken")
        .with_file("src/touched", "")
        .with_file("src/dos", "a\r\nb\r\nd\r\n")
        .with_file("src/gone", "x\n")
        .with_file("src/blob", "\0");
    let edits = r#"sed -i s/broken/fixed/ sub/*; rm gone; echo hi > new; chmod +x new; touch empty; sed -i s/b/c/ dos; echo >> blob; printf "\0" > a.o; cd sub; run-script"#;
    let debug = format!("debug --after-script --save-patch recipe/fix.patch -- bash -c '{edits}'");
    project
        .run(&debug)
        .assert_success()
        .assert_stderr_contains("your edits are in `recipe/fix.patch`")
        .assert_stderr_contains("`blob` is binary")
        .assert_output_lacks("a.o");
    let patch = project.read("recipe/fix.patch");
    assert!(!patch.contains("touched") && !patch.contains("product"), "{patch}");
    project.run(&debug).assert_fails_with("exists already");

    let recipe = project.read("recipe/recipe.yaml").replace("../src", "../src, patches: [fix.patch]");
    project.write("recipe/recipe.yaml", recipe);
    let package = project.build_package("");
    assert_eq!(["new", "empty", "dos"].map(|name| package.read_text(name)), ["hi", "", "a\r\nc\r\nd"]);
    assert_eq!(package.read_mode("new"), 0o755);
}

#[test]
fn edits_in_a_shell_are_saved_by_default() {
    let project = Project::with_script("true", "source: {path: ../src}").with_file("src/a", "old\n");
    project.run("debug -- cat a").assert_success().assert_output_lacks("patch");
    let sessions = [("auto", "debug.patch"), ("copies", "debug-2.patch")];
    for (sandbox, _) in sessions {
        project
            .run_shell(&format!("echo 'echo {sandbox} > a; exit 3' | diecast debug --sandbox {sandbox}"))
            .assert_exit_code(3);
    }
    for (sandbox, patch) in sessions {
        assert!(project.read(&format!("output/logs/{patch}")).ends_with(&format!("-old\n+{sandbox}\n")));
    }
}

#[test]
fn standard_output_has_only_what_the_script_and_the_command_print() {
    let output = Project::with_script("false", "").run("debug --after-script -- echo data").assert_success();
    assert_eq!(output.assert_stderr_contains("the script ended with status 1").stdout, "data\n");
}

#[test]
fn a_patch_that_fails_is_applied_in_part_and_saved_with_the_edits() {
    let first_patch = "--- a/first\n+++ b/first\n@@ -1 +1 @@\n-old\n+new\n";
    let stale_patch = "Subject: port\n\n--- a/list\n+++ b/list\n@@ -1,2 +1,2 @@\n-1\n+one\n 2\n\
                       @@ -8,2 +8,2 @@\n 8\n-stale\n+nine\n--- a/other\n+++ b/other\n@@ -1 +1 @@\n-old\n+new\n";
    let source = "source: {path: ../src, patches: [first.patch, stale.patch, last.patch]}";
    let project = Project::with_script("cp first list other last $PREFIX", source)
        .with_file("src/list", "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
        .with_file("recipe/first.patch", first_patch)
        .with_file("recipe/stale.patch", stale_patch)
        .with_file("recipe/last.patch", first_patch.replace("first", "last"));
    for name in ["first", "other", "last"] {
        project.write(&format!("src/{name}"), "old\n");
    }
    project.run("build").assert_fails_with("`stale.patch` does not apply");
    let output = project
        .run("debug -- bash -c 'cat first other last; head -1 list; cat $BUILD_DIR/scripts/rejected.patch'")
        .assert_success()
        .assert_stderr_contains("`stale.patch` does not apply, so these are skipped: `last.patch`")
        .assert_stderr_contains("-stale\n");
    let rejects = "Subject: port\n\n--- a/list\n+++ b/list\n@@ -8,2 +8,2 @@\n 8\n-stale\n+nine\n";
    assert_eq!(output.stdout, format!("new\nnew\nold\none\n{rejects}"));

    project
        .run("debug --save-patch ported.patch -- sed -i s/9/nine/ list")
        .assert_success()
        .assert_stderr_contains("replace `stale.patch` with it");
    project.write("recipe/stale.patch", project.read("ported.patch"));
    let package = project.build_package("");
    assert_eq!(["first", "other", "last"].map(|name| package.read_text(name)), ["new"; 3]);
    assert_eq!(package.read_text("list"), "one\n2\n3\n4\n5\n6\n7\n8\nnine");
}

#[test]
fn the_shell_opens_in_the_needed_output_whose_patch_fails() {
    let recipe = "package: {name: top, version: '1'}\nsource: {path: ../src, patches: [stale.patch]}\n\
                  outputs: [{name: part, build: {script: 'true'}}]";
    Project::new()
        .with_file("recipe/meta.yaml", recipe)
        .with_file("recipe/stale.patch", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-stale\n+new\n")
        .with_file("src/a", "old\n")
        .run_shell("diecast debug setup --output-name part; diecast debug shell -- cat a ../scripts/rejected.patch")
        .assert_success()
        .assert_stdout_contains("old\n--- a/a");
}

#[test]
fn a_failed_test_prints_the_command_that_opens_its_environment() {
    let tests = "tests:\n- script: 'true'\n- {script: touch seen; false, files: {recipe: [data]}}";
    let project = Project::with_script("echo built > $PREFIX/a", tests).with_file("recipe/data", "given\n");
    let failed = project.run("build").assert_exit_code(1);
    let command = find_debug_command(&failed);
    assert!(command.ends_with("--test 2"), "{command}");
    project
        .run_shell(&format!("{command} -- sh -c 'cat $PREFIX/a data seen'"))
        .assert_success()
        .assert_stdout_contains("built\ngiven");
    project.run("debug --test -- sh -c 'exit 7'").assert_exit_code(7);
    project.run("debug --test 3").assert_fails_with("has no test 3");
}

#[test]
fn a_test_is_debugged_with_the_siblings_that_it_needs() {
    let recipe = "recipe: {version: 1}\noutputs:\n\
                  - {package: {name: a}, tests: [{script: 'true', requirements: {run: [b]}}]}\n\
                  - {package: {name: b}, build: {script: echo sibling > $PREFIX/b}}";
    let project = Project::new().with_file("recipe/recipe.yaml", recipe);
    project.run("debug --test -- sh -c 'cat $PREFIX/b'").assert_success().assert_stdout_contains("sibling");
}

#[test]
fn the_command_contains_no_password_of_a_channel() {
    let project = Project::with_script("false", "");
    let failed = project.run(r#"build -c "http://user:hunter2'hunter2@127.0.0.1:9/a" --offline"#).assert_exit_code(1);
    assert!(find_debug_command(&failed).contains("127.0.0.1:9/a"));
    failed.assert_output_lacks("hunter2");
}

#[test]
fn each_source_directory_gets_a_patch_with_paths_relative_to_it() {
    let format_sources = |first_patches: &str, second_patches: &str| {
        format!(
            "source:\n- {{path: ../src, target_directory: ./one, patches: [{first_patches}]}}\n\
             - {{path: ../src, target_directory: two, patches: [{second_patches}]}}"
        )
    };
    let script = "cat one/a one/b two/a two/b > $PREFIX/all";
    let project = Project::with_script(script, &format_sources("stale.patch", ""))
        .with_file("recipe/stale.patch", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-stale\n+new\n")
        .with_file("src/a", "a\n")
        .with_file("src/b", "b\n");
    project
        .run("debug --save-patch recipe/new.patch -- bash -c 'echo A > one/a; echo B > two/b; echo c > outside'")
        .assert_success()
        .assert_stderr_contains("`recipe/new.patch`; replace `stale.patch` with it")
        .assert_stderr_contains("outside the directories of the sources are in `recipe/new-2.patch`")
        .assert_stderr_contains("`recipe/new-3.patch`; put it beside the recipe and list it under `patches` of the");
    project.write("recipe/recipe.yaml", format_recipe(script, &format_sources("new.patch", "new-3.patch")));
    assert_eq!(project.build_package("").read_text("all"), "A\nb\na\nB");
}

#[test]
fn the_replacement_of_a_failed_patch_keeps_its_binary_files() {
    let project = Project::with_script("cp text blob $PREFIX", "source: {path: ../src, patches: [stale.patch]}")
        .with_file("upstream/text", "stale\n")
        .with_file("src/text", "old\n");
    let create_patch = r"cd upstream; git init -q; git add .; git commit -qm first; echo new > text
                         printf 'a\0b' > blob; git add .; git diff --cached --binary > ../recipe/stale.patch";
    project.run_shell(create_patch).assert_success();
    project.run("debug --save-patch ported.patch -- sed -i s/old/new/ text").assert_success();
    project.write("recipe/stale.patch", project.read("ported.patch"));
    let package = project.build_package("");
    assert_eq!(["text", "blob"].map(|name| package.read_text(name)), ["new", "a\0b"]);
}

#[test]
fn a_patch_path_that_cannot_be_created_loses_no_edits() {
    let project = Project::with_script("true", "source: {path: ../src}").with_file("src/a", "old\n");
    project
        .run("debug --save-patch src/a/fix.patch -- echo opened")
        .assert_fails_with("cannot create `src/a/fix.patch`")
        .assert_output_lacks("opened");
    project
        .run_shell(
            "mkdir shared; diecast debug --mount shared:/shared:rw --save-patch shared/late/fix.patch -- \
             bash -c 'echo new > a; touch /shared/late'",
        )
        .assert_success()
        .assert_stderr_contains("your edits are in `output/logs/debug.patch`");
}

#[test]
fn an_output_id_can_have_a_subdir_or_be_a_path() {
    let project = Project::with_script("true", "");
    for pattern in ["\"$(diecast build -r recipe --output)\"", "'linux-64/demo-1*'", "'demo-*'"] {
        project.run(&format!("debug --output-id {pattern} -- true")).assert_success();
    }
    project.run("debug --output-id 'noarch/demo-*' -- true").assert_fails_with("matches no package");
}
