//! The property that ties diecast to GNU patch and `git apply`:
//!
//! - If diecast applies a patch, its tree is that of one of the two.
//! - If both apply a patch and give one tree, diecast applies it.
//! - If `git apply` turns the original tree into the edited one, so does diecast.
//! - If diecast skips a patch, one of the two can revert it or leaves the tree as it is.
//!
//! The tools get the commits of a mail one at a time, as `git am` gives them.

use std::collections::BTreeMap;
use std::ops::Range;

use diecast::internals::patch::PatchOutcome;
use itertools::Itertools;
use rayon::prelude::*;

use crate::generator::{Format, Generator, Random};
use crate::tree::{Tool, Tree, apply_with_diecast, apply_with_tool, create_directory, read_tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Variant {
    Original,
    Drifted,
    Patched,
    PatchedAndDrifted,
    Truncated,
    LineRemoved,
    Crlf,
    TrailingSpaceStripped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Applied,
    Skipped,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Acceptance {
    BothWithOneTree,
    BothWithTwoTrees,
    OnlyGnuPatch,
    OnlyGitApply,
    Neither,
}

struct Case {
    variant: Variant,
    tree: Tree,
    diffs: Vec<Vec<u8>>,
    /// The tree from which the diffs were made.
    target: Tree,
}

fn map_lines(diffs: &[Vec<u8>], mut convert: impl FnMut(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    diffs.iter().map(|diff| diff.split_inclusive(|byte| *byte == b'\n').flat_map(&mut convert).collect()).collect()
}

fn damage_diffs(diffs: &[Vec<u8>], variant: Variant, random: &mut Random) -> Vec<Vec<u8>> {
    match variant {
        Variant::Truncated => {
            let mut diffs = diffs.to_vec();
            let last = diffs.last_mut().unwrap();
            last.truncate(random.pick_index(last.len()));
            if !random.is_one_in(3) {
                last.truncate(last.iter().rposition(|byte| *byte == b'\n').map_or(0, |index| index + 1));
            }
            // What remains of a last commit without a diff is trailing text of the commit before it.
            if diffs.len() > 1 && memchr::memmem::find(diffs.last().unwrap(), b"\nindex ").is_none() {
                let remainder = diffs.pop().unwrap();
                let diff_start = memchr::memmem::find(&remainder, b"diff --git ").unwrap_or(remainder.len());
                diffs.last_mut().unwrap().extend(&remainder[..diff_start]);
            }
            diffs
        }
        Variant::LineRemoved => {
            let is_hunk_line = |line: &[u8]| line.windows(5).take(3).any(|window| window == b"line ");
            let count = diffs.concat().split(|byte| *byte == b'\n').filter(|line| is_hunk_line(line)).count();
            let mut remaining = random.pick_index(count.max(1)) as isize + 1;
            map_lines(diffs, |line| {
                remaining -= isize::from(is_hunk_line(line));
                if remaining == 0 && is_hunk_line(line) { Vec::new() } else { line.to_vec() }
            })
        }
        Variant::Crlf => map_lines(diffs, |line| [line.strip_suffix(b"\n").unwrap_or(line), b"\r\n"].concat()),
        Variant::TrailingSpaceStripped => {
            map_lines(diffs, |line| if matches!(line, b" \n" | b"  \n") { b"\n".to_vec() } else { line.to_vec() })
        }
        _ => diffs.to_vec(),
    }
}

fn generate_cases(seed: u64) -> Vec<Case> {
    use Variant::{Crlf, Drifted, LineRemoved, Original, Patched, PatchedAndDrifted, TrailingSpaceStripped, Truncated};
    let mut generator = Generator::new(seed);
    let mut versions = vec![generator.generate_tree()];
    let commit_count = if generator.format == Format::Mail { 1 + generator.random.pick_index(3) } else { 1 };
    while versions.len() <= commit_count {
        let version = generator.edit_tree(versions.last().unwrap());
        if versions.last() != Some(&version) {
            versions.push(version);
        }
    }
    let diffs = generator.create_diffs(&versions);
    if diffs[0].is_empty() {
        return Vec::new();
    }
    let mut occasional = generator.random.pick_item(&[PatchedAndDrifted, LineRemoved, Crlf, TrailingSpaceStripped]);
    // Neither tool can revert a copy, so nothing could confirm that such a patch is applied.
    if occasional == PatchedAndDrifted && memchr::memmem::find(&diffs.concat(), b"\ncopy from ").is_some() {
        occasional = Drifted;
    }
    let create_case = |variant| Case {
        variant,
        tree: match variant {
            Drifted => generator.drift_tree(&versions[0]),
            Patched => versions[commit_count].clone(),
            PatchedAndDrifted => generator.drift_tree(&versions[commit_count]),
            _ => versions[0].clone(),
        },
        target: read_tree(create_directory(&versions[commit_count]).path()),
        diffs: damage_diffs(&diffs, variant, &mut generator.random),
    };
    [Original, Drifted, Drifted, Drifted, Patched, Truncated, occasional].map(create_case).into()
}

/// Whether a tool gives `expected` with another strip level, or when it gets all commits at once.
fn is_other_tool_result(case: &Case, expected: &Tree) -> bool {
    let groupings = [case.diffs.clone(), vec![case.diffs.concat()]];
    itertools::iproduct!(["-p1", "-p2", "-p3"], [Tool::GnuPatch, Tool::GitApply], &groupings)
        .any(|(level, tool, diffs)| apply_with_tool(tool, &case.tree, diffs, &[level]).as_ref() == Some(expected))
}

fn can_tool_revert(case: &Case) -> bool {
    let diffs: Vec<_> = case.diffs.iter().rev().cloned().collect();
    ["-p1", "-p2", "-p3"].into_iter().any(|level| {
        apply_with_tool(Tool::GnuPatch, &case.tree, &diffs, &[level, "--reverse"]).is_some()
            || apply_with_tool(Tool::GitApply, &case.tree, &diffs, &[level, "--reverse", "--unidiff-zero"]).is_some()
    })
}

fn check_case(case: &Case) -> Result<(Outcome, Acceptance), String> {
    let patch = case.diffs.concat();
    let actual = apply_with_diecast(&case.tree, &patch);
    let gnu = apply_with_tool(Tool::GnuPatch, &case.tree, &case.diffs, &["-p1"]);
    let git = apply_with_tool(Tool::GitApply, &case.tree, &case.diffs, &["-p1"]);
    let acceptance = match (&gnu, &git) {
        (Some(gnu), Some(git)) if gnu == git => Acceptance::BothWithOneTree,
        (Some(_), Some(_)) => Acceptance::BothWithTwoTrees,
        (Some(_), None) => Acceptance::OnlyGnuPatch,
        (None, Some(_)) => Acceptance::OnlyGitApply,
        (None, None) => Acceptance::Neither,
    };
    let is_tool_result = |tree: &Tree| {
        [&gnu, &git].into_iter().flatten().contains(tree)
            || (acceptance != Acceptance::BothWithOneTree && is_other_tool_result(case, tree))
    };
    let (outcome, is_valid) = match &actual {
        Ok((PatchOutcome::Applied, tree)) => (Outcome::Applied, is_tool_result(tree)),
        Ok((PatchOutcome::AlreadyApplied, tree)) if acceptance == Acceptance::BothWithOneTree => {
            (Outcome::Skipped, is_tool_result(tree))
        }
        Ok((PatchOutcome::AlreadyApplied, tree)) => {
            (Outcome::Skipped, case.variant == Variant::Patched || can_tool_revert(case) || is_tool_result(tree))
        }
        Err(_) => (Outcome::Refused, acceptance != Acceptance::BothWithOneTree),
    };
    let misses_target = case.variant == Variant::Original
        && git.as_ref() == Some(&case.target)
        && !actual.as_ref().is_ok_and(|(_, tree)| *tree == case.target);
    if is_valid && !misses_target {
        return Ok((outcome, acceptance));
    }
    let tree = read_tree(create_directory(&case.tree).path());
    let patch = String::from_utf8_lossy(&patch);
    Err(format!("{outcome:?} {acceptance:?}\n{patch}\ntree: {tree:?}\ndiecast: {actual:?}\nGNU: {gnu:?}\ngit: {git:?}"))
}

fn check_seeds(seeds: Range<u64>) {
    let check_seed = |seed| {
        let describe_error = move |case: &Case, error| format!("seed {seed}, {:?}: {error}", case.variant);
        generate_cases(seed)
            .into_iter()
            .map(move |case| check_case(&case).map_err(|error| describe_error(&case, error)))
    };
    let results: Vec<_> = seeds.into_par_iter().flat_map_iter(check_seed).collect();
    let mut counts = BTreeMap::new();
    for key in results.iter().flatten() {
        *counts.entry(*key).or_insert(0) += 1;
    }
    println!("{} cases", results.len());
    for ((outcome, acceptance), count) in &counts {
        println!("{count:6}  diecast: {outcome:?}, accepted by: {acceptance:?}");
    }
    let errors: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(errors.is_empty(), "{} violations:\n\n{}", errors.len(), errors.iter().join("\n\n"));
    // A tool that refuses everything, or a generator that exercises one dialect, would satisfy the property.
    for acceptance in [Acceptance::BothWithOneTree, Acceptance::OnlyGnuPatch, Acceptance::OnlyGitApply] {
        assert!(counts.contains_key(&(Outcome::Applied, acceptance)), "no case is accepted by {acceptance:?}");
    }
    assert!(counts.contains_key(&(Outcome::Skipped, Acceptance::Neither)), "no patch is skipped");
}

#[test]
fn results_equal_those_of_gnu_patch_or_git_apply() {
    check_seeds(0..100);
}

#[test]
#[ignore = "takes minutes"]
fn results_equal_those_of_gnu_patch_or_git_apply_for_many_seeds() {
    check_seeds(0..3000);
}
