//! Continues after the first error of a recipe, so that one run reports all of its errors.

use std::sync::Arc;

use anyhow::{Error, Result};

use super::Plan;
use crate::diagnostic::{Diagnostic, MultiError};
use crate::recipe::Recipe;

/// Each error costs one more rendering of the recipe.
const MAX_ERROR_COUNT: usize = 50;

/// Repeatedly removes the erroneous part of `recipe` and calls `create_plan`. Returns `first_error` and the
/// subsequent errors, in source order.
pub fn collect_errors(
    first_error: Error,
    mut recipe: Arc<Recipe>,
    create_plan: impl Fn(Arc<Recipe>) -> Result<Plan>,
) -> Error {
    let mut errors = Vec::new();
    let mut modified_ranges = Vec::new();
    let mut error = first_error;
    for _ in 0..MAX_ERROR_COUNT {
        let diagnostic = Diagnostic::find_in_chain(&error);
        let recovered = diagnostic.and_then(|diagnostic| recipe.recover_from(diagnostic));
        let range = diagnostic.and_then(|diagnostic| diagnostic.span.as_ref()).map(|span| span.range.clone());
        // An error without a span, or in a range that the recovery modified, may be caused by the recovery.
        if errors.is_empty() || range.as_ref().is_some_and(|range| !modified_ranges.contains(range)) {
            errors.push(error);
        }
        let Some(recovered) = recovered else { break };
        modified_ranges.extend(range);
        modified_ranges.extend(recovered.altered_range);
        recipe = Arc::new(recovered.recipe);
        let Err(next_error) = create_plan(recipe.clone()) else { break };
        error = next_error;
    }
    errors.sort_by_key(get_span_start);
    if errors.len() == 1 { errors.remove(0) } else { MultiError(errors).into() }
}

fn get_span_start(error: &Error) -> Option<usize> {
    Some(Diagnostic::find_in_chain(error)?.span.as_ref()?.range.start)
}
