//! No secret and no file of the host system reaches a package, and nothing else is redacted.

use crate::project::{Package, Project, compute_sha256, format_recipe, quote_path};
use crate::server::Server;

const PRIVATE: &str = "host-only-content";

/// Returns a project with a file outside the sandbox, and that file's directory quoted for a shell.
fn create_private_file() -> (Project, String) {
    let project = Project::new().with_file("home/private/LICENSE", PRIVATE);
    project.write("home/private/variables.json", format!(r#"{{"LEAK": "{PRIVATE}"}}"#));
    let directory = quote_path(&project.resolve_path("home/private"));
    (project, directory)
}

#[track_caller]
fn assert_lacks(project: &Project, package: &Package, text: &str) {
    let unpacked = quote_path(&package.resolve_path(""));
    assert_eq!(project.run_shell(&format!("grep -rl {text} {unpacked} output")).assert_exit_code(1).stdout, "");
}

/// Unpacks a `.tar.bz2` package into `edited/`, runs `edit` there, and packs it again as `edited.tar.bz2`.
fn repack(project: &Project, package: &Package, edit: &str) {
    let path = package.quote_path();
    project
        .run_shell(&format!(
            "rm -rf edited; mkdir edited; cd edited; tar -xf {path}; {edit}; tar -cjf ../edited.tar.bz2 *"
        ))
        .assert_success();
}

#[test]
fn a_scripts_symlinks_never_reach_the_host_system() {
    let (project, private) = create_private_file();
    for (script, license) in [
        (format!("ln -s {private}/LICENSE ."), "LICENSE"),
        (format!("ln -s {private} docs"), "docs/LICENSE"),
        (format!("ln -s {private} docs"), "docs/*"),
        (format!("mkdir docs; ln -s {private}/LICENSE docs"), "docs"),
        (format!("ln -s {private} $PREFIX/docs"), "${{ PREFIX }}/docs/LICENSE"),
        ("ln -s ../../../../../../home/private/LICENSE .".to_owned(), "LICENSE"),
        (format!("cd ..; rm -r work; ln -s {private} work"), "LICENSE"),
    ] {
        project.write("recipe/recipe.yaml", format_recipe(&script, &format!("about: {{license_file: '{license}'}}")));
        let output = project.run("build -r recipe --sandbox required").assert_exit_code(1);
        assert!(
            output.stderr.contains("does not exist") || output.stderr.contains("with a symlink"),
            "{script}: {output:?}"
        );
    }
    let script = "echo terms > $PREFIX/TERMS; ln -s $PREFIX docs";
    project.write("recipe/recipe.yaml", format_recipe(script, "about: {license_file: docs/TERMS}"));
    assert_eq!(project.build_package("").read_text("info/licenses/docs/TERMS"), "terms");
}

#[test]
fn a_dependencys_symlinks_never_reach_the_host_system() {
    let (project, private) = create_private_file();
    let script =
        format!("mkdir -p $PREFIX/etc/conda/env_vars.d; ln -s {private}/variables.json $PREFIX/etc/conda/env_vars.d");
    project.publish_dependency("dep", "1", &script, "");
    project.write("recipe/recipe.yaml", format_recipe("echo ${LEAK-unset} > $PREFIX/a", "requirements: {host: [dep]}"));
    assert_eq!(project.build_package("").read_text("a"), "unset");
}

#[test]
fn a_package_under_test_reads_no_file_of_the_host_system() {
    let (project, private) = create_private_file();
    let test = "tests: [{script: 'cat $RECIPE_DIR/LICENSE $PREFIX/share/LICENSE'}]";
    project.write("recipe/recipe.yaml", format_recipe("mkdir $PREFIX/share; touch $PREFIX/share/LICENSE", test));
    let package = project.build_package("--test skip --package-format tar-bz2");
    // The control: repacking alone does not make the test fail.
    repack(&project, &package, "touch info/recipe/LICENSE");
    project.run("test -v edited.tar.bz2").assert_success().assert_stderr_contains("tests passed");
    for path in ["info/recipe", "share", "info/index.json", "info/tests/tests.yaml"] {
        let target = if path.contains('.') { format!("{private}/LICENSE") } else { private.clone() };
        repack(&project, &package, &format!("rm -r {path}; ln -s {target} {path}"));
        project.run("test -v edited.tar.bz2").assert_output_lacks(PRIVATE).assert_output_lacks("tests passed");
    }
}

#[test]
fn verify_reads_only_the_package_and_the_supplied_sources() {
    let (project, private) = create_private_file();
    let file = project.resolve_path("home/private/LICENSE").display().to_string();
    project.run_shell("cd home/private; git init -q; git add .; git commit -qm first").assert_success();
    let directory = project.resolve_path("home/private").display().to_string();
    for text in [
        format_recipe(&format!("echo '${{{{ load_from_file('{file}') }}}}'"), ""),
        format_recipe("true", "").replace("{content: \"true\"}", &format!("{{file: '{file}', interpreter: cat}}")),
        format_recipe("cat LICENSE", &format!("source: {{git: '{directory}'}}")),
        format_recipe("cat LICENSE", &format!("source: {{path: '{directory}'}}")),
        format_recipe("cat LICENSE", &format!("source: {{url: '{file}'}}")),
    ] {
        project.write("recipe/recipe.yaml", &text);
        let package = project.build_package("").quote_path();
        project.run(&format!("verify -v {package}")).assert_exit_code(3).assert_output_lacks(PRIVATE);
        if text.contains("source:") {
            project.run(&format!("verify {package} --sources home")).assert_success();
        }
    }
    project.write("recipe/recipe.yaml", format_recipe("cat $RECIPE_DIR/data", ""));
    project.write("recipe/data", "data");
    let package = project.build_package("--package-format tar-bz2");
    repack(&project, &package, &format!("ln -sf {private}/LICENSE info/recipe/data"));
    project.run("verify -v edited.tar.bz2").assert_exit_code(3).assert_output_lacks(PRIVATE);
}

#[test]
fn a_variable_that_supplies_a_credential_is_a_secret_under_any_name() {
    let project = Project::new().with_file("www/data", "data").with_env("ANYTHING", "hunter2hunter2");
    let server = Server::start(project.resolve_path("www"));
    let value = "${{ env.get('ANYTHING') }}";
    let address = &server.address;
    for url in [
        format!("http://user:{value}@{address}/data"),
        format!("http://{value}@{address}/data"),
        format!("http://{address}/data?private_token={value}"),
        format!("http://user:hunter2hunter2@{address}/data"),
    ] {
        let source =
            format!("source: {{url: \"{url}\", sha256: '{}'}}", compute_sha256(&project.resolve_path("www/data")));
        project.write("recipe/recipe.yaml", format_recipe("cp data $PREFIX", &source));
        assert_lacks(&project, &project.build_package(""), "hunter2");
        project.run_shell("diecast lock -r recipe; diecast render -r recipe --json; cat recipe/diecast.lock; rm recipe/diecast.lock").assert_success().assert_output_lacks("hunter2");
    }
}

#[test]
fn a_secret_in_the_path_of_a_source_url_is_neither_locked_nor_logged() {
    let project = Project::new().with_file("www/hunter2hunter2/data", "data").with_env("API_TOKEN", "hunter2hunter2");
    let server = Server::start(project.resolve_path("www"));
    let digest = compute_sha256(&project.resolve_path("www/hunter2hunter2/data"));
    let url = format!("http://{}/${{{{ env.get('API_TOKEN') }}}}/data", server.address);
    let source = format!("source: {{url: \"{url}\", sha256: '{digest}'}}");
    project.write("recipe/recipe.yaml", format_recipe("cp data $PREFIX", &source));
    project.run("lock -r recipe -vv").assert_success().assert_output_lacks("hunter2");
    let lock = project.read("recipe/diecast.lock");
    assert!(lock.contains(&digest) && !lock.contains("hunter2"), "{lock}");
    let package = project.build_package("--locked");
    assert_lacks(&project, &package, "hunter2");
    project.run(&format!("verify {} --env API_TOKEN", package.quote_path())).assert_success();
}

#[test]
fn ordinary_values_are_not_redacted() {
    let url = "https://forum.example.org/t/topic/1?api_key=demo";
    let script = format!("echo '{url}' $TOKENIZERS_PARALLELISM $USE_AUTH > $PREFIX/a");
    let project = Project::with_script(&script, &format!("about: {{homepage: '{url}'}}"));
    let project = project.with_env("TOKENIZERS_PARALLELISM", "false").with_env("USE_AUTH", "true");
    let options = "--env TOKENIZERS_PARALLELISM --env USE_AUTH";
    let package = project.build_package(options);
    assert_eq!(package.read_info("about")["home"], url);
    assert_eq!(package.read_text("info/recipe/recipe.yaml"), project.read("recipe/recipe.yaml").trim_end());
    project.run(&format!("inspect --json {}", package.quote_path())).assert_success().assert_stdout_contains(url);
    project.run(&format!("verify {} {options}", package.quote_path())).assert_success();
}

#[test]
fn a_short_or_quoted_secret_is_masked_without_damaging_any_document() {
    for secret in ["1", "false", "it's \"quoted\" \\ $here"] {
        let text = "package: {name: demo, version: '1'}
build: {script: {secrets: [HIDDEN], content: 'test -n \"$HIDDEN\"; export -p; touch $PREFIX/a'}}";
        let project = Project::new().with_file("recipe/recipe.yaml", text).with_env("HIDDEN", secret);
        let package = project.build_package("");
        assert_eq!(package.outcome["sha256"], package.sha256);
        assert_eq!(package.read_info("recipe/build_record")["conditions"]["network"], false);
        project.run_shell("grep -r 'HIDDEN=\"[*]\\{8\\}\"' output/logs; ! grep -r quoted output/logs").assert_success();
    }
}

#[test]
fn a_secret_in_a_name_or_a_symlink_target_fails_the_build() {
    for script in ["touch $PREFIX/$HIDDEN", "ln -s $HIDDEN $PREFIX/a"] {
        let text = format!(
            "package: {{name: demo, version: '1'}}\nbuild: {{script: {{secrets: [HIDDEN], content: '{script}'}}}}"
        );
        let project = Project::new().with_file("recipe/recipe.yaml", text).with_env("HIDDEN", "hunter2hunter2");
        project
            .run("build -r recipe")
            .assert_fails_with("contains the value of a secret")
            .assert_output_lacks("hunter2");
    }
}

#[test]
fn ignore_files_above_the_recipe_select_the_stored_files() {
    let project =
        Project::with_script("touch $PREFIX/a", "").with_file(".gitignore", "*.json\r\n/recipe/keys/\r\n*.yaml\r\n");
    project
        .run_shell("git init -q; echo local.cfg >> .git/info/exclude; touch recipe/tracked.json; git add -f recipe")
        .assert_success();
    let clean = project.build_package("");
    for path in ["credentials.json", "keys/deploy", "nested/more.json", "local.cfg"] {
        project.write(&format!("recipe/{path}"), PRIVATE);
    }
    let package = project.build_package("");
    assert_eq!(package.sha256, clean.sha256);
    assert!(package.resolve_path("info/recipe/tracked.json").exists());
    // The cache directory is inside the same git checkout.
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}

#[test]
fn include_recipe_applies_to_every_output() {
    let text = "package: {name: demo, version: '1'}\nbuild: {include_recipe: false}
outputs: [{name: plain}, {name: numbered, build: {number: 2}}]";
    let project = Project::new().with_file("recipe/meta.yaml", text).with_file("recipe/notes", PRIVATE);
    let packages = project.build("");
    assert_eq!(packages.len(), 2);
    for package in packages {
        assert!(!package.resolve_path("info/recipe").exists());
        assert_lacks(&project, &package, PRIVATE);
    }
}

#[test]
fn a_urls_password_is_a_secret_wherever_it_is_written() {
    let project = Project::new().with_file("www/data", "data").with_file("private.yaml", "password: [hunter2hunter2]");
    let server = Server::start(project.resolve_path("www"));
    let digest = compute_sha256(&project.resolve_path("www/data"));
    let source =
        format!("source: {{url: 'http://user:${{{{ password }}}}@{}/data', sha256: '{digest}'}}", server.address);
    project.write("recipe/recipe.yaml", format_recipe("true", &source));
    assert_lacks(&project, &project.build_package("-m private.yaml"), "hunter2");
    project.run_shell("mv private.yaml recipe").assert_success();
    assert_lacks(&project, &project.build_package("-m recipe/private.yaml"), "hunter2");
    project.write("recipe/recipe.yaml", format_recipe("cp $RECIPE_DIR/private.yaml $PREFIX", &source));
    project.run("build -r recipe -m recipe/private.yaml").assert_fails_with("contains the value of a secret");

    let project = Project::with_script("echo ${INDEX%/simple} | tee $PREFIX/a", "");
    let project = project.with_env("INDEX", "https://user:hunter2hunter2@example.org/simple");
    project
        .run("build -r recipe --env INDEX -v")
        .assert_fails_with("contains the value of a secret")
        .assert_output_lacks("hunter2");
}

#[test]
fn env_exists_records_no_value() {
    let project =
        Project::with_script("echo ${{ env.exists('WEBHOOK') }} > $PREFIX/a", "").with_env("WEBHOOK", "hunter2");
    let package = project.build_package("");
    assert_lacks(&project, &package, "hunter2");
    project.run_shell(&format!("unset WEBHOOK; diecast verify {}", package.quote_path())).assert_success();
}

#[test]
fn a_tracked_recipe_stores_neither_its_ignored_neighbors_nor_a_hidden_file_by_another_name() {
    let project =
        Project::with_script("true", "").with_file(".gitignore", "*.yaml").with_file("recipe/.env", "hunter2");
    project
        .run_shell(
            "git init -q; git add -f recipe/recipe.yaml; cp recipe/.env recipe/keys.yaml; ln -s .env recipe/env.sh",
        )
        .assert_success();
    assert_lacks(&project, &project.build_package(""), "hunter2");
}
