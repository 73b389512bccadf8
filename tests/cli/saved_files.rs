//! Line endings, byte-order marks and encodings of input files.

use crate::project::Project;

const RECIPE: &str = "package:\n  name: demo\n  version: 1.10\nsource:\n  path: ../mes données\n  patches:\n    - é 1.patch\n\
                      about:\n  summary: |\n    Café\n    ${{ flavour }}\n";
const META: &str = "package:\n  name: demo\n  version: 1.10  # [linux]\nsource:\n  path: ../mes données\n  patches:\n    - é 1.patch\n\
                    about:\n  summary: |\n    Café\n    {{ flavour }}\n";

#[test]
fn line_endings_byte_order_marks_and_final_newlines_do_not_change_the_package() {
    let conversions: [fn(&str) -> String; 4] = [
        str::to_owned,
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.trim_end().to_owned(),
    ];
    for (name, recipe) in [("recipe.yaml", RECIPE), ("meta.yaml", META)] {
        for (index, convert) in conversions.iter().enumerate() {
            let project = Project::new()
                .with_file("mes données/a", "one\ntwo\n")
                .with_file(&format!("recipe/{name}"), convert(recipe))
                .with_file("recipe/conda_build_config.yaml", convert("flavour:\n  - crème\n"))
                .with_file("recipe/build.sh", convert("cp a \\\n  $PREFIX/a\n"))
                .with_file("recipe/é 1.patch", convert("--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+deux\n"));
            // Without its final newline, a patch may be truncated. GNU patch and git refuse it too.
            if convert("\n").is_empty() {
                project.run("build").assert_fails_with("does not end with a newline");
                project.run_shell("echo >> recipe/*.patch").assert_success();
            }
            project.run("lock").assert_success();
            project.write("recipe/diecast.lock", convert(&project.read("recipe/diecast.lock")));
            let package = project.build_package("--locked");
            let summary = package.read_info("about")["summary"].as_str().unwrap().trim_end().to_owned();
            assert_eq!([package.read_text("a"), summary], ["one\ndeux", "Café\ncrème"], "{name} {index}");
            assert_eq!(package.read_info("index")["version"], "1.10");
        }
    }
}

#[test]
fn another_encoding_and_a_no_break_space_are_reported() {
    let project = Project::new().with_file("recipe/recipe.yaml", b"about: {summary: caf\xe9}");
    project.run("render").assert_fails_with("recipe.yaml` is not UTF-8 text");
    project.write("recipe/recipe.yaml", "context:\n  v:\u{a0}1\npackage: {name: a, version: '${{ v }}'}");
    project.run("render").assert_fails_with("recipe.yaml:2 has a no-break space").assert_output_lacks("undefined");
}
