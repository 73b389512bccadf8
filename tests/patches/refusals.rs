//! Patches that must fail, with a message that names the cause, and without modifying anything.

use diecast::internals::patch;

use crate::generator::{Generator, Random};
use crate::tree::{MTIME, Tree, apply_with_diecast, create_directory, create_tree, read_tree, run_script};

const CHANGE: &str = "--- a/one\n+++ b/one\n@@ -2,3 +2,3 @@\n 2\n-3\n+three\n 4\n";

#[track_caller]
fn assert_refused(setup: &str, patch: &str, expected: &str) {
    let error = apply_with_diecast(&create_tree(setup), patch.as_bytes()).expect_err(patch);
    assert!(error.contains(expected), "expected `{expected}` in: {error}");
}

#[test]
fn truncated_and_miscounted_hunks_are_refused() {
    for (patch, expected) in [
        ("--- a/one\n+++ b/one\n@@ -2,3 +2,5 @@\n 2\n-3\n+three\n".to_owned(), "invalid hunk #1 at line 3"),
        (CHANGE.replace("-2,3 +2,3", "-2,7 +2,7"), "4 old and 4 new lines are missing"),
        (CHANGE.replace("-2,3 +2,3", "-2,4 +2,4") + "@@ -8 +8 @@\n-8\n+eight\n", "it ends at line 8"),
        (CHANGE.replace("-2,3 +2,3", "-2,1 +2,3"), "line 5 exceeds the line counts"),
        (CHANGE.replace("-2,3 +2,3", "-2,2 +2,2") + "@@ -8 +8 @@\n-8\n+eight\n", "line 8 has no file header"),
        (CHANGE.replace("-2,3", "-99999999999999999999,3"), "`@@` line is malformed"),
        (format!("{CHANGE}diff --git a/two b/two\nindex 1234567..89abcde 100644\n"), "no hunk follows"),
        ("*** a/one\n--- b/one\n***************\n*** 3 ****\n! 3\n--- 3 ----\n".to_owned(), "truncated or miscounted"),
        ("Index: one\n3,4c3\n< 3\n---\n> three\n".to_owned(), "truncated or miscounted"),
        ("Index: one\n1c1\n---\n> one\n2a3\n> new\n".to_owned(), "line 2 is truncated or miscounted"),
        ("*** note\n@@ -1 +1 @@\n-1\n+one\n".to_owned(), "names no file"),
        ("3c3\n< 3\n---\n> three\n".to_owned(), "it contains no diff"),
    ] {
        assert_refused("seq 9 > one", &patch, expected);
    }
}

#[test]
fn a_failure_in_a_later_file_leaves_the_earlier_ones_unmodified() {
    let setup = r"seq 9 > one; echo other > two; printf 'old\r\n' > dos; ln -s one link; mkdir d";
    let create_file = |name: &str| format!("--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+new\n");
    let change_file = |name: &str| format!("--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-old\n+new\n");
    for (second, expected) in [
        (change_file("two"), "in `two`: error applying hunk #1"),
        (change_file("dos"), "the file has CRLF line endings"),
        (change_file("link"), "this is a symlink"),
        (change_file("d"), "`d` is a directory"),
        (change_file("missing"), "`missing` does not exist"),
        (create_file("two"), "`two`, which exists already"),
        (create_file("two/below"), "`two` is not a directory"),
        (create_file(&format!("e/{}", "n".repeat(256))), "the name is too long"),
        ("diff --git a/two b/two\ndeleted file mode 100644\n".to_owned(), "leave 6 bytes"),
        ("diff --git a/dos b/two\nrename from dos\nrename to two\n".to_owned(), "`two`, which exists already"),
        ("diff --git a/d b/d\nindex 1234567..89abcde 160000\n".to_owned(), "submodule"),
        (
            "diff --git a/two b/two\nindex 1234567..89abcde 100644\nBinary files a/two and b/two differ\n".to_owned(),
            "without the data",
        ),
    ] {
        assert_refused(setup, &format!("{CHANGE}{second}"), expected);
    }
}

#[test]
fn a_partly_applied_patch_is_refused() {
    let both_files = format!("{CHANGE}{}", CHANGE.replace("one", "two"));
    assert_refused("seq 9 > one; sed s/3/three/ one > two", &both_files, "in `two`: hunk #1 appears to be applied");
    // GNU patch would add the line a second time, with fuzz.
    let both_hunks = format!("{CHANGE}@@ -6,4 +6,5 @@\n 6\n 7\n+new\n 8\n 9\n");
    assert_refused("seq 9 | sed '7a new' > one", &both_hunks, "hunk #2 appears to be applied");
}

#[test]
fn a_deletion_of_lines_that_differ_is_not_taken_for_applied() {
    for hunk in ["@@ -3 +2,0 @@\n-three\n", "@@ -2,3 +2,2 @@\n 2\n-three\n 4\n"] {
        assert_refused("seq 9 > one", &format!("--- a/one\n+++ b/one\n{hunk}"), "error applying hunk #1");
    }
}

#[test]
fn the_strip_level_is_not_guessed_from_a_file_name_alone_or_without_evidence() {
    assert_refused("mkdir d; seq 9 > one; echo other > d/one", &CHANGE.replace("/one", "/d/one"), "in `d/one`");
    assert_refused(
        "touch one",
        "diff --git a/d/one b/d/two\nrename from d/one\nrename to d/two\n",
        "`d/one` does not exist",
    );
    assert_refused("touch one", "--- /dev/null\n+++ docs/one\n@@ -0,0 +1 @@\n+new\n", "cannot tell whether `docs`");
}

#[test]
fn the_object_ids_of_a_binary_hunk_are_checked() {
    let script = r"printf '\0old' > data; git init -q; git add data; printf '\0new' > data; git diff --binary";
    let patch = String::from_utf8(run_script(create_directory(&Tree::new()).path(), script)).unwrap();
    assert_refused(r"printf '\0other' > data", &patch, "in `data`: the binary hunk is for another version");
    let new_id = &patch.split_once("..").unwrap().1[..40];
    assert_refused(r"printf '\0old' > data", &patch.replace(new_id, &"1".repeat(40)), "result of the binary hunk");
}

#[test]
fn no_path_leaves_the_source_directory() {
    let directory = tempfile::tempdir().unwrap();
    let setup = "mkdir source outside; echo old > outside/one; cd source
                 ln -s ../outside up; ln -s \"$PWD/../outside\" absolute; ln -s ../outside/one one; ln -s loop loop";
    run_script(directory.path(), setup);
    let before = read_tree(directory.path());
    let create_file = |name: &str| format!("--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+new\n");
    let change_file = |name: &str| format!("--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-old\n+new\n");
    let move_file =
        |verb: &str, old: &str, new: &str| format!("diff --git a/{old} b/{new}\n{verb} from {old}\n{verb} to {new}\n");
    let create_symlink = "diff --git a/made b/made\nnew file mode 120000\n--- /dev/null\n+++ b/made\n\
                          @@ -0,0 +1 @@\n+../outside\n\\ No newline at end of file\n";
    let git_header = "diff --git a/made/two b/made/two\nnew file mode 100644\n";
    for patch in [
        create_file("../outside/two"),
        create_file("up/two"),
        create_file("absolute/two"),
        create_file("loop/two"),
        change_file("up/one"),
        change_file("one"),
        move_file("copy", "up/one", "two"),
        move_file("rename", "absolute/one", "two"),
        move_file("rename", "up", "moved") + &create_file("moved/two"),
        format!("{create_symlink}{}", create_file("made/two")),
        format!("{create_symlink}{git_header}{}", create_file("made/two")),
        format!("{git_header}{}{create_symlink}", create_file("made/two")),
    ] {
        assert!(patch::apply(patch.as_bytes(), &directory.path().join("source"), MTIME).is_err(), "{patch}");
        assert_eq!(read_tree(directory.path()), before, "{patch}");
    }
}

/// `apply_with_diecast` asserts that a failure modifies nothing.
#[test]
fn corrupt_patches_never_panic_or_apply_in_part() {
    for seed in 0..40 {
        let mut generator = Generator::new(seed);
        let tree = generator.generate_tree();
        let edited = generator.edit_tree(&tree);
        let patch = generator.create_diffs(&[tree.clone(), edited]).concat();
        let mut random = Random(seed);
        for _ in 0..patch.len().min(25) {
            let mut corrupt = patch.clone();
            for _ in 0..3 {
                corrupt[random.pick_index(patch.len())] = random.pick_item(b"0019 \n\n+-\\/,\"\0\xff");
            }
            drop(apply_with_diecast(&tree, &corrupt));
        }
    }
}
