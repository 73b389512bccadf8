//! Parses a `diff --git` line and the extended headers after it.

use anyhow::{Context, Result, bail, ensure};

use super::hunk_parser::Cursor;
use super::model::{FileMode, Operation};
use super::names::{split_components, unquote_name};

#[derive(Default)]
pub struct GitHeader<'a> {
    /// The old and the new name, with their prefixes. `None` if the line cannot be split.
    pub names: Option<(Vec<u8>, Vec<u8>)>,
    /// Whether a name contains a space and is not quoted. GNU patch cannot split such a line.
    pub has_unquoted_space: bool,
    /// Whether any extended header follows the `diff --git` line.
    pub has_fields: bool,
    /// The names of a rename or a copy, which have no prefixes.
    pub source_name: Option<Vec<u8>>,
    pub target_name: Option<Vec<u8>>,
    pub operation: Operation,
    pub old_mode: Option<FileMode>,
    pub new_mode: Option<FileMode>,
    /// The old and the new object ID, possibly abbreviated.
    pub object_ids: Option<(&'a [u8], &'a [u8])>,
}

impl<'a> GitHeader<'a> {
    /// `names` is what follows `diff --git `, and `cursor` is at the next line.
    pub fn parse(names: &[u8], cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut header = Self::default();
        loop {
            let mut lookahead = cursor.clone();
            let Some(line) = lookahead.read_line() else { break };
            if !line.has_newline || !header.parse_field(line.strip_carriage_return().content)? {
                break;
            }
            *cursor = lookahead;
            header.has_fields = true;
        }
        header.names = header.split_names(names);
        let word_count = names.split(|byte| *byte == b' ').count();
        header.has_unquoted_space = word_count > 2
            && header.names.as_ref().is_none_or(|(old, new)| {
                (old.contains(&b' ') && !names.starts_with(b"\"")) || (new.contains(&b' ') && !names.ends_with(b"\""))
            });
        if matches!(header.operation, Operation::Rename | Operation::Copy) {
            let is_complete = header.source_name.is_some() && header.target_name.is_some();
            ensure!(is_complete, "a rename or a copy needs both a `from` and a `to` line");
        }
        Ok(header)
    }

    /// Returns whether `line` is an extended header.
    fn parse_field(&mut self, line: &'a [u8]) -> Result<bool> {
        let get_value = |key: &str| line.strip_prefix(key.as_bytes());
        let parse_name = |value: &[u8]| Some(unquote_name(value).map_or(value.to_vec(), |(name, _)| name));
        if let Some(value) = get_value("old mode ") {
            self.old_mode = Some(parse_mode(value)?);
        } else if let Some(value) = get_value("new mode ") {
            self.new_mode = Some(parse_mode(value)?);
        } else if let Some(value) = get_value("deleted file mode ") {
            self.set_operation(Operation::Delete)?;
            self.old_mode = Some(parse_mode(value)?);
        } else if let Some(value) = get_value("new file mode ") {
            self.set_operation(Operation::Create)?;
            self.new_mode = Some(parse_mode(value)?);
        } else if let Some(value) = get_value("rename from ").or(get_value("copy from ")) {
            self.set_operation(if line.starts_with(b"copy") { Operation::Copy } else { Operation::Rename })?;
            self.source_name = parse_name(value);
        } else if let Some(value) = get_value("rename to ").or(get_value("copy to ")) {
            self.set_operation(if line.starts_with(b"copy") { Operation::Copy } else { Operation::Rename })?;
            self.target_name = parse_name(value);
        } else if let Some(value) = get_value("index ") {
            let mut words = value.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
            let ids = words.next().unwrap_or_default();
            self.object_ids = memchr::memmem::find(ids, b"..").map(|index| (&ids[..index], &ids[index + 2..]));
            if self.object_ids.is_some()
                && let Some(mode) = words.next()
            {
                self.old_mode = self.old_mode.or(Some(parse_mode(mode)?));
            }
        } else {
            return Ok(get_value("similarity index ").or(get_value("dissimilarity index ")).is_some());
        }
        Ok(true)
    }

    fn set_operation(&mut self, operation: Operation) -> Result<()> {
        ensure!([Operation::Modify, operation].contains(&self.operation), "its extended headers contradict each other");
        self.operation = operation;
        Ok(())
    }

    /// Names may contain spaces, so the separator is the space that leaves the expected name on each side.
    fn split_names(&self, text: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
        let decode = |name: &[u8]| unquote_name(name).map_or(name.to_vec(), |(name, _)| name);
        if let Some((old, remainder)) = unquote_name(text) {
            return Some((old, decode(remainder.trim_ascii_start())));
        }
        let mut separators = memchr::memchr_iter(b' ', text);
        let is_unambiguous = separators.clone().count() == 1;
        separators.find_map(|index| {
            let old = &text[..index];
            let new = decode(&text[index + 1..]);
            let is_expected = match (&self.source_name, &self.target_name) {
                (Some(source), Some(target)) => old.ends_with(source) && new.ends_with(target),
                _ => old == new || (old.contains(&b'/') && split_components(old)[1..] == split_components(&new)[1..]),
            };
            (is_unambiguous || is_expected).then(|| (old.to_vec(), new))
        })
    }

    /// The number of prefix components: 1 for `a/` and `b/`, 0 for `git diff --no-prefix`.
    pub fn get_prefix_length(&self) -> usize {
        match (&self.names, &self.source_name) {
            (Some((old, _)), Some(source)) => {
                split_components(old).len().saturating_sub(split_components(source).len())
            }
            (Some((old, new)), None) => usize::from(old != new),
            (None, _) => 1,
        }
    }
}

fn parse_mode(text: &[u8]) -> Result<FileMode> {
    let text = String::from_utf8_lossy(text.trim_ascii());
    let mode =
        u32::from_str_radix(&text, 8).ok().with_context(|| format!("the mode `{text}` is not an octal number"))?;
    match mode & !0o7777 {
        0o100_000 if mode & 0o100 != 0 => Ok(FileMode::Executable),
        0o100_000 => Ok(FileMode::Regular),
        0o120_000 => Ok(FileMode::Symlink),
        0o160_000 => bail!("it changes the commit of a submodule, which a source directory does not record"),
        _ => bail!("the mode `{text}` is neither that of a regular file nor that of a symlink"),
    }
}
