//! Every key, variable and template name of conda-build 26.11 and rattler-build 0.82 is accepted, or is an error that
//! names it. Other modules test what the accepted ones do.

use serde_json::{Value, json};

use crate::project::Project;

const META_YAML: &str = "meta.yaml";
const RECIPE_YAML: &str = "recipe.yaml";

/// Each row has a section, its keys, and a valid value for them in YAML. `[]` stands for an item of a list.
type KeyTable = [(&'static str, &'static str, &'static str)];

const META_KEYS: &KeyTable = &[
    ("source", "fn folder", "a"),
    ("source", "no_hoist", "true"),
    ("source", "patches", "[]"),
    ("source", "md5", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"),
    ("source", "sha1", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"),
    ("build", "number", "1"),
    ("build", "string script preferred_env pre-link post-link pre-unlink python_site_packages_path", "a"),
    ("build", "noarch", "generic"),
    ("build", "pin_depends", "record"),
    ("build", "entry_points", "['a = b:c']"),
    ("build", "disable_pip preserve_egg_dir binary_relocation noarch_python python_version_independent", "true"),
    ("build", "detect_binary_files_with_prefix include_recipe merge_build_host activate_in_script", "true"),
    ("build", "error_overdepending error_overlinking", "true"),
    ("build", "skip", "false"),
    ("build", "features track_features no_link has_prefix_files binary_has_prefix_files ignore_prefix_files", "[a]"),
    ("build", "skip_compile_pyc rpaths script_env always_include_files preferred_env_executable_paths", "[a]"),
    ("build", "run_exports ignore_run_exports ignore_run_exports_from force_use_keys force_ignore_keys", "[a]"),
    ("build", "missing_dso_whitelist missing_dso_allowlist runpath_whitelist runpath_allowlist", "[a]"),
    ("build", "overlinking_ignore_patterns", "[a]"),
    ("build", "requires_features provides_features", "{a: b}"),
    ("build.run_exports", "weak strong noarch weak_constrains strong_constrains", "[a]"),
    ("requirements", "build host run run_constrained", "[a]"),
    ("app", "entry icon summary type cli_opts", "a"),
    ("app", "own_environment", "true"),
    ("test", "requires commands files imports source_files downstreams", "[a]"),
    ("about", "home dev_url doc_url doc_source_url license_url license license_family summary description", "a"),
    ("about", "license_file prelink_message readme", "a"),
    ("about", "identifiers tags keywords", "[a]"),
    ("outputs.[]", "version number", "1"),
    ("outputs.[]", "build requirements test about extra", "{}"),
    ("outputs.[]", "files run_exports", "[a]"),
    ("outputs.[]", "entry_points", "['a = b:c']"),
    ("outputs.[]", "script", "a.sh"),
    ("outputs.[]", "script_interpreter", "bash"),
    ("outputs.[]", "type", "conda_v2"),
    ("outputs.[]", "target", "linux-aarch64"),
    // These have no meaning on Linux, or no effect in conda-build.
    ("build", "osx_is_app", "true"),
    ("build", "msvc_compiler rpaths_patcher", "a"),
    ("requirements", "conflicts", "[a]"),
];

const UNSUPPORTED_META_KEYS: &KeyTable = &[("source", "hg_url svn_url", "a"), ("outputs.[]", "type", "wheel")];

const RECIPE_KEYS: &KeyTable = &[
    ("source", "file_name target_directory", "a"),
    ("source", "patches", "[]"),
    ("source", "md5", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"),
    ("build", "number", "1"),
    ("build", "string script", "a"),
    ("build", "noarch", "generic"),
    ("build", "flags always_copy_files always_include_files files", "[a]"),
    ("build", "skip merge_build_and_host_envs", "false"),
    ("build", "post_process", "[{files: [a], regex: a, replacement: b}]"),
    ("build.files", "include exclude", "[a]"),
    ("build.script", "interpreter", "python"),
    ("build.script", "env", "{A: b}"),
    ("build.script", "secrets content", "[a]"),
    ("build.script", "file", "a.sh"),
    ("build.script", "cwd", "a"),
    ("build.python", "entry_points", "['a = b:c']"),
    ("build.python", "skip_pyc_compilation", "[a]"),
    ("build.python", "version_independent", "true"),
    ("build.python", "site_packages_path", "a"),
    ("build.dynamic_linking", "rpaths binary_relocation missing_dso_allowlist rpath_allowlist", "[a]"),
    ("build.dynamic_linking", "overdepending_behavior overlinking_behavior", "error"),
    ("build.variant", "use_keys ignore_keys", "[a]"),
    ("build.variant", "down_prioritize_variant", "1"),
    ("build.prefix_detection", "ignore ignore_binary_files", "true"),
    ("build.prefix_detection.force_file_type", "text binary", "[a]"),
    ("requirements", "build host run run_constraints run_exports", "[a]"),
    ("requirements", "extras", "{a: [b]}"),
    ("requirements.ignore_run_exports", "by_name from_package", "[a]"),
    ("requirements.run_exports", "noarch strong strong_constraints weak weak_constraints", "[a]"),
    ("tests.[]", "script downstream", "a"),
    ("tests.[]", "python", "{imports: [a], pip_check: false, python_version: '3.12'}"),
    ("tests.[].perl", "uses", "[a]"),
    ("tests.[].r", "libraries", "[a]"),
    ("tests.[].ruby", "requires", "[a]"),
    ("tests.[].package_contents", "files site_packages bin lib include", "{exists: [a], not_exists: [b]}"),
    ("tests.[].package_contents", "strict", "true"),
    ("about", "homepage documentation repository", "https://example.org"),
    ("about", "license license_file license_family summary description", "MIT"),
    // This has no meaning on Linux.
    ("build.python", "use_python_app_entrypoint", "true"),
];

const UNSUPPORTED_RECIPE_KEYS: &KeyTable = &[("build", "steps", "[{run: a}]")];

const META_NAMES: &str = "linux osx win unix emscripten wasi freebsd zos linux32 linux64 win32 win64 x86 x86_64 arm arm64 \
    aarch64 armv6l armv7l ppc64 ppc64le s390x riscv64 wasm32 build_platform target_platform py py2k py3k py26 py27 py33 py34 \
    py35 py36 np pl lua luajit nomkl PKG_NAME PKG_VERSION PKG_BUILDNUM PKG_HASH PKG_BUILD_STRING PY_VER PY3K NPY_VER \
    PERL_VER LUA_VER R_VER CONDA_R CONDA_PY CONDA_NPY CONDA_PERL CONDA_LUA SHLIB_EXT CONDA_BUILD CONDA_BUILD_STATE ARCH \
    SUBDIR PREFIX BUILD_PREFIX SRC_DIR RECIPE_DIR PYTHON PERL R SP_DIR STDLIB_DIR CPU_COUNT BUILD environ['PREFIX'] \
    os.sep compiler('c') stdlib('c') cdt('a') pin_compatible('a') pin_subpackage('demo') resolved_packages('host')|length \
    load_str_data('1','json') load_file_data('a.json',from_recipe_dir=True) datetime.datetime.now().year time.time() \
    load_file_regex('a.json','1',from_recipe_dir=True)[0]";

const UNSUPPORTED_META_NAMES: &str = "ccache load_npm installed cran_mirror SYS_PREFIX SYS_PYTHON ROOT DIRTY LUA R_USER \
    LUA_INCLUDE_DIR LD_RUN_PATH CMAKE_GENERATOR cycler joiner lipsum";

const RECIPE_NAMES: &str = "target_platform build_platform host_platform unix linux osx win x86_64 aarch64 ppc64le linux64 \
    SHLIB_EXT compiler('c') stdlib('c') cdt('a') match('1','1') load_from_file('a.json') env.get('A',default='b') \
    env.exists('A') is_linux('noarch') is_osx('noarch') is_windows('noarch') is_unix('noarch') is_ios('noarch') \
    is_android('noarch') now()|dateformat '1.2'|version_to_buildstring";

const UNSUPPORTED_RECIPE_NAMES: &str = "cmp git";

/// The variables of build scripts and tests in both formats.
const COMMON_VARIABLES: &str = "PREFIX CONDA_PREFIX SRC_DIR CONDA_BUILD CONDA_BUILD_STATE SUBDIR target_platform \
    build_platform host_platform ARCH PKG_NAME PKG_VERSION PKG_BUILDNUM PKG_BUILD_STRING CPU_COUNT SHLIB_EXT \
    PKG_CONFIG_PATH CMAKE_GENERATOR BUILD LD_RUN_PATH NPY_DISTUTILS_APPEND_FLAGS CONDA_BUILD_CROSS_COMPILATION PATH HOME \
    LANG LC_ALL CONDA_DEFAULT_ENV PYTHONNOUSERSITE BUILD_PREFIX RECIPE_DIR";
const BUILD_VARIABLES: &str = "BUILD_DIR PKG_HASH SOURCE_DATE_EPOCH PIP_NO_BUILD_ISOLATION PIP_NO_INDEX \
    PIP_NO_DEPENDENCIES PIP_IGNORE_INSTALLED PIP_CACHE_DIR";
const META_BUILD_VARIABLES: &str = "CONDA_PY CONDA_NPY CONDA_PERL CONDA_R CONDA_LUA PY_VER PY3K NPY_VER PERL_VER R_VER \
    LUA_VER SP_DIR STDLIB_DIR SYS_PREFIX SYS_PYTHON ROOT";
const RECIPE_BUILD_VARIABLES: &str = "PYTHON RATTLER_BUILD_PACKAGE_FILES";
const TEST_VARIABLES: &str = "PKG_BUILD_NUMBER PATHS_JSON INDEX_JSON";

fn create_project() -> Project {
    Project::new()
        .with_file("recipe/a.sh", "")
        .with_file("recipe/a.json", "1")
        .with_file("recipe/conda_build_config.yaml", "c_stdlib: [sysroot]\nc_stdlib_version: ['2.28']\ncdt_name: [el8]")
}

/// A recipe in which `section` has `key` with the YAML value `value`.
fn format_document(section: &str, key: &str, value: &str) -> String {
    let mut document = json!({ "package": { "name": "demo", "version": "1" } });
    match section {
        "source" => document["source"] = json!({ "url": "https://example.org/a.tar", "sha256": "a".repeat(64) }),
        "outputs.[]" => document["outputs"] = json!([{ "name": "part" }]),
        _ if section.starts_with("tests.[]") => document["tests"] = json!([{}]),
        _ => (),
    }
    let parent =
        section.split('.').fold(&mut document, |node, name| if name == "[]" { &mut node[0] } else { &mut node[name] });
    parent[key] = yaml_serde::from_str::<Value>(value).unwrap();
    yaml_serde::to_string(&document).unwrap()
}

fn check_keys(file_name: &str, accepted: &KeyTable, unsupported: &KeyTable) {
    let project = create_project();
    let render = |section, key, value| {
        project.write(&format!("recipe/{file_name}"), format_document(section, key, value));
        project.run("render")
    };
    for (section, keys, value) in accepted {
        for key in keys.split_whitespace() {
            render(section, key, value).assert_success().assert_output_lacks("unknown key");
        }
    }
    for (section, keys, value) in unsupported {
        for key in keys.split_whitespace() {
            render(section, key, value).assert_fails_with(key);
        }
    }
    // A key that is in no table is noticed.
    render("build", "unlisted", "a").assert_stderr_contains("unknown key `unlisted`");
}

fn check_template_names(file_name: &str, opening: &str, accepted: &str, unsupported: &str) {
    let project = create_project();
    let render = |expression: &str| {
        let script = format!("build:\n  script: |\n    echo {opening} {expression} }}}}");
        project.write(&format!("recipe/{file_name}"), format!("package: {{name: demo, version: 1}}\n{script}"));
        project.run("render")
    };
    for expression in accepted.split_whitespace() {
        render(expression).assert_success();
    }
    for name in unsupported.split_whitespace() {
        render(name).assert_fails_with(&format!("`{name}`"));
    }
}

#[test]
fn every_meta_yaml_key_is_accepted_or_named_in_an_error() {
    check_keys(META_YAML, META_KEYS, UNSUPPORTED_META_KEYS);
}

#[test]
fn every_recipe_yaml_key_is_accepted_or_named_in_an_error() {
    check_keys(RECIPE_YAML, RECIPE_KEYS, UNSUPPORTED_RECIPE_KEYS);
}

#[test]
fn every_meta_yaml_template_name_is_defined_or_named_in_an_error() {
    check_template_names(META_YAML, "{{", META_NAMES, UNSUPPORTED_META_NAMES);
}

#[test]
fn every_recipe_yaml_template_name_is_defined_or_named_in_an_error() {
    check_template_names(RECIPE_YAML, "${{", RECIPE_NAMES, UNSUPPORTED_RECIPE_NAMES);
}

#[test]
fn every_variable_is_set_in_builds_and_tests() {
    let format_check = |names: String| format!("'for name in {names}; do echo $name; printenv $name; done'");
    let test = format_check(format!("{COMMON_VARIABLES} {TEST_VARIABLES}"));
    for (file_name, own_variables, test_section) in [
        (META_YAML, META_BUILD_VARIABLES, format!("test: {{commands: [{test}]}}")),
        (RECIPE_YAML, RECIPE_BUILD_VARIABLES, format!("tests: [script: {test}]")),
    ] {
        let script = format_check(format!("{COMMON_VARIABLES} {BUILD_VARIABLES} {own_variables}"));
        // A source makes every variable an input of the build.
        let recipe = format!(
            "package: {{name: demo, version: 1}}\nsource: {{path: .}}\nbuild: {{script: {script}}}\n{test_section}"
        );
        let project = Project::new().with_file(&format!("recipe/{file_name}"), recipe);
        project.run("build").assert_success().assert_stderr_contains("tests passed");
    }
}

#[test]
fn replacements_in_a_variant_file_are_an_error() {
    let project = Project::new()
        .with_file("recipe/meta.yaml", "package: {name: demo, version: 1}")
        .with_file("recipe/conda_build_config.yaml", "replacements: {all_replacements: []}");
    project.run("render").assert_fails_with("`replacements` is not supported");
}
