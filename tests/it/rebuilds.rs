//! `channel bump`, `channel lock`, automatic build numbers, and the options that `channel build` shares with `build`.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::planning::{add_recipe, build_channel, create_channel_project, list_pending};
use crate::project::{Package, Project};

const BUILD_AND_PUBLISH: &str = "diecast channel build c; diecast channel publish c";

fn publish_channel(project: &Project) {
    project.run_shell(BUILD_AND_PUBLISH).assert_success();
}

fn add_channel_keys(project: &Project, keys: &str) {
    project.write("c/channel.yaml", format!("{}\n{keys}", project.read("c/channel.yaml")));
}

/// Returns the entries of `channel plan`, which may refuse the build.
fn read_plan(project: &Project, options: &str) -> Vec<Value> {
    serde_json::from_value(project.run(&format!("channel plan c --json {options}")).parse_json()).unwrap()
}

/// Returns the name and build number of each planned package.
fn list_numbers(project: &Project, options: &str) -> String {
    let format_entry = |entry: &Value| format!("{} {}", entry["name"].as_str().unwrap(), entry["build_number"]);
    let entries = read_plan(project, options).into_iter();
    let sorted = entries.sorted_by_key(|entry| (entry["name"].to_string(), entry["build_number"].as_u64()));
    sorted.map(|entry| format_entry(&entry)).join(", ")
}

fn find_file(project: &Project, channel: &str, prefix: &str, suffix: &str) -> String {
    let mut names = project.list_indexed_files(channel).into_iter();
    names.find(|name| name.starts_with(prefix) && name.ends_with(suffix)).unwrap()
}

/// Lists `file_names` as removed in the published repodata.
fn yank_files(project: &Project, file_names: &[String]) {
    let path = "published/linux-64/repodata.json";
    let mut repodata: Value = serde_json::from_str(&project.read(path)).unwrap();
    for file_name in file_names {
        repodata["packages.conda"].as_object_mut().unwrap().remove(file_name).unwrap();
    }
    repodata["removed"] = json!(file_names);
    project.write(path, repodata.to_string());
}

/// Adds `lib` and `app`, which pins it exactly, for cpu and gpu. The build numbers for gpu are higher by 100.
fn add_backend_recipe(project: &Project) {
    project.write("c/recipes/pair/variants.yaml", "backend: [cpu, gpu]");
    project.write(
        "c/recipes/pair/recipe.yaml",
        r#"
context: {build: 0}
recipe: {name: pair, version: "1"}
build:
  number: ${{ build + 100 if backend == "gpu" else build }}
outputs:
  - package: {name: lib}
    build: {script: "echo ${{ backend }} ${{ word }} > $PREFIX/lib.txt"}
  - package: {name: app}
    requirements: {run: ["${{ pin_subpackage('lib', exact=True) }}"]}
"#,
    );
}

#[test]
fn bump_edits_exactly_the_recipes_that_are_refused() {
    let project = create_channel_project();
    add_backend_recipe(&project);
    publish_channel(&project);
    project.run("channel bump c").assert_success().assert_stderr_contains("no recipe needs");
    project.edit_file("c/pins.yaml", "one", "two");
    project.run("channel build c").assert_fails_with("diecast channel bump");
    project
        .run_shell(
            "cp -r c/recipes original; diecast channel bump c --dry-run > bump.diff; diff -r original c/recipes
            mkdir -p patched/c; cp -r original patched/c/recipes; git -C patched apply ../bump.diff
            diecast channel bump c & first=$!; diecast channel bump c; wait $first
            diff -r patched/c/recipes c/recipes; diff -r original/user c/recipes/user",
        )
        .assert_success()
        .assert_stderr_contains("4 recipes edited")
        .assert_stderr_contains("no recipe needs");
    assert_eq!(list_numbers(&project, ""), "app 1, app 101, base 1, lib 1, lib 101, middle 1, top 1, user 0");
    publish_channel(&project);
    assert_eq!(list_pending(&project), "");
}

#[test]
fn bump_follows_the_variants_that_a_raised_number_renames() {
    let project = create_channel_project().with_file("c/pins.yaml", "word: [one, two]");
    for name in ["middle", "top", "user"] {
        std::fs::remove_dir_all(project.resolve_path(&format!("c/recipes/{name}"))).unwrap();
    }
    for word in ["one", "two"] {
        add_recipe(&project, word, "echo ${{ word }}", "requirements: {host: [base]}");
        project.write(&format!("c/recipes/{word}/variants.yaml"), format!("word: [{word}]"));
    }
    publish_channel(&project);
    project.edit_file("c/recipes/base/recipe.yaml", "echo ", "echo ${{ 'new' if word == 'one' else '' }}");
    project.run("channel plan c").assert_fails_with("one-1.0").assert_output_lacks("two-1.0");
    // The file that a killed run has left.
    project.write("c/recipes/base/.recipe.yaml.diecast-bump", "");
    project.run("channel bump c").assert_success();
    assert_eq!(list_numbers(&project, ""), "base 1, base 1, one 1, two 1");
    assert!(!project.resolve_path("c/recipes/base/.recipe.yaml.diecast-bump").exists());
}

#[test]
fn bump_writes_nothing_if_one_recipe_cannot_be_edited() {
    let project = create_channel_project();
    add_recipe(&project, "fixed", "echo 1", "  string: fixed\n");
    add_recipe(&project, "computed", "echo 1", "  number: ${{ serial }}\n");
    project.write("c/recipes/computed/variants.yaml", "serial: [3]");
    publish_channel(&project);
    project.edit_file("c/pins.yaml", "one", "two");
    for name in ["fixed", "computed"] {
        project.edit_file(&format!("c/recipes/{name}/recipe.yaml"), "echo 1", "echo 2");
    }
    project.run_shell("cp -r c/recipes original").assert_success();
    project
        .run("channel bump c")
        .assert_fails_with("its build string `fixed` does not depend on its build number")
        .assert_stderr_contains("no edit of the recipe file raises the build number of `computed` to 4");
    project.run_shell("diff -r original c/recipes").assert_success();
}

/// The file name and text of recipes. `NAME` is the package's name, and `@` its build number. The text between `<` and
/// `>` is missing while that number is 0.
const RECIPE_FORMS: [(&str, &str); 14] = [
    ("recipe.yaml", "# number: 0\npackage: {name: NAME, version: 1}\nbuild:\n  number: @  # build: 0\n"),
    ("recipe.yaml", "context:\n  build: @\npackage: {name: NAME, version: 1}\nbuild:\n  number: ${{ build + 100 }}\n"),
    (
        "recipe.yaml",
        "context: {major: 1, rev: @}\npackage:\n  name: NAME\n  version: ${{ major }}\nbuild:\n  number: ${{ rev }}",
    ),
    ("recipe.yaml", "package: {name: NAME, version: 1}\nbuild: {<number: @, >noarch: generic}\n"),
    ("recipe.yaml", "package: {name: NAME, version: 1}\nbuild: {<number: @>}\n"),
    ("recipe.yaml", "{<build: {number: @}, >package: {name: NAME, version: 1}}"),
    ("recipe.yaml", "package:\n  name: NAME\n  version: 1\n<build:\n  number: @\n>about:\n  summary: text"),
    (
        "recipe.yaml",
        "recipe: {name: NAME, version: 1}\n<build:\n  number: @\n>outputs:\n- package: {name: NAME}\n- package: {name: NAME-b}\n",
    ),
    (
        "recipe.yaml",
        "recipe: {name: NAME, version: 1}\noutputs:\n- package: {name: NAME}\n  build: {number: @}\n- package: {name: NAME-b}\n  build:\n    number: '@'\n",
    ),
    (
        "meta.yaml",
        "{% set build = @ %}\npackage: {name: NAME, version: 1}\nbuild:\n  number: {{ 100 + build }}\n  string: x_{{ build }}\n",
    ),
    ("meta.yaml", "package: {name: NAME, version: 1}\nbuild:\n  number: 0  # [win]\n  number: @  # [linux]\n"),
    ("meta.yaml", "package: {name: NAME, version: 1}\nbuild:<\n    number: @>\n    string: x_{{ PKG_BUILDNUM }}\n"),
    ("meta.yaml", "package:\n  name: NAME\n  version: 1<\nbuild:\n  number: @>"),
    (
        "meta.yaml",
        "package: {name: NAME-all, version: 1}\n<build:\n  number: @\n>outputs:\n  - name: NAME\n  - name: NAME-b\n",
    ),
];

#[test]
fn bump_changes_no_byte_but_the_build_number() {
    let number = prop_oneof![Just(0_u64), Just(9), 0..2000_u64];
    let line_ending = prop::sample::select(vec!["\n", "\r\n"]);
    let header = prop::sample::select(vec!["", "\u{feff}", "# é build: 7\n\n", "\u{feff}# a\n"]);
    let strategy = (number, line_ending, header);
    let mut runner = TestRunner::deterministic();
    let project = Project::new().with_file("c/channel.yaml", "recipes: recipes/*\npublish: ../published");
    let mut expected_files = Vec::new();
    for (index, (file_name, form)) in RECIPE_FORMS.iter().cycle().take(3 * RECIPE_FORMS.len()).enumerate() {
        let (number, line_ending, header) = strategy.new_tree(&mut runner).unwrap().current();
        let number = if index < RECIPE_FORMS.len() { 0 } else { number };
        let format_text = |number: u64| {
            let parts = form.split(['<', '>']).step_by(if number == 0 { 2 } else { 1 });
            let text = format!("{header}{}", parts.format(""));
            text.replace("NAME", &format!("p{index}")).replace('@', &number.to_string()).replace('\n', line_ending)
        };
        let path = format!("c/recipes/p{index}/{file_name}");
        project.write(&path, format_text(number));
        expected_files.push((path, format_text(number + 1)));
    }
    publish_channel(&project);
    for (path, _) in &expected_files {
        project.write(&format!("{path}.txt"), "a new file makes the recipe out of date");
    }
    for summary in ["42 recipes edited", "no recipe needs"] {
        project.run("channel bump c").assert_success().assert_stderr_contains(summary);
        for (path, expected) in &expected_files {
            assert_eq!(project.read(path), *expected, "{path}");
        }
    }
}

#[test]
fn automatic_numbers_agree_across_commands_and_machines() {
    let project = create_channel_project();
    add_backend_recipe(&project);
    add_channel_keys(&project, "build_numbers: auto");
    project.edit_file("c/recipes/top/meta.yaml", "cp $PREFIX/middle", "echo {{ PKG_BUILDNUM }} $PKG_BUILDNUM >");
    project.run_shell("cp -r c/recipes original").assert_success();
    publish_channel(&project);
    let list_jobs = || read_plan(&project, "").iter().map(|entry| entry["job"].to_string()).unique().collect_vec();
    for (number, old, new) in [(1, "one", "two"), (2, "two", "one")] {
        project.edit_file("c/pins.yaml", old, new);
        let gpu = number + 100;
        let expected = format!(
            "app {number}, app {gpu}, base {number}, lib {number}, lib {gpu}, middle {number}, top {number}, user 0"
        );
        assert_eq!(list_numbers(&project, ""), expected);
        let jobs = list_jobs();
        for job in &jobs {
            project.run(&format!("channel build c --only {job}")).assert_success();
        }
        assert_eq!(list_numbers(&project, ""), expected);
        project
            .run_shell("diecast channel publish c; rm -r c/output")
            .assert_success()
            .assert_stderr_contains("7 files added");
        assert_eq!((list_numbers(&project, ""), list_pending(&project), list_jobs()), (expected, String::new(), jobs));
    }
    assert_eq!(Package::open(&project.resolve_path("published/linux-64/top-1.0-2.conda")).read_text("top"), "2 2");
    let app = find_file(&project, "published", "app-", "_102.conda");
    let depends = Package::open(&project.resolve_path("published/linux-64").join(&app)).read_depends();
    assert!(depends[0].ends_with("_102"), "{depends:?}");
    project.run_shell(&format!("diecast verify published/linux-64/{app}; diff -r original c/recipes")).assert_success();
}

#[test]
fn automatic_numbers_survive_a_partial_publish() {
    let project = create_channel_project();
    add_channel_keys(&project, "build_numbers: auto");
    publish_channel(&project);
    project.edit_file("c/pins.yaml", "one", "two");
    project.run("channel plan c").assert_success().assert_stdout_contains("pin moved (word one -> two)");
    project
        .run_shell("diecast channel build c; diecast publish c/output/*/middle-*_1.conda --to published")
        .assert_success();
    assert_eq!(list_numbers(&project, ""), "base 1, middle 1, top 1, user 0");
    assert_eq!(list_pending(&project), "");
    // Another machine lacks the build of `base` that the published `middle` was built with.
    std::fs::remove_dir_all(project.resolve_path("c/output")).unwrap();
    for options in ["--only base", ""] {
        assert_eq!(list_numbers(&project, ""), "base 2, middle 2, top 1, user 0");
        project.run(&format!("channel build c {options}")).assert_success();
    }
    project.run("channel publish c").assert_success().assert_stderr_contains("3 files added");
}

#[test]
fn a_package_that_replaces_an_upstream_one_renumbers_its_dependents_until_they_are_published() {
    let project = create_channel_project();
    add_channel_keys(&project, "build_numbers: auto");
    project.publish_dependency("zlib", "1", "true", "");
    add_recipe(&project, "png", "true", "requirements: {host: [zlib]}");
    publish_channel(&project);
    add_recipe(&project, "zlib", "touch $PREFIX/z", "");
    assert_eq!(build_channel(&project, "--only zlib"), "zlib built");
    assert_eq!(build_channel(&project, ""), "png built");
    project.run("publish c/output/*/zlib-*.conda --to published").assert_success();
    project.run("channel publish c").assert_success().assert_stderr_contains("1 file added");
    assert_eq!(list_pending(&project), "");
}

#[test]
fn only_an_edit_that_can_change_a_package_needs_a_rebuild() {
    let project = Project::new().with_file("c/channel.yaml", "recipes: recipes/*\npublish: ../published");
    let v1 = "package:\n  name: NAME\n  version: 1\nbuild:\n  script: |\n    cp $RECIPE_DIR/data $PREFIX\nabout:\n  summary: a\n";
    let v0 = "package:\n  name: NAME\n  version: 1\nbuild:\n  script: echo\nabout:\n  summary: a\n";
    let reader = v1.replace("$RECIPE_DIR/data", "$RECIPE_DIR/*.yaml");
    let tested = format!("{v1}tests: [{{script: ls, files: {{recipe: ['*.yaml']}}}}]");
    let cases = [
        ("recipe.yaml", v1, "package:", "# comment\n\npackage:  # comment", false),
        ("recipe.yaml", v1, "  name: NAME\n  version: 1", "     name: NAME\n     version: 1", false),
        ("meta.yaml", v0, "build:", "{# comment #}\n\n# comment\nbuild:", false),
        ("recipe.yaml", v1, "    cp", "    # comment\n    cp", true),
        ("recipe.yaml", v1, "summary: a", "summary: b", true),
        ("meta.yaml", v0, "summary: a", "summary: a  # [win]", true),
        ("recipe.yaml", &reader, "package:", "# comment\npackage:", true),
        ("recipe.yaml", &tested, "package:", "# comment\npackage:", true),
    ];
    let write_recipes = |is_edited: bool| {
        for (index, (file_name, text, old, new, _)) in cases.iter().enumerate() {
            let text = text.replacen(old, new, is_edited.into()).replace("NAME", &format!("p{index}"));
            project.write(&format!("c/recipes/p{index}/{file_name}"), text);
            project.write(&format!("c/recipes/p{index}/data"), "data");
        }
    };
    write_recipes(false);
    publish_channel(&project);
    write_recipes(true);
    for (entry, (_, _, _, new, is_outdated)) in read_plan(&project, "").iter().zip(cases) {
        assert_eq!(!entry["reason"].is_null(), is_outdated, "{new}\n{entry}");
    }
}

#[test]
fn a_yanked_package_is_replaced_and_never_used() {
    for mode in ["recipe", "auto"] {
        let project = create_channel_project();
        add_channel_keys(&project, &format!("build_numbers: {mode}"));
        publish_channel(&project);
        let yanked = find_file(&project, "published", "middle-", "");
        yank_files(&project, std::slice::from_ref(&yanked));
        if mode == "recipe" {
            project.run("channel build c --skip-existing").assert_fails_with("yanked");
            project.run("channel plan c").assert_fails_with("top-1.0-0.conda").assert_stdout_contains("yanked");
            project.run("channel bump c").assert_success();
        } else {
            assert_eq!(list_pending(&project), "middle yanked, top dependency_rebuilt");
        }
        assert_eq!(build_channel(&project, ""), "middle built, top built");
        assert!(!project.list_indexed_files("c/output").contains(&yanked));
        assert_eq!(list_numbers(&project, ""), "base 0, middle 1, top 1, user 0");
        project.run("channel publish c").assert_success();
        assert_eq!(list_pending(&project), "");
    }
}

#[test]
fn a_channel_is_locked_before_it_is_built_and_stays_locked_across_rebuilds() {
    let project = create_channel_project();
    project.publish_dependency("zlib", "1", "true", "");
    project.publish_dependency("other", "1", "true", "");
    add_recipe(
        &project,
        "base",
        "echo ${{ word }} > $PREFIX/base",
        "requirements: {host: [zlib], run_exports: [base]}",
    );
    add_recipe(&project, "apart", "true", "requirements: {host: [other]}");
    project.run("channel build c --locked").assert_fails_with("diecast.lock` does not exist");
    project.run("channel lock c").assert_success().assert_stderr_contains("c/recipes/top/diecast.lock");
    project.run("channel lock c").assert_success().assert_stderr_contains("every lock file is up to date");
    assert!(project.list_indexed_files("c/output").is_empty());
    project.publish_dependency("zlib", "2", "true", "");
    project.publish_dependency("other", "2", "true", "");
    project.run_shell("diecast channel build c --locked; diecast channel publish c; rm -r c/output").assert_success();
    project.run("channel lock c").assert_success();
    assert_eq!(list_pending(&project), "");
    project.run("channel lock c --update zlb").assert_fails_with("no package `zlb`").assert_stderr_contains("`zlib`");
    project.run("channel lock c --update zlib").assert_success().assert_stderr_contains("+ linux-64/zlib-2");
    let entries = read_plan(&project, "");
    let moved = entries.iter().filter(|entry| entry["reason"] == "pin_moved").map(|entry| &entry["name"]);
    assert_eq!(moved.collect_vec(), ["base"]);
    project.run("channel bump c").assert_success();
    assert_eq!(build_channel(&project, "--locked"), "base built, middle built, top built");
    assert_eq!(list_pending(&project), "");
    project.edit_file("c/recipes/middle/recipe.yaml", "[base]", "[base, other]");
    project.run("channel build c --locked").assert_fails_with("the lock file is out of date");
}

#[test]
fn a_selection_builds_what_it_needs_and_leaves_the_rest_alone() {
    let project = create_channel_project();
    add_backend_recipe(&project);
    assert_eq!(build_channel(&project, "--only middle --only user"), "base built, middle built, user built");
    assert_eq!(build_channel(&project, "--only app --variant backend=gpu"), "app built, lib built");
    project.edit_file("c/recipes/pair/recipe.yaml", "echo ", "echo new ");
    assert_eq!(build_channel(&project, "--only lib --variant backend=cpu"), "lib built");
    assert_eq!(project.list_indexed_files("c/output").len(), 6);
    project.run("channel publish c --only middle").assert_success().assert_stderr_contains("2 files added");
    assert_eq!(list_numbers(&project, "--only base --target-platform linux-aarch64"), "base 0");
    for (options, message) in [
        ("--only midle", "did you mean `middle`"),
        ("--variant backnd=cpu", "uses the variant key `backnd`"),
        ("--variant backend=tpu", "has no value `tpu`"),
        ("--target-platform noarch", "no package of the channel has the selected"),
    ] {
        project.run(&format!("channel build c {options}")).assert_fails_with(message);
    }
    add_channel_keys(&project, "variant: {backend: gpu}\nonly: app\nplatforms: [linux-64]");
    assert_eq!(list_numbers(&project, ""), "app 100, lib 100");
    assert_eq!(list_numbers(&project, "--variant backend=cpu"), "app 0, lib 0");
    project.run("channel plan c --target-platform linux-aarch64").assert_fails_with("`platforms` are linux-64");
}

#[test]
fn package_options_come_from_the_channel_file_and_the_command_line() {
    let project = create_channel_project();
    add_channel_keys(&project, "extra_meta: {team: a, run: 1}\ninclude_recipe: false\npackage_format: tar-bz2");
    let report = project.run("channel build c --only base --json --extra-meta run=2").assert_success().parse_json();
    let package = Package::from_outcome(&report[0]);
    assert_eq!(package.read_info("about")["extra"], json!({"run": "2", "team": "a"}));
    assert!(package.path.to_str().unwrap().ends_with(".tar.bz2") && !package.resolve_path("info/recipe").exists());
    add_recipe(&project, "binary", "printf 'a\\0%s\\0' $PREFIX > $PREFIX/binary", "");
    project.run("channel build c --only binary --error-prefix-in-binary").assert_fails_with("prefix");
    project.run("channel build c --only binary").assert_success();
    add_recipe(&project, "random", "date +%N > $PREFIX/random", "");
    add_channel_keys(&project, "check_reproducible: true");
    project.run("channel build c --only random").assert_fails_with("is not reproducible");
    project.run("channel build c --only base").assert_success().assert_stderr_contains("up to date");
}

#[test]
fn a_command_accepts_the_options_that_it_does_not_list() {
    let project = create_channel_project();
    project.run("channel plan --help").assert_stdout_contains("--variant").assert_output_lacks("--mount <");
    project.run("channel build --help").assert_stdout_contains("--mount").assert_stdout_contains("--extra-meta");
    project.run("channel plan c --allow-network --base-system host").assert_success();
}

#[test]
fn a_reverted_rebuild_needs_a_higher_number_unless_it_is_yanked() {
    let project = create_channel_project();
    publish_channel(&project);
    let script = format!(
        "cp -r c/recipes c/pins.yaml .; sed -i s/one/two/ c/pins.yaml; diecast channel bump c; {BUILD_AND_PUBLISH}
         cp -r recipes pins.yaml c/"
    );
    project.run_shell(&script).assert_success();
    project.run("channel plan c").assert_fails_with("build number 1 -> 0");
    project.run("channel plan c --skip-existing").assert_success();
    project.run("channel bump c --dry-run").assert_success().assert_stdout_contains("number: 2");
    project.run_shell("diecast yank published/linux-64/*[-_]1.conda --from published --reason wrong").assert_success();
    assert_eq!(list_pending(&project), "");
}

#[test]
fn dependents_follow_a_package_that_becomes_noarch_or_ceases_to_be() {
    let project = create_channel_project();
    add_channel_keys(&project, "build_numbers: auto");
    publish_channel(&project);
    for (word, sections) in [("two", "  noarch: generic"), ("three", "")] {
        add_recipe(&project, "base", &format!("echo {word} > $PREFIX/base"), sections);
        assert!(list_pending(&project).contains("middle dependency_rebuilt, top dependency_rebuilt"), "{word}");
        publish_channel(&project);
        assert_eq!(list_pending(&project), "");
    }
}
