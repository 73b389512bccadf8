//! The patches that `debug --save-patch` writes.

use diecast::internals::SourceChanges;
use diecast::internals::patch::PatchOutcome;

use crate::generator::Generator;
use crate::tree::{Entry, Tool, Tree, apply_with_diecast, apply_with_tool, create_directory, create_tree, read_tree};

#[track_caller]
fn assert_round_trip(old: &Tree, new: &Tree, tools: &[Tool]) {
    let before = create_directory(old);
    let after = create_directory(new);
    let paths = old.iter().chain(new).filter(|(_, entry)| **entry != Entry::Directory).map(|(path, _)| path.clone());
    let changes = SourceChanges::compare_with_binary_files(before.path(), after.path(), &paths.collect()).unwrap();
    let expected = read_tree(after.path());
    let bytes = changes.format_patch().unwrap();
    let patch = String::from_utf8_lossy(&bytes);
    assert_eq!(apply_with_diecast(old, &bytes), Ok((PatchOutcome::Applied, expected.clone())), "{patch}");
    for tool in tools {
        let actual = apply_with_tool(*tool, old, std::slice::from_ref(&bytes), &["-p1"]);
        assert_eq!(actual.as_ref(), Some(&expected), "{patch}");
    }
}

#[test]
fn any_name_and_any_kind_of_change_is_saved() {
    let setup = r#"for name in é 'a b' ' ' '"' $'\t\n\\' $'\xff'; do echo old > "$name"; done
                   touch empty; echo x > mode; ln -s mode link; ln -s mode retyped; printf 'a\rb\r\nc\r' > mac"#;
    let edit = r#"for name in é 'a b' ' ' '"' $'\t\n\\' $'\xff'; do echo new > "$name"; done
                  rm empty retyped; touch 'new empty'; chmod +x mode; ln -sf é link; echo x > retyped
                  printf 'a\rB\r\nc\r' > mac"#;
    let tools = [Tool::GnuPatch, Tool::GitApply];
    assert_round_trip(&create_tree(setup), &create_tree(&format!("{setup}\n{edit}")), &tools);
}

#[test]
fn binary_files_are_saved_in_the_format_of_git() {
    let setup = r"printf 'a\0' > modified; printf 'b\0' > deleted; printf 'c\0' > mode; echo old > text";
    let edit = r"printf 'A\0' > modified; rm deleted; chmod +x mode; echo new > text; seq 500 | tr '\n' '\0' > created";
    assert_round_trip(&create_tree(setup), &create_tree(&format!("{setup}\n{edit}")), &[Tool::GitApply]);
}

#[test]
fn random_edits_are_saved() {
    let is_binary =
        |entry: &Entry| matches!(entry, Entry::File(bytes) | Entry::Executable(bytes) if bytes.contains(&0));
    let mut checked_count = 0;
    for seed in 0..150 {
        let mut generator = Generator::new(seed);
        let old = generator.generate_tree();
        let new = generator.edit_tree(&old);
        if old != new && !old.values().chain(new.values()).any(is_binary) {
            assert_round_trip(&old, &new, &[]);
            checked_count += 1;
        }
    }
    assert!(checked_count >= 30, "only {checked_count} of 150 seeds were checked");
}
