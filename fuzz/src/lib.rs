//! Code that the `recipe_yaml` and `meta_yaml` targets share.

use std::sync::{Arc, LazyLock};

use diecast::internals::{MatrixOptions, Plan, Recipe, TemplateQuery, TemplateQueryHandler, format_error};
use tempfile::TempDir;

/// 2020-01-01, in seconds since the Unix epoch.
const BUILD_TIMESTAMP: i64 = 1_577_836_800;

/// Plans the recipe in `input` and formats its packages or its error. The text after a line `===` is the variant file.
pub fn render_recipe(recipe_file_name: &str, variant_file_name: &str, input: &str) {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

    let (recipe_text, variant_text) = input.split_once("\n===\n").unwrap_or((input, ""));
    let recipe_path = DIRECTORY.path().join(recipe_file_name);
    let variant_path = DIRECTORY.path().join(variant_file_name);
    std::fs::write(&recipe_path, recipe_text).unwrap();
    std::fs::write(&variant_path, variant_text).unwrap();

    let options = MatrixOptions {
        variant_files: vec![variant_path],
        selected_values: Default::default(),
        override_values: Default::default(),
        target_platforms: Vec::new(),
        allowed_platforms: Vec::new(),
        build_platform: "linux-64".parse().unwrap(),
    };
    let query_handler: Arc<TemplateQueryHandler> = Arc::new(|query| match query {
        TemplateQuery::Time => Ok(BUILD_TIMESTAMP.into()),
        _ => Ok(Default::default()),
    });
    let plan = Recipe::open(&recipe_path, DIRECTORY.path())
        .and_then(|recipe| Plan::new(Arc::new(recipe), &options, &Arc::default(), &query_handler));
    match plan {
        Ok(plan) => {
            for node_id in 0..plan.nodes.len() {
                drop(plan.to_rendered_package(node_id));
                drop(plan.format_label(node_id));
            }
        }
        Err(error) => drop(format_error(&error, false)),
    }
}
