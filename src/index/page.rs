//! Renders one static HTML page to browse and search a channel. All package metadata is escaped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use indicatif::HumanBytes;
use itertools::Itertools;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rattler_conda_types::{Subdir, Version};
use serde_json::Value;

use super::entry::{Entry, Packages};
use super::log::{FileHistory, PublishLog};
use super::repodata::Repodata;
use super::sidecars::SIDECAR_SUFFIX;
use crate::model::{format_variant_value, parse_spec_name};
use crate::record::repodata_document::{ATTESTATIONS_SHA256, INDEXED_TIMESTAMP, Record, get_integer, get_string};

pub const PATH: &str = "index.html";
const TEMPLATE: &str = include_str!("page.html");

/// Marks an HTML page as one that diecast wrote and may replace.
pub const GENERATOR_TAG: &str = r#"<meta name="generator" content="diecast">"#;

pub fn has_generator_tag(page: &[u8]) -> bool {
    memchr::memmem::find(page, GENERATOR_TAG.as_bytes()).is_some()
}

pub fn is_generated_page(path: &Path) -> bool {
    path.is_file() && std::fs::read(path).is_ok_and(|page| has_generator_tag(&page))
}

/// Escapes `text` for HTML and XML 1.0. Control characters that XML cannot represent become U+FFFD.
pub fn escape_markup(text: &str) -> String {
    let mut markup = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '<' | '>' | '&' | '"' | '\'' | '\n' | '\t' => markup.push_str(&format!("&#{};", u32::from(character))),
            '\u{fffe}' | '\u{ffff}' => markup.push(char::REPLACEMENT_CHARACTER),
            _ if character.is_control() => markup.push(char::REPLACEMENT_CHARACTER),
            _ => markup.push(character),
        }
    }
    markup
}

/// Percent-encodes `segment` for use in a URL.
pub fn encode_path_segment(segment: &str) -> impl Display {
    const ENCODED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(segment, ENCODED_CHARACTERS)
}

/// One package file in the section of its package name.
struct PageFile<'a> {
    subdir: Subdir,
    file_name: &'a str,
    /// The published record, with patches applied. That of a yanked file is its own.
    record: &'a Record,
    entry: &'a Entry,
    history: Option<&'a FileHistory>,
    yank_reason: Option<&'a str>,
}

struct PageRenderer<'a> {
    log: &'a PublishLog,
    wheel_paths: &'a BTreeSet<String>,
    package_names: BTreeSet<&'a str>,
}

/// Renders the packages of `subdirs` that are present, and either listed or yanked. `wheel_paths` are those that exist.
pub fn render_page(
    channel_name: &str,
    subdirs: &[(Repodata, Packages)],
    log: &PublishLog,
    wheel_paths: &BTreeSet<String>,
) -> String {
    let mut files_by_name: BTreeMap<&str, Vec<PageFile>> = BTreeMap::new();
    for (repodata, packages) in subdirs {
        for (file_name, entry) in packages {
            let path = format!("{}/{file_name}", repodata.subdir);
            let yank_reason = log.get_yank_reason(&path).or(repodata.yanked.contains(file_name).then_some(""));
            let listed_record = repodata.packages.get(file_name).map(|listed| &listed.record);
            if let Some(record) = listed_record.or(yank_reason.map(|_| &entry.record)) {
                let history = log.files.get(&path);
                let file = PageFile { subdir: repodata.subdir, file_name, record, entry, history, yank_reason };
                files_by_name.entry(entry.get_string("name")).or_default().push(file);
            }
        }
    }
    let renderer = PageRenderer { log, wheel_paths, package_names: files_by_name.keys().copied().collect() };
    let sections = files_by_name.into_iter().map(|(name, files)| renderer.render_section(name, files)).join("\n");
    // An escaped name cannot contain the other marker.
    TEMPLATE.replace("<!-- name -->", &escape_markup(channel_name)).replacen("<!-- packages -->", &sections, 1)
}

fn render_link(path: &str, text: &str) -> String {
    format!("<a href=\"{}\">{}</a>", path.split('/').map(encode_path_segment).format("/"), escape_markup(text))
}

fn render_yank_notice(reason: Option<&str>) -> String {
    reason.map(|reason| format!(" <mark>Yanked: {}</mark>", escape_markup(reason))).unwrap_or_default()
}

impl PageRenderer<'_> {
    /// Renders the `files` of the package `name`, newest first. `files` is not empty.
    fn render_section(&self, name: &str, mut files: Vec<PageFile>) -> String {
        files.sort_by_cached_key(|file| {
            Reverse((file.entry.get_string("version").parse::<Version>().ok(), file.entry.build_number()))
        });
        let newest = files.iter().find(|file| file.yank_reason.is_none());
        let (version, command) = match newest {
            Some(file) => {
                let word = escape_markup(&shlex::try_quote(name).unwrap_or_default());
                (file.entry.get_string("version"), format!("<pre>conda install -c <var>URL</var> {word}</pre>"))
            }
            None => ("(yanked)", String::new()),
        };
        let name = escape_markup(name);
        format!(
            "<details id=\"{name}\"><summary><b>{name}</b> {} <span>{}</span></summary>{command}\n{}</details>",
            escape_markup(version),
            escape_markup(&newest.unwrap_or(&files[0]).entry.summary),
            files.iter().map(|file| self.render_file(file)).format("\n"),
        )
    }

    fn render_file(&self, file: &PageFile) -> String {
        let PageFile { subdir, file_name, record, entry, history, yank_reason } = file;
        let path = format!("{subdir}/{file_name}");
        let variant = entry.variant.iter().filter(|(key, _)| *key != "target_platform" && !key.starts_with("__"));
        let mut variant = variant.map(|(key, value)| escape_markup(&format!("{key}={}", format_variant_value(value))));
        let specs = record.get("depends").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let index_time = get_integer(record, INDEXED_TIMESTAMP).and_then(|time| Timestamp::from_millisecond(time).ok());
        let time = index_time.or_else(|| history.as_ref()?.publish_time.as_ref()?.parse().ok());
        let mut wheels = history.iter().flat_map(|history| history.wheels.intersection(self.wheel_paths)).map(|path| {
            render_link(path, path.trim_start_matches("simple/")) + &render_yank_notice(self.log.get_yank_reason(path))
        });
        let has_attestations = record.contains_key(ATTESTATIONS_SHA256);
        let attestations =
            has_attestations.then(|| render_link(&format!("{path}{SIDECAR_SUFFIX}"), "Sigstore bundles"));
        let fields = [
            ("Platform", subdir.to_string()),
            ("Date", time.map(|time| time.strftime("%F %R UTC").to_string()).unwrap_or_default()),
            ("License", escape_markup(get_string(record, "license"))),
            ("Size", HumanBytes(record.get("size").and_then(Value::as_u64).unwrap_or(0)).to_string()),
            ("Variant", variant.join(", ")),
            ("Depends on", specs.map(|spec| render_dependency(spec, &self.package_names)).join("; ")),
            ("Wheels", wheels.join("<br>")),
            ("Attestations", attestations.unwrap_or_default()),
            ("SHA-256", escape_markup(entry.sha256())),
        ];
        let fields = fields.iter().filter(|(_, markup)| !markup.is_empty());
        format!(
            "<h3>{}{}</h3><dl>{}</dl>",
            render_link(&path, file_name),
            render_yank_notice(*yank_reason),
            fields.format_with("", |(label, markup), write| write(&format_args!("<dt>{label}<dd>{markup}"))),
        )
    }
}

/// Renders `spec`, as a link if its package is in `package_names`.
fn render_dependency(spec: &str, package_names: &BTreeSet<&str>) -> String {
    let name = parse_spec_name(spec);
    if package_names.contains(name.as_str()) {
        format!("<a href=\"#{}\">{}</a>", encode_path_segment(&name), escape_markup(spec))
    } else {
        escape_markup(spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_control_characters_are_escaped() {
        let cases = [
            ("a <b> & 'c'", "a &#60;b&#62; &#38; &#39;c&#39;"),
            ("\"\n\t", "&#34;&#10;&#9;"),
            ("\0\x1b\u{ffff}é", "\u{fffd}\u{fffd}\u{fffd}é"),
        ];
        for (text, expected) in cases {
            assert_eq!(escape_markup(text), expected);
        }
    }
}
