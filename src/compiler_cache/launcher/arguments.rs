//! Decides from a compiler's arguments whether a call is a compilation, and what its result depends on.

use std::path::Path;

/// The languages that the preprocessor reads.
const SOURCE_EXTENSIONS: [&str; 8] = ["c", "cc", "cpp", "cxx", "c++", "C", "S", "cu"];
/// With one of these, a call creates no object, or uses files or text that neither the preprocessor nor ccache reports.
const UNCACHEABLE_PREFIXES: &str = "-E -### -B -Wa, -Xassembler -Xclang -mllvm -specs --specs --config -wrapper -aux-info \
    -save-temps -fsyntax-only -fmodule -fplugin -fpass-plugin -fdump -fopt-info -fsave-optimization -foptimization-record \
    -ftime-trace -fcallgraph-info -fdebug-macro -frecord -grecord-command-line /dev/ /proc/";
/// The options of the assembler that name no file.
const HARMLESS_PREFIXES: &str = "-Wa,--noexecstack -Wa,-m -Wa,--gdwarf";
/// With one of these, the object records columns and mapped paths, which preprocessing discards.
const RECORDING_PREFIXES: &str = "-g -Wa,--g -flto -fsanitize -fprofile -ftest-coverage --coverage -fcoverage";
/// With one of these, the result can depend on columns or comments only.
const POSITION_PREFIXES: &str = "-Werror -pedantic-errors -fopenmp -fopenacc";
/// These select other programs, or write other files.
pub const UNCACHEABLE_VARIABLES: [&str; 6] = [
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "GCC_COMPARE_DEBUG",
    "CCC_OVERRIDE_OPTIONS",
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
];
/// The probes of autoconf, CMake and meson, which compile faster than a cache answers.
const PROBE_MARKERS: [&str; 3] = ["conftest.", "CMakeFiles/cmTC_", "/meson-private/"];
/// Where diecast and cargo put the crates of registries and repositories, which never change.
const DEPENDENCY_DIRECTORIES: [&str; 3] = ["/diecast/vendor/", "/registry/src/", "/git/checkouts/"];

#[derive(Debug, PartialEq)]
pub struct Compilation {
    pub source: String,
    /// The name of the output file, without its directory.
    pub output_name: String,
    pub is_cacheable: bool,
}

/// The values of `option`, which is followed by `=` or is an argument of its own.
fn list_values<'a>(arguments: &'a [String], option: &'a str) -> impl Iterator<Item = &'a str> {
    arguments.iter().enumerate().filter_map(move |(index, argument)| match argument.strip_prefix(option)? {
        "" => arguments.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

fn find_source<'a>(arguments: &'a [String], extensions: &[&str]) -> Option<&'a String> {
    let has_extension =
        |argument: &&String| argument.rsplit_once('.').is_some_and(|(_, own)| extensions.contains(&own));
    arguments.iter().filter(|argument| !argument.starts_with('-')).find(has_extension)
}

/// `prefixes` are separated by spaces.
fn has_prefix(argument: &str, prefixes: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| argument.starts_with(prefix))
}

/// `arguments`, and the words of the response files among them, which is enough to classify a call.
fn expand_response_files(arguments: &[String]) -> Vec<String> {
    let texts = arguments.iter().filter_map(|argument| std::fs::read_to_string(argument.strip_prefix('@')?).ok());
    let split_words =
        |text: String| Vec::from_iter(text.split_whitespace().map(|word| word.trim_matches(['"', '\'']).to_owned()));
    arguments.iter().cloned().chain(texts.flat_map(split_words)).collect()
}

fn is_uncacheable_option(argument: &str) -> bool {
    let is_harmless = has_prefix(argument, HARMLESS_PREFIXES) && argument.matches(',').count() == 1;
    let names_file =
        argument.starts_with("-f") && argument.split_once('=').is_some_and(|(_, value)| Path::new(value).is_file());
    (has_prefix(argument, UNCACHEABLE_PREFIXES) && !is_harmless) || names_file
}

/// `None` for a call of gcc, clang or nvcc that links, preprocesses, prints information or probes a feature.
pub fn parse_c_arguments(arguments: &[String]) -> Option<Compilation> {
    arguments.iter().find(|argument| ["-c", "-dc", "--compile", "--device-c"].contains(&argument.as_str()))?;
    if arguments.iter().any(|argument| PROBE_MARKERS.iter().any(|marker| argument.contains(marker))) {
        return None;
    }
    let output = Path::new(list_values(arguments, "-o").last().unwrap_or_default());
    Some(Compilation {
        source: find_source(arguments, &SOURCE_EXTENSIONS)?.clone(),
        output_name: output.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        // ccache would replace an output that is a symlink.
        is_cacheable: !output.is_symlink()
            && !expand_response_files(arguments).iter().any(|word| is_uncacheable_option(word)),
    })
}

/// Whether the object can change with the text of a source file although the preprocessor's output does not.
pub fn depends_on_positions(arguments: &[String]) -> bool {
    records_paths(arguments)
        || expand_response_files(arguments).iter().any(|argument| has_prefix(argument, POSITION_PREFIXES))
}

/// Whether the object can depend on `-fdebug-prefix-map`, which has the package's version.
pub fn records_paths(arguments: &[String]) -> bool {
    expand_response_files(arguments).iter().any(|argument| has_prefix(argument, RECORDING_PREFIXES))
}

/// `None` for a call of rustc that compiles no file. `has_macros` says whether a directory of dependencies contains a
/// procedural macro, which can read files that rustc does not report.
pub fn parse_rust_arguments(arguments: &[String], has_macros: impl Fn(&Path) -> bool) -> Option<Compilation> {
    let source = find_source(arguments, &["rs"])?.clone();
    let output_name = list_values(arguments, "--crate-name").next()?.to_owned();
    let crate_types: Vec<_> = list_values(arguments, "--crate-type").collect();
    let is_dependency = DEPENDENCY_DIRECTORIES.iter().any(|directory| source.contains(directory));
    let search_paths: Vec<_> = list_values(arguments, "-L").map(|value| value.strip_prefix("dependency=")).collect();
    let may_use_macro = list_values(arguments, "--extern").any(|value| value.ends_with(".so"))
        || search_paths.iter().flatten().any(|directory| has_macros(Path::new(directory)));
    // `#[link]` can bundle a static library from any other search path.
    let may_link = search_paths.contains(&None)
        || arguments
            .iter()
            .any(|argument| argument.starts_with("-l") || (argument.starts_with("-L") && argument != "-L"));
    let is_cacheable = matches!(crate_types[..], ["lib" | "rlib"])
        && !arguments.iter().any(|argument| has_prefix(argument, "incremental= -Cincremental= @"))
        && !may_link
        && (is_dependency || !may_use_macro);
    Some(Compilation { source, output_name, is_cacheable })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn only_a_c_call_that_creates_an_object_is_cacheable() {
        for (command_line, expected) in [
            ("-O2 -c a.c -o out/a.o", Some(true)),
            ("-dc kernel.cu", Some(true)),
            ("-c a.cpp -fmodules-ts", Some(false)),
            ("-c a.c -Wa,--noexecstack", Some(true)),
            ("-c a.c -Wa,--noexecstack,@options", Some(false)),
            ("-c a.c -B tools", Some(false)),
            ("-c a.c -fopt-info-all=report", Some(false)),
            ("-c a.c -include /dev/fd/63", Some(false)),
            ("-c a.c -fsanitize-ignorelist=Cargo.toml", Some(false)),
            ("-c conftest.c", None),
            ("-c a.s", None),
            ("-c a.f90", None),
            ("a.c -o a", None),
            ("-x c -c -", None),
            ("--version", None),
        ] {
            let actual = parse_c_arguments(&split_words(command_line)).map(|compilation| compilation.is_cacheable);
            assert_eq!(actual, expected, "{command_line}");
        }
    }

    #[test]
    fn a_local_crate_that_may_use_a_macro_is_not_cacheable() {
        for (options, expected) in [
            ("--crate-type lib -L dependency=plain", true),
            ("--crate-type=lib -L dependency=macros", false),
            ("--crate-type lib -L dependency=macros --cap-lints allow", false),
            ("--crate-type lib --extern a=liba.so", false),
            ("--crate-type lib -L native=out", false),
            ("--crate-type bin", false),
            ("--crate-type lib --crate-type cdylib", false),
            ("--crate-type lib -l static=z", false),
            ("--crate-type lib -C incremental=directory", false),
        ] {
            let arguments = split_words(&format!("--crate-name a src/lib.rs {options}"));
            let compilation = parse_rust_arguments(&arguments, |directory| directory == Path::new("macros")).unwrap();
            assert_eq!(compilation.is_cacheable, expected, "{options}");
        }
    }
}
