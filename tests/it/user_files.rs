//! diecast deletes and overwrites only what it created.

use crate::project::Project;

#[test]
fn other_files_in_the_cache_directory_survive_every_command() {
    let project = Project::with_script("touch $PREFIX/a", "");
    let paths =
        ["tmp/notes", "tmp/run-abc123/started", "tmp/job/data", "locks/mine", "packages-v1/list.txt", "root/data"];
    for path in paths {
        project.write(&format!("cache/{path}"), "mine");
    }
    project.run_shell("mkfifo cache/tmp/pipe; ln -s ../../recipe cache/tmp/run-symlink").assert_success();
    project.build_package("");
    project
        .run("cache prune --max-size 0")
        .assert_success()
        .assert_stderr_contains("removed ")
        .assert_output_lacks("removed 0");
    for path in paths {
        assert_eq!(project.read(&format!("cache/{path}")), "mine", "{path}");
    }
    assert!(project.resolve_path("recipe/recipe.yaml").exists());
    assert_eq!(project.run_shell("ls cache/builds-v1").assert_success().stdout, "");
}

#[test]
fn deep_and_read_only_temporary_directories_are_removed() {
    let script =
        "touch $PREFIX/a; for _ in $(seq 100); do mkdir $(printf %0200d 0); cd 0*; chmod 500 ..; done 2>/dev/null";
    let project = Project::with_script(script, "");
    project.build_package("");
    assert_eq!(project.run_shell("ls -A cache/tmp").assert_success().stdout, "");
}

#[test]
fn git_never_modifies_the_checkout_that_contains_the_cache() {
    let project = Project::with_script("cp file $PREFIX", "source: {git: ../upstream, branch: main}");
    let setup =
        "git init -q upstream; echo upstream > upstream/file; git -C upstream add .; git -C upstream commit -qm first
        git -C upstream tag upstream; git init -q .; git commit -q --allow-empty -m mine; git checkout -qb feature";
    project.run_shell(setup).assert_success();
    let references = project.run_shell("git show-ref").assert_success().stdout;
    project.build_package("");
    for damage in ["rm HEAD", "rm -r objects", "rm -r refs", "find objects -type f -delete", "rm -r ./*"] {
        project.run_shell(&format!("rm -r cache/sources-v1; cd cache/git-v1/*; {damage}")).assert_success();
        assert_eq!(project.build_package("--force").read_text("file"), "upstream", "{damage}");
        assert_eq!(project.run_shell("git show-ref").assert_success().stdout, references, "{damage}");
    }
    // git sets this variable for its hooks.
    project
        .run_shell("rm -r cache; GIT_DIR=$PWD/.git GIT_OBJECT_DIRECTORY=$PWD/.git/objects diecast build -r recipe")
        .assert_success();
    assert_eq!(project.run_shell("git show-ref").assert_success().stdout, references);
}

#[test]
fn a_second_debug_patch_does_not_overwrite_the_first() {
    let project = Project::with_script("true", "source: {path: source}").with_file("recipe/source/file", "old\n");
    project.run("debug -r recipe -- sh -c 'echo first > file'").assert_success();
    project
        .run("debug -r recipe -- sh -c 'echo second > file'")
        .assert_success()
        .assert_stderr_contains("debug-2.patch");
    assert!(project.read("output/logs/debug.patch").contains("+first"));
    assert!(project.read("output/logs/debug-2.patch").contains("+second"));
}
