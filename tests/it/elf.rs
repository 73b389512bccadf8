//! RPATHs and link checks, on binaries from the host system's compiler, read back by binutils and the loader.

use diecast::internals::Elf;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::project::{Project, format_recipe};

const LIBRARY_SCRIPT: &str = "mkdir -p $PREFIX/{bin,lib}; echo 'int lib(void) { return 42; }' > l.c; gcc -shared -fPIC l.c -o $PREFIX/lib/libl.so
echo 'int lib(void); char zeros[1 << 20]; int main(void) { return lib() + zeros[7]; }' > m.c
link() { env -u LD_RUN_PATH gcc m.c -L$PREFIX/lib -ll -o $PREFIX/bin/m \"$@\"; }";

/// Creates a project whose script builds `libl.so`, defines the shell function `link`, and then runs `script`.
fn create_library_project(script: &str, sections: &str) -> Project {
    Project::with_script(&format!("{LIBRARY_SCRIPT}\n{script}"), sections)
}

#[test]
fn an_executable_finds_its_library_with_any_linker_flags() {
    for flags in [
        "-Wl,-rpath,$PREFIX/lib",
        "-Wl,--enable-new-dtags,-rpath,/usr/local/lib:$PREFIX/lib",
        "-Wl,-rpath,/x",
        "",
        "-no-pie",
        "-Wl,--spare-dynamic-tags=0",
        "-Wl,-z,max-page-size=65536",
    ] {
        let package = create_library_project(&format!("link {flags}"), "").build_package("");
        assert_eq!(package.read_rpath("bin/m"), "$ORIGIN/../lib", "{flags}");
        package.execute("bin/m").assert_exit_code(42);
        assert!(package.get_path_entry("bin/m")["prefix_placeholder"].is_null(), "{flags}");
    }
}

#[test]
fn a_new_segment_is_aligned_as_the_file_is_and_a_moved_table_is_writable() {
    let project = create_library_project(
        "env -u LD_RUN_PATH gcc -shared -fPIC m.c -L$PREFIX/lib -ll -Wl,-z,max-page-size=65536,--spare-dynamic-tags=0 -o $PREFIX/lib/libm2.so",
        "",
    );
    let package = project.build_package("");
    let file = package.resolve_path("lib/libm2.so");
    let last_load_segment =
        project.run_shell(&format!("readelf -lW '{}' | grep LOAD | tail -1", file.display())).assert_success().stdout;
    let fields: Vec<&str> = last_load_segment.split_whitespace().collect();
    let parse_hex = |text: &str| u64::from_str_radix(&text[2..], 16).unwrap();
    assert_eq!(parse_hex(fields[1]) % 65536, parse_hex(fields[2]) % 65536);
    assert_eq!(fields[6], "RW");
    assert_eq!(fields[7], "0x10000");
    project
        .run_shell(&format!("python3 -c \"import ctypes; assert ctypes.CDLL('{}').main() == 42\"", file.display()))
        .assert_success();
}

#[test]
fn a_symbol_that_shares_the_end_of_the_rpath_survives() {
    // The linker stores the symbol `lib` as the end of `.../lib`.
    let package = create_library_project(
        "link -Wl,-O2,-rpath,$PREFIX/lib; test $(readelf -p .dynstr $PREFIX/bin/m | grep -c ' lib$') = 0",
        "",
    )
    .build_package("");
    package.execute("bin/m").assert_exit_code(42);
}

#[test]
fn origin_entries_are_kept_unless_they_leave_the_prefix_or_come_from_bazel() {
    let flags =
        r"link -Wl,-rpath,'${ORIGIN}/../plugins:$ORIGIN/../../..:$ORIGIN/../_solib_k8/x:/opt/vendor/lib:/opt/other'";
    let package =
        create_library_project(flags, "  dynamic_linking: {rpath_allowlist: [/opt/vendor/**]}").build_package("");
    assert_eq!(package.read_rpath("bin/m"), "${ORIGIN}/../plugins:/opt/vendor/lib:$ORIGIN/../lib");
}

#[test]
fn static_executables_and_those_with_a_payload_are_not_modified() {
    let script = "gcc -static m.c l.c -o $PREFIX/bin/s; env -u LD_RUN_PATH gcc m.c l.c -o $PREFIX/bin/m; echo payload >> $PREFIX/bin/m; cd $PREFIX/bin; sha256sum m s > sums";
    let project = create_library_project(script, "");
    let package = project.build_package("");
    project.run_shell(&format!("cd '{}'; sha256sum -c sums", package.resolve_path("bin").display())).assert_success();
    assert!(
        package.format_warnings().contains("`bin/m` is left as it is") && !package.format_warnings().contains("bin/s"),
        "{}",
        package.format_warnings()
    );
}

#[test]
fn every_name_of_a_hard_linked_executable_works_and_is_stored_once() {
    let script = "head -c 2000000 /dev/urandom > blob; ld -r -b binary -z noexecstack blob -o b.o; link b.o -Wl,-rpath,$PREFIX/lib; mkdir -p $PREFIX/libexec/a
                  for name in bin/{a,b,c} libexec/a/m; do ln $PREFIX/bin/m $PREFIX/$name; done";
    let project = create_library_project(script, "");
    let package = project.build_package("");
    for name in ["bin/a", "bin/m", "libexec/a/m"] {
        package.execute(name).assert_exit_code(42);
    }
    assert!(package.path.metadata().unwrap().len() < 2_200_000);
}

#[test]
fn link_errors_are_grouped_and_name_their_package() {
    let script = "mkdir $PREFIX/bin; echo 'int lib(void); int main(void) { return lib(); }' > m.c; gcc -shared -xc /dev/null -o libnowhere.so
                  for n in 1 2 3 4 5; do gcc m.c -Wl,--no-as-needed -L. -L$PREFIX/lib -ll -lnowhere -o $PREFIX/bin/m$n; done";
    let project =
        Project::with_script(script, "  dynamic_linking: {binary_relocation: false}\nrequirements: {host: [dep]}");
    project.publish_dependency("dep", "1", &format!("{LIBRARY_SCRIPT}; rmdir $PREFIX/bin"), "");
    project
        .run("build -r recipe")
        .assert_fails_with(
            "no run requirement provides `libnowhere.so`, needed by `bin/m1`, `bin/m2`, `bin/m3` and 2 more",
        )
        .assert_stderr_contains("`dep` is not a run requirement, but provides `libl.so`");
    let sections = "  dynamic_linking: {missing_dso_allowlist: ['**/libnowhere*'], overlinking_behavior: error}\nrequirements: {host: [dep], run: [dep]}";
    project.write("recipe/recipe.yaml", format_recipe(script, sections));
    assert_eq!(project.build_package("").format_warnings(), "[]");
}

#[test]
fn a_library_for_another_architecture_is_an_error_unless_it_is_listed() {
    create_library_project("", "")
        .run("build -r recipe --target-platform linux-aarch64")
        .assert_fails_with("has files for x86_64: `lib/libl.so`");
    create_library_project("", "  foreign_binaries: [lib/libl.so]").build("--target-platform linux-aarch64");
}

#[test]
fn any_rpath_round_trips_and_no_corruption_causes_a_panic() {
    let project = Project::new();
    project
        .run_shell("echo 'int main(void) { return 0; }' | gcc -xc - -s -Wl,-rpath,/some/where/lib -o m")
        .assert_success();
    let original = std::fs::read(project.resolve_path("m")).unwrap();
    let damage = prop::collection::vec((prop_oneof![0..1600_usize, 0..original.len()], any::<u8>()), 0..4);
    let mut runner = TestRunner::new(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let property = |(rpath, damage): (String, Vec<(usize, u8)>)| {
        let mut bytes = original.clone();
        for &(offset, byte) in &damage {
            bytes[offset] = byte;
        }
        let edits = Elf::parse(&bytes).ok().flatten().and_then(|elf| elf.set_rpath(&rpath).ok());
        if damage.is_empty() {
            let edits = edits.unwrap();
            edits.apply(0, &mut bytes);
            bytes.extend(vec![0; edits.gap as usize].into_iter().chain(edits.tail));
            let elf = Elf::parse(&bytes).unwrap().unwrap();
            prop_assert_eq!((elf.rpath().join(":"), elf.needed()), (rpath, vec!["libc.so.6".to_owned()]));
        }
        Ok(())
    };
    runner.run(&("[a-z/$.]{0,40}", damage), property).unwrap();
}
