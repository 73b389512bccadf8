//! `new`.

use serde_json::{Value, json};

use crate::ROOT;
use crate::project::{Project, compute_sha256};
use crate::server::Server;

fn scaffold_and_render(project: &Project, arguments: &str) -> Value {
    project.run(&format!("new {arguments}")).assert_success();
    project.run("render --json").assert_success().parse_json()
}

const PYPROJECT: &str = r#"
[build-system]
requires = ["flit_core >=3"]
[project]
name = "My.Tool"
dynamic = ["version"]
requires-python = ">= 3.10"
dependencies = ["Jupyter-Core~=5.0", "tomli; python_version < '3.11'", "colorama; os_name == 'nt'"]
scripts = {my-tool = "my_tool:main"}
"#;

#[test]
fn a_python_project_gets_its_version_and_the_channels_names() {
    let project = Project::new()
        .with_file("pyproject.toml", PYPROJECT)
        .with_file("src/my_tool/__init__.py", "__version__ = '1.10'");
    project.publish_dependency("jupyter_core", "5.0", "touch $PREFIX/a", "");
    project
        .run("new")
        .assert_success()
        .assert_stderr_contains("no channel has `tomli`")
        .assert_output_lacks("colorama");
    let package = &project.run("render --json").assert_success().parse_json()[0];
    assert_eq!([&package["name"], &package["version"], &package["noarch"]], ["my-tool", "1.10", "python"]);
    assert_eq!(package["host"], json!(["python", "flit-core >=3"]));
    assert_eq!(package["run"], json!(["python >=3.10", "jupyter_core ~=5.0", "tomli"]));
    assert!(project.read("recipe/recipe.yaml").contains("imports:\n        - my_tool\n"));
}

#[test]
fn poetry_ranges_become_comparisons() {
    let file = "[tool.poetry]\nname = 'a'\nversion = '1'\n[tool.poetry.dependencies]\npython = '^3.9'\n\
                b = '^0.4.1'\nc = '~1.2.3'\nd = '*'\ne = {version = '1', optional = true}";
    let packages = scaffold_and_render(&Project::new().with_file("pyproject.toml", file), "");
    assert_eq!(packages[0]["run"], json!(["python >=3.9,<4", "b >=0.4.1,<0.5", "c >=1.2.3,<1.3", "d"]));
}

#[test]
fn poetry_prereleases_and_environment_keys_are_converted() {
    let file = "[tool.poetry]\nname = 'a'\nversion = '1'\n[tool.poetry.dependencies]\npython = '^3.10'\n\
                b = '^1.0.0b1'\nc = '^1 || 3.*'\nd = {version = '*', platform = 'win32'}\n\
                e = [{version = '^1', python = '<3.12'}, {version = '^2', python = '^3.12'}]";
    let packages = scaffold_and_render(&Project::new().with_file("pyproject.toml", file), "");
    assert_eq!(packages[0]["run"], json!(["python", "b >=1.0.0b1,<2", "c >=1,<2|3.*", "e >=2,<3"]));
}

#[test]
fn markers_become_conditions_and_prevent_noarch() {
    let file = r#"[project]
name = "a"
version = "1"
dependencies = [
  "old; python_version < '3.11'",
  "new; python_version >= '3.12'",
  "arm; sys_platform == 'linux' and platform_machine == 'aarch64'",
  "windows; os_name == 'nt'",
  "pypy; implementation_name == 'pypy'",
]"#;
    let project = Project::new().with_file("pyproject.toml", file);
    project.run("new").assert_success().assert_stderr_contains("not `noarch`, because the marker of `new`");
    assert!(project.read("recipe/recipe.yaml").contains("- if: win\n      then: windows\n"));
    for (python_version, platform, expected) in [
        ("3.10", "linux-64", json!(["python", "old"])),
        ("3.11", "linux-64", json!(["python"])),
        ("3.12", "linux-aarch64", json!(["python", "new", "arm"])),
    ] {
        project.write("recipe/variants.yaml", format!("python: ['{python_version}']"));
        let packages =
            project.run(&format!("render --json --target-platform {platform}")).assert_success().parse_json();
        assert_eq!(packages[0]["run"], expected, "{python_version} on {platform}");
    }
}

#[test]
fn a_python_binding_is_preferred_to_the_library_with_its_pypi_name() {
    let file = "[project]\nname = 'a'\nversion = '1'\ndependencies = ['blosc', 'lmdb>=1', 'clib', 'slug']";
    let project = Project::new().with_file("pyproject.toml", file);
    project.publish_dependency("clib", "1", "touch $PREFIX/a", "");
    for name in ["python-clib", "slug", "python-slug"] {
        project.publish_dependency(name, "1", "touch $PREFIX/a", "requirements: {run: [python >=3]}");
    }
    project.run("new").assert_success().assert_stderr_contains("the channels' `clib` is not a Python package");
    let packages = project.run("render --json").assert_success().parse_json();
    assert_eq!(packages[0]["run"], json!(["python", "python-blosc", "python-lmdb >=1", "python-clib", "slug"]));
}

const SETUP_PY: &str = r#"from setuptools import setup
REQUIRES = ["six>=1.10"]  # setup(name="wrong")
setup(
    name="Old_Tool",
    version="2.10",
    long_description=open("README").read(),
    py_modules=["oldtool"],
    python_requires=">=3.10",
    install_requires=REQUIRES,
    extras_require={"docs": ["sphinx"]},
    entry_points={"console_scripts": ["old-tool = oldtool:main"]},
)"#;

#[test]
fn a_project_with_only_setup_py_builds_and_passes_its_tests() {
    let project = Project::new()
        .with_conda_forge()
        .with_file("p/setup.py", SETUP_PY)
        .with_file("p/README", "")
        .with_file("p/oldtool.py", "import six\ndef main(): pass");
    project.run("new p").assert_success().assert_output_lacks("only running");
    let recipe = project.read("recipe/recipe.yaml");
    assert!(recipe.contains("- oldtool\n") && recipe.contains("command -v old-tool"), "{recipe}");
    let package = project.build_package("");
    assert_eq!([&package.read_info("index")["name"], &package.read_info("index")["version"]], ["old-tool", "2.10"]);
    assert!(package.read_depends().contains(&"six >=1.10".to_owned()));
    assert_eq!(package.outcome["tests"]["result"], "passed");
}

#[test]
fn setup_py_is_not_run_and_its_dynamic_arguments_get_notes() {
    let setup = "import numpy\nopen('executed', 'w')\nsetup(name=get_name(), version=tool.__version__, ext_modules=[],\n\
                 install_requires=open('requirements.txt').readlines())";
    let project = Project::new()
        .with_file("tool/setup.py", setup)
        .with_file("tool/tool.py", "__version__ = '3.1'")
        .with_file("tool/requirements.txt", "# comment\na>=1  # reason\n");
    project
        .run("new tool")
        .assert_success()
        .assert_stderr_contains("only running `setup.py` would determine `name`")
        .assert_stderr_contains("would determine `version`")
        .assert_stderr_contains("`install_requires`; check `run`, which is from `requirements.txt`");
    assert!(!project.resolve_path("executed").exists() && !project.resolve_path("tool/executed").exists());
    let package = &project.run("render --json").assert_success().parse_json()[0];
    assert_eq!([&package["name"], &package["version"]], ["tool", "3.1"]);
    assert_eq!(package["host"], json!(["python =3.12", "setuptools", "numpy"]));
    assert_eq!(package["run"], json!(["python", "a >=1"]));
    project.write("tool/requirements.txt", "-r other.txt\n");
    project.run("new tool -r other").assert_success().assert_stderr_contains("add the dependencies under `run`");
}

#[test]
fn setup_cfg_supplies_the_options_that_setup_py_omits() {
    let config = "[metadata]\nname = tool\nversion = file: VERSION\n\n[options]\ninstall_requires =\n    a>=1\n\
                  # comment\n    b; os_name == 'nt'\n\n    c\npython_requires = >=3.11\n\n\
                  [options.entry_points]\nconsole_scripts =\n    run-tool = tool:main\n";
    let project =
        Project::new().with_file("setup.py", "setup()").with_file("setup.cfg", config).with_file("VERSION", "4.0\n");
    let package = &scaffold_and_render(&project, "")[0];
    assert_eq!([&package["name"], &package["version"]], ["tool", "4.0"]);
    assert_eq!(package["run"], json!(["python >=3.11", "a >=1", "c"]));
    assert!(project.read("recipe/recipe.yaml").contains("command -v run-tool"));
}

#[test]
fn an_r_package_gets_its_dependencies_and_compilers() {
    let description = "Package: My.Stats\nVersion: 1.2-3\nTitle: Does\n  statistics\nLicense: GPL (>= 2)\n\
                       Depends: R (>= 3.5.0), methods\nImports: R6,\n\tdata.table (>=\n 1.9-6), utils\n\
                       LinkingTo: Rcpp\nSuggests: testthat\nSystemRequirements: libxml2\n";
    let project = Project::new().with_file("p/DESCRIPTION", description);
    project.run("new p").assert_success().assert_stderr_contains("`SystemRequirements: libxml2`");
    let package = &project.run("render --json").assert_success().parse_json()[0];
    assert_eq!([&package["name"], &package["version"], &package["noarch"]], ["r-my.stats", "1.2_3", "generic"]);
    assert_eq!(package["host"], json!(["r-base =4.5", "r-r6", "r-data.table >=1.9_6", "r-rcpp"]));
    assert_eq!(package["run"], json!(["r-base", "r-r6", "r-data.table >=1.9_6"]));
    let recipe = project.read("recipe/recipe.yaml");
    for expected in ["libraries:\n        - My.Stats\n", "summary: Does statistics\n", "license: GPL-2.0-or-later"] {
        assert!(recipe.contains(expected), "{expected}\n{recipe}");
    }

    project.write("p/src/fit.f90", "");
    project.run("new p -r compiled").assert_success();
    let package = &project.run("render --json compiled").assert_success().parse_json()[0];
    assert!(package["noarch"].is_null() && package["build"].to_string().contains("gfortran_linux-64"));
    project.write("p/DESCRIPTION", "Package: a\nImports: b >= 1");
    project.run("new p -r other").assert_fails_with("`Imports` in `DESCRIPTION`: expected `NAME` or");
}

#[test]
fn the_contents_test_has_declared_and_discovered_cargo_binaries() {
    let targets = "[[bin]]\nname = 'renamed'\npath = 'src/bin/old.rs'\n\
                   [[bin]]\nname = 'gated'\nrequired-features = ['x']";
    for (settings, expected) in [
        ("edition = '2021'", "renamed tool nested"),
        ("edition = '2021'\nautobins = false", "renamed"),
        ("", "renamed"),
    ] {
        let project =
            Project::new().with_file("Cargo.toml", format!("[package]\nname = 'tool'\n{settings}\n{targets}"));
        for path in ["main.rs", "bin/old.rs", "bin/gated.rs", "bin/nested/main.rs", "bin/shared/mod.rs"] {
            project.write(&format!("src/{path}"), "");
        }
        project.run("new").assert_success();
        let recipe: Value = yaml_serde::from_str(&project.read("recipe/recipe.yaml")).unwrap();
        let expected_names: Vec<_> = expected.split(' ').collect();
        assert_eq!(recipe["tests"][0]["package_contents"]["bin"], json!(expected_names), "{settings}");
    }
}

#[test]
fn the_matrix_gives_three_compiled_variants() {
    let project = Project::new().with_file("pyproject.toml", PYPROJECT).with_file("setup.py", "setup(ext_modules=[])");
    let packages = scaffold_and_render(&project, "--matrix");
    let builds = packages.as_array().unwrap().iter().map(|package| &package["build_string"].as_str().unwrap()[..9]);
    assert_eq!(builds.collect::<Vec<_>>(), ["cpu_py312", "gpu_py312", "mkl_py312"]);
    assert!(packages[0]["build"].to_string().contains("gcc_linux-64"));
    assert!(packages[1]["run"].to_string().contains("__cuda") && packages[2]["host"].to_string().contains("mkl"));
}

#[test]
fn a_cmake_project_gets_required_packages_and_no_optional_ones() {
    let cmake_lists = "cmake_minimum_required(VERSION 3.0)\n# project(wrong)\nset(V 2.10)\n\
                 PROJECT(Demo\n  VERSION ${V} DESCRIPTION \"Does (much) #1\" LANGUAGES C)\n\
                 option(DEMO_TESTS \"Build tests\" ON)\noption(DEMO_NO_TESTS \"\" ON)\n\
                 find_package(ZLIB REQUIRED)\nfind_package(Threads REQUIRED)\nfind_package(Doxygen)";
    let project = Project::new().with_file("lib/CMakeLists.txt", cmake_lists).with_file("lib/build/CMakeCache.txt", "");
    let package = &scaffold_and_render(&project, "lib")[0];
    assert_eq!([&package["name"], &package["version"], &package["sources"][0]["path"]], ["demo", "2.10", "../lib"]);
    assert_eq!(package["host"], json!(["zlib"]));
    let recipe = project.read("recipe/recipe.yaml");
    for text in ["MINIMUM=3.5 -DDEMO_TESTS=OFF\n", "\"Does (much) #1\"", "exclude:\n      - build\n"] {
        assert!(recipe.contains(text), "{text}\n{recipe}");
    }
}

#[test]
fn a_member_of_a_cargo_workspace_is_built_from_its_root() {
    let project = Project::new()
        .with_file("all/Cargo.toml", "[workspace]\nmembers = ['tool', 'core']\npackage.version = '1.0.0-rc.1'")
        .with_file("all/Cargo.lock", "")
        .with_file(
            "all/tool/Cargo.toml",
            "[package]\nname = 'tool'\nversion.workspace = true\nlicense = 'MIT/Apache-2.0'",
        )
        .with_file("all/tool/src/main.rs", "")
        .with_file("all/core/Cargo.toml", "[package]\nname = 'core'");
    project.run("new all").assert_fails_with("name one of its members: tool, core");
    project.run("new all/core").assert_fails_with("the crate `core` has no binary target");
    let package = &scaffold_and_render(&project, "all/tool")[0];
    assert_eq!([&package["version"], &package["sources"][0]["path"]], ["1.0.0_rc.1", "../all"]);
    let recipe = project.read("recipe/recipe.yaml");
    assert!(recipe.contains("--locked") && recipe.contains("--path tool") && recipe.contains("MIT OR Apache-2.0"));
}

#[test]
fn project_metadata_is_quoted_in_the_recipe() {
    for summary in ["true", "1.10", "a: b # c", "- 'x' \"y\" \\", "${{ env.get('HOME') }} {% if %} #{{ }}", "é: *[&"] {
        let manifest = format!("[package]\nname = 'null'\nversion = '1.0.0'\ndescription = {}", json!(summary));
        let project = Project::new().with_file("p/Cargo.toml", manifest).with_file("p/src/main.rs", "");
        project.run("new p").assert_success();
        // Keep only the sections that need no compiler.
        let recipe = project.read("recipe/recipe.yaml");
        let head = recipe.find("\nsource:").unwrap();
        let about = recipe.find("\nabout:").unwrap();
        project.write("recipe/recipe.yaml", [&recipe[..head], &recipe[about..]].concat());
        let package = project.build_package("");
        assert_eq!([&package.read_info("index")["name"], &package.read_info("about")["summary"]], ["null", summary]);
    }
}

#[test]
fn nothing_is_overwritten_and_an_error_writes_nothing() {
    let project = Project::new().with_file("pyproject.toml", PYPROJECT).with_file("recipe/variants.yaml", "mine");
    project.run("new").assert_fails_with("`recipe/variants.yaml` exists already");
    assert!(project.read("recipe/variants.yaml") == "mine" && !project.resolve_path("recipe/recipe.yaml").exists());
    project.run("new six -r other").assert_fails_with("--pypi NAME");
    project.run("new home -r other").assert_fails_with("has no `pyproject.toml`");
    project.write("pyproject.toml", "[project]\nname = oops");
    project.run("new -r other").assert_fails_with("pyproject.toml:2");
    project.write("pyproject.toml", "[project]\nname = 'café'");
    project.run("new -r other").assert_fails_with("`café` is not a valid package name");
    assert!(!project.resolve_path("other").exists());
}

#[test]
fn a_pypi_package_defaults_to_its_newest_final_release() {
    let project = Project::new()
        .with_file("my-lib-1.9/PKG-INFO", "Name: my-lib\nVersion: 1.9\nLicense: MIT\n")
        .with_file("my-lib-1.9/my_lib.egg-info/requires.txt", "a>=1\n\n[:sys_platform=='win32']\nb\n\n[docs]\nc\n")
        .with_file("my-lib-1.9/my_lib.egg-info/top_level.txt", "my_lib\n")
        .with_file(
            "my_lib-1.10.dist-info/METADATA",
            "Name: my-lib\nVersion: 1.10\nRequires-Dist: d\n\nRequires-Dist: e\n",
        );
    let sdist = "my-lib-1.9.tar.gz";
    let wheel = "my_lib-1.10-py3-none-any.whl";
    project
        .run_shell(&format!("tar czf {sdist} my-lib-1.9; python3 -m zipfile -c {wheel} *.dist-info"))
        .assert_success();
    let format_link = |name: &str, digest_source: &str, attributes: &str| {
        format!(
            "<a href=\"../../{name}#sha256={}\" {attributes}>{name}</a>",
            compute_sha256(&project.resolve_path(digest_source))
        )
    };
    let prerelease = format_link("my-lib-2.0rc1.tar.gz", sdist, "");
    let yanked = format_link("my-lib-1.11.tar.gz", sdist, "data-yanked");
    project.write(
        "simple/my-lib/index.html",
        [format_link(sdist, sdist, ""), format_link(wheel, wheel, ""), prerelease, yanked].concat(),
    );
    let server = Server::start(project.resolve_path(""));
    let project = project.with_env("PIP_INDEX_URL", &format!("http://{}/simple", server.address));

    let package = &scaffold_and_render(&project, "--pypi My_Lib")[0];
    assert_eq!(package["version"], json!("1.10"));
    assert_eq!(package["run"], json!(["python", "d"]));
    assert_eq!(package["sources"][0]["sha256"], compute_sha256(&project.resolve_path(wheel)));
    project.run("new --pypi my-lib==1.9 -r old").assert_success();
    let package = &project.run("render --json old").assert_success().parse_json()[0];
    assert_eq!(package["host"], json!(["python", "setuptools"]));
    assert_eq!(package["run"], json!(["python", "a >=1"]));
    assert!(project.read("old/recipe.yaml").contains("imports:\n        - my_lib\n"));
    project.run("new --pypi my-lib==3 -r other").assert_fails_with("the newest release is 1.10");
    project.run("new --pypi nothing -r other").assert_fails_with("the package index has no `nothing`");
}

#[test]
fn diecasts_own_recipe_has_the_crates_version() {
    let packages = Project::new().run(&format!("render --json '{ROOT}/recipes/diecast'")).assert_success().parse_json();
    assert_eq!(packages[0]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_list_on_one_line_of_setup_cfg_is_split_at_semicolons() {
    let config =
        "[metadata]\nname = a\nversion = 1\n[options]\ninstall_requires = six>=1,<2; attrs; b; os_name == 'nt'";
    let project = Project::new().with_file("setup.py", "setup()").with_file("setup.cfg", config);
    assert_eq!(scaffold_and_render(&project, "")[0]["run"], json!(["python", "six >=1,<2", "attrs"]));
}

#[test]
fn a_declared_latin1_encoding_is_decoded_and_other_invalid_text_gets_a_note() {
    for (file_name, contents) in [
        ("DESCRIPTION", &b"Package: a\nVersion: 1\nTitle: caf\xe9\nEncoding: latin1\n"[..]),
        ("setup.py", b"# -*- coding: latin-1 -*-\nsetup(name='a', version='1', description='caf\xe9')"),
    ] {
        let project = Project::new().with_file(file_name, contents);
        project.run("new").assert_success().assert_output_lacks("UTF-8");
        assert!(project.read("recipe/recipe.yaml").contains("café"), "{file_name}");
    }
    let project = Project::new().with_file("DESCRIPTION", b"Package: a\nVersion: 1\nTitle: caf\xe9\n");
    project.run("new").assert_success().assert_stderr_contains("summary is not valid UTF-8");
}

#[test]
fn an_inferred_license_gets_a_note() {
    let run_new = |license: &str| {
        let setup = format!("setup(name='a', version='1', license='{license}')");
        Project::new().with_file("setup.py", setup).run("new").assert_success()
    };
    run_new("BSD").assert_stderr_contains("the license `BSD` is taken to be `BSD-2-Clause`");
    run_new("MIT/Apache-2.0").assert_output_lacks("the license");
}
