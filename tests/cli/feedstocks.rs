//! The command lines of conda-smithy, and the options that only they need.

use serde_json::json;

use crate::project::{Package, Project};

const META: &str = "package: {name: demo, version: '1.0'}\n\
                    build:\n  number: 1\n  script: echo {{ PKG_BUILDNUM }} $PKG_BUILDNUM $CPU_COUNT > $PREFIX/a\n";
const TWO_OUTPUTS: &str = "recipe: {version: '1.0'}\noutputs:\n\
                           - {package: {name: left}, build: {script: echo left $flavor > seen}}\n\
                           - {package: {name: right}, build: {script: 'echo right ${{ flavor }} > seen'}}";

/// A feedstock with the symlinks `bin/conda-build`, `bin/conda-debug` and `bin/rattler-build`.
fn create_feedstock(recipe_name: &str, recipe: &str) -> Project {
    let project = Project::new()
        .with_file(&format!("recipe/{recipe_name}"), recipe)
        .with_file("ci.yaml", "target_platform: [linux-64]\nflavor: [sweet]")
        .with_env("CONDA_BLD_PATH", "artifacts");
    let link = "mkdir bin; for name in conda-build conda-debug rattler-build; do ln -s \"$DIECAST\" bin/$name; done";
    project.run_shell(link).assert_success();
    project
}

fn assert_verifies(project: &Project, package: &Package) {
    project.run(&format!("verify {}", package.quote_path())).assert_success().assert_stdout_contains("same bytes");
}

#[test]
fn the_conda_build_command_line_builds_with_a_clobber_file_and_the_callers_cpu_count() {
    let project = create_feedstock("meta.yaml", META).with_env("CPU_COUNT", "37");
    let command = "bin/conda-build recipe -m ci.yaml --suppress-variables --clobber-file clobber.yaml \
                   --extra-meta flow_run_id= remote_url= sha=abc";
    let build = || project.run_shell(&format!("CONDA_SUBDIR=linux-64 {command}")).assert_success();
    let open =
        |number: u32| Package::open(&project.resolve_path(&format!("artifacts/linux-64/demo-1.0-{number}.conda")));
    build().assert_stderr_contains("`clobber.yaml` does not exist");
    assert_eq!(open(1).read_text("a"), "1 1 37");
    assert_eq!(open(1).read_info("about")["extra"], json!({"flow_run_id": "", "remote_url": "", "sha": "abc"}));
    project.write("clobber.yaml", "build:\n  number: 1001  # [linux]\n");
    build();
    assert_eq!(open(1001).read_text("a"), "1001 1001 37");
    assert_verifies(&project, &open(1001));

    project.run_shell("bin/conda-build --test artifacts/linux-64/demo-1.0-1.conda").assert_success();
    let test_command = "bin/conda-build -m ci.yaml --test --skip-existing artifacts/linux-64/demo-1.0-1.conda";
    project
        .run_shell(&format!("{test_command} --clobber-file=clobber.yaml --extra-meta a=b c=d --offline"))
        .assert_success();
    let unknown_option = project.run_shell(&format!("{test_command} --unknown"));
    unknown_option.assert_exit_code(2).assert_stderr_contains("Usage: diecast test");
    project.run_shell("bin/conda-build --version").assert_success().assert_stdout_contains("diecast");
    project.run_shell(&format!("CONDA_SUBDIR=linux-ppc64le {command}")).assert_fails_with("cannot build on");
    project.run_shell(&format!("CPU_COUNT=0 {command}")).assert_fails_with("`CPU_COUNT` is `0`, expected a number");
}

#[test]
fn a_clobber_file_replaces_the_recipes_own_and_is_in_the_cache_key() {
    let project = Project::new()
        .with_file("recipe/meta.yaml", META.replace("$CPU_COUNT", ""))
        .with_file("recipe/recipe_clobber.yaml", "about: {summary: own}");
    for (contents, expected) in [
        (None, json!(null)),
        (Some("about: {summary: first}"), json!("first")),
        (Some("about: {summary: second}\r\n"), json!("second")),
    ] {
        if let Some(contents) = contents {
            project.write("clobber.yaml", contents);
        }
        let package = project.build_package("--clobber-file clobber.yaml");
        assert_eq!(package.read_info("about")["summary"], expected);
        assert_verifies(&project, &package);
    }
    assert!(!project.build_package("--clobber-file clobber.yaml").was_built());
    assert_eq!(project.build_package("").read_info("about")["summary"], "own");
    project.write("new/recipe.yaml", "package: {name: new, version: 1}");
    project.run("build new --clobber-file clobber.yaml").assert_fails_with("applies only to a meta.yaml");
}

#[test]
fn the_build_number_of_every_output_is_overridden_and_recorded() {
    let v1 = "recipe: {version: '1'}\nbuild: {number: 1}\noutputs:\n\
              - {package: {name: a}, build: {number: '${{ 2 if flavor else 3 }}', script: echo $PKG_BUILDNUM > $PREFIX/a}}\n\
              - if: linux\n  then: {package: {name: b}, build: {string: 'own_${{ build_number }}'}}";
    let v0 = "package: {name: top, version: '1'}\nbuild: {number: 1}\noutputs:\n\
              - {name: a, build: {number: 2, script: echo $PKG_BUILDNUM > $PREFIX/a}}\n\
              - {name: b, build: {string: 'own_{{ PKG_BUILDNUM }}'}}";
    for (name, recipe) in [("recipe.yaml", v1), ("meta.yaml", v0)] {
        let project = create_feedstock(name, recipe);
        let build = |options: &str| {
            let mut packages = project.build(&format!("-m ci.yaml {options}"));
            packages.sort_by_key(|package| package.path.clone());
            packages
        };
        let get_build_string = |package: &Package| package.read_info("index")["build"].as_str().unwrap().to_owned();
        let own_build_string = get_build_string(&build("")[0]);
        let packages = build("--build-num 7");
        assert_eq!(get_build_string(&packages[0]), format!("{}7", own_build_string.strip_suffix('2').unwrap()));
        assert_eq!(get_build_string(&packages[1]), "own_7");
        assert_eq!(packages[0].read_text("a"), "7");
        for package in &packages {
            assert_eq!(package.read_info("index")["build_number"], 7, "{name}");
            assert_verifies(&project, package);
        }
    }
}

#[test]
fn the_rattler_build_command_lines_build_and_debug() {
    let project = create_feedstock("recipe.yaml", TWO_OUTPUTS);
    let run = |command: &str, options: &str| {
        let common = "--recipe recipe -m ci.yaml --build-platform linux-64 --target-platform linux-64";
        project.run_shell(&format!("bin/rattler-build {command} {common} {options}"))
    };
    run("build", "--test skip --extra-meta flow_run_id= --extra-meta sha= --channel-priority strict").assert_success();
    assert_eq!(project.list_indexed_files("artifacts").len(), 2);
    let open_shell = || project.run_shell("echo 'run-script; cat seen' | bin/rattler-build debug shell");
    open_shell().assert_fails_with("no build is set up");
    run("debug setup", "--output-name right").assert_success();
    assert_eq!(open_shell().assert_success().stdout, "right sweet\n");
    run("debug setup", "--output-name wrong").assert_fails_with("no build `wrong`").assert_stderr_contains("'left");
    open_shell().assert_fails_with("no build is set up");
}

#[test]
fn an_output_id_selects_a_build_by_its_file_name() {
    let recipe = "package: {name: top, version: '1'}\noutputs:\n\
                  - {name: left, build: {script: 'true'}}\n- {name: right, build: {script: 'true'}}";
    let project = create_feedstock("meta.yaml", recipe).with_file("clobber.yaml", "package: {version: '2'}");
    let debug = |pattern: &str| {
        let options = format!("-m ci.yaml --output-id '{pattern}' --clobber-file clobber.yaml");
        project.run_shell(&format!("bin/conda-debug recipe {options} -- printenv PKG_NAME"))
    };
    assert_eq!(debug("right-2-*.conda").assert_success().stdout, "right\n");
    debug("*").assert_fails_with("2 such builds");
    debug("right-1*").assert_fails_with("matches no package").assert_stderr_contains("right-2-0.conda");
}
