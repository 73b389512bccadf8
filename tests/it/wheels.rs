//! Wheels that work without conda, and their indexes.

use std::path::PathBuf;

use serde_json::Value;

use crate::project::{Package, Project, format_recipe, quote_path};

const VARIANTS: &str =
    "c_compiler_version: ['14']\ncxx_compiler_version: ['14']\nc_stdlib: [sysroot]\nc_stdlib_version: ['2.28']\n";

/// A library with C++ exceptions, streams and OpenMP, a program, and a module that loads the library with ctypes.
const RECIPE: &str = r#"
recipe: {name: all, version: "1.0"}
source: {path: ../src}
outputs:
  - package: {name: libcore}
    build: {script: "mkdir -p $PREFIX/lib; $CXX $CXXFLAGS $LDFLAGS -g -fopenmp -shared core.cpp -Wl,-soname,libcore.so.1 -o $PREFIX/lib/libcore.so.1"}
    requirements:
      build: ['${{ compiler("cxx") }}', '${{ stdlib("c") }}']
      run_exports: [libcore 1.0]
    about: {license: MIT, license_file: LICENSE}
  - package: {name: demo}
    build:
      script:
        - mkdir -p tree/demo-1.0.data/scripts
        - $CC $CFLAGS $LDFLAGS -shared glue.c -l:libcore.so.1 -o tree/demo/glue.so
        - $CC $CFLAGS $LDFLAGS glue.c -l:libcore.so.1 -o tree/demo-1.0.data/scripts/answer
      wheel: {tree: tree}
    requirements:
      build: ['${{ compiler("c") }}', '${{ stdlib("c") }}']
      host: [python 3.12.*, libcore]
      run: [python]
    tests:
      - python: {imports: [demo], pip_check: false}
      - {script: python -c 'import demo; assert demo.answer() == 42', wheel: true}
"#;
const CORE: &str = r#"#include <iostream>
#include <sstream>
#include <stdexcept>
extern "C" int compute() {
    int sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int index = 0; index < 42; index++) sum += 1;
    std::ostringstream text;
    text << sum;
    try { throw std::runtime_error(text.str()); } catch (const std::exception &error) { std::cout << error.what() << std::endl; }
    return sum;
}"#;

fn create_project() -> Project {
    let module = "import ctypes, os\nanswer = ctypes.CDLL(os.path.dirname(__file__) + '/glue.so').answer\n";
    Project::new()
        .with_conda_forge()
        .with_tools()
        .with_file("recipe/recipe.yaml", RECIPE)
        .with_file("recipe/variants.yaml", VARIANTS)
        .with_file("src/LICENSE", "terms")
        .with_file("src/core.cpp", CORE)
        .with_file(
            "src/glue.c",
            "int compute(void);\nint answer(void) { return compute(); }\nint main(void) { return answer() != 42; }",
        )
        .with_file("src/tree/demo/__init__.py", module)
}

fn get_wheel(package: &Package) -> PathBuf {
    package.outcome["wheels"][0].as_str().unwrap().into()
}

fn get_wheel_name(package: &Package) -> String {
    get_wheel(package).file_name().unwrap().to_string_lossy().into_owned()
}

#[test]
fn a_wheel_bundles_its_libraries_and_runs_on_the_host_system() {
    let project = create_project();
    let package = project.build("").pop().unwrap();
    assert_eq!(get_wheel_name(&package), "demo-1.0-cp312-cp312-manylinux_2_17_x86_64.whl");
    assert!(!package.list_files().iter().any(|path| path.contains(".libs")));
    // The system's libstdc++ is in the global scope, as after importing torch.
    let script = format!(
        "unzip -q {} -d site; cd site; ls demo.libs | sed 's/-[0-9a-f]\\{{8\\}}//' | xargs
         /usr/bin/python3 -c \"import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL); import demo; demo.answer()\"
         PYTHONPATH=. /usr/bin/python3 demo-1.0.data/scripts/answer
         cat demo-1.0.dist-info/licenses/bundled/libcore/LICENSE; test $(du -sm . | cut -f1) -lt 8
         test -z \"$(readelf -d demo/glue.so demo.libs/* | grep /diecast)\"; eu-elflint -q --gnu-ld demo/glue.so demo.libs/libcore*",
        quote_path(&get_wheel(&package))
    );
    project
        .run_shell(&script)
        .assert_success()
        .assert_stdout_contains("libcore.so.1 libgomp.so.1 libstdc++.so.6\n42\n42\nterms");
    let sbom: Value = serde_json::from_str(&project.read("site/demo-1.0.dist-info/sboms/diecast.cdx.json")).unwrap();
    let purls = sbom["components"].as_array().unwrap().iter().map(|component| component["purl"].as_str().unwrap());
    assert_eq!(
        purls
            .filter(|purl| purl.starts_with("pkg:conda/conda-forge/lib") || purl.starts_with("pkg:conda/libcore@1.0?"))
            .count(),
        3
    );

    let verify = format!("verify {} --sources src", package.quote_path());
    project.run(&verify).assert_success().assert_stdout_contains("the same bytes too: 1 wheel");
    project
        .run_shell("cd site; echo >> demo/__init__.py; python3 -m zipfile -c ../demo-1.0-py3-none-any.whl *")
        .assert_success();
    project
        .run(&format!("{verify} --wheel demo-1.0-py3-none-any.whl"))
        .assert_exit_code(1)
        .assert_stdout_contains("demo/__init__.py");
}

#[test]
fn a_cross_built_wheel_is_bundled_and_tested_under_emulation() {
    let project = create_project();
    let output = project
        .run("build -r recipe --target-platform linux-aarch64 --test native-and-emulated --force")
        .assert_success();
    output.assert_stderr_contains("test 2 (script) on the wheel under qemu");
    project
        .run_shell("unzip -l output/wheels/*/*/demo-1.0-cp312-cp312-manylinux_2_17_aarch64.whl")
        .assert_stdout_contains("demo.libs/libstdc++-");
}

#[test]
fn the_keys_of_a_wheel_decide_what_stays_outside() {
    let project = create_project();
    let set_keys = |keys: &str| {
        project.write("recipe/recipe.yaml", RECIPE.replace("{tree: tree}", &format!("{{tree: tree, {keys}}}")))
    };
    set_keys(
        "exclude: ['libcore.*'], requires: ['nvidia-core-cu12>=1', {spec: other, directory: a/b}], local_version: CU-129",
    );
    let package = project.build("").pop().unwrap();
    assert_eq!(get_wheel_name(&package), "demo-1.0+cu.129-cp312-cp312-manylinux_2_5_x86_64.whl");
    let script = format!(
        "unzip -q {} -d site; cd site; ls; cat *+cu.129.dist-info/METADATA; readelf -d demo/glue.so",
        quote_path(&get_wheel(&package))
    );
    project
        .run_shell(&script)
        .assert_success()
        .assert_output_lacks("demo.libs")
        .assert_stdout_contains("Version: 1.0+cu.129\nRequires-Dist: nvidia-core-cu12>=1\nRequires-Dist: other\n")
        .assert_stdout_contains("[$ORIGIN/../nvidia/core/lib:$ORIGIN/../nvidia/cu13/lib:$ORIGIN/../a/b]");
    set_keys("portable: false");
    assert_eq!(get_wheel_name(&project.build("").pop().unwrap()), "demo-1.0-cp312-cp312-linux_x86_64.whl");
    for (keys, expected) in [
        ("platform: manylinux1", "of `libc.so.6`, which manylinux_2_5 lacks"),
        ("platform: linux", "is not a tag such as"),
        ("local_version: a/b", "expected letters and digits"),
        ("requires: ['a b']", "expected a Python requirement"),
        ("portable: false, exclude: [a]", "have no effect"),
    ] {
        set_keys(keys);
        project.run("build -r recipe").assert_fails_with(expected);
    }
}

#[test]
fn a_wheel_that_needs_conda_is_not_delivered() {
    let project = create_project();
    project.edit_file(
        "src/tree/demo/__init__.py",
        "answer =",
        "import sys\nctypes.CDLL(sys.prefix + '/lib/libcore.so.1')\nanswer =",
    );
    project.edit_file("recipe/recipe.yaml", "-l:libcore.so.1 -o tree/demo/", "-l:libcore.so.1 -s -o tree/demo/");
    project.run("build -r recipe").assert_fails_with("the wheel does not work without conda");
    assert!(!project.resolve_path("output/wheels").exists());
}

#[test]
fn a_true_tag_of_the_script_is_kept() {
    let project = create_project();
    for (tag, expected) in
        [("manylinux_2_28_x86_64", "manylinux_2_28_x86_64"), ("manylinux1_x86_64", "manylinux_2_17_x86_64")]
    {
        project.write("src/tree/demo-1.0.dist-info/WHEEL", format!("Wheel-Version: 1.0\nTag: py3-none-{tag}\n"));
        let package = project.build("--test skip").pop().unwrap();
        assert_eq!(get_wheel_name(&package), format!("demo-1.0-py3-none-{expected}.whl"));
    }
}

/// A channel of `pure`, and of `native`, whose wheel has `tag` and contains its variant and build number.
fn write_channel(project: &Project, build_number: u32, tag: &str) {
    let sections = "requirements: {host: [python 3.12.*]}";
    let metadata = "printf 'Metadata-Version: 2.1\\nName: %s\\nVersion: 1.0\\nRequires-Python: >=3.8\\n' $PKG_NAME > $info/METADATA";
    for (name, tag, value) in [("pure", "any", "pure"), ("native", tag, "${{ backend }}-$PKG_BUILDNUM # ${{ pin }}")] {
        let script = format!(
            "info=tree/$PKG_NAME-1.0.dist-info; mkdir -p $info; {metadata}
             printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-{tag}\\n' > $info/WHEEL; > tree/$PKG_NAME.txt echo {value}"
        );
        let number = if name == "pure" { 0 } else { build_number };
        let recipe = format_recipe(&script, &format!("  number: {number}\n  wheel: {{tree: tree}}\n{sections}"));
        project.write(&format!("recipes/{name}/recipe.yaml"), recipe.replace("demo", name));
    }
}

#[test]
fn installers_get_the_newest_build_from_an_index_that_stays() {
    let project = Project::new().with_conda_forge().with_tools();
    project.write("channel.yaml", "recipes: recipes\npins: pins.yaml\npublish: site\nwheel_index: [backend]");
    for (build_number, pins, tag) in [(9, "[a]", "manylinux_2_28_x86_64"), (10, "[a, b]", "manylinux_2_17_x86_64")] {
        project.write("pins.yaml", format!("backend: [cpu, gpu]\npin: {pins}"));
        write_channel(&project, build_number, tag);
        let script = r#"diecast channel build . && diecast channel publish .; rm -rf by-pip by-uv; ls site/simple | xargs
            index=$(python3 -c 'import pathlib; print(pathlib.Path("site/simple/gpu").resolve().as_uri())')
            "$TOOLS/pip" install -q --no-cache-dir --index-url "$index" --target by-pip native pure
            "$TOOLS/uv" pip install -q --no-cache --python "$TOOLS/python" --index-url "$index" --target by-uv native==1.0 pure
            cat by-pip/*.txt by-uv/*.txt | xargs"#;
        let expected = format!("cpu default gpu\ngpu-{build_number} pure gpu-{build_number} pure\n");
        project.run_shell(script).assert_success().assert_stdout_contains(&expected);
    }
    let page = project.read("site/simple/cpu/pure/index.html");
    let sha256 = project.run_shell("sha256sum < site/simple/default/pure/*.whl.metadata | cut -c-64").stdout;
    assert!(
        page.contains("data-requires-python=\"&#62;=3.8\"")
            && page.contains(&format!("data-core-metadata=\"sha256={}\"", sha256.trim()))
    );
    project.run_shell("ls site/simple/cpu/native/native-1.0-9_*.whl").assert_success();
}

#[test]
fn wheels_are_uploaded_to_a_python_index_once() {
    let project =
        Project::new().with_conda_forge().with_tools().with_file("pins.yaml", "backend: [cpu, gpu]\npin: [a]");
    write_channel(&project, 2, "manylinux_2_17_x86_64");
    project.run("build --recipe-dir recipes -m pins.yaml").assert_success();
    let script = r#"mkdir store; echo "__token__:{SHA}$(printf the-secret-token | openssl sha1 -binary | base64)" > passwords
        "$TOOLS/pypi-server" run -i 127.0.0.1 -p 8080 -P passwords -a update --hash-algo sha256 --disable-fallback store > server.log 2>&1 &
        retry curl -fs http://127.0.0.1:8080/
        to="--to pypi+http://127.0.0.1:8080"; wheels=$(ls output/wheels/*/*/pure* output/wheels/*/cpu*/*)
        (! PYPI_TOKEN=wrong-token diecast publish $wheels $to 2>&1) | grep 'set `PYPI_TOKEN`'
        export PYPI_TOKEN=the-secret-token
        (! diecast publish output $to 2>&1) | grep 'name the wheels of one variant'
        diecast publish $wheels $to 2>&1 | grep '2 files added'
        diecast publish $wheels output/*/*.conda $to 2>&1 | grep '0 files added'
        (! diecast publish output/wheels/*/gpu*/* $to 2>&1) | grep 'a different file with the same name'
        ls store; "$TOOLS/pip" install -q --index-url http://127.0.0.1:8080/simple --target site native; cat site/native.txt"#;
    let output = project.run_isolated(script).assert_success().assert_stdout_contains("cpu-2\n");
    output.assert_stdout_contains("native-1.0-2-py3-none-manylinux_2_17_x86_64.whl\npure-1.0-py3-none-any.whl\n");
}

#[test]
fn a_wheel_that_is_tagged_as_pure_still_gets_what_its_binaries_need() {
    let core = r#"#include <iostream>
        #include <pthread.h>
        volatile _Float16 half = 42;
        void (*volatile leave)(void *) = pthread_exit;
        struct Guard { ~Guard() { std::cout << "unwound" << std::endl; } };
        static void *work(void *) { Guard guard; leave(0); return 0; }
        extern "C" int compute() { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); return half; }"#;
    let project = create_project().with_file("src/core.cpp", core);
    project.write("src/tree/demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n");
    // A copy under another name, and a pattern that matches glibc too.
    project.edit_file(
        "recipe/recipe.yaml",
        "      wheel: {tree: tree}",
        "        - cp $PREFIX/lib/libcore.so.1 tree/demo/libcore.so.1.2\n      wheel: {tree: tree, exclude: ['libc*']}",
    );
    let package = project.build("").pop().unwrap();
    assert_eq!(get_wheel_name(&package), "demo-1.0-py3-none-manylinux_2_17_x86_64.whl");
    let script = format!(
        "unzip -q {} -d site; cd site; ls demo.libs/libgcc_s-*; /usr/bin/python3 -c 'import demo; print(demo.answer())'",
        quote_path(&get_wheel(&package))
    );
    project.run_shell(&script).assert_success().assert_stdout_contains("unwound\n42");
    project.edit_file("recipe/recipe.yaml", "{tree: tree,", "{tree: tree, local_version: a,");
    project.build("--test skip");
    project
        .run_shell("ls output/wheels/*/* | xargs")
        .assert_stdout_contains("demo-1.0+a-py3-none-manylinux_2_17_x86_64.whl\n")
        .assert_output_lacks("demo-1.0-py3");
}
