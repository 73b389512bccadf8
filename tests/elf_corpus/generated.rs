//! Files that are compiled for one layout each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;

use crate::stages::{ALL_STAGES, BASIC_STAGES, Report, Stage};
use crate::subject::{
    AARCH64, AARCH64_64K_PAGES, Execution, I686, S390X, Subject, Target, X86_64, locate_source, run_tool,
};

/// Compiles `source` with `compiler` and the space-separated `options`. The file is named after the options.
pub fn compile(target: &Target, compiler: &str, source: &Path, options: &str, directory: &Path) -> PathBuf {
    let output = directory.join(format!("{compiler}{}", options.replace([' ', ',', '=', '/'], "_")));
    let mut command = target.create_command(compiler);
    command.current_dir(directory).env_remove("LD_RUN_PATH").arg(source).args(options.split_whitespace());
    run_tool(command.arg("-o").arg(&output)).unwrap();
    output
}

/// Compiles `probe.c` once for each of `option_sets`, and takes the files through `stages`.
pub fn check_probes(target: &'static Target, compiler: &str, option_sets: &[String], stages: &[Stage]) {
    let directory = tempfile::tempdir().unwrap();
    let driver = target.build_driver(directory.path());
    let create_subject = |options: &String| {
        let path = compile(target, compiler, &locate_source("probe.c"), options, directory.path());
        let execution = if options.contains("-shared") { Execution::Open(driver.clone()) } else { Execution::Run };
        Subject { target, group: target.name.to_owned(), path, execution }
    };
    let subjects: Vec<Subject> = option_sets.par_iter().map(create_subject).collect();
    Report::collect(&subjects, stages).assert_all_passed();
}

/// Each of `options`, for a PIE, a non-PIE executable and a library.
fn combine_with_kinds(options: &[&str]) -> Vec<String> {
    let kinds = ["-fPIE -pie", "-no-pie", "-fPIC -shared"];
    options.iter().flat_map(|options| kinds.map(|kind| format!("{kind} {options}"))).collect()
}

#[test]
fn output_of_each_linker_survives_all_stages() {
    let options = ["-fuse-ld=bfd -g", "-fuse-ld=gold -g", "-fuse-ld=lld -g"];
    check_probes(&X86_64, "g++", &combine_with_kinds(&options), ALL_STAGES);
}

const LAYOUT_OPTIONS: &[&str] = &[
    "-s -Wl,--spare-dynamic-tags=0",
    "-Wl,-z,noseparate-code,-z,max-page-size=0x200000,--hash-style=sysv,--build-id=none",
    "-fuse-ld=gold -Wl,--spare-dynamic-tags=0,--build-id=none,-rpath,/old",
    "-fuse-ld=lld -s -Wl,--build-id=none,-z,max-page-size=65536",
];

#[test]
fn unusual_layouts_survive_relinking() {
    check_probes(&X86_64, "g++", &combine_with_kinds(LAYOUT_OPTIONS), BASIC_STAGES);
}

#[test]
fn exceptions_are_caught_wherever_the_data_segment_ends() {
    let sizes = (8..4096).step_by(512);
    let option_sets: Vec<String> = sizes.map(|size| format!("-fPIC -shared -s -DDATA_SIZE={size}")).collect();
    check_probes(&X86_64, "g++", &option_sets, &[ALL_STAGES[0], *ALL_STAGES.last().unwrap()]);
}

#[test]
fn aarch64_files_load_with_both_page_sizes() {
    let option_sets = combine_with_kinds(&["-s"]);
    check_probes(&AARCH64, "g++", &option_sets, BASIC_STAGES);
    check_probes(&AARCH64_64K_PAGES, "g++", &option_sets, ALL_STAGES);
}

#[test]
fn the_emulator_uses_64_kib_pages() {
    let directory = tempfile::tempdir().unwrap();
    let target = &AARCH64_64K_PAGES;
    let path = compile(target, "gcc", &locate_source("probe.c"), "-fPIC -shared", directory.path());
    let execution = Execution::Open(target.build_driver(directory.path()));
    let subject = Subject { target, group: String::new(), path, execution };
    let (behavior, _) = subject.observe(&subject.path, "");
    assert!(behavior.stdout.starts_with("page size 65536\n"), "{behavior:?}");
}

#[test]
fn files_of_32_bit_and_big_endian_targets_survive_relinking() {
    for target in [&I686, &S390X] {
        check_probes(target, "gcc", &combine_with_kinds(&["-Wl,--spare-dynamic-tags=0"]), BASIC_STAGES);
    }
}

/// Go's internal linker writes the section headers directly after the program headers, and no spare dynamic entry.
fn check_go_executable(build_mode: &str, stages: &[Stage]) {
    let directory = tempfile::tempdir().unwrap();
    let source = "package main\nimport \"os/user\"\nfunc main() { _, err := user.LookupId(\"0\"); if err != nil { panic(err) } }\n";
    fs::write(directory.path().join("main.go"), source).unwrap();
    let path = directory.path().join(build_mode);
    let mut command = Command::new("go");
    command.current_dir(directory.path()).env("CGO_ENABLED", "1").env("GOTOOLCHAIN", "local");
    command.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache"));
    run_tool(command.args(["build", "-buildmode", build_mode, "-o"]).arg(&path).arg("main.go")).unwrap();
    let subject = Subject { target: &X86_64, group: "Go".to_owned(), path, execution: Execution::Run };
    Report::collect(&[subject], stages).assert_all_passed();
}

#[test]
fn go_executables_survive_relinking() {
    check_go_executable("exe", ALL_STAGES);
}

#[test]
#[ignore = "compiles about 130 files"]
fn all_generated_layouts_survive_all_stages() {
    // patchelf 0.14 writes over the section headers of a Go PIE, so the editor rightly refuses its output.
    let stages: Vec<Stage> = ALL_STAGES.iter().copied().filter(|(name, _)| !name.starts_with("patchelf")).collect();
    check_go_executable("pie", &stages);
    let mut option_sets = combine_with_kinds(LAYOUT_OPTIONS);
    option_sets.extend(combine_with_kinds(&[
        "-Wl,-z,now,-z,pack-relative-relocs",
        "-Wl,--emit-relocs",
        "-rdynamic -fcf-protection",
    ]));
    option_sets.extend((8..4096).step_by(64).map(|size| format!("-fPIC -shared -s -DDATA_SIZE={size}")));
    check_probes(&X86_64, "g++", &option_sets, ALL_STAGES);
    let mut option_sets =
        combine_with_kinds(&["-g", "-fuse-ld=gold", "-s -Wl,--spare-dynamic-tags=0,-z,separate-code"]);
    option_sets.extend((8..65536).step_by(4000).map(|size| format!("-fPIC -shared -s -DDATA_SIZE={size}")));
    check_probes(&AARCH64_64K_PAGES, "g++", &option_sets, ALL_STAGES);
    for target in [&I686, &S390X] {
        check_probes(target, "gcc", &combine_with_kinds(&["-g", "-s -Wl,--spare-dynamic-tags=0"]), ALL_STAGES);
    }
}
