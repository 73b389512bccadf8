//! Lowers meta.yaml's `test` section and the `run_test.*` files to one script, as they share one
//! environment and one directory.

use anyhow::Result;

use super::outputs::{Output, Role};
use super::script::ScriptVariables;
use crate::diagnostic::Span;
use crate::model::{Dependency, Globs, PathFilter, Requirement, Test, TestKind};
use crate::recipe::backends;
use crate::recipe::directory::RecipeDirectory;
use crate::recipe::scope::Scope;
use crate::recipe::sections::{self, list_items, read_globs};
use crate::yaml::{Fields, Node};

/// The language of a test script. Scripts run in the order of these variants.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Language {
    Python,
    Perl,
    Lua,
    R,
    Shell,
}

impl Language {
    const ALL: [Self; 5] = [Self::Python, Self::Perl, Self::R, Self::Lua, Self::Shell];

    fn from_package_name(name: &str) -> Self {
        match name.split_once('-') {
            Some(("perl", _)) => Self::Perl,
            Some(("r", _)) => Self::R,
            Some(("lua", _)) => Self::Lua,
            _ => Self::Python,
        }
    }

    fn get_extension(self) -> &'static str {
        match self {
            Self::Python => "py",
            Self::Perl => "pl",
            Self::R => "r",
            Self::Lua => "lua",
            Self::Shell => "sh",
        }
    }

    fn get_command(self) -> &'static str {
        match self {
            Self::Python => "python -s",
            Self::Perl => "perl",
            Self::R => "Rscript",
            Self::Lua => "lua",
            Self::Shell => "bash -ex",
        }
    }

    /// The packages that provide the interpreter. The first is the default.
    fn list_packages(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["python"],
            Self::Perl => &["perl"],
            Self::R => &["r-base", "mro-base"],
            Self::Lua => &["lua"],
            Self::Shell => &[],
        }
    }

    fn format_import(self, module: &str) -> String {
        match self {
            // conda-build compares the versions without their trailing zeros, unless the import has arguments.
            Self::Perl if module.contains(' ') => format!("use {module};\n"),
            Self::Perl => format!(
                "use {module};\n\
                 if (defined(my $actual = {module}->VERSION)) {{\n\
                 die \"expected version $ENV{{PKG_VERSION}}, found $actual\" \
                 if $actual =~ s/0+$//r ne $ENV{{PKG_VERSION}} =~ s/0+$//r;\n}}\n"
            ),
            Self::R => format!("library({module})\n"),
            Self::Lua => format!("require {module:?}\n"),
            Self::Python | Self::Shell => format!("import {module}\n"),
        }
    }
}

struct TestScript {
    language: Language,
    text: String,
}

pub struct TestRequirements<'a> {
    /// `test.requires`.
    pub declared: Vec<Requirement>,
    /// The run requirements of the package.
    pub run: &'a [Requirement],
}

impl TestRequirements<'_> {
    /// The declared requirements, and the interpreter of each of `scripts` that no requirement names.
    fn add_interpreters(self, scripts: &[TestScript], span: &Span) -> Vec<Requirement> {
        let mut requirements = self.declared;
        for script in scripts {
            let packages = script.language.list_packages();
            let mut names = requirements.iter().chain(self.run).map(|item| item.dependency.get_package_name());
            if let Some(default) = packages.first()
                && !names.any(|name| packages.contains(&name.as_str()))
            {
                requirements
                    .push(Requirement { dependency: Dependency::Spec((*default).to_owned()), span: span.clone() });
            }
        }
        requirements
    }
}

pub fn read_tests(
    fields: &mut Fields,
    output: &Output,
    package_name: &str,
    requirements: TestRequirements,
    variables: &ScriptVariables,
    scope: &Scope,
    warnings: &mut Vec<String>,
) -> Result<Vec<Test>> {
    let mut scripts = create_import_scripts(fields.get("imports"), package_name)?;
    if let Some(node) = fields.get("script") {
        scripts.extend(read_named_script(node, &scope.directory)?);
    } else if output.role != Role::Subpackage {
        scripts.extend(read_default_scripts(&scope.directory)?);
    }
    let span = &output.body.get("test").unwrap_or(&output.body).span;
    let requirements = requirements.add_interpreters(&scripts, span);
    // `conda inspect` needs conda-build's own installation. The link checks report the same problems.
    let (inspections, commands): (Vec<_>, Vec<_>) =
        fields.get_strings("commands")?.into_iter().partition(|line| line.starts_with("conda inspect "));
    if !inspections.is_empty() {
        warnings.push(format!("the `conda inspect` commands in the tests of `{package_name}` are not run"));
    }
    let mut commands = commands.join("\n");
    // The commands continue `run_test.sh`, so they see its variables and its working directory.
    if let Some(script) = scripts.iter_mut().find(|script| script.language == Language::Shell)
        && !commands.is_empty()
    {
        script.text += &format!("\n{}", std::mem::take(&mut commands));
    }
    let content = format_script_commands(scripts)? + &commands;
    let source_files = PathFilter::from_include(read_globs(fields.get("source_files"), Globs::from_shell_patterns)?);
    let recipe_files = PathFilter::from_include(read_globs(fields.get("files"), compile_at_any_depth)?);
    let mut tests = Vec::new();
    if !content.trim().is_empty() {
        let script = variables.create_script(content);
        let kind = TestKind::Script { script, source_files, recipe_files, installs_files: false };
        // An import with a language of its own is a map.
        let is_python = |_: &_| Language::from_package_name(package_name) == Language::Python;
        let modules = fields.iter_items("imports").filter(is_python).filter_map(|node| node.expect_str().ok());
        let script_imports = modules.map(str::to_owned).collect();
        let test = Test { kind, run: requirements, build: Vec::new(), script_imports };
        tests = backends::expand_backends(test, fields, scope, Globs::from_shell_patterns)?;
    }
    for spec in fields.get_strings("downstreams")? {
        tests.push(Test::new(TestKind::Downstream(spec)));
    }
    Ok(tests)
}

/// conda-build looks for each pattern of `test.files` in every directory of the recipe.
fn compile_at_any_depth(patterns: Vec<String>) -> Result<Globs> {
    Globs::from_shell_patterns(patterns)?.map_patterns(|pattern| match pattern.trim_start_matches("./") {
        "" | "." => pattern.to_owned(),
        relative => format!("**/{relative}"),
    })
}

/// Reads the file that `node` names. Returns `None` for a Windows batch file.
fn read_named_script(node: &Node, directory: &RecipeDirectory) -> Result<Option<TestScript>> {
    let name = node.expect_str()?;
    let extension = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    if extension == "bat" {
        return Ok(None);
    }
    let language = Language::ALL.into_iter().find(|language| language.get_extension() == extension);
    let text = sections::read_script_file(directory, name, node)?;
    Ok(Some(TestScript { language: language.unwrap_or(Language::Shell), text }))
}

fn read_default_scripts(directory: &RecipeDirectory) -> Result<Vec<TestScript>> {
    let mut scripts = Vec::new();
    for language in Language::ALL {
        if let Some(file) = directory.read_if_present(&format!("run_test.{}", language.get_extension()))? {
            scripts.push(TestScript { language, text: file.text.clone() });
        }
    }
    Ok(scripts)
}

/// Shell commands that write and run each of `scripts`. Scripts of one language are not concatenated, because
/// `from __future__` must come before any other import.
fn format_script_commands(mut scripts: Vec<TestScript>) -> Result<String> {
    scripts.sort_by_key(|script| script.language);
    let mut commands = String::new();
    for TestScript { language, text } in scripts {
        let file_name = format!("run_test.{}", language.get_extension());
        commands += &format!("printf %s {} > {file_name}\n", shlex::try_quote(&text)?);
        commands += &format!("{} {file_name}\n", language.get_command());
    }
    Ok(commands)
}

/// Scripts that import the modules in `list`. `package_name` implies the language, unless an item has `lang`.
fn create_import_scripts(list: Option<&Node>, package_name: &str) -> Result<Vec<TestScript>> {
    const LANGUAGE_NAMES: [(&str, Language); 4] =
        [("python", Language::Python), ("perl", Language::Perl), ("r", Language::R), ("lua", Language::Lua)];

    let mut scripts: Vec<TestScript> = Vec::new();
    for item in list_items(list) {
        let (language, modules) = match (item.get("lang"), item.get("imports")) {
            (Some(language), Some(modules)) => (language.expect_choice(&LANGUAGE_NAMES)?, modules),
            _ => (Language::from_package_name(package_name), item),
        };
        for module in modules.expect_strings()? {
            let statement = language.format_import(&module);
            match scripts.last_mut() {
                Some(script) if script.language == language => script.text += &statement,
                _ => scripts.push(TestScript { language, text: statement }),
            }
        }
    }
    Ok(scripts)
}
