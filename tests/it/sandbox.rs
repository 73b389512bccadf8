//! Isolation and environment of build scripts.

use crate::project::{Package, Project, format_recipe, quote_path};
use crate::server::Server;

#[test]
fn a_script_runs_as_a_fixed_user_at_fixed_paths() {
    let script = r#"echo $(whoami) $(hostname) $(umask) $LANG $TZ $PWD $HOME ${#PREFIX} $(ls -A /tmp /dev/shm $HOME | grep -vc '^/\|^$') > $PREFIX/seen
                    getent hosts diecast; test "${PATH%:/usr/local/bin:/usr/bin:/bin}" != "$PATH""#;
    let package = Project::with_script(script, "").build_package("--sandbox required");
    assert_eq!(package.read_text("seen"), "builder diecast 0022 C.UTF-8 UTC /diecast/work /diecast/home 255 0");
}

#[test]
fn host_variables_are_excluded_unless_requested() {
    let project =
        Project::with_script("echo \"${CFLAGS-}|${PYTHONPATH-}|${LD_LIBRARY_PATH-}|${WANTED-}\" > $PREFIX/seen", "");
    let project = project
        .with_env("CFLAGS", "-O9")
        .with_env("PYTHONPATH", "/x")
        .with_env("LD_LIBRARY_PATH", "/y")
        .with_env("WANTED", "a=b $(c) 'd");
    assert_eq!(project.build_package("").read_text("seen"), "|||");
    let package = project.build_package("--env WANTED");
    assert_eq!(package.read_text("seen"), "|||a=b $(c) 'd");
    assert_eq!(package.read_info("recipe/build_record")["conditions"]["env"][0], "WANTED");
    assert!(!package.read_text("info/recipe/build_record.json").contains("a=b"));
}

#[test]
fn script_env_passes_whole_values_and_leaves_unset_names_unset() {
    let meta = "package: {name: demo, version: 1}\nbuild:\n  script_env: [SET, UNSET, FIXED=x=y]\n  script: echo \"$SET ${UNSET-none} $FIXED\" > $PREFIX/seen";
    assert_eq!(
        Project::new().with_file("recipe/meta.yaml", meta).with_env("SET", "a=b").build_package("").read_text("seen"),
        "a=b none x=y"
    );
}

#[test]
fn files_of_the_host_system_are_hidden_or_read_only() {
    let project = Project::new();
    let hidden = quote_path(&project.resolve_path("home"));
    let script =
        format!("test ! -e {hidden}; test ! -e /etc/shadow; test ! -w /usr/lib; test ! -w /etc; test -r /usr/lib");
    project.with_file("recipe/recipe.yaml", format_recipe(&script, "")).build("");
}

#[test]
fn the_network_is_disabled_by_default() {
    let project = Project::new().with_file("site/a", "reached");
    let server = Server::start(project.resolve_path("site"));
    let script = format!(
        "exec 3<>/dev/tcp/{}; printf 'GET /a HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3 > $PREFIX/a",
        server.address.replace(':', "/")
    );
    project.write("recipe/recipe.yaml", format_recipe(&script, ""));
    project.run("build -r recipe").assert_fails_with("--allow-network");
    let package = project.build_package("--allow-network");
    assert_eq!(package.read_text("a"), "reached");
    assert_eq!(package.read_info("recipe/build_record")["conditions"]["network"], true);
    assert!(
        project.build_package("--allow-network").was_built(),
        "a build with network access is never served from the cache"
    );
    project.write("recipe/recipe.yaml", format_recipe(&script, "  network: true"));
    assert_eq!(project.build_package("").read_text("a"), "reached");
}

#[test]
fn loopback_works_within_the_sandbox() {
    let program =
        "import socket; s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname()[:2])";
    Project::with_script(&format!("python3 -c \"{program}\""), "").build("");
}

#[test]
fn a_mount_is_read_only_by_default() {
    let project = Project::with_script("cp /sdk/a $PREFIX; test ! -w /sdk; echo new > /ccache/b", "")
        .with_file("sdk/a", "from the sdk")
        .with_file("ccache/old", "");
    assert_eq!(project.build_package("--mount sdk:/sdk --mount ccache:/ccache:rw").read_text("a"), "from the sdk");
    assert_eq!(project.read("ccache/b"), "new\n");
}

#[test]
fn every_mode_gives_the_same_files_and_leaves_the_cache_unmodified() {
    let script = "echo changed >> $PREFIX/share/dep; chmod -R a+w $PREFIX; rm $PREFIX/share/gone; echo x > own; ln own $PREFIX/linked; mv own $PREFIX/moved
                  touch $HOME/a $RECIPE_DIR/b; cat $PREFIX/share/dep > $PREFIX/seen";
    let project = Project::with_script(script, "requirements: {host: [dep]}");
    project.publish_dependency(
        "dep",
        "1",
        "mkdir $PREFIX/share; echo original | tee $PREFIX/share/gone > $PREFIX/share/dep",
        "",
    );
    for mode in ["required", "copies", "off", "required"] {
        // A prefix without spaces, which the script does not quote.
        let cache = tempfile::tempdir().unwrap();
        let project_cache = if mode == "off" { cache.path().to_owned() } else { project.resolve_path("cache") };
        project
            .run_shell(&format!(
                "DIECAST_CACHE_DIR='{}' diecast build -r recipe --force --sandbox {mode}",
                project_cache.display()
            ))
            .assert_success();
        let package =
            Package::open(&project.resolve_path("output/linux-64").join(&project.list_indexed_files("output")[0]));
        assert_eq!(package.list_files().join(" "), "linked moved seen", "{mode}");
        assert_eq!(package.read_text("seen"), "original\nchanged", "{mode}");
        assert!(!project.resolve_path("home/a").exists() && !project.resolve_path("recipe/b").exists());
    }
}

#[test]
fn without_namespaces_auto_warns_and_required_fails() {
    // diecast runs in a user namespace that forbids nested user namespaces.
    let project = Project::with_script("true", "");
    let build_without_namespaces = |options: &str| {
        project.run_shell(&format!("unshare -Ur bash -c 'echo 0 > /proc/sys/user/max_user_namespaces; exec \"$DIECAST\" build -r recipe {options}'"))
    };
    build_without_namespaces("")
        .assert_success()
        .assert_stderr_contains("warning: no sandbox (no user namespaces")
        .assert_stderr_contains("allow unprivileged user namespaces");
    build_without_namespaces("--sandbox required").assert_fails_with("the sandbox is required");
}

#[test]
fn output_that_is_not_utf8_is_logged() {
    let project = Project::with_script(r"printf 'a\377b\nafter\n'", "");
    let log = project.build_package("").outcome["log"].as_str().unwrap().to_owned();
    assert!(project.read(&log).contains("a\u{fffd}b\nafter"));
}

#[test]
fn variant_values_reach_the_script_as_literals() {
    let project = Project::with_script("echo \"$flavour\" > $PREFIX/seen", "  variant: {use_keys: [flavour]}")
        .with_file("recipe/variants.yaml", "flavour: [\"a'; touch $PREFIX/x #\"]");
    let package = project.build_package("");
    assert_eq!(package.list_files(), ["seen"]);
    assert_eq!(package.read_text("seen"), "a'; touch $PREFIX/x #");
}

#[test]
fn scripts_accept_an_interpreter_variables_and_a_working_directory() {
    let recipe = "package: {name: demo, version: 1}\nbuild:\n  script:\n    interpreter: perl\n    env: {WORD: \"${{ PKG_NAME }}\"}\n    cwd: .\n    content: open F, '>seen'; print F $ENV{WORD}";
    assert_eq!(Project::new().with_file("recipe/recipe.yaml", recipe).build_package("").read_text("seen"), "demo");
}

#[test]
fn substitution_and_activation_precede_the_script() {
    let sections = "  substitute: [\"*.cfg\"]\nsource: {path: src}\nrequirements: {build: [tool]}";
    let project = Project::with_script(
        "test \"$(cat a.cfg)\" = \"$PREFIX $PREFIX \\$PREFIX\"; test $ACTIVATED = $BUILD_PREFIX",
        sections,
    )
    .with_file("recipe/src/a.cfg", "${PREFIX} $<PREFIX> $PREFIX");
    project.publish_dependency("tool", "1", "mkdir -p $PREFIX/etc/conda/activate.d; echo 'export ACTIVATED=$CONDA_PREFIX' > $PREFIX/etc/conda/activate.d/a.sh", "");
    project.build("");
    project
        .run_shell("mv recipe/src/a.cfg recipe/src/b; diecast build -r recipe")
        .assert_fails_with("`*.cfg`, which matches no source file");
}

#[test]
fn a_missing_tool_link_is_an_error() {
    Project::with_script("true", "  tool_links: [gcc]").run("build -r recipe").assert_fails_with("has no `$HOST-gcc`");
}

#[test]
fn debug_runs_a_command_before_or_after_the_script() {
    let project = Project::with_script("echo made > note; false", "source: {path: src}").with_file("recipe/src/a", "");
    assert_eq!(project.run("debug -r recipe -- ls").assert_success().stdout, "a\n");
    project
        .run("debug -r recipe --after-script -- cat note")
        .assert_success()
        .assert_stderr_contains("ended with status 1")
        .assert_stdout_contains("made");
    project.run("debug -r recipe -- bash -c 'run-script; exit 7'").assert_exit_code(7);
}

#[test]
fn timings_list_each_step() {
    Project::with_script("true", "")
        .run("build -q -r recipe --timings")
        .assert_success()
        .assert_stderr_contains("demo linux-64: running the script")
        .assert_stderr_contains("in all");
}
