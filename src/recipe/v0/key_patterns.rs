//! The patterns by which conda-build decides that a line uses a variant key.

use std::collections::BTreeSet;

use regex::regex;

use crate::model::Variant;

pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// conda-build searches lines with their dashes replaced, so it never finds a key that has one.
fn find_known_key<'a>(variant: &'a Variant, key: &str) -> Option<&'a str> {
    variant.get_key_value(key).map(|(key, _)| key.as_str()).filter(|key| !key.contains('-'))
}

/// The keys that the selector of `line` uses, whether it is true or false.
pub fn find_selector_keys<'a>(line: &str, variant: &'a Variant) -> Vec<&'a str> {
    let Some((before, rest)) = line.split_once('[') else { return Vec::new() };
    // The bracket must follow one white space character, and a `#` may only directly precede that.
    let content = before.strip_suffix(char::is_whitespace).map(|text| text.strip_suffix('#').unwrap_or(text));
    if content.is_none_or(|text| text.contains('#')) {
        return Vec::new();
    }
    let selector = rest.split_inclusive(']').next().unwrap_or_default();
    let words = selector.split_inclusive(|character| !is_word_character(character));
    let is_terminator = |character: char| character.is_whitespace() || "=<>!]".contains(character);
    let keys = words.filter_map(|word| find_known_key(variant, word.strip_suffix(is_terminator)?)).collect();
    add_sysroot_key(keys, variant)
}

/// The keys that the selected line `line` uses.
pub fn find_content_keys<'a>(line: &str, variant: &'a Variant) -> Vec<&'a str> {
    let mut keys = Vec::new();
    if let Some(name) = parse_bare_requirement(line) {
        keys.extend(find_known_key(variant, &name.replace('-', "_")));
    }
    if line.contains("compiler(") || line.contains("stdlib(") {
        for captures in regex!(r#"\{\s*(compiler|stdlib)\(['"]([\w.+-]+)['"]"#).captures_iter(line) {
            let (_, [role, language]) = captures.extract();
            keys.extend(find_known_key(variant, &format!("{language}_{role}")));
            keys.extend(find_known_key(variant, &format!("{language}_{role}_version")));
        }
    }
    for (offset, _) in line.match_indices('{') {
        keys.extend(find_expression_key(&line[offset + 1..], variant));
    }
    if line.contains("{%") {
        keys.extend(find_statement_keys(line, variant));
    }
    if line.contains("cdt(") && regex!(r"\{\{\s*cdt\(").is_match(line) {
        keys.extend(variant.keys().map(String::as_str).filter(|key| key.starts_with("cdt_")));
    }
    add_sysroot_key(keys, variant)
}

/// The key that `text` starts with, or passes to a pin function. `text` is the rest of a line after a `{`.
fn find_expression_key<'a>(text: &str, variant: &'a Variant) -> Option<&'a str> {
    let mut text = text.trim_start();
    if text.starts_with("pin_")
        && let Some(call) = regex!(r#"^pin_[a-z]+\(\s*['"]"#).find(text)
    {
        text = &text[call.end()..];
    }
    // The character after the name is not part of the closing braces, so `{{mpi}}` is missed.
    let (name, rest) = text.split_once(|character| !is_word_character(character))?;
    let key = find_known_key(variant, name)?;
    rest.contains("}}").then_some(key)
}

/// The keys in the `for`, `set` and `if` statements of `line`.
fn find_statement_keys<'a>(line: &str, variant: &'a Variant) -> Vec<&'a str> {
    let mut keys = Vec::new();
    if let Some(captures) = regex!(r"\{%\s*for\s*.*\s*in\s*(\w+)[^%]*%\}").captures(line) {
        keys.extend(find_known_key(variant, &captures[1]));
    }
    if let Some(captures) = regex!(r"\{%\s*set[^=]*=(.*)%\}").captures(line) {
        let words =
            list_searched_parts(&captures[1]).flat_map(|part| part.split(|character| !is_word_character(character)));
        keys.extend(words.filter_map(|word| find_known_key(variant, word)));
    }
    // In a condition, a key counts even as a substring of a longer name.
    if let Some(captures) = regex!(r"\{%\s*(?:el)?if(.*)%\}").captures(line) {
        let parts: Vec<&str> = list_searched_parts(&captures[1]).collect();
        let substrings = variant.keys().filter(|key| parts.iter().any(|part| part.contains(key.as_str())));
        keys.extend(substrings.filter_map(|key| find_known_key(variant, key)));
    }
    keys
}

/// The parts of `statement` in which a key counts: those with no other `%` between them and a `%}`.
fn list_searched_parts(statement: &str) -> impl Iterator<Item = &str> {
    statement.split("%}").filter_map(|tag| tag.rsplit('%').next())
}

/// The name in a list item that has no version.
fn parse_bare_requirement(line: &str) -> Option<&str> {
    let item = line.strip_prefix(char::is_whitespace)?.trim_start().strip_prefix('-')?;
    let item = item.strip_prefix(char::is_whitespace)?.trim();
    let (name, rest) = item.split_once(char::is_whitespace).unwrap_or((item, ""));
    (rest.is_empty() || rest.trim_start().starts_with(['[', '#'])).then_some(name)
}

fn add_sysroot_key<'a>(mut keys: Vec<&'a str>, variant: &'a Variant) -> Vec<&'a str> {
    if keys.iter().any(|key| matches!(*key, "c_stdlib" | "c_compiler" | "cxx_compiler")) {
        keys.extend(find_known_key(variant, "CONDA_BUILD_SYSROOT"));
    }
    keys
}

/// In a shell script, `$key` counts before white space and `${key}` anywhere, but only as the first `$`
/// of its line.
pub fn find_script_keys(script: &str, variant: &Variant) -> BTreeSet<String> {
    let find_key = |line: &str| {
        let rest = line.split_once('$')?.1;
        let rest = rest.strip_prefix('{').unwrap_or(rest).trim_start();
        let (name, _) =
            rest.split_once(|character: char| character.is_whitespace() || matches!(character, '|' | '}'))?;
        variant.contains_key(name).then(|| name.to_owned())
    };
    script.split_inclusive('\n').filter_map(find_key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_variant() -> Variant {
        ["mpi", "c_compiler", "r_base"].into_iter().map(|key| (key.to_owned(), "1".into())).collect()
    }

    #[test]
    fn content_keys_follow_the_patterns_of_conda_build() {
        let cases: [(&str, &[&str]); 7] = [
            ("    - r-base", &["r_base"]),
            ("    - r-base >=4", &[]),
            ("    - {{ mpi }}", &["mpi"]),
            ("    - {{mpi}}", &[]),
            ("    - {{ compiler('c') }}", &["c_compiler"]),
            ("{% if nompi %}", &["mpi"]),
            ("{% set name = nompi %}", &[]),
        ];
        for (line, expected) in cases {
            assert_eq!(find_content_keys(line, &create_variant()), expected, "{line}");
        }
    }

    #[test]
    fn only_the_first_variable_of_a_script_line_counts() {
        let cases =
            [("echo $mpi\n", true), ("echo ${mpi}x", true), ("echo $mpi/x\n", false), ("echo $a $mpi\n", false)];
        for (script, expected) in cases {
            assert_eq!(find_script_keys(script, &create_variant()).contains("mpi"), expected, "{script}");
        }
    }
}
