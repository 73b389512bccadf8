//! A file under test, and the observations that an edit must not change.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use diecast::internals::Elf;
use regex::Regex;

pub struct Target {
    pub name: &'static str,
    /// The prefix of the names of the compiler and of binutils.
    tool_prefix: &'static str,
    pub sysroot: &'static str,
    pub interpreter: &'static str,
    pub libc_directory: &'static str,
    emulator: Option<&'static str>,
    page_size_options: &'static [&'static str],
}

pub const X86_64: Target = Target {
    name: "x86_64",
    tool_prefix: "",
    sysroot: "",
    interpreter: "/lib64/ld-linux-x86-64.so.2",
    libc_directory: "/usr/lib/x86_64-linux-gnu",
    emulator: None,
    page_size_options: &[],
};
pub const AARCH64: Target = Target {
    name: "aarch64",
    tool_prefix: "aarch64-linux-gnu-",
    sysroot: "/usr/aarch64-linux-gnu",
    interpreter: "/lib/ld-linux-aarch64.so.1",
    libc_directory: "/usr/aarch64-linux-gnu/lib",
    emulator: Some("qemu-aarch64-static"),
    page_size_options: &[],
};
pub const AARCH64_64K_PAGES: Target = Target { page_size_options: &["-p", "65536"], ..AARCH64 };
pub const I686: Target = Target {
    name: "i686",
    tool_prefix: "i686-linux-gnu-",
    sysroot: "/usr/i686-linux-gnu",
    interpreter: "/lib/ld-linux.so.2",
    libc_directory: "/usr/i686-linux-gnu/lib",
    emulator: Some("qemu-i386-static"),
    page_size_options: &[],
};
pub const S390X: Target = Target {
    name: "s390x",
    tool_prefix: "s390x-linux-gnu-",
    sysroot: "/usr/s390x-linux-gnu",
    interpreter: "/lib/ld64.so.1",
    libc_directory: "/usr/s390x-linux-gnu/lib",
    emulator: Some("qemu-s390x-static"),
    page_size_options: &[],
};

impl Target {
    pub fn create_command(&self, tool: &str) -> Command {
        Command::new(format!("{}{tool}", self.tool_prefix))
    }

    /// Compiles `driver.c` into `directory`.
    pub fn build_driver(&self, directory: &Path) -> PathBuf {
        let driver = directory.join(format!("driver-{}", self.name));
        run_tool(self.create_command("gcc").arg(locate_source("driver.c")).arg("-ldl").arg("-o").arg(&driver)).unwrap();
        driver
    }
}

pub fn locate_source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/elf_corpus").join(name)
}

/// Panics if the program is missing, so that no check is skipped silently.
pub fn capture_output(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; run `.ci/setup`"))
}

/// Runs `command`, which must succeed, and returns its standard error.
pub fn run_tool(command: &mut Command) -> Result<String> {
    let output = capture_output(command);
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "{command:?} failed with {}: {stderr}", output.status);
    Ok(stderr)
}

pub struct Subject {
    pub target: &'static Target,
    /// The row of the report that counts this file.
    pub group: String,
    pub path: PathBuf,
    pub execution: Execution,
}

pub enum Execution {
    /// An executable that is loaded and relocated, but not run.
    None,
    /// An executable that is run with `--version`.
    Run,
    /// A library that this driver opens.
    Open(PathBuf),
}

#[derive(Debug, PartialEq)]
pub struct Behavior {
    trace_status: Option<i32>,
    /// The names of the loaded libraries, and the loader's diagnostics.
    trace: BTreeSet<String>,
    pub exit_status: Option<i32>,
    pub stdout: String,
}

impl Subject {
    /// The directories that a copy of the file needs in `LD_LIBRARY_PATH`, as `$ORIGIN` differs for the copy.
    pub fn compute_library_path(&self) -> Result<String> {
        let bytes = fs::read(&self.path)?;
        let origin = self.path.parent().context("the path has no parent")?.to_string_lossy();
        let mut directories = Elf::parse(&bytes)?.context("not an executable or library")?.rpath();
        for directory in &mut directories {
            *directory = directory.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
        }
        directories.retain(|directory| !Path::new(directory).join("libc.so.6").exists());
        Ok(directories.join(":"))
    }

    fn create_launcher(&self, file: &Path, variables: &[&str], emulator_options: &[&str]) -> Command {
        let mut command = Command::new("timeout");
        command.current_dir(file.parent().unwrap()).args(["120", "env", "-i", "PATH=/usr/bin", "LD_BIND_NOW=1"]);
        command.args(variables);
        if let Some(emulator) = self.target.emulator {
            command.args([emulator, "-L", self.target.sysroot]).args(emulator_options);
        }
        command
    }

    /// Loads and relocates `file` in the loader's trace mode, which runs neither constructors nor `main`.
    fn trace_loading(&self, file: &Path, library_variable: &str, emulator_options: &[&str]) -> Output {
        let variables = [library_variable, "LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1"];
        let mut command = self.create_launcher(file, &variables, emulator_options);
        if let Execution::Open(_) = self.execution {
            command.arg(format!("{}{}", self.target.sysroot, self.target.interpreter));
        }
        capture_output(command.arg(file))
    }

    /// Loads `file`, a copy of the subject, and runs it if that is harmless. Also returns the loader's trace.
    pub fn observe(&self, file: &Path, library_path: &str) -> (Behavior, String) {
        let library_variable = format!("LD_LIBRARY_PATH={library_path}");
        let page_options = self.target.page_size_options;
        // qemu drops parts of the trace when it emulates another page size, so that run gives only a status.
        let output = self.trace_loading(file, &library_variable, &[]);
        let mut trace_status = output.status;
        if trace_status.success() && !page_options.is_empty() {
            trace_status = self.trace_loading(file, &library_variable, page_options).status;
        }
        let trace = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let mut behavior = Behavior {
            trace_status: trace_status.code(),
            trace: trace.lines().map(remove_paths).collect(),
            exit_status: None,
            stdout: String::new(),
        };
        let mut command = self.create_launcher(file, &[&library_variable], page_options);
        match &self.execution {
            Execution::None => return (behavior, trace),
            Execution::Run => command.arg(file).arg("--version"),
            Execution::Open(driver) => command.arg(driver).arg(file),
        };
        let output = capture_output(&mut command);
        behavior.exit_status = output.status.code();
        behavior.stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        (behavior, trace)
    }
}

impl Behavior {
    pub fn is_loadable(&self) -> bool {
        self.trace_status == Some(0)
    }
}

fn remove_paths(line: &str) -> String {
    static PATH_OR_ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"/[^ :)]*/|\(0x[0-9a-f]+\)").unwrap());
    PATH_OR_ADDRESS.replace_all(line, "").into_owned()
}

/// The findings of `eu-elflint`, without the indexes and addresses that an edit changes.
pub fn list_lint_findings(file: &Path) -> BTreeSet<String> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" *\b(0x[0-9a-f]+|[0-9]+)\b").unwrap());
    let output = capture_output(Command::new("eu-elflint").args(["--gnu-ld", "--quiet"]).arg(file));
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    report.lines().map(|line| NUMBER.replace_all(line, " N").into_owned()).collect()
}
