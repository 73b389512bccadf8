//! Splits a patch file into the changes to each file. Text between them, such as a mail header, is ignored.

use anyhow::{Context, Result, bail, ensure};

use super::binary::parse_binary_patch;
use super::git_header::GitHeader;
use super::hunk_parser::{
    Cursor, HunkFormat, detect_hunk, is_next_hunk, parse_command, parse_hunk, parse_unified_header,
};
use super::model::{Dialect, FilePatch, Hunk, LineRange, Operation, RequiresGit};
use super::names::{Label, parse_label, unquote_name};

/// The header lines since the last hunk.
#[derive(Default)]
struct Headers<'a> {
    git: Option<GitHeader<'a>>,
    /// The labels after `***`, `---` and `+++`.
    asterisk_label: Option<Label>,
    minus_label: Option<Label>,
    plus_label: Option<Label>,
    index_name: Option<Vec<u8>>,
    /// Whether the last label ends with CRLF, from which GNU patch concludes that the patch was converted.
    has_crlf: bool,
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    dialect: Dialect,
    headers: Headers<'a>,
    starts_commit: bool,
    patches: Vec<FilePatch<'a>>,
}

pub fn parse_patch(bytes: &[u8], dialect: Dialect) -> Result<Vec<FilePatch<'_>>> {
    let cursor = Cursor::new(bytes);
    let mut parser = Parser { cursor, dialect, headers: Headers::default(), starts_commit: false, patches: Vec::new() };
    while !parser.cursor.is_at_end() {
        match detect_hunk(&parser.cursor) {
            Some(format) => parser.parse_hunks(format)?,
            None => parser.parse_header_line()?,
        }
    }
    if let Some(git) = &parser.headers.git {
        let expects_hunk = git.operation == Operation::Modify && git.new_mode.is_none() && git.has_fields;
        ensure!(!expects_hunk, "the patch is truncated: no hunk follows the header of `{}`", parser.format_name());
    }
    parser.finish_git_header()?;
    ensure!(!parser.patches.is_empty(), "it contains no diff in unified, context, normal or git format");
    Ok(parser.patches)
}

impl<'a> Parser<'a> {
    fn parse_header_line(&mut self) -> Result<()> {
        let line_number = self.cursor.line_number;
        let has_crlf = self.cursor.clone().read_line().is_some_and(|line| line.content.ends_with(b"\r"));
        let line = self.cursor.read_header();
        let starts_with = |prefix: &str| line.starts_with(prefix.as_bytes());
        if let Some(names) = line.strip_prefix(b"diff --git ") {
            self.finish_git_header()?;
            let mut git = GitHeader::parse(names, &mut self.cursor)
                .with_context(|| format!("in `{}` at line {line_number}", String::from_utf8_lossy(line)))?;
            // To git, the carriage return is part of the second name.
            if has_crlf && self.dialect == Dialect::Git && git.source_name.is_none() {
                git.names = None;
            }
            self.headers.git = Some(git);
            // Whatever follows a header without hunks belongs to another file.
            let next_line = self.cursor.peek_header();
            let prefixes = ["--- ", "+++ ", "*** ", "@@ ", "GIT binary patch", "Binary files "];
            let has_next_line = self.cursor.clone().read_line().is_some_and(|line| line.has_newline);
            if has_next_line && !prefixes.iter().any(|prefix| next_line.starts_with(prefix.as_bytes())) {
                self.finish_git_header()?;
            }
        } else if starts_with("--- ") || starts_with("+++ ") || starts_with("*** ") {
            let label = Some(parse_label(&line[4..], self.dialect));
            match line[0] {
                b'-' => self.headers.minus_label = label,
                b'+' => self.headers.plus_label = label,
                _ => self.headers.asterisk_label = label,
            }
            self.headers.has_crlf = has_crlf;
        } else if let Some(name) = line.strip_prefix(b"Index:") {
            self.finish_git_header()?;
            let name = name.trim_ascii();
            self.headers.index_name = Some(unquote_name(name).map_or(name.to_vec(), |(name, _)| name));
        } else if line == b"GIT binary patch" {
            self.parse_binary().with_context(|| format!("invalid binary hunk at line {line_number}"))?;
        } else if starts_with("Binary files ") && line.ends_with(b" differ") && self.headers.git.is_some() {
            // Outside a git header, both tools treat this line as a comment.
            let line = String::from_utf8_lossy(line);
            bail!("line {line_number} is `{line}`, without the data; `git diff --binary` includes it");
        } else if self.headers.index_name.is_some() && parse_command(line).is_some() {
            bail!("in `{}`: the hunk at line {line_number} is truncated or miscounted", self.format_name());
        } else if starts_with("@@@ -") {
            bail!("line {line_number} starts a combined diff of a merge, which cannot be applied");
        } else if ["From ", "From: ", "Subject: ", "commit "].into_iter().any(starts_with) {
            self.finish_git_header()?;
            self.starts_commit = true;
        }
        Ok(())
    }

    /// Ends a git header that has no hunks, such as that of a rename, a mode change or an empty file.
    fn finish_git_header(&mut self) -> Result<()> {
        let headers = std::mem::take(&mut self.headers);
        if let Some(git) = headers.git.filter(|git| git.operation != Operation::Modify || git.new_mode.is_some()) {
            let patch = self.convert_git_header(git, FilePatch::default())?;
            self.push_patch(patch);
        }
        Ok(())
    }

    fn push_patch(&mut self, patch: FilePatch<'a>) {
        self.patches.push(FilePatch { starts_commit: std::mem::take(&mut self.starts_commit), ..patch });
    }

    fn parse_binary(&mut self) -> Result<()> {
        if self.dialect == Dialect::Gnu {
            bail!(RequiresGit);
        }
        let name = self.format_name();
        let git = std::mem::take(&mut self.headers).git.context("no `diff --git` line precedes it")?;
        let binary = parse_binary_patch(&mut self.cursor, git.object_ids).with_context(|| format!("in `{name}`"))?;
        let patch = self.convert_git_header(git, FilePatch { binary: Some(binary), ..FilePatch::default() })?;
        self.push_patch(patch);
        Ok(())
    }

    /// The file that the pending headers name, for error messages.
    fn format_name(&self) -> String {
        let Headers { git, asterisk_label, minus_label, plus_label, index_name, .. } = &self.headers;
        let label_name =
            [plus_label, minus_label, asterisk_label].into_iter().flatten().find_map(|label| label.name.as_ref());
        let git_name = git.as_ref().and_then(|git| git.names.as_ref()).map(|(_, new_name)| new_name);
        match label_name.or(git_name).or(index_name.as_ref()) {
            Some(name) => String::from_utf8_lossy(name).into_owned(),
            None => String::new(),
        }
    }

    fn parse_hunks(&mut self, format: HunkFormat) -> Result<()> {
        let name = self.format_name();
        if name.is_empty() || (self.dialect == Dialect::Git && self.headers.plus_label.is_none()) {
            return self.skip_hunk_without_name(format);
        }
        let is_gnu = self.dialect == Dialect::Gnu;
        ensure!(is_gnu || format == HunkFormat::Unified, "in `{name}`: git applies only hunks in unified format");
        let headers = std::mem::take(&mut self.headers);
        let starts_with_crlf = self.cursor.clone().read_line().is_some_and(|line| line.content.ends_with(b"\r"));
        let has_crlf = if format == HunkFormat::Unified { headers.has_crlf } else { starts_with_crlf };
        ensure!(
            !has_crlf || format != HunkFormat::Normal,
            "in `{name}`: a diff in normal format must have LF line endings"
        );
        self.cursor.strips_carriage_returns = is_gnu && has_crlf;
        let mut hunks = Vec::new();
        while is_next_hunk(&self.cursor, format) {
            let line_number = self.cursor.line_number;
            let hunk = parse_hunk(&mut self.cursor, format, self.dialect)
                .with_context(|| format!("in `{name}`: invalid hunk #{} at line {line_number}", hunks.len() + 1))?;
            hunks.push(hunk);
        }
        self.cursor.strips_carriage_returns = false;
        let patch = self.convert_headers(headers, hunks, format).with_context(|| format!("in `{name}`"))?;
        self.push_patch(patch);
        Ok(())
    }

    /// GNU patch ignores a hunk without a file header, which drops changes silently. That is accepted only for what
    /// may be prose: a malformed `@@` line, or another format in a commit message or before the first diff.
    fn skip_hunk_without_name(&mut self, format: HunkFormat) -> Result<()> {
        let line_number = self.cursor.line_number;
        let header = self.cursor.read_header();
        let is_prose = match format {
            HunkFormat::Unified => parse_unified_header(header).is_none(),
            _ => self.starts_commit || self.patches.is_empty() && self.headers.index_name.is_none(),
        };
        ensure!(
            is_prose,
            "the hunk at line {line_number} has no file header; the line counts of the preceding hunk may be too small"
        );
        Ok(())
    }

    fn convert_headers(&self, headers: Headers, hunks: Vec<Hunk<'a>>, format: HunkFormat) -> Result<FilePatch<'a>> {
        let (old, new) = match format {
            HunkFormat::Context => (headers.asterisk_label, headers.minus_label),
            _ => (headers.minus_label, headers.plus_label),
        };
        let is_absent = |label: &Option<Label>, range: LineRange| {
            label.as_ref().is_some_and(|label| {
                (label.name.is_none() && range.count == 0) || (label.is_epoch && range.is_empty_file())
            })
        };
        let mut patch = FilePatch::default();
        if is_absent(&old, hunks[0].old) {
            patch.operation = Operation::Create;
        } else if is_absent(&new, hunks[0].new) {
            patch.operation = Operation::Delete;
        }
        patch.old_name = old.and_then(|label| label.name);
        patch.new_name = new.and_then(|label| label.name);
        patch.allows_missing_file = format != HunkFormat::Normal && hunks[0].old.is_empty_file();
        patch.hunks = hunks;
        if let Some(git) = headers.git {
            return self.convert_git_header(git, patch);
        }
        if patch.iter_names().next().is_none() {
            patch.old_name = Some(headers.index_name.context("the header of the diff names no file")?);
        }
        Ok(patch)
    }

    /// Adds a git header to `patch`, whose names, if it has any, are those of the `---` and `+++` lines.
    fn convert_git_header(&self, git: GitHeader, mut patch: FilePatch<'a>) -> Result<FilePatch<'a>> {
        // In an edited patch the `+++` line, which names the file, may disagree with the `diff --git` line.
        let is_edited = git.names.as_ref().zip(patch.new_name.as_ref()).is_some_and(|((_, name), label)| name != label);
        patch.git_prefix_length = Some(if is_edited { 1 } else { git.get_prefix_length() });
        patch.old_mode = git.old_mode;
        patch.new_mode = git.new_mode;
        if git.operation != Operation::Modify {
            patch.operation = git.operation;
        }
        if patch.iter_names().next().is_none() {
            if git.has_unquoted_space && self.dialect == Dialect::Gnu {
                bail!(RequiresGit);
            }
            let line_number = self.cursor.line_number;
            let (old, new) =
                git.names.with_context(|| format!("cannot parse the `diff --git` line before line {line_number}"))?;
            patch.old_name = (patch.operation != Operation::Create).then_some(old);
            patch.new_name = (patch.operation != Operation::Delete).then_some(new);
        }
        for (name, expected) in [(&patch.old_name, git.source_name), (&patch.new_name, git.target_name)] {
            if let Some(expected) = expected {
                ensure!(
                    name.as_ref().is_some_and(|name| name.ends_with(&expected)),
                    "the headers of the rename or copy disagree about the name `{}`",
                    String::from_utf8_lossy(&expected)
                );
            }
        }
        Ok(patch)
    }
}
