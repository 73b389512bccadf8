//! Quotes strings for each kind of generated file, so that the file's reader gets them back unchanged.

use anyhow::{Result, ensure};
use itertools::Itertools;

/// A Starlark string literal. Its escapes are also valid in C.
pub fn quote_for_starlark(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\') {
            literal.push('\\');
            literal.push(character);
        } else if character.is_ascii_control() {
            literal.push_str(&format!("\\{:03o}", u32::from(character)));
        } else {
            literal.push(character);
        }
    }
    literal.push('"');
    literal
}

/// A C string literal. `?` is escaped because `??` would start a trigraph.
pub fn quote_for_c(text: &str) -> String {
    quote_for_starlark(text).replace('?', "\\?")
}

pub fn format_starlark_list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|item| quote_for_starlark(item.as_ref())).join(", "))
}

/// A list for `copts` or `linkopts`. Bazel expands `$` in each item, then splits it as a shell would.
pub fn format_bazel_options(options: &[String]) -> Result<String> {
    let quoted_options = quote_all_for_shell(options)?;
    Ok(format_starlark_list(quoted_options.iter().map(|option| option.replace('$', "$$"))))
}

/// The value of a pkg-config field. Before it splits words, pkg-config drops comments and expands `${name}` and `$$`.
pub fn format_pkg_config_flags(flags: &[String]) -> Result<String> {
    Ok(quote_all_for_shell(flags)?.join(" ").replace('$', "$''").replace('#', "\\#"))
}

/// One word for a shell, a `.bazelrc` or pkg-config. A backslash goes outside the quotes, where all three parse it alike.
pub fn quote_for_shell(word: &str) -> Result<String> {
    ensure!(!word.contains(['\n', '\r', '\0']), "{word:?} has a line break, which a generated file cannot contain");
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "-_=+./:,@".contains(character);
    if !word.is_empty() && word.chars().all(is_safe) {
        return Ok(word.to_owned());
    }
    let mut quoted = String::from('\'');
    for character in word.chars() {
        if matches!(character, '\'' | '\\') {
            quoted.push_str(&format!("'\\{character}'"));
        } else {
            quoted.push(character);
        }
    }
    quoted.push('\'');
    Ok(quoted)
}

fn quote_all_for_shell(words: &[String]) -> Result<Vec<String>> {
    words.iter().map(|word| quote_for_shell(word)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_words_are_quoted() {
        for (word, expected) in
            [("-I/a/b", "-I/a/b"), ("", "''"), ("a $b", "'a $b'"), ("it's", r"'it'\''s'"), (r"a\b", r"'a'\\'b'")]
        {
            assert_eq!(quote_for_shell(word).unwrap(), expected, "{word}");
        }
        assert!(quote_for_shell("a\nb").is_err());
    }

    #[test]
    fn c_strings_are_escaped() {
        for (text, expected) in [("a\"b\\", r#""a\"b\\""#), ("a\n1", r#""a\0121""#), ("??/", r#""\?\?/""#)] {
            assert_eq!(quote_for_c(text), expected, "{text}");
        }
    }
}
