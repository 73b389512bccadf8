//! A package contains no binary, script or symlink that can never work, and no wrong metadata.

use crate::project::{Project, format_recipe};

/// Returns a script that builds `lib{name}.so` into `directory` below the prefix.
fn compile_library(name: &str, directory: &str, options: &str) -> String {
    format!(
        "mkdir -p $PREFIX/{directory}; echo 'int {name}(void) {{ return 0; }}' \
         | gcc -shared -fPIC -xc - -Wl,--no-as-needed {options} -o $PREFIX/{directory}/lib{name}.so\n"
    )
}

fn compile_tool(options: &str) -> String {
    format!(
        "mkdir -p $PREFIX/bin; echo 'int main(void) {{ return 0; }}' | gcc -xc - -Wl,--no-as-needed {options} -o $PREFIX/bin/tool\n"
    )
}

#[test]
fn a_library_must_be_on_the_loaders_search_path() {
    let script = compile_library("own", "lib/private", "") + &compile_tool("-L$PREFIX/lib/private -lown");
    let project = Project::with_script(&script, "");
    for _ in 0..2 {
        project
            .run("build -r recipe --test skip")
            .assert_fails_with("can never load: `lib/private/libown.so` is not on the RPATH of `bin/tool`");
        assert_eq!(project.list_indexed_files("output"), Vec::<String>::new());
    }
    project.write("recipe/recipe.yaml", format_recipe(&script, "  dynamic_linking: {rpaths: [lib/private]}"));
    project.build_package("--error-overlinking").execute("bin/tool").assert_success();
}

#[test]
fn a_library_inherits_the_rpath_of_the_executable_that_loads_it() {
    let script = compile_library("inner", "lib/private", "")
        + &compile_library("outer", "lib", "-L$PREFIX/lib/private -linner")
        + &compile_tool("-L$PREFIX/lib -louter -Wl,-rpath,$PREFIX/lib/private");
    Project::with_script(&script, "").build_package("--error-overlinking").execute("bin/tool").assert_success();
    let unreachable = script.replace("-rpath,", "-rpath-link,");
    Project::with_script(&unreachable, "").run("build -r recipe").assert_fails_with("can never load");
}

#[test]
fn libraries_are_looked_up_in_the_run_environment() {
    let project = Project::new();
    project.publish_dependency("provider", "1", "touch $PREFIX/old", "");
    project.publish_dependency("provider", "2", &compile_library("given", "lib", ""), "");
    project.publish_dependency("wrapper", "1", "touch $PREFIX/wrapper", "requirements: {run: [provider]}");
    let linked = compile_tool("-L$PREFIX/lib -lgiven");
    let prebuilt =
        compile_library("given", "stub", "") + &compile_tool("-L$PREFIX/stub -lgiven") + "rm -r $PREFIX/stub";
    let write_recipe = |script: &str, requirements: &str| {
        project.write("recipe/recipe.yaml", format_recipe(script, &format!("requirements: {requirements}")));
    };
    for (script, requirements) in [(&linked, "{host: [provider], run: [provider]}"), (&prebuilt, "{run: [provider]}")] {
        write_recipe(script, requirements);
        assert_eq!(project.build_package("--error-overlinking").format_warnings(), "[]", "{requirements}");
    }
    for (script, requirements) in [(&linked, "{host: [wrapper], run: [wrapper]}"), (&prebuilt, "{run: [wrapper]}")] {
        write_recipe(script, requirements);
        for _ in 0..2 {
            project
                .run("build -r recipe")
                .assert_success()
                .assert_stderr_contains("`provider` is not a run requirement");
        }
        project.run("build -r recipe --error-overlinking").assert_fails_with("`provider` is not a run requirement");
    }
    for requirements in ["{host: [provider]}", "{host: [provider], run: [provider <2]}"] {
        write_recipe(&linked, requirements);
        project.run("build -r recipe").assert_fails_with("can never load").assert_stderr_contains("libgiven.so");
    }
}

#[test]
fn a_split_output_needs_its_sibling_at_run_time() {
    let script = compile_library("own", "lib", "") + &compile_tool("-L$PREFIX/lib -lown");
    let create_recipe = |run: &str| {
        format!(
            "recipe: {{name: split, version: '1'}}\noutputs:
- {{staging: {{name: all}}, build: {{script: {{file: all.sh}}}}}}
- {{package: {{name: tool}}, inherit: all, build: {{files: [bin]}}, requirements: {{run: [{run}]}}}}
- {{package: {{name: library}}, inherit: all, build: {{files: [lib]}}}}"
        )
    };
    let project = Project::new().with_file("recipe/all.sh", script).with_file("recipe/recipe.yaml", create_recipe(""));
    project.run("build -r recipe").assert_fails_with("no run requirement provides `libown.so`");
    assert_eq!(project.list_indexed_files("output").len(), 1);
    project.write("recipe/recipe.yaml", create_recipe("library"));
    assert_eq!(project.build("--error-overlinking --test skip -j 1").len(), 2);
}

#[test]
fn a_library_named_by_a_build_path_can_never_load() {
    let script =
        compile_library("own", "lib", "") + "cp $PREFIX/lib/libown.so .\n" + &compile_tool("-xnone $PWD/libown.so");
    Project::with_script(&script, "").run("build -r recipe").assert_fails_with("can never load");
}

#[test]
fn post_process_neither_disables_relinking_nor_damages_a_binary() {
    let script = "mkdir $PREFIX/bin; printf '#include <stdio.h>\\nint main(void) { puts(\"before\"); }' \
                  | gcc -xc - -Wl,-rpath,/build/only -o $PREFIX/bin/tool";
    let format_rule =
        |replacement: &str| format!("  post_process: [{{files: [bin], regex: before, replacement: {replacement}}}]");
    let package = Project::with_script(script, &format_rule("after_")).build_package("");
    assert_eq!(package.read_rpath("bin/tool"), "$ORIGIN/../lib");
    package.execute("bin/tool").assert_success().assert_stdout_contains("after_");
    Project::with_script(script, &format_rule("after"))
        .run("build -r recipe")
        .assert_fails_with("changes the length of the ELF file");
}

#[test]
fn a_noarch_package_contains_binaries_only_if_they_are_listed() {
    let script = compile_library("own", "lib", "");
    Project::with_script(&script, "  noarch: generic")
        .run("build -r recipe")
        .assert_fails_with("this noarch package has files for");
    Project::with_script(&script, "  noarch: generic\n  foreign_binaries: [lib]").build_package("");
}

#[test]
fn a_shebang_never_names_a_build_directory() {
    let create_script = |line: &str| {
        format!("mkdir $PREFIX/libexec; printf \"{line}\\nbody\" > $PREFIX/libexec/a; chmod +x $PREFIX/libexec/a")
    };
    for (line, expected) in [
        ("#!$BUILD_PREFIX/bin/perl", "#!/usr/bin/env perl"),
        ("#! $BUILD_PREFIX/bin/perl -w", "#!/usr/bin/env -S perl -w"),
        ("#!$BUILD_PREFIX/bin/bash -e", "#!/bin/bash -e"),
    ] {
        assert_eq!(
            Project::with_script(&create_script(line), "").build_package("").read_text("libexec/a"),
            format!("{expected}\nbody")
        );
    }
    Project::with_script(&create_script("#!$SRC_DIR/run"), "")
        .run("build -r recipe")
        .assert_fails_with("can never run");
}

#[test]
fn a_symlink_into_a_build_directory_is_an_error() {
    for command in ["ln -s $SRC_DIR/a $PREFIX/a", "ln -sr a $PREFIX/a", "ln -sr $BUILD_PREFIX $PREFIX/a"] {
        Project::with_script(command, "")
            .run("build -r recipe")
            .assert_fails_with("link into the build's own directories");
    }
    let package =
        Project::with_script("touch $PREFIX/b; ln -s ../$(basename $PREFIX)/b $PREFIX/a", "").build_package("");
    assert_eq!(package.resolve_path("a").read_link().unwrap().to_str(), Some("b"));
}

#[test]
fn an_overwritten_file_of_a_dependency_is_reported_each_time() {
    let project =
        Project::with_script("echo new > $PREFIX/changed; touch $PREFIX/same $PREFIX/a", "requirements: {host: [dep]}");
    project.publish_dependency("dep", "1", "echo old | tee $PREFIX/changed $PREFIX/same", "");
    for _ in 0..2 {
        project
            .run("build -r recipe")
            .assert_success()
            .assert_stderr_contains("overwrote `changed` of a host dependency");
    }
}

#[test]
fn the_recipes_own_bounds_survive_run_exports_and_pins() {
    let project = Project::new();
    project.publish_dependency("dep", "1.2", "touch $PREFIX/dep", "requirements: {run_exports: ['dep >=1.2,<2']}");
    project.publish_dependency("pinned", "1.2", "touch $PREFIX/pinned", "");
    project.write("recipe/conda_build_config.yaml", "pin_run_as_build: {pinned: {max_pin: x}}");
    let recipe =
        "package: {name: demo, version: '1'}\nrequirements: {host: [dep, pinned], run: [dep, dep!=1.3, pinned<1.5]}";
    project.write("recipe/meta.yaml", recipe);
    assert_eq!(
        project.build_package("").read_depends(),
        ["dep >=1.2,<2", "dep!=1.3", "pinned >=1.2,<2.0a0", "pinned<1.5"]
    );
}

#[test]
fn no_license_replaces_another() {
    let about = "about: {license_file: [LICENSE, ../first/LICENSE, ../second/LICENSE, ./LICENSE]}";
    let project = Project::with_script("echo own > LICENSE", about)
        .with_file("first/LICENSE", "first")
        .with_file("second/LICENSE", "second");
    let package = project.build_package("");
    let texts = ["LICENSE", "license-2/LICENSE", "license-3/LICENSE"]
        .map(|name| package.read_text(&format!("info/licenses/{name}")));
    assert_eq!(texts, ["own", "first", "second"]);
    assert_eq!(package.resolve_path("info/licenses").read_dir().unwrap().count(), 3);
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}

#[test]
fn conditions_in_constraints_and_run_exports_raise_the_schema_versions() {
    let requirements = r#"requirements: {run_constraints: ['a[when="__win"]'], run_exports: ['b[when="__win"]']}"#;
    let package = Project::with_script("touch $PREFIX/a", requirements).build_package("");
    assert_eq!(package.read_info("index")["schema_version"], 3);
    assert_eq!(package.read_info("run_exports")["schema_version"], 2);
}

#[test]
fn a_stored_package_contents_test_can_fail() {
    for (name, status) in [("present", 0), ("absent", 1)] {
        let project = Project::with_script(
            "touch $PREFIX/present",
            &format!("tests: [{{package_contents: {{files: [{name}]}}}}]"),
        );
        let package = project.build_package("--test skip");
        project
            .run(&format!("test {}", package.quote_path()))
            .assert_exit_code(status)
            .assert_output_lacks("has no tests");
    }
}

#[test]
fn a_run_requirement_counts_only_as_it_is_solved() {
    let project = Project::new();
    project.publish_dependency("provider", "1", &compile_library("given", "lib", ""), "");
    project.publish_dependency("provider", "2", "touch $PREFIX/new", "");
    let build = |run: &str| {
        let requirements = format!("requirements: {{host: [provider 1], run: ['{run}']}}");
        project.write("recipe/recipe.yaml", format_recipe(&compile_tool("-L$PREFIX/lib -lgiven"), &requirements));
        project.run("build -r recipe")
    };
    build("provider").assert_fails_with("`provider` needs an upper bound");
    build("provider[version=\"<2\", when=\"__win\"]").assert_fails_with("can never load");
    build("provider <2").assert_success();
}

#[test]
fn only_a_file_that_the_loader_accepts_provides_a_library() {
    let link_tool = |name: &str| compile_library(name, "lib", "") + &compile_tool(&format!("-L$PREFIX/lib -l{name}"));
    let by_path = compile_library("base", "lib", "") + "cp $PREFIX/lib/libbase.so .\n";
    for script in [
        link_tool("util") + "rm $PREFIX/lib/libutil.so",
        link_tool("own") + "echo 'INPUT(-lc)' > $PREFIX/lib/libown.so",
        by_path + &compile_library("plugin", "lib", "-xnone $PWD/libbase.so"),
    ] {
        Project::with_script(&script, "").run("build -r recipe").assert_fails_with("can never load");
    }
    let with_token =
        compile_library("own", "lib64", "") + &compile_tool("-L$PREFIX/lib64 -lown '-Wl,-rpath,$ORIGIN/../$LIB'");
    Project::with_script(&with_token, "").build_package("--error-overlinking");
}

#[test]
fn a_static_pie_loses_the_rpath_on_which_it_would_abort() {
    Project::with_script(&compile_tool("-static-pie"), "").build_package("").execute("bin/tool").assert_success();
}

#[test]
fn a_build_path_after_env_is_relocated() {
    let script = "echo \"#!/usr/bin/env $BUILD_PREFIX/bin/python3\" > $PREFIX/tool; chmod +x $PREFIX/tool";
    assert_eq!(Project::with_script(script, "").build_package("").read_text("tool"), "#!/usr/bin/env python3");
}

#[test]
fn a_license_of_the_recipe_directory_is_not_taken_from_the_source() {
    let sections = "source: {path: ../source}\nabout: {license_file: [LICENSE, '${{ RECIPE_DIR }}/LICENSE']}";
    let project = Project::with_script("true", sections)
        .with_file("source/LICENSE", "source")
        .with_file("recipe/LICENSE", "recipe");
    let package = project.build_package("");
    assert_eq!(package.read_text("info/licenses/LICENSE"), "source");
    assert_eq!(package.read_text("info/licenses/license-2/LICENSE"), "recipe");
    project.run(&format!("verify {} --sources .", package.quote_path())).assert_success();
}

#[test]
fn a_plugin_may_need_an_optional_package_or_the_output_that_loads_it() {
    let project = Project::new();
    project.publish_dependency("provider", "1", &compile_library("given", "lib", ""), "");
    let plugin = compile_library("plugin", "lib/plugins", "-L$PREFIX/lib -lgiven");
    let build = |requirements: &str| {
        project.write("recipe/recipe.yaml", format_recipe(&plugin, &format!("requirements: {requirements}")));
        project.run("build -r recipe")
    };
    build("{host: [provider]}").assert_fails_with("can never load");
    build("{host: [provider], run_constraints: [provider 1.*]}").assert_success().assert_stderr_contains("warning");

    let script = serde_json::to_string(&(compile_library("given", "lib", "") + &plugin)).unwrap();
    let build_split = |files: &str| {
        let text = format!(
            "recipe: {{name: split, version: '1'}}\noutputs:
- {{staging: {{name: compiled}}, build: {{script: {script}}}}}
- {{package: {{name: plugins}}, inherit: compiled, build: {{files: [lib/plugins/]}}}}
- {{package: {{name: app}}, inherit: compiled, build: {{files: [{files}]}}, requirements: {{run: [plugins]}}}}"
        );
        project.write("recipe/recipe.yaml", text);
        project.run("build -r recipe")
    };
    build_split("lib/libgiven.so").assert_success();
    build_split("include/").assert_fails_with("can never load");
}

#[test]
fn a_plugin_for_musl_is_not_checked() {
    let script = "gcc -shared -xc /dev/null -Wl,-soname,libc.musl-x86_64.so.1 -o libmusl.so\n".to_owned()
        + &compile_library("addon", "prebuilds", "-L. -lmusl");
    assert_eq!(Project::with_script(&script, "").build_package("").format_warnings(), "[]");
}
