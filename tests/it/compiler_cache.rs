//! Cached objects are those that the compiler would have written.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::project::{Package, Project, format_recipe};

const VARIANTS: &str =
    "c_compiler_version: ['14']\ncxx_compiler_version: ['14']\nc_stdlib: [sysroot]\nc_stdlib_version: ['2.28']\n";
const SECTIONS: &str = "source: {path: ../src}\nrequirements: {build: [\"${{ compiler('c') }}\", \"${{ compiler('cxx') }}\", \"${{ stdlib('c') }}\"]}";

fn create_project(script: &str) -> Project {
    Project::with_script(script, SECTIONS).with_conda_forge().with_file("recipe/variants.yaml", VARIANTS)
}

fn read_statistics(package: &Package) -> [u64; 2] {
    ["hits", "misses"].map(|name| package.outcome["compiler_cache"][name].as_u64().unwrap_or(0))
}

/// `verify` uses no cache.
#[track_caller]
fn assert_verified(project: &Project, package: &Package) {
    project.run(&format!("verify {} --sources src", package.quote_path())).assert_success();
}

#[test]
fn a_script_sees_the_same_variables_and_compilers() {
    let script =
        "env | sort > $PREFIX/variables; { $CC --version; $CXX -v; $CC -print-search-dirs; } > $PREFIX/text 2>&1
        $CC -c a.c -o $PREFIX/a.o; $CC -c invalid.c 2>> $PREFIX/text || echo $? >> $PREFIX/text
        $CC -Wall -c warning.c 2>> $PREFIX/text; cp -L $(command -v $CC) $PREFIX/driver";
    let project = create_project(script).with_file("src/a.c", "int a;").with_file("src/invalid.c", "int = ;");
    project.write("src/warning.c", "void f(void) { int unused; }");
    project.edit_file("recipe/recipe.yaml", "\nsource:", "  dynamic_linking: {binary_relocation: false}\nsource:");
    let expected = project.build_package("--force --compiler-cache off");
    assert!(expected.outcome["compiler_cache"].is_null());
    for statistics in [[0, 2], [2, 0]] {
        let package = project.build_package("--force");
        assert_eq!(package.read_text("text"), expected.read_text("text"));
        assert_eq!((&package.sha256, read_statistics(&package)), (&expected.sha256, statistics));
    }
    project.run("build -r recipe --force").assert_stderr_contains("compiler cache: 2 of 2 files (100%)");
    project.run_shell("cp -r recipe other").assert_success();
    project.run("build -r other --force").assert_stderr_contains("compiler cache: 0 of 2 files (0%)");
}

#[test]
fn a_cached_build_equals_an_uncached_one_after_random_edits() {
    let script = "flags=\"$(cat flags) -I$SRC_DIR/first -I$SRC_DIR/second -I$RECIPE_DIR\"; bash setup.sh
        $CC $CFLAGS $flags -c a.c -o $PREFIX/a.o; $CXX $CXXFLAGS $flags -std=c++20 -c b.cpp -o $PREFIX/b.o
        cd /tmp; $CC $CFLAGS $flags -MD -c $SRC_DIR/c.c; cp c.o c.d $PREFIX";
    let project = create_project(script);
    for (path, text) in [
        ("src/a.c", "#include <value.h>\n#include <recipe.h>\nint a(int x) { return x + VALUE + RECIPE + OPTION; }\n"),
        ("src/b.cpp", "#include <source_location>\nint b() { return std::source_location::current().column(); }\n"),
        ("src/c.c", "#if __has_include(<optional.h>)\nint has_header;\n#endif\nint c(int x) { return x * 3; }\n"),
        ("src/second/value.h", "#define VALUE 1\n"),
        ("src/flags", "-DOPTION=1"),
        ("src/setup.sh", "true\n"),
        ("recipe/recipe.h", "#define RECIPE 1\n"),
    ] {
        project.write(path, text);
    }
    let edits = [
        "sed -i 's/VALUE/& 1+/' src/second/value.h",
        "mkdir -p src/first; echo \"#define VALUE $STEP\" > src/first/value.h",
        "if [ -e src/second/optional.h ]; then rm src/second/optional.h; else touch src/second/optional.h; fi",
        "sed -i 's/return/& /' src/*.c*",
        "sed -i \"s/OPTION=[0-9]*/OPTION=$STEP/\" src/flags",
        "if grep -qe -g src/flags; then sed -i 's/ -g//' src/flags; else printf ' -g' >> src/flags; fi",
        "echo \"const char *date$STEP = __DATE__;\" >> src/c.c",
        "sed -i \"s/version: \\\"1.[0-9]*/version: \\\"1.$STEP/\" recipe/recipe.yaml",
        "sed -i 's/RECIPE/& 1+/' recipe/recipe.h",
        "echo \" # $STEP\" >> recipe/recipe.yaml",
        "echo $((1700000000 + STEP * 100000)) > epoch",
        "echo 'sed -i \"/^\\*cc1:/{n;s/^/-fno-ident /}\" $BUILD_PREFIX/lib/gcc/*/*/specs' > src/setup.sh",
    ];
    project.write("epoch", "1700000000");
    let mut generator = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    // Every edit comes once without debug information and once with it, in a random order.
    let mut pending = Vec::new();
    let mut hit_count = 0;
    for step in 0..2 * edits.len() {
        if pending.is_empty() {
            pending.extend(edits.iter().filter(|edit| !edit.contains(" -g")));
            pending.push(&"true");
            if step > 0 {
                project.run_shell(&format!("echo true > src/setup.sh; rm -r src/first; {}", edits[5])).assert_success();
            }
        }
        let edit = pending.swap_remove(generator.random_range(0..pending.len()));
        let build = "SOURCE_DATE_EPOCH=$(cat epoch) diecast build -r recipe --json";
        let report = project.run_shell(&format!("STEP={step}; {edit}; {build}")).assert_success().parse_json();
        let package = Package::from_outcome(&report[0]);
        hit_count += read_statistics(&package)[0];
        assert_verified(&project, &package);
    }
    assert!(hit_count >= 10, "only {hit_count} hits");
}

#[test]
fn concurrent_variants_compile_a_file_once_and_within_the_cores() {
    let script =
        "for name in a b c d; do $CC -wrapper $PWD/count -DN=${{ n }} -c $name.c -o $PREFIX/$name.o & done; wait";
    let project = create_project(script.replace("-wrapper $PWD/count ", "").as_str()).with_env("CPU_COUNT", "2");
    project.write("recipe/variants.yaml", format!("{VARIANTS}n: ['1', '2', '3']"));
    for name in ["a", "b", "c"] {
        project.write(&format!("src/{name}.c"), format!("int {name};"));
    }
    project.write("src/d.c", "int d = N;");
    let packages = project.build("--jobs 3");
    assert_eq!(packages.iter().map(|package| read_statistics(package)[1]).sum::<u64>(), 3 + 3);

    // The wrapper counts the compilers of all scripts that run at once.
    project.write("recipe/recipe.yaml", format_recipe(script, SECTIONS));
    project.write(
        "src/count",
        "#!/bin/sh\nown=$(mktemp -p /running); ls /running | wc -l >> /counts/all; sleep 0.05; rm $own; exec \"$@\"",
    );
    project.run_shell("chmod +x src/count; mkdir running counts").assert_success();
    project.build("--jobs 3 --mount running:/running:rw --mount counts:/counts:rw");
    assert_eq!(project.read("counts/all").lines().max(), Some("2"));
}

#[test]
fn rust_libraries_are_cached() {
    let sections =
        "source: {path: ../src}\nrequirements: {build: [\"${{ compiler('rust') }}\", \"${{ stdlib('c') }}\"]}";
    let project = Project::with_script("cargo install --no-track --root $PREFIX --path .", sections).with_conda_forge();
    project.write("recipe/variants.yaml", VARIANTS);
    project.write("src/Cargo.toml", "[package]\nname = 'demo'\nversion = '1.0.0'\nedition = '2021'\n");
    project.write("src/src/lib.rs", "pub const TEXT: &str = include_str!(\"text\");");
    // A build script has a search path in which rustc finds only the system's zlib.
    project.write(
        "src/build.rs",
        "fn main() { assert!(std::process::Command::new(\"rustc\").arg(\"-V\").status().unwrap().success()); }",
    );
    project.write("src/src/text", "first");
    project.write("src/src/main.rs", "fn main() { print!(\"{}\", demo::TEXT); }");
    assert_eq!(read_statistics(&project.build_package("")), [0, 3]);
    project.edit_file("src/src/main.rs", "{}", "{}!");
    let package = project.build_package("");
    assert_eq!(read_statistics(&package), [1, 2]);
    assert_verified(&project, &package);
    project.write("src/src/text", "second");
    project.build_package("").execute("bin/demo").assert_stdout_contains("second!");
}

#[test]
#[ignore = "downloads the CUDA compiler"]
fn nvcc_gives_the_same_bytes_in_parallel_and_from_the_cache() {
    let script = "nvcc -g -c k.cu -o $PREFIX/a.o & nvcc -dc k.cu -o $PREFIX/b.o & nvcc -shared -Xcompiler -fPIC k.cu -o $PREFIX/k.so & wait";
    let project = create_project(script).with_file("src/host.h", "#define VALUE 1");
    project.edit_file("recipe/recipe.yaml", "compiler('c')", "compiler('cuda')");
    project.write(
        "recipe/variants.yaml",
        format!("{VARIANTS}cuda_compiler: [cuda-nvcc]\ncuda_compiler_version: ['12.9']"),
    );
    project.write(
        "src/k.cu",
        "#ifndef __CUDA_ARCH__\n#include \"host.h\"\nint value = VALUE;\n#endif\n__global__ void k() {}\n",
    );
    let first = project.build_package("");
    let second = project.build_package("--force");
    assert_eq!((&second.sha256, read_statistics(&second)), (&first.sha256, [2, 0]));
    project.write("src/host.h", "#define VALUE 2");
    let edited = project.build_package("");
    assert_eq!(edited.list_files(), ["a.o", "b.o", "k.so"]);
    assert_verified(&project, &edited);
}

#[test]
fn an_input_or_output_that_the_preprocessor_omits_is_not_lost() {
    let script = "$CC -c embed.c -o $PREFIX/embed.o; $CC -Wa,@options -c symbol.S -o $PREFIX/symbol.o
        DEPENDENCIES_OUTPUT=$PREFIX/a.d $CC -c a.c -o $PREFIX/a.o; $CC -aux-info $PREFIX/a.txt -c a.c
        $CC -include <(echo 'int b;') -c a.c -o $PREFIX/b.o
        $CC -Werror=implicit-fallthrough -c a.c 2> /dev/null || touch $PREFIX/failed";
    let project = create_project(script);
    for (path, text) in [
        ("src/embed.c", r#"__asm__(".incbin\t\"data\"");"#),
        ("src/data", "1"),
        ("src/symbol.S", ".long VALUE\n"),
        ("src/options", "--defsym VALUE=1"),
        ("src/a.c", "int f(int x) { switch (x) { case 1: x++;\n/* fall through */\ncase 2: x++; } return x; }"),
    ] {
        project.write(path, text);
    }
    project.build_package("");
    project.run_shell("sed -i s/1/2/ src/data src/options; sed -i 's/fall through//' src/a.c").assert_success();
    let package = project.build_package("");
    assert_eq!(package.list_files(), ["a.d", "a.o", "a.txt", "b.o", "embed.o", "failed", "symbol.o"]);
    assert_verified(&project, &package);
}

#[test]
fn a_new_version_hits_unless_the_object_records_it() {
    let script = "$CC $CFLAGS -Werror -c a.c -o $PREFIX/plain.o; $CC $CFLAGS -g -c a.c -o $PREFIX/debug.o";
    let project = create_project(script).with_file("src/a.c", "int a(void) { return 1; }");
    project.build_package("");
    project.edit_file("recipe/recipe.yaml", "1.0", "1.1");
    let package = project.build_package("");
    assert_eq!(read_statistics(&package), [1, 1]);
    assert_verified(&project, &package);
}
