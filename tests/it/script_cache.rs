//! The cached result of a script, `--explain`, the share of the cores, and the size limit of the cache.

use crate::project::{Package, Project, format_recipe};

/// Writes a value that differs in each run of the script.
const MARK_RUN: &str = "head -c 16 /dev/urandom | od -An -tx1 > $PREFIX/run";

fn read_runs(packages: &[Package]) -> Vec<String> {
    let read_run =
        |package: &Package| Some(package.read_text(package.list_files().iter().find(|path| path.starts_with("run"))?));
    packages.iter().filter_map(read_run).collect()
}

#[test]
fn an_edit_that_the_script_cannot_observe_only_packages_again() {
    for mode in ["", "--sandbox copies"] {
        let script =
            format!("{MARK_RUN}; echo a > $PREFIX/a; echo b > $PREFIX/b; echo terms > COPYING; cat $RECIPE_DIR/data");
        let sections = "  files: [run, a]\nrequirements: {run: []}\nabout: {summary: one, license_file: [LICENSE]}\ntests: [script: 'true']";
        let project =
            Project::with_script(&script, sections).with_file("recipe/data", "1").with_file("recipe/LICENSE", "old");
        project.publish_dependency("dep", "1", "touch $PREFIX/dep", "");
        let first = project.build_package(mode);
        for (old, new) in [
            ("summary: one", "summary: two"),
            ("package:", "# A comment.\npackage:"),
            ("run: []", "run: [dep]"),
            ("'true'", "'test -e $PREFIX/dep'"),
            ("[run, a]", "[run, a, b]"),
            ("[LICENSE]", "[LICENSE, COPYING]"),
        ] {
            project.edit_file("recipe/recipe.yaml", old, new);
            let package = project.build_package(mode);
            assert!(package.was_built() && package.outcome["script_cached"] == true, "{new}");
        }
        project.write("recipe/LICENSE", "new");
        let last = project.build_package(&format!("{mode} --extra-meta run=2"));
        assert_eq!(last.read_text("run"), first.read_text("run"));
        assert_eq!(last.list_files(), ["a", "b", "run"]);
        assert_eq!(last.read_depends(), ["dep"]);
        assert_eq!(
            [last.read_text("info/licenses/LICENSE"), last.read_text("info/licenses/COPYING")],
            ["new", "terms"]
        );
        assert_ne!(project.build_package(&format!("{mode} --force")).read_text("run"), first.read_text("run"));
    }
}

#[test]
fn a_script_that_observes_an_edit_runs_again() {
    for command in [
        "cat ../rec*/*.yaml",
        "name=recipe; cat $RECIPE_DIR/$name.yaml",
        "stat -c %s $RECIPE_DIR/recipe.yaml",
        "ls -l $RECIPE_DIR",
        "name=recipe; ln $RECIPE_DIR/$name.yaml linked; cat linked",
        "name=recipe; mv $RECIPE_DIR/$name.yaml moved; cat moved",
        "cat $RECIPE_DIR/link",
        "echo $PKG_BUILDNUM",
    ] {
        let project = Project::with_script(&format!("({command}) > $PREFIX/seen"), "  number: 1\n# short");
        project.run_shell("ln -s recipe.yaml recipe/link").assert_success();
        let first = project.build_package("");
        let (old, new) = if command.contains("BUILDNUM") { ("number: 1", "number: 2") } else { ("short", "longer") };
        project.edit_file("recipe/recipe.yaml", old, new);
        let second = project.build_package("");
        assert_ne!(second.read_text("seen"), first.read_text("seen"), "{command}");
        assert_eq!(second.sha256, project.build_package("--force").sha256, "{command}");
    }
}

#[test]
fn a_failure_after_the_script_does_not_repeat_it() {
    let project = Project::with_script(MARK_RUN, "about: {license_file: missing}\ntests: [script: 'false']");
    project.run("build -r recipe").assert_fails_with("missing");
    project.edit_file("recipe/recipe.yaml", "license_file: missing", "summary: a");
    project.run("build -r recipe").assert_fails_with("tests FAILED").assert_output_lacks("running the script");
    project.edit_file("recipe/recipe.yaml", "'false'", "'true'");
    let package = project.build_package("");
    assert_eq!(package.outcome["script_cached"], true);
    for _ in 0..2 {
        let command = "debug -r recipe --after-script -- sh -c 'cat $PREFIX/run; rm $PREFIX/run'";
        project.run(command).assert_success().assert_stdout_contains(&package.read_text("run"));
    }
    project.run(&format!("verify {}", package.quote_path())).assert_exit_code(1).assert_stdout_contains("differs");
}

#[test]
fn a_damaged_result_or_a_secret_makes_the_script_run() {
    let project = Project::with_script(MARK_RUN, "");
    let first = project.build_package("");
    project.run_shell("echo damage >> cache/scripts-v1/*/upper/host_env*/run").assert_success();
    let second = project.build_package("--extra-meta a=1");
    assert!(second.read_text("run") != first.read_text("run") && !second.read_text("run").contains("damage"));

    let recipe =
        format_recipe("echo $TOKEN > token; touch $PREFIX/a", "").replace("{content:", "{secrets: [TOKEN], content:");
    let project = Project::new().with_file("recipe/recipe.yaml", recipe).with_env("TOKEN", "a-long-secret-value");
    project.build_package("");
    project.run_shell("grep -r a-long-secret-value cache").assert_exit_code(1);
}

#[test]
fn outputs_share_the_cached_results_of_earlier_scripts() {
    let staged = format!(
        "recipe: {{name: all, version: '1'}}\noutputs:
- staging: {{name: compiled}}\n  build: {{script: \"{MARK_RUN}; echo built > object\"}}
- package: {{name: library}}\n  inherit: compiled\n  about: {{summary: one}}
- package: {{name: tool}}\n  requirements: {{host: [library]}}\n  build: {{script: \"{MARK_RUN}-tool; echo first\"}}"
    );
    let shared = format!(
        "package: {{name: all, version: 1}}\nbuild: {{script: \"{MARK_RUN}; echo built > object\"}}\noutputs:
  - name: library\n    files: run\n    about: {{summary: one}}
  - name: tool\n    build: {{script: \"{MARK_RUN}-tool; echo first >> object; cp object $PREFIX\"}}"
    );
    for (path, recipe) in [("recipe/recipe.yaml", staged), ("recipe/meta.yaml", shared)] {
        let project = Project::new().with_file(path, recipe);
        let first = read_runs(&project.build(""));
        assert_eq!(first.len(), 2);
        project.edit_file(path, "summary: one", "summary: two");
        assert_eq!(read_runs(&project.build("")), first, "{path}");
        project.edit_file(path, "echo first", "echo second");
        let packages = project.build("");
        let runs = read_runs(&packages);
        assert!(runs[0] == first[0] && runs[1] != first[1], "{path}");
        if path.ends_with("meta.yaml") {
            assert_eq!(packages[1].read_text("object"), "built\nsecond");
        }
        project.edit_file(path, "echo built", "echo rebuilt");
        assert!(read_runs(&project.build("")).iter().zip(&runs).all(|(new, old)| new != old), "{path}");
    }
}

#[test]
fn explain_names_the_input_that_changed() {
    let project = Project::with_script("cp a $PREFIX", "source: {path: ../src}\nrequirements: {host: [dep]}")
        .with_file("src/a", "1");
    project.publish_dependency("dep", "1", "touch $PREFIX/dep", "");
    let check = |options: &str, expected: &str| {
        project.run(&format!("build -r recipe --explain {options}")).assert_success().assert_stderr_contains(expected);
    };
    check("", "the script runs; this directory has not built it before");
    project.write("src/a", "2");
    check("", "the script runs; changed: source 1 (`../src`)\n");
    project.publish_dependency("dep", "2", "touch $PREFIX/dep", "");
    check("", "the script runs; changed: `dep` in the host environment\n");
    project.edit_file("recipe/recipe.yaml", "package:", "# A comment.\npackage:");
    check("", "no script runs; changed: `recipe.yaml`\n");
    check("--extra-meta a=1", "no script runs; changed: `--extra-meta`\n");
    check("--allow-network", "can reach the network");
    project.run_shell("ls cache/scripts-v1 | wc -l").assert_stdout_contains("2\n");
}

#[test]
fn concurrent_scripts_share_the_cores_and_the_last_gets_all() {
    let project =
        Project::with_script("echo $CPU_COUNT > $PREFIX/count-${{ n }}; sleep 0.3", "").with_env("CPU_COUNT", "8");
    project.write("recipe/variants.yaml", "n: [a, b, c]");
    let read_counts = |options| {
        let packages = project.build(options);
        let mut counts: Vec<_> = packages.iter().map(|package| package.read_text(&package.list_files()[0])).collect();
        counts.sort();
        counts
    };
    assert_eq!(read_counts("--jobs 2"), ["4", "4", "8"]);
    assert_eq!(read_counts("--jobs 1 --force"), ["8", "8", "8"]);
}

#[test]
fn the_cache_stays_under_its_size_limit() {
    let project = Project::new().with_env("DIECAST_CACHE_MAX_SIZE", "5M");
    for index in 0..6 {
        let recipe =
            format_recipe("head -c 1000000 /dev/urandom > $PREFIX/data", "").replace("demo", &format!("demo{index}"));
        project.write("recipe/recipe.yaml", recipe);
        project.build_package("");
        assert!(!project.build_package("").was_built());
    }
    let usage = project.run("cache info --json").assert_success().parse_json();
    let total: u64 = usage["kinds"].as_array().unwrap().iter().map(|kind| kind["bytes"].as_u64().unwrap()).sum();
    assert!((2_000_000..=5 << 20).contains(&total), "{usage}");
    project
        .with_env("DIECAST_CACHE_MAX_SIZE", "much")
        .run("cache info")
        .assert_fails_with("`DIECAST_CACHE_MAX_SIZE` is `much`");
}
