//! Properties of single files: growth, self-references, fallbacks and errors.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use diecast::internals::Elf;
use goblin::elf::program_header::{PT_LOAD, PT_PHDR};

use crate::generated::compile;
use crate::stages::{ALL_STAGES, BASIC_STAGES, Report, edit_rpath, remove_section_headers};
use crate::subject::{AARCH64_64K_PAGES, Execution, Subject, Target, X86_64, locate_source, run_tool};

const RPATH: &str = "$ORIGIN:/an/rpath/that/needs/a/new/segment";
const EMPTY_MAIN: &str = "int main(void) { return 0; }\n";
/// Together, these put program data directly after the program headers.
const DATA_FIRST_SCRIPT: &str = "SECTIONS { .first : { *(.first) } } INSERT BEFORE .interp;";
const DATA_FIRST_SOURCE: &str = "__attribute__((section(\".first\"))) const int first[64] = {1};\n";

fn compile_text(target: &Target, source: &str, options: &str, directory: &Path) -> PathBuf {
    let path = directory.join("source.c");
    fs::write(&path, source).unwrap();
    compile(target, "gcc", &path, options, directory)
}

fn check_executable(target: &'static Target, path: PathBuf) {
    let subject = Subject { target, group: target.name.to_owned(), path, execution: Execution::Run };
    Report::collect(&[subject], &ALL_STAGES[..4]).assert_all_passed();
}

fn expect_error(bytes: &[u8], expected: &str) {
    let actual = format!("{:#}", edit_rpath(bytes, RPATH).map(|_| ()).unwrap_err());
    assert!(actual.contains(expected), "expected `{expected}` in `{actual}`");
}

/// C source for a note that the linker puts directly after `.interp`. `descriptor` is one 8-byte value.
fn format_note(owner: &str, descriptor: &str) -> String {
    let size = owner.len() + 1;
    format!(
        r#"__asm__(".section .note.test,\"a\",@note; .balign 4; .long {size}, 8, 1; .asciz \"{owner}\"; .balign 4; {descriptor}; .text");
"#
    )
}

#[test]
fn a_large_bss_does_not_enlarge_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let driver = X86_64.build_driver(directory.path());
    let mut subjects = Vec::new();
    for kind in ["-fPIE -pie", "-no-pie", "-fPIC -shared"] {
        let options = format!("{kind} -DBSS_SIZE=0x20000000");
        let path = compile(&X86_64, "gcc", &locate_source("probe.c"), &options, directory.path());
        let original = fs::read(&path).unwrap();
        let mut without_sections = original.clone();
        remove_section_headers(&mut without_sections).unwrap();
        for bytes in [original, without_sections] {
            let growth = edit_rpath(&bytes, RPATH).unwrap().len() - bytes.len();
            assert!(growth < 4096, "{kind}: the file grew by {growth} bytes");
        }
        let execution = if kind.contains("-shared") { Execution::Open(driver.clone()) } else { Execution::Run };
        subjects.push(Subject { target: &X86_64, group: kind.to_owned(), path, execution });
    }
    Report::collect(&subjects, &ALL_STAGES[..3]).assert_all_passed();
}

#[test]
fn an_executable_larger_than_its_memory_runs_in_qemu() {
    let directory = tempfile::tempdir().unwrap();
    let source = format!("__asm__(\".section .unloaded; .fill 1000000; .text\");\n{EMPTY_MAIN}");
    check_executable(&AARCH64_64K_PAGES, compile_text(&AARCH64_64K_PAGES, &source, "-no-pie", directory.path()));
}

#[test]
fn a_pie_from_lld_still_finds_its_dynamic_table_by_symbol() {
    let source = "#include <link.h>
        int main(void) {
            for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
                if (entry->d_tag == DT_DEBUG) return entry->d_un.d_ptr == 0;
            return 1;
        }";
    let directory = tempfile::tempdir().unwrap();
    check_executable(&X86_64, compile_text(&X86_64, source, "-fPIE -pie -fuse-ld=lld", directory.path()));
}

#[test]
fn the_relative_offset_in_a_crashpad_note_is_adjusted() {
    let main = r#"#include <link.h>
        #include <string.h>
        #include <sys/auxv.h>
        extern char __ehdr_start[];
        int crashpad_info;
        int main(void) {
            const ElfW(Phdr) *segments = (const ElfW(Phdr) *)getauxval(AT_PHDR);
            for (unsigned index = 0; index < getauxval(AT_PHNUM); index++) {
                if (segments[index].p_type != PT_NOTE) continue;
                char *owner = memmem(__ehdr_start + segments[index].p_vaddr, segments[index].p_filesz, "Crashpad", 8);
                if (owner) return owner + 12 + *(long *)(owner + 12) != (char *)&crashpad_info;
            }
            return 1;
        }"#;
    let source = format_note("Crashpad", ".quad crashpad_info - .") + main;
    let directory = tempfile::tempdir().unwrap();
    check_executable(
        &X86_64,
        compile_text(&X86_64, &source, "-D_GNU_SOURCE -fPIE -pie -fuse-ld=lld", directory.path()),
    );
}

#[test]
fn a_library_with_an_unmovable_note_reuses_its_pt_phdr_entry() {
    let directory = tempfile::tempdir().unwrap();
    let source = format_note("Unknown", ".quad 0") + &fs::read_to_string(locate_source("probe.c")).unwrap();
    let path = compile_text(&X86_64, &source, "-fPIC -shared -fuse-ld=lld", directory.path());
    let edited = edit_rpath(&fs::read(&path).unwrap(), RPATH).unwrap();
    let segments = goblin::elf::Elf::parse(&edited).unwrap().program_headers;
    assert!(!segments.is_empty());
    assert!(segments.iter().all(|segment| segment.p_type != PT_PHDR));
    let execution = Execution::Open(X86_64.build_driver(directory.path()));
    let subject = Subject { target: &X86_64, group: String::new(), path, execution };
    Report::collect(&[subject], BASIC_STAGES).assert_all_passed();
}

#[test]
fn an_executable_with_data_after_its_headers_reuses_an_optional_entry() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("first.ld"), DATA_FIRST_SCRIPT).unwrap();
    let source = format!("{DATA_FIRST_SOURCE}int main(void) {{ return *(const volatile int *)first != 1; }}");
    // A `PT_NOTE` with only the ABI tag, and a `PT_GNU_PROPERTY` that duplicates a `PT_NOTE`.
    for options in ["--build-id=none", "--build-id,-z,shstk"] {
        let path = compile_text(&X86_64, &source, &format!("-fuse-ld=lld -Wl,-T,first.ld,{options}"), directory.path());
        let subject = Subject { target: &X86_64, group: options.to_owned(), path, execution: Execution::Run };
        Report::collect(&[subject], &ALL_STAGES[..3]).assert_all_passed();
    }
}

#[test]
fn files_that_cannot_be_edited_safely_are_errors() {
    let directory = tempfile::tempdir().unwrap();
    let build = |source: &str, options: &str| {
        fs::read(compile_text(&X86_64, &format!("{source}{EMPTY_MAIN}"), options, directory.path())).unwrap()
    };
    expect_error(&[build("", ""), b"payload".to_vec()].concat(), "7 bytes are appended");
    expect_error(&build("", "-static-pie"), "static PIE");
    expect_error(&fs::read(X86_64.interpreter).unwrap(), "dynamic loader");
    expect_error(&build(&format_note("Unknown", ".quad 0"), "-fuse-ld=lld"), "note of owner `Unknown`");
    expect_error(&build(&format_note("GNU", "own_note: .quad 0"), "-fuse-ld=lld"), "through symbol `own_note`");
    fs::write(directory.path().join("first.ld"), DATA_FIRST_SCRIPT).unwrap();
    expect_error(
        &build(DATA_FIRST_SOURCE, "-fuse-ld=lld -Wl,--build-id,-T,first.ld"),
        "section `.first` follows the table and cannot be moved",
    );
}

#[test]
fn exceptions_are_caught_with_a_relinked_runtime() {
    let directory = tempfile::tempdir().unwrap();
    let libraries = ["libstdc++.so.6", "libgcc_s.so.1", "libm.so.6", "libc.so.6"];
    for name in libraries {
        let original = fs::read(Path::new(X86_64.libc_directory).join(name)).unwrap();
        fs::write(directory.path().join(name), edit_rpath(&original, RPATH).unwrap()).unwrap();
    }
    let executable = compile(&X86_64, "g++", &locate_source("probe.c"), "", directory.path());
    let run_executable = || run_tool(Command::new(&executable).env("LD_LIBRARY_PATH", directory.path())).unwrap();
    run_executable();
    run_tool(Command::new("strip").current_dir(directory.path()).args(libraries)).unwrap();
    run_executable();
}

#[test]
fn each_linker_links_against_an_edited_library() {
    let directory = tempfile::tempdir().unwrap();
    let library = compile_text(&X86_64, "int get_zero(void) { return 0; }", "-fPIC -shared", directory.path());
    fs::write(directory.path().join("libzero.so"), edit_rpath(&fs::read(library).unwrap(), RPATH).unwrap()).unwrap();
    for linker in ["bfd", "gold", "lld"] {
        let source = "int get_zero(void); int main(void) { return get_zero(); }";
        let options = format!("-fuse-ld={linker} -L. -lzero -Wl,--fatal-warnings");
        let executable = compile_text(&X86_64, source, &options, directory.path());
        run_tool(Command::new(executable).env("LD_LIBRARY_PATH", directory.path())).unwrap();
    }
}

#[test]
fn an_edit_leaves_no_copy_of_the_old_rpath() {
    let directory = tempfile::tempdir().unwrap();
    let options = "-fPIC -shared -fuse-ld=gold -Wl,--build-id=none,-rpath,/old/prefix";
    let original = fs::read(compile_text(&X86_64, EMPTY_MAIN, options, directory.path())).unwrap();
    for rpath in ["", "/short", RPATH] {
        let edited = edit_rpath(&original, rpath).unwrap();
        assert_eq!(memchr::memmem::find(&edited, b"/old/prefix"), None);
        assert_eq!(edited.len() > original.len(), rpath == RPATH);
    }
}

#[test]
fn no_corrupt_header_byte_causes_a_panic() {
    let directory = tempfile::tempdir().unwrap();
    let original = fs::read(compile_text(&X86_64, EMPTY_MAIN, "-s -Wl,-rpath,/old", directory.path())).unwrap();
    let parsed = goblin::elf::Elf::parse(&original).unwrap();
    let first_load = parsed.program_headers.iter().find(|segment| segment.p_type == PT_LOAD).unwrap();
    let section_headers = parsed.header.e_shoff as usize..original.len();
    let mut without_sections = original.clone();
    remove_section_headers(&mut without_sections).unwrap();
    let cases = [(original.clone(), section_headers), (without_sections, 0..0)];
    for (mut bytes, section_headers) in cases {
        for offset in first_load.file_range().chain(section_headers) {
            for mask in [0x01, 0xff] {
                bytes[offset] ^= mask;
                if let Ok(Some(elf)) = Elf::parse(&bytes) {
                    drop(elf.set_rpath(RPATH));
                }
                bytes[offset] ^= mask;
            }
        }
    }
}
