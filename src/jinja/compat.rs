//! Configures minijinja with the parts of Python that templates and selectors rely on and that it lacks:
//! some string methods, `%` formatting, and mutable lists and dicts.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{AutoEscape, Environment, Error, State, Value};

use super::MAX_TEMPLATE_STEPS;
pub use super::error::{create_diagnostic, create_template_error, find_innermost_error, format_template_error};
use super::methods::call_python_method;
use super::mutable::{copy_immutable, make_mutable};

/// Creates an environment with Python's methods, the step limit, and the filters that preprocessing inserts.
pub fn create_environment() -> Environment<'static> {
    let mut env = Environment::new();
    env.set_debug(true);
    env.set_fuel(Some(MAX_TEMPLATE_STEPS));
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_unknown_method_callback(call_python_method);
    env.add_test("None", |value: &Value| value.is_none());
    env.add_filter("__format__", apply_percent_format);
    env.add_filter("__frozen__", |state: &State, value: Value| copy_immutable(state, &value, 0));
    env.add_filter("__checked__", check_value_limits);
    env.add_filter("__mutable__", make_mutable);
    env
}

/// Implements Python's `template % values`.
fn apply_percent_format(state: &mut State, template: Value, values: Value) -> Result<Value, Error> {
    let mut arguments = vec![template];
    if values.kind() == ValueKind::Seq {
        arguments.extend(values.try_iter()?);
    } else {
        arguments.push(values);
    }
    state.apply_filter("format", &arguments)
}

/// Returns `value` unchanged, unless it exceeds the limit on nesting or on steps.
fn check_value_limits(state: &State, value: Value) -> Result<Value, Error> {
    copy_immutable(state, &value, 0)?;
    Ok(value)
}

/// Adds Jinja2's `int` and `float` filters, which return a default for a string that is not a number.
/// `cuda_compiler_version | int` relies on this if the version is `None`.
pub fn add_jinja2_filters(env: &mut Environment<'static>) {
    for (name, zero) in [("int", Value::from(0)), ("float", Value::from(0.0))] {
        let builtin_env = Environment::new();
        env.add_filter(name, move |value: Value, arguments: Rest<ValueOrKwargs>| {
            convert_to_number(&builtin_env, name, value, &arguments.into_values(), &zero)
        });
    }
}

/// Applies the filter `filter_name` of `builtin_env`. On failure, returns the default in `arguments`, or else `zero`.
fn convert_to_number(
    builtin_env: &Environment,
    filter_name: &str,
    value: Value,
    arguments: &[Value],
    zero: &Value,
) -> Result<Value, Error> {
    if value.is_undefined() {
        return Ok(value);
    }
    let value = value.as_str().map_or(value.clone(), |text| text.trim().into());
    let (positional, kwargs): (&[Value], Kwargs) = from_args(arguments)?;
    let default = kwargs.peek::<Option<Value>>("default")?.or(positional.first().cloned());
    let number = match (value.as_str(), kwargs.peek::<Option<u32>>("base")?) {
        (Some(text), Some(base @ 2..=36)) => {
            i64::from_str_radix(text.trim_start_matches("0x"), base).ok().map(Value::from)
        }
        _ => builtin_env.empty_state().apply_filter(filter_name, &[value]).ok(),
    };
    Ok(number.or(default).unwrap_or(zero.clone()))
}

/// Makes every method of an undefined value return undefined, for a pass in which some variables are not yet known.
pub fn allow_undefined(env: &mut Environment<'static>) {
    env.set_unknown_method_callback(|state, value, name, args| {
        if value.is_undefined() { Ok(Value::UNDEFINED) } else { call_python_method(state, value, name, args) }
    });
}
