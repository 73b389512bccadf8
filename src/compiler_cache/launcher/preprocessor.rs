//! Runs the preprocessor for ccache, and extends its output, which ccache hashes, with what that output omits.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::arguments::{depends_on_positions, records_paths};

/// The builtins whose values the preprocessor does not compute, and the pragma that can make a comment decide an error.
const POSITION_WORDS: [&str; 4] =
    ["__builtin_source_location", "__builtin_COLUMN", "__builtin_FILE", "diagnostic error"];

fn capture_output(mut command: Command) -> io::Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if output.status.success() { Ok(output.stdout) } else { Err(io::Error::other("the preprocessor failed")) }
}

/// The paths in the line markers of `text`, which have the form `# 1 "path" 3`.
fn list_marked_files(text: &str) -> BTreeSet<String> {
    let markers = text.lines().filter(|line| line.starts_with("# "));
    let paths = markers.filter_map(|line| Some(line.split_once('"')?.1.rsplit_once('"')?.0));
    // Others are pseudo-files such as `<built-in>`, and the working directory.
    paths.filter(|path| !path.starts_with('<') && !path.ends_with('/')).map(str::to_owned).collect()
}

/// The prerequisites of the make rule `text`.
fn list_prerequisites(text: &str) -> BTreeSet<String> {
    let lines = text.lines().map(|line| line.split_once(" : ").map_or(line, |(_, rest)| rest));
    let paths = lines.map(|line| line.trim_end_matches('\\').trim().replace("\\ ", " "));
    paths.filter(|path| !path.is_empty()).collect()
}

/// Whether `text` has the assembler's `.include` or `.incbin`, whose file no dependency list has.
fn includes_assembly(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains(".incbin")
        || text
            .match_indices(".include")
            .any(|(index, word)| text[index + word.len()..].trim_start().starts_with(['"', '\\']))
}

fn hash_files(paths: &BTreeSet<String>, hasher: &mut DefaultHasher) -> io::Result<()> {
    for path in paths {
        match fs::read(path) {
            // `#line` can name a file that does not exist. An escaped name was not decoded.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.contains('\\') => path.hash(hasher),
            contents => (path, contents?).hash(hasher),
        }
    }
    Ok(())
}

/// Runs ccache's call with `arguments`, which include `-E`. `original_arguments` are those of the compilation. After an
/// error, ccache compiles without its cache.
pub fn preprocess_source(
    create_command: impl Fn(&[String]) -> Command,
    mut arguments: Vec<String>,
    original_arguments: &[String],
    compiler_type: &str,
) -> io::Result<()> {
    let output_index = arguments.windows(2).position(|pair| pair[0] == "-o");
    let output_path = output_index.and_then(|index| arguments.drain(index..index + 2).next_back());
    let mut output = capture_output(create_command(&arguments))?;
    let text = String::from_utf8_lossy(&output);
    if includes_assembly(&text) {
        return Err(io::Error::other("the source includes an assembly file"));
    }
    let mut hasher = DefaultHasher::new();
    // clang names a lambda or an anonymous type after its line and column.
    let is_clang = compiler_type == "clang";
    if compiler_type == "nvcc" {
        // `-E` gives one of nvcc's passes, and `-M` covers all of them.
        arguments.retain(|argument| argument != "-E");
        arguments.push("-M".to_owned());
        let rule = capture_output(create_command(&arguments))?;
        hash_files(&list_prerequisites(&String::from_utf8_lossy(&rule)), &mut hasher)?;
        let variables = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"].map(env::var_os);
        (original_arguments, variables, env::current_dir()?).hash(&mut hasher);
    } else if is_clang
        || depends_on_positions(original_arguments)
        || POSITION_WORDS.iter().any(|name| text.contains(name))
    {
        hash_files(&list_marked_files(&text), &mut hasher)?;
        // ccache ignores the values of these options.
        let has_debug_paths = records_paths(original_arguments);
        let is_mapping =
            |word: &&String| word.contains("prefix-map") && (has_debug_paths || !word.starts_with("-fdebug-"));
        let mappings: Vec<_> = arguments.iter().chain(original_arguments).filter(is_mapping).collect();
        (mappings, env::current_dir()?, env::var_os("PWD")).hash(&mut hasher);
    }
    writeln!(output, "\n/* {:x} */", hasher.finish())?;
    match output_path {
        Some(path) => fs::write(path, output),
        None => io::stdout().write_all(&output),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_from_line_markers_and_rules() {
        let expected = BTreeSet::from(["a b.c", "include/a.h"].map(str::to_owned));
        let text = "# 0 \"a b.c\"\n# 1 \"/work//\"\n# 0 \"<built-in>\"\n# 1 \"include/a.h\" 1 3\nchar *a = \"x\";\n";
        assert_eq!(list_marked_files(text), expected);
        assert_eq!(list_prerequisites("a.o : a\\ b.c \\\n    include/a.h\n"), expected);
    }

    #[test]
    fn a_member_named_include_is_no_directive() {
        assert!(includes_assembly("asm(\".include \\\"a.s\\\"\");"));
        assert!(includes_assembly("asm(\".INCBIN\\t\\\"data\\\"\");"));
        assert!(!includes_assembly("options.include = 1; a.includes(\"x\");"));
    }
}
