//! SDK probes, the Bazel toolchain, x86-64 levels and tests for each backend.

use serde_json::json;

use crate::project::{Package, Project, format_recipe};

/// Creates a fake TensorRT installation of version `major` below `root`.
fn create_tensorrt(project: &Project, root: &str, major: u32) {
    let (version_header, defines) = match major {
        5 => ("NvInfer.h", "#define NV_TENSORRT_MAJOR 5 //!< major\n#define NV_TENSORRT_MINOR 0\n#define NV_TENSORRT_PATCH 2\n"),
        8 => ("NvInferVersion.h", "/* #define NV_TENSORRT_MAJOR 1 */\r\n#define NV_TENSORRT_MAJOR 8\r\n#define NV_TENSORRT_MINOR 6\r\n#define NV_TENSORRT_PATCH 1\r\n"),
        _ => (
            "NvInferVersion.h",
            "#define TRT_MAJOR_ENTERPRISE 10\n#define TRT_MINOR_ENTERPRISE 11\n#define TRT_PATCH_ENTERPRISE 0\n#define NV_TENSORRT_MAJOR TRT_MAJOR_ENTERPRISE
#define NV_TENSORRT_MINOR TRT_MINOR_ENTERPRISE\n#define NV_TENSORRT_PATCH (TRT_PATCH_ENTERPRISE)\n",
        ),
    };
    let mut headers = vec!["NvInfer.h", "NvInferPlugin.h"];
    if major < 10 {
        headers.push("NvUtils.h");
    }
    if major > 5 {
        headers.extend(["NvInferRuntime.h", "NvInferRuntimeCommon.h", "NvInferPluginUtils.h"]);
    }
    for header in headers {
        project.write(&format!("{root}/include/{header}"), "");
    }
    project.write(&format!("{root}/include/{version_header}"), defines);
    project.write("infer.c", format!("int infer(void) {{ return {major}; }}"));
    for name in ["nvinfer", "nvinfer_plugin"] {
        let library = format!("lib{name}.so.{major}");
        project.write(&format!("{root}/lib/{library}"), "");
        project
            .run_shell(&format!("gcc -shared -fPIC infer.c -Wl,-soname,{library} -o {root}/lib/{library}"))
            .assert_success();
    }
}

const TENSORRT_CONSUMER: &str = "#include <stdio.h>\n#include <tensorrt_config.h>\n#if HAVE_TENSORRT\n#include <NvInfer.h>\nint infer(void);\n#else\n#define infer() 0\n#endif
int main(void) { printf(\"%s %d\", TENSORRT_CONFIG_VERSION, infer()); }";

/// A path that every generated file must quote.
const SPECIAL_PATH: &str = "/opt/it's a \"$(sdk)\" ${x} #1";

fn format_sdk_settings(settings: &str) -> String {
    format!("  sdks: {{tensorrt: {{paths: [/empty, {}], {settings}}}}}\nsource: {{path: src}}", json!(SPECIAL_PATH))
}

fn format_mount_option() -> String {
    format!("--mount {}", shlex::try_quote(&format!("sdk:{SPECIAL_PATH}")).unwrap())
}

#[test]
fn a_probe_reads_each_version_of_tensorrt_and_a_disabled_sdk_gets_a_stub() {
    let script = r#"eval "gcc main.c $SDK_TENSORRT_CFLAGS $SDK_TENSORRT_LDFLAGS"; LD_LIBRARY_PATH=$SDK_TENSORRT_REPOSITORY/lib ./a.out > $PREFIX/seen"#;
    for (major, settings, expected) in [
        (5, "", "5.0.2 5"),
        (8, "version: '8.6'", "8.6.1 8"),
        (10, "version: '>=10.11'", "10.11.0 10"),
        (8, "enabled: false", " 0"),
    ] {
        let project = Project::with_script(script, &format_sdk_settings(settings))
            .with_file("recipe/src/main.c", TENSORRT_CONSUMER);
        create_tensorrt(&project, "sdk", major);
        let package = project.build_package(&format_mount_option());
        assert_eq!(package.read_text("seen"), expected);
        assert_eq!(
            package.read_info("recipe/build_record")["sdks"]["tensorrt"]["version"].as_str().unwrap_or_default(),
            expected.split(' ').next().unwrap()
        );
    }
}

#[test]
fn a_missing_sdk_lists_the_searched_paths_and_a_repository_overrides_the_probe() {
    let project =
        Project::with_script("true", &format_sdk_settings("version: '10'")).with_file("recipe/src/ready/BUILD", "");
    create_tensorrt(&project, "sdk", 8);
    project
        .run(&format!("build -r recipe {}", format_mount_option()))
        .assert_fails_with("cannot find tensorrt 10")
        .assert_stderr_contains("/empty/include: no NvInferVersion.h")
        .assert_stderr_contains("#1/include: version 8.6.1");
    project.write("recipe/recipe.yaml", format_recipe("true", &format_sdk_settings("")));
    project
        .run_shell(&format!("rm sdk/lib/*plugin*; diecast build -r recipe {}", format_mount_option()))
        .assert_fails_with("libnvinfer_plugin.so.8");
    project.write(
        "recipe/recipe.yaml",
        format_recipe("grep =tensorrt=/diecast/work/ready ~/.bazelrc", &format_sdk_settings("repository: ready")),
    );
    project.build("");
    Project::with_script("true", "  sdks: {cudn: true}").run("render -r recipe").assert_fails_with("did you mean");
}

#[test]
fn the_host_prefix_is_searched_first_in_both_formats() {
    let meta = "package: {name: demo, version: 1}\nrequirements: {host: [dep]}\nbuild:\n  sdks: {nccl: true, cuda: true, mkl: true}\n  script: echo $SDK_NCCL_VERSION $SDK_CUDA_VERSION $SDK_MKL_VERSION > $PREFIX/seen";
    let project = Project::new().with_file("recipe/meta.yaml", meta);
    let files = r"cd $PREFIX; cuda=targets/x86_64-linux; mkdir -p {.,$cuda}/{include,lib}; touch lib/{libnccl.so.2.1,libmkl_rt.so.2} include/mkl.h $cuda/{lib/libcudart.so.11.0,include/cuda_runtime.h}
        ln -s libnccl.so.2.1 lib/libnccl.so.2; printf '#define NCCL_%s\n' 'MAJOR 2' 'MINOR 1' 'PATCH 3' > include/nccl.h
        printf '#define __INTEL_MKL%s\n' '__ 2025' '_UPDATE__ 3' > include/mkl_version.h; echo '#define CUDART_VERSION  11080' > $cuda/include/cuda_runtime_api.h";
    project.publish_dependency("dep", "1", files, "");
    assert_eq!(project.build_package("").read_text("seen"), "2.1.3 11.8 2025.3");
}

#[test]
fn tensorflow_flags_are_split_or_rejected() {
    let script = "echo \"$SDK_TENSORFLOW_CFLAGS|$SDK_TENSORFLOW_CXXFLAGS|$SDK_TENSORFLOW_LDFLAGS\" | sed 's,-I/diecast[^ ]* ,,g' > $PREFIX/seen";
    let project =
        Project::with_script(script, "  sdks: {tensorflow: true}\nrequirements: {host: [python, tensorflow]}");
    project.publish_dependency("python", "3.0", "mkdir $PREFIX/bin; printf '#!/bin/sh\\nshift; PYTHONPATH=$PREFIX exec /usr/bin/python3 \"$@\"' > $PREFIX/bin/python; chmod +x $PREFIX/bin/python", "  noarch: generic");
    let install = |compile: &str, link: &str| {
        let module = format!(
            "__version__ = '2.19.1'\nclass sysconfig:\n get_compile_flags = lambda: {compile}\n get_link_flags = lambda: {link}"
        );
        project.publish_dependency(
            "tensorflow",
            "1",
            &format!("echo \"{module}\" > $PREFIX/tensorflow.py"),
            "  noarch: generic",
        );
    };
    install("['-I/h', '-DA=b c', '--std=c++17']", "['-L/l', '-l:libtf.so.2', '-pthread']");
    assert_eq!(
        project.build_package("").read_text("seen"),
        "-I/h '-DA=b c'|-I/h '-DA=b c' '--std=c++17'|-L/l -l:libtf.so.2 -pthread"
    );
    project
        .run("build -r recipe --target-platform linux-aarch64")
        .assert_fails_with("the TensorFlow for linux-aarch64 cannot run on");
    install("['-I/h', '-I/g']", "['-L/l', '-ltf']");
    project.run("build -r recipe").assert_fails_with("more than one header directory: `/h`, `/g`");
    install("['-I/h']", "['-L/l']");
    project.run("build -r recipe").assert_fails_with("name no library");
}

const BUILD_REQUIREMENTS: &str = "requirements: {build: [\"${{ compiler('c') }}\", \"${{ compiler('cxx') }}\", \"${{ stdlib('c') }}\", bazel 6.6.*, pkg-config]}";
const PINS: &str =
    "c_compiler_version: ['14']\ncxx_compiler_version: ['14']\nc_stdlib: [sysroot]\nc_stdlib_version: ['2.28']";

#[test]
fn bazel_cross_builds_the_targets_sources_with_conda_compilers() {
    let build = r#"
config_setting(name = "by_flag", values = {"cpu": "aarch64"})
cc_binary(name = "tool", srcs = ["tool.c"])
genrule(name = "generate", outs = ["made.h"], tools = [":tool"], cmd = "$(location :tool) > $@")
cc_binary(
    name = "which",
    srcs = ["main.cc", "made.h"] + select({"@platforms//cpu:aarch64": ["arm.S"], "@platforms//cpu:x86_64": ["x86.S"]}),
    copts = select({":by_flag": ["-DFLAG=7"], "//conditions:default": []}),
)"#;
    let script = "bazel --batch build --config=offline :which; install -D bazel-bin/which $PREFIX/bin/which-cpu; grep -aq conda-forge bazel-out/*exec*/bin/tool";
    let project = Project::with_script(script, &format!("  bazel: true\nsource: {{path: src}}\n{BUILD_REQUIREMENTS}\ntests: [{{script: 'test \"$(which-cpu)\" = \"64 7 tool\"'}}]")).with_conda_forge();
    let main = "#include <iostream>\n#include \"made.h\"\nextern \"C\" int bits();\nint main() { std::cout << bits() << ' ' << FLAG << ' ' << MADE; }";
    let tool = "#include <stdio.h>\nint main(void) { puts(\"#define MADE \\\"tool\\\"\"); }";
    for (name, text) in [
        ("WORKSPACE", ""),
        ("BUILD", build),
        ("main.cc", main),
        ("tool.c", tool),
        ("arm.S", ".global bits\nbits: mov w0, 64\nret\n"),
        ("x86.S", "#error not the target"),
    ] {
        project.write(&format!("recipe/src/{name}"), text);
    }
    let package = project
        .with_file("recipe/variants.yaml", PINS)
        .build_package("--target-platform linux-aarch64 --test native-and-emulated --force");
    assert_eq!(package.outcome["tests"]["result"], "passed");
}

/// Builds a C++ binary that uses a C library, a generated header and an SDK, with Bazel `major` and Bzlmod.
fn assert_bzlmod_project_builds_offline(major: u32, sdk_label: &str) {
    let build = r#"load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:defs.bzl", "cc_library")
cc_binary(name = "tool", srcs = ["tool.c"])
genrule(name = "generate", outs = ["value.h"], tools = [":tool"], cmd = "$(location :tool) > $@")
cc_library(
    name = "sum",
    srcs = ["sum.c", "value.h"],
    copts = select({"@platforms//cpu:x86_64": ["-DFIRST=1 -DSECOND=2"]}),
    defines = ["PUBLIC=4"],
    deps = ["SDK_LABEL"],
)
cc_binary(name = "main", srcs = ["main.cc"], deps = [":sum"])"#;
    let script = "bazel --batch build --config=offline :main; bazel-bin/main > $PREFIX/actual; grep -aq conda-forge bazel-bin/main";
    let requirements = BUILD_REQUIREMENTS.replace("bazel 6.6.*", &format!("bazel {major}.*"));
    let sections = format!("  bazel: true\n{}\n{requirements}", format_sdk_settings(""));
    let project = Project::with_script(script, &sections).with_conda_forge().with_file("recipe/variants.yaml", PINS);
    for (name, text) in [
        (
            "MODULE.bazel",
            "bazel_dep(name = 'rules_cc', version = '0.2.14')\nbazel_dep(name = 'platforms', version = '1.0.0')",
        ),
        ("BUILD", &build.replace("SDK_LABEL", sdk_label)),
        ("tool.c", "#include <stdio.h>\nint main(void) { puts(\"#define GENERATED 16\"); }"),
        (
            "sum.c",
            "#include <NvInfer.h>\n#include \"value.h\"\nint infer(void);\nint sum(void) { return FIRST + SECOND + infer() + GENERATED; }",
        ),
        ("main.cc", "#include <iostream>\nextern \"C\" int sum();\nint main() { std::cout << sum() + PUBLIC; }"),
    ] {
        project.write(&format!("recipe/src/{name}"), text);
    }
    create_tensorrt(&project, "sdk", 8);
    for hit_count in [0, 3] {
        let package = project.build_package(&format_mount_option());
        assert_eq!(package.read_text("actual"), "31");
        assert_eq!(package.outcome["compiler_cache"]["hits"], hit_count);
        if major == 7 {
            break;
        }
    }
}

#[test]
fn bazel_7_builds_a_module_offline() {
    assert_bzlmod_project_builds_offline(7, "@@tensorrt//:tensorrt");
}

#[test]
fn bazel_9_builds_a_module_offline() {
    assert_bzlmod_project_builds_offline(9, "@tensorrt");
}

#[test]
fn an_unsupported_bazel_version_is_an_error() {
    let project = Project::with_script("true", "  bazel: true\nrequirements: {build: [bazel]}");
    project.publish_dependency("bazel", "10.0.0", "touch $PREFIX/bazel", "");
    project.run("build -r recipe").assert_fails_with("expects Bazel 9 or older, actual Bazel 10");
}

#[test]
fn special_characters_in_paths_and_flags_are_quoted_for_bazel_and_pkg_config() {
    let build = r#"load("@tensorrt//:build_defs.bzl", "if_tensorrt")
load("@cudnn//:build_defs.bzl", "if_cudnn")
cc_binary(name = "m", srcs = if_tensorrt(["main.c"]) + if_cudnn(["absent.c"], ["flag.c"]), deps = ["@tensorrt", "@cudnn"])"#;
    let script = r#"bazel --batch build --config=offline :m; bazel-bin/m > $PREFIX/bazel; grep -aqF "it's 100% \$(a) b" bazel-bin/m
                    pkg-config --cflags --libs sdk-tensorrt | xargs $CC main.c; LD_LIBRARY_PATH=$SDK_TENSORRT_REPOSITORY/lib ./a.out > $PREFIX/plain"#;
    let sections = format!(
        "  bazel: true\n{}\n{BUILD_REQUIREMENTS}",
        format_sdk_settings("").replace("sdks: {", "sdks: {cudnn: false, ")
    );
    let project = Project::new()
        .with_conda_forge()
        .with_file("recipe/variants.yaml", PINS)
        .with_file("recipe/src/main.c", TENSORRT_CONSUMER)
        .with_file("recipe/src/BUILD", build)
        .with_file("recipe/src/WORKSPACE", "");
    project.write("recipe/src/flag.c", "__attribute__((used, retain)) const char text[] = TEXT;");
    let flag = shlex::try_quote("-DTEXT=\"it's 100% $(a) b\"").unwrap();
    project.write("dependency/flag.sh", format!("export CPPFLAGS={}", shlex::try_quote(&flag).unwrap()));
    project.publish_dependency("flag", "1", "install -D $RECIPE_DIR/flag.sh $PREFIX/etc/conda/activate.d/~last.sh", "");
    project.write("recipe/recipe.yaml", format_recipe(script, &sections.replace("pkg-config]", "pkg-config, flag]")));
    create_tensorrt(&project, "sdk", 8);
    let package = project.build_package(&format!("{} -c ./channel -c conda-forge", format_mount_option()));
    assert_eq!(package.read_text("bazel"), "8.6.1 8");
    assert_eq!(package.read_text("plain"), "8.6.1 8");
}

#[test]
fn a_client_gets_the_highest_level_that_its_cpu_supports() {
    let project = Project::with_script("echo ${{ level }} $CFLAGS > $PREFIX/level", "  x86_64_level: ${{ level }}")
        .with_file("recipe/variants.yaml", "level: [1, 2, 3]");
    project.build("--output-dir channel");
    project.write(
        "recipe/recipe.yaml",
        format_recipe("cp $PREFIX/level $PREFIX/seen", "requirements: {host: [demo]}")
            .replace("name: demo", "name: client"),
    );
    let project = project.with_conda_forge();
    for (cpu, expected) in [("x86_64", "1"), ("x86_64_v2", "2 -march=x86-64-v2"), ("x86_64_v4", "3 -march=x86-64-v3")] {
        let report = project
            .run_shell(&format!(
                "CONDA_OVERRIDE_ARCHSPEC={cpu} diecast build -r recipe -c ./channel -c conda-forge --json"
            ))
            .assert_success()
            .parse_json();
        assert_eq!(Package::from_outcome(&report[0]).read_text("seen"), expected);
    }
}

const BACKEND_TESTS: &str = r#"tests:
- name: product
  script: 'echo "ran $TEST_BACKEND ${TEST_BACKEND_SIM-} ${OWN-} [$TEST_DISABLED] $# $*" $(ls $PREFIX/dep data 2>/dev/null | wc -l)'
  tags: [smoke]
  backends:
    exclude: [never]
    args: ["a b"]
    disabled: off.txt
    each:
      gpu: {device: /dev/no-such-<gpu>}
      sim: {args: [$(c)], tags: [slow], env: {OWN: x}, requirements: [dep], files: {recipe: [data]}, device: /dev/null}
      never: {}
      broken: {}"#;

#[test]
fn a_test_runs_on_each_backend_and_is_skipped_without_the_device() {
    let project = Project::with_script("true", BACKEND_TESTS)
        .with_file("recipe/data", "")
        .with_file("recipe/off.txt", "# why\nslow_case\r\nsim: other\nbroken: product\n");
    project.publish_dependency("dep", "1", "touch $PREFIX/dep", "");
    let output = project
        .run("build -r recipe -v")
        .assert_success()
        .assert_stderr_contains("| ran cpu   [slow_case] 1 a b 0")
        .assert_stderr_contains("other] 2 a b $(c) 2")
        .assert_stderr_contains("| ran sim 1 x");
    output
        .assert_stderr_contains("product on gpu): no gpu device")
        .assert_stderr_contains("product on broken): disabled by its manifest")
        .assert_output_lacks("| ran gpu")
        .assert_output_lacks("never");
    project.run("build -r recipe --require-devices --output-dir strict").assert_fails_with("no gpu device");

    project
        .run("test output/linux-64/*.conda --junit report.xml")
        .assert_success()
        .assert_stderr_contains("some were skipped");
    let read_script = "import xml.etree.ElementTree as x; print([(c.get('name')[8:-1], [e.tag for e in c]) for c in x.parse('report.xml').iter('testcase')])";
    let read_cases = || project.run_shell(&format!("python3 -c \"{read_script}\"")).assert_success().stdout;
    assert_eq!(
        read_cases(),
        "[('product on cpu', []), ('product on gpu', ['skipped']), ('product on sim', []), ('product on broken', ['skipped'])]\n"
    );
    project
        .run("test output/linux-64/*.conda --tag slow -v")
        .assert_success()
        .assert_stderr_contains("| ran sim")
        .assert_output_lacks("| ran cpu");
    project
        .run("test output/linux-64/*.conda --tag gpu --require-devices --junit report.xml")
        .assert_fails_with("no gpu device");
    assert_eq!(read_cases(), "[('product on gpu', ['failure'])]\n");
    project.run("test output/linux-64/*.conda --tag none").assert_fails_with("no such test");
}

#[test]
fn a_meta_yaml_test_runs_on_each_backend() {
    let meta = "package: {name: demo, version: 1}\ntest: {commands: ['echo on $TEST_BACKEND'], backends: {include: [cpu, sim], each: {sim: {}}}}";
    Project::new()
        .with_file("recipe/meta.yaml", meta)
        .run("build -r recipe -v")
        .assert_success()
        .assert_stderr_contains("| on cpu")
        .assert_stderr_contains("| on sim");
    Project::new()
        .with_file("recipe/meta.yaml", meta.replace("[cpu,", "[gpo,"))
        .run("render -r recipe")
        .assert_fails_with("did you mean `gpu`?");
}
