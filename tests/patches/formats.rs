//! Patches that must apply or be skipped, in forms that the random diffs do not take.

use std::os::unix::fs::MetadataExt;

use diecast::internals::patch::{self, PatchOutcome};

use crate::tree::{
    Entry, MTIME, Tool, Tree, apply_with_diecast, apply_with_tool, create_directory, create_tree, run_script,
};

/// Asserts that `patch` turns the tree of the script `setup` into that of `setup` and `edit`, as a reference tool does.
#[track_caller]
fn assert_applies(setup: &str, patch: &str, edit: &str) {
    let tree = create_tree(setup);
    let expected = create_tree(&format!("{setup}\n{edit}"));
    assert_eq!(apply_with_diecast(&tree, patch.as_bytes()), Ok((PatchOutcome::Applied, expected.clone())), "{patch}");
    let patches = [patch.trim_start_matches('\u{feff}').as_bytes().to_vec()];
    let is_tool_result = itertools::iproduct!(["-p1", "-p0", "-p2", "-p3"], [Tool::GnuPatch, Tool::GitApply])
        .any(|(level, tool)| apply_with_tool(tool, &tree, &patches, &[level]).as_ref() == Some(&expected));
    assert!(is_tool_result, "no reference tool gives this result for:\n{patch}");
}

fn format_change(old_name: &str, new_name: &str) -> String {
    format!("--- {old_name}\n+++ {new_name}\n@@ -1 +1 @@\n-old\n+new\n")
}

#[test]
fn the_file_is_selected_as_by_gnu_patch() {
    let setup = "mkdir d; for name in one one.new zz d/one 'a b'; do echo old > \"$name\"; done";
    for (old_name, new_name, expected) in [
        ("one", "one.new", "one"),
        ("one.new", "one", "one"),
        ("one", "zz", "zz"),
        ("missing", "one.new", "one.new"),
        ("a/d/one", "b/one.new", "one.new"),
        ("a/one 2020-01-01 00:00:00", "b/one 2020-01-01 00:00:00", "one"),
        ("a/a b\t2020-01-01", "b/a b\t2020-01-01", "a b"),
        ("a/a b", "b/a b", "a b"),
        ("../elsewhere/one", "zz", "zz"),
    ] {
        assert_applies(setup, &format_change(old_name, new_name), &format!("echo new > '{expected}'"));
    }
}

#[test]
fn the_strip_level_follows_from_names_and_directories() {
    let setup = "mkdir -p d a; for name in one d/one a/one; do echo old > $name; done";
    for (old_name, new_name, expected) in [
        ("a/one", "b/one", "one"),
        ("a/d/one", "b/d/one", "d/one"),
        ("d/one", "d/one", "d/one"),
        ("./d/one", "./d/one", "d/one"),
        ("a/python/d/one", "b/python/d/one", "d/one"),
        ("/home/user/d/one.orig", "/home/user/d/one", "d/one"),
    ] {
        assert_applies(setup, &format_change(old_name, new_name), &format!("echo new > {expected}"));
    }
    for (name, expected) in [
        ("b/d/added", "d/added"),
        ("b/e/one", "e/one"),
        ("d/added", "d/added"),
        ("added", "added"),
        ("demo/d/added", "d/added"),
        ("demo-1.0/added", "added"),
    ] {
        let patch = format!("--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+new\n");
        assert_applies(setup, &patch, &format!("mkdir -p $(dirname {expected}); echo new > {expected}"));
    }
    let two_commits =
        "--- /dev/null\n+++ b/e/one\n@@ -0,0 +1 @@\n+old\n".to_owned() + &format_change("a/e/one", "b/e/one");
    assert_applies(setup, &two_commits, "mkdir e; echo new > e/one");
    let without_prefix = "diff --git e/one e/one\nnew file mode 100644\nindex 0000000..e69de29\n";
    assert_applies(setup, without_prefix, "mkdir e; touch e/one");
}

#[test]
fn damage_from_editors_is_tolerated() {
    let setup = r"printf '1\n\n\tx\nold\n5\n\n\n' > one";
    let patch = "--- a/one\n+++ b/one\n@@ -1,7 +1,7 @@\n 1\n \n \tx\n-old\n+new\n 5\n \n \n";
    for patch in [
        format!("\u{feff}{patch}"),
        patch.replace("\n \n", "\n\n").replace(" \t", "\t"),
        format!("{}\n", patch.trim_end()),
        patch.strip_suffix('\n').unwrap().to_owned(),
        patch.replace('\n', "\r\n"),
    ] {
        assert_applies(setup, &patch, "sed -i s/old/new/ one");
    }
    let without_last_line = "--- a/one\n+++ b/one\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n";
    assert_applies("seq 9 > one", without_last_line, "sed -i s/5/five/ one");
}

#[test]
fn a_crlf_file_keeps_its_line_endings() {
    let patch = "--- a/one\n+++ b/one\n@@ -1 +1 @@\n-old\r\n+new\r\n";
    for patch in [patch.to_owned(), patch.replace("one\n", "one\r\n").replace("@\n", "@\r\n")] {
        assert_applies(r"printf 'old\r\n' > one", &patch, r"printf 'new\r\n' > one");
    }
}

#[test]
fn a_hunk_without_trailing_context_applies_at_the_end() {
    let patch = "--- a/one\n+++ b/one\n@@ -1,3 +1,4 @@\n 1\n 2\n 3\n+new\n";
    assert_applies("seq 3 > one; seq 3 >> one", patch, "echo new >> one");
}

#[test]
fn a_symlinked_directory_inside_the_source_is_followed() {
    let setup = "mkdir -p d e; ln -s ../d e/link; echo old > d/one";
    assert_applies(setup, &format_change("a/e/link/one", "b/e/link/one"), "echo new > d/one");
}

#[test]
fn binary_deltas_apply_with_either_object_format() {
    let setup = "printf '\\0' > data; seq 50000 >> data";
    let edit = "sed -i 's/^25000$/new/' data";
    for format in ["sha1", "sha256"] {
        let script = format!("{setup}; git init -q --object-format={format}; git add data; {edit}; git diff --binary");
        let patch = run_script(create_directory(&Tree::new()).path(), &script);
        assert!(String::from_utf8_lossy(&patch).contains("\ndelta "));
        let expected = create_tree(&format!("{setup}; {edit}"));
        assert!(apply_with_diecast(&create_tree(setup), &patch) == Ok((PatchOutcome::Applied, expected.clone())));
        assert!(apply_with_diecast(&expected, &patch) == Ok((PatchOutcome::AlreadyApplied, expected)));
    }
}

#[test]
fn a_later_commit_renames_the_result_of_an_earlier_one() {
    let patch = format!(
        "From 1\n\ndiff --git a/one b/one\n{}From 2\n\ndiff --git a/one b/two\nrename from one\nrename to two\n",
        format_change("a/one", "b/one")
    );
    let expected = create_tree("echo new > two");
    assert_eq!(
        apply_with_diecast(&create_tree("echo old > one"), patch.as_bytes()),
        Ok((PatchOutcome::Applied, expected))
    );
}

#[test]
fn an_applied_patch_is_skipped_even_if_fuzz_would_apply_it_again() {
    for (setup, patch) in [
        ("seq 9 > one; echo new >> one", "--- a/one\n+++ b/one\n@@ -7,3 +7,4 @@\n 7\n 8\n 9\n+new\n"),
        ("seq 9 | sed '5a new' > one", "--- a/one\n+++ b/one\n@@ -4,4 +4,5 @@\n 4\n 5\n+new\n 6\n 7\n"),
        ("echo new > one", "--- /dev/null\n+++ b/one\n@@ -0,0 +1 @@\n+new\n"),
        ("echo old > one", "--- a/d/one\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"),
        ("touch one; chmod +x one", "diff --git a/one b/one\nold mode 100644\nnew mode 100755\n"),
        ("touch two", "diff --git a/one b/two\nrename from one\nrename to two\n"),
    ] {
        let tree = create_tree(setup);
        assert_eq!(apply_with_diecast(&tree, patch.as_bytes()), Ok((PatchOutcome::AlreadyApplied, tree)), "{patch}");
    }
}

#[test]
fn only_the_patched_file_changes_and_it_gets_the_mtime() {
    let directory = tempfile::tempdir().unwrap();
    run_script(directory.path(), "echo old > one; ln one link; touch -d @5 one");
    patch::apply(format_change("a/one", "b/one").as_bytes(), directory.path(), MTIME).unwrap();
    let get_mtime = |name: &str| directory.path().join(name).metadata().unwrap().mtime();
    assert_eq!((get_mtime("one"), get_mtime("link")), (MTIME, 5));
    assert_eq!(run_script(directory.path(), "cat one link"), b"new\nold\n");
}

/// One scan of the file for each hunk would be billions of comparisons.
#[test]
fn many_hunks_that_need_fuzz_apply_to_a_large_file() {
    let mut patch = "--- a/one\n+++ b/one\n".to_owned();
    let mut contents = "offset\n".to_owned();
    for index in 0..20_000 {
        let start = index * 5 + 1;
        patch += &format!("@@ -{start},5 +{start},5 @@\n drifted\n {index}\n-old\n+new\n }}\n \n");
        contents += &format!("{{\n{index}\nold\n}}\n\n");
    }
    let create_file = |contents: String| Tree::from([("one".into(), Entry::File(contents.into()))]);
    let expected = create_file(contents.replace("old", "new"));
    assert!(apply_with_diecast(&create_file(contents), patch.as_bytes()) == Ok((PatchOutcome::Applied, expected)));
}
