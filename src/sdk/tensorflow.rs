//! Parses the compile and link flags that an installed TensorFlow reports for custom ops.

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::{InstalledSdk, matches_version};
use crate::model::Sdk;

/// A Python script that writes TensorFlow's version and flags as JSON to the file named by its argument.
pub const TENSORFLOW_FLAGS_SCRIPT: &str = "import json, sys, tensorflow as tf
with open(sys.argv[1], 'w') as output:
    json.dump([tf.__version__, tf.sysconfig.get_compile_flags(), tf.sysconfig.get_link_flags()], output)";

/// Parses the `output` of [`TENSORFLOW_FLAGS_SCRIPT`], and checks the version against that of `sdk`.
pub fn parse_tensorflow_flags(sdk: &Sdk, output: &[u8]) -> Result<InstalledSdk> {
    let (version, mut compile_flags, mut link_flags): (String, Vec<String>, Vec<String>) =
        serde_json::from_slice(output).context("TensorFlow's output is not a list of flags")?;
    if !matches_version(&version.replace('-', ""), sdk.version.as_deref())? {
        bail!("the host environment has TensorFlow {version}, not {}", sdk.version.as_deref().unwrap_or_default());
    }
    let include_directory = remove_unique_flag(&mut compile_flags, "-I", "header directory")?;
    let library_directory = remove_unique_flag(&mut link_flags, "-L", "library directory")?;
    let library = remove_unique_flag(&mut link_flags, "-l", "library")?;
    // `-l:` is followed by a complete file name.
    let library_file_name = match library.strip_prefix(':') {
        Some(file_name) => file_name.to_owned(),
        None => format!("lib{library}.so"),
    };
    let (cxx_options, c_options) = compile_flags.into_iter().partition(|flag| is_cxx_standard_flag(flag));
    Ok(InstalledSdk {
        version,
        include_directory,
        headers: vec!["**".to_owned()],
        library_directory,
        libraries: vec![library_file_name],
        c_options,
        cxx_options,
        link_options: link_flags,
    })
}

fn is_cxx_standard_flag(flag: &str) -> bool {
    flag.trim_start_matches('-').starts_with("std=") && flag.contains("++")
}

/// Removes the `flags` that start with `prefix`, and returns the value that they all must have. Errors call that
/// value `description`.
fn remove_unique_flag(flags: &mut Vec<String>, prefix: &str, description: &str) -> Result<String> {
    let removed_flags = flags.extract_if(.., |flag| flag.starts_with(prefix));
    let values = removed_flags.map(|flag| flag[prefix.len()..].to_owned()).unique().collect_vec();
    match values.as_slice() {
        [] => bail!("TensorFlow's flags name no {description}"),
        [value] => Ok(value.clone()),
        _ => {
            let quoted_values = values.iter().map(|value| format!("`{value}`")).join(", ");
            bail!("TensorFlow's flags name more than one {description}: {quoted_values}")
        }
    }
}
