//! Runs a recipe's script in activated environments. Values are passed as variables, never as shell code.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::access::{Access, read_variables};
use super::activation::generate_activation_script;
use super::manifest::Manifest;
use super::{InstalledEnvironment, RECIPE_DIRECTORY, WORK_DIRECTORY, quote_shell_word};
use crate::fs;
use crate::model::{HostEnvironment, Platforms, Script, substitute_late_variables, test_variables};
use crate::sandbox::{Command, Emulator, Sandbox, Workspace};

/// The directory of the generated scripts, relative to the sandbox root.
const SCRIPTS_DIRECTORY: &str = "scripts";

/// Each variable that contains a `major.minor` version, with the name of its host package.
const VERSION_VARIABLES: [(&str, &str); 5] =
    [("PY_VER", "python"), ("NPY_VER", "numpy"), ("PERL_VER", "perl"), ("R_VER", "r-base"), ("LUA_VER", "lua")];

/// The name of an interpreter's package, one of its variables, and that variable's path in the prefix.
const INTERPRETER_VARIABLES: [(&str, &str, &str); 8] = [
    ("python", "PYTHON", "bin/python"),
    ("perl", "PERL", "bin/perl"),
    ("r-base", "R", "bin/R"),
    ("r-base", "R_USER", "Libs/R"),
    ("mro-base", "R", "bin/R"),
    ("mro-base", "R_USER", "Libs/R"),
    ("lua", "LUA", "bin/lua"),
    ("lua", "LUA_INCLUDE_DIR", "include"),
];

pub struct Shell<'a> {
    pub sandbox: &'a Sandbox,
    /// Activated in order, so the last comes first in `PATH`.
    pub envs: Vec<&'a InstalledEnvironment>,
    pub variables: BTreeMap<String, String>,
    pub access: Access,
    pub emulator: Option<Emulator>,
    /// Shell code that runs after activation and before the script.
    pub prologue: String,
    /// Shell code that runs after the script, in the same shell.
    pub epilogue: String,
    /// The bash of the build environment if that has one, and otherwise the system's.
    bash: String,
}

impl<'a> Shell<'a> {
    /// A shell with the variables that builds and tests share. `build` may be the same environment as `host`.
    pub fn new(
        sandbox: &'a Sandbox,
        host: &'a InstalledEnvironment,
        build: &'a InstalledEnvironment,
        platforms: Platforms,
        subdir: Subdir,
        access: Access,
    ) -> Self {
        let prefix = sandbox.get_sandbox_path(&host.prefix_directory);
        let architecture = platforms.host.as_str().trim_start_matches("linux-");
        let target_platform = if subdir == Subdir::NoArch { subdir } else { platforms.host };
        let mut variables = vec![
            ("PREFIX", prefix.clone()),
            ("CONDA_DEFAULT_ENV", prefix.clone()),
            ("BUILD_PREFIX", sandbox.get_sandbox_path(&build.prefix_directory)),
            ("SRC_DIR", sandbox.get_sandbox_path(WORK_DIRECTORY)),
            ("RECIPE_DIR", sandbox.get_sandbox_path(RECIPE_DIRECTORY)),
            ("BUILD_DIR", sandbox.root().display().to_string()),
            ("CONDA_BUILD", "1".to_owned()),
            ("SUBDIR", subdir.to_string()),
            ("target_platform", target_platform.to_string()),
            ("host_platform", platforms.host.to_string()),
            ("build_platform", platforms.build.to_string()),
            ("ARCH", architecture.to_owned()),
            ("SHLIB_EXT", ".so".to_owned()),
            ("CMAKE_GENERATOR", "Unix Makefiles".to_owned()),
            ("PKG_CONFIG_PATH", format!("{prefix}/lib/pkgconfig")),
            ("PYTHONNOUSERSITE", "1".to_owned()),
            ("BUILD", format_build_triplet(platforms.build)),
            ("CONDA_BUILD_CROSS_COMPILATION", u8::from(platforms.is_cross()).to_string()),
            ("LD_RUN_PATH", format!("{prefix}/lib")),
            ("NPY_DISTUTILS_APPEND_FLAGS", "1".to_owned()),
        ];
        variables.extend(list_language_variables(&host.manifest, &prefix));
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let envs = [host, build].into_iter().unique_by(|env| &env.prefix_directory).collect();
        let is_native = build.prefix_directory != host.prefix_directory || !platforms.is_cross();
        let bash = if is_native && build.contains_path("bin/bash") {
            format!("{}/bin/bash", sandbox.get_sandbox_path(&build.prefix_directory))
        } else {
            "/bin/bash".to_owned()
        };
        let mut shell = Self {
            sandbox,
            envs,
            variables,
            access,
            emulator: None,
            prologue: String::new(),
            epilogue: String::new(),
            bash,
        };
        for package_name in host.manifest.versions.keys() {
            shell.set_interpreter_variables(package_name);
        }
        shell
    }

    /// Sets the variables that locate the interpreter `package_name` in the prefix, if it is one. A configure script
    /// takes such a variable as the user's choice, so it must not name an executable that does not exist.
    pub fn set_interpreter_variables(&mut self, package_name: &str) {
        for (name, path) in list_interpreter_variables(&self.variables["PREFIX"], |name| name == package_name) {
            self.variables.insert(name, path);
        }
    }

    pub fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.variables.insert(name.to_owned(), value.to_string());
    }

    /// Adds those of `variables` that are not set yet.
    pub fn set_default_variables(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        for (name, value) in variables {
            self.variables.entry(name).or_insert(value);
        }
    }

    /// Writes `script` and its wrapper into `workspace`, and returns the command that runs them.
    pub fn prepare_command(
        &self,
        workspace: &Workspace,
        script: &Script,
        host_environment: &HostEnvironment,
    ) -> Result<Command> {
        let mut command = Command {
            emulator: self.emulator.clone(),
            working_directory: WORK_DIRECTORY.to_owned(),
            ..self.access.to_command()
        };
        let mut variables = self.collect_script_variables(script, host_environment);
        variables.append(&mut command.variables);
        let wrapper_path = self.write_wrapper(workspace, script, &variables)?;
        command.arguments = vec![self.bash.clone(), wrapper_path];
        command.variables = variables;
        Ok(command)
    }

    /// The shell's variables, overridden by those that `script` sets or takes from `host_environment`.
    fn collect_script_variables(
        &self,
        script: &Script,
        host_environment: &HostEnvironment,
    ) -> BTreeMap<String, String> {
        let mut variables = self.variables.clone();
        for (name, value) in &script.env {
            variables.insert(name.clone(), substitute_placeholders(value, &self.variables));
        }
        let passed_names = script.passed_variables.iter().chain(&script.secrets).map(String::as_str);
        variables.extend(read_variables(host_environment, passed_names));
        variables
    }

    /// Writes `script`, the activation script, and a wrapper that runs both. Returns the wrapper's sandbox path.
    fn write_wrapper(
        &self,
        workspace: &Workspace,
        script: &Script,
        variables: &BTreeMap<String, String>,
    ) -> Result<String> {
        let interpreter_name = script.interpreter.as_deref().map(|name| substitute_placeholders(name, variables));
        let Interpreter { command, extension } = Interpreter::from_name(interpreter_name.as_deref())?;
        let content = substitute_placeholders(&script.content, variables);
        let script_path = self.write_script(workspace, &format!("script.{extension}"), &content)?;
        let activation = generate_activation_script(self.sandbox, &self.envs)? + &self.prologue;
        let activation_path = quote_shell_word(&self.write_script(workspace, "activate.sh", &activation)?)?;
        let change_directory = match &script.cwd {
            Some(cwd) => {
                // A relative `cwd` is relative to the prefix, as in rattler-build.
                let directory = Path::new(&variables["PREFIX"]).join(substitute_placeholders(cwd, variables));
                format!("cd {}\n", quote_shell_word(&directory.to_string_lossy())?)
            }
            None => String::new(),
        };
        // A debugging shell starts in the same directory.
        self.write_script(workspace, "enter.sh", &change_directory)?;
        let mut words = vec![command, quote_shell_word(&script_path)?];
        for argument in list_backend_arguments(script) {
            words.push(quote_shell_word(&substitute_placeholders(&argument, variables))?);
        }
        // The trace has its own file descriptor, so that it is not part of the output that the script captures.
        let wrapper = format!(
            "#!/bin/bash\n\
             . {activation_path}\n\
             set -e\n\
             {change_directory}\
             exec 19>&2\n\
             BASH_XTRACEFD=19\n\
             set -x\n\
             {invocation}\n\
             {epilogue}",
            invocation = words.join(" "),
            epilogue = self.epilogue,
        );
        self.write_script(workspace, "run.sh", &wrapper)
    }

    /// Writes an executable file into the scripts directory of `workspace`. Returns its sandbox path.
    fn write_script(&self, workspace: &Workspace, file_name: &str, content: &str) -> Result<String> {
        let path = Path::new(SCRIPTS_DIRECTORY).join(file_name);
        fs::write(&workspace.upper_directory().join(&path), format!("{content}\n"), true)?;
        Ok(self.sandbox.get_sandbox_path(path))
    }
}

struct Interpreter {
    /// Shell code that runs the script whose path follows it.
    command: String,
    extension: &'static str,
}

impl Interpreter {
    /// `name` is the `interpreter` of a recipe's script. The default is bash.
    fn from_name(name: Option<&str>) -> Result<Self> {
        let (command, extension) = match name {
            None | Some("bash") => (".", "sh"),
            Some("python") => ("python", "py"),
            Some("rscript") => ("Rscript", "R"),
            Some("nodejs") => ("node", "js"),
            Some("nushell" | "nu") => ("nu", "nu"),
            Some("powershell") => ("pwsh -File", "ps1"),
            Some(command_line) => {
                let words: Vec<String> = command_line.split_whitespace().map(quote_shell_word).try_collect()?;
                return Ok(Self { command: words.join(" "), extension: "script" });
            }
        };
        Ok(Self { command: command.to_owned(), extension })
    }
}

fn list_interpreter_variables(prefix: &str, is_selected: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
    let selected = INTERPRETER_VARIABLES.iter().filter(|(package_name, _, _)| is_selected(package_name));
    selected.map(|(_, name, path)| ((*name).to_owned(), format!("{prefix}/{path}"))).collect()
}

/// Substitutes `variables` for the placeholders of a template. One that names an interpreter always has a value.
fn substitute_placeholders(text: &str, variables: &BTreeMap<String, String>) -> String {
    let interpreters = list_interpreter_variables(&variables["PREFIX"], |_| true);
    substitute_late_variables(&substitute_late_variables(text, variables), &interpreters)
}

/// The default of `BUILD`, which the activation of a compiler replaces.
fn format_build_triplet(build_platform: Subdir) -> String {
    let machine = build_platform.arch().map_or("", |architecture| architecture.as_str());
    let distribution = if machine == "x86_64" { "cos6" } else { "cos7" };
    format!("{}-conda_{distribution}-linux-gnu", machine.replace("ppc", "powerpc"))
}

/// The variables that describe the language runtimes in `manifest`, which are installed at `prefix`.
fn list_language_variables(manifest: &Manifest, prefix: &str) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    for (variable, package_name) in VERSION_VARIABLES {
        if let Some(version) = manifest.versions.get(package_name) {
            variables.push((variable, version.split('.').take(2).join(".")));
        }
    }
    if let Some(python) = manifest.find_python() {
        let site_packages = Path::new(prefix).join(&python.site_packages_path);
        let (major, minor) = python.short_version;
        variables.extend([
            ("SP_DIR", site_packages.display().to_string()),
            ("STDLIB_DIR", site_packages.parent().unwrap_or(&site_packages).display().to_string()),
            ("PY3K", u8::from(major >= 3).to_string()),
            ("CONDA_PY", format!("{major}{minor}")),
        ]);
    }
    variables
}

/// The command-line arguments of `script` if it is a backend test, and otherwise none.
fn list_backend_arguments(script: &Script) -> Vec<String> {
    if !script.env.contains_key(test_variables::BACKEND) {
        return Vec::new();
    }
    script.env.get(test_variables::ARGUMENTS).and_then(|arguments| shlex::split(arguments)).unwrap_or_default()
}
