//! The executable that replaces a compiler driver in the sandbox. `build.rs` compiles it, with the standard library only.
//!
//! It passes a compilation to ccache or sccache, with its own path as the compiler, and so is called again for whatever
//! that tool runs. Either way the real driver gets the original `argv[0]`, from which it derives its name and its paths.
//! A shell script could not do that, and diecast itself starts too slowly.
#![expect(clippy::disallowed_methods, reason = "a program of its own, which reads its environment")]

mod arguments;
mod locks;
mod namespace;
mod preprocessor;
mod protocol;
mod tools;

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};

use arguments::{Compilation, UNCACHEABLE_VARIABLES};
use protocol::{HIT, JOB_DIRECTORY, RESULTS_FILE, TRAILER_LENGTH};

/// Set for the descendants of a launcher. For a call by ccache or sccache it is `PID:LOCK_FILE` of that launcher, and
/// for a call by a compiler it is empty.
const CALLER_VARIABLE: &str = "DIECAST_LAUNCHER";
const MISS: u8 = b'm';

struct Launcher {
    own_path: PathBuf,
    compiler_path: String,
}

impl Launcher {
    fn open() -> io::Result<Self> {
        let file = File::open("/proc/self/exe")?;
        let mut trailer = [0; TRAILER_LENGTH];
        file.read_exact_at(&mut trailer, file.metadata()?.len() - TRAILER_LENGTH as u64)?;
        let compiler_path = String::from_utf8_lossy(&trailer).trim_end_matches('\0').to_owned();
        Ok(Self { own_path: fs::read_link("/proc/self/exe")?, compiler_path })
    }

    /// As ccache's setting `compiler_type`, or `rustc`.
    fn get_compiler_type(&self) -> &'static str {
        let name = self.compiler_path.rsplit('/').next().unwrap_or_default();
        ["rustc", "nvcc", "clang"].into_iter().find(|kind| name.contains(kind)).unwrap_or("gcc")
    }

    /// A command for the real driver. The launchers among its descendants do nothing but run theirs.
    fn create_command(&self, invoked_name: &str, arguments: &[String]) -> Command {
        let mut command = Command::new(&self.compiler_path);
        command.arg0(invoked_name).args(arguments).env(CALLER_VARIABLE, "");
        command
    }

    fn run_compiler(&self, invoked_name: &str, arguments: &[String]) -> io::Result<ExitStatus> {
        let mut command = self.create_command(invoked_name, arguments);
        if self.get_compiler_type() == "nvcc" {
            namespace::isolate_command(&mut command)?;
        }
        command.status()
    }

    /// Replaces this process with the real driver. Returns only after an error.
    fn pass_through(&self) -> io::Error {
        let mut words = env::args_os();
        Command::new(&self.compiler_path).arg0(words.next().unwrap_or_default()).args(words).exec()
    }

    fn parse_arguments(&self, arguments: &[String]) -> Option<Compilation> {
        if self.get_compiler_type() != "rustc" {
            return arguments::parse_c_arguments(arguments);
        }
        arguments::parse_rust_arguments(arguments, |directory| {
            let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
            entries.any(|entry| entry.path().extension().is_some_and(|extension| extension == "so"))
        })
    }

    /// An error means that the compiler has not run, and that there is no result.
    fn compile_with_cache(
        &self,
        compilation: &Compilation,
        name: &str,
        arguments: &[String],
    ) -> io::Result<ExitStatus> {
        let mut command = match self.get_compiler_type() {
            "rustc" => tools::create_sccache_command()?,
            compiler_type => tools::create_ccache_command(compiler_type, name)?,
        };
        let (lock, lock_path) = locks::lock_compilation(compilation)?;
        let _slot = locks::acquire_slot();
        let caller = format!("{}:{}", process::id(), lock_path.display());
        let status = command.arg(&self.own_path).args(arguments).env(CALLER_VARIABLE, caller).status()?;
        let has_compiled = lock.metadata()?.len() > 0;
        if status.success() {
            record_result(if has_compiled { MISS } else { HIT });
        } else if !has_compiled {
            return Err(io::Error::other("the cache failed"));
        }
        Ok(status)
    }

    /// Handles a call by the script.
    fn compile(&self, name: &str, arguments: &[String]) -> io::Result<ExitStatus> {
        let Some(compilation) = self.parse_arguments(arguments) else {
            let is_nvcc = self.get_compiler_type() == "nvcc";
            return if is_nvcc { self.run_compiler(name, arguments) } else { Err(self.pass_through()) };
        };
        if compilation.is_cacheable
            && !UNCACHEABLE_VARIABLES.iter().any(|name| env::var_os(name).is_some())
            && let Ok(status) = self.compile_with_cache(&compilation, name, arguments)
        {
            return Ok(status);
        }
        let _slot = locks::acquire_slot();
        let status = self.run_compiler(name, arguments)?;
        if status.success() {
            record_result(MISS);
        }
        Ok(status)
    }

    /// Handles a call by ccache or sccache, which the launcher with `caller_id` has started.
    fn serve_tool(&self, caller_id: &str, lock_path: &str, arguments: &[String]) -> io::Result<ExitStatus> {
        let command_line = fs::read_to_string(format!("/proc/{caller_id}/cmdline"))?;
        let words: Vec<String> = command_line.split_terminator('\0').map(str::to_owned).collect();
        let (name, original_arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
        let create_command = |arguments: &[String]| self.create_command(name, arguments);
        let compiler_type = self.get_compiler_type();
        if compiler_type == "rustc" {
            // sccache also asks for the dependencies and the file names.
            let emits_code =
                arguments.iter().any(|argument| argument.ends_with(",link") || argument.ends_with(",metadata"));
            if emits_code && !arguments.iter().any(|argument| argument.starts_with("--print")) {
                fs::write(lock_path, [MISS])?;
            }
        } else if arguments.iter().any(|argument| argument == "-E") {
            let result =
                preprocessor::preprocess_source(create_command, arguments.to_vec(), original_arguments, compiler_type);
            process::exit(result.is_err().into());
        } else if arguments.iter().all(|argument| argument != "-###") && self.parse_arguments(arguments).is_some() {
            fs::write(lock_path, [MISS])?;
            // ccache adds and reorders options, and debug information can record them.
            return self.run_compiler(name, original_arguments);
        }
        Err(create_command(arguments).exec())
    }
}

fn record_result(result: u8) {
    let file = File::options().append(true).open(Path::new(JOB_DIRECTORY).join(RESULTS_FILE));
    let _ = file.and_then(|mut file| file.write_all(&[result]));
}

fn run_launcher() -> io::Result<ExitStatus> {
    let launcher = Launcher::open()?;
    let words: Option<Vec<String>> = env::args_os().map(|word| word.into_string().ok()).collect();
    let Some((name, arguments)) = words.as_deref().and_then(<[_]>::split_first) else {
        return Err(launcher.pass_through());
    };
    match env::var(CALLER_VARIABLE).as_deref().map(|caller| caller.split_once(':')) {
        Err(_) => launcher.compile(name, arguments),
        Ok(Some((caller_id, lock_path))) => launcher.serve_tool(caller_id, lock_path, arguments),
        Ok(None) => Err(launcher.pass_through()),
    }
}

fn main() {
    match run_launcher() {
        Ok(status) => process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0))),
        Err(error) => {
            eprintln!("diecast: cannot run the compiler: {error}");
            process::exit(126);
        }
    }
}
