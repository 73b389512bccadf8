//! Finds the combinations of variant values that a recipe distinguishes, without computing the Cartesian product.
//!
//! The recipe is rendered with every unassigned axis at its first row, and reports the keys that it used. The search
//! branches on the unassigned axes of those keys, and repeats until none is left.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::VariantConfig;
use crate::model::Variant;

pub const MAX_BUILDS: usize = 10_000;

/// The row index of each assigned axis.
type Assignment = BTreeMap<String, usize>;

/// A node of the search tree that is not rendered yet.
struct PendingBranch {
    /// The branch indexes from the root of the tree, which determine the order of the results.
    path: Vec<usize>,
    assignment: Assignment,
}

struct RenderedBranch<T> {
    path: Vec<usize>,
    variant: Variant,
    output: T,
}

pub fn check_build_count(build_count: usize) -> Result<()> {
    if build_count > MAX_BUILDS {
        bail!("the variants of this recipe give more than the limit of 10,000 builds");
    }
    Ok(())
}

/// Calls `render` once for each combination that it distinguishes. `render` returns the keys that it used, and its
/// output.
pub fn expand_variants<T: Send>(
    config: &VariantConfig,
    render: impl Fn(&Variant) -> Result<(BTreeSet<String>, T)> + Sync,
) -> Result<Vec<(Variant, T)>> {
    let render_branch = |branch: PendingBranch| -> Result<_> {
        let variant = create_variant(config, &branch.assignment);
        let (used_keys, output) = render(&variant)?;
        let children = list_children(config, &branch, &used_keys)?;
        Ok((RenderedBranch { path: branch.path, variant, output }, children))
    };
    let mut finished = Vec::new();
    let mut pending = vec![PendingBranch { path: Vec::new(), assignment: Assignment::new() }];
    while !pending.is_empty() {
        // All results are collected, so that the reported error does not depend on thread scheduling.
        let results: Vec<Result<_>> = std::mem::take(&mut pending).into_par_iter().map(&render_branch).collect();
        for result in results {
            let (branch, children) = result?;
            finished.push(branch);
            pending.extend(children);
            check_build_count(finished.len() + pending.len())?;
        }
    }
    finished.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(finished.into_iter().map(|branch| (branch.variant, branch.output)).collect())
}

/// The value of every key under `assignment`. An unassigned axis is at its first row.
fn create_variant(config: &VariantConfig, assignment: &Assignment) -> Variant {
    let select_value = |key: &str| match config.get_values(key) {
        [value] => value.clone(),
        values => values[assignment.get(config.get_axis(key)).copied().unwrap_or(0)].clone(),
    };
    config.list_keys().map(|key| (key.clone(), select_value(key))).collect()
}

/// Every extension of `parent` to the axes of `used_keys`, in the order of the variant files. The first extension is
/// omitted, because it gives the variant of `parent` itself.
fn list_children(
    config: &VariantConfig,
    parent: &PendingBranch,
    used_keys: &BTreeSet<String>,
) -> Result<Vec<PendingBranch>> {
    let mut assignments = vec![parent.assignment.clone()];
    for key in used_keys {
        let row_count = config.get_values(key).len();
        if row_count <= 1 {
            continue;
        }
        let axis = config.get_axis(key);
        if !assignments[0].contains_key(axis) {
            check_build_count(assignments.len().saturating_mul(row_count))?;
            assignments = assign_axis(&assignments, axis, row_count);
        }
    }
    let create_child = |(index, assignment)| PendingBranch { path: [&parent.path[..], &[index]].concat(), assignment };
    Ok(assignments.into_iter().enumerate().skip(1).map(create_child).collect())
}

/// The product of `assignments` and the `row_count` rows of `axis`.
fn assign_axis(assignments: &[Assignment], axis: &str, row_count: usize) -> Vec<Assignment> {
    let mut product = Vec::new();
    for assignment in assignments {
        for row in 0..row_count {
            let mut extended = assignment.clone();
            extended.insert(axis.to_owned(), row);
            product.push(extended);
        }
    }
    product
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::{Value, json};

    use super::*;
    use crate::model::format_variant_value;

    /// `a` has the values 1 and 2, and `b` has x and y.
    fn create_config(zip_groups: Value) -> VariantConfig {
        VariantConfig {
            values: serde_json::from_value(json!({ "a": [1, 2], "b": ["x", "y"] })).unwrap(),
            zip_groups: serde_json::from_value(zip_groups).unwrap(),
            ..VariantConfig::default()
        }
    }

    /// Each variant as its concatenated values, such as `1x`.
    fn expand_to_strings(
        config: &VariantConfig,
        list_used_keys: impl Fn(&Variant) -> Vec<&'static str> + Sync,
    ) -> Vec<String> {
        let render = |variant: &Variant| Ok((list_used_keys(variant).into_iter().map(str::to_owned).collect(), ()));
        let results = expand_variants(config, render).unwrap();
        results.iter().map(|(variant, ())| variant.values().map(format_variant_value).join("")).collect()
    }

    #[test]
    fn only_the_axes_of_used_keys_are_expanded() {
        for (zip_groups, used_keys, expected) in [
            (json!([]), vec![], vec!["1x"]),
            (json!([]), vec!["undefined"], vec!["1x"]),
            (json!([]), vec!["a"], vec!["1x", "2x"]),
            (json!([]), vec!["b"], vec!["1x", "1y"]),
            (json!([]), vec!["a", "b"], vec!["1x", "1y", "2x", "2y"]),
            (json!([["a", "b"]]), vec!["b"], vec!["1x", "2y"]),
            (json!([["a", "b"]]), vec!["a", "b"], vec!["1x", "2y"]),
        ] {
            let actual = expand_to_strings(&create_config(zip_groups), |_| used_keys.clone());
            assert_eq!(actual, expected, "used keys {used_keys:?}");
        }
    }

    #[test]
    fn a_conditionally_used_key_is_expanded_from_the_rendering_that_uses_it() {
        // The first rendering has `a` at 1, so a key that this value uses is expanded for every value of `a`.
        for (condition, expected) in [(1, ["1x", "1y", "2x", "2y"].as_slice()), (2, &["1x", "2x", "2y"])] {
            let list_used_keys = |variant: &Variant| if variant["a"] == condition { vec!["a", "b"] } else { vec!["a"] };
            assert_eq!(expand_to_strings(&create_config(json!([])), list_used_keys), expected);
        }
    }

    #[test]
    fn more_combinations_than_the_limit_are_an_error() {
        let values = ["a", "b"].map(|key| (key.to_owned(), (0..101).map(Value::from).collect()));
        let config = VariantConfig { values: values.into(), ..VariantConfig::default() };
        let error = expand_variants(&config, |variant| Ok((variant.keys().cloned().collect(), ()))).unwrap_err();
        assert!(error.to_string().contains("limit of 10,000 builds"), "{error}");
    }
}
