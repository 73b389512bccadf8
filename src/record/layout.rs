//! The paths that diecast gives a meaning in packages, channels and recipe directories.

/// diecast's own directory in a channel. Its presence also keeps the channel out of sources and recipes.
pub const STATE_DIRECTORY: &str = crate::fs::CHANNEL_STATE_DIRECTORY;

/// Where a package stores its build record.
pub const RECORD_PATH: &str = "info/recipe/build_record.json";
/// Replaces the build record in a package without its recipe.
pub const INPUT_DIGESTS_PATH: &str = "info/input_digests.json";
/// The files of `info/recipe` that a builder writes, and that are no part of a recipe.
pub const GENERATED_RECIPE_FILES: [&str; 3] = ["build_record.json", "rendered_recipe.yaml", "variant_config.yaml"];
/// Contains `tests.yaml`, and a directory for each test whose files are not installed.
pub const TESTS_DIRECTORY: &str = "info/tests";
/// Contains the `package_contents` tests, which rattler-build does not store and its `tests.yaml` cannot express.
pub const CONTENTS_TESTS_PATH: &str = "info/tests/package_contents.json";
/// Contains the files of tests that are installed with their package.
pub const TEST_FILES_DIRECTORY: &str = "etc/conda/test-files";

/// The lock file, beside a recipe.
pub const LOCK_FILE: &str = "diecast.lock";
/// Contains the tests in the layout that conda-build runs: one script for each language, and their files.
pub const CONDA_BUILD_TESTS_DIRECTORY: &str = "info/test";
