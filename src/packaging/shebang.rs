//! Rewrites each shebang whose interpreter exists only during the build to one that exists after installation.

use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use regex::regex;

use super::Payload;
use super::post_process::PostProcessedFiles;
use crate::archive::{Content, Entry};
use crate::diagnostic::create_hinted_error;
use crate::environment::BUILD_ENV_DIRECTORY;
use crate::model::parse_spec_name;
use crate::sandbox::{BASE_PREFIX, Sandbox};

/// Files whose text edits are complete. No shebang names an interpreter that exists only during the build.
pub(super) struct TransformedFiles {
    payload: Payload,
}

impl TransformedFiles {
    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

/// `depends` are the specs of the package's run requirements, whose interpreters are installed in `prefix`.
pub(super) fn relocate_shebangs(
    files: PostProcessedFiles,
    sandbox: &Sandbox,
    prefix: &str,
    depends: &[String],
) -> Result<TransformedFiles> {
    let mut payload = files.into_payload();
    payload
        .par_iter_mut()
        .filter(|(_, entry)| entry.executable && !entry.is_symlink())
        .try_for_each(|(_, entry)| relocate_shebang(entry, sandbox, prefix, depends))?;
    Ok(TransformedFiles { payload })
}

fn relocate_shebang(entry: &mut Entry, sandbox: &Sandbox, prefix: &str, depends: &[String]) -> Result<()> {
    let header = entry.read(1024)?;
    let first_line = header.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let Some((interpreter, arguments)) = parse_shebang(first_line) else { return Ok(()) };
    let interpreter = Path::new(interpreter);
    let is_temporary = interpreter.starts_with(sandbox.root()) || interpreter.starts_with(BASE_PREFIX);
    if !is_temporary || interpreter.starts_with(prefix) {
        return Ok(());
    }
    let prefixes = [sandbox.get_sandbox_path(BUILD_ENV_DIRECTORY), BASE_PREFIX.to_owned()];
    let Some(name) = prefixes.iter().find_map(|prefix| interpreter.strip_prefix(format!("{prefix}/bin")).ok()) else {
        let message = format!(
            "`{}` can never run: its interpreter `{}` exists only during the build",
            entry.path,
            interpreter.display()
        );
        return Err(create_hinted_error(
            message,
            "name an interpreter in `$PREFIX/bin`, or one in `PATH` with `/usr/bin/env`",
        ));
    };
    let name = name.display().to_string();
    let is_dependency = depends.iter().any(|spec| parse_spec_name(spec) == name);
    let interpreter = match name.as_str() {
        "env" => "/usr/bin/env".to_owned(),
        _ if is_dependency => format!("{prefix}/bin/{name}"),
        "sh" | "bash" => format!("/bin/{name}"),
        // The kernel passes all arguments as one string, which `-S` splits.
        _ if !arguments.is_empty() => format!("/usr/bin/env -S {name}"),
        _ => format!("/usr/bin/env {name}"),
    };
    let shebang = format!("#!{interpreter} {arguments}");
    let remainder = entry.read(u64::MAX)?.split_off(first_line.len());
    entry.content = Content::Bytes([shebang.trim_end().as_bytes(), &remainder].concat());
    Ok(())
}

/// Returns the interpreter and the arguments in `line`, or `None` if it is not a shebang.
fn parse_shebang(line: &[u8]) -> Option<(&str, &str)> {
    let command = str::from_utf8(line).ok()?.strip_prefix("#!")?;
    // `env` does not search `PATH` for an absolute path, so that path is the interpreter.
    let after_env = regex!(r"^\s*\S*/env\s+(?:-S\s*)?(/.*)").captures(command).and_then(|captures| captures.get(1));
    let command = after_env.map_or(command, |capture| capture.as_str()).trim();
    Some(command.split_once([' ', '\t']).unwrap_or((command, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_is_split_into_interpreter_and_arguments() {
        let cases = [
            ("echo", None),
            ("#! /bin/sh", Some(("/bin/sh", ""))),
            ("#!/usr/bin/env perl", Some(("/usr/bin/env", "perl"))),
            ("#!/usr/bin/env -S /opt/perl -w -T", Some(("/opt/perl", "-w -T"))),
        ];
        for (line, expected) in cases {
            assert_eq!(parse_shebang(line.as_bytes()), expected, "{line}");
        }
    }
}
