//! The same inputs give the same bytes, and `verify` proves it.

use crate::project::{Project, compute_sha256};

/// Creates a project whose package records every likely source of nondeterminism: debug information, an archive,
/// timestamps, modes, users and environment variables.
fn create_sensitive_project() -> Project {
    let script = "stat -c %Y . > $PREFIX/time; mkdir $PREFIX/lib; gcc -g -c a.c; ar rcU $PREFIX/lib/liba.a a.o; gcc -g -shared a.o -o $PREFIX/lib/liba.so
                  (stat -c '%n %Y %a %U' a.c $RECIPE_DIR/recipe.yaml $PREFIX/dep; date -d @0; umask; id; env | grep -v ^CPU_COUNT | sort; cat $PREFIX/conda-meta/*) > $PREFIX/seen
                  seq 1500000 > $PREFIX/large";
    let project = Project::with_script(script, "source: {path: ../src}\nrequirements: {host: [dep]}")
        .with_file("src/a.c", "const char *built = __DATE__ __TIME__ __FILE__;");
    project.publish_dependency("dep", "1", "echo $PREFIX > $PREFIX/dep", "");
    project
}

#[test]
fn the_host_environment_does_not_change_the_package() {
    let project = create_sensitive_project();
    let expected = project.build_package("").sha256;
    let variations = [
        ("a warm cache, later", "sleep 1.1; build"),
        ("a cold cache elsewhere", "DIECAST_CACHE_DIR=\"$PWD/another cache\" build"),
        ("the recipe's directory", "mkdir -p deep/er; cp -r recipe src channel deep/er; cd deep/er; build"),
        (
            "umask",
            "umask 077; mkdir masked; cp -r --no-preserve=mode recipe src channel masked; cd masked; DIECAST_CACHE_DIR=$PWD/cache build",
        ),
        ("time zone and locale", "TZ=Asia/Tokyo LANG=de_DE.UTF-8 LC_ALL=tr_TR build"),
        ("home and other variables", "HOME=$PWD/src/none USER=other CFLAGS=-O3 EXTRA=1 build"),
        ("one core", "RAYON_NUM_THREADS=1 build"),
        ("many cores", "RAYON_NUM_THREADS=7 build"),
        ("the sources' mtimes", "touch -d 2001-01-01 src src/a.c recipe/recipe.yaml; build"),
        ("another user", "export -f build; unshare --map-user=4321 --map-group=4321 bash -c build"),
        ("copies instead of an overlay", "DIECAST_SANDBOX=copies build"),
        (
            "line endings and a byte-order mark",
            r"sed -i -e '1s/^/\xef\xbb\xbf/' -e '$!s/$/\r/' recipe/recipe.yaml; build",
        ),
    ];
    for (index, (name, text)) in variations.into_iter().enumerate() {
        project.run_shell(&format!("export OUT=\"$PWD/out {index}\"; build() {{ \"$DIECAST\" build -r recipe -c ./channel --force --output-dir \"$OUT\"; }}; {text}")).assert_success();
        let file = format!("out {index}/linux-64/demo-1.0-hb0f4dca_0.conda");
        assert_eq!(
            compute_sha256(&project.resolve_path(&file)),
            expected,
            "{name}: {}",
            project.run(&format!("diff output/linux-64/*.conda '{file}'")).stdout
        );
    }
}

#[test]
fn verify_rebuilds_from_the_record_with_an_empty_cache_and_no_recipe() {
    let project = create_sensitive_project();
    let package = project.build_package("").quote_path();
    project
        .run_shell(
            "rm -rf cache recipe; mkdir -p supplied/any; mv src supplied/any/name; mv channel moved; : > home/.condarc",
        )
        .assert_success();
    project
        .run(&format!("verify {package} --offline -c ./moved"))
        .assert_exit_code(3)
        .assert_stderr_contains("could not rebuild")
        .assert_stderr_contains("--sources");
    project
        .run(&format!("verify {package} --sources supplied -c ./moved"))
        .assert_success()
        .assert_stdout_contains("the same bytes");
}

#[test]
fn verify_replays_variants_variables_and_options() {
    let script = "echo ${{ flavour }} ${{ env.get('NOTE') }} > $PREFIX/a";
    let project = Project::with_script(script, "").with_file("pins.yaml", "flavour: [x, y]");
    project.run_shell("NOTE=n SOURCE_DATE_EPOCH=1700000000 diecast build -r recipe -m pins.yaml --extra-meta a=b --package-format tar-bz2:3 --target-platform linux-aarch64").assert_success();
    project
        .run_shell(
            "rm -rf recipe pins.yaml; for package in output/linux-aarch64/*.tar.bz2; do diecast verify $package; done",
        )
        .assert_success()
        .assert_stdout_contains("the same bytes");
}

#[test]
fn random_bytes_fail_verification_and_their_file_is_reported() {
    let project = Project::with_script("echo fine > $PREFIX/steady; head -c 64 /dev/urandom > $PREFIX/noise", "");
    let package = project.build_package("");
    project
        .run(&format!("verify {}", package.quote_path()))
        .assert_exit_code(1)
        .assert_stdout_contains("noise: ")
        .assert_stdout_contains("random data")
        .assert_output_lacks("steady");
    project
        .run("build -r recipe --check-reproducible --output-dir checked")
        .assert_fails_with("is not reproducible")
        .assert_stderr_contains("noise: ");
    assert!(project.list_indexed_files("checked").is_empty());
}

#[test]
fn check_reproducible_varies_the_time_and_the_cores() {
    create_sensitive_project()
        .run("build -r recipe --check-reproducible")
        .assert_success()
        .assert_stderr_contains("is reproducible");
    Project::with_script("date > $PREFIX/a", "")
        .run("build -r recipe --check-reproducible")
        .assert_fails_with("likely cause: a time");
    Project::with_script("echo -j$CPU_COUNT > $PREFIX/a", "")
        .run("build -r recipe --check-reproducible")
        .assert_fails_with("likely cause: the number of cores");
}

#[test]
fn verify_disables_the_sandbox_or_enables_the_network_only_on_request() {
    let project = Project::with_script("true", "  network: true");
    let package = project.build_package("").quote_path();
    project.run(&format!("verify {package}")).assert_exit_code(3).assert_stderr_contains("--allow-network");
    project.run(&format!("verify {package} --allow-network")).assert_success();
    let without_namespaces = "unshare -Ur bash -c 'echo 0 > /proc/sys/user/max_user_namespaces; exec \"$DIECAST\" verify output/linux-64/*.conda --allow-network'";
    project.run_shell(without_namespaces).assert_exit_code(3).assert_stderr_contains("--sandbox off");
}

#[test]
fn a_template_gets_the_build_epoch_for_the_time() {
    let meta = "package: {name: demo, version: \"{{ datetime.datetime.now().strftime('%Y.%m') }}\"}\nrequirements: {host: [dep]}";
    let project = Project::new()
        .with_file("recipe/meta.yaml", meta)
        .with_file("dependency/meta.yaml", "package: {name: dep, version: 1}");
    project.run_shell("SOURCE_DATE_EPOCH=1700000000 diecast build -r dependency --output-dir channel").assert_success();
    let package = project.build_package("");
    assert_eq!(package.read_info("index")["version"], "2023.11");
    assert_eq!(package.read_info("index")["timestamp"], 1_700_000_000_000_u64);
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}
