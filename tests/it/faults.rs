//! After a signal or an I/O failure, the channel and the cache are consistent and the next build succeeds.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::channels::publish_dep;
use crate::project::{CommandOutput, DIECAST, Project, compute_sha256, format_recipe};
use crate::server::{Fault, Server};

pub struct BackgroundProcess(Child);

impl BackgroundProcess {
    pub fn start(project: &Project, arguments: &str) -> Self {
        Self(
            project
                .create_command(DIECAST)
                .args(arguments.split(' '))
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn send_signal(self, signal: Signal) -> CommandOutput {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        self.wait()
    }

    pub fn wait(self) -> CommandOutput {
        CommandOutput::from(self.0.wait_with_output().unwrap())
    }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("timeout: `condition` is still false after 120 seconds");
}

/// Whether the command line of any process contains `pattern`.
fn is_running(pattern: &str) -> bool {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let mut command_lines = entries.filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    command_lines.any(|line| String::from_utf8_lossy(&line).contains(pattern))
}

/// Returns a script that starts a daemon, and the pattern by which [`is_running`] identifies that daemon.
fn format_daemon_script(daemon_id: u32) -> (String, String) {
    let seconds = format!("900.{}{daemon_id}", std::process::id());
    (format!("(setsid sleep {seconds} &)"), format!("sleep\0{seconds}"))
}

/// Asserts that the failed build indexed nothing, and that the next build succeeds and leaves no temporary file.
#[track_caller]
fn assert_recovers(project: &Project) {
    assert!(project.list_indexed_files("output").is_empty());
    project.write("recipe/recipe.yaml", format_recipe("true", ""));
    project.build("");
    assert_eq!(project.list_indexed_files("output").len(), 1);
    let listing = project
        .run_shell("ls cache/tmp; ls -A output/linux-64 | grep -vE '^(repodata|run_exports|shards)'")
        .assert_success();
    assert_eq!(listing.stdout, "demo-1.0-hb0f4dca_0.conda\n");
}

#[test]
fn a_signal_in_the_script_leaves_no_process() {
    for (daemon_id, (signal, mode)) in
        [(Signal::INT, "auto"), (Signal::KILL, "auto"), (Signal::TERM, "off"), (Signal::KILL, "off")]
            .into_iter()
            .enumerate()
    {
        let (daemon_script, pattern) = format_daemon_script(daemon_id as u32);
        let project =
            Project::with_script(&format!("touch \"$PREFIX\"/half; trap '' INT TERM; {daemon_script}; sleep 900"), "");
        let build = BackgroundProcess::start(&project, &format!("build -r recipe --sandbox {mode}"));
        wait_until(|| is_running(&pattern));
        let output = build.send_signal(signal);
        if signal == Signal::KILL {
            wait_until(|| !is_running(&pattern));
        } else {
            output.assert_exit_code(128 + signal.as_raw()).assert_stderr_contains("interrupted");
            assert!(!is_running(&pattern));
            assert_eq!(project.run_shell("ls cache/tmp").assert_success().stdout, "");
        }
        assert_recovers(&project);
    }
}

#[test]
fn a_kill_while_compressing_leaves_no_package() {
    let project = Project::with_script("head -c 30000000 /dev/urandom | base64 > $PREFIX/large", "");
    let build = BackgroundProcess::start(&project, "build -r recipe --package-format conda:19");
    wait_until(|| project.run_shell("ls cache/tmp/*/*/*.conda").exit_code == Some(0));
    assert_eq!(build.send_signal(Signal::KILL).exit_code, None);
    assert_recovers(&project);
}

#[test]
fn a_daemon_that_keeps_the_output_pipe_open_does_not_block_the_build() {
    for (daemon_id, mode) in [(10, "auto"), (11, "off")] {
        let (daemon_script, pattern) = format_daemon_script(daemon_id);
        Project::with_script(&daemon_script, "").build(&format!("--sandbox {mode}"));
        assert!(!is_running(&pattern), "{mode}");
    }
}

#[test]
fn several_processes_share_a_cold_cache_and_an_output_directory() {
    let project = Project::with_script(
        "cp $PREFIX/version $PREFIX/seen # ${{ n }}",
        "requirements: {host: [dep], run: [dep]}\ntests: [{script: 'true'}]",
    );
    project.write("recipe/variants.yaml", "n: [0, 1, 2, 3]");
    publish_dep(&project, "1");
    project.run_shell("rm -rf cache").assert_success();
    let builds: Vec<_> =
        (0..8).map(|n| BackgroundProcess::start(&project, &format!("build -r recipe --variant n={}", n % 4))).collect();
    for build in builds {
        build.wait().assert_success();
    }
    assert_eq!(project.list_indexed_files("output").len(), 4);
}

#[test]
fn a_full_disk_is_reported_and_leaves_the_channel_consistent() {
    for full_directory in ["cache", "output"] {
        let project = Project::with_script("head -c 3000000 /dev/urandom > $PREFIX/large", "")
            .with_file("small/meta.yaml", "package: {name: small, version: 1}");
        let text = format!(
            "mkdir {full_directory}; mount -t tmpfs -o size={} none {full_directory}; build() {{ \"$DIECAST\" build -r $1; }}
             build small; if build recipe; then exit 9; fi; build small; cp -r output copy",
            if full_directory == "cache" { "4m" } else { "1m" }
        );
        project
            .run_shell(&format!("unshare -Urm bash -ec '{text}'"))
            .assert_success()
            .assert_stderr_contains("No space left on device");
        assert_eq!(project.list_indexed_files("copy"), ["small-1-0.conda"]);
        assert_eq!(project.run_shell("ls copy/.diecast/incoming").assert_success().stdout, "");
    }
}

#[test]
fn bad_downloads_are_retried_or_refused_and_never_cached() {
    let path_fragments = ["/data", ".conda", "linux-64/repodata.json.zst", "/linux-64/shards/"];
    for path_fragment in path_fragments {
        let project =
            Project::new().with_file("channel/data", "some data to cut").with_env("CONDA_REMOTE_MAX_RETRIES", "2");
        let server = Server::start(project.resolve_path("channel"));
        let source = format!(
            "source: {{url: 'http://{}/data', sha256: {}}}",
            server.address,
            compute_sha256(&project.resolve_path("channel/data"))
        );
        project.write("recipe/recipe.yaml", format_recipe("true", &format!("{source}\nrequirements: {{host: [dep]}}")));
        publish_dep(&project, "1");
        if path_fragment.ends_with(".json.zst") {
            project.run_shell("rm channel/*/repodata_shards*").assert_success();
        }
        let build = || project.run(&format!("build -r recipe --override-channels -c http://{}", server.address));
        for (fault, message) in [
            (Fault::Status(503), "503"),
            (Fault::TruncateBody, "cannot download"),
            (Fault::CorruptBody, if path_fragment.contains("linux-64") { "corrupt" } else { "sha256" }),
        ] {
            server.inject_fault(path_fragment, fault, 100);
            build().assert_fails_with(message);
            server.clear_faults();
        }
        server.inject_fault(path_fragment, Fault::TruncateBody, 1);
        server.inject_fault(path_fragment, Fault::Status(500), 1);
        build().assert_success();
    }
}

#[test]
fn a_missing_file_a_wrong_checksum_and_a_failing_script_are_explained() {
    let project = Project::new().with_file("recipe/data", "x");
    project.run("build -r nowhere").assert_fails_with("`nowhere` does not exist");
    let digest = compute_sha256(&project.resolve_path("recipe/data"));
    for (script, sections, message) in [
        ("true", "source: {path: absent}", "the source `absent` does not exist"),
        ("true", "source: {path: data, patches: [absent.patch]}", "the patch `absent.patch` does not exist"),
        (
            "true",
            &format!("source: {{path: data, sha256: '{}'}}", "0".repeat(64)),
            &format!("write `sha256: {digest}`"),
        ),
        ("seq 1000; touch $PREFIX/half; exit 3", "", "| 1000"),
        ("false; true", "", "the whole log is `output/logs/linux-64/demo-1.0-hb0f4dca_0.log`"),
    ] {
        project.write("recipe/recipe.yaml", format_recipe(script, sections));
        project.run("build -r recipe").assert_fails_with(message).assert_output_lacks("| 900");
    }
    assert_recovers(&project);
}

#[test]
fn dependents_get_a_package_that_was_rebuilt_under_the_same_name() {
    let project = Project::with_script("cp $PREFIX/version $PREFIX/seen", "requirements: {host: [dep]}");
    for text in ["old", "new"] {
        project.publish_dependency("dep", "1", &format!("echo {text} > $PREFIX/version"), "");
        assert_eq!(project.list_indexed_files("channel").len(), 1);
        assert_eq!(project.build_package("").read_text("seen"), text);
    }
}

#[test]
fn no_secret_reaches_a_package_a_lock_a_log_or_an_error() {
    let project = Project::new()
        .with_file("channel/data", "x")
        .with_env("HIDDEN", "hunter2-secret")
        .with_env("API_TOKEN", "hunter2-token");
    publish_dep(&project, "1");
    project
        .run_shell("mkdir -p site/t/hunter2-path; cp -r channel site/t/hunter2-path/; cp channel/data site")
        .assert_success();
    let server = Server::start(project.resolve_path("site"));
    let address = &server.address;
    let digest = compute_sha256(&project.resolve_path("channel/data"));
    let create_recipe = |content: &str| {
        format!(
            "package: {{name: demo, version: 1}}\nsource: {{url: \"http://user:${{{{ env.get('API_TOKEN') }}}}@{address}/data\", sha256: {digest}}}
build: {{script: {{secrets: [HIDDEN], content: '{content}'}}}}\nrequirements: {{host: [dep]}}"
        )
    };
    project.write("recipe/recipe.yaml", create_recipe("echo $HIDDEN"));
    project.write(
        "recipe/variants.yaml",
        format!("channel_sources: ['http://user:hunter2-password@{address}/t/hunter2-path/channel']"),
    );
    project
        .run_shell("diecast lock -r recipe; diecast render -r recipe --json --with-solve; diecast build -v -r recipe")
        .assert_success()
        .assert_stderr_contains("********")
        .assert_output_lacks("hunter2");
    let package = project.build_package("");
    project
        .run_shell(&format!(
            "grep -rl hunter2 '{}' output recipe/diecast.lock cache",
            package.resolve_path("").display()
        ))
        .assert_exit_code(1);
    let requests = server.take_requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.contains("authorization: Basic")));

    project.write("recipe/recipe.yaml", create_recipe("echo $HIDDEN > $PREFIX/leak"));
    project
        .run("build -r recipe")
        .assert_fails_with("`leak` contains the value of a secret")
        .assert_output_lacks("hunter2");
    server.inject_fault("/repodata", Fault::Status(401), 100);
    project
        .run_shell("rm -rf cache recipe/diecast.lock; diecast build -r recipe")
        .assert_fails_with("401")
        .assert_output_lacks("hunter2");
}
