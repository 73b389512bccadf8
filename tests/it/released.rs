//! Files written by released versions remain usable, and the bytes of a package never change by accident.

use crate::project::Project;

const GREETING: &str = "channel/published/linux-64/greeting-2.0-0.conda";

/// Creates a project with the lock file, channel and list of options of diecast 0.1.0.
fn copy_release() -> Project {
    let project =
        Project::new().with_conda_forge().with_env("FIXTURES", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"));
    project.run_shell(r#"rm -r channel; cp -r "$FIXTURES"/diecast-0.1.0/. ."#).assert_success();
    project
}

#[test]
fn every_released_option_exists() {
    let project = copy_release();
    let listing = project.read("options.txt");
    assert!(listing.lines().count() > 10);
    for (command, options) in listing.lines().map(|line| line.split_once(':').unwrap()) {
        let help = project.run(&format!("{command} --help")).assert_success().stdout;
        // Whole words, since `--test` is also a prefix of `--test-index`.
        let words: Vec<&str> = help.split(|character: char| !character.is_alphanumeric() && character != '-').collect();
        assert!(!options.trim().is_empty(), "`options.txt` lists no option for `{command}`");
        for option in options.split_whitespace() {
            assert!(words.contains(&option), "`{command} {option}` no longer exists");
        }
    }
}

#[test]
fn a_released_lock_file_still_pins_the_build() {
    let project = copy_release();
    project.run_shell("mv locked recipe").assert_success();
    assert!(
        project.build_package("--locked").read_text("info/recipe/build_record.json").contains("zlib-1.3.1-hb9d3cd8_2")
    );
}

#[test]
fn a_released_package_is_inspected_tested_and_verified() {
    let project = copy_release();
    assert_eq!(
        project.run(&format!("inspect --json {GREETING}")).assert_success().parse_json()["build_record"]["version"],
        1
    );
    project
        .run(&format!("test {GREETING} -c channel/published"))
        .assert_success()
        .assert_stderr_contains("tests passed");
    for package in [GREETING, "channel/published/noarch/words-1.0-h4616a5c_0.conda"] {
        let verified = project.run(&format!("verify {package} -c channel/published")).assert_success();
        assert!(verified.stdout.contains("apart from the record of its builder, diecast 0.1.0"), "{verified:?}");
    }
}

#[test]
fn a_released_package_with_another_payload_fails_verification() {
    let project = copy_release();
    let tamper = format!(
        "mkdir parts; cd parts; unzip -q ../{GREETING}; tar -xf pkg-*; echo other > share/greeting.txt
        tar --zstd --mtime=2020-01-01Z -cf pkg-*.zst share/greeting.txt
        python3 -c 'import sys, zipfile; list(map(zipfile.ZipFile(sys.argv[1], \"w\").write, sys.argv[2:]))' \\
            ../greeting-2.0-0.conda metadata.json *.zst"
    );
    project.run_shell(&tamper).assert_success();
    project
        .run("verify greeting-2.0-0.conda -c channel/published")
        .assert_exit_code(1)
        .assert_stdout_contains("share/greeting.txt");
}

#[test]
fn a_released_channel_is_up_to_date_until_a_recipe_changes() {
    let project = copy_release();
    project.run("channel plan channel").assert_success().assert_stdout_contains("0 packages to build, 2 up to date");
    project.run("index channel/published").assert_success();
    assert_eq!(project.list_indexed_files("channel/published"), ["greeting-2.0-0.conda", "words-1.0-h4616a5c_0.conda"]);
    project.run_shell("sed -i s/hello/goodbye/ channel/recipes/words/recipe.yaml").assert_success();
    project.run("channel plan channel").assert_exit_code(1).assert_stdout_contains("dependency rebuilt (words)");
}

#[test]
fn a_lock_file_with_sources_by_label_and_without_pip_is_still_valid() {
    let project = Project::new();
    project.publish_dependency("python", "3.12.0", "touch $PREFIX/interpreter", "");
    project.run_shell("git init -q upstream; git -C upstream commit -q --allow-empty -m first").assert_success();
    let recipe = "package: {name: demo, version: '1'}\nsource: {git_url: ../upstream}\nrequirements: {host: [python]}
build: {script: 'ls $PREFIX/conda-meta > $PREFIX/installed; git log --format=%s > $PREFIX/log'}";
    project.write("recipe/meta.yaml", recipe);
    project.run_shell("diecast lock -r recipe; sed -i s/@HEAD// recipe/diecast.lock").assert_success();
    project.run_shell("git -C upstream commit -q --allow-empty -m second").assert_success();
    project.publish_dependency("pip", "1", "touch $PREFIX/installer", "");
    let locked = project.build_package("--locked");
    assert_eq!(locked.read_text("log"), "first");
    assert!(!locked.read_text("installed").contains("pip"));
    project.run_shell("rm recipe/diecast.lock").assert_success();
    assert!(project.build_package("").read_text("installed").contains("pip-1"));
}

/// A change of these digests changes the bytes of users' packages. It needs a new version and a line in CHANGELOG.md.
#[test]
fn the_bytes_of_a_package_are_fixed() {
    let script = r#"mkdir -p $PREFIX/bin $PREFIX/share; cp data.txt $PREFIX/share; ln -s $PREFIX/share/data.txt $PREFIX/bin/data
    echo "echo $PREFIX" > $PREFIX/bin/tool; chmod +x $PREFIX/bin/tool"#;
    let script = serde_json::to_string(script).unwrap();
    let shared = format!(
        "package: {{name: demo, version: '1.0'}}\nsource: {{path: source}}\nbuild: {{number: 3, script: {script}}}
requirements: {{run: ['base >=1,<2']}}\nabout: {{license: MIT, license_file: data.txt, summary: A demo}}\n"
    );
    let mut actual = Vec::new();
    for (name, test) in [("recipe.yaml", "tests: [{script: tool}]"), ("meta.yaml", "test: {commands: [tool]}")] {
        let project = Project::new().with_file(&format!("recipe/{name}"), format!("{shared}{test}\n"));
        project.write("recipe/source/data.txt", "data\n");
        actual.push(project.build_package("--test skip --sandbox required").sha256);
    }
    assert_eq!(
        actual,
        [
            "8ba6152964744579bbdd92e17948b96b9992c27b85de9b9f086ccb2efb0a67f4",
            "394a8b69a5994790aecf658d128681bbac882610c2fbf984bf67ef319ce94d14"
        ]
    );
}
