//! The system directories that scripts and tests see.

use serde_json::Value;

use crate::project::{Package, Project};

/// Succeeds only on a pinned base system.
const IS_PINNED: &str = "grep -q diecast /etc/os-release";
const HOST_NOTE: &str = "scripts use the host system's `/usr`, not a pinned base system";

fn read_record(package: &Package) -> Value {
    serde_json::from_str(&package.read_text("info/recipe/build_record.json")).unwrap()
}

/// A project on conda-forge whose script and test record whether they run on a pinned base system.
fn create_reporting_project() -> Project {
    let report = format!("if {IS_PINNED}; then echo pinned; else echo host; fi");
    let tests = format!("tests: [script: 'test $({report}) = $(cat $PREFIX/system)']");
    Project::with_script(&format!("{report} > $PREFIX/system"), &tests).with_conda_forge()
}

#[test]
fn scripts_get_common_commands_and_nothing_of_the_host_system() {
    let script = "getconf GNU_LIBC_VERSION > $PREFIX/glibc
        git init -q . && perl -MFile::Find -e 1 && curl --version && ps && hostname && arch && ldconfig -p | grep libm.so
        echo é | iconv -t latin1 | xz | xz -d | wc -c | grep -x 2
        test $(echo é | wc -m) = 2 && test $(TZ=Asia/Tokyo date +%Z) = JST && test -s /etc/ssl/certs/ca-certificates.crt
        perl -e 'print qq(#!$^X\\n)' > $PREFIX/tool; chmod +x $PREFIX/tool
        test -z \"$(ls /usr/include /usr/local/bin | grep -v : | tr -d '\\n')\"
        for name in cc python3 curl-config openssl; do test -z \"$(command -v $name)\"; done
        if touch /usr/bin/a || touch /usr/base/a || touch /etc/a; then exit 1; fi"
        .replace(" && ", "\n");
    for options in ["", "--sandbox copies --force"] {
        let project = Project::with_script(&script, "tests: [script: $PREFIX/tool]").with_conda_forge();
        let package = project.build_package(options);
        assert_eq!(package.read_text("glibc"), "glibc 2.28");
        assert_eq!(package.read_text("tool"), "#!/usr/bin/env perl");
    }
}

#[test]
fn a_missing_command_names_its_package_and_the_option() {
    let project = Project::with_script("cc --version > $PREFIX/a", "").with_conda_forge();
    project.run("build").assert_fails_with("probably `compiler('c')`").assert_stderr_contains("`--base-system host`");
    project.run("build --base-system host").assert_success().assert_output_lacks(HOST_NOTE);
}

#[test]
fn the_base_system_is_locked_recorded_and_verified() {
    let project = create_reporting_project();
    project.run("lock --sandbox off").assert_success();
    let lock = project.read("recipe/diecast.lock");
    assert!(lock.contains("version: 2") && lock.contains("/coreutils-"), "{lock}");
    let package = project.build_package("--locked");
    assert_eq!(package.read_text("system"), "pinned");
    let record = read_record(&package);
    assert_eq!(record["version"], 2);
    for locked in record["base_systems"][0]["packages"].as_array().unwrap() {
        assert!(lock.contains(locked.as_str().unwrap()), "{locked}");
    }
    let path = package.quote_path();
    project
        .run_shell(&format!("diecast verify {path}; diecast test {path}; diecast debug -- {IS_PINNED}"))
        .assert_success();
    project.run(&format!("verify {path} --base-system host")).assert_exit_code(1).assert_stdout_contains("+host");
}

#[test]
fn auto_takes_the_host_system_and_says_why() {
    let check = |project: &Project, reason: &str| {
        let output =
            project.run("build --json").assert_success().assert_stderr_contains(&format!("{HOST_NOTE}: {reason}"));
        assert_eq!(output.stderr.matches(HOST_NOTE).count(), 1);
        let package = Package::from_outcome(&output.parse_json()[0]);
        assert_eq!(package.read_text("system"), "host");
        assert_eq!(read_record(&package)["version"], 1);
        let path = package.quote_path();
        project.run_shell(&format!("diecast verify {path}; diecast test {path}")).assert_success();
    };
    check(&create_reporting_project().with_file("recipe/yum_requirements.txt", ""), "the recipe has a `yum_req");

    let project = create_reporting_project();
    project.run("lock --base-system host").assert_success();
    assert!(project.read("recipe/diecast.lock").contains("version: 1"));
    check(&project, "the lock file has none");
    project.run("build --locked --base-system pinned").assert_fails_with("the lock file is out of date");

    project.write("home/.condarc", "channels: [./channel]");
    project.run_shell("rm recipe/diecast.lock").assert_success();
    check(&project, "no channel has its packages");
    project.run("build --base-system pinned").assert_fails_with("no channel has its packages");
    project.run("build --base-system pinned --sandbox off").assert_fails_with("needs a sandbox");
}

#[test]
fn glibc_is_the_oldest_that_the_packages_allow_also_for_link_scripts() {
    let glibc = "getconf GNU_LIBC_VERSION";
    let link_script = format!("mkdir $PREFIX/bin; echo \"{glibc} > \\$PREFIX/linked\" > $PREFIX/bin/.dep-post-link.sh");
    for (bound, expected) in [("2.30", "glibc 2.34"), ("2.39", "glibc 2.39")] {
        let sections = "requirements: {host: [dep]}\ntests: [script: 'getconf GNU_LIBC_VERSION | grep 2.28']";
        let script = format!(
            "test $(echo é | iconv -t utf8 | wc -m) = 2; {glibc} > $PREFIX/built; cp $PREFIX/linked $PREFIX/copy"
        );
        let project =
            Project::with_script(&script, sections).with_conda_forge().with_env("CONDA_OVERRIDE_GLIBC", "2.39");
        project.publish_dependency("dep", "1", &link_script, &format!("requirements: {{run: ['__glibc >={bound}']}}"));
        // A channel's own build of a package of the base system does not replace conda-forge's.
        project.publish_dependency("coreutils", "99", "true", "");
        let package = project.build_package("-c ./channel -c conda-forge");
        assert_eq!([package.read_text("built"), package.read_text("copy")], [expected; 2]);
    }
}

#[test]
fn a_mount_can_be_anywhere_in_usr() {
    let project = Project::with_script("cat /usr/local/cuda/a /usr/lib/vendor/a > $PREFIX/a", "").with_conda_forge();
    project.write("sdk/a", "a");
    assert_eq!(project.build_package("--mount sdk:/usr/local/cuda --mount sdk:/usr/lib/vendor").read_text("a"), "aa");
}

#[test]
fn on_the_host_system_a_changed_command_repeats_the_build_and_the_test() {
    let project = Project::with_script("generate > $PREFIX/a", "tests: [script: check]");
    let build = |generate: &str, check: &str| {
        project.run_shell(&format!(
            "mkdir -p tools; echo '{generate}' > tools/generate; echo '{check}' > tools/check; chmod +x tools/*
            unshare -rm sh -c 'mount --bind tools /usr/local/bin && exec \"$DIECAST\" build --json'"
        ))
    };
    build("echo old", "true").assert_success();
    assert_eq!(
        Package::from_outcome(&build("echo new", "true").assert_success().parse_json()[0]).read_text("a"),
        "new"
    );
    build("echo new", "false").assert_exit_code(1);
}

#[test]
fn a_test_that_needs_a_device_gets_the_driver_from_the_callers_paths() {
    let tests = "tests:\n- script: test -z \"$(command -v nvidia-smi)$LD_LIBRARY_PATH\"\n\
                 - {script: 'nvidia-smi; ls $LD_LIBRARY_PATH | xargs echo found:', backends: {include: [gpu], each: {gpu: {device: /dev/null}}}}";
    let project = Project::with_script("true", tests).with_conda_forge();
    for path in ["driver/libcuda.so.570.1", "driver/libother.so.1", "stubs/libnvidia-ml.so"] {
        project.write(path, "");
    }
    project.write("driver/nvidia-smi", "echo a stand-in driver");
    project.run_shell("ln -s libcuda.so.570.1 driver/libcuda.so.1; chmod +x driver/nvidia-smi").assert_success();
    for sandbox in ["auto", "off"] {
        // The project's path has a colon, which separates the items of a search path.
        let variables = "export PATH=/proc/$$/cwd/driver:$PATH LD_LIBRARY_PATH=/proc/$$/cwd/stubs:/proc/$$/cwd/driver";
        project
            .run_shell(&format!("{variables}; diecast build -v --force --require-devices --sandbox {sandbox}"))
            .assert_success()
            .assert_stderr_contains("| a stand-in driver")
            .assert_stderr_contains("| found: libcuda.so.1 libcuda.so.570.1\n");
    }
}
