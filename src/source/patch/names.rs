//! Parses, quotes and strips the file names in patch headers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use regex::regex;

use super::model::Dialect;

/// The character after the backslash, and the byte that it encodes.
const ESCAPES: [(u8, u8); 9] = [
    (b'a', 7),
    (b'b', 8),
    (b't', b'\t'),
    (b'n', b'\n'),
    (b'v', 11),
    (b'f', 12),
    (b'r', b'\r'),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// What follows `---`, `+++` or `***`.
pub struct Label {
    /// `None` for `/dev/null`.
    pub name: Option<Vec<u8>>,
    /// Whether the timestamp is the Unix epoch, by which `diff -N` marks an absent file.
    pub is_epoch: bool,
}

pub fn parse_label(text: &[u8], dialect: Dialect) -> Label {
    let text = text.trim_ascii_start();
    let (name, timestamp) = unquote_name(text).unwrap_or_else(|| {
        let (name, timestamp) = text.split_at(find_name_end(text, dialect));
        (name.trim_ascii_end().to_vec(), timestamp)
    });
    let is_epoch = is_epoch(&String::from_utf8_lossy(timestamp.trim_ascii()));
    let name = if name == b"/dev/null" { None } else { Some(name) };
    Label { name, is_epoch }
}

/// Without a tab, GNU patch ends a name at the first space, and git at the timestamp.
fn find_name_end(text: &[u8], dialect: Dialect) -> usize {
    let end = memchr::memchr(b'\t', text).or_else(|| match dialect {
        Dialect::Gnu => memchr::memchr(b' ', text),
        Dialect::Git => Some(regex!(r" \d{4}-\d\d-\d\d \d\d:").find(str::from_utf8(text).ok()?)?.start()),
    });
    end.unwrap_or(text.len())
}

/// A timestamp without a UTC offset is in an unknown time zone, so the epoch is any time that an offset explains.
fn is_epoch(timestamp: &str) -> bool {
    let iso = regex!(r"^(1970-01-01|1969-12-31) (\d\d):(\d\d)(?::00(?:\.0+)?)?(?: ([-+])(\d\d):?(\d\d))?$");
    let Some(captures) = iso.captures(timestamp) else {
        return regex!(r"^(Thu Jan +0?1 \d\d:\d\d:00 1970|Wed Dec 31 \d\d:\d\d:00 1969)$").is_match(timestamp);
    };
    let Some(sign) = captures.get(4) else { return true };
    let parse_number = |index: usize| captures[index].parse::<i32>().unwrap_or(0);
    let day_start = if &captures[1] == "1970-01-01" { 0 } else { -24 * 60 };
    let offset = parse_number(5) * 60 + parse_number(6);
    day_start + parse_number(2) * 60 + parse_number(3) == if sign.as_str() == "-" { -offset } else { offset }
}

/// Decodes a C string literal at the start of `text`, and returns it with the remaining bytes.
pub fn unquote_name(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut remainder = text.strip_prefix(b"\"")?;
    let mut name = Vec::new();
    loop {
        let (byte, tail) = match remainder {
            [b'"', tail @ ..] => return Some((name, tail)),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', tail @ ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), tail)
            }
            [b'\\', code, tail @ ..] => {
                let (_, byte) = ESCAPES.iter().find(|(escape_code, _)| escape_code == code)?;
                (*byte, tail)
            }
            [byte, tail @ ..] => (*byte, tail),
            [] => return None,
        };
        name.push(byte);
        remainder = tail;
    }
}

/// A name as both GNU patch and git parse it in any header: a C string literal unless it is printable ASCII.
pub fn quote_name(name: &[u8]) -> String {
    let mut escaped = String::new();
    for byte in name {
        match ESCAPES.iter().find(|(_, value)| value == byte) {
            Some((code, _)) => escaped.extend(['\\', char::from(*code)]),
            None if matches!(byte, b' '..=b'~') => escaped.push(char::from(*byte)),
            None => escaped.push_str(&format!("\\{byte:03o}")),
        }
    }
    if escaped.contains(['\\', ' ']) { format!("\"{escaped}\"") } else { escaped }
}

/// The components that a strip level counts. The first one of an absolute name is empty.
pub fn split_components(name: &[u8]) -> Vec<&[u8]> {
    let components = name.split(|byte| *byte == b'/').enumerate();
    components.filter(|(index, component)| *index == 0 || !component.is_empty()).map(|(_, name)| name).collect()
}

/// `name` without `level` leading components. `None` if the remainder is empty, is absolute or contains `..`.
pub fn strip_name(name: &[u8], level: usize) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for component in split_components(name).into_iter().skip(level) {
        match component {
            b"" | b".." => return None,
            b"." => {}
            _ => path.push(OsStr::from_bytes(component)),
        }
    }
    if path.as_os_str().is_empty() { None } else { Some(path) }
}
