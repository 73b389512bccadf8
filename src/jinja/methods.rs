//! The methods of Python's built-in types that `minijinja_contrib` lacks or implements only in part.

use minijinja::value::{Kwargs, from_args};
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback as call_contrib_method;
use regex::regex;

use super::error::{create_limit_error, create_template_error};
use super::mutable::copy_immutable;

/// Calls the Python method `name` on `value`.
pub fn call_python_method(state: &mut State, value: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), name) {
        (Some(text), "split" | "rsplit") => split_string(state, value, text, name, args),
        (Some(text), "format") if has_huge_field_width(text) => {
            Err(create_limit_error("a formatted value is larger than the limit of 4 MiB"))
        }
        (Some(text), "format") if text.contains(":%") => format_dates(state, text, args),
        (Some(text), "ljust") => Ok([text, &create_padding(text, args)?].concat().into()),
        (Some(text), "rjust") => Ok([&create_padding(text, args)?, text].concat().into()),
        (Some(text), "partition" | "rpartition") => partition_string(text, name, args),
        (Some(text), "removeprefix") => {
            let (prefix,): (&str,) = from_args(args)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            let (suffix,): (&str,) = from_args(args)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        (Some(text), "zfill") => {
            let (width,): (u16,) = from_args(args)?;
            Ok(format!("{text:0>0$}", usize::from(width)).into())
        }
        (None, "copy") => copy_immutable(state, value, 0),
        (_, "index") => find_index(value, args),
        _ => call_contrib_method(state, value, name, args),
    }
}

/// Implements `str.split` and `str.rsplit`, with keyword arguments. `text` is the string in `value`.
fn split_string(state: &mut State, value: &Value, text: &str, method: &str, args: &[Value]) -> Result<Value, Error> {
    let (positional, kwargs): (&[Value], Kwargs) = from_args(args)?;
    let separator = kwargs.get::<Option<Value>>("sep")?.or(positional.first().cloned()).unwrap_or(Value::from(()));
    let max_splits = kwargs.get::<Option<Value>>("maxsplit")?.or(positional.get(1).cloned());
    kwargs.assert_all_used()?;
    if method == "rsplit"
        && let Some(separator) = separator.as_str()
        && let Some(max_splits) = max_splits.as_ref().and_then(Value::as_usize)
    {
        let parts: Vec<_> = text.rsplitn(max_splits.saturating_add(1), separator).collect();
        return Ok(parts.into_iter().rev().map(Value::from).collect());
    }
    call_contrib_method(state, value, "split", &[separator, max_splits.unwrap_or(Value::from(-1))])
}

/// Whether a field of the format string `template` has a width or a precision of seven or more digits.
fn has_huge_field_width(template: &str) -> bool {
    regex!(r"\{[^{}]*:[^{}]*\d{7}").is_match(template)
}

/// Creates the padding that `str.ljust` or `str.rjust` adds to `text`.
fn create_padding(text: &str, args: &[Value]) -> Result<String, Error> {
    let (width, fill_character): (u16, Option<char>) = from_args(args)?;
    let padding_length = usize::from(width).saturating_sub(text.chars().count());
    Ok(fill_character.unwrap_or(' ').to_string().repeat(padding_length))
}

/// Implements `str.partition` and `str.rpartition`.
fn partition_string(text: &str, method: &str, args: &[Value]) -> Result<Value, Error> {
    let (separator,): (&str,) = from_args(args)?;
    let parts = if method == "partition" {
        text.split_once(separator).map_or([text, "", ""], |(left, right)| [left, separator, right])
    } else {
        text.rsplit_once(separator).map_or(["", "", text], |(left, right)| [left, separator, right])
    };
    Ok(parts.into_iter().map(Value::from).collect())
}

/// Implements `str.index` and `list.index`.
fn find_index(haystack: &Value, args: &[Value]) -> Result<Value, Error> {
    let (needle,): (&Value,) = from_args(args)?;
    let index = match (haystack.as_str(), needle.as_str()) {
        (Some(text), Some(substring)) => text.find(substring).map(|offset| text[..offset].chars().count()),
        _ => haystack.try_iter()?.position(|item| item == *needle),
    };
    index.map(Value::from).ok_or_else(|| create_template_error(format!("`{needle}` is not in `{haystack}`")))
}

/// Implements `str.format` for a `template` in which a field such as `{:%Y.%m}` calls `strftime` on its argument.
fn format_dates(state: &mut State, template: &str, args: &[Value]) -> Result<Value, Error> {
    // The other fields get explicit indices, since the date fields are removed from among them.
    let mut rewritten = String::new();
    let mut copied_length = 0;
    let mut automatic_indices = 0..;
    for field in regex!(r"\{(\d*)(:[^{}]*)?\}").captures_iter(template) {
        let index: usize = field[1].parse().ok().or_else(|| automatic_indices.next()).unwrap_or_default();
        let spec = field.get(2).map_or("", |spec| spec.as_str());
        rewritten += &template[copied_length..field.get_match().start()];
        let is_date_spec = spec.starts_with(":%") && spec.len() > 2;
        if is_date_spec && let Some(date) = args.get(index) {
            rewritten += &date.call_method(state, "strftime", &[spec[1..].into()])?.to_string();
        } else {
            rewritten += &format!("{{{index}{spec}}}");
        }
        copied_length = field.get_match().end();
    }
    rewritten += &template[copied_length..];
    call_contrib_method(state, &rewritten.into(), "format", args)
}
