//! A temporary project with its own recipe, cache and home directory, and helpers that run diecast in it.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const DIECAST: &str = env!("CARGO_BIN_EXE_diecast");

pub struct Project {
    directory: TempDir,
    variables: BTreeMap<String, String>,
}

/// Returns a recipe.yaml for `demo` 1.0 that runs `script`. Leading indented lines of `sections` continue the `build`
/// section; the remaining lines are top-level sections.
pub fn format_recipe(script: &str, sections: &str) -> String {
    let script = serde_json::to_string(script).unwrap();
    let build_length = sections.split_inclusive('\n').take_while(|line| line.starts_with(' ')).map(str::len).sum();
    let (build, top_level) = sections.split_at(build_length);
    format!("package: {{name: demo, version: \"1.0\"}}\nbuild:\n  script: {{content: {script}}}\n{build}\n{top_level}")
}

/// Quotes `path` as one shell word.
pub fn quote_path(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into_owned()
}

impl Project {
    /// Creates a project whose only channel is the empty `channel/`. Tests write the recipe to `recipe/`.
    pub fn new() -> Self {
        let project = Self {
            directory: tempfile::Builder::new().prefix("diecast é,: ").tempdir().unwrap(),
            variables: BTreeMap::new(),
        };
        project.write("channel/noarch/repodata.json", "{}");
        project.write("home/.condarc", "channels: [./channel]");
        project
    }

    /// Creates a project with the recipe that [`format_recipe`] returns for `script` and `sections`.
    pub fn with_script(script: &str, sections: &str) -> Self {
        Self::new().with_file("recipe/recipe.yaml", format_recipe(script, sections))
    }

    /// Selects conda-forge as the channel, and a cache that all such tests share.
    pub fn with_conda_forge(self) -> Self {
        self.write("home/.condarc", "");
        self.with_env("DIECAST_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"))
    }

    pub fn with_file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(path, contents);
        self
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.directory.path().join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.resolve_path(path).parent().unwrap()).unwrap();
        std::fs::write(self.resolve_path(path), contents).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.resolve_path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Replaces the first `old` in the file at `path` with `new`.
    #[track_caller]
    pub fn edit_file(&self, path: &str, old: &str, new: &str) {
        let text = self.read(path);
        assert!(text.contains(old), "`{path}` lacks `{old}`");
        self.write(path, text.replacen(old, new, 1));
    }

    /// Returns a command for `program` with the project's environment variables and working directory.
    pub fn create_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for name in
            ["SOURCE_DATE_EPOCH", "XDG_CONFIG_HOME", "DIECAST_SANDBOX", "DIECAST_BASE_SYSTEM", "DIECAST_COMPILER_CACHE"]
        {
            command.env_remove(name);
        }
        #[expect(clippy::disallowed_methods, reason = "the developer's conda settings must not reach a test")]
        let inherited = std::env::vars_os();
        for (name, _) in inherited {
            if name.as_encoded_bytes().starts_with(b"CONDA") {
                command.env_remove(name);
            }
        }
        command
            .current_dir(self.resolve_path(""))
            .env("HOME", self.resolve_path("home"))
            .env("DIECAST_CACHE_DIR", self.resolve_path("cache"));
        command.env("DIECAST", DIECAST).envs(&self.variables);
        command
    }

    /// Runs `script` in bash, with `diecast` defined as the executable under test.
    pub fn run_shell(&self, script: &str) -> CommandOutput {
        let git = "git() { command git -c user.name=test -c user.email=test@localhost -c init.defaultBranch=main -c protocol.file.allow=always \"$@\"; }";
        let script = format!("diecast() {{ \"$DIECAST\" \"$@\"; }}; {git}; set -eo pipefail\n{script}");
        CommandOutput::from(self.create_command("bash").args(["-c", &script]).output().unwrap())
    }

    /// Runs diecast with `arguments`, which bash splits and expands.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        self.run_shell(&format!("diecast {arguments}"))
    }

    /// Builds `recipe/` into `output/` and asserts that the build succeeds.
    pub fn build(&self, options: &str) -> Vec<Package> {
        let report = self.run(&format!("build -r recipe --json {options}")).assert_success().parse_json();
        report.as_array().unwrap().iter().map(Package::from_outcome).collect()
    }

    /// Like [`Self::build`], for a recipe that has exactly one package.
    pub fn build_package(&self, options: &str) -> Package {
        let mut packages = self.build(options);
        assert_eq!(packages.len(), 1);
        packages.remove(0)
    }

    /// Builds a dependency into `channel/`. `script` and `sections` are as for [`format_recipe`].
    pub fn publish_dependency(&self, name: &str, version: &str, script: &str, sections: &str) {
        let text = format_recipe(script, sections)
            .replace("name: demo, version: \"1.0\"", &format!("name: {name}, version: \"{version}\""));
        self.write("dependency/recipe.yaml", text);
        self.run("build -r dependency --output-dir channel --test skip").assert_success();
    }

    /// Returns the file names in the repodata of `channel`, and asserts that each file has the recorded sha256.
    pub fn list_indexed_files(&self, channel: &str) -> Vec<String> {
        let mut names = Vec::new();
        for subdir in ["linux-64", "linux-aarch64", "noarch"] {
            let Ok(bytes) = std::fs::read(self.resolve_path(channel).join(subdir).join("repodata.json")) else {
                continue;
            };
            let repodata: Value = serde_json::from_slice(&bytes).unwrap();
            let tables = ["packages", "packages.conda"].iter().filter_map(|key| repodata[key].as_object());
            for (name, record) in tables.flatten() {
                assert_eq!(
                    record["sha256"],
                    compute_sha256(&self.resolve_path(channel).join(subdir).join(name)),
                    "{name}"
                );
                names.push(name.clone());
            }
        }
        names
    }
}

pub fn compute_sha256(path: &Path) -> String {
    hex::encode(Sha256::digest(std::fs::read(path).unwrap()))
}

/// The result of a command. diecast writes data to `stdout`, and progress, summaries, warnings and errors to `stderr`.
#[derive(Debug)]
pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        Self {
            exit_code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Display for CommandOutput {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr)
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_exit_code(self, expected: i32) -> Self {
        assert_eq!(self.exit_code, Some(expected), "unexpected exit code\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_stdout_contains(self, expected: &str) -> Self {
        assert!(self.stdout.contains(expected), "expected `{expected}` in stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, expected: &str) -> Self {
        assert!(self.stderr.contains(expected), "expected `{expected}` in stderr\n{self}");
        self
    }

    /// Asserts that neither stream contains `unexpected`.
    #[track_caller]
    pub fn assert_output_lacks(self, unexpected: &str) -> Self {
        assert!(!self.stdout.contains(unexpected), "unexpected `{unexpected}` in stdout\n{self}");
        assert!(!self.stderr.contains(unexpected), "unexpected `{unexpected}` in stderr\n{self}");
        self
    }

    /// Asserts that the exit code is 1 and that `stderr` contains `expected`.
    #[track_caller]
    pub fn assert_fails_with(self, expected: &str) -> Self {
        self.assert_exit_code(1).assert_stderr_contains(expected)
    }

    /// Parses `stdout`.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON: {error}\n{self}"))
    }
}

/// A package, unpacked by rattler as a client would.
pub struct Package {
    pub path: PathBuf,
    pub sha256: String,
    /// The package's entry in the report of `build --json`, or null.
    pub outcome: Value,
    directory: TempDir,
}

impl Package {
    pub fn open(path: &Path) -> Self {
        let directory = tempfile::tempdir().unwrap();
        rattler_package_streaming::fs::extract(path, directory.path()).unwrap();
        Self { path: path.to_owned(), sha256: compute_sha256(path), outcome: Value::Null, directory }
    }

    /// Opens the package that `outcome`, an entry in the report of `build --json`, refers to.
    pub fn from_outcome(outcome: &Value) -> Self {
        let path = Path::new(outcome["package"].as_str().unwrap());
        Self { outcome: outcome.clone(), ..Self::open(path) }
    }

    /// Returns the path of the archive, quoted for a shell.
    pub fn quote_path(&self) -> String {
        quote_path(&self.path)
    }

    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.directory.path().join(path)
    }

    #[track_caller]
    pub fn read_text(&self, path: &str) -> String {
        std::fs::read_to_string(self.resolve_path(path))
            .unwrap_or_else(|error| panic!("{path}: {error}"))
            .trim_end()
            .to_owned()
    }

    pub fn read_mode(&self, path: &str) -> u32 {
        self.resolve_path(path).metadata().unwrap().permissions().mode() & 0o7777
    }

    pub fn read_info(&self, name: &str) -> Value {
        serde_json::from_str(&self.read_text(&format!("info/{name}.json"))).unwrap()
    }

    pub fn list_files(&self) -> Vec<String> {
        self.read_info("paths")["paths"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["_path"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Returns the entry for `path` in `info/paths.json`.
    pub fn get_path_entry(&self, path: &str) -> Value {
        self.read_info("paths")["paths"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["_path"] == path)
            .unwrap()
            .clone()
    }

    pub fn read_depends(&self) -> Vec<String> {
        serde_json::from_value(self.read_info("index")["depends"].clone()).unwrap()
    }

    pub fn format_warnings(&self) -> String {
        self.outcome["warnings"].to_string()
    }

    pub fn was_built(&self) -> bool {
        self.outcome["status"] == "built"
    }

    /// Returns the RPATH of the binary at `path` according to `readelf`, and asserts that it has no RUNPATH.
    pub fn read_rpath(&self, path: &str) -> String {
        let output = CommandOutput::from(
            Command::new("readelf").args(["-dW", "--enable-checks"]).arg(self.resolve_path(path)).output().unwrap(),
        )
        .assert_success()
        .assert_output_lacks("RUNPATH");
        assert_eq!(output.stderr, "");
        output
            .stdout
            .lines()
            .find_map(|line| line.split_once("Library rpath: ["))
            .map_or("", |(_, rest)| rest.trim_end_matches(']'))
            .to_owned()
    }

    /// Runs the executable at `path` in the unpacked package.
    pub fn execute(&self, path: &str) -> CommandOutput {
        CommandOutput::from(Command::new(self.resolve_path(path)).output().unwrap())
    }
}
