//! Keys and variables whose meaning conda-build or rattler-build defines.

use serde_json::json;

use crate::project::Project;

/// A project with a meta.yaml for the package `demo`, which has `sections`.
fn create_meta_project(sections: &str) -> Project {
    Project::new().with_file("recipe/meta.yaml", format!("package: {{name: demo, version: 1}}\n{sections}"))
}

/// Publishes a package `name` whose executable of that name runs `body`.
fn publish_executable(project: &Project, name: &str, body: &str) {
    let script =
        format!("mkdir $PREFIX/bin; printf '#!/bin/sh\\n{body}\\n' > $PREFIX/bin/{name}; chmod +x $PREFIX/bin/*");
    project.publish_dependency(name, "5.1", &script, "");
}

#[test]
fn a_test_script_brings_its_interpreter() {
    let project = create_meta_project("").with_file("recipe/run_test.lua", "");
    publish_executable(&project, "lua", "echo the channel has this lua");
    project.run("build -v").assert_success().assert_stderr_contains("the channel has this lua");
}

#[test]
fn test_commands_continue_the_test_script_with_files_from_any_depth() {
    let sections = "source: {path: ../src}\n\
                    test:\n  files: ['*.txt']\n  source_files: ['{{ SRC_DIR }}/data']\n  commands: [test $SET = 1, ls a.txt ../data]";
    let project = create_meta_project(sections)
        .with_file("recipe/run_test.sh", "export SET=1; cd nested")
        .with_file("recipe/nested/a.txt", "")
        .with_file("src/data", "");
    let package = project.build_package("");
    // conda-build runs this script, in its directory.
    let directory = crate::project::quote_path(&package.resolve_path("info/test"));
    project
        .run_shell(&format!("cd {directory} && bash -e run_test.sh"))
        .assert_success()
        .assert_stdout_contains("a.txt");
    project.run(&format!("test {} --junit report.xml", package.quote_path())).assert_success();
    assert_eq!(project.read("report.xml").matches("<testcase").count(), 1);
}

#[test]
fn meta_yaml_scripts_get_conda_builds_variables() {
    let script = "echo $BUILD $SUBDIR $target_platform ${PYTHON-none} ${PERL-none} ${R-none} ${LUA##*/} > $PREFIX/seen";
    let project =
        create_meta_project(&format!("build:\n  noarch: generic\n  script: '{script}'\nrequirements: {{host: [lua]}}"))
            .with_file("recipe/conda_build_config.yaml", "cdt_name: [el8]");
    publish_executable(&project, "lua", "");
    let package = project.build_package("");
    assert_eq!(package.read_text("seen"), "x86_64-conda_el8-linux-gnu linux-64 linux-64 none none none lua");
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}

#[test]
fn a_test_finds_the_metadata_of_its_package() {
    let tests = "tests: [script: 'grep marker $PATHS_JSON; grep demo $INDEX_JSON']";
    Project::with_script("touch $PREFIX/marker", tests)
        .run("build")
        .assert_success()
        .assert_stderr_contains("tests passed");
}

#[test]
fn a_version_beside_outputs_is_their_default() {
    let project = Project::new().with_file("recipe/recipe.yaml", "version: '2'\noutputs: [package: {name: a}]");
    assert_eq!(project.build_package("").read_info("index")["version"], "2");
}

#[test]
fn info_documents_are_stored_as_json() {
    let package = create_meta_project("").with_file("recipe/info_yaml.d/a.yaml", "b: [1]").build_package("");
    assert_eq!(package.read_info("info_json.d/a"), json!({ "b": [1] }));
}

#[test]
fn a_perl_module_must_have_the_version_of_its_package() {
    for (version, is_accepted) in [("1", true), ("2", false)] {
        let project = Project::new().with_file(
            "recipe/meta.yaml",
            "package: {name: perl-demo, version: '1.0'}\ntest: {imports: [Demo], files: [Demo.pm]}",
        );
        project.write("recipe/Demo.pm", format!("package Demo; our $VERSION = '{version}.00'; 1;"));
        publish_executable(&project, "perl", r#"exec /usr/bin/perl -I. "$@""#);
        let output = project.run("build");
        if is_accepted {
            output.assert_success();
        } else {
            output.assert_fails_with("expected version 1.0, found 2.00");
        }
    }
}

#[test]
fn the_bash_of_the_build_environment_runs_the_script() {
    let project = Project::with_script("echo $OWN_BASH > $PREFIX/seen", "requirements: {build: [bash]}");
    publish_executable(&project, "bash", r#"OWN_BASH=yes exec /bin/bash "$@""#);
    assert_eq!(project.build_package("").read_text("seen"), "yes");
}

#[test]
fn a_script_can_list_the_files_of_its_package() {
    let create_project = |paths: &str| {
        let script =
            format!("cd $PREFIX; mkdir d; touch a b d/c; printf '%s\\n' {paths} >> $RATTLER_BUILD_PACKAGE_FILES");
        Project::with_script(&script, "")
    };
    assert_eq!(create_project("a $PREFIX/d/../d/c a d ' '").build_package("").list_files(), ["a", "d/c"]);
    create_project("absent").run("build").assert_fails_with("lists `absent`, which does not exist");
    create_project("/etc/passwd").run("build").assert_fails_with("is outside `$PREFIX`");
}

#[test]
fn app_readme_and_prelink_messages_are_stored() {
    let sections = "source: {path: ../src}\n\
                    build: {preferred_env: tools}\n\
                    app: {entry: demo --window, icon: logo.png, type: desk, own_environment: true}\n\
                    about: {readme: README.md, prelink_message: [notice.txt, ./terms.txt, more/]}";
    let project = create_meta_project(sections)
        .with_file("recipe/logo.png", "abc")
        .with_file("recipe/terms.txt", "terms")
        .with_file("recipe/more/a.txt", "a")
        .with_file("src/notice.txt", "notice")
        .with_file("src/README.md", "readme");
    let package = project.build_package("");
    let index = package.read_info("index");
    let actual =
        ["type", "app_entry", "app_type", "app_own_environment", "icon", "preferred_env"].map(|key| &index[key]);
    // The digest is the MD5 of "abc" from RFC 1321.
    assert_eq!(
        json!(actual),
        json!(["app", "demo --window", "desk", true, "900150983cd24fb0d6963f7d28e17f72.png", "tools"])
    );
    for (path, expected) in [
        ("icon.png", "abc"),
        ("README.md", "readme"),
        ("prelink_messages/notice.txt", "notice"),
        ("prelink_messages/PRELINK_MESSAGE0.txt", "terms"),
        ("prelink_messages/more/a.txt", "a"),
    ] {
        assert_eq!(package.read_text(&format!("info/{path}")), expected);
    }
    project.run(&format!("verify {} --sources .", package.quote_path())).assert_success();
    create_meta_project("about: {prelink_message: absent}").run("build").assert_fails_with("`absent` does not exist");
}

#[test]
fn pin_depends_records_or_pins_the_run_environment() {
    for (mode, is_pinned) in [("record", false), ("strict", true)] {
        let project = create_meta_project(&format!("build: {{pin_depends: {mode}}}\nrequirements: {{run: [direct]}}"));
        project.publish_dependency("indirect", "2", "touch $PREFIX/b", "");
        project.publish_dependency("direct", "1", "touch $PREFIX/a", "requirements: {run: [indirect]}");
        let package = project.build_package("");
        assert_eq!(package.read_text("info/requires"), "demo=1=0\ndirect=1=hb0f4dca_0\nindirect=2=hb0f4dca_0");
        let expected: &[&str] = if is_pinned { &["direct 1 hb0f4dca_0", "indirect 2 hb0f4dca_0"] } else { &["direct"] };
        assert_eq!(package.read_depends(), expected);
        project.publish_dependency("indirect", "3", "touch $PREFIX/b", "");
        project.run(&format!("verify {}", package.quote_path())).assert_success();
    }
    create_meta_project("build: {pin_depends: true}").run("build").assert_fails_with("record");
}

#[test]
fn pin_depends_respects_the_requirements_of_siblings() {
    let outputs = "outputs:\n- {name: app, build: {pin_depends: strict}, requirements: {run: [dep, lib]}}\n\
                   - {name: lib, requirements: {run: [dep <2]}}";
    let project = create_meta_project(outputs);
    for version in ["1", "2"] {
        project.publish_dependency("dep", version, "touch $PREFIX/a", "");
    }
    assert_eq!(project.build("")[1].read_depends(), ["dep 1 hb0f4dca_0", "lib 1 0"]);
}

#[test]
fn an_output_goes_to_the_subdir_of_its_target() {
    let project = create_meta_project(
        "outputs: [{name: runtime, target: linux-ppc64le, test: {commands: ['false']}, tagret: x}]",
    );
    project.run("build").assert_success().assert_stderr_contains("unknown key `tagret` in an output");
    let repodata = std::fs::read_to_string(project.resolve_path("output/linux-ppc64le/repodata.json")).unwrap();
    assert!(repodata.contains("runtime-1-0.conda"), "{repodata}");
    assert!(project.list_indexed_files("output").is_empty());
    create_meta_project("outputs: [{name: a, target: mars}]").run("build").assert_fails_with("`target` is `mars`");
}

#[test]
fn run_exports_come_from_the_packages_that_each_peer_asks() {
    let publish_dependencies = |project: &Project| {
        project.publish_dependency("abi", "1", "touch $PREFIX/abi", "");
        project.publish_dependency("runtime", "1", "touch $PREFIX/runtime", "requirements: {run_exports: [abi]}");
        project.publish_dependency(
            "tool",
            "1",
            "touch $PREFIX/tool",
            "requirements: {run_exports: {strong: [runtime]}}",
        );
    };
    let merged =
        "package: {name: demo, version: 1}\nbuild: {merge_build_and_host_envs: true}\nrequirements: {build: [tool]}";
    let cases: [(Project, &[&str]); 5] = [
        (create_meta_project("requirements: {build: [runtime]}"), &["abi"]),
        (create_meta_project("build: {merge_build_host: true}\nrequirements: {build: [runtime], host: [abi]}"), &[]),
        (create_meta_project("requirements: {build: [tool], host: []}"), &["abi", "runtime"]),
        (Project::with_script("true", "requirements: {build: [tool]}"), &["runtime"]),
        (Project::new().with_file("recipe/recipe.yaml", merged), &[]),
    ];
    for (project, expected) in cases {
        publish_dependencies(&project);
        assert_eq!(project.build_package("").read_depends(), expected);
    }
}

#[test]
fn a_sibling_in_a_meta_yaml_gives_no_run_exports() {
    let outputs = "outputs: [{name: core, run_exports: [core]}, {name: plugin, requirements: {host: [core]}}]";
    let packages = create_meta_project(outputs).build("");
    assert_eq!(packages[0].read_info("run_exports")["weak"], json!(["core"]));
    assert!(packages[1].read_depends().is_empty());
}

#[test]
fn info_pages_are_packaged_and_metadata_names_are_not() {
    let script = "mkdir $PREFIX/info; cd $PREFIX/info; touch demo.info index.json";
    for format in ["conda", "tar-bz2"] {
        let project = Project::with_script(script, "tests: [script: test -f $PREFIX/info/demo.info]");
        let package = project.build_package(&format!("--package-format {format}"));
        assert_eq!(package.list_files(), ["info/demo.info"]);
        assert!(package.format_warnings().contains("`info/index.json` cannot be packaged"));
        project.run(&format!("publish {} --to published", package.quote_path())).assert_success();
    }
}

#[test]
fn an_egg_gets_a_path_file() {
    let script =
        "mkdir -p $PREFIX/lib/python3.12/site-packages/demo-1-py3.12.egg; cd $_; touch demo.py ../easy-install.pth";
    let package = Project::with_script(script, "").build_package("");
    assert_eq!(package.read_text("lib/python3.12/site-packages/demo-1-py3.12.egg.pth"), "./demo-1-py3.12.egg");
}

#[test]
fn a_noarch_variant_for_another_system_is_not_tested() {
    let recipe = "package: {name: demo, version: 1}\nbuild: {noarch: generic}\n\
                  requirements: {run: [__win]}\ntests: [script: 'false']";
    let project = Project::new().with_file("recipe/recipe.yaml", recipe);
    project.run("lock").assert_success();
    project.run("build --locked").assert_success().assert_stderr_contains("requires another operating system");
}

#[test]
fn a_metapackage_is_not_called_empty() {
    for (script, is_reported) in [("echo nothing to do", false), ("mkdir -p $PREFIX/lib", true)] {
        let package = Project::with_script(script, "requirements: {run: [__unix]}").build_package("");
        assert_eq!(package.format_warnings().contains("the package is empty"), is_reported, "{script}");
    }
}

#[test]
fn conda_build_finds_the_rendered_output_and_verify_finds_the_recipe() {
    let sections = "outputs:\n- name: first\n- name: second\n  build: {string: '{{ mode }}'}\n  test:\n    commands:\n    \
                    - grep -q outputs $RECIPE_DIR/meta.yaml\n    - grep -q own $RECIPE_DIR/meta.yaml.template";
    let project = create_meta_project(sections)
        .with_file("recipe/conda_build_config.yaml", "mode: [slow]\nunused: [1]")
        .with_file("recipe/meta.yaml.template", "own")
        .with_file("variants.yaml", "mode: [fast]");
    let package = project.build("-m variants.yaml").remove(1);
    let meta: serde_json::Value = yaml_serde::from_str(&package.read_text("info/recipe/meta.yaml")).unwrap();
    assert_eq!(meta["package"], json!({ "name": "second", "version": "1" }));
    assert_eq!(meta["build"]["string"], "fast");
    assert!(package.read_text("info/recipe/conda_build_config.yaml").contains("mode: fast"));
    assert_eq!(package.read_text("info/recipe/meta.yaml.template"), project.read("recipe/meta.yaml"));
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}

#[test]
fn conda_meta_has_a_history_and_leads_to_the_package_under_test() {
    let sections = "build: {script: test -f $PREFIX/conda-meta/history}\nextra: {custom: marker}\ntest:\n  commands:\n  \
                    - test -f $PREFIX/conda-meta/history\n  \
                    - grep marker $(grep -o '\"source\":\"[^\"]*' $PREFIX/conda-meta/demo-1-0.json | cut -c11-)/info/recipe/meta.yaml";
    create_meta_project(sections).run("build").assert_success();
}

#[test]
fn an_unset_secret_is_a_warning_and_its_build_is_not_reused_once_it_is_set() {
    let recipe = "package: {name: demo, version: 1}\nbuild: {script: {secrets: [HIDDEN], content: 'echo ${HIDDEN:+set} > $PREFIX/a'}}";
    let project = Project::new().with_file("recipe/recipe.yaml", recipe);
    project.run("build").assert_success().assert_stderr_contains("the secret `HIDDEN` is not set");
    assert_eq!(project.with_env("HIDDEN", "hunter2hunter2").build_package("").read_text("a"), "set");
}

#[test]
fn conda_settings_make_overlinking_an_error_for_a_meta_yaml() {
    let sections = "requirements: {host: [libdep]}\n\
                    build:\n  script: mkdir -p $PREFIX/bin; echo 'int f(); int main() { return f(); }' | \
                    cc -xc - -o $PREFIX/bin/demo -L$PREFIX/lib -ldep";
    let project = create_meta_project(&sections.replace("[libdep]}", "[libdep], run: [wrapper]}"))
        .with_file("condarc", "conda_build: {error_overlinking: true}");
    let library = "mkdir $PREFIX/lib; echo \"int f() { return 0; }\" | cc -xc - -shared -o $PREFIX/lib/libdep.so";
    project.publish_dependency("libdep", "1", library, "");
    project.publish_dependency("wrapper", "1", "true", "requirements: {run: [libdep]}");
    project.run("build").assert_success();
    let project = project.with_env("CONDARC", "condarc");
    project.run("build").assert_fails_with("libdep");
    project.run("build --no-error-overlinking").assert_success();
}

#[test]
fn an_output_without_requirements_gets_python_for_its_script() {
    let sections = "build: {noarch: generic}\nabout: {license_file: [a.py]}\noutputs: [{name: demo, script: a.py}]";
    let project = create_meta_project(sections).with_file("recipe/a.py", "pass");
    publish_executable(&project, "python", "touch $PREFIX/ran");
    let package = project.build_package("");
    assert_eq!(package.list_files(), ["ran"]);
    assert!(package.read_depends().is_empty());
    assert_eq!(package.read_info("about")["license_file"], json!(["a.py"]));
    assert_eq!(package.read_info("link")["noarch"], json!({ "type": "generic" }));
}

#[test]
fn requirements_txt_applies_to_a_package_without_dependencies() {
    let text = "# tools\r\nPyYAML >= 5, <7 # reads\r\n\r\nzlib=1.3.*=h1_0\r\nsix";
    let create_project = |sections| create_meta_project(sections).with_file("recipe/requirements.txt", text);
    assert_eq!(create_project("").build_package("").read_depends(), ["pyyaml >=5,<7", "six", "zlib 1.3.* h1_0"]);
    assert_eq!(create_project("requirements: {run: [a]}").build_package("").read_depends(), ["a"]);
    for line in ["-r base.txt", "git+https://user:hunter2hunter2@example.org/a"] {
        let project = create_meta_project("").with_file("recipe/requirements.txt", format!("six\n{line}"));
        project.run("build").assert_fails_with("requirements.txt:2").assert_output_lacks("hunter2");
    }
}

#[test]
fn a_meta_yaml_makes_scripts_executable_and_no_link_files_are_copied() {
    let sections = "build:\n  no_link: [data]\n  script: cd $PREFIX; mkdir bin; echo a | tee bin/a data; touch bin/empty\n\
                    test: {commands: [test $(stat -c %h $PREFIX/data) = 1]}";
    let package = create_meta_project(sections).build_package("");
    assert_eq!(["bin/a", "bin/empty", "data"].map(|path| package.read_mode(path)), [0o755, 0o644, 0o644]);
}

#[test]
fn a_main_package_gets_the_files_of_the_top_level_script_only_if_it_is_packaged_first() {
    let script = "build: {script: touch $PREFIX/a $PREFIX/b}";
    let run = "requirements: {run: ['{{ pin_subpackage(\"part\") }}']}";
    let cases: [(String, &[&str]); 4] = [
        ("outputs: [{name: a-part, files: [a]}, {name: demo}]".to_owned(), &[]),
        (format!("outputs: [{{name: part, files: [a]}}, {{name: demo, {run}}}]"), &[]),
        (format!("{run}\noutputs: [{{name: part, files: [a]}}]"), &[]),
        ("outputs: [{name: part, files: [a]}, {name: demo}]".to_owned(), &["a", "b"]),
    ];
    for (sections, expected) in cases {
        let packages = create_meta_project(&format!("{script}\n{sections}")).build("");
        assert_eq!(packages[0].list_files(), ["a"]);
        assert_eq!(packages[1].list_files(), expected, "{sections}");
    }
}

#[test]
fn a_test_that_its_conditions_leave_empty_is_dropped() {
    let project = Project::with_script("true", "tests: [script: [{if: win, then: dir}]]");
    assert!(!project.build_package("").resolve_path("info/tests").exists());
}

#[test]
fn a_malformed_version_range_is_an_error() {
    let project = create_meta_project("requirements: {run_constrained: ['a >=1,<2<py312|>=3,<4>=py312']}");
    project.run("build").assert_fails_with("its version range is malformed");
}

#[test]
fn a_list_of_one_item_can_name_a_script() {
    let recipe = "package: {name: demo, version: 1}\nbuild: {script: [{if: win, then: a.bat, else: a.sh}]}";
    let project = Project::new().with_file("recipe/recipe.yaml", recipe).with_file("recipe/a.sh", "touch $PREFIX/a");
    assert_eq!(project.build_package("").list_files(), ["a"]);
}

#[test]
fn a_list_of_files_with_the_prefix_excludes_the_others() {
    let sections = "about: {description: \"text\\n\"}\n\
                    build:\n  binary_has_prefix_files: [a]\n  has_prefix_files: [c]\n  \
                    script: cd $PREFIX; pwd | tee c d; printf \"$PREFIX\\0\" | tee a b";
    let package = create_meta_project(sections).build_package("");
    let actual = ["a", "b", "c", "d"].map(|path| package.get_path_entry(path)["file_mode"].is_string());
    assert_eq!(actual, [true, false, true, false]);
    assert_eq!(package.read_info("about")["description"], "text\n");
}

#[test]
fn a_strong_export_of_a_sibling_can_name_a_later_output() {
    let recipe = "recipe: {version: 1}\noutputs:\n\
                  - {package: {name: tool}, requirements: {run_exports: {strong: [runtime ==1]}}}\n\
                  - {package: {name: app}, requirements: {build: [tool]}, build: {script: cp $PREFIX/a $PREFIX/b}}\n\
                  - {package: {name: runtime}, build: {script: touch $PREFIX/a}}";
    let packages = Project::new().with_file("recipe/recipe.yaml", recipe).build("");
    let app = packages.iter().find(|package| package.read_info("index")["name"] == "app").unwrap();
    assert_eq!(app.read_depends(), ["runtime ==1"]);
}

#[test]
fn a_strong_export_that_is_not_applied_forms_no_cycle() {
    for (build, ignored) in
        [("{}", "from_package: [tool]"), ("{}", "by_name: [runtime]"), ("{merge_build_and_host_envs: true}", "")]
    {
        let recipe = format!(
            "recipe: {{name: all, version: '1'}}\noutputs:
- {{package: {{name: tool}}, requirements: {{run_exports: {{strong: [runtime]}}}}}}
- {{package: {{name: user}}, build: {build}, requirements: {{build: [tool], ignore_run_exports: {{{ignored}}}}}}}
- {{package: {{name: runtime}}, requirements: {{host: [user]}}}}"
        );
        assert_eq!(Project::new().with_file("recipe/recipe.yaml", recipe).build("").len(), 3);
    }
}
