//! `diff` and `inspect`.

use crate::project::{CommandOutput, Project, format_recipe};

/// Builds `script` with `$WHICH` set to 1 and to 2, and runs `diff` on the two packages.
fn diff_builds(script: &str) -> CommandOutput {
    let project = Project::new().with_file(
        "recipe/recipe.yaml",
        format_recipe(&format!("pick() {{ shift $((WHICH - 1)); echo \"$1\"; }}\n{script}"), ""),
    );
    project.run_shell("for n in 1 2; do WHICH=$n diecast build -q -r recipe --env WHICH --output-dir $n; done; diecast diff {1,2}/linux-64/*.conda")
}

#[test]
fn text_is_displayed_as_a_diff_with_its_likely_cause() {
    diff_builds("true").assert_success().assert_stdout_contains("identical");
    diff_builds("echo built $(pick 10:01 10:02) > $PREFIX/a")
        .assert_exit_code(1)
        .assert_stdout_contains("-built 10:01\n    +built 10:02")
        .assert_stdout_contains("likely cause: a time")
        .assert_output_lacks("paths.json");
    diff_builds("echo -I $(pick /tmp/x1/inc /tmp/y2/inc) > $PREFIX/a")
        .assert_exit_code(1)
        .assert_stdout_contains("likely cause: a path");
    diff_builds("printf '%s\\n' $(pick 'a b' 'b a') > $PREFIX/a")
        .assert_exit_code(1)
        .assert_stdout_contains("likely cause: an order");
    diff_builds("touch $PREFIX/{$WHICH,m}; chmod $(pick 644 755) $PREFIX/m")
        .assert_exit_code(1)
        .assert_stdout_contains("1: only in the first")
        .assert_stdout_contains("mode 644 in the first, mode 755 in the second");
}

#[test]
fn binaries_are_compared_by_section_and_archives_by_member() {
    let compile = "echo \"const char where[] = \\\"/tmp/build$WHICH/src\\\";\" > a.c; gcc -c a.c";
    diff_builds(&format!("{compile}; gcc -shared a.o -o $PREFIX/a.so"))
        .assert_exit_code(1)
        .assert_stdout_contains("a.so > section .rodata")
        .assert_stdout_contains("+/tmp/build2/src")
        .assert_stdout_contains("a path");
    diff_builds(&format!("{compile}; ar rc $PREFIX/a.a a.o"))
        .assert_exit_code(1)
        .assert_stdout_contains("a.a > a.o > section .rodata");
    diff_builds("touch -d 200$WHICH-01-01 f; tar -c f | gzip -n > $PREFIX/a.tar.gz")
        .assert_exit_code(1)
        .assert_stdout_contains("another time, such as `f`")
        .assert_stdout_contains("a time");
    diff_builds("touch -d 2001-01-01 f g; python3 -m zipfile -c $PREFIX/a.jar $(pick 'f g' 'g f')")
        .assert_exit_code(1)
        .assert_stdout_contains("a.jar: its members are in another order");
}

#[test]
fn a_payload_comparison_ignores_metadata_mtimes_and_the_archive_format() {
    let project = Project::with_script("echo $TEXT > $PREFIX/a", "");
    let build = |text: &str, options: &str| {
        let command = format!("TEXT={text} diecast build -r recipe --env TEXT {options}");
        project.run_shell(&command).assert_success();
    };
    build("one", "--output-dir first");
    build("two", "--output-dir changed");
    project.run_shell("SOURCE_DATE_EPOCH=1700000000 TEXT=one diecast build -r recipe --env TEXT --output-dir repacked --build-num 3 --package-format tar-bz2").assert_success();
    project.run("diff {first,repacked}/linux-64/demo-*").assert_exit_code(1).assert_stdout_contains("info/index.json");
    project.run("diff --payload {first,repacked}/linux-64/demo-*").assert_success().assert_stdout_contains("identical");
    project
        .run("diff --payload {changed,repacked}/linux-64/demo-*")
        .assert_exit_code(1)
        .assert_stdout_contains("-two\n    +one")
        .assert_output_lacks("info/");
}

#[test]
fn an_installed_file_under_info_is_part_of_the_payload() {
    let project = Project::new();
    for (directory, script) in [("first", "true"), ("second", "mkdir info; echo page > info/demo.info")] {
        let recipe =
            format!("package: {{name: demo, version: '1'}}\nbuild: {{script: 'cd $PREFIX; touch a; {script}'}}");
        project.write("recipe/meta.yaml", recipe);
        project.run(&format!("build --output-dir {directory}")).assert_success();
    }
    let difference = project.run("diff --payload {first,second}/linux-64/demo-*").assert_exit_code(1);
    difference.assert_stdout_contains("info/demo.info: only in the second").assert_output_lacks("info/recipe");
    let inspection = project.run("inspect --json second/linux-64/demo-*").assert_success().parse_json();
    let paths: Vec<_> = inspection["files"].as_array().unwrap().iter().map(|file| &file["path"]).collect();
    assert_eq!(paths, ["a", "info/demo.info"]);
}

#[test]
fn an_unreadable_file_is_not_a_difference() {
    let project = Project::new().with_file("a.conda", "junk");
    project.run("diff a.conda a.conda").assert_exit_code(3).assert_stderr_contains("cannot read the package `a.conda`");
    project.run("inspect a.conda").assert_fails_with("cannot read the package");
}

#[test]
fn inspect_displays_files_symlinks_rpaths_and_the_build_record() {
    let project = Project::with_script(
        "mkdir $PREFIX/bin; echo 'int main(void) {}' | gcc -xc - -o $PREFIX/bin/m; ln -s m $PREFIX/bin/l; echo $PREFIX > $PREFIX/p",
        "",
    );
    let package = project.build_package("");
    project
        .run(&format!("inspect {}", package.quote_path()))
        .assert_success()
        .assert_stdout_contains("bin/l  -> m")
        .assert_stdout_contains("rpath $ORIGIN/../lib")
        .assert_stdout_contains("p  prefix (text)")
        .assert_stdout_contains("Build record");
    let json = project.run(&format!("inspect {} --json", package.quote_path())).assert_success().parse_json();
    assert_eq!(json["sha256"], package.sha256);
    assert_eq!(json["files"][1]["needed"][0], "libc.so.6");
    assert_eq!(json["build_record"]["version"], 1);
    project.run_shell(&format!("diecast inspect {} | true", package.quote_path())).assert_success();
}
