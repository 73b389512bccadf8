//! Python, Perl and compilers from conda-forge.

use serde_json::json;

use crate::project::{Project, format_recipe};

const SITE_PACKAGES: &str = "lib/python3.12/site-packages";
const PIP_INSTALL: &str = "$PYTHON -m pip install .";
const PYTHON_SECTIONS: &str =
    "source: {path: src}\nrequirements: {host: [python 3.12.*, pip, setuptools], run: [python 3.12.*]}";

fn create_python_project(script: &str, sections: &str) -> Project {
    let pyproject =
        "[project]\nname = 'demo'\nversion = '1.0'\nscripts = {hello = 'demo:main', unwanted = 'demo:main'}";
    let project =
        Project::with_script(script, sections).with_conda_forge().with_file("recipe/src/pyproject.toml", pyproject);
    project.with_file(
        "recipe/src/demo/__init__.py",
        "WORDS = {'a', 'b', 'c'}\ndef main():\n    print('hello' in {'hello', 'x', 'y'})\n",
    )
}

#[test]
fn a_pip_install_is_normalized_and_reproducible() {
    let script = format!(
        "{PIP_INSTALL}; echo \"WHERE = '$PREFIX'\" > $SP_DIR/where.py; touch $SP_DIR/skipped.py; echo 'def (' > $SP_DIR/invalid.py
         echo 'x = 1' > gone.py; $PYTHON -m compileall -b gone.py; cp gone.pyc $SP_DIR; $PYTHON -c 'import test.support'  || true"
    );
    let tests = "tests:\n- python: {imports: [demo, gone]}\n- script: [hello, \"python -c 'import where, sys; assert where.WHERE == sys.prefix'\"]";
    let project = create_python_project(
        &script,
        &format!(
            "  python: {{drop_entry_points: [unwanted], skip_pyc_compilation: ['**/skipped.py']}}\n{PYTHON_SECTIONS}\n{tests}"
        ),
    );
    let package = project.build_package("--check-reproducible");
    let payload_paths: Vec<_> = package
        .list_files()
        .into_iter()
        .filter(|path| !path.contains(".dist-info"))
        .map(|path| path.replace(SITE_PACKAGES, ""))
        .collect();
    let expected = [
        "bin/hello",
        "/__pycache__/where.cpython-312.pyc",
        "/demo/__init__.py",
        "/demo/__pycache__/__init__.cpython-312.pyc",
        "/gone.pyc",
        "/invalid.py",
        "/skipped.py",
        "/where.py",
    ];
    assert_eq!(payload_paths, expected);
    assert_eq!(
        std::fs::read(package.resolve_path(&format!("{SITE_PACKAGES}/__pycache__/where.cpython-312.pyc"))).unwrap()[4],
        3,
        "the flags of a checked hash-based pyc"
    );
    let read_dist_info = |name: &str| package.read_text(&format!("{SITE_PACKAGES}/demo-1.0.dist-info/{name}"));
    assert_eq!(read_dist_info("INSTALLER"), "conda");
    assert!(!package.list_files().iter().any(|path| path.ends_with("direct_url.json")));
    assert!(
        !read_dist_info("RECORD").contains("direct_url")
            && !(read_dist_info("RECORD") + &read_dist_info("entry_points.txt")).contains("unwanted")
            && read_dist_info("RECORD").contains("bin/hello")
    );
}

#[test]
fn noarch_python_and_abi3_have_the_installers_layout() {
    let python = "python: {entry_points: ['hello = demo:main', 'unwanted = demo:main'], drop_entry_points: [unwanted]";
    for (build, subdir) in [
        (format!("  noarch: python\n  {python}}}"), "noarch"),
        (format!("  {python}, version_independent: true}}"), "linux-64"),
    ] {
        let package =
            create_python_project(PIP_INSTALL, &format!("{build}\n{PYTHON_SECTIONS}\ntests: [{{script: hello}}]"))
                .build_package("");
        assert_eq!(package.read_info("index")["subdir"], json!(subdir));
        assert_eq!(package.read_info("index")["noarch"], json!("python"));
        assert_eq!(package.read_info("link")["noarch"]["entry_points"], json!(["hello = demo:main"]));
        assert_eq!(
            package
                .list_files()
                .into_iter()
                .filter(|path| !path.contains("-info/") && !path.starts_with("etc"))
                .collect::<Vec<_>>(),
            ["site-packages/demo/__init__.py"]
        );
        let depends = package.read_depends();
        assert!(depends.iter().any(|spec| spec.starts_with("python ")), "{depends:?}");
        assert!(!depends.iter().any(|spec| spec.starts_with("python_abi")), "{depends:?}");
    }
}

#[test]
fn each_kind_of_wheel_step_installs_a_wheel_and_keeps_it() {
    let tree = "mkdir -p stage/demo-1.0.data/scripts; cp -r demo stage; printf '#!python\\nimport demo' > stage/demo-1.0.data/scripts/hello";
    for (script, step) in
        [("true", "project: ."), ("$PYTHON -m pip wheel . -w dist", "file: dist/*.whl"), (tree, "tree: stage")]
    {
        let project = create_python_project(
            script,
            &format!("  wheel: {{{step}}}\n{PYTHON_SECTIONS}\ntests: [{{script: [hello, python -m pip show demo], requirements: {{run: [pip]}}}}]"),
        )
        .with_env("SOURCE_DATE_EPOCH", "1");
        let package = project.build_package("--check-reproducible");
        let wheel = package.outcome["wheels"][0].as_str().unwrap();
        assert!(wheel.ends_with("/demo-1.0-py3-none-any.whl"), "{wheel}");
        let check_script = "import base64, csv, hashlib, sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1]); names = wheel.namelist(); rows = list(csv.reader(wheel.read(names[-1]).decode().splitlines()))
assert names[-1].endswith('.dist-info/RECORD') and [row[0] for row in rows] == names and wheel.infolist()[0].date_time[0] == 1980
for name, digest, size in rows[:-1]:
    assert digest == 'sha256=' + base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode().rstrip('=')";
        project.run_shell(&format!("python3 -c \"{check_script}\" '{wheel}'")).assert_success();
    }
}

#[test]
fn a_wheel_from_the_sources_is_installed_but_not_an_artifact() {
    let project = create_python_project("true", &format!("  wheel: {{project: .}}\n{PYTHON_SECTIONS}"));
    project.run_shell("diecast build -r recipe; cp output/wheels/*/*/*.whl recipe/src").assert_success();
    project
        .write("recipe/recipe.yaml", format_recipe("true", &format!("  wheel: {{file: '*.whl'}}\n{PYTHON_SECTIONS}")));
    let package = project.build_package("");
    assert_eq!(package.outcome["wheels"].clone(), json!([]));
    assert!(package.resolve_path("bin/hello").exists());
}

#[test]
fn a_wheel_for_another_python_or_platform_is_refused() {
    for (tags, message) in
        [("cp311-cp311-linux_x86_64", "is not for Python 3.12"), ("py3-none-macosx_11_0_arm64", "its platform tag")]
    {
        let script = format!("$PYTHON -m pip wheel . -w dist; mv dist/*.whl demo-1.0-{tags}.whl");
        let project = create_python_project(&script, &format!("  wheel: {{file: '*.whl'}}\n{PYTHON_SECTIONS}"));
        project.run("build -r recipe").assert_fails_with(message);
    }
}

#[test]
fn a_secret_in_a_wheel_fails_the_build_although_the_package_omits_it() {
    let sections = format!("  files: {{exclude: ['**/token.py']}}\n  wheel: {{project: .}}\n{PYTHON_SECTIONS}");
    let project = create_python_project("echo \"# $API_TOKEN\" > demo/token.py", &sections)
        .with_env("API_TOKEN", "hunter2hunter2");
    project
        .run("build -r recipe --env API_TOKEN")
        .assert_fails_with("contains the value of a secret")
        .assert_output_lacks("hunter2");
}

#[test]
fn load_setup_py_data_runs_in_the_sandbox() {
    let meta = "package: {name: demo, version: \"{{ load_setup_py_data()['version'] }}\"}\nsource: {path: src}";
    let setup = "import socket\nfrom setuptools import setup\nsetup(version='2.' + socket.gethostname())";
    let project =
        Project::new().with_conda_forge().with_file("recipe/meta.yaml", meta).with_file("recipe/src/setup.py", setup);
    assert_eq!(project.run("render -r recipe --json").assert_success().parse_json()[0]["version"], "2.diecast");
}

#[test]
fn python_and_perl_tests_load_their_modules() {
    let format_tests = |python: &str, perl: &str| {
        format!(
            "  noarch: generic\ntests: [{{python: {{imports: [{python}], python_version: ['3.12'], pip_check: false}}}}, {{perl: {{uses: [{perl}]}}}}]"
        )
    };
    Project::with_script("true", &format_tests("tomllib", "File::Spec"))
        .with_conda_forge()
        .run("build -r recipe")
        .assert_success()
        .assert_stderr_contains("tests passed");
    Project::with_script("true", &format_tests("absent", "File::Spec"))
        .with_conda_forge()
        .run("build -r recipe")
        .assert_fails_with("No module named 'absent'");
    Project::with_script("true", &format_tests("tomllib", "Absent"))
        .with_conda_forge()
        .run("build -r recipe")
        .assert_fails_with("Can't locate Absent.pm");
}

#[test]
fn a_cross_built_executable_gets_a_longer_rpath_and_runs_under_qemu() {
    let script = "mkdir -p $PREFIX/{bin,lib}; echo 'int lib(void) { return 0; }' > l.c; echo 'int lib(void); int main(void) { return lib(); }' > m.c
                  unset LD_RUN_PATH; gcc -shared -fPIC l.c -o $PREFIX/lib/libl.so; gcc m.c -L$PREFIX/lib -ll -o $PREFIX/bin/m";
    let sections = "  tool_links: [gcc]\nrequirements: {build: [\"${{ compiler('c') }}\", \"${{ stdlib('c') }}\"]}\ntests: [{script: m}]";
    let project = Project::with_script(script, sections).with_conda_forge().with_file(
        "recipe/variants.yaml",
        "c_compiler_version: ['14']\nc_stdlib: [sysroot]\nc_stdlib_version: ['2.28']",
    );
    let package = project.build_package("--target-platform linux-aarch64 --test native-and-emulated");
    assert_eq!(package.read_rpath("bin/m"), "$ORIGIN/../lib");
    assert_eq!(package.outcome["tests"]["result"], json!("passed"));
}
