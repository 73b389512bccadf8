//! Python's mutable lists and dicts. minijinja's own values are immutable.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use parking_lot::Mutex;

use super::error::{create_limit_error, create_template_error};
use crate::diagnostic::{MAX_BYTES, MAX_DEPTH};

/// Converts a sequence or a map to a mutable shallow copy, and returns any other `value` unchanged.
pub fn make_mutable(state: &State, value: Value) -> Result<Value, Error> {
    state.consume_fuel(value.len().unwrap_or(0) as u64)?;
    Ok(match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => Value::from_object(List(Mutex::new(value.try_iter()?.collect()))),
        ValueKind::Map => Value::from_object(Dict(Mutex::new(list_entries(&value)?.into_iter().collect()))),
        _ => value,
    })
}

/// Creates a copy that shares no mutable container with `value`, so that no container can come to contain itself.
/// Fails if `depth` exceeds [`MAX_DEPTH`], because printing or dropping a value recurses.
pub fn copy_immutable(state: &State, value: &Value, depth: usize) -> Result<Value, Error> {
    if depth > MAX_DEPTH {
        return Err(create_limit_error(format!("a value is nested deeper than the limit of {MAX_DEPTH} levels")));
    }
    state.consume_fuel(1)?;
    let copy_child = |child: &Value| copy_immutable(state, child, depth + 1);
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(|item| copy_child(&item)).collect::<Result<Vec<_>, _>>()?;
            Ok(items.into())
        }
        // Objects such as `environ` cannot be enumerated.
        ValueKind::Map if value.len().is_some() => {
            let mut entries = Vec::new();
            for (key, item) in list_entries(value)? {
                entries.push((copy_child(&key)?, copy_child(&item)?));
            }
            Ok(Value::from_pairs(entries))
        }
        _ => Ok(value.clone()),
    }
}

fn copy_arguments(state: &State, args: &[Value]) -> Result<Vec<Value>, Error> {
    args.iter().map(|argument| copy_immutable(state, argument, 0)).collect()
}

fn list_entries(map: &Value) -> Result<Vec<(Value, Value)>, Error> {
    map.try_iter()?.map(|key| Ok((key.clone(), map.get_item(&key)?))).collect()
}

/// Converts a Python `index`, which counts from the end if it is negative, for a list of `length` items.
fn resolve_index(index: &Value, length: usize) -> Result<usize, Error> {
    let index = i64::try_from(index.clone())?;
    let index_from_start = if index < 0 { index + length as i64 } else { index };
    Ok(index_from_start.max(0) as usize)
}

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.lock().len())
    }

    fn call_method(self: &Arc<Self>, state: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
        let args = copy_arguments(state, args)?;
        let mut items = self.0.lock();
        let length = items.len();
        let fuel = if matches!(name, "append" | "extend") { 0 } else { length as u64 };
        state.consume_fuel(fuel)?;
        match (name, args.as_slice()) {
            ("append", [item]) => items.push(item.clone()),
            ("extend", [other]) => items.extend(other.try_iter()?),
            ("insert", [index, item]) => items.insert(resolve_index(index, length)?.min(length), item.clone()),
            ("remove", [item]) => {
                let index = items.iter().position(|other| other == item);
                items.remove(index.ok_or_else(|| create_template_error(format!("`{item}` is not in the list")))?);
            }
            ("pop", [] | [_]) => {
                let index = resolve_index(args.first().unwrap_or(&Value::from(-1)), length)?;
                if index >= length {
                    return Err(create_template_error(format!(
                        "index {index} is out of range for a list of length {length}"
                    )));
                }
                return Ok(items.remove(index));
            }
            ("sort", []) => items.sort(),
            ("reverse", []) => items.reverse(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        if items.len() > MAX_BYTES {
            return Err(create_limit_error("a list is larger than the limit of 4 MiB"));
        }
        Ok(Value::from(()))
    }
}

#[derive(Debug)]
struct Dict(Mutex<IndexMap<Value, Value>>);

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.lock().get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.lock().keys().cloned().collect())
    }

    fn call_method(self: &Arc<Self>, state: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
        let args = copy_arguments(state, args)?;
        let mut entries = self.0.lock();
        match (name, args.as_slice()) {
            ("update", [other]) => entries.extend(list_entries(other)?),
            ("__setitem__", [key, value]) => {
                entries.insert(key.clone(), value.clone());
            }
            ("setdefault", [key, value]) => return Ok(entries.entry(key.clone()).or_insert(value.clone()).clone()),
            ("pop", [key, default @ ..]) => {
                state.consume_fuel(entries.len() as u64)?;
                let value = entries.shift_remove(key).or(default.first().cloned());
                return value.ok_or_else(|| create_template_error(format!("the dict has no key `{key}`")));
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(Value::from(()))
    }
}
