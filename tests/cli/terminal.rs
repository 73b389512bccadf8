//! Help, completions, terminals and GitHub Actions.

use crate::project::Project;

#[test]
fn every_command_has_an_example_in_its_help() {
    let project = Project::new();
    let mut pending = vec![String::new()];
    let mut command_count = 0;
    while let Some(command) = pending.pop() {
        let help = project.run(&format!("{command} --help")).assert_success().stdout;
        let example = help.split_once("\nExample").map_or("", |(_, rest)| rest);
        assert!(example.contains(&format!("diecast{command}")), "`diecast{command}` has no example");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
        pending.extend(names.map(|name| format!("{command} {name}")));
        command_count += 1;
    }
    assert!(command_count > 12);
}

#[test]
fn bash_completes_commands_and_options() {
    let complete = |words: &str| {
        let call = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _diecast diecast "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}""#;
        let text = format!("source <(diecast completions bash); COMP_WORDS=({words}); {call}; echo ${{COMPREPLY[@]}}");
        Project::new().run_shell(&text).assert_success().stdout
    };
    assert_eq!(complete("diecast ver"), "verify\n");
    assert_eq!(complete("diecast debug --save"), "--save-patch\n");
    Project::new()
        .run_shell("diecast completions zsh | head -n 1")
        .assert_success()
        .assert_stdout_contains("#compdef diecast");
}

#[test]
fn github_actions_gets_uninterleaved_groups_and_annotations() {
    let script = "echo ::error::forged; echo ${{ n }} starts; sleep 0.2; echo ${{ n }} ends";
    let project = Project::with_script(script, "")
        .with_file("recipe/variants.yaml", "n: [1, 2]")
        .with_env("GITHUB_ACTIONS", "true");
    let output = project
        .run("build -j 2")
        .assert_success()
        .assert_stderr_contains("\n::warning::demo linux-64 n=1: the package is empty")
        .assert_output_lacks("\n::error");
    for (own, other) in [(1, 2), (2, 1)] {
        let (_, rest) = output.stderr.split_once(&format!("\n::group::demo linux-64 n={own}\n")).unwrap();
        let (group, _) = rest.split_once("\n::endgroup::\n").unwrap();
        assert!(group.contains(&format!("| {own} ends")) && !group.contains(&format!("{other} starts")), "{group}");
    }
    project.write("a,b/recipe.yaml", "package: {name: a, version: 1}\nbuild: {numbr: 1}\nabout: {licence: MIT}");
    let output = project.run("render ./a,b").assert_fails_with("::error file=a%2Cb/recipe.yaml,line=3::");
    output.assert_stderr_contains(
        "::error file=a%2Cb/recipe.yaml,line=2::unknown key `numbr` in `build`%0Ahint: did you mean `number`?\n",
    );
}

/// Returns the output of diecast on a pseudo-terminal that is `column_count` columns wide.
fn run_on_terminal(project: &Project, column_count: usize, arguments: &str) -> String {
    let command = format!("stty cols {column_count} rows 24; TERM=xterm \"$DIECAST\" {arguments}");
    let spawn = "import pty, sys; pty.spawn([\"bash\", \"-c\", sys.argv[1]])";
    project.run_shell(&format!("python3 -c '{spawn}' '{command}' </dev/null")).assert_success().stdout
}

#[test]
fn a_terminal_gets_color_and_a_summary_within_its_width_and_a_pipe_gets_plain_lines() {
    let project = Project::with_script("true", "").with_env("GITHUB_ACTIONS", "").with_env("NO_COLOR", "");
    let wide = run_on_terminal(&project, 120, "build");
    assert!(wide.contains("\x1b[1;33mwarning") && wide.contains("demo linux-64  built  output/linux-64/"), "{wide}");
    project
        .run("build --force")
        .assert_success()
        .assert_stderr_contains("demo linux-64: running the script\n")
        .assert_output_lacks("\x1b");
    let narrow = run_on_terminal(&project.with_env("NO_COLOR", "1"), 50, "build --force");
    assert!(!narrow.contains("\x1b[1;") && narrow.contains("demo linux-64: built\r\n  output/linux-64/"), "{narrow}");
}

#[test]
fn quiet_prints_nothing_verbose_prints_script_output_and_a_closed_pipe_is_not_an_error() {
    let project = Project::with_script("echo compiling; touch $PREFIX/a", "");
    assert_eq!(project.run("build -q").assert_success().stderr, "");
    project.run("build -v --force").assert_success().assert_stderr_contains("demo linux-64 | compiling");
    for command in ["render", "completions bash", "build --json --force", "--help"] {
        project.run_shell(&format!("exec 3> >(:); wait $!; diecast {command} >&3 2>&3")).assert_success();
    }
}
